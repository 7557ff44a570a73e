//! Arithmetic, comparisons and casts.

use super::prelude::*;
use super::unsigned;

pub const OPS: Table = &[
    ("abs", |n| unary(n, UnaryKind::Abs)),
    ("negate", |n| unary(n, UnaryKind::Neg)),
    ("floor", |n| unary(n, UnaryKind::Floor)),
    ("ceil", |n| unary(n, UnaryKind::Ceil)),
    ("round_nearest_even", |n| unary(n, UnaryKind::Round)),
    ("sqrt", |n| unary(n, UnaryKind::Sqrt)),
    ("rsqrt", |n| unary(n, UnaryKind::Rsqrt)),
    ("exponential", |n| unary(n, UnaryKind::Exp)),
    ("exponential_minus_one", |n| unary(n, UnaryKind::Expm1)),
    ("log", |n| unary(n, UnaryKind::Log)),
    ("log_plus_one", |n| unary(n, UnaryKind::Log1p)),
    ("logistic", |n| unary(n, UnaryKind::Logistic)),
    ("sine", |n| unary(n, UnaryKind::Sin)),
    ("cosine", |n| unary(n, UnaryKind::Cos)),
    ("tan chlo.tan", |n| unary(n, UnaryKind::Tan)),
    ("tanh", |n| unary(n, UnaryKind::Tanh)),
    ("chlo.square", |n| unary(n, UnaryKind::Square)),
    ("chlo.erf", |n| unary(n, UnaryKind::Erf)),
    ("chlo.erfc", |n| unary(n, UnaryKind::Erfc)),
    ("chlo.lgamma", |n| unary(n, UnaryKind::Lgamma)),
    ("chlo.asin", |n| unary(n, UnaryKind::Asin)),
    ("chlo.acos", |n| unary(n, UnaryKind::Acos)),
    ("chlo.atan", |n| unary(n, UnaryKind::Atan)),
    ("chlo.sinh", |n| unary(n, UnaryKind::Sinh)),
    ("chlo.cosh", |n| unary(n, UnaryKind::Cosh)),
    ("chlo.asinh", |n| unary(n, UnaryKind::Asinh)),
    ("chlo.acosh", |n| unary(n, UnaryKind::Acosh)),
    ("chlo.atanh", |n| unary(n, UnaryKind::Atanh)),
    ("sign", sign),
    ("round_nearest_afz", |n| {
        apply(n, |b, [x]| {
            let whole = b.build(x.abs().floor())?;
            b.build(x.sign() * (x.abs() - whole).not_below(0.5).select(whole + 1.0, whole))
        })
    }),
    ("cbrt", cube_root),
    ("is_finite", |n| apply(n, |b, [x]| b.build(x.abs().below(f64::INFINITY)))),
    ("chlo.is_inf", |n| apply(n, |b, [x]| b.build(x.abs().equals(f64::INFINITY)))),
    ("chlo.is_pos_inf", |n| apply(n, |b, [x]| b.build(x.equals(f64::INFINITY)))),
    ("chlo.is_neg_inf", |n| apply(n, |b, [x]| b.build(x.equals(f64::NEG_INFINITY)))),
    ("add", |n| binary(n, BinaryKind::Add)),
    ("subtract", |n| binary(n, BinaryKind::Sub)),
    ("multiply", |n| binary(n, BinaryKind::Mul)),
    ("divide", |n| binary(n, BinaryKind::Div)),
    ("remainder", |n| binary(n, BinaryKind::Remainder)),
    ("power", |n| binary(n, BinaryKind::Pow)),
    ("maximum", |n| binary(n, BinaryKind::Maximum)),
    ("minimum", |n| binary(n, BinaryKind::Minimum)),
    ("atan2", |n| binary(n, BinaryKind::Atan2)),
    ("and", |n| binary(n, BinaryKind::BitAnd)),
    ("or", |n| binary(n, BinaryKind::BitOr)),
    ("xor", |n| binary(n, BinaryKind::BitXor)),
    ("clamp", |n| {
        let is_u64 = n.is_u64(1);
        apply(n, |b, [low, x, high]| {
            let raised = combine(b, BinaryKind::Maximum, [x, low], is_u64)?;
            combine(b, BinaryKind::Minimum, [raised, high], is_u64)
        })
    }),
    ("compare", compare),
    ("select", |n| apply(n, |b, [condition, x, y]| b.build(condition.select(x, y)))),
    ("convert uniform_quantize uniform_dequantize", convert),
];

/// Applies an elementwise `function` to operands whose broadcasts have not been made.
pub fn apply<const N: usize>(
    n: &mut Node,
    function: impl FnOnce(&mut Builder, [Value; N]) -> Result<Value>,
) -> Result<Items> {
    ensure!(n.inputs.len() == N, "it takes {N} operands");
    if n.op.name.starts_with("chlo.broadcast_") {
        let operands = broadcastable(n)?;
        return one(function(n, operands)?);
    }
    let mut operands = Vec::new();
    let (mut shape, mut rank) = (None, 0);
    for index in 0..N {
        operands.push(match n.inputs[index] {
            Item::Spread(spread) => {
                shape = Some(spread.shape);
                spread.small
            }
            _ => n.operand(index).inspect(|&whole| rank = rank.max(n.rank(whole)))?,
        });
    }
    let result = function(n, std::array::from_fn(|index| operands[index]))?;
    // An operand that is no scalar and no broadcast has the result's whole shape.
    Ok(smallvec![
        shape
            .filter(|_| rank == 0)
            .map_or(Item::Tensor(result), |shape| Item::spread(result, shape))
    ])
}

/// CHLO broadcasts as NumPy does, unless it names other axes.
fn broadcastable<const N: usize>(n: &mut Node) -> Result<[Value; N]> {
    let (operands, axes) = (n.operands::<N>()?, n.counts("broadcast_dimensions")?);
    let rank = operands.iter().map(|&operand| n.rank(operand)).max().unwrap_or(0);
    ensure!(
        axes.iter().copied().eq(rank.saturating_sub(axes.len())..rank),
        "it must broadcast along the last axes"
    );
    Ok(operands)
}

fn unary(n: &mut Node, kind: UnaryKind) -> Result<Items> {
    apply(n, |b, [x]| b.build(x.unary(kind)))
}

fn binary(n: &mut Node, kind: BinaryKind) -> Result<Items> {
    let is_u64 = n.is_u64(0);
    apply(n, |b, operands| combine(b, kind, operands, is_u64))
}

fn combine(b: &mut Builder, kind: BinaryKind, [x, y]: [Value; 2], is_u64: bool) -> Result<Value> {
    use BinaryKind::*;
    match (kind, b.dtype(x)) {
        (Add | Maximum | BitOr, DType::Bool) => b.build(x.or(y)),
        (Mul | Minimum | BitAnd, DType::Bool) => b.build(x.and(y)),
        (BitXor, DType::Bool) => b.build(x.differs(y)),
        (Maximum | Minimum | Div | Remainder, _) if is_u64 => unsigned::combine(b, kind, x, y),
        _ => b.build(x.binary(kind, y)),
    }
}

/// Zeros keep their sign, and a NaN stays one.
fn sign(n: &mut Node) -> Result<Items> {
    let is_u64 = n.is_u64(0);
    apply(n, |b, [x]| match b.dtype(x) {
        dtype if dtype.is_float() => b.build(x.abs().above(0.0).select(x.sign(), x)),
        dtype if is_u64 => b.build(x.differs(0.0).cast(dtype)),
        _ => b.build(x.sign()),
    })
}

/// A third is no float, so a step of Newton's method mends the power's last digits.
fn cube_root(n: &mut Node) -> Result<Items> {
    apply(n, |b, [x]| {
        let root = b.build(x.abs().pow(1.0 / 3.0))?;
        let better = root + (x.abs() / root.square() - root) / 3.0;
        let is_usual = root.above(0.0).and(root.below(f64::INFINITY));
        b.build(is_usual.select(x.sign() * better, x))
    })
}

fn compare(n: &mut Node) -> Result<Items> {
    let kind = match n.text("comparison_direction")? {
        "EQ" => CompareKind::Equal,
        "NE" => CompareKind::NotEqual,
        "LT" => CompareKind::Less,
        "LE" => CompareKind::LessEqual,
        "GT" => CompareKind::Greater,
        "GE" => CompareKind::GreaterEqual,
        other => bail!("there is no comparison `{other}`"),
    };
    let (is_total, is_u64) = (n.text("compare_type") == Ok("TOTALORDER"), n.is_u64(0));
    apply(n, |b, pair: [Value; 2]| {
        let [x, y] = pair.map(|x| match b.dtype(x).is_float() {
            true if is_total => general::total_order(b, x),
            _ if is_u64 => unsigned::in_signed_order(b, x),
            _ => Ok(x),
        });
        b.build(x?.compare(kind, y?))
    })
}

fn convert(n: &mut Node) -> Result<Items> {
    if n.result_element()?.computed()? == DType::C64 {
        return Ok(smallvec![Item::Complex(n.complex(0)?)]);
    }
    let (to, from_u64, to_u64) =
        (n.result_dtype()?, n.is_u64(0), *n.result_element()? == Element::Plain(DType::U64));
    let counts = if let Item::Spread(spread) = n.item(0)? { spread.counts } else { None };
    let mut results = apply(n, |b, [x]| match b.dtype(x) {
        _ if from_u64 && to.is_float() => unsigned::to_float(b, x, to),
        from if to_u64 && from.is_float() => unsigned::from_float(b, x),
        _ => b.build(x.cast(to)),
    })?;
    if let Item::Spread(spread) = &mut results[0] {
        spread.counts = counts.filter(|_| to.is_index());
    }
    Ok(results)
}
