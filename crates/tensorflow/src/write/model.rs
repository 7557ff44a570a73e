//! The main graph: a call for each signature, the resources, and the ops that fill those on loading.
//!
//! There is no object graph. Every loader can do without one: `tf.saved_model.load` then builds the
//! signatures from this graph, as sessions and TensorFlow Serving always do.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use bytes::Bytes;
use litesmith_ir::{Constant, DType, Function, Module, Result, Text, Type, ensure};
use prost::Message;

use super::attributes::{Callee, Code, attributes, constant_attributes, fixed_shape, node, shape};
use super::checkpoint::Checkpoint;
use super::function::Library;
use super::nodes::Names;
use super::resources::{Contents, Resource, Resources, Stored};
use crate::proto::{self, Collection, MetaGraph, NodeDef, Saver, Signature, TensorInfo};

/// The version of TensorFlow 2.16's graphs. It only tells a loader which old habits to expect.
const GRAPH_VERSION: i32 = 1766;
const CHECKPOINT_VERSION: i32 = 2;
/// No protocol buffer can be larger.
const MOST_GRAPH_BYTES: usize = i32::MAX as usize;

/// A SavedModel, laid out but with its weights not yet computed.
pub struct SavedModel {
    graph: Vec<u8>,
    checkpoint: Checkpoint,
    op_count: usize,
}

impl SavedModel {
    /// `module` must have been fitted to TensorFlow.
    pub fn new(module: &Module) -> Result<Self> {
        let mut library = Library { resources: Resources::new(module), ..Library::default() };
        let callees =
            module.functions.iter().map(|function| library.add_function(module, function));
        let callees = callees.collect::<Result<Vec<_>>>()?;
        let Library { functions, resources: Resources { all: resources, names, .. }, op_count } =
            library;

        let mut main = MainGraph { names, ..MainGraph::default() };
        let checkpoint = main.add_resources(&resources);
        for (function, (callee, captures)) in module.functions.iter().zip(callees) {
            let handles = captures.into_iter().map(|index| resources[index].name.clone());
            main.add_signatures(function, &callee, handles.collect());
        }
        let graph = proto::Graph {
            nodes: main.nodes,
            library: Some(proto::Library { functions }),
            versions: Some(proto::Versions { producer: GRAPH_VERSION }),
        };
        let meta = MetaGraph {
            info: Some(proto::MetaInfo { tags: vec!["serve".into()], ops: Bytes::new() }),
            graph: graph.encode_to_vec().into(),
            ..main.meta
        };
        let graph = proto::SavedModel { version: 1, meta_graphs: vec![meta] }.encode_to_vec();
        ensure!(graph.len() <= MOST_GRAPH_BYTES, "the graph and its strings are over 2 GB");
        Ok(Self { graph, checkpoint, op_count })
    }

    pub fn byte_len(&self) -> u64 {
        self.graph.len() as u64 + self.checkpoint.data_len() + self.checkpoint.index_len()
    }

    pub fn op_count(&self) -> usize {
        self.op_count
    }

    /// Fills an empty folder. `wrote` is told the size of each write.
    pub fn write(&self, folder: &Path, wrote: &(dyn Fn(u64) + Sync)) -> io::Result<()> {
        std::fs::write(folder.join("saved_model.pb"), &self.graph)?;
        wrote(self.graph.len() as u64);
        self.checkpoint.write(&folder.join("variables"), wrote)
    }
}

#[derive(Default)]
struct MainGraph {
    nodes: Vec<NodeDef>,
    names: Names,
    /// All but the graph itself.
    meta: MetaGraph,
}

fn tensor_info(name: String, ty: &Type) -> TensorInfo {
    TensorInfo { name, dtype: Code::from(ty.dtype).0, shape: Some(shape(&ty.shape)) }
}

impl MainGraph {
    /// Returns the node's name.
    fn add(&mut self, wish: &str, op: &str, inputs: Vec<String>, attributes: Vec<Bytes>) -> String {
        let name = self.names.fresh(wish);
        self.nodes.push(node(&name, op, inputs, attributes));
        name
    }

    fn constant(&mut self, wish: &str, constant: &Constant) -> String {
        self.add(wish, "Const", Vec::new(), constant_attributes(constant))
    }

    /// A node that runs all of `nodes`.
    fn group(&mut self, wish: &str, nodes: &[String]) -> String {
        self.add(wish, "NoOp", nodes.iter().map(|name| format!("^{name}")).collect(), Vec::new())
    }

    fn add_signatures(&mut self, function: &Function, callee: &str, handles: Vec<String>) {
        let (mut inputs, mut arguments, mut codes) = (BTreeMap::new(), Vec::new(), Vec::new());
        for (name, ty) in function.inputs() {
            let (wish, attributes) = (
                format!("{}_{name}", function.name()),
                attributes![dtype = ty.dtype, shape = shape(&ty.shape)],
            );
            let placeholder = self.add(&wish, "Placeholder", Vec::new(), attributes);
            inputs.insert(name.into(), tensor_info(format!("{placeholder}:0"), ty));
            arguments.push(placeholder);
            codes.push(ty.dtype.into());
        }
        arguments.extend(handles);
        codes.resize(arguments.len(), Code::RESOURCE);
        let results = || function.outputs().map(|(_, ty)| ty);
        let attributes = attributes![
            f = Callee(callee),
            Tin = codes,
            Tout = Vec::from_iter(results().map(|ty| Code::from(ty.dtype))),
            _output_shapes = Vec::from_iter(results().map(|ty| shape(&ty.shape))),
        ];
        let call = self.add(function.name(), "StatefulPartitionedCall", arguments, attributes);
        let output = |(index, (name, ty)): (usize, (&str, &Type))| {
            (name.into(), tensor_info(format!("{call}:{index}"), ty))
        };
        let outputs = function.outputs().enumerate().map(output).collect();
        let signature = Signature { inputs, outputs, method: "tensorflow/serving/predict".into() };
        let named = function.signatures.iter().map(|name| (name.clone(), signature.clone()));
        self.meta.signatures.extend(named);
    }

    fn add_resources(&mut self, resources: &[Resource]) -> Checkpoint {
        let mut checkpoint = Checkpoint::default();
        let (mut variables, mut fillers) = (Vec::new(), Vec::new());
        for Resource { name, contents } in resources {
            match contents {
                Contents::Table(keys) => fillers.push(self.add_table(name, keys)),
                Contents::Variable(stored) => {
                    checkpoint.add(name, stored);
                    variables.push((name.as_str(), stored));
                }
            }
        }
        if !variables.is_empty() {
            self.add_variables(&variables);
        }
        if !fillers.is_empty() {
            const KEY: &str = "__saved_model_init_op";
            let init = TensorInfo { name: self.group("init", &fillers), ..TensorInfo::default() };
            let signature =
                Signature { outputs: [(KEY.into(), init)].into(), ..Default::default() };
            self.meta.signatures.insert(KEY.into(), signature);
        }
        checkpoint
    }

    /// Returns the node that fills the table.
    fn add_table(&mut self, name: &str, keys: &Constant) -> String {
        let (from, to) = (keys.dtype(), DType::I64);
        let attributes = attributes![key_dtype = from, value_dtype = to, shared_name = name];
        self.nodes.push(node(name, "HashTableV2", Vec::new(), attributes));
        let indices = Constant::new(keys.shape(), &Vec::from_iter(0..keys.len() as i64));
        let keys = self.constant(&format!("{name}/keys"), keys);
        let inputs = vec![name.into(), keys, self.constant(&format!("{name}/indices"), &indices)];
        let types = attributes![Tin = from, Tout = to];
        self.add(&format!("{name}/fill"), "LookupTableImportV2", inputs, types)
    }

    /// With the ops that restore and save them. A loader feeds those the checkpoint's path.
    fn add_variables(&mut self, variables: &[(&str, &Stored)]) {
        let keys = Vec::from_iter(variables.iter().map(|(name, _)| Text::new(name.as_bytes())));
        let (count, empty) = (keys.len(), Text::new(b""));
        let path = self.constant("save/path", &Constant::new(&[], &[empty]));
        let mut inputs = vec![
            path.clone(),
            self.constant("save/keys", &Constant::new(&[count], &keys)),
            self.constant("save/slices", &Constant::new(&[count], &vec![empty; count])),
        ];
        let codes = Vec::from_iter(variables.iter().map(|(_, stored)| Code::from(stored.dtype())));
        let types = attributes![dtypes = codes];
        let restored = self.add("save/restore", "RestoreV2", inputs.clone(), types.clone());

        let (mut assigns, mut described) = (Vec::new(), Vec::new());
        for (index, &(name, stored)) in variables.iter().enumerate() {
            let dtype = attributes![dtype = stored.dtype()];
            let own = attributes![shape = fixed_shape(&stored.shape()), shared_name = name];
            self.nodes.push(node(name, "VarHandleOp", Vec::new(), [dtype.clone(), own].concat()));
            let read = self.add(
                &format!("{name}/read"),
                "ReadVariableOp",
                vec![name.into()],
                dtype.clone(),
            );
            let operands = vec![name.into(), format!("{restored}:{index}")];
            let assign = self.add(&format!("{name}/assign"), "AssignVariableOp", operands, dtype);
            let variable = proto::Variable {
                handle: format!("{name}:0"),
                initializer: assign.clone(),
                snapshot: format!("{read}:0"),
                is_resource: true,
            };
            described.push(variable.encode_to_vec().into());
            assigns.push(assign);
            inputs.push(read);
        }
        let save = self.add("save/save", "SaveV2", inputs, types);
        let waiting = vec![path.clone(), format!("^{save}")];
        let saved = self.add("save/saved", "Identity", waiting, attributes![T = DType::Str]);
        self.meta.saver = Some(Saver {
            path_tensor: format!("{path}:0"),
            save_tensor: format!("{saved}:0"),
            restore_op: self.group("save/restore_all", &assigns),
            version: CHECKPOINT_VERSION,
        });
        // By this list, Python gives each loaded copy of the model variables of its own.
        let messages = Some(proto::Messages { messages: described });
        self.meta.collections.insert("variables".into(), Collection { nodes: None, messages });
    }
}
