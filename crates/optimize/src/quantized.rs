//! Detours through floats.

use crate::prelude::*;

pub fn rules() -> Vec<Rule<'static>> {
    let mut rules = rules![sink_dequantize];
    rules.extend(rules![cancel_dequantize].into_iter().map(Rule::also_quantized));
    rules
}

/// quantize(dequantize(x))  =>  x
fn cancel_dequantize(r: &mut Rewriter, op: &Quantize) -> Rewrite {
    let (Dequantize { input }, result) = (r.def(op.input)?, r.result_type());
    let ty = r.type_of(input);
    guard(
        (ty.dtype, &ty.quantization) == (result.dtype, &result.quantization),
        "the grids differ",
    )?;
    Ok(input)
}

/// reshape(dequantize(x))  =>  dequantize(reshape(x)), which moves a quarter of the bytes.
fn sink_dequantize(r: &mut Rewriter, op: &Op) -> Rewrite {
    let moves =
        [Tag::Reshape, Tag::ExpandDims, Tag::Squeeze, Tag::Transpose, Tag::Slice, Tag::Gather];
    pattern(moves.contains(&op.tag()))?;
    let Dequantize { input } = r.sole_def(op.operands()[0])?;
    // A rounding stays beside its inverse, where quantizing looks for it.
    pattern(r.def::<Quantize>(input).is_err())?;
    let per_tensor =
        r.type_of(input).quantization.as_ref().is_some_and(|grid| grid.is_per_tensor());
    guard(per_tensor, "each channel has its own scale")?;
    let input = r.op(op.with_leading_operands(&[input]))?;
    Ok(r.op(Dequantize { input })?)
}

pub fn without_floats() -> Vec<Rule<'static>> {
    rules![square_to_product]
}

/// square(x)  =>  x * x
fn square_to_product(r: &mut Rewriter, op: &Unary) -> Rewrite {
    pattern(op.kind == UnaryKind::Square)?;
    Ok(r.build(op.input * op.input)?)
}
