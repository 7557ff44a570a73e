//! Fourier transforms, and their kin that only adds and subtracts.

use fearless_simd::{dispatch, f32x16, prelude::*};
use rustfft::FftPlanner;
use rustfft::num_complex::Complex32;

use crate::Cpu;

/// Transforms each `[height, width]` matrix of `input`, and keeps the first `width / 2 + 1` columns,
/// of which the rest are mirror images.
pub fn real_2d([height, width]: [usize; 2], input: &[f32], out: &mut [[f32; 2]]) {
    let (mut planner, kept) = (FftPlanner::new(), width / 2 + 1);
    let mut rows: Vec<Complex32> = input.iter().map(Complex32::from).collect();
    if !rows.is_empty() {
        planner.plan_fft_forward(width).process(&mut rows);
    }
    let (down, mut columns) = (planner.plan_fft_forward(height), Vec::new());
    for (rows, out) in rows.chunks_exact(height * width).zip(out.chunks_exact_mut(height * kept)) {
        columns.clear();
        columns.extend((0..kept).flat_map(|column| rows[column..].iter().step_by(width)));
        down.process(&mut columns);
        for (index, z) in columns.iter().enumerate() {
            out[index % height * kept + index / height] = [z.re, z.im];
        }
    }
}

/// The Hadamard transform of each `block`, which is a power of two from 16 on.
pub fn hadamard(cpu: Cpu, values: &mut [f32], block: usize) {
    dispatch!(cpu.level, simd => for block in values.chunks_exact_mut(block) {
        let (vectors, _) = block.as_chunks_mut::<16>();
        for vector in vectors.iter_mut() {
            // Four rounds of sums and differences of neighbours reach across the vector.
            let mut x = f32x16::from_slice(simd, vector);
            for _ in 0..4 {
                let (even, odd) = (x.unzip_low(x), x.unzip_high(x));
                x = (even + odd).split().0.combine((even - odd).split().0);
            }
            x.store_slice(vector);
        }
        for gap in (0..vectors.len().ilog2()).map(|step| 1 << step) {
            for pair in vectors.chunks_exact_mut(2 * gap) {
                let (low, high) = pair.split_at_mut(gap);
                for (a, b) in low.as_flattened_mut().iter_mut().zip(high.as_flattened_mut()) {
                    (*a, *b) = (*a + *b, *a - *b);
                }
            }
        }
    });
}

/// Multiplies each stretch of `values`, seen as rows of `block`, by a square matrix from the left.
pub fn mix_rows(cpu: Cpu, values: &mut [f32], block: usize, matrix: &[f32]) {
    let rows = matrix.len().isqrt();
    let mut given = vec![0.0; rows * block];
    dispatch!(cpu.level, simd => for stretch in values.chunks_exact_mut(rows * block) {
        given.copy_from_slice(stretch);
        for (out, factors) in stretch.chunks_exact_mut(block).zip(matrix.chunks_exact(rows)) {
            for (at, out) in out.chunks_exact_mut(16).enumerate() {
                let mut sum = f32x16::splat(simd, 0.0);
                for (row, &factor) in given.chunks_exact(block).zip(factors) {
                    sum = f32x16::from_slice(simd, &row[16 * at..][..16]).mul_add(f32x16::splat(simd, factor), sum);
                }
                sum.store_slice(out);
            }
        }
    });
}
