//! The translation of each class of layer.

pub mod activations;
mod attention;
mod categories;
mod cells;
mod convolution;
mod dense;
pub mod images;
mod merging;
mod models;
pub mod normalization;
mod pooling;
mod recurrent;
mod reshaping;

use crate::catalog::Table;

pub const TABLES: &[Table] = &[
    activations::LAYERS,
    attention::LAYERS,
    categories::LAYERS,
    cells::LAYERS,
    convolution::LAYERS,
    dense::LAYERS,
    images::LAYERS,
    merging::LAYERS,
    models::LAYERS,
    normalization::LAYERS,
    pooling::LAYERS,
    recurrent::LAYERS,
    reshaping::LAYERS,
];

pub mod prelude {
    pub use litesmith_ir::ops::*;
    pub use litesmith_ir::{DType, Formula, Result, Value, bail, ensure, error};

    pub use crate::argument::{Argument, Flow};
    pub use crate::call::Call;
    pub use crate::catalog::{EXPORT_HELP, Table};
}
