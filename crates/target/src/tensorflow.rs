//! TensorFlow's CPU kernels: those that work both with oneDNN and without it.

mod forms;
mod grids;

use litesmith_ir::DType::{self, *};
use litesmith_ir::ops::{Quantize, Suppress};
use litesmith_ir::{Graph, Op};

use crate::{Table, Target};
pub(crate) use forms::spell_out_activation;

const FLOAT: &[DType] = &[F32];
const FLOATS: &[DType] = &[F16, F32, F64];
const WIDE: &[DType] = &[F32, F64, I32, I64];
const SIGNED: &[DType] = &[F16, F32, F64, I8, I16, I32, I64];
const INTEGERS: &[DType] = &[I8, I16, I32, I64, U8, U16, U32];
const NUMBERS: &[DType] = &[F16, F32, F64, I8, I16, I32, I64, U8, U16, U32];
const ANY: &[DType] = DType::ALL;
const ANY_RANK: usize = usize::MAX;
/// Kernels that broadcast, and a few others, are compiled for each rank up to this.
const LOW_RANK: usize = 5;

const NO_GRID: &[DType] = &[];
/// Products take these through [`grids`], which leaves the multiplying to the float kernels.
const GRIDS: &[DType] = &[I8, U8, I16];

const TABLE: Table = &[
    ("floor ceil round sqrt rsqrt exp log expm1 log1p lgamma erf erfc", FLOATS, NO_GRID, ANY_RANK),
    ("sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh", FLOATS, NO_GRID, ANY_RANK),
    ("logistic softplus elu leaky_relu relu_n1_to_1", FLOATS, NO_GRID, ANY_RANK),
    ("abs sign square relu relu6", NUMBERS, NO_GRID, ANY_RANK),
    ("neg", SIGNED, NO_GRID, ANY_RANK),
    ("not any all nonzero", &[Bool], NO_GRID, 8),
    ("cast bitcast unique", ANY, NO_GRID, ANY_RANK),
    ("real imaginary magnitude", &[C64], NO_GRID, ANY_RANK),
    ("add sub mul div floor_div floor_mod maximum minimum", NUMBERS, NO_GRID, LOW_RANK),
    ("less less_equal greater greater_equal", NUMBERS, NO_GRID, LOW_RANK),
    ("equal not_equal select", ANY, NO_GRID, LOW_RANK),
    ("pow", SIGNED, NO_GRID, LOW_RANK),
    ("atan2", FLOATS, NO_GRID, LOW_RANK),
    ("squared_difference remainder", WIDE, NO_GRID, LOW_RANK),
    ("bit_and bit_or bit_xor shift_left shift_right", INTEGERS, NO_GRID, LOW_RANK),
    ("and or", &[Bool], NO_GRID, LOW_RANK),
    ("conv depthwise transpose_conv fully_connected", FLOAT, GRIDS, ANY_RANK),
    ("matmul", FLOAT, GRIDS, 12),
    ("max_pool average_pool resize_bilinear rfft2d suppress", FLOAT, NO_GRID, ANY_RANK),
    ("softmax log_softmax", FLOAT, NO_GRID, LOW_RANK),
    ("resize_nearest", &[F16, F32, F64, I8, I16, I32, I64, U8, U16], NO_GRID, ANY_RANK),
    ("space_to_batch batch_to_space top_k scatter_nd", NUMBERS, NO_GRID, ANY_RANK),
    ("segment_sum segment_product segment_max segment_min", NUMBERS, NO_GRID, ANY_RANK),
    ("reduce_max reduce_min", NUMBERS, NO_GRID, ANY_RANK),
    // Narrower types would be summed in their own few bits.
    ("sum mean product cumsum", WIDE, NO_GRID, ANY_RANK),
    ("reduce_over", &[F32, F64, I32, I64, Bool], NO_GRID, ANY_RANK),
    ("arg_max arg_min", NUMBERS, NO_GRID, 7),
    ("index_of", &[Str, I64], NO_GRID, ANY_RANK),
    ("random_uniform random_normal", &[I32, I64], NO_GRID, ANY_RANK),
    ("range", WIDE, NO_GRID, 1),
    ("reshape expand_dims squeeze transpose shape gather", ANY, GRIDS, ANY_RANK),
    ("transpose_by concat gather_nd one_hot depth_to_space space_to_depth", ANY, NO_GRID, ANY_RANK),
    ("tile", &[Bool, I8, I16, I32, I64, U8, U32, F16, F32, F64, C64, Str], NO_GRID, ANY_RANK),
    ("slice extract overwrite", ANY, NO_GRID, 7),
    ("broadcast_to pad mirror_pad", ANY, NO_GRID, LOW_RANK),
    ("quantize dequantize", FLOAT, INTEGERS, ANY_RANK),
    ("if while kept custom", ANY, ANY, ANY_RANK),
];

impl Target {
    /// TensorFlow on a processor, for a SavedModel.
    pub fn tensorflow() -> Self {
        Self {
            own_rules: || grids::rules().into_iter().chain(forms::rules()).collect(),
            ..Self::new("tensorflow", TABLE, refused_form)
        }
    }
}

/// What the table cannot say.
fn refused_form(graph: &Graph, op: &Op) -> Option<&'static str> {
    match op {
        Op::Kept(_) | Op::Custom(_) => {
            Some("ops, which only LiteRT can be given; cut them off with `--inputs` or `--outputs`")
        }
        Op::Depthwise(op) if graph.shape(op.input)[3].size().is_none() => {
            Some("on an open number of channels; fix that with `--input-shape`")
        }
        Op::IndexOf(op) if graph.constant(op.keys).is_none() => {
            Some("with keys that are computed; make the table a constant")
        }
        Op::Quantize(Quantize { to, .. })
            if to.quantization.block.is_some() || to.dtype.width() > I16.width() =>
        {
            Some("to blocks or to over 16 bits; convert the float model instead")
        }
        Op::Suppress(op) if !suppresses_alike(graph, op) => Some(
            "that both drops boxes and lowers scores, or drops those that do not overlap; \
             use a constant softness, and a threshold above 0",
        ),
        _ => None,
    }
}

/// TensorFlow either drops the boxes that overlap or lowers their scores, but never both.
fn suppresses_alike(graph: &Graph, op: &Suppress) -> bool {
    match (graph.splat(op.most_overlap), graph.splat(op.softness)) {
        (Some(overlap), _) if overlap > 1.0 => true,
        (overlap, softness) => softness == Some(0.0) && overlap.is_none_or(|most| most > 0.0),
    }
}

#[cfg(test)]
#[test]
fn the_table_names_real_ops_once() {
    let names: Vec<&str> = TABLE.iter().flat_map(|row| row.0.split(' ')).collect();
    assert!(names.iter().all(|name| Op::all_names().contains(name)));
    assert_eq!(names.len(), Target::tensorflow().kernels.len());
}
