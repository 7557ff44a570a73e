//! Gives equal constants one buffer, without reading any that has no look-alike.

use std::ops::Range;

use litesmith_ir::{Constant, DType, Text};
use rustc_hash::FxHashMap;

/// A constant's size and packing, and a few elements from across it.
type Glance = (usize, u64, Option<u8>, [u64; 8]);

#[derive(Clone)]
pub(super) struct Contents {
    pub constant: Constant,
    /// What each element is packed into.
    pub bits: Option<u8>,
}

impl Contents {
    /// How many bytes the first `count` elements take.
    pub fn bytes_of(&self, count: usize) -> u64 {
        let bits = self.bits.map_or(8 * self.constant.dtype().width(), usize::from);
        (count as u64 * bits as u64).div_ceil(8)
    }

    pub fn byte_len(&self) -> u64 {
        self.bytes_of(self.constant.len())
    }

    /// The constant's tiles, joined until each ends at a whole byte.
    pub fn tiles(&self) -> impl Iterator<Item = Range<usize>> {
        let (per_byte, mut start) = (8 / usize::from(self.bits.unwrap_or(8)), 0);
        let ends = self.constant.tiles().map(|tile| tile.end);
        let ends = ends.filter(move |&end| end % per_byte == 0 || end == self.constant.len());
        ends.map(move |end| std::mem::replace(&mut start, end)..end)
    }
}

/// Packs several values into each byte, the first one lowest.
pub(super) fn pack<const PER_BYTE: usize>(values: &[u8]) -> Vec<u8> {
    let bits = 8 / PER_BYTE;
    let byte = |group: &[u8]| {
        group.iter().rfold(0, |byte, value| byte << bits | value & ((1 << bits) - 1))
    };
    let (groups, rest) = values.as_chunks::<PER_BYTE>();
    let mut packed: Vec<u8> = groups.iter().map(|group| byte(group)).collect();
    packed.extend((!rest.is_empty()).then(|| byte(rest)));
    packed
}

#[derive(Default)]
pub(super) struct Buffers {
    /// Buffer `n` holds number `n - 1` of these; the format keeps buffer 0 empty.
    pub contents: Vec<Contents>,
    /// The first buffer with each glance, until a second constant makes its digest necessary.
    by_glance: FxHashMap<Glance, Option<usize>>,
    by_digest: FxHashMap<(u128, Option<u8>), usize>,
}

impl Buffers {
    pub fn add(&mut self, constant: &Constant, bits: Option<u8>) -> usize {
        if constant.is_empty() {
            return 0;
        }
        if constant.dtype() == DType::Str {
            return self.add(&packed_strings(constant), None);
        }
        let samples =
            std::array::from_fn(|index| constant.element(index * (constant.len() - 1) / 7));
        // Each sample may have mapped megabytes around it.
        constant.release(0..constant.len());
        let contents = Contents { constant: constant.clone(), bits };
        let next = self.contents.len() + 1;
        let first = self
            .by_glance
            .entry((constant.len(), contents.byte_len(), bits, samples))
            .or_insert(Some(next));
        let buffer = match *first {
            Some(buffer) if buffer == next || self.contents[buffer - 1].constant == *constant => {
                buffer
            }
            _ => {
                let key = |contents: &Contents| (contents.constant.digest(), contents.bits);
                self.by_digest
                    .extend(first.take().map(|buffer| (key(&self.contents[buffer - 1]), buffer)));
                *self.by_digest.entry(key(&contents)).or_insert(next)
            }
        };
        if buffer == next {
            self.contents.push(contents);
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
