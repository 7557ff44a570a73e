//! Identities of arithmetic, casts and reductions.

use litesmith_ir::Type;

use crate::prelude::*;

pub fn rules() -> Vec<Rule<'static>> {
    rules![
        move_constant_right,
        drop_neutral_operand,
        subtract_by_adding,
        divide_by_multiplying,
        merge_constants,
        simplify_power,
        expand_cube,
        square_difference,
        cancel_negations,
        absorb_negation,
        drop_cast,
        compare_flag,
        simplify_select,
        drop_unit_reduction,
        keep_reduced_axes,
        skip_softmax_before_arg,
    ]
}

/// Requires that no step function comes after the root, where a change in the last digit could
/// become a whole step: `floor(x / 3)` is not `floor(x * (1 / 3))`.
pub(crate) fn rounding_is_harmless(r: &Rewriter) -> Match<()> {
    /// Keeps the search constant-time. Rounding this far away is as good as any other op's.
    const MOST_VISITS: usize = 24;
    let mut nodes = vec![r.root()];
    for next in 0..MOST_VISITS {
        let Some(&node) = nodes.get(next) else { break };
        let (is_step, passes_on) = match r.op_of(node) {
            Op::Unary(op) => {
                use UnaryKind::*;
                (matches!(op.kind, Floor | Ceil | Round | Sign), true)
            }
            Op::Binary(op) => {
                (matches!(op.kind, BinaryKind::FloorDiv | BinaryKind::FloorMod), true)
            }
            Op::Cast(op) => (!op.to.is_float(), true),
            Op::Compare(op) => (r.splat(op.rhs) != Some(0.0), false),
            op => (false, op.weights().is_none() && op.tag() != Tag::MatMul),
        };
        guard(!is_step, "a step function would magnify the rounding")?;
        if passes_on {
            nodes.extend(
                r.results(node).iter().flat_map(|&result| r.users(result)).take(MOST_VISITS),
            );
        }
    }
    Ok(())
}

/// c + x  =>  x + c, so that other rules need look on one side only.
fn move_constant_right(r: &mut Rewriter, op: &Binary) -> Rewrite {
    pattern(op.kind.commutes() && r.constant(op.lhs).is_some() && r.constant(op.rhs).is_none())?;
    Ok(r.op(Binary { lhs: op.rhs, rhs: op.lhs, ..*op })?)
}

/// x + 0, x - 0, x * 1, x / 1, x ^ 1, max(x, -inf)  =>  x
fn drop_neutral_operand(r: &mut Rewriter, op: &Binary) -> Rewrite {
    let neutral = match op.kind {
        BinaryKind::Add | BinaryKind::Sub | BinaryKind::Or => 0.0,
        BinaryKind::Mul | BinaryKind::Div | BinaryKind::Pow | BinaryKind::And => 1.0,
        BinaryKind::Maximum => f64::NEG_INFINITY,
        BinaryKind::Minimum => f64::INFINITY,
        _ => return Err(Miss::Absent),
    };
    let [x, constant] = op.plain(op.kind)?;
    pattern(r.splat(constant) == Some(neutral))?;
    r.number_beside(x, constant).map(|_| x)
}

/// x - c  =>  x + -c
fn subtract_by_adding(r: &mut Rewriter, op: &Binary) -> Rewrite {
    let [x, constant] = op.plain(BinaryKind::Sub)?;
    r.floats(constant)?;
    Ok(r.build(x + -constant)?)
}

/// x / c  =>  x * (1 / c)
fn divide_by_multiplying(r: &mut Rewriter, op: &Binary) -> Rewrite {
    let [x, constant] = op.plain(BinaryKind::Div)?;
    let divisors = r.floats(constant)?.to_f32s();
    guard(divisors.iter().all(|c| c.recip().is_normal()), "a reciprocal is out of range")?;
    let is_power_of_two = |c: &f32| c.to_bits() << 9 == 0;
    if !divisors.iter().all(is_power_of_two) {
        rounding_is_harmless(r)?;
    }
    Ok(r.build(x * (1.0 / constant))?)
}

/// (x + a) + b  =>  x + (a + b), and likewise for products.
fn merge_constants(r: &mut Rewriter, op: &Binary) -> Rewrite {
    merge_constants_if(r, op, |a, b| a.broadcasts_into(b) || b.broadcasts_into(a))
}

pub(crate) fn merge_constants_if(
    r: &mut Rewriter,
    op: &Binary,
    is_small: fn(&Type, &Type) -> bool,
) -> Rewrite {
    pattern(matches!(op.kind, BinaryKind::Add | BinaryKind::Mul))?;
    let [inner, b] = op.plain(op.kind)?;
    let [x, a] = r.binary(op.kind, inner)?;
    let (first, second) = (r.floats(a)?, r.floats(b)?);
    r.sole(inner)?;
    guard(is_small(r.type_of(a), r.type_of(b)), "the merged constant would be larger")?;
    rounding_is_harmless(r)?;
    // Adding and removing a huge number rounds on purpose, and a huge product overflows.
    let usual = if op.kind == BinaryKind::Add { 0.0..1e3 } else { 1e-15..1e15 };
    let moderate = |c: &f32| *c == 0.0 || usual.contains(&c.abs());
    guard(
        [first, second].iter().all(|c| c.to_f32s().iter().all(moderate)),
        "a constant is extreme",
    )?;
    Ok(r.build(x.binary(op.kind, a.binary(op.kind, b)))?)
}

/// x ^ 2  =>  square(x), and likewise for the other powers that have faster ops.
fn simplify_power(r: &mut Rewriter, op: &Binary) -> Rewrite {
    let [x, exponent] = op.plain(BinaryKind::Pow)?;
    r.floats(exponent)?;
    let formula = match r.number_beside(x, exponent)? {
        2.0 => x.square(),

        0.5 => x.sqrt(),
        -0.5 => x.rsqrt(),
        -1.0 => 1.0 / x,
        _ => return Err(Miss::Absent),
    };
    Ok(r.build(formula)?)
}

/// x ^ 3  =>  square(x) * x
fn expand_cube(r: &mut Rewriter, op: &Binary) -> Rewrite {
    let [x, exponent] = op.plain(BinaryKind::Pow)?;
    r.floats(exponent)?;
    pattern(r.number_beside(x, exponent)? == 3.0)?;
    Ok(r.build(x.square() * x)?)
}

/// square(x - y)  =>  squared_difference(x, y)
fn square_difference(r: &mut Rewriter, op: &Unary) -> Rewrite {
    pattern(op.kind == UnaryKind::Square && r.dtype(op.input) == DType::F32)?;
    let [x, y] = r.binary(BinaryKind::Sub, op.input)?;
    r.sole(op.input)?;
    Ok(r.build(x.binary(BinaryKind::SquaredDifference, y))?)
}

/// -(-x)  =>  x
fn cancel_negations(r: &mut Rewriter, op: &Unary) -> Rewrite {
    pattern(matches!(op.kind, UnaryKind::Neg | UnaryKind::Not))?;
    r.unary(op.kind, op.input)
}

/// x - (-y)  =>  x + y, and x + (-y)  =>  x - y
fn absorb_negation(r: &mut Rewriter, op: &Binary) -> Rewrite {
    let kind = match op.kind {
        BinaryKind::Add => BinaryKind::Sub,
        BinaryKind::Sub => BinaryKind::Add,
        _ => return Err(Miss::Absent),
    };
    let rhs = r.unary(UnaryKind::Neg, op.rhs)?;
    r.sole(op.rhs)?;
    Ok(r.op(Binary { kind, rhs, ..*op })?)
}

/// Drops a cast to the same type, and a cast on the way that loses nothing.
fn drop_cast(r: &mut Rewriter, cast: &Cast) -> Rewrite {
    if r.dtype(cast.input) == cast.to {
        return Ok(cast.input);
    }
    let Cast { input, to: between } = r.def(cast.input)?;
    let from = r.dtype(input);
    let lossless = match (from.is_float(), between.is_float()) {
        (true, true) => between.width() >= from.width(),
        (true, false) => false,
        // Out of range, a float and an integer narrow differently.
        (false, true) => between.width() > from.width() && (cast.to.is_float() || cast.to == from),
        (false, false) => {
            let ((low, high), (least, most)) = (from.integer_range(), between.integer_range());
            least <= low && high <= most
        }
    };
    guard(lossless, "the first cast loses information")?;
    Ok(r.build(input.cast(cast.to))?)
}

/// cast(b) < 1  =>  !b, which is how a conditional picks among two numbered branches.
fn compare_flag(r: &mut Rewriter, op: &Compare) -> Rewrite {
    let Cast { input, .. } = r.def(op.lhs)?;
    pattern(op.kind == CompareKind::Less && r.dtype(input) == DType::Bool)?;
    guard(r.number_beside(op.lhs, op.rhs)? == 1.0, "the bound is not 1")?;
    Ok(r.build(!input)?)
}

/// select(true, x, y)  =>  x;  select(!c, x, y)  =>  select(c, y, x)
fn simplify_select(r: &mut Rewriter, op: &Select) -> Rewrite {
    if let Ok(condition) = r.unary(UnaryKind::Not, op.condition) {
        return Ok(r.build(condition.select(op.on_false, op.on_true))?);
    }
    let chosen =
        if r.splat(op.condition).ok_or(Miss::Absent)? != 0.0 { op.on_true } else { op.on_false };
    guard(r.type_of(chosen).same_shape(&r.result_type()), "the choice is broadcast")?;
    Ok(chosen)
}

/// A reduction over axes of size 1 only changes the shape.
fn drop_unit_reduction(r: &mut Rewriter, op: &Reduce) -> Rewrite {
    pattern(op.axes.iter().all(|&axis| r.shape(op.input)[axis].is(1)))?;
    Ok(if op.keep_dims { op.input } else { r.squeeze(op.input, &op.axes)? })
}

/// reshape(reduce(x)) that adds or removes the reduced axes  =>  reduce(x)
fn keep_reduced_axes(r: &mut Rewriter, reshape: &Reshape) -> Rewrite {
    let reduce = r.sole_def::<Reduce>(reshape.input)?;
    let other_form = r.op(Reduce { keep_dims: !reduce.keep_dims, ..reduce })?;
    pattern(r.type_of(other_form).same_shape(&r.result_type())).map(|()| other_form)
}

/// arg_max(softmax(x))  =>  arg_max(x), as softmax keeps the order along its axis.
fn skip_softmax_before_arg(r: &mut Rewriter, op: &ArgReduce) -> Rewrite {
    let Normalize { kind, input } = r.def(op.input)?;
    // Small probabilities underflow to equal zeros, so the least of them is not the least logit.
    pattern(kind != NormalizeKind::L2 && op.kind == ArgKind::Max)?;
    guard(op.axis + 1 == r.rank(input), "the axes differ")?;
    Ok(r.op(ArgReduce { input, ..*op })?)
}
