//! Layers and functions that frameworks have whole and devices do not.

use crate::ops::*;
use crate::{Builder, DType, Result, Value, error};

impl Builder {
    /// `log(1 + x)`, accurate for small `x`: the quotient undoes the rounding of the sum.
    pub fn log1p(&mut self, x: Value) -> Result<Value> {
        let sum = self.build(x + 1.0)?;
        let corrected = sum.log() * (x / (sum - 1.0));
        let inexact = sum.differs(1.0).select(corrected, x);
        self.build(x.above(1.0).select(sum.log(), inexact))
    }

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

    /// A bias of zeros for the output channels on `axis` of `filter`.
    pub fn zero_bias(&mut self, filter: Value, axis: usize) -> Result<Value> {
        let ty = self.type_of(filter);
        let channels = ty.shape.get(axis).and_then(|size| size.size());
        let channels =
            channels.ok_or_else(|| error!("the filter is {ty}, but needs a fixed size"))?;
        Ok(self.zeros(DType::F32, &[channels]))
    }

    pub fn matmul(&mut self, lhs: Value, rhs: Value) -> Result<Value> {
        self.op(MatMul { lhs, rhs, transpose_lhs: false, transpose_rhs: false })
    }
}
