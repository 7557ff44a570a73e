//! A SavedModel's `variables` folder: an index, and shards of raw values that we map and never copy.

mod slices;
pub mod table;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use crc_fast::CrcAlgorithm;
use litesmith_ir::{Constant, Diagnostic, Result, Storage, ensure, error};
use prost::Message;
use rayon::prelude::*;

use crate::proto::{BundleEntry, BundleHeader, damaged};
use crate::tensors;

const WORTH_A_THREAD: usize = 64 * 1024;
const COPY_AGAIN: &str = "copy or download the model again";

pub struct Checkpoint {
    folder: PathBuf,
    entries: BTreeMap<Vec<u8>, Bytes>,
    shard_count: i32,
    shards: BTreeMap<i32, Storage>,
    /// What has been handed out, for `verify`.
    used: Vec<Arc<Used>>,
}

struct Used {
    bytes: Storage,
    checksum: u32,
    shard: i32,
    passed: AtomicBool,
}

impl Used {
    fn is_intact(&self) -> bool {
        let passed = self.passed.load(Ordering::Relaxed)
            || table::mask(self.bytes.checksum(CrcAlgorithm::Crc32Iscsi)) == self.checksum;
        self.passed.store(passed, Ordering::Relaxed);
        passed
    }
}

impl Checkpoint {
    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join("variables.index");
        let index = Storage::map(&path).map_err(|cause| {
            Diagnostic::unreadable(&path, cause)
                .note("the model has variables, whose values are in its `variables` folder")
        })?;
        let entries: Option<BTreeMap<_, _>> = table::read(&index.bytes()).map(BTreeMap::from_iter);
        let header = entries
            .as_ref()
            .and_then(|entries| BundleHeader::decode(entries.get(&b""[..])?.clone()).ok());
        let (Some(entries), Some(header)) = (entries, header) else {
            return Err(
                Diagnostic::unreadable(&path, "it is damaged or cut short").help(COPY_AGAIN)
            );
        };
        ensure!(!header.big_endian, "{} was written on a big-endian machine", path.display());
        Ok(Self {
            folder: folder.into(),
            entries,
            shard_count: header.shards,
            shards: BTreeMap::new(),
            used: Vec::new(),
        })
    }

    /// The values are unchecked until [`Checkpoint::verify`] is called.
    pub fn get(&mut self, key: &[u8]) -> Result<Constant> {
        let entry = self.entry(key)?;
        if entry.slices.is_empty() {
            return self.load(&entry);
        }
        let piece = |slice| Ok((slice, self.load(&self.entry(&slices::key(key, slice))?)?));
        let pieces = entry.slices.iter().map(piece).collect::<Result<Vec<_>>>()?;
        slices::assemble(&tensors::extents(entry.shape.as_ref())?, &pieces).map_err(|error| {
            error.context(format!("`{}` is damaged", String::from_utf8_lossy(key)))
        })
    }

    fn entry(&self, key: &[u8]) -> Result<BundleEntry> {
        let missing = || {
            error!("{} has no value for `{}`", self.folder.display(), String::from_utf8_lossy(key))
        };
        let entry = self
            .entries
            .get(key)
            .ok_or_else(|| missing().help("the folder may belong to another model"))?;
        BundleEntry::decode(entry.clone()).map_err(damaged)
    }

    fn shard_path(&self, shard: i32) -> PathBuf {
        self.folder.join(format!("variables.data-{shard:05}-of-{:05}", self.shard_count))
    }

    fn load(&mut self, entry: &BundleEntry) -> Result<Constant> {
        if !self.shards.contains_key(&entry.shard) {
            let path = self.shard_path(entry.shard);
            self.shards.insert(
                entry.shard,
                Storage::map(&path).map_err(|cause| Diagnostic::unreadable(&path, cause))?,
            );
        }
        let (shard, end) = (&self.shards[&entry.shard], entry.offset.saturating_add(entry.size));
        let bytes = shard
            .part(entry.offset as usize..end as usize)
            .ok_or_else(|| self.cut_short(entry.shard))?;
        let shape = tensors::extents(entry.shape.as_ref())?;
        let (constant, bytes) = match entry.dtype {
            tensors::STRING => strings(&shape, &bytes)?,
            dtype => (tensors::from_bytes(dtype, &shape, bytes.clone())?, bytes),
        };
        let used = Arc::new(Used {
            bytes: bytes.clone(),
            checksum: entry.checksum,
            shard: entry.shard,
            passed: false.into(),
        });
        self.used.push(used.clone());
        // Other threads get ahead with this while the graph is still being read.
        if bytes.len() >= WORTH_A_THREAD {
            rayon::spawn_fifo(move || _ = used.is_intact());
        }
        Ok(constant)
    }

    fn cut_short(&self, shard: i32) -> Diagnostic {
        let entries =
            self.entries.values().filter_map(|entry| BundleEntry::decode(entry.clone()).ok());
        let ends = entries
            .filter(|entry| entry.shard == shard)
            .map(|entry| entry.offset.saturating_add(entry.size));
        let (found, needed) = (self.shards[&shard].len(), ends.max().unwrap_or(0));
        let cause = format!("it is cut short, with {found} bytes of {needed}");
        Diagnostic::unreadable(&self.shard_path(shard), cause).help(COPY_AGAIN)
    }

    /// Checks every value that `get` has returned against its checksum.
    pub fn verify(&self) -> Result<()> {
        // From the end, as the threads that got ahead work from the start.
        match self.used.par_iter().rev().find_first(|used| !used.is_intact()) {
            Some(used) => Err(Diagnostic::unreadable(
                &self.shard_path(used.shard),
                "it is damaged: a checksum does not match",
            )
            .help(COPY_AGAIN)),
            None => Ok(()),
        }
    }
}

/// Strings are stored as their lengths, a checksum of those, and their bytes. Also returns what the
/// entry's checksum covers, which is the same with four bytes to a length.
fn strings(shape: &[usize], stored: &[u8]) -> Result<(Constant, Storage)> {
    let (lengths, rest) = tensors::string_lengths(stored, shape)?;
    let constant = tensors::strings(shape, &lengths, rest.get(4..).unwrap_or_default())?;
    let checked = lengths
        .iter()
        .flat_map(|&length| (length as u32).to_le_bytes())
        .chain(rest.iter().copied());
    Ok((constant, Storage::owned(checked.collect::<Vec<u8>>())))
}
