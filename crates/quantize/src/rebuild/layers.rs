//! Convolutions and fully connected layers, in every mode.

use std::sync::Arc;

use litesmith_ir::ops::*;
use litesmith_ir::{
    Builder, Constant, DType, Graph, Node, Quantization, Result, SMALLEST_NARROW_WEIGHTS, Value,
    error,
};
use litesmith_kernels::quantize::nearest;
use rayon::prelude::*;

use super::scales::{BLOCK, Format};
use super::{Rebuild, Scales, grid, in_floats, onto};
use crate::fitting::Moments;
use crate::recipe::{Choice, Granularity};
use crate::{Effort, Quantize, grids};

/// A filter with its outputs first, and then its channels before its taps.
fn row_order(rank: usize, output_axis: usize) -> &'static [usize] {
    match (rank, output_axis) {
        (2, _) => &[0, 1],
        (_, 0) => &[0, 3, 1, 2],
        _ => &[3, 0, 1, 2],
    }
}

/// The scales that a filter was trained with, if int8 kernels can take them as they are.
pub(crate) fn trained_scales(graph: &Graph, weights: &Weights) -> Option<Vec<f32>> {
    let Op::Dequantize(Dequantize { input }) = *graph.op_of(graph.producer(weights.filter)?) else {
        return None;
    };
    let (trained, filter) =
        (graph.type_of(input).quantization.as_ref()?, graph.weight(weights.filter)?);
    (trained.block.is_none() && trained.axis.is_none_or(|axis| axis == weights.output_axis))
        .then_some(())?;
    let ranges = filter.extremes(trained.axis);
    ranges
        .iter()
        .zip(&trained.scales)
        .all(|(range, scale)| range.magnitude() < 127.5 * scale)
        .then(|| trained.scales.clone())
}

/// A filter on its way to integers.
pub(super) struct Rounding {
    filter: Constant,
    axis: usize,
    /// The filter as a matrix, refitted if there are moments.
    matrix: Constant,
    moments: Option<Arc<Moments>>,
    pub scales: Scales,
}

impl Rounding {
    pub fn new(
        filter: Constant,
        axis: usize,
        format: Format,
        effort: Effort,
        moments: Option<Arc<Moments>>,
    ) -> Option<Self> {
        let mut matrix = filter.clone();
        // Without moments only the rows matter, and reading them in place is quicker.
        if moments.is_some() || axis != 0 {
            matrix = matrix.transposed(row_order(filter.shape().len(), axis));
        }
        if let Some(moments) = &moments {
            let mut values = matrix.to_tensor();
            moments.refit(values.values_mut());
            matrix = values.into();
        }
        let scales = Scales::new(&matrix, format, effort != Effort::Fast, moments.as_deref())?;
        Some(Self { filter, axis, matrix, moments, scales })
    }

    /// The integers and their grid. With moments, the bias takes up the mean of the error.
    pub fn finish(
        self,
        bias: &mut [f32],
        has_positive_input: bool,
    ) -> (Constant, Arc<Quantization>) {
        let Self { filter, axis, matrix, moments, scales } = self;
        let order = row_order(filter.shape().len(), axis);
        let stored = match &moments {
            Some(moments) => {
                let stored = moments.round(matrix.to_tensor().values(), &scales);
                let reals: Vec<f32> = stored
                    .iter()
                    .enumerate()
                    .map(|(index, &level)| f32::from(level) * scales.step(index))
                    .collect();
                moments.correct_bias(bias, filter.transposed(order).to_tensor().values(), &reals);
                Some(stored)
            }
            None => has_positive_input.then(|| round_evenly(&matrix, &scales)),
        };
        let grid = Arc::new(scales.into_grid(axis));
        let stored = match stored.map(|stored| Constant::new(matrix.shape(), &stored)) {
            Some(stored) if moments.is_some() || axis != 0 => {
                stored.transposed(&litesmith_ir::compose::inverse(order))
            }
            Some(stored) => stored,
            None => filter.quantized(DType::I8, grid.clone()),
        };
        (stored, grid)
    }
}

/// Rounds so that each row's errors sum to almost nothing. All that is known without data is that
/// the input has a mean above zero, and this keeps that mean out of the error.
fn round_evenly(matrix: &Constant, scales: &Scales) -> Vec<i8> {
    // Each weight waits for the one before it in its row, so several rows go side by side.
    const ROWS: usize = 16;
    let (values, depth, [lowest, highest]) =
        (matrix.to_tensor(), matrix.len() / matrix.shape()[0], scales.levels());
    let mut levels = vec![0; matrix.len()];
    let groups =
        levels.par_chunks_mut(ROWS * depth).zip(values.values::<f32>().par_chunks(ROWS * depth));
    groups.enumerate().for_each(|(group, (levels, weights))| {
        let (count, [mut owed, mut steps, mut column]) =
            (weights.len() / depth, [[0.0; ROWS], [1.0; ROWS], [0.0; ROWS]]);
        for at in 0..depth {
            if at % BLOCK == 0 {
                scales.of_column(group * ROWS, at, depth, &mut steps[..count]);
            }
            (0..count).for_each(|row| column[row] = weights[row * depth + at]);
            let rounded: [f32; ROWS] = std::array::from_fn(|row| {
                let share = owed[row] / (depth - at + 1) as f32;
                let level = nearest((column[row] + share) / steps[row], lowest, highest);
                owed[row] += column[row] - level * steps[row];
                level
            });
            (0..count).for_each(|row| levels[row * depth + at] = rounded[row] as i8);
        }
    });
    levels
}

/// How a mode stores a matrix of this depth. Only a `dense` one has a kernel for int4.
pub(super) fn format(choice: Choice, depth: usize, dense: bool) -> Format {
    let fits = dense
        && depth.is_multiple_of(if choice.granularity == Granularity::Block { BLOCK } else { 2 });
    match choice.granularity {
        Granularity::Channel | Granularity::Block
            if choice.mode == Quantize::WeightInt4 && fits =>
        {
            Format { bits: 4, granularity: choice.granularity }
        }
        Granularity::Block => Format { bits: 8, granularity: Granularity::Channel },
        granularity => Format { bits: 8, granularity },
    }
}

impl Rebuild<'_> {
    /// Of a layer that is alone in using its filter, so that it may choose the integers.
    fn moments(&mut self, b: &Builder, node: Node, input: Value) -> Result<Option<Arc<Moments>>> {
        let filter = self.plan.graph.op_of(node).weights().expect("a layer has weights").filter;
        match &mut self.fitter {
            Some(fitter) if self.plan.graph.use_count(filter) == 1 => {
                fitter.moments(node, b, input)
            }
            _ => Ok(None),
        }
    }

    /// Whether rounding without data should assume that the layer's input has a mean above zero.
    fn has_positive_input(&self, node: Node) -> bool {
        let (graph, op) = (self.plan.graph, self.plan.graph.op_of(node));
        let is_image =
            matches!(op, Op::Conv(_) | Op::Depthwise(_)) && graph.use_count(op.operands()[1]) == 1;
        is_image && self.plan.settings.effort != Effort::Fast
    }

    pub(super) fn integer_layer(
        &mut self,
        b: &mut Builder,
        node: Node,
        op: &Op,
        dtype: DType,
        choice: Choice,
    ) -> Result<Value> {
        let (graph, new) = (self.plan.graph, op.weights().expect("a layer has weights"));
        let old = graph.op_of(node).weights().expect("a layer has weights");
        let given = self.grid(b, old.input, new.input, dtype);
        let input = onto(b, new.input, given.clone())?;
        let [filter, bias] = [old.filter, old.bias]
            .map(|weight| graph.weight(weight).expect("the plan requires constant weights"));
        let (mut bias, format) = (bias.to_f32s(), format(choice, 0, false));
        let is_shared = self.shared.filters.contains(&filter);
        let (mut rounding, evenly) = match trained_scales(graph, &old) {
            Some(steps) => {
                let scales = Scales::given(
                    steps,
                    &filter,
                    Format { bits: 8, granularity: Granularity::Channel },
                );
                (
                    Rounding {
                        matrix: filter.clone(),
                        filter,
                        axis: old.output_axis,
                        moments: None,
                        scales,
                    },
                    false,
                )
            }
            None => {
                let moments = if is_shared { None } else { self.moments(b, node, input)? };
                let rounding = Rounding::new(
                    filter,
                    old.output_axis,
                    format,
                    self.plan.settings.effort,
                    moments,
                );
                (
                    rounding
                        .ok_or_else(|| error!("the layer has a weight that is infinite or NaN"))?,
                    self.has_positive_input(node),
                )
            }
        };
        let (step, wanted) =
            (given.quantization.scale(), self.wanted(graph.results(node)[0], dtype));
        let is_narrow = dtype == DType::I16 && self.plan.settings.quirks.narrow_bias;
        let bias_type = if dtype == DType::I16 && !is_narrow { DType::I64 } else { DType::I32 };
        if is_narrow {
            grids::bound_sums(&mut rounding.scales.steps, &rounding.matrix.to_f32s(), bias.len());
        }
        let result = grids::fit_layer(
            step,
            bias_type,
            &mut rounding.scales.steps,
            &bias,
            (*wanted.quantization).clone(),
        );
        let (stored, filter_grid) = rounding.finish(&mut bias, evenly);
        let bias_grid = Quantization::symmetric(
            filter_grid.scales.iter().map(|scale| scale * step).collect(),
            0,
        );
        let (filter, bias) = (
            b.quantized_literal(stored, Some(filter_grid)),
            b.literal(Constant::new(&[bias.len()], &bias)),
        );
        let bias = onto(b, bias, grid(bias_type, bias_grid))?;
        Ok(b.op_as(
            op.with_leading_operands(&[input, filter, bias]),
            &self.declared(node, Some(grid(dtype, result))),
        )?[0])
    }

    /// A layer on floats with integer weights. None if its mode leaves them as they are.
    pub(super) fn float_layer(
        &mut self,
        b: &mut Builder,
        node: Node,
        op: &Op,
        choice: Choice,
    ) -> Result<Option<Value>> {
        let rounds = !matches!(choice.mode, Quantize::None | Quantize::Float16)
            && !self.plan.settings.only_trained;
        let Some(weights) = op.weights().filter(|weights| {
            rounds
                && self.plan.graph.dtype(self.plan.graph.op_of(node).operands()[0]) == DType::F32
                && b.dtype(weights.filter) == DType::F32
        }) else {
            return Ok(None);
        };
        let filter =
            b.weight(weights.filter).filter(|filter| filter.len() >= SMALLEST_NARROW_WEIGHTS);
        let Some((mut filter, bias)) = filter.zip(b.constant(weights.bias)) else {
            return Ok(None);
        };
        let (mut bias, input) = (bias.to_f32s(), in_floats(b, weights.input)?);
        let depth = filter.len() / bias.len();
        let dense = match *op {
            Op::Conv(Conv { stride: [1, 1], .. }) => {
                filter.shape()[3] == depth && b.type_of(input).channels().is(depth as i64)
            }
            _ => matches!(op, Op::FullyConnected(_)),
        };
        let (format, mut op) = (format(choice, depth, dense), op.clone());
        if let (Op::Conv(Conv { activation, .. }), 4) = (&op, format.bits) {
            filter = filter.reshaped(&[bias.len(), depth]);
            op = FullyConnected {
                input,
                filter: weights.filter,
                bias: weights.bias,
                activation: *activation,
            }
            .into();
        }
        let (stored, grid) = match self.shared.rounded.get(&(filter.clone(), choice)).cloned() {
            Some((stored, grid)) => {
                // A tied table was rounded for its lookup, before this layer's input was known.
                let moments = self
                    .fitter
                    .as_mut()
                    .map(|fitter| fitter.moments(node, b, input))
                    .transpose()?
                    .flatten();
                if let Some(moments) = moments.filter(|_| filter.shape().len() == 2) {
                    moments.correct_bias(
                        &mut bias,
                        filter.to_tensor().values(),
                        stored.dequantized(&grid).to_tensor().values(),
                    );
                }
                (stored, grid)
            }
            None => {
                let moments = self.moments(b, node, input)?;
                let rounding = Rounding::new(
                    filter.clone(),
                    weights.output_axis,
                    format,
                    self.plan.settings.effort,
                    moments,
                );
                let Some(rounding) = rounding else { return Ok(None) };
                let rounded = rounding.finish(&mut bias, self.has_positive_input(node));
                self.shared.rounded.insert((filter, choice), rounded.clone());
                rounded
            }
        };
        let mut filter = b.quantized_literal(stored, Some(grid));
        // The other layers have no kernel that is quicker on integers.
        if choice.mode == Quantize::WeightInt8 || !matches!(op, Op::Conv(_) | Op::FullyConnected(_))
        {
            filter = in_floats(b, filter)?;
        }
        let bias = b.literal(Constant::new(&[bias.len()], &bias));
        Ok(Some(
            b.op_as(op.with_leading_operands(&[input, filter, bias]), &self.declared(node, None))?
                [0],
        ))
    }
}
