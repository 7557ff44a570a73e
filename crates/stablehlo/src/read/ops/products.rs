//! Dots, convolutions, batch normalisation and linear algebra.

use super::prelude::*;
use super::reductions::window;
use crate::general::{Contraction, Convolution, Triangle};

pub const OPS: Table = &[
    ("dot_general", |n| {
        let both = |role: &str| {
            Ok::<_, litesmith_ir::Diagnostic>([
                n.counts(&format!("lhs_{role}_dimensions"))?,
                n.counts(&format!("rhs_{role}_dimensions"))?,
            ])
        };
        let how = Contraction { batch: both("batching")?, summed: both("contracting")? };
        dot(n, &how)
    }),
    ("dot", |n| {
        let last = n.operand(0).and_then(|lhs| n.type_of(lhs).axis(-1))?;
        dot(n, &Contraction { summed: [vec![last], vec![0]], ..Contraction::default() })
    }),
    ("einsum unary_einsum", |n| {
        let (equation, operands) = (n.text("einsum_config")?, n.operands_from(0)?);
        one(n.einsum(equation, &operands)?)
    }),
    ("convolution", |n| n.ints("padding").and_then(|edges| convolve(n, &edges))),
    ("dynamic_conv", dynamic_convolution),
    ("batch_norm_inference", |n| {
        let [x, statistics @ ..] = n.operands::<5>()?;
        one(batch_norm(n, x, statistics)?)
    }),
    ("batch_norm_training", |n| {
        let [x, scale, offset] = n.operands()?;
        let channels = n.axis("feature_index", x)?;
        let axes = Vec::from_iter((0..n.rank(x)).filter(|&axis| axis != channels));
        let [mean, variance] = n.moments(x, &axes)?.map(|moment| n.squeeze(moment, &axes));
        let (mean, variance) = (mean?, variance?);
        many([batch_norm(n, x, [scale, offset, mean, variance])?, mean, variance])
    }),
    ("triangular_solve", |n| {
        let is_transposed = matches!(n.text("transpose_a")?, "TRANSPOSE" | "ADJOINT");
        let form = Triangle {
            is_lower: n.flag("lower")?,
            is_transposed,
            has_unit_diagonal: n.flag("unit_diagonal")?,
        };
        let (operands, on_left) = (n.operands()?, n.flag("left_side")?);
        one(general::solve_triangular(n, operands, form, on_left)?)
    }),
    ("cholesky", |n| {
        let (matrices, is_lower) = (n.operand(0)?, n.flag("lower")?);
        one(general::cholesky(n, matrices, is_lower)?)
    }),
];

/// The two factors, and the type that they are multiplied in.
fn factors(n: &mut Node) -> Result<([Value; 2], DType)> {
    let (mut operands, to) = (n.operands()?, n.result_dtype()?);
    for side in (0..2).filter(|_| to.is_float()) {
        if n.is_u64(side) {
            operands[side] = super::unsigned::to_float(n, operands[side], to)?;
        }
    }
    Ok((operands, to))
}

fn dot(n: &mut Node, how: &Contraction) -> Result<Items> {
    let (operands, to) = factors(n)?;
    one(general::dot(n, operands, how, to)?)
}

fn convolve(n: &mut Node, edges: &[i64]) -> Result<Items> {
    let spatial = |of: &str| n.counts(&format!("{of}_spatial_dimensions"));
    let axis = |name: &str| n.count(&format!("{name}_dimension")).map(|axis| vec![axis]);
    let input_axes = [axis("input_batch")?, spatial("input")?, axis("input_feature")?].concat();
    let reversal = n.ints("window_reversal")?;
    let how = Convolution {
        filter_axes: [
            spatial("kernel")?,
            axis("kernel_input_feature")?,
            axis("kernel_output_feature")?,
        ]
        .concat(),
        output_axes: [axis("output_batch")?, spatial("output")?, axis("output_feature")?].concat(),
        window: window(n, input_axes.len() - 2, ["rhs_dilation", "lhs_dilation"], edges)?,
        mirrored: (0..reversal.len().min(input_axes.len() - 2))
            .filter(|&axis| reversal[axis] != 0)
            .collect(),
        channel_groups: n.count_or("feature_group_count", Some(1))?,
        batch_groups: n.count_or("batch_group_count", Some(1))?,
        input_axes,
    };
    let (operands, to) = factors(n)?;
    one(general::convolve(n, operands, &how, to)?)
}

/// Padding that depends on open sizes is applied before the convolution.
fn dynamic_convolution(n: &mut Node) -> Result<Items> {
    let (input, amounts, spatial) =
        (n.operand(0)?, n.sizes_at(2)?, n.counts("input_spatial_dimensions")?);
    if n.constant(amounts).is_some() || n.counts("lhs_dilation")?.iter().any(|&step| step != 1) {
        return n
            .constant_at(2, "the padding of a dilated input")
            .and_then(|edges| convolve(n, &edges));
    }
    let (rank, dtype, flat) = (n.rank(input), n.dtype(input), n.reshape(amounts, &[-1])?);
    let [low, high] = [0, 1].map(|side| {
        let amount = |axis| match spatial.iter().position(|&own| own == axis) {
            Some(row) => n.index_axis(flat, 0, (2 * row + side) as i64),
            None => Ok(n.scalar(DType::I32, 0.0)),
        };
        (0..rank).map(amount).collect::<Result<Vec<_>>>().and_then(|amounts| n.join_sizes(&amounts))
    });
    let (zero, edges) = (n.zeros(dtype, &[]), [low?, high?]);
    n.inputs[0] = Item::Tensor(general::pad_by(n, input, zero, edges, &vec![0; rank])?);
    convolve(n, &[])
}

fn batch_norm(n: &mut Node, x: Value, vectors: [Value; 4]) -> Result<Value> {
    let (after, epsilon) =
        (n.axis("feature_index", x).map(|axis| n.rank(x) - 1 - axis)?, n.real("epsilon")?);
    let [scale, offset, mean, variance] = vectors.map(|vector| n.append_axes(vector, after));
    n.batch_norm(x, [scale?, offset?, mean?, variance?], epsilon)
}
