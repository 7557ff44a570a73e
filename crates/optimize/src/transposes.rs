//! Transposes sink towards the outputs until they meet, cancel, or are absorbed by a product.

use litesmith_ir::compose::inverse;

use crate::prelude::*;

pub fn rules() -> Vec<Rule<'static>> {
    rules![
        compose_transposes,
        sink_below_elementwise,
        sink_below_pad,
        sink_below_reduce,
        sink_below_concat,
        absorb_into_matmul,
    ]
}

/// transpose(transpose(x))  =>  transpose(x)
fn compose_transposes(r: &mut Rewriter, outer: &Transpose) -> Rewrite {
    let inner = r.def::<Transpose>(outer.input)?;
    let order: Vec<usize> = outer.order.iter().map(|&axis| inner.order[axis]).collect();
    Ok(r.transpose(inner.input, &order)?)
}

/// The order of the first transposed operand, and all operands as they were before that transpose.
fn untransposed(r: &mut Rewriter, operands: &[Value]) -> Match<(Vec<usize>, Values)> {
    let first = operands.iter().find_map(|&operand| r.def::<Transpose>(operand).ok());
    let order = first.ok_or(Miss::Absent)?.order;
    let mut originals = Values::new();
    for &operand in operands {
        originals.push(match r.def::<Transpose>(operand) {
            Ok(transpose) if transpose.order == order => {
                let root = r.root();
                let only_here = r.users(operand).take_while(|&user| user == root).count()
                    == r.use_count(operand);
                guard(only_here, "the transpose has another user")?;
                transpose.input
            }
            _ if r.rank(operand) == 0 => operand,
            _ => {
                let movable = r.constant(operand).is_some() && r.rank(operand) <= order.len();
                guard(movable, "another operand would need a transpose")?;
                let raised = r.raise_rank(operand, order.len())?;
                r.transpose(raised, &inverse(&order))?
            }
        });
    }
    Ok((order, originals))
}

/// f(transpose(x), c)  =>  transpose(f(x, c'))
fn sink_below_elementwise(r: &mut Rewriter, op: &Op) -> Rewrite {
    pattern(op.is_elementwise())?;
    let (order, originals) = untransposed(r, &op.operands())?;
    let (result, operands) = (r.result_type(), op.operands());
    let as_large =
        |&operand: &Value| r.constant(operand).is_none() && r.shape(operand) == &result.shape[..];
    guard(operands.iter().any(as_large), "the transpose would have more to move")?;
    let moved = r.op(op.with_leading_operands(&originals))?;
    Ok(r.transpose(moved, &order)?)
}

/// pad(transpose(x))  =>  transpose(pad(x))
fn sink_below_pad(r: &mut Rewriter, pad: &Pad) -> Rewrite {
    let amounts = r.constant_integers(pad.amounts)?;
    let Transpose { input, order } = r.sole_def(pad.input)?;
    let pairs: Vec<[i64; 2]> =
        inverse(&order).iter().map(|&axis| amounts.as_chunks().0[axis]).collect();
    let amounts = r.amounts(&pairs)?;
    let padded = r.op(Pad { input, amounts, ..*pad })?;
    Ok(r.transpose(padded, &order)?)
}

/// reduce(transpose(x))  =>  transpose(reduce(x)), which has less to move, and often nothing.
fn sink_below_reduce(r: &mut Rewriter, op: &Reduce) -> Rewrite {
    let Transpose { input, mut order } = r.sole_def(op.input)?;
    let axes: Vec<usize> = op.axes.iter().map(|&axis| order[axis]).collect();
    let reduced = r.reduce(op.kind, input, &axes, op.keep_dims)?;
    if !op.keep_dims {
        order.retain(|axis| !axes.contains(axis));
        order
            .iter_mut()
            .for_each(|axis| *axis -= axes.iter().filter(|&&gone| gone < *axis).count());
    }
    Ok(r.transpose(reduced, &order)?)
}

/// concat(transpose(x), transpose(y))  =>  transpose(concat(x, y))
fn sink_below_concat(r: &mut Rewriter, concat: &Concat) -> Rewrite {
    let (order, originals) = untransposed(r, &concat.inputs)?;
    let joined = r.concat(originals.to_vec(), order[concat.axis])?;
    Ok(r.transpose(joined, &order)?)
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
