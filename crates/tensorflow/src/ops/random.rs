//! Random numbers. LiteRT draws from the same distributions as TensorFlow, but not the same numbers.

use super::prelude::*;

pub const OPS: Table = &[
    ("RandomUniform", |n| random(n, RandomKind::Uniform)),
    ("RandomStandardNormal", |n| random(n, RandomKind::Normal)),
    ("RandomUniformInt", uniform_integers),
    ("Multinomial", multinomial),
];

fn draw(n: &mut Node, kind: RandomKind, shape: Value) -> Result<Value> {
    let seed = [n.int_or("seed", 0)?, n.int_or("seed2", 0)?];
    n.op(Random { kind, shape, seed })
}

fn random(n: &mut Node, kind: RandomKind) -> Result<Items> {
    let (shape, to) = (n.sizes_at(0)?, n.dtype_or("dtype", DType::F32)?);
    let numbers = draw(n, kind, shape)?;
    n.give_formula(numbers.cast(to))
}

fn uniform_integers(n: &mut Node) -> Result<Items> {
    let (shape, [_, low, high]) = (n.sizes_at(0)?, n.operands()?);
    let (shares, to) = (draw(n, RandomKind::Uniform, shape)?, n.dtype(low));
    n.give_formula(((shares * (high - low).cast(DType::F32)).cast(to) + low).at_most(high - 1.0))
}

/// A uniform draw picks the class in whose stretch of the running sum of probabilities it falls.
fn multinomial(n: &mut Node) -> Result<Items> {
    let ([logits, count], to) = (n.operands()?, n.dtype_or("output_dtype", DType::I64)?);
    let input = n.op(Normalize { kind: NormalizeKind::Softmax, input: logits })?;
    let (sums, rows) =
        (n.op(Cumsum { input, axis: 1, exclusive: false, reverse: false })?, n.size_of(logits, 0)?);
    let (shape, total) = (n.join_sizes(&[rows, count])?, n.slice_axis(sums, 1, [-1, i64::MAX, 1])?);
    let shares = draw(n, RandomKind::Uniform, shape)?;
    let (bounds, draws) = (n.expand_dims(sums, 1)?, n.build(shares * total)?);
    let classes = n.count_bounds(bounds, CompareKind::LessEqual, draws)?;
    n.give_formula(classes.cast(to))
}
