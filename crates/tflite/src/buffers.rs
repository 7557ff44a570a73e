//! Gives equal constants one buffer, without reading any that has no look-alike.

use litesmith_ir::Constant;
use rustc_hash::FxHashMap;

/// A constant's size, and a few elements from across it.
type Glance = (usize, usize, [u64; 8]);

#[derive(Default)]
pub(crate) struct Buffers {
    /// Buffer `n` holds constant `n - 1`; the format keeps buffer 0 empty.
    pub contents: Vec<Constant>,
    /// The first buffer with each glance, until a second constant makes its digest necessary.
    by_glance: FxHashMap<Glance, Option<usize>>,
    by_digest: FxHashMap<u128, usize>,
}

impl Buffers {
    pub fn add(&mut self, constant: &Constant) -> usize {
        if constant.is_empty() {
            return 0;
        }
        let samples =
            std::array::from_fn(|index| constant.element(index * (constant.len() - 1) / 7));
        let next = self.contents.len() + 1;
        let first = self
            .by_glance
            .entry((constant.len(), constant.byte_len(), samples))
            .or_insert(Some(next));
        let buffer = match *first {
            Some(buffer) if buffer == next || self.contents[buffer - 1] == *constant => buffer,
            _ => {
                self.by_digest.extend(
                    first.take().map(|buffer| (self.contents[buffer - 1].digest(), buffer)),
                );
                *self.by_digest.entry(constant.digest()).or_insert(next)
            }
        };
        if buffer == next {
            self.contents.push(constant.clone());
        }
        buffer
    }
}
