//! A layer's input as the rows of a matrix, each of which its weights multiply.

use litesmith_ir::ops::Sliding;
use litesmith_ir::{Graph, Node, Op, Tensor, Type, Value};
use litesmith_kernels::window::Window;
use rayon::prelude::*;

use crate::settings::Budget;

/// A depthwise convolution has a group for each channel.
#[derive(Clone, PartialEq)]
pub(super) struct Geometry {
    pub channels: usize,
    pub groups: usize,
    pub taps: usize,
    sliding: Option<Sliding>,
}

impl Geometry {
    /// With the layer's input.
    pub fn of(graph: &Graph, node: Node) -> Option<(Value, Self)> {
        let op = graph.op_of(node);
        let weights = op.weights().filter(|weights| {
            !matches!(op, Op::TransposeConv(_)) && !graph.is_weight(weights.input)
        })?;
        let (channels, sliding) =
            (graph.type_of(weights.input).channels().size()?, op.sliding(graph));
        let per_group = if weights.output_axis == 0 {
            graph.type_of(weights.filter).channels().size()?
        } else {
            1
        };
        let taps = sliding.map_or(1, |sliding| sliding.size[0] * sliding.size[1]);
        Some((weights.input, Self { channels, groups: channels / per_group, taps, sliding }))
    }

    /// How many weights each output has.
    pub fn depth(&self) -> usize {
        self.channels / self.groups * self.taps
    }

    /// Few weights need few rows to be determined.
    pub fn rows(&self, budget: &Budget) -> usize {
        if self.depth() < 128 { budget.rows / 4 } else { budget.rows }
    }

    fn window(&self, shape: &[usize]) -> Window {
        let Some(sliding) = self.sliding else {
            let rows = shape.iter().product::<usize>() / self.channels;
            return Window {
                batch: rows,
                channels: self.channels,
                input: [1, 1],
                output: [1, 1],
                size: [1, 1],
                stride: [1, 1],
                dilation: [1, 1],
                before: [0, 0],
            };
        };
        let input = Type::fixed(litesmith_ir::DType::F32, shape);
        let output = sliding
            .output_shape(&input, 1.into())
            .ok()
            .and_then(|output| input.with_shape(output).extents());
        sliding.window(shape, &output.expect("the float model has run on this input"))
    }
}

/// Rows whose columns go channel by channel, and within that tap by tap, less their mean.
pub(super) struct Patches {
    pub values: Vec<f32>,
    pub mean: Vec<f32>,
}

impl Patches {
    /// About `rows` patches, at places that depend only on the tensors' shapes.
    pub fn new(geometry: &Geometry, tensors: &[&Tensor], ty: &Type, rows: usize) -> Self {
        let (width, quota) = (geometry.channels * geometry.taps, rows.div_ceil(tensors.len()));
        let of_sample = |(index, tensor): (usize, &&Tensor)| {
            let window = geometry.window(tensor.shape());
            let positions = window.batch * window.output[0] * window.output[1];
            let count = quota.min(positions);
            // One place from each stretch, at offsets that do not fall into step with the rows.
            let mut rng = fastrand::Rng::with_seed(index as u64);
            let places = (0..count)
                .map(|row| rng.usize(row * positions / count..(row + 1) * positions / count));
            let mut values = vec![0.0; count * width];
            match ty.quantization.as_deref().map(|grid| (grid.scale(), grid.zero_points[0])) {
                None => copy(&window, tensor.values::<f32>(), places, 0.0, |x| x, &mut values),
                Some((scale, _)) if ty.dtype.width() == 2 => copy(
                    &window,
                    tensor.values::<i16>(),
                    places,
                    0,
                    |x| f32::from(x) * scale,
                    &mut values,
                ),
                Some((scale, zero)) => copy(
                    &window,
                    tensor.values::<i8>(),
                    places,
                    zero as i8,
                    |x| (i32::from(x) - zero) as f32 * scale,
                    &mut values,
                ),
            }
            values
        };
        let mut values = tensors.par_iter().enumerate().map(of_sample).collect::<Vec<_>>().concat();
        let (mut mean, share) = (vec![0.0; width], width as f32 / values.len() as f32);
        values
            .chunks_exact(width)
            .for_each(|row| mean.iter_mut().zip(row).for_each(|(mean, x)| *mean += x * share));
        values
            .chunks_exact_mut(width)
            .for_each(|row| row.iter_mut().zip(&mean).for_each(|(x, mean)| *x -= mean));
        Self { values, mean }
    }
}

fn copy<T: Copy>(
    window: &Window,
    input: &[T],
    places: impl Iterator<Item = usize>,
    padding: T,
    real: impl Fn(T) -> f32,
    rows: &mut [f32],
) {
    let (mut patch, taps) = (vec![padding; window.patch_len()], window.size[0] * window.size[1]);
    for (place, row) in places.zip(rows.chunks_exact_mut(patch.len())) {
        window.copy_patch(input, place, padding, &mut patch);
        if taps == 1 {
            row.iter_mut().zip(&patch).for_each(|(slot, &x)| *slot = real(x));
            continue;
        }
        for (tap, pixel) in patch.chunks_exact(window.channels).enumerate() {
            row.chunks_exact_mut(taps).zip(pixel).for_each(|(slots, &x)| slots[tap] = real(x));
        }
    }
}
