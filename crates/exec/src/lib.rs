//! Runs graphs, float or quantized: for users, for calibration, and to check rewrites.

mod deviation;
mod integer;
mod layers;
mod program;
mod session;
mod simulate;
mod step;

pub use deviation::Deviation;
pub use layers::{Layers, RESCALED};
use litesmith_ir::{Graph, Machine, Result, Tensor};
use litesmith_kernels::Cpu;
pub use program::{Observer, Program};
pub use session::Session;
pub use step::Step;

/// Runs any graph once, on all threads.
pub fn run(graph: &Graph, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
    Program::new(graph)?.run(inputs, &mut Machine::new(Cpu::threaded()), &mut ())
}
