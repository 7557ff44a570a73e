//! The files that follow a model, as a zip archive whose offsets count from the model's start.

use std::io::{self, Cursor, Read, Seek, SeekFrom, Write};

use litesmith_ir::{Attachment, Constant};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

/// Bounds what a small archive can expand to.
const MOST_EXPANDED: u64 = 256 << 20;

/// Whether the bytes end as an archive does: with a record and the comment that it announces.
fn ends_in_archive(file: &[u8]) -> bool {
    const RECORD: usize = 22;
    let records = file.windows(RECORD).rev().take(1 << 16);
    records.zip(0..=u16::MAX).any(|(record, comment)| {
        record.starts_with(b"PK\x05\x06") && record.ends_with(&comment.to_le_bytes())
    })
}

pub fn read(file: &[u8]) -> io::Result<Vec<Attachment>> {
    if !ends_in_archive(file) {
        return Ok(Vec::new());
    }
    let (mut archive, mut files) = (ZipArchive::new(Cursor::new(file))?, Vec::new());
    let mut room = MOST_EXPANDED + file.len() as u64;
    for index in 0..archive.len() {
        let (mut entry, mut bytes) = (archive.by_index(index)?, Vec::new());
        room -= entry.by_ref().take(room).read_to_end(&mut bytes)? as u64;
        if room == 0 {
            return Err(io::Error::other("they expand to too many bytes"));
        }
        let name = String::from_utf8_lossy(entry.name_raw()).into();
        files.push(Attachment { name, bytes: Constant::new(&[bytes.len()], &bytes) });
    }
    Ok(files)
}

/// The archive for a model of `start` bytes. Nothing is compressed, as applications map the files.
pub fn write(files: &[Attachment], start: u64) -> io::Result<Vec<u8>> {
    if files.is_empty() {
        return Ok(Vec::new());
    }
    let mut archive = ZipWriter::new(Tail { start, bytes: Cursor::default() });
    let stored = SimpleFileOptions::DEFAULT.compression_method(CompressionMethod::Stored);
    for Attachment { name, bytes } in files {
        archive.start_file(name, stored)?;
        archive.write_all(bytes.to_tensor().bytes())?;
    }
    Ok(archive.finish()?.bytes.into_inner())
}

/// The part of a file from `start` on.
struct Tail {
    start: u64,
    bytes: Cursor<Vec<u8>>,
}

impl Write for Tail {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for Tail {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let to = if let SeekFrom::Start(at) = to { SeekFrom::Start(at - self.start) } else { to };
        Ok(self.bytes.seek(to)? + self.start)
    }
}
