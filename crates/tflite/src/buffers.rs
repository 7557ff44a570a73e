//! Gives equal constants one buffer, without reading any that has no look-alike.

use litesmith_ir::{Constant, DType, Text};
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
        if constant.dtype() == DType::Str {
            return self.add(&packed_strings(constant));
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

/// The count, where each string starts and the last one ends, and then their bytes.
fn packed_strings(constant: &Constant) -> Constant {
    let strings: Vec<_> = constant.to_tensor().values().iter().copied().map(Text::bytes).collect();
    let (mut numbers, mut end) = (vec![strings.len()], 4 * (strings.len() + 2));
    for string in &strings {
        numbers.push(end);
        end += string.len();
    }
    let header = numbers.into_iter().chain([end]).flat_map(|number| (number as u32).to_le_bytes());
    let bytes: Vec<u8> = header.chain(strings.concat()).collect();
    Constant::new(&[bytes.len()], &bytes)
}
