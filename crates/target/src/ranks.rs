//! Ops on more axes than their kernels take, as ops on fewer.

use litesmith_ir::ops::*;
use litesmith_ir::rewrite::{Miss, Rewrite, Rewriter, guard};
use litesmith_ir::{Builder, Result, Value, Values};

pub(crate) fn lower(r: &mut Rewriter, op: &Op, most: usize) -> Rewrite {
    match op {
        _ if op.is_elementwise() => elementwise(r, op, most),
        Op::Transpose(op) => Ok(transpose(r, op)?),
        Op::MatMul(op) => matmul(r, op),
        Op::Slice(op) => {
            let kept = (0..r.rank(op.input)).map(|axis| op.keeps(r, axis)).collect();
            axis_by_axis(r, &op.clone().into(), kept, &[&[0], &Span::open_bounds(1)[1..], &[1]])
        }
        Op::Extract(extract) => {
            axis_by_axis(r, op, vec![false; r.rank(extract.input)], &[&[0], &[-1]])
        }
        &Op::Pad(Pad { input, amounts, .. }) | &Op::MirrorPad(MirrorPad { input, amounts, .. }) => {
            let amounts = r.integers(amounts);
            let kept = (0..r.rank(input))
                .map(|axis| amounts.as_ref().is_some_and(|all| all[2 * axis..][..2] == [0, 0]))
                .collect();
            axis_by_axis(r, op, kept, &[&[0, 0]])
        }
        _ => Err(Miss::Absent),
    }
}

/// The shape that all of `values` broadcast to, less their last `skipped` axes.
fn common_shape(b: &mut Builder, values: &[Value], skipped: i64) -> Result<Value> {
    let mut common = b.vector(&[]);
    for &value in values {
        let (shape, end) = (b.shape_of(value)?, b.rank(value) as i64 - skipped);
        let leading = b.slice_axis(shape, 0, [0, end, 1])?;
        common = b.broadcast_shapes(common, leading)?;
    }
    Ok(common)
}

/// Neighbouring axes merge where each operand either has all of them or none.
fn elementwise(r: &mut Rewriter, op: &Op, most: usize) -> Rewrite {
    let result = r.result_type();
    let operands = op
        .operands()
        .into_iter()
        .map(|operand| r.raise_rank(operand, result.rank()))
        .collect::<Result<Values>>()?;
    let pattern = |axis: usize| -> Option<Vec<bool>> {
        let sizes = operands.iter().map(|&operand| &r.shape(operand)[axis]);
        sizes
            .map(|size| (size.is(1) || size.same_as(&result.shape[axis])).then(|| size.is(1)))
            .collect()
    };
    let axes: Vec<usize> = (0..result.rank()).collect();
    let runs: Vec<usize> = axes
        .chunk_by(|&a, &b| pattern(a).is_some() && pattern(a) == pattern(b))
        .map(<[_]>::len)
        .collect();
    if runs.len() > most {
        return flatten_elementwise(r, op);
    }
    let merged =
        operands.iter().map(|&operand| r.merge_axes(operand, &runs)).collect::<Result<Values>>()?;
    let (input, shape) = (r.op(op.with_leading_operands(&merged))?, common_shape(r, &operands, 0)?);
    Ok(r.op(Reshape { input, shape })?)
}

/// Broadcasts the operands in full, and makes them vectors.
pub(crate) fn flatten_elementwise(r: &mut Rewriter, op: &Op) -> Rewrite {
    let (shape, mut flat) = (common_shape(r, &op.operands(), 0)?, Values::new());
    for input in op.operands() {
        let whole = r.op(BroadcastTo { input, shape })?;
        flat.push(r.reshape(whole, &[-1])?);
    }
    let alike = flat.iter().all(|&operand| r.shape(operand) == r.shape(flat[0]));
    guard(alike || r.result_type().rank() > 1, "the lengths cannot be shown to be equal")?;
    let input = r.op(op.with_leading_operands(&flat))?;
    Ok(r.op(Reshape { input, shape })?)
}

/// Brings the axes to their places one at a time, which takes four axes at most.
fn transpose(b: &mut Builder, op: &Transpose) -> Result<Value> {
    let (mut x, sizes, rank) = (op.input, b.sizes_of(op.input)?, op.order.len());
    let (mut axes, mut place): (Vec<usize>, _) = ((0..rank).collect(), 0);
    while place < rank {
        let from =
            axes.iter().position(|&axis| axis == op.order[place]).expect("the order is complete");
        // Axes that stay neighbours move together.
        let count = axes[from..].iter().zip(&op.order[place..]).take_while(|(a, b)| a == b).count();
        if from > place {
            let merged = b.merge_axes(x, &[place, from - place, count, rank - from - count])?;
            let moved = b.transpose(merged, &[0, 2, 1, 3])?;
            axes[place..from + count].rotate_right(count);
            x = b.reshape_to(moved, &axes.iter().map(|&axis| sizes[axis]).collect::<Vec<_>>())?;
        }
        place += count;
    }
    Ok(x)
}

/// One batch axis stands for all.
fn matmul(r: &mut Rewriter, op: &MatMul) -> Rewrite {
    let batch = common_shape(r, &[op.lhs, op.rhs], 2)?;
    let matrix_sizes =
        |b: &mut Builder, x: Value| Ok::<_, Miss>(b.sizes_of(x)?.split_off(b.rank(x) - 2));
    let mut stacked = |input: Value| -> Rewrite {
        let sizes = [vec![batch], matrix_sizes(r, input)?].concat();
        let shape = r.join_sizes(&sizes)?;
        let whole = r.op(BroadcastTo { input, shape })?;
        let runs = [r.rank(whole) - 2, 1, 1];
        Ok(r.merge_axes(whole, &runs)?)
    };
    let (lhs, rhs) = (stacked(op.lhs)?, stacked(op.rhs)?);
    let product = r.op(MatMul { lhs, rhs, ..*op })?;
    let sizes = [vec![batch], matrix_sizes(r, product)?].concat();
    Ok(r.reshape_to(product, &sizes)?)
}

/// For an op whose operands after the first have a row for each axis. `neutral` gives the row of
/// each that leaves an axis alone.
fn axis_by_axis(r: &mut Rewriter, op: &Op, kept: Vec<bool>, neutral: &[&[i64]]) -> Rewrite {
    let operands = op.operands();
    let mut x = operands[0];
    for axis in (0..kept.len()).filter(|&axis| !kept[axis]) {
        x = r.along_axis(x, axis, |b, merged| {
            let mut narrowed = vec![merged];
            for (&rows, neutral) in operands[1..].iter().zip(neutral) {
                let own = b.slice_axis(rows, 0, [axis as i64, axis as i64 + 1, 1])?;
                let others = b.vector(neutral);
                let others = b.reshape_like(others, own)?;
                narrowed.push(b.concat(vec![others, own, others], 0)?);
            }
            b.op(op.with_leading_operands(&narrowed))
        })?;
    }
    Ok(x)
}
