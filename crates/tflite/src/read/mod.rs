//! `model` checks a file's structure, `edges` picks the functions to make of it, and `importer` walks
//! their operators. `ops` says what each builtin computes, and `operator` decides whether that
//! replaces the builtin or the builtin is kept whole.

mod defined;
mod edges;
pub(crate) mod flat;
mod flexbuffer;
mod flow;
mod importer;
mod model;
mod operator;
mod ops;
mod resources;
mod tensors;

use std::path::Path;

use litesmith_ir::define::Definitions;
use litesmith_ir::{Attachment, Constant, DType, Diagnostic, Module, Result, Selection, Storage};
use litesmith_ir::{error, verify};

use crate::metadata;
use edges::Edges;
use flat::Flatbuffer;
use importer::Importer;
use model::Model;

/// Entries that the writer makes anew, or that number the file's tensors, operators or buffers.
const STALE_METADATA: &[&str] = &[
    "min_runtime_version",
    "buffer_location",
    "model_control_dependencies",
    "OfflineMemoryAllocation",
    "debug_metadata",
];
/// Says how to expand weights that are stored as indices into tables.
const COMPRESSION_METADATA: &str = "COMPRESSION_METADATA";

/// `file` holds the contents of `path`.
pub fn read(
    path: &Path,
    file: &Storage,
    selection: &Selection,
    definitions: &Definitions,
) -> Result<Module> {
    let flatbuffer = Flatbuffer::new(file);
    let model = Model::new(&flatbuffer, file)
        .map_err(|error| error.context(format!("cannot read {}", path.display())))?;
    if model.metadata.iter().any(|(name, _)| name == COMPRESSION_METADATA) {
        return Err(error!("the weights of {} are compressed", path.display())
            .help("convert the model first, and compress it afterwards"));
    }
    let edges = Edges::select(&model, selection)?;
    let mut module =
        Importer::new(&model, definitions).module(&edges, selection).map_err(|obstacles| {
            Diagnostic::listing(format!("cannot convert {}", path.display()), &obstacles)
        })?;

    let same_edges = edges[0].subgraph == 0 && !edges[0].is_cut;
    let holds =
        |name: &str| !STALE_METADATA.contains(&name) && (same_edges || name != metadata::ENTRY);
    for (name, bytes) in model.metadata.iter().filter(|(name, _)| holds(name)) {
        let bytes = Constant::from_storage(DType::U8, &[bytes.len()], bytes.clone());
        module
            .metadata
            .push(Attachment { name: name.clone(), bytes: bytes.expect("any bytes fit") });
    }
    module.files = crate::files::read(file).map_err(|cause| {
        Diagnostic::unreadable(path, format!("the files after the model are damaged: {cause}"))
    })?;
    verify(&module).map(|()| module)
}
