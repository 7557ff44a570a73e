//! Replaces a file or a folder in one step, so that a failure or a kill leaves the earlier one whole.

mod c_source;
mod file;
mod folder;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use litesmith_ir::error;
use tempfile::TempDir;

pub(crate) use self::c_source::Header;
use self::file::DraftFile;
use crate::{Diagnostic, Fault, Result};

pub(crate) struct Output {
    /// With links resolved, so that a link's target is replaced, not the link.
    path: PathBuf,
}

const DRAFT_PREFIX: &str = ".litesmith-";

/// Is deleted when dropped, unless it replaces the output first.
pub(crate) enum Draft {
    File(DraftFile),
    Folder(TempDir),
}

impl Draft {
    pub fn path(&self) -> &Path {
        match self {
            Self::File(file) => file.path(),
            Self::Folder(folder) => folder.path(),
        }
    }
}

impl Output {
    /// Checks the destination before any work is done for it.
    pub fn new(path: &Path) -> Result<Self> {
        let output = Self::at(path)?;
        if output.path.exists() && !output.path.is_file() {
            return Err(output.failure("it is not a regular file"));
        }
        Ok(output)
    }

    /// Likewise for a SavedModel's folder, which must hold none of the files that are `read`.
    pub fn saved_model(path: &Path, read: &[PathBuf]) -> Result<Self> {
        let (output, help) = (Self::at(path)?, "choose a new or an empty folder");
        let mut read = read.iter().filter_map(|file| file.canonicalize().ok());
        if read.any(|file| file.starts_with(&output.path)) {
            return Err(output.failure("it holds the model that is being read").help(help));
        }
        folder::check_replaceable(&output.path)
            .map_err(|cause| output.failure(cause).help(help))?;
        Ok(output)
    }

    fn at(path: &Path) -> Result<Self> {
        let output = Self { path: path.canonicalize().unwrap_or_else(|_| path.into()) };
        if !output.folder().is_dir() {
            return Err(output.failure("its folder does not exist"));
        }
        Ok(output)
    }

    /// Whether this is the file `other`, or is inside that folder. Neither needs to exist.
    pub fn lies_in(&self, other: &Path) -> bool {
        let resolved = |path: &Path| {
            let own = Self::at(path).ok()?;
            Some(own.folder().canonicalize().ok()?.join(own.path.file_name()?))
        };
        resolved(&self.path).zip(resolved(other)).is_some_and(|(own, other)| own.starts_with(other))
    }

    /// `fill` writes exactly `len` bytes.
    pub fn write(&self, len: u64, fill: impl FnOnce(&File) -> io::Result<()>) -> Result<()> {
        self.replace_with(self.draft(len, fill)?)
    }

    /// `fill` writes at least `len` bytes.
    pub fn draft(&self, len: u64, fill: impl FnOnce(&File) -> io::Result<()>) -> Result<Draft> {
        let draft = || {
            let file = DraftFile::new(self.folder(), len)?;
            if let Ok(earlier) = self.path.metadata() {
                file.as_file().set_permissions(earlier.permissions())?;
            }
            fill(file.as_file()).map(|()| Draft::File(file))
        };
        draft().map_err(|cause| self.failure(cause))
    }

    /// `fill` is given an empty folder.
    pub fn draft_folder(&self, fill: impl FnOnce(&Path) -> io::Result<()>) -> Result<Draft> {
        let draft = || {
            let folder = tempfile::Builder::new().prefix(DRAFT_PREFIX).tempdir_in(self.folder())?;
            if let Ok(earlier) = self.path.metadata() {
                std::fs::set_permissions(&folder, earlier.permissions())?;
            }
            fill(folder.path()).map(|()| Draft::Folder(folder))
        };
        draft().map_err(|cause| self.failure(cause))
    }

    pub fn replace_with(&self, draft: Draft) -> Result<()> {
        match draft {
            Draft::File(file) => file.replace(&self.path, self.folder()),
            Draft::Folder(folder) => folder::replace(&self.path, folder),
        }
        .map_err(|cause| self.failure(cause))
    }

    fn folder(&self) -> &Path {
        self.path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }

    fn failure(&self, cause: impl std::fmt::Display) -> Diagnostic {
        error!("cannot write {}: {cause}", self.path.display()).blame(Fault::Output)
    }
}
