//! Chooses each channel's factor. Channels only ever grow, and only up to their tensor's range.

use std::collections::HashMap;

use litesmith_ir::ops::*;
use litesmith_ir::{DType, Node, Value};
use litesmith_kernels::Pool;
use litesmith_kernels::reduce::Extremes;
use rayon::prelude::*;

use super::links::{Links, Treatment};
use crate::plan::{Plan, real_operands};
use crate::ranges::{Ranges, between, within};
use crate::{Quantize, tune};

/// By value, a factor for each channel; empty where all are 1.
pub(super) type Factors = Vec<Vec<f32>>;

/// The part of each channel's range that matters.
pub(super) fn channel_ranges(plan: &Plan, ranges: &Ranges, value: Value) -> Vec<Extremes> {
    let channels = plan.statistics.of(value);
    channels
        .min
        .iter()
        .zip(&channels.max)
        .map(|(&min, &max)| within(between(min, max), ranges.relevant(value)))
        .collect()
}

/// The share of its tensor's range that each channel may need, on data that was not seen too.
fn shares(plan: &Plan, ranges: &Ranges, value: Value) -> Vec<f32> {
    let channels = channel_ranges(plan, ranges, value);
    let whole = channels.iter().copied().fold(between(0.0, 0.0), Extremes::merge);
    // A side that is short can grow at little cost to the other.
    let least_side = (whole.max - whole.min) * tune("SIDE", 0.05) + f32::MIN_POSITIVE;
    let observations = plan.statistics.of(value).seen as f32 / channels.len() as f32;
    let doubt = tune("FLOOR", 0.01) + tune("DOUBT", 1.0) / observations.sqrt();
    let share = |own: &Extremes| {
        (own.max / whole.max.max(least_side)).max(own.min / whole.min.min(-least_side)).max(0.0)
    };
    channels.iter().map(|own| (share(own) + doubt).min(1.0)).collect()
}

/// The values that are rounded to a grid of their own.
fn rounded_values(plan: &Plan) -> Vec<Value> {
    let (graph, mut values) = (plan.graph, Vec::new());
    for &node in &plan.order {
        let op = graph.op_of(node);
        if plan.precision(node) == Some(DType::I8) {
            values.extend(real_operands(graph, op).into_iter().chain([graph.results(node)[0]]));
        } else if let Some(weights) = op.weights().filter(|_| rounds_weights(plan, node)) {
            values.push(weights.input);
        }
    }
    // A part of a concatenation is made on the whole's grid.
    let is_part = |value: Value| {
        graph.use_count(value) == 1
            && graph.users(value).any(|user| matches!(graph.op_of(user), Op::Concat(_)))
    };
    values.retain(|&value| !is_part(value));
    values.sort();
    values.dedup();
    values
}

fn rounds_weights(plan: &Plan, node: Node) -> bool {
    !matches!(
        plan.settings.recipe.choice(plan.graph, node).mode,
        Quantize::None | Quantize::Float16
    )
}

/// How large each input channel's weights are, beside the rest of their rows.
fn column_sizes(plan: &Plan, weights: &Weights) -> Vec<f32> {
    let filter = plan.graph.constant(weights.filter).expect("a layer's weights are constant");
    let (depth, channels) =
        (filter.len() / filter.shape()[0], filter.shape()[filter.shape().len() - 1]);
    let (values, mut sums) = (filter.to_tensor_in(&mut Pool::default()), vec![0.0; channels]);
    let step = (filter.shape()[0] / 256).max(1);
    for row in values.values::<f32>().chunks(depth).step_by(step) {
        let norm = row.iter().map(|x| x * x).sum::<f32>().max(f32::MIN_POSITIVE);
        row.chunks(channels)
            .for_each(|tap| sums.iter_mut().zip(tap).for_each(|(sum, x)| *sum += x * x / norm));
    }
    let mean = sums.iter().sum::<f32>() / channels as f32 + f32::MIN_POSITIVE;
    sums.iter().map(|sum| (sum / mean).sqrt()).collect()
}

pub(super) fn choose(plan: &Plan, ranges: &Ranges, links: &Links) -> Factors {
    let (graph, mut limits) = (plan.graph, vec![f32::INFINITY; links.class_count()]);
    let mut limit = |value: Value, bounds: &mut dyn Iterator<Item = f32>| {
        for (class, bound) in links.classes(value).zip(bounds) {
            class.into_iter().for_each(|class| limits[class] = limits[class].min(bound));
        }
    };
    let rounded = rounded_values(plan);
    rounded.iter().for_each(|&value| {
        limit(value, &mut shares(plan, ranges, value).into_iter().map(f32::recip))
    });

    // A layer's rounding of weights costs more as its input grows, and that of the input less. The
    // sum is least where both use their steps equally well.
    let balance = |&node: &Node| {
        let weights = graph.op_of(node).weights().filter(|weights| weights.output_axis == 0)?;
        let is_free = links.treatments[node.index()] == Treatment::Layer
            && links.classes(weights.input).any(|class| class.is_some());
        let (columns, shares) = (is_free && rounds_weights(plan, node))
            .then(|| (column_sizes(plan, &weights), shares(plan, ranges, weights.input)))?;
        let lead = tune("LEAD", 1.5);
        let (a, b) = (tune("ALPHA", 0.5), tune("BETA", 0.5));
        Some((
            weights.input,
            Vec::from_iter(
                columns
                    .iter()
                    .zip(shares)
                    .map(|(column, share)| lead * column.powf(b) / share.powf(a)),
            ),
        ))
    };
    let mut wanted = vec![(0.0, 0.0); links.class_count()];
    for (input, best) in plan.order.par_iter().filter_map(balance).collect::<Vec<_>>() {
        for (class, best) in
            links.classes(input).zip(best).filter_map(|(class, best)| Some((class?, best)))
        {
            wanted[class] = (wanted[class].0 + best * best, wanted[class].1 + 1.0);
        }
    }
    for &node in &plan.order {
        let (op, result) = (graph.op_of(node), graph.results(node)[0]);
        if op.activation() == Some(Activation::Relu6)
            || matches!(op, Op::Unary(Unary { kind: UnaryKind::Relu6, .. }))
        {
            // The clamp stays at 6, so a channel can grow only as far as it stayed below that.
            limit(
                result,
                &mut plan
                    .statistics
                    .of(result)
                    .max
                    .iter()
                    .map(|max| 6.0 / max.max(f32::MIN_POSITIVE)),
            );
        }
    }
    let mut is_rounded = vec![false; links.class_count()];
    rounded
        .iter()
        .flat_map(|&value| links.classes(value))
        .flatten()
        .for_each(|class| is_rounded[class] = true);
    let factor = |class: Option<usize>| match class.filter(|&class| is_rounded[class]) {
        Some(class) => limits[class].min((wanted[class].0 / wanted[class].1).sqrt()).max(1.0),
        None => 1.0,
    };
    let mut factors: Factors = vec![Vec::new(); graph.value_count()];
    let values = || plan.order.iter().flat_map(|&node| graph.results(node)).copied();
    values().for_each(|value| factors[value.index()] = links.classes(value).map(factor).collect());

    // What each group gains in bits, over all its roundings, has to pay for the ops that it adds.
    let mut gains = HashMap::<usize, f32>::new();
    for &value in rounded.iter().filter(|value| !factors[value.index()].is_empty()) {
        let own = &factors[value.index()];
        *gains.entry(links.group(value)).or_default() +=
            own.iter().map(|factor| factor.log2()).sum::<f32>() / own.len() as f32;
    }
    for uses in links.costs.chunk_by(|a, b| a == b) {
        *gains.entry(links.group(uses[0])).or_default() -= tune("PRICE", 1.0);
    }
    for value in values() {
        let own = &mut factors[value.index()];
        if gains.get(&links.group(value)).is_none_or(|&gain| gain <= 0.0)
            || own.iter().all(|&factor| factor == 1.0)
        {
            own.clear();
        }
    }
    factors
}
