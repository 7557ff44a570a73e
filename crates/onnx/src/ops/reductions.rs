//! Ops that combine the elements along axes.

use super::prelude::*;

pub const OPS: Table = &[
    ("ReduceSum", |n| plain(n, ReduceKind::Sum)),
    ("ReduceMean", |n| plain(n, ReduceKind::Mean)),
    ("ReduceProd", |n| plain(n, ReduceKind::Product)),
    ("ReduceMax", |n| plain(n, ReduceKind::Max)),
    ("ReduceMin", |n| plain(n, ReduceKind::Min)),
    ("ReduceL1", |n| sum_between(n, Value::abs, Formula::from)),
    ("ReduceSumSquare", |n| sum_between(n, Value::square, Formula::from)),
    ("ReduceL2", |n| sum_between(n, Value::square, |sum| sum.cast(DType::F32).sqrt())),
    ("ReduceLogSum", |n| sum_between(n, Formula::from, |sum| sum.cast(DType::F32).log())),
    ("ReduceLogSumExp", log_sum_exp),
    ("ArgMax", |n| arg_reduce(n, ArgKind::Max)),
    ("ArgMin", |n| arg_reduce(n, ArgKind::Min)),
    ("CumSum", |n| {
        let (input, axis, exclusive, reverse) = running(n)?;
        n.give(Cumsum { input, axis, exclusive, reverse })
    }),
    ("CumProd", |n| {
        let (x, axis, exclusive, reverse) = running(n)?;
        one(n.scan(x, axis, (1.0, |a, b| a * b), exclusive, reverse)?)
    }),
    ("LogCumSumExp", |n| {
        let x = n.input(0)?;
        let axis = n.axis(x, 0)?;
        one(n.scan(x, axis, (f64::NEG_INFINITY, log_add_exp), false, false)?)
    }),
];

/// The input, the axes to reduce, and whether they stay.
fn operands(n: &mut Node) -> Result<(Value, Vec<usize>, bool)> {
    let x = n.input(0)?;
    let axes = match n.listed("axes", 1)?.unwrap_or_default() {
        axes if axes.is_empty() && !n.flag("noop_with_empty_axes") => (0..n.rank(x)).collect(),
        axes => axes.iter().map(|&axis| n.type_of(x).axis(axis)).collect::<Result<_>>()?,
    };
    Ok((x, axes, n.int("keepdims") != Some(0)))
}

fn plain(n: &mut Node, kind: ReduceKind) -> Result<Items> {
    let (x, axes, keep) = operands(n)?;
    let kind = match (kind, n.dtype(x)) {
        (ReduceKind::Max, DType::Bool) => ReduceKind::Any,
        (ReduceKind::Min, DType::Bool) => ReduceKind::All,
        _ => kind,
    };
    one(n.reduce(kind, x, &axes, keep)?)
}

fn sum_between(
    n: &mut Node,
    before: fn(Value) -> Formula,
    after: fn(Value) -> Formula,
) -> Result<Items> {
    let (x, axes, keep) = operands(n)?;
    let terms = n.build(before(x))?;
    let sum = n.reduce(ReduceKind::Sum, terms, &axes, keep)?;
    n.give_formula(after(sum).cast(n.dtype(x)))
}

/// What to subtract before `exp`, given the largest term. Infinity less itself would be NaN.
fn finite(largest: impl Into<Formula>) -> Formula {
    largest.into().at_most(f64::from(f32::MAX)).at_least(f64::from(f32::MIN))
}

fn log_sum_exp(n: &mut Node) -> Result<Items> {
    let (input, axes, keep) = operands(n)?;
    let x = n.build(input.cast(DType::F32))?;
    let largest = n.reduce(ReduceKind::Max, x, &axes, true)?;
    let shift = n.build(finite(largest))?;
    let terms = n.build((x - shift).exp())?;
    let sum = n.reduce(ReduceKind::Sum, terms, &axes, keep)?;
    let shift = n.reshape_like(shift, sum)?;
    n.give_formula((sum.log() + shift).cast(n.dtype(input)))
}

/// Vector kernels of `exp` and `log` differ on infinities and NaN, so those are picked apart.
fn log_add_exp(a: Value, b: Value) -> Formula {
    let (larger, gap) = (a.at_least(b), (a - b).abs());
    let unordered = a.differs(a).or(b.differs(b)).select(f64::NAN, larger.clone());
    gap.clone().below(f64::INFINITY).select(larger + (-gap).exp().log1p(), unordered)
}

fn arg_reduce(n: &mut Node, kind: ArgKind) -> Result<Items> {
    let x = n.input(0)?;
    let (axis, from_end) = (n.axis(x, 0)?, n.flag("select_last_index"));
    let input = if from_end { n.reverse(x, &[axis])? } else { x };
    let mut index = n.op(ArgReduce { kind, input, axis, to: DType::I64 })?;
    if from_end {
        let size = n.size_of(x, axis)?;
        index = n.build((size - 1.0).cast(DType::I64) - index)?;
    }
    one(if n.int("keepdims") == Some(0) { index } else { n.expand_dims(index, axis)? })
}

fn running(n: &mut Node) -> Result<(Value, usize, bool, bool)> {
    let (x, axis) = (n.input(0)?, n.number_at(1, "the axis")?);
    Ok((x, n.type_of(x).axis(axis)?, n.flag("exclusive"), n.flag("reverse")))
}
