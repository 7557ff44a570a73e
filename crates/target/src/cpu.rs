//! LiteRT's builtin kernels. Rank limits are those that older runtimes keep to as well.

use std::collections::HashMap;

use litesmith_ir::DType::{self, *};
use litesmith_ir::ops::{BatchToSpace, BinaryKind, Overwrite, ScatterNd, Segment, SpaceToBatch};
use litesmith_ir::{Graph, Op};

use crate::Kernel;

const FLOAT: &[DType] = &[F32];
const FLOAT_INT: &[DType] = &[F32, I32];
const NUMBERS: &[DType] = &[F32, I32, I64];
const VALUES: &[DType] = &[F32, I32, I64, Bool];
const MOVABLE: &[DType] = &[F32, I32, I64, Bool, I8, U8];
const WITH_STRINGS: &[DType] = &[F32, I32, I64, Bool, I8, U8, Str];
const ANY_RANK: usize = usize::MAX;

const INT8: bool = true;
const NO_INT8: bool = false;

/// Op names, plain element types, quantized int8, highest rank.
const TABLE: &[(&str, &[DType], bool, usize)] = &[
    ("floor ceil round sqrt rsqrt square exp log sin cos elu", FLOAT, NO_INT8, ANY_RANK),
    ("tanh logistic relu relu6 relu_n1_to_1 leaky_relu", FLOAT, INT8, ANY_RANK),
    ("hard_swish gelu gelu_tanh softmax log_softmax", FLOAT, INT8, ANY_RANK),
    ("l2_normalize", FLOAT, NO_INT8, 4),
    ("abs", FLOAT_INT, INT8, ANY_RANK),
    ("sign", FLOAT_INT, NO_INT8, ANY_RANK),
    ("neg", NUMBERS, NO_INT8, ANY_RANK),
    ("not", &[Bool], NO_INT8, ANY_RANK),
    ("cast", &[Bool, I8, I16, I32, I64, U8, U16, U32, F16, F32, F64], NO_INT8, ANY_RANK),
    ("bitcast custom", DType::ALL, NO_INT8, ANY_RANK),
    ("real imaginary magnitude", &[C64], NO_INT8, ANY_RANK),
    ("rfft2d atan2 suppress", FLOAT, NO_INT8, ANY_RANK),
    ("bit_xor shift_right", &[I8, I16, I32, U8, U16, U32], NO_INT8, 4),
    ("cumsum top_k unique scatter_nd", NUMBERS, NO_INT8, ANY_RANK),
    ("segment_sum segment_product segment_max segment_min", FLOAT_INT, NO_INT8, ANY_RANK),
    ("overwrite", VALUES, NO_INT8, ANY_RANK),
    ("reduce_over", VALUES, NO_INT8, ANY_RANK),
    ("nonzero", &[Bool], NO_INT8, ANY_RANK),
    ("index_of", &[Str], NO_INT8, ANY_RANK),
    ("random_uniform random_normal", &[I32, I64], NO_INT8, ANY_RANK),
    ("add sub mul", NUMBERS, INT8, 6),
    ("div", FLOAT_INT, NO_INT8, 5),
    ("maximum minimum", NUMBERS, INT8, 5),
    ("floor_div pow squared_difference", FLOAT_INT, NO_INT8, 4),
    ("floor_mod less less_equal greater greater_equal", NUMBERS, NO_INT8, 4),
    ("equal not_equal", &[F32, I32, I64, Bool, Str], NO_INT8, 4),
    ("prelu", FLOAT, INT8, 4),
    ("and or", &[Bool], NO_INT8, 4),
    ("select", MOVABLE, INT8, 5),
    ("conv depthwise transpose_conv max_pool average_pool resize_bilinear", FLOAT, INT8, 4),
    ("fully_connected", FLOAT, INT8, ANY_RANK),
    ("matmul", FLOAT, INT8, 5),
    ("resize_nearest", &[F32, I8, U8], INT8, 4),
    ("depth_to_space space_to_depth space_to_batch batch_to_space", NUMBERS, INT8, 4),
    ("sum mean reduce_max reduce_min", NUMBERS, INT8, ANY_RANK),
    ("product", NUMBERS, NO_INT8, ANY_RANK),
    ("any all", &[Bool], NO_INT8, ANY_RANK),
    ("arg_max arg_min", &[F32, I32, I8, U8], INT8, ANY_RANK),
    ("reshape expand_dims shape", DType::ALL, INT8, ANY_RANK),
    ("squeeze", DType::ALL, INT8, 8),
    ("transpose transpose_by", MOVABLE, INT8, 6),
    ("broadcast_to", MOVABLE, INT8, 8),
    ("concat", VALUES, INT8, ANY_RANK),
    ("tile gather gather_nd", WITH_STRINGS, INT8, ANY_RANK),
    ("slice extract", WITH_STRINGS, INT8, 5),
    ("pad mirror_pad", NUMBERS, INT8, 5),
    ("one_hot", VALUES, NO_INT8, ANY_RANK),
    ("range", NUMBERS, NO_INT8, 1),
    ("quantize dequantize", FLOAT, INT8, ANY_RANK),
    ("if while", DType::ALL, INT8, ANY_RANK),
];

pub(crate) fn kernels() -> HashMap<&'static str, Kernel> {
    let rows = TABLE.iter().flat_map(|&(names, types, int8, most_rank)| {
        names.split(' ').map(move |name| (name, Kernel { types, int8, most_rank }))
    });
    rows.collect()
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
        _ => None,
    }
}

#[cfg(test)]
#[test]
fn the_table_names_real_ops_once() {
    let names: Vec<&str> = TABLE.iter().flat_map(|row| row.0.split(' ')).collect();
    assert!(names.iter().all(|name| Op::all_names().contains(name)));
    assert_eq!(names.len(), kernels().len());
}
