//! Which channels must be scaled alike, which cannot be scaled, and where scaling costs an op.

use std::collections::HashSet;
use std::ops::Range;

use litesmith_ir::ops::*;
use litesmith_ir::{Constant, DType, Graph, Node, Value};
use petgraph::unionfind::UnionFind;

use crate::plan::{Plan, real_operands};

/// What a node does with factors on its operands' channels.
#[derive(Clone, PartialEq)]
pub(super) enum Treatment {
    /// Its weights absorb any factors, of its input and of its result.
    Layer,
    /// Its constant operand does, as it multiplies in floats.
    Scales,
    /// The factors of these operands become the result's. Constants among them are scaled too.
    Passes(Vec<usize>),
    /// It is `x * gate(x)`, which passes factors on if a layer of its own undoes them for the gate.
    Gated,
    /// It is a function that moves to floats if there are factors to undo or to apply.
    Floats,
    Blocks,
}

pub(super) struct Links {
    /// By node.
    pub treatments: Vec<Treatment>,
    /// By value: the numbers of its channels, among those of all values.
    channels: Vec<Range<usize>>,
    /// Channels that share a factor. The last one stands for those that have none.
    classes: UnionFind<usize>,
    /// Values whose factors are chosen together.
    groups: UnionFind<usize>,
    /// For each op that scaling would add, a value of the group that needs it.
    pub costs: Vec<Value>,
}

impl Links {
    pub fn new(plan: &Plan, shared: &HashSet<Constant>) -> Self {
        let (graph, mut count) = (plan.graph, 0);
        let mut channels = vec![0..0; graph.value_count()];
        for &value in plan.order.iter().flat_map(|&node| graph.results(node)) {
            let measured = plan.statistics.of(value).min.len();
            if graph.rank(value) > 0
                && graph.type_of(value).channels().is(measured as i64)
                && !graph.is_weight(value)
            {
                channels[value.index()] = count..count + measured;
                count += measured;
            }
        }
        let mut links = Self {
            treatments: vec![Treatment::Blocks; graph.node_count()],
            channels,
            classes: UnionFind::new(count + 1),
            groups: UnionFind::new(graph.value_count()),
            costs: Vec::new(),
        };
        for &node in &plan.order {
            links.treatments[node.index()] = treatment(plan, node, shared);
            links.link(plan, node);
        }
        graph.outputs().iter().for_each(|&output| links.pin(output));
        links.costs.sort();
        links
    }

    pub fn class_count(&self) -> usize {
        self.classes.len()
    }

    /// The class of each channel, or none for a channel that cannot be scaled.
    pub fn classes(&self, value: Value) -> impl ExactSizeIterator<Item = Option<usize>> {
        let pinned = self.classes.find(self.class_count() - 1);
        self.channels[value.index()]
            .clone()
            .map(move |channel| Some(self.classes.find(channel)).filter(|&class| class != pinned))
    }

    pub fn group(&self, value: Value) -> usize {
        self.groups.find(value.index())
    }

    fn pin(&mut self, value: Value) {
        let pinned = self.class_count() - 1;
        for channel in self.channels[value.index()].clone() {
            self.classes.union(channel, pinned);
        }
    }

    /// A float op can have a multiplication put before or after it.
    fn stop_at(&mut self, plan: &Plan, node: Node, value: Value) {
        match plan.precision(node) {
            _ if plan.graph.op_of(node).stays_whole() => self.pin(value),
            None if plan.settings.recipe.needs_ranges() && !plan.settings.integer_only => {
                self.costs.push(value)
            }
            _ => self.pin(value),
        }
    }

    /// The result's channels from `offsets[1]` on are those of the operand from `offsets[0]` on,
    /// where the shorter of the two repeats up to `count`.
    fn tie(&mut self, operand: Value, result: Value, offsets: [usize; 2], count: usize) {
        let [from, to] = [operand, result].map(|value| self.channels[value.index()].clone());
        if from.is_empty() || to.is_empty() {
            return [operand, result].into_iter().for_each(|value| self.pin(value));
        }
        for step in 0..count {
            self.classes.union(
                from.start + (offsets[0] + step) % from.len(),
                to.start + (offsets[1] + step) % to.len(),
            );
        }
        self.groups.union(operand.index(), result.index());
    }

    fn link(&mut self, plan: &Plan, node: Node) {
        let (graph, op, result) = (plan.graph, plan.graph.op_of(node), plan.graph.results(node)[0]);
        let (operands, size) =
            (op.operands(), |value| graph.type_of(value).channels().size().unwrap_or(0));
        let passed = match self.treatments[node.index()].clone() {
            _ if matches!(op, Op::Shape(_)) => return,
            Treatment::Layer | Treatment::Scales => return,
            Treatment::Passes(passed) => passed,
            Treatment::Gated => {
                self.costs.push(result);
                vec![0]
            }
            Treatment::Floats => return self.costs.extend([operands[0], result]),
            Treatment::Blocks => {
                graph.results(node).iter().for_each(|&result| self.stop_at(plan, node, result));
                Vec::new()
            }
        };
        let mut joined = 0;
        for (index, &operand) in operands.iter().enumerate() {
            let (own, whole) = (size(operand), size(result));
            match op {
                _ if graph.is_weight(operand) => (),
                _ if !passed.contains(&index) => self.stop_at(plan, node, operand),
                Op::Concat(op) if op.axis + 1 == graph.rank(result) => {
                    self.tie(operand, result, [0, joined], own)
                }
                Op::Slice(op) => {
                    self.tie(operand, result, [first_channel(graph, op).unwrap_or(0), 0], whole)
                }
                _ => self.tie(operand, result, [0, 0], own.max(whole)),
            }
            joined += own;
        }
    }
}

/// Where a slice starts on the last axis, if it takes neighbouring channels.
fn first_channel(graph: &Graph, slice: &Slice) -> Option<usize> {
    slice.spans(graph).ok()?.pop().filter(|span| span.step.is(1))?.start.size()
}

fn treatment(plan: &Plan, node: Node, shared: &HashSet<Constant>) -> Treatment {
    let (graph, op, result) = (plan.graph, plan.graph.op_of(node), plan.graph.results(node)[0]);
    let (operands, is_float) = (op.operands(), plan.precision(node).is_none());
    if graph.dtype(result) != DType::F32
        || graph.rank(result) == 0
        || op.activation() == Some(Activation::ReluN1To1)
    {
        return Treatment::Blocks;
    }
    let is_plain =
        |value: Value| graph.constant(value).is_some_and(|constant| constant.dtype() == DType::F32);
    let (last, channels) =
        (graph.rank(result) - 1, |value| graph.type_of(value).channels().size().unwrap_or(0));
    let passes = |holds: bool, passed: &[usize]| {
        if holds { Treatment::Passes(passed.to_vec()) } else { Treatment::Blocks }
    };
    let keeps_channels =
        |operand: Value| graph.rank(operand) > 0 && channels(operand) == channels(result);
    match *op {
        _ if let Some(Weights { input, filter, bias, output_axis }) = op.weights() => {
            let is_own = is_plain(filter)
                && is_plain(bias)
                && graph.use_count(filter) == 1
                && graph.constant(filter).is_some_and(|filter| !shared.contains(filter));
            let is_grouped = output_axis == 0 && channels(filter) != channels(input);
            if is_own && !is_grouped { Treatment::Layer } else { Treatment::Blocks }
        }
        Op::Binary(Binary { kind: BinaryKind::Mul, lhs, rhs, .. })
            if is_float && is_plain(rhs) && keeps_channels(lhs) =>
        {
            // Turning a lone number into a vector costs nothing, but a table would be stored anew.
            if graph.type_of(rhs).element_count().size() <= Some(channels(result)) {
                Treatment::Scales
            } else {
                Treatment::Blocks
            }
        }
        Op::Binary(Binary { kind: BinaryKind::Mul, lhs, rhs, .. }) => {
            // The factors go with the signal, not with the gate.
            let is_gate = |value: Value| {
                graph.is_weight(value)
                    || !graph.type_of(value).same_shape(graph.type_of(result))
                    || graph
                        .producer(value)
                        .is_some_and(|node| matches!(graph.op_of(node), Op::Unary(_)))
            };
            let signal = usize::from(is_gate(lhs) && !is_gate(rhs));
            passes(
                keeps_channels(operands[signal]) && !graph.is_weight(operands[signal]),
                &[signal],
            )
        }
        Op::Binary(Binary {
            kind: BinaryKind::Add | BinaryKind::Sub | BinaryKind::Maximum | BinaryKind::Minimum,
            lhs,
            rhs,
            ..
        }) => {
            let fits = |value: Value| {
                if graph.is_weight(value) {
                    is_plain(value) && is_float
                } else {
                    keeps_channels(value)
                }
            };
            // A sum in floats is left out, so that each layer that feeds it has factors of its own.
            passes(fits(lhs) && fits(rhs) && (!is_float || graph.is_weight(rhs)), &[0, 1])
        }
        Op::Binary(Binary { kind: BinaryKind::Prelu, lhs, .. }) => {
            passes(keeps_channels(lhs), &[0])
        }
        Op::Unary(Unary { kind: UnaryKind::Silu | UnaryKind::HardSwish, .. })
            if plan.precision(node) == Some(DType::I8) && last == 3 =>
        {
            Treatment::Gated
        }
        Op::Unary(Unary {
            kind:
                UnaryKind::Gelu
                | UnaryKind::GeluTanh
                | UnaryKind::Silu
                | UnaryKind::HardSwish
                | UnaryKind::Elu,
            ..
        }) if plan.precision(node) == Some(DType::I8) && !plan.settings.integer_only => {
            Treatment::Floats
        }
        Op::Unary(Unary { kind, .. }) => passes(
            matches!(kind, UnaryKind::Relu | UnaryKind::Relu6 | UnaryKind::Neg | UnaryKind::Abs),
            &[0],
        ),
        Op::LeakyRelu(_) | Op::Pool(_) | Op::Resize(_) => passes(true, &[0]),
        Op::MatMul(MatMul { rhs, transpose_rhs, .. }) => {
            passes(!transpose_rhs && !graph.is_weight(rhs), &[1])
        }
        _ if real_operands(graph, op)
            .iter()
            .take(if op.tag() == Tag::Pad { 1 } else { usize::MAX })
            .any(|&operand| graph.is_weight(operand)) =>
        {
            Treatment::Blocks
        }
        Op::Reduce(Reduce { kind, input, ref axes, .. }) => {
            passes(kind != ReduceKind::Product && !axes.contains(&(graph.rank(input) - 1)), &[0])
        }
        Op::Transpose(Transpose { ref order, .. }) => passes(order[last] == last, &[0]),
        Op::Pad(Pad { input, fill, .. }) => {
            passes(keeps_channels(input) && graph.splat(fill) == Some(0.0), &[0])
        }
        Op::MirrorPad(MirrorPad { input, .. })
        | Op::BroadcastTo(BroadcastTo { input, .. })
        | Op::Tile(Tile { input, .. }) => passes(keeps_channels(input), &[0]),
        Op::Gather(Gather { input, axis, .. }) => passes(axis + 1 < graph.rank(input), &[0]),
        Op::Slice(ref slice) => passes(first_channel(graph, slice).is_some(), &[0]),
        Op::Concat(_) => passes(true, &Vec::from_iter(0..operands.len())),
        Op::Reshape(Reshape { input, .. })
        | Op::ExpandDims(ExpandDims { input, .. })
        | Op::Squeeze(Squeeze { input, .. }) => {
            let (from, to) = (channels(input), channels(result));
            passes(from.max(to).is_multiple_of(from.min(to)), &[0])
        }
        _ => Treatment::Blocks,
    }
}
