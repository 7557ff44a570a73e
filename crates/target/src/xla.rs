//! The ops of StableHLO, which XLA and its other consumers compile for any rank.

mod merging;
mod sizes;

use litesmith_ir::DType::*;
use litesmith_ir::ops::*;
use litesmith_ir::rewrite::{Match, Miss, Rewriter, Rule, pattern};
use litesmith_ir::{Graph, Values, rules};

use crate::device::Device;
use crate::fit::formulas::*;
use crate::fit::movement::*;
use crate::{Runtime, Target};
pub use merging::{merging_dequantize, merging_quantize};

impl Target {
    /// A compiler that takes StableHLO.
    pub fn xla() -> Self {
        let table = Device::built_in(include_str!("../devices/xla.toml"));
        Self { devices: vec![Device { runtime: Runtime::Other, refused_form, own_rules, ..table }] }
    }
}

fn own_rules() -> Vec<Rule<'static>> {
    let floats = Rule::new("leave_grids", leave_grids).also_quantized();
    let spelled_out = rules![
        spell_out_activation,
        spell_out_elu,
        spell_out_leak,
        spell_out_flooring,
        spell_out_softmax,
        spell_out_mean,
        spell_out_arg_reduce,
        spell_out_tile,
        spell_out_blocks,
        spell_out_mirror_pad,
        spell_out_one_hot,
        spell_out_resize,
    ];
    [floats].into_iter().chain(spelled_out).chain(sizes::rules()).collect()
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
            given.is_some() && given == grid(results[0]) && matches!(r.dtype(results[0]), I8 | U8 | I16)
        }
        _ => false,
    };
    pattern(!stays)?;
    crate::fit::between_roundings(r, op, operands)
}
