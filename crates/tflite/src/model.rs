//! A module in the file's terms: numbered subgraphs, tensors, operators and buffers.

use std::collections::BTreeMap;

use litesmith_ir::{Constant, DType, Function, Graph, Module, Node, Op, Result, Type, Value};

use crate::buffers::Buffers;
use crate::lower::{Input, lower};
use crate::schema::{Builtin, Field, Release};
use crate::versions;

#[derive(Default)]
pub(crate) struct Model {
    pub subgraphs: Vec<Subgraph>,
    pub buffers: Buffers,
    /// The highest version that any use of each operator needs.
    pub versions: BTreeMap<Builtin, u8>,
}

#[derive(Default)]
pub(crate) struct Subgraph {
    pub name: String,
    pub tensors: Vec<Tensor>,
    pub inputs: Vec<i32>,
    pub outputs: Vec<i32>,
    pub operators: Vec<Operator>,
}

pub(crate) struct Tensor {
    pub name: String,
    pub ty: Type,
    pub buffer: usize,
}

pub(crate) struct Operator {
    pub builtin: Builtin,
    pub inputs: Vec<i32>,
    pub outputs: Vec<i32>,
    pub options: Vec<Field>,
}

impl Model {
    /// Subgraph `n` is function `n`, and the regions follow.
    pub fn new(module: &Module) -> Result<Self> {
        let mut model = Self::default();
        model.subgraphs.resize_with(module.functions.len(), Subgraph::default);
        for (index, function) in module.functions.iter().enumerate() {
            model.subgraphs[index] = SubgraphBuilder::function(&mut model, function)?;
        }
        Ok(model)
    }

    /// The oldest runtime that has every operator in its version.
    pub fn oldest_runtime(&self) -> Release {
        let release =
            |(builtin, &version): (&Builtin, &u8)| builtin.releases()[usize::from(version) - 1];
        self.versions.iter().map(release).max().unwrap_or(105)
    }
}

struct SubgraphBuilder<'a> {
    model: &'a mut Model,
    graph: &'a Graph,
    subgraph: Subgraph,
    /// By value.
    tensors: Vec<Option<i32>>,
}

impl<'a> SubgraphBuilder<'a> {
    fn function(model: &'a mut Model, function: &'a Function) -> Result<Subgraph> {
        let mut subgraph = Self::build(model, &function.graph, function.name(), false)?;
        let edges = subgraph.inputs.iter().zip(&function.input_names);
        for (&tensor, name) in edges.chain(subgraph.outputs.iter().zip(&function.output_names)) {
            subgraph.tensors[tensor as usize].name.clone_from(name);
        }
        Ok(subgraph)
    }

    fn build(
        model: &'a mut Model,
        graph: &'a Graph,
        name: &str,
        is_loop_body: bool,
    ) -> Result<Subgraph> {
        let subgraph = Subgraph { name: name.into(), ..Subgraph::default() };
        let mut builder = Self { model, graph, subgraph, tensors: vec![None; graph.value_count()] };
        builder.subgraph.inputs =
            graph.inputs().iter().map(|&input| builder.tensor(input, "input")).collect();
        for node in graph.schedule() {
            builder.operator(node).map_err(|error| error.at(graph.origin_of(node)))?;
        }
        // Each output needs a tensor of its own, which an operator writes. Only a loop's body may
        // hand an input on in its place, which the runtime then never copies.
        let mut taken = vec![false; graph.value_count()];
        for (place, &output) in graph.outputs().iter().enumerate() {
            let handed_on = is_loop_body && graph.inputs()[place] == output;
            let own = graph.producer(output).is_some()
                && !std::mem::replace(&mut taken[output.index()], true);
            let tensor = builder.tensor(output, "constant");
            let tensor = if own || handed_on { tensor } else { builder.copy(tensor) };
            builder.subgraph.outputs.push(tensor);
        }
        Ok(builder.subgraph)
    }

    fn add_tensor(&mut self, name: &str, ty: Type, constant: Option<&Constant>) -> i32 {
        let buffer = constant.map_or(0, |constant| self.model.buffers.add(constant));
        self.subgraph.tensors.push(Tensor { name: name.into(), ty, buffer });
        self.subgraph.tensors.len() as i32 - 1
    }

    /// The value's tensor; `name` is used if it has none yet.
    fn tensor(&mut self, value: Value, name: &str) -> i32 {
        let (graph, known) = (self.graph, self.tensors[value.index()]);
        let tensor = known.unwrap_or_else(|| {
            self.add_tensor(name, graph.type_of(value).clone(), graph.constant(value))
        });
        *self.tensors[value.index()].insert(tensor)
    }

    fn constant(&mut self, name: &str, constant: &Constant) -> i32 {
        self.add_tensor(name, Type::fixed(constant.dtype(), constant.shape()), Some(constant))
    }

    fn push(&mut self, version: u8, operator: Operator) {
        let highest = self.model.versions.entry(operator.builtin).or_default();
        *highest = version.max(*highest);
        self.subgraph.operators.push(operator);
    }

    fn operator(&mut self, node: Node) -> Result<()> {
        let (graph, op) = (self.graph, self.graph.op_of(node));
        let name = graph.origin_of(node).names().last().map_or(op.name(), |name| name);
        let mut regions = Vec::new();
        for (index, region) in op.regions().into_iter().enumerate() {
            let is_loop_body = matches!(op, Op::While(_)) && index == 1;
            let subgraph = SubgraphBuilder::build(
                self.model,
                region,
                &format!("{name}/{index}"),
                is_loop_body,
            )?;
            regions.push(self.model.subgraphs.len());
            self.model.subgraphs.push(subgraph);
        }
        let lowered = lower(graph, op, &regions)?;
        let input = |(place, input): (usize, &Input)| match input {
            Input::Value(value) if self.tensors[value.index()].is_some() => {
                self.tensor(*value, name)
            }
            Input::Value(value) => self.tensor(*value, &format!("{name}/{place}")),
            Input::Constant(constant) => self.constant(&format!("{name}/{place}"), constant),
        };
        let inputs: Vec<i32> = lowered.inputs.iter().enumerate().map(input).collect();
        let outputs = graph.results(node).iter().map(|&result| self.tensor(result, name)).collect();
        let types: Vec<&Type> =
            inputs.iter().map(|&tensor| &self.subgraph.tensors[tensor as usize].ty).collect();
        let version = versions::lowest(lowered.builtin, graph, node, &types);
        self.push(
            version,
            Operator { builtin: lowered.builtin, inputs, outputs, options: lowered.options },
        );
        Ok(())
    }

    /// The format has no identity, so this reshapes a tensor to its own shape.
    fn copy(&mut self, tensor: i32) -> i32 {
        let ty = self.subgraph.tensors[tensor as usize].ty.clone();
        let shape = match ty.extents() {
            Some(sizes) => {
                let sizes: Vec<i32> = sizes.iter().map(|&size| size as i32).collect();
                self.constant("shape", &Constant::new(&[sizes.len()], &sizes))
            }
            None => {
                let shape = self.add_tensor("shape", Type::fixed(DType::I32, &[ty.rank()]), None);
                let (inputs, outputs, options) =
                    (vec![tensor], vec![shape], vec![DType::I32.into()]);
                self.push(1, Operator { builtin: Builtin::Shape, inputs, outputs, options });
                shape
            }
        };
        let copy = self.add_tensor("copy", ty, None);
        let (inputs, outputs) = (vec![tensor, shape], vec![copy]);
        self.push(1, Operator { builtin: Builtin::Reshape, inputs, outputs, options: Vec::new() });
        copy
    }
}
