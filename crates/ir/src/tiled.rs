//! Writing constants tile by tile on all cores, which every format with weights does.

use std::io::{self, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;

use crate::{Constant, Interrupt};

/// A file that threads put bytes into, each in its place.
pub struct Sink<'a, W> {
    out: Mutex<W>,
    wrote: &'a (dyn Fn(u64) + Sync),
}

impl<'a, W: Write + Seek> Sink<'a, W> {
    /// `wrote` is told the size of each write.
    pub fn new(out: W, wrote: &'a (dyn Fn(u64) + Sync)) -> Self {
        Self { out: Mutex::new(out), wrote }
    }

    pub fn put(&self, at: u64, bytes: &[u8]) -> io::Result<()> {
        Interrupt::check().map_err(io::Error::other)?;
        let mut out = self.out.lock().expect("a writer does not panic");
        out.seek(SeekFrom::Start(at))?;
        out.write_all(bytes).inspect(|()| (self.wrote)(bytes.len() as u64))
    }
}

/// Jobs are taken in order, so the threads read the same weights at the same time. Each thread has
/// scratch memory of its own.
pub fn in_order<J: Sync, S: Default>(
    jobs: &[J],
    each: impl Fn(&J, &mut S) -> io::Result<()> + Sync,
) -> io::Result<()> {
    let next = AtomicUsize::new(0);
    let work = |_| {
        let mut scratch = S::default();
        while let Some(job) = jobs.get(next.fetch_add(1, Ordering::Relaxed)) {
            each(job, &mut scratch).inspect_err(|_| next.store(jobs.len(), Ordering::Relaxed))?;
        }
        Ok(())
    };
    (0..rayon::current_num_threads()).into_par_iter().with_max_len(1).try_for_each(work)
}

/// Gives a constant's mapped pages back as its tiles are written.
pub struct Unwritten<'a> {
    constant: &'a Constant,
    elements: AtomicUsize,
}

impl<'a> Unwritten<'a> {
    pub fn new(constant: &'a Constant) -> Self {
        Self { constant, elements: constant.len().into() }
    }

    pub fn done(&self, tile: Range<usize>) {
        // Each tile of a transpose maps all of its pages, and the last need not be the last to end.
        let is_last = self.elements.fetch_sub(tile.len(), Ordering::Relaxed) == tile.len();
        self.constant.release(if is_last { 0..self.constant.len() } else { tile });
    }
}
