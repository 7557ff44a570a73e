//! Where samples come from: files, or the caller's own arrays.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use litesmith_ir::Constant;

use crate::Result;

/// Samples for a model's inputs.
#[derive(Clone)]
pub enum Data {
    /// An `.npz` file keyed by input name or an `.npy` file, with a sample per row; or a folder of
    /// these or of images.
    Path(PathBuf),
    /// Arrays with a sample per row, as such a file would hold them.
    Rows(Batch),
    /// The inputs of one call after another.
    Calls(Arc<dyn Batches>),
}

/// An array for each input.
#[derive(Clone, Default)]
pub struct Batch {
    /// The only signature that the arrays are for.
    pub signature: Option<String>,
    /// Empty if the arrays are in the order of the inputs.
    pub names: Vec<String>,
    pub arrays: Vec<Constant>,
}

/// Batches that can be asked for in any order, more than once and from any thread.
pub trait Batches: Send + Sync {
    fn count(&self) -> usize;

    fn get(&self, index: usize) -> Result<Batch>;
}

impl Batches for Vec<Batch> {
    fn count(&self) -> usize {
        self.len()
    }

    fn get(&self, index: usize) -> Result<Batch> {
        Ok(self[index].clone())
    }
}

impl<P: Into<PathBuf>> From<P> for Data {
    fn from(path: P) -> Self {
        Self::Path(path.into())
    }
}

impl fmt::Debug for Data {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Path(path) => path.fmt(f),
            Self::Rows(batch) => write!(f, "{} arrays", batch.arrays.len()),
            Self::Calls(batches) => write!(f, "{} batches", batches.count()),
        }
    }
}
