//! Takes many samples through a graph together, an op at a time. The graph may grow meanwhile.

use std::collections::{HashMap, HashSet};

use litesmith_ir::{Graph, Machine, Result, Tensor, Value};
use litesmith_kernels::{Cpu, Pool};
use rayon::prelude::*;

use crate::Step;

pub struct Lockstep {
    samples: Vec<HashMap<Value, Tensor>>,
    /// One for each thread, which has a stretch of the samples.
    machines: Vec<Machine>,
}

impl Lockstep {
    /// Each sample has a tensor for each of `inputs`. There must be a sample.
    pub fn new(inputs: &[Value], samples: impl IntoIterator<Item = Vec<Tensor>>) -> Self {
        let start = |tensors| inputs.iter().copied().zip(tensors).collect();
        let machine = |_| Machine { cpu: Cpu::serial(), pool: Pool::roomy() };
        let machines = (0..rayon::current_num_threads()).map(machine).collect();
        Self { samples: samples.into_iter().map(start).collect(), machines }
    }

    fn stretches(
        &mut self,
    ) -> impl ParallelIterator<Item = (&mut [HashMap<Value, Tensor>], &mut Machine)> {
        let length = self.samples.len().div_ceil(self.machines.len());
        self.samples.par_chunks_mut(length).zip(&mut self.machines)
    }

    /// Runs what is missing between the values that are held and this one.
    pub fn compute(&mut self, graph: &Graph, value: Value) -> Result<()> {
        if self.samples[0].contains_key(&value) || graph.is_weight(value) {
            return Ok(());
        }
        let node = graph.producer(value).expect("inputs are held until their last use");
        graph
            .op_of(node)
            .operands()
            .into_iter()
            .try_for_each(|operand| self.compute(graph, operand))?;
        let step = Step::new(graph, node, &mut Machine::new(Cpu::threaded()))?;
        self.stretches().try_for_each(|(samples, machine)| {
            for values in samples {
                let results = step.run(graph, &|value| values.get(&value), machine, &mut ())?;
                values.extend(graph.results(node).iter().copied().zip(results));
            }
            Ok(())
        })
    }

    /// A computed value, in each sample.
    pub fn tensors(&self, value: Value) -> Vec<&Tensor> {
        self.samples.iter().map(|values| &values[&value]).collect()
    }

    pub fn keep_only(&mut self, kept: &HashSet<Value>) {
        let mut dropped: Vec<Value> =
            self.samples[0].keys().copied().filter(|value| !kept.contains(value)).collect();
        dropped.sort();
        self.stretches().for_each(|(samples, machine)| {
            for value in &dropped {
                let tensors = samples.iter_mut().filter_map(|values| values.remove(value));
                tensors.for_each(|tensor| tensor.recycle(&mut machine.pool));
            }
        });
    }
}
