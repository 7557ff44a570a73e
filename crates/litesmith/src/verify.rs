//! Reads a written file back, and checks on the executor that it computes what it should.

use std::path::Path;

use litesmith_ir::{DEFAULT_SIGNATURE, Function, Module, error};

use crate::compare::{FLOAT_SQNR_DB, compare_modules};
use crate::{CompareOptions, Comparison, Fault, Options, Result, Selection, source};

const SAMPLES: usize = 4;

/// Returns how the file differs from `source`. A model that was rounded on purpose cannot equal
/// that, so it is held to the `quantized` module instead.
pub(crate) fn verify(
    written: &Path,
    source: &Module,
    quantized: Option<&Module>,
    options: &Options,
) -> Result<Vec<Comparison>> {
    let mut file =
        source::read(written, &Selection { allow_custom_ops: true, ..Selection::default() })?;
    // StableHLO's `main` has lost the name of the first signature, if there was no default one.
    let has_default =
        |function: &Function| function.signatures.iter().any(|name| name == DEFAULT_SIGNATURE);
    if !source.functions.iter().any(has_default) {
        let main = file.functions.iter_mut().filter(|function| has_default(function));
        main.for_each(|function| function.signatures = vec![source.functions[0].name().into()]);
    }
    let mut how = CompareOptions {
        data: options.calibration.clone(),
        images: options.images.clone(),
        samples: Some(SAMPLES),
        ..CompareOptions::default()
    };
    let compare = |expected, how: &CompareOptions| {
        compare_modules(expected, &file, how).map_err(|error| error.context("cannot verify"))
    };
    let reference = quantized.unwrap_or(source);
    let found = compare(reference, &how)?;
    let is_wrong = |comparison: &Comparison| {
        comparison.outputs.iter().any(|(_, error)| error.sqnr_db() < FLOAT_SQNR_DB)
    };
    let Some(index) = found.iter().position(is_wrong) else {
        return if quantized.is_some() { compare(source, &how) } else { Ok(found) };
    };
    (how.layers, how.min_sqnr) = (true, Some(FLOAT_SQNR_DB));
    let wrong = compare(reference, &how)?.swap_remove(index);
    let mut error =
        error!("the converted model does not compute what its source does").blame(Fault::Accuracy);
    for (output, deviation) in
        wrong.outputs.iter().filter(|(_, error)| error.sqnr_db() < FLOAT_SQNR_DB)
    {
        error = error.note(format!("output `{output}` of `{}`: {deviation}", wrong.signature));
    }
    if let Some(layer) = wrong.parting() {
        error = error.note(format!("the two part at `{}`", layer.name));
    }
    Err(error
        .help("unless the model magnifies rounding, this is a bug in litesmith; please report it"))
}
