//! Ops that rearrange, repeat, join or cut tensors, or describe their shapes.

use super::prelude::*;
use super::windows::channels_last;

pub const OPS: Table = &[
    ("Shape", shape),
    ("Size", |n| {
        let x = n.input(0)?;
        let axes = 0..n.rank(x);
        let size = n.count_of(x, axes)?;
        n.give_formula(size.cast(DType::I64))
    }),
    ("Reshape", reshape),
    ("Flatten", |n| {
        let x = n.input(0)?;
        let rank = n.rank(x);
        let axis = if n.int("axis").unwrap_or(1) == rank as i64 { rank } else { n.axis(x, 1)? };
        one(n.merge_axes(x, &[axis, rank - axis])?)
    }),
    ("Squeeze", squeeze),
    ("Unsqueeze", |n| {
        let (x, axes) = (n.input(0)?, n.listed("axes", 1)?.ok_or_else(|| missing("axes"))?);
        let mut axes = n.axes_of(n.rank(x) + axes.len(), &axes)?;
        axes.sort_unstable();
        one(axes.into_iter().try_fold(x, |x, axis| n.expand_dims(x, axis))?)
    }),
    ("Transpose", |n| {
        let x = n.input(0)?;
        let order = match n.ints("perm") {
            Some(order) => n.axes_of(n.rank(x), order)?,
            None => (0..n.rank(x)).rev().collect(),
        };
        one(n.transpose(x, &order)?)
    }),
    ("Expand", expand),
    ("Tile", |n| {
        let (input, multiples) = (n.input(0)?, n.sizes_at(1)?);
        let multiples = n.join_sizes(&multiples)?;
        n.give(Tile { input, multiples })
    }),
    ("Concat", concat),
    ("Split", split),
    ("Slice", slice),
    ("DepthToSpace", |n| blocks(n, BlockKind::DepthToSpace)),
    ("SpaceToDepth", |n| blocks(n, BlockKind::SpaceToDepth)),
    ("ReverseSequence", |n| {
        let (x, lengths) = (n.input(0)?, n.ranked(1, 1..=1)?);
        let axes = [n.int("batch_axis").unwrap_or(1), n.int("time_axis").unwrap_or(0)];
        let (axes, lengths) = (n.axes_of(n.rank(x), &axes)?, n.build(lengths.cast(DType::I32))?);
        one(n.reverse_sequences(x, lengths, axes[0], axes[1])?)
    }),
    ("Trilu", triangle),
];

fn shape(n: &mut Node) -> Result<Items> {
    let input = n.input(0)?;
    let shape = n.op(Shape { input, to: DType::I64 })?;
    match [n.int("start").unwrap_or(0), n.int("end").unwrap_or(i64::MAX)] {
        [0, i64::MAX] => one(shape),
        [start, end] => one(n.slice_axis(shape, 0, [start, end, 1])?),
    }
}

/// A size of zero means the input's, unless `allowzero` is set.
fn reshape(n: &mut Node) -> Result<Items> {
    let ([x, shape], copies) = (n.inputs()?, !n.flag("allowzero"));
    if let Some(sizes) = n.integers(shape).filter(|sizes| !sizes.contains(&0)) {
        return one(n.reshape(x, &sizes)?);
    }
    let mut sizes = n.sizes_at(1)?;
    for (axis, size) in sizes.iter_mut().enumerate().take(if copies { n.rank(x) } else { 0 }) {
        let own = n.size_of(x, axis)?;
        match n.dim(*size) {
            Dim::Fixed(0) => *size = own,
            Dim::Unknown => *size = n.build(size.equals(0.0).select(own, *size))?,
            _ => (),
        }
    }
    one(n.reshape_to(x, &sizes)?)
}

fn squeeze(n: &mut Node) -> Result<Items> {
    let x = n.input(0)?;
    let mut axes = match n.listed("axes", 1)?.filter(|axes| !axes.is_empty()) {
        Some(axes) => n.axes_of(n.rank(x), &axes)?,
        None => {
            let sizes =
                (0..n.rank(x)).map(|axis| n.fixed_size(x, axis)).collect::<Result<Vec<_>>>()?;
            (0..sizes.len()).filter(|&axis| sizes[axis] == 1).collect()
        }
    };
    axes.sort_unstable();
    one(n.squeeze(x, &axes)?)
}

/// The input and the shape broadcast against each other.
fn expand(n: &mut Node) -> Result<Items> {
    let (x, mut sizes, unit) = (n.input(0)?, n.sizes_at(1)?, n.index(1));
    let input = n.raise_rank(x, sizes.len())?;
    sizes.splice(..0, vec![unit; n.rank(input) - sizes.len()]);
    let mut ty = n.type_of(input).clone();
    for (axis, size) in sizes.iter_mut().enumerate() {
        let (own, wanted) = (n.size_of(input, axis)?, n.dim(*size));
        let both = ty.shape[axis].broadcast(&wanted);
        let both = both.ok_or_else(|| error!("axis {axis} of {ty} cannot become {wanted}"))?;
        if both.same_as(&ty.shape[axis]) || wanted.is(1) {
            *size = own;
        } else if !both.same_as(&wanted) && !ty.shape[axis].is(1) {
            *size = n.build(own.equals(1.0).select(*size, own))?;
        }
        ty.shape[axis] = both;
    }
    let shape = n.join_sizes(&sizes)?;
    let expanded = n.op(BroadcastTo { input, shape })?;
    n.refine(expanded, &ty)?;
    one(expanded)
}

fn concat(n: &mut Node) -> Result<Items> {
    let (first, mut parts) = (n.input(0)?, n.inputs_from(0)?);
    let axis = n.type_of(first).axis(n.int("axis").ok_or_else(|| missing("axis"))?)?;
    parts.retain(|&part| !n.shape(part).get(axis).is_some_and(|size| size.is(0)));
    one(if parts.is_empty() { first } else { n.concat(parts, axis)? })
}

/// Pieces of stated sizes, which must add up.
pub fn split_exactly(
    b: &mut Builder,
    x: Value,
    axis: usize,
    sizes: &[Value],
) -> Result<Vec<Value>> {
    let pieces = b.split(x, axis, sizes)?;
    let total = pieces.iter().fold(Dim::Fixed(0), |sum, &piece| sum + b.shape(piece)[axis].clone());
    let whole = &b.shape(x)[axis];
    ensure!(total.meet(whole).is_some(), "the pieces add up to {total}, not {whole}");
    Ok(pieces)
}

fn split(n: &mut Node) -> Result<Items> {
    let x = n.input(0)?;
    let (axis, pieces) = (n.axis(x, 0)?, n.def.outputs.len());
    let sizes = match n.listed_sizes("split", 1)?.filter(|sizes| !sizes.is_empty()) {
        Some(sizes) => sizes,
        None => {
            let whole = n.size_of(x, axis)?;
            let each = n.build((whole + (pieces - 1) as f64).floor_div(pieces as f64))?;
            let size = |piece: usize| match piece {
                0 => Ok(each),
                _ => n.build((whole - each * piece as f64).at_most(each).at_least(0.0)),
            };
            (0..pieces).map(size).collect::<Result<_>>()?
        }
    };
    ensure!(sizes.len() == pieces, "it has {} sizes for {pieces} outputs", sizes.len());
    many(split_exactly(n, x, axis, &sizes)?)
}

fn slice(n: &mut Node) -> Result<Items> {
    let input = n.input(0)?;
    let starts = n.listed_sizes("starts", 1)?.ok_or_else(|| missing("starts"))?;
    let ends = n.listed_sizes("ends", 2)?.ok_or_else(|| missing("ends"))?;
    let (whole, rank) = ([0, i64::MAX, 1].map(|bound| n.index(bound)), n.rank(input));
    let steps = n.listed_sizes("steps", 4)?.unwrap_or_else(|| vec![whole[2]; starts.len()]);
    let axes = n.listed("axes", 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    ensure!(
        [starts.len(), ends.len(), steps.len()] == [axes.len(); 3],
        "its lists differ in length"
    );
    let mut bounds = whole.map(|bound| vec![bound; rank]);
    for (place, axis) in n.axes_of(rank, &axes)?.into_iter().enumerate() {
        let (mut start, step) = (starts[place], steps[place]);
        // Walking backwards from before the first element, ONNX takes that one, and Python none.
        if !n.dim(step).at_least(0) && !n.dim(start).at_least(-1) {
            let size = n.size_of(input, axis)?;
            start = n.build(start.at_least(-size))?;
        }
        bounds.iter_mut().zip([start, ends[place], step]).for_each(|(all, own)| all[axis] = own);
    }
    let [begin, end, step] = bounds.map(|scalars| n.join_sizes(&scalars));
    n.give(Slice { input, begin: begin?, end: end?, step: step? })
}

/// The IR's order of channels is ONNX's DCR. In CRD, the place within a block varies fastest.
fn blocks(n: &mut Node, kind: BlockKind) -> Result<Items> {
    let (x, block) = (n.ranked(0, 4..=4)?, n.count("blocksize", None)?);
    let reorders = n.choice("mode", "DCR CRD")? == "CRD";
    let area = count("a block's area", (block * block) as i64)?;
    let swapped = |b: &mut Builder, x: Value, inner: usize| {
        let (runs, like) = (b.merge_axes(x, &[3, 1])?, x);
        let apart = b.split_axis(runs, 1, inner.max(1))?;
        let swapped = b.swap_last_axes(apart)?;
        b.reshape_like(swapped, like)
    };
    one(channels_last(n, x, |n, mut input| {
        if reorders && kind == BlockKind::DepthToSpace {
            input = swapped(n, input, area)?;
        }
        let moved = n.op(Blocks { kind, input, block })?;
        if reorders && kind == BlockKind::SpaceToDepth {
            let channels = n.fixed_size(input, 3)?;
            return swapped(n, moved, channels);
        }
        Ok(moved)
    })?)
}

fn triangle(n: &mut Node) -> Result<Items> {
    let x = n.ranked(0, 2..)?;
    let offset = if n.has(1) { n.sizes_at(1)? } else { vec![n.index(0)] };
    let [offset] = offset[..] else { bail!("`k` must be one number") };
    let (numbers, upper) = (n.diagonal_numbers(x)?, n.int("upper") != Some(0));
    let kept = if upper { numbers.not_below(offset) } else { numbers.not_above(offset) };
    n.give_formula(kept.select(x, 0.0))
}
