//! What a user may ask of any reader.

use std::path::PathBuf;

use crate::{InputShapes, Result, ensure, error};

/// The name of the one signature of a format that has no names for them.
pub const DEFAULT_SIGNATURE: &str = "serving_default";

/// Which part of a model to read, and how.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Picks a SavedModel's graph. Empty means `serve`.
    pub tags: Vec<String>,
    /// Empty means all.
    pub signatures: Vec<String>,
    /// Tensors to start the graph at. Empty means its own inputs.
    pub inputs: Vec<String>,
    /// Tensors to end the graph at. Empty means its own outputs.
    pub outputs: Vec<String>,
    pub input_shapes: InputShapes,
    /// Names for a StableHLO program's inputs, which have none of their own.
    pub input_names: Vec<String>,
    /// New names for the outputs, in their order.
    pub output_names: Vec<String>,
    /// Write an op that builtin operators cannot express as a custom op, instead of refusing it.
    pub allow_custom_ops: bool,
    /// Files that define ops in terms of known ones.
    pub definitions: Vec<PathBuf>,
    /// The defined ops that stay whole, as composite operators.
    pub composites: Vec<String>,
    /// Accept definitions that the model has no use for, instead of taking them for typos.
    pub allow_unused_definitions: bool,
}

impl Selection {
    /// Refuses tags, and signatures that are not among `known`. `format` is as in "a Keras model".
    pub fn check_signatures(&self, format: &str, known: &[&str]) -> Result<()> {
        ensure!(self.tags.is_empty(), "{format} has no tags to choose from");
        match self.signatures.iter().find(|name| !known.contains(&name.as_str())) {
            Some(other) => Err(error!("there is no signature `{other}`")
                .note(format!("the signatures are: {}", known.join(", ")))),
            None => Ok(()),
        }
    }
}
