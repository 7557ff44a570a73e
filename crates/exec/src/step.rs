//! One op, made ready to run.

use std::cell::RefCell;
use std::sync::OnceLock;

use litesmith_ir::ops::Region;
use litesmith_ir::{Frame, Graph, Machine, Node, Result, Tensor, Tensors, Type, Value, Values};
use litesmith_kernels::gemm::Packed;

use crate::integer::IntegerLayer;
use crate::{Observer, Program, simulate};

/// Finds the tensor of a value that is an input or has been computed.
pub type Lookup<'a, 't> = &'a dyn Fn(Value) -> Option<&'t Tensor>;

pub struct Step {
    node: Node,
    kernel: Kernel,
}

enum Kernel {
    Plain(Plain),
    Integer(Box<IntegerLayer>),
    /// A program that stands for the op, and the operands that it takes.
    Simulated(Program, Values),
}

struct Plain {
    types: Vec<Type>,
    packed: Option<Vec<Packed>>,
    regions: Vec<Program>,
    /// Loaded on first use, so that weights which were packed never are.
    weights: Vec<(Value, OnceLock<Tensor>)>,
}

/// The value of a constant, or of a weight that is stored in fewer bits.
pub(crate) fn stored_tensor(graph: &Graph, value: Value) -> Tensor {
    let constant = graph.constant(value).cloned().or_else(|| graph.weight(value));
    constant.expect("operands come first").to_tensor()
}

impl Step {
    /// A node that only widens a weight is not run: its users do that once.
    pub fn is_needed(graph: &Graph, node: Node) -> bool {
        !graph.results(node).first().is_some_and(|&result| graph.is_weight(result))
    }

    pub fn new(graph: &Graph, node: Node, machine: &mut Machine) -> Result<Self> {
        let op = graph.op_of(node);
        let kernel = if let Some(layer) = IntegerLayer::new(graph, node) {
            Kernel::Integer(layer.into())
        } else if simulate::is_needed(graph, node) {
            let (stand_in, operands) = simulate::in_floats(graph, node)?;
            Kernel::Simulated(Program::of_region(Region::new(stand_in))?, operands)
        } else {
            let regions = op.regions().into_iter().map(|region| Program::of_region(region.clone()));
            let mut weights = op.operands();
            weights.retain(|operand| graph.is_weight(*operand));
            weights.sort();
            Kernel::Plain(Plain {
                types: graph.results(node).iter().map(|&v| graph.type_of(v).clone()).collect(),
                packed: op.pack(graph, machine),
                regions: regions.collect::<Result<_>>()?,
                weights: weights.into_iter().map(|weight| (weight, OnceLock::new())).collect(),
            })
        };
        Ok(Self { node, kernel })
    }

    pub fn node(&self) -> Node {
        self.node
    }

    /// `graph` is the one that the step was made for.
    pub fn run(
        &self,
        graph: &Graph,
        computed: Lookup,
        machine: &mut Machine,
        observer: &mut dyn Observer,
    ) -> Result<Tensors> {
        litesmith_ir::Interrupt::check()?;
        let (node, op) = (self.node, graph.op_of(self.node));
        let operand =
            |value| computed(value).cloned().unwrap_or_else(|| stored_tensor(graph, value));
        let results = match &self.kernel {
            Kernel::Plain(plain) => {
                let frame =
                    Running { graph, node, plain, computed, observer: RefCell::new(observer) };
                machine.evaluate(graph, op, &plain.types, &frame, plain.packed.as_deref())
            }
            Kernel::Integer(layer) => {
                layer.run(&operand(op.operands()[0]), machine).map(|result| [result].into())
            }
            Kernel::Simulated(program, operands) => {
                let inputs = operands.iter().copied().map(operand).collect();
                program.run(inputs, machine, &mut ()).map(Tensors::from)
            }
        };
        results.map_err(|error| error.at(graph.origin_of(node)))
    }
}

struct Running<'a, 't, 'o> {
    graph: &'a Graph,
    node: Node,
    plain: &'a Plain,
    computed: Lookup<'a, 't>,
    observer: RefCell<&'a mut (dyn Observer + 'o)>,
}

impl Frame for Running<'_, '_, '_> {
    fn tensor(&self, value: Value) -> &Tensor {
        (self.computed)(value).unwrap_or_else(|| {
            let weights = &self.plain.weights;
            let (_, loaded) = &weights[weights.partition_point(|weight| weight.0 < value)];
            loaded.get_or_init(|| stored_tensor(self.graph, value))
        })
    }

    fn run_region(
        &self,
        index: usize,
        arguments: Vec<Tensor>,
        on: &mut Machine,
    ) -> Result<Vec<Tensor>> {
        let (program, mut outer) = (&self.plain.regions[index], self.observer.borrow_mut());
        program.run(arguments, on, outer.enter(self.node, index).unwrap_or(&mut ()))
    }
}
