//! Measures how much the outputs would suffer from rounding and clipping each channel of each
//! tensor.
//!
//! The error in a tensor says little by itself: noise in a large image averages out, while one
//! clipped outlier may be what a transformer attends to. So `probe` runs the model backwards by the
//! rules in `gradients`, and `costs` weighs each error by its effect on the outputs.

mod costs;
mod gradients;
mod probe;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub(crate) use costs::Costs;
use litesmith_ir::ops::{Normalize, Op};
use litesmith_ir::{DType, Machine, Result, Tensor, Value};
use litesmith_kernels::tails::{Tails, tails};
use litesmith_kernels::{Cpu, Pool};
pub(crate) use probe::Probe;

use crate::plan::{Plan, is_product, real_operands};
use crate::ranges::Ranges;
use crate::statistics::Channels;
use crate::survey::for_samples;
use crate::{Quantize, Samples};

/// Of each value that is rounded.
pub(crate) type Sensitivity = BTreeMap<Value, Costs>;

/// The values that are rounded, now or when the model runs.
fn rounded_values(plan: &Plan) -> Vec<Value> {
    let (graph, mut values) = (plan.graph, Vec::new());
    for &node in &plan.order {
        let op = graph.op_of(node);
        if plan.precision(node) == Some(DType::I8) {
            values.extend(real_operands(graph, op).into_iter().chain([graph.results(node)[0]]));
        } else if let Some(weights) = op.weights() {
            let mode = plan.settings.choice(graph, node).mode;
            values.extend(
                (!matches!(mode, Quantize::None | Quantize::Float16)).then_some(weights.input),
            );
        }
    }
    values.retain(|&value| plan.statistics.of(value).seen > 0 && graph.dtype(value) == DType::F32);
    values
}

/// By value: whether its range must stay as it was seen. Users look at the extremes of an output,
/// and an input's are usually those of its sensor.
fn at_edges(plan: &Plan) -> Vec<bool> {
    let graph = plan.graph;
    let [mut shown, mut given] = [graph.outputs(), graph.inputs()].map(|edges| {
        let mut marks = vec![false; graph.value_count()];
        edges.iter().for_each(|edge| marks[edge.index()] = true);
        marks
    });
    for &node in plan.order.iter().rev() {
        let op = graph.op_of(node);
        let passes =
            !is_product(op) && graph.results(node).iter().any(|result| shown[result.index()]);
        op.operands().iter().for_each(|operand| shown[operand.index()] |= passes);
    }
    for &node in plan.order.iter().filter(|&&node| graph.op_of(node).only_moves()) {
        given[graph.results(node)[0].index()] = given[graph.op_of(node).operands()[0].index()];
    }
    shown.into_iter().zip(given).map(|(shown, given)| shown || given).collect()
}

/// From the statistics alone.
pub(crate) fn assume(plan: &Plan, ranges: &Ranges) -> Sensitivity {
    let costs = |value: Value| {
        // Where a function has flattened there is no gradient to tell what a cut would do.
        let (relevant, graph) = (ranges.relevant(value), plan.graph);
        let is_score = graph
            .users(value)
            .any(|user| matches!(graph.op_of(user), Op::Normalize(Normalize { .. })));
        let may_cut = [relevant.min.is_infinite() && !is_score, relevant.max.is_infinite()];
        (
            value,
            Costs::assumed(
                &ranges.channels(plan, value),
                plan.statistics.of(value).seen,
                ranges.bounds(value),
                may_cut,
            ),
        )
    };
    rounded_values(plan).into_iter().map(costs).collect()
}

/// Replaces assumptions about int8 values by what the samples at `indices` show.
pub(crate) fn measure(
    plan: &Plan,
    sensitivity: &mut Sensitivity,
    samples: &dyn Samples,
    indices: &[usize],
) -> Result<()> {
    let (graph, fixed) = (plan.graph, at_edges(plan));
    let is_int8 = |value: &Value| {
        let mut nodes = graph.producer(*value).into_iter().chain(graph.users(*value));
        nodes.any(|node| plan.precision(node) == Some(DType::I8))
    };
    let wanted = Vec::from_iter(
        sensitivity.keys().copied().filter(is_int8).filter(|value| !fixed[value.index()]),
    );
    if wanted.is_empty() {
        return Ok(());
    }
    let probe =
        Probe::new(graph, plan.statistics, &samples.get_all(&indices[..1])?[0], [&wanted, &[]])?;
    let each = |found: &mut Vec<Sighting>, machine: &mut Machine, sample, inputs: Vec<Tensor>| {
        if !probe.fits(&inputs) {
            return Ok(());
        }
        probe.run(inputs, sample, machine, |value, gradient, forward| {
            let Some(tensor) = forward.get(value) else { return };
            let (reach, mut extremes) = (&sensitivity[&value].reach, Channels::default());
            extremes.see(tensor);
            extremes.fit(reach.len());
            let tails =
                tails(Cpu::serial(), (tensor.values(), gradient.values()), reach, costs::SHARES);
            found.push(Sighting { value, sample, tails, extremes });
        })
    };
    let mut found =
        Vec::from_iter(for_samples(samples, indices, Pool::roomy, each)?.into_iter().flatten());
    // Sums of floats depend on their order.
    found.sort_by_key(|sighting| (sighting.value, sighting.sample));
    for sightings in found.chunk_by(|a, b| a.value == b.value) {
        let (tails, usual) = means(sightings);
        sensitivity.get_mut(&sightings[0].value).expect("it was wanted").measured(
            &tails,
            &usual,
            samples.count(),
        );
    }
    Ok(())
}

/// One value in one sample.
struct Sighting {
    value: Value,
    sample: usize,
    tails: Vec<Tails>,
    extremes: Channels,
}

/// As [`Costs::measured`] takes them.
fn means(sightings: &[Sighting]) -> (Vec<Tails>, Vec<[f32; 2]>) {
    let (channels, share) = (sightings[0].tails.len(), 1.0 / sightings.len() as f32);
    let (mut means, mut usual) = (vec![Tails::default(); channels], vec![[0.0; 2]; channels]);
    for Sighting { tails, extremes, .. } in sightings {
        for (mean, own) in means.iter_mut().zip(tails) {
            mean.squared_weights += own.squared_weights * share;
            let pairs = mean.excess.as_flattened_mut().iter_mut().zip(own.excess.as_flattened());
            pairs.for_each(|(mean, own)| *mean += own * own * share);
        }
        for (usual, (min, max)) in usual.iter_mut().zip(extremes.min.iter().zip(&extremes.max)) {
            *usual = [usual[0] - min * share, usual[1] + max * share];
        }
    }
    (means, usual)
}
