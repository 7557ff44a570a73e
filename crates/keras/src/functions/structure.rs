//! Functions that move elements, or work with shapes.

use litesmith_ir::Type;
use litesmith_ir::compose::Subscript;

use super::{common_type, operand, wanted_type};
use crate::layers::prelude::*;

pub const FUNCTIONS: Table = &[
    ("GetItem __operators__.getitem", "x|tensor key|slice_spec", get_item),
    ("Reshape reshape", "x|tensor newshape|shape", |c| {
        let (input, shape) = (operand(c)?, sizes(c, "newshape")?);
        Ok(c.op(Reshape { input, shape })?.into())
    }),
    ("BroadcastTo broadcast_to", "x|input shape", |c| {
        let (input, shape) = (operand(c)?, sizes(c, "shape")?);
        Ok(c.op(BroadcastTo { input, shape })?.into())
    }),
    ("Tile tile", "x|input repeats|multiples", tile),
    ("Repeat repeat", "x|input repeats axis", |c| {
        let (x, count) = (operand(c)?, c.size("repeats")?);
        let (x, axis) = if c.get("axis")?.is_none() {
            (c.reshape(x, &[-1])?, 0)
        } else {
            (x, c.axis_or(x, 0)?)
        };
        Ok(repeat_along(c, x, axis, count)?.into())
    }),
    ("ExpandDims expand_dims", "x|input axis", expand_dims),
    ("Squeeze squeeze compat.v1.squeeze", "x|input axis", |c| {
        let x = operand(c)?;
        let units = (0..).zip(c.shape(x)).filter(|(_, size)| size.is(1)).map(|(axis, _)| axis);
        let is_certain = !c.get("axis")?.is_none() || c.type_of(x).extents().is_some();
        ensure!(
            is_certain,
            "without `axis`, the rank would depend on the open sizes of {}",
            c.type_of(x)
        );
        let axes = c.axes_or(x, units)?;
        Ok(c.squeeze(x, &axes)?.into())
    }),
    ("Transpose transpose compat.v1.transpose", "x|a axes|perm", |c| {
        let x = operand(c)?;
        let order =
            c.whole_numbers("axes")?.unwrap_or_else(|| (0..c.rank(x) as i64).rev().collect());
        let order =
            order.into_iter().map(|axis| c.type_of(x).axis(axis)).collect::<Result<Vec<_>>>()?;
        Ok(c.transpose(x, &order)?.into())
    }),
    ("Swapaxes", "x axis1 axis2", |c| {
        let (x, [a, b]) = two_axes(c, ["axis1", "axis2"])?;
        let mut order = Vec::from_iter(0..c.rank(x));
        order.swap(a, b);
        Ok(c.transpose(x, &order)?.into())
    }),
    ("Moveaxis", "x source destination", |c| {
        let (x, [from, to]) = two_axes(c, ["source", "destination"])?;
        Ok(c.move_axis(x, from, to)?.into())
    }),
    ("Flip reverse", "x|tensor axis", |c| {
        let x = operand(c)?;
        let axes = c.axes_or(x, 0..c.rank(x) as i64)?;
        Ok(c.reverse(x, &axes)?.into())
    }),
    ("Roll roll", "x|input shift axis", |c| {
        let (x, shift) = (operand(c)?, c.integer_or("shift", 0)?);
        let ((lines, axis), shift) = (along(c, x)?, c.scalar(DType::I32, shift as f64));
        let rolled = c.roll(lines, axis, shift)?;
        Ok(c.reshape_like(rolled, x)?.into())
    }),
    ("Concatenate concat", "x|xs|values axis", |c| {
        let parts = list(c)?;
        ensure!(!c.get("axis")?.is_none(), "`axis` must be given");
        let axis = c.axis_or(parts[0], 0)?;
        Ok(c.concat(parts, axis)?.into())
    }),
    ("Stack stack", "x|xs|values axis", |c| {
        let parts = list(c)?;
        let axis = Type::axis_among(c.rank(parts[0]) + 1, c.integer_or("axis", 0)?)?;
        Ok(c.stack(&parts, axis)?.into())
    }),
    ("Unstack unstack", "x|value num axis", |c| {
        let x = operand(c)?;
        let axis = c.axis_or(x, 0)?;
        let indices = 0..c.fixed_size(x, axis)? as i64;
        indices
            .map(|index| Ok(c.index_axis(x, axis, index)?.into()))
            .collect::<Result<_>>()
            .map(Argument::List)
    }),
    ("Split split", "x|value indices_or_sections|num_or_size_splits axis num", split),
    ("Pad pad compat.v1.pad", "x|tensor constant_values pad_width|paddings mode", pad),
    ("Take gather compat.v1.gather", "x|params indices axis batch_dims validate_indices", take),
    ("shape compat.v1.shape", "x|input dtype|out_type", |c| {
        let (input, to) = (operand(c)?, wanted_type(c)?.unwrap_or(DType::I32));
        Ok(c.op(Shape { input, to })?.into())
    }),
    ("ZerosLike zeros_like", "x|input dtype", |c| filled(c, 0.0)),
    ("OnesLike ones_like", "x|input dtype", |c| filled(c, 1.0)),
];

/// Repeats each element of an axis.
pub fn repeat_along(c: &mut Call, x: Value, axis: usize, count: usize) -> Result<Value> {
    if count == 1 {
        return Ok(x);
    }
    c.along_axis(x, axis, |b, rows| {
        let multiples = b.vector(&[1, 1, count as i64]);
        let tiled = b.op(Tile { input: rows, multiples })?;
        let sizes = b.sizes_of(rows)?;
        let longer = b.build(sizes[1] * count as f64)?;
        b.reshape_to(tiled, &[sizes[0], longer, sizes[2]])
    })
}

/// A tensor and its `axis`. Without one, Keras 3 flattens and TensorFlow takes the first.
pub fn along(c: &mut Call, x: Value) -> Result<(Value, usize)> {
    if c.get("axis")?.is_none() && !c.is_keras2() {
        Ok((c.reshape(x, &[-1])?, 0))
    } else {
        Ok((x, c.axis_or(x, 0)?))
    }
}

fn sizes(c: &mut Call, parameter: &str) -> Result<Value> {
    let sizes = c.operand_as(parameter, DType::I32)?;
    c.raise_rank(sizes, 1)
}

fn two_axes(c: &mut Call, names: [&str; 2]) -> Result<(Value, [usize; 2])> {
    let x = operand(c)?;
    let [a, b] = names.map(|name| c.type_of(x).axis(c.integer_or(name, 0)?));
    Ok((x, [a?, b?]))
}

/// A list of at least one tensor, all of one type.
fn list(c: &mut Call) -> Result<Vec<Value>> {
    let given = c.get("x")?;
    ensure!(!given.items().is_empty(), "there are no tensors");
    let dtype = common_type(c, given.items());
    given.items().iter().map(|item| c.tensor_as(item, dtype)).collect()
}

fn get_item(c: &mut Call) -> Result<Argument> {
    let (x, key) = (operand(c)?, c.get("key")?);
    let items = if key.is_none() { &[Argument::None] } else { key.items() };
    let mut scalar = |item: &Argument| {
        let is_index = common_type(c, std::slice::from_ref(item)).is_integer();
        let value = c.tensor_as(item, DType::I32)?;
        ensure!(
            is_index && c.rank(value) == 0,
            "only slices and single numbers are supported as subscripts"
        );
        Ok(value)
    };
    let mut subscripts = Vec::new();
    for item in items {
        subscripts.push(match item {
            Argument::None => Subscript::NewAxis,
            Argument::Ellipsis => Subscript::Rest,
            Argument::Slice(bounds) => {
                let [begin, end, step] = bounds
                    .each_ref()
                    .map(|bound| (!bound.is_none()).then(|| scalar(bound)).transpose());
                let step = step?.map_or_else(|| scalar(&Argument::Integer(1)), Ok)?;
                Subscript::Range { begin: begin?, end: end?, step }
            }
            index => Subscript::Index(scalar(index)?),
        });
    }
    Ok(c.subscript(x, &subscripts)?.into())
}

fn tile(c: &mut Call) -> Result<Argument> {
    let (x, multiples) = (operand(c)?, sizes(c, "repeats")?);
    let count = c.fixed_size(multiples, 0)?;
    let missing = c.rank(x).saturating_sub(count) as i64;
    let (input, multiples) = (c.raise_rank(x, count)?, c.pad(multiples, &[[missing, 0]], 1.0)?);
    Ok(c.op(Tile { input, multiples })?.into())
}

fn expand_dims(c: &mut Call) -> Result<Argument> {
    let (x, named) = (operand(c)?, c.whole_numbers("axis")?.unwrap_or_default());
    let rank = c.rank(x) + named.len();
    let mut axes =
        named.into_iter().map(|axis| Type::axis_among(rank, axis)).collect::<Result<Vec<_>>>()?;
    axes.sort_unstable();
    Ok(axes.into_iter().try_fold(x, |x, axis| c.expand_dims(x, axis))?.into())
}

/// A list gives the places of the cuts in Keras 3, and the sizes of the pieces in TensorFlow.
fn split(c: &mut Call) -> Result<Argument> {
    const PIECES: &str = "indices_or_sections";
    let x = operand(c)?;
    let (axis, numbers) = (c.axis_or(x, 0)?, c.whole_numbers(PIECES)?.unwrap_or_default());
    let cuts: Vec<i64> = match c.get(PIECES)? {
        Argument::Integer(count) => {
            let size = c.fixed_size(x, axis)? as i64;
            ensure!(
                (1..=size).contains(&count) && size % count == 0,
                "{size} cannot be cut into {count} equal parts"
            );
            (1..count).map(|index| index * (size / count)).collect()
        }
        // The cuts after a size of -1 count from the end.
        _ if c.is_keras2() => (1..numbers.len())
            .map(|cut| match numbers.split_at(cut) {
                (before, after) if before.contains(&-1) => {
                    Some(-after.iter().sum::<i64>()).filter(|&cut| cut < 0).unwrap_or(i64::MAX)
                }
                (before, _) => before.iter().sum(),
            })
            .collect(),
        _ => numbers,
    };
    let bounds = [&[0], &cuts[..], &[i64::MAX]].concat();
    let pieces =
        bounds.windows(2).map(|pair| Ok(c.slice_axis(x, axis, [pair[0], pair[1], 1])?.into()));
    pieces.collect::<Result<_>>().map(Argument::List)
}

fn pad(c: &mut Call) -> Result<Argument> {
    let (input, numbers) = (operand(c)?, c.whole_numbers("pad_width")?.unwrap_or_default());
    let count = 2 * c.rank(input);
    ensure!(
        [1, 2, count].contains(&numbers.len()),
        "the padding {numbers:?} does not fit {}",
        c.type_of(input)
    );
    let numbers: Vec<i64> = numbers.into_iter().cycle().take(count).collect();
    let (pairs, fill) = (numbers.as_chunks().0, c.number_or("constant_values", 0.0)?);
    let repeat_edge = match c.text_or("mode", "constant")?.to_lowercase().as_str() {
        "constant" => return Ok(c.pad(input, pairs, fill)?.into()),
        "reflect" => false,
        "symmetric" => true,
        other => bail!("the padding mode `{other}` is not supported"),
    };
    let amounts = c.amounts(pairs)?;
    Ok(c.op(MirrorPad { input, amounts, repeat_edge })?.into())
}

fn take(c: &mut Call) -> Result<Argument> {
    let (x, mut indices) = (operand(c)?, c.operand_as("indices", DType::I32)?);
    let batch_axes = usize::try_from(c.integer_or("batch_dims", 0)?)
        .map_err(|_| error!("`batch_dims` is negative"))?;
    let (input, axis) =
        if c.is_keras2() { (x, c.axis_or(x, batch_axes as i64)?) } else { along(c, x)? };
    if !c.is_keras2() {
        let size = c.size_of(input, axis)?;
        indices = c.build(indices.below(0.0).select(indices + size, indices))?;
    }
    Ok(c.op(Gather { input, indices, axis, batch_axes })?.into())
}

fn filled(c: &mut Call, number: f64) -> Result<Argument> {
    let x = operand(c)?;
    let dtype = wanted_type(c)?.unwrap_or(c.dtype(x));
    let element = c.scalar(dtype, number);
    Ok(c.broadcast_like(element, x)?.into())
}
