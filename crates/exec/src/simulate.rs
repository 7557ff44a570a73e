//! Gives quantized ops their meaning: the float op on the real values, rounded to the result's grid.

use litesmith_ir::ops::{Dequantize, Grid, Quantize, Region};
use litesmith_ir::{Builder, Graph, Result, Value, Values};
use litesmith_kernels::Pool;

use crate::program::computes_on_grid;

/// A graph that computes the same, in which only `quantize` and `dequantize` touch quantized values.
pub fn simulate_quantization(graph: &Graph) -> Result<Graph> {
    let mut builder = Builder::verbatim();
    let inputs = graph.inputs().iter().map(|&input| builder.input(graph.type_of(input).clone()));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    let outputs = builder.inline_with(graph, &inputs, |b, node, mut op| {
        for region in op.regions_mut() {
            *region = Region::new(simulate_quantization(region)?);
        }
        if !computes_on_grid(b, &op) {
            return b.op_with_results(op);
        }
        let reals = op
            .operands()
            .into_iter()
            .map(|operand| real(b, operand))
            .collect::<Result<Values>>()?;
        let results = b.op_with_results(op.with_leading_operands(&reals))?;
        let round = |(input, &original): (Value, &Value)| {
            let ty = graph.type_of(original);
            match ty.quantization.clone() {
                Some(quantization) => {
                    b.op(Quantize { input, to: Grid { dtype: ty.dtype, quantization } })
                }
                None => Ok(input),
            }
        };
        results.into_iter().zip(graph.results(node)).map(round).collect()
    })?;
    Ok(builder.finish(&outputs))
}

fn real(b: &mut Builder, input: Value) -> Result<Value> {
    match (&b.type_of(input).quantization, b.constant(input)) {
        (None, _) => Ok(input),
        (Some(_), None) => b.op(Dequantize { input }),
        (Some(grid), Some(constant)) => {
            let reals = grid.dequantize(&mut Pool::default(), &constant.to_tensor());
            Ok(b.literal(reals))
        }
    }
}
