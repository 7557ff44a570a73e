//! Functions of several elements, which broadcast.

use super::prelude::*;

pub const OPS: Table = &[
    ("Add Sum", |n| combine(n, BinaryKind::Add)),
    ("Sub", |n| combine(n, BinaryKind::Sub)),
    ("Mul", |n| combine(n, BinaryKind::Mul)),
    ("Div", |n| combine(n, BinaryKind::Div)),
    ("Max", |n| combine(n, BinaryKind::Maximum)),
    ("Min", |n| combine(n, BinaryKind::Minimum)),
    ("And", |n| combine(n, BinaryKind::And)),
    ("Or", |n| combine(n, BinaryKind::Or)),
    ("PRelu", |n| combine(n, BinaryKind::Prelu)),
    ("BitwiseAnd", |n| combine(n, BinaryKind::BitAnd)),
    ("BitwiseOr", |n| combine(n, BinaryKind::BitOr)),
    ("BitwiseXor", |n| combine(n, BinaryKind::BitXor)),
    ("BitwiseNot", invert_bits),
    ("BitShift", shift),
    ("Mean", |n| {
        let sum = combined(n, BinaryKind::Add)?;
        n.give_formula(sum / n.inputs.len() as f64)
    }),
    ("Mod", modulo),
    ("Pow", power),
    ("Equal", |n| compare(n, CompareKind::Equal)),
    ("Xor", |n| compare(n, CompareKind::NotEqual)),
    ("Less", |n| compare(n, CompareKind::Less)),
    ("LessOrEqual", |n| compare(n, CompareKind::LessEqual)),
    ("Greater", |n| compare(n, CompareKind::Greater)),
    ("GreaterOrEqual", |n| compare(n, CompareKind::GreaterEqual)),
    ("Where", select),
];

fn combined(n: &mut Node, kind: BinaryKind) -> Result<Value> {
    let operands = n.inputs_from(0)?;
    n.combine_all(kind, &operands)
}

fn combine(n: &mut Node, kind: BinaryKind) -> Result<Items> {
    one(combined(n, kind)?)
}

fn invert_bits(n: &mut Node) -> Result<Items> {
    let x = n.input(0)?;
    let ones = Tensor::from_i64s(n.dtype(x), &[], &[-1]);
    let ones = n.literal(ones);
    n.give_formula(ones - x)
}

/// A shift by more than the width, or by a negative amount, leaves only the sign's fill.
fn shift(n: &mut Node) -> Result<Items> {
    let [x, by] = n.inputs()?;
    let (dtype, most) = (n.dtype(x), (8 * n.dtype(x).width() - 1) as f64);
    let (inside, is_signed) =
        (by.not_below(0.0).and(by.not_above(most)), dtype.integer_range().0 < 0);
    let left = n.choice("direction", "LEFT RIGHT")? == "LEFT";
    let kind = if left { BinaryKind::ShiftLeft } else { BinaryKind::ShiftRight };
    let shifted = x.binary(kind, inside.clone().select(by, most));
    n.give_formula(if is_signed && !left { shifted } else { shifted * inside.cast(dtype) })
}

fn modulo(n: &mut Node) -> Result<Items> {
    let ([x, y], truncates) = (n.inputs()?, n.flag("fmod"));
    if n.dtype(x).is_float() {
        return combine(n, if truncates { BinaryKind::Remainder } else { BinaryKind::FloorMod });
    }
    // Processors trap on the least integer over -1, and 1 leaves the same remainder.
    let y = n.build(y.cast(DType::I64).equals(-1.0).select(1.0, y))?;
    n.give_formula(if truncates { x - x / y * y } else { x.floor_mod(y) })
}

/// The exponent may have another type than the base, and the result has the base's.
fn power(n: &mut Node) -> Result<Items> {
    let [x, y] = n.inputs()?;
    let dtype = n.dtype(x);
    if dtype.is_float() {
        return n.give_formula(x.pow(y.cast(dtype)));
    }
    let (real, whole) = (n.build(y.cast(DType::F32))?, x.pow(y.at_least(0.0).cast(dtype)));
    if n.splat(real).is_some_and(|y| y >= 0.0 && y.fract() == 0.0) {
        return n.give_formula(whole);
    }
    let is_natural = real.floor().at_least(0.0).equals(real);
    n.give_formula(is_natural.select(whole, x.cast(DType::F32).pow(real).cast(dtype)))
}

fn compare(n: &mut Node, kind: CompareKind) -> Result<Items> {
    let [lhs, rhs] = n.inputs()?;
    let result = n.op(Compare { kind, lhs, rhs })?;
    one(decided(n, kind, [lhs, rhs], result).map_or(result, |known| n.literal(known)))
}

/// Exporters compare shapes with -1 and with each other. Knowing the outcome keeps later shapes
/// known, and picks branches.
fn decided(b: &Builder, kind: CompareKind, sides: [Value; 2], result: Value) -> Option<Tensor> {
    let (lhs, rhs, shape) =
        (b.tracked(sides[0])?, b.tracked(sides[1])?, b.type_of(result).extents()?);
    let len: usize = shape.iter().product();
    let outcome = |index: usize| {
        let (x, y) = (&lhs[index % lhs.len()], &rhs[index % rhs.len()]);
        let at_least = |x: &Dim, y: &Dim, margin: i64| x.at_least(y.clone() + margin);
        let (holds, fails) = match kind {
            CompareKind::Equal => (x.same_as(y), at_least(x, y, 1) || at_least(y, x, 1)),
            CompareKind::Less => (at_least(y, x, 1), at_least(x, y, 0)),
            CompareKind::LessEqual => (at_least(y, x, 0), at_least(x, y, 1)),
            CompareKind::Greater => (at_least(x, y, 1), at_least(y, x, 0)),
            CompareKind::GreaterEqual => (at_least(x, y, 0), at_least(y, x, 1)),
            CompareKind::NotEqual => (false, false),
        };
        (holds || fails).then_some(i64::from(holds))
    };
    let outcomes: Vec<i64> =
        (shape.len() <= 1).then(|| (0..len).map(outcome).collect::<Option<_>>())??;
    Some(Tensor::from_i64s(DType::Bool, &shape, &outcomes))
}

fn select(n: &mut Node) -> Result<Items> {
    let [condition, on_true, on_false] = n.inputs()?;
    let result = n.op(Select { condition, on_true, on_false })?;
    // A known choice between two shapes is a gather, through which their sizes stay known.
    let is_shape = |side: Value| {
        n.dtype(side).is_index() && n.rank(side) == 1 && n.shape(side) == n.shape(condition)
    };
    let choices = (is_shape(on_true) && is_shape(on_false)).then(|| n.integers(condition));
    let Some(choices) = choices.flatten() else { return one(result) };
    let places: Vec<i64> =
        (0..).zip(&choices).map(|(i, on)| i + on * choices.len() as i64).collect();
    let (both, places) = (n.concat(vec![on_false, on_true], 0)?, n.vector(&places));
    one(n.gather(both, places, 0)?)
}
