//! The conditions that a device's file can put on a kernel.

use litesmith_ir::ops::*;
use litesmith_ir::{DType, Dim, Graph, Node, Value};
use serde::Deserialize;

use crate::hazards::{is_merged_wrongly, sums_spoiled_lanes};

/// A figure of an op that a kernel can bound.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Limit {
    Inputs,
    Stride,
    Window,
    Channels,
}

impl Limit {
    pub fn measure(self, graph: &Graph, op: &Op) -> usize {
        let size = |size: &Dim| size.size().unwrap_or(usize::MAX);
        let longer = |sides: [usize; 2]| sides[0].max(sides[1]);
        match (self, op) {
            (Self::Inputs, _) => op.operands().len(),
            (Self::Channels, _) => {
                op.operands().first().map_or(0, |&x| size(&graph.type_of(x).channels()))
            }
            (Self::Stride, _) => stride(op).map_or(0, longer),
            (Self::Window, Op::Pool(op)) => longer(op.size),
            (Self::Window, _) => match op.weights().map(|weights| graph.shape(weights.filter)) {
                Some([_, height, width, _]) => longer([size(height), size(width)]),
                _ => 0,
            },
        }
    }

    pub fn noun(self) -> &'static str {
        match self {
            Self::Inputs => "a number of inputs",
            Self::Stride => "a stride",
            Self::Window => "a window's side",
            Self::Channels => "a number of channels",
        }
    }
}

/// A need that does not concern an op is met by it. `docs/targets.md` says what each means.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Need {
    ConstantWeights,
    ComputedInput,
    UniformNumbers,
    OneScale,
    NoActivation,
    NoPadding,
    EvenPadding,
    EqualStrides,
    EqualShapes,
    FourAxesToBroadcast,
    ComputedCondition,
    ChannelSlopes,
    EqualBatches,
    Forward,
    UnitSteps,
    FixedWindow,
    NoRepeatedEdge,
    ShortIndices,
    IndexVector,
    LastAxis,
    OneImage,
    ImageSides,
    Doubling,
    GentleSlope,
    WholeBatch,
    ConstantStart,
    NoScalarResult,
    FractionalPower,
    DistinctOperands,
    WindowToMultiply,
    ComputedOperands,
    FiniteLanes,
    Unmerged,
}

impl Need {
    /// Whether the need is about the float ops around an op, rather than about the op alone.
    pub fn concerns_neighbours(self) -> bool {
        matches!(self, Self::Unmerged | Self::FiniteLanes)
    }

    /// Completes "no kernel for this op ...".
    pub fn otherwise(self) -> &'static str {
        match self {
            Self::ConstantWeights => "with weights that are computed",
            Self::ComputedInput => "with a constant as its first operand",
            Self::UniformNumbers => "with quantized weights on floats",
            Self::OneScale => "with several scales or fewer than 8 bits",
            Self::NoActivation => "with an activation",
            Self::NoPadding => "with padding",
            Self::EvenPadding => "with more padding on one side",
            Self::GentleSlope => "with a slope outside 0 to 1",
            Self::WholeBatch => "along its first axis",
            Self::ConstantStart => "from a start that is computed",
            Self::NoScalarResult => "that gives a scalar",
            Self::FractionalPower => "with an exponent that may be whole",
            Self::FiniteLanes => {
                "after a division, logarithm or root, unless channels come in fours"
            }
            Self::DistinctOperands => "of a tensor with itself",
            Self::ComputedOperands => "with a constant",
            Self::WindowToMultiply => "that multiplies channels with a window of one pixel",
            Self::Unmerged => "that it would merge wrongly with the op before it",
            Self::EqualStrides => "with unequal strides",
            Self::EqualShapes => "that broadcasts",
            Self::FourAxesToBroadcast => "that broadcasts below rank 4",
            Self::ComputedCondition => "with a constant condition",
            Self::ChannelSlopes => "unless it has one constant slope for each channel",
            Self::EqualBatches => "with batches that broadcast",
            Self::Forward => "that runs backwards or skips the first element",
            Self::UnitSteps => "with steps other than 1",
            Self::FixedWindow => "unless it takes fixed ranges of neighbours",
            Self::NoRepeatedEdge => "that repeats the edge",
            Self::ShortIndices => "with 64-bit indices",
            Self::IndexVector => "unless its indices are one vector",
            Self::LastAxis => "along any axis but the last",
            Self::OneImage => "unless its input is one image",
            Self::ImageSides => "over a batch or over channels",
            Self::Doubling => "unless it scales both sides by 2, 4 or 8",
        }
    }

    pub fn is_met(self, graph: &Graph, node: Node) -> bool {
        let (op, result) = (graph.op_of(node), graph.type_of(graph.results(node)[0]));
        let operands = op.operands();
        let is_constant = |value: Value| graph.constant(value).is_some();
        let is_number = |value: Value| is_constant(value) && graph.rank(value) == 0;
        let is_whole = |value: Value| stored_alike(graph.shape(value), &result.shape);
        let is_channels = |value: Value| {
            is_constant(value)
                && result.rank() > 1
                && matches!(graph.shape(value), [size] if size.same_as(&result.channels()))
        };
        let steps_are = |op: &Slice, fine: fn(i64) -> bool| {
            graph.integers(op.step).is_some_and(|steps| steps.into_iter().all(fine))
        };
        match (self, op) {
            (Self::ConstantWeights, _) => op.weights().is_none_or(|weights| {
                graph.is_weight(weights.filter) && graph.is_weight(weights.bias)
            }),
            (Self::ComputedInput, _) => !graph.is_weight(operands[0]),
            (Self::UniformNumbers, _) => {
                let is_quantized =
                    |index: usize| operands.get(index).map(|&x| graph.type_of(x).is_quantized());
                is_quantized(1).is_none() || is_quantized(0) == is_quantized(1)
            }
            (Self::OneScale, _) => {
                let types = operands.iter().map(|&x| graph.type_of(x)).chain([result]);
                types
                    .filter_map(|ty| ty.quantization.as_ref())
                    .all(|grid| grid.is_per_tensor() && grid.bits.is_none())
            }
            (Self::NoActivation, _) => op.activation().is_none_or(|it| it == Activation::None),
            (
                Self::NoPadding,
                Op::Pool(Pool { padding, .. })
                | Op::Conv(Conv { padding, .. })
                | Op::Depthwise(Depthwise { padding, .. })
                | Op::TransposeConv(TransposeConv { padding, .. }),
            ) => *padding == Padding::Valid,
            (Self::EqualStrides, _) => stride(op).is_none_or(|stride| stride[0] == stride[1]),
            (Self::EqualShapes, _) if op.is_elementwise() => {
                operands.iter().all(|&x| is_whole(x) || is_number(x))
            }
            (Self::FourAxesToBroadcast, _) if op.is_elementwise() => {
                operands.iter().all(|&x| graph.rank(x) == 4)
                    || operands
                        .iter()
                        .all(|&x| is_whole(x) && !is_constant(x) || is_number(x) || is_channels(x))
                        && operands.iter().any(|&x| is_whole(x))
            }
            (Self::ComputedCondition, Op::Select(op)) => !is_constant(op.condition),
            (Self::ChannelSlopes, Op::Binary(op)) => is_channels(op.rhs),
            (Self::EqualBatches, Op::MatMul(op)) => {
                let [lhs, rhs] = [op.lhs, op.rhs].map(|x| &graph.shape(x)[..graph.rank(x) - 2]);
                stored_alike(lhs, rhs)
            }
            (Self::Forward, Op::Slice(op)) => steps_are(op, |step| step > 0),
            (Self::Forward, Op::Cumsum(op)) => !op.reverse && !op.exclusive,
            (Self::UnitSteps, Op::Slice(op)) => steps_are(op, |step| step == 1),
            (Self::FixedWindow, Op::Slice(op)) => op.spans(graph).is_ok_and(|spans| {
                spans.iter().enumerate().all(|(axis, span)| {
                    let is_fixed = span.start.fixed().and(span.count.fixed()).is_some();
                    op.keeps(graph, axis) || is_fixed && span.step.is(1)
                })
            }),
            (Self::NoRepeatedEdge, Op::MirrorPad(op)) => !op.repeat_edge,
            (Self::ShortIndices, Op::ArgReduce(_) | Op::Shape(_)) => result.dtype == DType::I32,
            (
                Self::ShortIndices,
                Op::Gather(Gather { indices, .. }) | Op::GatherNd(GatherNd { indices, .. }),
            ) => graph.dtype(*indices) == DType::I32,
            (Self::IndexVector, Op::Gather(op)) => {
                graph.rank(op.indices) == 1 && op.batch_axes == 0
            }
            (
                Self::LastAxis,
                Op::ArgReduce(ArgReduce { input, axis, .. })
                | Op::Cumsum(Cumsum { input, axis, .. }),
            ) => axis + 1 == graph.rank(*input),
            (Self::OneImage, _) => {
                let shape = graph.shape(operands[0]);
                shape.iter().rev().skip(3).all(|size| size.with_symbols_at(1) == Some(1))
            }
            (Self::ImageSides, Op::Reduce(op)) => {
                graph.rank(op.input) == 4 && op.axes.iter().all(|axis| matches!(axis, 1 | 2))
            }
            (Self::Doubling, Op::Resize(op)) => {
                let edge = i64::from(op.align_corners);
                let scales = |by: i64| {
                    let from = graph.shape(op.input);
                    (1..3).all(|axis| {
                        ((from[axis].clone() - edge) * by + edge).same_as(&result.shape[axis])
                    })
                };
                let only_twice = op.half_pixel && op.kind == ResizeKind::Bilinear;
                scales(2) || !only_twice && (scales(4) || scales(8))
            }
            (Self::EvenPadding, Op::TransposeConv(op)) => {
                overhang(graph, op).is_some_and(|sides| sides.iter().all(|side| side % 2 == 0))
            }
            (Self::GentleSlope, Op::LeakyRelu(op)) => (0.0..=1.0).contains(&op.alpha.0),
            (Self::WholeBatch, Op::Pad(_) | Op::MirrorPad(_)) => {
                graph.shape(operands[0]).first() == result.shape.first()
            }
            (Self::ConstantStart, Op::Extract(op)) => is_constant(op.begin),
            (Self::NoScalarResult, _) => result.rank() > 0,
            (Self::FractionalPower, Op::Binary(op)) if op.kind == BinaryKind::Pow => {
                graph.splat(op.rhs).is_some_and(|exponent| exponent.fract() != 0.0)
            }
            (Self::DistinctOperands, Op::MatMul(op)) => op.lhs != op.rhs,
            (Self::ComputedOperands, _) => !operands.iter().any(|&x| is_constant(x)),
            (Self::DistinctOperands, Op::Binary(op)) => {
                op.lhs != op.rhs || matches!(op.kind, BinaryKind::Add | BinaryKind::Mul)
            }
            (Self::WindowToMultiply, Op::Depthwise(depthwise)) => {
                Limit::Window.measure(graph, op) > 1
                    || graph.type_of(depthwise.input).channels() == result.channels()
            }
            (Self::FiniteLanes, _) => !sums_spoiled_lanes(graph, op),
            (Self::Unmerged, _) => !operands.iter().any(|&x| is_merged_wrongly(graph, op, x)),
            _ => true,
        }
    }
}

/// Whether two shapes are equal as the file stores them.
fn stored_alike(a: &[Dim], b: &[Dim]) -> bool {
    let alike = |(a, b): (&Dim, &Dim)| {
        a.with_symbols_at(1).is_some_and(|size| Some(size) == b.with_symbols_at(1))
    };
    a.len() == b.len() && a.iter().zip(b).all(alike)
}

/// How many rows and columns a transposed convolution computes beyond its result.
pub(crate) fn overhang(graph: &Graph, op: &TransposeConv) -> Option<[i64; 2]> {
    let result = graph.tracked(op.shape)?;
    let side = |axis: usize| {
        let last_start = (graph.shape(op.input)[axis].clone() - 1) * op.stride[axis - 1];
        let beyond = last_start + graph.shape(op.filter)[axis].clone() - result[axis].clone();
        beyond.fixed().map(|beyond| beyond.max(0))
    };
    Some([side(1)?, side(2)?])
}

fn stride(op: &Op) -> Option<[usize; 2]> {
    match *op {
        Op::Pool(Pool { stride, .. })
        | Op::Conv(Conv { stride, .. })
        | Op::Depthwise(Depthwise { stride, .. })
        | Op::TransposeConv(TransposeConv { stride, .. }) => Some(stride),
        _ => None,
    }
}
