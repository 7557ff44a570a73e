//! Arithmetic, activations, comparisons and casts.

use super::prelude::*;
use crate::tensors;

pub const OPS: Table = &[
    ("Abs", |n| unary(n, UnaryKind::Abs)),
    ("Neg", |n| unary(n, UnaryKind::Neg)),
    ("Sign", |n| unary(n, UnaryKind::Sign)),
    ("Floor", |n| unary(n, UnaryKind::Floor)),
    ("Ceil", |n| unary(n, UnaryKind::Ceil)),
    ("Round Rint", |n| unary(n, UnaryKind::Round)),
    ("Sqrt", |n| unary(n, UnaryKind::Sqrt)),
    ("Rsqrt", |n| unary(n, UnaryKind::Rsqrt)),
    ("Square", |n| unary(n, UnaryKind::Square)),
    ("Exp", |n| unary(n, UnaryKind::Exp)),
    ("Log", |n| unary(n, UnaryKind::Log)),
    ("Sin", |n| unary(n, UnaryKind::Sin)),
    ("Cos", |n| unary(n, UnaryKind::Cos)),
    ("Tanh", |n| unary(n, UnaryKind::Tanh)),
    ("Sigmoid", |n| unary(n, UnaryKind::Logistic)),
    ("Erf", |n| unary(n, UnaryKind::Erf)),
    ("Erfc", |n| unary(n, UnaryKind::Erfc)),
    ("Softplus", |n| unary(n, UnaryKind::Softplus)),
    ("Relu", |n| unary(n, UnaryKind::Relu)),
    ("Relu6", |n| unary(n, UnaryKind::Relu6)),
    ("Elu", |n| unary(n, UnaryKind::Elu)),
    ("LogicalNot", |n| unary(n, UnaryKind::Not)),
    ("Tan", |n| unary(n, UnaryKind::Tan)),
    ("Asin", |n| unary(n, UnaryKind::Asin)),
    ("Acos", |n| unary(n, UnaryKind::Acos)),
    ("Atan", |n| unary(n, UnaryKind::Atan)),
    ("Sinh", |n| unary(n, UnaryKind::Sinh)),
    ("Cosh", |n| unary(n, UnaryKind::Cosh)),
    ("Asinh", |n| unary(n, UnaryKind::Asinh)),
    ("Acosh", |n| unary(n, UnaryKind::Acosh)),
    ("Atanh", |n| unary(n, UnaryKind::Atanh)),
    ("Expm1", |n| unary(n, UnaryKind::Expm1)),
    ("Log1p", |n| unary(n, UnaryKind::Log1p)),
    ("Lgamma", |n| unary(n, UnaryKind::Lgamma)),
    ("Selu", |n| n.operand(0).and_then(|x| one(n.selu(x)?))),
    ("Softsign", |n| formula(n, |[x]| x / (x.abs() + 1.0))),
    ("IsNan", |n| formula(n, |[x]| x.differs(x))),
    ("IsInf", |n| formula(n, |[x]| x.abs().equals(f64::INFINITY))),
    ("IsFinite", |n| formula(n, |[x]| x.abs().below(f64::INFINITY))),
    ("Invert", |n| formula(n, |[x]| -1.0 - x)),
    ("Reciprocal Inv", |n| formula(n, |[x]| 1.0 / x)),
    ("LeakyRelu", leaky_relu),
    ("Add AddV2", |n| binary(n, BinaryKind::Add)),
    ("Sub", |n| binary(n, BinaryKind::Sub)),
    ("Mul", |n| binary(n, BinaryKind::Mul)),
    ("RealDiv Div", |n| binary(n, BinaryKind::Div)),
    ("FloorDiv", |n| binary(n, BinaryKind::FloorDiv)),
    ("FloorMod", |n| binary(n, BinaryKind::FloorMod)),
    ("Pow", |n| binary(n, BinaryKind::Pow)),
    ("Maximum", |n| binary(n, BinaryKind::Maximum)),
    ("Minimum", |n| binary(n, BinaryKind::Minimum)),
    ("SquaredDifference", |n| binary(n, BinaryKind::SquaredDifference)),
    ("LogicalAnd", |n| binary(n, BinaryKind::And)),
    ("LogicalOr", |n| binary(n, BinaryKind::Or)),
    ("Atan2", |n| binary(n, BinaryKind::Atan2)),
    ("TruncateMod Mod", |n| binary(n, BinaryKind::Remainder)),
    ("TruncateDiv", truncate_div),
    ("BitwiseAnd", |n| binary(n, BinaryKind::BitAnd)),
    ("BitwiseOr", |n| binary(n, BinaryKind::BitOr)),
    ("BitwiseXor", |n| binary(n, BinaryKind::BitXor)),
    ("LeftShift", |n| binary(n, BinaryKind::ShiftLeft)),
    ("RightShift", |n| binary(n, BinaryKind::ShiftRight)),
    ("DivNoNan", |n| formula(n, |[x, y]| y.equals(0.0).select(0.0, x / y))),
    ("MulNoNan", |n| formula(n, |[x, y]| y.equals(0.0).select(0.0, x * y))),
    ("Xdivy", |n| formula(n, |[x, y]| x.equals(0.0).select(0.0, x / y))),
    ("Xlogy", |n| formula(n, |[x, y]| x.equals(0.0).select(0.0, x * y.log()))),
    ("Xlog1py", |n| formula(n, |[x, y]| x.equals(0.0).select(0.0, x * y.log1p()))),
    ("SigmoidGrad", |n| formula(n, |[y, slope]| slope * y * (1.0 - y))),
    ("TanhGrad", |n| formula(n, |[y, slope]| slope * (1.0 - y.square()))),
    ("SqrtGrad", |n| formula(n, |[y, slope]| slope * 0.5 / y)),
    ("RsqrtGrad", |n| formula(n, |[y, slope]| slope * -0.5 * y.square() * y)),
    ("ReluGrad", |n| formula(n, |[slope, x]| x.above(0.0).select(slope, 0.0))),
    ("Relu6Grad", |n| formula(n, |[slope, x]| x.above(0.0).and(x.below(6.0)).select(slope, 0.0))),
    ("ApproximateEqual", |n| {
        n.float_or("tolerance", 1e-5)
            .and_then(|most| formula(n, |[x, y]| (x - y).abs().below(f64::from(most))))
    }),
    ("AddN", add_n),
    ("ClipByValue", |n| formula(n, |[x, low, high]| x.at_most(high).at_least(low))),
    ("Equal", |n| compare(n, CompareKind::Equal)),
    ("NotEqual", |n| compare(n, CompareKind::NotEqual)),
    ("Less", |n| compare(n, CompareKind::Less)),
    ("LessEqual", |n| compare(n, CompareKind::LessEqual)),
    ("Greater", |n| compare(n, CompareKind::Greater)),
    ("GreaterEqual", |n| compare(n, CompareKind::GreaterEqual)),
    ("SelectV2", |n| formula(n, |[condition, x, y]| condition.select(x, y))),
    ("Select", select_rows),
    ("Cast", cast),
    ("Bitcast", bitcast),
    (
        "FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel",
        fake_quantize,
    ),
    ("QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4", round_trip),
];

pub fn formula<const N: usize>(
    n: &mut Node,
    formula: impl FnOnce([Value; N]) -> Formula,
) -> Result<Items> {
    let operands = n.operands()?;
    n.give_formula(formula(operands))
}

fn unary(n: &mut Node, kind: UnaryKind) -> Result<Items> {
    formula(n, |[x]| x.unary(kind))
}

fn binary(n: &mut Node, kind: BinaryKind) -> Result<Items> {
    formula(n, |[x, y]| x.binary(kind, y))
}

fn compare(n: &mut Node, kind: CompareKind) -> Result<Items> {
    formula(n, |[x, y]| x.compare(kind, y))
}

fn leaky_relu(n: &mut Node) -> Result<Items> {
    let (input, alpha) = (n.operand(0)?, Real(n.float_or("alpha", 0.2)?));
    n.give(LeakyRelu { input, alpha })
}

fn add_n(n: &mut Node) -> Result<Items> {
    let first = n.operand(0)?;
    one(n.all_operands()?.into_iter().skip(1).try_fold(first, |sum, term| n.build(sum + term))?)
}

/// A vector of conditions picks whole rows.
fn select_rows(n: &mut Node) -> Result<Items> {
    let [mut condition, x, y] = n.operands()?;
    if n.rank(condition) == 1 {
        condition =
            (1..n.rank(x)).try_fold(condition, |condition, axis| n.expand_dims(condition, axis))?;
    }
    n.give_formula(condition.select(x, y))
}

fn cast(n: &mut Node) -> Result<Items> {
    let (input, to) = (n.operand(0)?, n.dtype_or("DstT", DType::F32)?);
    if to == DType::C64 {
        let real = n.build(input.cast(DType::F32))?;
        return complex(Complex { real, imaginary: n.filled_like(real, 0.0)? });
    }
    // Sixteen-bit floats are computed in f32. Only a cast there and straight back is about rounding.
    let from_cast =
        n.body.edges[n.index].data[0].node().is_some_and(|node| n.body.nodes[node].op == "Cast");
    let rounds = from_cast && n.required("SrcT")?.dtype == tensors::HALF;
    n.give_formula(if rounds { input.cast(DType::F16).cast(to) } else { input.cast(to) })
}

fn bitcast(n: &mut Node) -> Result<Items> {
    let (input, to) = (n.operand(0)?, n.required("type")?.dtype);
    let widened = |code| tensors::dtype(code) != tensors::stored_dtype(code);
    ensure!(
        !widened(to) && !widened(n.required("T")?.dtype),
        "sixteen-bit floats are computed in float32, which has other bits"
    );
    let bits = n.op(Bitcast { input, to: tensors::dtype(to)? })?;
    Ok([n.importer.item(bits)?].into())
}

fn truncate_div(n: &mut Node) -> Result<Items> {
    let [x, y] = n.operands()?;
    n.give_formula(if n.dtype(x).is_float() {
        (x / y).sign() * (x / y).abs().floor()
    } else {
        x / y
    })
}

fn level_count(bits: i64) -> Result<f64> {
    ensure!((1..=32).contains(&bits), "{bits} bits are out of range");
    Ok((bits as f64).exp2())
}

fn fake_quantize(n: &mut Node) -> Result<Items> {
    let range = match n.inputs.len() {
        1 => [n.float_or("min", -6.0)?, n.float_or("max", 6.0)?]
            .map(|bound| n.scalar(DType::F32, bound.into())),
        _ => [n.operand(1)?, n.operand(2)?],
    };
    let levels = [f64::from(n.flag("narrow_range")?), level_count(n.int_or("num_bits", 8)?)? - 1.0];
    let x = n.operand(0)?;
    one(n.fake_quantize(x, range, levels)?)
}

/// Rounds to a grid without a zero point, as large as the range allows.
fn round_trip(n: &mut Node) -> Result<Items> {
    let ([x, mut min, mut max], is_third) = (n.operands()?, n.inputs.len() > 3);
    let count = level_count(if is_third {
        n.number_at(3, "the number of bits")?
    } else {
        n.int_or("num_bits", 8)?
    })?;
    let (lowest, highest) = match n.flag_or("signed_input", true)? {
        true => (f64::from(n.flag("narrow_range")?) - count / 2.0, count / 2.0 - 1.0),
        false => (0.0, count - 1.0),
    };
    let axis = Some(n.int_or("axis", -1)?)
        .filter(|&axis| axis != -1)
        .map(|axis| n.type_of(x).axis(axis))
        .transpose()?;
    if n.flag_or("range_given", is_third)? {
        let trailing = axis.map_or(0, |axis| n.rank(x) - axis - 1);
        [min, max] = [n.append_axes(min, trailing)?, n.append_axes(max, trailing)?];
    } else {
        let others: Vec<usize> = (0..n.rank(x)).filter(|&other| Some(other) != axis).collect();
        [min, max] = [
            n.reduce(ReduceKind::Min, x, &others, true)?,
            n.reduce(ReduceKind::Max, x, &others, true)?,
        ];
    }
    let allowed = |level: f64, bound: Value| {
        (bound * level).above(0.0).select(level / bound, f64::from(f32::MAX))
    };
    let scale = n.build(allowed(lowest, min).at_most(allowed(highest, max)))?;
    let steps = (x * scale).at_least(lowest).at_most(highest);
    n.give_formula(
        if n.text("round_mode")? == "HALF_UP" { (steps + 0.5).floor() } else { steps.round() }
            / scale,
    )
}
