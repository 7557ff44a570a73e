//! The numbers and sections that bytecode is made of.

use litesmith_ir::{Diagnostic, Result, error};

#[derive(Clone, Copy, Default)]
pub(super) struct Cursor<'a>(pub &'a [u8]);

pub(super) fn damaged() -> Diagnostic {
    error!("the bytecode is damaged or cut short")
}

impl<'a> Cursor<'a> {
    pub fn bytes(&mut self, len: usize) -> Result<&'a [u8]> {
        self.0.split_off(..len).ok_or_else(damaged)
    }

    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.bytes(1)?[0])
    }

    /// The zeros at the low end of the first byte count the bytes that follow.
    pub fn number(&mut self) -> Result<u64> {
        let first = self.byte()?;
        let more = first.trailing_zeros() as usize;
        let high = self.bytes(more)?.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
        Ok(if more == 8 { high } else { (high << 8 | u64::from(first)) >> (more + 1) })
    }

    pub fn signed(&mut self) -> Result<i64> {
        self.number().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    pub fn index(&mut self) -> Result<usize> {
        self.number()?.try_into().map_err(|_| damaged())
    }

    /// A number whose lowest bit is a flag of its own.
    pub fn flagged(&mut self) -> Result<(usize, bool)> {
        self.index().map(|both| (both >> 1, both & 1 == 1))
    }

    /// A count, and then that many items, each of which takes at least a byte.
    pub fn list<T, C: FromIterator<T>>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<C> {
        (0..self.index()?).map(|_| item(self)).collect()
    }

    pub fn blob(&mut self) -> Result<&'a [u8]> {
        self.index().and_then(|len| self.bytes(len))
    }

    /// The next section's number and contents. It is aligned within `file`.
    pub fn section(&mut self, file: &[u8]) -> Result<(u8, Self)> {
        const ALIGNED: u8 = 0x80;
        let (id, len) = (self.byte()?, self.index()?);
        if id & ALIGNED != 0 {
            let (alignment, at) = (self.index()?, self.0.as_ptr().addr() - file.as_ptr().addr());
            self.bytes(at.checked_next_multiple_of(alignment).ok_or_else(damaged)? - at)?;
        }
        Ok((id & !ALIGNED, Self(self.bytes(len)?)))
    }
}
