//! A frozen graph: a bare `GraphDef`, which says nothing of where it starts and ends.

use std::path::Path;

use litesmith_ir::{DEFAULT_SIGNATURE, Diagnostic, Module, Result, Storage, define, error};
use prost::Message;
use rustc_hash::FxHashSet;

use crate::body::{Body, Port};
use crate::definitions::Definitions;
use crate::interface::{Edge, Interface};
use crate::library::Library;
use crate::proto::{Graph, NodeDef, damaged};
use crate::resources::{Loading, Resources};
use crate::{Selection, import, ops};

/// Up to this version of the format, a placeholder's empty shape meant that any would do.
const LAST_WITHOUT_SCALAR_PLACEHOLDERS: i32 = 21;

/// Whether a file starts as a `GraphDef` does: with a node, which starts with its name and its op.
pub fn looks_like_graph_def(mut bytes: &[u8]) -> bool {
    let mut length_of = |tag: u8| {
        bytes = bytes.strip_prefix(&[tag])?;
        prost::decode_length_delimiter(&mut bytes).ok()
    };
    let name = length_of(0x0A).and_then(|_| length_of(0x0A));
    name.is_some_and(|length| bytes.get(length) == Some(&0x12))
}

pub fn read(
    path: &Path,
    file: &Storage,
    selection: &Selection,
    user: &define::Definitions,
) -> Result<Module> {
    let in_file = |error: Diagnostic| error.context(format!("cannot read {}", path.display()));
    if !selection.tags.is_empty()
        || selection.signatures.iter().any(|name| name != DEFAULT_SIGNATURE)
    {
        return Err(error!("a frozen graph has no tags or signatures")
            .help("pick a part with `--inputs` and `--outputs`"));
    }
    let Graph { nodes, library, versions } =
        Graph::decode(file.bytes()).map_err(damaged).map_err(in_file)?;
    let definitions = Definitions { user: user.clone(), ..Definitions::default() };
    let library =
        Library::new(library.unwrap_or_default().functions, definitions).map_err(in_file)?;
    let ends = unread_tensors(&nodes, user).map_err(in_file)?;
    let graph = Body::new(nodes, &[], &library.definitions).map_err(in_file)?;

    let edges = |names: Vec<String>| {
        names.iter().map(|name| Edge::named(&graph, name)).collect::<Result<Vec<_>>>()
    };
    let mut interface = Interface {
        signatures: vec![DEFAULT_SIGNATURE.into()],
        inputs: Vec::new(),
        outputs: edges(ends)?,
    };
    interface
        .cut(&graph, &Selection { outputs: selection.outputs.clone(), ..Selection::default() })?;
    if interface.outputs.is_empty() {
        return Err(
            error!("no node of the graph looks like an output").help("name them with `--outputs`")
        );
    }
    interface.inputs = edges(placeholders(&graph, &interface.outputs)?)?;
    interface.cut(&graph, selection)?;
    if versions.unwrap_or_default().producer <= LAST_WITHOUT_SCALAR_PLACEHOLDERS {
        interface
            .inputs
            .iter_mut()
            .for_each(|input| _ = input.shape.take_if(|shape| shape.dims.is_empty()));
    }
    let resources =
        Resources::bind(path, file, &graph, &library, &Loading::default()).map_err(in_file)?;
    import::module(file, &graph, &library, resources, &[interface], selection)
}

/// The outputs of the nodes that compute something which no other node uses.
fn unread_tensors(nodes: &[NodeDef], user: &define::Definitions) -> Result<Vec<String>> {
    let inputs = nodes.iter().flat_map(|node| &node.inputs);
    let read: FxHashSet<&str> =
        inputs.filter_map(|input| input.trim_start_matches('^').split(':').next()).collect();
    let mut names = Vec::new();
    for node in nodes.iter().filter(|node| !read.contains(node.name.as_str())) {
        let leftover = [
            "Const",
            "NoOp",
            "Placeholder",
            "Save",
            "Restore",
            "Initialize",
            "Exit",
            "TensorArray",
        ];
        let is_pivot = node.inputs.len() == 1
            && ["/switch_t", "/switch_f", "/pred_id"].iter().any(|end| node.name.ends_with(end));
        if !(is_pivot
            || node.inputs.is_empty()
            || leftover.iter().any(|family| node.op.starts_with(family))
            || ops::only_reports(&node.op)
            || ops::writes_state(&node.op))
        {
            let count = match user.get(&node.op) {
                Some(definition) => definition.result_names.len(),
                None => ops::output_count(node)?,
            };
            names.extend((0..count).map(|output| format!("{}:{output}", node.name)));
        }
    }
    Ok(names)
}

/// Those that the outputs depend on, in the file's order. One with a default is a setting, such as
/// "is training", unless there are no others.
fn placeholders(graph: &Body, outputs: &[Edge]) -> Result<Vec<String>> {
    let mut reached =
        graph.order(outputs.iter().map(|output| output.port).filter_map(Port::node), |_| false)?;
    reached.sort_unstable();
    let of_kinds = |kinds: &[&str]| {
        let nodes = reached.iter().map(|&node| &graph.nodes[node]);
        Vec::from_iter(
            nodes.filter(|node| kinds.contains(&node.op.as_str())).map(|node| node.name.clone()),
        )
    };
    let plain = of_kinds(&["Placeholder", "PlaceholderV2"]);
    Ok(if plain.is_empty() { of_kinds(&["PlaceholderWithDefault"]) } else { plain })
}
