//! Reads Keras's `.keras` and `.h5` formats, without Python, and runs no code from them.
//!
//! `files` opens a model: its configuration becomes a tree of `layer`s, and each gets its weights.
//! `import` then calls the model as Keras would, following the connections in `topology` and
//! handing each `call` to its entry in `layers` or `functions`.

mod argument;
mod call;
mod catalog;
mod files;
mod functions;
mod import;
mod json;
mod layer;
mod layers;
mod topology;

use std::path::Path;

pub use catalog::{supported_functions, supported_layers};
pub use files::{WEIGHTS_FILE, looks_like_keras};
use litesmith_ir::{Diagnostic, InputShapes, Module, Result, Storage};

/// `file` holds the contents of `model` or, if that is a folder, of its [`WEIGHTS_FILE`].
pub fn read_keras(model: &Path, file: &Storage, shapes: &InputShapes) -> Result<Module> {
    let unreadable = |error: Diagnostic| error.context(format!("cannot read {}", model.display()));
    let saved = files::open(model, file).map_err(unreadable)?;
    let root = layer::Layer::tree(&saved.config, saved.generation).map_err(unreadable)?;
    catalog::check(&root)?;
    let weights = saved.weights_of(&root).map_err(unreadable)?;
    import::import(&root, &weights, saved.generation, shapes)
}
