//! Recognises a model by its contents, and reads it.

use std::path::{Path, PathBuf};

use litesmith_ir::{DEFAULT_SIGNATURE, Module, Storage, ensure, text};
use litesmith_keras as keras;
use litesmith_tensorflow as tensorflow;

use crate::{Diagnostic, Result, Selection};

const SAVED_MODEL_FILE: &str = "saved_model.pb";

/// The file that says what a model is: for a SavedModel's folder, the one with its graph.
fn main_file(model: &Path) -> Result<PathBuf> {
    if !model.is_dir() {
        return Ok(model.into());
    }
    let names = [SAVED_MODEL_FILE, "saved_model.pbtxt", keras::WEIGHTS_FILE];
    if let Some(file) = names.map(|name| model.join(name)).into_iter().find(|file| file.exists()) {
        return Ok(file);
    }

    let below = model.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let mut error = Diagnostic::unreadable(model, format!("the folder has no {SAVED_MODEL_FILE}"));
    if let Some(nested) = below.filter(|folder| folder.join(SAVED_MODEL_FILE).exists()).max() {
        error = error.help(format!("there is a SavedModel in {}", nested.display()));
    }
    Err(error)
}

pub fn read(model: &Path, selection: &Selection) -> Result<Module> {
    let path = main_file(model)?;
    let file = Storage::map(&path).map_err(|cause| Diagnostic::unreadable(&path, cause))?;
    if litesmith_tflite::recognises(&file) {
        return litesmith_tflite::read(&path, &file, selection);
    }
    if litesmith_onnx::recognises(&file) {
        return litesmith_onnx::read(&path, &file, selection);
    }
    if keras::looks_like_keras(&file) {
        return read_keras(model, &file, selection);
    }
    if tensorflow::recognises(&file) {
        return tensorflow::read(&path, &file, selection);
    }
    if text::looks_like_ir(&file) {
        return read_ir(&path, &file, selection);
    }
    let cause = if file.is_empty() {
        "the file is empty"
    } else {
        "it is not a model in a format that litesmith reads"
    };
    Err(Diagnostic::unreadable(&path, cause)
        .note("litesmith reads SavedModels, frozen graphs, Keras files and its own IR text"))
}

fn read_keras(model: &Path, file: &Storage, selection: &Selection) -> Result<Module> {
    selection.check_signatures("a Keras model", &[DEFAULT_SIGNATURE])?;
    ensure!(
        selection.inputs.is_empty() && selection.outputs.is_empty(),
        "a Keras file cannot be cut: save a `keras.Model` of the part that you want"
    );
    keras::read_keras(model, file, &selection.input_shapes)
}

fn read_ir(path: &Path, file: &[u8], selection: &Selection) -> Result<Module> {
    let Selection { tags, signatures, inputs, outputs, input_shapes, .. } = selection;
    let selects = [tags, signatures, inputs, outputs].iter().any(|names| !names.is_empty())
        || !input_shapes.0.is_empty();
    ensure!(
        !selects,
        "IR text is read as it stands: edit it to change its signatures, ends or shapes"
    );
    let text = std::str::from_utf8(file).map_err(|cause| Diagnostic::unreadable(path, cause))?;
    text::parse(text, &path.display().to_string())
}

/// The bytes of the files that make up a model.
pub(crate) fn size(model: &Path) -> u64 {
    let len = |path: &Path| path.metadata().map_or(0, |metadata| metadata.len());
    let path = main_file(model).unwrap_or_default();
    let variables = path
        .with_file_name("variables")
        .read_dir()
        .ok()
        .filter(|_| path.ends_with(SAVED_MODEL_FILE));
    len(&path)
        + variables.into_iter().flatten().flatten().map(|entry| len(&entry.path())).sum::<u64>()
}
