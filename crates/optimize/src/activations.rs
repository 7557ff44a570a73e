//! Activations that are defined piece by piece.

use crate::prelude::*;

pub fn rules() -> Vec<Rule<'static>> {
    rules![
        recognise_clamp,
        recognise_leaky_relu,
        recognise_prelu,
        recognise_elu,
        recognise_softplus
    ]
}

/// The input and the bounds of an op that clamps.
fn as_clamp(r: &Rewriter, op: &Op) -> Match<(Value, f32, f32)> {
    match *op {
        Op::Unary(Unary { kind, input }) => {
            let clamp = kind.as_activation().ok_or(Miss::Absent)?.clamp();
            Ok((input, clamp.low, clamp.high))
        }
        Op::Binary(Binary { kind: BinaryKind::Maximum, lhs, rhs, .. }) => {
            Ok((lhs, r.number_beside(lhs, rhs)? as f32, f32::INFINITY))
        }
        Op::Binary(Binary { kind: BinaryKind::Minimum, lhs, rhs, .. }) => {
            Ok((lhs, f32::NEG_INFINITY, r.number_beside(lhs, rhs)? as f32))
        }
        _ => Err(Miss::Absent),
    }
}

/// max(x, 0)  =>  relu(x);  min(relu(x), 6)  =>  relu6(x), in any order of the bounds.
fn recognise_clamp(r: &mut Rewriter, op: &Op) -> Rewrite {
    let (input, low, high) = as_clamp(r, op)?;
    pattern(r.dtype(input) == DType::F32)?;
    let inner = r.def(input).and_then(|inner| as_clamp(r, &inner)).ok();
    let merged = inner.map(|(x, least, most)| (x, least.max(low), most.min(high)));
    let named = |(x, low, high): (Value, f32, f32)| {
        let same = |activation: Activation| {
            (activation.clamp().low, activation.clamp().high) == (low, high)
        };
        UnaryKind::ALL
            .iter()
            .find(|kind| kind.as_activation().is_some_and(same))
            .map(|&kind| x.unary(kind))
    };
    let clamp = merged.and_then(named).or_else(|| named((input, low, high)));
    Ok(r.build(clamp.ok_or(Miss::Absent)?)?)
}

/// max(x, x * a)  =>  leaky_relu(x), and likewise select(x > 0, x, x * a).
fn recognise_leaky_relu(r: &mut Rewriter, op: &Op) -> Rewrite {
    let slope = |x: Value, scaled: Value| {
        let (input, slope) = r.with_number(BinaryKind::Mul, scaled)?;
        pattern(input == x && r.dtype(x) == DType::F32).map(|()| (x, slope))
    };
    let (input, alpha) = match *op {
        Op::Binary(Binary { kind: BinaryKind::Maximum, lhs, rhs, .. }) => {
            let (x, alpha) = first_match([slope(lhs, rhs), slope(rhs, lhs)])?;
            guard(alpha <= 1.0, "the slope is over 1")?;
            (x, alpha)
        }
        Op::Select(Select { condition, on_true, on_false }) => {
            let Compare { kind, lhs: x, rhs } = r.def(condition)?;
            pattern(r.number_beside(x, rhs)? == 0.0)?;
            match kind {
                CompareKind::Greater | CompareKind::GreaterEqual if on_true == x => {
                    slope(x, on_false)?
                }
                CompareKind::Less | CompareKind::LessEqual if on_false == x => slope(x, on_true)?,
                _ => return Err(Miss::Absent),
            }
        }
        _ => return Err(Miss::Absent),
    };
    Ok(r.op(LeakyRelu { input, alpha: Real(alpha as f32) })?)
}

/// relu(x) - relu(-x) * a  =>  prelu(x, a)
fn recognise_prelu(r: &mut Rewriter, op: &Binary) -> Rewrite {
    pattern(matches!(op.kind, BinaryKind::Add | BinaryKind::Sub))?;
    let [mut positive, mut negative] = op.plain(op.kind)?;
    if op.kind == BinaryKind::Add && r.unary(UnaryKind::Relu, positive).is_err() {
        std::mem::swap(&mut positive, &mut negative);
    }
    let x = r.unary(UnaryKind::Relu, positive)?;
    let [rectified, slopes] = r.binary(BinaryKind::Mul, negative)?;
    let mirrored = r.unary(UnaryKind::Neg, r.unary(UnaryKind::Relu, rectified)?)?;
    r.floats(slopes)?;
    guard(mirrored == x, "the two halves have different inputs")?;
    guard(r.type_of(slopes).broadcasts_into(r.type_of(x)), "the constant widens the shape")?;
    let slopes = if op.kind == BinaryKind::Add { r.build(-slopes)? } else { slopes };
    Ok(r.build(x.binary(BinaryKind::Prelu, slopes))?)
}

/// select(x > 0, x, expm1(x) * a)  =>  elu(x), for `a` of 1. JAX keeps positive numbers from `expm1`.
fn recognise_elu(r: &mut Rewriter, op: &Select) -> Rewrite {
    let Compare { kind, lhs: x, rhs } = r.def(op.condition)?;
    pattern(kind == CompareKind::Greater && op.on_true == x && r.dtype(x) == DType::F32)?;
    let (curve, scale) = r.with_number(BinaryKind::Mul, op.on_false).unwrap_or((op.on_false, 1.0));
    let argument = r.unary(UnaryKind::Expm1, curve)?;
    let is_guarded = |Select { condition, on_true, on_false }| {
        (condition, on_false) == (op.condition, x) && r.number_beside(x, on_true).is_ok()
    };
    pattern(argument == x || r.def(argument).is_ok_and(is_guarded))?;
    guard(r.number_beside(x, rhs)? == 0.0, "the pieces do not meet at zero")?;
    Ok(r.build(match scale {
        1.0 => x.unary(UnaryKind::Elu),
        _ => x.relu() + x.at_most(0.0).unary(UnaryKind::Elu) * scale,
    })?)
}

/// relu(x) + log1p(exp(-|x|))  =>  softplus(x). JAX then picks `x` where that is a NaN, which it
/// gives anyway.
fn recognise_softplus(r: &mut Rewriter, op: &Op) -> Rewrite {
    if let Op::Select(Select { condition, on_true: x, on_false }) = *op {
        let Compare { kind, lhs, rhs } = r.def(condition)?;
        pattern((kind, lhs, rhs) == (CompareKind::NotEqual, x, x))?;
        return pattern(r.unary(UnaryKind::Softplus, on_false)? == x).map(|()| on_false);
    }
    let [rectified, tail] = Binary::from_op(op).ok_or(Miss::Absent)?.plain(BinaryKind::Add)?;
    let (x, steps) = (
        r.unary(UnaryKind::Relu, rectified)?,
        [UnaryKind::Log1p, UnaryKind::Exp, UnaryKind::Neg, UnaryKind::Abs],
    );
    let other = steps.into_iter().try_fold(tail, |value, kind| r.unary(kind, value))?;
    guard(other == x, "the two halves have different inputs")?;
    Ok(r.build(x.unary(UnaryKind::Softplus))?)
}
