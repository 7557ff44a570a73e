//! Borders that are added or, where amounts are negative, cut off.

use super::prelude::*;

pub const OPS: Table = &[("Pad", pad), ("CenterCropPad", centre)];

/// Cuts off what the negative amounts say. Amounts are `i32` scalars, before and after each axis.
fn crop(n: &mut Node, mut x: Value, amounts: &[[Value; 2]]) -> Result<Value> {
    for (axis, &[before, after]) in amounts.iter().enumerate() {
        if !n.dim(before).at_least(0) || !n.dim(after).at_least(0) {
            let (start, size) = (n.build((-before).at_least(0.0))?, n.size_of(x, axis)?);
            let size = n.build(size - start + after.at_most(0.0))?;
            ensure!(!(-n.dim(size)).at_least(1), "it cuts off more than axis {axis} has");
            x = n.extract_axis(x, axis, start, size)?;
        }
    }
    Ok(x)
}

fn additions(b: &mut Builder, amounts: &[[Value; 2]]) -> Result<Vec<[Value; 2]>> {
    let added = |&[before, after]: &[Value; 2]| {
        Ok([b.build(before.at_least(0.0))?, b.build(after.at_least(0.0))?])
    };
    amounts.iter().map(added).collect()
}

fn rows(n: &mut Node, amounts: &[[Value; 2]]) -> Result<Value> {
    let flat = n.join_sizes(amounts.as_flattened())?;
    n.reshape(flat, &[amounts.len() as i64, 2])
}

pub fn pad_or_crop(
    n: &mut Node,
    mut x: Value,
    amounts: &[[Value; 2]],
    fill: Value,
) -> Result<Value> {
    // What one end adds, the other may cut off.
    let added = additions(n, amounts)?;
    if added.as_flattened().iter().any(|&amount| !n.dim(amount).is(0)) {
        let amounts = rows(n, &added)?;
        x = n.op(Pad { input: x, amounts, fill })?;
    }
    crop(n, x, amounts)
}

fn pad(n: &mut Node) -> Result<Items> {
    let (x, listed) = (n.input(0)?, n.listed_sizes("pads", 1)?.ok_or_else(|| missing("pads"))?);
    let (rank, dtype) = (n.rank(x), n.dtype(x));
    let axes = n.listed("axes", 3)?.unwrap_or_else(|| (0..rank as i64).collect());
    ensure!(
        listed.len() == 2 * axes.len(),
        "it has {} amounts for {} axes",
        listed.len(),
        axes.len()
    );
    let mut amounts = vec![[n.index(0); 2]; rank];
    for (place, axis) in n.axes_of(rank, &axes)?.into_iter().enumerate() {
        amounts[axis] = [listed[place], listed[axes.len() + place]];
    }
    let mode = n.choice("mode", "constant reflect edge wrap")?;
    if mode == "constant" {
        let fill = n.scalar_or(2, dtype, n.float_or("value", 0.0))?;
        return one(pad_or_crop(n, x, &amounts, fill)?);
    }
    let (mut x, amounts) = (crop(n, x, &amounts)?, additions(n, &amounts)?);
    // A mirror shows the input once, and one that stands beside the edge repeats it once.
    let fits = |(pair, size): (&[Value; 2], &Dim)| {
        pair.iter().map(|&amount| n.dim(amount)).all(|amount| match mode {
            "reflect" => amount.is(0) || !amount.at_least(size.clone()),
            _ => amount.is(0) || amount.is(1) && mode == "edge" && !size.is(0),
        })
    };
    if amounts.iter().zip(n.shape(x)).all(fits) {
        let amounts = rows(n, &amounts)?;
        return n.give(MirrorPad { input: x, amounts, repeat_edge: mode == "edge" });
    }
    for (axis, [before, after]) in amounts.into_iter().enumerate() {
        if n.dim(before).is(0) && n.dim(after).is(0) {
            continue;
        }
        let size = n.size_of(x, axis)?;
        let padded = n.build(size + before + after)?;
        let (places, last) = (n.count_up_to(padded)? - before, n.build(size - 1.0)?);
        let indices = n.build(match mode {
            "edge" => places.at_most(last).at_least(0.0),
            "wrap" => places.floor_mod(size),
            _ => last - (places.floor_mod((last * 2.0).at_least(1.0)) - last).abs(),
        })?;
        x = n.gather(x, indices, axis)?;
    }
    one(x)
}

fn centre(n: &mut Node) -> Result<Items> {
    let (x, sizes) = (n.input(0)?, n.sizes_at(1)?);
    let (rank, dtype) = (n.rank(x), n.dtype(x));
    let axes = n.ints("axes").map_or(Ok((0..rank).collect()), |axes| n.axes_of(rank, axes))?;
    ensure!(axes.len() == sizes.len(), "it has {} sizes for {} axes", sizes.len(), axes.len());
    let mut amounts = vec![[n.index(0); 2]; rank];
    for (axis, wanted) in axes.into_iter().zip(sizes) {
        let size = n.size_of(x, axis)?;
        let before = n.build((wanted - size) / 2.0)?;
        amounts[axis] = [before, n.build(wanted - size - before)?];
    }
    let fill = n.scalar(dtype, 0.0);
    one(pad_or_crop(n, x, &amounts, fill)?)
}
