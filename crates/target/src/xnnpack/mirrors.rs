//! Mirrored borders. XNNPACK has none, and the builtin kernel works out each element's source apart.

use super::prelude::*;

/// XNNPACK joins up to five tensors at once.
const MOST_ROWS: i64 = 4;

pub(super) fn rules() -> Vec<Rule<'static>> {
    rules![mirror_by_slices].into_iter().map(Rule::also_quantized).collect()
}

/// mirror_pad(x)  =>  concat(x[2], x[1], x, x[-2], x[-3]), for each axis in turn
fn mirror_by_slices(r: &mut Rewriter, op: &MirrorPad) -> Rewrite {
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
