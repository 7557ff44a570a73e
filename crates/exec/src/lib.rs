//! Runs graphs: for calibration, and to check that rewrites keep their meaning.

mod program;
mod simulate;

use litesmith_ir::{Graph, Machine, Result, Tensor};
use litesmith_kernels::Cpu;
pub use program::{Observer, Program};
pub use simulate::simulate_quantization;

/// Runs any graph once, on all threads.
pub fn run(graph: &Graph, inputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
    let graph = simulate_quantization(graph)?;
    Program::new(&graph)?.run(inputs, &mut Machine::new(Cpu::threaded()), &mut |_, _| ())
}
