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
    // A sum waits for its last term, so this many are kept going at once.
    const AT_ONCE: usize = 8;
    let rows = matrix.len().isqrt();
    let factors = |first: usize, term: usize| -> [f32; AT_ONCE] {
        std::array::from_fn(|row| *matrix.get((first + row) * rows + term).unwrap_or(&0.0))
    };
    let panel = |first| (0..rows).map(move |term| factors(first, term));
    let panels = Vec::from_iter((0..rows).step_by(AT_ONCE).flat_map(panel));
    let mut given = vec![0.0; rows * block];
    dispatch!(cpu.level, simd => for stretch in values.chunks_exact_mut(rows * block) {
        given.copy_from_slice(stretch);
        for (outs, panel) in stretch.chunks_mut(AT_ONCE * block).zip(panels.chunks_exact(rows)) {
            for at in (0..block).step_by(16) {
                let mut sums = [f32x16::splat(simd, 0.0); AT_ONCE];
                for (row, factors) in given.chunks_exact(block).zip(panel) {
                    let x = f32x16::from_slice(simd, &row[at..at + 16]);
                    for (sum, &factor) in sums.iter_mut().zip(factors) {
                        *sum = x.mul_add(f32x16::splat(simd, factor), *sum);
                    }
                }
                for (out, sum) in outs.chunks_exact_mut(block).zip(sums) {
                    sum.store_slice(&mut out[at..at + 16]);
                }
            }
        }
    });
}
