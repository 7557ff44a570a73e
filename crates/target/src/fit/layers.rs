//! Convolutions and matrix products, in the forms that a device takes.

use litesmith_ir::ops::*;
use litesmith_ir::rewrite::{Miss, Rewrite, Rewriter, guard, pattern};

use crate::device::Device;
use crate::hazards::is_merged_wrongly;
use crate::needs::overhang;
use crate::obstacle::Obstacle;

/// a b  =>  (b' a')', which puts a constant on the right.
pub(super) fn swap_factors(r: &mut Rewriter, op: &MatMul) -> Rewrite {
    guard(!r.is_weight(op.rhs), "both operands are constants")?;
    let lhs = if op.transpose_rhs { op.rhs } else { r.swap_last_axes(op.rhs)? };
    let rhs = if op.transpose_lhs { op.lhs } else { r.swap_last_axes(op.lhs)? };
    let product = r.matmul(lhs, rhs)?;
    Ok(r.swap_last_axes(product)?)
}

/// For a layer whose weights are computed.
pub(super) fn dense_as_matmul(r: &mut Rewriter, op: &FullyConnected) -> Rewrite {
    let (rank, mut sizes) = (r.rank(op.input), r.sizes_of(op.input)?);
    let lhs = r.merge_axes(op.input, &[rank - 1, 1])?;
    let product =
        r.op(MatMul { lhs, rhs: op.filter, transpose_lhs: false, transpose_rhs: true })?;
    let rows = r.build(product + op.bias)?;
    sizes[rank - 1] = r.size_of(rows, 1)?;
    Ok(r.reshape_to(rows, &sizes)?)
}

/// Two negations change no number, and a GPU does them on the way.
pub(super) fn keep_apart(r: &mut Rewriter, op: &Op) -> Rewrite {
    let mut operands = op.operands();
    for operand in &mut operands {
        if is_merged_wrongly(r, op, *operand) {
            *operand = r.build(-(-*operand))?;
        }
    }
    Ok(r.op(op.with_leading_operands(&operands))?)
}

/// A reshape to another number of channels fills the spare lanes anew. The negations keep it from
/// being merged with the one that undoes it.
pub(super) fn clear_lanes(r: &mut Rewriter, op: &Op) -> Rewrite {
    let input = op.operands()[0];
    let (rank, sizes) = (r.rank(input), r.sizes_of(input)?);
    let cleared = if r.type_of(input).channels().is(1) {
        let four = r.concat(vec![input; 4], rank - 1)?;
        r.reduce(ReduceKind::Max, four, &[rank - 1], true)?
    } else {
        let columns = r.merge_axes(input, &[0, rank - 1, 1, 0])?;
        let negated = r.build(-columns).and_then(|negated| r.reshape_to(negated, &sizes))?;
        r.build(-negated)?
    };
    Ok(r.op(op.with_leading_operands(&[cleared]))?)
}

/// Each input channel is repeated for the outputs that it feeds.
pub(super) fn repeat_channels(r: &mut Rewriter, op: &Depthwise) -> Rewrite {
    let [inputs, outputs] =
        [r.fixed_size(op.input, 3)?, r.fixed_size(op.filter, 3)?].map(|size| size as i64);
    let indices = r.vector(&Vec::from_iter((0..outputs).map(|output| output * inputs / outputs)));
    let input = r.gather(op.input, indices, 3)?;
    Ok(r.op(Depthwise { input, ..*op })?)
}

/// A transposed convolution computes all of its rows and columns, and a slice drops the padding.
pub(super) fn crop_afterwards(r: &mut Rewriter, op: &TransposeConv) -> Rewrite {
    let [rows, columns] =
        overhang(r, op).ok_or(Miss::Guard("the padding depends on an open size"))?;
    let extra = r.vector(&[0, rows, columns, 0]);
    let shape = r.build(op.shape + extra)?;
    let input = r.op(TransposeConv { shape, padding: Padding::Valid, ..*op })?;
    let end = |side: i64| if side == 0 { Span::open_bounds(1)[1] } else { side / 2 - side };
    let [begin, end, step] =
        [[0, rows / 2, columns / 2, 0], [0, rows, columns, 0].map(end), [1; 4]]
            .map(|bounds| r.vector(&bounds));
    Ok(r.op(Slice { input, begin, end, step })?)
}

impl Device {
    /// Convolutions could round their inputs on the fly, with a scale for each output, long before
    /// fully connected layers could. Each row becomes an image of one pixel.
    pub(super) fn dense_as_convolution(&self, r: &mut Rewriter, op: &FullyConnected) -> Rewrite {
        let FullyConnected { input, filter, bias, activation } = *op;
        let grid = r.type_of(filter).quantization.clone().ok_or(Miss::Absent)?;
        let weights = r.constant(filter).cloned().ok_or(Miss::Absent)?;
        pattern(!r.type_of(input).is_quantized() && grid.bits.is_none())?;
        pattern(matches!(self.refuses(r)?, Obstacle::TooNew(_)))?;
        let (rank, mut sizes, shape) = (r.rank(input), r.sizes_of(input)?, weights.shape());
        let filter = r.quantized_literal(weights.reshaped(&[shape[0], 1, 1, shape[1]]), Some(grid));
        let input = r.merge_axes(input, &[rank - 1, 0, 0, 1])?;
        let (stride, dilation, padding) = ([1, 1], [1, 1], Padding::Valid);
        let pixels = r.op(Conv { input, filter, bias, stride, dilation, padding, activation })?;
        sizes[rank - 1] = r.size_of(pixels, 3)?;
        Ok(r.reshape_to(pixels, &sizes)?)
    }
}
