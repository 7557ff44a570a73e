//! Loads the files that define ops.

use std::path::Path;

use litesmith_ir::Storage;
use litesmith_ir::define::{self, Definition, Definitions};

use crate::{Diagnostic, Result, Selection};

/// Runs `read` with the selection's definitions, and refuses those that it has no use for.
pub(crate) fn with_definitions<T>(
    selection: &Selection,
    read: impl FnOnce(&Definitions) -> Result<T>,
) -> Result<T> {
    let mut all = Vec::new();
    for path in &selection.definitions {
        all.extend(load(path)?);
    }
    let definitions = Definitions::new(all, &selection.composites)?;
    let read = read(&definitions)?;
    if !selection.allow_unused_definitions {
        definitions.check_all_used()?;
    }
    Ok(read)
}

fn load(path: &Path) -> Result<Vec<Definition>> {
    let bytes = std::fs::read(path).map_err(|cause| Diagnostic::unreadable(path, cause))?;
    if litesmith_stablehlo::recognises(&bytes) {
        return litesmith_stablehlo::definitions(path, &Storage::owned(bytes));
    }
    let file = path.display().to_string();
    let text = std::str::from_utf8(&bytes)
        .map_err(|_| Diagnostic::unreadable(path, "it is not UTF-8 text"))?;
    define::parse(text, &file)
}
