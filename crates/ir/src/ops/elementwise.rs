//! Selecting and casting.

use litesmith_kernels::strided::Layout;

use super::*;
use crate::evaluate::Env;
use crate::types::broadcast;
use crate::{Dims, Tensor, ensure};

impl Semantics for Select {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let (condition, ty) =
            (known.type_of(self.condition), known.alike(self.on_true, self.on_false)?);
        ensure!(condition.dtype == DType::Bool, "the condition is {condition}");
        let choices = broadcast(&ty.shape, &known.type_of(self.on_false).shape)?;
        Ok(ty.with_shape(broadcast(&choices, &condition.shape)?))
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        fn overwrite<const WIDTH: usize>(out: &mut [u8], chosen: &[u8], condition: &[u8]) {
            let pairs = out.as_chunks_mut::<WIDTH>().0.iter_mut().zip(chosen.as_chunks().0);
            for ((out, chosen), &condition) in pairs.zip(condition) {
                *out = if condition != 0 { *chosen } else { *out };
            }
        }
        let shape = env.result_shape();
        let [condition, chosen, mut out] =
            [self.condition, self.on_true, self.on_false].map(|value| {
                env.gathered(
                    env.get(value),
                    &shape,
                    &Layout::broadcast(env.shape(value), shape.len()),
                )
            });
        let overwrite = [overwrite::<1>, overwrite::<2>, overwrite::<4>, overwrite::<8>];
        overwrite[out.dtype().width().ilog2() as usize](
            out.bytes_mut(),
            chosen.bytes(),
            condition.bytes(),
        );
        env.recycle(condition);
        env.recycle(chosen);
        Ok(out)
    }
}

impl Semantics for Cast {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let input = known.numeric(self.input)?;
        ensure!(self.to.is_numeric(), "nothing casts to {}", self.to);
        ensure!(!input.is_quantized(), "{input} must be dequantized first");
        Ok(input.with_dtype(self.to))
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        Ok(env.get(self.input).cast(self.to))
    }

    fn track(&self, known: &dyn Known) -> Option<Dims> {
        known.tracked(self.input).map(Dims::from)
    }
}
