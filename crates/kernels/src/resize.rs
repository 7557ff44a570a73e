//! Resampling of channels-last images.

use fearless_simd::dispatch;

use crate::Cpu;

/// How output positions map to input positions.
#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    /// The centres of the corner pixels coincide.
    pub align_corners: bool,
    /// Pixels are sampled at their centres, not at their top left corners.
    pub half_pixel: bool,
}

impl Sampling {
    fn step(self, input: usize, output: usize) -> f32 {
        if self.align_corners && output > 1 {
            (input - 1) as f32 / (output - 1) as f32
        } else {
            input as f32 / output as f32
        }
    }

    /// The input index nearest to each output index.
    pub fn nearest(self, input: usize, output: usize) -> Vec<usize> {
        let (step, shift) = (self.step(input, output), if self.half_pixel { 0.5 } else { 0.0 });
        let snap = if self.align_corners { f32::round } else { f32::floor };
        (0..output).map(|at| (snap((at as f32 + shift) * step) as usize).min(input - 1)).collect()
    }

    /// For each output index, the two input indices around it and the second one's weight.
    fn linear(self, input: usize, output: usize) -> Vec<(usize, usize, f32)> {
        let (step, shift) = (self.step(input, output), if self.half_pixel { 0.5 } else { 0.0 });
        let index = |position: f32| (position as usize).min(input - 1);
        (0..output)
            .map(|at| (at as f32 + shift) * step - shift)
            .map(|at| (index(at.floor()), index(at.ceil()), at - at.floor()))
            .collect()
    }
}

/// `input` is `[batch, height, width, channels]`.
pub fn bilinear(
    cpu: Cpu,
    sampling: Sampling,
    (input, [height, width, channels]): (&[f32], [usize; 3]),
    (out, [rows, columns]): (&mut [f32], [usize; 2]),
) {
    let (ys, xs) = (sampling.linear(height, rows), sampling.linear(width, columns));
    cpu.for_rows(out, columns * channels, 8 * columns * channels, |first, out| {
        for (row, out) in (first..).zip(out.chunks_exact_mut(columns * channels)) {
            let (image, (top, bottom, down)) = (row / rows * height, ys[row % rows]);
            let pixel = |y, x| &input[((image + y) * width + x) * channels..][..channels];
            let pixels = out.chunks_exact_mut(channels).zip(&xs);
            dispatch!(cpu.level, _ => for (out, &(left, right, across)) in pixels {
                let above = pixel(top, left).iter().zip(pixel(top, right));
                let below = pixel(bottom, left).iter().zip(pixel(bottom, right));
                for (out, ((a, b), (c, d))) in out.iter_mut().zip(above.zip(below)) {
                    let (above, below) = (a + (b - a) * across, c + (d - c) * across);
                    *out = above + (below - above) * down;
                }
            });
        }
    });
}
