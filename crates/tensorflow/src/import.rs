//! Walks a graph from its outputs, and builds the IR for what they need.
//!
//! A node that cannot be converted does not end the walk. Its outputs are marked as failed, and
//! later nodes are only looked up, so that one run reports every obstacle.

use litesmith_ir::{
    Builder, DType, Diagnostic, Function, InputShapes, MOST_NESTING, Module, Origin,
};
use litesmith_ir::{Result, Storage, Value, ensure, error};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use crate::body::{Body, Library, Port};
use crate::node::Node;
use crate::proto::{NodeDef, Shape};
use crate::variables::{VariableId, Variables};
use crate::{ops, tensors};

/// Bounds the inlining of functions that call each other many times.
const MOST_IMPORTED_NODES: usize = 20_000_000;

/// What flows along an edge.
#[derive(Clone)]
pub enum Item {
    Tensor(Value),
    Variable(VariableId),
    /// The output of a node that has been reported.
    Failed,
}

pub type Items = SmallVec<[Item; 1]>;

/// An input or an output of a signature.
pub struct Edge {
    pub name: String,
    pub port: Port,
    pub dtype: i32,
    pub shape: Option<Shape>,
}

/// Where a function of the model starts and ends, and what it is called.
pub struct Interface {
    pub signatures: Vec<String>,
    pub inputs: Vec<Edge>,
    pub outputs: Vec<Edge>,
}

impl Interface {
    /// Whether callers would see the same inputs and outputs.
    pub fn looks_like(&self, other: &Self) -> bool {
        let seen = |edges: &[Edge]| {
            edges
                .iter()
                .map(|edge| (edge.name.clone(), edge.dtype, edge.shape.clone()))
                .collect::<Vec<_>>()
        };
        (seen(&self.inputs), seen(&self.outputs)) == (seen(&other.inputs), seen(&other.outputs))
    }
}

pub struct Importer<'a> {
    pub file: &'a Storage,
    pub library: &'a Library,
    pub builder: Builder,
    variables: Variables,
    input_shapes: &'a InputShapes,
    module: Module,
    obstacles: Vec<Diagnostic>,
    /// An error of the files, not of one node, which ends the import.
    fatal: Option<Diagnostic>,
    depth: usize,
    imported: usize,
}

impl<'a> Importer<'a> {
    pub fn new(
        file: &'a Storage,
        library: &'a Library,
        variables: Variables,
        input_shapes: &'a InputShapes,
    ) -> Self {
        let (builder, module) = Default::default();
        Self {
            file,
            library,
            builder,
            variables,
            input_shapes,
            module,
            obstacles: Vec::new(),
            fatal: None,
            depth: 0,
            imported: 0,
        }
    }

    pub fn function(&mut self, graph: &Body, interface: Interface) -> Result<()> {
        let Interface { signatures, ref inputs, ref outputs } = interface;
        let mut fed = FxHashMap::default();
        for (index, Edge { name, port, dtype, shape }) in inputs.iter().enumerate() {
            let at_input = |error: Diagnostic| error.at(format!("input `{name}`"));
            ensure!(
                *dtype != tensors::BFLOAT16,
                "input `{name}` is bfloat16, which LiteRT does not compute in"
            );
            let stored = tensors::stored_dtype(*dtype).map_err(at_input)?;
            let ty = self.input_shapes.apply(index, name, stored, tensors::dims(shape.as_ref()))?;
            let input = self.builder.input(ty).map_err(at_input)?;
            fed.insert(
                *port,
                Item::Tensor(self.builder.build(input.cast(tensors::dtype(*dtype)?))?),
            );
        }
        let ports: Vec<Port> = outputs.iter().map(|output| output.port).collect();
        let mut values = Vec::new();
        for (item, output) in self.run(graph, &fed, &ports, "")?.iter().zip(outputs) {
            if !matches!(item, Item::Failed) {
                let value = self
                    .tensor(item)
                    .map_err(|error| error.at(format!("output `{}`", output.name)))?;
                values.push(if output.dtype == tensors::HALF {
                    self.builder.build(value.cast(DType::F16))?
                } else {
                    value
                });
            }
        }
        let names = |edges: &[Edge]| edges.iter().map(|edge| edge.name.clone()).collect();
        let graph = std::mem::take(&mut self.builder).finish(&values);
        self.module.functions.push(Function {
            signatures,
            input_names: names(inputs),
            output_names: names(outputs),
            graph,
            ..Function::default()
        });
        Ok(())
    }

    pub fn finish(self) -> Result<Module> {
        self.variables.verify()?;
        match self.obstacles.is_empty() {
            true => Ok(self.module),
            false => Err(Diagnostic::listing("cannot convert this model", &self.obstacles)),
        }
    }

    pub fn is_in_main_graph(&self) -> bool {
        self.depth == 0
    }

    /// An item as a tensor. A variable gives its value.
    pub fn tensor(&mut self, item: &Item) -> Result<Value> {
        match *item {
            Item::Tensor(value) => Ok(value),
            Item::Variable(variable) => {
                let initial = self
                    .variables
                    .initial(variable)
                    .inspect_err(|error| self.fatal = Some(error.clone()))?;
                Ok(self
                    .builder
                    .literal(initial.ok_or_else(|| error!("a variable has no saved value"))?))
            }
            Item::Failed => Err(error!("an operand could not be converted")),
        }
    }

    /// Inlines a function. `scope` goes before its nodes' names.
    pub fn call(&mut self, name: &str, arguments: &[Item], scope: &str) -> Result<Items> {
        let body = self.library.get(name)?;
        ensure!(
            arguments.len() == body.argument_count,
            "`{name}` gets the wrong number of arguments"
        );
        let fed = arguments
            .iter()
            .enumerate()
            .map(|(index, item)| (Port::Argument(index), item.clone()))
            .collect();
        self.depth += 1;
        let results = self.run(&body, &fed, &body.results, scope);
        self.depth -= 1;
        results
    }

    fn run(
        &mut self,
        body: &Body,
        fed: &FxHashMap<Port, Item>,
        results: &[Port],
        scope: &str,
    ) -> Result<Items> {
        let mut outputs: Vec<Items> = vec![Items::new(); body.nodes.len()];
        let item = |outputs: &[Items], port: Port| match (fed.get(&port), port) {
            (Some(item), _) => Ok(item.clone()),
            (None, Port::Output(node, _)) if matches!(outputs[node][..], [Item::Failed]) => {
                Ok(Item::Failed)
            }
            (None, Port::Output(node, index)) => {
                outputs[node].get(index).cloned().ok_or_else(|| {
                    error!("output {index} of {} is not supported", body.nodes[node].op)
                })
            }
            (None, Port::Argument(_)) => Err(error!("an argument has no value")),
        };
        for index in self.needed(body, fed, results)? {
            self.imported += 1;
            if self.depth > MOST_NESTING || self.imported > MOST_IMPORTED_NODES {
                let limits = format!("{MOST_NESTING} nested calls or {MOST_IMPORTED_NODES} nodes");
                self.fatal = Some(error!("the model is over the limit of {limits}"));
            }
            self.fatal.clone().map_or(Ok(()), Err)?;
            let def = &body.nodes[index];
            let origin = if scope.is_empty() {
                Origin::new(&def.name)
            } else {
                Origin::new(&format!("{scope}{}", def.name))
            };
            self.builder.origin = origin.clone();
            let inputs = body.edges[index]
                .data
                .iter()
                .map(|&port| item(&outputs, port))
                .collect::<Result<_>>();
            let converted = inputs.and_then(|inputs| {
                ops::convert(&mut Node { importer: self, body, index, def, inputs, scope })
            });
            outputs[index] = converted.unwrap_or_else(|obstacle| {
                self.obstacles.push(obstacle.at(origin));
                smallvec![Item::Failed]
            });
        }
        self.fatal.clone().map_or(Ok(()), Err)?;
        results.iter().map(|&port| item(&outputs, port)).collect()
    }

    /// The nodes to convert, in an order that respects control edges too: those that the results or
    /// an effect need. Assertions and what only they use fall away.
    fn needed(
        &self,
        body: &Body,
        fed: &FxHashMap<Port, Item>,
        results: &[Port],
    ) -> Result<Vec<usize>> {
        let is_fed = |port: Port| fed.contains_key(&port);
        let sources = |ports: &[Port]| {
            ports
                .iter()
                .filter(|&&port| !is_fed(port))
                .filter_map(|port| port.node())
                .collect::<SmallVec<[usize; 4]>>()
        };
        let mut order =
            body.order(sources(results).into_iter().chain(body.targets.iter().copied()), is_fed)?;
        let (mut needed, mut awaited) =
            (vec![false; body.nodes.len()], vec![false; body.nodes.len()]);
        sources(results).into_iter().for_each(|node| needed[node] = true);
        body.targets.iter().for_each(|&node| awaited[node] = true);
        for &node in order.iter().rev() {
            body.edges[node].control.iter().for_each(|&before| awaited[before] = true);
            if needed[node] || self.has_effects(&body.nodes[node], awaited[node], self.depth)? {
                needed[node] = true;
                sources(&body.edges[node].data)
                    .into_iter()
                    .for_each(|before| needed[before] = true);
            }
        }
        order.retain(|&node| needed[node]);
        Ok(order)
    }

    /// `awaited` says that something waits for the node, which is a sign of an effect in an op that
    /// we do not know.
    fn has_effects(&self, node: &NodeDef, awaited: bool, depth: usize) -> Result<bool> {
        ensure!(depth <= MOST_NESTING, "functions nest over the limit of {MOST_NESTING}");
        let callees = self.library.callees(node)?;
        for name in &callees {
            let body = self.library.get(name)?;
            if body.has_effects.get().is_none() {
                let mut awaited = vec![false; body.nodes.len()];
                body.targets.iter().for_each(|&target| awaited[target] = true);
                let effects = body
                    .nodes
                    .iter()
                    .zip(awaited)
                    .map(|(node, awaited)| self.has_effects(node, awaited, depth + 1));
                let effects = effects.collect::<Result<Vec<_>>>()?;
                body.has_effects.get_or_init(|| effects.contains(&true));
            }
            if body.has_effects.get() == Some(&true) {
                return Ok(true);
            }
        }
        Ok(ops::writes_state(&node.op) || awaited && callees.is_empty() && !ops::is_known(&node.op))
    }
}
