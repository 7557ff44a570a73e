//! Reads and writes LiteRT's `.tflite` format. Both directions go by the tables in `schema`.

mod files;
pub mod metadata;
mod read;
mod schema;
mod sparse;
mod write;

pub use read::read;
pub use write::{File, MicroNeeds, Planner, first_release, stored_shape};

pub fn recognises(bytes: &[u8]) -> bool {
    bytes.get(4..8) == Some(schema::IDENTIFIER.as_bytes())
}
