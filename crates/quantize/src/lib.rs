//! Post-training quantization of a graph that has been fitted to its target.
//!
//! `job` runs the steps in order. `prepare` brings the graph into one form, and `survey` measures
//! every tensor on sample data. `plan` decides which ops run on integers, `equalise` evens out the
//! channels of what will be rounded, and `ranges` and `clipping` choose what each grid covers.
//! `rebuild` then makes the quantized graph, with `fitting` choosing each layer's weights to make
//! up for the errors before it. `assess` measures the result, and `widen` buys accuracy with bits.

mod assess;
mod clipping;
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
mod samples;
mod settings;
mod statistics;
mod survey;
mod widen;

pub use assess::{Assessment, POOR_SQNR_DB};
pub use job::{Job, Outcome};
pub use prepare::prepare;
pub use recipe::Recipe;
pub use samples::{Samples, WithState};
pub use settings::{Effort, IoType, Quantize, Settings};
pub use statistics::{SavedStatistics, Statistics};
pub use survey::{Survey, survey};

pub(crate) fn tune(name: &str, default: f32) -> f32 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}
