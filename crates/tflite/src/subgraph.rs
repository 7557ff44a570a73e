//! Turns one graph into a subgraph.

use litesmith_ir::{Constant, DType, Function, Graph, Node, Op, Result, Type, Value, Variable};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::lower::{Input, lower};
use crate::model::{Model, Operator, Subgraph, Tensor};
use crate::schema::Builtin;
use crate::versions;

pub(crate) struct SubgraphBuilder<'a> {
    pub model: &'a mut Model,
    pub subgraph: Subgraph,
    tensors: FxHashMap<Value, i32>,
}

impl<'a> SubgraphBuilder<'a> {
    pub fn new(model: &'a mut Model, name: &str) -> Self {
        Self {
            model,
            subgraph: Subgraph { name: name.into(), ..Subgraph::default() },
            tensors: FxHashMap::default(),
        }
    }

    /// State is read before everything else, and written after it.
    pub fn function(
        model: &'a mut Model,
        function: &Function,
        variables: &[Variable],
    ) -> Result<Subgraph> {
        let (mut builder, graph) = (Self::new(model, function.name()), &function.graph);
        let (inputs, reads) = graph.inputs().split_at(function.input_names.len());
        let (outputs, writes) = graph.outputs().split_at(function.output_names.len());
        for (&input, name) in inputs.iter().zip(&function.input_names) {
            let tensor = builder.tensor(graph, input, name);
            builder.subgraph.inputs.push(tensor);
        }
        let reads = Vec::from_iter(reads.iter().zip(&function.reads));
        let (kept, writes): (Vec<_>, Vec<_>) =
            writes.iter().zip(&function.writes).partition(|write| reads.contains(write));
        for &(&value, &variable) in
            reads.iter().filter(|read| graph.use_count(*read.0) > kept.contains(read).into())
        {
            let tensor = builder.tensor(graph, value, &variables[variable].name);
            builder.read_variable(&variables[variable], tensor);
        }
        builder.compute(graph, outputs, |_| false)?;
        for (&tensor, name) in builder.subgraph.outputs.iter().zip(&function.output_names) {
            builder.subgraph.tensors[tensor as usize].name.clone_from(name);
        }
        for (&value, &variable) in writes {
            let tensor = builder.tensor(graph, value, &variables[variable].name);
            builder.write_variable(&variables[variable], tensor);
        }
        Ok(builder.subgraph)
    }

    /// Returns the new subgraph's index.
    fn region(&mut self, graph: &Graph, name: &str, is_loop_body: bool) -> Result<usize> {
        let mut builder = SubgraphBuilder::new(self.model, name);
        builder.subgraph.inputs =
            graph.inputs().iter().map(|&input| builder.tensor(graph, input, "input")).collect();
        // A loop's body may hand an input on in its place, which the runtime then never copies.
        builder.compute(graph, graph.outputs(), |place| {
            is_loop_body && graph.inputs()[place] == graph.outputs()[place]
        })?;
        let subgraph = builder.subgraph;
        self.model.subgraphs.push(subgraph);
        Ok(self.model.subgraphs.len() - 1)
    }

    /// Each output needs a tensor of its own that an operator writes, unless it is `handed_on`.
    fn compute(
        &mut self,
        graph: &Graph,
        outputs: &[Value],
        handed_on: impl Fn(usize) -> bool,
    ) -> Result<()> {
        for node in graph.schedule() {
            self.operator(graph, node).map_err(|error| error.at(graph.origin_of(node)))?;
        }
        let mut taken = FxHashSet::default();
        for (place, &output) in outputs.iter().enumerate() {
            let tensor = self.tensor(graph, output, "constant");
            let own = graph.producer(output).is_some() && taken.insert(output);
            let tensor = if own || handed_on(place) { tensor } else { self.copy(tensor) };
            self.subgraph.outputs.push(tensor);
        }
        Ok(())
    }

    pub fn add_tensor(&mut self, name: &str, ty: Type, constant: Option<&Constant>) -> i32 {
        let buffer = constant.map_or(0, |constant| self.model.buffers.add(constant));
        self.subgraph.tensors.push(Tensor { name: name.into(), ty, buffer, is_handle: false });
        self.subgraph.tensors.len() as i32 - 1
    }

    /// The value's tensor; `name` is used if it has none yet.
    fn tensor(&mut self, graph: &Graph, value: Value, name: &str) -> i32 {
        let known = self.tensors.get(&value).copied();
        let tensor = known.unwrap_or_else(|| {
            self.add_tensor(name, graph.type_of(value).clone(), graph.constant(value))
        });
        self.tensors.insert(value, tensor);
        tensor
    }

    pub fn constant(&mut self, name: &str, constant: &Constant) -> i32 {
        self.add_tensor(name, Type::fixed(constant.dtype(), constant.shape()), Some(constant))
    }

    /// Appends an operator that needs at least this version.
    pub fn push(&mut self, version: u8, operator: Operator) {
        let highest = self.model.versions.entry(operator.code.clone()).or_default();
        *highest = version.max(*highest);
        self.subgraph.operators.push(operator);
    }

    fn operator(&mut self, graph: &Graph, node: Node) -> Result<()> {
        let op = graph.op_of(node);
        let name = graph.origin_of(node).names().last().map_or(op.name(), |name| name);
        let outputs: Vec<i32> =
            graph.results(node).iter().map(|&result| self.tensor(graph, result, name)).collect();
        if let Op::IndexOf(op) = op {
            let queries = self.tensor(graph, op.queries, name);
            return self.look_up(graph.constant(op.keys), queries, outputs[0]);
        }
        let regions = op.regions().into_iter().enumerate();
        let regions = regions.map(|(index, region)| {
            self.region(
                region,
                &format!("{name}/{index}"),
                matches!(op, Op::While(_)) && index == 1,
            )
        });
        let lowered = lower(graph, op, &regions.collect::<Result<Vec<_>>>()?)?;
        let input = |(place, input): (usize, &Input)| match input {
            Input::Value(value) if self.tensors.contains_key(value) => self.tensors[value],
            Input::Value(value) => self.tensor(graph, *value, &format!("{name}/{place}")),
            Input::Constant(constant) => self.constant(&format!("{name}/{place}"), constant),
        };
        let inputs: Vec<i32> = lowered.inputs.iter().enumerate().map(input).collect();
        let types: Vec<&Type> =
            inputs.iter().map(|&tensor| &self.subgraph.tensors[tensor as usize].ty).collect();
        let version = versions::lowest(lowered.builtin, graph, node, &types);
        let mut operator = Operator::new(lowered.builtin, &inputs, &outputs, lowered.options);
        if let Op::Custom(custom) = op {
            (operator.code.1, operator.custom_options) =
                (Some(custom.code.clone()), custom.options.clone());
        }
        self.push(version, operator);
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
                self.push(
                    1,
                    Operator::new(Builtin::Shape, &[tensor], &[shape], vec![DType::I32.into()]),
                );
                shape
            }
        };
        let copy = self.add_tensor("copy", ty, None);
        self.push(1, Operator::new(Builtin::Reshape, &[tensor, shape], &[copy], Vec::new()));
        copy
    }
}
