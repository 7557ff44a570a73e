//! Walks a graph from its outputs, and builds the IR for what they need.
//!
//! A node that cannot be converted does not end the walk. Its outputs are marked as failed, and
//! later nodes are only looked up, so that one run reports every obstacle.

use std::collections::{BTreeMap, BTreeSet};

use litesmith_ir::{Builder, Constant, DType, Diagnostic, Function, MOST_NESTING, Module, Origin};
use litesmith_ir::{Result, Storage, Type, Value, Values, Variable, ensure, error};
use rustc_hash::FxHashMap;
use smallvec::smallvec;

use crate::body::{Body, Part, Port};
use crate::interface::{Edge, Interface};
use crate::items::{Item, Items};
use crate::library::{Callee, Library};
use crate::node::Node;
use crate::resources::{ResourceId, Resources};
use crate::{Selection, liveness, ops, tensors};

/// Bounds the inlining of functions that call each other many times.
const MOST_IMPORTED_NODES: usize = 20_000_000;

/// Every variable is taken for a constant until some signature is seen to write it. Then the import
/// starts again, with that variable as state.
pub fn module(
    file: &Storage,
    graph: &Body,
    library: &Library,
    resources: Resources,
    interfaces: &[Interface],
    selection: &Selection,
) -> Result<Module> {
    let inputs =
        interfaces.iter().flat_map(|interface| &interface.inputs).map(|input| input.name.as_str());
    selection.input_shapes.check_names(&Vec::from_iter(BTreeSet::from_iter(inputs)))?;
    let (builder, collective, written, state, obstacles) = Default::default();
    let mut importer = Importer {
        file,
        library,
        selection,
        builder,
        collective,
        graph,
        resources,
        written,
        state,
        obstacles,
        fatal: None,
        depth: 0,
        imported: 0,
    };
    loop {
        let mutable = Vec::from_iter(importer.written.iter().copied());
        let variables = mutable.iter().map(|&id| {
            Ok(Variable {
                name: graph.nodes[id].name.clone(),
                initial: importer.resources.initial(id)?,
            })
        });
        let variables = variables.collect::<Result<Vec<_>>>()?;
        importer.obstacles.clear();
        let functions = interfaces.iter().map(|interface| importer.function(interface, &mutable));
        let functions = functions.collect::<Result<Vec<_>>>()?;
        if importer.written.len() == mutable.len() {
            importer.resources.verify()?;
            return match importer.obstacles.is_empty() {
                true => Ok(Module { functions, variables, ..Module::default() }),
                false => Err(Diagnostic::listing("cannot convert this model", &importer.obstacles)),
            };
        }
    }
}

pub struct Importer<'a> {
    pub file: &'a Storage,
    pub library: &'a Library,
    pub selection: &'a Selection,
    pub builder: Builder,
    pub collective: ops::Collective,
    graph: &'a Body,
    resources: Resources<'a>,
    written: BTreeSet<ResourceId>,
    /// What the variables that are state hold at this point.
    state: BTreeMap<ResourceId, Value>,
    obstacles: Vec<Diagnostic>,
    /// An error of the files, not of one node, which ends the import.
    fatal: Option<Diagnostic>,
    depth: usize,
    imported: usize,
}

impl AsMut<Builder> for Importer<'_> {
    fn as_mut(&mut self) -> &mut Builder {
        &mut self.builder
    }
}

impl Importer<'_> {
    fn function(&mut self, interface: &Interface, mutable: &[ResourceId]) -> Result<Function> {
        let Interface { signatures, inputs, outputs } = interface;
        let mut fed = Vec::new();
        for (index, Edge { name, dtype, shape, .. }) in inputs.iter().enumerate() {
            let at_input = |error: Diagnostic| error.at(format!("input `{name}`"));
            ensure!(
                *dtype != tensors::BFLOAT16,
                "input `{name}` is bfloat16, which LiteRT does not compute in"
            );
            let stored = tensors::stored_dtype(*dtype).map_err(at_input)?;
            let ty = self.selection.input_shapes.apply(
                index,
                name,
                stored,
                tensors::dims(shape.as_ref()),
            )?;
            let input = self.builder.input(ty).map_err(at_input)?;
            let input = self.builder.build(input.cast(tensors::dtype(*dtype)?))?;
            fed.push(self.item(input)?);
        }
        let types = mutable.iter().map(|&id| {
            self.resources.initial(id).map(|initial| Type::fixed(initial.dtype(), initial.shape()))
        });
        let types = types.collect::<Result<Vec<_>>>()?;
        for (&id, ty) in mutable.iter().zip(&types) {
            self.state.insert(id, self.builder.input(ty.clone())?);
        }

        let arguments = inputs.iter().map(|input| vec![input.port]).collect();
        let part = Part {
            arguments,
            results: outputs.iter().map(|output| output.port).collect(),
            ..Part::default()
        };
        let mut values = Vec::new();
        for (item, output) in self.run(self.graph, &part, &fed, "")?.iter().zip(outputs) {
            if !matches!(item, Item::Failed) {
                let value = self
                    .tensor(item)
                    .map_err(|error| error.at(format!("output `{}`", output.name)))?;
                let narrows =
                    output.dtype == tensors::HALF && self.builder.dtype(value) == DType::F32;
                values.push(if narrows {
                    self.builder.build(value.cast(DType::F16))?
                } else {
                    value
                });
            }
        }
        for ((&id, &value), ty) in self.state.iter().zip(&types) {
            // LiteRT plans its memory for a variable's first shape, and overruns it with any other.
            let left = self.builder.type_of(value);
            if left != ty && (left.extents().is_some() || self.resources.may_change_shape(id)?) {
                let obstacle =
                    error!("a variable changes from {ty} to {left}, and LiteRT's keep their shape");
                self.obstacles.push(
                    obstacle
                        .at(Origin::new(&self.graph.nodes[id].name))
                        .help("give it a fixed size, or pass it in and out of the model"),
                );
            }
            values.push(value);
        }
        let names = |edges: &[Edge]| edges.iter().map(|edge| edge.name.clone()).collect();
        Ok(Function {
            tensor_names: Vec::new(),
            signatures: signatures.clone(),
            input_names: names(inputs),
            output_names: names(outputs),
            reads: (0..mutable.len()).collect(),
            writes: (0..mutable.len()).collect(),
            graph: std::mem::take(&mut self.builder).finish(&values),
        })
    }

    pub fn is_main_graph(&self, body: &Body) -> bool {
        std::ptr::eq(body, self.graph)
    }

    pub fn item(&mut self, value: Value) -> Result<Item> {
        match self.builder.dtype(value) {
            DType::C64 => self.builder.split_complex(value).map(Item::Complex),
            _ => Ok(Item::Tensor(value)),
        }
    }

    /// An item as a tensor. A variable gives its value.
    pub fn tensor(&mut self, item: &Item) -> Result<Value> {
        match *item {
            Item::Tensor(value) => Ok(value),
            Item::Complex(z) => self.builder.join_complex(z),
            Item::Resource(id) if self.state.contains_key(&id) => Ok(self.state[&id]),
            Item::Resource(id) => {
                let initial = self
                    .resources
                    .initial(id)
                    .inspect_err(|error| self.fatal = Some(error.clone()))?;
                Ok(self.builder.literal(initial))
            }
            Item::List(_) | Item::Nothing => Err(error!("it needs a tensor, and gets a list")),
            Item::Failed => Err(error!("an operand could not be converted")),
        }
    }

    /// TensorFlow 1 passes a variable itself wherever its value is meant.
    pub fn by_value(&mut self, items: &[Item]) -> Result<Items> {
        let read = |item: &Item| match *item {
            Item::Resource(id) if self.graph.nodes[id].op.starts_with("Variable") => {
                self.tensor(item).map(Item::Tensor)
            }
            _ => Ok(item.clone()),
        };
        items.iter().map(read).collect()
    }

    pub fn table(&mut self, id: ResourceId) -> Result<[Constant; 2]> {
        self.resources.table(id)
    }

    pub fn assign(&mut self, variable: ResourceId, value: Value) {
        self.written.insert(variable);
        self.state.entry(variable).and_modify(|held| *held = value);
    }

    pub fn state_values(&self) -> Values {
        self.state.values().copied().collect()
    }

    pub fn set_state(&mut self, values: impl IntoIterator<Item = Value>) {
        self.state.values_mut().zip(values).for_each(|(held, value)| *held = value);
    }

    /// Inlines what a node of `caller` runs. `scope` goes before its nodes' names. If only some
    /// results are `used`, the others are not converted.
    pub fn call(
        &mut self,
        caller: &Body,
        callee: &Callee,
        arguments: &[Item],
        used: Option<&[usize]>,
        scope: &str,
    ) -> Result<Items> {
        self.depth += 1;
        let results = self.library.with(caller, callee, |body, part| {
            ensure!(
                arguments.len() == part.arguments.len(),
                "its function gets the wrong number of arguments"
            );
            let mut wanted = vec![used.is_none(); part.results.len()];
            used.into_iter().flatten().for_each(|&result| {
                wanted.get_mut(result).into_iter().for_each(|wanted| *wanted = true)
            });
            let mut part = part.clone();
            part.results = part
                .results
                .iter()
                .zip(&wanted)
                .filter_map(|(&port, &wanted)| wanted.then_some(port))
                .collect();
            let mut results = self.run(body, &part, arguments, scope)?.into_iter();
            Ok(wanted
                .iter()
                .map(|wanted| wanted.then(|| results.next()).flatten().unwrap_or(Item::Nothing))
                .collect())
        });
        self.depth -= 1;
        results
    }

    fn run(&mut self, body: &Body, part: &Part, arguments: &[Item], scope: &str) -> Result<Items> {
        let fed = part
            .arguments
            .iter()
            .zip(arguments)
            .flat_map(|(ports, item)| ports.iter().map(move |&port| (port, item)));
        let fed: FxHashMap<Port, &Item> = fed.collect();
        let mut outputs: Vec<Items> = vec![Items::new(); body.nodes.len()];
        let item = |outputs: &[Items], port: Port| match (fed.get(&port), port) {
            (Some(&item), _) => Ok(item.clone()),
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
        let needed = liveness::needed(self.library, body, part, self.depth)?;
        for index in needed.nodes {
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
                ops::convert(&mut Node {
                    importer: self,
                    body,
                    index,
                    def,
                    inputs,
                    used: &needed.uses[index],
                    scope,
                })
            });
            outputs[index] = converted.unwrap_or_else(|obstacle| {
                self.obstacles.push(obstacle.at(origin));
                smallvec![Item::Failed]
            });
        }
        self.fatal.clone().map_or(Ok(()), Err)?;
        part.results.iter().map(|&port| item(&outputs, port)).collect()
    }
}
