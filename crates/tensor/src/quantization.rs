//! What the integers of a quantized tensor mean: `real = scale * (stored - zero_point)`.

use std::hash::{Hash, Hasher};

use litesmith_kernels::quantize::{self, Grids};
use litesmith_kernels::{Cpu, Pool};

use crate::{DType, Tensor};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Quantization {
    /// Positive and finite: one in all, one for each index of `axis`, or one for each `block`.
    pub scales: Vec<f32>,
    pub zero_points: Vec<i32>,
    pub axis: Option<usize>,
    /// How many neighbours along the last axis share a scale. There is then no `axis`.
    pub block: Option<usize>,
    /// Where bytes fit fewer bits, which files pack them into.
    pub bits: Option<u8>,
}

/// Evaluates `$body` with `$T` as the Rust type of a storage type.
macro_rules! with_storage {
    ($dtype:expr, $T:ident => $body:expr) => {
        with_storage!($dtype, $T => $body; I8 i8, U8 u8, I16 i16, I32 i32, I64 i64)
    };
    ($dtype:expr, $T:ident => $body:expr; $($variant:ident $type:ty),*) => {
        match $dtype {
            $(DType::$variant => {
                type $T = $type;
                $body
            })*
            other => unreachable!("{other} does not store quantized values"),
        }
    };
}

impl Quantization {
    pub fn per_tensor(scale: f32, zero_point: i32) -> Self {
        Self { scales: vec![scale], zero_points: vec![zero_point], ..Self::default() }
    }

    /// Zero is stored as zero. One scale stands for the whole tensor.
    pub fn symmetric(scales: Vec<f32>, axis: usize) -> Self {
        Self {
            zero_points: vec![0; scales.len()],
            axis: (scales.len() != 1).then_some(axis),
            scales,
            ..Self::default()
        }
    }

    pub fn can_store(dtype: DType) -> bool {
        matches!(dtype, DType::I8 | DType::U8 | DType::I16 | DType::I32 | DType::I64)
    }

    /// The scale of a tensor that has only one.
    pub fn scale(&self) -> f32 {
        self.scales[0]
    }

    pub fn is_per_tensor(&self) -> bool {
        self.axis.is_none() && self.block.is_none()
    }

    /// The least and greatest integer of the grid.
    pub fn stored_range(&self, dtype: DType) -> (i64, i64) {
        let ((low, high), unused) = (dtype.integer_range(), self.bits.map_or(0, |bits| 8 - bits));
        (low >> unused, high >> unused)
    }

    /// How many consecutive elements of a tensor of `shape` share a scale.
    pub fn run(&self, shape: &[usize]) -> usize {
        let run = || shape[self.axis.map_or(0, |axis| axis + 1)..].iter().product();
        self.block.unwrap_or_else(run).max(1)
    }

    fn grids(&self, shape: &[usize]) -> Grids<'_> {
        Grids { scales: &self.scales, zero_points: &self.zero_points, run: self.run(shape) }
    }

    /// Quantizes `reals`, which start at flat index `first` of a tensor of `shape`.
    pub fn quantize_into(&self, reals: &[f32], first: usize, shape: &[usize], out: &mut Tensor) {
        let (cpu, grids) = (Cpu::serial(), self.grids(shape));
        with_storage!(out.dtype(), T => quantize::quantize::<T>(cpu, reals, first, grids, out.values_mut()));
        let (low, high) = self.stored_range(out.dtype());
        match self.bits.map(|_| out.dtype()) {
            Some(DType::I8) => out
                .values_mut::<i8>()
                .iter_mut()
                .for_each(|x| *x = (*x).clamp(low as i8, high as i8)),
            Some(_) => out.values_mut::<u8>().iter_mut().for_each(|x| *x = (*x).min(high as u8)),
            None => (),
        }
    }

    pub fn dequantize(&self, pool: &mut Pool, stored: &Tensor) -> Tensor {
        let (cpu, grids) = (Cpu::serial(), self.grids(stored.shape()));
        let mut out = Tensor::allocate(pool, DType::F32, stored.shape());
        with_storage!(stored.dtype(), T => quantize::dequantize::<T>(cpu, stored.values(), grids, out.values_mut()));
        out
    }
}

// Scales are never NaN.
impl Eq for Quantization {}

/// Looks at a few channels only, as there may be millions.
impl Hash for Quantization {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let samples = self.scales.iter().step_by(self.scales.len() / 8 + 1);
        samples.for_each(|scale| scale.to_bits().hash(state));
        (self.zero_points.first(), self.axis, self.block, self.bits).hash(state);
    }
}
