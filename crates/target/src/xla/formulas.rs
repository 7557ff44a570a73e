//! Arithmetic that LiteRT has kernels for, from the plain ops that StableHLO has.

use litesmith_ir::compose::while_loop;
use litesmith_ir::ops::*;
use litesmith_ir::rewrite::{Miss, Rewrite, Rewriter, Rule, pattern};
use litesmith_ir::{Builder, DType, Dim, Value, rules};

use crate::tensorflow::spell_out_activation;

pub(super) fn rules() -> Vec<Rule<'static>> {
    rules![
        spell_out_activation,
        spell_out_elu,
        spell_out_leak,
        spell_out_flooring,
        spell_out_softmax,
        spell_out_mean,
        spell_out_arg_reduce,
        spell_out_open_cumsum,
    ]
}

fn spell_out_elu(r: &mut Rewriter, op: &Unary) -> Rewrite {
    pattern(op.kind == UnaryKind::Elu)?;
    Ok(r.build(op.input.below(0.0).select(op.input.expm1(), op.input))?)
}

fn spell_out_leak(r: &mut Rewriter, op: &LeakyRelu) -> Rewrite {
    Ok(r.build(op.input.above(0.0).select(op.input, op.input * f64::from(op.alpha.0)))?)
}

/// Rounding towards zero differs from rounding down where something is left and the signs differ.
fn spell_out_flooring(r: &mut Rewriter, op: &Binary) -> Rewrite {
    // Arithmetic on sizes stays, or they would no longer be known in terms of the inputs'.
    pattern(r.tracked(r.results(r.root())[0]).is_none_or(|sizes| sizes.contains(&Dim::Unknown)))?;
    let (x, y) = (op.lhs, op.rhs);
    let rest = x.binary(BinaryKind::Remainder, y);
    let is_above = rest.clone().differs(0.0).and(x.below(0.0).differs(y.below(0.0)));
    let formula = match op.kind {
        BinaryKind::FloorDiv if r.dtype(x).is_float() => (x / y).floor(),
        BinaryKind::FloorDiv => x / y - is_above.cast(r.dtype(x)),
        BinaryKind::FloorMod => is_above.select(rest.clone() + y, rest),
        _ => return Err(Miss::Absent),
    };
    Ok(r.build(formula)?)
}

fn spell_out_softmax(r: &mut Rewriter, op: &Normalize) -> Rewrite {
    pattern(op.kind != NormalizeKind::L2)?;
    let last = [r.rank(op.input) - 1];
    let greatest = r.reduce(ReduceKind::Max, op.input, &last, true)?;
    let shifted = r.build(op.input - greatest)?;
    let powers = r.build(shifted.exp())?;
    let total = r.reduce(ReduceKind::Sum, powers, &last, true)?;
    Ok(r.build(if op.kind == NormalizeKind::Softmax {
        powers / total
    } else {
        shifted - total.log()
    })?)
}

/// The sum is taken in a type that holds it.
fn spell_out_mean(r: &mut Rewriter, op: &Reduce) -> Rewrite {
    pattern(op.kind == ReduceKind::Mean)?;
    let (dtype, count) = (r.dtype(op.input), r.count_of(op.input, op.axes.iter().copied())?);
    let (wide, count) = match dtype {
        DType::F16 | DType::F32 => (DType::F32, count.into()),
        DType::F64 => (DType::F64, count.into()),
        _ => (DType::I64, count.at_least(1.0)),
    };
    let input = r.build(op.input.cast(wide))?;
    let sum = r.reduce(ReduceKind::Sum, input, &op.axes, op.keep_dims)?;
    Ok(r.build((sum / count.cast(wide)).cast(dtype))?)
}

/// The least index at which the extreme stands. No element beats a NaN, and a NaN beats none.
fn spell_out_arg_reduce(r: &mut Rewriter, op: &ArgReduce) -> Rewrite {
    let (mut x, indices) = (op.input, r.indices_along(op.input, op.axis)?);
    let (kind, best) = match op.kind {
        ArgKind::Max => (ReduceKind::Max, f64::INFINITY),
        ArgKind::Min => (ReduceKind::Min, f64::NEG_INFINITY),
    };
    let dtype = r.dtype(x);
    if dtype.is_float() {
        let [first, later] = [best, -best].map(|number| r.scalar(dtype, number));
        x = r.build(x.equals(x).select(x, indices.equals(0.0).select(first, later)))?;
    } else if dtype == DType::Bool {
        x = r.build(x.cast(DType::I32))?;
    }
    let extreme = r.reduce(kind, x, &[op.axis], true)?;
    let candidates = r.build(x.equals(extreme).select(indices, f64::from(i32::MAX)))?;
    let first = r.reduce(ReduceKind::Min, candidates, &[op.axis], false)?;
    Ok(r.build(first.cast(op.to))?)
}

/// A window cannot have an open size, so a loop adds what lies 1, 2, 4, ... places back.
fn spell_out_open_cumsum(r: &mut Rewriter, op: &Cumsum) -> Rewrite {
    let Cumsum { input, axis, exclusive, reverse } = *op;
    pattern(r.shape(input)[axis].size().is_none())?;
    let earlier = |b: &mut Builder, x: Value, by: Value| {
        let (size, zero) = (b.size_of(x, axis)?, b.scalar(b.dtype(x), 0.0));
        let places = b.count_up_to(size)?;
        let places = b.build(if reverse { places + by } else { places - by })?;
        let inside = b.build(places.at_least(0.0).at_most(size - 1.0))?;
        let (moved, exists) = (b.gather(x, inside, axis)?, b.build(inside.equals(places))?);
        let exists = b.append_axes(exists, b.rank(x) - axis - 1)?;
        b.build(exists.select(moved, zero))
    };
    let b: &mut Builder = r;
    let one = b.scalar(DType::I32, 1.0);
    let first = if exclusive { earlier(b, input, one)? } else { input };
    let unfinished = |b: &mut Builder, now: &[Value], _: &[Value]| {
        b.size_of(now[1], axis).and_then(|size| b.build(now[0].below(size)))
    };
    let double = |b: &mut Builder, now: &[Value], _: &[Value]| {
        let sums = now[1] + earlier(b, now[1], now[0])?;
        Ok([b.build(now[0] * 2.0)?, b.build(sums)?][..].into())
    };
    Ok(while_loop(b, &[one, first], &[], unfinished, double)?[1])
}
