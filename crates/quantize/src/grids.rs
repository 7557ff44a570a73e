//! From ranges to scales and zero points, within what LiteRT's kernels accept.

use litesmith_ir::{DType, Quantization};
use litesmith_kernels::reduce::Extremes;

use crate::ranges::between;

/// Products of two such scales are still normal floats, as XNNPACK requires.
const SMALLEST_SCALE: f32 = 1e-18;
/// The step of a tensor that was zero throughout calibration.
const SCALE_OF_ZEROS: f32 = 1e-8;
/// One step of a kernel's sum may be at most this many steps of its result. XNNPACK refuses to load
/// a convolution at 256, and hard-swish stops at 128.
const LARGEST_GAIN: f32 = 127.0;
/// Below this a kernel's fixed-point multiplier becomes zero.
const SMALLEST_GAIN: f32 = 1.0 / (1u64 << 31) as f32;
/// Leaves half of the accumulator's range to the products.
const LARGEST_BIAS: f32 = (1 << 30) as f32;
/// Kernels for int16 rescale sums of up to 47 bits.
const LARGEST_WIDE_BIAS: f32 = (1u64 << 45) as f32;

/// With 16 bits, a value beyond the calibrated range does more harm than a coarser step.
const INT16_HEADROOM: f32 = 2.0;

/// The finest grid that holds a range and zero, which padding needs to be exact.
pub(crate) fn exactly(dtype: DType, range: Extremes) -> Quantization {
    let (low, high) = (f64::from(range.min.min(0.0)), f64::from(range.max.max(0.0)));
    let scale =
        |width: f64| if width > 0.0 { (width as f32).max(SMALLEST_SCALE) } else { SCALE_OF_ZEROS };
    if dtype == DType::I16 {
        return Quantization::per_tensor(scale(high.max(-low) / 32767.0), 0);
    }
    let share_below_zero = if high > low { -low / (high - low) } else { 0.5 };
    Quantization::per_tensor(
        scale((high - low) / 255.0),
        (255.0 * share_below_zero).round() as i32 - 128,
    )
}

/// The narrowest range that holds `range` and whose int8 grid has a zero point of 0.
pub(crate) fn centred(range: Extremes) -> Extremes {
    let step = (range.max / 127.0).max(range.min / -128.0).max(0.0);
    Extremes { min: -128.0 * step, max: 127.0 * step, ..range }
}

/// The grid for a range that was measured.
pub(crate) fn activation(dtype: DType, range: Extremes) -> Quantization {
    let room = if dtype == DType::I16 { INT16_HEADROOM } else { 1.0 };
    exactly(dtype, between(range.min * room, (range.max * room).min(f32::MAX)))
}

/// `grid`, made coarse enough for the result of a kernel whose sum has steps of `sum_scale`.
pub(crate) fn after(mut grid: Quantization, sum_scale: f32) -> Quantization {
    grid.scales[0] = grid.scale().max(sum_scale / LARGEST_GAIN);
    grid
}

/// The real numbers at a grid's ends.
pub(crate) fn reach(dtype: DType, grid: &Quantization) -> Extremes {
    let (low, high) = dtype.integer_range();
    let real = |stored: i64| grid.scale() * (stored - i64::from(grid.zero_points[0])) as f32;
    between(real(low), real(high))
}

/// The same real numbers, stored as integers that are larger by `shift`.
pub(crate) fn shifted(grid: &Quantization, shift: i32) -> Quantization {
    Quantization {
        zero_points: grid.zero_points.iter().map(|zero| zero + shift).collect(),
        ..grid.clone()
    }
}

/// The step that brings the largest of some weights to `highest`.
pub(crate) fn weight_scale(magnitude: f32, highest: f32) -> f32 {
    (magnitude / highest).max(SMALLEST_SCALE)
}

/// Makes the scales of a layer's weights and its result's grid fit its kernel. There is one scale,
/// or one for each bias.
pub(crate) fn fit_layer(
    input_scale: f32,
    bias_type: DType,
    scales: &mut [f32],
    bias: &[f32],
    result: Quantization,
) -> Quantization {
    // The bias has the scale of input times weight, so tiny weights get a coarser one than they
    // need where the bias would otherwise overflow.
    let count = scales.len();
    let largest_bias = if bias_type == DType::I64 { LARGEST_WIDE_BIAS } else { LARGEST_BIAS };
    for (channel, bias) in bias.iter().enumerate() {
        scales[channel % count] =
            scales[channel % count].max(bias.abs() / largest_bias / input_scale);
    }
    let result = after(result, input_scale * scales.iter().copied().fold(0.0, f32::max));
    scales
        .iter_mut()
        .for_each(|scale| *scale = scale.max(SMALLEST_GAIN * result.scale() / input_scale));
    result
}

/// Coarsens the scales of `rows` of weights until no int16 input overflows a sum of 32 bits.
pub(crate) fn bound_sums(scales: &mut [f32], weights: &[f32], rows: usize) {
    // Times 2^15 for an input, this leaves room for the largest bias and for rounding.
    const MOST_STEPS_IN_A_ROW: f32 = 30_000.0;
    let count = scales.len();
    for (row, weights) in weights.chunks((weights.len() / rows).max(1)).enumerate() {
        let total: f32 = weights.iter().map(|weight| weight.abs()).sum();
        scales[row % count] = scales[row % count].max(total / MOST_STEPS_IN_A_ROW);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grids_hold_zero() {
        let grid = |min, max| activation(DType::I8, between(min, max));
        assert_eq!(grid(100.0, 255.0), Quantization::per_tensor(1.0, -128));
        assert_eq!(grid(-510.0, -7.0), Quantization::per_tensor(2.0, 127));
        assert_eq!(grid(-55.0, 200.0), Quantization::per_tensor(1.0, -73));
    }

    #[test]
    fn centred_grids_have_no_zero_point() {
        let grid = |min, max| activation(DType::I8, centred(between(min, max)));
        assert_eq!(grid(3.0, 254.0), Quantization::per_tensor(2.0, 0));
        assert_eq!(grid(-128.0, 5.0), Quantization::per_tensor(1.0, 0));
        assert_eq!(grid(0.0, 0.0).zero_points, [0]);
    }

    #[test]
    fn layers_stay_within_the_kernels_limits() {
        let (input, bias) = (0.02, [300.0, 0.0, 1.0]);
        for result in [between(-1.0, 400.0), between(0.0, 1e-9), between(0.0, 0.0)] {
            let mut scales = [1e-9, 0.0, 900.0].map(|magnitude| weight_scale(magnitude, 127.0));
            let result =
                fit_layer(input, DType::I32, &mut scales, &bias, activation(DType::I8, result));
            for (scale, bias) in scales.iter().zip(bias) {
                assert!(bias / (scale * input) < i32::MAX as f32 * 0.51);
                assert!((2f32.powi(-32)..256.0).contains(&(scale * input / result.scale())));
            }
        }
    }
}
