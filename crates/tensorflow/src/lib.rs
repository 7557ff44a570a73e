//! Reads TensorFlow's SavedModel format, without TensorFlow.
//!
//! `saved_model` picks the signatures, `variables` finds each variable's value in the `checkpoint`,
//! and `import` walks the graph, inlining functions and handing each node to its entry in `ops`.

mod aliases;
mod body;
mod checkpoint;
mod import;
mod node;
mod ops;
mod proto;
mod saved_model;
mod tensors;
mod variables;

use litesmith_ir::InputShapes;
pub use ops::supported_ops;
pub use saved_model::{looks_like_saved_model, read_saved_model};

/// Which part of a model to read, and how.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Picks a SavedModel's graph. Empty means `serve`.
    pub tags: Vec<String>,
    /// Empty means all.
    pub signatures: Vec<String>,
    pub input_shapes: InputShapes,
}
