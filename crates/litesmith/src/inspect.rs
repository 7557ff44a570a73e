//! What is in a model, and whether a target can run it.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use litesmith_ir::{Module, Type};
use litesmith_target::Target;

use crate::threads::on_threads;
use crate::{Diagnostic, Result, Selection, run_pass, source};

#[derive(Debug)]
pub struct Inspection {
    pub format: &'static str,
    pub bytes: u64,
    pub signatures: Vec<Signature>,
    pub variables: Vec<(String, Type)>,
    /// How often each op occurs in the model as it was read.
    pub ops: BTreeMap<&'static str, usize>,
    /// How many constant numbers there are of each stored type.
    pub weights: BTreeMap<String, usize>,
    /// How many ops are left once the model is optimized and fitted to the target, or why it does
    /// not fit.
    pub fitted: Result<usize, Diagnostic>,
}

#[derive(Debug)]
pub struct Signature {
    pub name: String,
    pub inputs: Vec<(String, Type)>,
    pub outputs: Vec<(String, Type)>,
    /// Of the products in one call, with open sizes at 1 and each loop's body counted once.
    pub multiply_adds: u64,
}

pub fn inspect(model: &Path, selection: &Selection) -> Result<Inspection> {
    on_threads(None, || {
        let (format, mut module) = source::open(model, selection)?;
        let variables = module.variables.iter().map(|variable| {
            (variable.name.clone(), Type::fixed(variable.initial.dtype(), variable.initial.shape()))
        });
        let (ops, weights) = contents(&module);
        Ok(Inspection {
            format: format.name(),
            bytes: source::size(model),
            signatures: signatures(&module),
            variables: variables.collect(),
            ops,
            weights,
            fitted: ["optimize", "fit"]
                .into_iter()
                .try_for_each(|pass| run_pass(&mut module, pass, &mut |_| ()))
                .and_then(|()| Target::cpu().check(&module))
                .map(|()| module.op_count()),
        })
    })
}

fn signatures(module: &Module) -> Vec<Signature> {
    let owned = |(name, ty): (&str, &Type)| (name.to_owned(), ty.clone());
    let mut signatures = Vec::new();
    for function in &module.functions {
        let mut multiply_adds = 0u64;
        function.graph.walk(&mut |graph, node| {
            multiply_adds = multiply_adds.saturating_add(graph.multiply_adds(node))
        });
        signatures.extend(function.signatures.iter().map(|name| Signature {
            name: name.clone(),
            inputs: function.inputs().map(owned).collect(),
            outputs: function.outputs().map(owned).collect(),
            multiply_adds,
        }));
    }
    signatures
}

fn contents(module: &Module) -> (BTreeMap<&'static str, usize>, BTreeMap<String, usize>) {
    let (mut ops, mut weights, mut seen) = (BTreeMap::new(), BTreeMap::new(), HashSet::new());
    for function in &module.functions {
        function.graph.walk(&mut |graph, node| {
            *ops.entry(graph.op_of(node).name()).or_default() += 1;
            for operand in graph.op_of(node).operands() {
                let ty = graph.type_of(operand);
                // Plain indices are shapes and axes.
                let constant =
                    graph.constant(operand).filter(|_| ty.is_quantized() || !ty.dtype.is_index());
                if let Some(constant) = constant.filter(|&constant| seen.insert(constant.clone())) {
                    let bits = ty.quantization.as_ref().and_then(|grid| grid.bits);
                    let stored =
                        bits.map_or_else(|| ty.dtype.to_string(), |bits| format!("i{bits}"));
                    *weights.entry(stored).or_default() += constant.len();
                }
            }
        });
    }
    (ops, weights)
}
