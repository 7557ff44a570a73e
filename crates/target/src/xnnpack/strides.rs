//! Pixels that are computed and then stepped over, as between the stages of many residual networks.

use super::prelude::*;

/// How far up from the strided layers a convolution is looked for.
const LONGEST_CHAIN: usize = 8;

pub(super) fn rules() -> Vec<Rule<'static>> {
    rules![hoist_stride]
}

/// The stride of a convolution that sees one pixel at a time.
fn pointwise_stride(r: &Rewriter, op: &Op) -> Option<[usize; 2]> {
    let window = op.sliding(r).filter(|window| op.tag() == Tag::Conv && window.size == [1, 1])?;
    Some(window.stride)
}

/// conv1x1(f(layer(x))) with a stride  =>  conv1x1(f(layer(x) with that stride))
///
/// Each such user of the tensor makes the same ops, which are then merged.
fn hoist_stride(r: &mut Rewriter, conv: &Conv) -> Rewrite {
    let stride = pointwise_stride(r, &conv.clone().into()).ok_or(Miss::Absent)?;
    pattern(stride != [1, 1] && leads_to_layer(r, conv.input, LONGEST_CHAIN))?;
    let skips = |user| pointwise_stride(r, r.op_of(user)) == Some(stride);
    guard(
        r.users(conv.input).all(skips) && !r.outputs().contains(&conv.input),
        "the other pixels are needed too",
    )?;
    let input = thinned(r, conv.input, stride, LONGEST_CHAIN)?;
    Ok(r.op(Conv { input, stride: [1, 1], ..*conv })?)
}

/// The window of the layer that computes `value`, if it can take a stride.
fn unstrided_layer(r: &Rewriter, value: Value) -> Option<Sliding> {
    let op = r.def::<Op>(value).ok()?;
    r.floats(op.weights()?.filter).ok()?;
    op.sliding(r).filter(|window| window.stride == [1, 1] && window.dilation == [1, 1])
}

/// The images that `value` is computed from element by element, if all else is alike at each pixel.
fn elementwise_sources(r: &Rewriter, value: Value) -> Option<Vec<Value>> {
    let op = r.def::<Op>(value).ok()?;
    matches!(op, Op::Unary(_) | Op::Binary(_) | Op::LeakyRelu(_)).then_some(())?;
    let is_uniform = |&operand: &Value| r.shape(operand).iter().rev().skip(1).all(|dim| dim.is(1));
    let images = Vec::from_iter(op.operands().into_iter().filter(|operand| !is_uniform(operand)));
    let is_whole = |&image: &Value| {
        r.type_of(image).same_shape(r.type_of(value))
            && r.type_of(image).channels().size().is_some()
            && r.dtype(image) == DType::F32
            && !r.is_weight(image)
    };
    images.iter().all(is_whole).then_some(images)
}

fn leads_to_layer(r: &Rewriter, value: Value, steps: usize) -> bool {
    let leads = |image| r.use_count(image) == 1 && leads_to_layer(r, image, steps - 1);
    steps > 0
        && (unstrided_layer(r, value).is_some()
            || elementwise_sources(r, value).is_some_and(|images| images.into_iter().any(leads)))
}

/// The pixels of `value` that `stride` meets, without computing the others. It must lead to a layer.
fn thinned(r: &mut Rewriter, value: Value, stride: [usize; 2], steps: usize) -> Rewrite {
    let thins =
        |r: &Rewriter, image| r.use_count(image) == 1 && leads_to_layer(r, image, steps - 1);
    // Recipes and comparisons know each op by its own name.
    let own_name = r.origin_of(r.producer(value).ok_or(Miss::Absent)?).clone();
    let outer_name = std::mem::replace(&mut r.origin, own_name);
    let op = r.def::<Op>(value)?;
    let mut operands = op.operands();
    let op = match unstrided_layer(r, value) {
        Some(window) if window.size != [1, 1] || !thins(r, operands[0]) => {
            if window.padding == Padding::Same && window.size != [1, 1] {
                // With the stride, `same` would put the windows elsewhere.
                let [rows, columns] =
                    [0, 1].map(|axis| window.same_padding(axis, 1).map(|n| n as i64));
                operands[0] = r.pad(operands[0], &[[0, 0], rows, columns, [0, 0]], 0.0)?;
            }
            match op {
                Op::Conv(op) => Conv { stride, padding: Padding::Valid, ..op }.into(),
                Op::Depthwise(op) => Depthwise { stride, padding: Padding::Valid, ..op }.into(),
                _ => unreachable!("no other layer has a window"),
            }
        }
        layer => {
            let images = if layer.is_some() { None } else { elementwise_sources(r, value) };
            let images = images.unwrap_or_else(|| vec![operands[0]]);
            for operand in operands.iter_mut().filter(|operand| images.contains(operand)) {
                *operand = match thins(r, *operand) {
                    true => thinned(r, *operand, stride, steps - 1)?,
                    false => picked(r, *operand, stride)?,
                };
            }
            op
        }
    };
    let made = r.op(op.with_leading_operands(&operands))?;
    r.origin = outer_name;
    Ok(made)
}

/// The pixels that `stride` meets. XNNPACK takes neither a slice with steps nor a pool of one pixel.
fn picked(r: &mut Rewriter, input: Value, stride: [usize; 2]) -> Rewrite {
    let channels = r.fixed_size(input, 3)?;
    let filter = r.literal(Constant::new(&[1, 1, 1, channels], &vec![1f32; channels]));
    let (bias, padding, activation) = (r.zero_bias(filter, 3)?, Padding::Valid, Activation::None);
    Ok(r.op(Depthwise { input, filter, bias, stride, dilation: [1, 1], padding, activation })?)
}
