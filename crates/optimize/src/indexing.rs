//! Cheaper ways to pick parts of a tensor.

use crate::prelude::*;

pub fn rules() -> Vec<Rule<'static>> {
    rules![extract_to_slice, gather_to_slice, simplify_gather_nd, one_hot_to_lookup]
}

/// Constant parts have one form, `slice`.
fn extract_to_slice(r: &mut Rewriter, op: &Extract) -> Rewrite {
    let (starts, sizes) = (r.constant_integers(op.begin)?, r.constant_integers(op.size)?);
    let ends = starts
        .iter()
        .zip(sizes)
        .map(|(start, size)| if size < 0 { i64::MAX } else { start.saturating_add(size) });
    let (begin, end) = (r.vector(&starts), r.vector(&ends.collect::<Vec<_>>()));
    let step = r.vector(&vec![1; starts.len()]);
    Ok(r.op(Slice { input: op.input, begin, end, step })?)
}

/// gather(x, [i, i + 1, ...])  =>  slice(x)
fn gather_to_slice(r: &mut Rewriter, op: &Gather) -> Rewrite {
    let indices = r.constant_integers(op.indices)?;
    let (Some(&first), Some(&last), 0) = (indices.first(), indices.last(), op.batch_axes) else {
        return Err(Miss::Absent);
    };
    guard(indices.iter().copied().eq(first..=last), "the indices are not consecutive")?;
    let size = &r.shape(op.input)[op.axis];
    guard(first >= 0 && size.at_least(Dim::from(last) + 1), "an index may be out of range")?;
    let part = r.slice_axis(op.input, op.axis, [first, last + 1, 1])?;
    match r.rank(op.indices) {
        0 => Ok(r.squeeze(part, &[op.axis])?),
        1 => Ok(part),
        _ => r.reshape_to_result(part),
    }
}

/// With one coordinate per index, or one index, `gather_nd` is a plain gather or a slice.
fn simplify_gather_nd(r: &mut Rewriter, op: &GatherNd) -> Rewrite {
    let last = r.rank(op.indices) - 1;
    if r.shape(op.indices)[last].is(1) {
        let indices = r.squeeze(op.indices, &[last])?;
        return Ok(r.op(Gather { input: op.input, indices, axis: 0, batch_axes: 0 })?);
    }
    let mut starts = r.constant_integers(op.indices)?;
    guard(r.shape(op.indices)[last].is(starts.len() as i64), "there are several places")?;
    let mut sizes = vec![1; starts.len()];
    sizes.resize(r.rank(op.input), -1);
    starts.resize(sizes.len(), 0);
    let (begin, size) = (r.vector(&starts), r.vector(&sizes));
    let part = r.op(Extract { input: op.input, begin, size })?;
    r.reshape_to_result(part)
}

/// fully_connected(one_hot(i), w)  =>  a row of w's transpose. An index out of range gives zeros,
/// so the table gets a row of zeros at each end, and indices are clamped to those.
fn one_hot_to_lookup(r: &mut Rewriter, op: &FullyConnected) -> Rewrite {
    let OneHot { indices, on, off, axis, .. } = r.def(op.input)?;
    let filter = r.floats(op.filter)?;
    pattern(op.activation == Activation::None && axis == r.rank(indices))?;
    r.sole(op.input)?;
    guard((r.splat(on), r.splat(off)) == (Some(1.0), Some(0.0)), "the values are not 1 and 0")?;
    guard(filter.extremes(None)[0].finite, "zero times a weight is not zero")?;
    let (rows, zeros) =
        (r.transpose(op.filter, &[1, 0])?, r.zeros(DType::F32, &[1, filter.shape()[0]]));
    let padded = r.concat(vec![zeros, rows, zeros], 0)?;
    let input = r.build(padded + op.bias)?;
    let indices = r.build(indices.at_least(-1.0).at_most(filter.shape()[1] as f64) + 1.0)?;
    Ok(r.op(Gather { input, indices, axis: 0, batch_axes: 0 })?)
}
