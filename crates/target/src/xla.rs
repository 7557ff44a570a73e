//! The ops of StableHLO, which XLA and its other consumers compile for any rank.

mod formulas;
mod merging;
mod movement;

use litesmith_ir::DType::{self, *};
use litesmith_ir::ops::*;
use litesmith_ir::rewrite::{Match, Miss, Rewriter, Rule, pattern};
use litesmith_ir::{Graph, Values};

use crate::{Table, Target};
pub use merging::{merging_dequantize, merging_quantize};

const FLOAT: &[DType] = &[F32];
const FLOATS: &[DType] = &[F16, F32, F64];
const INTEGERS: &[DType] = &[I8, I16, I32, I64, U8, U16, U32];
const NUMBERS: &[DType] = &[F16, F32, F64, I8, I16, I32, I64, U8, U16, U32];
/// Half floats would be summed in their own few bits.
const SUMMABLE: &[DType] = &[F32, F64, I8, I16, I32, I64, U8, U16, U32];
const ANY: &[DType] = DType::ALL;
const ANY_RANK: usize = usize::MAX;

const NO_GRID: &[DType] = &[];
const GRIDS: &[DType] = &[I8, U8, I16];

const TABLE: Table = &[
    ("floor ceil round sqrt rsqrt exp log expm1 log1p", FLOATS, NO_GRID, ANY_RANK),
    ("sin cos tanh logistic atan2", FLOATS, NO_GRID, ANY_RANK),
    ("abs neg sign add sub mul div remainder pow maximum minimum", NUMBERS, NO_GRID, ANY_RANK),
    // Whole, so that they join the layer before them and its grid need not hold what they cut off.
    ("relu relu6 relu_n1_to_1", FLOATS, NO_GRID, ANY_RANK),
    ("bit_and bit_or bit_xor shift_left shift_right", INTEGERS, NO_GRID, ANY_RANK),
    // Only on sizes: a rule spells out the others.
    ("floor_div floor_mod", &[I32, I64], NO_GRID, ANY_RANK),
    ("not and or any all", &[Bool], NO_GRID, ANY_RANK),
    ("equal not_equal less less_equal greater greater_equal", ANY, NO_GRID, ANY_RANK),
    ("select cast bitcast real imaginary magnitude rfft2d", ANY, NO_GRID, ANY_RANK),
    ("conv depthwise transpose_conv fully_connected matmul", FLOAT, GRIDS, ANY_RANK),
    ("max_pool average_pool", FLOAT, NO_GRID, ANY_RANK),
    ("sum product cumsum scatter_nd segment_sum segment_product", SUMMABLE, NO_GRID, ANY_RANK),
    ("reduce_max reduce_min segment_max segment_min top_k", NUMBERS, NO_GRID, ANY_RANK),
    ("reshape expand_dims squeeze transpose shape", ANY, GRIDS, ANY_RANK),
    ("broadcast_to concat range slice extract pad", ANY, NO_GRID, ANY_RANK),
    ("gather gather_nd overwrite all_reduce random_uniform random_normal", ANY, NO_GRID, ANY_RANK),
    ("quantize dequantize", FLOAT, INTEGERS, ANY_RANK),
    ("if while kept", ANY, ANY, ANY_RANK),
    // The writer refuses strings, custom ops and sizes that depend on data, with their remedies.
    ("custom nonzero unique", ANY, ANY, ANY_RANK),
    ("index_of", &[Str], NO_GRID, ANY_RANK),
];

impl Target {
    /// A compiler that takes StableHLO.
    pub fn xla() -> Self {
        let own_rules = || {
            let floats = Rule::new("leave_grids", leave_grids).also_quantized();
            [floats].into_iter().chain(formulas::rules()).chain(movement::rules()).collect()
        };
        Self { own_rules, ..Self::new("xla", TABLE, refused_form) }
    }
}

/// What the table cannot say.
fn refused_form(_: &Graph, op: &Op) -> Option<&'static str> {
    match op {
        Op::Kept(op) if op.meaning.is_some() && !op.form.writes_meaning => Some("operators"),
        Op::Random(op) if op.seed != [0, 0] => {
            Some("with a seed; drop the seed, or make the numbers an input")
        }
        Op::Quantize(Quantize { to, .. }) if to.quantization.block.is_some() || to.dtype == I64 => {
            Some("to blocks or to 64 bits; convert the float model instead")
        }
        _ => None,
    }
}

/// op(x)  =>  quantize(op(dequantize(x))), for all but the products of bytes and what passes them on.
fn leave_grids(r: &mut Rewriter, op: &Op) -> Match<Values> {
    let (operands, results) = (op.operands(), r.results(r.root()));
    pattern(operands.iter().chain(results).any(|&value| r.type_of(value).is_quantized()))?;
    let grid = |value| r.type_of(value).quantization.as_deref();
    let stays = match op {
        Op::Kept(Kept { meaning: Some(_), form, .. }) if !form.writes_meaning => {
            return op.decompose(r)?.ok_or(Miss::Absent);
        }
        Op::Call(_) => return op.decompose(r)?.ok_or(Miss::Absent),
        Op::Quantize(_) | Op::Dequantize(_) | Op::Shape(_) | Op::Custom(_) => true,
        Op::If(_) | Op::While(_) | Op::Kept(_) => true,
        Op::Conv(_) | Op::Depthwise(_) | Op::FullyConnected(_) | Op::MatMul(_) => {
            let is_symmetric = grid(operands[1])
                .is_some_and(|grid| grid.zero_points.iter().all(|&zero| zero == 0));
            matches!(r.dtype(operands[0]), I8 | U8) && r.dtype(operands[1]) == I8 && is_symmetric
        }
        Op::Reshape(_) | Op::ExpandDims(_) | Op::Squeeze(_) | Op::Transpose(_) => {
            let given = grid(operands[0]).filter(|grid| grid.is_per_tensor());
            given.is_some() && given == grid(results[0]) && GRIDS.contains(&r.dtype(results[0]))
        }
        _ => false,
    };
    pattern(!stays)?;
    crate::fit::between_roundings(r, op, operands)
}

#[cfg(test)]
#[test]
fn the_table_names_real_ops_once() {
    let names: Vec<&str> = TABLE.iter().flat_map(|row| row.0.split(' ')).collect();
    assert!(names.iter().all(|name| Op::all_names().contains(name)));
    assert_eq!(names.len(), Target::xla().kernels.len());
}
