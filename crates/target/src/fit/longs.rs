//! Ops on 64-bit integers, from the few kernels that take those.

use litesmith_ir::ops::*;
use litesmith_ir::{Builder, DType, Dim, Formula, Result, Tensor, Value};

pub(super) fn lower(b: &mut Builder, op: &Op) -> Result<Option<Value>> {
    use BinaryKind::*;
    Ok(Some(match *op {
        Op::Binary(Binary { kind, lhs: x, rhs: y, .. }) => match kind {
            Div | FloorDiv if is_size(b, x) && is_size(b, y) => {
                b.build(x.cast(DType::I32).binary(kind, y.cast(DType::I32)).cast(DType::I64))?
            }
            Div | FloorDiv => divide(b, kind, x, y)?,
            Pow => power(b, x, y)?,
            BitAnd | BitOr | BitXor => {
                let [x, y] = [x, y].map(|input| b.op(Bitcast { input, to: DType::I32 }));
                let input = b.build(x?.binary(kind, y?))?;
                b.op(Bitcast { input, to: DType::I64 })?
            }
            ShiftRight => {
                // Two to the 63rd is no `i64`, and shifting that far leaves only the sign.
                let powers = Vec::from_iter((0..63).map(|shift| 1i64 << shift));
                let powers = b.literal(Tensor::new(&[powers.len()], &powers));
                let places = b.build(y.at_least(0.0).at_most(62.0))?;
                let divisors = b.gather(powers, places, 0)?;
                b.build(y.above(62.0).select(x.at_least(-1.0).at_most(0.0), x.floor_div(divisors)))?
            }
            _ => return Ok(None),
        },
        Op::ArgReduce(ArgReduce { kind, input, axis, to }) => {
            let extreme = if kind == ArgKind::Max { ReduceKind::Max } else { ReduceKind::Min };
            let extreme = b.reduce(extreme, input, &[axis], true)?;
            let input = b.build(input.equals(extreme).cast(DType::I32))?;
            b.op(ArgReduce { kind: ArgKind::Max, input, axis, to })?
        }
        _ => return Ok(None),
    }))
}

/// Whether the elements are sizes of tensors, or numbers as small, which fit 32 bits.
fn is_size(b: &Builder, value: Value) -> bool {
    let fits =
        |size: &Dim| *size != Dim::Unknown && size.fixed().is_none_or(|n| i32::try_from(n).is_ok());
    b.tracked(value).is_some_and(|sizes| sizes.iter().all(fits))
}

/// Without its remainder, `x` is a multiple of `y`. Each division in floats then finds over twenty
/// more bits of the quotient, and the last is exact.
fn divide(b: &mut Builder, kind: BinaryKind, x: Value, y: Value) -> Result<Value> {
    let remainder = b.build(x.floor_mod(y))?;
    // Towards zero, the multiple is no larger than `x`, so nothing overflows.
    let rounds_up =
        b.build(remainder.differs(0.0).and(x.below(0.0).differs(y.below(0.0))).cast(DType::I64))?;
    let mut rest = b.build(x - (remainder - y * rounds_up))?;
    let mut quotient = if kind == BinaryKind::Div { Formula::from(0.0) } else { -rounds_up };
    for share in [1.0 - 1e-6, 1.0, 1.0, 1.0] {
        let part =
            b.build((rest.cast(DType::F32) / y.cast(DType::F32) * share).round().cast(DType::I64))?;
        (rest, quotient) = (b.build(rest - part * y)?, quotient + part);
    }
    b.build(quotient)
}

/// By squaring. Beyond the 63rd power only 0, 1 and -1 do not overflow, and parity decides theirs.
fn power(b: &mut Builder, x: Value, y: Value) -> Result<Value> {
    let exponent = b.build(y.at_most(y.floor_mod(2.0) + 62.0).cast(DType::I32))?;
    let (mut square, mut product) = (x, b.scalar(DType::I64, 1.0));
    let bits = b
        .integers(exponent)
        .and_then(|all| all.into_iter().max())
        .map_or(6, |most| most.max(1).ilog2() + 1);
    for bit in 0..bits {
        let is_set = exponent.floor_div(f64::from(1 << bit)).floor_mod(2.0).equals(1.0);
        product = b.build(product * is_set.select(square, 1.0))?;
        square = b.build(square * square)?;
    }
    Ok(product)
}
