//! Functions of two elements.

use litesmith_kernels::elementwise::{self, zip};

use super::*;
use crate::evaluate::Env;
use crate::types::broadcast;
use crate::{Builder, Constant, Dim, Dims, Graph, Tensor, ensure};

/// Evaluates `$body` with `$f` as the kind's function on the float type `$T`.
macro_rules! with_real_function {
    ($kind:expr, $T:ty, |$f:ident| $body:expr) => {
        with_real_function!($kind, $T, $f, $body, |x, y|
            Add: x + y,
            Sub: x - y,
            Mul: x * y,
            Div: x / y,
            FloorDiv: (x / y).floor(),
            FloorMod: if x % y != 0.0 && (x < 0.0) != (y < 0.0) { x % y + y } else { x % y },
            Pow: x.powf(y),
            Maximum: if x > y || x.is_nan() { x } else { y },
            Minimum: if x < y || x.is_nan() { x } else { y },
            SquaredDifference: (x - y) * (x - y),
            Prelu: if x >= 0.0 { x } else { x * y },
            Atan2: x.atan2(y),
            Remainder: x % y
        )
    };
    ($kind:expr, $T:ty, $f:ident, $body:expr, |$x:ident, $y:ident| $($variant:ident: $formula:expr),*) => {
        match $kind {
            $(BinaryKind::$variant => {
                let $f = |$x: $T, $y: $T| $formula;
                $body
            })*
            other => unreachable!("{other:?} does not take floats"),
        }
    };
}

impl BinaryKind {
    pub fn commutes(self) -> bool {
        use BinaryKind::*;
        matches!(
            self,
            Add | Mul | Maximum | Minimum | SquaredDifference | And | Or | BitAnd | BitOr | BitXor
        )
    }

    pub(super) fn takes_activation(self) -> bool {
        matches!(self, Self::Add | Self::Sub | Self::Mul | Self::Div)
    }

    /// `None` for a division by zero or a negative power.
    fn of_integers(self, x: i64, y: i64, bits: i64) -> Option<i64> {
        let rounds_up = || (y != 0).then(|| x.wrapping_rem(y) != 0 && (x < 0) != (y < 0));
        Some(match self {
            Self::Add => x.wrapping_add(y),
            Self::Sub => x.wrapping_sub(y),
            Self::Mul => x.wrapping_mul(y),
            Self::Div => rounds_up().map(|_| x.wrapping_div(y))?,
            Self::FloorDiv => rounds_up().map(|up| x.wrapping_div(y) - i64::from(up))?,
            Self::FloorMod => rounds_up().map(|up| x.wrapping_rem(y) + y * i64::from(up))?,
            Self::Pow => x.wrapping_pow(y.try_into().ok()?),
            Self::Maximum | Self::Or => x.max(y),
            Self::Minimum | Self::And => x.min(y),
            Self::SquaredDifference => x.wrapping_sub(y).wrapping_pow(2),
            Self::Prelu => x.wrapping_mul(if x >= 0 { 1 } else { y }),
            Self::Remainder => rounds_up().map(|_| x.wrapping_rem(y))?,
            Self::BitAnd => x & y,
            Self::BitOr => x | y,
            Self::BitXor => x ^ y,
            Self::ShiftLeft => x << y.clamp(0, bits - 1),
            Self::ShiftRight => x >> y.clamp(0, bits - 1),
            Self::Atan2 => unreachable!("atan2 does not take integers"),
        })
    }
}

impl Semantics for Binary {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let ty = known.alike(self.lhs, self.rhs)?;
        use BinaryKind::*;
        let accepted = match self.kind {
            And | Or => ty.dtype == DType::Bool,
            BitAnd | BitOr | BitXor | ShiftLeft | ShiftRight => ty.dtype.is_integer(),
            Atan2 => ty.dtype.is_float(),
            _ => ty.dtype.is_float() || ty.dtype.is_integer(),
        };
        ensure!(accepted, "does not apply to {ty}");
        if self.activation != Activation::None {
            ensure!(self.kind.takes_activation(), "cannot have an activation");
            known.real(self.lhs)?;
        }
        Ok(ty.with_shape(broadcast(&ty.shape, &known.type_of(self.rhs).shape)?))
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        let (lhs, rhs, cpu, shape) =
            (env.get(self.lhs), env.get(self.rhs), env.cpu(), env.result_shape());
        let (dtype, count) = (lhs.dtype(), shape.iter().product());
        if dtype == DType::F32 {
            let mut result = env.result();
            let (lhs, rhs) = ((lhs.values(), lhs.shape()), (rhs.values(), rhs.shape()));
            let (out, clamp) = ((result.values_mut(), &shape[..]), self.activation.clamp());
            with_real_function!(self.kind, f32, |f| zip(cpu, lhs, rhs, out, move |x, y| clamp
                .apply(f(x, y))));
            Ok(result)
        } else if dtype.is_float() {
            let f: fn(f64, f64) -> f64 = with_real_function!(self.kind, f64, |f| f);
            let (xs, ys, mut out) = (lhs.to_f64s(), rhs.to_f64s(), vec![0.0; count]);
            zip(cpu, (&xs, lhs.shape()), (&ys, rhs.shape()), (&mut out, &shape), f);
            Ok(Tensor::from_f64s(dtype, &shape, &out))
        } else {
            let (xs, ys, mut out) = (lhs.to_i64s(), rhs.to_i64s(), vec![None; count]);
            let f = |x, y| self.kind.of_integers(x, y, 8 * dtype.width() as i64);
            zip(cpu, (&xs, lhs.shape()), (&ys, rhs.shape()), (&mut out, &shape), f);
            let out: Option<Vec<i64>> = out.into_iter().collect();
            let out = out.ok_or_else(|| error!("integer division by zero, or a negative power"))?;
            Ok(Tensor::from_i64s(dtype, &shape, &out))
        }
    }

    fn track(&self, known: &dyn Known) -> Option<Dims> {
        let (lhs, rhs) = (known.tracked(self.lhs)?, known.tracked(self.rhs)?);
        let combine = |x: &Dim, y: Dim| match self.kind {
            BinaryKind::Add => x.clone() + y,
            BinaryKind::Sub => x.clone() - y,
            BinaryKind::Mul => x.clone() * y,
            BinaryKind::Div if x.at_least(0) => x.div_floor(y),
            BinaryKind::FloorDiv => x.div_floor(y),
            BinaryKind::FloorMod => x.clone() - x.div_floor(y.clone()) * y,
            BinaryKind::Maximum => x.greatest(y),
            BinaryKind::Minimum => x.least(y),
            _ => Dim::Unknown,
        };
        // A result of this length comes from equal shapes or a single element; the builder
        // discards any other.
        let count = lhs.len().max(rhs.len());
        [lhs, rhs].iter().all(|side| [1, count].contains(&side.len())).then(|| {
            (0..count).map(|i| combine(&lhs[i % lhs.len()], rhs[i % rhs.len()].clone())).collect()
        })
    }

    /// Weights times a scale for each index of one axis.
    fn recipe(&self, graph: &Graph, shape: &[usize]) -> Option<Constant> {
        let (weights, scale) = (graph.constant(self.lhs)?, graph.constant(self.rhs)?);
        let plain = (self.kind, self.activation, weights.dtype())
            == (BinaryKind::Mul, Activation::None, DType::F32);
        let axis = scale.shape().iter().position(|&size| size == scale.len())?;
        (plain && weights.shape() == shape && weights.len() >= 64 * scale.len())
            .then(|| weights.scaled(axis + shape.len() - scale.shape().len(), &scale.to_f32s()))
    }

    fn decompose(&self, b: &mut Builder) -> Result<Option<Value>> {
        let (x, y, dtype) = (self.lhs, self.rhs, b.dtype(self.lhs));
        let formula = match self.kind {
            BinaryKind::SquaredDifference => (x - y).square(),
            BinaryKind::Prelu => x.at_least(0.0) + x.at_most(0.0) * y,
            BinaryKind::Remainder => match dtype {
                _ if dtype.is_float() => x.sign() * x.abs().floor_mod(y.abs()),
                _ if dtype.is_unsigned() => x.floor_mod(y),
                // The least integer has no magnitude, and devices cannot divide in 64 bits.
                DType::I64 => {
                    let rest = b.build(x.floor_mod(y))?;
                    rest.differs(0.0).and(x.below(0.0).differs(y.below(0.0))).select(rest - y, rest)
                }
                _ => x - x / y * y,
            },
            BinaryKind::BitOr => x.xor(y) + x.binary(BinaryKind::BitAnd, y),
            BinaryKind::BitAnd => {
                // x + y = (x ^ y) + 2 (x & y). The lowest bits go apart, so that nothing overflows.
                let [(x_high, x_low), (y_high, y_low)] =
                    [x, y].map(|v| (v.shift_right(1.0), v - v.shift_right(1.0) * 2.0));
                x_high.clone() + y_high.clone() - x_high.xor(y_high) + x_low * y_low
            }
            BinaryKind::ShiftLeft => {
                let powers: Vec<i64> = (0..8 * dtype.width()).map(|shift| 1 << shift).collect();
                let input = b.literal(Tensor::from_i64s(dtype, &[powers.len()], &powers));
                let indices =
                    b.build(y.at_least(0.0).at_most(powers.len() as f64 - 1.0).cast(DType::I32))?;
                x * b.op(Gather { input, indices, axis: 0, batch_axes: 0 })?
            }
            _ => return Ok(None),
        };
        b.build(formula).map(Some)
    }
}

impl CompareKind {
    fn apply<T: Copy + PartialOrd>(
        self,
        env: &mut Env,
        lhs: (&[T], &[usize]),
        rhs: (&[T], &[usize]),
    ) -> Tensor {
        let [less, equal, greater, unordered] = match self {
            Self::Equal => [0, 1, 0, 0],
            Self::NotEqual => [1, 0, 1, 1],
            Self::Less => [1, 0, 0, 0],
            Self::LessEqual => [1, 1, 0, 0],
            Self::Greater => [0, 0, 1, 0],
            Self::GreaterEqual => [0, 1, 1, 0u8],
        };
        let outcome = move |x: T, y: T| match () {
            () if x < y => less,
            () if x == y => equal,
            () if x > y => greater,
            () => unordered,
        };
        let (mut out, shape) = (env.result(), env.result_shape());
        elementwise::zip(env.cpu(), lhs, rhs, (out.values_mut(), &shape), outcome);
        out
    }
}

impl Semantics for Compare {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let lhs = known.alike(self.lhs, self.rhs)?;
        if lhs.dtype != DType::Str
            || !matches!(self.kind, CompareKind::Equal | CompareKind::NotEqual)
        {
            known.numeric(self.lhs)?;
        }
        Ok(Type::new(DType::Bool, broadcast(&lhs.shape, &known.type_of(self.rhs).shape)?))
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        let (x, y) = (env.get(self.lhs), env.get(self.rhs));
        Ok(match x.dtype() {
            DType::F32 => {
                self.kind.apply::<f32>(env, (x.values(), x.shape()), (y.values(), y.shape()))
            }
            dtype if dtype.is_float() => {
                self.kind.apply(env, (&x.to_f64s(), x.shape()), (&y.to_f64s(), y.shape()))
            }
            _ => self.kind.apply(env, (&x.to_i64s(), x.shape()), (&y.to_i64s(), y.shape())),
        })
    }
}
