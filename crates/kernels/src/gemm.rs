//! The matrix product behind convolutions, fully connected layers and batched products.
//!
//! The right-hand matrix is packed into panels two vectors wide. A tile of results stays in
//! registers while left-hand values are broadcast straight from where they lie, so a convolution
//! only has to say where each row starts: there is no im2col copy.
#![allow(unsafe_code, reason = "a bounds check per multiply-add would halve the speed")]

use fearless_simd::{Simd, dispatch, prelude::*};

use crate::strided::{self, Layout};
use crate::{Buffer, Clamp, Cpu, Pool};

/// Vectors in a panel.
const PANEL: usize = 2;
/// Left-hand values of one block of rows, which should stay in the second-level cache.
const BLOCK_VALUES: usize = 96 * 1024;
/// A packed matrix with fewer values stays in the first-level cache.
const SMALL_MATRIX: usize = 6 * 1024;
/// A multiple of every tile's height.
const BLOCK_STEP: usize = 42;
const MOST_BLOCK_ROWS: usize = 6 * BLOCK_STEP;

/// A `depth` by `columns` matrix, as `[panel][depth][vector][lane]`.
pub struct Packed {
    values: Buffer,
    pub(crate) depth: usize,
    pub(crate) columns: usize,
    lanes: usize,
}

#[inline(always)]
fn lanes<S: Simd>(_: S) -> usize {
    S::f32s::LEN
}

impl Packed {
    /// `layout` gives the strides of the depth and of the columns in `values`.
    pub fn new(
        cpu: Cpu,
        pool: &mut Pool,
        [depth, columns]: [usize; 2],
        values: &[f32],
        layout: &Layout,
    ) -> Self {
        let lanes = dispatch!(cpu.level, simd => lanes(simd));
        let vectors = columns.div_ceil(lanes);
        let buffer = pool.take(vectors * lanes * depth * size_of::<f32>());
        let mut packed = Self { values: buffer, depth, columns, lanes };
        if columns < lanes {
            packed.values.as_mut_slice::<f32>().fill(0.0);
        }
        for vector in 0..vectors {
            let from = layout.clone().stepped(1, packed.first_column(vector), 1);
            let (first, place) = (vector - vector % PANEL, vector % PANEL);
            let width = (vectors - first).min(PANEL) * lanes;
            let offset = first * lanes * depth + place * lanes;
            let to = Layout { offset, ..Layout::dense(&[depth, width]) };
            let target = (packed.values.as_mut_slice(), &to);
            strided::copy_typed(cpu, &[depth, lanes.min(columns)], (values, &from), target);
        }
        packed
    }

    pub fn recycle(self, pool: &mut Pool) {
        pool.give(self.values);
    }

    /// The last vector overlaps the one before it, so that every store is a whole vector.
    #[inline(always)]
    fn first_column(&self, vector: usize) -> usize {
        (vector * self.lanes).min(self.columns.saturating_sub(self.lanes))
    }
}

/// A left-hand matrix that is read in place. A row is a series of equally long runs.
pub(crate) struct Rows<'a> {
    pub values: &'a [f32],
    /// Fills in where consecutive rows start, from the given one on.
    pub starts: &'a (dyn Fn(usize, &mut [usize]) + Sync),
    /// Offsets of the runs from the start of their row, in ascending order.
    pub runs: &'a [usize],
}

/// What is done to the sums before they are stored.
#[derive(Clone, Copy)]
pub struct Epilogue<'a> {
    pub bias: Option<&'a [f32]>,
    pub clamp: Clamp,
}

impl Epilogue<'_> {
    pub const NONE: Self = Self { bias: None, clamp: Clamp::NONE };
}

/// `out = lhs · rhs` for a dense, row-major `lhs`.
pub fn multiply(cpu: Cpu, lhs: &[f32], rhs: &Packed, epilogue: Epilogue, out: &mut [f32]) {
    let starts = |first: usize, starts: &mut [usize]| {
        for (start, row) in starts.iter_mut().zip(first..) {
            *start = row * rhs.depth;
        }
    };
    let rows = Rows { values: lhs, starts: &starts, runs: &[0] };
    multiply_rows(cpu, &rows, rhs, epilogue, (out, rhs.columns, 0));
}

/// Writes the product into the columns of `out` from `first_column` on.
pub(crate) fn multiply_rows(
    cpu: Cpu,
    lhs: &Rows,
    rhs: &Packed,
    epilogue: Epilogue,
    (out, row_len, first_column): (&mut [f32], usize, usize),
) {
    let product = Product { lhs, rhs, epilogue, row_len, run_len: rhs.depth / lhs.runs.len() };
    let block_rows = if rhs.depth * rhs.columns <= SMALL_MATRIX {
        BLOCK_STEP
    } else {
        (BLOCK_VALUES / rhs.depth).next_multiple_of(BLOCK_STEP).clamp(BLOCK_STEP, MOST_BLOCK_ROWS)
    };
    cpu.for_rows(out, row_len, rhs.depth * rhs.columns / 8, |first_row, out| {
        let mut starts = [0; MOST_BLOCK_ROWS];
        for (index, block) in out.chunks_mut(block_rows * row_len).enumerate() {
            let starts = &mut starts[..block.len() / row_len];
            (lhs.starts)(first_row + index * block_rows, starts);
            dispatch!(cpu.level, simd => product.block(simd, starts, &mut block[first_column..]));
        }
    });
}

struct Product<'a> {
    lhs: &'a Rows<'a>,
    rhs: &'a Packed,
    epilogue: Epilogue<'a>,
    row_len: usize,
    run_len: usize,
}

/// `V` vectors of packed columns.
struct Panel<'a, S: Simd, const V: usize> {
    values: &'a [f32],
    columns: [usize; V],
    bias: [S::f32s; V],
}

impl Product<'_> {
    #[inline(always)]
    fn block<S: Simd>(&self, simd: S, starts: &[usize], out: &mut [f32]) {
        // These are the bounds that `tile` relies on.
        assert_eq!(self.rhs.lanes, S::f32s::LEN, "packed for other instructions");
        let reach = self.lhs.runs.iter().max().expect("a row has a run") + self.run_len;
        assert!(starts.iter().all(|start| start + reach <= self.lhs.values.len()));

        let vectors = self.rhs.columns.div_ceil(S::f32s::LEN);
        for vector in (0..vectors).step_by(PANEL) {
            if vector + PANEL <= vectors {
                self.panel::<S, PANEL>(simd, vector, starts, out);
            } else {
                self.panel::<S, 1>(simd, vector, starts, out);
            }
        }
    }

    #[inline(always)]
    fn panel<S: Simd, const V: usize>(
        &self,
        simd: S,
        first_vector: usize,
        starts: &[usize],
        out: &mut [f32],
    ) {
        let (lanes, depth) = (S::f32s::LEN, self.rhs.depth);
        let values = &self.rhs.values.as_slice()[first_vector * lanes * depth..];
        let mut panel = Panel::<S, V> {
            values: &values[..V * lanes * depth],
            columns: std::array::from_fn(|index| self.rhs.first_column(first_vector + index)),
            bias: [S::f32s::splat(simd, 0.0); V],
        };
        if let Some(bias) = self.epilogue.bias {
            let width = lanes.min(self.rhs.columns);
            for (vector, column) in panel.bias.iter_mut().zip(panel.columns) {
                vector.as_mut_slice()[..width].copy_from_slice(&bias[column..][..width]);
            }
        }
        let mut row = 0;
        while row < starts.len() {
            let (starts, out) = (&starts[row..], &mut out[row * self.row_len..]);
            // Seven rows need 17 registers, which only AVX-512 has among the x86 levels.
            row += match starts.len() {
                7.. if lanes == 16 => self.tile::<S, 7, V>(simd, &panel, starts, out),
                6.. if lanes < 16 => self.tile::<S, 6, V>(simd, &panel, starts, out),
                4.. => self.tile::<S, 4, V>(simd, &panel, starts, out),
                2.. => self.tile::<S, 2, V>(simd, &panel, starts, out),
                _ => self.tile::<S, 1, V>(simd, &panel, starts, out),
            };
        }
    }

    /// Computes the first `R` rows, and returns `R`.
    #[inline(always)]
    fn tile<S: Simd, const R: usize, const V: usize>(
        &self,
        simd: S,
        panel: &Panel<S, V>,
        starts: &[usize],
        out: &mut [f32],
    ) -> usize {
        let lanes = S::f32s::LEN;
        let starts: &[usize; R] = starts.first_chunk().expect("the caller counted the rows");
        let mut sums = [panel.bias; R];
        let mut weights = panel.values.as_ptr();
        for run in self.lhs.runs {
            let rows = starts.map(|start| self.lhs.values.as_ptr().wrapping_add(start + run));
            for step in 0..self.run_len {
                let mut columns = panel.bias;
                for column in &mut columns {
                    // SAFETY: the panel holds V vectors for each of `depth` steps, and the runs
                    // have at most `depth` steps together.
                    let vector = unsafe { std::slice::from_raw_parts(weights, lanes) };
                    *column = S::f32s::from_slice(simd, vector);
                    weights = weights.wrapping_add(lanes);
                }
                for (sums, row) in sums.iter_mut().zip(rows) {
                    // SAFETY: `block` has checked that every run of every row lies in the slice.
                    let value = S::f32s::splat(simd, unsafe { *row.add(step) });
                    for (sum, column) in sums.iter_mut().zip(columns) {
                        *sum = value.mul_add(column, *sum);
                    }
                }
            }
        }
        for sum in sums.as_flattened_mut() {
            *sum = self.epilogue.clamp.apply_to_vector(simd, *sum);
        }
        if self.rhs.columns >= lanes {
            for (row, sums) in sums.into_iter().enumerate() {
                for (sum, column) in sums.into_iter().zip(panel.columns) {
                    sum.store_slice(&mut out[row * self.row_len + column..][..lanes]);
                }
            }
        } else {
            for (row, sums) in sums.into_iter().enumerate() {
                let width = self.rhs.columns;
                out[row * self.row_len..][..width].copy_from_slice(&sums[0].as_slice()[..width]);
            }
        }
        R
    }
}
