//! The second moments of a layer's input, and the least-squares fit that they give.
//!
//! Weights here are a matrix with a row for each output, and columns as in [`Patches`]. All work is
//! split in ways that do not depend on the number of threads.

use std::ops::Range;

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::matmul::triangular::BlockStructure::{Rectangular, TriangularLower};
use faer::linalg::matmul::{matmul, triangular};
use faer::linalg::triangular_solve::{
    solve_lower_triangular_in_place, solve_upper_triangular_in_place,
};
use faer::{Accum, Mat, MatRef, Par};
use rayon::prelude::*;

use super::patches::{Geometry, Patches};
use crate::settings::Budget;

/// Outputs that one task works on.
const ROWS_PER_TASK: usize = 128;

pub(crate) struct Moments {
    depth: usize,
    /// For each group.
    groups: Vec<Vec<Block>>,
    /// Of each column, in the quantized graph and in the float one.
    means: [Vec<f32>; 2],
    /// The variance of each column.
    energy: Vec<f32>,
}

/// Columns that are fitted together. Their correlation with the rest is ignored, which keeps the
/// cost linear in the depth.
pub(super) struct Block {
    /// Within the group, by rising variance.
    pub columns: Vec<usize>,
    /// The lower Cholesky factor of their damped covariance.
    pub factor: Mat<f32>,
    /// The covariance of what the input lacks with what it is.
    cross: Option<Mat<f32>>,
}

impl Block {
    /// `given` and `lacking` have a row for each patch. None if the numbers overflow.
    fn new(
        first: usize,
        given: MatRef<f32>,
        lacking: Option<MatRef<f32>>,
        damping: f32,
    ) -> Option<(Self, Vec<f32>)> {
        let (size, share) = (given.ncols(), 1.0 / given.nrows() as f32);
        let (mut covariance, mut cross) =
            (Mat::zeros(size, size), lacking.map(|_| Mat::zeros(size, size)));
        rayon::join(
            || {
                triangular::matmul(
                    covariance.as_mut(),
                    TriangularLower,
                    Accum::Replace,
                    given.transpose(),
                    Rectangular,
                    given,
                    Rectangular,
                    share,
                    Par::Seq,
                )
            },
            || {
                cross.iter_mut().zip(lacking).for_each(|(cross, lacking)| {
                    matmul(
                        cross.as_mut(),
                        Accum::Replace,
                        lacking.transpose(),
                        given,
                        share,
                        Par::Seq,
                    )
                })
            },
        );
        let energy: Vec<f32> = (0..size).map(|column| covariance[(column, column)]).collect();
        let mut order = Vec::from_iter(0..size);
        order.sort_by(|&a, &b| energy[a].total_cmp(&energy[b]));
        // The fewer rows there are for the unknowns, the less their correlations are to be trusted.
        let doubt = 0.5 * size as f32 * share;
        let floor = (damping + doubt / 10.0) * energy.iter().sum::<f32>() / size as f32 + 1e-30;
        let mut factor = Mat::from_fn(size, size, |i, j| match (order[i], order[j]) {
            (a, _) if i == j => energy[a] * (1.0 + doubt) + floor,
            (a, b) if i > j => covariance[(a.max(b), a.min(b))],
            _ => 0.0,
        });
        let mut scratch =
            MemBuffer::new(cholesky_in_place_scratch::<f32>(size, Par::Seq, Default::default()));
        cholesky_in_place(
            factor.as_mut(),
            Default::default(),
            Par::Seq,
            MemStack::new(&mut scratch),
            Default::default(),
        )
        .ok()?;
        let cross = cross.map(|cross| Mat::from_fn(size, size, |i, j| cross[(order[i], order[j])]));
        Some((
            Self { columns: order.iter().map(|column| first + column).collect(), factor, cross },
            energy,
        ))
    }

    /// This block's columns of some rows.
    pub fn gather(&self, rows: &[f32], depth: usize) -> Mat<f32> {
        Mat::from_fn(rows.len() / depth, self.columns.len(), |row, column| {
            rows[row * depth + self.columns[column]]
        })
    }
}

impl Moments {
    /// `given` is the input in the quantized graph, and `wanted` in the float one. None if they
    /// have no rows, or numbers that are not finite.
    pub(super) fn new(
        geometry: &Geometry,
        budget: &Budget,
        given: &mut Patches,
        wanted: Option<&mut Patches>,
        damping: f32,
    ) -> Option<Self> {
        let (depth, width) = (geometry.depth(), given.mean.len());
        let means = [
            given.mean.clone(),
            wanted.as_ref().map_or(&given.mean, |wanted| &wanted.mean).clone(),
        ];
        let (given, mut lacking) = (&*given.values(), wanted.map(Patches::values));
        let rows = Some(given.len() / width).filter(|&rows| rows > 0)?;
        if let Some(wanted) = &mut lacking {
            (wanted.len() == given.len()).then_some(())?;
            wanted.iter_mut().zip(given).for_each(|(wanted, given)| *wanted -= given);
        }
        let (channels, parts) =
            (depth / geometry.taps, depth.div_ceil(budget.block).min(depth / geometry.taps));
        let block = |index: usize| {
            let [start, end] =
                [0, 1].map(|side| (index % parts + side) * channels / parts * geometry.taps);
            let columns = |patches| {
                MatRef::from_row_major_slice(patches, rows, width)
                    .subcols(index / parts * depth + start, end - start)
            };
            Block::new(start, columns(given), lacking.as_deref().map(columns), damping)
        };
        let blocks =
            (0..geometry.groups * parts).into_par_iter().map(block).collect::<Option<Vec<_>>>()?;
        let energy = blocks.iter().flat_map(|(_, energy)| energy).copied().collect();
        let mut blocks = blocks.into_iter().map(|(block, _)| block);
        let groups = (0..geometry.groups).map(|_| blocks.by_ref().take(parts).collect()).collect();

        means.iter().flatten().all(|mean| mean.is_finite()).then_some(Self {
            depth,
            groups,
            means,
            energy,
        })
    }

    /// The columns of the group that an output is in.
    fn columns(&self, output: usize, outputs: usize) -> Range<usize> {
        let group = output / (outputs / self.groups.len());
        group * self.depth..(group + 1) * self.depth
    }

    /// How much an error in each of an output's weights matters.
    pub fn importance(&self, output: usize, outputs: usize) -> &[f32] {
        &self.energy[self.columns(output, outputs)]
    }

    /// Hands `task` a few whole rows at a time, with the first one's number and their blocks.
    pub(super) fn for_rows<T: Send>(
        &self,
        matrix: &mut [T],
        task: impl Fn(usize, &mut [T], &[Block], usize) + Sync,
    ) {
        let per_group = matrix.len() / self.groups.len();
        matrix.par_chunks_mut(per_group).zip(&self.groups).enumerate().for_each(
            |(group, (rows, blocks))| {
                rows.par_chunks_mut(ROWS_PER_TASK * self.depth).enumerate().for_each(
                    |(index, rows)| {
                        task(
                            group * per_group / self.depth + index * ROWS_PER_TASK,
                            rows,
                            blocks,
                            self.depth,
                        );
                    },
                );
            },
        );
    }

    /// Adds to the weights what lets them predict, from the input, the part that it lacks.
    pub fn refit(&self, weights: &mut [f32]) {
        // The whole correction would shrink the result, as none lets noise swell it. Either shifts
        // the mean after an activation; half keeps the variance as it was.
        let gain = 0.5;
        self.for_rows(weights, |_, rows, blocks, depth| {
            for (block, cross) in
                blocks.iter().filter_map(|block| Some((block, block.cross.as_ref()?)))
            {
                let old = block.gather(rows, depth);
                let mut change = Mat::zeros(old.ncols(), old.nrows());
                matmul(
                    change.as_mut(),
                    Accum::Replace,
                    cross.transpose(),
                    old.transpose(),
                    gain,
                    Par::Seq,
                );
                solve_lower_triangular_in_place(block.factor.as_ref(), change.as_mut(), Par::Seq);
                solve_upper_triangular_in_place(
                    block.factor.transpose(),
                    change.as_mut(),
                    Par::Seq,
                );
                for (index, row) in rows.chunks_exact_mut(depth).enumerate() {
                    block
                        .columns
                        .iter()
                        .zip(change.col_as_slice(index))
                        .for_each(|(&column, change)| row[column] += change);
                }
            }
        });
    }

    /// Moves the bias so that each output has the float layer's mean.
    pub fn correct_bias(&self, bias: &mut [f32], original: &[f32], rounded: &[f32]) {
        let outputs = bias.len();
        bias.par_iter_mut().enumerate().with_min_len(ROWS_PER_TASK).for_each(|(output, bias)| {
            let mean = |weights: &[f32], means: &[f32]| -> f64 {
                let pairs = weights[output * self.depth..]
                    .iter()
                    .zip(&means[self.columns(output, outputs)]);
                pairs.map(|(&weight, &mean)| f64::from(weight * mean)).sum()
            };
            *bias += (mean(original, &self.means[1]) - mean(rounded, &self.means[0])) as f32;
        });
    }
}
