//! Post-training quantization of a graph that has been fitted to its target.
//!
//! [`calibrate`] measures every float tensor on sample data. [`quantize`] then decides which ops
//! run on integers (`plan`), chooses each tensor's grid (`grids`), and rebuilds the graph (`rebuild`).

mod calibrate;
mod grids;
mod plan;
mod rebuild;
mod roles;

pub use calibrate::{Samples, Statistics, calibrate};
pub use rebuild::{Quantized, quantize};
