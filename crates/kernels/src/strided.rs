//! Copies between strided views. Transposing, slicing, broadcasting, tiling, padding and joining
//! are all this one kernel.

use smallvec::SmallVec;

use crate::{Cpu, transpose};

pub type Strides = SmallVec<[isize; 6]>;

/// Where the elements of a tensor lie in a slice, counted in elements.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    pub offset: usize,
    pub strides: Strides,
}

impl Layout {
    /// Row-major, without gaps.
    pub fn dense(shape: &[usize]) -> Self {
        let mut strides = Strides::from_elem(1, shape.len());
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis] * shape[axis] as isize;
        }
        Self { offset: 0, strides }
    }

    /// A dense tensor of `shape`, repeated along its unit axes and along new leading ones.
    pub fn broadcast(shape: &[usize], rank: usize) -> Self {
        let mut strides = Strides::from_elem(0, rank - shape.len());
        let own = Self::dense(shape).strides.into_iter().zip(shape);
        strides.extend(own.map(|(stride, &size)| if size == 1 { 0 } else { stride }));
        Self { offset: 0, strides }
    }

    pub fn permuted(&self, order: &[usize]) -> Self {
        Self { offset: self.offset, strides: order.iter().map(|&a| self.strides[a]).collect() }
    }

    /// The view that starts at index `start` of `axis` and takes every `step`th element.
    pub fn stepped(mut self, axis: usize, start: usize, step: isize) -> Self {
        self.offset = self.offset.wrapping_add_signed(start as isize * self.strides[axis]);
        self.strides[axis] *= step;
        self
    }
}

/// One loop of a nest that walks `N` views together.
#[derive(Clone, Copy, Debug)]
pub struct Loop<const N: usize> {
    pub size: usize,
    pub strides: [isize; N],
}

pub type Nest<const N: usize> = SmallVec<[Loop<N>; 6]>;

/// The fewest loops, at least one, that walk the views in row-major order.
pub fn nest<const N: usize>(shape: &[usize], views: [&Layout; N]) -> Nest<N> {
    let mut loops = Nest::<N>::new();
    for (axis, &size) in shape.iter().enumerate().filter(|(_, size)| **size != 1) {
        let strides = views.map(|view| view.strides[axis]);
        match loops.last_mut() {
            Some(outer) if outer.strides == strides.map(|stride| stride * size as isize) => {
                *outer = Loop { size: outer.size * size, strides };
            }
            _ => loops.push(Loop { size, strides }),
        }
    }
    if loops.is_empty() {
        loops.push(Loop { size: 1, strides: [1; N] });
    }
    loops
}

/// Calls `visit` with each view's offset, for every index of the loops, none of which is empty.
#[inline(always)]
pub(crate) fn walk<const N: usize>(
    loops: &[Loop<N>],
    mut offsets: [usize; N],
    mut visit: impl FnMut([usize; N]),
) {
    let mut counters = SmallVec::<[usize; 6]>::from_elem(0, loops.len());
    'indices: loop {
        visit(offsets);
        for (counter, each) in counters.iter_mut().zip(loops).rev() {
            *counter += 1;
            let steps = if *counter < each.size { 1 } else { 1 - each.size as isize };
            for (offset, stride) in offsets.iter_mut().zip(each.strides) {
                *offset = offset.wrapping_add_signed(steps * stride);
            }
            if *counter < each.size {
                continue 'indices;
            }
            *counter = 0;
        }
        return;
    }
}

/// Copies `shape` elements of `width` bytes. Neither slice has to be aligned.
pub fn copy(
    cpu: Cpu,
    width: usize,
    shape: &[usize],
    (source, from): (&[u8], &Layout),
    (target, to): (&mut [u8], &Layout),
) {
    if shape.contains(&0) {
        return;
    }
    let (mut loops, offsets) = (nest(shape, [from, to]), [from.offset, to.offset]);
    let inner = loops.pop().expect("a nest has a loop");
    if inner.strides == [1, 1] {
        let bytes = inner.size * width;
        return walk(&loops, offsets, |[from, to]| {
            target[to * width..][..bytes].copy_from_slice(&source[from * width..][..bytes]);
        });
    }
    let transposes = |outer: &Loop<2>| outer.strides[0] == 1 && outer.strides[1] > 0;
    if let (4, (1.., 1), Some(axis)) =
        (width, inner.strides.into(), loops.iter().position(transposes))
    {
        let outer = loops.remove(axis);
        let matrix = transpose::Matrix {
            rows: inner.size,
            columns: outer.size,
            source_stride: inner.strides[0] as usize,
            target_stride: outer.strides[1] as usize,
        };
        let (source, target) = (source.as_chunks().0, target.as_chunks_mut().0);
        return walk(&loops, offsets, |[from, to]| {
            transpose::words(cpu, matrix, &source[from..], &mut target[to..]);
        });
    }
    let copy = match width {
        1 => copy_each::<1>,
        2 => copy_each::<2>,
        4 => copy_each::<4>,
        8 => copy_each::<8>,
        _ => unreachable!("no element type is {width} bytes wide"),
    };
    copy(&loops, inner, offsets, source, target);
}

fn copy_each<const WIDTH: usize>(
    loops: &[Loop<2>],
    inner: Loop<2>,
    offsets: [usize; 2],
    source: &[u8],
    target: &mut [u8],
) {
    let (source, target) = (source.as_chunks::<WIDTH>().0, target.as_chunks_mut::<WIDTH>().0);
    walk(loops, offsets, |[from, to]| {
        if inner.strides == [0, 1] {
            return target[to..][..inner.size].fill(source[from]);
        }
        for index in 0..inner.size as isize {
            target[to.wrapping_add_signed(index * inner.strides[1])] =
                source[from.wrapping_add_signed(index * inner.strides[0])];
        }
    });
}

/// [`copy`] for slices of one element type.
pub fn copy_typed<T: bytemuck::Pod>(
    cpu: Cpu,
    shape: &[usize],
    (source, from): (&[T], &Layout),
    (target, to): (&mut [T], &Layout),
) {
    let (source, target) = (bytemuck::cast_slice(source), bytemuck::cast_slice_mut(target));
    copy(cpu, size_of::<T>(), shape, (source, from), (target, to));
}
