//! Matrix products that a model computes piece by piece.

use crate::prelude::*;
use crate::shapes::before_reshape;

pub fn rules() -> Vec<Rule<'static>> {
    rules![merge_layer_rows, merge_layer_columns, merge_products, drop_batch_reshapes]
}

/// The ops whose results are joined, if nothing else needs those.
fn parts<T: OpKind>(r: &Rewriter, concat: &Concat) -> Match<Vec<T>> {
    let parts: Vec<T> = concat.inputs.iter().map(|&input| r.def(input)).collect::<Match<_>>()?;
    pattern(parts.len() > 1)?;
    concat.inputs.iter().try_for_each(|&input| r.sole(input)).map(|()| parts)
}

/// concat(layer(x, w), layer(y, w))  =>  layer(concat(x, y), w), which reads the weights once.
fn merge_layer_rows(r: &mut Rewriter, concat: &Concat) -> Rewrite {
    let parts = parts::<FullyConnected>(r, concat)?;
    pattern(concat.axis + 1 < r.result_type().rank())?;
    let like_first =
        |part: &FullyConnected| FullyConnected { input: parts[0].input, ..*part } == parts[0];
    guard(parts.iter().all(like_first), "the weights differ")?;
    pattern(!r.type_of(parts[0].filter).is_quantized())?;
    let input = r.concat(parts.iter().map(|part| part.input).collect(), concat.axis)?;
    Ok(r.op(FullyConnected { input, ..parts[0] })?)
}

/// concat(layer(x, v), layer(x, w)) of channels  =>  layer(x, concat(v, w))
fn merge_layer_columns(r: &mut Rewriter, concat: &Concat) -> Rewrite {
    let parts = parts::<FullyConnected>(r, concat)?;
    pattern(concat.axis + 1 == r.result_type().rank())?;
    for part in &parts {
        r.floats(part.filter).and(r.floats(part.bias))?;
        guard(
            (part.input, part.activation) == (parts[0].input, parts[0].activation),
            "the inputs or the activations differ",
        )?;
        r.sole(part.filter)?;
    }
    let filter = r.concat(parts.iter().map(|part| part.filter).collect(), 0)?;
    let bias = r.concat(parts.iter().map(|part| part.bias).collect(), 0)?;
    Ok(r.op(FullyConnected { filter, bias, ..parts[0] })?)
}

/// concat(x @ w, y @ w) of rows  =>  concat(x, y) @ w;
/// concat(x @ v, y @ w) of batches  =>  concat(x, y) @ concat(v, w)
fn merge_products(r: &mut Rewriter, concat: &Concat) -> Rewrite {
    let (parts, rank, axis) = (parts::<MatMul>(r, concat)?, r.result_type().rank(), concat.axis);
    let first = &parts[0];
    pattern(axis + 1 < rank && !first.transpose_lhs)?;
    // Operands that differ only along the axis, and do not broadcast along it.
    let joins = |side: fn(&MatMul) -> Value| {
        parts.iter().zip(&concat.inputs).all(|(part, &product)| {
            let (shape, wanted) = (r.shape(side(part)), r.shape(side(first)));
            let fits = |a: usize| {
                shape[a].same_as(if a == axis { &r.shape(product)[a] } else { &wanted[a] })
            };
            let is_plain =
                !r.type_of(side(part)).is_quantized() && [shape.len(), wanted.len()] == [rank; 2];
            is_plain
                && (0..rank).all(fits)
                && MatMul { lhs: first.lhs, rhs: first.rhs, ..*part } == *first
        })
    };
    let is_shared = axis + 2 == rank && parts.iter().all(|part| part.rhs == first.rhs);
    guard(
        joins(|part| part.lhs) && (is_shared || axis + 2 < rank && joins(|part| part.rhs)),
        "the operands do not join",
    )?;
    let lhs = r.concat(parts.iter().map(|part| part.lhs).collect(), axis)?;
    let rhs = if is_shared {
        first.rhs
    } else {
        r.concat(parts.iter().map(|part| part.rhs).collect(), axis)?
    };
    Ok(r.op(MatMul { lhs, rhs, ..*first })?)
}

/// reshape(reshape(x) @ reshape(y)) that only merge and restore batch axes  =>  x @ y
fn drop_batch_reshapes(r: &mut Rewriter, outer: &Reshape) -> Rewrite {
    /// Devices multiply on at most this many axes.
    const MOST_RANK: usize = 4;
    let (op, result) = (r.def::<MatMul>(outer.input)?, r.result_type());
    let (lhs, rhs) = (before_reshape(r, op.lhs)?, before_reshape(r, op.rhs)?);
    let same =
        |a: &[Dim], b: &[Dim]| a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.same_as(b));
    let (batch, _) = result
        .shape
        .split_last_chunk::<2>()
        .filter(|_| result.rank() <= MOST_RANK)
        .ok_or(Miss::Absent)?;
    let (merged_batch, _) = r.shape(outer.input).split_last_chunk::<2>().ok_or(Miss::Absent)?;
    let only_merges = |whole: &[Dim], merged: Value| {
        same(whole, &[batch, &r.shape(merged)[r.rank(merged) - 2..]].concat())
            && same(&r.shape(merged)[..r.rank(merged) - 2], merged_batch)
    };
    let sides = [(r.shape(lhs), op.lhs), (r.shape(rhs), op.rhs), (&result.shape[..], outer.input)];
    guard(
        sides.into_iter().all(|(whole, merged)| only_merges(whole, merged)),
        "a reshape changes more than the batch axes",
    )?;
    r.sole(outer.input)?;
    Ok(r.op(MatMul { lhs, rhs, ..op })?)
}
