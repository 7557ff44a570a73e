//! Depthwise convolutions with large windows.
//!
//! XNNPACK has depthwise kernels for up to 25 taps. With more it runs a matrix product for each
//! channel, which takes ten times as long a tap. So a large window is shared out among several
//! convolutions. Each takes evenly spaced taps with the same centre, and so needs no padding op.

use std::collections::HashMap;

use super::prelude::*;

/// The taps that its kernels compute, of which a window takes the first that is enough.
const KERNEL_TAPS: [usize; 3] = [3, 9, 25];
/// Storing a part's result and adding it takes as long as this many taps.
const TAPS_PER_PART: usize = 4;
/// On integers each part is rounded, and so is each sum.
const MOST_PARTS: usize = 12;

pub(super) fn rules() -> Vec<Rule<'static>> {
    rules![split_depthwise]
}

/// Some of the taps along one axis.
#[derive(Clone, Copy)]
struct Comb {
    start: usize,
    count: usize,
    step: usize,
}

impl Comb {
    /// The ways to part `count` taps in two without moving the centre.
    fn splits(count: usize) -> Vec<[Self; 2]> {
        let comb = |start, count, step| Self { start, count, step };
        let mut splits = Vec::new();
        if count > 2 && count % 2 == 1 {
            splits.push([comb(0, count / 2 + 1, 2), comb(1, count / 2, 2)]);
        }
        if count > 2 {
            splits.push([comb(0, 2, count - 1), comb(1, count - 2, 1)]);
        }
        splits
    }

    /// Those of these taps that `inner` picks.
    fn narrowed(self, inner: Self) -> Self {
        let step = if inner.count > 1 { self.step * inner.step } else { 1 };
        Self { start: self.start + self.step * inner.start, count: inner.count, step }
    }
}

type Part = [Comb; 2];

fn kernel_taps([rows, columns]: [usize; 2]) -> Option<usize> {
    KERNEL_TAPS.into_iter().find(|&taps| rows * columns <= taps)
}

fn cost(parts: &[Part]) -> usize {
    let taps = parts.iter().filter_map(|part| kernel_taps(part.map(|comb| comb.count)));
    taps.map(|taps| taps + TAPS_PER_PART).sum()
}

/// The cheapest parts that all have kernels.
fn parts(size: [usize; 2], known: &mut HashMap<[usize; 2], Vec<Part>>) -> Vec<Part> {
    let whole = size.map(|count| Comb { start: 0, count, step: 1 });
    if kernel_taps(size).is_some() {
        return vec![whole];
    }
    if let Some(parts) = known.get(&size) {
        return parts.clone();
    }
    let mut ways = Vec::new();
    for axis in [0, 1] {
        for halves in Comb::splits(size[axis]) {
            let of_half = |comb| {
                let mut half = whole;
                half[axis] = comb;
                let inner = parts(half.map(|comb| comb.count), known).into_iter();
                inner.map(move |part| [0, 1].map(|axis| half[axis].narrowed(part[axis])))
            };
            ways.push(Vec::from_iter(halves.into_iter().flat_map(of_half)));
        }
    }
    let best = ways.into_iter().min_by_key(|parts| cost(parts)).expect("a large window splits");
    known.insert(size, best.clone());
    best
}

/// depthwise(x, w)  =>  depthwise(x, some taps of w) + depthwise(x, other taps of w) + ...
fn split_depthwise(r: &mut Rewriter, op: &Depthwise) -> Rewrite {
    let &[_, rows, columns, channels] = r.floats(op.filter)?.shape() else {
        return Err(Miss::Absent);
    };
    pattern(kernel_taps([rows, columns]).is_none())?;
    guard(r.type_of(op.input).channels().is(channels as i64), "a channel has several filters")?;
    guard(rows * columns <= MOST_PARTS * KERNEL_TAPS[2], "the window is too large")?;
    let mut parts = parts([rows, columns], &mut HashMap::new());
    guard(parts.len() <= MOST_PARTS, "the window is too large")?;
    // The sums are rounded too, so the small ones go first.
    parts.sort_by_key(|[rows, columns]| rows.count * columns.count);

    let (mut bias, mut terms) = (op.bias, Vec::new());
    for part in parts.into_iter().rev() {
        terms.push(convolve_part(r, &Depthwise { bias, ..*op }, part)?);
        bias = r.zero_bias(op.filter, 3)?;
    }
    let mut sum = terms.pop().expect("there are parts");
    while let Some(rhs) = terms.pop() {
        let activation = if terms.is_empty() { op.activation } else { Activation::None };
        sum = r.op(Binary { kind: BinaryKind::Add, lhs: sum, rhs, activation })?;
    }
    Ok(sum)
}

fn convolve_part(r: &mut Rewriter, whole: &Depthwise, part: Part) -> Rewrite {
    let mut op = Depthwise { activation: Activation::None, ..*whole };
    for (axis, Comb { start, count, step }) in part.into_iter().enumerate() {
        let bounds = [start, start + (count - 1) * step + 1, step].map(|bound| bound as i64);
        op.filter = r.slice_axis(op.filter, axis + 1, bounds)?;
        op.dilation[axis] *= step;
        let margin = (start * whole.dilation[axis]) as i64;
        if margin > 0 && op.padding == Padding::Valid {
            op.input = r.slice_axis(op.input, axis + 1, [margin, -margin, 1])?;
        } else if margin > 0 {
            // Padding never turns into cropping, which a window shorter than its stride would need.
            let reach = (count - 1) * op.dilation[axis] + 1;
            guard(reach >= op.stride[axis], "a part is shorter than the stride")?;
        }
    }
    Ok(r.op(op)?)
}
