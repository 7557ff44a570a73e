//! Constant arithmetic before and after a layer moves into its weights. Batch normalisation
//! disappears this way.

use litesmith_ir::Constant;

use crate::algebra::rounding_is_harmless;
use crate::prelude::*;

/// A shared filter with more bytes than this is not worth storing twice to save a multiplication.
const LARGEST_COPIED_FILTER: usize = 64 * 1024;
/// Folding an input's offset makes the layer cancel it, which costs as many bits as it is large.
/// This much admits the centring of pixels.
const LARGEST_OFFSET: f64 = 128.0;

pub fn rules() -> Vec<Rule<'static>> {
    rules![
        fold_add_into_bias,
        fold_scale_into_filter,
        fold_input_scale,
        fold_input_offset,
        move_above_reshape
    ]
}

pub fn for_floats() -> Vec<Rule<'static>> {
    rules![fold_channel_scales]
}

pub fn for_memory() -> Vec<Rule<'static>> {
    rules![fold_channel_scales, fold_channel_offsets]
}

pub fn for_integers() -> Vec<Rule<'static>> {
    rules![scale_to_depthwise]
}

/// image * s  =>  depthwise(image, s), in which each channel's factor has a scale of its own. An
/// offset and an activation then fuse into that, too.
fn scale_to_depthwise(r: &mut Rewriter, op: &Binary) -> Rewrite {
    /// With fewer, this is the preparation of an input or an output.
    const FEWEST_CHANNELS: usize = 8;
    let [input, scale] = op.plain(BinaryKind::Mul)?;
    let factors = per_channel(r, &r.floats(scale)?, input)?;
    pattern(r.rank(input) == 4 && factors.len() >= FEWEST_CHANNELS)?;
    guard(r.def::<Standardize>(input).is_err(), "a normalisation stays in floats")?;
    let filter = r.literal(Constant::new(&[1, 1, 1, factors.len()], &factors));
    let (bias, padding, activation) = (r.zero_bias(filter, 3)?, Padding::Valid, Activation::None);
    Ok(r.op(Depthwise {
        input,
        filter,
        bias,
        stride: [1, 1],
        dilation: [1, 1],
        padding,
        activation,
    })?)
}

/// The layer that computes `value`, if nothing else sees that and no activation has clamped it.
fn open_layer(r: &Rewriter, value: Value) -> Match<(Op, Weights)> {
    let op = r.def::<Op>(value)?;
    let weights = op.weights().ok_or(Miss::Absent)?;
    r.sole(value)?;
    guard(op.activation() == Some(Activation::None), "an activation is in the way")?;
    Ok((op, weights))
}

/// A constant's values, if it has one in all or one for each channel of `x`.
fn per_channel(r: &Rewriter, constant: &Constant, x: Value) -> Match<Vec<f32>> {
    let along_channels = constant.shape().last().is_none_or(|&last| last == constant.len());
    let fits = constant.shape().len() <= r.rank(x)
        && (constant.len() == 1 || r.type_of(x).channels().is(constant.len() as i64));
    guard(along_channels && fits, "the constant is not per channel")?;
    Ok(constant.to_f32s())
}

fn scaled_filter(r: &mut Rewriter, weights: &Weights, axis: usize, factors: &[f32]) -> Rewrite {
    pattern(r.is_weight(weights.filter))?;
    let bytes = r.type_of(weights.filter).element_count().size().unwrap_or(0) * DType::F32.width();
    let copied = r.use_count(weights.filter) > 1 && bytes > LARGEST_COPIED_FILTER;
    guard(!copied, "a large filter would be stored twice")?;
    guard(factors.iter().all(|factor| factor.abs() < 1e20), "a factor could overflow the weights")?;
    rounding_is_harmless(r)?;
    match r.floats(weights.filter) {
        Ok(filter) => Ok(r.literal(filter.scaled(axis, factors))),
        Err(_) => crate::stored::scaled(r, weights.filter, axis, factors),
    }
}

/// layer(x, w, b) + c  =>  layer(x, w, b + c)
fn fold_add_into_bias(r: &mut Rewriter, add: &Binary) -> Rewrite {
    let [y, constant] = add.plain(BinaryKind::Add)?;
    let constant = r.floats(constant)?;
    let (layer, weights) = open_layer(r, y)?;
    let terms = per_channel(r, &constant, y)?;
    r.floats(weights.bias)?;
    let terms = r.literal(Constant::new(&[terms.len()], &terms));
    let bias = r.build(weights.bias + terms)?;
    Ok(r.op(layer.with_leading_operands(&[weights.input, weights.filter, bias]))?)
}

/// layer(x, w, b) * s  =>  layer(x, w * s, b * s);  c - layer(x, w, b)  =>  layer(x, -w, -b) + c
fn fold_scale_into_filter(r: &mut Rewriter, op: &Binary) -> Rewrite {
    let (y, scale, added) = match (op.plain(BinaryKind::Mul), op.plain(BinaryKind::Sub)) {
        (Ok([y, scale]), _) => (y, r.floats(scale)?, None),
        (_, Ok([c, y])) if r.constant(c).is_some() => (y, Constant::new(&[], &[-1f32]), Some(c)),
        _ => return Err(Miss::Absent),
    };
    let (layer, weights) = open_layer(r, y)?;
    let (factors, bias) = (per_channel(r, &scale, y)?, r.floats(weights.bias)?);
    let filter = scaled_filter(r, &weights, weights.output_axis, &factors)?;
    let bias = r.literal(bias.scaled(0, &factors).to_tensor());
    let scaled = r.op(layer.with_leading_operands(&[weights.input, filter, bias]))?;
    Ok(added.map_or(Ok(scaled), |c| r.build(scaled + c))?)
}

/// layer(x * s, w)  =>  layer(x, w * s), for one number `s`. Padding is zero either way.
fn fold_input_scale(r: &mut Rewriter, layer: &Op) -> Rewrite {
    let weights = layer.weights().ok_or(Miss::Absent)?;
    let (x, scale) = r.with_number(BinaryKind::Mul, weights.input)?;
    r.sole(weights.input)?;
    let filter = scaled_filter(r, &weights, weights.output_axis, &[scale as f32])?;
    Ok(r.op(layer.with_leading_operands(&[x, filter]))?)
}

/// The same for a scale on each channel, as after an RMS norm. It would spread the weights that
/// share a grid, so only float models get this.
fn fold_channel_scales(r: &mut Rewriter, layer: &Op) -> Rewrite {
    let weights = layer.weights().ok_or(Miss::Absent)?;
    let [x, scales] = r.binary(BinaryKind::Mul, weights.input)?;
    let factors = per_channel(r, &r.floats(scales)?, x)?;
    let shape = r.floats(weights.filter)?.shape().to_vec();
    guard(shape.last() == Some(&factors.len()), "the filter has groups")?;
    r.sole(weights.input)?;
    let filter = scaled_filter(r, &weights, shape.len() - 1, &factors)?;
    Ok(r.op(layer.with_leading_operands(&[x, filter]))?)
}

/// layer(x + c, w, b)  =>  layer(x, w, b + c * sum(w)), for one number `c`.
fn fold_input_offset(r: &mut Rewriter, layer: &Op) -> Rewrite {
    let weights = layer.weights().ok_or(Miss::Absent)?;
    let (_, offset) = r.with_number(BinaryKind::Add, weights.input)?;
    fold_offsets(r, layer, offset.abs(), |r, axes| {
        let sums = r.reduce(ReduceKind::Sum, weights.filter, axes, false)?;
        Ok(r.build(sums * offset)?)
    })
}

/// The same for an offset on each channel.
fn fold_channel_offsets(r: &mut Rewriter, layer: &Op) -> Rewrite {
    let weights = layer.weights().ok_or(Miss::Absent)?;
    let [x, offsets] = r.binary(BinaryKind::Add, weights.input)?;
    let offsets = per_channel(r, &r.floats(offsets)?, x)?;
    let filter = r.floats(weights.filter)?;
    guard(filter.shape().last() == Some(&offsets.len()), "the filter has groups")?;
    let largest = offsets.iter().map(|offset| offset.abs()).max_by(f32::total_cmp);
    fold_offsets(r, layer, largest.unwrap_or(0.0).into(), |r, axes| {
        let products = r.literal(filter.scaled(filter.shape().len() - 1, &offsets));
        Ok(r.reduce(ReduceKind::Sum, products, axes, false)?)
    })
}

/// `terms` gets the filter's axes to sum over, and gives what the offsets add to each output.
fn fold_offsets(
    r: &mut Rewriter,
    layer: &Op,
    largest: f64,
    terms: impl FnOnce(&mut Rewriter, &[usize]) -> Rewrite,
) -> Rewrite {
    let weights = layer.weights().ok_or(Miss::Absent)?;
    let [x, _] = r.binary(BinaryKind::Add, weights.input)?;
    r.floats(weights.filter).and(r.floats(weights.bias))?;
    r.sole(weights.input)?;
    let unpadded = |window: Sliding| window.padding == Padding::Valid || window.size == [1, 1];
    let sees_every_tap =
        layer.tag() == Tag::FullyConnected || layer.sliding(r).is_some_and(unpadded);
    guard(sees_every_tap, "the padding would not get the offset")?;
    guard(largest <= LARGEST_OFFSET, "the offset is large")?;
    rounding_is_harmless(r)?;
    let axes: Vec<usize> =
        (0..r.rank(weights.filter)).filter(|&axis| axis != weights.output_axis).collect();
    let terms = terms(r, &axes)?;
    let bias = r.build(weights.bias + terms)?;
    Ok(r.op(layer.with_leading_operands(&[x, weights.filter, bias]))?)
}

/// reshape(layer(x)) + c  =>  reshape(layer(x) + c'), where it can fuse. Activations move too.
fn move_above_reshape(r: &mut Rewriter, op: &Op) -> Rewrite {
    let (reshaped, constant) = match *op {
        Op::Unary(Unary { kind, input }) if kind.as_activation().is_some() => (input, None),
        Op::Binary(Binary { kind: BinaryKind::Add | BinaryKind::Mul, lhs, rhs, .. }) => {
            (lhs, r.floats(rhs).map(|_| Some(rhs))?)
        }
        _ => return Err(Miss::Absent),
    };
    let reshape = r.def::<Op>(reshaped)?;
    pattern(matches!(reshape, Op::Reshape(_) | Op::Squeeze(_)))?;
    let y = reshape.operands()[0];
    open_layer(r, y)?;
    r.sole(reshaped)?;
    let mut operands = vec![y];
    if let Some(constant) = constant {
        guard(
            r.type_of(constant).broadcasts_into(r.type_of(reshaped)),
            "the constant widens the shape",
        )?;
        operands.push(along_channels(r, constant, reshaped, y)?);
    }
    let moved = r.op(op.with_leading_operands(&operands))?;
    Ok(r.op(reshape.with_leading_operands(&[moved]))?)
}

/// A constant that broadcasts against `reshaped`, as one value for each channel of `y`.
fn along_channels(r: &mut Rewriter, constant: Value, reshaped: Value, y: Value) -> Rewrite {
    if r.type_of(constant).element_count().is(1) {
        return Ok(r.reshape(constant, &[])?);
    }
    // The channels became the last axes, and the constant must vary along no others.
    let (shape, own) = (r.shape(reshaped), r.shape(constant));
    let count = (1..=shape.len())
        .find(|&n| Dim::product(&shape[shape.len() - n..]) == r.type_of(y).channels());
    let count = count.filter(|&n| own[..own.len().saturating_sub(n)].iter().all(|size| size.is(1)));
    let count = count.ok_or(Miss::Guard("the constant is not per channel"))?;
    let mut sizes = vec![1; own.len().saturating_sub(count)];
    sizes.extend(shape[shape.len() - count..].iter().filter_map(Dim::fixed));
    let shape = r.vector(&sizes);
    let spread = r.op(BroadcastTo { input: constant, shape })?;
    Ok(r.reshape(spread, &[-1])?)
}
