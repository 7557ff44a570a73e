//! Which vector instructions a kernel uses, and whether it may spread over threads.

use fearless_simd::Level;
use rayon::prelude::*;

/// About as many arithmetic steps as pay for waking another thread.
const WORK_PER_TASK: usize = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Cpu {
    pub(crate) level: Level,
    threaded: bool,
}

impl Cpu {
    /// The best instructions of this machine, on the calling thread only.
    pub fn serial() -> Self {
        Self { level: Level::new(), threaded: false }
    }

    /// The best instructions of this machine, on the current rayon pool.
    pub fn threaded() -> Self {
        Self { threaded: true, ..Self::serial() }
    }

    /// Every instruction set that this machine can run, so that tests reach each code path.
    pub fn every_level() -> Vec<Self> {
        let levels = [Level::new(), Level::baseline()].into_iter();
        #[cfg(target_arch = "x86_64")]
        let levels = levels.chain(Level::new().as_avx2().map(Level::Avx2));
        levels.map(|level| Self { level, threaded: true }).collect()
    }

    /// Hands `task` runs of whole rows of `out`, each with the index of its first row.
    pub(crate) fn for_rows<T: Send>(
        self,
        out: &mut [T],
        row_len: usize,
        work_per_row: usize,
        task: impl Fn(usize, &mut [T]) + Sync,
    ) {
        if out.is_empty() {
            return;
        }
        let rows = out.len() / row_len;
        let threads = if self.threaded { rayon::current_num_threads() } else { 1 };
        let tasks = (rows.saturating_mul(work_per_row) / WORK_PER_TASK).min(threads);
        if tasks <= 1 {
            return task(0, out);
        }
        let rows_per_task = rows.div_ceil(tasks);
        let task: &(dyn Fn(usize, &mut [T]) + Sync) = &task;
        out.par_chunks_mut(rows_per_task * row_len)
            .enumerate()
            .for_each(|(index, rows)| task(index * rows_per_task, rows));
    }
}
