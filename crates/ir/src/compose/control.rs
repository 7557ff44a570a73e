//! Loops and conditionals from closures that build their regions.
//!
//! The closures get a context: a [`Builder`], or a reader that owns one. While they run, that
//! builder is the region's, so they may use only the values that they are handed.

use crate::ops::{BroadcastTo, If, Known, Overwrite, Region, While};
use crate::{Builder, DType, Dims, Result, Type, Value, Values};

/// Builds a region whose inputs have the `changing` types, then those of the `steady` values.
/// `build` gets the inputs, and the same with all that is known of the steady ones filled in.
pub fn region<C: AsMut<Builder>>(
    context: &mut C,
    changing: &[Type],
    steady: &[Value],
    build: impl FnOnce(&mut C, &[Value], &[Value]) -> Result<Values>,
) -> Result<Region> {
    let outer = context.as_mut();
    let mut inner = Builder { origin: outer.origin.clone(), ..Builder::default() };
    let mut inputs =
        changing.iter().map(|ty| inner.input(ty.clone())).collect::<Result<Vec<_>>>()?;
    let mut seen = inputs.clone();
    for &value in steady {
        let ty = outer.type_of(value);
        let input = inner.input(ty.clone())?;
        inner.graph.set_facts(input, ty.clone(), outer.tracked(value).map(Dims::from));
        inputs.push(input);
        seen.push(outer.constant(value).map_or(input, |constant| {
            inner.quantized_literal(constant.clone(), ty.quantization.clone())
        }));
    }
    let outer = std::mem::replace(outer, inner);
    let outputs = build(context, &inputs, &seen);
    let inner = std::mem::replace(context.as_mut(), outer);
    Ok(Region::new(inner.finish(&outputs?)))
}

/// `condition` and `body` get the carried values and the `steady` ones, and `body` returns the next
/// carried values. It is built again, with looser types, until those hold for every iteration.
pub fn while_loop<C: AsMut<Builder>>(
    context: &mut C,
    initial: &[Value],
    steady: &[Value],
    condition: impl FnOnce(&mut C, &[Value], &[Value]) -> Result<Value>,
    mut body: impl FnMut(&mut C, &[Value], &[Value]) -> Result<Values>,
) -> Result<Values> {
    let count = initial.len();
    let mut types: Vec<Type> =
        initial.iter().map(|&value| context.as_mut().type_of(value).clone()).collect();
    let body = loop {
        let built = region(context, &types, steady, |context, inputs, seen| {
            Ok(body(context, &seen[..count], &seen[count..])?
                .into_iter()
                .chain(inputs[count..].iter().copied())
                .collect())
        })?;
        let joined =
            types.iter().zip(built.outputs()).map(|(ty, &next)| ty.join(built.type_of(next)));
        let joined = joined.collect::<Result<Vec<_>>>()?;
        if joined == std::mem::replace(&mut types, joined.clone()) {
            break built;
        }
    };
    let condition = region(context, &types, steady, |context, _, seen| {
        Ok([condition(context, &seen[..count], &seen[count..])?][..].into())
    })?;
    let results = context.as_mut().op_with_results(While {
        initial: [initial, steady].concat(),
        condition,
        body,
    })?;
    Ok(results[..count].into())
}

/// What one iteration of a [`counted_loop`] gives.
pub struct Step {
    pub carried: Vec<Value>,
    /// A row for each stack, and the `i32` scalar that says where they go.
    pub rows: Vec<Value>,
    pub place: Value,
}

/// Runs `body` on a counter up to `count`, the carried values and the `steady` ones. Gives the last
/// carried values, and a stack of `count` rows for each of `blanks`, whose shape the rows have.
pub fn counted_loop<C: AsMut<Builder>>(
    context: &mut C,
    count: Value,
    initial: &[Value],
    steady: &[Value],
    blanks: &[Value],
    mut body: impl FnMut(&mut C, Value, &[Value], &[Value]) -> Result<Step>,
) -> Result<(Values, Values)> {
    let b = context.as_mut();
    let mut all = [&[b.scalar(DType::I32, 0.0)], initial].concat();
    for &blank in blanks {
        let (input, sizes) = (b.zeros(b.dtype(blank), &[]), [vec![count], b.sizes_of(blank)?]);
        let shape = b.join_sizes(&sizes.concat())?;
        all.push(b.op(BroadcastTo { input, shape })?);
    }
    let unfinished = |context: &mut C, all: &[Value], steady: &[Value]| {
        context.as_mut().build(all[0].below(steady[0]))
    };
    let iteration = |context: &mut C, all: &[Value], steady: &[Value]| {
        let (carried, stacks) = all[1..].split_at(initial.len());
        let Step { carried, rows, place } = body(context, all[0], carried, &steady[1..])?;
        let b = context.as_mut();
        let mut next = [vec![b.build(all[0] + 1.0)?], carried].concat();
        for (&input, row) in stacks.iter().zip(rows) {
            let corner = [place, b.vector(&vec![0; b.rank(row)])];
            let (update, begin) = (b.expand_dims(row, 0)?, b.join_sizes(&corner)?);
            next.push(b.op(Overwrite { input, update, begin })?);
        }
        Ok(next.into())
    };
    if b.splat(count) != Some(0.0) {
        all = while_loop(context, &all, &[&[count], steady].concat(), unfinished, iteration)?
            .to_vec();
    }
    let (carried, stacks) = all[1..].split_at(initial.len());
    Ok((carried.into(), stacks.into()))
}

/// `build` makes the branch for each outcome from the `arguments`; only one if `condition` is known.
pub fn branch<C: AsMut<Builder>>(
    context: &mut C,
    condition: Value,
    arguments: &[Value],
    mut build: impl FnMut(&mut C, bool, &[Value]) -> Result<Values>,
) -> Result<Values> {
    if let Some(decision) = context.as_mut().splat(condition) {
        return build(context, decision != 0.0, arguments);
    }
    let mut side =
        |outcome| region(context, &[], arguments, |context, _, seen| build(context, outcome, seen));
    let (on_true, on_false) = (side(true)?, side(false)?);
    context.as_mut().op_with_results(If {
        condition,
        arguments: arguments.to_vec(),
        on_true,
        on_false,
    })
}
