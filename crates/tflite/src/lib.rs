//! Reads and writes LiteRT's `.tflite` format. Both directions go by the tables in `schema`.

mod files;
mod schema;
mod sparse;
mod write;

pub use write::File;

use std::path::Path;

use litesmith_ir::{Diagnostic, Module, Result, Selection, Storage};

pub fn recognises(bytes: &[u8]) -> bool {
    bytes.get(4..8) == Some(schema::IDENTIFIER.as_bytes())
}

/// `file` holds the contents of `path`.
pub fn read(path: &Path, _file: &Storage, _selection: &Selection) -> Result<Module> {
    Err(Diagnostic::unreadable(path, "this version does not read .tflite"))
}
