//! Gives a quantized op its meaning: the float op on the real values, rounded to the result's grid.

use litesmith_ir::ops::{Dequantize, Grid, Quantize};
use litesmith_ir::{Builder, Graph, Node, Op, Result, Value, Values};

/// Whether the op's kernel would take quantized operands for plain integers, or pack its weights
/// anew in every run.
pub(crate) fn is_needed(graph: &Graph, node: Node) -> bool {
    let op = graph.op_of(node);
    let widens = |filter: Value| graph.is_weight(filter) && graph.constant(filter).is_none();
    if op.weights().is_some_and(|weights| widens(weights.filter)) {
        return true;
    }
    let operands = op.operands();
    let mut grids =
        operands.iter().filter_map(|&operand| graph.type_of(operand).quantization.as_ref());
    match op {
        Op::Quantize(_) | Op::Dequantize(_) | Op::Shape(_) | Op::Custom(_) => false,
        _ if op.only_moves() => {
            let result = graph.type_of(graph.results(node)[0]).quantization.as_ref();
            grids.any(|grid| Some(grid) != result || !grid.is_per_tensor())
        }
        _ => op.regions().is_empty() && grids.next().is_some(),
    }
}

/// A graph that computes what the node does, and the operands that are its inputs.
pub(crate) fn in_floats(graph: &Graph, node: Node) -> Result<(Graph, Values)> {
    let (mut b, op, mut inputs) = (Builder::verbatim(), graph.op_of(node), Values::new());
    let mut real = |operand: Value| {
        let (ty, constant) = (graph.type_of(operand), graph.constant(operand));
        Ok(match (graph.weight(operand), constant) {
            (Some(floats), _) => b.literal(floats),
            (None, Some(plain)) => b.literal(plain.clone()),
            (None, None) => {
                inputs.push(operand);
                let input = b.input(ty.clone())?;
                if ty.is_quantized() { b.op(Dequantize { input })? } else { input }
            }
        })
    };
    let reals = op.operands().into_iter().map(&mut real).collect::<Result<Values>>()?;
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
    let outputs =
        results.into_iter().zip(graph.results(node)).map(round).collect::<Result<Values>>()?;
    Ok((b.finish(&outputs), inputs))
}
