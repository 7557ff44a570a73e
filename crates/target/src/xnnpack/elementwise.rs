//! Elementwise ops that XNNPACK leaves to a slow kernel, or runs in short pieces.

use super::prelude::*;

pub(super) fn rules() -> Vec<Rule<'static>> {
    rules![lengthen_broadcast].into_iter().map(Rule::also_quantized).collect()
}

pub(super) fn through_floats() -> Vec<Rule<'static>> {
    rules![tabulate_activation].into_iter().map(Rule::also_quantized).collect()
}

/// image ∘ [a few channels]  =>  image ∘ [those, for each pixel of a row]
///
/// XNNPACK calls its kernel once for each repeat of the constant.
fn lengthen_broadcast(r: &mut Rewriter, op: &Binary) -> Rewrite {
    /// From here on a call does enough to pay for itself.
    const MOST_CHANNELS: usize = 16;
    /// The constant grows by the width, which is worth it only for a sizeable image.
    const SIDES: std::ops::RangeInclusive<usize> = 32..=1024;
    use BinaryKind::*;
    pattern(matches!(op.kind, Add | Sub | Mul | Div | Maximum | Minimum))?;
    let (constant, image) = (r.constant(op.rhs).ok_or(Miss::Absent)?, r.type_of(op.lhs));
    let channels = constant.len();
    pattern(matches!(image.dtype, DType::F32 | DType::I8) && image.rank() == 4)?;
    pattern(constant.shape().last() == Some(&channels) && image.channels().is(channels as i64))?;
    pattern((2..=MOST_CHANNELS).contains(&channels) && constant.shape().len() <= 4)?;
    let width = image.shape[2].size().filter(|width| SIDES.contains(width));
    let width = width.ok_or(Miss::Guard("the image's width is open, small or huge"))?;
    let values = constant.to_tensor().to_f64s().repeat(width);
    let row = Tensor::from_f64s(constant.dtype(), &[width, channels], &values);
    let (grid, result) = (r.type_of(op.rhs).quantization.clone(), r.result_type());
    let rhs = r.quantized_literal(row.into(), grid);
    Ok(r.op_as(Binary { rhs, ..*op }.into(), &[result])?[0])
}

/// f(x) in int8  =>  quantize(f(dequantize(x)))
///
/// XNNPACK takes these functions only in floats, but makes one table of 256 bytes from the three ops.
fn tabulate_activation(r: &mut Rewriter, op: &Unary) -> Rewrite {
    use UnaryKind::*;
    pattern(
        matches!(op.kind, HardSwish | Gelu | GeluTanh | Abs) && r.dtype(op.input) == DType::I8,
    )?;
    let quantization = r.result_type().quantization.ok_or(Miss::Absent)?;
    let input = r.op(Dequantize { input: op.input })?;
    let input = r.op(Unary { input, ..*op })?;
    Ok(r.op(Quantize { input, to: Grid { dtype: DType::I8, quantization } })?)
}
