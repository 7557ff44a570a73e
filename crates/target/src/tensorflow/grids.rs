//! Quantized ops, on float kernels. TensorFlow's portable integer kernels are all several times
//! slower, so values are rounded to their grids just as they would be there, and then multiplied
//! as floats.

use litesmith_ir::ops::*;
use litesmith_ir::rewrite::{Match, Miss, Rewriter, Rule, pattern};
use litesmith_ir::{DType, Result, Type, Value, Values, rules};

pub(super) fn rules() -> Vec<Rule<'static>> {
    rules![compute_in_floats].into_iter().map(Rule::also_quantized).collect()
}

/// op(x)  =>  quantize(op(dequantize(x)))
fn compute_in_floats(r: &mut Rewriter, op: &Op) -> Match<Values> {
    let results = Vec::from_iter(r.results(r.root()).iter().map(|&v| r.type_of(v).clone()));
    let mut operands = op.operands();
    pattern(operands.iter().map(|&v| r.type_of(v)).chain(&results).any(Type::is_quantized))?;
    match op {
        Op::Kept(_) | Op::Call(_) => return op.decompose(r)?.ok_or(Miss::Absent),
        _ => pattern(!takes_integers(r, op, &results[0]))?,
    }
    if let Some(input) = rounded_on_the_fly(r, op) {
        operands[0] = round_to_own_range(r, input, matches!(op, Op::Conv(_)))?;
    }
    crate::fit::between_roundings(r, op, operands)
}

/// Whether the op converts integers, or only passes them on.
fn takes_integers(r: &Rewriter, op: &Op, result: &Type) -> bool {
    use Tag::*;
    match op.tag() {
        Quantize | Dequantize | Shape | If | While | Custom => true,
        Reshape | ExpandDims | Squeeze | Transpose | Gather => {
            let given = &r.type_of(op.operands()[0]).quantization;
            let is_plain = given.as_ref().is_some_and(|grid| grid.is_per_tensor());
            // The rows of a table with several scales are dequantized after they are picked.
            let picks_rows = op.tag() == Gather && !is_plain && !result.is_quantized();
            picks_rows || is_plain && *given == result.quantization
        }
        _ => false,
    }
}

/// The float input of a layer whose int8 weights say that it should be rounded too.
fn rounded_on_the_fly(r: &Rewriter, op: &Op) -> Option<Value> {
    let Weights { input, filter, .. } = op.weights()?;
    let is_int8 = r.type_of(filter).quantization.as_ref()?.bits.is_none();
    let is_dense = matches!(op, Op::Conv(_) | Op::FullyConnected(_));
    (is_int8 && is_dense && r.dtype(input) == DType::F32).then_some(input)
}

/// Gives each row, or each image, 256 levels that reach from its least to its greatest value.
fn round_to_own_range(r: &mut Rewriter, x: Value, is_images: bool) -> Result<Value> {
    let axes = Vec::from_iter(if is_images { 1 } else { r.rank(x) - 1 }..r.rank(x));
    let least = r.reduce(ReduceKind::Min, x, &axes, true)?;
    let greatest = r.reduce(ReduceKind::Max, x, &axes, true)?;
    let span = greatest.at_least(0.0) - least.at_most(0.0);
    let step = r.build((span / 255.0).at_least(f64::from(f32::MIN_POSITIVE)))?;
    r.build((x / step).round() * step)
}
