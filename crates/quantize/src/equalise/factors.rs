//! Chooses each channel's factor. Channels only ever grow.

use std::collections::HashMap;

use litesmith_ir::ops::*;
use litesmith_ir::{Node, Value};
use litesmith_kernels::Pool;
use rayon::prelude::*;

use super::balance::{Term, Width, balance};
use super::links::{Links, Treatment};
use super::timing;
use crate::Quantize;
use crate::plan::Plan;
use crate::sensitivity::{Costs, Sensitivity};

/// By value, a factor for each channel; empty where all are 1.
pub(super) type Factors = Vec<Vec<f32>>;

const LARGEST_FACTOR: f32 = 256.0;
/// An error in a weight is the same in every pixel, and so costs this many times what noise does.
const COHERENCE: f32 = 4.0;
/// An added op has to save this share of what the average rounding costs, if costs are assumed and
/// if they are measured.
const PRICES: [f32; 2] = [2.0, 0.5];

/// How large each input channel's weights are, beside the rest of their rows. Their squares sum to 1.
fn column_sizes(plan: &Plan, weights: &Weights) -> Vec<f32> {
    /// So many rows tell the sizes well enough.
    const ROWS: usize = 256;
    let filter = plan.graph.constant(weights.filter).expect("a layer's weights are constant");
    let (depth, channels) =
        (filter.len() / filter.shape()[0], filter.shape()[filter.shape().len() - 1]);
    let (mut shape, step) = (filter.shape().to_vec(), filter.shape()[0].div_ceil(ROWS));
    shape[0] = shape[0].div_ceil(step);
    let rows = filter.strided(&shape, |layout| layout.stepped(0, 0, step as isize));
    let mut sums = vec![0.0; channels];
    for row in rows.to_tensor_in(&mut Pool::default()).values::<f32>().chunks(depth) {
        let share = row.iter().map(|x| x * x).sum::<f32>().max(f32::MIN_POSITIVE).recip();
        row.chunks(channels)
            .for_each(|tap| sums.iter_mut().zip(tap).for_each(|(sum, x)| *sum += x * x * share));
    }
    let total = sums.iter().sum::<f32>() + f32::MIN_POSITIVE;
    sums.iter().map(|sum| (sum / total).sqrt()).collect()
}

/// The columns of a layer that takes `value`, and the variance of its weights' rounding beside that
/// of a tensor with the same range.
fn rounded_weights(
    plan: &Plan,
    links: &Links,
    node: Node,
    value: Value,
) -> Option<(Vec<f32>, f32)> {
    let weights = plan
        .graph
        .op_of(node)
        .weights()
        .filter(|own| own.output_axis == 0 && own.input == value)?;
    let coarseness = match plan.settings.choice(plan.graph, node).mode {
        Quantize::None | Quantize::Float16 => return None,
        Quantize::WeightInt4 => 512.0,
        _ => 4.0,
    };
    (links.treatments[node.index()] == Treatment::Layer)
        .then(|| (column_sizes(plan, &weights), coarseness))
}

/// The roundings of a value, and of the weights that it meets.
fn terms(plan: &Plan, links: &Links, value: Value, costs: &Costs) -> Vec<Term> {
    let (graph, classes) = (plan.graph, Vec::from_iter(links.classes(value)));
    if classes.iter().all(Option::is_none) {
        return Vec::new();
    }
    let layers = Vec::from_iter(
        graph.users(value).filter_map(|user| rounded_weights(plan, links, user, value)),
    );
    let (ends, spreads) = (costs.own_ends(), costs.spreads());
    let sensitivity = costs.sensitivity(layers.first().map(|(columns, _)| &columns[..]));
    // A channel's standard deviation is about an eighth of its spread.
    let total = sensitivity.iter().sum::<f32>() * COHERENCE / 64.0;
    let of_layer = |(columns, coarseness): (Vec<f32>, f32)| Term {
        classes: classes.clone(),
        gains: spreads.iter().map(|spread| total * coarseness * spread * spread).collect(),
        width: Width::Columns(columns),
    };
    let mut terms = Vec::from_iter(layers.into_iter().map(of_layer));
    // A part of a concatenation is made on the whole's grid.
    let is_part = graph.users(value).all(|user| matches!(graph.op_of(user), Op::Concat(_)));
    let is_copy = plan.made_in(value).is_some()
        && graph.producer(value).is_some_and(|node| {
            graph.op_of(node).only_moves() && graph.op_of(node).tag() != Tag::Concat
        });
    if plan.is_rounded_to_int8(value) && !is_part && !is_copy {
        terms.push(Term { classes, gains: sensitivity, width: Width::Ends(ends) });
    }
    terms
}

pub(super) fn choose(plan: &Plan, sensitivity: &Sensitivity, links: &Links) -> Factors {
    let (graph, mut limits) = (plan.graph, vec![LARGEST_FACTOR; links.class_count()]);
    for &node in plan.order.iter().filter(|&&node| graph.op_of(node).clamp().high.is_finite()) {
        // The clamp stays where it is, so a channel can grow only as far as it stayed below that.
        let (result, high) = (graph.results(node)[0], graph.op_of(node).clamp().high);
        let Some(costs) = sensitivity
            .get(&result)
            .filter(|_| plan.precision(node) == Some(litesmith_ir::DType::I8))
        else {
            links.classes(result).flatten().for_each(|class| limits[class] = 1.0);
            continue;
        };
        let [_, ends] = costs.own_ends();
        for ((class, end), max) in
            links.classes(result).zip(ends).zip(&plan.statistics.of(result).max)
        {
            class
                .into_iter()
                .for_each(|class| limits[class] = limits[class].min(high / end.max(*max)));
        }
    }
    let terms: Vec<Term> = sensitivity
        .par_iter()
        .flat_map_iter(|(&value, costs)| terms(plan, links, value, costs))
        .collect();
    let by_class = balance(&terms, &limits);

    let mut factors: Factors = vec![Vec::new(); graph.value_count()];
    let values = || plan.order.iter().flat_map(|&node| graph.results(node)).copied();
    for value in values() {
        let own = Vec::from_iter(
            links.classes(value).map(|class| class.map_or(1.0, |class| by_class[class])),
        );
        if own.iter().any(|&factor| factor > 1.0) {
            factors[value.index()] = own;
        }
    }
    let unpaid = unpaid_groups(plan, sensitivity, links, &factors);
    values()
        .filter(|&value| unpaid.contains(&links.group(value)))
        .for_each(|value| factors[value.index()].clear());
    factors
}

/// The groups whose factors gain too little for the ops that they would add.
fn unpaid_groups(
    plan: &Plan,
    sensitivity: &Sensitivity,
    links: &Links,
    factors: &Factors,
) -> Vec<usize> {
    // Measured costs and assumed ones have different units.
    let any_measured = sensitivity.values().any(Costs::is_measured);
    let counts = |(value, costs): &(&Value, &Costs)| {
        costs.is_measured() == any_measured && plan.is_rounded_to_int8(**value)
    };
    let cost = |(&value, costs): (&Value, &Costs)| {
        (value, [&[][..], &factors[value.index()]].map(|own| costs.best_for(own).cost))
    };
    let costs: Vec<(Value, [f32; 2])> = sensitivity.par_iter().filter(counts).map(cost).collect();
    let mut gains = HashMap::<usize, f32>::new();
    costs.iter().for_each(|&(value, [before, after])| {
        *gains.entry(links.group(value)).or_default() += before - after
    });
    let error = costs.iter().map(|(_, [_, after])| after).sum::<f32>();
    let least_share = PRICES[usize::from(any_measured)] / costs.len().max(1) as f32;
    let time = plan.order.iter().map(|&node| timing::of_node(plan.graph, node)).sum::<f32>();
    let payers = Vec::from_iter(links.costs.chunk_by(|a, b| a == b).map(|uses| uses[0]));
    for &value in &payers {
        // An op that adds a hundredth to the time must take as much off the error. But to reach an
        // SQNR, it is still cheaper than the wider layers that it spares.
        let share = timing::of_pass(plan.graph, value) / time;
        let minds_time = plan.for_xnnpack && plan.settings.min_sqnr.is_none();
        let share = if minds_time { share.max(least_share) } else { least_share };
        *gains.entry(links.group(value)).or_default() -= share * error;
    }
    payers.into_iter().map(|value| links.group(value)).filter(|group| gains[group] <= 0.0).collect()
}
