//! Transposes that a neighbour can absorb. `layout` moves them to where that is so.

use crate::prelude::*;
use crate::shapes::before_reshape;

pub fn rules() -> Vec<Rule<'static>> {
    let mut rules = rules![absorb_into_matmul, absorb_into_columns, absorb_into_rows];
    rules.extend(rules![compose_transposes].into_iter().map(Rule::also_quantized));
    rules
}

/// transpose(transpose(x))  =>  transpose(x)
fn compose_transposes(r: &mut Rewriter, outer: &Transpose) -> Rewrite {
    let inner = r.def::<Transpose>(outer.input)?;
    let order: Vec<usize> = outer.order.iter().map(|&axis| inner.order[axis]).collect();
    Ok(r.transpose(inner.input, &order)?)
}

/// A transpose that puts a matrix's columns second to last becomes the product's flag, and at most
/// a transpose that leaves the innermost axis in place.
fn absorb_into_matmul(r: &mut Rewriter, op: &MatMul) -> Rewrite {
    let mut absorb = |operand: Value, only_whole: bool| -> Rewrite {
        let Transpose { input, mut order } = r.def(operand)?;
        let last = order.len() - 1;
        order.swap(last - 1, last);
        pattern(order.is_sorted() || !only_whole && order[last] == last)?;
        if !order.is_sorted() {
            r.sole(operand)?;
        }
        Ok(r.transpose(input, &order)?)
    };
    let absorbed = match absorb(op.lhs, true) {
        Ok(lhs) => MatMul { lhs, transpose_lhs: !op.transpose_lhs, ..*op },
        Err(_) => MatMul { rhs: absorb(op.rhs, false)?, transpose_rhs: !op.transpose_rhs, ..*op },
    };
    Ok(r.op(absorbed)?)
}

/// The last axes of `shape` that hold `count` elements together, and the first of them.
fn last_axes(shape: &[Dim], count: &Dim) -> Match<(usize, Vec<i64>)> {
    let first = (0..shape.len()).find(|&first| Dim::product(&shape[first..]).same_as(count));
    let sizes =
        |first| Some((first, shape[first..].iter().map(Dim::fixed).collect::<Option<_>>()?));
    first.and_then(sizes).ok_or(Miss::Absent)
}

/// `weights` with `axis` seen as having `sizes`, and those in `order`.
fn shuffled(
    r: &mut Rewriter,
    weights: Value,
    axis: usize,
    sizes: &[i64],
    order: &[usize],
) -> Rewrite {
    let shape: Vec<i64> = r.shape(weights).iter().filter_map(Dim::fixed).collect();
    let split = r.reshape(weights, &[&shape[..axis], sizes, &shape[axis + 1..]].concat())?;
    let mut whole = Vec::from_iter(0..r.rank(split));
    whole.splice(axis..axis + order.len(), order.iter().map(|inner| axis + inner));
    let moved = r.transpose(split, &whole)?;
    Ok(r.reshape(moved, &shape)?)
}

/// layer(reshape(transpose(x)), w)  =>  layer(reshape(x), w'), if the transpose only shuffles the
/// layer's input channels, as it does when an image is flattened.
fn absorb_into_columns(r: &mut Rewriter, layer: &Op) -> Rewrite {
    let weights = layer.weights().filter(|weights| weights.output_axis == 0).ok_or(Miss::Absent)?;
    let reshape = r.def::<Reshape>(weights.input)?;
    let Transpose { input, order } = r.def(reshape.input)?;
    let (axis, channels) = (r.rank(weights.filter) - 1, r.type_of(weights.input).channels());
    pattern(r.shape(weights.filter)[axis] == channels && r.is_weight(weights.filter))?;
    let (first, sizes) = last_axes(r.shape(reshape.input), &channels)?;
    guard(order[..first].iter().copied().eq(0..first), "the transpose moves more than channels")?;
    let inner: Vec<usize> = order[first..].iter().map(|axis| axis - first).collect();
    let filter =
        shuffled(r, weights.filter, axis, &sizes, &litesmith_ir::compose::inverse(&inner))?;
    let input = r.op(Reshape { input, ..reshape })?;
    Ok(r.op(layer.with_leading_operands(&[input, filter]))?)
}

/// transpose(reshape(layer(x, w)))  =>  reshape(layer(x, w')), if the transpose only shuffles the
/// layer's output channels. One that also moves squares of them to pixels is `depth_to_space`.
fn absorb_into_rows(r: &mut Rewriter, op: &Transpose) -> Rewrite {
    let y = before_reshape(r, op.input)?;
    let layer = r.def::<Op>(y)?;
    let weights = layer.weights().ok_or(Miss::Absent)?;
    let (filter, input) = (r.floats(weights.filter)?, r.type_of(weights.input));
    pattern(weights.output_axis == 0 && input.channels().size() == filter.shape().last().copied())?;
    r.floats(weights.bias)?;
    r.sole(y).and(r.sole(op.input)).and(r.sole(weights.filter))?;
    let shape = r.shape(op.input).to_vec();
    let (first, sizes) = last_axes(&shape, &r.type_of(y).channels())?;
    let block = match op.order[..] {
        _ if op.order[..first].iter().copied().eq(0..first) => None,
        [0, 1, down, 2, across, ..]
            if first == 3
                && r.rank(y) == 4
                && shape[..3] == r.shape(y)[..3]
                && shape[down] == shape[across] =>
        {
            shape[down].size()
        }
        _ => return Err(Miss::Guard("the transpose moves more than channels")),
    };
    let inner: Vec<usize> = op.order.iter().filter_map(|axis| axis.checked_sub(first)).collect();
    let [filter, bias] =
        [weights.filter, weights.bias].map(|each| shuffled(r, each, 0, &sizes, &inner));
    let mut input = r.op(layer.with_leading_operands(&[weights.input, filter?, bias?]))?;
    if let Some(block) = block {
        input = r.op(Blocks { kind: BlockKind::DepthToSpace, input, block })?;
    }
    r.reshape_to_result(input)
}
