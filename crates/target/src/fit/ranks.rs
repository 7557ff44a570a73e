//! Ops on more or fewer axes than their kernels take.

use litesmith_ir::ops::*;
use litesmith_ir::rewrite::{Miss, Rewrite, Rewriter, guard, pattern};
use litesmith_ir::{Builder, DType, Result, Value, Values};

pub(super) fn lower(r: &mut Rewriter, op: &Op, most: usize) -> Rewrite {
    if op.is_elementwise() || matches!(op.tag(), Tag::Quantize | Tag::Dequantize) {
        return pattern(most > 0).and_then(|()| elementwise(r, op, most));
    }
    guard(most >= 4, "the other forms have up to four axes")?;
    match op {
        Op::Reduce(op) => reduce(r, op),
        Op::Normalize(_) | Op::FullyConnected(_) => on_rows(r, op),
        &Op::Cumsum(Cumsum { input, axis, exclusive, reverse }) => {
            Ok(r.along_axis(input, axis, |b, input| b.op(Cumsum { input, axis: 1, exclusive, reverse }))?)
        }
        &Op::ArgReduce(ArgReduce { kind, input, axis, to }) => {
            let found = r.along_axis(input, axis, |b, input| {
                b.op(ArgReduce { kind, input, axis: 1, to }).and_then(|found| b.expand_dims(found, 1))
            })?;
            Ok(r.squeeze(found, &[axis])?)
        }
        &Op::Concat(Concat { ref inputs, axis }) => Ok(r.along_axis(inputs[0], axis, |b, _| {
            let runs = [axis, 1, b.rank(inputs[0]) - axis - 1];
            let merged = inputs.iter().map(|&x| b.merge_axes(x, &runs)).collect::<Result<_>>()?;
            b.concat(merged, 1)
        })?),
        Op::Gather(op) => super::indexing::gather_by_vector(r, op),
        Op::Tile(tile) => {
            let times = r.constant_integers(tile.multiples)?;
            axis_by_axis(r, op, times.iter().map(|&times| times == 1).collect(), &[&[1]])
        }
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

/// Leading axes of size 1 come and go.
pub(super) fn raise(r: &mut Rewriter, op: &Op, least: usize) -> Rewrite {
    let (mut raised, mut operands) = (op.clone(), op.operands());
    let rank = least.max(r.result_type().rank());
    if op.is_elementwise() {
        for operand in &mut operands {
            *operand = r.raise_rank(*operand, rank)?;
        }
    } else {
        // A result that has lost axes needs more of them in the input.
        let added = least - r.rank(operands[0]).min(r.result_type().rank()).min(least);
        pattern(added > 0)?;
        match &mut raised {
            Op::Normalize(_) | Op::FullyConnected(_) => (),
            Op::Reduce(op) => op.axes.iter_mut().for_each(|axis| *axis += added),
            Op::ArgReduce(ArgReduce { axis, .. }) | Op::Cumsum(Cumsum { axis, .. }) => *axis += added,
            Op::Pad(_) | Op::MirrorPad(_) => operands[1] = r.pad(operands[1], &[[added as i64, 0], [0, 0]], 0.0)?,
            _ => return Err(Miss::Absent),
        }
        let rank = r.rank(operands[0]) + added;
        operands[0] = r.raise_rank(operands[0], rank)?;
    }
    let result = r.op(raised.with_leading_operands(&operands))?;
    let added = Vec::from_iter(0..r.rank(result) - r.result_type().rank());
    Ok(r.squeeze(result, &added)?)
}

/// For an op that acts along the last axis: the others become one.
fn on_rows(r: &mut Rewriter, op: &Op) -> Rewrite {
    let input = op.operands()[0];
    let (rank, mut sizes) = (r.rank(input), r.sizes_of(input)?);
    let rows = r.merge_axes(input, &[rank - 1, 1])?;
    let result = r.op(op.with_leading_operands(&[rows]))?;
    sizes[rank - 1] = r.size_of(result, 1)?;
    Ok(r.reshape_to(result, &sizes)?)
}

/// Each run of reduced axes in turn becomes the width of one image.
pub(super) fn reduce(r: &mut Rewriter, op: &Reduce) -> Rewrite {
    guard(op.kind != ReduceKind::Mean || r.dtype(op.input).is_float(), "each step would round")?;
    let mut x = op.input;
    for run in op.axes.chunk_by(|a, b| a + 1 == *b) {
        let mut sizes = r.sizes_of(x)?;
        let image = r.merge_axes(x, &[0, run[0], run.len(), sizes.len() - run[0] - run.len()])?;
        let reduced = r.reduce(op.kind, image, &[2], true)?;
        run.iter().for_each(|&axis| sizes[axis] = r.scalar(DType::I32, 1.0));
        x = r.reshape_to(reduced, &sizes)?;
    }
    Ok(r.squeeze(x, if op.keep_dims { &[] } else { &op.axes })?)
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
    let spread = |axis: usize| -> Option<Vec<bool>> {
        let sizes = operands.iter().map(|&operand| &r.shape(operand)[axis]);
        sizes
            .map(|size| (size.is(1) || size.same_as(&result.shape[axis])).then(|| size.is(1)))
            .collect()
    };
    let axes: Vec<usize> = (0..result.rank()).collect();
    let runs: Vec<usize> = axes
        .chunk_by(|&a, &b| spread(a).is_some() && spread(a) == spread(b))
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
pub(super) fn flatten_elementwise(r: &mut Rewriter, op: &Op) -> Rewrite {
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
pub(super) fn matmul(r: &mut Rewriter, op: &MatMul) -> Rewrite {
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
