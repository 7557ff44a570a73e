//! The bytes of a file, laid out but with its weights not yet computed. Threads evaluate tiles of
//! those and put each in its place, so memory stays small and the bytes do not depend on threads.

use std::io::{self, Seek, Write};
use std::ops::Range;

use litesmith_ir::Constant;
use litesmith_ir::tiled::{Sink, Unwritten, in_order};
use litesmith_kernels::Pool;

use super::Element;

/// Fewer bytes than this are not worth a write of their own.
const SMALLEST_DEFERRED: usize = 16 * 1024;

#[derive(Default)]
pub struct Contents {
    /// All but the deferred values.
    bytes: Vec<u8>,
    /// Each goes before this index of `bytes`.
    deferred: Vec<(usize, Values)>,
}

/// The elements of a tensor, as a file spells them.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Values {
    constant: Constant,
    /// A narrow integer has a byte to itself, of which the other bits are zero.
    bits: Option<u8>,
    is_hex: bool,
}

impl Values {
    pub fn new(constant: Constant, element: &Element, is_hex: bool) -> Self {
        let bits = if let Element::Narrow(_, bits) = element.storage() { Some(bits) } else { None };
        Self { constant, bits, is_hex }
    }

    pub fn byte_len(&self) -> usize {
        self.place_of(self.constant.len())
    }

    fn place_of(&self, index: usize) -> usize {
        (index * self.constant.dtype().width()) << usize::from(self.is_hex)
    }

    fn with_tile<R>(
        &self,
        tile: Range<usize>,
        (pool, digits): &mut (Pool, Vec<u8>),
        take: impl FnOnce(&[u8]) -> R,
    ) -> R {
        self.constant.with_bytes(tile, pool, |bytes| {
            let mask = |bits: u8| Vec::from_iter(bytes.iter().map(|byte| byte & !(!0 << bits)));
            let masked = self.bits.map(mask);
            let bytes = masked.as_deref().unwrap_or(bytes);
            if !self.is_hex {
                return take(bytes);
            }
            digits.resize(2 * bytes.len(), 0);
            const_hex::encode_to_slice_upper(bytes, digits).expect("there are two digits a byte");
            take(digits)
        })
    }
}

impl Contents {
    pub fn byte_len(&self) -> u64 {
        let deferred = self.deferred.iter().map(|(_, values)| values.byte_len() as u64);
        self.bytes.len() as u64 + deferred.sum::<u64>()
    }

    pub(super) fn push(&mut self, bytes: impl AsRef<[u8]>) {
        self.bytes.extend_from_slice(bytes.as_ref());
    }

    pub(super) fn push_values(&mut self, values: Values) {
        if values.byte_len() >= SMALLEST_DEFERRED {
            self.deferred.push((self.bytes.len(), values));
        } else if !values.constant.is_empty() {
            let all = 0..values.constant.len();
            values.with_tile(all, &mut Default::default(), |bytes| self.push(bytes));
        }
    }

    pub(super) fn append(&mut self, other: Self) {
        let moved = other.deferred.into_iter().map(|(at, values)| (self.bytes.len() + at, values));
        self.deferred.extend(moved);
        self.push(other.bytes);
    }

    /// `wrote` is told the size of each write.
    pub fn write(
        &self,
        out: impl Write + Seek + Send,
        wrote: &(dyn Fn(u64) + Sync),
    ) -> io::Result<()> {
        let (out, mut tiles, mut done, mut skipped) = (Sink::new(out, wrote), Vec::new(), 0, 0);
        let put = |at: usize, bytes: &[u8]| out.put(at as u64, bytes);
        let unwritten = self.deferred.iter().map(|(_, values)| Unwritten::new(&values.constant));
        let unwritten = Vec::from_iter(unwritten);
        for ((at, values), rest) in self.deferred.iter().zip(&unwritten) {
            put(done + skipped, &self.bytes[done..*at])?;
            let start = at + skipped;
            tiles.extend(values.constant.tiles().map(|tile| (start, values, rest, tile)));
            (done, skipped) = (*at, skipped + values.byte_len());
        }
        put(done + skipped, &self.bytes[done..])?;
        in_order(&tiles, |(start, values, rest, tile), scratch| {
            let at = start + values.place_of(tile.start);
            values.with_tile(tile.clone(), scratch, |bytes| put(at, bytes))?;
            rest.done(tile.clone());
            Ok(())
        })
    }
}
