//! The order in which a constant's elements are read from its storage.

use litesmith_kernels::strided::{Layout, Loop, Strides, nest};

use crate::Extents;

/// A strided walk, in the fewest loops. It knows nothing of the constant's shape, so reshaping is
/// free even after a transpose.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct View {
    pub sizes: Extents,
    pub layout: Layout,
}

impl View {
    pub fn dense(len: usize) -> Self {
        Self::new(&[len], &Layout::dense(&[len]))
    }

    pub fn new(shape: &[usize], layout: &Layout) -> Self {
        if shape.contains(&0) {
            return Self { sizes: [0][..].into(), layout: Layout::dense(&[0]) };
        }
        let loops = nest(shape, [layout]);
        let strides = loops.iter().map(|each| each.strides[0]).collect();
        let sizes = loops.iter().map(|each| each.size).collect();
        Self { sizes, layout: Layout { offset: layout.offset, strides } }
    }

    pub fn is_dense(&self) -> bool {
        self.layout.strides[..] == [1]
    }

    /// One stride for each axis of `shape`, unless an axis spans loops.
    pub fn layout_for(&self, shape: &[usize]) -> Option<Layout> {
        let loops = self.sizes.iter().zip(&self.layout.strides);
        let mut loops = loops.map(|(&size, &stride)| Loop { size, strides: [stride] }).rev();
        let mut current = loops.next()?;
        let mut strides = Strides::from_elem(0, shape.len());
        for (axis, &size) in shape.iter().enumerate().rev().filter(|(_, size)| **size != 1) {
            if current.size == 1 {
                current = loops.next()?;
            }
            if current.size.checked_rem(size)? != 0 {
                return None;
            }
            strides[axis] = current.strides[0];
            current = Loop { size: current.size / size, strides: [strides[axis] * size as isize] };
        }
        Some(Layout { offset: self.layout.offset, strides })
    }
}
