//! Copies that repeat elements, and the ops that can do without them.

use litesmith_ir::Type;

use crate::prelude::*;
use crate::shapes::before_reshape;

pub fn rules() -> Vec<Rule<'static>> {
    rules![
        broadcast_implicitly,
        broadcast_last,
        shrink_splat,
        shrink_constant,
        repeat_to_resize,
        merge_resizes
    ]
}

/// What `value` repeats along axes of size 1.
fn repeated(r: &Rewriter, value: Value) -> Match<Value> {
    let input = match r.def(value)? {
        Op::BroadcastTo(op) => return Ok(op.input),
        Op::Tile(op) => op.input,
        Op::Concat(op) if op.inputs.iter().all(|&input| input == op.inputs[0]) => op.inputs[0],
        _ => return Err(Miss::Absent),
    };
    let mut sizes = r.shape(input).iter().zip(r.shape(value));
    guard(sizes.all(|(own, tiled)| own.is(1) || own.same_as(tiled)), "whole rows are repeated")?;
    Ok(input)
}

/// broadcast(x) + y  =>  x + y, for every op that broadcasts its operands itself.
fn broadcast_implicitly(r: &mut Rewriter, op: &Op) -> Rewrite {
    pattern(matches!(op, Op::Binary(_) | Op::Compare(_) | Op::Select(_) | Op::MatMul(_)))?;
    let without = |r: &mut Rewriter, index: usize| {
        let mut operands = op.operands();
        let small = repeated(r, operands[index])?;
        // A product broadcasts only its batch axes.
        let matrix = |value: Value| r.shape(value).last_chunk::<2>().cloned();
        pattern(op.tag() != Tag::MatMul || matrix(small) == matrix(operands[index]))?;
        operands[index] = small;
        let result = r.op(op.with_leading_operands(&operands))?;
        guard(
            r.type_of(result).same_shape(&r.result_type()),
            "the result's shape needs the broadcast",
        )?;
        Ok(result)
    };
    first_match((0..op.operands().len()).map(|index| without(r, index)))
}

/// f(broadcast(x), c)  =>  broadcast(f(x, c)), which folds if `x` is a constant too.
fn broadcast_last(r: &mut Rewriter, op: &Op) -> Rewrite {
    pattern(op.is_elementwise())?;
    let mut operands = op.operands();
    let place =
        operands.iter().position(|&operand| r.constant(operand).is_none()).ok_or(Miss::Absent)?;
    let (whole, BroadcastTo { input, shape }) = (operands[place], r.def(operands[place])?);
    pattern(operands.iter().all(|&operand| operand == whole || r.constant(operand).is_some()))?;
    guard(r.type_of(whole).same_shape(&r.result_type()), "a constant widens the shape")?;
    r.sole(whole)?;
    operands[place] = input;
    let input = r.op(op.with_leading_operands(&operands))?;
    Ok(r.op(BroadcastTo { input, shape })?)
}

/// x + [row, row, ...]  =>  x + row, for a broadcast that was folded. It can then become a bias.
fn shrink_constant(r: &mut Rewriter, op: &Binary) -> Rewrite {
    let constant = r.floats(op.rhs)?;
    let row = constant.shape().last().copied().unwrap_or(1);
    pattern(
        row > 1 && constant.len() > row && r.type_of(op.rhs).broadcasts_into(r.type_of(op.lhs)),
    )?;
    let repeats =
        (row..constant.len()).all(|index| constant.element(index) == constant.element(index - row));
    guard(repeats, "the rows differ")?;
    let rows = r.reshape(op.rhs, &[-1, row as i64])?;
    let rhs = r.index_axis(rows, 0, 0)?;
    Ok(r.op(Binary { rhs, ..*op })?)
}

/// x + [c, c, ...]  =>  x + c
fn shrink_splat(r: &mut Rewriter, op: &Binary) -> Rewrite {
    pattern(r.floats(op.rhs)?.len() > 1)?;
    let number = r.number_beside(op.lhs, op.rhs)?;
    let rhs = r.scalar(DType::F32, number);
    Ok(r.op(Binary { rhs, ..*op })?)
}

/// A walk over a tensor's elements as runs of `(length, stands still)`, with neighbours merged.
fn runs(steps: impl IntoIterator<Item = (Dim, bool)>) -> Vec<(Dim, bool)> {
    let mut runs: Vec<(Dim, bool)> = Vec::new();
    for (length, repeats) in steps.into_iter().filter(|(length, _)| !length.is(1)) {
        match runs.last_mut() {
            Some(last) if last.1 == repeats => last.0 = last.0.clone() * length,
            _ => runs.push((length, repeats)),
        }
    }
    runs
}

/// The whole factors by which the sides of `from` grow into those of `to`.
fn growth(from: &Type, to: &Type) -> Option<[i64; 2]> {
    let factor = |axis: usize| {
        let (from, to) = (from.shape[axis].fixed()?, to.shape[axis].fixed()?);
        (to.checked_rem(from)? == 0 && to > 0).then(|| to / from)
    };
    Some([factor(1)?, factor(2)?])
}

fn enlarge(r: &mut Rewriter, input: Value) -> Rewrite {
    let sides: Vec<i64> = r.result_type().shape[1..3].iter().filter_map(Dim::fixed).collect();
    let size = r.vector(&sides);
    // Sampling at pixel centres keeps clear of the edges between pixels, where rounding decides.
    Ok(r.op(Resize {
        kind: ResizeKind::Nearest,
        input,
        size,
        align_corners: false,
        half_pixel: true,
    })?)
}

/// reshape(repeat(reshape(image))) that repeats each pixel  =>  resize_nearest(image)
fn repeat_to_resize(r: &mut Rewriter, reshape: &Reshape) -> Rewrite {
    let small = repeated(r, reshape.input)?;
    let image = before_reshape(r, small)?;
    let (from, to) = (r.type_of(image), r.result_type());
    pattern(from.rank() == 4 && to.rank() == 4 && from.dtype == DType::F32)?;
    pattern(r.rank(small) == r.rank(reshape.input) && from.shape[0].same_as(&to.shape[0]))?;
    let [down, across] = growth(from, &to).ok_or(Miss::Absent)?;
    let found = r
        .shape(small)
        .iter()
        .zip(r.shape(reshape.input))
        .map(|(own, all)| (all.clone(), own != all));
    let [batch, height, width, channels] =
        std::array::from_fn(|axis| (from.shape[axis].clone(), false));
    let wanted = [batch, height, (down.into(), true), width, (across.into(), true), channels];
    guard(runs(found) == runs(wanted), "it is not pixels that are repeated")?;
    enlarge(r, image)
}

/// Two enlargements by whole factors are one.
fn merge_resizes(r: &mut Rewriter, outer: &Resize) -> Rewrite {
    let inner = r.def::<Resize>(outer.input)?;
    pattern([outer, &inner].iter().all(|op| op.kind == ResizeKind::Nearest && op.half_pixel))?;
    let middle = r.type_of(outer.input);
    let whole = growth(r.type_of(inner.input), middle).and(growth(middle, &r.result_type()));
    guard(whole.is_some(), "a factor is not whole")?;
    r.sole(outer.input)?;
    enlarge(r, inner.input)
}
