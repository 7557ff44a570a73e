//! The numbers of the file format: builtin operators, their options, and enumerations.

use litesmith_ir::DType;
use litesmith_ir::ops::{Activation, Padding};

/// A release of the runtime, as `major * 100 + minor`.
pub(crate) type Release = u16;

macro_rules! builtins {
    ($($name:ident = $code:literal, $options:literal, $releases:expr;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum Builtin {
            $($name = $code),*
        }

        impl Builtin {
            /// Which table holds the operator's options; zero if we write none.
            pub fn options_type(self) -> u8 {
                match self {
                    $(Self::$name => $options),*
                }
            }

            /// The first release that runs each version of the operator, from version 1 on.
            pub fn releases(self) -> &'static [Release] {
                match self {
                    $(Self::$name => &$releases),*
                }
            }
        }
    };
}

builtins! {
    Add = 0, 11, [105, 114, 204, 206];
    AveragePool2d = 1, 5, [105, 114];
    Concatenation = 2, 10, [105, 114];
    Conv2d = 3, 1, [105, 114, 114, 203, 204, 209];
    DepthwiseConv2d = 4, 2, [105, 112, 114];
    DepthToSpace = 5, 94, [201, 205];
    Dequantize = 6, 0, [113, 114, 115, 202, 207];
    Floor = 8, 0, [109];
    FullyConnected = 9, 8, [105, 110, 114, 114, 200];
    L2Normalization = 11, 12, [105, 114];
    Logistic = 14, 0, [114, 114];
    MaxPool2d = 17, 5, [105, 114];
    Mul = 18, 21, [105, 114, 115, 203, 206];
    Relu = 19, 0, [105, 201];
    ReluN1To1 = 20, 0, [105];
    Relu6 = 21, 0, [105, 114];
    Reshape = 22, 0, [105];
    ResizeBilinear = 23, 15, [107, 114, 202];
    Softmax = 25, 9, [105, 114];
    SpaceToDepth = 26, 19, [105, 114];
    Tanh = 28, 0, [114, 114];
    Custom = 32, 0, [105];
    Pad = 34, 0, [105, 114, 204, 206];
    Gather = 36, 23, [106, 114, 115, 204, 205];
    BatchToSpaceNd = 37, 0, [106, 114, 203];
    SpaceToBatchNd = 38, 0, [106, 114, 203];
    Transpose = 39, 0, [106, 114, 115, 203, 204, 212];
    Mean = 40, 27, [106, 114];
    Sub = 41, 28, [106, 114, 203, 204];
    Div = 42, 29, [106, 203];
    Squeeze = 43, 30, [106, 205];
    StridedSlice = 45, 32, [106, 114, 201, 202, 205];
    Exp = 47, 0, [107];
    TopKV2 = 48, 0, [107, 114];
    LogSoftmax = 50, 0, [114, 114];
    Cast = 53, 0, [105, 207, 208, 209, 212];
    Prelu = 54, 0, [108];
    Maximum = 55, 0, [114, 114, 203];
    ArgMax = 56, 40, [109, 114];
    Minimum = 57, 0, [114, 114, 203];
    Less = 58, 0, [114];
    Neg = 59, 0, [109];
    PadV2 = 60, 0, [109, 114, 204, 206];
    Greater = 61, 0, [114];
    GreaterEqual = 62, 0, [114];
    LessEqual = 63, 0, [114];
    Select = 64, 0, [114, 114, 212];
    Slice = 65, 0, [114, 114, 114, 204, 205];
    Sin = 66, 0, [109];
    TransposeConv = 67, 49, [109, 202, 203, 213];
    Tile = 69, 0, [110, 202, 208];
    ExpandDims = 70, 0, [110];
    Equal = 71, 0, [114, 114, 203];
    NotEqual = 72, 0, [114, 114, 203];
    Log = 73, 0, [114];
    Sum = 74, 27, [110, 115];
    Sqrt = 75, 0, [110];
    Rsqrt = 76, 0, [110];
    Shape = 77, 55, [110];
    Pow = 78, 0, [110];
    ArgMin = 79, 57, [109, 114];
    ReduceProd = 81, 27, [111];
    ReduceMax = 82, 27, [111, 114];
    LogicalOr = 84, 0, [111];
    OneHot = 85, 61, [111];
    LogicalAnd = 86, 0, [111];
    LogicalNot = 87, 0, [111];
    ReduceMin = 89, 27, [111, 114];
    FloorDiv = 90, 0, [114, 114];
    ReduceAny = 91, 27, [111];
    Square = 92, 0, [112];
    FloorMod = 95, 0, [113];
    Range = 96, 0, [113, 214];
    ResizeNearestNeighbor = 97, 74, [113, 114, 203];
    LeakyRelu = 98, 75, [113];
    SquaredDifference = 99, 0, [113];
    MirrorPad = 100, 77, [113, 203];
    Abs = 101, 0, [113, 204, 205, 206, 212];
    Unique = 103, 80, [114];
    Ceil = 104, 0, [114];
    GatherNd = 107, 0, [114, 203, 205, 213, 216];
    Cos = 108, 0, [114];
    Where = 109, 0, [114];
    Elu = 111, 0, [114];
    Quantize = 114, 0, [114, 115, 207];
    Round = 116, 0, [114];
    HardSwish = 117, 0, [115];
    If = 118, 92, [115];
    While = 119, 93, [115];
    NonMaxSuppressionV5 = 121, 0, [201];
    ScatterNd = 122, 0, [201];
    SelectV2 = 123, 0, [202];
    BatchMatmul = 126, 101, [203, 203];
    Cumsum = 128, 102, [204];
    CallOnce = 129, 103, [205];
    BroadcastTo = 130, 0, [205, 205, 205];
    Rfft2d = 131, 0, [205];
    Imag = 133, 0, [205];
    Real = 134, 0, [205];
    ComplexAbs = 135, 0, [205];
    Hashtable = 136, 107, [205];
    HashtableFind = 137, 0, [205];
    HashtableImport = 138, 0, [205];
    ReduceAll = 140, 27, [206];
    VarHandle = 142, 111, [206];
    ReadVariable = 143, 0, [206];
    AssignVariable = 144, 0, [206];
    RandomStandardNormal = 146, 114, [208];
    RandomUniform = 148, 114, [208];
    Gelu = 150, 116, [209, 209];
    DynamicUpdateSlice = 151, 0, [209];
    UnsortedSegmentProd = 153, 0, [210];
    UnsortedSegmentMax = 154, 0, [210];
    UnsortedSegmentSum = 155, 0, [210];
    Atan2 = 156, 0, [210];
    UnsortedSegmentMin = 157, 0, [211];
    Sign = 158, 0, [211, 212];
    Bitcast = 159, 0, [213];
    BitwiseXor = 160, 0, [213];
    RightShift = 161, 0, [213];
}

/// One field of an options table. Fields are listed in slot order.
#[derive(Clone, Debug)]
pub(crate) enum Field {
    /// A slot that is no longer used.
    Unused,
    Byte(u8),
    Int(i32),
    Float(f32),
    Ints(Vec<i32>),
    Long(i64),
    Text(String),
}

/// The element type of a handle to a variable or a table.
pub(crate) const RESOURCE: Field = Field::Byte(13);

impl From<bool> for Field {
    fn from(flag: bool) -> Self {
        Self::Byte(flag.into())
    }
}

impl From<usize> for Field {
    fn from(number: usize) -> Self {
        Self::Int(number as i32)
    }
}

impl From<Padding> for Field {
    fn from(padding: Padding) -> Self {
        Self::from(padding == Padding::Valid)
    }
}

impl From<Activation> for Field {
    fn from(activation: Activation) -> Self {
        Self::Byte(match activation {
            Activation::None => 0,
            Activation::Relu => 1,
            Activation::ReluN1To1 => 2,
            Activation::Relu6 => 3,
        })
    }
}

impl From<DType> for Field {
    fn from(dtype: DType) -> Self {
        Self::Byte(match dtype {
            DType::F32 => 0,
            DType::F16 => 1,
            DType::I32 => 2,
            DType::U8 => 3,
            DType::I64 => 4,
            DType::Bool => 6,
            DType::I16 => 7,
            DType::I8 => 9,
            DType::F64 => 10,
            DType::U32 => 15,
            DType::U16 => 16,
            DType::Str => 5,
            DType::C64 => 8,
        })
    }
}
