//! Ops that LiteRT runs as they are, in the forms that TensorFlow has kernels for.

use litesmith_ir::ops::*;
use litesmith_ir::rewrite::{Miss, Rewrite, Rewriter, Rule, pattern};
use litesmith_ir::{DType, Value, rules};

use crate::fit::formulas::spell_out_activation;
use crate::fit::indexing::broadcast_by_tiling;

pub(super) fn rules() -> Vec<Rule<'static>> {
    let mut rules = rules![empty_result, spell_out_activation, unsigned_sign, plain_depthwise];
    // Unlike broadcasts, tiles take any rank.
    rules.extend(rules![broadcast_by_tiling].into_iter().map(|rule| rule.only_where(|r| r.result_type().rank() > 5)));
    rules
}

/// Several kernels refuse to make an empty tensor, or give it the wrong shape.
fn empty_result(r: &mut Rewriter, _: &Op) -> Rewrite {
    let ty = r.result_type();
    let shape = ty.extents().filter(|shape| shape.contains(&0)).ok_or(Miss::Absent)?;
    pattern(r.results(r.root()).len() == 1)?;
    Ok(r.zeros(ty.dtype, &shape))
}

/// sign(x)  =>  min(x, 1), for the unsigned types that the kernel lacks.
fn unsigned_sign(r: &mut Rewriter, op: &Unary) -> Rewrite {
    pattern(op.kind == UnaryKind::Sign && r.dtype(op.input).is_unsigned())?;
    Ok(r.build(op.input.at_most(1.0))?)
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
