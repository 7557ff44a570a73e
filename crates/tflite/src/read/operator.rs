//! An operator becomes ops of the IR if one operator says the same again. Otherwise it is kept whole,
//! with those ops as its meaning, so that no file gains operators by being read.

use std::sync::Arc;

use litesmith_ir::ops::{Dequantize, Form, Grid, Kept, Quantize, Region, Setting};
use litesmith_ir::{
    Builder, DType, Graph, Quantization, Result, Type, Value, Values, ensure, error,
};

use super::importer::{Importer, Item, Site};
use super::ops::{self, Call};
use crate::write::written_nodes;

/// What an operator computes from its operands: its results, then its new state.
struct Spelling {
    graph: Graph,
    /// No op says all that its options do.
    must_stay: bool,
}

/// The oldest hybrid models declare their signed weights as `u8`.
fn as_signed(builder: &mut Builder, weights: Value) -> Value {
    let (Some(bytes), Type { dtype: DType::U8, quantization: Some(grid), .. }) =
        (builder.constant(weights), builder.type_of(weights))
    else {
        return weights;
    };
    let grid =
        Quantization { zero_points: vec![0; grid.scales.len()], ..Quantization::clone(grid) };
    let signed = bytes.to_tensor().reinterpreted(DType::I8, bytes.shape());
    builder.quantized_literal(signed.into(), Some(Arc::new(grid)))
}

impl<'a> Importer<'a> {
    pub fn operator(&mut self, site: &Site<'a>) -> Result<Vec<Item>> {
        let (model, operator) = (self.model, site.operator);
        if operator.outputs.is_empty() {
            return Err(error!("an operator without outputs would be lost")
                .help("name the model's outputs with `--outputs`, to leave it out on purpose"));
        }
        let is_ranked = !site.inputs.iter().any(|item| matches!(item, Some(Item::Unranked(_))));
        let value = |item| if let Item::Unranked(value) = item { Ok(value) } else { item.value() };
        let operands =
            site.inputs.iter().flatten().copied().map(value).collect::<Result<Vec<_>>>()?;
        let mut form = self.form(site)?;
        let state: Vec<usize> = form.state.iter().filter_map(|&at| operator.inputs[at]).collect();
        let types = operator.outputs.iter().chain(&state).map(|&t| model.type_of(site.graph, t));
        let types = types.collect::<Result<Vec<_>>>()?;

        let mut all = operands.iter().map(|&value| self.builder.type_of(value)).chain(&types);
        let is_quantized = all.any(Type::is_quantized);
        let mut spelling = None;
        if is_ranked {
            let plain = self.spell(site, &operands, &types, &form.state, false);
            let is_plain = form.sparse.is_empty() && state.is_empty() && !self.keeps_all;
            if let Ok(Some(Spelling { graph, must_stay: false })) = &plain
                && is_plain
                && operator.calls.is_empty()
                && self.is_one_operator(graph, &types)
            {
                return Ok(self
                    .adopt(graph, &operands, &types)?
                    .into_iter()
                    .map(Item::Value)
                    .collect());
            }
            spelling = if is_quantized {
                self.spell(site, &operands, &types, &form.state, true)?
            } else {
                plain?
            };
        }

        let meaning = spelling.map(|spelling| Region::new(spelling.graph));
        let is_opaque = meaning.is_none();
        let results = match meaning {
            Some(meaning) if !self.owns(site, &state) => {
                self.builder.inline(&meaning, &operands)?
            }
            meaning => {
                ensure!(self.owns(site, &state), "its state is shared, or inside a subgraph");
                form.intermediates = operator
                    .intermediates
                    .iter()
                    .map(|&t| model.type_of(site.graph, t))
                    .collect::<Result<_>>()?;
                let bodies =
                    operator.calls.iter().map(|&body| self.body(body)).collect::<Result<_>>()?;
                let results = if is_opaque { types } else { Vec::new() };
                let kept =
                    Kept { inputs: operands, form: Arc::new(form), results, meaning, bodies };
                self.builder.op_with_results(kept)?
            }
        };
        let (results, updated) = results.split_at(operator.outputs.len());
        for (&tensor, &value) in state.iter().zip(updated) {
            self.state[self.resources.of_tensor(site.subgraph, tensor).expect("it is state")] =
                Some(value);
        }
        let item = |(&value, &tensor): (&Value, &usize)| {
            let is_guess =
                is_opaque && self.builder.rank(value) == 0 && !site.graph.tensors[tensor].has_rank;
            if is_guess { Item::Unranked(value) } else { Item::Value(value) }
        };
        Ok(results.iter().zip(&operator.outputs).map(item).collect())
    }

    /// The operator's form, with what it says of its inputs.
    fn form(&self, site: &Site) -> Result<Form> {
        let mut form = site.operator.form.clone();
        for (place, &tensor) in site.operator.inputs.iter().enumerate() {
            let Some(tensor) = tensor else {
                form.omitted.push(place);
                continue;
            };
            let is_state = self.resources.of_tensor(site.subgraph, tensor).is_some();
            if site.graph.tensors[tensor].is_variable && ops::may_update(site.operator.builtin) {
                ensure!(is_state, "its state is an input of the subgraph");
                form.state.push(place);
            }
            if let Some(mut layout) = site.graph.tensors[tensor].sparsity()? {
                layout.0.push(("place".into(), Setting::Integer(place as i64)));
                form.sparse.push(layout);
            }
        }
        Ok(form)
    }

    /// Whether only this operator, once in a call, touches these tensors. Only then can its kernel
    /// update them in place wherever it is moved to.
    fn owns(&self, site: &Site, state: &[usize]) -> bool {
        state.iter().all(|tensor| {
            let inputs = site.graph.operators.iter().flat_map(|each| each.inputs.iter().flatten());
            let mentions = inputs.chain(&site.graph.outputs).filter(|other| *other == tensor);
            self.depth == 0 && mentions.count() == 1
        })
    }

    /// A subgraph whose operators a kernel looks at, instead of running them.
    fn body(&mut self, subgraph: usize) -> Result<Region> {
        let (graph, mut builder) = (&self.model.subgraphs[subgraph], Builder::default());
        for &input in &graph.inputs {
            builder.input(self.model.type_of(graph, input)?)?;
        }
        let kept_all = std::mem::replace(&mut self.keeps_all, true);
        let region = self.region(builder, &|importer, items| importer.call(subgraph, items));
        self.keeps_all = kept_all;
        region
    }

    /// With `on_reals`, quantized operands are dequantized first, and results are quantized again.
    /// `None` if the operator is valid, as far as we can tell, but the IR cannot express it.
    fn spell(
        &self,
        site: &Site,
        operands: &[Value],
        types: &[Type],
        state: &[usize],
        on_reals: bool,
    ) -> Result<Option<Spelling>> {
        let (mut builder, mut seen) = self.builder.taking(operands);
        let stored: Vec<Type> = seen.iter().map(|&value| builder.type_of(value).clone()).collect();
        for (input, _) in
            seen.iter_mut().zip(&stored).filter(|(_, ty)| on_reals && ty.is_quantized())
        {
            if types[0].dtype == DType::F32 && ops::has_hybrid_kernel(site.operator.builtin) {
                *input = as_signed(&mut builder, *input);
            }
            *input = builder.op(Dequantize { input: *input })?;
        }
        let mut seen = seen.into_iter();
        let inputs = site.inputs.iter().map(|item| item.and_then(|_| seen.next())).collect();
        let declared = &types[..site.operator.outputs.len()];
        let mut call =
            Call::new(&mut builder, self.model, site.operator, inputs, (&stored, declared));
        let spelled = ops::spell(&mut call);
        // Type rules want ranks and some sizes, and most know neither complex numbers nor halves.
        let is_unusual = |ty: &Type| {
            ty.extents().is_none()
                || matches!(ty.dtype, DType::C64 | DType::Str | DType::F16 | DType::F64)
        };
        let mut results = match spelled {
            Err(_) if call.is_beyond || stored.iter().chain(types).any(is_unusual) => {
                return Ok(None);
            }
            spelled => spelled?,
        };
        ensure!(results.len() == declared.len(), "expected {} outputs", results.len());
        results.extend(state.iter().filter_map(|&place| call.optional(place)));
        let must_stay = call.must_stay;
        for (result, ty) in results.iter_mut().zip(types) {
            match (ty.quantization.clone(), builder.dtype(*result)) {
                (Some(quantization), DType::F32) if on_reals => {
                    let to = Grid { dtype: ty.dtype, quantization };
                    *result = builder.op(Quantize { input: *result, to })?;
                }
                (None, dtype) if dtype == ty.dtype => (),
                _ if on_reals => return Ok(None),
                (_, dtype) => ensure!(dtype == ty.dtype, "it gives {dtype}, not {ty}"),
            }
        }
        Ok(Some(Spelling { graph: builder.finish(&results), must_stay }))
    }

    /// Whether the graph is at most one operator that the target runs, with results of these types.
    fn is_one_operator(&self, graph: &Graph, types: &[Type]) -> bool {
        let fits = |(&output, declared): (&Value, &Type)| match graph.producer(output) {
            Some(_) => graph.type_of(output).is_quantized() == declared.is_quantized(),
            None => graph.type_of(output).quantization == declared.quantization,
        };
        graph.outputs().iter().zip(types).all(fits)
            && written_nodes(graph).len() <= 1
            && graph.schedule().into_iter().all(|node| self.target.runs(graph, node))
    }

    /// Copies a spelling into the current graph, with the declared grids for its results.
    fn adopt(&mut self, graph: &Graph, operands: &[Value], types: &[Type]) -> Result<Values> {
        self.builder.inline_with(graph, operands, |builder, node, op| {
            let typed = |result: &Value| {
                let (ty, place) =
                    (graph.type_of(*result), graph.outputs().iter().position(|v| v == result));
                let quantization = place.map_or(ty, |place| &types[place]).quantization.clone();
                Type { quantization, ..ty.clone() }
            };
            builder.op_as(op, &Vec::from_iter(graph.results(node).iter().map(typed)))
        })
    }
}
