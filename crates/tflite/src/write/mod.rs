//! `lower` turns each op into a builtin operator, `subgraph` numbers the tensors of a `model`,
//! `encode` makes the flatbuffer without any weights, and `stream` appends those tile by tile.
//! `micro` plans the memory of a file for LiteRT Micro.

mod aliasing;
mod buffers;
mod dependencies;
mod embedding;
mod encode;
pub(crate) mod flat;
mod kept;
mod lower;
mod micro;
mod model;
mod options;
mod resources;
mod stream;
mod subgraph;
mod versions;

pub(crate) use lower::{is_hybrid, written_nodes};
pub use micro::MicroNeeds;
pub use model::{Planner, stored_shape};
pub use stream::File;
pub use versions::first_release;
