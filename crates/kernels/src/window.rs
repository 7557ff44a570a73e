//! Windows that slide over each channel separately: depthwise convolution and pooling.

use std::ops::Range;

use fearless_simd::{Simd, dispatch, f32x4, prelude::*};

use crate::gemm::Epilogue;
use crate::{Clamp, Cpu};

/// A window's path over channels-last images. Pairs are `[height, width]`.
#[derive(Clone, Debug)]
pub struct Window {
    pub batch: usize,
    pub channels: usize,
    pub input: [usize; 2],
    pub output: [usize; 2],
    pub size: [usize; 2],
    pub stride: [usize; 2],
    pub dilation: [usize; 2],
    /// Padding above and to the left.
    pub before: [usize; 2],
}

impl Window {
    pub fn patch_len(&self) -> usize {
        self.size[0] * self.size[1] * self.channels
    }

    /// Whether each patch is just the pixel in its place.
    pub fn is_pointwise(&self) -> bool {
        (self.size, self.stride) == ([1, 1], [1, 1])
    }

    /// Copies what the window covers at one position, counted over all images.
    pub fn copy_patch<T: Copy>(&self, input: &[T], position: usize, padding: T, patch: &mut [T]) {
        let ([rows, columns], channels) = (self.output, self.channels);
        let (ys, top) = self.taps_inside(0, position / columns % rows);
        let (xs, left) = self.taps_inside(1, position % columns);
        if [ys.len(), xs.len()] != self.size {
            patch.fill(padding);
        }
        let top = position / (rows * columns) * self.input[0] + top;
        let run = if self.dilation[1] == 1 { xs.len().max(1) } else { 1 };
        for (y, tap_y) in (top..).step_by(self.dilation[0]).zip(ys) {
            for (x, tap_x) in (left..).step_by(self.dilation[1]).zip(xs.clone()).step_by(run) {
                let pixels = &input[(y * self.input[1] + x) * channels..][..run * channels];
                patch[(tap_y * self.size[1] + tap_x) * channels..][..pixels.len()]
                    .copy_from_slice(pixels);
            }
        }
    }

    /// The input's sides, with as much padding as the window reaches.
    pub(crate) fn padded_input(&self) -> [usize; 2] {
        [0, 1].map(|axis| {
            let last = (self.output[axis] - 1) * self.stride[axis];
            let reach = last + (self.size[axis] - 1) * self.dilation[axis] + 1;
            reach.max(self.before[axis] + self.input[axis])
        })
    }

    /// The taps that miss the padding at an output position, and where the first of them lies.
    #[inline(always)]
    pub(crate) fn taps_inside(&self, axis: usize, position: usize) -> (Range<usize>, usize) {
        let (origin, dilation) = (position * self.stride[axis], self.dilation[axis]);
        let taps =
            |distance: usize| if dilation == 1 { distance } else { distance.div_ceil(dilation) };
        let first = taps(self.before[axis].saturating_sub(origin));
        let end = taps((self.before[axis] + self.input[axis]).saturating_sub(origin));
        let end = end.min(self.size[axis]);
        if first < end {
            (first..end, origin + first * dilation - self.before[axis])
        } else {
            (0..0, 0)
        }
    }
}

/// How the taps of a window are combined.
#[derive(Clone, Copy)]
enum Combine<'a> {
    Weighted(&'a [f32]),
    Largest,
    Average,
}

/// `filter` is `[height, width, channels]`.
pub fn depthwise(
    cpu: Cpu,
    (window, input): (&Window, &[f32]),
    filter: &[f32],
    epilogue: Epilogue,
    out: &mut [f32],
) {
    Slide { window, input, epilogue }.run(cpu, || Combine::Weighted(filter), out);
}

pub fn max_pool(cpu: Cpu, (window, input): (&Window, &[f32]), clamp: Clamp, out: &mut [f32]) {
    Slide { window, input, epilogue: Epilogue { bias: None, clamp } }.run(
        cpu,
        || Combine::Largest,
        out,
    );
}

/// Padding does not count towards the average.
pub fn average_pool(cpu: Cpu, (window, input): (&Window, &[f32]), clamp: Clamp, out: &mut [f32]) {
    Slide { window, input, epilogue: Epilogue { bias: None, clamp } }.run(
        cpu,
        || Combine::Average,
        out,
    );
}

struct Slide<'a> {
    window: &'a Window,
    input: &'a [f32],
    epilogue: Epilogue<'a>,
}

/// The part of one window that lies inside the image.
struct Taps {
    rows: usize,
    columns: usize,
    /// Where the first tap's channels start, in the input and in the filter.
    pixel: usize,
    weight: usize,
}

/// `N` vectors from `values`. With `SHORT`, the slice may end before they do.
#[inline(always)]
fn load<S: Simd, V: SimdFloat<S, Element = f32>, const N: usize, const SHORT: bool>(
    simd: S,
    values: &[f32],
    at: usize,
) -> [V; N] {
    if SHORT {
        return [V::from_fn(simd, |lane| values.get(at + lane).copied().unwrap_or(0.0)); N];
    }
    let (values, mut vectors) = (&values[at..at + N * V::LEN], [V::splat(simd, 0.0); N]);
    for (index, vector) in vectors.iter_mut().enumerate() {
        *vector = V::from_slice(simd, &values[index * V::LEN..][..V::LEN]);
    }
    vectors
}

impl<'a> Slide<'a> {
    /// `combine` is a closure so that each kind gets loops of its own, with no test inside them.
    fn run(&self, cpu: Cpu, combine: impl Fn() -> Combine<'a> + Sync, out: &mut [f32]) {
        let Window { channels, size, output, .. } = *self.window;
        let row_len = output[1] * channels;
        cpu.for_rows(out, row_len, row_len * size[0] * size[1], |first, out| {
            for (row, out) in (first..).zip(out.chunks_exact_mut(row_len)) {
                dispatch!(cpu.level, simd => self.row(simd, combine(), row, out));
            }
        });
    }

    #[inline(always)]
    fn row<S: Simd>(&self, simd: S, combine: Combine, row: usize, out: &mut [f32]) {
        let Window { channels, input, output, size, .. } = *self.window;
        let (ys, top) = self.window.taps_inside(0, row % output[0]);
        let top = row / output[0] * input[0] + top;
        for (x, out) in out.chunks_exact_mut(channels).enumerate() {
            let (xs, left) = self.window.taps_inside(1, x);
            let (pixel, weight) =
                ((top * input[1] + left) * channels, (ys.start * size[1] + xs.start) * channels);
            let taps = Taps { rows: ys.len(), columns: xs.len(), pixel, weight };
            let (lanes, mut channel) = (S::f32s::LEN, 0);
            while channel < channels {
                // The last vector overlaps the one before it.
                channel += match (channels - channel) / lanes {
                    4.. => self.vectors::<S, S::f32s, 4, false>(simd, combine, &taps, channel, out),
                    2.. => self.vectors::<S, S::f32s, 2, false>(simd, combine, &taps, channel, out),
                    _ if channels >= lanes => self.vectors::<S, S::f32s, 1, false>(
                        simd,
                        combine,
                        &taps,
                        channel.min(channels - lanes),
                        out,
                    ),
                    _ if channels >= 4 => self.vectors::<S, f32x4<S>, 1, false>(
                        simd,
                        combine,
                        &taps,
                        channel.min(channels - 4),
                        out,
                    ),
                    _ => self.vectors::<S, f32x4<S>, 1, true>(simd, combine, &taps, 0, out),
                };
            }
        }
    }

    /// Computes `N` vectors of one pixel's channels, and returns how many channels those hold.
    #[inline(always)]
    fn vectors<S: Simd, V: SimdFloat<S, Element = f32>, const N: usize, const SHORT: bool>(
        &self,
        simd: S,
        combine: Combine,
        taps: &Taps,
        channel: usize,
        out: &mut [f32],
    ) -> usize {
        let Window { channels, input, size, dilation, .. } = *self.window;
        let mut sums = match (combine, self.epilogue.bias) {
            (Combine::Largest, _) => [V::splat(simd, f32::NEG_INFINITY); N],
            (_, Some(bias)) => load::<S, V, N, SHORT>(simd, bias, channel),
            (_, None) => [V::splat(simd, 0.0); N],
        };
        for y in 0..taps.rows {
            let mut pixel = taps.pixel + y * dilation[0] * input[1] * channels + channel;
            let mut weight = taps.weight + y * size[1] * channels + channel;
            for _ in 0..taps.columns {
                let values = load::<S, V, N, SHORT>(simd, self.input, pixel);
                let weights = match combine {
                    Combine::Weighted(filter) => load::<S, V, N, SHORT>(simd, filter, weight),
                    _ => values,
                };
                for ((sum, value), weight) in sums.iter_mut().zip(values).zip(weights) {
                    *sum = match combine {
                        Combine::Weighted(_) => value.mul_add(weight, *sum),
                        Combine::Largest => value.max(*sum),
                        Combine::Average => *sum + value,
                    };
                }
                (pixel, weight) = (pixel + dilation[1] * channels, weight + channels);
            }
        }
        for (index, mut sum) in sums.into_iter().enumerate() {
            if let Combine::Average = combine {
                sum /= (taps.rows * taps.columns) as f32;
            }
            let result = self.epilogue.clamp.apply_to_vector(simd, sum);
            if SHORT {
                out.copy_from_slice(&result.as_slice()[..channels]);
            } else {
                result.store_slice(&mut out[channel + index * V::LEN..][..V::LEN]);
            }
        }
        N * V::LEN
    }
}
