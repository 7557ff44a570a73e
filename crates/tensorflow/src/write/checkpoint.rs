//! Writes the `variables` folder. Threads evaluate tiles of the constants' recipes and put each in
//! its place, so memory stays small and the bytes do not depend on the number of threads.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;

use crc_fast::CrcAlgorithm::Crc32Iscsi;
use crc_fast::{Digest, checksum_combine, crc32_iscsi};
use litesmith_ir::tiled::Sink;
use litesmith_ir::{Constant, DType};
use litesmith_kernels::Pool;
use prost::Message;
use rayon::prelude::*;

use super::attributes::{Code, fixed_shape, strings};
use super::resources::Stored;
use crate::checkpoint::table::{self, mask};
use crate::proto::{BundleEntry, BundleHeader};

/// Joining two checksums costs as much as taking that of a tile, so a thread takes this many.
const TILES_AT_ONCE: usize = 32;

/// The variables' values, laid out in one shard but not yet computed.
#[derive(Default)]
pub struct Checkpoint {
    variables: Vec<(String, Stored, Range<u64>)>,
}

impl Checkpoint {
    pub fn add(&mut self, key: &str, stored: &Stored) {
        let len = match stored.dtype() {
            DType::Str => packed_strings(&stored.contents()).0.len(),
            _ => stored.byte_len(),
        };
        let start = self.data_len();
        self.variables.push((key.into(), stored.clone(), start..start + len as u64));
    }

    pub fn data_len(&self) -> u64 {
        self.variables.last().map_or(0, |(.., place)| place.end)
    }

    /// Checksums have a fixed width, so any will do for this.
    pub fn index_len(&self) -> u64 {
        self.index(&vec![1; self.variables.len()]).map_or(0, |index| index.len() as u64)
    }

    /// `wrote` is told the size of each write.
    pub fn write(&self, folder: &Path, wrote: &(dyn Fn(u64) + Sync)) -> io::Result<()> {
        std::fs::create_dir(folder)?;
        if self.variables.is_empty() {
            return Ok(());
        }
        let data =
            Sink::new(File::create_new(folder.join("variables.data-00000-of-00001"))?, wrote);
        let checksums = self.variables.par_iter().map(|(_, stored, place)| {
            write_values(&stored.contents(), place.start, &data).map(mask)
        });
        let index = self.index(&checksums.collect::<io::Result<Vec<_>>>()?).unwrap_or_default();
        std::fs::write(folder.join("variables.index"), &index)
            .inspect(|()| wrote(index.len() as u64))
    }

    /// `None` if there is nothing to list.
    fn index(&self, checksums: &[u32]) -> Option<Vec<u8>> {
        let entry = |((key, stored, place), &checksum): (&(String, Stored, Range<u64>), &u32)| {
            let entry = BundleEntry {
                dtype: Code::from(stored.dtype()).0,
                shape: Some(fixed_shape(&stored.shape())),
                offset: place.start,
                size: place.end - place.start,
                checksum,
                ..BundleEntry::default()
            };
            (key.clone().into_bytes(), entry.encode_to_vec().into())
        };
        let header =
            (Vec::new(), BundleHeader { shards: 1, big_endian: false }.encode_to_vec().into());
        let entries = self.variables.iter().zip(checksums).map(entry).chain([header]);
        (!self.variables.is_empty()).then(|| table::write(entries.collect()))
    }
}

/// Returns their checksum.
fn write_values(constant: &Constant, start: u64, out: &Sink<File>) -> io::Result<u32> {
    if constant.dtype() == DType::Str {
        let (bytes, checksum) = packed_strings(constant);
        return out.put(start, &bytes).map(|()| checksum);
    }
    let (tiles, width) = (Vec::from_iter(constant.tiles()), constant.dtype().width());
    let write_tiles = |tiles: &[Range<usize>]| {
        let (mut pool, mut digest) = (Pool::default(), Digest::new(Crc32Iscsi));
        for tile in tiles {
            constant.with_bytes(tile.clone(), &mut pool, |bytes| {
                digest.update(bytes);
                out.put(start + (tile.start * width) as u64, bytes)
            })?;
        }
        let done = tiles[0].start..tiles[tiles.len() - 1].end;
        constant.release(done.clone());
        Ok((digest.finalize(), (done.len() * width) as u64))
    };
    let parts = tiles.par_chunks(TILES_AT_ONCE).map(write_tiles).collect::<io::Result<Vec<_>>>()?;
    constant.release(0..constant.len());
    let join = |(sum, _), (part, len)| (checksum_combine(Crc32Iscsi, sum, part, len), 0);
    Ok(parts.into_iter().reduce(join).map_or(0, |(sum, _)| sum as u32))
}

/// Their lengths, a checksum of those, and their bytes. Checksums count four bytes to a length.
fn packed_strings(constant: &Constant) -> (Vec<u8>, u32) {
    let (strings, mut stored, mut checked) = (strings(constant), Vec::new(), Vec::new());
    for string in &strings {
        prost::encoding::encode_varint(string.len() as u64, &mut stored);
        checked.extend((string.len() as u32).to_le_bytes());
    }
    let rest = [&mask(crc32_iscsi(&checked)).to_le_bytes()[..], &strings.concat()].concat();
    stored.extend(&rest);
    checked.extend(rest);
    (stored, crc32_iscsi(&checked))
}
