//! Sparse constants. In the IR they are dense, and the operator that takes one keeps its layout.
//!
//! A layout walks the axes in `traversal_order`, where those of a block follow the tensor's own.
//! Each step is dense, or lists the indices that are stored.

use litesmith_ir::ops::{Setting, Settings};
use litesmith_ir::{Constant, Storage};

fn numbers(setting: &Setting) -> Option<Vec<usize>> {
    setting.list()?.iter().map(|item| usize::try_from(item.integer()?).ok()).collect()
}

/// The flat index of each stored value, or `None` unless the layout fits `shape` and stores at most
/// `most` values.
fn places(shape: &[usize], layout: &Settings, most: usize) -> Option<Vec<usize>> {
    let (order, blocked) =
        (numbers(layout.get("traversal_order")?)?, numbers(layout.get("block_map")?)?);
    let steps: Vec<&Settings> =
        layout.get("axes")?.list()?.iter().filter_map(Setting::table).collect();
    let rank = shape.len() + blocked.len();
    let complete = order.len() == rank && rank <= 64 && (0..rank).all(|axis| order.contains(&axis));
    (complete && steps.len() == rank).then_some(())?;
    let dense_size = |step: &Settings| usize::try_from(step.get("dense_size")?.integer()?).ok();

    let mut sizes = shape.to_vec();
    let mut strides: Vec<usize> =
        (1..=shape.len()).map(|axis| shape[axis..].iter().product()).collect();
    for &axis in &blocked {
        let size = *sizes[..shape.len()].get(axis)?;
        let block = dense_size(steps[order.iter().position(|&each| each == sizes.len())?])?;
        (size > 0 && size.checked_rem(block) == Some(0)).then_some(())?;
        sizes[axis] /= block;
        sizes.push(block);
        strides.push(strides[axis]);
        strides[axis] *= block;
    }

    let mut places = vec![0];
    for (step, &axis) in steps.iter().zip(&order) {
        let (size, stride, mut next) = (sizes[axis], strides[axis], Vec::new());
        if step.get("format").is_none() {
            (places.len().checked_mul(size)? <= most).then_some(())?;
            next.extend(
                places.iter().flat_map(|place| (0..size).map(move |at| place + at * stride)),
            );
        } else {
            let list = |name| numbers(step.get(name)?.table()?.get("values")?);
            let (bounds, indices) =
                (list("array_segments")?, list("array_indices").unwrap_or_default());
            (bounds.len() == places.len() + 1).then_some(())?;
            for (place, bounds) in places.iter().zip(bounds.windows(2)) {
                for &at in indices.get(bounds[0]..bounds[1])? {
                    next.push((at < size).then(|| place + at * stride)?);
                }
            }
        }
        places = next;
    }
    Some(places)
}

/// The bytes of the dense tensor, from those of its stored values of `width` bytes each.
pub fn unpack(stored: &[u8], width: usize, shape: &[usize], layout: &Settings) -> Option<Vec<u8>> {
    let count = shape.iter().product();
    let places =
        places(shape, layout, count).filter(|places| places.len() * width == stored.len())?;
    let mut dense = vec![0; count * width];
    for (place, value) in places.into_iter().zip(stored.chunks(width)) {
        dense[place * width..][..width].copy_from_slice(value);
    }
    Some(dense)
}

/// The vector of the values that `layout` stores.
pub fn pack(dense: &Constant, layout: &Settings) -> Option<Constant> {
    let (places, width) = (places(dense.shape(), layout, dense.len())?, dense.dtype().width());
    let values = dense.to_tensor();
    let stored = places.iter().flat_map(|place| &values.bytes()[place * width..][..width]);
    let stored = Storage::owned(stored.copied().collect::<Vec<u8>>());
    Constant::from_storage(dense.dtype(), &[places.len()], stored)
}
