//! Writes LiteRT's `.tflite` format.
//!
//! `lower` turns each op into a builtin operator, `subgraph` numbers the tensors of a `model`, `encode`
//! makes the flatbuffer without any weights, and `stream` appends those tile by tile.

mod buffers;
mod encode;
mod lower;
mod model;
mod resources;
mod schema;
mod stream;
mod subgraph;
mod versions;

pub use stream::File;
