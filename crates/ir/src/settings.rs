//! The TOML files in which users write recipes and targets.

use std::path::Path;

use serde::de::DeserializeOwned;

use crate::{Diagnostic, Op, Result, error};

/// Errors of `parse` get the file's name.
pub fn read<T>(path: &Path, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    let text = std::fs::read_to_string(path).map_err(|cause| Diagnostic::unreadable(path, cause))?;
    parse(&text).map_err(|error| error.context(format!("cannot read {}", path.display())))
}

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    toml::from_str(text).map_err(|cause| {
        let before = cause.span().map_or(0, |span| span.start);
        error!("{}", cause.message()).at(format!("line {}", text[..before].matches('\n').count() + 1))
    })
}

impl Op {
    /// The name of an op, as a user typed it.
    pub fn known_name(name: &str) -> Result<&'static str> {
        Self::all_names().into_iter().find(|known| *known == name).ok_or_else(|| {
            error!("there is no op `{name}`").help("`litesmith opt MODEL --passes optimize` shows the ops")
        })
    }
}
