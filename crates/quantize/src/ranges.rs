//! Chooses the range that each tensor's grid should cover.

use litesmith_exec::relevance::{EVERYTHING, LEAST_SCORE, saturates, unsaturated};
use litesmith_ir::ops::*;
use litesmith_ir::{DType, Graph, Node, Value};
use litesmith_kernels::reduce::Extremes;

use crate::grids;
use crate::plan::{Plan, real_operands, trained_grid};
use crate::roles::{Role, role};

/// A score this far below another gets a share of a softmax that no grid can show.
const HOPELESS_SCORE: f32 = 16.0;

pub(crate) const fn between(min: f32, max: f32) -> Extremes {
    Extremes { min, max, finite: true }
}

/// `range` with both ends moved into `bounds`.
pub(crate) fn within(range: Extremes, bounds: Extremes) -> Extremes {
    if range.min > range.max || bounds.min > bounds.max {
        return range;
    }
    let [min, max] = [range.min, range.max].map(|end| end.clamp(bounds.min, bounds.max));
    Extremes { min, max, ..range }
}

/// What a value's grid should be.
#[derive(Clone, PartialEq)]
pub(crate) enum Target {
    Range(Extremes),
    Trained(Grid),
}

pub(crate) struct Ranges {
    /// By value.
    spans: Vec<Extremes>,
    /// By value: its users cannot tell apart the numbers that lie beyond these.
    relevant: Vec<Extremes>,
    /// By value: no number beyond these can occur.
    possible: Vec<Extremes>,
}

impl Ranges {
    pub fn new(plan: &Plan) -> Self {
        let (graph, count) = (plan.graph, plan.graph.value_count());
        let mut ranges = Self {
            spans: vec![Extremes::EMPTY; count],
            relevant: vec![Extremes::EMPTY; count],
            possible: vec![EVERYTHING; count],
        };
        graph
            .inputs()
            .iter()
            .for_each(|&input| ranges.spans[input.index()] = plan.statistics.extremes(input));
        plan.order.iter().for_each(|&node| ranges.measure(plan, node));
        for &output in graph.outputs() {
            ranges.measure_weight(graph, output);
            ranges.relevant[output.index()] = EVERYTHING;
        }
        plan.order.iter().rev().for_each(|&node| ranges.pass_up(plan, node));
        for ((span, relevant), possible) in
            ranges.spans.iter_mut().zip(&ranges.relevant).zip(&ranges.possible)
        {
            *span = within(within(*span, *possible), *relevant);
        }
        ranges
    }

    pub fn span(&self, value: Value) -> Extremes {
        self.spans[value.index()]
    }

    pub fn relevant(&self, value: Value) -> Extremes {
        self.relevant[value.index()]
    }

    /// No number beyond these both occurs and matters.
    pub fn bounds(&self, value: Value) -> Extremes {
        within(self.possible[value.index()], self.relevant(value))
    }

    /// The part of each channel's range that matters.
    pub fn channels(&self, plan: &Plan, value: Value) -> Vec<Extremes> {
        let channels = plan.statistics.of(value);
        let pairs = channels.min.iter().zip(&channels.max);
        pairs.map(|(&min, &max)| within(between(min, max), self.relevant(value))).collect()
    }

    fn measure_weight(&mut self, graph: &Graph, value: Value) {
        if let Some(weight) = graph.weight(value).filter(|_| self.span(value) == Extremes::EMPTY) {
            self.spans[value.index()] = weight.extremes(None)[0];
        }
    }

    fn measure(&mut self, plan: &Plan, node: Node) {
        let (graph, op) = (plan.graph, plan.graph.op_of(node));
        let operands = real_operands(graph, op);
        if plan.precision(node).is_some() && op.weights().is_none() {
            operands.iter().for_each(|&operand| self.measure_weight(graph, operand));
        }
        let clamp = op.clamp();
        let given = |of: &dyn Fn(Value) -> Extremes| {
            let all = operands.iter().map(|&operand| of(operand));
            within(all.fold(Extremes::EMPTY, Extremes::merge), between(clamp.low, clamp.high))
        };
        let spanned = given(&|operand| self.span(operand));
        self.possible[graph.results(node)[0].index()] = match (op, role(op, DType::I8)) {
            (_, Role::Fixed(_)) if op.name() == NormalizeKind::LogSoftmax.name() => {
                between(f32::NEG_INFINITY, 0.0)
            }
            (_, Role::Fixed(grid)) => between(grids::reach(DType::I8, &grid).min, 1.0),
            (Op::Unary(Unary { kind, .. }), _) if let Some(least) = least_result(*kind) => {
                between(least, f32::INFINITY)
            }
            (_, role) if role.keeps_range(op) && !operands.is_empty() => {
                given(&|operand| match graph.is_weight(operand) {
                    true if self.span(operand) != Extremes::EMPTY => self.span(operand),
                    _ => self.possible[operand.index()],
                })
            }
            _ => between(clamp.low, clamp.high),
        };
        for &result in graph.results(node).iter().filter(|&&result| !graph.is_weight(result)) {
            self.spans[result.index()] =
                match (plan.statistics.extremes(result), op, role(op, DType::I8)) {
                    (_, Op::FakeQuantize(_), _) if let Some(to) = trained_grid(op) => {
                        grids::reach(to.dtype, &to.quantization)
                    }
                    (Extremes::EMPTY, _, Role::Fixed(grid)) => grids::reach(DType::I8, &grid),
                    (Extremes::EMPTY, _, role) if role.keeps_range(op) => spanned,
                    (measured, ..) => measured,
                };
        }
    }

    /// Tells a node's operands which of their numbers matter to it.
    fn pass_up(&mut self, plan: &Plan, node: Node) {
        let (graph, op, result) = (plan.graph, plan.graph.op_of(node), plan.graph.results(node)[0]);
        let (operands, wanted) = (real_operands(graph, op), self.relevant(result));
        let mut asked = vec![EVERYTHING; operands.len()];
        match *op {
            Op::Shape(_) => return,
            _ if op.only_moves() => asked.fill(wanted),
            Op::Unary(Unary { kind, input }) if operands.len() == 1 && saturates(kind) => {
                let steps = if plan.precision(node) == Some(DType::I8) { 255.0 } else { 65535.0 };
                // Equalising may give the usual channel steps as fine as if it were the largest.
                let (mut tops, span) = (plan.statistics.of(input).max.clone(), self.span(input));
                tops.sort_by(f32::total_cmp);
                let usual = tops.get(tops.len() / 4).map_or(span.max, |top| (2.0 * top).max(4.0));
                asked[0] = unsaturated(
                    kind,
                    Extremes { max: span.max.min(usual).max(span.min), ..span },
                    steps,
                );
            }
            Op::Normalize(Normalize { kind: NormalizeKind::Softmax, input })
                if plan.precision(node).is_some() =>
            {
                asked[0].min = self
                    .lowest_unmasked(graph, input)
                    .map_or(f32::NEG_INFINITY, |score| score - HOPELESS_SCORE);
            }
            // The rest hands the floor of masked scores on to the mask.
            Op::Binary(Binary { kind, lhs, rhs, .. })
                if self.span(result).min < LEAST_SCORE && wanted.min > LEAST_SCORE =>
            {
                let spans = [lhs, rhs].map(|operand| self.span(operand));
                for side in [0, 1].into_iter().filter(|&side| {
                    spans[side].min < LEAST_SCORE && spans[1 - side].min > LEAST_SCORE
                }) {
                    match kind {
                        BinaryKind::Add => asked[side].min = wanted.min - spans[1 - side].max,
                        BinaryKind::Mul if spans[1 - side] == between(0.0, 1.0) => {
                            asked[side].min = wanted.min
                        }
                        _ => (),
                    }
                }
                if kind == BinaryKind::Mul
                    && spans[0] == between(-1.0, 0.0)
                    && spans[1].min == spans[1].max
                {
                    asked[1].max = -wanted.min;
                }
            }
            _ => (),
        }
        for (operand, asked) in operands.into_iter().zip(asked) {
            self.relevant[operand.index()] = self.relevant(operand).merge(asked);
        }
    }

    /// The least score that no mask has lowered, if a mask is added to these or selected.
    fn lowest_unmasked(&self, graph: &Graph, scores: Value) -> Option<f32> {
        let op = graph.op_of(graph.producer(scores)?);
        let mut spans: Vec<Extremes> =
            real_operands(graph, op).into_iter().map(|each| self.span(each)).collect();
        spans.sort_by(|a, b| a.min.total_cmp(&b.min));
        match (op, &spans[..]) {
            (_, [mask, plain]) if mask.min >= LEAST_SCORE || plain.min < LEAST_SCORE => None,
            (Op::Select(_), [_, plain]) => Some(plain.min),
            (Op::Binary(Binary { kind: BinaryKind::Add, .. }), [mask, plain])
                if mask.max == 0.0 =>
            {
                Some(plain.min)
            }
            _ => None,
        }
    }

    /// By value. What a shared or trained grid asks for goes up to the op that can produce it
    /// directly, which spares a second rounding.
    pub fn targets(&self, plan: &Plan) -> Vec<Target> {
        let graph = plan.graph;
        let mut targets: Vec<Target> = self.spans.iter().copied().map(Target::Range).collect();
        // The outer option is none before the first user, and the inner one if users differ.
        let mut demands: Vec<Option<Option<Target>>> = vec![None; graph.value_count()];
        graph.outputs().iter().for_each(|output| demands[output.index()] = Some(None));
        let settle = |targets: &mut [Target], demands: &[Option<Option<Target>>], value: Value| {
            if let Some(Some(target)) = &demands[value.index()] {
                targets[value.index()] = target.clone();
            }
        };
        for &node in plan.order.iter().rev() {
            graph.results(node).iter().for_each(|&result| settle(&mut targets, &demands, result));
            let op = graph.op_of(node);
            let asked = match (trained_grid(op), plan.precision(node)) {
                _ if matches!(op, Op::Shape(_)) => continue,
                (Some(grid), _) => Some(Target::Trained(grid.clone())),
                (_, Some(dtype)) if role(op, dtype) == Role::Picks => {
                    Some(targets[graph.results(node)[0].index()].clone())
                }
                // The plan counts on this range for an operand that has none, even if the op stays in floats.
                (_, None)
                    if role(op, DType::I8) == Role::Picks
                        && real_operands(graph, op).iter().any(|operand| {
                            let span = self.spans[operand.index()];
                            span.min > span.max
                        }) =>
                {
                    Some(targets[graph.results(node)[0].index()].clone())
                        .filter(|target| matches!(target, Target::Trained(_)))
                }
                _ => None,
            };
            for operand in real_operands(graph, op) {
                let demand = &mut demands[operand.index()];
                *demand = Some(
                    asked
                        .clone()
                        .filter(|_| demand.as_ref().is_none_or(|earlier| *earlier == asked)),
                );
            }
        }
        graph.inputs().iter().for_each(|&input| settle(&mut targets, &demands, input));
        centre(plan, &mut targets);
        targets
    }
}

/// Centres the ranges that the plan wants so, and those of the values that hand their grids down to
/// them. One coarser rounding loses less than two.
fn centre(plan: &Plan, targets: &mut [Target]) {
    let graph = plan.graph;
    let mut pending = Vec::from_iter(plan.order.iter().filter_map(|&n| plan.centred_operand(n)));
    let mut seen = vec![false; graph.value_count()];
    while let Some(value) = pending.pop() {
        if graph.is_weight(value) || std::mem::replace(&mut seen[value.index()], true) {
            continue;
        }
        if let Target::Range(range) = &mut targets[value.index()]
            && range.min <= range.max
        {
            *range = grids::centred(*range);
        }
        let producer = graph.producer(value).filter(|&node| plan.precision(node).is_some());
        if let Some(op) = producer.map(|node| graph.op_of(node))
            && matches!(role(op, DType::I8), Role::Picks | Role::Inherits)
        {
            pending.extend(real_operands(graph, op));
        }
    }
}

/// A little under the minimum of an activation that has one.
fn least_result(kind: UnaryKind) -> Option<f32> {
    match kind {
        UnaryKind::Gelu | UnaryKind::GeluTanh => Some(-0.1701),
        UnaryKind::Silu => Some(-0.2785),
        UnaryKind::HardSwish => Some(-0.375),
        UnaryKind::Elu => Some(-1.0),
        _ => None,
    }
}
