//! Resizing with filters that devices lack, as a matrix product along each side of an image.

use std::f64::consts::PI;

use crate::{Builder, Result, Value, ensure};

#[derive(Clone, Copy)]
pub enum Filter {
    Box,
    Triangle,
    Gaussian,
    /// Keys's, with this slope at the first zero.
    Cubic(f64),
    Mitchell,
    Lanczos(f64),
}

/// How the pixels along one side are made from those of the input.
#[derive(Clone, Copy)]
pub enum Resampling {
    /// The mean over the stretch that each pixel covers.
    Area { align_corners: bool },
    /// Four taps whose weights come from a table of 1024 steps, as in TensorFlow.
    Bicubic { align_corners: bool, half_pixel: bool },
    /// The input is magnified by `scale`, then moved by `shift`. With `antialias`, the filter
    /// widens when shrinking.
    Filtered { filter: Filter, scale: f64, shift: f64, antialias: bool },
}

impl Filter {
    fn weight(self, distance: f64) -> f64 {
        let x = distance.abs();
        match self {
            Self::Box if x <= 0.5 => {
                if x < 0.5 {
                    1.0
                } else {
                    0.5
                }
            }
            Self::Triangle if x < 1.0 => 1.0 - x,
            Self::Gaussian if x < 1.5 => (-2.0 * x * x).exp(),
            Self::Cubic(a) if x < 1.0 => ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0,
            Self::Cubic(a) if x < 2.0 => a * (((x - 5.0) * x + 8.0) * x - 4.0),
            Self::Mitchell if x < 1.0 => (7.0 / 6.0 * x - 2.0) * x * x + 8.0 / 9.0,
            Self::Mitchell if x < 2.0 => {
                ((-7.0 / 18.0 * x + 2.0) * x - 10.0 / 3.0) * x + 16.0 / 9.0
            }
            Self::Lanczos(_) if x <= 1e-3 => 1.0,
            Self::Lanczos(radius) if x <= radius => {
                radius * (PI * x).sin() * (PI * x / radius).sin() / (PI * x).powi(2)
            }
            _ => 0.0,
        }
    }
}

impl Resampling {
    /// The weights of the `from` input pixels in pixel `at` of `to`, up to a common factor.
    fn weights(self, from: usize, to: usize, at: usize) -> Vec<f64> {
        let step = |align: bool| {
            if align && to > 1 {
                (from - 1) as f32 / (to - 1) as f32
            } else {
                from as f32 / to as f32
            }
        };
        let mut weights = vec![0.0; from];
        let mut add =
            |pixel: i64, weight: f64| weights[pixel.clamp(0, from as i64 - 1) as usize] += weight;
        match self {
            Self::Area { align_corners } => {
                let [start, end] =
                    [at, at + 1].map(|edge| f64::from(edge as f32 * step(align_corners)));
                for pixel in start.floor() as i64..end.ceil() as i64 {
                    add(pixel, end.min(pixel as f64 + 1.0) - start.max(pixel as f64));
                }
            }
            Self::Bicubic { align_corners, half_pixel } => {
                let (shift, slope) = if half_pixel { (0.5, -0.5) } else { (0.0, -0.75) };
                let centre = (at as f32 + shift) * step(align_corners) - shift;
                let fraction =
                    f64::from(((centre - centre.floor()) * 1024.0).round_ties_even() / 1024.0);
                for (tap, pixel) in (-1..3).map(|tap| (tap, centre.floor() as i64 + tap)) {
                    // The older form repeats the edge, and the newer one leaves out what lies beyond.
                    if !half_pixel || (0..from as i64).contains(&pixel) {
                        add(pixel, Filter::Cubic(slope).weight(tap as f64 - fraction));
                    }
                }
            }
            Self::Filtered { filter, scale, shift, antialias } => {
                let (centre, width) = (
                    (at as f64 + 0.5 - shift) / scale,
                    if antialias { scale.recip().max(1.0) } else { 1.0 },
                );
                for pixel in (0..from as i64).filter(|_| (0.0..=from as f64).contains(&centre)) {
                    add(pixel, filter.weight((pixel as f64 + 0.5 - centre) / width));
                }
            }
        }
        weights
    }
}

impl Builder {
    /// Resizes an axis of fixed size to `size`.
    pub fn resample(
        &mut self,
        input: Value,
        axis: usize,
        size: usize,
        how: Resampling,
    ) -> Result<Value> {
        let from = self.fixed_size(input, axis)?;
        ensure!(
            [from, size].iter().all(|side| (1..=8192).contains(side)),
            "a side of {from} or {size} is out of range"
        );
        let columns: Vec<Vec<f64>> = (0..size).map(|at| how.weights(from, size, at)).collect();
        let totals: Vec<f64> = columns.iter().map(|column| column.iter().sum()).collect();
        let matrix = self.table([from, size], |pixel, at| {
            if totals[at] == 0.0 { 0.0 } else { columns[at][pixel] / totals[at] }
        })?;
        self.transform_axis(input, axis, matrix)
    }
}
