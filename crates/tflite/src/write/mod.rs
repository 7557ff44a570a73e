//! `lower` turns each op into a builtin operator, `subgraph` numbers the tensors of a `model`,
//! `encode` makes the flatbuffer without any weights, and `stream` appends those tile by tile.

mod aliasing;
mod buffers;
mod embedding;
mod encode;
mod flat;
mod kept;
mod lower;
mod model;
mod options;
mod resources;
mod stream;
mod subgraph;
mod versions;

pub(crate) use lower::{is_hybrid, written_nodes};
pub use stream::File;
pub use versions::first_release;
