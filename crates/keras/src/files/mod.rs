//! The files that hold a model: a configuration in JSON, and weights in HDF5.

mod archive;
mod hdf5;
mod legacy;
mod slots;

use std::path::Path;

pub use archive::{VOCABULARY, WEIGHTS_FILE};
use litesmith_ir::{Constant, Result, Storage, bail};

use crate::json::Json;
use crate::layer::{Generation, Layer};

const ZIP_MAGIC: &[u8] = b"PK\x03\x04";
const HDF5_MAGIC: &[u8] = b"\x89HDF\r\n\x1a\n";

/// Compressed data may grow by this factor. Weights hardly shrink, but zeros do.
const MOST_EXPANSION: usize = 256;

/// How many bytes may be made from a file of `size`.
fn allowance(size: usize) -> usize {
    size.saturating_mul(MOST_EXPANSION).max(64 << 20)
}

pub fn looks_like_keras(file: &[u8]) -> bool {
    file.starts_with(ZIP_MAGIC) || file.starts_with(HDF5_MAGIC)
}

pub struct Saved {
    pub config: Json,
    pub generation: Generation,
    arrays: hdf5::Arrays,
    /// Absent for an `.h5` file.
    archive: Option<archive::Archive>,
}

/// Each layer's own weights with their names, by the layer's id.
pub type Weights = Vec<Vec<(String, Constant)>>;

pub fn open(model: &Path, file: &Storage) -> Result<Saved> {
    if model.is_dir() || file.starts_with(ZIP_MAGIC) {
        archive::open(model, file)
    } else {
        legacy::open(file)
    }
}

impl Saved {
    pub fn weights_of(&self, root: &Layer) -> Result<Weights> {
        let mut weights = vec![Vec::new(); root.descendants().len()];
        match &self.archive {
            Some(archive) => archive.bind(self, root, &mut weights)?,
            None => legacy::bind(self, root, &mut weights)?,
        }
        Ok(weights)
    }
}

fn generation(version: Option<&str>) -> Result<Generation> {
    let Some(version) = version else { bail!("it does not say which version of Keras wrote it") };
    let mut numbers = version.split('.').map(|number| number.parse().ok());
    match (numbers.next().flatten(), numbers.next().flatten()) {
        (Some(2), _) => Ok(Generation::Keras2),
        (Some(3), Some(minor)) => Ok(Generation::Keras3 { minor }),
        _ => bail!("it is from Keras {version}, not from Keras 2 or 3"),
    }
}
