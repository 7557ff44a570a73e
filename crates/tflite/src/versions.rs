//! The lowest version of an operator that can run it. A runtime refuses versions newer than itself,
//! so each needless step shuts out devices.

use litesmith_ir::DType::*;
use litesmith_ir::ops::{Activation, Resize};
use litesmith_ir::{Graph, Node, Op, Type};

use crate::schema::Builtin;

/// `inputs` are the types of the operator's inputs as written.
pub(crate) fn lowest(builtin: Builtin, graph: &Graph, node: Node, inputs: &[&Type]) -> u8 {
    use Builtin::*;
    let op = graph.op_of(node);
    let result = graph.results(node).first().map(|&result| graph.type_of(result));
    let data =
        inputs.get(usize::from(matches!(builtin, Select | SelectV2 | TransposeConv))).copied();
    let (Some(data), Some(result)) = (data, result) else { return 1 };
    let (is, rank) =
        (|dtype| data.dtype == dtype, inputs.iter().map(|ty| ty.rank()).max().unwrap_or(0));
    let broadcasts_deeply = rank > 4 && inputs.iter().any(|ty| ty.shape != data.shape);
    let per_channel = |ty: &Type| ty.quantization.as_ref().is_some_and(|grid| grid.axis.is_some());
    let scale = |ty: &Type| ty.quantization.as_ref().map_or(f32::NAN, |grid| grid.scale());
    let either = |dtype| is(dtype) || result.dtype == dtype;

    let needs: &[(bool, u8)] = match (builtin, op) {
        (_, Op::Conv(conv)) => {
            &[(is(I8), 3), (conv.groups(graph).is_some_and(|groups| groups > 1), 6)]
        }
        (_, Op::Depthwise(conv)) => &[(conv.dilation != [1, 1], 2), (is(I8), 3)],
        (_, Op::TransposeConv(conv)) => {
            &[(is(I8), 2), (inputs.len() == 4, 3), (conv.activation != Activation::None, 4)]
        }
        (_, Op::Gather(gather)) => &[(is(I8), 2), (is(Bool), 3), (gather.batch_axes > 0, 5)],
        (ResizeBilinear, Op::Resize(resize)) => &[(is(I8), 2), (resize.half_pixel, 3)],
        (_, Op::Resize(Resize { align_corners, half_pixel, .. })) => {
            &[(is(I8), 2), (align_corners | half_pixel, 3)]
        }
        (FullyConnected, _) => &[(is(I8), 4), (data.rank() != 2, 5)],
        (Add, _) => &[(is(I8), 2), (is(I64), 4)],
        (Sub, _) => &[(is(I8), 2), (broadcasts_deeply, 3), (is(I64), 4)],
        (Mul, _) => {
            &[(is(I8), 2), (scale(data) * scale(inputs[1]) >= scale(result), 3), (is(I64), 5)]
        }
        (Div, _) => &[(broadcasts_deeply, 2)],
        (Maximum | Minimum, _) => &[(is(I8), 2), (broadcasts_deeply, 3)],
        (FloorDiv, _) => &[(is(F32), 2)],
        (Abs, _) => &[(is(I8), 2), (is(I32), 5)],
        (Sign, _) => &[(is(I32), 2)],
        (Range, _) => &[(is(I64), 2)],
        (Cast, _) => {
            &[(either(U32), 2), (either(I8), 3), (either(U16), 4), (either(F16) || either(F64), 5)]
        }
        (Transpose, _) => &[(is(I8), 2), (is(Bool), 3), (rank > 4, 4), (rank > 5, 6)],
        (Slice, _) => &[(is(I8), 2), (is(Str), 3), (rank > 4, 5)],
        (StridedSlice, _) => &[(is(I8), 2), (is(Bool), 3), (rank > 4, 4), (is(Str), 5)],
        (Pad | PadV2, _) => &[(is(I8), 2), (rank > 4, 4)],
        (SpaceToBatchNd | BatchToSpaceNd, _) => &[(is(I8), 2), (data.rank() != 4, 3)],
        (Select, _) => &[(is(I8), 2), (rank == 5, 3)],
        (Tile, _) => &[(is(Str), 2), (is(I8), 3)],
        (Squeeze, _) => &[(is(Str), 2)],
        (Equal | NotEqual, _) => &[(is(Str), 3)],
        (GatherNd, _) => &[(is(Str), 2), (is(Bool), 5)],
        (BroadcastTo, _) => &[(true, 2), (is(I8), 3)],
        (Quantize, _) => &[(result.dtype == I16, 2), (per_channel(result), 3)],
        (Dequantize, _) => &[(is(I8), 2), (is(I16), 3), (per_channel(data), 5)],
        // For the rest, version 2 added int8, if there is one.
        _ => &[(is(I8) && builtin.releases().len() > 1, 2)],
    };
    needs.iter().filter(|(applies, _)| *applies).map(|&(_, version)| version).max().unwrap_or(1)
}
