//! Operators that move elements, or describe shapes.

use litesmith_ir::compose::Subscript;
use litesmith_ir::ops::*;
use litesmith_ir::{DType, Result, Tensor, Type, Value, ensure};

use super::{Call, Spelled, one};
use crate::schema::builtins::*;

pub(super) fn spell(c: &mut Call) -> Spelled {
    let Some(input) = c.optional(0) else { return Ok(None) };
    let (builtin, ty) = (c.builtin(), c.type_of(input).clone());
    let axes =
        |numbers: Vec<i64>| numbers.into_iter().map(|n| ty.axis(n)).collect::<Result<Vec<_>>>();
    one(match builtin {
        RESHAPE => {
            match c.optional(1).filter(|&shape| c.rank(shape) == 1 && c.dtype(shape) == DType::I32)
            {
                Some(shape) => c.op(Reshape { input, shape })?,
                None => {
                    // Older writers could not store an empty list.
                    let shape = Some(c.list("new_shape")).filter(|shape| *shape != [0]);
                    c.reshape(input, &shape.unwrap_or_default())?
                }
            }
        }
        EXPAND_DIMS if c.constant(c.input(1)?).is_none() => {
            let (axis, count) = (c.scalar_input(1)?, c.scalar(DType::I32, ty.rank() as f64 + 1.0));
            let axis = c.build(axis.cast(DType::I32).floor_mod(count))?;
            let (sizes, unit, place) = (c.shape_of(input)?, c.vector(&[1]), c.count_up_to(count)?);
            let (before, after) = (c.join_sizes(&[sizes, unit])?, c.join_sizes(&[unit, sizes])?);
            let shape = place.below(axis).select(before, place.equals(axis).select(unit, after));
            let shape = c.build(shape)?;
            c.op(Reshape { input, shape })?
        }
        EXPAND_DIMS => {
            let axis = c.known_axis(1, ty.rank() + 1)?;
            c.expand_dims(input, axis)?
        }
        SQUEEZE => {
            let mut axes = axes(c.list("squeeze_dims"))?;
            if axes.is_empty() {
                let sizes = ty.extents().ok_or_else(|| c.beyond())?;
                axes.extend((0..sizes.len()).filter(|&axis| sizes[axis] == 1));
            }
            axes.sort();
            axes.dedup();
            c.squeeze(input, &axes)?
        }
        TRANSPOSE => match c.integers(c.input(1)?) {
            Some(order) => c.op(Transpose { input, order: axes(order)? })?,
            None => c.builder.op(TransposeBy { input, order: c.input(1)? })?,
        },
        BROADCAST_TO => c.builder.op(BroadcastTo { input, shape: c.input(1)? })?,
        BROADCAST_ARGS => {
            let [a, b] = c.operands()?.map(|shape| c.build(shape.cast(DType::I32)));
            let shape = c.broadcast_shapes(a?, b?)?;
            c.build(shape.cast(ty.dtype))?
        }
        FILL => {
            let value = c.scalar_input(1)?;
            c.op(BroadcastTo { input: value, shape: input })?
        }
        ZEROS_LIKE => c.filled_like(input, 0.0)?,
        TILE => c.builder.op(Tile { input, multiples: c.input(1)? })?,
        SHAPE => c.builder.op(Shape { input, to: c.declared[0].dtype })?,
        RANK => c.scalar(DType::I32, ty.rank() as f64),
        RANGE => {
            let [start, limit, step] = [0, 1, 2].map(|place| c.scalar_input(place));
            c.op(Range { start: start?, limit: limit?, step: step? })?
        }
        CONCATENATION => {
            let (inputs, axis) = (c.every_input()?, c.integer("axis"));
            // The kernel joins scalars as if they were vectors.
            match ty.rank() {
                0 => c.stack(&inputs, 0)?,
                _ => c.op(Concat { inputs, axis: ty.axis(axis)? })?,
            }
        }
        PACK => {
            let (inputs, axis) =
                (c.every_input()?, Type::axis_among(ty.rank() + 1, c.integer("axis"))?);
            c.stack(&inputs, axis)?
        }
        UNPACK => {
            let (axis, count) = (ty.axis(c.integer("axis"))?, c.declared.len() as i64);
            ensure!(
                ty.shape[axis].meet(&count.into()).is_some(),
                "{ty} does not have {count} parts"
            );
            return (0..count)
                .map(|at| c.index_axis(input, axis, at))
                .collect::<Result<_>>()
                .map(Some);
        }
        SPLIT | SPLIT_V => return split(c).map(Some),
        SLICE => {
            let [input, begin, size] = c.operands()?;
            c.op(Extract { input, begin, size })?
        }
        STRIDED_SLICE => strided_slice(c)?,
        DYNAMIC_UPDATE_SLICE => {
            let [input, update, begin] = c.operands()?;
            c.op(Overwrite { input, update, begin })?
        }
        REVERSE_V2 => {
            let axes = axes(c.known(1)?)?;
            c.reverse(input, &axes)?
        }
        REVERSE_SEQUENCE => {
            let (batch, time) = (ty.axis(c.integer("batch_dim"))?, ty.axis(c.integer("seq_dim"))?);
            ensure!(batch != time, "the batch and the sequence are the same axis");
            let lengths = c.builder.build(c.input(1)?.cast(DType::I32))?;
            c.reverse_sequences(input, lengths, batch, time)?
        }
        PAD | PADV2 => {
            let fill = if c.optional(2).is_some() { c.scalar_input(2)? } else { zero_of(c, &ty)? };
            c.builder.op(Pad { input, amounts: c.input(1)?, fill })?
        }
        MIRROR_PAD => {
            c.builder.op(MirrorPad { input, amounts: c.input(1)?, repeat_edge: c.flag("mode") })?
        }
        DEPTH_TO_SPACE | SPACE_TO_DEPTH => {
            let kind = if builtin == DEPTH_TO_SPACE {
                BlockKind::DepthToSpace
            } else {
                BlockKind::SpaceToDepth
            };
            c.builder.op(Blocks { kind, input, block: c.size("block_size") })?
        }
        SPACE_TO_BATCH_ND | BATCH_TO_SPACE_ND => {
            let block = c.known(1)?.into_iter().map(|size| size.max(0) as usize).collect();
            let amounts = c.input(2)?;
            match builtin {
                SPACE_TO_BATCH_ND => c.op(SpaceToBatch { input, amounts, block })?,
                _ => c.op(BatchToSpace { input, amounts, block })?,
            }
        }
        MATRIX_DIAG => {
            let last = ty.axis(-1)?;
            let (column, row) = (c.expand_dims(input, last + 1)?, c.expand_dims(input, last)?);
            let (down, across) = (c.indices_along(column, last)?, c.indices_along(row, last + 1)?);
            c.build(down.equals(across).select(row, 0.0))?
        }
        MATRIX_SET_DIAG => c.builder.with_diagonal(input, c.input(1)?, 0)?,
        _ => return Ok(None),
    })
}

fn zero_of(c: &mut Call, ty: &Type) -> Result<Value> {
    let grid = ty.quantization.clone();
    if !ty.dtype.is_numeric() || grid.as_ref().is_some_and(|grid| !grid.is_per_tensor()) {
        return Err(c.beyond());
    }
    let zero = grid.as_ref().map_or(0, |grid| grid.zero_points[0]);
    Ok(c.quantized_literal(Tensor::from_i64s(ty.dtype, &[], &[zero.into()]).into(), grid))
}

/// The first `count` elements of a vector, as `i32` scalars.
fn scalars(c: &mut Call, vector: Value, count: usize) -> Result<Vec<Value>> {
    let vector = c.build(vector.cast(DType::I32))?;
    (0..count as i64).map(|index| c.index_axis(vector, 0, index)).collect()
}

fn split(c: &mut Call) -> Result<Vec<Value>> {
    let (is_even, count) = (c.builtin() == SPLIT, c.declared.len());
    let input = c.input(usize::from(is_even))?;
    let axis = c.known_axis(if is_even { 0 } else { 2 }, c.rank(input))?;
    let whole = c.size_of(input, axis)?;
    if is_even {
        let size = c.build(whole.floor_div(count as f64))?;
        return c.split(input, axis, &vec![size; count]);
    }
    // One size may be -1, for what the others leave.
    let sizes = c.builder.build(c.input(1)?.cast(DType::I32))?;
    let total = c.reduce(ReduceKind::Sum, sizes, &[0], false)?;
    let sizes = match c.integers(sizes).is_some_and(|sizes| !sizes.contains(&-1)) {
        true => sizes,
        false => c.build(sizes.equals(-1.0).select(whole - total - 1.0, sizes))?,
    };
    let sizes = scalars(c, sizes, count)?;
    c.split(input, axis, &sizes)
}

fn strided_slice(c: &mut Call) -> Result<Value> {
    let [input, begin, mut end, step] = c.operands()?;
    if c.flag("offset") {
        end = c.build(begin + end)?;
    }
    let masks = ["begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"];
    let (masks, count) = (masks.map(|name| c.integer(name)), c.sizes(begin)?.len());
    if masks == [0; 5] && count == c.rank(input) {
        return c.op(Slice { input, begin, end, step });
    }
    let (begin, end, step) =
        (scalars(c, begin, count)?, scalars(c, end, count)?, scalars(c, step, count)?);
    let zero = c.scalar(DType::I32, 0.0);
    let subscript = |at: usize| {
        let [from_start, to_end, rest, new, shrinks] = masks.map(|mask| mask >> at & 1 == 1);
        let (begin, end) = ((!from_start).then_some(begin[at]), (!to_end).then_some(end[at]));
        match () {
            () if rest => Subscript::Rest,
            () if new => Subscript::NewAxis,
            () if shrinks => Subscript::Index(begin.unwrap_or(zero)),
            () => Subscript::Range { begin, end, step: step[at] },
        }
    };
    c.subscript(input, &Vec::from_iter((0..count).map(subscript)))
}
