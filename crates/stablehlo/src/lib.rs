//! Reads and writes StableHLO, without MLIR.
//!
//! `mlir` has a program as its file states it. `read` makes our ops of that, with the help of
//! `general` for XLA's most general ones. `write` goes the other way.

mod define;
pub mod general;
pub mod mlir;
mod read;
mod write;

use std::path::Path;

use litesmith_ir::define::Definitions;
use litesmith_ir::{Module, Result, Selection, Storage};

pub use define::definitions;
use mlir::{Program, bytecode, text};
pub use read::{Call, MAIN, supported_ops};
pub use write::File;

/// The attribute that marks an argument or a result as a variable.
const RESOURCE_NAME: &str = "tf.resource_name";
/// The function that gives the variables' first values.
const INITIAL_STATE: &str = "initial_state";

/// Whether the bytes start as MLIR text or bytecode does.
pub fn recognises(bytes: &[u8]) -> bool {
    bytecode::recognises(bytes) || text::recognises(bytes)
}

/// `name` stands for the file in errors.
pub fn parse(file: &Storage, name: &str) -> Result<Program> {
    match bytecode::recognises(file) {
        true => bytecode::parse(file).map_err(|error| error.context(format!("cannot read {name}"))),
        false => text::parse(file, name),
    }
}

/// `file` holds the contents of `path`.
pub fn read(
    path: &Path,
    file: &Storage,
    selection: &Selection,
    definitions: &Definitions,
) -> Result<Module> {
    read::module(&parse(file, &path.display().to_string())?, selection, definitions)
}
