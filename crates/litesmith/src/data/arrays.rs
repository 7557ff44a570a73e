//! `.npy` and `.npz` files. Arrays stay in mapped files, so that memory does not grow with them.

use std::io::{self, Cursor};
use std::path::{Path, PathBuf};

use crc_fast::CrcAlgorithm;
use litesmith_ir::{Constant, Storage};
use zip::{CompressionMethod, ZipArchive};

use super::npy::array;
use crate::{Diagnostic, Result};

pub(crate) struct Arrays {
    pub path: PathBuf,
    /// An array that cannot be read is an error only if an input needs it.
    pub named: Vec<(String, io::Result<Constant>)>,
}

impl Arrays {
    pub fn open(path: &Path) -> Result<Self> {
        let read = |file: Storage| match &file[..] {
            [b'P', b'K', ..] => archive(&file),
            [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => {
                Ok(vec![(String::new(), Ok(array(&file)?))])
            }
            [] => Err(io::Error::other("the file is empty")),
            _ => Err(io::Error::other("it is neither an .npz nor an .npy file")),
        };
        let named = Storage::map(path)
            .and_then(read)
            .map_err(|cause| Diagnostic::unreadable(path, cause))?;
        Ok(Self { path: path.into(), named })
    }
}

fn archive(file: &Storage) -> io::Result<Vec<(String, io::Result<Constant>)>> {
    let damaged = || io::Error::other("it is damaged or cut short");
    let mut archive = ZipArchive::new(Cursor::new(&file[..])).map_err(|_| damaged())?;
    let mut named = Vec::new();
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index)?;
        let name = String::from_utf8_lossy(entry.name_raw()).into_owned();
        let Some(name) = name.strip_suffix(".npy") else { continue };
        let bytes = match (entry.compression(), entry.data_start()) {
            (CompressionMethod::Stored, Some(start)) => {
                let bytes = file.part(start as usize..start.saturating_add(entry.size()) as usize);
                bytes
                    .filter(|bytes| bytes.checksum(CrcAlgorithm::Crc32IsoHdlc) == entry.crc32())
                    .ok_or_else(damaged)?
            }
            _ => {
                let mut unpacked = tempfile::tempfile()?;
                io::copy(&mut entry, &mut unpacked)?;
                Storage::map_open(&unpacked)?
            }
        };
        named.push((name.into(), array(&bytes)));
    }
    Ok(named)
}
