//! Windows of a tensor at places that another tensor gives.

use litesmith_ir::compose::inverse;
use litesmith_ir::ops::{BroadcastTo, Extract, Overwrite};
use litesmith_ir::{Builder, DType, Result, Value, ensure};

use super::other_axes;

/// How the axes of an operand, of its indices and of its windows belong together. The windows are a
/// gather's result, or a scatter's updates.
#[derive(Default)]
pub struct Indexing {
    /// The axes of the windows that run along the operand. Their others run along the indices.
    pub window_axes: Vec<usize>,
    /// The operand's axes along which a window has one element, and no axis.
    pub collapsed: Vec<usize>,
    /// The operand's axis for each coordinate.
    pub indexed: Vec<usize>,
    /// The axes of the operand, and of the indices, that run together.
    pub batch: [Vec<usize>; 2],
    /// The axis of the indices that holds coordinates. It may be one past their last.
    pub coordinate_axis: usize,
}

/// An index as `i32`. One beyond that type stays out of any tensor's range.
pub fn position(b: &mut Builder, index: Value) -> Result<Value> {
    ensure!(b.dtype(index).is_integer(), "an index cannot be {}", b.type_of(index));
    match b.dtype(index) {
        DType::I64 | DType::U32 => b.build(
            index.cast(DType::I64).at_least(-1.0).at_most(f64::from(i32::MAX)).cast(DType::I32),
        ),
        _ => b.build(index.cast(DType::I32)),
    }
}

/// The greatest start of a window of `size` along `axis`.
pub(super) fn room(b: &mut Builder, input: Value, axis: usize, size: Value) -> Result<Value> {
    let whole = b.size_of(input, axis)?;
    let room = b.build(whole - size)?;
    ensure!(
        b.splat(room).is_none_or(|room| room >= 0.0),
        "a window is larger than {}",
        b.type_of(input)
    );
    Ok(room)
}

pub(super) fn clamped(b: &mut Builder, start: Value, room: Value) -> Result<Value> {
    b.build(start.at_least(0.0).at_most(room))
}

/// The window of `sizes` at `starts`, which are first moved so that it fits. All are `i32` scalars.
pub fn slice_at(b: &mut Builder, input: Value, starts: &[Value], sizes: &[Value]) -> Result<Value> {
    ensure!(
        [starts.len(), sizes.len()] == [b.rank(input); 2],
        "its window does not fit {}",
        b.type_of(input)
    );
    let mut begin = Vec::new();
    for (axis, (&start, &size)) in starts.iter().zip(sizes).enumerate() {
        let room = room(b, input, axis, size)?;
        begin.push(if b.splat(room) == Some(0.0) { room } else { clamped(b, start, room)? });
    }
    let (begin, size) = (b.join_sizes(&begin)?, b.join_sizes(sizes)?);
    if starts.is_empty() { Ok(input) } else { b.op(Extract { input, begin, size }) }
}

/// `input` with `update` at `starts`, which are first moved so that it fits.
pub fn update_at(b: &mut Builder, input: Value, update: Value, starts: &[Value]) -> Result<Value> {
    if b.type_of(input).same_shape(b.type_of(update)) {
        return Ok(update);
    }
    let begin = b.join_sizes(starts)?;
    b.op(Overwrite { input, update, begin })
}

/// Where each window starts.
pub(super) struct Starts {
    /// Of the indices, without their axis of coordinates.
    pub sizes: Vec<Value>,
    /// By axis of the operand. Each broadcasts to `sizes`; along the other axes it is zero.
    pub along: Vec<Option<Value>>,
    /// The operand's axes that the windows have too.
    pub kept: Vec<usize>,
}

impl Indexing {
    pub(super) fn starts(&self, b: &mut Builder, operand: Value, indices: Value) -> Result<Starts> {
        let (indices, axis) = (position(b, indices)?, self.coordinate_axis);
        let indices = if axis == b.rank(indices) { b.expand_dims(indices, axis)? } else { indices };
        other_axes(b, indices, &[&self.batch[1][..], &[axis]].concat())?;
        other_axes(b, operand, &[&self.indexed[..], &self.batch[0]].concat())?;
        let kept = other_axes(b, operand, &[&self.collapsed[..], &self.batch[0]].concat())?;
        let fits = b.shape(indices)[axis].is(self.indexed.len() as i64)
            && self.batch[0].len() == self.batch[1].len();
        let windows_fit =
            self.window_axes.is_sorted_by(|a, b| a < b) && self.window_axes.len() == kept.len();
        let in_range = self.window_axes.iter().all(|&axis| axis + 1 < kept.len() + b.rank(indices));
        ensure!(
            fits && windows_fit && in_range,
            "its axes do not fit {} and {}",
            b.type_of(operand),
            b.type_of(indices)
        );

        let (mut sizes, mut along) = (b.sizes_of(indices)?, vec![None; b.rank(operand)]);
        sizes.remove(axis);
        for (coordinate, &own) in self.indexed.iter().enumerate() {
            along[own] = Some(match self.indexed.len() {
                1 => b.squeeze(indices, &[axis])?,
                _ => b.index_axis(indices, axis, coordinate as i64)?,
            });
        }
        for (&own, &theirs) in self.batch[0].iter().zip(&self.batch[1]) {
            let place = theirs - usize::from(theirs > axis);
            let counted = b.count_up_to(sizes[place])?;
            along[own] = Some(b.append_axes(counted, sizes.len() - place - 1)?);
        }
        Ok(Starts { sizes, along, kept })
    }

    /// The windows' axes that run along the indices.
    pub(super) fn place_axes(&self, starts: &Starts) -> Vec<usize> {
        (0..starts.sizes.len() + starts.kept.len())
            .filter(|axis| !self.window_axes.contains(axis))
            .collect()
    }
}

impl Starts {
    /// Splits the operand's axes into those that a window picks from, and those that it has whole.
    pub fn picked_axes(
        &self,
        b: &Builder,
        operand: Value,
        sizes: &[Value],
    ) -> (Vec<usize>, Vec<usize>) {
        let is_whole = |axis: usize| {
            let size = litesmith_ir::ops::Known::tracked(&**b, sizes[axis]);
            self.along[axis].is_none()
                && self.kept.contains(&axis)
                && size.is_some_and(|size| size[0].same_as(&b.shape(operand)[axis]))
        };
        (0..b.rank(operand)).partition(|&axis| !is_whole(axis))
    }

    /// Each element's place among the operand's `picked` axes, as if those were one. Its axes are
    /// those of the indices, then the picked ones that the windows have.
    pub fn rows(
        &self,
        b: &mut Builder,
        operand: Value,
        picked: &[usize],
        sizes: &[Value],
    ) -> Result<Value> {
        let (mut rows, mut shape) = (None, self.sizes.clone());
        for &axis in picked {
            let whole = b.size_of(operand, axis)?;
            let start = self.along[axis]
                .map(|start| b.append_axes(start, shape.len() - self.sizes.len()))
                .transpose()?;
            let earlier = rows.map(|rows: Value| b.build(rows * whole)).transpose()?;
            rows = sum(b, earlier, start)?;
            if self.kept.contains(&axis) {
                let (outer, steps) = (
                    rows.map(|rows| b.append_axes(rows, 1)).transpose()?,
                    b.count_up_to(sizes[axis])?,
                );
                rows = sum(b, outer, Some(steps))?;
                shape.push(sizes[axis]);
            }
        }
        let (input, shape) =
            (rows.unwrap_or_else(|| b.scalar(DType::I32, 0.0)), b.join_sizes(&shape)?);
        let spread = b.op(BroadcastTo { input, shape })?;
        Ok(if b.type_of(spread).same_shape(b.type_of(input)) { input } else { spread })
    }
}

fn sum(b: &mut Builder, x: Option<Value>, y: Option<Value>) -> Result<Option<Value>> {
    x.zip(y).map_or(Ok(x.or(y)), |(x, y)| b.build(x + y).map(Some))
}

/// The windows of `sizes`, which are `i32` scalars. Each is first moved so that it fits.
pub fn gather(
    b: &mut Builder,
    operand: Value,
    indices: Value,
    sizes: &[Value],
    how: &Indexing,
) -> Result<Value> {
    let mut starts = how.starts(b, operand, indices)?;
    ensure!(sizes.len() == b.rank(operand), "its window does not fit {}", b.type_of(operand));
    for &axis in &how.indexed {
        let room = room(b, operand, axis, sizes[axis])?;
        starts.along[axis] = starts.along[axis].map(|start| clamped(b, start, room)).transpose()?;
    }
    // The picked axes become one, where the first of them is. That is a plain gather.
    let (picked, whole) = starts.picked_axes(b, operand, sizes);
    let (before, after) = whole.split_at(picked.first().map_or(0, |&first| first));
    let moved = b.transpose(operand, &[before, &picked, after].concat())?;
    let table = b.merge_axes(
        moved,
        &[vec![1; before.len()], vec![picked.len()], vec![1; after.len()]].concat(),
    )?;
    let rows = starts.rows(b, operand, &picked, sizes)?;
    let found = b.gather(table, rows, before.len())?;
    let in_windows = |axes: &[usize]| -> Vec<usize> {
        axes.iter()
            .filter_map(|axis| Some(how.window_axes[starts.kept.binary_search(axis).ok()?]))
            .collect()
    };
    let places =
        [in_windows(before), how.place_axes(&starts), in_windows(&picked), in_windows(after)];
    b.transpose(found, &inverse(&places.concat()))
}
