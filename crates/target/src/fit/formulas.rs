//! Arithmetic that LiteRT has kernels for, from plainer ops.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_PI_2, PI};

use litesmith_ir::ops::*;
use litesmith_ir::rewrite::{Match, Miss, Rewrite, Rewriter, guard, pattern};
use litesmith_ir::{DType, Dim, Formula, Value, Values};

/// In the words of `tf.nn`, which are those that TensorFlow's own optimizer looks for.
pub(crate) fn spell_out_activation(r: &mut Rewriter, op: &Unary) -> Rewrite {
    let x = op.input;
    Ok(r.build(match op.kind {
        UnaryKind::HardSwish => x * (x + 3.0).relu6() * (1.0 / 6.0),
        UnaryKind::Gelu => x * 0.5 * (x * -FRAC_1_SQRT_2).unary(UnaryKind::Erfc),
        UnaryKind::GeluTanh => {
            x * 0.5 * (((x + x.square() * x * GELU_CUBIC) * FRAC_2_PI.sqrt()).tanh() + 1.0)
        }
        _ => return Err(Miss::Absent),
    })?)
}

pub(crate) fn spell_out_elu(r: &mut Rewriter, op: &Unary) -> Rewrite {
    pattern(op.kind == UnaryKind::Elu)?;
    Ok(r.build(op.input.below(0.0).select(op.input.expm1(), op.input))?)
}

pub(crate) fn spell_out_leak(r: &mut Rewriter, op: &LeakyRelu) -> Rewrite {
    Ok(r.build(op.input.above(0.0).select(op.input, op.input * f64::from(op.alpha.0)))?)
}

pub(crate) fn spell_out_flooring(r: &mut Rewriter, op: &Binary) -> Rewrite {
    // Arithmetic on sizes stays, or they would no longer be known in terms of the inputs'.
    pattern(r.tracked(r.results(r.root())[0]).is_none_or(|sizes| sizes.contains(&Dim::Unknown)))?;
    floor_from_remainder(r, op)
}

/// Rounding towards zero differs from rounding down where something is left and the signs differ.
pub(super) fn floor_from_remainder(r: &mut Rewriter, op: &Binary) -> Rewrite {
    let (x, y) = (op.lhs, op.rhs);
    let rest = x.binary(BinaryKind::Remainder, y);
    let is_above = rest.clone().differs(0.0).and(x.below(0.0).differs(y.below(0.0)));
    let formula = match op.kind {
        BinaryKind::FloorDiv if r.dtype(x).is_float() => (x / y).floor(),
        BinaryKind::FloorDiv => x / y - is_above.cast(r.dtype(x)),
        BinaryKind::FloorMod => match r.dtype(x).is_float() {
            true => is_above.select(rest.clone() + y, rest),
            false => rest + y * is_above.cast(r.dtype(x)),
        },
        _ => return Err(Miss::Absent),
    };
    Ok(r.build(formula)?)
}

pub(crate) fn spell_out_softmax(r: &mut Rewriter, op: &Normalize) -> Rewrite {
    pattern(op.kind != NormalizeKind::L2)?;
    let last = [r.rank(op.input) - 1];
    let greatest = r.reduce(ReduceKind::Max, op.input, &last, true)?;
    let shifted = r.build(op.input - greatest)?;
    let powers = r.build(shifted.exp())?;
    let total = r.reduce(ReduceKind::Sum, powers, &last, true)?;
    Ok(r.build(if op.kind == NormalizeKind::Softmax {
        powers / total
    } else {
        shifted - total.log()
    })?)
}

/// The sum is taken in a type that holds it.
pub(crate) fn spell_out_mean(r: &mut Rewriter, op: &Reduce) -> Rewrite {
    pattern(op.kind == ReduceKind::Mean)?;
    let (dtype, count) = (r.dtype(op.input), r.count_of(op.input, op.axes.iter().copied())?);
    let (wide, count) = match dtype {
        DType::F16 | DType::F32 => (DType::F32, count.into()),
        DType::F64 => (DType::F64, count.into()),
        _ => (DType::I64, count.at_least(1.0)),
    };
    let input = r.build(op.input.cast(wide))?;
    let sum = r.reduce(ReduceKind::Sum, input, &op.axes, op.keep_dims)?;
    Ok(r.build((sum / count.cast(wide)).cast(dtype))?)
}

/// The least index at which the extreme stands. No element beats a NaN, and a NaN beats none.
pub(crate) fn spell_out_arg_reduce(r: &mut Rewriter, op: &ArgReduce) -> Rewrite {
    let (mut x, indices) = (op.input, r.indices_along(op.input, op.axis)?);
    let (kind, best) = match op.kind {
        ArgKind::Max => (ReduceKind::Max, f64::INFINITY),
        ArgKind::Min => (ReduceKind::Min, f64::NEG_INFINITY),
    };
    let dtype = r.dtype(x);
    if dtype.is_float() {
        let [first, later] = [best, -best].map(|number| r.scalar(dtype, number));
        x = r.build(x.equals(x).select(x, indices.equals(0.0).select(first, later)))?;
    } else if dtype == DType::Bool {
        x = r.build(x.cast(DType::I32))?;
    }
    let extreme = r.reduce(kind, x, &[op.axis], true)?;
    let candidates = r.build(x.equals(extreme).select(indices, f64::from(i32::MAX)))?;
    let first = r.reduce(ReduceKind::Min, candidates, &[op.axis], false)?;
    Ok(r.build(first.cast(op.to))?)
}

/// Zeros and NaNs stay as they are.
pub(crate) fn spell_out_sign(r: &mut Rewriter, op: &Unary) -> Rewrite {
    pattern(op.kind == UnaryKind::Sign && r.dtype(op.input) == DType::F32)?;
    let x = op.input;
    Ok(r.build(x.above(0.0).select(1.0, x.below(0.0).select(-1.0, x)))?)
}

/// A small whole power is a product. Any other is exp(y log |x|), with the sign that `pow` gives it.
pub(crate) fn spell_out_power(r: &mut Rewriter, op: &Binary) -> Rewrite {
    let [x, y] = op.plain(BinaryKind::Pow)?;
    let whole = r.number_beside(x, y).ok().filter(|y| y.fract() == 0.0 && (1.0..=64.0).contains(y));
    if let Some(power) = whole.map(|power| power as u32) {
        let mut product = x;
        for bit in (0..power.ilog2()).rev() {
            let square = product * product;
            product = r.build(if power >> bit & 1 == 1 { square * x } else { square })?;
        }
        return Ok(product);
    }
    pattern(r.dtype(x) == DType::F32)?;
    let magnitude = r.build((y * x.abs().log()).exp())?;
    let is_even = ((y * 0.5).floor() * 2.0).equals(y);
    // The logarithm of a negative base is the NaN that a fractional power of it should be.
    let fractional = x.above(f64::NEG_INFINITY).select(x.log() + magnitude, magnitude);
    let of_negative = y.floor().equals(y).select(is_even.select(magnitude, -magnitude), fractional);
    let is_one = y.equals(0.0).or(x.equals(1.0));
    Ok(r.build(is_one.select(1.0, x.below(0.0).select(of_negative, magnitude)))?)
}

/// The angle within an octant, to a relative error of 2e-8 before rounding, is mirrored into place.
pub(crate) fn spell_out_angle(r: &mut Rewriter, op: &Binary) -> Rewrite {
    /// A least-squares fit of atan(t) / t to powers of t^2, for t from 0 to 1.
    const FIT: [f64; 9] = [
        0.999999994,
        -0.33333138,
        0.199936943,
        -0.142111061,
        0.106674869,
        -0.075569002,
        0.0432782417,
        -0.0164131904,
        0.00293276194,
    ];
    let [y, x] = op.plain(BinaryKind::Atan2)?;
    let (rise, run) = (r.build(y.abs())?, r.build(x.abs())?);
    let is_steep = r.build(rise.above(run))?;
    let diagonal = rise.equals(0.0).select(rise, 1.0);
    let slope =
        r.build(rise.equals(run).select(diagonal, is_steep.select(run / rise, rise / run)))?;
    let octant = r
        .build(slope.square())
        .and_then(|square| r.build(slope * Formula::polynomial(square, &FIT)))?;
    let quadrant = r.build(is_steep.select(FRAC_PI_2 - octant, octant))?;
    // The reciprocal has the sign of a zero too.
    let is_negative = |v: Value| (v + 1.0 / v).below(0.0);
    let half = r.build(is_negative(x).select(PI - quadrant, quadrant))?;
    Ok(r.build(is_negative(y).select(-half, half))?)
}

/// arg_min(x)  =>  arg_max(-x)
pub(crate) fn negate_arg_min(r: &mut Rewriter, op: &ArgReduce) -> Rewrite {
    pattern(op.kind == ArgKind::Min && r.dtype(op.input) == DType::F32)?;
    let input = r.build(-op.input)?;
    Ok(r.op(ArgReduce { kind: ArgKind::Max, input, ..*op })?)
}

/// Exact for integers, since a difference that overflows does so again on the way back.
pub(crate) fn select_by_multiplying(r: &mut Rewriter, op: &Select) -> Rewrite {
    pattern(r.dtype(op.on_true) == DType::I32)?;
    Ok(r.build(op.on_false + (op.on_true - op.on_false) * op.condition.cast(DType::I32))?)
}

/// a and b  =>  min(a, b) > 0, and a or b  =>  max(a, b) > 0
pub(super) fn logic_in_floats(r: &mut Rewriter, op: &Binary) -> Rewrite {
    let kind = match op.kind {
        BinaryKind::And => BinaryKind::Minimum,
        BinaryKind::Or => BinaryKind::Maximum,
        _ => return Err(Miss::Absent),
    };
    Ok(r.build(op.lhs.cast(DType::F32).binary(kind, op.rhs.cast(DType::F32)).above(0.5))?)
}

/// any(x)  =>  max(x) > 0, and all(x)  =>  min(x) > 0
pub(crate) fn spell_out_logical_reduce(r: &mut Rewriter, op: &Reduce) -> Rewrite {
    let kind = match op.kind {
        ReduceKind::Any => ReduceKind::Max,
        ReduceKind::All => ReduceKind::Min,
        _ => return Err(Miss::Absent),
    };
    let input = r.build(op.input.cast(DType::F32))?;
    let extreme = r.op(Reduce { input, kind, ..op.clone() })?;
    Ok(r.build(extreme.above(0.5))?)
}

/// The halves of each axis are multiplied until one element is left.
pub(crate) fn spell_out_product(r: &mut Rewriter, op: &Reduce) -> Rewrite {
    pattern(op.kind == ReduceKind::Product)?;
    let mut x = op.input;
    for &axis in &op.axes {
        let mut size = r.shape(x)[axis]
            .fixed()
            .filter(|&size| size > 0)
            .ok_or(Miss::Guard("an axis is open"))?;
        let mut odd_ones = Vec::new();
        while size > 1 {
            if size % 2 == 1 {
                odd_ones.push(r.slice_axis(x, axis, [size - 1, size, 1])?);
            }
            size /= 2;
            let (first, second) =
                (r.slice_axis(x, axis, [0, size, 1])?, r.slice_axis(x, axis, [size, 2 * size, 1])?);
            x = r.build(first * second)?;
        }
        odd_ones.push(x);
        x = r.combine_all(BinaryKind::Mul, &odd_ones)?;
    }
    Ok(r.squeeze(x, if op.keep_dims { &[] } else { &op.axes })?)
}

/// Adds what lies 1, 2, 4, ... places back.
pub(crate) fn spell_out_cumsum(r: &mut Rewriter, op: &Cumsum) -> Rewrite {
    let Cumsum { input, axis, exclusive, reverse } = *op;
    let size = r.shape(input)[axis]
        .fixed()
        .filter(|&size| size > 1)
        .ok_or(Miss::Guard("the axis is open"))?;
    let earlier = |r: &mut Rewriter, x, by: i64| {
        let mut amounts = vec![[0, 0]; r.rank(x)];
        amounts[axis][usize::from(reverse)] = by;
        let kept =
            r.slice_axis(x, axis, if reverse { [by, size, 1] } else { [0, size - by, 1] })?;
        r.pad(kept, &amounts, 0.0)
    };
    let mut sums = if exclusive { earlier(r, input, 1)? } else { input };
    for by in (0..=(size - 1).ilog2()).map(|bit| 1 << bit) {
        sums = earlier(r, sums, by).and_then(|earlier| r.build(sums + earlier))?;
    }
    Ok(sums)
}

/// Takes the greatest element again and again. Those that have been taken no longer compete.
pub(crate) fn spell_out_top_k(r: &mut Rewriter, op: &TopK) -> Match<Values> {
    const MOST_ROUNDS: f64 = 16.0;
    let count =
        r.splat(op.count).filter(|_| r.dtype(op.input) == DType::F32).ok_or(Miss::Absent)?;
    guard(
        (1.0..=MOST_ROUNDS).contains(&count),
        "each element that is taken would cost several ops",
    )?;
    let (x, axis) = (op.input, r.rank(op.input) - 1);
    // Floats count exactly this far, and more devices have kernels for them.
    let size = r.shape(x)[axis]
        .fixed()
        .filter(|&size| size < 1 << 11)
        .ok_or(Miss::Guard("the axis is long"))? as f64;
    let mut places =
        r.indices_along(x, axis).and_then(|places| r.build(places.cast(DType::F32)))?;
    let (mut left, mut greatest, mut found) = (x, Vec::new(), Vec::new());
    for _ in 0..count as usize {
        let best = r.reduce(ReduceKind::Max, left, &[axis], true)?;
        let candidates = r.build(left.below(best).select(size, places))?;
        let first = r.reduce(ReduceKind::Min, candidates, &[axis], true)?;
        let is_taken = r.build(places.equals(first))?;
        left = r.build(is_taken.select(f64::NEG_INFINITY, left))?;
        places = r.build(is_taken.select(size, places))?;
        greatest.push(best);
        found.push(first);
    }
    let found = r.concat(found, axis)?;
    Ok([r.concat(greatest, axis)?, r.build(found.cast(DType::I32))?][..].into())
}
