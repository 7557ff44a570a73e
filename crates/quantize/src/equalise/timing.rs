//! Roughly how long XNNPACK takes over int8 ops. The unit is one element of an elementwise op.

use litesmith_ir::ops::*;
use litesmith_ir::{Dim, Graph, Node, Value};

/// The multiply-adds that take one unit, in a matrix product and in a depthwise convolution.
const DENSE_RATE: f32 = 32.0;
const DEPTHWISE_RATE: f32 = 3.0;

/// An open size counts as 1, which keeps the proportions if all tensors have it.
fn count(sizes: &[Dim]) -> f32 {
    sizes.iter().map(|size| size.size().unwrap_or(1) as f32).product()
}

/// Of an elementwise op on `value`.
pub(super) fn of_pass(graph: &Graph, value: Value) -> f32 {
    count(graph.shape(value))
}

pub(super) fn of_node(graph: &Graph, node: Node) -> f32 {
    let op = graph.op_of(node);
    let per_element = match *op {
        Op::Depthwise(Depthwise { filter, .. }) => {
            count(&graph.shape(filter)[1..3]) / DEPTHWISE_RATE
        }
        Op::MatMul(MatMul { lhs, .. }) => count(&[graph.type_of(lhs).channels()]) / DENSE_RATE,
        _ => op.weights().map_or(0.0, |own| count(&graph.shape(own.filter)[1..]) / DENSE_RATE),
    };
    of_pass(graph, graph.results(node)[0]) * per_element.max(1.0)
}
