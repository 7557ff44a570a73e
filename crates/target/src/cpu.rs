//! LiteRT's builtin kernels. Rank limits are those that older runtimes keep to as well.

use litesmith_ir::DType::{self, *};
use litesmith_ir::ops::{
    BatchToSpace, BinaryKind, MatMul, Overwrite, ScatterNd, Segment, SpaceToBatch, Weights,
};
use litesmith_ir::{Graph, Op, Quantization};

use crate::Table;

const FLOAT: &[DType] = &[F32];
const FLOAT_INT: &[DType] = &[F32, I32];
const NUMBERS: &[DType] = &[F32, I32, I64];
const VALUES: &[DType] = &[F32, I32, I64, Bool];
const MOVABLE: &[DType] = &[F32, I32, I64, Bool, I8, U8];
const WITH_STRINGS: &[DType] = &[F32, I32, I64, Bool, I8, U8, Str];
const ANY_RANK: usize = usize::MAX;

const NO_GRID: &[DType] = &[];
const BYTES: &[DType] = &[I8, U8];
const SIGNED: &[DType] = &[I8, I16];
const ANY_GRID: &[DType] = &[I8, U8, I16];

pub(crate) const TABLE: Table = &[
    ("floor ceil round square sin cos elu", FLOAT, NO_GRID, ANY_RANK),
    ("sqrt rsqrt exp log", FLOAT, SIGNED, ANY_RANK),
    ("tanh logistic relu relu6 leaky_relu softmax", FLOAT, ANY_GRID, ANY_RANK),
    ("relu_n1_to_1 hard_swish gelu gelu_tanh log_softmax", FLOAT, BYTES, ANY_RANK),
    ("l2_normalize prelu", FLOAT, BYTES, 4),
    ("abs", FLOAT_INT, SIGNED, ANY_RANK),
    ("sign", FLOAT_INT, NO_GRID, ANY_RANK),
    ("neg", NUMBERS, NO_GRID, ANY_RANK),
    ("not", &[Bool], NO_GRID, ANY_RANK),
    ("cast", &[Bool, I8, I16, I32, I64, U8, U16, U32, F16, F32, F64], NO_GRID, ANY_RANK),
    ("bitcast custom", DType::ALL, NO_GRID, ANY_RANK),
    ("real imaginary magnitude", &[C64], NO_GRID, ANY_RANK),
    ("rfft2d atan2 suppress", FLOAT, NO_GRID, ANY_RANK),
    ("bit_xor shift_right", &[I8, I16, I32, U8, U16, U32], NO_GRID, 4),
    ("cumsum unique scatter_nd", NUMBERS, NO_GRID, ANY_RANK),
    ("top_k", NUMBERS, ANY_GRID, ANY_RANK),
    ("segment_sum segment_product segment_max segment_min", FLOAT_INT, NO_GRID, ANY_RANK),
    ("overwrite", VALUES, SIGNED, ANY_RANK),
    ("reduce_over", VALUES, NO_GRID, ANY_RANK),
    ("nonzero", &[Bool], NO_GRID, ANY_RANK),
    ("index_of", &[Str], NO_GRID, ANY_RANK),
    ("random_uniform random_normal", &[I32, I64], NO_GRID, ANY_RANK),
    ("add sub mul", NUMBERS, ANY_GRID, 6),
    ("div", FLOAT_INT, ANY_GRID, 5),
    ("maximum minimum", NUMBERS, ANY_GRID, 5),
    ("floor_div pow", FLOAT_INT, NO_GRID, 4),
    ("squared_difference", FLOAT_INT, &[I8], 4),
    ("floor_mod", NUMBERS, NO_GRID, 4),
    ("less less_equal greater greater_equal", NUMBERS, BYTES, 4),
    ("equal not_equal", &[F32, I32, I64, Bool, Str], BYTES, 4),
    ("and or", &[Bool], NO_GRID, 4),
    ("select", MOVABLE, ANY_GRID, 5),
    ("conv depthwise transpose_conv max_pool average_pool resize_bilinear", FLOAT, ANY_GRID, 4),
    ("fully_connected", FLOAT, ANY_GRID, ANY_RANK),
    ("matmul", FLOAT, SIGNED, 5),
    ("resize_nearest", &[F32, I8, U8], ANY_GRID, 4),
    ("depth_to_space space_to_depth", NUMBERS, BYTES, 4),
    ("space_to_batch batch_to_space", NUMBERS, ANY_GRID, 4),
    ("sum mean reduce_max reduce_min", NUMBERS, ANY_GRID, ANY_RANK),
    ("product", NUMBERS, SIGNED, ANY_RANK),
    ("any all", &[Bool], NO_GRID, ANY_RANK),
    ("arg_max arg_min", &[F32, I32, I8, U8], BYTES, ANY_RANK),
    ("reshape expand_dims shape", DType::ALL, ANY_GRID, ANY_RANK),
    ("squeeze", DType::ALL, ANY_GRID, 8),
    ("transpose transpose_by", MOVABLE, ANY_GRID, 6),
    ("broadcast_to", MOVABLE, ANY_GRID, 8),
    ("concat", VALUES, ANY_GRID, ANY_RANK),
    ("tile", WITH_STRINGS, BYTES, ANY_RANK),
    ("gather gather_nd", WITH_STRINGS, ANY_GRID, ANY_RANK),
    ("slice extract", WITH_STRINGS, ANY_GRID, 5),
    ("pad mirror_pad", NUMBERS, ANY_GRID, 5),
    ("one_hot", VALUES, NO_GRID, ANY_RANK),
    ("range", NUMBERS, NO_GRID, 1),
    ("quantize dequantize", FLOAT, ANY_GRID, ANY_RANK),
    ("if while kept", DType::ALL, DType::ALL, ANY_RANK),
];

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

/// What the table cannot say.
pub(crate) fn refused_form(graph: &Graph, op: &Op) -> Option<&'static str> {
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

#[cfg(test)]
#[test]
fn the_table_names_real_ops_once() {
    let names: Vec<&str> = TABLE.iter().flat_map(|row| row.0.split(' ')).collect();
    assert!(names.iter().all(|name| Op::all_names().contains(name)));
    assert_eq!(names.len(), crate::Target::cpu().kernels.len());
}
