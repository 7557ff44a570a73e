//! Takes many samples through a graph together, an op at a time. The graph may grow meanwhile.

use std::collections::{HashMap, HashSet};

use litesmith_ir::{Graph, Machine, Result, Tensor, Value};
use litesmith_kernels::Cpu;
use rayon::prelude::*;

use crate::Step;

pub struct Lockstep {
    samples: Vec<(HashMap<Value, Tensor>, Machine)>,
}

impl Lockstep {
    /// Each sample has a tensor for each of `inputs`. There must be a sample.
    pub fn new(inputs: &[Value], samples: impl IntoIterator<Item = Vec<Tensor>>) -> Self {
        let start =
            |tensors| (inputs.iter().copied().zip(tensors).collect(), Machine::new(Cpu::serial()));
        Self { samples: samples.into_iter().map(start).collect() }
    }

    /// Runs what is missing between the values that are held and this one.
    pub fn compute(&mut self, graph: &Graph, value: Value) -> Result<()> {
        if self.samples[0].0.contains_key(&value) || graph.is_weight(value) {
            return Ok(());
        }
        let node = graph.producer(value).expect("inputs are held until their last use");
        graph
            .op_of(node)
            .operands()
            .into_iter()
            .try_for_each(|operand| self.compute(graph, operand))?;
        let step = Step::new(graph, node, &mut Machine::new(Cpu::threaded()))?;
        self.samples.par_iter_mut().try_for_each(|(values, machine)| {
            let results = step.run(graph, &|value| values.get(&value), machine, &mut ())?;
            values.extend(graph.results(node).iter().copied().zip(results));
            Ok(())
        })
    }

    /// A computed value, in each sample.
    pub fn tensors(&self, value: Value) -> Vec<&Tensor> {
        self.samples.iter().map(|(values, _)| &values[&value]).collect()
    }

    pub fn keep_only(&mut self, kept: &HashSet<Value>) {
        let mut dropped: Vec<Value> =
            self.samples[0].0.keys().copied().filter(|value| !kept.contains(value)).collect();
        dropped.sort();
        for (values, machine) in &mut self.samples {
            dropped
                .iter()
                .filter_map(|value| values.remove(value))
                .for_each(|tensor| tensor.recycle(&mut machine.pool));
        }
    }
}
