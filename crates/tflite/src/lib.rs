//! Writes LiteRT's `.tflite` format.
//!
//! `lower` turns each op into a builtin operator, `model` numbers tensors and subgraphs, `encode`
//! makes the flatbuffer without any weights, and `stream` appends those tile by tile.

mod buffers;
mod encode;
mod lower;
mod model;
mod schema;
mod stream;
mod versions;

pub use stream::File;
