//! Turns one graph into a subgraph.

use std::sync::Arc;

use litesmith_ir::ops::Settings;
use litesmith_ir::{Constant, DType, Function, Graph, Node, Op, Quantization, Result, Type, Value};
use litesmith_ir::{Variable, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

use super::kept::updated_state;
use super::lower::{Input, Lowered, is_hybrid, lower, written_nodes};
use super::micro::Join;
use super::model::{Model, Operator, Planner, Subgraph, Tensor};
use super::options::options;
use super::{micro, versions};
use crate::schema::Builtin;
use crate::schema::builtins::*;

pub(super) struct SubgraphBuilder<'a> {
    pub model: &'a mut Model,
    pub subgraph: Subgraph,
    pub tensors: FxHashMap<Value, i32>,
    /// By the options that name the variable or the table.
    pub handles: FxHashMap<Settings, i32>,
    /// Variable tensors that have been set to zeros, and that no kernel has taken yet.
    pub cleared: FxHashMap<Type, Vec<i32>>,
}

/// Which outputs of a region need no operator to write them.
#[derive(Clone, Copy)]
enum HandsOn {
    Nothing,
    /// An input in its own place, which a loop then never copies.
    InPlace,
    /// Any input or constant, which a branch's kernel copies by itself.
    Uncomputed,
}

impl<'a> SubgraphBuilder<'a> {
    pub fn new(model: &'a mut Model, name: &str) -> Self {
        Self {
            model,
            subgraph: Subgraph { name: name.into(), ..Subgraph::default() },
            tensors: FxHashMap::default(),
            handles: FxHashMap::default(),
            cleared: FxHashMap::default(),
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
        let names = match function.tensor_names.is_empty() {
            true => [&function.input_names[..], &function.output_names].concat(),
            false => function.tensor_names.clone(),
        };
        for (&input, name) in inputs.iter().zip(&names) {
            let tensor = builder.tensor(graph, input, name);
            builder.subgraph.inputs.push(tensor);
        }
        let reads = Vec::from_iter(reads.iter().zip(&function.reads));
        let (kept, writes): (Vec<_>, Vec<_>) =
            writes.iter().zip(&function.writes).partition(|write| reads.contains(write));
        let mut in_place = Vec::new();
        for &(&value, &variable) in
            reads.iter().filter(|read| graph.use_count(*read.0) > kept.contains(read).into())
        {
            let tensor = builder.tensor(graph, value, &variables[variable].name);
            let mut updates = graph.users(value).flat_map(|node| updated_state(graph, node));
            if updates.any(|(before, _)| before == value) {
                builder.subgraph.tensors[tensor as usize].is_variable = true;
                in_place.push(variable);
            } else {
                builder.model.resources.push(variable);
                builder.read_variable(&variables[variable], tensor);
            }
        }
        // Edges that a .tflite source gave no operator of their own need none now. On Micro, where
        // applications go by position, a copy would only take room.
        let (edges, is_for_micro) = ([inputs, outputs].concat(), builder.is_for_micro());
        builder.compute(graph, outputs, |place| {
            let place = inputs.len() + place;
            let repeats =
                |other: usize| (edges[other], &names[other]) == (edges[place], &names[place]);
            let first_constant =
                graph.constant(edges[place]).is_some() && !edges[..place].contains(&edges[place]);
            is_for_micro
                || !function.tensor_names.is_empty() && ((0..place).any(repeats) || first_constant)
        })?;
        for (&tensor, name) in builder.subgraph.outputs.iter().zip(&names[inputs.len()..]) {
            if !builder.subgraph.inputs.contains(&tensor) {
                builder.subgraph.tensors[tensor as usize].name.clone_from(name);
            }
        }
        for (&value, &variable) in writes.into_iter().filter(|write| !in_place.contains(write.1)) {
            let tensor = builder.tensor(graph, value, &variables[variable].name);
            builder.model.resources.push(variable);
            builder.write_variable(&variables[variable], tensor);
        }
        Ok(builder.finish())
    }

    fn finish(mut self) -> Subgraph {
        if self.model.planner != Planner::Litert {
            self.defer_overwriters();
        }
        if self.is_for_micro() {
            micro::merge_constants(&mut self.subgraph);
            micro::order(&mut self.subgraph, &self.model.subgraphs);
        }
        self.guard_shared_memory();
        self.subgraph
    }

    pub fn is_for_micro(&self) -> bool {
        self.model.planner == Planner::Micro
    }

    /// Returns the new subgraph's index.
    fn region(&mut self, graph: &Graph, name: &str, hands_on: HandsOn) -> Result<usize> {
        let mut builder = SubgraphBuilder::new(self.model, name);
        builder.subgraph.inputs =
            graph.inputs().iter().map(|&input| builder.tensor(graph, input, "input")).collect();
        builder.compute(graph, graph.outputs(), |place| match hands_on {
            HandsOn::Nothing => false,
            HandsOn::InPlace => graph.inputs()[place] == graph.outputs()[place],
            HandsOn::Uncomputed => graph.producer(graph.outputs()[place]).is_none(),
        })?;
        let subgraph = builder.finish();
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
        let nodes = written_nodes(graph);
        let mut joins = micro::find_joins(graph, &nodes, &mut self.model.joining);
        for node in nodes {
            match joins.remove(&node) {
                Some(Some(Join { lowered, results })) => {
                    self.lowered(graph, node, lowered, &results)
                }
                Some(None) => {}
                None => {
                    self.operator(graph, node).map_err(|error| error.at(graph.origin_of(node)))?
                }
            }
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
        let grid = ty.quantization.as_deref();
        let bits = grid.and_then(|grid| grid.bits);
        let buffer = constant.map_or(0, |constant| self.model.buffers.add(constant, bits));
        let scales = grid.and_then(|grid| {
            let mut shape = ty.extents()?;
            *shape.last_mut()? /= grid.block?;
            let halves = litesmith_ir::Tensor::new(&shape, &grid.scales).cast(DType::F16);
            Some(self.constant(&format!("{name}/scales"), &halves.into()))
        });
        self.subgraph.tensors.push(Tensor {
            name: name.into(),
            ty,
            buffer,
            scales: scales.unwrap_or(-1),
            sparsity: None,
            is_handle: false,
            is_variable: false,
            has_rank: true,
        });
        self.subgraph.tensors.len() as i32 - 1
    }

    pub fn type_of(&self, tensor: i32) -> &Type {
        &self.subgraph.tensors[tensor as usize].ty
    }

    /// The value's tensor; `name` is used if it has none yet.
    pub fn tensor(&mut self, graph: &Graph, value: Value, name: &str) -> i32 {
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
    pub fn push(&mut self, version: usize, operator: Operator) {
        let highest = self.model.versions.entry(operator.code.clone()).or_default();
        *highest = version.max(*highest);
        self.subgraph.operators.push(operator);
    }

    fn operator(&mut self, graph: &Graph, node: Node) -> Result<()> {
        let (op, name) = (graph.op_of(node), name_of(graph, node));
        for &operand in op.operands().iter().filter(|operand| !self.tensors.contains_key(operand)) {
            let blocks = graph.type_of(operand).quantization.as_ref().filter(|g| g.block.is_some());
            let shifted = blocks.is_some_and(|grid| grid.zero_points.iter().any(|&zero| zero != 0));
            ensure!(!shifted, "a .tflite file cannot store zero points for blocks");
        }
        let regions = op.written_regions().into_iter().enumerate().map(|(index, region)| {
            let hands_on = match op {
                Op::While(_) if index == 1 => HandsOn::InPlace,
                Op::If(_) => HandsOn::Uncomputed,
                Op::Kept(op) if !op.bodies.is_empty() => HandsOn::Uncomputed,
                _ => HandsOn::Nothing,
            };
            self.region(region, &format!("{name}/{index}"), hands_on)
        });
        let regions = regions.collect::<Result<Vec<_>>>()?;
        if let Op::Kept(_) = op {
            return self.kept(graph, node, name, &regions);
        }
        if let Op::IndexOf(op) = op {
            let outputs = [self.tensor(graph, graph.results(node)[0], name)];
            let inputs = [
                self.table_of(graph, op.keys, None)?,
                self.tensor(graph, op.queries, name),
                self.constant("absent", &Constant::new(&[1], &[-1i64])),
            ];
            self.push(1, Operator::new(HASHTABLE_FIND, &inputs, &outputs, options![]));
            return Ok(());
        }
        self.lowered(graph, node, lower(graph, op, &regions)?, graph.results(node));
        Ok(())
    }

    /// Appends the operator that `node` has become.
    fn lowered(&mut self, graph: &Graph, node: Node, mut lowered: Lowered, results: &[Value]) {
        let (op, name) = (graph.op_of(node), name_of(graph, node));
        let outputs: Vec<i32> =
            results.iter().map(|&result| self.tensor(graph, result, name)).collect();
        if self.is_for_micro() {
            micro::cheapen(graph, node, &mut lowered);
        }
        let input = |(place, input): (usize, &Input)| match input {
            Input::Value(value) if self.tensors.contains_key(value) => self.tensors[value],
            Input::Value(value) => self.tensor(graph, *value, &format!("{name}/{place}")),
            Input::Constant(constant) => self.constant(&format!("{name}/{place}"), constant),
            Input::Omitted => -1,
        };
        let mut inputs: Vec<i32> = lowered.inputs.iter().enumerate().map(input).collect();
        if let Some(ty) = filter_by_channel(graph, op) {
            inputs[1] = self.add_tensor(&format!("{name}/1"), ty, graph.constant(op.operands()[1]));
        }
        if lowered.builtin == GATHER
            && self.type_of(inputs[0]).dtype != self.type_of(outputs[0]).dtype
        {
            return self.look_up_rows(inputs[0], inputs[1], outputs[0]);
        }
        let types: Vec<&Type> =
            inputs.iter().filter_map(|&tensor| Some(&self.subgraph.tensor(tensor)?.ty)).collect();
        let version = versions::lowest(lowered.builtin, graph, node, &types);
        let mut operator = Operator::new(lowered.builtin, &inputs, &outputs, lowered.options);
        if let Op::Custom(custom) = op {
            (operator.code.1, operator.custom_options) =
                (Some((custom.code.clone(), 1)), custom.options.clone());
        }
        self.push(version, operator);
    }

    /// Appends an operator that no op stands for, and returns its result.
    pub fn step(&mut self, builtin: Builtin, inputs: &[i32], ty: Type, options: Settings) -> i32 {
        let result = self.add_tensor(&builtin.name().to_lowercase(), ty, None);
        self.push(1, Operator::new(builtin, inputs, &[result], options));
        result
    }

    pub fn sizes(&mut self, sizes: &[i64]) -> i32 {
        let sizes: Vec<i32> = sizes.iter().map(|&size| size as i32).collect();
        self.constant("shape", &Constant::new(&[sizes.len()], &sizes))
    }

    /// A constant that makes a reshape give this type's shape, if there is one.
    pub fn fixed_shape(&mut self, ty: &Type) -> Option<i32> {
        let sizes: Vec<i64> = ty.shape.iter().map(|size| size.fixed().unwrap_or(-1)).collect();
        let open = sizes.iter().filter(|&&size| size < 0).count();
        (open == 0 || open == 1 && !sizes.contains(&0)).then(|| self.sizes(&sizes))
    }

    pub fn shape_of(&mut self, tensor: i32) -> i32 {
        let ty = Type::fixed(DType::I32, &[self.type_of(tensor).rank()]);
        self.step(SHAPE, &[tensor], ty, options![out_type = DType::I32])
    }

    /// The format has no identity, so this reshapes a tensor to its own shape.
    fn copy(&mut self, tensor: i32) -> i32 {
        let ty = self.type_of(tensor).clone();
        let shape = self.fixed_shape(&ty).unwrap_or_else(|| self.shape_of(tensor));
        self.step(RESHAPE, &[tensor, shape], ty, options![])
    }
}

fn name_of(graph: &Graph, node: Node) -> &str {
    graph.origin_of(node).names().last().map_or(graph.op_of(node).name(), |name| name)
}

/// A filter's one scale, repeated for the hybrid kernels that read one for each channel regardless.
fn filter_by_channel(graph: &Graph, op: &Op) -> Option<Type> {
    let weights = op.weights().filter(|w| is_hybrid(graph, w.input, w.filter))?;
    let by_channel = match op {
        Op::Conv(conv) => conv.groups(graph) != Some(1),
        _ => matches!(op, Op::Depthwise(_)),
    };
    let ty = graph.type_of(weights.filter);
    graph.constant(weights.filter).filter(|_| by_channel)?;
    let grid = ty.quantization.as_ref().filter(|grid| grid.is_per_tensor())?;
    let scales = vec![grid.scale(); ty.shape[weights.output_axis].size()?];
    let grid =
        Quantization { bits: grid.bits, ..Quantization::symmetric(scales, weights.output_axis) };
    Some(ty.quantized(ty.dtype, Arc::new(grid)))
}
