//! Reshapes, and ops that turn out to move nothing.

use crate::prelude::*;

pub fn rules() -> Vec<Rule<'static>> {
    rules![drop_no_op, unit_axes_to_reshape, merge_reshapes, make_shape_constant, flatten_concat]
}

/// Drops data movement whose result is its input.
fn drop_no_op(r: &mut Rewriter, op: &Op) -> Rewrite {
    let all = |value: Value, number: i64| {
        r.integers(value).is_some_and(|all| all.iter().all(|&n| n == number))
    };
    let keeps_shape = |input: Value| r.type_of(input).same_shape(&r.result_type());
    let (input, is_no_op) = match *op {
        Op::Reshape(Reshape { input, .. }) => {
            // The element count decides the one size that is not known to stay.
            let (from, to) = (r.shape(input), r.result_type().shape);
            let (kept, unsure): (Vec<_>, Vec<_>) =
                from.iter().zip(&to).partition(|(a, b)| a.same_as(b));
            let decided = unsure.len() == 1 && kept.iter().all(|(size, _)| size.at_least(1));
            (input, from.len() == to.len() && (unsure.is_empty() || decided))
        }
        Op::Slice(ref slice) => {
            let keeps_all = (0..r.rank(slice.input)).all(|axis| slice.keeps(r, axis));
            (slice.input, keeps_all || all(slice.step, 1) && keeps_shape(slice.input))
        }
        Op::Transpose(Transpose { input, ref order }) => (input, order.is_sorted()),
        Op::BroadcastTo(BroadcastTo { input, .. }) | Op::Resize(Resize { input, .. }) => {
            (input, keeps_shape(input))
        }
        Op::Tile(Tile { input, multiples }) => (input, all(multiples, 1)),
        Op::Pad(Pad { input, amounts, .. }) | Op::MirrorPad(MirrorPad { input, amounts, .. }) => {
            (input, all(amounts, 0))
        }
        _ => return Err(Miss::Absent),
    };
    pattern(is_no_op).map(|()| input)
}

/// Adding, removing or moving axes of size 1 is a reshape, which merges with its neighbours.
fn unit_axes_to_reshape(r: &mut Rewriter, op: &Op) -> Rewrite {
    let input = match *op {
        Op::ExpandDims(ExpandDims { input, .. }) | Op::Squeeze(Squeeze { input, .. }) => input,
        Op::Transpose(Transpose { input, ref order }) => {
            pattern(order.iter().filter(|&&axis| !r.shape(input)[axis].is(1)).is_sorted())?;
            input
        }
        Op::BroadcastTo(BroadcastTo { input, .. }) => {
            pattern(r.type_of(input).element_count().same_as(&r.result_type().element_count()))?;
            input
        }
        _ => return Err(Miss::Absent),
    };
    r.reshape_to_result(input)
}

/// What `value` is, but for its shape.
pub(crate) fn before_reshape(r: &Rewriter, value: Value) -> Rewrite {
    match r.def(value)? {
        Op::Reshape(Reshape { input, .. })
        | Op::ExpandDims(ExpandDims { input, .. })
        | Op::Squeeze(Squeeze { input, .. }) => Ok(input),
        _ => Err(Miss::Absent),
    }
}

/// reshape(reshape(x))  =>  reshape(x)
fn merge_reshapes(r: &mut Rewriter, reshape: &Reshape) -> Rewrite {
    let input = before_reshape(r, reshape.input)?;
    Ok(r.op(Reshape { input, ..*reshape })?)
}

/// A shape that is computed at run time, but has only one open size, is a constant with a -1.
fn make_shape_constant(r: &mut Rewriter, reshape: &Reshape) -> Rewrite {
    pattern(r.constant(reshape.shape).is_none() || r.dtype(reshape.shape) != DType::I32)?;
    r.reshape_to_result(reshape.input)
}

/// concat(concat(a, b), empty, c)  =>  concat(a, b, c)
fn flatten_concat(r: &mut Rewriter, concat: &Concat) -> Rewrite {
    /// Merging a long chain one link at a time would take quadratic time.
    const MOST_MERGED: usize = 64;
    let mut inputs = Vec::new();
    for &input in concat.inputs.iter().filter(|&&input| !r.shape(input)[concat.axis].is(0)) {
        match r.sole_def::<Concat>(input) {
            Ok(inner) if inner.axis == concat.axis && inner.inputs.len() < MOST_MERGED => {
                inputs.extend(inner.inputs)
            }
            _ => inputs.push(input),
        }
    }
    pattern(!inputs.is_empty())?;
    Ok(r.concat(inputs, concat.axis)?)
}
