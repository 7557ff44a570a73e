//! A graph as a function of the library, and the ops that call such functions.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Deref, DerefMut};

use bytes::Bytes;
use litesmith_ir::ops::{If, While};
use litesmith_ir::{Constant, DType, Function, Graph, Module, Op, Result, Value, error};
use prost::Message;
use rustc_hash::FxHashMap;

use super::attributes::{Callee, Code, any_shape, attributes, shape};
use super::nodes::{Nodes, Port};
use super::resources::{Contents, Resources, Stored};
use crate::proto::{self, Argument, FunctionSignature, Shape};

/// Constants of this size go into the checkpoint. A graph cannot exceed 2 GB, and TensorFlow copies
/// it many times over while loading it.
const SMALLEST_VARIABLE_BYTES: usize = 16 * 1024;

#[derive(Default)]
pub struct Library {
    pub functions: Vec<Bytes>,
    pub resources: Resources,
    /// Of the nodes that compute something.
    pub op_count: usize,
}

/// Indices of resources. A function takes their handles after its other arguments.
pub type Captures = BTreeSet<usize>;

/// Writes the nodes of one graph.
pub struct Writer<'a> {
    pub graph: &'a Graph,
    library: &'a mut Library,
    nodes: Nodes,
    ports: FxHashMap<Value, Port>,
    /// For each quantized value that was rounded here, how many steps it is from zero, as floats.
    pub steps: FxHashMap<Value, Port>,
    captures: Captures,
}

/// A function whose arguments are not yet settled, as it may have to match another.
struct Body {
    nodes: Nodes,
    arguments: Vec<(Port, Shape)>,
    results: Vec<Port>,
    /// The nodes that must run though no result needs them.
    effects: Vec<Port>,
    captures: Captures,
}

impl Deref for Writer<'_> {
    type Target = Nodes;

    fn deref(&self) -> &Nodes {
        &self.nodes
    }
}

impl DerefMut for Writer<'_> {
    fn deref_mut(&mut self) -> &mut Nodes {
        &mut self.nodes
    }
}

fn handle(resource: usize) -> Port {
    Port { name: format!("resource{resource}"), code: Code::RESOURCE }
}

fn codes(ports: &[Port]) -> Vec<Code> {
    ports.iter().map(|port| port.code).collect()
}

impl Library {
    /// Returns the function's name, and the resources that a call must pass.
    pub fn add_function(
        &mut self,
        module: &Module,
        function: &Function,
    ) -> Result<(String, Captures)> {
        let Function { graph, reads, writes, .. } = function;
        let (inputs, state) = graph.inputs().split_at(function.input_names.len());
        let (outputs, new_state) = graph.outputs().split_at(function.output_names.len());
        let mut writer = Writer::new(self, graph);
        let (arguments, mut read, mut effects) = (writer.arguments(inputs), Vec::new(), Vec::new());
        for (&variable, &value) in reads.iter().zip(state) {
            read.push(writer.read(variable, module.variables[variable].initial.dtype().into()));
            writer.ports.extend(read.last().map(|port| (value, port.clone())));
        }
        let results = writer.compute(outputs)?;
        for (&variable, &value) in writes.iter().zip(new_state) {
            if !reads.iter().zip(state).any(|held| held == (&variable, &value)) {
                let inputs = [writer.capture(variable), writer.value(value)];
                effects.push(writer.plain("AssignVariableOp", &inputs));
                writer.after(&read);
            }
        }
        if results.is_empty() && !effects.is_empty() {
            return Err(error!(
                "`{}` changes state but has no output, so TensorFlow would never run it",
                function.name()
            )
            .help("give it an output, or leave it out with `--signature`"));
        }
        let body = Body { effects, ..writer.finish(arguments, results) };
        let captures = body.captures.clone();
        Ok((self.define("signature", body, &captures), captures))
    }

    fn region(&mut self, graph: &Graph) -> Result<Body> {
        let mut writer = Writer::new(self, graph);
        let arguments = writer.arguments(graph.inputs());
        let results = writer.compute(graph.outputs())?;
        Ok(writer.finish(arguments, results))
    }

    /// Adds the function, and returns its name.
    fn define(&mut self, role: &str, body: Body, captures: &Captures) -> String {
        let Body { mut nodes, arguments, results, effects, .. } = body;
        let computes = |op: &str| !matches!(op, "Const" | "ReadVariableOp");
        self.op_count += nodes.all.iter().filter(|node| computes(&node.op)).count();
        let declare = |name: &str, code: Code| Argument { name: name.into(), dtype: code.0 };
        let (mut outputs, mut returned) = (Vec::new(), BTreeMap::new());
        nodes.scope.clear();
        for (index, result) in results.into_iter().enumerate() {
            let name = format!("result{index}");
            outputs.push(declare(&name, result.code));
            returned.insert(name, nodes.plain("Identity", &[result]).name);
            // A session runs only what the tensors that it fetches wait for.
            nodes.after(&effects);
        }
        let handles = captures.iter().map(|&resource| (handle(resource), any_shape()));
        let (inputs, shapes): (Vec<Port>, Vec<Shape>) =
            arguments.into_iter().chain(handles).unzip();
        let effects = effects.iter().enumerate();
        let control_results: BTreeMap<String, String> =
            effects.map(|(index, port)| (format!("effect{index}"), port.node().into())).collect();
        let name = format!("{role}_{}", self.functions.len());
        let signature = FunctionSignature {
            name: name.clone(),
            inputs: inputs.iter().map(|input| declare(&input.name, input.code)).collect(),
            outputs,
            is_stateful: true,
            control_outputs: control_results.keys().cloned().collect(),
        };
        let function = proto::Function {
            signature: Some(signature),
            nodes: nodes.all,
            results: returned,
            attributes: attributes![_input_shapes = shapes],
            control_results,
        };
        self.functions.push(function.encode_to_vec().into());
        name
    }
}

impl<'a> Writer<'a> {
    fn new(library: &'a mut Library, graph: &'a Graph) -> Self {
        let (nodes, ports, steps, captures) = Default::default();
        Self { graph, library, nodes, ports, steps, captures }
    }

    fn arguments(&mut self, inputs: &[Value]) -> Vec<(Port, Shape)> {
        let argument = |(index, &input): (usize, &Value)| {
            let port =
                Port { name: format!("argument{index}"), code: self.graph.dtype(input).into() };
            self.ports.insert(input, port.clone());
            (port, shape(self.graph.shape(input)))
        };
        inputs.iter().enumerate().map(argument).collect()
    }

    /// Writes all of the graph's nodes, and returns the ports of the `wanted` values.
    fn compute(&mut self, wanted: &[Value]) -> Result<Vec<Port>> {
        let graph = self.graph;
        for node in graph.schedule() {
            let results = graph.results(node);
            // A weight is written when its user says in which layout, and an activation may have
            // been fused into the op before it.
            if graph.is_weight(results[0]) || self.ports.contains_key(&results[0]) {
                continue;
            }
            let origin = graph.origin_of(node);
            self.scope = origin.names().last().map_or_else(String::new, |name| name.to_string());
            let ports = self.lower(graph.op_of(node), results).map_err(|error| error.at(origin))?;
            self.ports.extend(results.iter().copied().zip(ports));
        }
        Ok(wanted.iter().map(|&value| self.value(value)).collect())
    }

    fn finish(self, arguments: Vec<(Port, Shape)>, results: Vec<Port>) -> Body {
        Body { nodes: self.nodes, arguments, results, effects: Vec::new(), captures: self.captures }
    }

    /// Says that `value` has been computed along with an earlier one.
    pub fn provide(&mut self, value: Value, port: Port) {
        self.ports.insert(value, port);
    }

    pub fn value(&mut self, value: Value) -> Port {
        if !self.ports.contains_key(&value) {
            let port = match self.steps.get(&value).cloned() {
                Some(steps) => self.levels(steps, value),
                None => self.weight(value, &Vec::from_iter(0..self.graph.rank(value))),
            };
            self.ports.insert(value, port);
        }
        self.ports[&value].clone()
    }

    pub fn stored(&mut self, stored: Stored) -> Port {
        let dtype = stored.dtype();
        if stored.byte_len() < SMALLEST_VARIABLE_BYTES || dtype == DType::Str {
            return self.constant(&stored.contents());
        }
        let name = format!("{}/weights", self.scope);
        let variable = self.library.resources.shared(&name, Contents::Variable(stored));
        self.read(variable, dtype.into())
    }

    /// The handle of a table from each of `keys` to its index.
    pub fn table(&mut self, keys: &Constant) -> Port {
        let name = format!("{}/table", self.scope);
        let table = self.library.resources.shared(&name, Contents::Table(keys.clone()));
        self.capture(table)
    }

    fn capture(&mut self, resource: usize) -> Port {
        self.captures.insert(resource);
        handle(resource)
    }

    fn read(&mut self, variable: usize, code: Code) -> Port {
        let handle = self.capture(variable);
        self.typed("ReadVariableOp", &[handle], Vec::new(), code)
    }

    /// An op's two regions, which must take the same arguments: its operands, then the handles that
    /// either needs. Also returns those arguments and the resources.
    fn regions(&mut self, op: &Op, operands: &[Value]) -> Result<([Body; 2], Vec<Port>, Captures)> {
        let regions = op.regions();
        let bodies = [self.library.region(regions[0])?, self.library.region(regions[1])?];
        let captures = &bodies[0].captures | &bodies[1].captures;
        let mut arguments = Vec::from_iter(operands.iter().map(|&operand| self.value(operand)));
        arguments.extend(captures.iter().map(|&resource| self.capture(resource)));
        Ok((bodies, arguments, captures))
    }

    fn shapes(&self, values: &[Value]) -> Vec<Shape> {
        values.iter().map(|&value| shape(self.graph.shape(value))).collect()
    }

    pub fn branch(&mut self, op: &If, results: &[Value]) -> Result<Vec<Port>> {
        let (bodies, mut inputs, captures) = self.regions(&op.clone().into(), &op.arguments)?;
        let result_codes = codes(&bodies[0].results);
        let [on_true, on_false] = bodies.map(|body| self.library.define("branch", body, &captures));
        let attributes = attributes![
            Tcond = DType::Bool,
            Tin = codes(&inputs),
            Tout = result_codes.clone(),
            then_branch = Callee(&on_true),
            else_branch = Callee(&on_false),
            output_shapes = self.shapes(results),
        ];
        inputs.insert(0, self.value(op.condition));
        Ok(self.node("If", &inputs, attributes, &result_codes))
    }

    pub fn repeat(&mut self, op: &While) -> Result<Vec<Port>> {
        let whole = op.clone().into();
        let ([condition, mut body], inputs, captures) = self.regions(&whole, &op.initial)?;
        body.results.extend(captures.iter().copied().map(handle));
        let mut shapes = Vec::from_iter(body.arguments.iter().map(|(_, shape)| shape.clone()));
        shapes.resize(inputs.len(), Shape::default());
        let attributes = attributes![
            T = codes(&inputs),
            cond = Callee(&self.library.define("condition", condition, &captures)),
            body = Callee(&self.library.define("body", body, &captures)),
            output_shapes = shapes,
        ];
        Ok(self.node("While", &inputs, attributes, &codes(&inputs)))
    }
}
