//! Elementwise functions, reductions and products.

use BinaryKind as B;
use UnaryKind as U;

use super::{operand, operands, real, real_operand, wanted_type};
use crate::layers::prelude::*;

const ONE: &str = "x|input";
const TWO: &str = "x|x1 y|x2|other";
const REDUCTION: &str = "x|input_tensor axis keepdims|keep_dims";

pub const FUNCTIONS: Table = &[
    ("Abs Absolute abs", ONE, |c| exact(c, U::Abs)),
    ("Negative negative", ONE, |c| exact(c, U::Neg)),
    ("Sign sign", ONE, |c| exact(c, U::Sign)),
    ("Square square", ONE, |c| exact(c, U::Square)),
    ("Floor floor", ONE, |c| unary(c, U::Floor)),
    ("Ceil ceil", ONE, |c| unary(c, U::Ceil)),
    ("Sqrt sqrt", ONE, |c| unary(c, U::Sqrt)),
    ("Rsqrt rsqrt", ONE, |c| unary(c, U::Rsqrt)),
    ("Exp exp", ONE, |c| unary(c, U::Exp)),
    ("Expm1 expm1", ONE, |c| unary(c, U::Expm1)),
    ("Log log", ONE, |c| unary(c, U::Log)),
    ("Log1p log1p", ONE, |c| unary(c, U::Log1p)),
    ("Sin sin", ONE, |c| unary(c, U::Sin)),
    ("Cos cos", ONE, |c| unary(c, U::Cos)),
    ("Tan tan", ONE, |c| unary(c, U::Tan)),
    ("Arcsin asin", ONE, |c| unary(c, U::Asin)),
    ("Arccos acos", ONE, |c| unary(c, U::Acos)),
    ("Arctan atan", ONE, |c| unary(c, U::Atan)),
    ("Sinh sinh", ONE, |c| unary(c, U::Sinh)),
    ("Cosh cosh", ONE, |c| unary(c, U::Cosh)),
    ("Arcsinh asinh", ONE, |c| unary(c, U::Asinh)),
    ("Arccosh acosh", ONE, |c| unary(c, U::Acosh)),
    ("Arctanh atanh", ONE, |c| unary(c, U::Atanh)),
    ("Erf erf", ONE, |c| unary(c, U::Erf)),
    ("Log2", ONE, |c| formula(c, |x| x.log() * std::f64::consts::LOG2_E)),
    ("Log10", ONE, |c| formula(c, |x| x.log() * std::f64::consts::LOG10_E)),
    ("Reciprocal reciprocal", ONE, |c| formula(c, |x| 1.0 / x)),
    ("Round round", "x decimals", round),
    ("LogicalNot logical_not", ONE, |c| {
        let x = c.operand_as("x", DType::Bool)?;
        c.give(!x)
    }),
    ("Add add __operators__.add", TWO, |c| binary(c, B::Add)),
    ("Subtract subtract", TWO, |c| binary(c, B::Sub)),
    ("Multiply multiply", TWO, |c| binary(c, B::Mul)),
    ("Divide TrueDivide divide truediv realdiv", TWO, divide),
    ("FloorDivide floordiv compat.v1.floor_div", TWO, |c| binary(c, B::FloorDiv)),
    ("Mod floormod", TWO, |c| binary(c, B::FloorMod)),
    ("Power pow", TWO, |c| binary(c, B::Pow)),
    ("Maximum maximum", TWO, |c| binary(c, B::Maximum)),
    ("Minimum minimum", TWO, |c| binary(c, B::Minimum)),
    ("Arctan2", TWO, |c| binary(c, B::Atan2)),
    ("squared_difference", TWO, |c| binary(c, B::SquaredDifference)),
    ("DivideNoNan divide_no_nan", TWO, |c| {
        let [x, y] = operands(c, ["x", "y"])?;
        let (x, y) = (real(c, x)?, real(c, y)?);
        c.give(y.equals(0.0).select(0.0, x / y))
    }),
    ("LogicalAnd logical_and", TWO, |c| logical(c, Value::and)),
    ("LogicalOr logical_or", TWO, |c| logical(c, Value::or)),
    ("LogicalXor logical_xor", TWO, |c| logical(c, |x, y| x.or(y).and(!x.and(y)))),
    ("Equal equal __operators__.eq", TWO, |c| compare(c, CompareKind::Equal)),
    ("NotEqual not_equal __operators__.ne", TWO, |c| compare(c, CompareKind::NotEqual)),
    ("Less less", TWO, |c| compare(c, CompareKind::Less)),
    ("LessEqual less_equal", TWO, |c| compare(c, CompareKind::LessEqual)),
    ("Greater greater", TWO, |c| compare(c, CompareKind::Greater)),
    ("GreaterEqual greater_equal", TWO, |c| compare(c, CompareKind::GreaterEqual)),
    ("Where where", "condition x|x1 y|x2", |c| {
        let (condition, [x, y]) =
            (c.operand_as("condition", DType::Bool)?, operands(c, ["x", "y"])?);
        c.give(condition.select(x, y))
    }),
    ("Clip clip_by_value", "x|t x_min|clip_value_min x_max|clip_value_max", |c| {
        let [x, least, most] = operands(c, ["x", "x_min", "x_max"])?;
        c.give(x.at_least(least).at_most(most))
    }),
    ("Cast cast ConvertToTensor convert_to_tensor", "x|value dtype", |c| {
        let x = operand(c)?;
        let dtype = wanted_type(c)?.unwrap_or(c.dtype(x));
        c.give(x.cast(dtype))
    }),
    ("StopGradient stop_gradient identity Copy", "x|input|variable", |c| Ok(operand(c)?.into())),
    ("Sum reduce_sum", REDUCTION, |c| reduce(c, ReduceKind::Sum)),
    ("Mean reduce_mean", REDUCTION, |c| reduce(c, ReduceKind::Mean)),
    ("Prod reduce_prod", REDUCTION, |c| reduce(c, ReduceKind::Product)),
    ("Max Amax reduce_max", REDUCTION, |c| reduce(c, ReduceKind::Max)),
    ("Min Amin reduce_min", REDUCTION, |c| reduce(c, ReduceKind::Min)),
    ("Any reduce_any", REDUCTION, |c| reduce(c, ReduceKind::Any)),
    ("All reduce_all", REDUCTION, |c| reduce(c, ReduceKind::All)),
    ("Var reduce_variance", REDUCTION, |c| Ok(variance(c)?.into())),
    ("Std reduce_std", REDUCTION, |c| {
        let variance = variance(c)?;
        c.give(variance.sqrt())
    }),
    ("Logsumexp reduce_logsumexp", REDUCTION, log_sum_exp),
    ("Argmax argmax", "x|input axis dtype|output_type keepdims", |c| place_of(c, ArgKind::Max)),
    ("Argmin argmin", "x|input axis dtype|output_type keepdims", |c| place_of(c, ArgKind::Min)),
    ("Cumsum cumsum", "x axis exclusive reverse", running_sum),
    ("Matmul linalg.matmul", "x|x1|a y|x2|b transpose_a transpose_b adjoint_a adjoint_b", matmul),
    ("Einsum", "x y z subscripts", |c| {
        let given = [c.get("x")?, c.get("y")?, c.get("z")?];
        let values =
            given.iter().filter(|each| !each.is_none()).map(|each| c.tensor_as(each, DType::F32));
        let (values, equation) =
            (values.collect::<Result<Vec<_>>>()?, c.text_or("subscripts", "")?);
        ensure!(super::common_type(c, &given) == DType::F32, "only floats are supported");
        Ok(c.einsum(&equation, &values)?.into())
    }),
];

/// A function that integers have too.
fn exact(c: &mut Call, kind: UnaryKind) -> Result<Argument> {
    let x = operand(c)?;
    c.give(x.unary(kind))
}

fn unary(c: &mut Call, kind: UnaryKind) -> Result<Argument> {
    formula(c, |x| x.unary(kind))
}

fn formula(c: &mut Call, of: impl FnOnce(Value) -> Formula) -> Result<Argument> {
    let x = real_operand(c)?;
    c.give(of(x))
}

fn round(c: &mut Call) -> Result<Argument> {
    let (x, factor) = (operand(c)?, 10_f64.powf(c.number_or("decimals", 0.0)?));
    let rounded = (real(c, x)? * factor).round() / factor;
    if c.dtype(x).is_float() || factor < 1.0 {
        c.give(rounded.cast(c.dtype(x)))
    } else {
        Ok(x.into())
    }
}

fn binary(c: &mut Call, kind: BinaryKind) -> Result<Argument> {
    let [x, y] = operands(c, ["x", "y"])?;
    c.give(x.binary(kind, y))
}

fn divide(c: &mut Call) -> Result<Argument> {
    let [x, y] = operands(c, ["x", "y"])?;
    let dtype = match c.dtype(x) {
        DType::I32 | DType::I64 if c.is_keras2() => DType::F64,
        DType::F64 => DType::F64,
        _ => DType::F32,
    };
    c.give(x.cast(dtype) / y.cast(dtype))
}

fn logical(c: &mut Call, combine: fn(Value, Value) -> Formula) -> Result<Argument> {
    let (x, y) = (c.operand_as("x", DType::Bool)?, c.operand_as("y", DType::Bool)?);
    c.give(combine(x, y))
}

fn compare(c: &mut Call, kind: CompareKind) -> Result<Argument> {
    let [x, y] = operands(c, ["x", "y"])?;
    c.give(x.compare(kind, y))
}

/// The axes to reduce, and whether they stay.
fn reduced(c: &Call, x: Value) -> Result<(Vec<usize>, bool)> {
    Ok((c.axes_or(x, 0..c.rank(x) as i64)?, c.flag("keepdims")?))
}

/// Keras 3 sums narrow integers in 32 bits.
fn summed_type(c: &Call, x: Value) -> DType {
    match c.dtype(x) {
        DType::Bool | DType::I8 | DType::I16 if !c.is_keras2() => DType::I32,
        DType::U8 | DType::U16 if !c.is_keras2() => DType::U32,
        own => own,
    }
}

fn reduce(c: &mut Call, kind: ReduceKind) -> Result<Argument> {
    let x = operand(c)?;
    let dtype = match kind {
        ReduceKind::Any | ReduceKind::All => DType::Bool,
        ReduceKind::Mean if !c.is_keras2() && !c.dtype(x).is_float() => DType::F32,
        ReduceKind::Sum | ReduceKind::Product => wanted_type(c)?.unwrap_or(summed_type(c, x)),
        _ => c.dtype(x),
    };
    let (x, (axes, keep_dims)) = (c.build(x.cast(dtype))?, reduced(c, x)?);
    Ok(c.reduce(kind, x, &axes, keep_dims)?.into())
}

fn variance(c: &mut Call) -> Result<Value> {
    let x = real_operand(c)?;
    let (axes, keep_dims) = reduced(c, x)?;
    let [_, variance] = c.moments(x, &axes)?;
    c.squeeze(variance, if keep_dims { &[] } else { &axes })
}

fn log_sum_exp(c: &mut Call) -> Result<Argument> {
    let x = real_operand(c)?;
    let (axes, keep_dims) = reduced(c, x)?;
    let largest = c.reduce(ReduceKind::Max, x, &axes, true)?;
    // An infinite shift would turn an infinite result into NaN.
    let shift = c.build(largest.at_least(f64::from(f32::MIN)).at_most(f64::from(f32::MAX)))?;
    let powers = c.build((x - shift).exp())?;
    let sum = c.reduce(ReduceKind::Sum, powers, &axes, true)?;
    let result = c.build(sum.log() + shift)?;
    Ok(c.squeeze(result, if keep_dims { &[] } else { &axes })?.into())
}

fn place_of(c: &mut Call, kind: ArgKind) -> Result<Argument> {
    let x = operand(c)?;
    let ((input, axis), rank) = (super::structure::along(c, x)?, c.rank(x));
    let to = if c.is_keras2() { wanted_type(c)?.unwrap_or(DType::I64) } else { DType::I32 };
    let mut places = c.op(ArgReduce { kind, input, axis, to })?;
    while c.flag("keepdims")? && c.rank(places) < rank {
        places = c.expand_dims(places, axis)?;
    }
    Ok(places.into())
}

fn running_sum(c: &mut Call) -> Result<Argument> {
    let x = operand(c)?;
    let own = if c.dtype(x) == DType::Bool { DType::I32 } else { c.dtype(x) };
    let dtype = wanted_type(c)?.unwrap_or(own);
    let x = c.build(x.cast(dtype))?;
    let ((input, axis), exclusive, reverse) =
        (super::structure::along(c, x)?, c.flag("exclusive")?, c.flag("reverse")?);
    Ok(c.op(Cumsum { input, axis, exclusive, reverse })?.into())
}

/// A vector counts as one row on the left, and as one column on the right.
fn matmul(c: &mut Call) -> Result<Argument> {
    let [x, y] = operands(c, ["x", "y"])?;
    let transpose_lhs = c.flag("transpose_a")? || c.flag("adjoint_a")?;
    let transpose_rhs = c.flag("transpose_b")? || c.flag("adjoint_b")?;
    let [is_row, is_column] = [x, y].map(|operand| c.rank(operand) == 1);
    let (lhs, rhs) = (c.raise_rank(x, 2)?, c.append_axes(y, is_column.into())?);
    let product = c.matmul_as(MatMul { lhs, rhs, transpose_lhs, transpose_rhs })?;
    let last = c.rank(product) - 1;
    let added = [is_row.then_some(last - 1), is_column.then_some(last)];
    Ok(c.squeeze(product, &added.into_iter().flatten().collect::<Vec<_>>())?.into())
}
