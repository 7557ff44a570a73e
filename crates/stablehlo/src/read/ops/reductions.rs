//! Reductions, windows and sorts.

use super::prelude::*;
use crate::general::Window;

pub const OPS: Table = &[
    ("reduce", reduce),
    ("reduce_window", |n| {
        let rank = n.counts("window_dimensions")?.len();
        let window = window(n, rank, ["window_dilations", "base_dilations"], &n.ints("padding")?)?;
        let (operands, body) = (n.operands_from(0)?, n.body(0)?);
        let (inputs, starts) = operands.split_at(operands.len() / 2);
        many(general::reduce_window(n, inputs, starts, &window, &body)?)
    }),
    ("select_and_scatter", |n| {
        let operands = n.operands::<3>()?;
        let window = window(n, n.rank(operands[0]), ["", ""], &n.ints("padding")?)?;
        let (select, scatter) = (n.body(0)?, n.body(1)?);
        one(general::select_and_scatter(n, operands, &window, [&select, &scatter])?)
    }),
    ("map", |n| {
        let (operands, body) = (n.operands_from(0)?, n.body(0)?);
        many(body.apply(n, &operands)?)
    }),
    ("sort", |n| {
        let (first, inputs, before) = (n.operand(0)?, n.operands_from(0)?, n.body(0)?);
        let axis = n.type_of(first).axis(n.int_or("dimension", -1)?)?;
        many(general::sort(n, &inputs, axis, &before)?)
    }),
    ("chlo.top_k", |n| {
        let count = n.count("k")? as f64;
        let count = n.scalar(DType::I32, count);
        top_k(n, count)
    }),
    ("all_reduce", all_reduce),
];

/// `dilations` name the attributes for the window's and the input's. What is absent is plain.
pub fn window(n: &Node, axes: usize, dilations: [&str; 2], edges: &[i64]) -> Result<Window> {
    let steps = |name: &str| {
        n.counts(name).map(|steps| if steps.is_empty() { vec![1; axes] } else { steps })
    };
    Ok(Window {
        size: steps("window_dimensions")?,
        stride: steps("window_strides")?,
        dilation: steps(dilations[0])?,
        spread: steps(dilations[1])?,
        edges: if edges.is_empty() { vec![[0, 0]; axes] } else { edges.as_chunks().0.into() },
    })
}

fn reduce(n: &mut Node) -> Result<Items> {
    let (items, axes, body) = (n.inputs.clone(), n.counts("dimensions")?, n.body(0)?);
    let (like, starts) = items.split_at(items.len() / 2);
    let (inputs, starts) = (Item::flatten(n, like, false)?, Item::flatten(n, starts, false)?);
    if let ([_, Item::Spread(Spread { counts: Some(axis), .. })], &[value, index]) =
        (like, &starts[..])
        && axes == [*axis]
        && let Some(results) = general::arg_reduce(n, inputs[0], [value, index], *axis, &body)?
    {
        return many(results);
    }
    let results = general::reduce(n, &inputs, &starts, &axes, &body)?;
    Item::restore(like, &mut results.into_iter(), false)
}

/// The operands end in the window's sizes, strides, two dilations and padding.
pub fn dynamic_reduce_window(n: &mut Node) -> Result<Items> {
    let (operands, body) = (n.operands_from(0)?, n.body(0)?);
    let first = operands
        .len()
        .checked_sub(5)
        .filter(|&first| first > 1)
        .ok_or_else(|| error!("it has too few operands"))?;
    let (inputs, starts) = operands[..first].split_at(first / 2);
    let [sizes, edges] = [first, first + 4].map(|index| n.sizes(operands[index]));
    if operands[first + 1..first + 4].iter().all(|&steps| n.splat(steps) == Some(1.0))
        && let Some(results) = general::running(n, inputs, starts, [&sizes?, &edges?], &body)?
    {
        return many(results);
    }
    let [size, stride, spread, dilation] = [0, 1, 2, 3].map(|index| {
        let steps = n.constant_at(first + index, "a window")?;
        Ok::<_, litesmith_ir::Diagnostic>(Vec::from_iter(
            steps.into_iter().map(|step| step as usize),
        ))
    });
    let edges = n.constant_at(first + 4, "a window's padding")?.as_chunks().0.into();
    let window =
        Window { size: size?, stride: stride?, dilation: dilation?, spread: spread?, edges };
    many(general::reduce_window(n, inputs, starts, &window, &body)?)
}

pub fn top_k(n: &mut Node, count: Value) -> Result<Items> {
    let is_u64 = n.is_u64(0);
    let ordered =
        |b: &mut Builder, x| if is_u64 { super::unsigned::in_signed_order(b, x) } else { Ok(x) };
    let input = n.operand(0).and_then(|input| ordered(n, input))?;
    let found = n.op_with_results(TopK { input, count })?;
    many([ordered(n, found[0])?, found[1]])
}

fn all_reduce(n: &mut Node) -> Result<Items> {
    let combine = n.body(0)?.kind().ok_or_else(|| error!("its function must be one op"))?;
    let members = n.counts("replica_groups")?;
    let size = match n.attribute("replica_groups") {
        Some(Attribute::Dense(groups)) => groups.constant()?.shape().last().copied(),
        _ => None,
    };
    let size = size
        .filter(|_| !members.is_empty())
        .ok_or_else(|| error!("it must list its groups of replicas"))?;
    let groups = Vec::from_iter(members.chunks(size).map(Vec::from));
    let inputs = n.operands_from(0)?.into_iter();
    inputs
        .map(|input| n.op(AllReduce { input, combine, groups: groups.clone() }).map(Item::Tensor))
        .collect()
}
