//! Writing into a tensor at coordinates, from `ScatterNd` and `Segment`.

use crate::ops::*;
use crate::{Builder, DType, Result, Value, ensure};

impl Builder {
    /// `input` with each update combined into its place by `kind`, or written over it if there is
    /// none. The last axis of `indices` holds coordinates.
    pub fn scatter(
        &mut self,
        input: Value,
        indices: Value,
        updates: Value,
        kind: Option<BinaryKind>,
    ) -> Result<Value> {
        let depth = self.fixed_size(indices, self.type_of(indices).axis(-1)?)?;
        let (indices, shape) = (self.build(indices.cast(DType::I32))?, self.shape_of(input)?);
        if let Some(kind @ (BinaryKind::Add | BinaryKind::Sub)) = kind {
            let spread = self.op(ScatterNd { indices, updates, shape })?;
            return self.build(input.binary(kind, spread));
        }
        // From here on, tensors are lists of rows, and coordinates are row numbers.
        let (places, rank) = (self.rank(indices) - 1, self.rank(input));
        ensure!(
            depth <= rank && self.rank(updates) == places + rank - depth,
            "the updates do not fit their places"
        );
        let rows = self.merge_axes(input, &[depth, rank - depth])?;
        let updates = self.merge_axes(updates, &[places, rank - depth])?;
        let strides = (1..=depth)
            .map(|axis| self.count_of(input, axis..depth))
            .collect::<Result<Vec<_>>>()?;
        let (strides, coordinates) =
            (self.join_sizes(&strides)?, self.merge_axes(indices, &[places, 1])?);
        let terms = self.build(coordinates * strides)?;
        let (ids, count) =
            (self.reduce(ReduceKind::Sum, terms, &[1], false)?, self.size_of(rows, 0)?);
        let combined = match kind {
            Some(kind) => {
                let reduction = match kind {
                    BinaryKind::Maximum => SegmentKind::Max,
                    BinaryKind::Minimum => SegmentKind::Min,
                    _ => SegmentKind::Product,
                };
                let own = self.count_up_to(count)?;
                let (input, ids) =
                    (self.concat(vec![rows, updates], 0)?, self.concat(vec![own, ids], 0)?);
                let combined = self.op(Segment { kind: reduction, input, ids, count })?;
                if self.dtype(rows) == DType::F32 && reduction != SegmentKind::Product {
                    // Kernels start from the furthest finite number, which hides an infinite row.
                    let start = if reduction == SegmentKind::Max { f32::MIN } else { f32::MAX };
                    self.build(combined.equals(f64::from(start)).select(rows, combined))?
                } else {
                    combined
                }
            }
            None => {
                // Each row takes the last update that names it, or else stays.
                let (own, extra) = (self.count_up_to(count)?, self.size_of(updates, 0)?);
                let total = self.build(count + extra)?;
                let (input, ids) = (self.count_up_to(total)?, self.concat(vec![own, ids], 0)?);
                let latest = self.op(Segment { kind: SegmentKind::Max, input, ids, count })?;
                let candidates = self.concat(vec![rows, updates], 0)?;
                self.gather(candidates, latest, 0)?
            }
        };
        self.reshape_like(combined, input)
    }

    /// How many rows have each id, in a shape that broadcasts against the rows' segments.
    pub fn segment_sizes(&mut self, input: Value, ids: Value, count: Value) -> Result<Value> {
        let one = self.scalar(self.dtype(input), 1.0);
        let ones = self.broadcast_like(one, ids)?;
        let sizes = self.op(Segment { kind: SegmentKind::Sum, input: ones, ids, count })?;
        self.append_axes(sizes, self.rank(input).saturating_sub(self.rank(ids)))
    }
}
