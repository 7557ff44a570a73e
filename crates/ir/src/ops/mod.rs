//! The op set. This file declares every op; the files beside it give each its meaning.
//!
//! Images are channels-last. Pairs are `[height, width]`. What decides a shape is an operand where
//! models compute it at run time, and an attribute otherwise.

mod arithmetic;
mod boxes;
mod complex;
mod control;
mod convolution;
mod declare;
mod elementwise;
mod faking;
mod flexbuffer;
mod indexing;
mod kept;
mod matrix;
mod meaning;
mod opaque;
mod padding;
mod quantized;
mod reduction;
mod scattering;
mod searching;
mod shaping;
mod slicing;
mod spatial;
mod standardizing;
mod transcendental;
mod unary;

pub use control::Region;
pub use convolution::Sliding;
use declare::{Attribute, Operands, keywords, ops, take_attribute};
pub use declare::{Grid, Real};
pub use kept::{Form, Setting, Settings};
pub use meaning::{Known, OpKind, Weights};
pub(crate) use meaning::{Meaning, Semantics, Types};
pub use slicing::Span;
pub use unary::GELU_CUBIC;

use crate::{DType, Result, Type, Value, Values, error};

/// An attribute's value in the text form.
pub(crate) enum Literal {
    Word(String),
    Text(String),
    List(Vec<Literal>),
    Record(Vec<(String, Literal)>),
    Type(Type),
    Region(Region),
}

impl Literal {
    fn word(&self) -> Option<&str> {
        if let Self::Word(word) = self { Some(word) } else { None }
    }
}

keywords! {
    UnaryKind {
        Abs "abs", Neg "neg", Sign "sign", Floor "floor", Ceil "ceil",
        /// Ties go to the even neighbour.
        Round "round",
        Sqrt "sqrt", Rsqrt "rsqrt", Square "square", Exp "exp", Log "log", Sin "sin", Cos "cos",
        Tanh "tanh", Logistic "logistic", Erf "erf", Erfc "erfc", Softplus "softplus",
        Relu "relu", Relu6 "relu6", ReluN1To1 "relu_n1_to_1", Elu "elu", HardSwish "hard_swish",
        Gelu "gelu", GeluTanh "gelu_tanh", Silu "silu", Not "not",
        Tan "tan", Asin "asin", Acos "acos", Atan "atan", Sinh "sinh", Cosh "cosh", Asinh "asinh",
        Acosh "acosh", Atanh "atanh", Expm1 "expm1", Log1p "log1p", Lgamma "lgamma",
    }
    BinaryKind {
        Add "add", Sub "sub", Mul "mul",
        /// Integers round towards zero.
        Div "div",
        FloorDiv "floor_div", FloorMod "floor_mod", Pow "pow", Maximum "maximum", Minimum "minimum",
        SquaredDifference "squared_difference",
        /// `lhs` where it is positive, else `lhs * rhs`.
        Prelu "prelu",
        And "and", Or "or", Atan2 "atan2",
        /// What `Div` leaves over, with the sign of `lhs`.
        Remainder "remainder",
        BitAnd "bit_and", BitOr "bit_or", BitXor "bit_xor",
        /// Shifts go no further than the type is wide.
        ShiftLeft "shift_left", ShiftRight "shift_right",
    }
    CompareKind {
        Equal "equal", NotEqual "not_equal", Less "less", LessEqual "less_equal",
        Greater "greater", GreaterEqual "greater_equal",
    }
    ReduceKind {
        Sum "sum", Mean "mean", Product "product", Max "reduce_max", Min "reduce_min",
        Any "any", All "all",
    }
    ArgKind { Max "arg_max", Min "arg_min" }
    NormalizeKind {
        Softmax "softmax", LogSoftmax "log_softmax",
        /// Divides by the Euclidean norm, or by `1e-6` if that is larger.
        L2 "l2_normalize",
    }
    StandardizeKind {
        /// Subtracts the mean first.
        Layer "layer_norm",
        Rms "rms_norm",
    }
    PoolKind {
        Max "max_pool",
        /// Padding does not count towards the average.
        Average "average_pool",
    }
    ResizeKind { Bilinear "resize_bilinear", Nearest "resize_nearest" }
    PartKind { Real "real", Imaginary "imaginary", Magnitude "magnitude" }
    SegmentKind { Sum "segment_sum", Product "segment_product", Max "segment_max", Min "segment_min" }
    RandomKind { Uniform "random_uniform", Normal "random_normal" }
    BlockKind { DepthToSpace "depth_to_space", SpaceToDepth "space_to_depth" }

    /// A clamp that an op applies to its own result.
    Activation { None "none", Relu "relu", Relu6 "relu6", ReluN1To1 "relu_n1_to_1" }
    Padding {
        Valid "valid",
        /// As much as gives `ceil(input / stride)` results; an odd unit goes at the end.
        Same "same",
    }
}

ops! {
    Unary <UnaryKind> (input) {};
    LeakyRelu "leaky_relu" (input) { alpha: Real };
    /// Operands broadcast, as they do for `Compare` and `Select`.
    Binary <BinaryKind> (lhs, rhs) { activation: Activation = Activation::None };
    Compare <CompareKind> (lhs, rhs) {};
    Select "select" (condition, on_true, on_false) {};
    Cast "cast" (input) { to: DType };
    /// The same bytes as another type. Between widths, a last axis appears or disappears.
    Bitcast "bitcast" (input) { to: DType };
    /// Of complex numbers.
    Part <PartKind> (input) {};
    /// The Fourier transform of the last two axes, which are real and powers of two in size.
    Rfft2d "rfft2d" (input) {};

    /// `filter` is `[outputs, height, width, inputs per group]`. As for the other layers and for
    /// `MatMul`, the weights may be quantized while the input and the result are `f32`.
    Conv "conv" (input, filter, bias) {
        stride: [usize; 2] = [1, 1],
        dilation: [usize; 2] = [1, 1],
        padding: Padding = Padding::Valid,
        activation: Activation = Activation::None,
    };
    /// `filter` is `[1, height, width, outputs]`. Each input channel feeds neighbouring outputs.
    Depthwise "depthwise" (input, filter, bias) {
        stride: [usize; 2] = [1, 1],
        dilation: [usize; 2] = [1, 1],
        padding: Padding = Padding::Valid,
        activation: Activation = Activation::None,
    };
    /// The gradient of a convolution whose input has `shape`. `filter` is as for `Conv`.
    TransposeConv "transpose_conv" (input, filter, bias, shape) {
        stride: [usize; 2] = [1, 1],
        padding: Padding = Padding::Valid,
        activation: Activation = Activation::None,
    };
    /// `filter` is `[outputs, inputs]`, and applies to the last axis.
    FullyConnected "fully_connected" (input, filter, bias) {
        activation: Activation = Activation::None,
    };
    /// Multiplies the matrices in the last two axes. The other axes broadcast.
    MatMul "matmul" (lhs, rhs) { transpose_lhs: bool = false, transpose_rhs: bool = false };

    Pool <PoolKind> (input) {
        size: [usize; 2],
        stride: [usize; 2] = [1, 1],
        padding: Padding = Padding::Valid,
        activation: Activation = Activation::None,
    };
    Resize <ResizeKind> (input, size) { align_corners: bool = false, half_pixel: bool = false };
    /// Moves between `block` by `block` squares of pixels and channels.
    Blocks <BlockKind> (input) { block: usize };
    /// Pads the axes after the first, then moves each offset within a block to a batch of its own.
    SpaceToBatch "space_to_batch" (input, amounts) { block: Vec<usize> };
    /// Undoes `SpaceToBatch`; `amounts` are cropped.
    BatchToSpace "batch_to_space" (input, amounts) { block: Vec<usize> };

    /// `axes` ascend.
    Reduce <ReduceKind> (input) { axes: Vec<usize>, keep_dims: bool = false };
    /// The index of the first extreme element.
    ArgReduce <ArgKind> (input) { axis: usize, to: DType };
    /// Acts along the last axis.
    Normalize <NormalizeKind> (input) {};
    /// Divides the last axis by the root of `epsilon` plus its mean square.
    Standardize <StandardizeKind> (input) { epsilon: Real };
    /// `Reduce` with `keep_dims`, over axes that are not known until the model runs.
    ReduceOver "reduce_over" (input, axes) { reduction: ReduceKind };
    Cumsum "cumsum" (input) { axis: usize, exclusive: bool = false, reverse: bool = false };
    /// The largest `count` of the last axis in descending order, and their `i32` indices.
    TopK "top_k" (input, count) {};
    /// The `i64` coordinates of the elements that are true.
    Nonzero "nonzero" (input) {};
    /// A vector's distinct values in order of appearance, and each element's `i32` place among them.
    Unique "unique" (input) {};
    /// Each query's `i64` index in a constant vector of distinct `keys`, or -1.
    IndexOf "index_of" (queries, keys) {};
    /// Non-maximum suppression of `[n, 4]` corners: the indices and scores of the boxes that are
    /// kept, both padded to `limit`, and how many there are. An overlap of `most_overlap`
    /// drops a box; with a `softness` above zero, a smaller one lowers its score.
    Suppress "suppress" (boxes, scores, limit, most_overlap, least_score, softness) {};

    /// One element of `shape` may be -1, for whatever size is left.
    Reshape "reshape" (input, shape) {};
    ExpandDims "expand_dims" (input) { axis: usize };
    /// `axes` ascend, and must have size 1.
    Squeeze "squeeze" (input) { axes: Vec<usize> };
    /// Axis `i` of the result is axis `order[i]` of the input.
    Transpose "transpose" (input) { order: Vec<usize> };
    /// `Transpose` by an order that is not known until the model runs.
    TransposeBy "transpose_by" (input, order) {};
    BroadcastTo "broadcast_to" (input, shape) {};
    Tile "tile" (input, multiples) {};
    Concat "concat" (inputs: Vec<Value>) { axis: usize };
    Shape "shape" (input) { to: DType = DType::I32 };
    Range "range" (start, limit, step) {};

    /// Python's `input[begin:end:step]` on every axis: bounds may be negative or out of range.
    Slice "slice" (input, begin, end, step) {};
    /// The part of `size` that starts at `begin`. A size of -1 reaches to the end.
    Extract "extract" (input, begin, size) {};
    /// `amounts` is `[rank, 2]`: before and after each axis.
    Pad "pad" (input, amounts, fill) {};
    /// With `repeat_edge` the mirror stands beside the outermost element, not on it.
    MirrorPad "mirror_pad" (input, amounts) { repeat_edge: bool = false };
    /// The first `batch_axes` axes of `input` and `indices` correspond. The rows of a table that has
    /// a scale for each row or block come out as `f32`.
    Gather "gather" (input, indices) { axis: usize = 0, batch_axes: usize = 0 };
    /// The last axis of `indices` holds coordinates on the leading axes of `input`.
    GatherNd "gather_nd" (input, indices) {};
    /// An index that is out of range gives `off` throughout.
    OneHot "one_hot" (indices, depth, on, off) { axis: usize };
    /// `input` with `update` written at `begin`, which is first moved so that it fits.
    Overwrite "overwrite" (input, update, begin) {};
    /// Zeros of `shape`, plus each update at its coordinates: the reverse of `GatherNd`.
    ScatterNd "scatter_nd" (indices, updates, shape) {};
    /// Combines the rows that have the same id into `count` rows. Negative ids are dropped.
    Segment <SegmentKind> (input, ids, count) {};

    /// New numbers in every run. With a `seed` of zeros, the runtime picks one.
    Random <RandomKind> (shape) { seed: [i64; 2] = [0, 0] };
    /// Each replica of the model gets `input` combined over the replicas in its group.
    AllReduce "all_reduce" (input) { combine: BinaryKind, groups: Vec<Vec<usize>> };

    /// An operator that the application registers with the runtime. `options` are opaque.
    Custom "custom" (inputs: Vec<Value>) { code: String, options: Vec<u8>, results: Vec<Type> };
    /// An operator of the source file that stays whole. `meaning` computes the same from the same
    /// operands; one that has none states its `results`. `bodies` are graphs that the operator calls.
    Kept "kept" (inputs: Vec<Value>) {
        form: std::sync::Arc<Form>,
        results: Vec<Type> = Vec::new(),
        meaning: Option<Region> = None,
        bodies: Vec<Region> = Vec::new(),
    };

    /// From floats, or from another grid.
    Quantize "quantize" (input) { to: Grid };
    Dequantize "dequantize" (input) {};
    /// Rounds floats to a grid, ties upwards, and leaves them floats. A `narrow` grid lacks its
    /// lowest level.
    FakeQuantize "fake_quantize" (input) { to: Grid, narrow: bool = false };

    Call "call" (arguments: Vec<Value>) { body: Region };
    If "if" (condition, arguments: Vec<Value>) { on_true: Region, on_false: Region };
    /// Replaces the carried values by the body's results for as long as the condition holds.
    While "while" (initial: Vec<Value>) { condition: Region, body: Region };
}
