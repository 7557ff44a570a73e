//! Between real numbers and integers on an affine grid: `real = scale * (stored - zero_point)`.

use fearless_simd::dispatch;

use crate::Cpu;
use crate::elementwise::for_channel_runs;

/// Adding this pushes the fraction out of an `f32`, rounding ties to even, and leaves a small
/// integer in the low bits. Unlike a cast, that vectorises on every instruction set.
const ROUNDER: f32 = 1.5 * (1 << 23) as f32;

/// The grids of a tensor's channels. The channel changes every `run` elements.
#[derive(Clone, Copy)]
pub struct Grids<'a> {
    pub scales: &'a [f32],
    pub zero_points: &'a [i32],
    pub run: usize,
}

/// An integer type that quantized values are stored in.
pub trait Stored: Copy {
    fn from_real(real: f32, scale: f32, zero_point: i32) -> Self;
    fn to_real(self, scale: f32, zero_point: i32) -> f32;
}

macro_rules! narrow_integers {
    ($($type:ty),*) => {$(
        impl Stored for $type {
            #[inline(always)]
            fn from_real(real: f32, scale: f32, zero_point: i32) -> Self {
                let low = (i32::from(Self::MIN) - zero_point) as f32;
                let high = (i32::from(Self::MAX) - zero_point) as f32;
                let steps = crate::Clamp { low, high }.apply(real / scale);
                (steps + ROUNDER).to_bits().wrapping_add_signed(zero_point) as Self
            }

            #[inline(always)]
            fn to_real(self, scale: f32, zero_point: i32) -> f32 {
                (i32::from(self) - zero_point) as f32 * scale
            }
        }
    )*};
}

narrow_integers!(i8, u8, i16);

macro_rules! wide_integers {
    ($($type:ty),*) => {$(
        impl Stored for $type {
            #[inline(always)]
            fn from_real(real: f32, scale: f32, zero_point: i32) -> Self {
                let steps = (f64::from(real) / f64::from(scale)).round_ties_even();
                (steps + f64::from(zero_point)) as Self
            }

            #[inline(always)]
            fn to_real(self, scale: f32, zero_point: i32) -> f32 {
                ((self as f64 - f64::from(zero_point)) * f64::from(scale)) as f32
            }
        }
    )*};
}

wide_integers!(i32, i64);

/// `input` starts at flat index `first` of its tensor.
pub fn quantize<T: Stored>(cpu: Cpu, input: &[f32], first: usize, grids: Grids, out: &mut [T]) {
    convert(cpu, input, first, grids, out, T::from_real);
}

pub fn dequantize<T: Stored>(cpu: Cpu, input: &[T], grids: Grids, out: &mut [f32]) {
    convert(cpu, input, 0, grids, out, T::to_real);
}

fn convert<T: Copy, U>(
    cpu: Cpu,
    input: &[T],
    first: usize,
    grids: Grids,
    out: &mut [U],
    function: impl Fn(T, f32, i32) -> U,
) {
    dispatch!(cpu.level, _ => for_channel_runs(
        input.len(),
        first,
        [grids.scales.len(), grids.run],
        #[inline(always)]
        |range, channel| {
            let (scale, zero_point) = (grids.scales[channel], grids.zero_points[channel]);
            for (out, &x) in out[range.clone()].iter_mut().zip(&input[range]) {
                *out = function(x, scale, zero_point);
            }
        },
    ));
}
