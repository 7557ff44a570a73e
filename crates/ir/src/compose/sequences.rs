//! Operations along one axis: scans, rotations and searches.

use super::while_loop;
use crate::ops::*;
use crate::{Builder, DType, Formula, Result, Value};

impl Builder {
    /// Moves every element `by` places on, an `i32` scalar, and fills the start with `fill`.
    fn delay(&mut self, input: Value, axis: usize, by: Value, fill: f64) -> Result<Value> {
        let (zero, size) = (self.scalar(DType::I32, 0.0), self.size_of(input, axis)?);
        let padded = self.pad_axis(input, axis, [by, zero], fill)?;
        self.extract_axis(padded, axis, zero, size)
    }

    /// The running result of an associative `combine`, in as many steps as the length has bits.
    pub fn scan(
        &mut self,
        input: Value,
        axis: usize,
        (identity, combine): (f64, fn(Value, Value) -> Formula),
        exclusive: bool,
        reverse: bool,
    ) -> Result<Value> {
        let one = self.scalar(DType::I32, 1.0);
        let mut x = if reverse { self.reverse(input, &[axis])? } else { input };
        if exclusive {
            x = self.delay(x, axis, one, identity)?;
        }
        let unfinished = |b: &mut Self, carried: &[Value], _: &[Value]| {
            let size = b.size_of(carried[1], axis)?;
            b.build(carried[0].below(size))
        };
        let double = |b: &mut Self, carried: &[Value], _: &[Value]| {
            let earlier = b.delay(carried[1], axis, carried[0], identity)?;
            Ok([b.build(carried[0] * 2.0)?, b.build(combine(earlier, carried[1]))?][..].into())
        };
        let scanned = while_loop(self, &[one, x], &[], unfinished, double)?[1];
        if reverse { self.reverse(scanned, &[axis]) } else { Ok(scanned) }
    }

    /// Rotates an axis by an `i32` scalar.
    pub fn roll(&mut self, input: Value, axis: usize, shift: Value) -> Result<Value> {
        let size = self.size_of(input, axis)?;
        let wrapped = self.build(shift.floor_mod(size.at_least(1.0)))?;
        let sizes = [self.build(size - wrapped)?, wrapped];
        let mut parts = self.split(input, axis, &sizes)?;
        parts.reverse();
        self.concat(parts, axis)
    }

    /// Reverses the first `lengths[i]` steps of each sequence `i`.
    pub fn reverse_sequences(
        &mut self,
        input: Value,
        lengths: Value,
        batch_axis: usize,
        time_axis: usize,
    ) -> Result<Value> {
        let (batched, size) =
            (self.move_axis(input, batch_axis, 0)?, self.size_of(input, time_axis)?);
        let (steps, lengths) = (self.count_up_to(size)?, self.append_axes(lengths, 1)?);
        let indices = self.build(steps.below(lengths).select(lengths - 1.0 - steps, steps))?;
        let axis = time_axis + usize::from(time_axis < batch_axis);
        let reversed = self.op(Gather { input: batched, indices, axis, batch_axes: 1 })?;
        self.move_axis(reversed, 0, batch_axis)
    }

    /// For each of `values`, how many of the `bounds` on the last axis compare to it as `kind` says.
    pub fn count_bounds(
        &mut self,
        bounds: Value,
        kind: CompareKind,
        values: Value,
    ) -> Result<Value> {
        let values = self.append_axes(values, 1)?;
        let passed = self.build(bounds.compare(kind, values).cast(DType::I32))?;
        self.reduce(ReduceKind::Sum, passed, &[self.rank(passed) - 1], false)
    }
}
