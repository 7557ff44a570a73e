//! Crossing between floats and quantized integers.

use super::*;
use crate::evaluate::Env;
use crate::{Tensor, ensure};

/// An operand as floats.
fn reals(env: &mut Env, value: Value) -> Tensor {
    let tensor = env.get(value);
    match &env.graph.type_of(value).quantization {
        Some(quantization) => quantization.dequantize(&mut env.machine.pool, tensor),
        None => tensor.clone(),
    }
}

impl Semantics for Quantize {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        Ok(known.real(self.input)?.quantized(self.to.dtype, self.to.quantization.clone()))
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        let (input, mut out) = (reals(env, self.input), env.result());
        self.to.quantization.quantize_into(input.values(), 0, input.shape(), &mut out);
        env.recycle(input);
        Ok(out)
    }
}

impl Semantics for Dequantize {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let input = known.type_of(self.input);
        ensure!(input.is_quantized(), "{input} is not quantized");
        Ok(input.with_dtype(DType::F32))
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        Ok(reals(env, self.input))
    }
}

impl Op {
    /// Whether each element of the result is a copy of an operand's, so that integers on one grid
    /// can stand for the real numbers.
    pub fn only_moves(&self) -> bool {
        use Tag::*;
        let shapes =
            [Reshape, ExpandDims, Squeeze, Transpose, TransposeBy, BroadcastTo, Tile, Concat];
        let picks = [Slice, Extract, Pad, MirrorPad, Gather, GatherNd, Select, Blocks];
        shapes.contains(&self.tag()) || picks.contains(&self.tag())
    }
}
