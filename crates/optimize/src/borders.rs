//! Slices and pads that follow or adjoin each other.

use crate::prelude::*;

pub fn rules() -> Vec<Rule<'static>> {
    rules![merge_slices, join_slices, merge_pads]
}

/// The input of a slice, and where it starts and ends on each axis. `None` is a whole axis.
type Window = (Value, Vec<Option<[i64; 2]>>);

fn window(r: &Rewriter, slice: &Slice) -> Match<Window> {
    let ends = |(axis, span): (usize, Span)| match (span.start.fixed(), span.count.fixed()) {
        _ if slice.keeps(r, axis) => Ok(None),
        (Some(start), Some(count)) => {
            guard(span.step.is(1), "a slice has steps").map(|()| Some([start, start + count]))
        }
        _ => Err(Miss::Absent),
    };
    Ok((slice.input, slice.spans(&***r)?.into_iter().enumerate().map(ends).collect::<Match<_>>()?))
}

fn slice(r: &mut Rewriter, (input, ends): Window) -> Rewrite {
    let [begin, end] = [0, 1].map(|side| {
        r.vector(&Vec::from_iter(
            ends.iter().map(|ends| ends.unwrap_or(Span::open_bounds(1))[side]),
        ))
    });
    let step = r.vector(&vec![1; ends.len()]);
    Ok(r.op(Slice { input, begin, end, step })?)
}

/// slice(slice(x))  =>  slice(x)
fn merge_slices(r: &mut Rewriter, outer: &Slice) -> Rewrite {
    let ((input, first), (_, second)) = (window(r, &r.def(outer.input)?)?, window(r, outer)?);
    r.sole(outer.input)?;
    let within = |(first, second): (Option<[i64; 2]>, Option<[i64; 2]>)| {
        second.map(|ends| ends.map(|end| end + first.map_or(0, |first| first[0]))).or(first)
    };
    slice(r, (input, first.into_iter().zip(second).map(within).collect()))
}

/// concat(x[a:b], x[b:c])  =>  x[a:c]
fn join_slices(r: &mut Rewriter, concat: &Concat) -> Rewrite {
    let mut windows = concat.inputs.iter().map(|&input| window(r, &r.def(input)?));
    let mut joined = windows.next().ok_or(Miss::Absent)??;
    for next in windows {
        let (mut next, axis) = (next?, concat.axis);
        let ([start, end], [from, to]) = joined.1[axis].zip(next.1[axis]).ok_or(Miss::Absent)?;
        (joined.1[axis], next.1[axis]) = (Some([start, to]), Some([start, to]));
        pattern(joined.0 == next.0)?;
        guard(end == from && joined == next, "the slices do not adjoin")?;
    }
    slice(r, joined)
}

/// pad(pad(x))  =>  pad(x)
fn merge_pads(r: &mut Rewriter, outer: &Pad) -> Rewrite {
    let inner = r.sole_def::<Pad>(outer.input)?;
    let (first, second) =
        (r.constant_integers(inner.amounts)?, r.constant_integers(outer.amounts)?);
    guard(inner.fill == outer.fill, "they fill with different values")?;
    let sums = Vec::from_iter(first.iter().zip(second).map(|(first, second)| first + second));
    let amounts = r.amounts(sums.as_chunks().0)?;
    Ok(r.op(Pad { amounts, ..inner })?)
}
