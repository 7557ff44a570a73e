//! Decides which ops run on integers, and which range each tensor's grid should cover.

use litesmith_ir::ops::{Normalize, NormalizeKind, Weights};
use litesmith_ir::{DType, Graph, Node, Op, Value};
use litesmith_kernels::reduce::Extremes;
use litesmith_target::Target;
use rayon::prelude::*;

use crate::Statistics;
use crate::roles::{Role, role};

/// Over this width one step of a softmax's input would change a probability by two thirds. Masks
/// such as -1e9 make it so.
const WIDEST_LOGITS: f32 = 128.0;

/// A part of a concatenation whose range is this many times narrower than the whole's would keep
/// only four bits, as scores do beside pixel coordinates.
const MOST_RANGE_RATIO: f32 = 16.0;

pub(crate) struct Plan {
    /// By node.
    integer: Vec<bool>,
    /// By value.
    ranges: Vec<Extremes>,
    /// By node: the extremes of each output channel of a constant filter.
    filters: Vec<Vec<Extremes>>,
}

/// What the users of a value ask of its grid.
#[derive(Clone, Copy, PartialEq)]
enum Demand {
    Nothing,
    /// All would convert it to a grid for this range, so it may as well be made on that one.
    Range(Extremes),
    OwnRange,
}

/// The operands that hold real numbers.
pub(crate) fn real_operands(graph: &Graph, op: &Op) -> Vec<Value> {
    op.operands().into_iter().filter(|&operand| graph.dtype(operand) == DType::F32).collect()
}

impl Plan {
    pub fn new(graph: &Graph, statistics: &Statistics, target: &Target) -> Self {
        let order = graph.schedule();
        let mut plan = Self::measured(graph, &order, statistics);
        plan.choose_integer_ops(graph, &order, target);
        plan.share_ranges(graph, &order);
        plan
    }

    pub fn is_integer(&self, node: Node) -> bool {
        self.integer[node.index()]
    }

    pub fn range(&self, value: Value) -> Extremes {
        self.ranges[value.index()]
    }

    pub fn filter(&self, node: Node) -> &[Extremes] {
        &self.filters[node.index()]
    }

    /// Adds the ranges of constants to the statistics.
    fn measured(graph: &Graph, order: &[Node], statistics: &Statistics) -> Self {
        let measure = |&node: &Node| {
            let op = graph.op_of(node);
            let operands = real_operands(graph, op).into_iter().filter_map(|operand| {
                let axis =
                    op.weights().filter(|weights| weights.filter == operand).map(|w| w.output_axis);
                Some((operand, axis.is_some(), graph.constant(operand)?.extremes(axis)))
            });
            operands.collect::<Vec<_>>()
        };
        let mut plan = Self {
            integer: vec![false; graph.node_count()],
            ranges: statistics.extremes.clone(),
            filters: vec![Vec::new(); graph.node_count()],
        };
        for (node, constants) in order.iter().zip(order.par_iter().map(measure).collect::<Vec<_>>())
        {
            for (constant, is_filter, channels) in constants {
                plan.ranges[constant.index()] =
                    channels.iter().copied().fold(Extremes::EMPTY, Extremes::merge);
                if is_filter {
                    plan.filters[node.index()] = channels;
                }
            }
        }
        for &output in graph.outputs().iter().filter(|&&output| graph.dtype(output) == DType::F32) {
            if let Some(constant) = graph.constant(output) {
                plan.ranges[output.index()] = constant.extremes(None)[0];
            }
        }
        plan
    }

    /// Products always run on integers. Any other op does if it can and an operand is integer
    /// already, so a stretch of float ops is not broken up by roundings that save nothing.
    fn choose_integer_ops(&mut self, graph: &Graph, order: &[Node], target: &Target) {
        let is_product = |op: &Op| matches!(op, Op::MatMul(_)) || op.weights().is_some();
        let mut fits_grid: Vec<bool> = self.ranges.iter().map(|range| range.finite).collect();
        for &node in order {
            if let Op::Normalize(Normalize {
                kind: NormalizeKind::Softmax | NormalizeKind::LogSoftmax,
                input,
            }) = *graph.op_of(node)
            {
                let range = self.range(input);
                let from_product =
                    graph.producer(input).is_some_and(|node| is_product(graph.op_of(node)));
                fits_grid[input.index()] &= from_product || range.max - range.min <= WIDEST_LOGITS;
            }
        }
        // Where a product follows, the parts have to come to one grid in any case.
        let mut feeds_product = vec![false; graph.value_count()];
        for &node in order.iter().rev() {
            let op = graph.op_of(node);
            let feeds = is_product(op)
                || graph.results(node).iter().any(|result| feeds_product[result.index()]);
            op.operands().iter().for_each(|operand| feeds_product[operand.index()] |= feeds);
            if matches!(op, Op::Concat(_)) && !feeds && self.drowns_a_part(graph, node) {
                fits_grid[graph.results(node)[0].index()] = false;
            }
        }
        for &node in order {
            let (op, operands) = (graph.op_of(node), real_operands(graph, graph.op_of(node)));
            let on_integers = |&operand: &Value| match graph.producer(operand) {
                Some(producer) => self.is_integer(producer),
                // A table is a weight like any other.
                None => graph.constant(operand).is_none() || role(op) == Role::Inherits,
            };
            let has_weights = |weights: Weights| {
                graph.constant(weights.filter).and(graph.constant(weights.bias)).is_some()
            };
            let integer = target.runs_in_int8(op)
                && op.regions().is_empty()
                && !matches!(op, Op::Quantize(_))
                && op.weights().is_none_or(has_weights)
                && operands.iter().chain(graph.results(node)).all(|value| fits_grid[value.index()])
                && (is_product(op) && !operands.is_empty() || operands.iter().any(on_integers));
            self.integer[node.index()] = integer;
        }
    }

    fn drowns_a_part(&self, graph: &Graph, concat: Node) -> bool {
        let width = |value| self.range(value).max.max(0.0) - self.range(value).min.min(0.0);
        let whole = width(graph.results(concat)[0]);
        let parts = real_operands(graph, graph.op_of(concat));
        parts.into_iter().any(|part| width(part) > 0.0 && width(part) * MOST_RANGE_RATIO < whole)
    }

    /// Passes each range that a shared grid must have up to the op that can produce it directly.
    fn share_ranges(&mut self, graph: &Graph, order: &[Node]) {
        let mut demands = vec![Demand::Nothing; graph.value_count()];
        graph.outputs().iter().for_each(|output| demands[output.index()] = Demand::OwnRange);
        let settle = |ranges: &mut [Extremes], demands: &[Demand], value: Value| {
            if let Demand::Range(range) = demands[value.index()] {
                ranges[value.index()] = range;
            }
        };
        for &node in order.iter().rev() {
            graph
                .results(node)
                .iter()
                .for_each(|&result| settle(&mut self.ranges, &demands, result));
            let op = graph.op_of(node);
            let asked = match role(op) {
                _ if matches!(op, Op::Shape(_)) => continue,
                Role::Picks if self.is_integer(node) => {
                    Demand::Range(self.range(graph.results(node)[0]))
                }
                _ => Demand::OwnRange,
            };
            for operand in real_operands(graph, op) {
                let demand = &mut demands[operand.index()];
                *demand = if [Demand::Nothing, asked].contains(demand) {
                    asked
                } else {
                    Demand::OwnRange
                };
            }
        }
        graph.inputs().iter().for_each(|&input| settle(&mut self.ranges, &demands, input));
    }
}
