//! Triangular systems and Cholesky factors, a row at a time.

use litesmith_ir::{Builder, Result, Value, ensure};

/// Each row takes a few ops.
const MOST_ROWS: usize = 2048;

#[derive(Clone, Copy)]
pub struct Triangle {
    pub is_lower: bool,
    pub is_transposed: bool,
    /// The diagonal is taken for ones, whatever it holds.
    pub has_unit_diagonal: bool,
}

/// The axis of the rows, and how many there are.
fn rows(b: &Builder, matrices: Value) -> Result<(usize, i64)> {
    let axis = b.type_of(matrices).axis(-2)?;
    let count = b.fixed_size(matrices, axis)?;
    ensure!(
        (1..=MOST_ROWS).contains(&count),
        "{count} rows are not within the limit of {MOST_ROWS}"
    );
    Ok((axis, count as i64))
}

/// The first index along `axis`, and the others.
fn peel(b: &mut Builder, x: Value, axis: usize) -> Result<[Value; 2]> {
    Ok([b.slice_axis(x, axis, [0, 1, 1])?, b.slice_axis(x, axis, [1, i64::MAX, 1])?])
}

/// `x` in `a x = y`, or in `x a = y` unless `on_left`.
pub fn solve_triangular(
    b: &mut Builder,
    [mut a, mut y]: [Value; 2],
    form: Triangle,
    on_left: bool,
) -> Result<Value> {
    let (axis, count) = rows(b, a)?;
    ensure!(b.rank(y) == b.rank(a), "{} does not fit {}", b.type_of(y), b.type_of(a));
    if !on_left || form.is_transposed {
        let swapped = Triangle { is_lower: !form.is_lower, is_transposed: false, ..form };
        let (a, form) =
            if form.is_transposed { (b.swap_last_axes(a)?, swapped) } else { (a, form) };
        if on_left {
            return solve_triangular(b, [a, y], form, true);
        }
        let y = b.swap_last_axes(y)?;
        let x = solve_triangular(b, [a, y], Triangle { is_transposed: true, ..form }, true)?;
        return b.swap_last_axes(x);
    }
    if !form.is_lower {
        (a, y) = (b.reverse(a, &[axis, axis + 1])?, b.reverse(y, &[axis])?);
    }
    let mut solved = Vec::new();
    for row in 0..count {
        let column = b.slice_axis(a, axis + 1, [row, row + 1, 1])?;
        let column = b.slice_axis(column, axis, [row, count, 1])?;
        let ([pivot, below], [first, rest]) = (peel(b, column, axis)?, peel(b, y, axis)?);
        let x = if form.has_unit_diagonal { first } else { b.build(first / pivot)? };
        y = b.build(rest - below * x)?;
        solved.push(x);
    }
    let x = b.concat(solved, axis)?;
    if form.is_lower { Ok(x) } else { b.reverse(x, &[axis]) }
}

/// Reads only the named triangle of `a`, and gives zeros in the other.
pub fn cholesky(b: &mut Builder, a: Value, is_lower: bool) -> Result<Value> {
    let (axis, count) = rows(b, a)?;
    let (mut rest, mut columns) = (if is_lower { a } else { b.swap_last_axes(a)? }, Vec::new());
    for done in 0..count {
        let [column, others] = peel(b, rest, axis + 1)?;
        let pivot = peel(b, column, axis)?[0];
        let column = b.build(column / pivot.sqrt())?;
        let (below, others) = (peel(b, column, axis)?[1], peel(b, others, axis)?[1]);
        let across = b.swap_last_axes(below)?;
        rest = b.build(others - below * across)?;
        columns.push(b.pad(
            column,
            &[vec![[0, 0]; axis], vec![[done, 0], [0, 0]]].concat(),
            0.0,
        )?);
    }
    let factor = b.concat(columns, axis + 1)?;
    if is_lower { Ok(factor) } else { b.swap_last_axes(factor) }
}
