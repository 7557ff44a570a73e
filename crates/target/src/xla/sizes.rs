//! Forms whose shapes follow from those of the arguments, which is all that StableHLO can refine.

use litesmith_ir::compose::while_loop;
use litesmith_ir::ops::*;
use litesmith_ir::rewrite::{Rewrite, Rewriter, Rule, pattern};
use litesmith_ir::{Builder, DType, Dim, Value, rules};

use crate::fit::movement::size_at;

pub(super) fn rules() -> Vec<Rule<'static>> {
    rules![gather_single_indices, spell_out_open_cumsum]
}

/// reshape(x[i:j])  =>  reshape(gather(x, [i])), if the shape shows that one index is taken.
fn gather_single_indices(r: &mut Rewriter, op: &Op) -> Rewrite {
    pattern(matches!(op, Op::Squeeze(_) | Op::Reshape(_)))?;
    let slice: Slice = r.def(op.operands()[0])?;
    pattern([slice.begin, slice.end].iter().all(|&bounds| r.dtype(bounds) == DType::I32))?;
    let spans = slice.spans(&***r)?;
    let is_picked = |axis: usize| spans[axis].count == Dim::Unknown && spans[axis].step.is(1);
    let others = Dim::product(
        (0..spans.len()).filter(|&axis| !is_picked(axis)).map(|axis| &spans[axis].count),
    );
    pattern(
        (0..spans.len()).any(is_picked)
            && !others.is(0)
            && others.same_as(&r.result_type().element_count()),
    )?;
    let (mut input, mut bounds) = (slice.input, [Vec::new(), Vec::new()]);
    for axis in 0..spans.len() {
        let mut ends = [size_at(r, slice.begin, axis)?, size_at(r, slice.end, axis)?];
        if is_picked(axis) {
            let (begin, size) = (ends[0], r.size_of(input, axis)?);
            let index = r.build(begin.below(0.0).select((begin + size).at_least(0.0), begin))?;
            input = r.expand_dims(index, 0).and_then(|indices| r.gather(input, indices, axis))?;
            ends = [0.0, 1.0].map(|end| r.scalar(DType::I32, end));
        }
        bounds.iter_mut().zip(ends).for_each(|(bounds, end)| bounds.push(end));
    }
    let (begin, end) = (r.join_sizes(&bounds[0])?, r.join_sizes(&bounds[1])?);
    let part = r.op(Slice { input, begin, end, ..slice })?;
    Ok(r.op(op.with_leading_operands(&[part]))?)
}

/// A window cannot have an open size, so a loop adds what lies 1, 2, 4, ... places back.
fn spell_out_open_cumsum(r: &mut Rewriter, op: &Cumsum) -> Rewrite {
    let Cumsum { input, axis, exclusive, reverse } = *op;
    pattern(r.shape(input)[axis].size().is_none())?;
    let earlier = |b: &mut Builder, x: Value, by: Value| {
        let (size, zero) = (b.size_of(x, axis)?, b.scalar(b.dtype(x), 0.0));
        let places = b.count_up_to(size)?;
        let places = b.build(if reverse { places + by } else { places - by })?;
        let inside = b.build(places.at_least(0.0).at_most(size - 1.0))?;
        let (moved, exists) = (b.gather(x, inside, axis)?, b.build(inside.equals(places))?);
        let exists = b.append_axes(exists, b.rank(x) - axis - 1)?;
        b.build(exists.select(moved, zero))
    };
    let b: &mut Builder = r;
    let one = b.scalar(DType::I32, 1.0);
    let first = if exclusive { earlier(b, input, one)? } else { input };
    let unfinished = |b: &mut Builder, now: &[Value], _: &[Value]| {
        b.size_of(now[1], axis).and_then(|size| b.build(now[0].below(size)))
    };
    let double = |b: &mut Builder, now: &[Value], _: &[Value]| {
        let sums = now[1] + earlier(b, now[1], now[0])?;
        Ok([b.build(now[0] * 2.0)?, b.build(sums)?][..].into())
    };
    Ok(while_loop(b, &[one, first], &[], unfinished, double)?[1])
}
