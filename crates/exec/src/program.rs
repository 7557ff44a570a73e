//! A graph made ready for many runs: ordered, with its weights packed and its lifetimes known.

use std::sync::OnceLock;

use litesmith_ir::{Dim, Frame, Graph, Machine, Node, Op, Result, Tensor, Type, Value, ensure};
use litesmith_kernels::Cpu;
use litesmith_kernels::gemm::Packed;
use rayon::prelude::*;

/// Sees each input and each computed value as soon as it exists, while it is still in cache.
pub type Observer<'a> = dyn FnMut(Value, &Tensor) + 'a;

/// Threads share one program, and each brings its own [`Machine`].
pub struct Program<'g> {
    graph: &'g Graph,
    steps: Vec<Step<'g>>,
    /// By value. Loaded on first use, so that weights which were packed never are.
    constants: Vec<OnceLock<Tensor>>,
}

struct Step<'g> {
    node: Node,
    types: Vec<Type>,
    packed: Option<Vec<Packed>>,
    regions: Vec<Program<'g>>,
    /// Values that no later step needs.
    last_uses: Vec<Value>,
}

impl<'g> Program<'g> {
    /// A graph with quantized arithmetic must go through [`crate::simulate_quantization`] first.
    pub fn new(graph: &'g Graph) -> Result<Self> {
        let machine = || Machine::new(Cpu::serial());
        let steps =
            graph.schedule().into_par_iter().map_init(machine, |m, node| Step::new(graph, node, m));
        let mut steps = steps.collect::<Result<Vec<_>>>()?;
        let mut needed = vec![false; graph.value_count()];
        graph.outputs().iter().for_each(|output| needed[output.index()] = true);
        for step in steps.iter_mut().rev() {
            let touched = graph
                .op_of(step.node)
                .operands()
                .into_iter()
                .chain(graph.results(step.node).iter().copied());
            step.last_uses = touched
                .filter(|value| !std::mem::replace(&mut needed[value.index()], true))
                .collect();
        }
        Ok(Self { graph, steps, constants: vec![OnceLock::new(); graph.value_count()] })
    }

    pub fn run(
        &self,
        inputs: Vec<Tensor>,
        machine: &mut Machine,
        observe: &mut Observer,
    ) -> Result<Vec<Tensor>> {
        let graph = self.graph;
        ensure!(
            inputs.len() == graph.inputs().len(),
            "the model takes {} inputs",
            graph.inputs().len()
        );
        let mut values = vec![None; graph.value_count()];
        for (&input, tensor) in graph.inputs().iter().zip(inputs) {
            let (wanted, given) =
                (graph.type_of(input), Type::fixed(tensor.dtype(), tensor.shape()));
            let within =
                |(dim, &size): (&Dim, &usize)| dim.bound().is_none_or(|bound| size as i64 <= bound);
            let fits =
                wanted.meet(&given).is_ok() && wanted.shape.iter().zip(tensor.shape()).all(within);
            ensure!(fits, "an input must be {wanted}, but is {given}");
            observe(input, &tensor);
            values[input.index()] = Some(tensor);
        }
        for step in &self.steps {
            let frame = Running { program: self, regions: &step.regions, values: &values };
            let results = machine.evaluate(
                graph,
                graph.op_of(step.node),
                &step.types,
                &frame,
                step.packed.as_deref(),
            );
            let results = results.map_err(|error| error.at(graph.origin_of(step.node)))?;
            for (&result, tensor) in graph.results(step.node).iter().zip(results) {
                observe(result, &tensor);
                values[result.index()] = Some(tensor);
            }
            for tensor in step.last_uses.iter().filter_map(|value| values[value.index()].take()) {
                tensor.recycle(&mut machine.pool);
            }
        }
        let frame = Running { program: self, regions: &[], values: &values };
        Ok(graph.outputs().iter().map(|&output| frame.tensor(output).clone()).collect())
    }
}

impl<'g> Step<'g> {
    fn new(graph: &'g Graph, node: Node, machine: &mut Machine) -> Result<Self> {
        let op = graph.op_of(node);
        ensure!(
            !computes_on_grid(graph, op),
            "internal error: {} is quantized, not simulated",
            op.name()
        );
        Ok(Self {
            node,
            types: graph
                .results(node)
                .iter()
                .map(|&result| graph.type_of(result).clone())
                .collect(),
            packed: op.pack(graph, machine),
            regions: op
                .regions()
                .into_iter()
                .map(|region| Program::new(region))
                .collect::<Result<_>>()?,
            last_uses: Vec::new(),
        })
    }
}

/// Whether an op has quantized operands that its kernel would take for plain integers.
pub(crate) fn computes_on_grid(graph: &Graph, op: &Op) -> bool {
    !matches!(op, Op::Quantize(_) | Op::Dequantize(_))
        && op.regions().is_empty()
        && op.operands().iter().any(|&operand| graph.type_of(operand).is_quantized())
}

struct Running<'a> {
    program: &'a Program<'a>,
    regions: &'a [Program<'a>],
    values: &'a [Option<Tensor>],
}

impl Frame for Running<'_> {
    fn tensor(&self, value: Value) -> &Tensor {
        let load = || self.program.graph.constant(value).expect("operands come first").to_tensor();
        let computed = self.values[value.index()].as_ref();
        computed.unwrap_or_else(|| self.program.constants[value.index()].get_or_init(load))
    }

    fn run_region(
        &self,
        index: usize,
        arguments: Vec<Tensor>,
        on: &mut Machine,
    ) -> Result<Vec<Tensor>> {
        self.regions[index].run(arguments, on, &mut |_, _| ())
    }
}
