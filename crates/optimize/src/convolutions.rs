//! The fastest form of each convolution and product.

use crate::prelude::*;
use crate::shapes::before_reshape;

pub fn rules() -> Vec<Rule<'static>> {
    rules![
        groups_to_depthwise,
        absorb_padding,
        recognise_dilation,
        matmul_to_fully_connected,
        keep_leading_axes
    ]
}

/// A convolution with one group per channel is a depthwise one.
fn groups_to_depthwise(r: &mut Rewriter, conv: &Conv) -> Rewrite {
    pattern(conv.groups(r).is_some_and(|groups| groups > 1))?;
    guard(r.shape(conv.filter)[3].is(1), "a group has several channels")?;
    let Conv { input, filter, bias, stride, dilation, padding, activation } = *conv;
    let filter = r.transpose(filter, &[3, 1, 2, 0])?;
    Ok(r.op(Depthwise { input, filter, bias, stride, dilation, padding, activation })?)
}

/// A convolution or a depthwise one on another input, with other padding and dilation.
fn respaced(op: &Op, input: Value, padding: Padding, dilation: [usize; 2]) -> Match<Op> {
    match *op {
        Op::Conv(ref op) => Ok(Conv { input, padding, dilation, ..*op }.into()),
        Op::Depthwise(ref op) => Ok(Depthwise { input, padding, dilation, ..*op }.into()),
        _ => Err(Miss::Absent),
    }
}

/// conv(pad(x)) without padding  =>  conv(x) with `same` padding, if that is what the pad adds.
fn absorb_padding(r: &mut Rewriter, op: &Op) -> Rewrite {
    let (Some(weights), Some(window)) = (op.weights(), op.sliding(r)) else {
        return Err(Miss::Absent);
    };
    pattern(window.padding == Padding::Valid)?;
    let pad = r.def::<Pad>(weights.input)?;
    let [0, 0, top, bottom, left, right, 0, 0] = r.constant_integers(pad.amounts)?[..] else {
        return Err(Miss::Guard("the batch or the channels are padded"));
    };
    guard(r.splat(pad.fill) == Some(0.0), "the padding is not zero")?;
    let is_same = |axis: usize, before: i64, after: i64| {
        // With a stride of 1 every size gets the same padding.
        let side = r.shape(pad.input)[axis + 1].size().or((window.stride[axis] == 1).then_some(1));
        side.map(|side| window.same_padding(axis, side).map(|amount| amount as i64)).is_some_and(
            |[first, last]| {
                before == first && (last..last + window.stride[axis] as i64).contains(&after)
            },
        )
    };
    guard(
        is_same(0, top, bottom) && is_same(1, left, right),
        "the amounts are not those of `same`",
    )?;
    let absorbed = r.op(respaced(op, pad.input, Padding::Same, window.dilation)?)?;
    guard(r.shape(absorbed)[1..] == r.result_type().shape[1..], "the result's size would change")?;
    Ok(absorbed)
}

/// batch_to_space(conv(space_to_batch(x)))  =>  a dilated conv(pad(x)). A sequence is an image of
/// height 1 to the convolution in the middle.
fn recognise_dilation(r: &mut Rewriter, outer: &BatchToSpace) -> Rewrite {
    let is_sequence = outer.block.len() == 1 && r.rank(outer.input) == 3;
    pattern(is_sequence || outer.block.len() == 2 && r.rank(outer.input) == 4)?;
    // Steps over the op that adds or removes a sequence's height.
    let across_height = |r: &Rewriter, value: Value| {
        if !is_sequence {
            return Ok(value);
        }
        let input = before_reshape(r, value)?;
        let (sequence, image) = if r.rank(value) == 3 { (value, input) } else { (input, value) };
        let (sequence, image) = (r.shape(sequence), r.shape(image));
        pattern(
            sequence.len() == 3
                && image.len() == 4
                && image[1].is(1)
                && image[2..] == sequence[1..],
        )?;
        r.sole(value).map(|()| input)
    };
    let convolved = across_height(r, outer.input)?;
    let conv = r.def::<Op>(convolved)?;
    let (Some(weights), Some(window)) = (conv.weights(), conv.sliding(r)) else {
        return Err(Miss::Absent);
    };
    let inner = r.def::<SpaceToBatch>(across_height(r, weights.input)?)?;
    let (added, cropped) =
        (r.constant_integers(inner.amounts)?, r.constant_integers(outer.amounts)?);
    r.sole(convolved)?;
    guard(inner.block == outer.block, "the blocks differ")?;
    let plain =
        (window.stride, window.dilation, window.padding) == ([1, 1], [1, 1], Padding::Valid);
    guard(plain, "the convolution has strides, dilation or padding")?;
    // Results that are cropped need not be computed, nor the padding that only they see.
    let mut pairs = [[0; 2]; 4];
    let amounts = pairs[3 - outer.block.len()..3].as_flattened_mut();
    amounts
        .iter_mut()
        .zip(added.iter().zip(cropped))
        .for_each(|(net, (added, cropped))| *net = added - cropped);
    guard(amounts.iter().all(|&net| net >= 0), "more is cropped than was padded")?;

    let image = if is_sequence { r.expand_dims(inner.input, 1)? } else { inner.input };
    let padded = r.pad(image, &pairs, 0.0)?;
    let dilation = if is_sequence { [1, outer.block[0]] } else { [outer.block[0], outer.block[1]] };
    let dilated = r.op(respaced(&conv, padded, Padding::Valid, dilation)?)?;
    Ok(if is_sequence { r.squeeze(dilated, &[1])? } else { dilated })
}

/// matmul(x, one constant matrix)  =>  fully_connected(x)
fn matmul_to_fully_connected(r: &mut Rewriter, op: &MatMul) -> Rewrite {
    let shape = r.type_of(op.rhs).extents().filter(|_| r.is_weight(op.rhs)).ok_or(Miss::Absent)?;
    let (batch, matrix) = shape.split_at(shape.len() - 2);
    pattern(!shape.contains(&0))?;
    guard(batch.iter().all(|&size| size == 1), "there are several matrices")?;
    let matrix = r.reshape(op.rhs, &[matrix[0] as i64, matrix[1] as i64])?;
    let filter = if op.transpose_rhs { matrix } else { r.transpose(matrix, &[1, 0])? };
    let input = if op.transpose_lhs { r.swap_last_axes(op.lhs)? } else { op.lhs };
    let bias = r.zero_bias(filter, 0)?;
    let product = r.op(FullyConnected { input, filter, bias, activation: Activation::None })?;
    Ok(r.raise_rank(product, shape.len())?)
}

/// reshape(fully_connected(reshape(x)))  =>  reshape(fully_connected(x)), and often no reshape.
fn keep_leading_axes(r: &mut Rewriter, outer: &Reshape) -> Rewrite {
    let layer = r.def::<FullyConnected>(outer.input)?;
    let input = before_reshape(r, layer.input)?;
    let keeps_rows = r.rank(input) > 0 && r.type_of(input).channels() == r.shape(layer.filter)[1];
    guard(keeps_rows, "the reshape changes the rows")?;
    r.sole(outer.input)?;
    let input = r.op(FullyConnected { input, ..layer })?;
    Ok(r.op(Reshape { input, ..*outer })?)
}
