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
];

fn formula<const N: usize>(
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
    // Sixteen-bit floats are computed in f32. Only a cast there and straight back is about rounding.
    let from_cast =
        n.body.edges[n.index].data[0].node().is_some_and(|node| n.body.nodes[node].op == "Cast");
    let rounds = from_cast && n.required("SrcT")?.dtype == tensors::HALF;
    n.give_formula(if rounds { input.cast(DType::F16).cast(to) } else { input.cast(to) })
}
