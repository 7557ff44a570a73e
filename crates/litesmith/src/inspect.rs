//! What is in a model, and whether a target can run it.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use litesmith_ir::{Constant, Graph, Module, Type, Value};
use litesmith_target::Target;
use litesmith_tflite::Planner;

use crate::compilation::{Compilation, trained_settings};
use crate::metadata::{Description, description};
use crate::options::device_target;
use crate::source::{self, Source};
use crate::threads::on_threads;
use crate::{Diagnostic, Fault, Format, Options, Placement, Release, Result, Selection, Summary};

#[derive(Debug)]
pub struct Inspection {
    pub format: &'static str,
    pub bytes: u64,
    pub signatures: Vec<Signature>,
    pub variables: Vec<(String, Type)>,
    /// An error if the model has metadata that cannot be read.
    pub metadata: Option<Result<Description>>,
    /// How often each op occurs in the model as it was read.
    pub ops: BTreeMap<&'static str, usize>,
    /// How many constant numbers there are of each stored type.
    pub weights: BTreeMap<String, usize>,
    pub target: String,
    /// How many ops are left once the model is optimized and fitted to the target, or why it does
    /// not fit.
    pub fitted: Result<usize, Diagnostic>,
    /// Of a `.tflite` file as it stands, and of any other model as it would be converted.
    pub placement: Placement,
    /// Likewise: the first release that has all of its operators.
    pub oldest_runtime: Option<String>,
}

#[derive(Debug)]
pub struct Signature {
    pub name: String,
    pub inputs: Vec<(String, Type)>,
    pub outputs: Vec<(String, Type)>,
    /// Of the products in one call, with open sizes at 1 and each loop's body counted once.
    pub multiply_adds: u64,
}

/// `targets` and `runtime_version` are as in [`crate::Options`].
pub fn inspect(
    model: &Path,
    selection: &Selection,
    targets: &[String],
    runtime_version: Option<Release>,
) -> Result<Inspection> {
    let target = Fault::Options.of(device_target(targets, runtime_version))?;
    on_threads(None, || {
        let (kind, module) = source::open(model, selection)?;
        let (mut fitted, is_written) = (module.clone(), kind == Source::Tflite);
        let (format, options, listener) = (Format::Tflite, &Options::default(), &|_| ());
        let job = Compilation { model, kind, format, target: &target, options, listener };
        let compiled =
            job.compile(&mut fitted, trained_settings(kind, &module), &mut Summary::default());
        let fits = compiled.and_then(|_| target.check(&fitted));
        let running = if is_written { &module } else { &fitted };
        let file = Target::cpu()
            .check(running)
            .and_then(|()| litesmith_tflite::File::new(running, Planner::Litert));
        let variables = module.variables.iter().map(|variable| {
            (variable.name.clone(), Type::fixed(variable.initial.dtype(), variable.initial.shape()))
        });
        let (ops, weights) = contents(&module);
        Ok(Inspection {
            format: kind.name(),
            bytes: source::size(model),
            signatures: signatures(&module),
            variables: variables.collect(),
            metadata: description(&module),
            ops,
            weights,
            target: target.name(),
            fitted: fits.map(|()| fitted.op_count()),
            placement: target.place(running),
            oldest_runtime: file.ok().map(|file| file.oldest_runtime().into()),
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

/// The constant that a value is, and the name of its stored type. Plain indices are no weights,
/// but shapes and axes.
pub(crate) fn stored_weights(graph: &Graph, value: Value) -> Option<(&Constant, String)> {
    let ty = graph.type_of(value);
    let constant = graph.constant(value).filter(|_| ty.is_quantized() || !ty.dtype.is_index())?;
    let bits = ty.quantization.as_ref().and_then(|grid| grid.bits);
    Some((constant, bits.map_or_else(|| ty.dtype.to_string(), |bits| format!("i{bits}"))))
}

fn contents(module: &Module) -> (BTreeMap<&'static str, usize>, BTreeMap<String, usize>) {
    let (mut ops, mut weights, mut seen) = (BTreeMap::new(), BTreeMap::new(), HashSet::new());
    for function in &module.functions {
        function.graph.walk(&mut |graph, node| {
            *ops.entry(graph.op_of(node).name()).or_default() += 1;
            for operand in graph.op_of(node).operands() {
                let found = stored_weights(graph, operand);
                if let Some((constant, stored)) = found.filter(|own| seen.insert(own.0.clone())) {
                    *weights.entry(stored).or_default() += constant.len();
                }
            }
        });
    }
    (ops, weights)
}
