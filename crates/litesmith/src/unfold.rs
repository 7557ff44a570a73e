//! Matrix products as fully connected layers, for runtimes and delegates that lack `BATCH_MATMUL`.

use litesmith_ir::ops::*;
use litesmith_ir::rewrite::{Rewrite, Rewriter, guard};
use litesmith_ir::{DType, Diagnostic, Dim, Module, Value, error, rules};

use crate::{Result, passes};

/// Each matrix in a batch takes several operators.
const MOST_MATRICES: usize = 1024;

pub(crate) fn unfold_matmuls(module: &mut Module) -> Result<()> {
    passes::run_rules(module, rules![matmul_as_layers])?;
    let mut left = Vec::new();
    for function in &module.functions {
        function.graph.walk(&mut |graph, node| {
            let is_left = matches!(graph.op_of(node), Op::MatMul(_));
            left.extend(
                is_left.then(|| error!("a BATCH_MATMUL is left").at(graph.origin_of(node))),
            );
        });
    }
    if left.is_empty() {
        return Ok(());
    }
    Err(Diagnostic::listing("cannot unfold every matrix product", &left)
        .note(format!("a product must be of floats, with at most {MOST_MATRICES} matrices"))
        .help("fix the inputs' sizes, or leave the products as they are"))
}

/// a @ b  =>  stack(layer(a[0], b[0]'), layer(a[1], b[1]'), ...)
fn matmul_as_layers(r: &mut Rewriter, op: &MatMul) -> Rewrite {
    guard([op.lhs, op.rhs].iter().all(|&side| r.dtype(side) == DType::F32), "it is not of floats")?;
    let rank = r.rank(op.lhs).max(r.rank(op.rhs));
    let (lhs, rhs) = (r.raise_rank(op.lhs, rank)?, r.raise_rank(op.rhs, rank)?);
    let size = |axis: usize| {
        let sizes = [lhs, rhs].map(|side| Dim::size(&r.type_of(side).shape[axis]));
        Some(sizes[0]?.max(sizes[1]?))
    };
    let batch: Option<Vec<usize>> = (0..rank - 2).map(size).collect();
    let count = batch.iter().flatten().fold(1usize, |count, &size| count.saturating_mul(size));
    guard(batch.is_some() && (1..=MOST_MATRICES).contains(&count), "the batch is open or large")?;
    let lhs = if op.transpose_lhs { r.swap_last_axes(lhs)? } else { lhs };
    let rhs = if op.transpose_rhs { rhs } else { r.swap_last_axes(rhs)? };
    Ok(layers(r, lhs, rhs, &batch.unwrap_or_default())?)
}

fn layers(r: &mut Rewriter, input: Value, filter: Value, batch: &[usize]) -> Result<Value> {
    let Some((&size, inner)) = batch.split_first() else {
        let units = r.fixed_size(filter, 0)?;
        let bias = r.zeros(DType::F32, &[units]);
        return r.op(FullyConnected { input, filter, bias, activation: Activation::None });
    };
    let mut parts = Vec::new();
    for index in 0..size {
        let mut row = |side| {
            let last = r.fixed_size(side, 0)?.saturating_sub(1);
            r.index_axis(side, 0, index.min(last) as i64)
        };
        let (input, filter) = (row(input)?, row(filter)?);
        parts.push(layers(r, input, filter, inner)?);
    }
    r.stack(&parts, 0)
}
