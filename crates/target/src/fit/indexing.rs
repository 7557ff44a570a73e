//! Ways of picking and repeating elements, each in terms of a plainer one. The order is broadcasts,
//! tiles, gathers, then slices and concatenation, so no rule undoes another.

use litesmith_ir::ops::*;
use litesmith_ir::rewrite::{Miss, Rewrite, Rewriter, Rule, guard, pattern};
use litesmith_ir::{DType, Dim, Tensor, Value, rules};

/// Past this many, slices cost more than anyone would want to pay for them.
const MOST_PARTS: usize = 64;

pub(super) fn rules() -> Vec<Rule<'static>> {
    rules![
        broadcast_by_tiling,
        tile_by_joining,
        extract_by_gathering,
        flatten_gather_nd,
        gather_by_slicing
    ]
}

/// How often each axis has to be repeated to broadcast, if that is fixed.
fn repeats(own: &[Dim], whole: &[Dim]) -> Option<Vec<i64>> {
    let times = |(own, whole): (&Dim, &Dim)| {
        if own.same_as(whole) { Some(1) } else { whole.fixed().filter(|_| own.is(1)) }
    };
    own.iter().zip(whole).map(times).collect()
}

/// broadcast_to(x, shape)  =>  tile(x, shape / shape(x))
pub(crate) fn broadcast_by_tiling(r: &mut Rewriter, op: &BroadcastTo) -> Rewrite {
    let shape = r.result_type().shape;
    let input = r.raise_rank(op.input, shape.len())?;
    let multiples = match repeats(r.shape(input), &shape) {
        Some(times) => r.vector(&times),
        None => r
            .shape_of(input)
            .and_then(|own| r.build(op.shape.cast(DType::I32).floor_div(own.at_least(1.0))))?,
    };
    Ok(r.op(Tile { input, multiples })?)
}

/// Gives each operand that is more than a number the result's shape.
pub(super) fn broadcast_operands(r: &mut Rewriter, op: &Op) -> Rewrite {
    let (mut operands, result) = (op.operands(), r.result_type());
    for operand in &mut operands {
        if let Some(number) = r.splat(*operand).filter(|_| r.dtype(*operand) != DType::Bool) {
            let dtype = r.dtype(*operand);
            pattern(dtype == DType::F32 || r.rank(*operand) == 0)?;
            *operand = if dtype == DType::F32 { r.scalar(dtype, number) } else { *operand };
        } else if !r.type_of(*operand).same_shape(&result) {
            let input = r.raise_rank(*operand, result.rank())?;
            let times = repeats(r.shape(input), &result.shape);
            let multiples = r.vector(&times.ok_or(Miss::Guard("an open axis broadcasts"))?);
            *operand = r.op(Tile { input, multiples })?;
        }
    }
    let whole = r.op(op.with_leading_operands(&operands))?;
    guard(r.type_of(whole).same_shape(&result), "only a constant has the whole shape")?;
    Ok(whole)
}

/// Doubles each axis until it is long enough.
fn tile_by_joining(r: &mut Rewriter, op: &Tile) -> Rewrite {
    let mut x = op.input;
    for (axis, times) in r.constant_integers(op.multiples)?.into_iter().enumerate() {
        pattern(times > 0)?;
        let once = x;
        for bit in (0..times.ilog2()).rev() {
            x = r.concat([x, x, once][..2 + (times >> bit & 1) as usize].to_vec(), axis)?;
        }
    }
    Ok(x)
}

/// A part of a fixed size, from a start that is computed.
fn extract_by_gathering(r: &mut Rewriter, op: &Extract) -> Rewrite {
    let mut x = op.input;
    for (axis, size) in r.result_type().shape.iter().enumerate() {
        if !size.same_as(&r.shape(op.input)[axis]) {
            let offsets =
                r.vector(&Vec::from_iter(0..size.fixed().ok_or(Miss::Guard("a size is open"))?));
            let start = r.slice_axis(op.begin, 0, [axis as i64, axis as i64 + 1, 1])?;
            x = r
                .build(start.cast(DType::I32) + offsets)
                .and_then(|indices| r.gather(x, indices, axis))?;
        }
    }
    Ok(x)
}

/// The coordinates become one index into the axes that they span.
fn flatten_gather_nd(r: &mut Rewriter, op: &GatherNd) -> Rewrite {
    let last = r.rank(op.indices) - 1;
    let depth = r.shape(op.indices)[last].size().filter(|&depth| depth > 0).ok_or(Miss::Absent)?;
    let coordinates = r.build(op.indices.cast(DType::I32))?;
    let mut flat = r.index_axis(coordinates, last, 0)?;
    for axis in 1..depth {
        let (size, next) =
            (r.size_of(op.input, axis)?, r.index_axis(coordinates, last, axis as i64)?);
        flat = r.build(flat * size + next)?;
    }
    let runs = [vec![depth], vec![1; r.rank(op.input) - depth]].concat();
    let rows = r.merge_axes(op.input, &runs)?;
    Ok(r.gather(rows, flat, 0)?)
}

/// Each run of consecutive constant indices is a slice.
fn gather_by_slicing(r: &mut Rewriter, op: &Gather) -> Rewrite {
    let indices = r.constant_integers(op.indices)?;
    let size = r.shape(op.input)[op.axis].fixed().ok_or(Miss::Absent)?;
    pattern(op.batch_axes == 0 && indices.iter().all(|index| (0..size).contains(index)))?;
    let runs = Vec::from_iter(indices.chunk_by(|a, b| a + 1 == *b));
    guard((1..=MOST_PARTS).contains(&runs.len()), "there would be too many slices")?;
    let slice =
        |run: &[i64]| r.slice_axis(op.input, op.axis, [run[0], run[0] + run.len() as i64, 1]);
    let parts = runs.into_iter().map(slice).collect::<Result<_, _>>()?;
    let joined = r.concat(parts, op.axis)?;
    r.reshape_to_result(joined)
}

/// The axes that a slice steps along are gathered instead.
pub(super) fn step_by_gathering(r: &mut Rewriter, op: &Slice) -> Rewrite {
    let mut x = op.input;
    for (axis, span) in op.spans(&***r)?.iter().enumerate() {
        if !op.keeps(r, axis) {
            let known = [&span.start, &span.count, &span.step].map(Dim::fixed);
            let [Some(start), Some(count), Some(step)] = known else {
                return Err(Miss::Guard("an axis is open"));
            };
            x = match step == 1 || count == 1 {
                true => r.slice_axis(x, axis, [start, start + count, 1])?,
                false => {
                    let indices =
                        r.vector(&Vec::from_iter((0..count).map(|place| start + place * step)));
                    r.gather(x, indices, axis)?
                }
            };
        }
    }
    Ok(x)
}

/// Both choices are laid side by side, and a constant condition says which to take of each element.
pub(super) fn select_by_gathering(r: &mut Rewriter, op: &Select) -> Rewrite {
    let shape = r.result_type().extents().ok_or(Miss::Guard("a size is open"))?;
    let count: usize = shape.iter().product();
    let sizes = r.vector(&Vec::from_iter(shape.iter().map(|&size| size as i64)));
    let mut choices = Vec::new();
    for input in [op.on_true, op.on_false] {
        choices.push(
            r.op(BroadcastTo { input, shape: sizes }).and_then(|all| r.reshape(all, &[1, -1]))?,
        );
    }
    let places = r.literal(Tensor::new(&shape, &Vec::from_iter(0..count as i32)));
    let indices = r.build(op.condition.select(places, places + count as f64))?;
    guard(r.constant(indices).is_some(), "the condition is large")?;
    let (both, indices) = (r.concat(choices, 1)?, r.reshape(indices, &[-1])?);
    let chosen = r.gather(both, indices, 1)?;
    r.reshape_to_result(chosen)
}

/// No tensor has so many elements that 32 bits could not index them.
pub(super) fn shorten_indices(r: &mut Rewriter, op: &Op) -> Rewrite {
    if let Op::ArgReduce(op) = op {
        let short = r.op(ArgReduce { to: DType::I32, ..*op })?;
        return Ok(r.build(short.cast(op.to))?);
    }
    if let &Op::Shape(Shape { input, to }) = op {
        return Ok(r.shape_of(input).and_then(|short| r.build(short.cast(to)))?);
    }
    let operands = op.operands();
    let indices: Value = r.build(operands[1].cast(DType::I32))?;
    Ok(r.op(op.with_leading_operands(&[operands[0], indices]))?)
}

/// A gather of three axes by one vector. Batches become offsets into one long axis.
pub(super) fn gather_by_vector(r: &mut Rewriter, op: &Gather) -> Rewrite {
    let Gather { input, mut indices, axis, batch_axes } = *op;
    let (outer, picked) = (r.sizes_of(input)?, r.sizes_of(indices)?);
    let sizes = [&outer[..axis], &picked[batch_axes..], &outer[axis + 1..]].concat();
    let mut runs = [axis, 1, outer.len() - axis - 1];
    if batch_axes > 0 {
        guard(batch_axes == axis, "other axes lie between the batch and the indexed one")?;
        let batches = r.count_of(input, 0..axis).and_then(|count| r.count_up_to(count))?;
        let (batches, rows) =
            (r.expand_dims(batches, 1)?, r.merge_axes(indices, &[axis, picked.len() - axis])?);
        indices = r.build(rows.cast(DType::I32) + batches * outer[axis])?;
        runs = [0, axis + 1, runs[2]];
    }
    let (merged, indices) = (r.merge_axes(input, &runs)?, r.reshape(indices, &[-1])?);
    let gathered = r.gather(merged, indices, 1)?;
    Ok(r.reshape_to(gathered, &sizes)?)
}
