//! Decides which ops run on integers.

use litesmith_ir::ops::*;
use litesmith_ir::{DType, Graph, Node, Value};
use litesmith_target::Target;

use crate::roles::{Role, is_delicate, role};
use crate::{Quantize, Settings, Statistics};

/// Over this width one step of a softmax's input would change a probability by two thirds. Masks
/// such as -1e9 make it so.
const WIDEST_LOGITS: f32 = 128.0;

pub(crate) struct Plan<'a> {
    pub graph: &'a Graph,
    pub statistics: &'a Statistics,
    pub settings: &'a Settings,
    pub order: Vec<Node>,
    /// Whether the model should suit XNNPACK.
    pub for_xnnpack: bool,
    /// By node: the integers that it computes with.
    precisions: Vec<Option<DType>>,
}

/// The operands that hold real numbers.
pub(crate) fn real_operands(graph: &Graph, op: &Op) -> Vec<Value> {
    op.operands().into_iter().filter(|&operand| graph.dtype(operand) == DType::F32).collect()
}

pub(crate) fn is_product(op: &Op) -> bool {
    matches!(op, Op::MatMul(_)) || op.weights().is_some()
}

/// The grid of a `fake_quantize` that integer kernels can take over.
pub(crate) fn trained_grid(op: &Op) -> Option<&Grid> {
    let Op::FakeQuantize(FakeQuantize { to, .. }) = op else { return None };
    let grid = &to.quantization;
    let fits = to.dtype == DType::I8 || to.dtype == DType::I16 && grid.zero_points == [0];
    (fits && grid.is_per_tensor() && grid.bits.is_none()).then_some(to)
}

impl<'a> Plan<'a> {
    /// `integer_outputs` says of each output whether it is wanted on a grid.
    pub fn new(
        graph: &'a Graph,
        statistics: &'a Statistics,
        settings: &'a Settings,
        target: &Target,
        integer_outputs: &[bool],
    ) -> Self {
        let (order, precisions) = (graph.schedule(), vec![None; graph.node_count()]);
        let for_xnnpack = settings.suits_xnnpack(target);
        let mut plan = Self { graph, statistics, settings, order, for_xnnpack, precisions };
        if settings.recipe.needs_ranges() {
            let ranged = plan.ranged_values();
            let mut able = vec![false; graph.node_count()];
            plan.order.iter().for_each(|&node| able[node.index()] = plan.is_able(node, &ranged));
            plan.spread_integers(&able, target);
            if !settings.integer_only {
                plan.spare_roundings(&mut able, integer_outputs);
                plan.spread_integers(&able, target);
            }
        }
        plan
    }

    pub fn precision(&self, node: Node) -> Option<DType> {
        self.precisions[node.index()]
    }

    /// The integers that a value is made in.
    pub fn made_in(&self, value: Value) -> Option<DType> {
        self.precision(self.graph.producer(value)?)
    }

    /// Whether a value is made in int8, or some op takes it so, if only inside its kernel.
    pub fn is_rounded_to_int8(&self, value: Value) -> bool {
        let rounds = |user: Node| match self.precision(user) {
            None if self.graph.op_of(user).weights().is_some() => {
                let mode = self.settings.choice(self.graph, user).mode;
                matches!(mode, Quantize::Dynamic | Quantize::WeightInt4)
            }
            precision => precision == Some(DType::I8),
        };
        self.made_in(value) == Some(DType::I8) || self.graph.users(value).any(rounds)
    }

    /// The operand whose grid should have a zero point of 0, if the node has one. XNNPACK leaves any
    /// other product of two tensors to a builtin kernel that is dozens of times slower.
    pub fn centred_operand(&self, node: Node) -> Option<Value> {
        let Op::MatMul(MatMul { rhs, .. }) = *self.graph.op_of(node) else { return None };
        (self.for_xnnpack && self.precision(node) == Some(DType::I8)).then_some(rhs)
    }

    /// By value: whether there is a range for it, be that measured, trained or implied.
    fn ranged_values(&self) -> Vec<bool> {
        let (graph, mut ranged) = (self.graph, vec![false; self.graph.value_count()]);
        let is_measured = |value: Value| self.statistics.of(value).seen > 0;
        graph.inputs().iter().for_each(|&input| ranged[input.index()] = is_measured(input));
        for &node in self.order.iter().rev() {
            let (op, result) = (graph.op_of(node), graph.results(node)[0]);
            graph
                .results(node)
                .iter()
                .for_each(|&result| ranged[result.index()] |= is_measured(result));
            if trained_grid(op).is_some()
                || role(op, DType::I8) == Role::Picks
                    && ranged[result.index()]
                    && !is_measured(result)
            {
                let sole = |operand: &Value| graph.use_count(*operand) == 1;
                real_operands(graph, op)
                    .into_iter()
                    .filter(sole)
                    .for_each(|operand| ranged[operand.index()] = true);
            }
        }
        for &node in &self.order {
            let (op, result) = (graph.op_of(node), graph.results(node)[0]);
            let operands = real_operands(graph, op);
            for &operand in operands.iter().filter(|&&operand| graph.is_weight(operand)) {
                // A filter is checked when it is rounded, which reads it anyway.
                let is_filter = op.weights().is_some_and(|weights| weights.filter == operand);
                ranged[operand.index()] |= is_filter
                    || graph.weight(operand).is_some_and(|weight| weight.extremes(None)[0].finite);
            }
            let is_implied = match role(op, DType::I8) {
                Role::Fixed(_) => !self.settings.only_trained,
                role => {
                    role.keeps_range(op) && operands.iter().all(|operand| ranged[operand.index()])
                }
            };
            let is_infinite = self.statistics.of(result).infinite;
            ranged[result.index()] |= trained_grid(op).is_some() || is_implied && !is_infinite;
        }
        ranged
    }

    /// Whether the node could run on integers, and is meant to.
    fn is_able(&self, node: Node, ranged: &[bool]) -> bool {
        let (graph, op) = (self.graph, self.graph.op_of(node));
        if matches!(op, Op::FakeQuantize(_)) {
            return trained_grid(op).is_some();
        }
        let operands = real_operands(graph, op);
        let results =
            graph.results(node).iter().filter(|&&result| graph.dtype(result) == DType::F32);
        let is_wanted = match *op {
            Op::Quantize(_) | Op::Dequantize(_) | Op::If(_) | Op::While(_) | Op::Kept(_) => false,
            _ if self.settings.integer_only => true,
            // Its grid has no step between 0 and 1/256, and its float kernel is no slower.
            Op::Normalize(Normalize {
                kind: NormalizeKind::Softmax | NormalizeKind::LogSoftmax,
                input,
            }) => {
                let range = self.statistics.extremes(input);
                let from_product =
                    graph.producer(input).is_some_and(|node| is_product(graph.op_of(node)));
                self.settings.output_type.integers().is_some()
                    && (from_product || range.max - range.min <= WIDEST_LOGITS)
            }
            // XNNPACK has these only in floats, and the builtin kernels take several times as long,
            // unless they average a whole image.
            Op::Binary(Binary { kind: BinaryKind::Prelu, .. }) if self.for_xnnpack => false,
            Op::Pool(Pool { kind: PoolKind::Average, .. }) if self.for_xnnpack => {
                graph.shape(graph.results(node)[0])[1..3].iter().all(|side| side.is(1))
            }
            _ => !is_delicate(op),
        };
        let has_weights = |weights: Weights| {
            graph.is_weight(weights.filter)
                && graph.is_weight(weights.bias)
                && (!self.settings.only_trained
                    || crate::rebuild::trained_scales(graph, &weights).is_some())
        };
        is_wanted
            && !operands.is_empty()
            && op.weights().is_none_or(has_weights)
            && operands.iter().chain(results).all(|value| ranged[value.index()])
    }

    /// Products run on integers. Any other op does if an operand is integer already, so a stretch
    /// of float ops is not broken up by roundings that save nothing.
    fn spread_integers(&mut self, able: &[bool], target: &Target) {
        let (graph, settings) = (self.graph, self.settings);
        for &node in &self.order {
            let (op, stated) = (graph.op_of(node), settings.recipe.stated_mode(graph, node));
            let usual = stated.unwrap_or(settings.recipe.mode).activations();
            let given = |&operand: &Value| match graph.producer(operand) {
                _ if graph.is_weight(operand) => None,
                Some(producer) => self.precision(producer),
                None => usual
                    .filter(|_| settings.integer_only || settings.input_type.integers().is_some()),
            };
            let widest = real_operands(graph, op).iter().filter_map(given).max();
            let wanted = match trained_grid(op) {
                Some(grid) => Some(grid.dtype),
                None if is_product(op) && settings.only_trained => widest,
                None if is_product(op) || stated.is_some() => usual,
                // A table is a weight like any other.
                None if settings.integer_only
                    || role(op, DType::I8) == Role::Inherits
                        && graph.is_weight(op.operands()[0]) =>
                {
                    widest.or(usual.filter(|_| !settings.only_trained))
                }
                None => widest,
            };
            let runs = |dtype: &DType| {
                trained_grid(op).is_some()
                    || op.name() == UnaryKind::Silu.name()
                    || target.runs_quantized(op, *dtype)
            };
            let fallback = wanted.and(usual).filter(|_| settings.integer_only);
            self.precisions[node.index()] =
                [wanted, fallback].into_iter().flatten().find(runs).filter(|_| able[node.index()]);
        }
    }

    /// An op whose result is only wanted in floats spares a rounding by computing in floats. So
    /// does the sum before a normalisation, which carries a transformer's outliers.
    fn spare_roundings(&self, able: &mut [bool], integer_outputs: &[bool]) {
        #[derive(Clone, Copy, PartialEq, PartialOrd)]
        enum Use {
            Float,
            Integer,
            Normalized,
        }
        let (graph, mut uses) = (self.graph, vec![Use::Float; self.graph.value_count()]);
        for (output, _) in
            graph.outputs().iter().zip(integer_outputs).filter(|(_, integer)| **integer)
        {
            uses[output.index()] = Use::Integer;
        }
        for &node in self.order.iter().rev() {
            let (op, result) = (graph.op_of(node), graph.results(node)[0]);
            let (wanted, operands) = (uses[result.index()], real_operands(graph, op));
            let only_passes =
                op.only_moves() && operands.len() == 1 && !graph.is_weight(operands[0])
                    || matches!(op, Op::Pool(Pool { kind: PoolKind::Max, .. }));
            let is_fixed = is_product(op)
                || trained_grid(op).is_some()
                || graph.dtype(result) != DType::F32
                || self.settings.recipe.stated_mode(graph, node).is_some();
            able[node.index()] &= only_passes || is_fixed || wanted == Use::Integer;
            let asked = match op {
                Op::Shape(_) => continue,
                Op::Standardize(_) => Use::Normalized,
                Op::Quantize(_) => Use::Integer,
                _ if only_passes => wanted,
                _ if able[node.index()] && self.precision(node).is_some() => Use::Integer,
                _ => Use::Float,
            };
            for operand in operands {
                if asked > uses[operand.index()] {
                    uses[operand.index()] = asked;
                }
            }
        }
    }
}
