//! Reductions by any function.

use litesmith_ir::ops::{ArgKind, ArgReduce, BinaryKind, Op, ReduceKind};
use litesmith_ir::{Builder, DType, Result, Tensor, Value};

use super::{Body, each, each_pair, other_axes};

pub fn reduce(
    b: &mut Builder,
    inputs: &[Value],
    starts: &[Value],
    axes: &[usize],
    body: &Body,
) -> Result<Vec<Value>> {
    let kind = match body.kind() {
        Some(BinaryKind::Add) => Some(ReduceKind::Sum),
        Some(BinaryKind::Mul) => Some(ReduceKind::Product),
        Some(BinaryKind::Maximum) => Some(ReduceKind::Max),
        Some(BinaryKind::Minimum) => Some(ReduceKind::Min),
        Some(BinaryKind::Or) => Some(ReduceKind::Any),
        Some(BinaryKind::And) => Some(ReduceKind::All),
        _ => None,
    };
    // The function may work in a wider type than the inputs have.
    let inputs =
        each_pair(b, [inputs, starts], |b, input, start| b.build(input.cast(b.dtype(start))))?;
    let others = other_axes(b, inputs[0], axes)?;
    if let Some(kind) = kind {
        let reduced = b.reduce(kind, inputs[0], axes, false)?;
        return body.after(b, starts, vec![reduced]);
    }
    let last = others.len();
    let mut rows = each(b, &inputs, |b, input| {
        let moved = b.transpose(input, &[&others, axes].concat())?;
        b.merge_axes(moved, &[vec![1; last], vec![axes.len()]].concat())
    })?;
    let mut length = b.fixed_size(rows[0], last)? as i64;
    if length == 0 {
        let shape = b.sizes_of(rows[0]).and_then(|sizes| b.join_sizes(&sizes[..last]))?;
        return each(b, starts, |b, input| b.op(litesmith_ir::ops::BroadcastTo { input, shape }));
    }
    // Neighbours combine in pairs, which keeps their order.
    while length > 1 {
        let paired = length / 2 * 2;
        let [even, odd] = [0, 1]
            .map(|first| each(b, &rows, |b, row| b.slice_axis(row, last, [first, paired, 2])));
        let halved = body.combine(b, &even?, &odd?)?;
        rows = each_pair(b, [&halved, &rows], |b, halved, row| {
            let left = (paired < length)
                .then(|| b.slice_axis(row, last, [paired, length, 1]))
                .transpose()?;
            b.concat([halved].into_iter().chain(left).collect(), last)
        })?;
        length -= paired / 2;
    }
    let reduced = each(b, &rows, |b, row| b.squeeze(row, &[last]))?;
    body.after(b, starts, reduced)
}

/// The extreme of `input` along `axis` and its first index, if that is what `body` finds when it
/// is given the elements and their indices.
pub fn arg_reduce(
    b: &mut Builder,
    input: Value,
    starts: [Value; 2],
    axis: usize,
    body: &Body,
) -> Result<Option<Vec<Value>>> {
    let dtypes = starts.map(|start| b.dtype(start));
    let Some(kind) =
        arg_kind(body, dtypes)?.filter(|_| dtypes[0] == b.dtype(input) && axis < b.rank(input))
    else {
        return Ok(None);
    };
    let (extreme, by) = match (kind, dtypes[0]) {
        (ArgKind::Max, DType::Bool) => (ReduceKind::Any, BinaryKind::Or),
        (ArgKind::Min, DType::Bool) => (ReduceKind::All, BinaryKind::And),
        (ArgKind::Max, _) => (ReduceKind::Max, BinaryKind::Maximum),
        (ArgKind::Min, _) => (ReduceKind::Min, BinaryKind::Minimum),
    };
    // The start must lose to every element, or tie as the first one does.
    let better = Body::new(b, &[dtypes[0]; 2], &[], |b, pair, _| {
        Ok([b.build(pair[0].binary(by, pair[1]))?][..].into())
    })?;
    if !better.is_neutral(b, starts[0])
        || b.splat(starts[1]) != Some(0.0)
        || b.shape(input)[axis].is(0)
    {
        return Ok(None);
    }
    let to = if dtypes[1] == DType::I64 { DType::I64 } else { DType::I32 };
    let index = b.op(ArgReduce { kind, input, axis, to })?;
    Ok(Some(vec![b.reduce(extreme, input, &[axis], false)?, b.build(index.cast(dtypes[1]))?]))
}

/// Frameworks spell this function in many ways. One that only compares and chooses depends on
/// nothing but the order of its four arguments, so trying every order proves what it does.
fn arg_kind(body: &Body, dtypes: [DType; 2]) -> Result<Option<ArgKind>> {
    let graph = &body.graph;
    let only_orders = graph.schedule().into_iter().map(|node| graph.op_of(node)).all(|op| {
        let chooses = match op {
            Op::Binary(op) => matches!(
                op.kind,
                BinaryKind::And | BinaryKind::Or | BinaryKind::Maximum | BinaryKind::Minimum
            ),
            Op::Unary(op) => graph.dtype(op.input) == DType::Bool,
            _ => matches!(op, Op::Compare(_) | Op::Select(_)),
        };
        let is_own =
            |&value: &Value| graph.producer(value).is_some() || body.scalars().contains(&value);
        chooses && op.operands().iter().all(is_own)
    });
    let is_pair = body.scalars().len() == 4 && graph.outputs().len() == 2 && dtypes[1].is_integer();
    if !only_orders || !is_pair {
        return Ok(None);
    }
    let mut scratch = Builder::default();
    let trials = [0, 1, 2, 3].map(|place| {
        let levels = Vec::from_iter((0..256).map(|trial| trial >> (2 * place) & 3));
        Tensor::from_i64s(dtypes[place % 2], &[256], &levels)
    });
    let arguments = trials.clone().map(|trial| scratch.literal(trial));
    let unused = vec![arguments[0]; body.captured.len()];
    let results = Body { captured: unused, ..body.clone() }.apply(&mut scratch, &arguments)?;
    let found = Vec::from_iter(
        results.iter().map(|&result| Some(scratch.constant(result)?.to_tensor().to_i64s())),
    );
    let [x, i, y, j] = trials.map(|trial| trial.to_i64s());
    let finds = |sign: i64| {
        let best = (0..256).map(|at| (-sign * x[at], i[at]).min((-sign * y[at], j[at])));
        let (values, indices) = best.map(|(value, index)| (-sign * value, index)).unzip();
        found == [Some(values), Some(indices)]
    };
    Ok([(ArgKind::Max, 1), (ArgKind::Min, -1)]
        .into_iter()
        .find(|&(_, sign)| finds(sign))
        .map(|(kind, _)| kind))
}
