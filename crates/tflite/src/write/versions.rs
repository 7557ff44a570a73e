//! The lowest version of an operator that can run it. A runtime refuses versions newer than itself,
//! so each needless step shuts out devices.

use litesmith_ir::DType::*;
use litesmith_ir::ops::{Activation, Resize};
use litesmith_ir::{DType, Graph, Node, Op, Type};

use super::lower::{Input, lower};
use super::model::{FIRST_WITH_BLOCKS, first_with};
use crate::schema::builtins::*;
use crate::schema::{Builtin, Release};

/// The first release that runs the operator that a node is written as, if it has one.
pub fn first_release(graph: &Graph, node: Node) -> Option<Release> {
    let op = graph.op_of(node);
    if let Op::Kept(op) = op {
        let version = if op.form.custom_code.is_empty() { op.form.version } else { 1 };
        return Builtin::from_name(&op.form.code).map(|builtin| first_with(builtin, version));
    }
    let lowered = lower(graph, op, &[0, 0]).ok()?;
    let type_of = |input: &Input| match input {
        Input::Value(value) => Some(graph.type_of(*value).clone()),
        Input::Constant(constant) => Some(Type::fixed(constant.dtype(), constant.shape())),
        Input::Omitted => None,
    };
    let types = Vec::from_iter(lowered.inputs.iter().filter_map(type_of));
    if types.iter().any(|ty| ty.quantization.as_ref().is_some_and(|grid| grid.block.is_some())) {
        return Some(FIRST_WITH_BLOCKS);
    }
    Some(match lowered.builtin {
        GATHER if types[0].dtype != graph.dtype(graph.results(node)[0]) => {
            first_with(EMBEDDING_LOOKUP, 4)
        }
        builtin => first_with(builtin, lowest(builtin, graph, node, &Vec::from_iter(&types))),
    })
}

pub(super) fn lowest_of_maximum(dtype: DType) -> usize {
    match dtype {
        I8 => 2,
        I16 => 4,
        _ => 1,
    }
}

/// `inputs` are the types of the operator's inputs as written.
pub(super) fn lowest(builtin: Builtin, graph: &Graph, node: Node, inputs: &[&Type]) -> usize {
    let op = graph.op_of(node);
    let result = graph.results(node).first().map(|&result| graph.type_of(result));
    let data = match builtin {
        SELECT_V2 | SPLIT => inputs.get(1).copied(),
        TRANSPOSE_CONV => inputs.get(2).copied(),
        _ => inputs.first().copied(),
    };
    let (Some(data), Some(result)) = (data, result) else { return 1 };
    let (is, rank) =
        (|dtype| data.dtype == dtype, inputs.iter().map(|ty| ty.rank()).max().unwrap_or(0));
    let broadcasts_deeply = rank > 4 && inputs.iter().any(|ty| ty.shape != data.shape);
    let per_channel = |ty: &Type| ty.quantization.as_ref().is_some_and(|grid| grid.axis.is_some());
    let scale = |ty: &Type| ty.quantization.as_ref().map_or(f32::NAN, |grid| grid.scale());
    let either = |dtype| is(dtype) || result.dtype == dtype;
    let bits = |ty: &Type| ty.quantization.as_ref().and_then(|grid| grid.bits);
    let weights = inputs.get(1).copied().unwrap_or(data);
    let hybrid = is(F32) && weights.is_quantized();
    let by_channel = weights.quantization.as_ref().is_some_and(|grid| !grid.is_per_tensor());

    let needs: &[(bool, usize)] = match (builtin, op) {
        (_, Op::Conv(conv)) => &[
            (hybrid, 2),
            (is(I8), 3),
            (hybrid && by_channel, 5),
            (conv.groups(graph).is_some_and(|groups| groups > 1), 6),
            (bits(weights).is_some(), 7),
            (is(I16), 8),
        ],
        (_, Op::Depthwise(conv)) => &[
            (conv.dilation != [1, 1], 2),
            (is(I8), 3),
            (is(I16), 5),
            (hybrid, 6),
            (bits(weights).is_some(), 7),
        ],
        (_, Op::TransposeConv(conv)) => {
            &[(true, 3), (conv.activation != Activation::None, 4), (is(I16), 5)]
        }
        (_, Op::Gather(gather)) => {
            &[(is(I8), 2), (is(Bool), 3), (is(I16), 4), (gather.batch_axes > 0, 5)]
        }
        (RESIZE_BILINEAR, Op::Resize(resize)) => {
            &[(is(I8), 2), (resize.half_pixel, 3), (is(I16), 4)]
        }
        (_, Op::Resize(Resize { align_corners, half_pixel, .. })) => {
            &[(is(I8), 2), (align_corners | half_pixel, 3), (is(I16), 4)]
        }
        (_, Op::FullyConnected(layer)) => &[
            (is(I8), 4),
            (graph.rank(layer.input) != 2, 5),
            (hybrid, 9),
            (bits(weights).is_some(), 10),
            (is(I16), 11),
            (hybrid && by_channel, 12),
            (is(I16) && bits(weights).is_some(), 13),
            (bits(weights) == Some(2), 14),
        ],
        (BATCH_MATMUL, _) => &[(is(I8), 2), (is(I16), 3), (hybrid, 4)],
        (ADD, _) => &[(is(I8), 2), (is(I16), 3), (is(I64), 4)],
        (SUB, _) => &[(is(I8), 2), (broadcasts_deeply, 3), (is(I64), 4), (is(I16), 5)],
        (MUL, _) => &[
            (is(I8), 2),
            (scale(data) * scale(inputs[1]) >= scale(result), 3),
            (is(I16), 4),
            (is(I64), 5),
        ],
        (DIV, _) => &[(broadcasts_deeply, 2)],
        (MAXIMUM | MINIMUM, _) => &[(true, lowest_of_maximum(data.dtype)), (broadcasts_deeply, 3)],
        (FLOOR_DIV, _) => &[(is(F32), 2)],
        (ABS, _) => &[(is(I8), 2), (is(I16), 3), (is(I32), 5)],
        (SIGN, _) => &[(is(I32), 2)],
        (RANGE, _) => &[(is(I64), 2)],
        (CAST, _) => {
            &[(either(U32), 2), (either(I8), 3), (either(U16), 4), (either(F16) || either(F64), 5)]
        }
        (TRANSPOSE, _) => &[(is(I8), 2), (is(Bool), 3), (rank > 4, 4), (is(I16), 5), (rank > 5, 6)],
        (SLICE, _) => &[(is(I8), 2), (is(Str), 3), (is(I16), 4), (rank > 4, 5)],
        (STRIDED_SLICE, _) => &[(is(I8), 2), (is(Bool), 3), (rank > 4 || is(I16), 4), (is(Str), 5)],
        (PAD | PADV2, _) => &[(is(I8), 2), (is(I16), 3), (rank > 4, 4)],
        (SPACE_TO_BATCH_ND | BATCH_TO_SPACE_ND, _) => {
            &[(is(I8), 2), (data.rank() != 4, 3), (is(I16), 4)]
        }

        (SPLIT, _) => &[(is(I8), 2), (is(I32), 3), (is(I16), 4)],
        (REVERSE_V2, _) => &[(is(I8), 3)],
        (SPLIT_V, _) => &[(is(I8), 2)],
        (PACK, _) => &[(is(I8), 2), (is(I16), 3)],
        (UNPACK, _) => &[(is(I8), 2), (is(I16), 4)],
        (TILE, _) => &[(is(Str), 2), (is(I8), 3)],
        (SQUEEZE, _) => &[(is(Str), 2)],
        (EQUAL | NOT_EQUAL, _) => &[(is(I8), 2), (is(Str), 3)],
        (GATHER_ND, _) => &[(is(Str), 2), (is(I16), 3), (is(Bool), 5)],
        (BROADCAST_TO, _) => &[(true, 2), (is(I8) || is(I16), 3)],
        (DYNAMIC_UPDATE_SLICE, _) => &[(is(I16), 4)],
        (QUANTIZE, _) => &[
            (result.dtype == I16, 2),
            (per_channel(result), 3),
            (bits(result).is_some(), 4),
            (bits(result).is_some() && result.dtype == U8, 5),
        ],
        (DEQUANTIZE, _) => &[
            (is(I8), 2),
            (is(I16) || is(F16), 3),
            (per_channel(data), 5),
            (bits(data) == Some(4), 6),
            (bits(data) == Some(2), 7),
            (bits(data).is_some() && is(U8), 8),
        ],
        (LEAKY_RELU, _) => &[(is(I16), 2)],
        (EXP | LOG | SQRT | REDUCE_PROD | SUM | GELU, _) => &[(data.is_quantized() && !is(U8), 2)],
        (SELECT_V2 | WHERE | FLOOR_MOD | CUSTOM, _) => &[],
        // For the rest, version 2 added int8 and version 3 int16, if there are such.
        _ => &[
            (is(I8) && builtin.releases().len() > 1, 2),
            (is(I16) && builtin.releases().len() > 2, 3),
        ],
    };
    needs.iter().filter(|(applies, _)| *applies).map(|&(_, version)| version).max().unwrap_or(1)
}
