//! Sorts by any comparison. All are stable.

use litesmith_ir::ops::{Compare, CompareKind, Gather, Op, TopK};
use litesmith_ir::{Builder, DType, Graph, Result, Value, bail, ensure};

use super::{Body, each};

/// `before` takes two elements of the first input, then two of the second, and so on.
pub fn sort(b: &mut Builder, inputs: &[Value], axis: usize, before: &Body) -> Result<Vec<Value>> {
    let alike = |&input: &Value| axis < b.rank(input) && b.rank(input) == b.rank(inputs[0]);
    ensure!(
        !inputs.is_empty() && inputs.iter().all(alike),
        "its operands do not all have axis {axis}"
    );
    let last = b.rank(inputs[0]) - 1;
    let rows = each(b, inputs, |b, input| b.move_axis(input, axis, last))?;
    let indices = match descending_key(b, &rows, before)? {
        Some(input) => {
            let count = b.size_of(input, last)?;
            b.op_with_results(TopK { input, count })?[1]
        }
        None => by_network(b, &rows, before)?,
    };
    each(b, &rows, |b, input| {
        let sorted = b.op(Gather { input, indices, axis: last, batch_axes: last })?;
        b.move_axis(sorted, last, axis)
    })
}

/// The places of the inputs that `value` is computed from.
fn sources(graph: &Graph, value: Value) -> Vec<usize> {
    let (mut seen, mut stack) = (vec![false; graph.value_count()], vec![value]);
    while let Some(value) = stack.pop() {
        if !std::mem::replace(&mut seen[value.index()], true) {
            stack.extend(
                graph.producer(value).into_iter().flat_map(|node| graph.op_of(node).operands()),
            );
        }
    }
    (0..graph.inputs().len()).filter(|&place| seen[graph.inputs()[place].index()]).collect()
}

/// What falls along the sorted rows, if `before` compares one function of each side.
fn descending_key(b: &mut Builder, rows: &[Value], before: &Body) -> Result<Option<Value>> {
    let graph = &before.graph;
    let comparison = graph
        .outputs()
        .first()
        .and_then(|&result| graph.producer(result))
        .map(|node| graph.op_of(node));
    let Some(&Op::Compare(Compare {
        kind: kind @ (CompareKind::Less | CompareKind::Greater),
        lhs,
        rhs,
    })) = comparison
    else {
        return Ok(None);
    };
    let is_of = |value, side| {
        sources(graph, value)
            .iter()
            .all(|&place| place >= before.scalars().len() || place % 2 == side)
    };
    let Some(left_side) = (0..2).find(|&side| is_of(lhs, side) && is_of(rhs, 1 - side)) else {
        return Ok(None);
    };
    // Equal ops are merged, so the two keys are one value if they are the same function.
    let keys = Body {
        graph: litesmith_ir::ops::Region::new(graph.with_outputs(&[lhs, rhs])),
        ..before.clone()
    };
    let keys = keys.apply(b, &Vec::from_iter(rows.iter().flat_map(|&row| [row, row])))?;
    if keys[0] != keys[1] {
        return Ok(None);
    }
    let key = match b.dtype(keys[0]) {
        DType::U32 => b.build(keys[0].cast(DType::I64))?,
        dtype if dtype.width() < 4 => b.build(keys[0].cast(DType::I32))?,
        _ => keys[0],
    };
    Ok(Some(match (kind == CompareKind::Less) == (left_side == 0) {
        false => key,
        true if b.dtype(key).is_float() => b.build(-key)?,
        // Unlike negation, this cannot overflow.
        true => b.build(-1.0 - key)?,
    }))
}

/// The order of each row, by a bitonic network in which every exchange puts the lesser element
/// first. That lets a row of any length leave out the exchanges beyond its end.
fn by_network(b: &mut Builder, rows: &[Value], before: &Body) -> Result<Value> {
    let last = b.rank(rows[0]) - 1;
    let (length, size) = (b.fixed_size(rows[0], last)?, b.size_of(rows[0], last)?);
    let places = b.count_up_to(size)?;
    let mut own = [rows, &[b.broadcast_like(places, rows[0])?]].concat();
    let stages = 1..=length.next_power_of_two().ilog2();
    let masks = stages.flat_map(|stage| {
        [(1u32 << stage) - 1].into_iter().chain((0..stage - 1).rev().map(|bit| 1 << bit))
    });
    for mask in masks {
        let partners = b.build(places.xor(f64::from(mask)))?;
        let partners = b.build(partners.below(size).select(partners, places))?;
        let other = each(b, &own, |b, row| b.gather(row, partners, last))?;
        let mut precedes = |first: &[Value], second: &[Value]| {
            let pairs = Vec::from_iter(
                first.iter().zip(second).take(rows.len()).flat_map(|(&x, &y)| [x, y]),
            );
            let [flag] = before.apply(b, &pairs)?[..] else {
                bail!("its comparison must give one flag")
            };
            Ok(flag)
        };
        let (ours, theirs): (Result<_>, Result<_>) =
            (precedes(&own, &other), precedes(&other, &own));
        let (ours, earlier) = (ours?, own[rows.len()].below(other[rows.len()]));
        let is_lesser = ours.equals(theirs?).select(earlier, ours);
        let stays = b.build(is_lesser.equals(places.below(partners)))?;
        own =
            super::each_pair(b, [&own, &other], |b, own, other| b.build(stays.select(own, other)))?;
    }
    Ok(own[rows.len()])
}
