//! Diagonals and bands.

use super::prelude::*;

pub const OPS: Table = &[
    ("MatrixDiag MatrixDiagV2 MatrixDiagV3", from_diagonal),
    ("MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3", diagonal),
    ("MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3", set_diagonal),
    ("MatrixBandPart", band),
    ("Diag", |n| vector_only(n, 1).and_then(from_diagonal)),
    ("DiagPart", |n| vector_only(n, 2).and_then(diagonal)),
    ("Cross", cross),
];

fn vector_only<'m, 'n, 'a>(n: &'m mut Node<'n, 'a>, rank: usize) -> Result<&'m mut Node<'n, 'a>> {
    let input = n.operand(0)?;
    ensure!(n.rank(input) == rank, "only the diagonal of one matrix is supported");
    Ok(n)
}

/// Which diagonal an input names; the oldest ops have no such input.
fn offset_at(n: &mut Node, index: usize) -> Result<i32> {
    let offsets =
        if n.inputs.len() > index { n.numbers_at(index, "the diagonal")? } else { vec![0] };
    match offsets[..] {
        [first, ref rest @ ..] if rest.iter().all(|&other| other == first) => Ok(first as i32),
        _ => Err(error!("several diagonals at once are not supported")
            .help("handle each diagonal on its own")),
    }
}

fn from_diagonal(n: &mut Node) -> Result<Items> {
    let (values, offset) = (n.operand(0)?, offset_at(n, 1)?);
    let (mut sizes, dtype) = (n.sizes_of(values)?, n.dtype(values));
    let length = sizes.pop().ok_or_else(|| error!("the diagonal is a scalar"))?;
    let (input, stated) = match n.inputs.len() {
        1 => (n.zeros(dtype, &[]), [-1; 2]),
        _ => (n.operand(4)?, [n.number_at(2, "the height")?, n.number_at(3, "the width")?]),
    };
    // Without a stated size, the matrix is square if both are open, else as small as it can be.
    let room =
        if stated == [-1; 2] { [offset.abs(); 2] } else { [(-offset).max(0), offset.max(0)] };
    for (stated, room) in stated.into_iter().zip(room) {
        sizes.push(if stated < 0 {
            n.build(length + f64::from(room))?
        } else {
            n.scalar(DType::I32, stated as f64)
        });
    }
    let shape = n.join_sizes(&sizes)?;
    let background = n.op(BroadcastTo { input, shape })?;
    one(n.with_diagonal(background, values, offset)?)
}

fn diagonal(n: &mut Node) -> Result<Items> {
    let (matrices, offset) = (n.operand(0)?, offset_at(n, 1)?);
    one(n.diagonal(matrices, offset)?)
}

fn set_diagonal(n: &mut Node) -> Result<Items> {
    let ([matrices, values], offset) = (n.operands()?, offset_at(n, 2)?);
    one(n.with_diagonal(matrices, values, offset)?)
}

/// A negative width keeps that whole triangle.
fn band(n: &mut Node) -> Result<Items> {
    let (matrices, below, above) = (n.operand(0)?, n.sizes_at(1)?, n.sizes_at(2)?);
    let numbers = n.diagonal_numbers(matrices)?;
    let within = |distance: Formula, width: Value| {
        distance.not_above(width.below(0.0).select(f64::from(i32::MAX), width))
    };
    n.give_formula(within(-numbers, below).and(within(numbers.into(), above)).select(matrices, 0.0))
}

fn cross(n: &mut Node) -> Result<Items> {
    let [a, b] = n.operands()?;
    let (axis, next, previous) =
        (n.type_of(a).axis(-1)?, n.vector(&[1, 2, 0]), n.vector(&[2, 0, 1]));
    let mut term =
        |first, second| Ok::<_, Diagnostic>(n.gather(a, first, axis)? * n.gather(b, second, axis)?);
    let product = term(next, previous)? - term(previous, next)?;
    n.give_formula(product)
}
