//! Reads ONNX models.

use std::path::Path;

use litesmith_ir::{Diagnostic, Module, Result, Selection, Storage};

/// Whether the bytes start as an ONNX model does: with a small IR version, and more after it.
pub fn recognises(bytes: &[u8]) -> bool {
    matches!(bytes, [0x08, 3..=31, 0x12 | 0x1a | 0x22 | 0x28 | 0x32 | 0x3a | 0x42, ..])
}

/// `file` holds the contents of `path`.
pub fn read(path: &Path, _file: &Storage, _selection: &Selection) -> Result<Module> {
    Err(Diagnostic::unreadable(path, "this version does not read ONNX"))
}
