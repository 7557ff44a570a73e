//! Memory aligned to cache lines, and a pool that recycles it.

use bytemuck::{Pod, Zeroable};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([u8; 64]);

/// Bytes that can be viewed as any element type, and that no vector load straddles lines of.
#[derive(Clone, Default)]
pub struct Buffer {
    lines: Vec<Line>,
    len: usize,
}

impl Buffer {
    pub fn zeroed(bytes: usize) -> Self {
        Self { lines: bytemuck::zeroed_vec(bytes.div_ceil(size_of::<Line>())), len: bytes }
    }

    pub fn as_slice<T: Pod>(&self) -> &[T] {
        &bytemuck::cast_slice(&self.lines)[..self.len / size_of::<T>()]
    }

    pub fn as_mut_slice<T: Pod>(&mut self) -> &mut [T] {
        &mut bytemuck::cast_slice_mut(&mut self.lines)[..self.len / size_of::<T>()]
    }

    fn capacity(&self) -> usize {
        size_of_val(&*self.lines)
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self.as_slice()
    }
}

/// Buffers that one thread has finished with. Reusing them avoids page faults and keeps the
/// working set in cache.
#[derive(Default)]
pub struct Pool {
    free: Vec<Buffer>,
    is_roomy: bool,
}

impl Pool {
    /// For work that holds many tensors at once, and then as many of the same sizes again.
    pub fn roomy() -> Self {
        Self { is_roomy: true, ..Self::default() }
    }

    /// A buffer with arbitrary contents.
    pub fn take(&mut self, bytes: usize) -> Buffer {
        // The most recently freed buffer is the likeliest to be in cache. A far larger one is
        // left for the tensors that need it.
        let slack = if self.is_roomy { 4 } else { 16 };
        let fits = |buffer: &Buffer| (bytes..=bytes * slack + 4096).contains(&buffer.capacity());
        match self.free.iter().rposition(fits) {
            Some(index) => Buffer { len: bytes, ..self.free.remove(index) },
            None => Buffer::zeroed(bytes),
        }
    }

    pub fn give(&mut self, buffer: Buffer) {
        // This bounds the search in `take`, and the memory held when sizes keep changing.
        if self.free.len() == if self.is_roomy { 512 } else { 32 } {
            self.free.remove(0);
        }
        self.free.push(buffer);
    }
}
