//! Each op as one builtin operator.

use litesmith_ir::ops::*;
use litesmith_ir::{Constant, DType, Dim, Graph, Result, Value, bail};

use crate::schema::{Builtin, Field};

pub(crate) enum Input {
    Value(Value),
    /// An attribute that the operator takes as a tensor.
    Constant(Box<Constant>),
}

pub(crate) struct Lowered {
    pub builtin: Builtin,
    pub inputs: Vec<Input>,
    pub options: Vec<Field>,
}

macro_rules! fields {
    ($($field:expr),*) => { vec![$(Field::from($field)),*] };
}

fn ints(numbers: impl IntoIterator<Item = i64>) -> Input {
    let numbers: Vec<i32> =
        numbers.into_iter().map(|n| n.clamp(i32::MIN.into(), i32::MAX.into()) as i32).collect();
    Input::Constant(Constant::new(&[numbers.len()], &numbers).into())
}

fn axes(axes: &[usize]) -> Input {
    ints(axes.iter().map(|&axis| axis as i64))
}

fn scalar(number: usize) -> Input {
    Input::Constant(Constant::new(&[], &[number as i32]).into())
}

/// `regions` are the subgraph indices of the op's regions.
pub(crate) fn lower(graph: &Graph, op: &Op, regions: &[usize]) -> Result<Lowered> {
    let mut inputs: Vec<Input> = op.operands().into_iter().map(Input::Value).collect();
    let mut with = |index: usize, input: Input, builtin: Builtin| {
        inputs.insert(index, input);
        builtin
    };
    let (builtin, options) = match op {
        Op::Unary(op) => return plain(unary(op.kind), inputs),
        Op::Binary(op) => {
            return plain(binary(op.kind).map(|builtin| (builtin, fields![op.activation])), inputs);
        }
        Op::Compare(op) => (compare(op.kind), fields![]),
        Op::LeakyRelu(op) => (Builtin::LeakyRelu, vec![Field::Float(op.alpha.0)]),
        Op::Select(op) => {
            let same = |other| graph.type_of(op.condition).same_shape(graph.type_of(other));
            (
                if same(op.on_true) && same(op.on_false) {
                    Builtin::Select
                } else {
                    Builtin::SelectV2
                },
                fields![],
            )
        }
        Op::Cast(_) => (Builtin::Cast, fields![]),
        Op::Bitcast(_) => (Builtin::Bitcast, fields![]),
        Op::Part(op) => match op.kind {
            PartKind::Real => (Builtin::Real, fields![]),
            PartKind::Imaginary => (Builtin::Imag, fields![]),
            PartKind::Magnitude => (Builtin::ComplexAbs, fields![]),
        },
        Op::Rfft2d(op) => {
            let sides = &graph.shape(op.input)[graph.rank(op.input) - 2..];
            (with(1, ints(sides.iter().filter_map(Dim::fixed)), Builtin::Rfft2d), fields![])
        }

        &Op::Conv(Conv { stride, dilation, padding, activation, .. }) => (
            Builtin::Conv2d,
            fields![padding, stride[1], stride[0], activation, dilation[1], dilation[0]],
        ),
        &Op::Depthwise(Depthwise {
            input, filter, stride, dilation, padding, activation, ..
        }) => {
            let multiplier =
                graph.shape(filter)[3].div_floor(graph.shape(input)[3].clone()).size().unwrap_or(1);
            let options = fields![
                padding,
                stride[1],
                stride[0],
                multiplier,
                activation,
                dilation[1],
                dilation[0]
            ];
            (Builtin::DepthwiseConv2d, options)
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
            (Builtin::TransposeConv, fields![padding, stride[1], stride[0], activation])
        }
        Op::FullyConnected(op) => {
            let (plain_weights, keep_rank) = (Field::Byte(0), graph.rank(op.input) != 2);
            (Builtin::FullyConnected, fields![op.activation, plain_weights, keep_rank])
        }
        Op::MatMul(op) => (Builtin::BatchMatmul, fields![op.transpose_lhs, op.transpose_rhs]),

        &Op::Pool(Pool { kind, size, stride, padding, activation, .. }) => {
            let builtin =
                if kind == PoolKind::Max { Builtin::MaxPool2d } else { Builtin::AveragePool2d };
            (builtin, fields![padding, stride[1], stride[0], size[1], size[0], activation])
        }
        &Op::Resize(Resize { kind, align_corners, half_pixel, .. }) => match kind {
            ResizeKind::Bilinear => (
                Builtin::ResizeBilinear,
                fields![Field::Unused, Field::Unused, align_corners, half_pixel],
            ),
            ResizeKind::Nearest => {
                (Builtin::ResizeNearestNeighbor, fields![align_corners, half_pixel])
            }
        },
        Op::Blocks(op) if op.kind == BlockKind::DepthToSpace => {
            (Builtin::DepthToSpace, fields![op.block])
        }
        Op::Blocks(op) => (Builtin::SpaceToDepth, fields![op.block]),
        Op::SpaceToBatch(op) => (with(1, axes(&op.block), Builtin::SpaceToBatchNd), fields![]),
        Op::BatchToSpace(op) => (with(1, axes(&op.block), Builtin::BatchToSpaceNd), fields![]),

        Op::Reduce(op) => (with(1, axes(&op.axes), reduce(op.kind)), fields![op.keep_dims]),
        Op::ArgReduce(op) => {
            let builtin = if op.kind == ArgKind::Max { Builtin::ArgMax } else { Builtin::ArgMin };
            (with(1, scalar(op.axis), builtin), fields![op.to])
        }
        Op::Normalize(op) => match op.kind {
            NormalizeKind::Softmax => (Builtin::Softmax, vec![Field::Float(1.0)]),
            NormalizeKind::LogSoftmax => (Builtin::LogSoftmax, fields![]),
            NormalizeKind::L2 => (Builtin::L2Normalization, fields![Activation::None]),
        },

        Op::ReduceOver(op) => (reduce(op.reduction), fields![true]),
        Op::Cumsum(op) => {
            (with(1, scalar(op.axis), Builtin::Cumsum), fields![op.exclusive, op.reverse])
        }
        Op::TopK(_) => (Builtin::TopKV2, fields![]),
        Op::Nonzero(_) => (Builtin::Where, fields![]),
        Op::Unique(_) => (Builtin::Unique, fields![DType::I32]),
        Op::Suppress(_) => (Builtin::NonMaxSuppressionV5, fields![]),

        Op::TransposeBy(_) => (Builtin::Transpose, fields![]),
        Op::Reshape(_) => (Builtin::Reshape, fields![]),
        Op::ExpandDims(op) => (with(1, scalar(op.axis), Builtin::ExpandDims), fields![]),
        Op::Squeeze(op) => {
            (Builtin::Squeeze, vec![Field::Ints(op.axes.iter().map(|&axis| axis as i32).collect())])
        }
        Op::Transpose(op) => (with(1, axes(&op.order), Builtin::Transpose), fields![]),
        Op::BroadcastTo(_) => (Builtin::BroadcastTo, fields![]),
        Op::Tile(_) => (Builtin::Tile, fields![]),
        Op::Concat(op) => (Builtin::Concatenation, fields![op.axis]),
        Op::Shape(op) => (Builtin::Shape, fields![op.to]),
        Op::Range(_) => (Builtin::Range, fields![]),

        Op::Slice(op) => return slice(graph, op, inputs),
        Op::Extract(_) => (Builtin::Slice, fields![]),
        Op::Pad(op) if is_zero(graph, op.fill) => {
            inputs.pop();
            (Builtin::Pad, fields![])
        }
        Op::Pad(_) => (Builtin::PadV2, fields![]),
        Op::MirrorPad(op) => (Builtin::MirrorPad, fields![op.repeat_edge]),
        Op::Gather(op) => (Builtin::Gather, fields![op.axis, op.batch_axes]),
        Op::GatherNd(_) => (Builtin::GatherNd, fields![]),
        Op::OneHot(op) => (Builtin::OneHot, fields![op.axis]),
        Op::Overwrite(_) => (Builtin::DynamicUpdateSlice, fields![]),
        Op::ScatterNd(_) => (Builtin::ScatterNd, fields![]),
        Op::Segment(op) => match op.kind {
            SegmentKind::Sum => (Builtin::UnsortedSegmentSum, fields![]),
            SegmentKind::Product => (Builtin::UnsortedSegmentProd, fields![]),
            SegmentKind::Max => (Builtin::UnsortedSegmentMax, fields![]),
            SegmentKind::Min => (Builtin::UnsortedSegmentMin, fields![]),
        },
        Op::Random(op) => {
            let builtin = if op.kind == RandomKind::Uniform {
                Builtin::RandomUniform
            } else {
                Builtin::RandomStandardNormal
            };
            (builtin, op.seed.map(Field::Long).into())
        }
        Op::Custom(_) => (Builtin::Custom, fields![]),

        Op::Quantize(_) => (Builtin::Quantize, fields![]),
        Op::Dequantize(_) => (Builtin::Dequantize, fields![]),
        Op::If(_) => (Builtin::If, fields![regions[0], regions[1]]),
        Op::While(_) => (Builtin::While, fields![regions[0], regions[1]]),
        Op::Call(_) | Op::IndexOf(_) | Op::Standardize(_) | Op::FakeQuantize(_) => {
            return plain(None, inputs);
        }
    };
    Ok(Lowered { builtin, inputs, options })
}

fn plain(builtin: Option<(Builtin, Vec<Field>)>, inputs: Vec<Input>) -> Result<Lowered> {
    let Some((builtin, options)) = builtin else {
        bail!("internal error: the op has no builtin operator")
    };
    Ok(Lowered { builtin, inputs, options })
}

fn is_zero(graph: &Graph, value: Value) -> bool {
    let zero = graph.type_of(value).quantization.as_ref().map_or(0, |grid| grid.zero_points[0]);
    graph.constant(value).and_then(Constant::splat) == Some(zero.into())
}

/// SLICE where that can say it, as more back ends take it than STRIDED_SLICE.
fn slice(graph: &Graph, op: &Slice, mut inputs: Vec<Input>) -> Result<Lowered> {
    let window = |(axis, span): (usize, &Span)| match op.keeps(graph, axis) {
        true => Some((0, span.count.fixed().unwrap_or(-1))),
        false => Some((span.start.fixed()?, span.count.fixed()?)).filter(|_| span.step.is(1)),
    };
    let windows: Option<Vec<(i64, i64)>> =
        op.spans(graph)?.iter().enumerate().map(window).collect();
    if let Some(windows) = windows {
        inputs.splice(1.., [ints(windows.iter().map(|w| w.0)), ints(windows.iter().map(|w| w.1))]);
        return Ok(Lowered { builtin: Builtin::Slice, inputs, options: fields![] });
    }
    // A bound that means "to the end" becomes a bit of a mask, as the kernel's own sums overflow.
    let mut masks = Vec::new();
    for (which, bounds) in [op.begin, op.end].into_iter().enumerate() {
        let (mut mask, known) = (0, graph.integers(bounds).zip(graph.integers(op.step)));
        if let Some((mut bounds, steps)) = known {
            for (axis, (bound, step)) in bounds.iter_mut().zip(steps).enumerate() {
                if *bound == Span::open_bounds(step)[which] {
                    (*bound, mask) = (0, mask | 1 << axis);
                }
            }
            inputs[1 + which] = ints(bounds);
        }
        masks.push(Field::Int(mask));
    }
    Ok(Lowered { builtin: Builtin::StridedSlice, inputs, options: masks })
}

fn unary(kind: UnaryKind) -> Option<(Builtin, Vec<Field>)> {
    let builtin = match kind {
        UnaryKind::Abs => Builtin::Abs,
        UnaryKind::Neg => Builtin::Neg,
        UnaryKind::Sign => Builtin::Sign,
        UnaryKind::Floor => Builtin::Floor,
        UnaryKind::Ceil => Builtin::Ceil,
        UnaryKind::Round => Builtin::Round,
        UnaryKind::Sqrt => Builtin::Sqrt,
        UnaryKind::Rsqrt => Builtin::Rsqrt,
        UnaryKind::Square => Builtin::Square,
        UnaryKind::Exp => Builtin::Exp,
        UnaryKind::Log => Builtin::Log,
        UnaryKind::Sin => Builtin::Sin,
        UnaryKind::Cos => Builtin::Cos,
        UnaryKind::Tanh => Builtin::Tanh,
        UnaryKind::Logistic => Builtin::Logistic,
        UnaryKind::Relu => Builtin::Relu,
        UnaryKind::Relu6 => Builtin::Relu6,
        UnaryKind::ReluN1To1 => Builtin::ReluN1To1,
        UnaryKind::Elu => Builtin::Elu,
        UnaryKind::HardSwish => Builtin::HardSwish,
        UnaryKind::Not => Builtin::LogicalNot,
        UnaryKind::Gelu | UnaryKind::GeluTanh => {
            return Some((Builtin::Gelu, fields![kind == UnaryKind::GeluTanh]));
        }
        _ => return None,
    };
    Some((builtin, fields![]))
}

fn binary(kind: BinaryKind) -> Option<Builtin> {
    Some(match kind {
        BinaryKind::Add => Builtin::Add,
        BinaryKind::Sub => Builtin::Sub,
        BinaryKind::Mul => Builtin::Mul,
        BinaryKind::Div => Builtin::Div,
        BinaryKind::FloorDiv => Builtin::FloorDiv,
        BinaryKind::FloorMod => Builtin::FloorMod,
        BinaryKind::Pow => Builtin::Pow,
        BinaryKind::Maximum => Builtin::Maximum,
        BinaryKind::Minimum => Builtin::Minimum,
        BinaryKind::SquaredDifference => Builtin::SquaredDifference,
        BinaryKind::Prelu => Builtin::Prelu,
        BinaryKind::And => Builtin::LogicalAnd,
        BinaryKind::Or => Builtin::LogicalOr,
        BinaryKind::Atan2 => Builtin::Atan2,
        BinaryKind::BitXor => Builtin::BitwiseXor,
        BinaryKind::ShiftRight => Builtin::RightShift,
        _ => return None,
    })
}

fn compare(kind: CompareKind) -> Builtin {
    match kind {
        CompareKind::Equal => Builtin::Equal,
        CompareKind::NotEqual => Builtin::NotEqual,
        CompareKind::Less => Builtin::Less,
        CompareKind::LessEqual => Builtin::LessEqual,
        CompareKind::Greater => Builtin::Greater,
        CompareKind::GreaterEqual => Builtin::GreaterEqual,
    }
}

fn reduce(kind: ReduceKind) -> Builtin {
    match kind {
        ReduceKind::Sum => Builtin::Sum,
        ReduceKind::Mean => Builtin::Mean,
        ReduceKind::Product => Builtin::ReduceProd,
        ReduceKind::Max => Builtin::ReduceMax,
        ReduceKind::Min => Builtin::ReduceMin,
        ReduceKind::Any => Builtin::ReduceAny,
        ReduceKind::All => Builtin::ReduceAll,
    }
}
