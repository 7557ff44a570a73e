//! Layer and RMS normalisation. Their scales and offsets are ops of their own, so that rules can
//! move those into the next layer.

use litesmith_kernels::math;

use super::*;
use crate::evaluate::Env;
use crate::{Builder, Tensor, ensure};

impl Semantics for Standardize {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let ty = known.real(self.input)?;
        ensure!(ty.rank() > 0, "a scalar has no axis to normalize");
        Ok(ty.clone())
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        let (input, mut out) = (env.get(self.input), env.result());
        let row_len = *input.shape().last().expect("not a scalar");
        let how = (self.kind == StandardizeKind::Layer, self.epsilon.0);
        math::standardize(env.cpu(), how, row_len, input.values(), out.values_mut());
        Ok(out)
    }

    fn decompose(&self, b: &mut Builder) -> Result<Option<Value>> {
        let (mut x, axes) = (self.input, [b.rank(self.input) - 1]);
        if self.kind == StandardizeKind::Layer {
            let mean = b.reduce(ReduceKind::Mean, x, &axes, true)?;
            x = b.build(x - mean)?;
        }
        let squares = b.build(x.square())?;
        let energy = b.reduce(ReduceKind::Mean, squares, &axes, true)?;
        b.build(x * (energy + f64::from(self.epsilon.0)).rsqrt()).map(Some)
    }
}
