//! The few ops that touch complex tensors. Arithmetic is done on their parts.

use std::cmp::Ordering;

use litesmith_kernels::{elementwise, fourier};

use super::*;
use crate::evaluate::Env;
use crate::{Dim, Tensor, ensure};

impl Semantics for Bitcast {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let input = known.type_of(self.input);
        let plain = |dtype| !matches!(dtype, DType::Str | DType::Bool);
        let (mut ty, from, to) = (input.with_dtype(self.to), input.dtype.width(), self.to.width());
        let fits = match from.cmp(&to) {
            Ordering::Less => {
                ty.shape.pop().is_some_and(|last| last.meet(&(to / from).into()).is_some())
            }
            Ordering::Equal => true,
            Ordering::Greater => {
                ty.shape.push((from / to).into());
                true
            }
        };
        ensure!(
            fits && plain(input.dtype) && plain(self.to) && !input.is_quantized(),
            "{input} cannot be read as {}",
            self.to
        );
        Ok(ty)
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        Ok(env.get(self.input).reinterpreted(self.to, &env.result_shape()))
    }
}

impl Semantics for Part {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let input = known.type_of(self.input);
        ensure!(input.dtype == DType::C64, "{input} is not complex");
        Ok(input.with_dtype(DType::F32))
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        let (mut out, kind) = (env.result(), self.kind);
        let part = move |[real, imaginary]: [f32; 2]| match kind {
            PartKind::Real => real,
            PartKind::Imaginary => imaginary,
            PartKind::Magnitude => {
                f64::from(real).mul_add(real.into(), f64::from(imaginary).powi(2)).sqrt() as f32
            }
        };
        elementwise::map(env.cpu(), env.get(self.input).values(), out.values_mut(), part);
        Ok(out)
    }
}

impl Semantics for Rfft2d {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let mut ty = known.real(self.input)?.with_dtype(DType::C64);
        let power = |size: &Dim| size.size().is_some_and(usize::is_power_of_two);
        ensure!(
            ty.shape.last_chunk::<2>().is_some_and(|sides| sides.iter().all(power)),
            "the sizes of {ty} are not powers of two"
        );
        let width = ty.shape.last_mut().expect("there are two axes");
        *width = width.div_floor(2) + 1;
        Ok(ty)
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        let (input, mut out) = (env.get(self.input), env.result());
        let sides = *input.shape().last_chunk().expect("there are two axes");
        fourier::real_2d(sides, input.values(), out.values_mut());
        Ok(out)
    }
}
