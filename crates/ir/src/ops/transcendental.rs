//! Functions that devices lack, from those that they have. Each keeps its relative accuracy near
//! zero and does not overflow before the function itself does.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, PI};

use super::UnaryKind;
use crate::{Builder, Formula, Result, Value};

/// From here on `x * x + 1` rounds to `x * x`.
const LARGE: f64 = 1e4;

pub(super) fn decompose(b: &mut Builder, kind: UnaryKind, x: Value) -> Result<Option<Formula>> {
    let cosine = ((1.0 - x) * (x + 1.0)).sqrt();
    let with_sign = |magnitude: Formula| x.below(0.0).select(-magnitude.clone(), magnitude);
    // Half of exp(|x|), without the overflow.
    let grown = (x.abs() - LN_2).exp();
    Ok(Some(match kind {
        UnaryKind::Erf => {
            // Near zero `1 - erfc` would lose its digits, so the Taylor series takes over there.
            let series = [1.0, -3.0, 10.0, -42.0, 216.0].map(|divisor| FRAC_2_SQRT_PI / divisor);
            let (square, far) = (b.build(x.square())?, with_sign(1.0 - erfc_of_magnitude(b, x)?));
            square.below(0.16).select(x * Formula::polynomial(square, &series), far)
        }
        UnaryKind::Erfc => {
            let tail = erfc_of_magnitude(b, x)?;
            x.below(0.0).select(2.0 - tail, tail)
        }
        UnaryKind::Softplus => {
            // Where the sum rounds a small tail away, two bounds on its logarithm close in instead.
            // Unlike a `select`, they keep the whole formula on the delegate.
            let tail = b.build((-x.abs()).exp())?;
            let (sum, least) = (b.build(tail + 1.0)?, tail / (tail * 0.5 + 1.0));
            x.relu() + sum.log().at_most(tail / sum.sqrt()).at_least(least)
        }
        UnaryKind::Log1p => {
            // Near zero the sum would round `x` away, so this takes 2 atanh(x / (2 + x)) there.
            let (ratio, series) =
                (b.build(x / (x + 2.0))?, [1.0, 3.0, 5.0, 7.0, 9.0].map(|odd| 2.0 / odd));
            let near = ratio * Formula::polynomial(b.build(ratio.square())?, &series);
            x.abs().below(0.3).select(near, (x + 1.0).log())
        }
        UnaryKind::Expm1 => {
            let series = [1.0, 2.0, 6.0, 24.0, 120.0, 720.0].map(f64::recip);
            // A NaN takes the series, as XNNPACK's exponential would lose it.
            x.abs().above(0.25).select(x.exp() - 1.0, x * Formula::polynomial(x, &series))
        }
        UnaryKind::Tan => x.sin() / x.cos(),
        UnaryKind::Asin => x.atan2(cosine),
        UnaryKind::Acos => cosine.atan2(x),
        UnaryKind::Atan => x.atan2(1.0),
        UnaryKind::Cosh => grown.clone() + 0.25 / grown,
        UnaryKind::Sinh => {
            let (square, series) =
                (b.build(x.square())?, [1.0, 6.0, 120.0, 5040.0].map(f64::recip));
            square.below(0.25).select(
                x * Formula::polynomial(square, &series),
                with_sign(grown.clone() - 0.25 / grown),
            )
        }
        UnaryKind::Asinh => {
            let near = (x.abs() + x.square() / ((x.square() + 1.0).sqrt() + 1.0)).log1p();
            with_sign(x.abs().above(LARGE).select(x.abs().log() + LN_2, near))
        }
        UnaryKind::Acosh => {
            let near = ((x - 1.0) + (x - 1.0).sqrt() * (x + 1.0).sqrt()).log1p();
            x.above(LARGE).select(x.log() + LN_2, near)
        }
        UnaryKind::Atanh => (x.log1p() - (-x).log1p()) * 0.5,
        UnaryKind::Lgamma => lgamma(b, x)?,
        _ => return Ok(None),
    }))
}

/// `erfc(|x|)` to a relative error of 1.2e-7 before rounding, by a Chebyshev fit of its logarithm.
fn erfc_of_magnitude(b: &mut Builder, x: Value) -> Result<Value> {
    const FIT: [f64; 10] = [
        -1.26551223,
        1.00002368,
        0.37409196,
        0.09678418,
        -0.18628806,
        0.27886807,
        -1.13520398,
        1.48851587,
        -0.82215223,
        0.17087277,
    ];
    let t = b.build(1.0 / (x.abs() * 0.5 + 1.0))?;
    b.build(t * (Formula::polynomial(t, &FIT) - x.square()).exp())
}

/// Stirling's series, three steps further on where it converges, and reflection below one half.
fn lgamma(b: &mut Builder, x: Value) -> Result<Formula> {
    let z = b.build(x.below(0.5).select(1.0 - x, x))?;
    let far = b.build(z + 3.0)?;
    let inverse_square = b.build(1.0 / far.square())?;
    let series =
        Formula::polynomial(inverse_square, &[12.0, -360.0, 1260.0, -1680.0].map(f64::recip)) / far;
    let stirling = (far - 0.5) * (far.log() - 1.0) + (series + (0.5 * (2.0 * PI).ln() - 0.5));
    let direct = b.build(stirling - (z.log() + (z + 1.0).log() + (z + 2.0).log()))?;
    let sine = ((x - x.round()).abs() * PI).sin();
    Ok(x.below(0.5).select(PI.ln() - sine.log() - direct, direct))
}
