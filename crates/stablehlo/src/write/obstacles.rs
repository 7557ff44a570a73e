//! What StableHLO cannot say, whatever the op.

use std::collections::BTreeSet;

use litesmith_ir::ops::{Custom, Kept};
use litesmith_ir::{DType, Diagnostic, Dim, Graph, Module, Node, Op, Result, Value, ensure, error};

const CUT: &str = "cut it off with `--inputs` or `--outputs`, or write a `.tflite` file";

/// Reports all obstacles in one error.
pub(super) fn check(module: &Module) -> Result<()> {
    let mut found = Vec::new();
    for function in &module.functions {
        for (name, ty) in function.inputs().chain(function.outputs()) {
            found.extend((ty.dtype == DType::Str).then(|| no_strings().at(format!("`{name}`"))));
        }
        for (name, _) in function.inputs().filter(|(_, ty)| ty.shape.contains(&Dim::Unknown)) {
            found.push(
                error!("a size of input `{name}` has no name").help("set it with `--input-shape`"),
            );
        }
        function.graph.walk_written(&mut |graph, node| {
            found.extend(obstacle(graph, node).map(|why| why.at(graph.origin_of(node))));
        });
    }
    for variable in module.variables.iter().filter(|each| each.initial.dtype() == DType::Str) {
        found.push(no_strings().at(format!("`{}`", variable.name)));
    }
    if found.is_empty() {
        return Ok(());
    }
    Err(Diagnostic::listing("StableHLO cannot express this model", &found))
}

fn no_strings() -> Diagnostic {
    error!("it has no strings").help(CUT)
}

pub(super) fn data_dependent(op: &str) -> Diagnostic {
    error!("a size in {op} depends on the data, or cannot be told from the inputs' sizes")
        .help("fix open sizes with `--input-shape`; else pad or mask to a fixed size in the model")
}

fn obstacle(graph: &Graph, node: Node) -> Option<Diagnostic> {
    let (op, results) = (graph.op_of(node), graph.results(node));
    let (operands, is_unsized) =
        (op.operands(), |&v: &Value| graph.shape(v).contains(&Dim::Unknown));
    let opaque = |name: &str| Some(error!("the custom op {name} has no definition").help(CUT));
    match op {
        Op::Custom(Custom { code, .. }) => opaque(code),
        Op::Kept(Kept { meaning: None, form, .. }) => opaque(form.name()),
        _ if operands.iter().chain(results).any(|&v| graph.dtype(v) == DType::Str) => {
            Some(no_strings())
        }
        // Only the op where such a size arises is to blame.
        _ if results.iter().any(is_unsized) && !operands.iter().any(is_unsized) => {
            Some(data_dependent(op.name()))
        }
        _ => None,
    }
}

/// How many copies of the model run together, if it has collectives.
pub(super) fn replicas(module: &Module) -> Result<Option<usize>> {
    let mut counts = BTreeSet::new();
    for function in &module.functions {
        function.graph.walk(&mut |graph, node| {
            if let Op::AllReduce(op) = graph.op_of(node) {
                counts.insert(op.replicas());
            }
        });
    }
    ensure!(counts.len() <= 1, "the collectives disagree on the number of replicas: {counts:?}");
    Ok(counts.pop_first())
}
