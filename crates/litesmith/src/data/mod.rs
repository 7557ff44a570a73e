//! Users' data: NumPy files and images as arrays, and their rows as a model's inputs.

mod arrays;
mod dataset;
mod edges;
mod images;
mod npy;
mod random;
mod rows;

pub(crate) use arrays::Arrays;
pub(crate) use dataset::Dataset;
pub(crate) use edges::{from_edge, to_edge};
pub use images::{ImageFit, Images};
pub(crate) use npy::npz_bytes;
pub(crate) use random::random_inputs;
pub(crate) use rows::Rows;
