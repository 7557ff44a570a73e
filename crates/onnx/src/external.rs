//! The files that hold a model's weights.

use std::path::{Component, Path, PathBuf};

use litesmith_ir::{Diagnostic, Result, Storage, ensure, error};
use rustc_hash::FxHashMap;

use crate::proto::Entry;

pub struct Files<'a> {
    path: &'a Path,
    pub model: &'a Storage,
    mapped: FxHashMap<String, Result<Storage>>,
}

impl<'a> Files<'a> {
    pub fn new(path: &'a Path, model: &'a Storage) -> Self {
        Self { path, model, mapped: FxHashMap::default() }
    }

    /// The `len` bytes that a tensor's entries point to.
    pub fn external(&mut self, entries: &[Entry], len: usize) -> Result<Storage> {
        let entry = |key: &str| entries.iter().rfind(|entry| entry.key == key).map(|e| &e.value);
        let number = |key: &str, default: usize| match entry(key) {
            Some(text) => text.parse().map_err(|_| error!("its {key} `{text}` is not a size")),
            None => Ok(default),
        };
        let location = entry("location").ok_or_else(|| error!("it names no data file"))?;
        let (offset, stated) = (number("offset", 0)?, number("length", len)?);
        ensure!(stated == len, "it has {stated} bytes in {location}, but its shape needs {len}");
        let file = self.mapped.entry(location.clone()).or_insert_with(|| map(self.path, location));
        let (file, end) = (file.clone()?, offset.saturating_add(len));
        file.part(offset..end).ok_or_else(|| {
            error!("the data file {location} is cut short at {} bytes", file.len())
                .note(format!("a tensor reaches to byte {end}"))
                .help("copy or download the file again")
        })
    }
}

/// A model must not be able to make us copy some other file into the output. Its data lies in its
/// folder, or, if the model is itself a link as in a download cache, in the folder of its target.
fn map(model: &Path, location: &str) -> Result<Storage> {
    let outside = || {
        error!("the data file {location} is outside the model's folder")
            .help("keep a model's data beside it, as files or as links to where the model's goes")
    };
    let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    if !Path::new(location).components().all(descends) {
        return Err(outside());
    }
    let path = model.with_file_name(location);
    let unreadable = |cause| {
        Diagnostic::unreadable(&path, cause)
            .help("the model's weights are in that file: keep the two together")
    };
    let target = path.canonicalize().map_err(unreadable)?;
    let folders: [Option<PathBuf>; 2] = [
        model.with_file_name(".").canonicalize().ok(),
        model.canonicalize().ok().and_then(|real| Some(real.parent()?.into())),
    ];
    if !folders.iter().flatten().any(|folder| target.starts_with(folder)) {
        return Err(outside());
    }
    // Opening a pipe would wait for ever.
    ensure!(target.is_file(), "the data file {location} is not a regular file");
    Storage::map(&target).map_err(unreadable)
}
