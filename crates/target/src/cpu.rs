//! LiteRT's builtin kernels: what `devices/cpu.toml` cannot say of them.

use std::sync::LazyLock;

use litesmith_ir::DType::*;
use litesmith_ir::ops::*;
use litesmith_ir::{Graph, Quantization};

use crate::device::Device;

pub(crate) static DEVICE: LazyLock<Device> = LazyLock::new(|| {
    let text = concat!(include_str!("../devices/cpu.toml"), include_str!("../devices/cpu-costs.toml"));
    Device { refused_form, ..Device::built_in(text) }
});

/// Which weights go with which input, in a layer.
fn refused_weights(graph: &Graph, op: &Op, weights: Weights) -> Option<&'static str> {
    let [input, filter, bias] =
        [weights.input, weights.filter, weights.bias].map(|value| graph.type_of(value));
    let Some(grid) = filter.quantization.as_deref() else {
        let mixed = input.is_quantized() || bias.is_quantized();
        return mixed.then_some("with a float filter among quantized operands");
    };
    let (dense, bits) = (matches!(op, Op::FullyConnected(_)), grid.bits.unwrap_or(8));
    let types_fit = match (input.dtype, filter.dtype, bias.dtype) {
        (F32, I8, F32) => !matches!(op, Op::TransposeConv(_)),
        (I8, I8, I32) | (I16, I8, I64) => true,
        (I16, I8, I32) => !matches!(op, Op::Depthwise(_)),
        (U8, U8, I32) => grid.is_per_tensor() && bits == 8,
        _ => false,
    };
    let bits_fit = match op {
        Op::FullyConnected(_) => matches!(bits, 2 | 4 | 8),
        Op::TransposeConv(_) => bits == 8,
        // On 16-bit inputs, the kernel takes int4 without complaint and computes nonsense.
        Op::Depthwise(_) if input.dtype != I8 => bits == 8,
        _ => matches!(bits, 4 | 8),
    };
    match () {
        () if !types_fit || !bits_fit => Some("with this mix of element types"),
        () if grid.axis.is_some_and(|axis| axis != weights.output_axis) => {
            Some("with scales that are not per output channel")
        }
        () if grid.block.is_some() && !(dense && input.dtype == F32 && bits == 4) => {
            Some("with block-wise weights, except int4 ones on float inputs")
        }
        () if filter.dtype == I8 && !is_symmetric(grid) => Some("with zero points in its filter"),
        () => None,
    }
}

/// Blocks have no zero points in a file, which the writer checks once.
fn is_symmetric(grid: &Quantization) -> bool {
    grid.block.is_some() || grid.zero_points.iter().all(|&zero| zero == 0)
}

/// Besides layers, only the ops that turn weights into floats take more than one plain grid.
fn refused_grids(graph: &Graph, op: &Op) -> Option<&'static str> {
    if let Some(weights) = op.weights() {
        return refused_weights(graph, op, weights);
    }
    let grid = |value| graph.type_of(value).quantization.as_deref();
    let plain = |value| grid(value).is_none_or(|grid| grid.is_per_tensor() && grid.bits.is_none());
    let fits = match *op {
        Op::Kept(_) | Op::If(_) | Op::While(_) => true,
        Op::Dequantize(ref op) => grid(op.input)?.block.is_none(),
        Op::Gather(ref op) => {
            let (table, grid) = (graph.type_of(op.input), grid(op.input)?);
            let per_byte = 8 / usize::from(grid.bits.unwrap_or(8));
            let whole_bytes = table.channels().size().is_some_and(|row| row % per_byte == 0);
            match grid.block {
                _ if grid.is_per_tensor() => grid.bits.is_none(),
                Some(block) => table.rank() == 2 && per_byte > 1 && block % per_byte == 0,
                None => table.dtype == I8 && whole_bytes && is_symmetric(grid),
            }
        }
        Op::MatMul(MatMul { lhs, rhs, transpose_rhs, .. }) if grid(lhs).is_none() => {
            let (grid, columns) = (grid(rhs)?, graph.rank(rhs) - 1 - usize::from(transpose_rhs));
            let by_columns = grid.block.is_none() && grid.axis.is_none_or(|axis| axis == columns);
            graph.dtype(rhs) == I8 && grid.bits.is_none() && by_columns && is_symmetric(grid)
        }
        Op::MatMul(MatMul { lhs, rhs, .. }) => {
            graph.dtype(lhs) == graph.dtype(rhs) && plain(lhs) && plain(rhs)
        }
        _ => op.operands().into_iter().all(plain),
    };
    (!fits).then_some("with operands that are quantized in this way")
}

fn refused_form(graph: &Graph, op: &Op) -> Option<&'static str> {
    match op {
        // The builtin kernel could, but many times slower than XNNPACK runs the plain form.
        Op::MatMul(op) if op.transpose_lhs => Some("with a transposed left operand"),
        Op::SpaceToBatch(SpaceToBatch { input, block, .. })
        | Op::BatchToSpace(BatchToSpace { input, block, .. })
            if block.is_empty() || graph.rank(*input) != block.len() + 2 =>
        {
            Some("unless exactly one axis follows the blocks")
        }
        Op::Binary(op)
            if op.kind == BinaryKind::Atan2 && graph.shape(op.lhs) != graph.shape(op.rhs) =>
        {
            Some("that broadcasts")
        }
        Op::Binary(op)
            if op.kind == BinaryKind::Prelu && !graph.type_of(op.rhs).broadcasts_into(graph.type_of(op.lhs)) =>
        {
            Some("whose slopes widen the shape")
        }
        Op::Gather(op) if graph.dtype(op.input) == Str && graph.rank(op.input) > 1 => {
            Some("on a matrix of strings")
        }
        Op::Overwrite(Overwrite { begin: positions, .. })
        | Op::ScatterNd(ScatterNd { indices: positions, .. })
        | Op::Segment(Segment { ids: positions, .. })
            if graph.dtype(*positions) != I32 =>
        {
            Some("with 64-bit positions")
        }
        _ => refused_grids(graph, op),
    }
}
