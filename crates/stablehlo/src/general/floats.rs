//! What is done with floats through their bits.

use litesmith_ir::ops::Bitcast;
use litesmith_ir::{Builder, DType, Result, Tensor, Value, ensure};

fn as_integers(b: &mut Builder, input: Value) -> Result<Value> {
    ensure!(
        matches!(b.dtype(input), DType::F32 | DType::F64),
        "it does not apply to {}",
        b.type_of(input)
    );
    b.op(Bitcast { input, to: if b.dtype(input) == DType::F64 { DType::I64 } else { DType::I32 } })
}

/// Integers that order as floats do, with `-0` below `0` and NaNs at the ends.
pub fn total_order(b: &mut Builder, x: Value) -> Result<Value> {
    let x = as_integers(b, x)?;
    let largest = b.literal(Tensor::from_i64s(b.dtype(x), &[], &[b.dtype(x).integer_range().1]));
    b.build(x.below(0.0).select(x.xor(largest), x))
}

/// Rounds `f32` to a float with fewer bits of exponent and mantissa, and no subnormal numbers.
pub fn reduce_precision(
    b: &mut Builder,
    x: Value,
    [exponent, mantissa]: [usize; 2],
) -> Result<Value> {
    ensure!(b.dtype(x) == DType::F32 && exponent > 0, "it does not apply to {}", b.type_of(x));
    let mut rounded = x;
    if let Some(dropped @ 1..) = 23usize.checked_sub(mantissa) {
        let (whole, unit, dropped) = (as_integers(b, x)?, f64::from(1 << dropped), dropped as f64);
        // Ties go to the even neighbour.
        let nudged = whole + (whole.shift_right(dropped).floor_mod(2.0) + (unit / 2.0 - 1.0));
        let input = b.build(nudged.shift_right(dropped) * unit)?;
        rounded = b.op(Bitcast { input, to: DType::F32 })?;
    }
    if exponent < 8 {
        let largest = (1 << (exponent - 1)) - 1;
        let small = rounded.abs().below(2f64.powi(1 - largest)).select(rounded * 0.0, rounded);
        rounded = b.build(
            rounded.abs().below(2f64.powi(largest + 1)).select(small, rounded * f64::INFINITY),
        )?;
    }
    if rounded == x { Ok(x) } else { b.build(x.equals(x).select(rounded, x)) }
}

pub fn next_after(b: &mut Builder, x: Value, towards: Value) -> Result<Value> {
    // From zero, the step is away from it, on the side of `towards`.
    let start = b.build(x.equals(0.0).select(towards.sign() * 0.0, x))?;
    let (whole, outwards) =
        (as_integers(b, start)?, x.equals(0.0).or(x.below(towards).equals(x.above(0.0))));
    let input = b.build(outwards.select(whole + 1.0, whole - 1.0))?;
    let next = b.op(Bitcast { input, to: b.dtype(x) })?;
    let unmoved = x.equals(towards).select(towards, x + towards);
    b.build(x.below(towards).or(x.above(towards)).select(next, unmoved))
}
