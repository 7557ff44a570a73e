//! Forms with fewer or simpler operators, for a runtime that keeps a record of each in its RAM.
//! They undo what other rules do for speed, and so run last.

use litesmith_ir::Type;

use crate::algebra::{merge_constants_if, rounding_is_harmless};
use crate::formulas::l2_normalized;
use crate::prelude::*;
use crate::shapes::before_reshape;

pub fn rules() -> Vec<Rule<'static>> {
    rules![
        merge_crossed_constants,
        turn_vector_factor,
        gather_by_coordinates,
        restack_by_transposing
    ]
}

pub fn for_floats() -> Vec<Rule<'static>> {
    rules![pointwise_to_dense, dense_to_scale, product_to_square, scale_into_l2_normalize]
}

/// (x + row) + column  =>  x + matrix, if that is small.
fn merge_crossed_constants(r: &mut Rewriter, op: &Binary) -> Rewrite {
    const MOST_ELEMENTS: usize = 1024;
    merge_constants_if(r, op, |a, b| {
        let count = |ty: &Type| ty.element_count().size().unwrap_or(MOST_ELEMENTS);
        count(a).saturating_mul(count(b)) <= MOST_ELEMENTS
    })
}

/// x @ reshape(y)  =>  x @ transposed(reshape(y)), where the matrix is one row or one column. The
/// kernel keeps a transposed copy of any other right side.
fn turn_vector_factor(r: &mut Rewriter, op: &MatMul) -> Rewrite {
    let (input, mut shape) = (before_reshape(r, op.rhs)?, r.shape(op.rhs).to_vec());
    let last = shape.len() - 1;
    pattern(!op.transpose_rhs)?;
    guard(shape[last].is(1) || shape[last - 1].is(1), "turning the matrix would move it")?;
    r.sole(op.rhs)?;
    shape.swap(last - 1, last);
    let shape = r.reshape_operand(&shape).ok_or(Miss::Guard("several dimensions are open"))?;
    let rhs = r.op(Reshape { input, shape })?;
    Ok(r.op(MatMul { rhs, transpose_rhs: true, ..*op })?)
}

/// gather(x, squeeze(i))  =>  gather_nd(x, i)
fn gather_by_coordinates(r: &mut Rewriter, op: &Gather) -> Rewrite {
    /// The kernel's limit on the rank of both operands.
    const MOST_RANK: usize = 4;
    let indices = before_reshape(r, op.indices)?;
    let column = r.shape(op.indices).iter().cloned().chain([1.into()]);
    pattern(r.type_of(indices).same_shape(&r.type_of(indices).with_shape(column)))?;
    pattern(r.rank(op.input).max(r.rank(indices)) <= MOST_RANK)?;
    guard(op.axis == 0, "the axis is not the first")?;
    r.sole(op.indices)?;
    Ok(r.op(GatherNd { input: op.input, indices })?)
}

/// stack([x[i], x[j], ...], axis)  =>  transpose(gather(x, [i, j, ...])), or just the transpose.
fn restack_by_transposing(r: &mut Rewriter, op: &Concat) -> Rewrite {
    let without = |shape: &[Dim], axis: usize| [&shape[..axis], &shape[axis + 1..]].concat();
    let origin = |&part: &Value| {
        let cut = before_reshape(r, part).unwrap_or(part);
        let slice = r.def::<Slice>(cut)?;
        let axes = (0..r.rank(cut)).filter(|&axis| !slice.keeps(r, axis));
        let [axis] = Vec::from_iter(axes)[..] else { return Err(Miss::Absent) };
        let (from, to) = (r.shape(cut), r.shape(part));
        pattern(from[axis].is(1) && to[op.axis].is(1) && !from.contains(&Dim::Unknown))?;
        pattern(without(from, axis) == without(to, op.axis))?;
        r.sole(part).and(r.sole(cut))?;
        let index = slice.spans(&***r)?[axis].start.fixed().ok_or(Miss::Absent)?;
        Ok(((slice.input, axis), index))
    };
    let (sources, indices): (Vec<_>, Vec<_>) =
        op.inputs.iter().map(origin).collect::<Match<_>>()?;
    let (whole, axis) = sources[0];
    pattern(r.dtype(whole) == DType::F32)?;
    guard(sources.iter().all(|&source| source == (whole, axis)), "the parts have several sources")?;
    let count = r.shape(whole)[axis].fixed();
    let input = match count.is_some_and(|count| indices.iter().copied().eq(0..count)) {
        true => whole,
        false => {
            let indices = r.vector(&indices);
            r.gather(whole, indices, axis)?
        }
    };
    Ok(r.move_axis(input, axis, op.axis)?)
}

/// A convolution of single pixels is a fully connected layer, which keeps nothing for each channel.
fn pointwise_to_dense(r: &mut Rewriter, op: &Conv) -> Rewrite {
    let filter = r.floats(op.filter)?;
    let &[outputs, 1, 1, inputs] = filter.shape() else { return Err(Miss::Absent) };
    pattern(op.groups(r) == Some(1))?;
    guard(op.stride == [1, 1], "it skips pixels")?;
    let filter = r.literal(filter.reshaped(&[outputs, inputs]));
    Ok(r.op(FullyConnected { input: op.input, filter, bias: op.bias, activation: op.activation })?)
}

/// A layer with one weight is a product.
fn dense_to_scale(r: &mut Rewriter, op: &FullyConnected) -> Rewrite {
    pattern(r.floats(op.filter)?.len() == 1)?;
    guard(r.splat(op.bias) == Some(0.0), "the layer has a bias")?;
    let rhs = r.reshape(op.filter, &[])?;
    Ok(r.op(Binary { kind: BinaryKind::Mul, lhs: op.input, rhs, activation: op.activation })?)
}

/// x * x  =>  square(x)
fn product_to_square(r: &mut Rewriter, op: &Binary) -> Rewrite {
    let [x, other] = op.plain(BinaryKind::Mul)?;
    pattern(x == other)?;
    guard(r.dtype(x) == DType::F32, "only floats have the kernel")?;
    Ok(r.build(x.square())?)
}

/// x * rsqrt(max(sum(square(x)), e))  =>  l2_normalize(x * s), where `s` takes `e` to the op's own.
fn scale_into_l2_normalize(r: &mut Rewriter, op: &Binary) -> Rewrite {
    let (x, floor) = l2_normalized(r, op)?;
    guard((1e-16..=1.0).contains(&floor), "the squares could leave the range of floats")?;
    r.sole(op.rhs)?;
    rounding_is_harmless(r)?;
    let input = r.build(x * (1e-12 / floor).sqrt())?;
    Ok(r.op(Normalize { kind: NormalizeKind::L2, input })?)
}
