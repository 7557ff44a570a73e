//! Ops on the bits of numbers.

use super::elementwise::apply;
use super::prelude::*;
use crate::read::edges;

pub const OPS: Table = &[
    ("not", |n| {
        apply(n, |b, [x]| {
            let ones = bits(b, b.dtype(x), -1);
            b.build(if b.dtype(x) == DType::Bool { !x } else { ones - x })
        })
    }),
    ("shift_left", |n| {
        apply(n, |b, [x, by]| {
            let shifted = b.build(x.binary(BinaryKind::ShiftLeft, by))?;
            unless_too_far(b, shifted, by)
        })
    }),
    ("shift_right_logical", |n| apply(n, |b, [x, by]| shift_right(b, x, by, false))),
    ("shift_right_arithmetic", |n| apply(n, |b, [x, by]| shift_right(b, x, by, true))),
    ("popcnt", |n| apply(n, |b, [x]| count_ones(b, x))),
    ("count_leading_zeros", |n| {
        apply(n, |b, [mut x]| {
            for step in (0..width(b, x).ilog2()).map(|level| f64::from(1 << level)) {
                x = b.build(x.binary(BinaryKind::BitOr, x.shift_right(step)))?;
            }
            let ones = count_ones(b, x)?;
            b.build(f64::from(width(b, x)) - ones)
        })
    }),
    ("bitcast_convert", bitcast),
    ("reduce_precision", |n| {
        let format = [n.count("exponent_bits")?, n.count("mantissa_bits")?];
        apply(n, |b, [x]| general::reduce_precision(b, x, format))
    }),
    ("chlo.next_after", |n| {
        let element = n.result_element()?;
        ensure!(element.stored() == element.computed(), "it is not supported on {element}");
        apply(n, |b, [x, towards]| general::next_after(b, x, towards))
    }),
];

/// A scalar with the low bits of `pattern`.
pub fn bits(b: &mut Builder, dtype: DType, pattern: i64) -> Value {
    b.literal(Tensor::from_i64s(dtype, &[], &[pattern]))
}

fn width(b: &Builder, x: Value) -> u32 {
    8 * b.dtype(x).width() as u32
}

fn signed(dtype: DType) -> DType {
    [DType::I8, DType::I16, DType::I32, DType::I64][dtype.width().ilog2() as usize]
}

/// Whether a shift, taken as unsigned, leaves any bit of the type.
fn is_near(b: &mut Builder, by: Value) -> Result<Value> {
    b.build(by.not_below(0.0).and(by.below(f64::from(width(b, by)))))
}

fn unless_too_far(b: &mut Builder, shifted: Value, by: Value) -> Result<Value> {
    let near = is_near(b, by)?;
    if b.splat(near) == Some(1.0) { Ok(shifted) } else { b.build(near.select(shifted, 0.0)) }
}

/// Our own shift follows the type's sign. This one copies the top bit if it is `arithmetic`.
pub fn shift_right(b: &mut Builder, x: Value, by: Value, arithmetic: bool) -> Result<Value> {
    let (dtype, last) = (b.dtype(x), f64::from(width(b, x) - 1));
    if arithmetic {
        let (near, own) = (is_near(b, by)?, signed(dtype));
        return b.build(x.cast(own).shift_right(near.select(by, last).cast(own)).cast(dtype));
    }
    let mut shifted = b.build(x.shift_right(by))?;
    if dtype == signed(dtype) {
        // The copies of the sign are worth minus this much.
        let copies = Formula::from(2.0).binary(BinaryKind::ShiftLeft, last - by);
        shifted = b.build(shifted + x.below(0.0).select(copies, 0.0))?;
    }
    unless_too_far(b, shifted, by)
}

/// Adds neighbouring fields of 1, 2, 4, ... bits.
fn count_ones(b: &mut Builder, mut x: Value) -> Result<Value> {
    for field in (0..width(b, x).ilog2()).map(|level| 1u32 << level) {
        let mask = bits(b, b.dtype(x), (u64::MAX / ((1 << field) + 1)) as i64);
        x = b.build(
            x.binary(BinaryKind::BitAnd, mask)
                + x.shift_right(f64::from(field)).binary(BinaryKind::BitAnd, mask),
        )?;
    }
    Ok(x)
}

fn bitcast(n: &mut Node) -> Result<Items> {
    let (from, to) = (n.element_at(0)?, n.result_element()?);
    if from == to {
        return Ok(smallvec![n.item(0)?]);
    }
    ensure!(
        [from, to].iter().all(|element| matches!(element, Element::Plain(_))),
        "{from} cannot be read as {to} here"
    );
    // The bits of `ui64` are in an `i64` already.
    let held = |dtype| if dtype == DType::U64 { DType::I64 } else { dtype };
    let (item, stored) = (n.item(0)?, held(to.stored()?));
    let input = edges::leaving(n, &item, &Element::Plain(held(from.stored()?)))?;
    let value = if n.dtype(input) == stored { input } else { n.op(Bitcast { input, to: stored })? };
    Ok(smallvec![edges::entering(n, value, to)?])
}
