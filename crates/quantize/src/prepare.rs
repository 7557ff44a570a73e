//! Brings a function into the one form that the other steps know: floats throughout, with the
//! grids that it already has as `fake_quantize` ops and as dequantized weights.

use std::collections::HashMap;
use std::sync::Arc;

use litesmith_ir::ops::*;
use litesmith_ir::{
    Builder, Constant, DType, Function, Graph, Node, Origin, Result, SMALLEST_NARROW_WEIGHTS, Type,
    Value, Values,
};
use litesmith_kernels::reduce::Extremes;

use crate::{Settings, grids};

pub fn prepare(function: &mut Function, settings: &Settings) -> Result<()> {
    let dtype = settings.recipe.modes().find_map(crate::Quantize::activations);
    let fixed_grid = |index: usize| {
        let name = function.input_names.get(index)?;
        let &(_, [min, max]) = settings.input_ranges.iter().rfind(|(input, _)| input == name)?;
        Some(grid(dtype?, grids::exactly(dtype?, Extremes { min, max, finite: true })))
    };
    function.graph = in_floats(&function.graph, dtype.is_some(), &fixed_grid)?;
    Ok(())
}

fn grid(dtype: DType, quantization: litesmith_ir::Quantization) -> Grid {
    Grid { dtype, quantization: Arc::new(quantization) }
}

/// Unless it `regrids`, ops that compute on integers stay as they are.
fn in_floats(
    graph: &Graph,
    regrids: bool,
    fixed_grid: &dyn Fn(usize) -> Option<Grid>,
) -> Result<Graph> {
    let (mut b, mut inputs) = (Builder::default(), Values::new());
    let mut copy = Copy { graph, regrids, twins: twin_tables(graph), unnamed: 0 };
    for (index, &input) in graph.inputs().iter().enumerate() {
        let input = b.input(graph.type_of(input).clone())?;
        inputs.push(match fixed_grid(index) {
            Some(to) => b.op(FakeQuantize { input, to, narrow: false })?,
            None => copy.opened(&mut b, input)?,
        });
    }
    let outputs = b.inline_with(graph, &inputs, |b, node, op| copy.node(b, node, op))?;
    let outputs = outputs
        .into_iter()
        .zip(graph.outputs())
        .map(|(new, &old)| closed(&mut b, new, graph.type_of(old)));
    let outputs = outputs.collect::<Result<Values>>()?;
    Ok(b.finish(&outputs))
}

/// For each table that some layer has a copy of as its filter, that filter. Exports store tied
/// weights twice.
fn twin_tables(graph: &Graph) -> HashMap<Value, Constant> {
    let ops = || graph.schedule().into_iter().map(|node| graph.op_of(node));
    let filters: Vec<&Constant> =
        ops().filter_map(|op| graph.constant(op.weights()?.filter)).collect();
    let twin = |op: &Op| {
        let Op::Gather(Gather { input, .. }) = *op else { return None };
        let table = graph
            .constant(input)
            .filter(|table| table.dtype() == DType::F32 && !table.is_empty())?;
        let is_equal = |filter: &&&Constant| {
            filter.shape() == table.shape()
                && **filter != table
                && filter.element(table.len() / 2) == table.element(table.len() / 2)
                && filter.digest() == table.digest()
        };
        Some((input, (*filters.iter().find(is_equal)?).clone()))
    };
    ops().filter_map(twin).collect()
}

/// Unless it `regrids` activations, only large weights are rounded.
fn has_layer_to_round(graph: &Graph, regrids: bool) -> bool {
    let mut found = false;
    graph.walk(&mut |graph, node| {
        let op = graph.op_of(node);
        let operands = op.operands();
        let mut types = operands.iter().map(|&operand| graph.type_of(operand));
        let is_large = |ty: &Type| ty.element_count().size() >= Some(SMALLEST_NARROW_WEIGHTS);
        found |= crate::plan::is_product(op)
            && (regrids || types.clone().any(is_large))
            && !types.any(Type::is_quantized);
    });
    found
}

/// `real` in the type that it had before.
fn closed(b: &mut Builder, real: Value, ty: &Type) -> Result<Value> {
    match ty.quantization.clone().filter(|_| !b.type_of(real).is_quantized()) {
        Some(quantization) => {
            b.op(Quantize { input: real, to: Grid { dtype: ty.dtype, quantization } })
        }
        None => Ok(real),
    }
}

/// `real` with the rounding of a quantized type. Unsigned bytes become the signed ones that fast
/// kernels take.
fn rounded_as(b: &mut Builder, real: Value, ty: &Type) -> Result<Value> {
    let Some(own) = ty.quantization.as_deref() else { return Ok(real) };
    let to = if ty.dtype == DType::U8 {
        grid(DType::I8, grids::shifted(own, -128))
    } else {
        grid(ty.dtype, own.clone())
    };
    b.op(FakeQuantize { input: real, to, narrow: false })
}

struct Copy<'a> {
    graph: &'a Graph,
    regrids: bool,
    twins: HashMap<Value, Constant>,
    unnamed: usize,
}

impl Copy<'_> {
    /// The real numbers of a value that may be quantized.
    fn opened(&self, b: &mut Builder, input: Value) -> Result<Value> {
        let ty = b.type_of(input).clone();
        if !self.regrids || !ty.is_quantized() {
            return Ok(input);
        }
        let real = b.op(Dequantize { input })?;
        match b.weight(real) {
            Some(floats) if ty.dtype.width() >= DType::F32.width() => Ok(b.literal(floats)),
            Some(_) => Ok(real),
            None => rounded_as(b, real, &ty),
        }
    }

    fn node(&mut self, b: &mut Builder, node: Node, mut op: Op) -> Result<Values> {
        let (graph, old) = (self.graph, self.graph.op_of(node));
        let types: Vec<Type> =
            graph.results(node).iter().map(|&v| graph.type_of(v).clone()).collect();
        if b.origin.names().is_empty() {
            // Recipes, statistics and messages all go by name.
            self.unnamed += 1;
            b.origin = Origin::new(&format!("{}_{}", op.name(), self.unnamed));
        }
        let (result, mut operands) = (graph.results(node)[0], op.operands());
        match old {
            Op::Cast(_) if let Some(floats) = graph.weight(result) => {
                return Ok([b.literal(floats)][..].into());
            }
            Op::Gather(gather) if let Some(twin) = self.twins.get(&gather.input) => {
                operands[0] = b.literal(twin.clone())
            }
            // Only the ops that it is made of can be quantized.
            Op::Kept(Kept { meaning: Some(meaning), .. })
                if !old.stays_whole() && has_layer_to_round(meaning, self.regrids) =>
            {
                for (new, old) in operands.iter_mut().zip(old.operands()) {
                    *new = closed(b, *new, graph.type_of(old))?;
                }
                let results = b.inline(&in_floats(meaning, self.regrids, &|_| None)?, &operands)?;
                return results.into_iter().map(|result| self.opened(b, result)).collect();
            }
            _ if matches!(old, Op::If(_) | Op::While(_)) || old.stays_whole() => {
                for region in op.regions_mut() {
                    *region = Region::new(in_floats(region, self.regrids, &|_| None)?);
                }
            }
            _ => (),
        }
        let is_opaque = matches!(old, Op::If(_) | Op::While(_) | Op::Custom(_) | Op::Kept(_))
            || matches!(old, Op::Gather(_))
                && b.type_of(operands[0]).is_quantized()
                && !types[0].is_quantized();
        if is_opaque || !self.regrids {
            for (new, old) in operands.iter_mut().zip(old.operands()) {
                *new = closed(b, *new, graph.type_of(old))?;
            }
            let results = b.op_as(op.with_leading_operands(&operands), &types)?;
            return results.into_iter().map(|result| self.opened(b, result)).collect();
        }
        for operand in &mut operands {
            *operand = self.opened(b, *operand)?;
        }
        let reals = match op.with_leading_operands(&operands) {
            Op::Quantize(Quantize { input, .. }) | Op::Dequantize(Dequantize { input }) => {
                [input][..].into()
            }
            op => {
                let plain = |ty: &Type| {
                    if ty.is_quantized() { ty.with_dtype(DType::F32) } else { ty.clone() }
                };
                b.op_as(op, &Vec::from_iter(types.iter().map(plain)))?
            }
        };
        reals.into_iter().zip(&types).map(|(real, ty)| rounded_as(b, real, ty)).collect()
    }
}
