//! How each op ties the grid of its result to those of its operands.

use litesmith_ir::ops::*;
use litesmith_ir::{DType, Quantization};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Role {
    /// Has int8 weights with a scale per channel, and an int32 bias.
    Weighted,
    /// Rescales a sum or a function of its operands to any grid.
    Rescales,
    /// Rescales a product of its operands to any grid.
    Multiplies,
    /// Its kernel knows only this grid for the result.
    Fixed(Quantization),
    /// Each result is one of the operands' elements, so all share a grid. Clamping the operands to
    /// the result's range changes nothing, so that may be the grid.
    Picks,
    /// Operand and result share a grid, which must hold all of the operand: the op averages, or
    /// indices pick other elements than they did in calibration.
    Inherits,
    /// The result is no real number.
    Reads,
}

impl Role {
    /// Whether the result lies within the operands' ranges.
    pub fn keeps_range(&self, op: &Op) -> bool {
        match op {
            Op::Reduce(Reduce { kind: ReduceKind::Mean, .. }) => true,
            Op::Unary(op) => op.kind.as_activation().is_some(),
            _ => matches!(self, Self::Picks | Self::Inherits),
        }
    }
}

/// Whether an op's operands or results span more orders of magnitude than a grid has, or rounding
/// would decide a comparison.
pub(crate) fn is_delicate(op: &Op) -> bool {
    use UnaryKind::*;
    match op {
        Op::Unary(op) => matches!(op.kind, Sqrt | Rsqrt | Exp | Log),
        Op::Binary(op) => matches!(op.kind, BinaryKind::Div | BinaryKind::SquaredDifference),
        Op::Reduce(op) => op.kind == ReduceKind::Product,
        Op::Normalize(op) => op.kind == NormalizeKind::L2,
        _ => matches!(op, Op::Compare(_) | Op::TopK(_) | Op::Overwrite(_)),
    }
}

pub(crate) fn role(op: &Op, dtype: DType) -> Role {
    let fixed = |scale, zero_point| {
        Role::Fixed(match dtype {
            DType::I16 => Quantization::per_tensor(1.0 / 32768.0, 0),
            _ => Quantization::per_tensor(scale, zero_point),
        })
    };
    match op {
        _ if op.weights().is_some() => Role::Weighted,
        Op::MatMul(_) | Op::Binary(Binary { kind: BinaryKind::Mul, .. }) => Role::Multiplies,
        Op::Unary(Unary { kind: UnaryKind::Logistic, .. })
        | Op::Normalize(Normalize { kind: NormalizeKind::Softmax, .. }) => fixed(1.0 / 256.0, -128),
        Op::Unary(Unary { kind: UnaryKind::Tanh, .. })
        | Op::Normalize(Normalize { kind: NormalizeKind::L2, .. }) => fixed(1.0 / 128.0, 0),
        Op::Normalize(Normalize { kind: NormalizeKind::LogSoftmax, .. }) => fixed(1.0 / 16.0, 127),
        Op::Pool(Pool { kind: PoolKind::Average, .. })
        | Op::Resize(Resize { kind: ResizeKind::Bilinear, .. })
        | Op::Gather(_)
        | Op::GatherNd(_)
        | Op::TopK(_)
        | Op::Extract(_) => Role::Inherits,
        Op::Binary(Binary { kind: BinaryKind::Maximum | BinaryKind::Minimum, .. })
        | Op::Reduce(Reduce { kind: ReduceKind::Max | ReduceKind::Min, .. })
        | Op::Pool(_)
        | Op::Resize(_)
        | Op::Select(_)
        | Op::Overwrite(_)
        | Op::Blocks(_)
        | Op::SpaceToBatch(_)
        | Op::BatchToSpace(_)
        | Op::Reshape(_)
        | Op::ExpandDims(_)
        | Op::Squeeze(_)
        | Op::Transpose(_)
        | Op::TransposeBy(_)
        | Op::BroadcastTo(_)
        | Op::Tile(_)
        | Op::Concat(_)
        | Op::Slice(_)
        | Op::Pad(_)
        | Op::MirrorPad(_) => Role::Picks,
        Op::Shape(_) | Op::ArgReduce(_) | Op::Compare(_) => Role::Reads,
        _ => Role::Rescales,
    }
}
