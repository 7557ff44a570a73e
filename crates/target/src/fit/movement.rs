//! Ops that LiteRT moves elements with, from reshapes, broadcasts and gathers.

use litesmith_ir::ops::*;
use litesmith_ir::rewrite::{Rewrite, Rewriter};
use litesmith_ir::{DType, Result, Value};

/// One element of a vector or a matrix of sizes, as an `i32` scalar.
pub(crate) fn size_at(r: &mut Rewriter, sizes: Value, index: usize) -> Result<Value> {
    let flat = r.reshape(sizes, &[-1])?;
    r.index_axis(flat, 0, index as i64).and_then(|size| r.build(size.cast(DType::I32)))
}

pub(crate) fn spell_out_tile(r: &mut Rewriter, op: &Tile) -> Rewrite {
    let mut x = op.input;
    for axis in 0..r.rank(x) {
        let times = size_at(r, op.multiples, axis)?;
        if r.splat(times) != Some(1.0) {
            let (input, mut sizes) = (r.expand_dims(x, axis)?, r.sizes_of(x)?);
            sizes.insert(axis, times);
            let shape = r.join_sizes(&sizes)?;
            x = r.op(BroadcastTo { input, shape }).and_then(|all| r.merge_with_next(all, axis))?;
        }
    }
    Ok(x)
}

pub(crate) fn spell_out_blocks(r: &mut Rewriter, op: &Blocks) -> Rewrite {
    let (split, runs) = match op.kind {
        BlockKind::DepthToSpace => {
            let (mut sizes, block) = (r.sizes_of(op.input)?, r.scalar(DType::I32, op.block as f64));
            let depth = r.build(sizes[3].floor_div(block * block))?;
            sizes.splice(3.., [block, block, depth]);
            (r.reshape_to(op.input, &sizes)?, [1, 2, 2, 1])
        }
        BlockKind::SpaceToDepth => {
            let columns = r.split_axis(op.input, 2, op.block)?;
            (r.split_axis(columns, 1, op.block)?, [1, 1, 1, 3])
        }
    };
    let swapped = r.transpose(split, &[0, 1, 3, 2, 4, 5])?;
    Ok(r.merge_axes(swapped, &runs)?)
}

pub(crate) fn spell_out_mirror_pad(r: &mut Rewriter, op: &MirrorPad) -> Rewrite {
    let (mut x, edge) = (op.input, f64::from(op.repeat_edge));
    for axis in 0..r.rank(x) {
        let (before, after) =
            (size_at(r, op.amounts, 2 * axis)?, size_at(r, op.amounts, 2 * axis + 1)?);
        if [before, after].iter().any(|&amount| r.splat(amount) != Some(0.0)) {
            let size = r.size_of(x, axis)?;
            let places = r.build(size + before + after).and_then(|count| r.count_up_to(count))?;
            let at = r.build(places - before)?;
            let inside = at.at_least(-at - edge).at_most(size * 2.0 + (edge - 2.0) - at);
            x = r.build(inside).and_then(|indices| r.gather(x, indices, axis))?;
        }
    }
    Ok(x)
}

pub(crate) fn spell_out_one_hot(r: &mut Rewriter, op: &OneHot) -> Rewrite {
    let classes = size_at(r, op.depth, 0).and_then(|depth| r.count_up_to(depth))?;
    let inner = r.rank(op.indices) - op.axis;
    let (classes, indices) = (r.append_axes(classes, inner)?, r.expand_dims(op.indices, op.axis)?);
    let is_on = indices.equals(classes.cast(r.dtype(indices)));
    Ok(r.build(is_on.select(op.on, op.off))?)
}

/// Columns, then rows, with the positions rounded just as the kernel rounds them.
pub(crate) fn spell_out_resize(r: &mut Rewriter, op: &Resize) -> Rewrite {
    let (mut x, shift) = (op.input, if op.half_pixel { 0.5 } else { 0.0 });
    for axis in [2, 1] {
        let (from, to) = (r.size_of(x, axis)?, size_at(r, op.size, axis - 1)?);
        let step = match op.align_corners {
            true => (from - 1.0).cast(DType::F32) / (to - 1.0).at_least(1.0).cast(DType::F32),
            false => from.cast(DType::F32) / to.cast(DType::F32),
        };
        let centres = (r.count_up_to(to)?.cast(DType::F32) + shift) * step;
        let take = |r: &mut Rewriter, at: litesmith_ir::Formula| {
            let indices = r.build(at.cast(DType::I32).at_least(0.0).at_most(from - 1.0))?;
            r.gather(x, indices, axis)
        };
        x = match op.kind {
            ResizeKind::Nearest if op.align_corners => take(r, (centres + 0.5).floor())?,
            ResizeKind::Nearest => take(r, centres.floor())?,
            ResizeKind::Bilinear => {
                let at = r.build(centres - shift)?;
                let (low, high) = (take(r, at.floor())?, take(r, at.unary(UnaryKind::Ceil))?);
                let weights =
                    r.build(at - at.floor()).and_then(|all| r.append_axes(all, 3 - axis))?;
                r.build(low + (high - low) * weights)?
            }
        };
    }
    Ok(x)
}
