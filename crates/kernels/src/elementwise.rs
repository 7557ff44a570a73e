//! Loops that apply a function to each element, compiled once for each instruction set.

use fearless_simd::dispatch;

use crate::strided::{Layout, nest, walk};
use crate::{Clamp, Cpu};

pub fn map<T: Copy + Sync, U: Send>(
    cpu: Cpu,
    input: &[T],
    out: &mut [U],
    function: impl Fn(T) -> U + Sync + Copy,
) {
    assert_eq!(input.len(), out.len());
    cpu.for_rows(out, 1, 4, |first, out| {
        dispatch!(cpu.level, _ => map_run(&input[first..], out, function));
    });
}

/// Taking `function` by value lets the compiler keep what it captures in registers.
#[inline(always)]
fn map_run<T: Copy, U>(input: &[T], out: &mut [U], function: impl Fn(T) -> U) {
    for (out, &x) in out.iter_mut().zip(input) {
        *out = function(x);
    }
}

pub fn clamp(cpu: Cpu, clamp: Clamp, values: &mut [f32]) {
    if clamp != Clamp::NONE {
        dispatch!(cpu.level, _ => for x in values.iter_mut() {
            *x = clamp.apply(*x);
        });
    }
}

/// A dense tensor's values and shape.
pub type Operand<'a, T> = (&'a [T], &'a [usize]);

/// Applies `function` to pairs of elements, broadcasting both operands to `shape`.
pub fn zip<T: Copy, U>(
    cpu: Cpu,
    (lhs, lhs_shape): Operand<T>,
    (rhs, rhs_shape): Operand<T>,
    (out, shape): (&mut [U], &[usize]),
    function: impl Fn(T, T) -> U + Copy,
) {
    if out.is_empty() {
        return;
    }
    let [left, right] = [lhs_shape, rhs_shape].map(|own| Layout::broadcast(own, shape.len()));
    let mut loops = nest(shape, [&left, &right, &Layout::dense(shape)]);
    let inner = loops.pop().expect("a nest has a loop");
    dispatch!(cpu.level, _ => walk(&loops, [0; 3], #[inline(always)] |[left, right, at]| {
        let (lhs, rhs, out) = (&lhs[left..], &rhs[right..], &mut out[at..][..inner.size]);
        match (inner.strides, lhs[0], rhs[0]) {
            ([0, ..], x, _) => map_run(rhs, out, move |y| function(x, y)),
            ([_, 0, _], _, y) => map_run(lhs, out, move |x| function(x, y)),
            _ => zip_run(lhs, rhs, out, function),
        }
    }));
}

#[inline(always)]
fn zip_run<T: Copy, U>(lhs: &[T], rhs: &[T], out: &mut [U], function: impl Fn(T, T) -> U) {
    for ((out, &x), &y) in out.iter_mut().zip(lhs).zip(rhs) {
        *out = function(x, y);
    }
}

/// Splits `values`, which start at flat index `first` of their tensor, into stretches that lie in
/// one channel, where the channel changes every `run` elements and wraps after `channels`.
#[inline(always)]
pub(crate) fn for_channel_runs(
    len: usize,
    first: usize,
    [channels, run]: [usize; 2],
    mut visit: impl FnMut(std::ops::Range<usize>, usize),
) {
    let (mut start, mut channel) = (0, first / run % channels);
    let mut end = run - first % run;
    while start < len {
        visit(start..end.min(len), channel);
        (start, end) = (end, end + run);
        channel = if channel + 1 == channels { 0 } else { channel + 1 };
    }
}

/// Multiplies each channel by its factor; see [`for_channel_runs`] for `first` and `run`.
pub fn scale_channels(cpu: Cpu, values: &mut [f32], first: usize, run: usize, factors: &[f32]) {
    let len = values.len();
    if run == 1 {
        // A factor for each element of a row, so it is whole rows that make the runs.
        return dispatch!(cpu.level, _ => for_channel_runs(len, first, [1, factors.len()], #[inline(always)] |range, _| {
            let factors = &factors[(first + range.start) % factors.len()..];
            values[range].iter_mut().zip(factors).for_each(|(x, factor)| *x *= factor);
        }));
    }
    dispatch!(cpu.level, _ => for_channel_runs(
        len,
        first,
        [factors.len(), run],
        #[inline(always)]
        |range, channel| {
            let factor = factors[channel];
            for x in &mut values[range] {
                *x *= factor;
            }
        },
    ));
}
