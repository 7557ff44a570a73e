//! Padding, in pieces that are long enough to be copied quickly.

use super::prelude::*;

pub(super) fn rules() -> Vec<Rule<'static>> {
    rules![pad_whole_rows, mirror_by_slices].into_iter().map(Rule::also_quantized).collect()
}

/// pad(image)  =>  reshape(pad(image with each row as one axis))
///
/// XNNPACK calls its kernel once for each run of the last axis.
fn pad_whole_rows(r: &mut Rewriter, op: &Pad) -> Rewrite {
    /// From here on a call does enough to pay for itself.
    const MOST_PIXEL_BYTES: usize = 64;
    const FEWEST_PIXELS: usize = 1024;
    let (image, result) = (r.type_of(op.input), r.results(r.root())[0]);
    let [0, 0, top, bottom, left, right, 0, 0] = r.constant_integers(op.amounts)?[..] else {
        return Err(Miss::Absent);
    };
    pattern(matches!(image.dtype, DType::F32 | DType::I8) && left + right > 0)?;
    let [Some(height), Some(width), Some(channels)] = [1, 2, 3].map(|n| image.shape[n].size())
    else {
        return Err(Miss::Guard("the image's size is open"));
    };
    pattern((1..=MOST_PIXEL_BYTES).contains(&(channels * image.dtype.width())))?;
    pattern(height * width >= FEWEST_PIXELS)?;
    // Narrow pixels in int8 may be about to get a reshape before their layer.
    let stays_adjacent = image.dtype == DType::F32 || channels >= super::layers::CHANNELS_READ;
    let absorbs = |user| matches!(r.op_of(user), Op::Conv(_) | Op::Depthwise(_));
    guard(!(stays_adjacent && r.users(result).any(absorbs)), "XNNPACK pads inside the layer")?;

    let [height, width, channels] = [height, width, channels].map(|size| size as i64);
    let input = r.reshape(op.input, &[-1, height, width * channels])?;
    let amounts = r.amounts(&[[0, 0], [top, bottom], [left * channels, right * channels]])?;
    let rows = r.op(Pad { input, amounts, ..*op })?;
    Ok(r.reshape(rows, &[-1, top + height + bottom, left + width + right, channels])?)
}

/// mirror_pad(x)  =>  concat(x[2], x[1], x, x[-2], x[-3]), for each axis in turn
///
/// XNNPACK has no mirror, and the builtin kernel works out each element's source apart.
fn mirror_by_slices(r: &mut Rewriter, op: &MirrorPad) -> Rewrite {
    /// XNNPACK joins up to five tensors at once.
    const MOST_ROWS: i64 = 4;
    /// Under this many elements, more ops take longer than the slow one.
    const FEWEST_ELEMENTS: usize = 1024;
    pattern(matches!(r.dtype(op.input), DType::F32 | DType::I8))?;
    let (amounts, mut padded) = (r.constant_integers(op.amounts)?, op.input);
    guard(amounts.iter().all(|&amount| amount <= MOST_ROWS), "a border is wide")?;
    let count = r.type_of(op.input).element_count().size();
    guard(count >= Some(FEWEST_ELEMENTS), "the tensor is small, or its size open")?;
    // The inner axes go first, as their slices are in the most pieces.
    for (axis, &[before, after]) in amounts.as_chunks().0.iter().enumerate().rev() {
        let (last, skipped) = (r.fixed_size(padded, axis)? as i64 - 1, i64::from(!op.repeat_edge));
        let mut row = |index: i64| r.slice_axis(padded, axis, [index, index + 1, 1]);
        let head = (0..before).rev().map(|n| row(n + skipped)).collect::<Result<Vec<_>, _>>()?;
        let tail = (0..after).map(|n| row(last - n - skipped)).collect::<Result<Vec<_>, _>>()?;
        let mut parts = [head, vec![padded]].concat();
        if before + after > MOST_ROWS {
            parts = vec![r.concat(parts, axis)?];
        }
        parts.extend(tail);
        padded = if let [whole] = parts[..] { whole } else { r.concat(parts, axis)? };
    }
    Ok(padded)
}
