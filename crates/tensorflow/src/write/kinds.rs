//! TensorFlow's names for our ops.

use litesmith_ir::DType;
use litesmith_ir::ops::*;

/// `None` for what the target spells out.
pub fn unary_name(kind: UnaryKind) -> Option<&'static str> {
    macro_rules! named_alike {
        ($($same:ident)*) => {
            match kind {
                $(UnaryKind::$same => Some(stringify!($same)),)*
                UnaryKind::Logistic => Some("Sigmoid"),
                UnaryKind::Not => Some("LogicalNot"),
                _ => None,
            }
        };
    }
    named_alike!(Abs Neg Sign Floor Ceil Round Sqrt Rsqrt Square Exp Log Sin Cos Tanh Erf Erfc
        Softplus Relu Relu6 Elu Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh Expm1 Log1p Lgamma)
}

pub fn binary_name(kind: BinaryKind, dtype: DType) -> Option<&'static str> {
    use BinaryKind::*;
    Some(match kind {
        Add => "AddV2",
        Sub => "Sub",
        Mul => "Mul",
        Div if dtype.is_float() => "RealDiv",
        Div => "Div",
        FloorDiv => "FloorDiv",
        FloorMod => "FloorMod",
        Pow => "Pow",
        Maximum => "Maximum",
        Minimum => "Minimum",
        SquaredDifference => "SquaredDifference",
        And => "LogicalAnd",
        Or => "LogicalOr",
        Atan2 => "Atan2",
        Remainder => "TruncateMod",
        BitAnd => "BitwiseAnd",
        BitOr => "BitwiseOr",
        BitXor => "BitwiseXor",
        ShiftLeft => "LeftShift",
        ShiftRight => "RightShift",
        Prelu => return None,
    })
}

pub fn reduction_name(kind: ReduceKind) -> &'static str {
    match kind {
        ReduceKind::Sum => "Sum",
        ReduceKind::Mean => "Mean",
        ReduceKind::Product => "Prod",
        ReduceKind::Max => "Max",
        ReduceKind::Min => "Min",
        ReduceKind::Any => "Any",
        ReduceKind::All => "All",
    }
}

/// The name of an op that takes our operands as they are, and needs no attribute but its types.
pub fn direct_name(op: &Op) -> Option<&'static str> {
    Some(match op {
        Op::Unary(op) => unary_name(op.kind)?,
        Op::Compare(op) => match op.kind {
            CompareKind::Equal => "Equal",
            CompareKind::NotEqual => "NotEqual",
            CompareKind::Less => "Less",
            CompareKind::LessEqual => "LessEqual",
            CompareKind::Greater => "Greater",
            CompareKind::GreaterEqual => "GreaterEqual",
        },
        Op::Part(op) => match op.kind {
            PartKind::Real => "Real",
            PartKind::Imaginary => "Imag",
            PartKind::Magnitude => "ComplexAbs",
        },
        Op::Normalize(Normalize { kind: NormalizeKind::Softmax, .. }) => "Softmax",
        Op::Normalize(Normalize { kind: NormalizeKind::LogSoftmax, .. }) => "LogSoftmax",
        Op::Select(_) => "SelectV2",
        Op::Cast(_) => "Cast",
        Op::Bitcast(_) => "Bitcast",
        Op::Nonzero(_) => "Where",
        Op::Unique(_) => "Unique",
        Op::Shape(_) => "Shape",
        Op::GatherNd(_) => "GatherNd",
        _ => return None,
    })
}
