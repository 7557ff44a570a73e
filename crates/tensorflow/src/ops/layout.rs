//! Ops that rearrange, join, split, pad or create tensors.

use super::network::Format;
use super::prelude::*;

pub const OPS: Table = &[
    ("Reshape", |n| with_sizes(n, |input, shape| Reshape { input, shape }.into())),
    ("BroadcastTo", |n| with_sizes(n, |input, shape| BroadcastTo { input, shape }.into())),
    ("Tile", |n| with_sizes(n, |input, multiples| Tile { input, multiples }.into())),
    ("ExpandDims", expand_dims),
    ("Squeeze", squeeze),
    ("Transpose ConjugateTranspose", transpose),
    ("BroadcastArgs", broadcast_args),
    ("BroadcastGradientArgs", broadcast_gradient_args),
    ("Roll", roll),
    ("ReverseSequence", reverse_sequence),
    ("Empty", empty),
    ("LinSpace", evenly_spaced),
    ("ConcatV2", |n| concat(n, n.inputs.len().saturating_sub(1))),
    ("Concat", |n| concat(n, 0)),
    ("Pack", pack),
    ("Unpack", unpack),
    ("Split", split),
    ("SplitV", split_unevenly),
    ("Pad PadV2", pad),
    ("MirrorPad", mirror_pad),
    ("ReverseV2", reverse),
    ("Fill", fill),
    ("ZerosLike", |n| filled_like(n, 0.0)),
    ("OnesLike", |n| filled_like(n, 1.0)),
    ("Range", range),
    ("Shape ShapeN", shape),
    ("Size", size),
    ("Rank", rank),
    ("DepthToSpace", |n| blocks(n, BlockKind::DepthToSpace)),
    ("SpaceToDepth", |n| blocks(n, BlockKind::SpaceToDepth)),
    ("SpaceToBatchND", |n| {
        batches(n, |input, amounts, block| SpaceToBatch { input, amounts, block }.into())
    }),
    ("BatchToSpaceND", |n| {
        batches(n, |input, amounts, block| BatchToSpace { input, amounts, block }.into())
    }),
];

/// The most pieces that one op may split a tensor into.
const MOST_PIECES: i64 = 1 << 20;

fn with_sizes(n: &mut Node, make: fn(Value, Value) -> Op) -> Result<Items> {
    let (input, sizes) = (n.operand(0)?, n.sizes_at(1)?);
    let sizes = if n.rank(sizes) == 0 { n.expand_dims(sizes, 0)? } else { sizes };
    n.give(make(input, sizes))
}

fn expand_dims(n: &mut Node) -> Result<Items> {
    let (input, axis) = (n.operand(0)?, n.sizes_at(1)?);
    if n.constant(axis).is_none() {
        let (rank, axis) = (n.rank(input) as i64, n.reshape(axis, &[])?);
        let (shape, places) = (n.shape_of(input)?, n.vector(&Vec::from_iter(0..=rank)));
        let (sizes, axis) = (n.pad(shape, &[[0, 1]], 1.0)?, axis.floor_mod(rank as f64 + 1.0));
        let sources = n.build(
            places
                .equals(axis.clone())
                .select(rank as f64, places - places.above(axis).cast(DType::I32)),
        )?;
        let shape = n.gather(sizes, sources, 0)?;
        return n.give(Reshape { input, shape });
    }
    let axis = n.axis_at(1, n.rank(input) + 1)?;
    n.give(ExpandDims { input, axis })
}

fn squeeze(n: &mut Node) -> Result<Items> {
    let input = n.operand(0)?;
    let ty = n.type_of(input);
    let mut axes = n
        .ints("squeeze_dims")?
        .into_iter()
        .map(|axis| ty.axis(axis))
        .collect::<Result<Vec<_>>>()?;
    if axes.is_empty() {
        if ty.extents().is_none() {
            return Err(error!("without axes, the rank of the result depends on the size of {ty}")
                .help("pass `axis` to `tf.squeeze`, or fix the size with `--input-shape`"));
        }
        axes = (0..ty.rank()).filter(|&axis| ty.shape[axis].is(1)).collect();
    }
    axes.sort_unstable();
    axes.dedup();
    one(n.squeeze(input, &axes)?)
}

fn transpose(n: &mut Node) -> Result<Items> {
    let op = TransposeBy { input: n.operand(0)?, order: n.sizes_at(1)? };
    match n.integers(op.order) {
        Some(order) => n.give(op.with_order(&order)?),
        None => n.give(op),
    }
}

fn broadcast_args(n: &mut Node) -> Result<Items> {
    let (a, b, to) = (n.sizes_at(0)?, n.sizes_at(1)?, n.dtype_or("T", DType::I32)?);
    let shape = n.broadcast_shapes(a, b)?;
    n.give_formula(shape.cast(to))
}

/// The axes along which each of two shapes is broadcast.
fn broadcast_gradient_args(n: &mut Node) -> Result<Items> {
    let shapes = [n.numbers_at(0, "a shape")?, n.numbers_at(1, "a shape")?];
    let rank = shapes[0].len().max(shapes[1].len());
    let stretched = |shape: &Vec<i64>| {
        let missing = rank - shape.len();
        let axes = (0..rank).filter(|&axis| {
            shapes[0] != shapes[1] && (axis < missing || shape[axis - missing] == 1)
        });
        n.vector(&axes.map(|axis| axis as i64).collect::<Vec<_>>())
    };
    many(shapes.iter().map(stretched))
}

fn roll(n: &mut Node) -> Result<Items> {
    let (mut x, shifts) = (n.operand(0)?, n.sizes_at(1)?);
    let shifts = n.reshape(shifts, &[-1])?;
    for (place, axis) in (0..).zip(n.numbers_at(2, "the axes")?) {
        let (axis, shift) = (n.type_of(x).axis(axis)?, n.index_axis(shifts, 0, place)?);
        x = n.roll(x, axis, shift)?;
    }
    one(x)
}

fn reverse_sequence(n: &mut Node) -> Result<Items> {
    let (input, lengths) = (n.operand(0)?, n.sizes_at(1)?);
    let [batch, time] =
        ["batch_dim", "seq_dim"].map(|name| n.type_of(input).axis(n.int_or(name, 0)?));
    one(n.reverse_sequences(input, lengths, batch?, time?)?)
}

fn empty(n: &mut Node) -> Result<Items> {
    let (shape, dtype) = (n.sizes_at(0)?, n.dtype_or("dtype", DType::F32)?);
    let input = n.zeros(dtype, &[]);
    n.give(BroadcastTo { input, shape })
}

fn evenly_spaced(n: &mut Node) -> Result<Items> {
    let ([first, last], count) = (n.operands()?, n.sizes_at(2)?);
    let (steps, dtype) = (n.count_up_to(count)?, n.dtype(first));
    n.give_formula(
        first + steps.cast(dtype) * ((last - first) / (count - 1.0).at_least(1.0).cast(dtype)),
    )
}

fn concat(n: &mut Node, axis_input: usize) -> Result<Items> {
    let (axis, mut inputs) = (n.number_at(axis_input, "the axis")?, n.all_operands()?);
    inputs.remove(axis_input);
    let axis = Type::axis_among(inputs.first().map_or(0, |&first| n.rank(first)), axis)?;
    one(n.concat(inputs, axis)?)
}

fn pack(n: &mut Node) -> Result<Items> {
    let (first, inputs) = (n.operand(0)?, n.all_operands()?);
    let axis = Type::axis_among(n.rank(first) + 1, n.int_or("axis", 0)?)?;
    one(n.stack(&inputs, axis)?)
}

fn piece_count(n: &Node, attribute: &str) -> Result<i64> {
    let count = n.int_or(attribute, 0)?;
    ensure!(
        (0..=MOST_PIECES).contains(&count),
        "{count} pieces are over the limit of {MOST_PIECES}"
    );
    Ok(count)
}

fn unpack(n: &mut Node) -> Result<Items> {
    let input = n.operand(0)?;
    let axis = n.type_of(input).axis(n.int_or("axis", 0)?)?;
    many(
        (0..piece_count(n, "num")?)
            .map(|index| n.index_axis(input, axis, index))
            .collect::<Result<Vec<_>>>()?,
    )
}

fn split(n: &mut Node) -> Result<Items> {
    let (input, count) = (n.operand(1)?, piece_count(n, "num_split")?);
    let axis = n.axis_at(0, n.rank(input))?;
    let whole = n.size_of(input, axis)?;
    let size = n.build(whole.floor_div(count as f64))?;
    many(n.split(input, axis, &vec![size; count as usize])?)
}

fn split_unevenly(n: &mut Node) -> Result<Items> {
    let (input, sizes, count) = (n.operand(0)?, n.sizes_at(1)?, piece_count(n, "num_split")?);
    let axis = n.axis_at(2, n.rank(input))?;
    // One size may be -1, for what the others leave.
    let (whole, total) = (n.size_of(input, axis)?, n.reduce(ReduceKind::Sum, sizes, &[0], false)?);
    let resolved = |index: i64| {
        let size = n.index_axis(sizes, 0, index)?;
        if n.splat(size).is_some_and(|size| size >= 0.0) {
            Ok(size)
        } else {
            n.build(size.below(0.0).select(whole - total - 1.0, size))
        }
    };
    let sizes = (0..count).map(resolved).collect::<Result<Vec<_>>>()?;
    many(n.split(input, axis, &sizes)?)
}

fn pad(n: &mut Node) -> Result<Items> {
    let (input, amounts) = (n.operand(0)?, n.sizes_at(1)?);
    let dtype = n.dtype(input);
    let fill = if n.inputs.len() > 2 { n.operand(2)? } else { n.scalar(dtype, 0.0) };
    n.give(Pad { input, amounts, fill })
}

fn mirror_pad(n: &mut Node) -> Result<Items> {
    let (input, amounts) = (n.operand(0)?, n.sizes_at(1)?);
    n.give(MirrorPad { input, amounts, repeat_edge: n.text("mode")? == "SYMMETRIC" })
}

fn reverse(n: &mut Node) -> Result<Items> {
    let input = n.operand(0)?;
    let axes = n
        .numbers_at(1, "the axes")?
        .into_iter()
        .map(|axis| n.type_of(input).axis(axis))
        .collect::<Result<Vec<_>>>()?;
    one(n.reverse(input, &axes)?)
}

fn fill(n: &mut Node) -> Result<Items> {
    let (shape, input) = (n.sizes_at(0)?, n.operand(1)?);
    n.give(BroadcastTo { input, shape })
}

fn filled_like(n: &mut Node, number: f64) -> Result<Items> {
    let like = n.operand(0)?;
    one(n.filled_like(like, number)?)
}

fn range(n: &mut Node) -> Result<Items> {
    let [start, limit, step] = n.operands()?;
    n.give(Range { start, limit, step })
}

fn shape(n: &mut Node) -> Result<Items> {
    let to = n.dtype_or("out_type", DType::I32)?;
    many(
        n.all_operands()?
            .into_iter()
            .map(|input| n.op(Shape { input, to }))
            .collect::<Result<Vec<_>>>()?,
    )
}

fn size(n: &mut Node) -> Result<Items> {
    let (input, to) = (n.operand(0)?, n.dtype_or("out_type", DType::I32)?);
    let axes = 0..n.rank(input);
    let count = n.count_of(input, axes)?;
    n.give_formula(count.cast(to))
}

fn rank(n: &mut Node) -> Result<Items> {
    let rank = n.operand(0).map(|input| n.rank(input))?;
    one(n.scalar(DType::I32, rank as f64))
}

fn blocks(n: &mut Node, kind: BlockKind) -> Result<Items> {
    let (input, format, block) =
        (n.operand(0)?, Format::of(n)?, n.int_or("block_size", 0)? as usize);
    let input = format.channels_last(n, input)?;
    let moved = n.op(Blocks { kind, input, block })?;
    one(format.restore(n, moved)?)
}

fn batches(n: &mut Node, make: fn(Value, Value, Vec<usize>) -> Op) -> Result<Items> {
    let (input, block, amounts) =
        (n.operand(0)?, n.numbers_at(1, "the block's shape")?, n.sizes_at(2)?);
    n.give(make(input, amounts, block.into_iter().map(|size| size as usize).collect()))
}
