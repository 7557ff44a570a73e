//! Products of matrices, and determinants.

use super::prelude::*;

pub const OPS: Table = &[
    ("MatMul", |n| {
        let [lhs, rhs] = n.inputs()?;
        one(product(n, lhs, rhs)?)
    }),
    ("Gemm", gemm),
    ("GroupedMatMul", grouped),
    ("Einsum", einsum),
    ("Det", determinant),
];

/// Keeps the unrolled elimination, which has some thirty ops for each row, of a sensible size.
const MOST_DETERMINANT_ROWS: usize = 64;

/// NumPy's product, in which either operand may be a vector.
pub fn product(b: &mut Builder, lhs: Value, rhs: Value) -> Result<Value> {
    ensure!(b.rank(lhs) > 0 && b.rank(rhs) > 0, "it cannot multiply scalars");
    let rows = b.raise_rank(lhs, 2)?;
    let columns = if b.rank(rhs) == 1 { b.expand_dims(rhs, 1)? } else { rhs };
    let result = b.matmul(rows, columns)?;
    let added = [(rows != lhs, b.rank(result) - 2), (columns != rhs, b.rank(result) - 1)];
    b.squeeze(result, &Vec::from_iter(added.iter().filter(|axis| axis.0).map(|axis| axis.1)))
}

/// `x` times the transpose of `filter`, plus `bias`, which may broadcast in any way.
pub fn linear(b: &mut Builder, x: Value, filter: Value, bias: Option<Value>) -> Result<Value> {
    let has_weights = b.type_of(filter).extents().is_some_and(|sizes| !sizes.contains(&0));
    if !has_weights || b.dtype(x) != DType::F32 || b.rank(x) < 2 {
        let columns = b.swap_last_axes(filter)?;
        let result = product(b, x, columns)?;
        return bias.map_or(Ok(result), |bias| b.build(result + bias));
    }
    let own = bias.filter(|&bias| b.shape(bias) == &b.shape(filter)[..1]);
    let fused = own.map_or_else(|| b.zero_bias(filter, 0), Ok)?;
    let result =
        b.op(FullyConnected { input: x, filter, bias: fused, activation: Activation::None })?;
    bias.filter(|_| own.is_none()).map_or(Ok(result), |bias| b.build(result + bias))
}

/// What the attributes of `Gemm` make of these operands.
pub fn general_product(
    n: &mut Node,
    [x, weights]: [Value; 2],
    bias: Option<Value>,
) -> Result<Value> {
    ensure!(n.rank(weights) == 2, "the weights cannot be {}", n.type_of(weights));
    let x = if n.flag("transA") && n.rank(x) > 1 { n.swap_last_axes(x)? } else { x };
    let filter = if n.flag("transB") { weights } else { n.swap_last_axes(weights)? };
    let (alpha, beta) = (n.float_or("alpha", 1.0), n.float_or("beta", 1.0));
    let whole = alpha.fract() == 0.0 && beta.fract() == 0.0;
    ensure!(whole || n.dtype(x).is_float(), "it scales integers by a fraction");
    let bias = match bias.filter(|_| beta != 0.0) {
        Some(bias) if beta != 1.0 => Some(n.build(bias * beta)?),
        bias => bias,
    };
    if alpha == 1.0 {
        return linear(n, x, filter, bias);
    }
    let scaled = linear(n, x, filter, None)? * alpha;
    n.build(bias.map_or(scaled.clone(), |bias| scaled + bias))
}

fn gemm(n: &mut Node) -> Result<Items> {
    let (operands, bias) = (n.inputs()?, n.optional(2)?);
    one(general_product(n, operands, bias)?)
}

/// Each row times the matrices of the groups that it picks.
fn grouped(n: &mut Node) -> Result<Items> {
    let (x, weights, groups) = (n.ranked(0, 2..=2)?, n.ranked(1, 3..=3)?, n.ranked(2, 2..=2)?);
    let (lhs, rhs) = (n.merge_axes(x, &[1, 0, 0, 1])?, n.gather(weights, groups, 0)?);
    let transpose_rhs = n.flag("transB");
    let rows = n.matmul_as(MatMul { lhs, rhs, transpose_lhs: false, transpose_rhs })?;
    let rows = n.squeeze(rows, &[2])?;
    let Some(bias) = n.optional(3)? else { return one(rows) };
    let bias = n.gather(bias, groups, 0)?;
    n.give_formula(rows + bias)
}

/// Without an arrow, the result has the letters that appear once, in alphabetical order.
fn einsum(n: &mut Node) -> Result<Items> {
    let equation = n.bytes("equation").ok_or_else(|| missing("equation"))?;
    let mut equation = String::from_utf8_lossy(equation).into_owned();
    if !equation.contains("->") {
        let once = |letter: &char| equation.matches(*letter).count() == 1;
        let letters: String = ('A'..='Z').chain('a'..='z').filter(once).collect();
        equation = format!("{equation}->...{letters}");
    }
    let operands = n.inputs_from(0)?;
    one(n.einsum(&equation, &operands)?)
}

/// Gaussian elimination with partial pivoting. Each step leaves a matrix that is one smaller.
fn determinant(n: &mut Node) -> Result<Items> {
    let input = n.ranked(0, 2..)?;
    let batch_axes = n.rank(input) - 2;
    let size = n.fixed_size(input, batch_axes)?;
    ensure!(n.fixed_size(input, batch_axes + 1)? == size, "the matrices are not square");
    ensure!(size <= MOST_DETERMINANT_ROWS, "it is limited to {MOST_DETERMINANT_ROWS} rows");
    let mut x = n.merge_axes(input, &[batch_axes, 1, 1])?;
    let (batch, unit) = (n.size_of(x, 0)?, n.scalar(DType::F32, 1.0));
    let shape = n.join_sizes(&[batch])?;
    let mut result = n.op(BroadcastTo { input: unit, shape })?;
    for left in (1..=size).rev() {
        let column = n.index_axis(x, 2, 0)?;
        let magnitudes = n.build(column.abs())?;
        let best =
            n.op(ArgReduce { kind: ArgKind::Max, input: magnitudes, axis: 1, to: DType::I32 })?;
        let (rows, chosen) = (n.indices_along(column, 1)?, n.append_axes(best, 1)?);
        let indices =
            n.build(rows.equals(0.0).select(chosen, rows * rows.differs(chosen).cast(DType::I32)))?;
        let swapped = n.op(Gather { input: x, indices, axis: 1, batch_axes: 1 })?;
        let top = n.slice_axis(swapped, 1, [0, 1, 1])?;
        let pivot = n.slice_axis(top, 2, [0, 1, 1])?;
        let factor = n.reshape(pivot, &[-1])?;
        result = n.build(result * best.equals(0.0).select(factor, -factor))?;
        if left > 1 {
            let below = n.slice_axis(swapped, 1, [1, i64::MAX, 1])?;
            let leading = n.slice_axis(below, 2, [0, 1, 1])?;
            let reduced = n.build(below - leading / pivot.equals(0.0).select(1.0, pivot) * top)?;
            x = n.slice_axis(reduced, 2, [1, i64::MAX, 1])?;
        }
    }
    let sizes = n.sizes_of(input)?;
    one(n.reshape_to(result, &sizes[..batch_axes])?)
}
