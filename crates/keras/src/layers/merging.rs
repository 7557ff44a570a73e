//! Layers that join several tensors, and their masks.

use super::normalization::to_unit_length;
use super::prelude::*;

pub const LAYERS: Table = &[
    ("Add", "", |c| merge(c, BinaryKind::Add)),
    ("Subtract", "", |c| merge(c, BinaryKind::Sub)),
    ("Multiply", "", |c| merge(c, BinaryKind::Mul)),
    ("Maximum", "", |c| merge(c, BinaryKind::Maximum)),
    ("Minimum", "", |c| merge(c, BinaryKind::Minimum)),
    ("Average", "", |c| {
        let (sum, count) =
            (merge(c, BinaryKind::Add)?.flow()?.clone(), c.get("inputs")?.items().len());
        Ok(Argument::masked(c.build(sum.value.cast(DType::F32) / count as f64)?, sum.mask.get()))
    }),
    ("Concatenate", "axis", concatenate),
    ("Dot", "axes normalize", dot),
    ("CustomScaleLayer", "scale", |c| {
        let [shortcut, branch] = inputs(c)?[..] else { bail!("expected two inputs") };
        c.give(shortcut.0 + branch.0 * c.number_or("scale", 1.0)?)
    }),
];

/// The inputs in their common type, with their masks.
fn inputs(c: &mut Call) -> Result<Vec<(Value, Option<Value>)>> {
    let given = c.get("inputs")?;
    ensure!(!given.items().is_empty(), "there are no inputs");
    let dtype = crate::functions::common_type(c, given.items());
    let input = |item: &Argument| {
        Ok((c.tensor_as(item, dtype)?, item.flow().ok().and_then(|flow| flow.mask.get())))
    };
    given.items().iter().map(input).collect()
}

/// Keras 2 keeps a step that no input masks, and Keras 3 one that any input has.
fn merged_mask(c: &mut Call, masks: impl Iterator<Item = Option<Value>>) -> Result<Option<Value>> {
    let (masks, kind) = match c.is_keras2() {
        true => (masks.flatten().collect(), BinaryKind::And),
        false => (masks.collect::<Option<Vec<_>>>().unwrap_or_default(), BinaryKind::Or),
    };
    let Some((&first, rest)) = masks.split_first() else { return Ok(None) };
    rest.iter()
        .try_fold(first, |a, &b| if a == b { Ok(a) } else { c.build(a.binary(kind, b)) })
        .map(Some)
}

fn merge(c: &mut Call, kind: BinaryKind) -> Result<Argument> {
    let mut inputs = inputs(c)?;
    let mask = merged_mask(c, inputs.iter().map(|input| input.1))?;
    let rank = inputs.iter().map(|input| c.rank(input.0)).max().unwrap_or(0);
    // In Keras 3 a masked step takes no part in a product or an extreme.
    let skips_masked = !c.is_keras2() && !matches!(kind, BinaryKind::Add | BinaryKind::Sub);
    for (x, mask) in &mut inputs {
        // Missing axes go after the batch. Keras loses the mask of a tensor that it reshapes so.
        *mask = mask
            .filter(|_| skips_masked && c.rank(*x) == rank)
            .map(|mask| c.append_axes(mask, 1))
            .transpose()?;
        while (1..rank).contains(&c.rank(*x)) {
            *x = c.expand_dims(*x, 1)?;
        }
        if let (Some(mask), BinaryKind::Mul) = (*mask, kind) {
            *x = c.build(mask.select(*x, 1.0))?;
        }
    }
    let (mut result, mut covered) = inputs[0];
    for &(mut x, mask) in &inputs[1..] {
        if kind != BinaryKind::Mul {
            x = mask.map_or(Ok(x), |mask| c.build(mask.select(x, result)))?;
            result = covered.map_or(Ok(result), |covered| c.build(covered.select(result, x)))?;
        }
        covered = covered.zip(mask).map(|(a, b)| c.build(a.or(b))).transpose()?;
        result = c.build(result.binary(kind, x))?;
    }
    if let (Some(covered), BinaryKind::Mul) = (covered, kind) {
        result = c.build(covered.select(result, 0.0))?;
    }
    Ok(Argument::masked(result, mask))
}

fn concatenate(c: &mut Call) -> Result<Argument> {
    let inputs = inputs(c)?;
    let (axis, last) = (c.axis_or(inputs[0].0, -1)?, c.rank(inputs[0].0) - 1);
    let joined = c.concat(inputs.iter().map(|input| input.0).collect(), axis)?;
    if inputs.iter().all(|input| input.1.is_none()) {
        return Ok(joined.into());
    }
    // Each input's mask, with the last axis reduced. An input without one has every step.
    let mut masks = Vec::new();
    for (x, mask) in inputs {
        masks.push(match mask {
            Some(mask) if c.rank(mask) <= last => mask,
            Some(mask) => {
                let kind = if c.is_keras2() { ReduceKind::All } else { ReduceKind::Any };
                c.reduce(kind, mask, &[last], false)?
            }
            None => {
                let (input, sizes) = (c.scalar(DType::Bool, 1.0), c.sizes_of(x)?);
                let shape = c.join_sizes(&sizes[..last])?;
                c.op(BroadcastTo { input, shape })?
            }
        });
    }
    let mask = if axis == last {
        merged_mask(c, masks.into_iter().map(Some))?
    } else {
        Some(c.concat(masks, axis)?)
    };
    Ok(Argument::masked(joined, mask))
}

/// Sums over one axis of each input, within each item of the batch.
fn dot(c: &mut Call) -> Result<Argument> {
    let [(a, _), (b, _)] = inputs(c)?[..] else { bail!("expected two inputs") };
    let axes = match c.whole_numbers("axes")?.as_deref() {
        Some(&[both]) => [both; 2],
        Some(&[first, second]) => [first, second],
        _ => bail!("`axes` must be one number or two"),
    };
    let (mut operands, mut terms, mut result) = ([a, b], Vec::new(), String::from("a"));
    for ((x, axis), letters) in operands.iter_mut().zip(axes).zip(['c'..='z', 'A'..='Z']) {
        let axis = c.type_of(*x).axis(axis)?;
        ensure!(axis > 0, "the batch cannot be summed over");
        if c.flag("normalize")? {
            *x = to_unit_length(c, *x, &[axis], if c.is_keras2() { 1e-6 } else { 1e-7 })?;
        }
        let mut term: String = letters.take(c.rank(*x) - 2).collect();
        result += &term;
        term.insert((axis - 1).min(term.len()), 'b');
        terms.push(format!("a{term}"));
    }
    let product = c.einsum(&format!("{}->{result}", terms.join(",")), &operands)?;
    Ok(c.append_axes(product, usize::from(result.len() == 1))?.into())
}
