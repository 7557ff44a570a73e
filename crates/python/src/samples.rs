//! NumPy's arrays as the library's data.

use std::path::PathBuf;
use std::sync::Arc;

use litesmith::ir::{Storage, error};
use litesmith::{Batch, Data, Fault, Spool};
use pyo3::prelude::*;
use pyo3_bytes::PyBytes;

use crate::refusal;

#[pyclass(frozen)]
pub struct Samples(Data);

/// Its `dtype.str`, its shape, and a view of its bytes.
type Array = (String, Vec<usize>, PyBytes);

/// The arrays are borrowed, not copied.
fn batch(parts: &Bound<PyAny>) -> PyResult<Batch> {
    let (signature, names, arrays): (_, _, Vec<Array>) = parts.extract()?;
    let array = |(element, shape, bytes): Array| {
        litesmith::from_numpy(&element, &shape, Storage::owned(bytes))
            .map_err(|cause| refusal(error!("cannot use an array: {cause}").blame(Fault::Data)))
    };
    Ok(Batch { signature, names, arrays: arrays.into_iter().map(array).collect::<PyResult<_>>()? })
}

impl Samples {
    pub fn data(&self) -> Data {
        self.0.clone()
    }
}

#[pymethods]
impl Samples {
    #[staticmethod]
    fn path(path: PathBuf) -> Self {
        Self(Data::Path(path))
    }

    #[staticmethod]
    fn rows(parts: &Bound<PyAny>) -> PyResult<Self> {
        Ok(Self(Data::Rows(batch(parts)?)))
    }

    #[staticmethod]
    fn calls(batches: Vec<Bound<PyAny>>) -> PyResult<Self> {
        let batches: Vec<Batch> = batches.iter().map(batch).collect::<PyResult<_>>()?;
        Ok(Self(Data::Calls(Arc::new(batches))))
    }

    /// A stream may be long, and may fill one array again and again, so it is copied to a file.
    #[staticmethod]
    fn stream(batches: &Bound<PyAny>) -> PyResult<Self> {
        let mut spool = Spool::new().map_err(refusal)?;
        for parts in batches.try_iter()? {
            let batch = batch(&parts?)?;
            batches.py().detach(|| spool.push(batch)).map_err(refusal)?;
        }
        Ok(Self(Data::Calls(Arc::new(spool))))
    }
}
