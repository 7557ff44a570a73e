//! Pairs and chains of ops that the GPU accelerator accepts one by one, and computes wrongly together.

use std::collections::HashSet;

use litesmith_ir::ops::*;
use litesmith_ir::{DType, Graph, Value};

/// The GPU accelerator joins an op with the one that computes its `operand`, if no third op reads
/// that. It then pads with zeros whatever the fill, leaves padding out of pools, and overwrites the
/// operand even if it is an output. It keeps roundings, which come between the two.
pub(crate) fn is_merged_wrongly(graph: &Graph, op: &Op, operand: Value) -> bool {
    let Some(producer) = graph.producer(operand).map(|node| graph.op_of(node)) else {
        return false;
    };
    if graph.dtype(operand) != DType::F32 || graph.users(operand).nth(1).is_some() {
        return false;
    }
    let is_linear = |op: &Op| {
        op.weights().is_some()
            || matches!(
                op,
                Op::Binary(Binary {
                    kind: BinaryKind::Add | BinaryKind::Sub | BinaryKind::Mul,
                    ..
                })
            )
    };
    let is_output = graph.use_count(operand) > 1;
    match (producer, op) {
        (Op::Pad(_), Op::Pool(_)) => true,
        (Op::Pad(pad), _) => is_linear(op) && (is_output || graph.splat(pad.fill) != Some(0.0)),
        // A pad disappears into the layer after it.
        _ => is_output && is_linear(producer) && (is_linear(op) || op.tag() == Tag::Pad),
    }
}

/// The accelerator stores channels in fours and computes on the spare lanes too, where a zero may
/// turn into an infinity or a NaN. Layers and sums over channels then add those lanes in.
pub(crate) fn sums_spoiled_lanes(graph: &Graph, op: &Op) -> bool {
    /// Keeps the search linear. Models have a layer long before this many ops.
    const MOST_VISITED: usize = 256;
    let input = op.operands()[0];
    let channels = graph.type_of(input).channels();
    let has_spare_lanes = channels.with_symbols_at(1).is_none_or(|count| count % 4 != 0);
    if !sums_channels(graph, op) || !has_spare_lanes {
        return false;
    }
    let (mut stack, mut visited) = (vec![input], HashSet::new());
    while let Some(value) = stack.pop().filter(|_| visited.len() < MOST_VISITED) {
        let is_in_lanes =
            graph.dtype(value) == DType::F32 && graph.type_of(value).channels().same_as(&channels);
        match graph
            .producer(value)
            .filter(|_| is_in_lanes && visited.insert(value))
            .map(|node| graph.op_of(node))
        {
            Some(Op::Unary(Unary {
                kind: UnaryKind::Log | UnaryKind::Rsqrt | UnaryKind::Sqrt,
                ..
            })) => return true,
            Some(&Op::Binary(Binary { kind, rhs, .. })) if spoils(graph, kind, rhs) => return true,
            Some(op) if !sums_channels(graph, op) => stack.extend(op.operands()),
            _ => (),
        }
    }
    false
}

fn sums_channels(graph: &Graph, op: &Op) -> bool {
    match op {
        Op::Reduce(op) => {
            matches!(op.kind, ReduceKind::Sum | ReduceKind::Mean | ReduceKind::Product)
                && op.axes.contains(&(graph.rank(op.input) - 1))
        }
        _ => matches!(op.tag(), Tag::Conv | Tag::TransposeConv | Tag::FullyConnected),
    }
}

/// Constant divisors do no harm.
fn spoils(graph: &Graph, kind: BinaryKind, rhs: Value) -> bool {
    let divides = matches!(kind, BinaryKind::Div | BinaryKind::FloorDiv | BinaryKind::FloorMod);
    kind == BinaryKind::Pow || divides && graph.constant(rhs).is_none()
}
