//! Each op as one builtin operator.

use litesmith_ir::ops::*;
use litesmith_ir::{Constant, DType, Diagnostic, Dim, Graph, Node, Result, Value, error};

use super::options::options;
use crate::schema::Builtin;
use crate::schema::builtins::*;
use crate::schema::kinds::{self, builtin_of};

pub(super) enum Input {
    Value(Value),
    /// An attribute that the operator takes as a tensor.
    Constant(Box<Constant>),
    Omitted,
}

pub(super) struct Lowered {
    pub builtin: Builtin,
    pub inputs: Vec<Input>,
    pub options: Settings,
}

/// The op's operands, but a fully connected layer makes rows of its input by itself.
pub(super) fn operands(graph: &Graph, op: &Op) -> Vec<Value> {
    let mut operands = op.operands().to_vec();
    if let Op::FullyConnected(FullyConnected { input, .. }) = *op
        && let Some(Op::Reshape(reshape)) = graph.producer(input).map(|node| graph.op_of(node))
        && let [rows, whole] = [input, reshape.input].map(|value| graph.type_of(value))
        && rows.rank() == 2
        && whole.rank() > 2
        && rows.channels().same_as(&whole.channels())
        && rows.quantization == whole.quantization
    {
        operands[0] = reshape.input;
    }
    operands
}

/// The nodes that become operators, in order.
pub(crate) fn written_nodes(graph: &Graph) -> Vec<Node> {
    let mut needed = vec![false; graph.value_count()];
    graph.outputs().iter().for_each(|output| needed[output.index()] = true);
    let mut nodes = graph.schedule();
    nodes.reverse();
    nodes.retain(|&node| {
        let written = graph.results(node).iter().any(|result| needed[result.index()]);
        for operand in operands(graph, graph.op_of(node)) {
            needed[operand.index()] |= written;
        }
        written
    });
    nodes.reverse();
    nodes
}

pub(super) fn ints(numbers: impl IntoIterator<Item = i64>) -> Input {
    let numbers: Vec<i32> =
        numbers.into_iter().map(|n| n.clamp(i32::MIN.into(), i32::MAX.into()) as i32).collect();
    Input::Constant(Constant::new(&[numbers.len()], &numbers).into())
}

fn axes(axes: &[usize]) -> Input {
    ints(axes.iter().map(|&axis| axis as i64))
}

pub(super) fn scalar(number: usize) -> Input {
    Input::Constant(Constant::new(&[], &[number as i32]).into())
}

/// `regions` are the subgraph indices of the op's regions.
pub(super) fn lower(graph: &Graph, op: &Op, regions: &[usize]) -> Result<Lowered> {
    let mut inputs: Vec<Input> = operands(graph, op).into_iter().map(Input::Value).collect();
    let mut with = |index: usize, input: Input, builtin: Builtin| {
        inputs.insert(index, input);
        builtin
    };
    let (builtin, options) = match op {
        Op::Unary(op) => match member(kinds::UNARY, op.kind)? {
            GELU => (GELU, options![approximate = op.kind == UnaryKind::GeluTanh]),
            builtin => (builtin, options![]),
        },
        Op::Binary(op) => {
            let mut options = options![fused_activation_function = op.activation];
            if matches!(op.kind, BinaryKind::Add | BinaryKind::Sub) {
                options.0.extend(options![pot_scale_int16 = graph.dtype(op.lhs) != DType::I16].0);
            }
            (member(kinds::BINARY, op.kind)?, options)
        }
        Op::Compare(op) => (member(kinds::COMPARE, op.kind)?, options![]),
        Op::LeakyRelu(op) => (LEAKY_RELU, options![alpha = op.alpha.0]),
        // SELECT would do for equal shapes, but Micro lacks it.
        Op::Select(_) => (SELECT_V2, options![]),
        // Delegates widen half-precision weights once, when they come through this operator.
        &Op::Cast(Cast { input, to: DType::F32 })
            if graph.dtype(input) == DType::F16 && graph.constant(input).is_some() =>
        {
            (DEQUANTIZE, options![])
        }
        Op::Cast(_) => (CAST, options![]),
        Op::Bitcast(_) => (BITCAST, options![]),
        Op::Part(op) => (member(kinds::PART, op.kind)?, options![]),
        Op::Rfft2d(op) => {
            let sides = &graph.shape(op.input)[graph.rank(op.input) - 2..];
            (with(1, ints(sides.iter().filter_map(Dim::fixed)), RFFT2D), options![])
        }

        &Op::Conv(Conv { input, bias, stride, dilation, padding, activation, .. }) => (
            CONV_2D,
            sliding(
                padding,
                stride,
                activation,
                options![
                    dilation_h_factor = dilation[0],
                    dilation_w_factor = dilation[1],
                    quantized_bias_type = bias_type(graph, input, bias)
                ],
            ),
        ),
        &Op::Depthwise(Depthwise {
            input, filter, stride, dilation, padding, activation, ..
        }) => {
            let multiplier =
                graph.shape(filter)[3].div_floor(graph.shape(input)[3].clone()).size().unwrap_or(1);
            let options = options![
                depth_multiplier = multiplier,
                dilation_h_factor = dilation[0],
                dilation_w_factor = dilation[1],
            ];
            (DEPTHWISE_CONV_2D, sliding(padding, stride, activation, options))
        }
        &Op::TransposeConv(TransposeConv {
            input,
            filter,
            bias,
            shape,
            stride,
            padding,
            activation,
        }) => {
            inputs = [shape, filter, input, bias].map(Input::Value).into();
            let options = options![quantized_bias_type = bias_type(graph, input, bias)];
            (TRANSPOSE_CONV, sliding(padding, stride, activation, options))
        }
        Op::FullyConnected(op) => {
            let options = options![
                fused_activation_function = op.activation,
                keep_num_dims = graph.rank(op.input) != 2,
                asymmetric_quantize_inputs = is_hybrid(graph, op.input, op.filter),
                quantized_bias_type = bias_type(graph, op.input, op.bias),
            ];
            (FULLY_CONNECTED, options)
        }
        Op::MatMul(op) => {
            let options = options![
                adj_x = op.transpose_lhs,
                adj_y = op.transpose_rhs,
                asymmetric_quantize_inputs = is_hybrid(graph, op.lhs, op.rhs),
            ];
            (BATCH_MATMUL, options)
        }

        &Op::Pool(Pool { kind, size, stride, padding, activation, .. }) => {
            let builtin = if kind == PoolKind::Max { MAX_POOL_2D } else { AVERAGE_POOL_2D };
            let options = options![filter_height = size[0], filter_width = size[1]];
            (builtin, sliding(padding, stride, activation, options))
        }
        &Op::Resize(Resize { kind, align_corners, half_pixel, .. }) => (
            if kind == ResizeKind::Bilinear { RESIZE_BILINEAR } else { RESIZE_NEAREST_NEIGHBOR },
            options![align_corners = align_corners, half_pixel_centers = half_pixel],
        ),
        Op::Blocks(op) if op.kind == BlockKind::DepthToSpace => {
            (DEPTH_TO_SPACE, options![block_size = op.block])
        }
        Op::Blocks(op) => (SPACE_TO_DEPTH, options![block_size = op.block]),
        Op::SpaceToBatch(op) => (with(1, axes(&op.block), SPACE_TO_BATCH_ND), options![]),
        Op::BatchToSpace(op) => (with(1, axes(&op.block), BATCH_TO_SPACE_ND), options![]),

        Op::Reduce(op) => (
            with(1, axes(&op.axes), member(kinds::REDUCE, op.kind)?),
            options![keep_dims = op.keep_dims],
        ),
        Op::ArgReduce(op) => {
            let builtin = if op.kind == ArgKind::Max { ARG_MAX } else { ARG_MIN };
            (with(1, scalar(op.axis), builtin), options![output_type = op.to])
        }
        Op::Normalize(op) => match op.kind {
            NormalizeKind::Softmax => (SOFTMAX, options![beta = 1.0]),
            NormalizeKind::LogSoftmax => (LOG_SOFTMAX, options![]),
            NormalizeKind::L2 => {
                (L2_NORMALIZATION, options![fused_activation_function = Activation::None])
            }
        },

        Op::ReduceOver(op) => (member(kinds::REDUCE, op.reduction)?, options![keep_dims = true]),
        Op::Cumsum(op) => (
            with(1, scalar(op.axis), CUMSUM),
            options![exclusive = op.exclusive, reverse = op.reverse],
        ),
        Op::TopK(_) => (TOPK_V2, options![]),
        Op::Nonzero(_) => (WHERE, options![]),
        Op::Unique(_) => (UNIQUE, options![idx_out_type = DType::I32]),
        Op::Suppress(_) => (NON_MAX_SUPPRESSION_V5, options![]),

        Op::TransposeBy(_) => (TRANSPOSE, options![]),
        Op::Reshape(_) => (RESHAPE, options![]),
        Op::ExpandDims(op) => (with(1, scalar(op.axis), EXPAND_DIMS), options![]),
        Op::Squeeze(op) => (SQUEEZE, options![squeeze_dims = &op.axes[..]]),
        Op::Transpose(op) => (with(1, axes(&op.order), TRANSPOSE), options![]),
        Op::BroadcastTo(_) => (BROADCAST_TO, options![]),
        Op::Tile(_) => (TILE, options![]),
        Op::Concat(op) => (CONCATENATION, options![axis = op.axis]),
        Op::Shape(op) => (SHAPE, options![out_type = op.to]),
        Op::Range(_) => (RANGE, options![]),

        Op::Slice(op) => return slice(graph, op, inputs),
        Op::Extract(_) => (SLICE, options![]),
        Op::Pad(op) if is_zero(graph, op.fill) => {
            inputs.pop();
            (PAD, options![])
        }
        Op::Pad(_) => (PADV2, options![]),
        Op::MirrorPad(op) => (MIRROR_PAD, options![mode = op.repeat_edge]),
        Op::Gather(op) => (GATHER, options![axis = op.axis, batch_dims = op.batch_axes]),
        Op::GatherNd(_) => (GATHER_ND, options![]),
        Op::OneHot(op) => (ONE_HOT, options![axis = op.axis]),
        Op::Overwrite(_) => (DYNAMIC_UPDATE_SLICE, options![]),
        Op::ScatterNd(_) => (SCATTER_ND, options![]),
        Op::Segment(op) => (member(kinds::SEGMENT, op.kind)?, options![]),
        Op::Random(op) => {
            let builtin = if op.kind == RandomKind::Uniform {
                RANDOM_UNIFORM
            } else {
                RANDOM_STANDARD_NORMAL
            };
            (builtin, options![seed = op.seed[0], seed2 = op.seed[1]])
        }
        Op::Custom(_) => (CUSTOM, options![]),

        Op::Quantize(_) => (QUANTIZE, options![]),
        Op::Dequantize(_) => (DEQUANTIZE, options![]),
        Op::If(_) => {
            (IF, options![then_subgraph_index = regions[0], else_subgraph_index = regions[1]])
        }
        Op::While(_) => {
            (WHILE, options![cond_subgraph_index = regions[0], body_subgraph_index = regions[1]])
        }
        Op::AllReduce(_)
        | Op::Call(_)
        | Op::Kept(_)
        | Op::IndexOf(_)
        | Op::Standardize(_)
        | Op::FakeQuantize(_) => {
            return Err(no_builtin());
        }
    };
    Ok(Lowered { builtin, inputs, options })
}

fn member<Kind: PartialEq>(family: &'static [(Kind, Builtin)], kind: Kind) -> Result<Builtin> {
    builtin_of(family, kind).ok_or_else(no_builtin)
}

fn no_builtin() -> Diagnostic {
    error!("internal error: the op has no builtin operator")
}

/// The options that every operator with a window has, and `more`.
fn sliding(
    padding: Padding,
    stride: [usize; 2],
    fused: Activation,
    mut more: Settings,
) -> Settings {
    let shared = options![
        padding = padding,
        stride_h = stride[0],
        stride_w = stride[1],
        fused_activation_function = fused,
    ];
    more.0.extend(shared.0);
    more
}

/// Only 16-bit layers have a choice, and `f32` stands for none.
fn bias_type(graph: &Graph, input: Value, bias: Value) -> DType {
    if graph.dtype(input) == DType::I16 { graph.dtype(bias) } else { DType::F32 }
}

/// Whether the kernel quantizes its input as it runs.
pub(crate) fn is_hybrid(graph: &Graph, input: Value, weights: Value) -> bool {
    graph.type_of(weights).is_quantized() && !graph.type_of(input).is_quantized()
}

pub(super) fn is_zero(graph: &Graph, value: Value) -> bool {
    let zero = graph.type_of(value).quantization.as_ref().map_or(0, |grid| grid.zero_points[0]);
    graph.constant(value).and_then(Constant::splat) == Some(zero.into())
}

/// SLICE where that can say it, as more back ends take it than STRIDED_SLICE.
fn slice(graph: &Graph, op: &Slice, mut inputs: Vec<Input>) -> Result<Lowered> {
    let window = |(axis, span): (usize, &Span)| match op.keeps(graph, axis) {
        // The GPU refuses SLICE's size of -1, but old runtimes have no other way above rank 4.
        true => Some((0, span.count.fixed().or((graph.rank(op.input) > 4).then_some(-1))?)),
        false => Some((span.start.fixed()?, span.count.fixed()?)).filter(|_| span.step.is(1)),
    };
    let windows: Option<Vec<(i64, i64)>> =
        op.spans(graph)?.iter().enumerate().map(window).collect();
    if let Some(windows) = windows {
        inputs.splice(1.., [ints(windows.iter().map(|w| w.0)), ints(windows.iter().map(|w| w.1))]);
        return Ok(Lowered { builtin: SLICE, inputs, options: options![] });
    }
    // A bound that means "to the end" becomes a bit of a mask, as the kernel's own sums overflow.
    let mut masks = Vec::new();
    for (which, bounds) in [op.begin, op.end].into_iter().enumerate() {
        let (mut mask, known) = (0usize, graph.integers(bounds).zip(graph.integers(op.step)));
        if let Some((mut bounds, steps)) = known {
            for (axis, (bound, step)) in bounds.iter_mut().zip(steps).enumerate() {
                if *bound == Span::open_bounds(step)[which] {
                    (*bound, mask) = (0, mask | 1 << axis);
                } else if let Some(size) = graph.shape(op.input)[axis].fixed().filter(|_| step > 0)
                {
                    // The GPU does not clamp bounds by itself.
                    *bound = (*bound).clamp(-size, size);
                }
            }
            inputs[1 + which] = ints(bounds);
        }
        masks.push(mask);
    }
    Ok(Lowered {
        builtin: STRIDED_SLICE,
        inputs,
        options: options![begin_mask = masks[0], end_mask = masks[1]],
    })
}
