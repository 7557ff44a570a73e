//! Layers and functions that frameworks have whole and devices do not.

use crate::ops::*;
use crate::{Builder, DType, Result, Value, ensure, error};

/// A filter that is computed, or empty, can state any number of them.
const MOST_CHANNELS: usize = 1 << 24;

impl Builder {
    /// Batch normalisation with known statistics, as one multiplication and one addition.
    pub fn batch_norm(
        &mut self,
        x: Value,
        [scale, offset, mean, variance]: [Value; 4],
        epsilon: f64,
    ) -> Result<Value> {
        let factor = self.build((variance + epsilon).rsqrt() * scale)?;
        self.build(x * factor + (offset - mean * factor))
    }

    /// The mean and the variance over `axes`, which stay with size 1.
    pub fn moments(&mut self, x: Value, axes: &[usize]) -> Result<[Value; 2]> {
        let mean = self.reduce(ReduceKind::Mean, x, axes, true)?;
        let squares = self.build(x.binary(BinaryKind::SquaredDifference, mean))?;
        Ok([mean, self.reduce(ReduceKind::Mean, squares, axes, true)?])
    }

    /// Combines one or more values, from the left.
    pub fn combine_all(&mut self, kind: BinaryKind, values: &[Value]) -> Result<Value> {
        let (&first, rest) =
            values.split_first().ok_or_else(|| error!("there is nothing to combine"))?;
        rest.iter().try_fold(first, |all, &next| self.build(all.binary(kind, next)))
    }

    pub fn selu(&mut self, x: Value) -> Result<Value> {
        const SCALE: f64 = 1.050_700_987_355_480_5;
        const ALPHA: f64 = 1.673_263_242_354_377_2;
        self.build(x.relu() * SCALE + x.at_most(0.0).unary(UnaryKind::Elu) * (SCALE * ALPHA))
    }

    /// A normalisation along any axis.
    pub fn normalize(&mut self, kind: NormalizeKind, x: Value, axis: usize) -> Result<Value> {
        let last = self.type_of(x).axis(-1)?;
        let input = self.move_axis(x, axis, last)?;
        let normalized = self.op(Normalize { kind, input })?;
        self.move_axis(normalized, last, axis)
    }

    /// Local response normalisation: `x / (bias + alpha * energy) ^ beta`, where the energy is that
    /// of the channels within `radius`.
    pub fn normalize_locally(
        &mut self,
        x: Value,
        radius: usize,
        constants: [f32; 3],
    ) -> Result<Value> {
        self.normalize_within(x, [radius; 2], constants)
    }

    /// [`Builder::normalize_locally`] with one reach before each channel, and another after it.
    pub fn normalize_within(
        &mut self,
        x: Value,
        reach: [usize; 2],
        [bias, alpha, beta]: [f32; 3],
    ) -> Result<Value> {
        let channels = self.fixed_size(x, self.type_of(x).axis(-1)?)?;
        let band = self.table([channels, channels], |other, own| {
            if other.abs_diff(own) <= reach[usize::from(other > own)] { alpha.into() } else { 0.0 }
        })?;
        let squares = self.build(x.square())?;
        let energy = self.matmul(squares, band)?;
        self.build(x * ((energy + f64::from(bias)).log() * f64::from(-beta)).exp())
    }

    /// Rounds to the nearest of the levels `lowest..=highest` that span `min` to `max`, after moving
    /// that range so that zero is one of them.
    pub fn fake_quantize(
        &mut self,
        x: Value,
        [min, max]: [Value; 2],
        [lowest, highest]: [f64; 2],
    ) -> Result<Value> {
        let step = self.build((max - min) / (highest - lowest))?;
        let zero =
            self.build(((lowest - min / step).at_least(lowest).at_most(highest) + 0.5).floor())?;
        if let Some(op) = self.trained_rounding(x, [step, zero], [lowest, highest]) {
            return self.op(op);
        }
        let (low, high) = (self.build((lowest - zero) * step)?, (highest - zero) * step);
        let rounded =
            ((x.at_most(high).at_least(low) - low) * (1.0 / step) + 0.5).floor() * step + low;
        // An empty range, as before training, gives zeros.
        self.build(step.equals(0.0).select(0.0, rounded))
    }

    /// The op that keeps constant steps and zero points, one in all or one for each channel, for
    /// quantization to use.
    fn trained_rounding(
        &self,
        input: Value,
        grid: [Value; 2],
        [lowest, highest]: [f64; 2],
    ) -> Option<FakeQuantize> {
        let [scales, zeros] =
            [self.constant(grid[0])?.to_f32s(), self.constant(grid[1])?.to_f32s()];
        let (dtype, bits) = match highest {
            15.0 => (DType::I8, Some(4)),
            255.0 => (DType::I8, None),
            65535.0 => (DType::I16, None),
            _ => return None,
        };
        let zero_points =
            zeros.iter().map(|&zero| zero as i32 - (highest as i32 + 1) / 2).collect();
        let axis = if scales.len() == 1 { None } else { Some(self.rank(input).checked_sub(1)?) };
        let quantization = std::sync::Arc::new(crate::Quantization {
            scales,
            zero_points,
            axis,
            block: None,
            bits,
        });
        let fits = self.dtype(input) == DType::F32
            && self.rank(grid[0]) <= self.rank(input).min(1)
            && lowest <= 1.0;
        let is_valid = self.type_of(input).quantized(dtype, quantization.clone()).check().is_ok();
        (fits && is_valid).then_some(FakeQuantize {
            input,
            to: Grid { dtype, quantization },
            narrow: lowest == 1.0,
        })
    }

    /// A bias of zeros for the output channels on `axis` of `filter`.
    pub fn zero_bias(&mut self, filter: Value, axis: usize) -> Result<Value> {
        let ty = self.type_of(filter);
        let channels = ty.shape.get(axis).and_then(|size| size.size());
        let channels =
            channels.ok_or_else(|| error!("the filter is {ty}, but needs a fixed size"))?;
        ensure!(channels <= MOST_CHANNELS, "a layer is limited to {MOST_CHANNELS} channels");
        Ok(self.zeros(DType::F32, &[channels]))
    }

    pub fn matmul(&mut self, lhs: Value, rhs: Value) -> Result<Value> {
        self.matmul_as(MatMul { lhs, rhs, transpose_lhs: false, transpose_rhs: false })
    }
}
