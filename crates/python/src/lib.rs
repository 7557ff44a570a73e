//! `litesmith._native`. The Python side turns keywords into the command's flags, so options have one
//! definition, and hands arrays over beside them.

mod calls;
mod samples;
mod supervise;

use litesmith::Diagnostic;
use pyo3::prelude::*;

pyo3::create_exception!(litesmith._native, Refusal, pyo3::exceptions::PyException);

/// Its arguments are the fault's name and the message.
fn refusal(error: Diagnostic) -> PyErr {
    Refusal::new_err((error.fault().map(|fault| fault.name()), error.to_string()))
}

#[pymodule]
mod _native {
    use std::ffi::OsString;

    use litesmith::{Fault, Statistics};
    use pyo3::prelude::*;
    use pyo3::types::{PyByteArray, PyDict};

    #[pymodule_export]
    use super::Refusal;
    use crate::calls::Outcome;
    #[pymodule_export]
    use crate::samples::Samples;
    use crate::{calls, refusal, supervise};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pyfunction]
    fn main(py: Python, words: Vec<OsString>) -> u8 {
        py.detach(|| litesmith_cli::main(words))
    }

    /// Returns the result as text, as JSON, and the arrays in it by name.
    #[pyfunction]
    fn call<'py>(
        words: Vec<OsString>,
        samples: Option<&Samples>,
        watcher: &Bound<'py, PyAny>,
    ) -> PyResult<(String, String, Bound<'py, PyDict>)> {
        let (py, data) = (watcher.py(), samples.map(Samples::data));
        let Outcome { text, json, arrays } =
            supervise::supervise(watcher, |listener| calls::call(words, data, listener))?;
        let by_name = PyDict::new(py);
        for (name, tensor) in &arrays {
            let (element, bytes) = litesmith::to_numpy(tensor);
            by_name.set_item(name, (element, tensor.shape(), PyByteArray::new(py, &bytes)))?;
        }
        Ok((text, json, by_name))
    }

    #[pyfunction]
    fn merge_statistics(py: Python, first: &str, second: &str) -> PyResult<String> {
        let merged = py.detach(|| {
            let mut merged = Statistics::from_json(first.as_bytes())?;
            merged.merge(Statistics::from_json(second.as_bytes())?).map(|()| merged.to_json())
        });
        Fault::Data.of(merged).map_err(refusal)
    }
}
