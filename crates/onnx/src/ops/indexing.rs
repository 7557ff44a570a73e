//! Reading and writing at places that a tensor names. Negative ones count from the end.

use super::prelude::*;

pub const OPS: Table = &[
    ("Gather", |n| {
        let [x, indices] = n.inputs()?;
        let axis = n.axis(x, 0)?;
        let indices = from_start(n, indices, x, axis)?;
        one(n.gather(x, indices, axis)?)
    }),
    ("GatherElements", |n| {
        let [x, indices] = n.inputs()?;
        let (places, flat) = (flat_places(n, x, indices)?, n.reshape(x, &[-1])?);
        one(n.gather(flat, places, 0)?)
    }),
    ("GatherND", gather_slices),
    ("Scatter ScatterElements", |n| {
        let [x, indices, updates] = n.inputs()?;
        let places = flat_places(n, x, indices)?;
        one(scatter_flat(n, x, places, updates)?)
    }),
    ("ScatterND", scatter_slices),
    ("TensorScatter", write_cache),
    ("OneHot", one_hot),
];

fn wrapped(b: &mut Builder, indices: Value, size: Value) -> Result<Value> {
    let dtype = b.dtype(indices);
    ensure!(dtype.is_index(), "indices cannot be {dtype}");
    let known = b.integers(indices).map(|all| all.iter().all(|&index| index >= 0));
    if known.or(b.tracked(indices).map(|all| all.iter().all(|index| index.at_least(0))))
        == Some(true)
    {
        return Ok(indices);
    }
    b.build(indices + indices.below(0.0).cast(dtype) * size.cast(dtype))
}

/// Indices of an axis of `x`, none of them negative.
fn from_start(b: &mut Builder, indices: Value, x: Value, axis: usize) -> Result<Value> {
    let size = b.size_of(x, axis)?;
    wrapped(b, indices, size)
}

/// Each index stands for its own coordinates, but for the one on the node's axis.
fn flat_places(n: &mut Node, x: Value, indices: Value) -> Result<Value> {
    let (axis, rank) = (n.axis(x, 0)?, n.rank(x));
    let misfit = error!("{} cannot index {}", n.type_of(indices), n.type_of(x));
    let too_long = |other: usize| n.shape(indices)[other].at_least(n.shape(x)[other].clone() + 1);
    if n.rank(indices) != rank || (0..rank).any(|other| other != axis && too_long(other)) {
        return Err(misfit);
    }
    let (indices, mut offsets) = (n.build(indices.cast(DType::I32))?, n.index(0));
    for other in (0..rank).filter(|&other| other != axis) {
        let (own, stride) = (n.indices_along(indices, other)?, n.count_of(x, other + 1..rank)?);
        offsets = n.build(offsets + own * stride)?;
    }
    let (indices, stride) = (from_start(n, indices, x, axis)?, n.count_of(x, axis + 1..rank)?);
    n.build(indices * stride + offsets)
}

/// `i32` coordinates, none of them negative, on the axes of `x` from `first` on.
fn coordinates(n: &mut Node, x: Value, first: usize) -> Result<(Value, usize)> {
    let indices = n.ranked(1, first + 1..)?;
    let depth = n.fixed_size(indices, n.rank(indices) - 1)?;
    ensure!(first + depth <= n.rank(x), "{} cannot index {}", n.type_of(indices), n.type_of(x));
    let (indices, sizes) = (n.build(indices.cast(DType::I32))?, n.sizes_of(x)?);
    let sizes = n.join_sizes(&sizes[first..first + depth])?;
    Ok((wrapped(n, indices, sizes)?, depth))
}

fn gather_slices(n: &mut Node) -> Result<Items> {
    let input = n.input(0)?;
    let batch_axes = n.type_of(input).axis(n.int("batch_dims").unwrap_or(0))?;
    let (indices, depth) = coordinates(n, input, batch_axes)?;
    if batch_axes == 0 {
        return n.give(GatherNd { input, indices });
    }
    let (mut flat, last) = (n.index(0), n.rank(indices) - 1);
    for place in 0..depth {
        let (size, own) =
            (n.size_of(input, batch_axes + place)?, n.index_axis(indices, last, place as i64)?);
        flat = n.build(flat * size + own)?;
    }
    let rest = n.rank(input) - batch_axes - depth;
    let input = n.merge_axes(input, &[vec![1; batch_axes], vec![depth], vec![1; rest]].concat())?;
    n.give(Gather { input, indices: flat, axis: batch_axes, batch_axes })
}

/// Combines updates into their places as the node's `reduction` says.
fn scatter(n: &mut Node, x: Value, indices: Value, updates: Value) -> Result<Value> {
    let (reduction, dtype) = (n.choice("reduction", "none add mul max min mean")?, n.dtype(x));
    let kind = match reduction {
        "none" => None,
        "mul" => Some(BinaryKind::Mul),
        "max" => Some(BinaryKind::Maximum),
        "min" => Some(BinaryKind::Minimum),
        _ => Some(BinaryKind::Add),
    };
    if n.type_of(updates).element_count().is(0) {
        return Ok(x);
    }
    // Truth values have no arithmetic, and the sum behind a mean must not overflow.
    let wide = match dtype {
        DType::Bool => kind.map_or(dtype, |_| DType::I32),
        _ if dtype.is_integer() && reduction == "mean" => DType::I64,
        _ => dtype,
    };
    let (x, updates) = (n.build(x.cast(wide))?, n.build(updates.cast(wide))?);
    let combined = n.scatter(x, indices, updates, kind)?;
    if reduction != "mean" {
        return n.build(combined.cast(dtype));
    }
    let (own, others) = (n.filled_like(x, 1.0)?, n.filled_like(updates, 1.0)?);
    let counts = n.scatter(own, indices, others, kind)?;
    n.build(if dtype.is_float() {
        combined / counts
    } else {
        combined.floor_div(counts).cast(dtype)
    })
}

pub fn scatter_flat(n: &mut Node, x: Value, places: Value, updates: Value) -> Result<Value> {
    let (flat, places) = (n.reshape(x, &[-1])?, n.reshape(places, &[-1, 1])?);
    let updates = n.reshape(updates, &[-1])?;
    let written = scatter(n, flat, places, updates)?;
    n.reshape_like(written, x)
}

fn scatter_slices(n: &mut Node) -> Result<Items> {
    let [x, _, updates] = n.inputs()?;
    let (indices, depth) = coordinates(n, x, 0)?;
    if depth > 0 {
        return one(scatter(n, x, indices, updates)?);
    }
    // No coordinates at all name the whole tensor, which is the one row of a larger one.
    let (mut sizes, zero) = (n.sizes_of(indices)?, n.index(0));
    sizes.pop();
    sizes.push(n.index(1));
    let (shape, rows) = (n.join_sizes(&sizes)?, n.expand_dims(x, 0)?);
    let indices = n.op(BroadcastTo { input: zero, shape })?;
    let written = scatter(n, rows, indices, updates)?;
    one(n.squeeze(written, &[0])?)
}

/// Each sequence of the batch gets its update from its own place on.
fn write_cache(n: &mut Node) -> Result<Items> {
    let [cache, update] = n.inputs()?;
    let (axis, circular) = (n.axis(cache, -2)?, n.choice("mode", "linear circular")? == "circular");
    ensure!(axis > 0 && n.rank(update) == n.rank(cache), "the update does not fit the cache");
    let (batch, room, length) =
        (n.size_of(cache, 0)?, n.size_of(cache, axis)?, n.size_of(update, axis)?);
    let (starts, zero) = (n.optional(2)?, n.index(0));
    let starts = n.build(starts.unwrap_or(zero).cast(DType::I32))?;
    if !circular && n.type_of(starts).element_count().is(1) {
        let mut begin = vec![zero; n.rank(cache)];
        begin[axis] = starts;
        let begin = n.join_sizes(&begin)?;
        return n.give(Overwrite { input: cache, update, begin });
    }
    let (shape, places) = (n.join_sizes(&[batch])?, n.count_up_to(room)?);
    let starts = n.op(BroadcastTo { input: starts, shape })?;
    let starts = n.append_axes(starts, 1)?;
    let step =
        n.build(if circular { (places - starts).floor_mod(room) } else { places - starts })?;
    let indices =
        n.build(step.not_below(0.0).and(step.below(length)).select(step + room, places))?;
    let input = n.concat(vec![cache, update], axis)?;
    n.give(Gather { input, indices, axis, batch_axes: 1 })
}

fn one_hot(n: &mut Node) -> Result<Items> {
    let (indices, depth, values) = (n.input(0)?, n.scalar_at(1)?, n.ranked(2, 1..=1)?);
    let axis = Type::axis_among(n.rank(indices) + 1, n.int("axis").unwrap_or(-1))?;
    let dtype = if n.dtype(indices) == DType::I64 { DType::I64 } else { DType::I32 };
    let (indices, depth) = (n.build(indices.cast(dtype))?, n.build(depth.cast(DType::I32))?);
    let indices = if n.version < 11 { indices } else { wrapped(n, indices, depth)? };
    let (off, on) = (n.index_axis(values, 0, 0)?, n.index_axis(values, 0, 1)?);
    n.give(OneHot { indices, depth, on, off, axis })
}
