//! Makes the graph in which channels are scaled, and works out its statistics from the old ones.

use litesmith_exec::RESCALED;
use litesmith_ir::ops::*;
use litesmith_ir::{Builder, Constant, Graph, Node, Origin, Result, Type, Value, Values};
use litesmith_kernels::reduce::Extremes;

use super::factors::Factors;
use super::links::{Links, Treatment};
use crate::Statistics;
use crate::plan::Plan;
use crate::ranges::between;
use crate::sensitivity::Sensitivity;
use crate::statistics::Channels;

pub(super) fn apply(
    plan: &Plan,
    sensitivity: &Sensitivity,
    links: &Links,
    factors: &Factors,
) -> Result<(Graph, Statistics)> {
    let (graph, mut b, mut inputs) = (plan.graph, Builder::default(), Values::new());
    let mut scaling =
        Scaling { plan, sensitivity, links, factors, statistics: Statistics::default() };
    for &old in graph.inputs() {
        inputs.push(b.input(graph.type_of(old).clone())?);
        scaling.record(old, inputs[inputs.len() - 1], &[]);
    }
    let outputs = b.inline_with(graph, &inputs, |b, node, op| scaling.node(b, node, op))?;
    Ok((b.finish(&outputs), scaling.statistics))
}

/// `old` values are those of the plan's graph, and `new` ones hold them times their factors.
struct Scaling<'a> {
    plan: &'a Plan<'a>,
    sensitivity: &'a Sensitivity,
    links: &'a Links,
    factors: &'a Factors,
    statistics: Statistics,
}

fn reciprocals(factors: &[f32]) -> Vec<f32> {
    factors.iter().map(|factor| factor.recip()).collect()
}

/// `value` times a factor for each channel; no factors stand for ones.
fn times(b: &mut Builder, value: Value, factors: &[f32]) -> Result<Value> {
    if factors.is_empty() {
        return Ok(value);
    }
    let factors = b.literal(Constant::new(&[factors.len()], factors));
    b.build(value * factors)
}

/// The origin of a result that has `factors`.
fn scaled(origin: &Origin, factors: &[f32]) -> Origin {
    match origin.names().last().filter(|_| !factors.is_empty()) {
        Some(name) => Origin::merged([origin, &Origin::new(&format!("{name}{RESCALED}"))]),
        None => origin.clone(),
    }
}

impl Scaling<'_> {
    fn of(&self, old: Value) -> &[f32] {
        &self.factors[old.index()]
    }

    /// Gives `new` the statistics of `old` times `factors`, or the range that is best to round in.
    fn record(&mut self, old: Value, new: Value, factors: &[f32]) {
        let mut channels = self.plan.statistics.of(old).clone();
        if let Some(costs) =
            self.sensitivity.get(&old).filter(|costs| costs.is_measured() || !factors.is_empty())
        {
            let Extremes { min, max, .. } = costs.best_for(factors).range;
            (channels.min, channels.max) = (vec![min], vec![max]);
        } else {
            for ends in [&mut channels.min, &mut channels.max] {
                ends.iter_mut().zip(factors).for_each(|(end, factor)| *end *= factor);
            }
        }
        *self.statistics.of_mut(new) = channels;
    }

    fn unscaled(&mut self, b: &mut Builder, old: Value, new: Value) -> Result<Value> {
        let plain = times(b, new, &reciprocals(self.of(old)))?;
        if plain != new {
            self.record(old, plain, &[]);
        }
        Ok(plain)
    }

    fn node(&mut self, b: &mut Builder, node: Node, op: Op) -> Result<Values> {
        let (graph, factors, treatment) =
            (self.plan.graph, self.factors, &self.links.treatments[node.index()]);
        let (olds, mut news, results) =
            (graph.op_of(node).operands(), op.operands(), graph.results(node));
        let (out, own_name) = (&factors[results[0].index()], b.origin.clone());
        if *treatment == Treatment::Floats {
            // Values without statistics stay in floats.
            let plain = times(b, news[0], &reciprocals(self.of(olds[0])))?;
            let made = b.op(op.with_leading_operands(&[plain]))?;
            b.origin = scaled(&own_name, out);
            let made = times(b, made, out)?;
            self.record(results[0], made, out);
            return Ok([made][..].into());
        }
        for (index, (new, &old)) in news.iter_mut().zip(&olds).enumerate() {
            let takes_factors = match treatment {
                Treatment::Passes(passed) => passed.contains(&index),
                Treatment::Blocks => matches!(op, Op::Shape(_)),
                _ => true,
            };
            *new = match treatment {
                _ if !takes_factors => self.unscaled(b, old, *new)?,
                Treatment::Passes(_) if graph.is_weight(old) => times(b, *new, out)?,
                _ => *new,
            };
        }
        let scaled_name = scaled(&own_name, out);
        let into = reciprocals(olds.first().map_or(&[], |&old| self.of(old)));
        match treatment {
            Treatment::Layer => news[1..3].copy_from_slice(&layer(b, &op, &into, out)),
            Treatment::Scales => {
                news[1] = times(b, news[1], &into).and_then(|constant| times(b, constant, out))?
            }
            Treatment::Gated if !out.is_empty() => {
                let gate = self.gate(b, &op, olds[0], &into)?;
                b.origin = scaled_name;
                let gated = b.build(news[0] * gate)?;
                self.record(results[0], gated, out);
                return Ok([gated][..].into());
            }
            _ => (),
        }
        if *treatment != Treatment::Blocks {
            b.origin = scaled_name.clone();
        }
        let types: Vec<Type> = results.iter().map(|&old| graph.type_of(old).clone()).collect();
        let mut made = b.op_as(op.with_leading_operands(&news), &types)?;
        for (index, _) in op.regions().iter().enumerate() {
            let new_node = b.producer(made[0]).expect("ops with regions are not folded");
            self.statistics
                .region_mut(new_node, index)
                .clone_from(self.plan.statistics.region(node, index));
        }
        b.origin = scaled_name;
        for (new, &old) in made.iter_mut().zip(results) {
            if *treatment == Treatment::Blocks {
                self.record(old, *new, &[]);
                *new = times(b, *new, &factors[old.index()])?;
            }
            self.record(old, *new, &factors[old.index()]);
        }
        Ok(made)
    }

    /// What SiLU or hard-swish multiplies by, from its input times the inverses of `into`.
    fn gate(&mut self, b: &mut Builder, op: &Op, old: Value, into: &[f32]) -> Result<Value> {
        let Op::Unary(Unary { kind, input }) = *op else { unreachable!("a gated op is unary") };
        let is_hard = kind == UnaryKind::HardSwish;
        // Clamping to [0, 1] is left to the grid, which ends there.
        let (slope, offset): (f32, f32) = if is_hard { (1.0 / 6.0, 0.5) } else { (1.0, 0.0) };
        let filter = b.literal(Constant::new(&[1, 1, 1, into.len()], into).scaled(3, &[slope]));
        let bias = b.literal(Constant::new(&[into.len()], &vec![offset; into.len()]));
        let (stride, dilation, padding, activation) =
            ([1, 1], [1, 1], Padding::Valid, Activation::None);
        let argument =
            b.op(Depthwise { input, filter, bias, stride, dilation, padding, activation })?;
        let (whole, seen) = (self.plan.statistics.extremes(old), self.plan.statistics.of(old).seen);
        let mut state = |value: Value, Extremes { min, max, .. }| {
            *self.statistics.of_mut(value) =
                Channels { min: vec![min], max: vec![max], infinite: false, seen };
        };
        state(argument, if is_hard { between(0.0, 1.0) } else { whole });
        let gate = match is_hard {
            true => {
                let to = Grid {
                    dtype: litesmith_ir::DType::I8,
                    quantization: crate::grids::exactly(litesmith_ir::DType::I8, between(0.0, 1.0))
                        .into(),
                };
                b.op(FakeQuantize { input: argument, to, narrow: false })?
            }
            false => b.build(argument.logistic())?,
        };
        state(gate, between(0.0, 1.0));
        Ok(gate)
    }
}

/// A layer's filter and bias, with its input channels times `into` and its outputs times `out`.
fn layer(b: &mut Builder, op: &Op, into: &[f32], out: &[f32]) -> [Value; 2] {
    let weights = op.weights().expect("a layer has weights");
    let [mut filter, mut bias] = [weights.filter, weights.bias]
        .map(|value| b.constant(value).expect("constant weights").clone());
    if !into.is_empty() {
        let axis = filter.shape().len() - 1;
        let multiplier = filter.shape()[axis] / into.len();
        filter = filter.scaled(
            axis,
            &Vec::from_iter(
                into.iter().flat_map(|&factor| std::iter::repeat_n(factor, multiplier)),
            ),
        );
    }
    if !out.is_empty() {
        (filter, bias) =
            (filter.scaled(weights.output_axis, out), bias.scaled(0, out).to_tensor().into());
    }
    [filter, bias].map(|constant| b.literal(constant))
}
