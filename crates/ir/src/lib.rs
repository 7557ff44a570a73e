//! The one representation that every model is read into and written from.
//!
//! A [`Graph`] is pure data flow in SSA form: it has no statement order, only operands, and
//! [`Graph::schedule`] derives an order from those. Each op is declared once in [`ops`], beside
//! its type rule and its evaluation. A [`Builder`] types, folds and merges ops as they are made,
//! and [`rewrite`] applies rules from a worklist. Nothing here knows a file format or a device.

mod builder;
mod choices;
pub mod compose;
pub mod define;
mod diagnostic;
mod dim;
mod evaluate;
pub mod events;
mod formula;
mod graph;
mod interrupt;
mod measures;
mod module;
pub mod ops;
pub mod rewrite;
mod selection;
pub mod settings;
pub mod text;
pub mod tiled;
mod types;
mod verify;

pub use builder::{Builder, SMALLEST_NARROW_WEIGHTS};
pub use diagnostic::{Diagnostic, Fault, Result};
pub use dim::{Dim, Step as DimStep};
pub use evaluate::{Frame, Machine, Tensors};
pub use formula::Formula;
pub use graph::{Graph, Node, Origin, Value, Values};
pub use interrupt::Interrupt;
pub use litesmith_tensor::{Constant, DType, Quantization, Storage, Tensor, Text};
pub use module::{Attachment, Function, InputShapes, Module, Variable};
pub use ops::Op;
pub use selection::{DEFAULT_SIGNATURE, Selection};
pub use types::{Dims, MOST_IMPLIED_BYTES, Type, check_implied, spread};
pub use verify::verify;

/// How deeply regions, calls and expressions may nest in any input.
pub const MOST_NESTING: usize = 100;
