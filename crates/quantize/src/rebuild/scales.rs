//! The steps of a weight matrix's grids. The matrix has a row for each output.

use std::ops::Range;

use half::{bf16, f16};
use litesmith_ir::{Constant, Quantization};
use litesmith_kernels::quantize::best_step;
use litesmith_kernels::reduce::Extremes;
use litesmith_kernels::{Cpu, Pool};
use rayon::prelude::*;

use crate::fitting::Moments;
use crate::grids::weight_scale;
use crate::recipe::Granularity;

pub(super) const BLOCK: usize = 32;
/// In a longer row of int8 weights, no step is luckier than the finest that fits.
const LONGEST_SEARCHED_ROW: usize = 64;

/// How weights are stored.
#[derive(Clone, Copy)]
pub(super) struct Format {
    pub bits: u8,
    pub granularity: Granularity,
}

pub(crate) struct Scales {
    pub(super) steps: Vec<f32>,
    /// How many neighbouring weights share a step.
    run: usize,
    format: Format,
}

/// Calls `each` for every `run` of weights, reading them tile by tile. None if it gives none.
fn by_runs(
    matrix: &Constant,
    run: usize,
    each: impl Fn(usize, &[f32]) -> Option<f32> + Sync,
) -> Option<Vec<f32>> {
    let mut tiles: Vec<Range<usize>> = Vec::new();
    for tile in matrix.tiles() {
        match tiles.last_mut().filter(|last| last.end % run != 0) {
            Some(last) => last.end = tile.end,
            None => tiles.push(tile),
        }
    }
    let of_tile = |pool: &mut Pool, tile: Range<usize>| {
        let values = matrix.evaluate(tile.clone(), pool);
        let found: Option<Vec<f32>> = (tile.start / run..)
            .zip(values.values().chunks(run))
            .map(|(index, run)| each(index, run))
            .collect();
        values.recycle(pool);
        found
    };
    let found: Option<Vec<Vec<f32>>> =
        tiles.into_par_iter().map_init(Pool::default, of_tile).collect();
    matrix.release(0..matrix.len());
    Some(found?.concat())
}

fn magnitude(values: &[f32]) -> Option<f32> {
    Some(Extremes::of(Cpu::serial(), values)).filter(|range| range.finite).map(Extremes::magnitude)
}

/// The largest absolute value in each `run`. None if a weight is not finite.
pub(super) fn magnitudes(matrix: &Constant, run: usize) -> Option<Vec<f32>> {
    let row = run.min(matrix.len() / matrix.shape()[0]);
    let rows = by_runs(matrix, row, |_, values| magnitude(values))?;
    Some(rows.chunks(run / row).map(|rows| rows.iter().copied().fold(0.0, f32::max)).collect())
}

/// Files hold a block's step as a half float, and XNNPACK keeps only eight bits of that.
fn storable(step: f32) -> f32 {
    f16::from_f32(bf16::from_f32(step).to_f32()).max(f16::MIN_POSITIVE_SUBNORMAL).to_f32()
}

impl Scales {
    pub(super) fn given(steps: Vec<f32>, matrix: &Constant, format: Format) -> Self {
        Self { run: matrix.len() / steps.len(), steps, format }
    }

    /// None if a weight is not finite, or too large for the format.
    pub(super) fn new(
        matrix: &Constant,
        format: Format,
        searches: bool,
        moments: Option<&Moments>,
    ) -> Option<Self> {
        let (rows, depth) = (matrix.shape()[0], matrix.len() / matrix.shape()[0]);
        let run = match format.granularity {
            Granularity::Tensor => matrix.len(),
            Granularity::Channel => depth,
            Granularity::Block => BLOCK,
        };
        let mut scales = Self { steps: Vec::new(), run, format };
        let (levels, cpu) = (scales.levels(), Cpu::serial());
        let settle = |step: f32| {
            if format.granularity == Granularity::Block { storable(step) } else { step }
        };
        scales.steps =
            if searches && run <= depth && (format.bits < 8 || run <= LONGEST_SEARCHED_ROW) {
                // Where the largest weight lands. With 4 bits, clipping it may well pay.
                let (first, stride) =
                    if format.bits < 8 { (levels[1] - 0.5, 0.2) } else { (levels[1], -1.3) };
                by_runs(matrix, run, |index, values| {
                    let (largest, (row, column)) =
                        (magnitude(values)?, (index * run / depth, index * run % depth));
                    let steps = std::array::from_fn(|place| {
                        settle(weight_scale(largest, first + stride * place as f32))
                    });
                    let importance =
                        moments.map(|moments| &moments.importance(row, rows)[column..]);
                    Some(best_step(cpu, values, importance, levels, &steps))
                })?
            } else {
                magnitudes(matrix, run)?
                    .into_iter()
                    .map(|largest| settle(weight_scale(largest, levels[1])))
                    .collect()
            };
        scales.steps.iter().all(|step| step.is_finite()).then_some(scales)
    }

    /// The lowest and highest integer. Some int8 kernels overflow on -128.
    pub fn levels(&self) -> [f32; 2] {
        if self.format.bits == 8 { [-127.0, 127.0] } else { [-8.0, 7.0] }
    }

    /// The steps in one column, from row `first` on.
    pub fn of_column(&self, first: usize, column: usize, depth: usize, steps: &mut [f32]) {
        let from = self.steps[(first * depth + column) / self.run..].iter();
        match depth / self.run {
            0 => steps.fill(self.steps[0]),
            per_row => {
                steps.iter_mut().zip(from.step_by(per_row)).for_each(|(slot, step)| *slot = *step)
            }
        }
    }

    pub(super) fn step(&self, index: usize) -> f32 {
        self.steps[index / self.run]
    }

    /// For a filter whose outputs lie along `axis`.
    pub(super) fn into_grid(self, axis: usize) -> Quantization {
        let grid = Quantization {
            bits: Some(self.format.bits).filter(|&bits| bits < 8),
            ..Quantization::symmetric(self.steps, axis)
        };
        match self.format.granularity {
            Granularity::Block => Quantization { axis: None, block: Some(BLOCK), ..grid },
            _ => grid,
        }
    }
}
