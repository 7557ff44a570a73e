//! Keeps batches that come only once in a temporary file, so that memory does not grow with them.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;

use litesmith_ir::{Constant, DType, Storage, error};
use litesmith_kernels::Pool;

use super::{Batch, Batches};
use crate::{Diagnostic, Fault, Result};

/// Collects the batches of a stream, for [`Data::Calls`](super::Data::Calls).
pub struct Spool {
    file: File,
    len: usize,
    /// Each batch without its arrays, and those.
    batches: Vec<(Batch, Vec<Kept>)>,
}

enum Kept {
    Numbers(DType, Vec<usize>, Range<usize>),
    Strings(Box<Constant>),
}

fn failure(cause: io::Error) -> Diagnostic {
    error!("cannot keep the samples in a temporary file: {cause}").blame(Fault::Output)
}

impl Spool {
    pub fn new() -> Result<Self> {
        Ok(Self { file: tempfile::tempfile().map_err(failure)?, len: 0, batches: Vec::new() })
    }

    /// Copies the arrays, so the caller may use their memory again.
    pub fn push(&mut self, mut batch: Batch) -> Result<()> {
        let arrays = batch.arrays.drain(..).map(|array| self.keep(array));
        let arrays = arrays.collect::<io::Result<_>>().map_err(failure)?;
        self.batches.push((batch, arrays));
        Ok(())
    }

    fn keep(&mut self, array: Constant) -> io::Result<Kept> {
        if array.dtype() == DType::Str {
            return Ok(Kept::Strings(array.into()));
        }
        for tile in array.tiles() {
            array.with_bytes(tile, &mut Pool::default(), |bytes| self.file.write_all(bytes))?;
        }
        let place = self.len..self.len + array.byte_len();
        self.len = place.end;
        Ok(Kept::Numbers(array.dtype(), array.shape().to_vec(), place))
    }
}

impl Batches for Spool {
    fn count(&self) -> usize {
        self.batches.len()
    }

    fn get(&self, index: usize) -> Result<Batch> {
        // A mapping of its own takes the batch's pages with it when it is dropped.
        let file = Storage::map_open(&self.file).map_err(failure)?;
        let (batch, arrays) = &self.batches[index];
        let array = |kept: &Kept| match kept {
            Kept::Strings(array) => Some(Constant::clone(array)),
            Kept::Numbers(dtype, shape, place) => {
                Constant::from_storage(*dtype, shape, file.part(place.clone())?)
            }
        };
        let arrays = arrays.iter().map(array).collect::<Option<_>>();
        let arrays = arrays.ok_or_else(|| failure(io::ErrorKind::UnexpectedEof.into()))?;
        Ok(Batch { arrays, ..batch.clone() })
    }
}
