//! Replaces a file in one step, so that a failure or a kill leaves the earlier one whole.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use litesmith_ir::error;
use tempfile::NamedTempFile;

use crate::{Diagnostic, Result};

pub(crate) struct Output {
    /// With links resolved, so that a link's target is replaced, not the link.
    path: PathBuf,
}

impl Output {
    /// Checks the destination before any work is done for it.
    pub fn new(path: &Path) -> Result<Self> {
        let output = Self { path: path.canonicalize().unwrap_or_else(|_| path.into()) };
        if output.path.exists() && !output.path.is_file() {
            return Err(output.failure("it is not a regular file"));
        }
        if !output.folder().is_dir() {
            return Err(output.failure("its folder does not exist"));
        }
        Ok(output)
    }

    /// `fill` writes exactly `len` bytes.
    pub fn write(&self, len: u64, fill: impl FnOnce(&File) -> io::Result<()>) -> Result<()> {
        self.replace_with(self.draft(len, fill)?)
    }

    /// A file that is deleted when dropped, unless it replaces the output first.
    pub fn draft(
        &self,
        len: u64,
        fill: impl FnOnce(&File) -> io::Result<()>,
    ) -> Result<NamedTempFile> {
        let file = self.temporary().map_err(|cause| self.failure(cause))?;
        // With its space reserved, the file is written faster, and renaming it does not wait for
        // the disk. Where that fails, the writes themselves will say why.
        #[cfg(target_os = "linux")]
        let _ = rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, len);
        fill(file.as_file()).map(|()| file).map_err(|cause| self.failure(cause))
    }

    pub fn replace_with(&self, draft: NamedTempFile) -> Result<()> {
        draft.persist(&self.path).map(drop).map_err(|cause| self.failure(cause.error))
    }

    /// A file beside the destination, with the permissions that writing it in place would give.
    fn temporary(&self) -> io::Result<NamedTempFile> {
        let create = |path: &Path| File::options().write(true).create_new(true).open(path);
        let file = tempfile::Builder::new().prefix(".litesmith-").make_in(self.folder(), create)?;
        if let Ok(earlier) = self.path.metadata() {
            file.as_file().set_permissions(earlier.permissions())?;
        }
        Ok(file)
    }

    fn folder(&self) -> &Path {
        self.path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }

    fn failure(&self, cause: impl std::fmt::Display) -> Diagnostic {
        error!("cannot write {}: {cause}", self.path.display())
    }
}
