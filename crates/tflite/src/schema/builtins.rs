//! Every builtin operator: its code, the first release that runs each of its versions, and the table
//! of its options.

use super::{Builtin, Layout, Release, tables};

macro_rules! builtins {
    ($($name:ident = $code:literal, $releases:expr $(, $options:ident)?;)*) => {
        $(pub const $name: Builtin = Builtin($code);)*

        impl Builtin {
            /// A code that is newer than this table goes by its number.
            pub fn name(self) -> String {
                match self {
                    $($name => stringify!($name).into(),)*
                    Self(code) => code.to_string(),
                }
            }

            pub fn from_name(name: &str) -> Option<Self> {
                match name {
                    $(stringify!($name) => Some($name),)*
                    _ => name.parse().ok().map(Self),
                }
            }

            pub fn options(self) -> Option<&'static Layout> {
                match self {
                    $($($name => Some(tables::$options),)?)*
                    _ => None,
                }
            }

            /// From version 1 on. Empty if the runtime has no kernel.
            pub fn releases(self) -> &'static [Release] {
                match self {
                    $($name => &$releases,)*
                    _ => &[],
                }
            }
        }
    };
}

builtins! {
    ADD = 0, [105, 114, 204, 206, 213], AddOptions;
    AVERAGE_POOL_2D = 1, [105, 114, 203], Pool2DOptions;
    CONCATENATION = 2, [105, 114, 203, 214, 221], ConcatenationOptions;
    CONV_2D = 3, [105, 114, 114, 203, 204, 209, 211, 215], Conv2DOptions;
    DEPTHWISE_CONV_2D = 4, [105, 112, 114, 202, 203, 203, 211], DepthwiseConv2DOptions;
    DEPTH_TO_SPACE = 5, [201, 205], DepthToSpaceOptions;
    DEQUANTIZE = 6, [113, 114, 115, 202, 207, 218, 221, 222];
    EMBEDDING_LOOKUP = 7, [113, 114, 114, 218, 221];
    FLOOR = 8, [109];
    FULLY_CONNECTED = 9, [105, 110, 114, 114, 200, 201, 203, 203, 203, 211, 215, 217, 218, 221], FullyConnectedOptions;
    HASHTABLE_LOOKUP = 10, [105];
    L2_NORMALIZATION = 11, [105, 114], L2NormOptions;
    L2_POOL_2D = 12, [105], Pool2DOptions;
    LOCAL_RESPONSE_NORMALIZATION = 13, [105], LocalResponseNormalizationOptions;
    LOGISTIC = 14, [114, 114, 203];
    LSH_PROJECTION = 15, [105], LSHProjectionOptions;
    LSTM = 16, [107, 110, 114, 203], LSTMOptions;
    MAX_POOL_2D = 17, [105, 114, 203], Pool2DOptions;
    MUL = 18, [105, 114, 115, 203, 206, 211, 213], MulOptions;
    RELU = 19, [105, 201, 205];
    RELU_N1_TO_1 = 20, [105];
    RELU6 = 21, [105, 114, 205];
    RESHAPE = 22, [105], ReshapeOptions;
    RESIZE_BILINEAR = 23, [107, 114, 202, 205], ResizeBilinearOptions;
    RNN = 24, [105, 114, 203], RNNOptions;
    SOFTMAX = 25, [105, 114, 203], SoftmaxOptions;
    SPACE_TO_DEPTH = 26, [105, 114], SpaceToDepthOptions;
    SVDF = 27, [105, 114, 202, 203], SVDFOptions;
    TANH = 28, [114, 114, 203];
    CONCAT_EMBEDDINGS = 29, [], ConcatEmbeddingsOptions;
    SKIP_GRAM = 30, [105], SkipGramOptions;
    CALL = 31, [], CallOptions;
    CUSTOM = 32, [105];
    EMBEDDING_LOOKUP_SPARSE = 33, [105], EmbeddingLookupSparseOptions;
    PAD = 34, [105, 114, 204, 206, 220];
    UNIDIRECTIONAL_SEQUENCE_RNN = 35, [114, 114, 203], SequenceRNNOptions;
    GATHER = 36, [106, 114, 115, 204, 205, 213, 215], GatherOptions;
    BATCH_TO_SPACE_ND = 37, [106, 114, 203, 212];
    SPACE_TO_BATCH_ND = 38, [106, 114, 203, 212];
    TRANSPOSE = 39, [106, 114, 115, 203, 204, 212, 215];
    MEAN = 40, [106, 114, 204], ReducerOptions;
    SUB = 41, [106, 114, 203, 204, 204], SubOptions;
    DIV = 42, [106, 203], DivOptions;
    SQUEEZE = 43, [106, 205], SqueezeOptions;
    UNIDIRECTIONAL_SEQUENCE_LSTM = 44, [113, 114, 203, 212], UnidirectionalSequenceLSTMOptions;
    STRIDED_SLICE = 45, [106, 114, 201, 202, 205, 206, 214, 214], StridedSliceOptions;
    BIDIRECTIONAL_SEQUENCE_RNN = 46, [114, 114, 203], BidirectionalSequenceRNNOptions;
    EXP = 47, [107, 212];
    TOPK_V2 = 48, [107, 114, 213];
    SPLIT = 49, [105, 114, 114, 203], SplitOptions;
    LOG_SOFTMAX = 50, [114, 114];
    DELEGATE = 51, [];
    BIDIRECTIONAL_SEQUENCE_LSTM = 52, [114, 114, 114], BidirectionalSequenceLSTMOptions;
    CAST = 53, [105, 207, 208, 209, 212, 215, 217, 221], CastOptions;
    PRELU = 54, [108];
    MAXIMUM = 55, [114, 114, 203, 203];
    ARG_MAX = 56, [109, 114, 209], ArgMaxOptions;
    MINIMUM = 57, [114, 114, 203, 203];
    LESS = 58, [114, 114, 213];
    NEG = 59, [109];
    PADV2 = 60, [109, 114, 204, 206, 220];
    GREATER = 61, [114, 114];
    GREATER_EQUAL = 62, [114, 114, 213];
    LESS_EQUAL = 63, [114, 114];
    SELECT = 64, [114, 114, 212, 212];
    SLICE = 65, [114, 114, 114, 204, 205, 214, 221];
    SIN = 66, [109];
    TRANSPOSE_CONV = 67, [109, 202, 203, 213, 215], TransposeConvOptions;
    SPARSE_TO_DENSE = 68, [109, 114, 115], SparseToDenseOptions;
    TILE = 69, [110, 202, 208];
    EXPAND_DIMS = 70, [110];
    EQUAL = 71, [114, 114, 203, 213, 221];
    NOT_EQUAL = 72, [114, 114, 203, 221];
    LOG = 73, [114, 215];
    SUM = 74, [110, 115], ReducerOptions;
    SQRT = 75, [110, 221];
    RSQRT = 76, [110, 205, 215];
    SHAPE = 77, [110], ShapeOptions;
    POW = 78, [110];
    ARG_MIN = 79, [109, 114, 209], ArgMinOptions;
    FAKE_QUANT = 80, [105, 110], FakeQuantOptions;
    REDUCE_PROD = 81, [111, 206], ReducerOptions;
    REDUCE_MAX = 82, [111, 114, 205], ReducerOptions;
    PACK = 83, [111, 114, 203, 213], PackOptions;
    LOGICAL_OR = 84, [111];
    ONE_HOT = 85, [111], OneHotOptions;
    LOGICAL_AND = 86, [111];
    LOGICAL_NOT = 87, [111];
    UNPACK = 88, [111, 114, 202, 203, 222], UnpackOptions;
    REDUCE_MIN = 89, [111, 114, 205], ReducerOptions;
    FLOOR_DIV = 90, [114, 114, 213];
    REDUCE_ANY = 91, [111], ReducerOptions;
    SQUARE = 92, [112];
    ZEROS_LIKE = 93, [112];
    FILL = 94, [113, 203, 205, 212];
    FLOOR_MOD = 95, [113, 213];
    RANGE = 96, [113, 214];
    RESIZE_NEAREST_NEIGHBOR = 97, [113, 114, 203, 204], ResizeNearestNeighborOptions;
    LEAKY_RELU = 98, [113, 203], LeakyReluOptions;
    SQUARED_DIFFERENCE = 99, [113, 205];
    MIRROR_PAD = 100, [113, 203, 212], MirrorPadOptions;
    ABS = 101, [113, 204, 205, 206, 212];
    SPLIT_V = 102, [113, 203], SplitVOptions;
    UNIQUE = 103, [114], UniqueOptions;
    CEIL = 104, [114];
    REVERSE_V2 = 105, [114, 202, 205];
    ADD_N = 106, [114];
    GATHER_ND = 107, [114, 203, 205, 213, 216];
    COS = 108, [114];
    WHERE = 109, [114, 208];
    RANK = 110, [114];
    ELU = 111, [114];
    REVERSE_SEQUENCE = 112, [114], ReverseSequenceOptions;
    MATRIX_DIAG = 113, [114];
    QUANTIZE = 114, [114, 115, 207, 221, 221];
    MATRIX_SET_DIAG = 115, [114];
    ROUND = 116, [114];
    HARD_SWISH = 117, [115];
    IF = 118, [115], IfOptions;
    WHILE = 119, [115], WhileOptions;
    NON_MAX_SUPPRESSION_V4 = 120, [201];
    NON_MAX_SUPPRESSION_V5 = 121, [201];
    SCATTER_ND = 122, [201];
    SELECT_V2 = 123, [202, 212];
    DENSIFY = 124, [202];
    SEGMENT_SUM = 125, [202];
    BATCH_MATMUL = 126, [203, 203, 204, 205], BatchMatMulOptions;
    CUMSUM = 128, [204], CumsumOptions;
    CALL_ONCE = 129, [205], CallOnceOptions;
    BROADCAST_TO = 130, [205, 205, 205];
    RFFT2D = 131, [205];
    CONV_3D = 132, [205], Conv3DOptions;
    IMAG = 133, [205];
    REAL = 134, [205];
    COMPLEX_ABS = 135, [205];
    HASHTABLE = 136, [205], HashtableOptions;
    HASHTABLE_FIND = 137, [205];
    HASHTABLE_IMPORT = 138, [205];
    HASHTABLE_SIZE = 139, [205];
    REDUCE_ALL = 140, [206], ReducerOptions;
    CONV_3D_TRANSPOSE = 141, [206], Conv3DOptions;
    VAR_HANDLE = 142, [206], VarHandleOptions;
    READ_VARIABLE = 143, [206];
    ASSIGN_VARIABLE = 144, [206];
    BROADCAST_ARGS = 145, [206];
    RANDOM_STANDARD_NORMAL = 146, [208], RandomOptions;
    BUCKETIZE = 147, [208], BucketizeOptions;
    RANDOM_UNIFORM = 148, [208], RandomOptions;
    MULTINOMIAL = 149, [208], RandomOptions;
    GELU = 150, [209, 209], GeluOptions;
    DYNAMIC_UPDATE_SLICE = 151, [209, 217, 219, 220, 221];
    RELU_0_TO_1 = 152, [210];
    UNSORTED_SEGMENT_PROD = 153, [210];
    UNSORTED_SEGMENT_MAX = 154, [210];
    UNSORTED_SEGMENT_SUM = 155, [210];
    ATAN2 = 156, [210];
    UNSORTED_SEGMENT_MIN = 157, [211];
    SIGN = 158, [211, 212];
    BITCAST = 159, [213];
    BITWISE_XOR = 160, [213];
    RIGHT_SHIFT = 161, [213];
    STABLEHLO_LOGISTIC = 162, [];
    STABLEHLO_ADD = 163, [216];
    STABLEHLO_DIVIDE = 164, [];
    STABLEHLO_MULTIPLY = 165, [216];
    STABLEHLO_MAXIMUM = 166, [216];
    STABLEHLO_RESHAPE = 167, [];
    STABLEHLO_CLAMP = 168, [];
    STABLEHLO_CONCATENATE = 169, [], StablehloConcatenateOptions;
    STABLEHLO_BROADCAST_IN_DIM = 170, [], StablehloBroadcastInDimOptions;
    STABLEHLO_CONVOLUTION = 171, [], StablehloConvolutionOptions;
    STABLEHLO_SLICE = 172, [], StablehloSliceOptions;
    STABLEHLO_CUSTOM_CALL = 173, [], StablehloCustomCallOptions;
    STABLEHLO_REDUCE = 174, [], StablehloReduceOptions;
    STABLEHLO_ABS = 175, [];
    STABLEHLO_AND = 176, [217];
    STABLEHLO_COSINE = 177, [];
    STABLEHLO_EXPONENTIAL = 178, [];
    STABLEHLO_FLOOR = 179, [];
    STABLEHLO_LOG = 180, [];
    STABLEHLO_MINIMUM = 181, [216];
    STABLEHLO_NEGATE = 182, [];
    STABLEHLO_OR = 183, [];
    STABLEHLO_POWER = 184, [];
    STABLEHLO_REMAINDER = 185, [];
    STABLEHLO_RSQRT = 186, [];
    STABLEHLO_SELECT = 187, [];
    STABLEHLO_SUBTRACT = 188, [];
    STABLEHLO_TANH = 189, [];
    STABLEHLO_SCATTER = 190, [215], StablehloScatterOptions;
    STABLEHLO_COMPARE = 191, [], StablehloCompareOptions;
    STABLEHLO_CONVERT = 192, [];
    STABLEHLO_DYNAMIC_SLICE = 193, [], StablehloDynamicSliceOptions;
    STABLEHLO_DYNAMIC_UPDATE_SLICE = 194, [];
    STABLEHLO_PAD = 195, [216], StablehloPadOptions;
    STABLEHLO_IOTA = 196, [], StablehloIotaOptions;
    STABLEHLO_DOT_GENERAL = 197, [], StablehloDotGeneralOptions;
    STABLEHLO_REDUCE_WINDOW = 198, [216], StablehloReduceWindowOptions;
    STABLEHLO_SORT = 199, [], StablehloSortOptions;
    STABLEHLO_WHILE = 200, [], StablehloWhileOptions;
    STABLEHLO_GATHER = 201, [216], StablehloGatherOptions;
    STABLEHLO_TRANSPOSE = 202, [], StablehloTransposeOptions;
    DILATE = 203, [215];
    STABLEHLO_RNG_BIT_GENERATOR = 204, [215], StablehloRngBitGeneratorOptions;
    REDUCE_WINDOW = 205, [215], ReduceWindowOptions;
    STABLEHLO_COMPOSITE = 206, [217], StableHLOCompositeOptions;
    STABLEHLO_SHIFT_LEFT = 207, [217];
    STABLEHLO_CBRT = 208, [217];
    STABLEHLO_CASE = 209, [217], StablehloCaseOptions;
}
