//! XLA's general ops, from the plain ones that devices run.
//!
//! Each file first looks for the case that has a fast op of its own, and has a lowering behind it
//! that is right for any case. StableHLO's reader and TensorFlow's `Xla*` ops both come here.

mod body;
mod convolutions;
mod dots;
mod floats;
mod indexing;
mod padding;
mod reductions;
mod scatters;
mod sorts;
mod triangles;
mod windows;

pub use body::Body;
pub use convolutions::{Convolution, convolve};
pub use dots::{Contraction, dot};
pub use floats::{next_after, reduce_precision, total_order};
pub use indexing::{Indexing, gather, position, slice_at, update_at};
pub use padding::{pad, pad_by};
pub use reductions::{arg_reduce, reduce};
pub use scatters::scatter;
pub use sorts::sort;
pub use triangles::{Triangle, cholesky, solve_triangular};
pub use windows::{Window, reduce_window, running, select_and_scatter};

use litesmith_ir::{Builder, Result, Value, ensure};

/// Requires that `axes` are distinct axes of `value`, and gives the others.
fn other_axes(b: &Builder, value: Value, axes: &[usize]) -> Result<Vec<usize>> {
    let others = Vec::from_iter((0..b.rank(value)).filter(|axis| !axes.contains(axis)));
    ensure!(
        others.len() + axes.len() == b.rank(value),
        "{axes:?} are not distinct axes of {}",
        b.type_of(value)
    );
    Ok(others)
}

/// Applies `transform` to each of `values`.
fn each(
    b: &mut Builder,
    values: &[Value],
    mut transform: impl FnMut(&mut Builder, Value) -> Result<Value>,
) -> Result<Vec<Value>> {
    values.iter().map(|&value| transform(b, value)).collect()
}

/// Applies `transform` to each pair of `first` and `second`.
fn each_pair(
    b: &mut Builder,
    [first, second]: [&[Value]; 2],
    mut transform: impl FnMut(&mut Builder, Value, Value) -> Result<Value>,
) -> Result<Vec<Value>> {
    ensure!(first.len() == second.len() && !first.is_empty(), "its operands do not pair up");
    first.iter().zip(second).map(|(&first, &second)| transform(b, first, second)).collect()
}
