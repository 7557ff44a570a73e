//! Windows that slide over each channel separately: depthwise convolution and pooling.

use std::ops::Range;

use fearless_simd::dispatch;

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

/// How the taps of `W` neighbouring channels are combined.
trait Combine: Sync {
    fn start<const W: usize>(&self, channel: usize) -> [f32; W];
    /// `weight` is the index of the first channel's weight for this tap.
    fn add<const W: usize>(&self, sums: &mut [f32; W], values: &[f32; W], weight: usize);
    fn finish(&self, sum: f32, _taps: usize) -> f32 {
        sum
    }
}

#[inline(always)]
fn lanes<const W: usize>(values: &[f32], at: usize) -> &[f32; W] {
    values[at..at + W].try_into().expect("the range has that length")
}

struct Weighted<'a> {
    filter: &'a [f32],
    bias: Option<&'a [f32]>,
}

impl Combine for Weighted<'_> {
    #[inline(always)]
    fn start<const W: usize>(&self, channel: usize) -> [f32; W] {
        self.bias.map_or([0.0; W], |bias| *lanes(bias, channel))
    }

    #[inline(always)]
    fn add<const W: usize>(&self, sums: &mut [f32; W], values: &[f32; W], weight: usize) {
        let weights = lanes::<W>(self.filter, weight);
        for lane in 0..W {
            sums[lane] += values[lane] * weights[lane];
        }
    }
}

struct Largest;

impl Combine for Largest {
    #[inline(always)]
    fn start<const W: usize>(&self, _: usize) -> [f32; W] {
        [f32::NEG_INFINITY; W]
    }

    #[inline(always)]
    fn add<const W: usize>(&self, largest: &mut [f32; W], values: &[f32; W], _: usize) {
        for lane in 0..W {
            largest[lane] = if values[lane] > largest[lane] { values[lane] } else { largest[lane] };
        }
    }
}

struct Average;

impl Combine for Average {
    #[inline(always)]
    fn start<const W: usize>(&self, _: usize) -> [f32; W] {
        [0.0; W]
    }

    #[inline(always)]
    fn add<const W: usize>(&self, sums: &mut [f32; W], values: &[f32; W], _: usize) {
        for lane in 0..W {
            sums[lane] += values[lane];
        }
    }

    #[inline(always)]
    fn finish(&self, sum: f32, taps: usize) -> f32 {
        sum / taps as f32
    }
}

/// `filter` is `[height, width, channels]`.
pub fn depthwise(
    cpu: Cpu,
    (window, input): (&Window, &[f32]),
    filter: &[f32],
    Epilogue { bias, clamp }: Epilogue,
    out: &mut [f32],
) {
    Slide { window, input, clamp, combine: Weighted { filter, bias } }.run(cpu, out);
}

pub fn max_pool(cpu: Cpu, (window, input): (&Window, &[f32]), clamp: Clamp, out: &mut [f32]) {
    Slide { window, input, clamp, combine: Largest }.run(cpu, out);
}

/// Padding does not count towards the average.
pub fn average_pool(cpu: Cpu, (window, input): (&Window, &[f32]), clamp: Clamp, out: &mut [f32]) {
    Slide { window, input, clamp, combine: Average }.run(cpu, out);
}

struct Slide<'a, C> {
    window: &'a Window,
    input: &'a [f32],
    clamp: Clamp,
    combine: C,
}

impl<C: Combine> Slide<'_, C> {
    fn run(&self, cpu: Cpu, out: &mut [f32]) {
        let Window { channels, size, output, .. } = *self.window;
        let row_len = output[1] * channels;
        cpu.for_rows(out, row_len, row_len * size[0] * size[1], |first, out| {
            for (row, out) in (first..).zip(out.chunks_exact_mut(row_len)) {
                dispatch!(cpu.level, _ => match channels {
                    64.. if channels % 64 == 0 || channels > 256 => self.row::<64>(row, out),
                    48.. if channels % 48 == 0 => self.row::<48>(row, out),
                    32.. => self.row::<32>(row, out),
                    16.. => self.row::<16>(row, out),
                    4.. => self.row::<4>(row, out),
                    _ => self.row::<1>(row, out),
                });
            }
        });
    }

    /// Arrays of `W` channels compile to vectors. The last array overlaps the one before it.
    #[inline(always)]
    fn row<const W: usize>(&self, row: usize, out: &mut [f32]) {
        let Window { channels, input, output, size, dilation, .. } = *self.window;
        let (ys, top) = self.window.taps_inside(0, row % output[0]);
        let top = row / output[0] * input[0] + top;
        for (x, pixel) in out.chunks_exact_mut(channels).enumerate() {
            let (xs, left) = self.window.taps_inside(1, x);
            for channel in (0..channels).step_by(W) {
                let channel = channel.min(channels - W);
                let mut sums = self.combine.start::<W>(channel);
                let mut line = (top * input[1] + left) * channels + channel;
                for y in ys.clone() {
                    let mut at = line;
                    let mut weight = (y * size[1] + xs.start) * channels + channel;
                    for _ in xs.clone() {
                        self.combine.add(&mut sums, lanes(self.input, at), weight);
                        at += dilation[1] * channels;
                        weight += channels;
                    }
                    line += dilation[0] * input[1] * channels;
                }
                let out = &mut pixel[channel..channel + W];
                for lane in 0..W {
                    let result = self.combine.finish(sums[lane], ys.len() * xs.len());
                    out[lane] = self.clamp.apply(result);
                }
            }
        }
    }
}
