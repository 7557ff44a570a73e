//! Reductions, and the statistics that calibration takes of a tensor.

use fearless_simd::{Simd, dispatch, prelude::*};

use crate::Cpu;
use crate::elementwise::for_channel_runs;

/// Partial results kept side by side, so that they fill vectors.
const LANES: usize = 32;

/// Reduces the middle axis of `[outer, size, inner]`.
pub fn axis<T: Copy>(
    cpu: Cpu,
    input: &[T],
    [size, inner]: [usize; 2],
    out: &mut [T],
    (identity, combine): (T, impl Fn(T, T) -> T + Copy),
) {
    out.fill(identity);
    if input.is_empty() {
        return;
    }
    let blocks = input.chunks_exact(size * inner).zip(out.chunks_exact_mut(inner));
    dispatch!(cpu.level, _ => for (block, out) in blocks {
        if inner == 1 {
            out[0] = row(block, identity, combine);
        } else {
            for row in block.chunks_exact(inner) {
                accumulate(out, row, combine);
            }
        }
    });
}

#[inline(always)]
fn accumulate<T: Copy>(partials: &mut [T], values: &[T], combine: impl Fn(T, T) -> T) {
    for (partial, &value) in partials.iter_mut().zip(values) {
        *partial = combine(*partial, value);
    }
}

#[inline(always)]
fn row<T: Copy>(values: &[T], identity: T, combine: impl Fn(T, T) -> T + Copy) -> T {
    let (chunks, rest) = values.as_chunks::<LANES>();
    let mut partials = [identity; LANES];
    if !chunks.is_empty() {
        for chunk in chunks {
            accumulate(&mut partials, chunk, combine);
        }
        for half in [16, 8, 4, 2, 1] {
            let (low, high) = partials.split_at_mut(half);
            accumulate(low, high, combine);
        }
    }
    rest.iter().fold(partials[0], |partial, &value| combine(partial, value))
}

/// The least and greatest of some values. Merging is exact, so its order does not matter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Extremes {
    pub min: f32,
    pub max: f32,
    /// False if there was a NaN or an infinity. The bounds then mean nothing.
    pub finite: bool,
}

impl Extremes {
    pub const EMPTY: Self = Self { min: f32::INFINITY, max: f32::NEG_INFINITY, finite: true };

    pub fn of(cpu: Cpu, values: &[f32]) -> Self {
        dispatch!(cpu.level, simd => extremes(simd, values))
    }

    /// Merges `values`, which start at flat index `first` of their tensor, into the extremes of
    /// their channels. The channel changes every `run` elements.
    pub fn merge_channels(cpu: Cpu, values: &[f32], first: usize, run: usize, found: &mut [Self]) {
        dispatch!(cpu.level, simd => for_channel_runs(
            values.len(),
            first,
            [found.len(), run],
            #[inline(always)]
            |range, channel| found[channel] = found[channel].merge(extremes(simd, &values[range])),
        ));
    }

    #[inline(always)]
    pub fn merge(self, other: Self) -> Self {
        // Adding zero turns -0 into +0, between which `min` would choose by order.
        let (min, max) = (self.min.min(other.min) + 0.0, self.max.max(other.max) + 0.0);
        Self { min, max, finite: self.finite && other.finite }
    }

    /// The largest absolute value, or zero if there were no values.
    pub fn magnitude(self) -> f32 {
        self.max.max(-self.min).max(0.0)
    }
}

#[inline(always)]
fn extremes<S: Simd>(simd: S, values: &[f32]) -> Extremes {
    let lanes = S::f32s::LEN;
    let zero = S::f32s::splat(simd, 0.0);
    let (mut low, mut high) = (zero + f32::INFINITY, zero + f32::NEG_INFINITY);
    // Only a NaN or an infinity times zero is not zero.
    let mut poison = [zero; 4];
    let mut chunks = values.chunks_exact(4 * lanes);
    for chunk in &mut chunks {
        let mut vectors = [zero; 4];
        for (index, (vector, poison)) in vectors.iter_mut().zip(&mut poison).enumerate() {
            *vector = S::f32s::from_slice(simd, &chunk[index * lanes..][..lanes]);
            *poison = vector.mul_add(zero, *poison);
        }
        let [a, b, c, d] = vectors;
        low = low.min(a.min(b).min(c.min(d)));
        high = high.max(a.max(b).max(c.max(d)));
    }
    let finite = (poison[0] + poison[1] + poison[2] + poison[3]).reduce_sum() == 0.0;
    let mut found = Extremes { min: low.reduce_min(), max: high.reduce_max(), finite };
    for &x in chunks.remainder() {
        found.min = if x < found.min { x } else { found.min };
        found.max = if x > found.max { x } else { found.max };
        found.finite &= x.is_finite();
    }
    found
}

/// Merges the rows of `values` into the least and greatest of each column. Returns false if there
/// was a NaN or an infinity.
pub fn merge_columns(cpu: Cpu, values: &[f32], least: &mut [f32], greatest: &mut [f32]) -> bool {
    let columns = least.len();
    if columns < LANES && values.len() > 4 * LANES * columns {
        // Several short rows side by side fill the vectors.
        let (whole, rest) = values.split_at(values.len() - values.len() % (LANES * columns));
        let [mut low, mut high] = [&*least, &*greatest].map(|bounds| bounds.repeat(LANES));
        let finite = merge_columns(cpu, whole, &mut low, &mut high);
        return [&low, &high, rest]
            .iter()
            .fold(finite, |finite, rows| finite & merge_columns(cpu, rows, least, greatest));
    }
    dispatch!(cpu.level, _ => {
        let mut fours = values.chunks_exact(4 * columns);
        for four in &mut fours {
            merge_rows::<4>(std::array::from_fn(|row| &four[row * columns..]), least, greatest);
        }
        for row in fours.remainder().chunks_exact(columns) {
            merge_rows([row], least, greatest);
        }
    });
    !greatest.iter().any(|x| x.is_nan())
}

#[inline(always)]
fn merge_rows<const N: usize>(mut rows: [&[f32]; N], least: &mut [f32], greatest: &mut [f32]) {
    let greatest = &mut greatest[..least.len()];
    rows.iter_mut().for_each(|row| *row = &row[..least.len()]);
    for column in 0..least.len() {
        // Only a NaN or an infinity times zero is not zero, and a NaN in `greatest` stays there.
        let (mut low, mut high, mut poison) = (least[column], greatest[column], 0.0);
        for row in rows {
            let x = row[column];
            low = if x < low { x } else { low };
            high = if x > high { x } else { high };
            poison += x * 0.0;
        }
        (least[column], greatest[column]) = (low + 0.0, high + poison);
    }
}
