//! Convolutions and fully connected layers that multiply 8-bit integers.

use litesmith_ir::ops::Sliding;
use litesmith_ir::{DType, Graph, Machine, Node, Op, Quantization, Result, Tensor, Type, ensure};
use litesmith_kernels::gemm::Epilogue;
use litesmith_kernels::reduce::Extremes;
use litesmith_kernels::{Clamp, elementwise, integer};

/// Results are made this many at a time, to stay in cache until they are rounded.
const BAND: usize = 64 * 1024;

pub(crate) struct IntegerLayer {
    filter: integer::Filter,
    bias: Vec<f32>,
    clamp: Clamp,
    channels: usize,
    sliding: Option<Sliding>,
    input: Type,
    result: Type,
}

impl IntegerLayer {
    /// `None` for the forms that are simulated in floats.
    pub fn new(graph: &Graph, node: Node) -> Option<Self> {
        let op = graph.op_of(node);
        let weights = op.weights().filter(|_| matches!(op, Op::Conv(_) | Op::FullyConnected(_)))?;
        let (filter, input) = (graph.constant(weights.filter)?, graph.type_of(weights.input));
        let (grid, shape) = (graph.type_of(weights.filter).quantization.as_ref()?, filter.shape());
        let channels = shape[shape.len() - 1];
        let fits = filter.dtype() == DType::I8
            && grid.zero_points.iter().all(|&zero| zero == 0)
            && (grid.block, grid.axis.unwrap_or(0)) == (None, 0)
            && input.channels().is(channels as i64)
            && input.quantization.as_ref().is_none_or(|grid| grid.is_per_tensor())
            && matches!(input.dtype, DType::I8 | DType::F32);
        let scales = fits.then(|| grid.scales.iter().copied().cycle().take(shape[0]).collect())?;
        Some(Self {
            bias: graph.weight(weights.bias)?.to_f32s(),
            filter: integer::Filter::new(filter.to_tensor().values(), scales)?,
            clamp: op.activation()?.clamp(),
            channels,
            sliding: op.sliding(graph),
            input: input.clone(),
            result: graph.type_of(graph.results(node)[0]).clone(),
        })
    }

    pub fn run(&self, input: &Tensor, machine: &mut Machine) -> Result<Tensor> {
        let (outputs, mut shape) = (self.bias.len(), input.shape().to_vec());
        *shape.last_mut().expect("not a scalar") = outputs;
        if let Some(sliding) = self.sliding {
            let given = Type::fixed(input.dtype(), input.shape());
            let sizes = given.with_shape(sliding.output_shape(&given, outputs.into())?).extents();
            shape = sizes.expect("fixed sizes give fixed sizes").to_vec();
        }
        ensure!(
            input.shape().last() == Some(&self.channels),
            "the input has other channels than the filter"
        );
        let mut out = Tensor::allocate(&mut machine.pool, self.result.dtype, &shape);
        if out.is_empty() {
            return Ok(out);
        }
        let window = self.sliding.map(|sliding| sliding.window(input.shape(), &shape));
        let (rows, depth) =
            (out.len() / outputs, window.as_ref().map_or(self.channels, |w| w.patch_len()));
        let (bytes, grids) = self.unsigned(input, machine);
        let (rows_per_grid, band) = (rows / grids.len(), (BAND / outputs).max(64));
        let (Machine { cpu, pool }, epilogue) =
            (machine, Epilogue { bias: Some(&self.bias), clamp: self.clamp });
        let mut patches = pool.take(band.min(rows) * depth);
        for first in (0..rows).step_by(band) {
            let (count, grid) =
                (band.min(rows - first), |row: usize| grids[(first + row) / rows_per_grid]);
            let lhs = match window.as_ref().filter(|window| !window.is_pointwise()) {
                Some(window) => {
                    let patches = &mut patches.as_mut_slice()[..count * depth];
                    for (row, patch) in patches.chunks_exact_mut(depth).enumerate() {
                        window.copy_patch(bytes.bytes(), first + row, grid(row).1 as u8, patch);
                    }
                    &*patches
                }
                None => &bytes.bytes()[first * depth..][..count * depth],
            };
            let mut reals = Tensor::allocate(pool, DType::F32, &[count * outputs]);
            self.filter.multiply(*cpu, pool, (lhs, grid), epilogue, reals.values_mut());
            if let Some(grid) = &self.result.quantization {
                let mut rounded = Tensor::allocate(pool, self.result.dtype, reals.shape());
                grid.quantize_into(reals.values(), first * outputs, &shape, &mut rounded);
                std::mem::replace(&mut reals, rounded).recycle(pool);
            }
            let start = first * outputs * self.result.dtype.width();
            out.bytes_mut()[start..][..reals.bytes().len()].copy_from_slice(reals.bytes());
            reals.recycle(pool);
        }
        pool.give(patches);
        bytes.recycle(pool);
        Ok(out)
    }

    /// The input as unsigned bytes, with the scale and zero point of each of its equal parts. Floats
    /// get a grid for each row or image, as they do in LiteRT.
    fn unsigned(&self, input: &Tensor, machine: &mut Machine) -> (Tensor, Vec<(f32, i32)>) {
        let mut bytes = Tensor::allocate(&mut machine.pool, DType::U8, input.shape());
        if let Some(grid) = &self.input.quantization {
            elementwise::map(machine.cpu, input.bytes(), bytes.bytes_mut(), |byte| byte ^ 0x80);
            return (bytes, vec![(grid.scale(), grid.zero_points[0] + 128)]);
        }
        let part =
            if self.sliding.is_some() { input.len() / input.shape()[0] } else { self.channels };
        let fit = |values: &[f32]| {
            let Extremes { min, max, .. } = Extremes::of(machine.cpu, values);
            let scale = ((max.max(0.0) - min.min(0.0)) / 255.0).max(f32::MIN_POSITIVE);
            (scale, (-min.min(0.0) / scale).round() as i32)
        };
        let grids: Vec<(f32, i32)> = input.values().chunks(part.max(1)).map(fit).collect();
        let (scales, zero_points) = grids.iter().copied().unzip();
        let by_part =
            Quantization { scales, zero_points, axis: Some(0), ..Quantization::default() };
        by_part.quantize_into(input.values(), 0, &[grids.len(), part], &mut bytes);
        (bytes, grids)
    }
}
