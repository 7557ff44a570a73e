//! The chain rule: from the gradient of an op's result to those of its operands.
//!
//! Gradients only weigh errors against each other, so pools and resizes may be approximate. All
//! shapes are fixed.

use litesmith_ir::compose::inverse;
use litesmith_ir::ops::*;
use litesmith_ir::{Builder, Constant, DType, Formula, Node, Result, Value};

/// One node, with the gradient of its result.
pub(super) struct Backward<'a> {
    b: &'a mut Builder,
    op: Op,
    result: Value,
    gradient: Value,
}

fn sizes(b: &Builder, value: Value) -> Vec<usize> {
    b.type_of(value).extents().expect("shapes are fixed").to_vec()
}

/// 1 or 0 for a number that is not negative, from ops that have vector kernels.
fn is_positive(x: Formula) -> Formula {
    (x * 1e30).at_most(1.0)
}

impl<'a> Backward<'a> {
    pub fn new(b: &'a mut Builder, node: Node, gradient: Value) -> Result<Self> {
        let (op, y) = (b.op_of(node).clone(), b.results(node)[0]);
        let [low, high] = [op.clamp().low, op.clamp().high].map(f64::from);
        let gradient = match (low.is_finite(), high.is_finite()) {
            (false, _) => gradient,
            (true, false) => b.build(gradient * is_positive(y.into()))?,
            (true, true) => b.build(gradient * is_positive((y - low) * (high - y)))?,
        };
        Ok(Self { b, op, result: y, gradient })
    }

    /// Of the operand at `index`, whose values reach `magnitude`. None where there is no rule.
    pub fn operand(&mut self, index: usize, magnitude: f32) -> Result<Option<Value>> {
        let (b, g, y, x) = (&mut *self.b, self.gradient, self.result, self.op.operands()[index]);
        let last = [b.rank(y).saturating_sub(1)];
        let wide = match self.op {
            Op::Unary(Unary { kind, .. }) if kind.as_activation().is_some() => g,
            Op::Binary(Binary { kind: BinaryKind::Add, .. }) | Op::BroadcastTo(_) => g,
            // Rounding passes errors on, but clipping does not.
            Op::FakeQuantize(FakeQuantize { ref to, .. }) if to.quantization.is_per_tensor() => {
                let ends = crate::grids::reach(to.dtype, &to.quantization);
                let [low, high] = [ends.min, ends.max].map(f64::from);
                b.build(g * is_positive(((x - low) * (high - x)).at_least(0.0)))?
            }
            Op::FakeQuantize(_) => g,
            Op::Binary(Binary { kind: BinaryKind::Mul, lhs, rhs, .. }) => {
                b.build(g * [rhs, lhs][index])?
            }
            ref op if op.is_elementwise() => {
                let (nudge, mut operands) = (f64::from(magnitude) * 1e-4, op.operands());
                operands[index] = b.build(x + nudge)?;
                let moved = b.op(op.with_leading_operands(&operands))?;
                b.build((moved - y) * nudge.recip() * g)?
            }
            Op::MatMul(MatMul { lhs, rhs, transpose_lhs, transpose_rhs }) => {
                let (lhs, rhs, transpose_lhs, transpose_rhs) =
                    match (index, [transpose_lhs, transpose_rhs][index]) {
                        (0, false) => (g, rhs, false, !transpose_rhs),
                        (0, true) => (rhs, g, transpose_rhs, true),
                        (_, false) => (lhs, g, !transpose_lhs, false),
                        (_, true) => (g, lhs, true, transpose_lhs),
                    };
                b.op(MatMul { lhs, rhs, transpose_lhs, transpose_rhs })?
            }
            Op::Normalize(Normalize { kind: NormalizeKind::Softmax, .. }) => {
                let weighted = b.build(g * y)?;
                let total = b.reduce(ReduceKind::Sum, weighted, &last, true)?;
                b.build(weighted - y * total)?
            }
            Op::Normalize(Normalize { kind: NormalizeKind::LogSoftmax, .. }) => {
                let total = b.reduce(ReduceKind::Sum, g, &last, true)?;
                b.build(g - y.exp() * total)?
            }
            Op::Standardize(Standardize { kind, epsilon, .. }) => {
                let mut mean = |terms| {
                    let terms = b.build(terms)?;
                    b.reduce(ReduceKind::Mean, terms, &last, true)
                };
                let [x, g] = [x, g].map(Formula::from);
                let [x, g] = match kind {
                    StandardizeKind::Layer => [x.clone() - mean(x)?, g.clone() - mean(g)?],
                    StandardizeKind::Rms => [x, g],
                };
                let (energy, along) = (mean(x.square())?, mean(g.clone() * y)?);
                b.build((g - y * along) * (energy + f64::from(epsilon.0)).rsqrt())?
            }
            _ if self.op.weights().is_some() => return self.layer(index),
            _ => return self.moved(index, x),
        };
        // What was broadcast counts once for each copy.
        let raised = b.raise_rank(x, b.rank(wide))?;
        let (own, whole) = (sizes(b, raised), sizes(b, wide));
        let repeated = Vec::from_iter((0..own.len()).filter(|&axis| own[axis] != whole[axis]));
        let summed = b.reduce(ReduceKind::Sum, wide, &repeated, true)?;
        if b.rank(summed) == b.rank(x) { Ok(summed) } else { b.reshape_like(summed, x) }.map(Some)
    }

    /// For ops that move, pick or average elements.
    fn moved(&mut self, index: usize, x: Value) -> Result<Option<Value>> {
        let (b, g, y) = (&mut *self.b, self.gradient, self.result);
        let (own, made) = (sizes(b, x), sizes(b, y));
        let share = made.iter().product::<usize>() as f64 / own.iter().product::<usize>() as f64;
        let part = |b: &mut Builder, axis: usize, start: usize, g: Value| {
            b.slice_axis(g, axis, [start as i64, (start + own[axis]) as i64, 1])
        };
        Ok(Some(match self.op {
            Op::Reshape(_) | Op::ExpandDims(_) | Op::Squeeze(_) => b.reshape_like(g, x)?,
            Op::Transpose(Transpose { ref order, .. }) => b.transpose(g, &inverse(order))?,
            Op::Concat(Concat { ref inputs, axis }) => {
                let start = inputs[..index].iter().map(|&earlier| sizes(b, earlier)[axis]).sum();
                part(b, axis, start, g)?
            }
            Op::Pad(Pad { amounts, .. }) | Op::MirrorPad(MirrorPad { amounts, .. })
                if let (0, Some(amounts)) = (index, b.integers(amounts)) =>
            {
                let (begin, size) = (amounts.into_iter().step_by(2), own.iter().map(|&n| n as i64));
                let (begin, size) =
                    (b.vector(&Vec::from_iter(begin)), b.vector(&Vec::from_iter(size)));
                b.op(Extract { input: g, begin, size })?
            }
            Op::Slice(ref slice) => {
                let amounts = |(span, axis): (Span, usize)| {
                    let start = span.start.fixed().filter(|_| span.step.is(1))?;
                    Some([start, (own[axis] - made[axis]) as i64 - start])
                };
                let spans = slice.spans(&**b)?.into_iter().zip(0..);
                let Some(amounts) = spans.map(amounts).collect::<Option<Vec<_>>>() else {
                    return Ok(None);
                };
                b.pad(g, &amounts, 0.0)?
            }
            Op::Reduce(Reduce { kind, ref axes, .. }) => {
                let kept =
                    (0..own.len()).map(|at| if axes.contains(&at) { 1 } else { own[at] as i64 });
                let kept = Vec::from_iter(kept);
                let (g, y) = (b.reshape(g, &kept)?, b.reshape(y, &kept)?);
                let each = match kind {
                    ReduceKind::Sum => g,
                    ReduceKind::Mean => b.build(g * share)?,
                    ReduceKind::Max | ReduceKind::Min => b.build(x.equals(y).select(g, 0.0))?,
                    _ => return Ok(None),
                };
                b.broadcast_like(each, x)?
            }
            Op::Pool(_) | Op::Resize(_) => {
                let (kind, size) = (ResizeKind::Nearest, b.vector(&[own[1] as i64, own[2] as i64]));
                let mut resized = |input| {
                    b.op(Resize { kind, input, size, align_corners: false, half_pixel: true })
                };
                let (g, y) = (resized(g)?, resized(y)?);
                match self.op {
                    Op::Pool(Pool { kind: PoolKind::Max, .. }) => {
                        b.build(g * ((x - y).sign() + 1.0).at_most(1.0))?
                    }
                    _ => b.build(g * share.min(share.sqrt()))?,
                }
            }
            _ => return Ok(None),
        }))
    }

    fn layer(&mut self, index: usize) -> Result<Option<Value>> {
        let (b, input, activation) = (&mut *self.b, self.gradient, Activation::None);
        let weights = self.op.weights().expect("a layer has weights");
        let Some(filter) = b.weight(weights.filter).filter(|_| index == 0) else { return Ok(None) };
        let (shape, own) = (filter.shape().to_vec(), sizes(b, weights.input));
        let channels = own[own.len() - 1];
        let bias = b.zeros(DType::F32, &[channels]);
        let swapped = |b: &mut Builder| b.literal(filter.transposed(&[3, 1, 2, 0]));
        let is_dense = shape[3.min(shape.len() - 1)] == channels && weights.output_axis == 0;
        Ok(Some(match self.op {
            Op::FullyConnected(_) => {
                let filter = b.literal(filter.transposed(&[1, 0]));
                b.op(FullyConnected { input, filter, bias, activation })?
            }
            Op::TransposeConv(TransposeConv { stride, padding, .. }) => {
                let (filter, dilation) = (swapped(b), [1, 1]);
                b.op(Conv { input, filter, bias, stride, dilation, padding, activation })?
            }
            Op::Conv(Conv { stride, dilation: [1, 1], padding, .. })
                if is_dense && stride != [1, 1] =>
            {
                let (filter, shape) = (swapped(b), b.shape_of(weights.input)?);
                b.op(TransposeConv { input, filter, bias, shape, stride, padding, activation })?
            }
            _ => {
                let by_output = if weights.output_axis == 0 {
                    filter
                } else {
                    filter.transposed(&[3, 1, 2, 0])
                };
                let sliding = self.op.sliding(b).expect("a convolution");
                mirrored_convolution(b, input, &by_output, sliding, &own)?
            }
        }))
    }
}

/// The gradient of any convolution is one with the mirrored filter, on the result's gradient spread
/// out with zeros. `own` is the shape of the input.
fn mirrored_convolution(
    b: &mut Builder,
    gradient: Value,
    filter: &Constant,
    sliding: Sliding,
    own: &[usize],
) -> Result<Value> {
    let (&[outputs, height, width, group], made) = (filter.shape(), sizes(b, gradient)) else {
        unreachable!("a filter has four axes")
    };
    let (groups, Sliding { stride, dilation, size, .. }) = (own[3] / group, sliding);
    let shape = [own[3], height, width, outputs / groups];
    let filter = filter
        .reshaped(&[groups, outputs / groups, height * width, group])
        .transposed(&[0, 3, 2, 1])
        .strided(&[groups, group, height * width, outputs / groups], |layout| {
            layout.stepped(2, height * width - 1, -1)
        })
        .reshaped(&shape);

    let ([n, h, w, c], [down, across]) =
        ([0, 1, 2, 3].map(|axis| made[axis] as i64), stride.map(|step| step as i64));
    let apart = b.reshape(gradient, &[n * h, 1, w, 1, c])?;
    let apart = b.pad(apart, &[[0, 0], [0, down - 1], [0, 0], [0, across - 1], [0, 0]], 0.0)?;
    let (mut input, before) =
        (b.reshape(apart, &[n, h * down, w * across, c])?, sliding.window(own, &made).before);
    let mut amounts = [[0; 2]; 4];
    for axis in 0..2 {
        let (reach, before) = (((size[axis] - 1) * dilation[axis]) as i64, before[axis] as i64);
        let missing = own[axis + 1] as i64 + before - [h * down, w * across][axis];
        if missing < 0 {
            input = b.slice_axis(input, axis + 1, [0, missing, 1])?;
        }
        amounts[axis + 1] = [reach - before, missing.max(0)];
    }
    let is_centred =
        amounts.iter().all(|[before, after]| before == after) && sizes(b, input)[1..3] == own[1..3];
    let (input, padding) = if is_centred {
        (input, Padding::Same)
    } else {
        (b.pad(input, &amounts, 0.0)?, Padding::Valid)
    };
    let (bias, stride, activation) = (b.zeros(DType::F32, &[own[3]]), [1, 1], Activation::None);
    if shape[3] == 1 {
        let filter = b.literal(filter.transposed(&[3, 1, 2, 0]));
        return b.op(Depthwise { input, filter, bias, stride, dilation, padding, activation });
    }
    let filter = b.literal(filter);
    b.op(Conv { input, filter, bias, stride, dilation, padding, activation })
}
