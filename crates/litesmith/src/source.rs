//! Recognises a model by its contents, and reads it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use litesmith_ir::define::Definitions;
use litesmith_ir::{DEFAULT_SIGNATURE, Module, Storage, ensure, text};
use litesmith_keras as keras;
use litesmith_tensorflow as tensorflow;

use crate::define::with_definitions;
use crate::{Diagnostic, Fault, Result, Selection};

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

litesmith_ir::choices! {
    Source { Tflite "tflite", Stablehlo "stablehlo", Onnx "onnx", Keras "keras", TensorFlow "tensorflow", Ir "ir" }
}

pub fn read(model: &Path, selection: &Selection) -> Result<Module> {
    open(model, selection).map(|(_, module)| module)
}

pub(crate) fn open(model: &Path, selection: &Selection) -> Result<(Source, Module)> {
    Fault::Model.of(with_definitions(selection, |known| open_named(model, selection, known)))
}

/// A definition counts as used if either model uses it. New names are for the first model.
pub(crate) fn read_both(
    models: [&Path; 2],
    selection: &Selection,
) -> Result<[(Source, Module); 2]> {
    let unnamed = Selection { input_names: vec![], output_names: vec![], ..selection.clone() };
    Fault::Model.of(with_definitions(selection, |known| {
        Ok([open_named(models[0], selection, known)?, open_with(models[1], &unnamed, known)?])
    }))
}

/// The reader of StableHLO names the inputs itself, as `--input-shape` goes by those names.
fn open_named(
    model: &Path,
    selection: &Selection,
    definitions: &Definitions,
) -> Result<(Source, Module)> {
    let (source, mut module) = open_with(model, selection, definitions)?;
    let Selection { input_names, output_names, .. } = selection;
    ensure!(
        input_names.is_empty() || source == Source::Stablehlo,
        "only StableHLO's inputs can be given names"
    );
    for function in &mut module.functions {
        let edges = [
            ("inputs", &mut function.input_names, input_names),
            ("outputs", &mut function.output_names, output_names),
        ];
        for (kind, own, names) in edges.into_iter().filter(|(.., names)| !names.is_empty()) {
            let (count, distinct) = (own.len(), HashSet::<&String>::from_iter(names).len());
            ensure!(
                [distinct, names.len()] == [count; 2],
                "the model has {count} {kind}, and each needs a name of its own"
            );
            own.clone_from(names);
        }
    }
    Ok((source, module))
}

fn open_with(
    model: &Path,
    selection: &Selection,
    definitions: &Definitions,
) -> Result<(Source, Module)> {
    let path = main_file(model)?;
    let file = Storage::map(&path).map_err(|cause| Diagnostic::unreadable(&path, cause))?;
    if litesmith_tflite::recognises(&file) {
        return Ok((Source::Tflite, litesmith_tflite::read(&path, &file, selection, definitions)?));
    }
    if litesmith_stablehlo::recognises(&file) {
        let module = litesmith_stablehlo::read(&path, &file, selection, definitions)
            .map_err(|error| noting_a_cut(error, &file))?;
        return Ok((Source::Stablehlo, module));
    }
    if litesmith_onnx::recognises(&file) {
        return Ok((Source::Onnx, litesmith_onnx::read(&path, &file, selection, definitions)?));
    }
    if keras::looks_like_keras(&file) {
        return Ok((Source::Keras, read_keras(model, &file, selection)?));
    }
    if tensorflow::recognises(&file) {
        return Ok((Source::TensorFlow, tensorflow::read(&path, &file, selection, definitions)?));
    }
    if text::looks_like_ir(&file) {
        return Ok((Source::Ir, read_ir(&path, &file, selection)?));
    }
    let cause = if file.is_empty() {
        "the file is empty"
    } else {
        "it is not a model in a format that litesmith reads"
    };
    Err(Diagnostic::unreadable(&path, cause)
        .note("litesmith reads SavedModels, frozen graphs, Keras, StableHLO, ONNX and .tflite files, and its own IR text"))
}

/// A parser of text can only say what it missed.
fn noting_a_cut(error: Diagnostic, file: &[u8]) -> Diagnostic {
    let is_text = std::str::from_utf8(file).is_ok();
    match is_text && !matches!(file.last(), Some(b'\n' | b'}' | b')')) {
        true => error.note("the file ends in the middle of a line, so it may be cut short"),
        false => error,
    }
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
    let Selection { signatures, inputs, outputs, input_shapes, .. } = selection;
    let selects =
        [inputs, outputs].iter().any(|names| !names.is_empty()) || !input_shapes.0.is_empty();
    ensure!(!selects, "IR text is read as it stands: edit it to change its ends or shapes");
    let text = std::str::from_utf8(file).map_err(|cause| Diagnostic::unreadable(path, cause))?;
    let mut module = text::parse(text, &path.display().to_string())
        .map_err(|error| noting_a_cut(error, file))?;
    let known = module.functions.iter().flat_map(|function| &function.signatures);
    selection.check_signatures("IR text", &Vec::from_iter(known.map(String::as_str)))?;
    module.functions.retain_mut(|function| {
        function.signatures.retain(|name| signatures.is_empty() || signatures.contains(name));
        !function.signatures.is_empty()
    });
    Ok(module)
}

/// The files that make up a model: for a SavedModel, its variables too.
pub(crate) fn files(model: &Path) -> Vec<PathBuf> {
    let path = main_file(model).unwrap_or_default();
    let is_saved_model = path.file_stem() == Path::new(SAVED_MODEL_FILE).file_stem();
    let variables = path.with_file_name("variables").read_dir().ok().filter(|_| is_saved_model);
    let mut files: Vec<PathBuf> =
        variables.into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    files.retain(|file| {
        file.is_file()
            && file
                .file_name()
                .is_some_and(|name| name.as_encoded_bytes().starts_with(b"variables."))
    });
    files.push(path);
    files
}

pub(crate) fn size(model: &Path) -> u64 {
    files(model).iter().map(|file| file.metadata().map_or(0, |metadata| metadata.len())).sum()
}

/// Tells one model from another, wherever it lies.
pub(crate) fn checksum(model: &Path, selection: &Selection) -> Result<u32> {
    files(model).iter().chain(&selection.definitions).try_fold(0u32, |sum, file| {
        let bytes = Storage::map(file).map_err(|cause| Diagnostic::unreadable(file, cause))?;
        Ok(sum.wrapping_add(bytes.checksum(crc_fast::CrcAlgorithm::Crc32IsoHdlc)))
    })
}
