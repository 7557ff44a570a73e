//! A SavedModel's folder as the output: what may be replaced, and how.

use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

const GRAPHS: [&str; 2] = ["saved_model.pb", "saved_model.pbtxt"];
const OTHER_FILES: [&str; 2] = ["fingerprint.pb", "keras_metadata.pb"];

/// Fails unless replacing `folder` loses nothing but an earlier SavedModel.
pub(super) fn check_replaceable(folder: &Path) -> io::Result<()> {
    let refuse = |cause: String| Err(io::Error::other(cause));
    match folder.symlink_metadata() {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(()),
        Err(cause) => return Err(cause),
        Ok(found) if !found.is_dir() => return refuse("it is not a folder".into()),
        Ok(_) => (),
    }
    let entries = list(folder)?;
    if !entries.is_empty() && !GRAPHS.iter().any(|graph| folder.join(graph).is_file()) {
        return refuse("the folder is neither empty nor a SavedModel".into());
    }
    for entry in entries {
        let foreign = match name(&entry) {
            "assets" if entry.is_dir() => None,
            "variables" if entry.is_dir() => list(&entry)?
                .into_iter()
                .find(|file| !(file.is_file() && name(file).starts_with("variables."))),
            name if entry.is_file() && [GRAPHS, OTHER_FILES].concat().contains(&name) => None,
            _ => Some(entry.clone()),
        };
        if let Some(foreign) = foreign {
            let foreign = foreign.strip_prefix(folder).unwrap_or(&foreign).display();
            return refuse(format!("it holds `{foreign}`, which is no part of a SavedModel"));
        }
    }
    Ok(())
}

fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = folder.read_dir()?.map(|entry| Ok(entry?.path()));
    entries.collect::<io::Result<Vec<_>>>().map(|mut entries| {
        entries.sort();
        entries
    })
}

/// Puts `draft` in the place of `folder`, and deletes what was there.
pub(super) fn replace(folder: &Path, draft: TempDir) -> io::Result<()> {
    // A conversion can take long enough for someone to put a file there.
    check_replaceable(folder)?;
    if !folder.exists() {
        return std::fs::rename(&draft, folder).map(|()| drop(draft.keep()));
    }
    #[cfg(any(target_os = "linux", target_os = "macos"))]
    {
        use rustix::fs::{CWD, RenameFlags, renameat_with};
        if renameat_with(CWD, draft.path(), CWD, folder, RenameFlags::EXCHANGE).is_ok() {
            return Ok(());
        }
    }
    // Where folders cannot be swapped, the earlier one steps aside, and comes back on a failure.
    let aside = draft.path().with_extension("earlier");
    std::fs::rename(folder, &aside)?;
    match std::fs::rename(&draft, folder) {
        // Under the draft's name, it is deleted as that would have been.
        Ok(()) => std::fs::rename(&aside, &draft),
        Err(cause) => std::fs::rename(&aside, folder).and(Err(cause)),
    }
}
