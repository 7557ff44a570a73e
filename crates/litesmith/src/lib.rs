//! A model compiler: reads a model, optimizes and quantizes it, and writes it for LiteRT.
//!
//! [`convert`], [`inspect`], [`run`] and [`compare`] match the commands. Samples are a [`Data`]: a path,
//! or arrays in memory. Nothing is printed: a [`Listener`] hears of progress and warnings, and an error
//! is a [`Diagnostic`]. An [`Interrupt`] stops a call from another thread.
//!
//! ```no_run
//! use litesmith::{Options, Quantize};
//!
//! let options = Options {
//!     quantize: Quantize::Int8,
//!     calibration: Some("data.npz".into()),
//!     ..Options::default()
//! };
//! let summary = litesmith::convert("saved_model".as_ref(), "model.tflite".as_ref(), &options, &|_| ())?;
//! println!("{} operators", summary.ops_after);
//! # Ok::<(), litesmith::Diagnostic>(())
//! ```

mod compare;
mod compilation;
mod data;
mod define;
mod inspect;
mod loops;
mod metadata;
mod options;
mod output;
mod passes;
mod pipeline;
mod quantizing;
mod report;
mod run;
mod source;
mod threads;
mod unfold;
mod verify;
pub mod words;
mod writing;

pub use compare::{CompareOptions, Comparison, compare};
pub use compilation::has_trained_grids;
pub use data::{Batch, Batches, Data, ImageFit, Images, Spool, from_numpy, to_numpy};
pub use inspect::{Inspection, Signature, inspect};
pub use litesmith_exec::{Deviation, Histogram, Layer};
pub use litesmith_ir as ir;
pub use litesmith_ir::events::{Event, Listener};
pub use litesmith_ir::{Constant, Diagnostic, Fault, Interrupt, Result, Selection, Tensor};
pub use litesmith_quantize::{
    Assessment, Effort, IoType, Quantize, Quirks, SavedStatistics as Statistics,
};
pub use litesmith_target::{Placed, Placement, Release, Target};
pub use litesmith_tflite::MicroNeeds;
pub use litesmith_tflite::metadata::{Meaning, Normalization};
pub use metadata::{Description, MetadataOptions, parse_labels};
pub use options::{Format, Options, parse_input_range, parse_input_shape, parse_number};
pub use passes::{PASSES, apply_pass, pass, run_pass};
pub use pipeline::{InputRange, Summary, calibrate, convert};
pub use run::{Run, RunOptions, run};
pub use source::read;
