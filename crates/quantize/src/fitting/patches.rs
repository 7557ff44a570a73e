//! A layer's input as the rows of a matrix, each of which its weights multiply.

use litesmith_ir::ops::Sliding;
use litesmith_ir::{DType, Graph, Node, Op, Tensor, Type, Value};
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

    /// Few weights need few rows to be determined, which matters where there are many groups.
    pub fn rows(&self, budget: &Budget) -> usize {
        budget.rows.min(self.depth() * budget.rows / if self.groups > 1 { 256 } else { 32 })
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
        let input = Type::fixed(DType::F32, shape);
        let output = sliding
            .output_shape(&input, 1.into())
            .ok()
            .and_then(|output| input.with_shape(output).extents());
        sliding.window(shape, &output.expect("the float model has run on this input"))
    }
}

/// Rows whose columns go channel by channel, and within that tap by tap, less their mean.
#[derive(Default)]
pub(super) struct Patches {
    /// Serves one layer after another, as fresh memory is slow to come by.
    memory: Vec<f32>,
    used: usize,
    pub mean: Vec<f32>,
}

impl Patches {
    pub fn values(&mut self) -> &mut [f32] {
        &mut self.memory[..self.used]
    }

    /// Takes about `rows` patches, at places that depend only on the tensors' shapes.
    pub fn take(&mut self, geometry: &Geometry, tensors: &[&Tensor], ty: &Type, rows: usize) {
        let (width, quota) = (geometry.channels * geometry.taps, rows.div_ceil(tensors.len()));
        let windows = Vec::from_iter(tensors.iter().map(|tensor| geometry.window(tensor.shape())));
        let lengths = windows.iter().map(|window| quota.min(positions(window)) * width);
        (self.used, self.mean) = (lengths.clone().sum(), mean_patch(geometry, tensors, ty));
        self.memory.resize(self.memory.len().max(self.used), 0.0);
        let mut rest = &mut self.memory[..];
        let parts = Vec::from_iter(
            lengths.map(|length| rest.split_off_mut(..length).expect("there is room")),
        );
        let (scale, zero) = affine(ty);
        parts.into_par_iter().enumerate().for_each(|(index, rows)| {
            let (window, tensor, count) = (&windows[index], tensors[index], rows.len() / width);
            // One place from each stretch, at offsets that do not fall into step with the rows.
            let (mut rng, all) = (fastrand::Rng::with_seed(index as u64), positions(window));
            let places =
                (0..count).map(|row| rng.usize(row * all / count..(row + 1) * all / count));
            let centred = (scale, &self.mean[..]);
            match ty.dtype {
                DType::I8 => copy(window, tensor.values(), places, zero as i8, centred, rows),
                DType::I16 => copy(window, tensor.values(), places, zero as i16, centred, rows),
                _ => copy(window, tensor.values(), places, 0.0f32, centred, rows),
            }
        });
    }
}

fn positions(window: &Window) -> usize {
    window.batch * window.output[0] * window.output[1]
}

/// The scale and the zero point, which floats have too.
fn affine(ty: &Type) -> (f32, f32) {
    ty.quantization.as_deref().map_or((1.0, 0.0), |grid| (grid.scale(), grid.zero_points[0] as f32))
}

/// The mean of all patches. That of a choice of them would be off by a little noise, and in a bias
/// even a little does more harm than all of it does in single pixels.
fn mean_patch(geometry: &Geometry, tensors: &[&Tensor], ty: &Type) -> Vec<f32> {
    const ELEMENTS_PER_TASK: usize = 4096;
    fn add<T: Copy + Into<f32>>(sums: &mut [f32], values: &[T], zero: f32) {
        sums.iter_mut().zip(values).for_each(|(sum, &x)| *sum += x.into() - zero);
    }
    let (scale, zero) = affine(ty);
    let (mut total, mut count) = (vec![0.0; geometry.channels * geometry.taps], 0);
    for alike in tensors.chunk_by(|a, b| a.shape() == b.shape()) {
        let mut sum = vec![0.0; alike[0].len()];
        sum.par_chunks_mut(ELEMENTS_PER_TASK).enumerate().for_each(|(task, sums)| {
            let start = task * ELEMENTS_PER_TASK;
            alike.iter().for_each(|tensor| match ty.dtype {
                DType::I8 => add(sums, &tensor.values::<i8>()[start..], zero),
                DType::I16 => add(sums, &tensor.values::<i16>()[start..], zero),
                _ => add(sums, &tensor.values::<f32>()[start..], zero),
            });
        });
        let (window, mut patch) = (geometry.window(alike[0].shape()), vec![0.0; total.len()]);
        for place in 0..positions(&window) {
            window.copy_patch(&sum, place, 0.0, &mut patch);
            total.iter_mut().zip(&patch).for_each(|(total, &x)| *total += f64::from(x));
        }
        count += positions(&window) * alike.len();
    }
    let at =
        |column: usize| total[column % geometry.taps * geometry.channels + column / geometry.taps];
    (0..total.len()).map(|column| (at(column) / count as f64) as f32 * scale).collect()
}

fn copy<T: Copy + Into<f32>>(
    window: &Window,
    input: &[T],
    places: impl Iterator<Item = usize>,
    zero: T,
    (scale, mean): (f32, &[f32]),
    rows: &mut [f32],
) {
    let (mut patch, taps) = (vec![zero; window.patch_len()], window.size[0] * window.size[1]);
    for (place, row) in places.zip(rows.chunks_exact_mut(patch.len())) {
        window.copy_patch(input, place, zero, &mut patch);
        if taps == 1 {
            row.iter_mut().zip(&patch).for_each(|(slot, &x)| *slot = x.into());
        }
        for (tap, pixel) in patch.chunks_exact(window.channels).enumerate().filter(|_| taps > 1) {
            row.chunks_exact_mut(taps).zip(pixel).for_each(|(slots, &x)| slots[tap] = x.into());
        }
        row.iter_mut().zip(mean).for_each(|(x, mean)| *x = (*x - zero.into()) * scale - mean);
    }
}
