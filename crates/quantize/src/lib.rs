//! Post-training quantization of a graph that has been fitted to its target.
//!
//! `job` goes through the functions, and `trials` through the steps. `prepare` brings the graph
//! into one form, `rotate` readies a transformer for rounding on the fly, and `survey` measures
//! every tensor on sample data. `plan` decides which ops run on integers, and `ranges` what can
//! occur and matters. By what `sensitivity` finds each rounding to cost, `equalise` evens out the
//! channels and chooses what each grid covers. `rebuild` then makes the quantized graph, with
//! `fitting` choosing each layer's weights to make up for the errors before it. `assess` measures
//! the result, `blame` finds the layers that cost most, and `widen` gives those more bits.

mod assess;
mod blame;

mod equalise;
mod fitting;
mod grids;
mod job;
mod plan;
mod prepare;
mod ranges;
mod rebuild;
mod recipe;
mod roles;
mod rotate;
mod samples;
mod sensitivity;
mod settings;
mod statistics;
mod survey;
mod trials;
mod widen;

pub use assess::{Assessment, POOR_SQNR_DB};
pub use blame::Blame;
pub use job::{Job, Outcome};
pub use prepare::prepare;
pub use recipe::Recipe;
pub use rotate::rotate;
pub use samples::{Samples, WithState, spread};
pub use settings::{Effort, IoType, Quantize, Quirks, Settings};
pub use statistics::{SavedStatistics, Statistics};
pub use survey::{Survey, survey};
pub use widen::widened_recipe;
