//! Runs graphs, float or quantized: for users, for calibration, and to check rewrites.

mod deviation;
mod edges;
mod histogram;
mod integer;
mod layers;
mod lockstep;
mod program;
pub mod relevance;
mod session;
mod simulate;
mod step;

pub use deviation::Deviation;
pub use edges::{from_edge, to_edge};
pub use histogram::Histogram;
pub use layers::{Layer, Layers, RESCALED, named_values};
use litesmith_ir::{Graph, Machine, Result, Tensor};
use litesmith_kernels::Cpu;
pub use lockstep::Lockstep;
pub use program::{Observer, Program};
pub use session::Session;
pub use step::Step;

/// Runs any graph once, on all threads.
pub fn run(graph: &Graph, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
    Program::new(graph)?.run(inputs, &mut Machine::new(Cpu::threaded()), &mut ())
}
