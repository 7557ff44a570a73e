//! Reads TensorFlow's SavedModels and frozen graphs, and writes SavedModels, without TensorFlow.
//!
//! `saved_model` or `graph_def` finds the inputs and outputs, `resources` finds what variables and
//! tables hold, and `import` walks the graph, inlining functions and handing each node to its entry
//! in `ops`. `write` goes the other way.

mod aliases;
mod body;
mod checkpoint;
mod definitions;
mod frames;
mod graph_def;
mod import;
mod interface;
mod items;
mod library;
mod liveness;
mod node;
mod ops;
mod proto;
mod resources;
mod saved_model;
mod tables;
mod tensors;
mod text_format;
mod write;

use std::path::Path;

use litesmith_ir::{Module, Result, Selection, Storage};
pub use ops::supported_ops;
pub use write::SavedModel;

/// Whether the bytes start as a `saved_model.pb` or a frozen graph does, in binary or as text.
pub fn recognises(bytes: &[u8]) -> bool {
    text_format::message_in(bytes).is_some()
        || saved_model::looks_like_saved_model(bytes)
        || graph_def::looks_like_graph_def(bytes)
}

/// `file` holds the contents of `path`.
pub fn read(path: &Path, file: &Storage, selection: &Selection) -> Result<Module> {
    let (file, is_saved_model) = match text_format::message_in(file) {
        Some(message) => {
            let binary = text_format::to_binary(file, message)
                .map_err(|error| error.context(format!("cannot read {}", path.display())))?;
            (&Storage::owned(binary), message == "SavedModel")
        }
        None => (file, saved_model::looks_like_saved_model(file)),
    };
    if is_saved_model {
        saved_model::read(path, file, selection)
    } else {
        graph_def::read(path, file, selection)
    }
}
