//! Finds the layers whose errors cost the outputs most.

use std::collections::{BTreeMap, HashMap};

use litesmith_exec::relevance::EVERYTHING;
use litesmith_exec::{Program, RESCALED};
use litesmith_ir::ops::{Dequantize, Quantize};
use litesmith_ir::{Builder, DType, Graph, Machine, Node, Result, Tensor, Value, Values};
use litesmith_kernels::Cpu;
use litesmith_kernels::reduce::Extremes;
use rayon::prelude::*;

use crate::grids::reach;
use crate::plan::Plan;
use crate::rebuild::{Rebuilt, grid_of};
use crate::sensitivity::Probe;

/// The error that one product alone causes in the outputs, relative to their power.
#[derive(Clone)]
pub struct Blame {
    pub name: String,
    pub op: &'static str,
    pub noise: f64,
    /// The same, were fitting to mistake what the layer's grid clips for a mean error. That overstates
    /// layers that clip much, but widening those is what gains most on samples that were not seen.
    pub(crate) feared_noise: f64,
    /// Its multiply-adds, and its weights.
    pub size: [f64; 2],
}

/// Finds on at most `count` samples what each product's own error does to the outputs. The
/// guiltiest comes first.
pub(crate) fn blame<'a>(
    plan: &Plan,
    Rebuilt { graph, products }: &Rebuilt,
    samples: impl Iterator<Item = &'a [Tensor]>,
    count: usize,
) -> Result<Vec<Blame>> {
    let (float, mut samples, is_fitted) =
        (plan.graph, samples.peekable(), plan.settings.effort.budget().is_some());
    let is_kept =
        |&&(_, new): &&(Node, Value)| graph.use_count(new) > 0 && graph.producer(new).is_some();
    let alone = |&(node, new): &(Node, Value)| {
        let (alone, operands) = isolated(float, node, (graph, new), is_fitted)?;
        let ends =
            grid_of(graph, new).map_or(EVERYTHING, |own| reach(own.dtype, &own.quantization));
        Ok((float.results(node)[0], (Program::new(&alone)?, operands, ends)))
    };
    let layers: BTreeMap<Value, _> =
        products.par_iter().filter(is_kept).map(alone).collect::<Result<_>>()?;
    let results = Vec::from_iter(layers.keys().copied());
    let operands = Vec::from_iter(layers.values().flat_map(|(_, operands, _)| operands).copied());
    let probe = Probe::new(
        float,
        plan.statistics,
        samples.peek().expect("there is a sample"),
        [&results, &operands],
    )?;
    let effects = |(index, inputs): (usize, &[Tensor])| {
        let ([mut outer, mut inner], mut effects) =
            ([(); 2].map(|()| Machine::new(Cpu::serial())), HashMap::new());
        probe.run(inputs.to_vec(), index, &mut outer, |result, gradient, forward| {
            let (alone, operands, ends) = &layers[&result];
            let inputs = operands.iter().map(|&operand| forward.get(operand).cloned());
            if let Some((inputs, exact)) = inputs.collect::<Option<_>>().zip(forward.get(result)) {
                let found = alone
                    .run(inputs, &mut inner, &mut ())
                    .expect("the float layer has run on these");
                let within = |ends| effect(exact, &found[0], gradient, ends, is_fitted);
                effects.insert(result, [*ends, EVERYTHING].map(within));
            }
        })?;
        Ok(effects)
    };
    let cases = Vec::from_iter(samples.filter(|inputs| probe.fits(inputs)).take(count));
    let effects = cases.into_par_iter().enumerate().map(effects).collect::<Result<Vec<_>>>()?;
    let blame = |result: Value| {
        let node = float.producer(result).expect("a product is computed");
        let name = float.origin_of(node).names().iter().find(|name| !name.ends_with(RESCALED));
        let mean = |kind: usize| {
            let own = effects.iter().filter_map(|effects| effects.get(&result));
            own.map(|both: &[f64; 2]| both[kind]).sum::<f64>() / effects.len() as f64
        };
        Blame {
            name: name.map_or("", |name| name).into(),
            op: float.op_of(node).name(),
            noise: mean(0),
            feared_noise: mean(1),
            size: [
                float.multiply_adds(node) as f64,
                float
                    .op_of(node)
                    .weights()
                    .and_then(|own| float.type_of(own.filter).element_count().size())
                    .unwrap_or(0) as f64,
            ],
        }
    };
    let mut all = Vec::from_iter(results.into_iter().map(blame));
    all.sort_by(|a, b| b.noise.total_cmp(&a.noise));
    Ok(all)
}

/// Errors within a channel may well add up. Those of different channels are taken not to, which
/// makes one run as telling as many.
fn effect(
    exact: &Tensor,
    found: &Tensor,
    gradient: &Tensor,
    ends: Extremes,
    without_mean: bool,
) -> f64 {
    let channels = exact.shape().last().map_or(1, |&channels| channels.max(1));
    // Of errors times gradients, of errors, and of gradients.
    let [mut products, mut errors, mut gradients] = [(); 3].map(|()| vec![0.0; channels]);
    let [exacts, found, gradient] =
        [exact, found, gradient].map(|tensor| tensor.values::<f32>().chunks(channels));
    for ((exact, found), gradient) in exacts.zip(found).zip(gradient) {
        for at in 0..channels {
            let error = found[at] - exact[at];
            // Fitting does not take up what is clipped at the grid's ends. In the flat part of an
            // activation that is large, and as a mean it would be charged to the other numbers.
            let unclipped = found[at] - exact[at].clamp(ends.min, ends.max);
            (products[at], errors[at], gradients[at]) = (
                products[at] + error * gradient[at],
                errors[at] + unclipped,
                gradients[at] + gradient[at],
            );
        }
    }
    let rows = exact.len() / channels;
    let share = if without_mean && rows > 1 { 1.0 / rows as f32 } else { 0.0 };
    let term = |at: usize| f64::from(products[at] - share * errors[at] * gradients[at]).powi(2);
    (0..channels).map(term).filter(|term| term.is_finite()).sum()
}

/// A graph from floats to floats with only the op that makes `new`, and the operands of `node` that
/// it takes. Beside the rounding of int8 activations, that of fitted weights hardly counts.
fn isolated(
    float: &Graph,
    node: Node,
    (quantized, new): (&Graph, Value),
    is_fitted: bool,
) -> Result<(Graph, Values)> {
    let op = quantized.op_of(quantized.producer(new).expect("a product is computed"));
    let keeps_weights = is_fitted && quantized.dtype(new) == DType::I8;
    let (mut b, mut taken, mut operands) = (Builder::verbatim(), Values::new(), op.operands());
    for (operand, old) in operands.iter_mut().zip(float.op_of(node).operands()) {
        let (grid, own) = (grid_of(quantized, *operand), *operand);
        *operand = match (
            float.weight(old).filter(|_| keeps_weights),
            quantized.constant(own),
            quantized.weight(own),
        ) {
            (Some(floats), ..) | (_, None, Some(floats)) => b.literal(floats),
            (_, Some(stored), _) => {
                b.quantized_literal(stored.clone(), grid.map(|grid| grid.quantization))
            }
            (None, None, None) => {
                taken.push(old);
                let input = b.input(float.type_of(old).clone())?;
                let input = grid.map_or(Ok(input), |to| b.op(Quantize { input, to }))?;
                if keeps_weights { b.op(Dequantize { input })? } else { input }
            }
        };
    }
    let op = op.with_leading_operands(&operands);
    let input = match grid_of(quantized, new).filter(|_| keeps_weights) {
        Some(to) => b.op(op).and_then(|input| b.op(Quantize { input, to }))?,
        None => b.op_as(op, &[quantized.type_of(new).clone()])?[0],
    };
    let result = if b.dtype(input) == DType::F32 { input } else { b.op(Dequantize { input })? };
    Ok((b.finish(&[result]), taken))
}
