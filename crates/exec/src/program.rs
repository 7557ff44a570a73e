//! A graph made ready for many runs: ordered, with its weights packed and its lifetimes known.

use litesmith_ir::ops::Region;
use litesmith_ir::{Dim, Graph, Machine, Node, Result, Tensor, Type, Value, ensure};
use litesmith_kernels::Cpu;
use rayon::prelude::*;

use crate::Step;
use crate::step::stored_tensor;

/// Sees each input and each computed value as soon as it exists, while it is still in cache.
pub trait Observer {
    /// May also replace the tensor.
    fn see(&mut self, value: Value, tensor: &mut Tensor);

    /// Who sees inside a region of a node.
    fn enter(&mut self, _: Node, _region: usize) -> Option<&mut dyn Observer> {
        None
    }
}

impl Observer for () {
    fn see(&mut self, _: Value, _: &mut Tensor) {}
}

impl<F: FnMut(Value, &mut Tensor)> Observer for F {
    fn see(&mut self, value: Value, tensor: &mut Tensor) {
        self(value, tensor)
    }
}

/// Threads share one program, and each brings its own [`Machine`].
pub struct Program {
    graph: Region,
    /// Each with the values that no later step needs.
    steps: Vec<(Step, Vec<Value>)>,
}

impl Program {
    pub fn new(graph: &Graph) -> Result<Self> {
        Self::of_region(Region::new(graph.clone()))
    }

    pub(crate) fn of_region(graph: Region) -> Result<Self> {
        let mut nodes = graph.schedule();
        nodes.retain(|&node| Step::is_needed(&graph, node));
        let machine = || Machine::new(Cpu::serial());
        let prepare = |machine: &mut _, node| Ok((Step::new(&graph, node, machine)?, Vec::new()));
        let mut steps: Vec<(Step, _)> =
            nodes.into_par_iter().map_init(machine, prepare).collect::<Result<_>>()?;
        let mut needed = vec![false; graph.value_count()];
        graph.outputs().iter().for_each(|output| needed[output.index()] = true);
        for (step, last_uses) in steps.iter_mut().rev() {
            let operands = graph.op_of(step.node()).operands();
            let touched = operands.iter().chain(graph.results(step.node())).copied();
            last_uses.extend(
                touched.filter(|value| !std::mem::replace(&mut needed[value.index()], true)),
            );
        }
        Ok(Self { graph, steps })
    }

    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    pub fn run(
        &self,
        inputs: Vec<Tensor>,
        machine: &mut Machine,
        observer: &mut dyn Observer,
    ) -> Result<Vec<Tensor>> {
        let graph = self.graph();
        ensure!(
            inputs.len() == graph.inputs().len(),
            "the model takes {} inputs",
            graph.inputs().len()
        );
        let mut values = vec![None; graph.value_count()];
        for (&input, mut tensor) in graph.inputs().iter().zip(inputs) {
            let (wanted, given) =
                (graph.type_of(input), Type::fixed(tensor.dtype(), tensor.shape()));
            let within =
                |(dim, &size): (&Dim, &usize)| dim.bound().is_none_or(|bound| size as i64 <= bound);
            let fits =
                wanted.meet(&given).is_ok() && wanted.shape.iter().zip(tensor.shape()).all(within);
            ensure!(fits, "an input must be {wanted}, but is {given}");
            observer.see(input, &mut tensor);
            values[input.index()] = Some(tensor);
        }
        for (step, last_uses) in &self.steps {
            let results =
                step.run(graph, &|value| values[value.index()].as_ref(), machine, observer)?;
            for (&result, mut tensor) in graph.results(step.node()).iter().zip(results) {
                observer.see(result, &mut tensor);
                values[result.index()] = Some(tensor);
            }
            for tensor in last_uses.iter().filter_map(|value| values[value.index()].take()) {
                tensor.recycle(&mut machine.pool);
            }
        }
        let tensor = |&output: &Value| {
            values[output.index()].clone().unwrap_or_else(|| stored_tensor(graph, output))
        };
        Ok(graph.outputs().iter().map(tensor).collect())
    }
}
