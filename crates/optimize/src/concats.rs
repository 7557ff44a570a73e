//! Joining tensors, and taking joined ones apart again.

use crate::prelude::*;
use crate::shapes::before_reshape;

pub fn rules() -> Vec<Rule<'static>> {
    rules![slice_of_concat, overwrites_to_concat, hoist_unary_from_concat, hoist_binary_from_concat]
}

/// slice(concat(a, b, c)) that is just b  =>  b
fn slice_of_concat(r: &mut Rewriter, slice: &Slice) -> Rewrite {
    let Op::Concat(Concat { inputs, axis }) = r.op_of(r.producer(slice.input).ok_or(Miss::Absent)?)
    else {
        return Err(Miss::Absent);
    };
    pattern((0..r.rank(slice.input)).all(|other| other == *axis || slice.keeps(r, other)))?;
    let (Span { start, count, step }, mut at) =
        (slice.spans(&***r)?.swap_remove(*axis), Dim::Fixed(0));
    for &part in inputs {
        let size = &r.shape(part)[*axis];
        if at.same_as(&start) && size.same_as(&count) && step.is(1) {
            return Ok(part);
        }
        at = at + size.clone();
    }
    Err(Miss::Guard("the slice is not one of the parts"))
}

/// Writing each row of a tensor in turn, as an unrolled loop does, copies all of it every time.
/// Joining the rows copies them once.
fn overwrites_to_concat(r: &mut Rewriter, last: &Overwrite) -> Rewrite {
    let result = r.results(r.root())[0];
    let continues = |user| matches!(r.op_of(user), Op::Overwrite(next) if next.input == result);
    pattern(!r.users(result).any(continues))?;
    let shape =
        r.type_of(result).extents().filter(|shape| !shape.is_empty()).ok_or(Miss::Absent)?;
    let mut rows = std::collections::BTreeMap::new();
    for write in std::iter::successors(Some(last.clone()), |write| r.def(write.input).ok()) {
        let whole_row = r
            .type_of(write.update)
            .extents()
            .is_some_and(|own| own[0] == 1 && own[1..] == shape[1..]);
        let Some(begin) = r.integers(write.begin).filter(|_| whole_row && rows.len() < shape[0])
        else {
            break;
        };
        rows.entry(begin[0].clamp(0, shape[0] as i64 - 1)).or_insert(write.update);
    }
    guard(rows.len() == shape[0] && !rows.is_empty(), "not every row is written")?;
    Ok(r.concat(rows.into_values().collect(), 0)?)
}

/// Requires that `value` does not come from a layer, which would do the op for free.
fn not_fusable(r: &Rewriter, value: Value) -> Match<()> {
    let layer = r.def::<Op>(before_reshape(r, value).unwrap_or(value));
    guard(!layer.is_ok_and(|op| op.activation().is_some()), "the op can fuse into its producer")
}

/// concat(f(x), f(y))  =>  f(concat(x, y))
fn hoist_unary_from_concat(r: &mut Rewriter, concat: &Concat) -> Rewrite {
    let parts: Vec<Unary> =
        concat.inputs.iter().map(|&input| r.def(input)).collect::<Match<_>>()?;
    let kind = parts[0].kind;
    pattern(parts.len() > 1 && parts.iter().all(|part| part.kind == kind))?;
    concat.inputs.iter().try_for_each(|&input| r.sole(input))?;
    if kind.as_activation().is_some() {
        parts.iter().try_for_each(|part| not_fusable(r, part.input))?;
    }
    let input = r.concat(parts.iter().map(|part| part.input).collect(), concat.axis)?;
    Ok(r.op(Unary { kind, input })?)
}

/// concat(x * a, y * b, z) of single channels  =>  concat(x, y, z) * [a, b, 1]
fn hoist_binary_from_concat(r: &mut Rewriter, concat: &Concat) -> Rewrite {
    let is_column =
        |&input: &Value| concat.axis + 1 == r.rank(input) && r.type_of(input).channels().is(1);
    pattern(concat.inputs.iter().all(is_column) && r.result_type().dtype == DType::F32)?;
    let hoist = |r: &mut Rewriter, kind: BinaryKind, neutral: f64| {
        let take_apart = |&input: &Value| match r.binary(kind, input) {
            Ok([x, scalar]) if r.rank(scalar) == 0 => {
                r.sole(input).and(not_fusable(r, x)).map(|()| (x, Some(scalar)))
            }
            _ => Ok((input, None)),
        };
        let (inputs, scalars): (Vec<_>, Vec<_>) =
            concat.inputs.iter().map(take_apart).collect::<Match<_>>()?;
        let having = scalars.iter().flatten().count();
        pattern(having > 1)?;
        guard(2 * having > inputs.len(), "most parts lack the op")?;
        let neutral = r.scalar(DType::F32, neutral);
        let scalars = r.stack(
            &scalars.iter().map(|scalar| scalar.unwrap_or(neutral)).collect::<Vec<_>>(),
            0,
        )?;
        let joined = r.concat(inputs, concat.axis)?;
        Ok(r.build(joined.binary(kind, scalars))?)
    };
    let kinds = [
        (BinaryKind::Mul, 1.0),
        (BinaryKind::Div, 1.0),
        (BinaryKind::Add, 0.0),
        (BinaryKind::Sub, 0.0),
    ];
    first_match(kinds.into_iter().map(|(kind, neutral)| hoist(r, kind, neutral)))
}
