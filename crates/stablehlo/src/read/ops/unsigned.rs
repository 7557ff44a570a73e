//! Arithmetic on `ui64`, whose bits an `i64` holds. Sums, products and bits need nothing of their own.

use super::bits::{bits, shift_right};
use super::prelude::*;

/// Flips the top bit, after which signed comparisons give the unsigned order. It is its own inverse.
pub fn in_signed_order(b: &mut Builder, x: Value) -> Result<Value> {
    let top = bits(b, DType::I64, i64::MIN);
    b.build(x + top)
}

pub fn combine(b: &mut Builder, kind: BinaryKind, x: Value, y: Value) -> Result<Value> {
    if matches!(kind, BinaryKind::Maximum | BinaryKind::Minimum) {
        let (x, y) = (in_signed_order(b, x)?, in_signed_order(b, y)?);
        let extreme = b.build(x.binary(kind, y))?;
        return in_signed_order(b, extreme);
    }
    // Half of `x` is a positive `i64`, and doubling its quotient falls short by at most one.
    let half = halved(b, x)?;
    let nearly = b.build(y.below(0.0).select(0.0, half / y * 2.0))?;
    let rest = b.build(x - nearly * y)?;
    let fits = in_signed_order(b, rest)?.not_below(in_signed_order(b, y)?);
    let quotient = b.build(nearly + fits.cast(DType::I64))?;
    if kind == BinaryKind::Div { Ok(quotient) } else { b.build(x - quotient * y) }
}

fn halved(b: &mut Builder, x: Value) -> Result<Value> {
    let one = b.scalar(DType::I64, 1.0);
    shift_right(b, x, one, false)
}

pub fn to_float(b: &mut Builder, x: Value, to: DType) -> Result<Value> {
    // The lowest bit stays, as it may decide a tie.
    let half = halved(b, x)?.binary(BinaryKind::BitOr, x.floor_mod(2.0));
    b.build(x.below(0.0).select(half.cast(to) * 2.0, x.cast(to)))
}

pub fn from_float(b: &mut Builder, x: Value) -> Result<Value> {
    let top = -(i64::MIN as f64);
    let above = b.build((x - top).cast(DType::I64))?;
    let above = in_signed_order(b, above)?;
    b.build(x.below(top).select(x.at_least(0.0).cast(DType::I64), above))
}
