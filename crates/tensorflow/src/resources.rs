//! Finds what each variable and table holds. Names cannot be trusted for this, as TensorFlow renames
//! handles freely, so we follow what loading the model does: the restore op assigns outputs of
//! `RestoreV2`, whose inputs list the checkpoint's keys, and then the init op fills the tables.

use std::path::Path;
use std::rc::Rc;

use bytes::Bytes;
use litesmith_ir::{Constant, Diagnostic, Dim, MOST_NESTING, Result, Storage, ensure, error};
use litesmith_kernels::strided::Layout;
use rustc_hash::FxHashMap;

use crate::body::{Body, Port};
use crate::checkpoint::Checkpoint;
use crate::library::{Callee, Library};
use crate::proto::{NodeDef, TensorProto, damaged};
use crate::{ops, tables, tensors};

/// Bounds the work on functions that call each other many times.
const MOST_TRACED_NODES: usize = 20_000_000;

/// A variable or a table is known by its node in the main graph.
pub type ResourceId = usize;

/// What a SavedModel does when it is loaded.
#[derive(Default)]
pub struct Loading {
    /// The nodes to run, in order.
    pub steps: Vec<usize>,
    /// The nodes that are fed the path of a file in `assets`, and that file's name.
    pub assets: FxHashMap<usize, Rc<str>>,
}

pub struct Resources<'a> {
    /// The graph's file, and its contents.
    path: &'a Path,
    file: &'a Storage,
    graph: &'a Body,
    /// Opened when a value is first read: a model without any needs no checkpoint.
    checkpoint: Option<Checkpoint>,
    contents: FxHashMap<ResourceId, Contents>,
    loaded: FxHashMap<ResourceId, Constant>,
    tables: FxHashMap<ResourceId, [Constant; 2]>,
    traced: usize,
}

/// What a value stands for while the model loads.
#[derive(Clone)]
enum Traced {
    Resource(ResourceId),
    /// The checkpoint's key, and which part of that tensor.
    Stored(Bytes, Bytes),
    Literal(Rc<TensorProto>),
    Asset(Rc<str>),
    Other,
}

#[derive(Clone)]
enum Contents {
    Value(Traced),
    Columns(Traced, Traced),
    /// A file in `assets`, and the node that reads it.
    Vocabulary(Rc<str>, NodeDef),
}

fn is_resource(op: &str) -> bool {
    matches!(op, "VarHandleOp" | "VariableV2" | "Variable") || op.contains("HashTable")
}

impl<'a> Resources<'a> {
    pub fn bind(
        path: &'a Path,
        file: &'a Storage,
        graph: &'a Body,
        library: &Library,
        loading: &Loading,
    ) -> Result<Self> {
        let (contents, loaded, tables) = Default::default();
        let mut resources =
            Self { path, file, graph, checkpoint: None, contents, loaded, tables, traced: 0 };
        // A frozen graph has no init op, and leaves it to its user to run these.
        let fills_table = |&node: &usize| {
            ["InitializeTable", "LookupTableImport"]
                .iter()
                .any(|family| graph.nodes[node].op.starts_with(family))
        };
        let fillers =
            (0..graph.nodes.len()).filter(|node| loading.steps.is_empty() && fills_table(node));
        let order = graph.order(loading.steps.iter().copied().chain(fillers), |_| false)?;
        let assets = loading
            .assets
            .iter()
            .map(|(&node, name)| (Port::Output(node, 0), Traced::Asset(name.clone())));
        resources.trace(graph, library, &order, &assets.collect(), 0)?;
        resources.bind_wrapped();
        Ok(resources)
    }

    fn trace(
        &mut self,
        body: &Body,
        library: &Library,
        order: &[usize],
        fed: &FxHashMap<Port, Traced>,
        depth: usize,
    ) -> Result<()> {
        self.traced += body.nodes.len();
        ensure!(
            depth < MOST_NESTING && self.traced < MOST_TRACED_NODES,
            "loading it takes over {MOST_NESTING} nested calls or {MOST_TRACED_NODES} nodes"
        );
        let mut outputs: Vec<Vec<Traced>> = vec![Vec::new(); body.nodes.len()];
        for &index in order {
            let (node, inputs) = (&body.nodes[index], &body.edges[index].data);
            let input = |place: usize| {
                let made = |port: &Port| {
                    if let Port::Output(node, output) = *port {
                        outputs[node].get(output)
                    } else {
                        None
                    }
                };
                inputs
                    .get(place)
                    .and_then(|port| fed.get(port).or_else(|| made(port)))
                    .unwrap_or(&Traced::Other)
            };
            outputs[index] = match (node.op.as_str(), input(0), input(1), input(2)) {
                (op, ..) if is_resource(op) && depth == 0 => vec![Traced::Resource(index)],
                ("Const", ..) => {
                    let tensor =
                        node.attribute("value").map_err(damaged)?.and_then(|value| value.tensor);
                    vec![Traced::Literal(tensor.unwrap_or_default().into())]
                }
                ("Identity", same, ..) => vec![same.clone()],
                ("ReadVariableOp", Traced::Resource(variable), ..) => {
                    match self.contents.get(variable) {
                        Some(Contents::Value(value)) => vec![value.clone()],
                        _ => continue,
                    }
                }
                ("RestoreV2", _, Traced::Literal(keys), Traced::Literal(parts)) => {
                    let last = parts.strings.last().cloned().unwrap_or_default();
                    let parts = parts.strings.iter().cloned().chain(std::iter::repeat(last));
                    keys.strings
                        .iter()
                        .zip(parts)
                        .map(|(key, part)| Traced::Stored(key.clone(), part))
                        .collect()
                }
                (op, &Traced::Resource(id), first, second) if ops::writes_state(op) => {
                    let contents = match (op, first) {
                        ("Assign" | "AssignVariableOp", _) => Contents::Value(first.clone()),
                        (
                            "InitializeTable"
                            | "InitializeTableV2"
                            | "LookupTableImport"
                            | "LookupTableImportV2",
                            _,
                        ) => Contents::Columns(first.clone(), second.clone()),
                        (
                            "InitializeTableFromTextFile" | "InitializeTableFromTextFileV2",
                            Traced::Asset(name),
                        ) => Contents::Vocabulary(name.clone(), node.clone()),
                        _ => Contents::Value(Traced::Other),
                    };
                    self.contents.insert(id, contents);
                    continue;
                }
                _ => {
                    let passed = (0..inputs.len())
                        .map(|place| (Port::Argument(place), input(place).clone()));
                    for callee in library.callees(body, index)? {
                        let Callee::Function(name) = callee else { continue };
                        let function = library.get(&name)?;
                        let results = function.whole.results.iter().filter_map(|port| port.node());
                        let order = function
                            .order(results.chain(function.whole.targets.clone()), |_| false)?;
                        self.trace(
                            &function,
                            library,
                            &order,
                            &passed.clone().collect(),
                            depth + 1,
                        )?;
                    }
                    continue;
                }
            };
        }
        Ok(())
    }

    /// `tf.saved_model.save` stores a Keras 3 variable through a second one that wraps it. Functions
    /// use the inner one, and all that links the two is that it initializes the outer.
    fn bind_wrapped(&mut self) {
        let graph = self.graph;
        let input = |node: usize, place: usize| graph.edges[node].data.get(place)?.node();
        let link = |assign: usize| {
            let read = input(assign, 1).filter(|&read| graph.nodes[read].op == "ReadVariableOp")?;
            let is_initializer = graph.nodes[assign].op == "AssignVariableOp"
                && graph.nodes[read].name.contains("/Initializer/");
            is_initializer.then_some((input(assign, 0)?, input(read, 0)?))
        };
        for (outer, inner) in (0..graph.nodes.len()).filter_map(link) {
            if let Some(contents) = self.contents.get(&outer).cloned() {
                self.contents.entry(inner).or_insert(contents);
            }
        }
    }

    fn load(&mut self, id: ResourceId, value: &Traced) -> Result<Constant> {
        match value {
            Traced::Literal(tensor) => tensors::constant(tensor, self.file),
            Traced::Stored(key, part) => {
                let checkpoint = match &mut self.checkpoint {
                    Some(checkpoint) => checkpoint,
                    unopened => {
                        unopened.insert(Checkpoint::open(&self.path.with_file_name("variables"))?)
                    }
                };
                let (whole, part) = (checkpoint.get(key)?, String::from_utf8_lossy(part));
                partition(whole, &part).ok_or_else(|| error!("a variable has no part `{part}`"))
            }
            _ => Err(self.unsaved(id)),
        }
    }

    fn unsaved(&self, id: ResourceId) -> Diagnostic {
        error!("`{}` has no saved value", self.graph.nodes[id].name)
            .help("save a SavedModel, or freeze the graph's variables into constants")
    }

    /// The value that a variable has when the model is loaded.
    pub fn initial(&mut self, variable: ResourceId) -> Result<Constant> {
        if let Some(constant) = self.loaded.get(&variable) {
            return Ok(constant.clone());
        }
        let Some(Contents::Value(value)) = self.contents.get(&variable).cloned() else {
            return Err(self.unsaved(variable));
        };
        let constant = self.load(variable, &value)?;
        self.loaded.insert(variable, constant.clone());
        Ok(constant)
    }

    /// Whether TensorFlow lets a variable take values of other shapes than its first.
    pub fn may_change_shape(&self, variable: ResourceId) -> Result<bool> {
        let declared =
            self.graph.nodes[variable].attribute("shape").map_err(damaged)?.unwrap_or_default();
        Ok(tensors::dims(declared.shape.as_ref()).is_none_or(|dims| dims.contains(&Dim::Unknown)))
    }

    /// A table's keys and values.
    pub fn table(&mut self, table: ResourceId) -> Result<[Constant; 2]> {
        if !self.tables.contains_key(&table) {
            let columns = self.load_table(table)?;
            self.tables.insert(table, columns);
        }
        Ok(self.tables[&table].clone())
    }

    fn load_table(&mut self, table: ResourceId) -> Result<[Constant; 2]> {
        match self.contents.get(&table).cloned() {
            Some(Contents::Columns(keys, values)) => {
                Ok([self.load(table, &keys)?, self.load(table, &values)?])
            }
            Some(Contents::Vocabulary(name, filler)) => {
                // Only the last component counts, so that no model can point outside its folder.
                let path = self
                    .path
                    .with_file_name("assets")
                    .join(Path::new(&*name).file_name().unwrap_or_default());
                tables::from_text_file(&path, &self.graph.nodes[table], &filler)
            }
            _ => Err(self.unsaved(table)),
        }
    }

    pub fn verify(&self) -> Result<()> {
        self.checkpoint.as_ref().map_or(Ok(()), Checkpoint::verify)
    }
}

/// The part that a specification such as `10 4 5,5:-` names: after the whole shape, a start and a
/// length for each axis, or a dash for all of it.
fn partition(whole: Constant, specification: &str) -> Option<Constant> {
    let Some((_, extents)) = specification.rsplit_once(' ') else { return Some(whole) };
    let extent = |(text, &size): (&str, &usize)| match text.split_once(',') {
        Some((start, length)) => {
            let (start, length): (usize, usize) = (start.parse().ok()?, length.parse().ok()?);
            (start.checked_add(length)? <= size).then_some((start, length))
        }
        None => Some((0, size)),
    };
    let (starts, shape): (Vec<_>, Vec<_>) =
        extents.split(':').zip(whole.shape()).map(extent).collect::<Option<_>>()?;
    let view = |layout: Layout| {
        starts.iter().enumerate().fold(layout, |view, (axis, &at)| view.stepped(axis, at, 1))
    };
    (shape.len() == whole.shape().len()).then(|| whole.strided(&shape, view))
}
