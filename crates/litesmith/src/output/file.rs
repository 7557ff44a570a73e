//! A file that is being written beside its destination.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::DRAFT_PREFIX;

pub(crate) enum DraftFile {
    /// It has no name in its folder, so not even a kill leaves it behind. The path leads to it.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux has these"))]
    Nameless(File, PathBuf),
    Named(NamedTempFile),
}

fn named_by<T>(
    folder: &Path,
    make: impl FnMut(&Path) -> io::Result<T>,
) -> io::Result<NamedTempFile<T>> {
    tempfile::Builder::new().prefix(DRAFT_PREFIX).make_in(folder, make)
}

impl DraftFile {
    /// It has the permissions that writing a new file in place would give, and room for `len` bytes.
    pub fn new(folder: &Path, len: u64) -> io::Result<Self> {
        let create = |path: &Path| File::options().write(true).create_new(true).open(path);
        let draft = match system::nameless(folder) {
            Some(nameless) => nameless,
            None => Self::Named(named_by(folder, create)?),
        };
        system::reserve(draft.as_file(), len);
        Ok(draft)
    }

    pub fn as_file(&self) -> &File {
        match self {
            Self::Nameless(file, _) => file,
            Self::Named(file) => file.as_file(),
        }
    }

    pub fn path(&self) -> &Path {
        match self {
            Self::Nameless(_, path) => path,
            Self::Named(file) => file.path(),
        }
    }

    /// `destination` lies in `folder`.
    pub fn replace(self, destination: &Path, folder: &Path) -> io::Result<()> {
        let name = match self {
            // A link cannot take the place of another file, as a renaming can.
            Self::Nameless(_file, path) => {
                named_by(folder, |name| system::link(&path, name))?.into_temp_path()
            }
            Self::Named(file) => file.into_temp_path(),
        };
        name.persist(destination).map_err(|failure| failure.error)
    }
}

#[cfg(target_os = "linux")]
mod system {
    use std::os::fd::AsRawFd;

    use rustix::fs::{AtFlags, CWD, FallocateFlags, Mode, OFlags};

    use super::*;

    /// Some file systems have no such files, and some containers have no `/proc`.
    pub fn nameless(folder: &Path) -> Option<DraftFile> {
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = rustix::fs::open(folder, flags, Mode::from(0o666)).ok()?;
        let path = PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
        path.exists().then(|| DraftFile::Nameless(file.into(), path))
    }

    pub fn link(nameless: &Path, name: &Path) -> io::Result<()> {
        Ok(rustix::fs::linkat(CWD, nameless, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }

    /// With its space reserved, the file is written faster, and renaming it does not wait for the
    /// disk. Where that fails, the writes themselves will say why.
    pub fn reserve(file: &File, len: u64) {
        let _ = rustix::fs::fallocate(file, FallocateFlags::empty(), 0, len);
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use super::*;

    pub fn nameless(_: &Path) -> Option<DraftFile> {
        None
    }

    pub fn link(nameless: &Path, name: &Path) -> io::Result<()> {
        std::fs::hard_link(nameless, name)
    }

    pub fn reserve(_: &File, _: u64) {}
}
