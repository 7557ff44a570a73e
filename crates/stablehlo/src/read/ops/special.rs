//! CHLO's special functions that the IR has no op for, to the accuracy of `f32`.

use std::f64::consts::PI;

use super::elementwise::apply;
use super::prelude::*;

pub const OPS: Table = &[
    ("chlo.erf_inv", |n| apply(n, |b, [x]| inverse_erf(b, x))),
    ("chlo.digamma", |n| apply(n, |b, [x]| digamma(b, x))),
    ("chlo.bessel_i1e", |n| apply(n, |b, [x]| bessel_i1e(b, x))),
];

/// The Chebyshev series of `function` between `low` and `high`, at `x`.
fn approximate(
    b: &mut Builder,
    x: Formula,
    [low, high]: [f64; 2],
    terms: usize,
    function: impl Fn(f64) -> f64,
) -> Result<Value> {
    let angles = (0..terms).map(|node| PI * (node as f64 + 0.5) / terms as f64);
    let samples = Vec::from_iter(
        angles.map(|angle| (angle, function(low + (high - low) * (angle.cos() + 1.0) / 2.0))),
    );
    let coefficient = |term: usize| {
        samples.iter().map(|(angle, y)| y * (term as f64 * angle).cos()).sum::<f64>() * 2.0
            / terms as f64
    };
    let doubled = b.build((x - (low + high) / 2.0) * (4.0 / (high - low)))?;
    ensure!(b.dtype(doubled) == DType::F32, "it does not apply to {}", b.type_of(doubled));
    // Clenshaw's recurrence.
    let [mut next, mut after] =
        [coefficient(terms - 1), 0.0].map(|number| b.scalar(DType::F32, number));
    for term in (1..terms - 1).rev() {
        (next, after) = (b.build(doubled * next - after + coefficient(term))?, next);
    }
    b.build(doubled * next * 0.5 - after + coefficient(0) / 2.0)
}

/// In terms of `w = -log(1 - x²)`, the quotient `erf_inv(x) / x` is nearly straight.
fn inverse_erf(b: &mut Builder, x: Value) -> Result<Value> {
    let quotient = |w: f64| {
        let x = (-(-w).exp_m1()).sqrt();
        let (tail, mut range) = ((-w).exp() / (1.0 + x), [0.0, 6.0]);
        for _ in 0..60 {
            let middle = (range[0] + range[1]) / 2.0;
            range[usize::from(UnaryKind::Erfc.of(middle) < tail)] = middle;
        }
        range[0] / x
    };
    let w = b.build(-((1.0 - x) * (x + 1.0)).log())?;
    let middle = approximate(b, w.into(), [0.0, 5.0], 11, quotient)?;
    let tails = approximate(b, w.sqrt(), [5f64.sqrt(), 4.1], 11, |root| quotient(root * root))?;
    b.build(x * x.abs().equals(1.0).select(f64::INFINITY, w.below(5.0).select(middle, tails)))
}

/// The asymptotic series, some steps further on where it converges, and reflection below one half.
fn digamma(b: &mut Builder, x: Value) -> Result<Value> {
    const STEPS: u8 = 5;
    let z = b.build(x.below(0.5).select(1.0 - x, x))?;
    let far = b.build(z + f64::from(STEPS))?;
    let inverse_square = b.build(1.0 / far.square())?;
    let series =
        Formula::polynomial(inverse_square, &[12.0, -120.0, 252.0, -240.0].map(f64::recip))
            * inverse_square;
    let skipped =
        (0..STEPS).fold(0.5 / far + series, |sum, step| sum + 1.0 / (z + f64::from(step)));
    let (direct, turn) = (b.build(far.log() - skipped)?, b.build((x - x.round()) * PI)?);
    let reflected = turn.equals(0.0).select(f64::NAN, direct - PI * turn.cos() / turn.sin());
    b.build(x.below(0.5).select(reflected, direct))
}

/// `I1(x) exp(-|x|)`
fn bessel_i1e(b: &mut Builder, x: Value) -> Result<Value> {
    let exact = |x: f64| {
        let terms = (1..2000).scan(x / 2.0, |term, k| {
            Some(std::mem::replace(term, *term * (x * x / 4.0 / f64::from(k * (k + 1)))))
        });
        terms.sum::<f64>() * (-x).exp()
    };
    // This power is nearly straight, so the series keeps its relative accuracy throughout.
    let root = approximate(b, x.abs(), [0.0, 8.0], 16, |x| (x / exact(x)).powf(2.0 / 3.0))?;
    let far = approximate(b, 8.0 / x.abs(), [0.0, 1.0], 7, |share| {
        exact(8.0 / share) * (8.0 / share).sqrt()
    })?;
    b.build(x.abs().above(8.0).select(x.sign() * far / x.abs().sqrt(), x / (root * root.sqrt())))
}
