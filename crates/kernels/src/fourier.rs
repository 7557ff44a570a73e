//! Fourier transforms.

use rustfft::FftPlanner;
use rustfft::num_complex::Complex32;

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
