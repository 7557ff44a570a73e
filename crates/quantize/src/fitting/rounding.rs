//! Rounds weights one column at a time, and lets the columns that are left make up for the error.

use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, Par};
use litesmith_kernels::quantize::nearest;

use super::Moments;
use crate::rebuild::Scales;

/// Columns whose corrections are gathered into one matrix product.
const BATCH: usize = 16;

impl Moments {
    /// With the covariance as `L Lᵀ`, errors `e` cost `|e L|²`. Term `j` of that holds only the
    /// errors of column `j` and those after it, so going backwards each can be brought near zero.
    pub fn round(&self, weights: &[f32], scales: &Scales) -> Vec<i8> {
        let (mut stored, [lowest, highest]) = (vec![0; weights.len()], scales.levels());
        self.for_rows(&mut stored, |first, stored, blocks, depth| {
            let rows = stored.len() / depth;
            for block in blocks {
                let (factor, size) = (&block.factor, block.columns.len());
                let exact = block.gather(&weights[first * depth..][..stored.len()], depth);
                let (mut errors, mut owed) =
                    (Mat::<f32>::zeros(rows, size), Mat::<f32>::zeros(rows, BATCH));
                let (mut steps, mut levels) = (vec![0.0; rows], vec![0.0; rows]);
                for start in (0..size).step_by(BATCH).rev() {
                    let end = size.min(start + BATCH);
                    let later = factor.submatrix(end, start, size - end, end - start);
                    matmul(
                        owed.subcols_mut(0, end - start),
                        Accum::Replace,
                        errors.subcols(end, size - end),
                        later,
                        1.0,
                        Par::Seq,
                    );
                    for at in (start..end).rev() {
                        let (column, share) = (block.columns[at], factor[(at, at)].recip());
                        scales.of_column(first, column, depth, &mut steps);
                        let wanted = exact
                            .col_as_slice(at)
                            .iter()
                            .zip(owed.col_as_slice(at - start))
                            .zip(&steps);
                        for ((level, error), ((weight, owed), step)) in
                            levels.iter_mut().zip(errors.col_as_slice_mut(at)).zip(wanted)
                        {
                            *level = nearest((weight + owed * share) / step, lowest, highest);
                            *error = weight - *level * step;
                        }
                        stored
                            .chunks_exact_mut(depth)
                            .zip(&levels)
                            .for_each(|(row, &level)| row[column] = level as i8);
                        for earlier in start..at {
                            let (link, owed) =
                                (factor[(at, earlier)], owed.col_as_slice_mut(earlier - start));
                            owed.iter_mut()
                                .zip(errors.col_as_slice(at))
                                .for_each(|(owed, error)| *owed += error * link);
                        }
                    }
                }
            }
        });
        stored
    }
}
