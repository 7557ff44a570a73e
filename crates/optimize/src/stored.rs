//! Weights that are stored in fewer bits, or that a model was trained to be.

use std::sync::Arc;

use litesmith_ir::{Constant, Quantization};

use crate::prelude::*;

pub fn rules() -> Vec<Rule<'static>> {
    let mut rules = rules![move_stored_weights];
    rules.extend(rules![widen_bias].into_iter().map(Rule::also_quantized));
    rules
}

/// For a model that stays in floats.
pub fn rounding() -> Vec<Rule<'static>> {
    rules![round_trained_weights]
}

/// For a model that will be quantized.
pub fn keeping_grids() -> Vec<Rule<'static>> {
    rules![store_trained_weights]
}

/// fake_quantize(w)  =>  the rounded floats
fn round_trained_weights(r: &mut Rewriter, op: &FakeQuantize) -> Rewrite {
    r.floats(op.input)?;
    Ok(Op::from(op.clone()).decompose(r)?.ok_or(Miss::Absent)?[0])
}

/// fake_quantize(w)  =>  dequantize(the integers)
fn store_trained_weights(r: &mut Rewriter, op: &FakeQuantize) -> Rewrite {
    let rounded = round_trained_weights(r, op)?;
    let stored = r.floats(rounded)?.quantized(op.to.dtype, (*op.to.quantization).clone());
    dequantized(r, stored, (*op.to.quantization).clone())
}

fn dequantized(r: &mut Rewriter, stored: Constant, grid: Quantization) -> Rewrite {
    let input = r.quantized_literal(stored, Some(Arc::new(grid)));
    Ok(r.op(Dequantize { input })?)
}

/// The integers and the grid of a dequantized constant.
fn quantized_weights(r: &Rewriter, value: Value) -> Match<(Constant, Quantization)> {
    let Dequantize { input } = r.def(value)?;
    let found = r.constant(input).zip(r.type_of(input).quantization.as_deref());
    found.map(|(stored, grid)| (stored.clone(), grid.clone())).ok_or(Miss::Absent)
}

/// dequantize(32-bit integers)  =>  floats, which are no larger.
fn widen_bias(r: &mut Rewriter, op: &Dequantize) -> Rewrite {
    let floats = r.weight(r.results(r.root())[0]);
    pattern(r.dtype(op.input).width() >= DType::F32.width())?;
    Ok(r.literal(floats.ok_or(Miss::Absent)?))
}

/// transpose(dequantize(w))  =>  dequantize(w'), and likewise for reshapes and for casts.
fn move_stored_weights(r: &mut Rewriter, op: &Op) -> Rewrite {
    pattern(matches!(op, Op::Transpose(_) | Op::Reshape(_)) && r.is_weight(op.operands()[0]))?;
    let (weights, shape) = (op.operands()[0], r.result_type().extents().ok_or(Miss::Absent)?);
    if let Ok(Cast { input, to }) = r.def(weights) {
        let input = r.op(op.with_leading_operands(&[input]))?;
        return Ok(r.op(Cast { input, to })?);
    }
    let (stored, mut grid) = quantized_weights(r, weights)?;
    let moved = match op {
        Op::Transpose(Transpose { order, .. }) => {
            guard(grid.block.is_none(), "blocks lie along the last axis")?;
            grid.axis = grid.axis.and_then(|axis| order.iter().position(|&from| from == axis));
            stored.transposed(order)
        }
        _ => {
            grid = reshaped_grid(grid, stored.shape(), &shape)
                .ok_or(Miss::Guard("the scales would not lie along one axis"))?;
            stored.reshaped(&shape)
        }
    };
    dequantized(r, moved, grid)
}

fn reshaped_grid(grid: Quantization, from: &[usize], to: &[usize]) -> Option<Quantization> {
    if grid.axis.is_none() {
        return grid
            .block
            .is_none_or(|block| to.last().is_some_and(|row| row % block == 0))
            .then_some(grid);
    }
    // The channels may have been merged with neighbouring axes, along which they repeat.
    let (run, count) = (grid.run(from), grid.scales.len());
    let run_of = |axis: usize| to[axis + 1..].iter().product::<usize>();
    let holds = |&axis: &usize| {
        run.is_multiple_of(run_of(axis)) && (to[axis] * run_of(axis)).is_multiple_of(count * run)
    };
    let axis = (0..to.len()).find(holds)?;
    let channels = (0..to[axis]).map(|index| index * run_of(axis) / run % count);
    let (scales, zero_points) = channels.map(|at| (grid.scales[at], grid.zero_points[at])).unzip();
    Some(Quantization { scales, zero_points, axis: Some(axis), ..grid })
}

/// Dequantized weights times a factor for each index of `axis`, with the same integers but for
/// their signs.
pub(crate) fn scaled(r: &mut Rewriter, weights: Value, axis: usize, factors: &[f32]) -> Rewrite {
    let (stored, grid) = quantized_weights(r, weights)?;
    let symmetric = stored.dtype() == DType::I8 && grid.zero_points.iter().all(|&zero| zero == 0);
    let along_axis = grid.block.is_none() && grid.axis.is_none_or(|own| own == axis);
    guard(symmetric && along_axis, "the weights have another kind of grid")?;
    let count = grid.scales.len().max(factors.len());
    let product =
        |at: usize| grid.scales[at % grid.scales.len()] * factors[at % factors.len()].abs();
    let scales: Vec<f32> = (0..count).map(product).collect();
    guard(scales.iter().all(|scale| scale.is_normal()), "a scale would vanish")?;

    let signs: Vec<f32> = factors.iter().map(|factor| factor.signum()).collect();
    let flipped = stored.widened().scaled(axis, &signs);
    let (_, highest) = grid.stored_range(DType::I8);
    guard(flipped.extremes(None)[0].max <= highest as f32, "a weight has no negative")?;
    let stored = flipped.quantized(DType::I8, Quantization::per_tensor(1.0, 0));
    dequantized(
        r,
        stored,
        Quantization { bits: grid.bits, ..Quantization::symmetric(scales, axis) },
    )
}
