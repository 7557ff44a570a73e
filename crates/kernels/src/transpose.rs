//! Transposes matrices of four-byte elements in vector registers.

use fearless_simd::{Simd, dispatch, prelude::*, u32x4};

use crate::Cpu;

type Word = [u8; 4];

/// The source's sizes, and the distance between rows on either side.
#[derive(Clone, Copy)]
pub(crate) struct Matrix {
    pub rows: usize,
    pub columns: usize,
    pub source_stride: usize,
    pub target_stride: usize,
}

pub(crate) fn words(cpu: Cpu, matrix: Matrix, source: &[Word], target: &mut [Word]) {
    dispatch!(cpu.level, simd => widest_blocks(simd, matrix, source, target));
}

#[inline(always)]
fn widest_blocks<S: Simd>(simd: S, matrix: Matrix, source: &[Word], target: &mut [Word]) {
    match matrix.rows.min(matrix.columns).min(S::u32s::LEN) {
        16 => blocks::<S, S::u32s, 16>(simd, matrix, source, target),
        8 if S::u32s::LEN == 8 => blocks::<S, S::u32s, 8>(simd, matrix, source, target),
        4.. => blocks::<S, u32x4<S>, 4>(simd, matrix, source, target),
        _ => {
            for column in 0..matrix.columns {
                let out = &mut target[column * matrix.target_stride..][..matrix.rows];
                for (row, word) in out.iter_mut().enumerate() {
                    *word = source[row * matrix.source_stride + column];
                }
            }
        }
    }
}

/// The last block on each axis overlaps the one before it, so there is no scalar tail.
#[inline(always)]
fn blocks<S: Simd, V: SimdBase<S, Element = u32>, const N: usize>(
    simd: S,
    matrix: Matrix,
    source: &[Word],
    target: &mut [Word],
) {
    for row in (0..matrix.rows).step_by(N) {
        let row = row.min(matrix.rows - N);
        for column in (0..matrix.columns).step_by(N) {
            let column = column.min(matrix.columns - N);
            let mut block = [V::splat(simd, 0); N];
            for (index, vector) in block.iter_mut().enumerate() {
                let line = &source[(row + index) * matrix.source_stride + column..][..N];
                *vector = V::from_bytes(V::ByteVector::from_slice(simd, line.as_flattened()));
            }
            // Each perfect shuffle rotates the bits of (row, column) by one place.
            for _ in 0..N.ilog2() {
                let before = block;
                for index in 0..N / 2 {
                    (block[2 * index], block[2 * index + 1]) =
                        before[index].interleave(before[index + N / 2]);
                }
            }
            for (index, vector) in block.iter().enumerate() {
                let line = &mut target[(column + index) * matrix.target_stride + row..][..N];
                vector.to_bytes().store_slice(line.as_flattened_mut());
            }
        }
    }
}
