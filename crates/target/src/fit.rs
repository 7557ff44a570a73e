//! Rewrites the ops that a target refuses into ones that it takes.

mod elements;
mod forms;
pub(crate) mod formulas;
mod fusion;
mod grids;
pub(crate) mod indexing;
mod layers;
mod longs;
pub(crate) mod movement;
mod ranks;

use litesmith_ir::ops::*;
use litesmith_ir::rewrite::{Match, Miss, Pass, Rewriter, Rule};
use litesmith_ir::{Graph, Node, Values, rules};

use crate::device::Device;
use crate::needs::Limit;
use crate::obstacle::Obstacle;
use formulas::*;
pub(crate) use fusion::fusing;
pub(crate) use grids::between_roundings;
use movement::*;

/// The rules that fit the nodes that are `chosen` to `device`, which is one of `devices`.
pub(crate) fn rules<'a>(
    devices: &'a [Device],
    device: &'a Device,
    chosen: impl Fn(&Graph, Node) -> bool + Copy + 'a,
) -> Vec<Rule<'a>> {
    let mut limits = devices.iter().flat_map(Device::all_kernels).flat_map(|kernel| &kernel.limits);
    let splits_concats = limits.any(|(limit, _)| *limit == Limit::Inputs);
    let tidying = litesmith_optimize::reshapes().into_iter();
    let tidying =
        tidying.map(|rule| rule.sparing(move |op| splits_concats && op.tag() == Tag::Concat));
    let remedies =
        device.remedies().into_iter().map(|rule| rule.only_where(move |r| chosen(r, r.root())));
    // A device may take as an activation what it lacks as an op.
    tidying.chain((device.own_rules)()).chain(fusing(devices)).chain(remedies).collect()
}

/// The rules as a pass over `graph` that leaves alone the ops that are `spared`. A user's table can
/// refuse each of two forms for the other, so the pass gives up once it has built far more ops than
/// any model needs. The graph is right at every step, and what is left is refused as usual.
pub(crate) fn bounded<'a>(
    rules: Vec<Rule<'a>>,
    graph: &Graph,
    spared: &'a dyn Fn(&Op) -> bool,
) -> Pass<'a> {
    const NODES_FOR_EACH_OP: usize = 400;
    let mut most = 10_000;
    graph.walk(&mut |_, _| most += NODES_FOR_EACH_OP);
    most += graph.node_count();
    let bound = |rule: Rule<'a>| {
        rule.only_where(move |r| r.node_count() < most && !spared(r.op_of(r.root())))
    };
    Pass::new(rules.into_iter().map(bound).collect())
}

/// A rule that is a method of a device, and is named after it.
macro_rules! methods {
    ($device:ident: $($rule:ident),* $(,)?) => {
        vec![$(Rule::new(stringify!($rule), |r, op| $device.$rule(r, op))),*]
    };
}

impl Device {
    /// In the order of preference. Each fires only at an op that the device refuses.
    fn remedies(&self) -> Vec<Rule<'_>> {
        let for_grids = |rules: Vec<_>| rules.into_iter().map(Rule::also_quantized);
        let is_narrow = self.narrows_cpu() || self.oldest.is_some();
        let mut rules = if is_narrow { methods![self: split_activation] } else { Vec::new() };
        rules.extend(
            methods![self: narrow_long_integers, decompose, widen_elements, move_strings_by_index],
        );
        rules.extend(for_grids(methods![self: reshape_to_fit, blocks_to_rows]));
        if is_narrow {
            rules.extend(for_grids(methods![self: take_apart, dense_as_convolution, split_concat]));
            rules.extend(methods![self: meet_need, floor_by_truncating, avoid_division]);
            let missing = rules![
                spell_out_activation,
                spell_out_sign,
                spell_out_leak,
                spell_out_power,
                spell_out_angle,
                spell_out_softmax,
                spell_out_logical_reduce,
                spell_out_product,
                spell_out_cumsum,
                spell_out_top_k,
                negate_arg_min,
                select_by_multiplying,
                spell_out_blocks,
                spell_out_mirror_pad,
                spell_out_one_hot,
                spell_out_resize,
            ];
            let missing = missing.into_iter().chain(indexing::rules());
            rules.extend(missing.map(|rule| rule.only_where(|r| self.refuses(r).is_ok())));
        }
        rules.extend(for_grids(methods![self: compute_in_floats]));
        rules
    }

    /// Why the device refuses the op that is being rewritten.
    fn refuses(&self, r: &Rewriter) -> Match<Obstacle> {
        self.obstacle(r, r.root()).ok_or(Miss::Absent)
    }

    /// An op that the target refuses becomes its decomposition, which is fitted in turn.
    fn decompose(&self, r: &mut Rewriter, op: &Op) -> Match<Values> {
        self.refuses(r)?;
        op.decompose(r)?.ok_or(Miss::Absent)
    }
}
