//! Users' data: NumPy files, images and batches as arrays, and their rows as a model's inputs.

mod arrays;
mod batch;
mod dataset;

mod images;
mod npy;
mod random;
mod rows;
mod spool;

pub(crate) use arrays::Arrays;
pub use batch::{Batch, Batches, Data};
pub(crate) use dataset::Dataset;
pub use images::{ImageFit, Images};
pub(crate) use litesmith_exec::{from_edge, to_edge};
pub(crate) use npy::npz_bytes;
pub use npy::{from_numpy, to_numpy};
pub(crate) use random::random_inputs;
pub(crate) use rows::Rows;
pub use spool::Spool;
