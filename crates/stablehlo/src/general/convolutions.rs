//! Convolutions in any layout, with either operand dilated, in groups of channels or of the batch.

use litesmith_ir::compose::{self, Edges, inverse};
use litesmith_ir::ops::MatMul;
use litesmith_ir::{Builder, DType, Result, Value, ensure};

use super::{Window, each, other_axes, pad};

pub struct Convolution {
    /// The batch axis, the spatial ones, then the channels.
    pub input_axes: Vec<usize>,
    /// The spatial axes, then the input and the output channels.
    pub filter_axes: Vec<usize>,
    pub output_axes: Vec<usize>,
    /// Along the spatial axes. Its size is the filter's, and need not be given.
    pub window: Window,
    /// The spatial axes along which the filter is mirrored.
    pub mirrored: Vec<usize>,
    pub channel_groups: usize,
    pub batch_groups: usize,
}

pub fn convolve(
    b: &mut Builder,
    [input, filter]: [Value; 2],
    how: &Convolution,
    to: DType,
) -> Result<Value> {
    for (value, axes) in
        [(input, &how.input_axes), (filter, &how.filter_axes), (input, &how.output_axes)]
    {
        ensure!(
            other_axes(b, value, axes)?.is_empty() && axes.len() == b.rank(input).max(2),
            "its axes do not fit {}",
            b.type_of(value)
        );
    }
    let (input, filter) = (b.build(input.cast(to))?, b.build(filter.cast(to))?);
    let (mut x, mut filter) =
        (b.transpose(input, &how.input_axes)?, b.transpose(filter, &how.filter_axes)?);
    if !how.mirrored.is_empty() {
        filter = b.reverse(filter, &how.mirrored)?;
    }
    let last = b.rank(x) - 1;
    let size = (0..last - 1).map(|axis| b.fixed_size(filter, axis)).collect::<Result<_>>()?;
    let (window, mut groups) = (Window { size, ..how.window.clone() }, how.channel_groups);
    window.check(last - 1)?;
    if how.batch_groups > 1 {
        // Each part of the batch becomes a group of channels.
        let mut sizes = b.sizes_of(x)?;
        sizes[0] = b.build(sizes[0].floor_div(how.batch_groups as f64))?;
        sizes.insert(0, b.scalar(DType::I32, how.batch_groups as f64));
        x = b.reshape_to(x, &sizes)?;
        x = b.move_axis(x, 0, last)?;
        (x, groups) = (b.merge_with_next(x, last)?, how.batch_groups);
    }
    let (inputs, outputs) = (b.fixed_size(filter, last - 1)?, b.fixed_size(filter, last)?);
    let fits = groups > 0
        && outputs.is_multiple_of(groups)
        && b.shape(x)[last].meet(&(inputs * groups).into()).is_some();
    ensure!(fits, "{groups} groups do not fit {} and {}", b.type_of(x), b.type_of(filter));
    let is_plain = |steps: &[usize]| steps.iter().all(|&step| step == 1);
    let y = match window.size.len() {
        1 | 2
            if to == DType::F32
                && groups == 1
                && !is_plain(&window.spread)
                && is_plain(&window.stride)
                && is_plain(&window.dilation) =>
        {
            transposed(b, x, filter, &window)?
        }
        1..=3 if to == DType::F32 => {
            let (padded, Window { stride, dilation, .. }) = (padded(b, x, &window)?, window);
            b.convolve(
                padded,
                filter,
                &compose::Convolution { stride, dilation, edges: Edges::Valid },
            )?
        }
        _ => by_patches(b, x, filter, &window, groups)?,
    };
    b.transpose(y, &inverse(&how.output_axes))
}

fn padded(b: &mut Builder, x: Value, window: &Window) -> Result<Value> {
    let zero = b.zeros(b.dtype(x), &[]);
    window.with_batch_and_channels().pad(b, x, zero)
}

/// A convolution of a spread-out input is a transposed one, which skips the zeros.
fn transposed(b: &mut Builder, x: Value, filter: Value, window: &Window) -> Result<Value> {
    let axes = window.size.len();
    // How much of the result lies beyond where the filter first and last touches the input.
    let beyond = Vec::from_iter(
        window
            .edges
            .iter()
            .zip(&window.size)
            .map(|(pair, &size)| pair.map(|edge| edge + 1 - size as i64)),
    );
    let is_same = (0..axes).all(|axis| {
        let excess = window.size[axis] as i64 - window.spread[axis] as i64;
        beyond[axis] == [-(excess.max(0) / 2), excess.max(0) / 2 - excess]
    });
    let mut sizes = b.sizes_of(x)?;
    for axis in 0..axes {
        let (stride, size) = (window.spread[axis] as f64, window.size[axis] as f64);
        sizes[axis + 1] =
            b.build(sizes[axis + 1] * stride + if is_same { 0.0 } else { size - stride })?;
    }
    sizes[axes + 1] = b.size_of(filter, axes + 1)?;
    let (shape, mirrored) = (b.join_sizes(&sizes)?, b.reverse(filter, &Vec::from_iter(0..axes))?);
    let (filter, edges) =
        (b.swap_last_axes(mirrored)?, if is_same { Edges::Same } else { Edges::Valid });
    let how =
        compose::Convolution { stride: window.spread.clone(), dilation: vec![1; axes], edges };
    let (y, zero) = (b.convolve_transposed(x, filter, shape, &how)?, b.zeros(DType::F32, &[]));
    if is_same {
        Ok(y)
    } else {
        pad(b, y, zero, &[&[[0, 0]], &beyond[..], &[[0, 0]]].concat(), &vec![0; axes + 2])
    }
}

/// For the types and ranks that have no kernel: what each group sees, times its part of the filter.
fn by_patches(
    b: &mut Builder,
    x: Value,
    filter: Value,
    window: &Window,
    groups: usize,
) -> Result<Value> {
    let (padded, last) = (padded(b, x, window)?, b.rank(x) - 1);
    let (taps, matrix) =
        (window.with_batch_and_channels().taps(b, padded)?, b.merge_axes(filter, &[last, 1])?);
    let (inputs, outputs) =
        (b.fixed_size(filter, last - 1)? as i64, (b.fixed_size(filter, last)? / groups) as i64);
    let mut products = Vec::new();
    for group in 0..groups as i64 {
        let seen = each(b, &taps, |b, tap| {
            b.slice_axis(tap, last, [group * inputs, (group + 1) * inputs, 1])
        })?;
        let (lhs, rhs) = (
            b.concat(seen, last)?,
            b.slice_axis(matrix, 1, [group * outputs, (group + 1) * outputs, 1])?,
        );
        products.push(b.matmul_as(MatMul {
            lhs,
            rhs,
            transpose_lhs: false,
            transpose_rhs: false,
        })?);
    }
    b.concat(products, last)
}
