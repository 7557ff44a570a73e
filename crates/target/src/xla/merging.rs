//! Drops roundings that no integer op needs. Results move by up to a step, towards the float model.

use litesmith_ir::ops::*;
use litesmith_ir::rewrite::{Rewrite, Rewriter, Rule, guard, pattern};

pub fn merging_quantize() -> Vec<Rule<'static>> {
    vec![Rule::new("merge_quantize", merge_quantize).also_quantized()]
}

/// Only for grids that calibration chose: a model may rely on a trained one to clamp.
pub fn merging_dequantize() -> Vec<Rule<'static>> {
    vec![Rule::new("merge_dequantize", merge_dequantize).also_quantized()]
}

/// quantize(quantize(x))  =>  quantize(x)
fn merge_quantize(r: &mut Rewriter, op: &Quantize) -> Rewrite {
    let Quantize { input, to: first } = r.def(op.input)?;
    pattern(first.quantization.is_per_tensor() && op.to.quantization.is_per_tensor())?;
    let ends =
        |to: &Grid| FakeQuantize { input, to: to.clone(), narrow: false }.ends().map(|end| end[0]);
    let ([low, high], [least, most]) = (ends(&first), ends(&op.to));
    let slack = op.to.quantization.scale() / 2.0;
    guard(low < least + slack && most - slack < high, "the first grid clamps")?;
    Ok(r.op(Quantize { input, to: op.to.clone() })?)
}

/// dequantize(product(x, w))  =>  product(dequantize(x), dequantize(w)), which is written as a sum
/// of integers that is dequantized without being rounded first.
fn merge_dequantize(r: &mut Rewriter, op: &Dequantize) -> Rewrite {
    let product: Op = r.def(op.input)?;
    pattern(product.weights().is_some() || product.tag() == Tag::MatMul)?;
    r.sole(op.input)?;
    let mut operands = product.operands();
    for operand in &mut operands {
        if r.type_of(*operand).is_quantized() {
            *operand = r.op(Dequantize { input: *operand })?;
        }
    }
    Ok(r.op(product.with_leading_operands(&operands))?)
}
