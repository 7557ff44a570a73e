//! Functions of one element.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use litesmith_kernels::{elementwise, math};

use super::*;
use crate::evaluate::Env;
use crate::{Builder, Dims, Tensor, ensure};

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
            Self::Silu => x * Self::Logistic.of(x),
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
            Self::Tan => libm::tan(x),
            Self::Asin => libm::asin(x),
            Self::Acos => libm::acos(x),
            Self::Atan => libm::atan(x),
            Self::Sinh => libm::sinh(x),
            Self::Cosh => libm::cosh(x),
            Self::Asinh => libm::asinh(x),
            Self::Acosh if x < 1.0 => f64::NAN,
            Self::Acosh => libm::acosh(x),
            Self::Atanh => libm::atanh(x),
            Self::Expm1 => libm::expm1(x),
            Self::Log1p => libm::log1p(x),
            Self::Lgamma => libm::lgamma(x),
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
            Self::Silu => whole(math::silu),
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
            kind if kind.takes_integers() => ty.dtype.is_float() || ty.dtype.is_integer(),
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
            UnaryKind::Silu => x * x.logistic(),
            UnaryKind::Square => x * x,
            UnaryKind::Abs if b.dtype(x).is_unsigned() => x.into(),
            UnaryKind::Abs => x.at_least(-x),
            UnaryKind::Neg => 0.0 - x,
            UnaryKind::Sign if integer => x.at_most(1.0).at_least(-1.0),
            UnaryKind::Floor | UnaryKind::Ceil | UnaryKind::Round if integer => x.into(),
            UnaryKind::Relu => x.at_least(0.0),
            UnaryKind::Relu6 => x.at_least(0.0).at_most(6.0),
            UnaryKind::ReluN1To1 => x.at_least(-1.0).at_most(1.0),
            kind => match transcendental::decompose(b, kind, x)? {
                Some(formula) => formula,
                None => return Ok(None),
            },
        };
        b.build(formula).map(Some)
    }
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
            // These subtract numbers near 1 to get results near 0.
            let cancels = [UnaryKind::Elu, UnaryKind::Gelu, UnaryKind::GeluTanh, UnaryKind::Lgamma];
            let slack = if cancels.contains(&kind) {
                1e-5
            } else if matches!(kind, UnaryKind::Sin | UnaryKind::Cos) {
                1e-6
            } else {
                1e-30
            };
            let b = &mut Builder::default();
            let op = Unary { kind, input: b.literal(Tensor::new(&[xs.len()], &xs)) };
            let decomposed = Semantics::decompose(&op, b).unwrap();
            for result in [b.op(op).unwrap()].into_iter().chain(decomposed) {
                for (&x, found) in xs.iter().zip(b.constant(result).unwrap().to_f32s()) {
                    let exact = kind.of(x.into()) as f32;
                    let close = (found - exact).abs() <= 1e-5 * exact.abs() + slack;
                    let same = found == exact || found.is_nan() && exact.is_nan();
                    assert!(close || same, "{kind:?}({x}) is {exact}, not {found}");
                }
            }
        }
    }
}
