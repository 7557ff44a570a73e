//! Which builtin stands for each member of a family of ops.

use litesmith_ir::ops::*;

use super::Builtin;
use super::builtins::*;

type Family<Kind> = &'static [(Kind, Builtin)];

pub fn kind_of<Kind: Copy>(family: Family<Kind>, builtin: Builtin) -> Option<Kind> {
    family.iter().find(|member| member.1 == builtin).map(|member| member.0)
}

pub fn builtin_of<Kind: PartialEq>(family: Family<Kind>, kind: Kind) -> Option<Builtin> {
    family.iter().find(|member| member.0 == kind).map(|member| member.1)
}

pub const UNARY: Family<UnaryKind> = &[
    (UnaryKind::Abs, ABS),
    (UnaryKind::Neg, NEG),
    (UnaryKind::Sign, SIGN),
    (UnaryKind::Floor, FLOOR),
    (UnaryKind::Ceil, CEIL),
    (UnaryKind::Round, ROUND),
    (UnaryKind::Sqrt, SQRT),
    (UnaryKind::Rsqrt, RSQRT),
    (UnaryKind::Square, SQUARE),
    (UnaryKind::Exp, EXP),
    (UnaryKind::Log, LOG),
    (UnaryKind::Sin, SIN),
    (UnaryKind::Cos, COS),
    (UnaryKind::Tanh, TANH),
    (UnaryKind::Logistic, LOGISTIC),
    (UnaryKind::Relu, RELU),
    (UnaryKind::Relu6, RELU6),
    (UnaryKind::ReluN1To1, RELU_N1_TO_1),
    (UnaryKind::Elu, ELU),
    (UnaryKind::HardSwish, HARD_SWISH),
    (UnaryKind::Not, LOGICAL_NOT),
    (UnaryKind::Gelu, GELU),
    (UnaryKind::GeluTanh, GELU),
];

pub const BINARY: Family<BinaryKind> = &[
    (BinaryKind::Add, ADD),
    (BinaryKind::Sub, SUB),
    (BinaryKind::Mul, MUL),
    (BinaryKind::Div, DIV),
    (BinaryKind::FloorDiv, FLOOR_DIV),
    (BinaryKind::FloorMod, FLOOR_MOD),
    (BinaryKind::Pow, POW),
    (BinaryKind::Maximum, MAXIMUM),
    (BinaryKind::Minimum, MINIMUM),
    (BinaryKind::SquaredDifference, SQUARED_DIFFERENCE),
    (BinaryKind::Prelu, PRELU),
    (BinaryKind::And, LOGICAL_AND),
    (BinaryKind::Or, LOGICAL_OR),
    (BinaryKind::Atan2, ATAN2),
    (BinaryKind::BitXor, BITWISE_XOR),
    (BinaryKind::ShiftRight, RIGHT_SHIFT),
];

pub const COMPARE: Family<CompareKind> = &[
    (CompareKind::Equal, EQUAL),
    (CompareKind::NotEqual, NOT_EQUAL),
    (CompareKind::Less, LESS),
    (CompareKind::LessEqual, LESS_EQUAL),
    (CompareKind::Greater, GREATER),
    (CompareKind::GreaterEqual, GREATER_EQUAL),
];

pub const PART: Family<PartKind> =
    &[(PartKind::Real, REAL), (PartKind::Imaginary, IMAG), (PartKind::Magnitude, COMPLEX_ABS)];

pub const REDUCE: Family<ReduceKind> = &[
    (ReduceKind::Sum, SUM),
    (ReduceKind::Mean, MEAN),
    (ReduceKind::Product, REDUCE_PROD),
    (ReduceKind::Max, REDUCE_MAX),
    (ReduceKind::Min, REDUCE_MIN),
    (ReduceKind::Any, REDUCE_ANY),
    (ReduceKind::All, REDUCE_ALL),
];

pub const SEGMENT: Family<SegmentKind> = &[
    (SegmentKind::Sum, UNSORTED_SEGMENT_SUM),
    (SegmentKind::Product, UNSORTED_SEGMENT_PROD),
    (SegmentKind::Max, UNSORTED_SEGMENT_MAX),
    (SegmentKind::Min, UNSORTED_SEGMENT_MIN),
];

/// These are only read, as fewer runtimes have them.
pub const STABLEHLO_BINARY: Family<BinaryKind> = &[
    (BinaryKind::Add, STABLEHLO_ADD),
    (BinaryKind::Mul, STABLEHLO_MULTIPLY),
    (BinaryKind::Maximum, STABLEHLO_MAXIMUM),
    (BinaryKind::Minimum, STABLEHLO_MINIMUM),
    (BinaryKind::BitAnd, STABLEHLO_AND),
    (BinaryKind::ShiftLeft, STABLEHLO_SHIFT_LEFT),
];
