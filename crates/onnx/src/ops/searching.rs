//! Ops that sort, or that keep as many elements as the data says.

use super::prelude::*;

pub const OPS: Table = &[
    ("TopK", top),
    ("Hardmax", hard_max),
    ("NonZero", |n| {
        let x = n.input(0)?;
        let flags = n.raise_rank(x, 1)?;
        let input = n.build(flags.cast(DType::Bool))?;
        let places = n.op(Nonzero { input })?;
        let axes = n.swap_last_axes(places)?;
        one(if n.rank(x) == 0 { n.slice_axis(axes, 0, [0, 0, 1])? } else { axes })
    }),
    ("Compress", |n| {
        let ((x, axis), flags) = (flat_unless_axis(n)?, n.ranked(1, 1..=1)?);
        let places = true_places(n, flags)?;
        one(n.gather(x, places, axis)?)
    }),
    ("Unique", unique),
];

fn flat_unless_axis(n: &mut Node) -> Result<(Value, usize)> {
    let x = n.input(0)?;
    if n.int("axis").is_some() { Ok((x, n.axis(x, 0)?)) } else { Ok((n.reshape(x, &[-1])?, 0)) }
}

/// The `i64` indices of a vector's true elements.
pub fn true_places(b: &mut Builder, input: Value) -> Result<Value> {
    let places = b.op(Nonzero { input })?;
    b.squeeze(places, &[1])
}

/// Reverses the order of numbers, without overflow, and undoes itself.
fn mirrored(b: &mut Builder, x: Value) -> Result<Value> {
    if b.dtype(x).is_float() {
        return b.build(-x);
    }
    let ones = Tensor::from_i64s(b.dtype(x), &[], &[-1]);
    let ones = b.literal(ones);
    b.build(ones - x)
}

fn top(n: &mut Node) -> Result<Items> {
    let x = n.input(0)?;
    let (axis, last, smallest) = (n.axis(x, -1)?, n.rank(x) - 1, n.int("largest") == Some(0));
    let counts = n.int("k").map(|k| vec![n.index(k)]);
    let [count] = counts.map_or_else(|| n.sizes_at(1), Ok)?[..] else {
        bail!("`K` must be one number")
    };
    let oriented = |b: &mut Builder, x| if smallest { mirrored(b, x) } else { Ok(x) };
    let lines = n.move_axis(x, axis, last)?;
    let input = oriented(n, lines)?;
    let best = n.op_with_results(TopK { input, count })?;
    let (values, indices) = (oriented(n, best[0])?, n.build(best[1].cast(DType::I64))?);
    many([n.move_axis(values, last, axis)?, n.move_axis(indices, last, axis)?])
}

fn hard_max(n: &mut Node) -> Result<Items> {
    super::normalization::along_classes(n, |b, input, axis| {
        let indices = b.op(ArgReduce { kind: ArgKind::Max, input, axis, to: DType::I32 })?;
        let [off, on] = [0.0, 1.0].map(|number| b.scalar(DType::F32, number));
        let depth = b.size_of(input, axis)?;
        b.op(OneHot { indices, depth, on, off, axis })
    })
}

/// The `i32` order that sorts a vector upwards, and keeps equal elements in their order.
fn ascending(b: &mut Builder, keys: Value) -> Result<Value> {
    let (input, count) = (mirrored(b, keys)?, b.size_of(keys, 0)?);
    Ok(b.op_with_results(TopK { input, count })?[1])
}

/// For each row, how many rows come before it in the dictionary. Only equal rows get equal numbers.
fn row_ranks(b: &mut Builder, rows: Value) -> Result<Value> {
    let (own, others) = (b.expand_dims(rows, 1)?, b.expand_dims(rows, 0)?);
    let (columns, width) = (b.indices_along(rows, 1)?, b.size_of(rows, 1)?);
    let mut first_where = |holds: Formula| {
        let places = b.build(holds.select(columns, width))?;
        b.reduce(ReduceKind::Min, places, &[2], false)
    };
    let (less, greater) = (first_where(others.below(own))?, first_where(others.above(own))?);
    let earlier = b.build(less.below(greater).cast(DType::I32))?;
    b.reduce(ReduceKind::Sum, earlier, &[1], false)
}

/// The distinct slices, where each first appears, each slice's place among them, and their counts.
fn unique(n: &mut Node) -> Result<Items> {
    let (x, axis) = flat_unless_axis(n)?;
    let keys = match n.rank(x) {
        1 => x,
        rank => {
            let slices = n.move_axis(x, axis, 0)?;
            let rows = n.merge_axes(slices, &[1, rank - 1])?;
            row_ranks(n, rows)?
        }
    };
    let found = n.op_with_results(Unique { input: keys })?;
    let (mut ids, count) = (found[1], n.size_of(found[0], 0)?);
    if n.int("sorted") != Some(0) {
        let order = ascending(n, found[0])?;
        let new_ids = ascending(n, order)?;
        ids = n.gather(new_ids, ids, 0)?;
    }
    let input = n.indices_along(keys, 0)?;
    let firsts = n.op(Segment { kind: SegmentKind::Min, input, ids, count })?;
    let mut results = vec![n.gather(x, firsts, axis)?];
    for numbers in [firsts, ids, n.segment_sizes(ids, ids, count)?] {
        results.push(n.build(numbers.cast(DType::I64))?);
    }
    many(results)
}
