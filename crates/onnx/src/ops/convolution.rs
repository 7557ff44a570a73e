//! Convolutions, and their transposes.

use litesmith_ir::compose::{Convolution, Edges};

use super::padding::pad_or_crop;
use super::prelude::*;
use super::windows::{Window, channels_last};

pub const OPS: Table = &[
    ("Conv", |n| {
        let ([x, filter], bias) = (n.inputs()?, n.optional(2)?);
        one(convolve(n, x, filter, bias)?)
    }),
    ("ConvTranspose", transposed),
    ("CausalConvWithState", causal),
    ("Col2Im", fold_columns),
];

/// Moves the two leading axes of channels behind the window's, and swaps them.
fn window_first(b: &mut Builder, filter: Value) -> Result<Value> {
    b.transpose(filter, &Vec::from_iter((2..b.rank(filter)).chain([1, 0])))
}

fn biased(b: &mut Builder, x: Value, bias: Option<Value>) -> Result<Value> {
    bias.map_or(Ok(x), |bias| b.build(x + bias))
}

/// `x` is channels-last, and `filter` is ONNX's.
fn convolve_groups(b: &mut Builder, x: Value, filter: Value, how: &Convolution) -> Result<Value> {
    let (filter, last) = (window_first(b, filter)?, b.rank(filter) - 1);
    let channels = b.fixed_size(x, last)?;
    let (outputs, inputs) = (b.fixed_size(filter, last)?, b.fixed_size(filter, last - 1)?);
    if inputs > 1 || channels < 2 || last > 3 || outputs == 0 || outputs % channels != 0 {
        return b.convolve(x, filter, how);
    }
    let merged = b.merge_with_next(filter, last - 1)?;
    let filter = b.split_axis(merged, last - 1, outputs / channels)?;
    b.convolve_depthwise(x, filter, how)
}

/// What the attributes of `Conv` make of these operands.
pub fn convolve(n: &mut Node, x: Value, filter: Value, bias: Option<Value>) -> Result<Value> {
    let (window, groups) = (Window::of_filter(n, x, filter)?, n.count("group", Some(1))?);
    let channels = n.fixed_size(filter, 1)? * groups;
    let x = with_channels(n, x, channels)?;
    channels_last(n, x, |n, x| {
        let edges = match window.auto_pad {
            "SAME_UPPER" => Edges::Same,
            _ => window.edges(n, x, window.padding(n, x)?),
        };
        let result = convolve_groups(n, x, filter, &window.movement(edges))?;
        biased(n, result, bias)
    })
}

/// The filter says how many channels there are, even where the input's type does not.
fn with_channels(b: &mut Builder, x: Value, channels: usize) -> Result<Value> {
    if let Some(own) = b.shape(x)[1].size() {
        ensure!(own == channels, "the filter takes {channels} channels, but the input has {own}");
        return Ok(x);
    }
    let mut sizes = b.sizes_of(x)?;
    sizes[1] = b.scalar(DType::I32, channels as f64);
    b.reshape_to(x, &sizes)
}

/// What to cut off each end of the whole result; a negative amount adds zeros.
fn crops(n: &Node, window: &Window, x: Value) -> Result<Vec<[i64; 2]>> {
    let (axes, stated) = (window.size.len(), n.ints("output_shape").filter(|all| !all.is_empty()));
    let extras = n.ints("output_padding").filter(|all| !all.is_empty());
    ensure!(
        extras.is_none_or(|all| all.len() == axes) && stated.is_none_or(|all| all.len() >= axes),
        "`output_padding` and `output_shape` need a number for each spatial axis"
    );
    let crop = |axis: usize| {
        let (extra, stride) = (extras.map_or(0, |all| all[axis]), window.stride[axis] as i64);
        ensure!((0..MOST_COUNT).contains(&extra), "`output_padding` cannot be {extra}");
        let overhang = window.reach(axis) - stride + extra;
        let total = match stated {
            Some(all) => {
                let wanted = count("an output's size", all[all.len() - axes + axis])? as i64;
                n.fixed_size(x, axis + 1)? as i64 * stride + overhang - wanted
            }
            None if window.auto_pad.starts_with("SAME") => overhang,
            None => return Ok([window.pads[axis][0], window.pads[axis][1] - extra]),
        };
        let [before, _] = window.halves(total.max(0));
        Ok([before, total - before - extra])
    };
    window.axes().map(crop).collect()
}

fn transposed(n: &mut Node) -> Result<Items> {
    let ([x, filter], bias) = (n.inputs()?, n.optional(2)?);
    let (window, groups) = (Window::of_filter(n, x, filter)?, n.count("group", Some(1))?);
    let (channels, last) = (n.fixed_size(filter, 0)?, n.rank(x) - 1);
    ensure!(channels > 0 && channels % groups == 0, "{channels} channels are not {groups} groups");
    // From [inputs, outputs per group, window] to [window, outputs, inputs per group].
    let filter = window_first(n, filter)?;
    let filter = n.split_axis(filter, last, channels / groups)?;
    let filter = n.move_axis(filter, last, last - 1)?;
    let (filter, x) = (n.merge_with_next(filter, last - 1)?, with_channels(n, x, channels)?);
    one(channels_last(n, x, |n, x| {
        let crops = crops(n, &window, x)?;
        let overhang = |axis: usize| window.reach(axis) - window.stride[axis] as i64;
        let is_same = window.axes().all(|axis| {
            overhang(axis) >= 0 && crops[axis] == [overhang(axis) / 2, (overhang(axis) + 1) / 2]
        });
        let (mut sizes, mut amounts) = (n.sizes_of(x)?, vec![[n.index(0); 2]; last + 1]);
        for axis in window.axes() {
            sizes[axis + 1] = n.build(sizes[axis + 1] * window.stride[axis] as f64)?;
            if !is_same {
                sizes[axis + 1] = n.build(sizes[axis + 1] + overhang(axis) as f64)?;
                amounts[axis + 1] = crops[axis].map(|crop| n.index(-crop));
            }
        }
        sizes[last] = n.size_of(filter, last - 1)?;
        let how = window.movement(if is_same { Edges::Same } else { Edges::Valid });
        let (shape, zero) = (n.join_sizes(&sizes)?, n.scalar(DType::F32, 0.0));
        let whole = match groups {
            1 => n.convolve_transposed(x, filter, shape, &how)?,
            _ => n.convolve_grouped_transposed(x, filter, shape, &how)?,
        };
        // Next to the convolution the bias is free, but zeros that are added need it too.
        let grows = crops.as_flattened().iter().any(|&crop| crop < 0);
        let whole = biased(n, whole, bias.filter(|_| !grows))?;
        let result = pad_or_crop(n, whole, &amounts, zero)?;
        biased(n, result, bias.filter(|_| grows))
    })?)
}

/// A depthwise convolution of the history followed by the input, and the next history.
fn causal(n: &mut Node) -> Result<Items> {
    let (x, filter, bias) = (n.ranked(0, 3..=3)?, n.ranked(1, 3..=3)?, n.optional(2)?);
    let dilation = n.count("dilation", Some(1))?;
    let history = (count("the window's size", n.fixed_size(filter, 2)? as i64)? - 1) * dilation;
    let whole = match n.optional(3)? {
        Some(past) if history > 0 => n.concat(vec![past, x], 2)?,
        _ => n.pad(x, &[[0, 0], [0, 0], [history as i64, 0]], 0.0)?,
    };
    let (length, kept) = (n.size_of(x, 2)?, n.index(history as i64));
    let state = n.extract_axis(whole, 2, length, kept)?;
    if n.dim(length).is(0) {
        return many([x, state]);
    }
    let has_silu = n.choice("activation", "none silu swish")? != "none";
    let result = channels_last(n, whole, |n, whole| {
        let how = Convolution { dilation: vec![dilation], ..Convolution::plain(1) };
        let sums = convolve_groups(n, whole, filter, &how)?;
        let sums = biased(n, sums, bias)?;
        if has_silu { n.build(sums.unary(UnaryKind::Silu)) } else { Ok(sums) }
    })?;
    many([result, state])
}

/// Adds each tap of each window to the pixel that it lies on.
fn fold_columns(n: &mut Node) -> Result<Items> {
    let (x, sides) = (n.ranked(0, 3..=3)?, n.numbers_at(1, "the image's shape")?);
    let block = n.numbers_at(2, "the block's shape")?;
    let window = Window::new(n, sides.len() + 2, &block)?;
    let sides = sides.into_iter().map(|side| count("a side", side)).collect::<Result<Vec<_>>>()?;
    Type::fixed(DType::F32, &sides).check()?;
    let (places, mut pixels, mut inside) =
        (window.places(&sides)?, n.index(0), n.scalar(DType::Bool, 1.0));
    for (axis, &side) in sides.iter().enumerate() {
        let at = window.coordinates(n, &places, axis)?;
        inside = n.build(inside.and(at.not_below(0.0)).and(at.below(side as f64)))?;
        pixels = n.build(pixels * side as f64 + at.cast(DType::I32))?;
    }
    let (ids, taps) = (n.build(inside.select(pixels, -1.0))?, n.fixed_size(pixels, 0)?);
    let apart = n.split_axis(x, 1, taps)?;
    let (input, count) =
        (n.transpose(apart, &[2, 3, 0, 1])?, n.index(sides.iter().product::<usize>() as i64));
    let sums = n.op(Segment { kind: SegmentKind::Sum, input, ids, count })?;
    let (images, mut sizes) = (n.move_axis(sums, 0, 2)?, n.sizes_of(apart)?);
    sizes.splice(2.., sides.iter().map(|&side| n.index(side as i64)));
    one(n.reshape_to(images, &sizes)?)
}
