//! Shared, read-only bytes that may lie in a mapped file.
#![allow(unsafe_code, reason = "mapping a file is unsafe")]

use std::fs::File;
use std::io;
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use crc_fast::{CrcAlgorithm, checksum, checksum_combine};
use memmap2::Mmap;
use rayon::prelude::*;

/// Releasing less than this is not worth a system call.
#[cfg(unix)]
const SMALLEST_RELEASE: usize = 256 * 1024;

/// Checksums are taken of this many bytes at a time, so that threads share a large tensor and its
/// pages need not stay resident.
const CHECKED_AT_ONCE: usize = 8 << 20;

#[derive(Clone)]
pub struct Storage {
    bytes: Bytes,
    map: Option<Arc<Mmap>>,
}

struct Mapped(Arc<Mmap>);

impl AsRef<[u8]> for Mapped {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Storage {
    pub fn map(path: &Path) -> io::Result<Self> {
        Self::map_open(&File::open(path)?)
    }

    pub fn map_open(file: &File) -> io::Result<Self> {
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        // SAFETY: sound unless another process rewrites the file in place while we read it, which
        // no program that maps files can prevent. We ourselves only replace files by renaming.
        let map = Arc::new(unsafe { Mmap::map(file) }?);
        if map.len() < 1024 && map.starts_with(b"version https://git-lfs") {
            return Err(io::Error::other(
                "it is a Git LFS pointer; run `git lfs pull` to fetch the file",
            ));
        }
        Ok(Self { bytes: Bytes::from_owner(Mapped(map.clone())), map: Some(map) })
    }

    pub fn owned(owner: impl AsRef<[u8]> + Send + 'static) -> Self {
        Self { bytes: Bytes::from_owner(owner), map: None }
    }

    /// A handle for parsers, whose pieces [`Storage::adopt`] turns back into storage.
    pub fn bytes(&self) -> Bytes {
        self.bytes.clone()
    }

    /// `piece` as storage that remembers this file, if it lies there.
    pub fn adopt(&self, piece: Bytes) -> Self {
        let map = self.map.clone().filter(|map| map.as_ptr_range().contains(&piece.as_ptr()));
        Self { bytes: piece, map }
    }

    /// `None` if the range is out of bounds.
    pub fn part(&self, range: Range<usize>) -> Option<Self> {
        self.get(range.clone())
            .map(|_| Self { bytes: self.bytes.slice(range), map: self.map.clone() })
    }

    /// A 32-bit checksum of the bytes.
    pub fn checksum(&self, algorithm: CrcAlgorithm) -> u32 {
        let part = |(index, bytes): (usize, &[u8])| {
            let sum = checksum(algorithm, bytes);
            self.release(index * CHECKED_AT_ONCE..index * CHECKED_AT_ONCE + bytes.len());
            (sum, bytes.len() as u64)
        };
        let join =
            |(a, a_len), (b, b_len)| (checksum_combine(algorithm, a, b, b_len), a_len + b_len);
        self.par_chunks(CHECKED_AT_ONCE)
            .enumerate()
            .map(part)
            .reduce_with(join)
            .map_or(0, |(sum, _)| sum as u32)
    }

    /// Says that a range will not be read again soon. Mapped pages count as resident memory until
    /// they are released; the next read maps them back from the system's file cache.
    #[cfg_attr(not(unix), expect(unused_variables, reason = "Windows evicts pages by itself"))]
    pub fn release(&self, range: Range<usize>) {
        #[cfg(unix)]
        if let Some(map) = self.map.as_ref().filter(|_| range.len() >= SMALLEST_RELEASE) {
            let bytes = &self.bytes[range];
            let start = bytes.as_ptr().addr() - map.as_ptr().addr();
            let advice = memmap2::UncheckedAdvice::DontNeed;
            // SAFETY: the mapping is read-only and backed by its file, so its contents stay the
            // same. Advice that fails changes nothing.
            let _ = unsafe { map.unchecked_advise_range(advice, start, bytes.len()) };
        }
    }
}

impl Deref for Storage {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}
