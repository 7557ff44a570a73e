//! Between real numbers and the integers of a model's quantized inputs and outputs.

use litesmith_ir::{Tensor, Type};
use litesmith_kernels::Pool;

pub(crate) fn to_edge(real: Tensor, edge: &Type) -> Tensor {
    let Some(grid) = &edge.quantization else { return real.cast(edge.dtype) };
    let mut stored = Tensor::zeros(edge.dtype, real.shape());
    grid.quantize_into(real.cast(litesmith_ir::DType::F32).values(), 0, real.shape(), &mut stored);
    stored
}

pub(crate) fn from_edge(stored: Tensor, edge: &Type) -> Tensor {
    match &edge.quantization {
        Some(grid) => grid.dequantize(&mut Pool::default(), &stored),
        None => stored,
    }
}
