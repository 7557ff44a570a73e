//! Quantized ops that a device refuses.

use litesmith_ir::ops::*;
use litesmith_ir::rewrite::{Match, Miss, Rewrite, Rewriter, pattern};
use litesmith_ir::{DType, Quantization, Type, Value, Values};

use crate::device::Device;

/// An operand as floats, if it is quantized.
fn dequantized(r: &mut Rewriter, input: Value) -> Rewrite {
    Ok(match r.weight(input) {
        _ if !r.type_of(input).is_quantized() => input,
        // A bias is no larger in floats.
        Some(floats) if r.dtype(input).width() >= DType::F32.width() => r.literal(floats),
        _ => r.op(Dequantize { input })?,
    })
}

/// The root's `op` on `operands` as floats, with its results rounded to their grids.
pub(crate) fn between_roundings(r: &mut Rewriter, op: &Op, mut operands: Values) -> Match<Values> {
    let results = Vec::from_iter(r.results(r.root()).iter().map(|&v| r.type_of(v).clone()));
    for operand in &mut operands {
        *operand = dequantized(r, *operand)?;
    }
    let reals = r.op_with_results(op.with_leading_operands(&operands))?;
    let round = |(input, ty): (Value, Type)| match ty.quantization {
        Some(quantization) => {
            Ok(r.op(Quantize { input, to: Grid { dtype: ty.dtype, quantization } })?)
        }
        None => Ok(input),
    };
    reals.into_iter().zip(results).map(round).collect()
}

/// Whether the op can be rebuilt on other shapes without stating the grid of its result.
pub(super) fn survives_reshaping(r: &Rewriter, op: &Op) -> bool {
    let touched = op.operands().into_iter().chain(r.results(r.root()).iter().copied());
    let grids = Vec::from_iter(touched.filter_map(|value| r.type_of(value).quantization.as_ref()));
    let passes_on = op.only_moves() && grids.iter().all(|grid| *grid == grids[0]);
    let converts = matches!(op.tag(), Tag::Quantize | Tag::Dequantize);
    grids.is_empty() || (passes_on || converts) && grids.iter().all(|grid| grid.is_per_tensor())
}

impl Device {
    /// A quantized op that has no kernel computes in floats, between conversions.
    pub(super) fn compute_in_floats(&self, r: &mut Rewriter, op: &Op) -> Match<Values> {
        use Tag::*;
        let operands = op.operands();
        pattern(operands.iter().any(|&operand| r.type_of(operand).is_quantized()))?;
        pattern(!matches!(op.tag(), Quantize | Dequantize | Kept | Custom | Call | If | While))?;
        self.refuses(r)?;
        pattern(self.computes_floats())?;
        between_roundings(r, op, operands)
    }

    /// An operator of the source file that the device lacks becomes the ops that it stands for.
    pub(super) fn take_apart(&self, r: &mut Rewriter, op: &Kept) -> Match<Values> {
        self.refuses(r)?;
        Op::from(op.clone()).decompose(r)?.ok_or(Miss::Absent)
    }

    /// Weights that no layer takes with their blocks are dequantized with each block as a channel.
    pub(super) fn blocks_to_rows(&self, r: &mut Rewriter, op: &Dequantize) -> Rewrite {
        let grid = r.type_of(op.input).quantization.as_deref().ok_or(Miss::Absent)?;
        let (block, weights) = grid.block.zip(r.constant(op.input)).ok_or(Miss::Absent)?;
        self.refuses(r)?;
        let rows = weights.reshaped(&[weights.len() / block, block]);
        let grid = Quantization { axis: Some(0), block: None, ..grid.clone() };
        let input = r.quantized_literal(rows, Some(grid.into()));
        let reals = r.op(Dequantize { input })?;
        Ok(r.reshape_like(reals, op.input)?)
    }
}
