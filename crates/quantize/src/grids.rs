//! From ranges to scales and zero points, within what LiteRT's kernels accept.

use litesmith_ir::Quantization;
use litesmith_kernels::reduce::Extremes;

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

/// The finest int8 grid that holds a range and zero, which padding needs to be exact.
pub(crate) fn activation(range: Extremes) -> Quantization {
    activation_after(range, 0.0)
}

/// [`activation`], for the result of a kernel whose sum has steps of `sum_scale`.
pub(crate) fn activation_after(range: Extremes, sum_scale: f32) -> Quantization {
    let (low, high) = (f64::from(range.min.min(0.0)), f64::from(range.max.max(0.0)));
    let own = if high > low { ((high - low) / 255.0) as f32 } else { SCALE_OF_ZEROS };
    let scale = own.max(SMALLEST_SCALE).max(sum_scale / LARGEST_GAIN);
    let share_below_zero = if high > low { -low / (high - low) } else { 0.5 };
    Quantization::per_tensor(scale, (255.0 * share_below_zero).round() as i32 - 128)
}

/// One symmetric scale, for a constant operand of a matrix product.
pub(crate) fn symmetric(range: Extremes) -> Quantization {
    Quantization::per_tensor((range.magnitude() / 127.0).max(SMALLEST_SCALE), 0)
}

pub(crate) struct LayerGrids {
    pub filter: Quantization,
    pub bias: Quantization,
    pub result: Quantization,
}

/// `channels` are the extremes of each output channel's weights, which lie along `axis`.
pub(crate) fn layer(
    input_scale: f32,
    channels: &[Extremes],
    axis: usize,
    bias: &[f32],
    range: Extremes,
) -> LayerGrids {
    // The bias has the scale of input times weight, so tiny weights get a coarser one than they
    // need where the bias would otherwise overflow.
    let fit = |(weights, bias): (&Extremes, &f32)| {
        symmetric(*weights).scale().max(bias.abs() / LARGEST_BIAS / input_scale)
    };
    let mut scales: Vec<f32> = channels.iter().zip(bias).map(fit).collect();
    let result = activation_after(range, input_scale * scales.iter().copied().fold(0.0, f32::max));
    scales
        .iter_mut()
        .for_each(|scale| *scale = scale.max(SMALLEST_GAIN * result.scale() / input_scale));
    let bias = Quantization::symmetric(scales.iter().map(|scale| scale * input_scale).collect(), 0);
    LayerGrids { filter: Quantization::symmetric(scales, axis), bias, result }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn range(min: f32, max: f32) -> Extremes {
        Extremes { min, max, finite: true }
    }

    #[test]
    fn grids_hold_zero() {
        assert_eq!(activation(range(100.0, 255.0)), Quantization::per_tensor(1.0, -128));
        assert_eq!(activation(range(-510.0, -7.0)), Quantization::per_tensor(2.0, 127));
        assert_eq!(activation(range(-55.0, 200.0)), Quantization::per_tensor(1.0, -73));
    }

    #[test]
    fn layers_stay_within_the_kernels_limits() {
        let channels = [range(-1e-9, 1e-9), range(0.0, 0.0), range(-900.0, 10.0)];
        let bias = [300.0, 0.0, 1.0];
        for result in [range(-1.0, 400.0), range(0.0, 1e-9), range(0.0, 0.0)] {
            let grids = layer(0.02, &channels, 0, &bias, result);
            for (scale, bias) in grids.bias.scales.iter().zip(bias) {
                assert!(bias / scale < i32::MAX as f32 * 0.51);
                assert!((2f32.powi(-32)..256.0).contains(&(scale / grids.result.scale())));
            }
        }
    }
}
