//! Vectorised, threaded numerics on slices. Nothing here knows of graphs or of element-type tags.
//!
//! Every kernel overwrites its whole output, so callers may hand it recycled memory, and computes
//! each element in one fixed order, so the number of threads never changes a result. A slice that
//! does not fit the given shape is the caller's bug, and panics.

mod buffer;
pub mod conv;
mod cpu;
pub mod elementwise;
pub mod fourier;
pub mod gemm;
pub mod integer;
pub mod math;
pub mod quantize;
pub mod reduce;
pub mod resize;
pub mod strided;
pub mod tails;
mod transpose;
pub mod window;

pub use buffer::{Buffer, Pool};
pub use cpu::Cpu;
use fearless_simd::{Simd, SimdFloat};

/// The bounds that a fused activation puts on a result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Clamp {
    pub low: f32,
    pub high: f32,
}

impl Clamp {
    pub const NONE: Self = Self { low: f32::NEG_INFINITY, high: f32::INFINITY };

    /// Written as comparisons, which keep a NaN and compile to one instruction each.
    #[inline(always)]
    pub fn apply(self, x: f32) -> f32 {
        let x = if x < self.low { self.low } else { x };
        if x > self.high { self.high } else { x }
    }

    /// In this order x86 passes a NaN on, as Arm does in either.
    #[inline(always)]
    fn apply_to_vector<S: Simd, V: SimdFloat<S, Element = f32>>(self, simd: S, x: V) -> V {
        V::splat(simd, self.high).min(V::splat(simd, self.low).max(x))
    }
}
