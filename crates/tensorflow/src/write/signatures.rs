//! What TensorFlow calls the types and the outputs of the ops that we write. A node must state the
//! former, and within a function it can only be referred to by the latter.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

/// Lists with spaces between their items. A dash stands for a type that has no attribute.
#[derive(Clone, Copy)]
pub struct Signature {
    /// The attributes that hold the types of the first inputs.
    pub input_types: &'static str,
    /// The attribute that holds the type of the first output, if no input has it.
    pub result_type: &'static str,
    pub outputs: &'static str,
}

/// Op names, then the fields of their [`Signature`].
const TABLE: &[[&str; 4]] = &[
    ["Abs Neg Sign Floor Ceil Round Rint Sqrt Rsqrt Square Exp Log Expm1 Log1p", "T", "-", "y"],
    ["Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh", "T", "-", "y"],
    ["Sigmoid Erf Erfc Lgamma", "T", "-", "y"],
    ["Relu Relu6 Elu LeakyRelu Softplus", "T", "-", "activations"],
    ["LogicalNot", "-", "-", "y"],
    ["LogicalAnd LogicalOr", "-", "-", "z"],
    ["AddV2 Sub Mul RealDiv Div FloorDiv FloorMod TruncateMod Pow Atan2", "T", "-", "z"],
    ["Maximum Minimum SquaredDifference DivNoNan", "T", "-", "z"],
    ["BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift", "T", "-", "z"],
    ["Equal NotEqual Less LessEqual Greater GreaterEqual", "T", "-", "z"],
    ["SelectV2", "- T", "-", "output"],
    ["Cast", "SrcT", "DstT", "y"],
    ["Bitcast", "T", "type", "output"],
    ["Real Imag", "T", "Tout", "output"],
    ["ComplexAbs", "T", "Tout", "y"],
    ["RFFT2D", "Treal", "Tcomplex", "output"],
    ["Conv2D _FusedConv2D DepthwiseConv2dNative BiasAdd BatchMatMulV2", "T", "-", "output"],
    ["Conv2DBackpropInput", "- T", "-", "output"],
    ["MatMul _FusedMatMul", "T", "-", "product"],
    ["MaxPool AvgPool DepthToSpace SpaceToDepth ClipByValue Identity Squeeze", "T", "-", "output"],
    ["EnsureShape", "T", "-", "output"],
    ["ResizeBilinear ResizeNearestNeighbor", "T", "-", "resized_images"],
    ["SpaceToBatchND", "T Tblock_shape Tpaddings", "-", "output"],
    ["BatchToSpaceND", "T Tblock_shape Tcrops", "-", "output"],
    ["Sum Mean Prod Max Min", "T Tidx", "-", "output"],
    ["Any All", "- Tidx", "-", "output"],
    ["ArgMax ArgMin", "T Tidx", "output_type", "output"],
    ["Softmax", "T", "-", "softmax"],
    ["LogSoftmax", "T", "-", "logsoftmax"],
    ["Cumsum", "T Tidx", "-", "out"],
    ["TopKV2", "T", "-", "values indices"],
    ["Where", "T", "-", "index"],
    ["Unique", "T", "-", "y idx"],
    ["LookupTableFindV2", "- Tin Tout", "-", "values"],
    ["NonMaxSuppressionV5", "T", "-", "selected_indices selected_scores valid_outputs"],
    ["Reshape", "T Tshape", "-", "output"],
    ["ExpandDims", "T Tdim", "-", "output"],
    ["Transpose", "T Tperm", "-", "y"],
    ["BroadcastTo", "T Tidx", "-", "output"],
    ["Tile", "T Tmultiples", "-", "output"],
    ["ConcatV2", "T", "-", "output"],
    ["Shape", "T", "out_type", "output"],
    ["Range", "Tidx", "-", "output"],
    ["Slice StridedSlice TensorStridedSliceUpdate", "T Index", "-", "output"],
    ["Pad PadV2 MirrorPad", "T Tpaddings", "-", "output"],
    ["GatherV2", "Tparams Tindices Taxis", "-", "output"],
    ["GatherNd", "Tparams Tindices", "-", "output"],
    ["OneHot", "TI - T", "-", "output"],
    ["ScatterNd", "Tindices T", "-", "output"],
    ["UnsortedSegmentSum UnsortedSegmentProd", "T Tindices Tnumsegments", "-", "output"],
    ["UnsortedSegmentMax UnsortedSegmentMin", "T Tindices Tnumsegments", "-", "output"],
    ["RandomUniform RandomStandardNormal", "T", "dtype", "output"],
    ["ReadVariableOp", "-", "dtype", "value"],
    ["AssignVariableOp", "- dtype", "-", "-"],
    ["Const If While", "-", "-", "output"],
];

pub fn signature(op: &str) -> Signature {
    static SIGNATURES: LazyLock<FxHashMap<&str, Signature>> = LazyLock::new(|| {
        let row = |&[names, input_types, result_type, outputs]: &[&'static str; 4]| {
            names
                .split(' ')
                .map(move |name| (name, Signature { input_types, result_type, outputs }))
        };
        TABLE.iter().flat_map(row).collect()
    });
    SIGNATURES[op]
}

#[cfg(test)]
#[test]
fn all_that_is_written_can_be_read() {
    let mut names = TABLE.iter().flat_map(|row| row[0].split(' '));
    assert_eq!(names.find(|name| !crate::ops::is_known(name)), None);
}
