//! Files of labels, and the outputs that they belong to.

use std::path::{Path, PathBuf};

use litesmith_ir::{Dim, Function, Type, ensure, error};

use crate::{Diagnostic, Result};

/// Parses `FILE` or `OUTPUT=FILE`. The path of a file that exists may have a `=` in it.
pub fn parse_labels(text: &str) -> Result<(Option<String>, PathBuf)> {
    Ok(match text.split_once('=').filter(|_| !Path::new(text).exists()) {
        Some((output, file)) => (Some(output.into()), file.into()),
        None => (None, text.into()),
    })
}

/// A label for each line. Apps split the text at line feeds alone, and would show anything else.
fn read(path: &Path) -> Result<Vec<String>> {
    let bytes = std::fs::read(path).map_err(|cause| Diagnostic::unreadable(path, cause))?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed || text.contains('\0') {
        return Err(Diagnostic::unreadable(path, "it is not UTF-8 text")
            .help("save it as UTF-8, with a label on each line"));
    }
    let text = text.trim_end().replace("\r\n", "\n");
    ensure!(!text.is_empty(), "{} has no labels", path.display());
    Ok(text.split(['\n', '\r']).map(|line| line.trim().into()).collect())
}

/// Reads each file, and finds the position of the output that it names the last axis of.
pub(super) fn match_outputs(
    main: &Function,
    files: &[(Option<String>, PathBuf)],
) -> Result<Vec<(usize, Vec<String>)>> {
    let mut matched: Vec<(usize, Vec<String>)> = Vec::new();
    for (wanted, path) in files {
        let labels = read(path)?;
        let output = output_for(main, wanted.as_deref(), path, &labels)?;
        if matched.iter().any(|(taken, _)| *taken == output) {
            return Err(error!("output `{}` is given labels twice", main.output_names[output]));
        }
        matched.push((output, labels));
    }
    matched.sort();
    Ok(matched)
}

fn output_for(
    main: &Function,
    wanted: Option<&str>,
    path: &Path,
    labels: &[String],
) -> Result<usize> {
    let mut outputs: Vec<(usize, (&str, &Type))> = main.outputs().enumerate().collect();
    outputs.retain(|(_, (name, _))| wanted.is_none_or(|wanted| wanted == *name));
    if let Some(wanted) = wanted.filter(|_| outputs.is_empty()) {
        return Err(error!("there is no output `{wanted}` to give labels").note(format!(
            "the outputs of `{}` are: {}",
            main.name(),
            main.output_names.join(", ")
        )));
    }
    let (count, file) = (labels.len(), path.display());
    let is_count = |size: Option<&Dim>| size.and_then(Dim::size) == Some(count);
    let fitting = outputs.iter().filter(|(_, (_, ty))| is_count(ty.shape.last()));
    match Vec::from_iter(fitting)[..] {
        [&(output, _)] => Ok(output),
        [(_, (first, _)), (_, (second, _)), ..] => {
            Err(error!("the {count} labels in {file} fit both `{first}` and `{second}`")
                .help(format!("say which, as in `--labels {first}={file}`")))
        }
        [] => {
            let mut error =
                error!("{file} has {count} labels, and no output's last axis has as many");
            for (_, (name, ty)) in &outputs {
                let is_channels_first = ty.rank() == 4 && is_count(ty.shape.get(1));
                error = error
                    .note(format!("output `{name}` is {ty}"))
                    .help_if(is_channels_first, "add `--channels-last`");
            }
            if let Some(line) = labels.iter().position(String::is_empty) {
                error = error.note(format!("line {} is empty, and counts as a label", line + 1));
            }
            Err(error.help("give one line for each class, in the model's order"))
        }
    }
}
