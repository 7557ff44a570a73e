//! Smooth activations and normalisations, however their factors are grouped.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use crate::prelude::*;

pub fn rules() -> Vec<Rule<'static>> {
    rules![
        recognise_gated,
        recognise_logistic,
        recognise_softmax,
        recognise_log_softmax,
        drop_softmax_shift,
        recognise_l2_normalize,
    ]
}

/// Constants count as equal if they differ only in how many digits someone typed.
fn close(found: f64, wanted: f64) -> bool {
    (found - wanted).abs() <= 1e-5 * wanted.abs()
}

/// A value as `base * scale + offset`.
#[derive(Clone, Copy)]
struct Affine {
    base: Value,
    scale: f64,
    offset: f64,
}

/// Every way to see `value` as a linear function of an earlier value, the nearest first.
fn affine_forms(r: &Rewriter, value: Value) -> Vec<Affine> {
    let step_back = |&Affine { base, scale, offset }: &Affine| {
        if let Ok(base) = r.unary(UnaryKind::Neg, base) {
            return Some(Affine { base, scale: -scale, offset });
        }
        let kind = r.def::<Binary>(base).ok()?.kind;
        let (base, number) = r.with_number(kind, base).ok()?;
        match kind {
            BinaryKind::Add => Some(Affine { base, scale, offset: offset + scale * number }),
            BinaryKind::Mul => Some(Affine { base, scale: scale * number, offset }),
            BinaryKind::Div => Some(Affine { base, scale: scale / number, offset }),
            _ => None,
        }
    };
    std::iter::successors(Some(Affine { base: value, scale: 1.0, offset: 0.0 }), step_back)
        .take(5)
        .collect()
}

/// The constant term first.
type Cubic = [f64; 4];

/// `value` as a polynomial in `x`, if at most `depth` ops make it one.
fn cubic(r: &Rewriter, value: Value, x: Value, depth: usize) -> Option<Cubic> {
    if value == x {
        return Some([0.0, 1.0, 0.0, 0.0]);
    }
    if r.constant(value).is_some() {
        return Some([r.number_beside(x, value).ok()?, 0.0, 0.0, 0.0]);
    }
    let times = |a: Cubic, b: Cubic| {
        let term = |n: usize| {
            (0..4).filter(|&i| i <= n && n - i < 4).map(|i| a[i] * b[n - i]).sum::<f64>()
        };
        (4..7).all(|n| term(n) == 0.0).then(|| std::array::from_fn(term))
    };
    let operand = |value| cubic(r, value, x, depth.checked_sub(1)?);
    match r.def(value).ok()? {
        Op::Unary(Unary { kind: UnaryKind::Neg, input }) => Some(operand(input)?.map(|c| -c)),
        Op::Unary(Unary { kind: UnaryKind::Square, input }) => {
            operand(input).and_then(|a| times(a, a))
        }
        Op::Binary(Binary { kind, lhs, rhs, activation: Activation::None }) => {
            match (kind, operand(lhs)?, operand(rhs)?) {
                (BinaryKind::Add, a, b) => Some(std::array::from_fn(|n| a[n] + b[n])),
                (BinaryKind::Mul, a, b) => times(a, b),
                (BinaryKind::Pow, a, [3.0, 0.0, 0.0, 0.0]) => times(a, times(a, a)?),
                (BinaryKind::Div, a, [c, 0.0, 0.0, 0.0]) => Some(a.map(|a| a / c)),
                _ => None,
            }
        }
        _ => None,
    }
}

/// `x * (gate(argument) + offset)` is `factor * activation(x)`.
struct Gate {
    argument: Cubic,
    offset: f64,
    factor: f64,
    activation: UnaryKind,
}

/// The gate that clamps to between 0 and 1.
const HARD_SIGMOID: Gate = Gate {
    argument: [0.5, 1.0 / 6.0, 0.0, 0.0],
    offset: 0.0,
    factor: 1.0,
    activation: UnaryKind::HardSwish,
};

fn gate(kind: UnaryKind) -> Option<Gate> {
    let slope = FRAC_2_PI.sqrt();
    let (argument, offset, factor, activation) = match kind {
        UnaryKind::Relu6 => ([3.0, 1.0, 0.0, 0.0], 0.0, 6.0, UnaryKind::HardSwish),
        UnaryKind::Logistic => ([0.0, 1.0, 0.0, 0.0], 0.0, 1.0, UnaryKind::Silu),
        UnaryKind::Erf => ([0.0, FRAC_1_SQRT_2, 0.0, 0.0], 1.0, 2.0, UnaryKind::Gelu),
        UnaryKind::Erfc => ([0.0, -FRAC_1_SQRT_2, 0.0, 0.0], 0.0, 2.0, UnaryKind::Gelu),
        UnaryKind::Tanh => ([0.0, slope, 0.0, slope * GELU_CUBIC], 1.0, 2.0, UnaryKind::GeluTanh),
        _ => return None,
    };
    Some(Gate { argument, offset, factor, activation })
}

/// x * relu6(x + 3)  =>  hard_swish(x) * 6, and likewise for SiLU and the three forms of GELU. The
/// factor then merges with the model's own, wherever that stands.
fn recognise_gated(r: &mut Rewriter, op: &Binary) -> Rewrite {
    let [lhs, rhs] = op.plain(BinaryKind::Mul)?;
    pattern(r.dtype(lhs) == DType::F32 && r.constant(rhs).is_none())?;
    first_match(
        [(lhs, rhs), (rhs, lhs)].into_iter().map(|(signal, gating)| gated(r, signal, gating)),
    )
}

fn gated(r: &mut Rewriter, signal: Value, gating: Value) -> Rewrite {
    let outer = *affine_forms(r, gating).last().expect("a value is a function of itself");
    let (gate, argument) = match r.with_number(BinaryKind::Minimum, outer.base) {
        Ok((rectified, 1.0)) => (HARD_SIGMOID, r.unary(UnaryKind::Relu, rectified)?),
        _ => match r.def(outer.base)? {
            Unary { kind: UnaryKind::Relu, input }
                if let Ok((argument, 1.0)) = r.with_number(BinaryKind::Minimum, input) =>
            {
                (HARD_SIGMOID, argument)
            }
            Unary { kind, input } => (gate(kind).ok_or(Miss::Absent)?, input),
        },
    };
    let fits = |form: &Affine| {
        let found = cubic(r, argument, form.base, 7);
        form.offset == 0.0
            && found.is_some_and(|found| found.iter().zip(gate.argument).all(|(a, b)| close(*a, b)))
    };
    let x = affine_forms(r, signal)
        .into_iter()
        .find(fits)
        .filter(|_| close(outer.offset / outer.scale, gate.offset));
    let x = x.ok_or(Miss::Guard("the gate has other constants or another input"))?;
    r.sole(gating)?;
    let (activated, factor) = (x.base.unary(gate.activation), gate.factor * x.scale * outer.scale);
    Ok(r.build(if close(factor, 1.0) { activated } else { activated * factor })?)
}

/// 1 / (exp(y) + 1)  =>  logistic(-y)
fn recognise_logistic(r: &mut Rewriter, op: &Binary) -> Rewrite {
    let [numerator, sum] = op.plain(BinaryKind::Div)?;
    let (power, one) = r.with_number(BinaryKind::Add, sum)?;
    let y = r.unary(UnaryKind::Exp, power)?;
    guard(one == 1.0 && r.number_beside(sum, numerator)? == 1.0, "a constant is not 1")?;
    r.sole(sum)?;
    Ok(r.build((-y).logistic())?)
}

/// The input of a reduction of the last axis that keeps its rank.
pub(crate) fn along_rows(r: &Rewriter, kind: ReduceKind, value: Value) -> Rewrite {
    let op = r.def::<Reduce>(value)?;
    pattern(op.kind == kind && r.dtype(value) == DType::F32)?;
    guard(
        op.keep_dims && op.axes == [r.rank(value) - 1],
        "the reduction is not along the last axis",
    )?;
    Ok(op.input)
}

/// exp(x) / sum(exp(x))  =>  softmax(x)
fn recognise_softmax(r: &mut Rewriter, op: &Binary) -> Rewrite {
    let [powers, sum] = op.plain(BinaryKind::Div)?;
    let input = r.unary(UnaryKind::Exp, powers)?;
    pattern(along_rows(r, ReduceKind::Sum, sum)? == powers)?;
    Ok(r.op(Normalize { kind: NormalizeKind::Softmax, input })?)
}

/// x - log(sum(exp(x)))  =>  log_softmax(x)
fn recognise_log_softmax(r: &mut Rewriter, op: &Binary) -> Rewrite {
    let [input, logarithm] = op.plain(BinaryKind::Sub)?;
    let powers = along_rows(r, ReduceKind::Sum, r.unary(UnaryKind::Log, logarithm)?)?;
    pattern(r.unary(UnaryKind::Exp, powers)? == input)?;
    Ok(r.op(Normalize { kind: NormalizeKind::LogSoftmax, input })?)
}

/// softmax(x - max(x))  =>  softmax(x), whose kernel subtracts the maximum itself.
fn drop_softmax_shift(r: &mut Rewriter, op: &Normalize) -> Rewrite {
    pattern(op.kind != NormalizeKind::L2)?;
    let [input, largest] = r.binary(BinaryKind::Sub, op.input)?;
    pattern(along_rows(r, ReduceKind::Max, largest)? == input)?;
    Ok(r.op(Normalize { input, ..*op })?)
}

/// x * rsqrt(max(sum(square(x)), 1e-12))  =>  l2_normalize(x)
fn recognise_l2_normalize(r: &mut Rewriter, op: &Binary) -> Rewrite {
    let (input, floor) = l2_normalized(r, op)?;
    guard(close(floor, 1e-12), "the op has a fixed epsilon of 1e-12")?;
    Ok(r.op(Normalize { kind: NormalizeKind::L2, input })?)
}

/// `x` and `e` in `x * rsqrt(max(sum(square(x)), e))`.
pub(crate) fn l2_normalized(r: &Rewriter, op: &Binary) -> Match<(Value, f64)> {
    let [input, factor] = op.plain(BinaryKind::Mul)?;
    let (energy, floor) = r.with_number(BinaryKind::Maximum, r.unary(UnaryKind::Rsqrt, factor)?)?;
    pattern(r.unary(UnaryKind::Square, along_rows(r, ReduceKind::Sum, energy)?)? == input)?;
    Ok((input, floor))
}
