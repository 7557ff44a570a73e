//! A SavedModel folder: which graph, which signatures, and their inputs and outputs.

use std::path::Path;

use litesmith_ir::{DEFAULT_SIGNATURE, Diagnostic, Module, Result, Storage, define, ensure, error};
use prost::Message;

use crate::aliases::{self, Core};
use crate::body::Body;
use crate::definitions::Definitions;
use crate::interface::{Edge, Interface};
use crate::library::Library;
use crate::proto::{self, MetaGraph, SavedModel, Signature, TensorInfo, damaged};
use crate::resources::{Loading, Resources};
use crate::{Selection, import};

/// Whether a file starts as a `saved_model.pb` does: with its schema's version, then a graph.
pub fn looks_like_saved_model(bytes: &[u8]) -> bool {
    bytes.starts_with(&[0x08, 0x01, 0x12])
}

/// `file` holds the contents of `path`, which is a `saved_model.pb`.
pub fn read(
    path: &Path,
    file: &Storage,
    selection: &Selection,
    user: &define::Definitions,
) -> Result<Module> {
    let in_file = |error: Diagnostic| error.context(format!("cannot read {}", path.display()));
    let model = SavedModel::decode(file.bytes()).map_err(damaged).map_err(in_file)?;
    let meta = pick_graph(model, &selection.tags)?;
    let signatures = pick_signatures(&meta, &selection.signatures)?;
    let graph = proto::Graph::decode(meta.graph.clone()).map_err(damaged).map_err(in_file)?;
    let recorded = meta.info.clone().unwrap_or_default().ops;
    let definitions = Definitions { recorded, user: user.clone() };
    let library =
        Library::new(graph.library.unwrap_or_default().functions, definitions).map_err(in_file)?;
    let graph = Body::new(graph.nodes, &[], &library.definitions).map_err(in_file)?;
    let resources = loading(&meta, &graph)
        .and_then(|loading| Resources::bind(path, file, &graph, &library, &loading))
        .map_err(in_file)?;

    let mut distinct: Vec<(Option<Core>, Interface)> = Vec::new();
    for (name, signature) in signatures {
        let (inputs, outputs) =
            (edges(&graph, &signature.inputs)?, edges(&graph, &signature.outputs)?);
        let mut interface = Interface { signatures: vec![name.into()], inputs, outputs };
        interface.cut(&graph, selection)?;
        let core = aliases::core(&graph, &library, &interface.inputs, &interface.outputs);
        match distinct
            .iter_mut()
            .find(|known| core.is_some() && known.0 == core && known.1.looks_like(&interface))
        {
            Some((_, known)) => known.signatures.push(name.into()),
            None => distinct.push((core, interface)),
        }
    }
    let interfaces: Vec<_> = distinct.into_iter().map(|(_, interface)| interface).collect();
    import::module(file, &graph, &library, resources, &interfaces, selection)
}

/// The restore op, then the init op, which older models name in a collection.
fn loading(meta: &MetaGraph, graph: &Body) -> Result<Loading> {
    let restore = meta.saver.iter().map(|saver| &saver.restore_op);
    let init = meta
        .signatures
        .get("__saved_model_init_op")
        .into_iter()
        .flat_map(|signature| signature.outputs.values());
    let older = ["saved_model_main_op", "legacy_init_op"]
        .into_iter()
        .filter_map(|key| meta.collections.get(key)?.nodes.as_ref());
    let names =
        restore.chain(init.map(|tensor| &tensor.name)).chain(older.flat_map(|nodes| &nodes.names));
    let mut loading = Loading::default();
    for name in names.filter(|name| !name.is_empty()) {
        loading.steps.extend(graph.port(name)?.node());
    }
    for asset in &meta.assets {
        let node = graph.port(&asset.tensor.clone().unwrap_or_default().name)?.node();
        loading.assets.extend(node.map(|node| (node, asset.file.as_str().into())));
    }
    Ok(loading)
}

fn pick_graph(model: SavedModel, tags: &[String]) -> Result<MetaGraph> {
    let sorted = |mut tags: Vec<String>| {
        tags.sort();
        tags.join(",")
    };
    let wanted = if tags.is_empty() { "serve".into() } else { sorted(tags.to_vec()) };
    let found: Vec<String> = model
        .meta_graphs
        .iter()
        .map(|meta| sorted(meta.info.clone().unwrap_or_default().tags))
        .collect();
    let only = (tags.is_empty() && found.len() == 1).then_some(0);
    let index = found.iter().position(|tags| *tags == wanted).or(only).ok_or_else(|| {
        error!("the SavedModel has no graph with the tags `{wanted}`")
            .note(format!("its graphs have these tags: {}", found.join("; ")))
            .help("pick one with `--tags`")
    })?;
    Ok(model.meta_graphs.into_iter().nth(index).expect("the index was found among them"))
}

/// The default signature comes first, so that it is the one that runs without being named.
fn pick_signatures<'a>(
    meta: &'a MetaGraph,
    wanted: &[String],
) -> Result<Vec<(&'a str, &'a Signature)>> {
    let all = meta.signatures.iter().map(|(name, signature)| (name.as_str(), signature));
    let mut all: Vec<_> = all.filter(|(name, _)| !name.starts_with("__saved_model_")).collect();
    if all.is_empty() {
        return Err(error!("the SavedModel has no signatures").help(
            "save it with `model.export(path)`, or pass `signatures=` to `tf.saved_model.save`",
        ));
    }
    if let Some(missing) = wanted.iter().find(|wanted| !all.iter().any(|(name, _)| name == wanted))
    {
        let names: Vec<&str> = all.iter().map(|(name, _)| *name).collect();
        return Err(error!("the SavedModel has no signature `{missing}`")
            .note(format!("it has: {}", names.join(", "))));
    }
    all.retain(|(name, _)| wanted.is_empty() || wanted.iter().any(|wanted| wanted == name));
    all.sort_by_key(|(name, _)| *name != DEFAULT_SIGNATURE);
    Ok(all)
}

/// A signature stores no order, so its edges are sorted by name, with `output_10` after `output_9`.
fn edges(
    graph: &Body,
    tensors: &std::collections::BTreeMap<String, TensorInfo>,
) -> Result<Vec<Edge>> {
    let edge = |(name, info): (&String, &TensorInfo)| {
        ensure!(
            !info.name.is_empty(),
            "`{name}` is a sparse or ragged tensor, which LiteRT does not have"
        );
        Ok(Edge {
            name: name.clone(),
            port: graph.port(&info.name)?,
            dtype: info.dtype,
            shape: info.shape.clone(),
        })
    };
    let mut edges = tensors.iter().map(edge).collect::<Result<Vec<_>>>()?;
    edges.sort_by_cached_key(|edge| {
        let stem = edge.name.trim_end_matches(|c: char| c.is_ascii_digit());
        (stem.to_owned(), edge.name[stem.len()..].parse::<u64>().ok())
    });
    Ok(edges)
}
