//! Functions of one element.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use litesmith_kernels::{elementwise, math};

use super::*;
use crate::evaluate::Env;
use crate::{Builder, Dims, Formula, Tensor, ensure};

/// The cubic term's weight in the tanh form of GELU.
pub const GELU_CUBIC: f64 = 0.044715;

impl UnaryKind {
    /// The same clamp as a fused activation.
    pub fn as_activation(self) -> Option<Activation> {
        Activation::from_name(self.name())
    }

    fn takes_integers(self) -> bool {
        let simple =
            [Self::Abs, Self::Neg, Self::Sign, Self::Square, Self::Floor, Self::Ceil, Self::Round];
        simple.contains(&self) || self.as_activation().is_some()
    }

    /// The definition, which serves the types and functions that have no vector kernel.
    pub fn of(self, x: f64) -> f64 {
        match self {
            Self::Abs => x.abs(),
            Self::Neg => -x,
            Self::Sign if x == 0.0 => 0.0,
            Self::Sign => x.signum(),
            Self::Floor => x.floor(),
            Self::Ceil => x.ceil(),
            Self::Round => x.round_ties_even(),
            Self::Sqrt => x.sqrt(),
            Self::Rsqrt => x.sqrt().recip(),
            Self::Square => x * x,
            Self::Exp => libm::exp(x),
            Self::Log => libm::log(x),
            Self::Sin => libm::sin(x),
            Self::Cos => libm::cos(x),
            Self::Tanh => libm::tanh(x),
            Self::Logistic => 1.0 / (1.0 + libm::exp(-x)),
            Self::Erf => libm::erf(x),
            Self::Erfc => libm::erfc(x),
            Self::Softplus => x.max(0.0) + libm::log1p(libm::exp(-x.abs())),
            Self::Relu => x.clamp(0.0, f64::INFINITY),
            Self::Relu6 => x.clamp(0.0, 6.0),
            Self::ReluN1To1 => x.clamp(-1.0, 1.0),
            Self::Elu if x < 0.0 => libm::expm1(x),
            Self::Elu => x,
            Self::HardSwish => x * (x + 3.0).clamp(0.0, 6.0) / 6.0,
            Self::Gelu => 0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2),
            Self::GeluTanh => {
                0.5 * x * (1.0 + libm::tanh(FRAC_2_PI.sqrt() * (x + GELU_CUBIC * x.powi(3))))
            }
            Self::Not => f64::from(x == 0.0),
        }
    }

    fn of_integer(self, x: i64) -> i64 {
        match self {
            Self::Abs => x.wrapping_abs(),
            Self::Neg => x.wrapping_neg(),
            Self::Square => x.wrapping_mul(x),
            Self::Relu => x.max(0),
            Self::Floor | Self::Ceil | Self::Round => x,
            _ => self.of(x as f64) as i64,
        }
    }

    /// Returns false if there is no vector kernel.
    fn vectorised(self, env: &Env, input: &[f32], out: &mut [f32]) -> bool {
        macro_rules! each {
            ($function:expr) => {
                elementwise::map(env.cpu(), input, out, $function)
            };
        }
        let mut whole = |function| math::map(env.cpu(), function, input, out);
        match self {
            Self::Exp => whole(math::exp),
            Self::Log => whole(math::log),
            Self::Sin => whole(math::sin),
            Self::Cos => whole(math::cos),
            Self::Tanh => whole(math::tanh),
            Self::Logistic => whole(math::logistic),
            Self::Elu => whole(math::elu),
            Self::Gelu => whole(math::gelu),
            Self::GeluTanh => whole(math::gelu_tanh),
            Self::Abs => each!(f32::abs),
            Self::Neg => each!(|x| -x),
            Self::Floor => each!(f32::floor),
            Self::Ceil => each!(f32::ceil),
            Self::Round => each!(f32::round_ties_even),
            Self::Sqrt => each!(f32::sqrt),
            Self::Rsqrt => each!(|x| x.sqrt().recip()),
            Self::Square => each!(|x| x * x),
            Self::HardSwish => each!(|x| x * (x + 3.0).clamp(0.0, 6.0) * (1.0 / 6.0)),
            _ => match self.as_activation().map(Activation::clamp) {
                Some(clamp) => each!(move |x| clamp.apply(x)),
                None => return false,
            },
        }
        true
    }
}

impl Semantics for Unary {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let ty = known.type_of(self.input);
        let accepted = match self.kind {
            UnaryKind::Not => ty.dtype == DType::Bool,
            kind if kind.takes_integers() => ty.dtype != DType::Bool,
            _ => ty.dtype.is_float() || ty.is_quantized(),
        };
        ensure!(accepted, "does not apply to {ty}");
        Ok(ty.clone())
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        let input = env.get(self.input);
        let (dtype, shape) = (input.dtype(), input.shape());
        if dtype == DType::F32 {
            let mut out = env.result();
            if self.kind.vectorised(env, input.values(), out.values_mut()) {
                return Ok(out);
            }
        }
        Ok(if dtype.is_float() {
            let values: Vec<f64> = input.to_f64s().into_iter().map(|x| self.kind.of(x)).collect();
            Tensor::from_f64s(dtype, shape, &values)
        } else {
            let values: Vec<i64> =
                input.to_i64s().into_iter().map(|x| self.kind.of_integer(x)).collect();
            Tensor::from_i64s(dtype, shape, &values)
        })
    }

    fn track(&self, known: &dyn Known) -> Option<Dims> {
        let sizes = known.tracked(self.input).filter(|_| self.kind == UnaryKind::Neg)?;
        Some(sizes.iter().map(|size| -size.clone()).collect())
    }

    fn decompose(&self, b: &mut Builder) -> Result<Option<Value>> {
        let (x, integer) = (self.input, b.dtype(self.input).is_integer());
        let formula = match self.kind {
            UnaryKind::Erf => erf(b, x)?,
            UnaryKind::Erfc => {
                let tail = erfc_of_magnitude(b, x)?;
                x.below(0.0).select(2.0 - tail, tail)
            }
            UnaryKind::Softplus => {
                let small = b.build((-x.abs()).exp())?;
                x.relu() + b.log1p(small)?
            }
            UnaryKind::Square => x * x,
            UnaryKind::Abs => x.at_least(-x),
            UnaryKind::Neg => 0.0 - x,
            UnaryKind::Sign if integer => x.at_most(1.0).at_least(-1.0),
            UnaryKind::Floor | UnaryKind::Ceil | UnaryKind::Round if integer => x.into(),
            UnaryKind::Relu => x.at_least(0.0),
            UnaryKind::Relu6 => x.at_least(0.0).at_most(6.0),
            UnaryKind::ReluN1To1 => x.at_least(-1.0).at_most(1.0),
            _ => return Ok(None),
        };
        b.build(formula).map(Some)
    }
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

/// Near zero `1 - erfc` would lose its digits, so the Taylor series takes over there.
fn erf(b: &mut Builder, x: Value) -> Result<Formula> {
    let term = |n: i32, factorial: f64| {
        std::f64::consts::FRAC_2_SQRT_PI * (-1f64).powi(n) / (factorial * f64::from(2 * n + 1))
    };
    let series = [term(0, 1.0), term(1, 1.0), term(2, 2.0), term(3, 6.0), term(4, 24.0)];
    let (square, far) = (b.build(x.square())?, 1.0 - erfc_of_magnitude(b, x)?);
    let far = x.below(0.0).select(-far.clone(), far);
    Ok(square.below(0.16).select(x * Formula::polynomial(square, &series), far))
}

impl Semantics for LeakyRelu {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        known.real(self.input).cloned()
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        let (mut out, Real(alpha)) = (env.result(), self.alpha);
        let leak = move |x: f32| if x > 0.0 { x } else { x * alpha };
        elementwise::map(env.cpu(), env.get(self.input).values(), out.values_mut(), leak);
        Ok(out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_and_decompositions_follow_the_definitions() {
        let xs: Vec<f32> = (-400..400).map(|i| (i as f32 / 100.0).powi(3)).collect();
        for &kind in UnaryKind::ALL.iter().filter(|&&kind| kind != UnaryKind::Not) {
            let b = &mut Builder::default();
            let op = Unary { kind, input: b.literal(Tensor::new(&[xs.len()], &xs)) };
            let decomposed = Semantics::decompose(&op, b).unwrap();
            for result in [b.op(op).unwrap()].into_iter().chain(decomposed) {
                for (&x, found) in xs.iter().zip(b.constant(result).unwrap().to_f32s()) {
                    let exact = kind.of(x.into()) as f32;
                    let close = (found - exact).abs() <= 3e-6 * exact.abs() + 1e-6;
                    let same = found == exact || found.is_nan() && exact.is_nan();
                    assert!(close || same, "{kind:?}({x}) is {exact}, not {found}");
                }
            }
        }
    }
}
