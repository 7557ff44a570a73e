//! Convolutions with the same weights in another arrangement.

use std::sync::Arc;

use super::prelude::*;

/// An int8 kernel reads so many of a pixel's channels at once, even if there are fewer.
pub(super) const CHANNELS_READ: usize = 8;

pub(super) fn rules() -> Vec<Rule<'static>> {
    let rules = rules![upsample_by_blocks, widen_pixels];
    rules.into_iter().map(Rule::also_quantized).collect()
}

/// `constant`, on the grid of `like` with its scales for the channels repeated so many `times`.
fn stored_like(r: &mut Rewriter, like: Value, constant: Constant, times: usize) -> Value {
    let repeated = |grid: &Arc<Quantization>| match grid.is_per_tensor() {
        true => grid.clone(),
        false => Arc::new(Quantization {
            scales: grid.scales.repeat(times),
            zero_points: grid.zero_points.repeat(times),
            ..(**grid).clone()
        }),
    };
    let grid = r.type_of(like).quantization.as_ref().map(repeated);
    r.quantized_literal(constant, grid)
}

/// transpose_conv(x) whose window is some whole strides  =>  crop(depth_to_space(conv(pad(x))))
///
/// XNNPACK computes the first a pixel at a time, which takes up to twice as long.
fn upsample_by_blocks(r: &mut Rewriter, op: &TransposeConv) -> Rewrite {
    /// Per tap beyond the first: on a smaller image, computing the border costs what is gained.
    const LEAST_SIDE: usize = 16;
    let (filter, bias) = r.constant(op.filter).zip(r.constant(op.bias)).ok_or(Miss::Absent)?;
    let (filter, bias, result) = (filter.clone(), bias.to_tensor(), r.result_type());
    let &[outputs, rows, columns, inputs] = filter.shape() else { return Err(Miss::Absent) };
    pattern(matches!(result.dtype, DType::F32 | DType::I8) && filter.dtype() == result.dtype)?;
    let (block, image) = (op.stride[0], r.shape(op.input).to_vec());
    pattern(block > 1 && op.stride[1] == block && rows == columns)?;
    guard(rows % block == 0, "the window is not a multiple of the stride")?;
    let (taps, channels) = (rows / block, block * block * outputs);
    let cropped = if op.padding == Padding::Same { rows - block } else { 0 };
    for axis in [1, 2] {
        let made = (image[axis].clone() + (taps - 1)) * block - cropped;
        guard(result.shape[axis].same_as(&made), "the result has a size that strides do not give")?;
        let is_large = image[axis].size().unwrap_or(0) >= LEAST_SIDE * (taps - 1);
        guard(is_large, "the image is small or open")?;
    }

    // Each place in a block has its own taps, which meet the input's pixels in reverse order.
    let shape = [outputs, taps, block, taps, block, inputs];
    let filter = filter
        .reshaped(&shape)
        .strided(&shape, |layout| layout.stepped(1, taps - 1, -1).stepped(3, taps - 1, -1))
        .transposed(&[2, 4, 0, 1, 3, 5])
        .reshaped(&[channels, taps, taps, inputs]);
    let bias = Tensor::from_f64s(bias.dtype(), &[channels], &bias.to_f64s().repeat(block * block));
    let conv = Conv {
        input: bordered(r, op.input, taps - 1)?,
        filter: stored_like(r, op.filter, filter, block * block),
        bias: stored_like(r, op.bias, bias.into(), block * block),
        stride: [1, 1],
        dilation: [1, 1],
        padding: Padding::Valid,
        activation: op.activation,
    };
    let deep = result.with_shape([const { Dim::Unknown }; 4]);
    let input = r.op_as(conv.into(), &[deep])?[0];
    let input = r.op(Blocks { kind: BlockKind::DepthToSpace, input, block })?;
    if cropped == 0 {
        return Ok(input);
    }
    let (first, sizes) = ((cropped / 2) as i64, [1, 2].map(|axis| result.shape[axis].fixed()));
    let ([Some(height), Some(width)], [_, all]) = (sizes, Span::open_bounds(1)) else {
        return Err(Miss::Absent);
    };
    let [begin, end, step] =
        [[0, first, first, 0], [all, first + height, first + width, all], [1; 4]]
            .map(|bounds| r.vector(&bounds));
    Ok(r.op(Slice { input, begin, end, step })?)
}

/// An image with so many pixels of zero around it, on its grid if it has one.
fn bordered(r: &mut Rewriter, input: Value, pixels: usize) -> Rewrite {
    if pixels == 0 {
        return Ok(input);
    }
    let grid = r.type_of(input).quantization.clone();
    let zero = grid.as_ref().map_or(0.0, |grid| grid.zero_points[0].into());
    let zero = Tensor::from_f64s(r.dtype(input), &[], &[zero]);
    let (fill, side) = (r.quantized_literal(zero.into(), grid), [pixels as i64; 2]);
    let amounts = r.amounts(&[[0, 0], side, side, [0, 0]])?;
    Ok(r.op(Pad { input, amounts, fill })?)
}

/// How long an int8 kernel takes over one row of a window. Finding a pixel takes as long as
/// reading four channels.
fn row_cost(columns: usize, channels: usize) -> usize {
    columns * (channels.next_multiple_of(CHANNELS_READ) + 4)
}

/// conv(x) in int8 with few channels and a stride  =>  conv(x with each stride's pixels as one)
fn widen_pixels(r: &mut Rewriter, op: &Conv) -> Rewrite {
    let (step, window) = (op.stride[1], Op::from(op.clone()).sliding(r).ok_or(Miss::Absent)?);
    pattern(r.dtype(op.input) == DType::I8 && step > 1 && op.dilation[1] == 1)?;
    let filter = r.constant(op.filter).ok_or(Miss::Absent)?.clone();
    let &[outputs, rows, columns, channels] = filter.shape() else { return Err(Miss::Absent) };
    pattern(op.groups(r) == Some(1) && channels < CHANNELS_READ)?;
    let [height, width] = [1, 2].map(|axis| r.shape(op.input)[axis].size());
    let (height, width) = height.zip(width).ok_or(Miss::Guard("the image's size is open"))?;
    guard(width > 0 && height > 0 && width % step == 0, "the stride does not divide the width")?;

    // Taps of zero fill the window up to whole wide pixels.
    let is_padded = op.padding == Padding::Same;
    let padding = if is_padded { window.same_padding(1, width)[0] } else { 0 };
    let zeros = padding.next_multiple_of(step) - padding;
    let (wide_columns, wide_channels) = ((zeros + columns).div_ceil(step), step * channels);
    guard(
        !is_padded || (wide_columns - 1) / 2 == padding.div_ceil(step),
        "`same` would put the windows elsewhere",
    )?;
    guard(row_cost(wide_columns, wide_channels) < row_cost(columns, channels), "it is no faster")?;
    let mut wide = vec![0i8; outputs * rows * wide_columns * wide_channels];
    let narrow = filter.to_tensor();
    for (wide, narrow) in wide
        .chunks_mut(wide_columns * wide_channels)
        .zip(narrow.values().chunks(columns * channels))
    {
        wide[zeros * channels..][..narrow.len()].copy_from_slice(narrow);
    }
    let wide = Constant::new(&[outputs, rows, wide_columns, wide_channels], &wide);
    let shape = [-1, height as i64, (width / step) as i64, wide_channels as i64];
    let (input, filter) = (r.reshape(op.input, &shape)?, stored_like(r, op.filter, wide, 1));
    let (conv, result) =
        (Conv { input, filter, stride: [op.stride[0], 1], ..*op }, r.result_type());
    Ok(r.op_as(conv.into(), &[result])?[0])
}
