//! Replaces a file or a folder in one step, so that a failure or a kill leaves the earlier one whole.

mod c_source;
mod folder;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use litesmith_ir::error;
use tempfile::{NamedTempFile, TempDir};

pub(crate) use self::c_source::Header;
use crate::{Diagnostic, Fault, Result};

pub(crate) struct Output {
    /// With links resolved, so that a link's target is replaced, not the link.
    path: PathBuf,
}

const DRAFT_PREFIX: &str = ".litesmith-";

/// Is deleted when dropped, unless it replaces the output first.
pub(crate) enum Draft {
    File(NamedTempFile),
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
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables, reason = "no space is reserved"))]
    pub fn draft(&self, len: u64, fill: impl FnOnce(&File) -> io::Result<()>) -> Result<Draft> {
        let file = self.temporary().map_err(|cause| self.failure(cause))?;
        // With its space reserved, the file is written faster, and renaming it does not wait for
        // the disk. Where that fails, the writes themselves will say why.
        #[cfg(target_os = "linux")]
        let _ = rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, len);
        fill(file.as_file()).map(|()| Draft::File(file)).map_err(|cause| self.failure(cause))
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
            Draft::File(file) => file.persist(&self.path).map(drop).map_err(|cause| cause.error),
            Draft::Folder(folder) => folder::replace(&self.path, folder),
        }
        .map_err(|cause| self.failure(cause))
    }

    /// A file beside the destination, with the permissions that writing it in place would give.
    fn temporary(&self) -> io::Result<NamedTempFile> {
        let create = |path: &Path| File::options().write(true).create_new(true).open(path);
        let file = tempfile::Builder::new().prefix(DRAFT_PREFIX).make_in(self.folder(), create)?;
        if let Ok(earlier) = self.path.metadata() {
            file.as_file().set_permissions(earlier.permissions())?;
        }
        Ok(file)
    }

    fn folder(&self) -> &Path {
        self.path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }

    fn failure(&self, cause: impl std::fmt::Display) -> Diagnostic {
        error!("cannot write {}: {cause}", self.path.display()).blame(Fault::Output)
    }
}
