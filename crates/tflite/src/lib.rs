//! Writes LiteRT's `.tflite` format.
//!
//! `lower` turns each op into a builtin operator, `subgraph` numbers the tensors of a `model`, `encode`
//! makes the flatbuffer without any weights, and `stream` appends those tile by tile.

mod buffers;
mod encode;
mod lower;
mod model;
mod resources;
mod schema;
mod stream;
mod subgraph;
mod versions;

pub use stream::File;

use std::path::Path;

use litesmith_ir::{Diagnostic, Module, Result, Selection, Storage};

pub fn recognises(bytes: &[u8]) -> bool {
    bytes.get(4..8) == Some(b"TFL3")
}

/// `file` holds the contents of `path`.
pub fn read(path: &Path, _file: &Storage, _selection: &Selection) -> Result<Module> {
    Err(Diagnostic::unreadable(path, "this version does not read .tflite"))
}
