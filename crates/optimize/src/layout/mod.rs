//! Chooses the order in which each tensor's axes are stored, so that few transposes remain.
//!
//! A transpose at first only renames axes. Ops that work in any order (`axes`) take their operands
//! as they are stored, and data moves only where an op needs one order, or where moving it now
//! spares more moves later (`wishes`). `rebuild` makes the graph that results.

mod axes;
mod edges;
mod rebuild;
mod wishes;

pub use edges::make_channels_last;
use litesmith_ir::ops::{MatMul, Op};
use litesmith_ir::rewrite::{Attempt, Pass};
use litesmith_ir::{Graph, Result};

use crate::norms;

/// Rearranges a graph that `tidy` has run on, and runs that again. The choices are greedy, so the
/// result is kept only if it is no worse.
pub fn arrange(graph: &mut Graph, tidy: &Pass, report: &mut dyn FnMut(Attempt)) -> Result<()> {
    let before = Tally::of(graph);
    if before.transposes == 0 {
        return Ok(());
    }
    let mut arranged = graph.clone();
    Pass::new(norms::before_layout()).run(&mut arranged, report)?;
    arranged = rebuild::rebuild(&arranged)?;
    tidy.run(&mut arranged, report)?;
    let after = Tally::of(&arranged);
    let no_worse = after.ops <= before.ops && after.cost <= before.cost;
    if no_worse || after.transposes < before.transposes && after.cost < before.cost {
        *graph = arranged;
    }
    Ok(())
}

#[derive(Default)]
struct Tally {
    ops: usize,
    transposes: usize,
    cost: f64,
}

impl Tally {
    fn of(graph: &Graph) -> Self {
        let mut tally = Self::default();
        graph.walk(&mut |graph, node| {
            let op = graph.op_of(node);
            tally.ops += 1;
            if let Op::Transpose(_) | Op::MatMul(MatMul { transpose_lhs: true, .. }) = op {
                tally.ops += usize::from(matches!(op, Op::MatMul(_)));
                tally.transposes += 1;
                tally.cost += wishes::cost_of_moving(graph.shape(op.operands()[0]));
            }
        });
        tally
    }
}
