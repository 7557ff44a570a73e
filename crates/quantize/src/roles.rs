//! How each op ties the grid of its result to those of its operands.

use litesmith_ir::Quantization;
use litesmith_ir::ops::*;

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

pub(crate) fn role(op: &Op) -> Role {
    let fixed = |scale, zero_point| Role::Fixed(Quantization::per_tensor(scale, zero_point));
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
        | Op::Extract(_) => Role::Inherits,
        Op::Binary(Binary { kind: BinaryKind::Maximum | BinaryKind::Minimum, .. })
        | Op::Reduce(Reduce { kind: ReduceKind::Max | ReduceKind::Min, .. })
        | Op::Pool(_)
        | Op::Resize(_)
        | Op::Select(_)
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
