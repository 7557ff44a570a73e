//! Products, tables and diagonals.

use crate::ops::*;
use crate::{Builder, DType, Result, Tensor, Value, ensure};

/// Keeps a matrix that stands for a transform or a resampling to 256 MB.
const MOST_TABLE_ELEMENTS: usize = 1 << 26;

impl Builder {
    /// An `f32` matrix from a function of its row and column.
    pub fn table(
        &mut self,
        [rows, columns]: [usize; 2],
        entry: impl Fn(usize, usize) -> f64,
    ) -> Result<Value> {
        ensure!(
            rows.saturating_mul(columns) <= MOST_TABLE_ELEMENTS,
            "it would need a {rows} by {columns} matrix, which is over the limit"
        );
        let values: Vec<f32> = (0..rows * columns)
            .map(|index| entry(index / columns, index % columns) as f32)
            .collect();
        Ok(self.literal(Tensor::new(&[rows, columns], &values)))
    }

    /// Multiplies every line along `axis` by a matrix `[old size, new size]`.
    pub fn transform_axis(&mut self, input: Value, axis: usize, matrix: Value) -> Result<Value> {
        let last = self.type_of(input).axis(-1)?;
        let lines = self.move_axis(input, axis, last)?;
        let rows = self.raise_rank(lines, 2)?;
        let product = self.matmul(rows, matrix)?;
        if last == 0 { self.squeeze(product, &[0]) } else { self.move_axis(product, last, axis) }
    }

    /// A matrix product of any element type. Only floats have a kernel.
    pub fn matmul_as(&mut self, op: MatMul) -> Result<Value> {
        if self.dtype(op.lhs) == DType::F32 {
            return self.op(op);
        }
        let lhs = if op.transpose_lhs { self.swap_last_axes(op.lhs)? } else { op.lhs };
        let rhs = if op.transpose_rhs { op.rhs } else { self.swap_last_axes(op.rhs)? };
        let rows = self.expand_dims(lhs, self.type_of(lhs).axis(-1)?)?;
        let columns = self.expand_dims(rhs, self.type_of(rhs).axis(-2)?)?;
        let terms = self.build(rows * columns)?;
        self.reduce(ReduceKind::Sum, terms, &[self.rank(terms) - 1], false)
    }

    /// Column minus row for the matrices in the last two axes: 0 on the main diagonal.
    pub fn diagonal_numbers(&mut self, matrices: Value) -> Result<Value> {
        let row_axis = self.type_of(matrices).axis(-2)?;
        let (rows, columns) =
            (self.indices_along(matrices, row_axis)?, self.indices_along(matrices, row_axis + 1)?);
        self.build(columns - rows)
    }

    /// The diagonal `offset` places right of the main one.
    pub fn diagonal(&mut self, matrices: Value, offset: i32) -> Result<Value> {
        let axis = self.type_of(matrices).axis(-2)?;
        let (rows, columns) = (self.size_of(matrices, axis)?, self.size_of(matrices, axis + 1)?);
        let (down, right) = ((-f64::from(offset)).max(0.0), f64::from(offset).max(0.0));
        let length = self.build((rows - down).at_most(columns - right))?;
        let (steps, flat) = (self.count_up_to(length)?, self.merge_with_next(matrices, axis)?);
        let places = self.build(steps * (columns + 1.0) + (columns * down + right))?;
        self.gather(flat, places, axis)
    }

    /// `matrices` with other values on the diagonal `offset` places right of the main one.
    pub fn with_diagonal(&mut self, matrices: Value, values: Value, offset: i32) -> Result<Value> {
        let (axis, numbers) = (self.type_of(matrices).axis(-2)?, self.diagonal_numbers(matrices)?);
        // Above the main diagonal a value's index is its row, and below it is its column.
        let (along, last) = (axis + usize::from(offset < 0), self.type_of(values).axis(-1)?);
        let (side, length) = (self.size_of(matrices, along)?, self.size_of(values, last)?);
        let amounts = [self.scalar(DType::I32, 0.0), self.build(side - length)?];
        let line = self.pad_axis(values, last, amounts, 0.0)?;
        let spread = self.expand_dims(line, last + usize::from(offset >= 0))?;
        self.build(numbers.equals(f64::from(offset)).select(spread, matrices))
    }
}
