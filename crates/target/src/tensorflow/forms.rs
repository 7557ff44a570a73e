//! Ops that LiteRT runs as they are, in the forms that TensorFlow has kernels for.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use litesmith_ir::ops::*;
use litesmith_ir::rewrite::{Miss, Rewrite, Rewriter, Rule, pattern};
use litesmith_ir::{DType, Value, rules};

use super::LOW_RANK;

pub(super) fn rules() -> Vec<Rule<'static>> {
    rules![
        empty_result,
        spell_out_activation,
        unsigned_magnitude,
        plain_depthwise,
        broadcast_by_tiling,
        normalize_rows
    ]
}

/// Several kernels refuse to make an empty tensor, or give it the wrong shape.
fn empty_result(r: &mut Rewriter, _: &Op) -> Rewrite {
    let ty = r.result_type();
    let shape = ty.extents().filter(|shape| shape.contains(&0)).ok_or(Miss::Absent)?;
    pattern(r.results(r.root()).len() == 1)?;
    Ok(r.zeros(ty.dtype, &shape))
}

/// In the words of `tf.nn`, which are those that TensorFlow's own optimizer looks for.
pub(crate) fn spell_out_activation(r: &mut Rewriter, op: &Unary) -> Rewrite {
    let x = op.input;
    Ok(r.build(match op.kind {
        UnaryKind::HardSwish => x * (x + 3.0).relu6() * (1.0 / 6.0),
        UnaryKind::Gelu => x * 0.5 * (x * -FRAC_1_SQRT_2).unary(UnaryKind::Erfc),
        UnaryKind::GeluTanh => {
            x * 0.5 * (((x + x.square() * x * GELU_CUBIC) * FRAC_2_PI.sqrt()).tanh() + 1.0)
        }
        _ => return Err(Miss::Absent),
    })?)
}

/// abs(x)  =>  x, and sign(x)  =>  min(x, 1), for the unsigned types that those kernels lack.
fn unsigned_magnitude(r: &mut Rewriter, op: &Unary) -> Rewrite {
    pattern(matches!(r.dtype(op.input), DType::U8 | DType::U16 | DType::U32))?;
    match op.kind {
        UnaryKind::Abs => Ok(op.input),
        UnaryKind::Sign => Ok(r.build(op.input.at_most(1.0))?),
        _ => Err(Miss::Absent),
    }
}

/// The kernel wants equal strides, and without oneDNN it ignores a dilation. So each offset within
/// the dilation becomes a batch of its own, and the strides are taken afterwards.
fn plain_depthwise(r: &mut Rewriter, op: &Depthwise) -> Rewrite {
    let Depthwise { input, stride, dilation, padding, .. } = *op;
    pattern(dilation != [1, 1] || stride[0] != stride[1])?;
    let (zero, mut amounts, mut crops) = (r.scalar(DType::I32, 0.0), Vec::new(), Vec::new());
    for axis in 0..2 {
        let (side, step) = (r.size_of(input, axis + 1)?, stride[axis] as f64);
        let reach = (r.fixed_size(op.filter, axis + 1)? - 1) * dilation[axis] + 1;
        let last_start = (side - 1.0).floor_div(step) * step;
        let border = match padding {
            Padding::Valid => zero,
            Padding::Same => r.build((last_start + reach as f64 - side).at_least(0.0))?,
        };
        let before = r.build(border.floor_div(2.0))?;
        let filler = r.build((-(side + border)).floor_mod(dilation[axis] as f64))?;
        amounts.extend([before, r.build(border - before + filler)?]);
        crops.extend([zero, filler]);
    }
    let mut pairs = |sizes: &[Value]| r.join_sizes(sizes).and_then(|all| r.reshape(all, &[2, 2]));
    let (amounts, crops, block) = (pairs(&amounts)?, pairs(&crops)?, dilation.to_vec());
    let input = r.op(SpaceToBatch { input, amounts, block: block.clone() })?;
    let input = r.op(Depthwise {
        input,
        stride: [1, 1],
        dilation: [1, 1],
        padding: Padding::Valid,
        ..*op
    })?;
    let mut result = r.op(BatchToSpace { input, amounts: crops, block })?;
    for (axis, step) in (1..).zip(stride).filter(|&(_, step)| step > 1) {
        result = r.slice_axis(result, axis, [0, i64::MAX, step as i64])?;
    }
    Ok(result)
}

/// softmax(x)  =>  softmax(x as a matrix), where x has more axes than oneDNN takes.
fn normalize_rows(r: &mut Rewriter, op: &Normalize) -> Rewrite {
    let rank = r.rank(op.input);
    pattern(rank > LOW_RANK)?;
    let input = r.merge_axes(op.input, &[rank - 1, 1])?;
    let rows = r.op(Normalize { input, ..*op })?;
    Ok(r.reshape_like(rows, op.input)?)
}

/// broadcast_to(x, shape)  =>  tile(x, shape / shape(x)), which takes any rank.
fn broadcast_by_tiling(r: &mut Rewriter, op: &BroadcastTo) -> Rewrite {
    let rank = r.result_type().rank();
    pattern(rank > LOW_RANK)?;
    let input = r.raise_rank(op.input, rank)?;
    let own = r.shape_of(input)?;
    let multiples = r.build(op.shape.cast(DType::I32).floor_div(own.at_least(1.0)))?;
    Ok(r.op(Tile { input, multiples })?)
}
