//! What a device can run, as data, and the rewrites that make a model fit it.

mod cpu;
mod fit;
mod fusion;
mod ranks;
mod tensorflow;
mod xnnpack;

use std::collections::HashMap;

use litesmith_ir::rewrite::Rule;
use litesmith_ir::{DType, Diagnostic, Graph, Module, Node, Op, Result, Value, error};

/// What a device's kernel for an op takes.
#[derive(Clone, Copy)]
struct Kernel {
    types: &'static [DType],
    /// The element types that it takes with a grid.
    quantized: &'static [DType],
    /// Of the operands and the result.
    most_rank: usize,
}

pub struct Target {
    name: &'static str,
    /// By [`Op::name`].
    kernels: HashMap<&'static str, Kernel>,
    /// What the table cannot say: why the op is refused all the same.
    refused_form: fn(&Graph, &Op) -> Option<&'static str>,
    /// Rewrites that only this target needs, which go before the common ones.
    own_rules: fn() -> Vec<Rule<'static>>,
}

/// Op names with spaces between them, plain element types, quantized ones, and the highest rank.
type Table = &'static [(&'static str, &'static [DType], &'static [DType], usize)];

/// Why a target cannot run an op as it stands.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Obstacle {
    NoKernel,
    Type(DType),
    Rank(usize),
    /// Completes "no kernel for this op ...".
    Form(&'static str),
}

impl Target {
    /// LiteRT on a processor: XNNPACK, then the builtin kernels.
    pub fn cpu() -> Self {
        Self::new("cpu", cpu::TABLE, cpu::refused_form)
    }

    fn new(
        name: &'static str,
        table: Table,
        refused_form: fn(&Graph, &Op) -> Option<&'static str>,
    ) -> Self {
        let rows = table.iter().flat_map(|&(names, types, quantized, most_rank)| {
            names.split(' ').map(move |name| (name, Kernel { types, quantized, most_rank }))
        });
        Self { name, kernels: rows.collect(), refused_form, own_rules: Vec::new }
    }

    /// Whether XNNPACK runs the model, so that the forms which suit it are worth having.
    pub fn uses_xnnpack(&self) -> bool {
        self.name == "cpu"
    }

    /// Whether the op has a kernel for activations that are quantized to `dtype`.
    pub fn runs_quantized(&self, op: &Op, dtype: DType) -> bool {
        self.kernels.get(op.name()).is_some_and(|kernel| kernel.quantized.contains(&dtype))
    }

    /// Whether a kernel takes the node just as it stands.
    pub fn runs(&self, graph: &Graph, node: Node) -> bool {
        self.obstacle(graph, node).is_none()
    }

    /// Reports, in one error, every op of the module that the target cannot run.
    pub fn check(&self, module: &Module) -> Result<()> {
        let mut refusals = Vec::new();
        for function in &module.functions {
            function.graph.walk_written(&mut |graph, node| {
                let refusal = self.obstacle(graph, node).map(|why| refusal(graph.op_of(node), why));
                refusals.extend(refusal.map(|refusal| refusal.at(graph.origin_of(node))));
            });
        }
        if refusals.is_empty() {
            return Ok(());
        }
        Err(Diagnostic::listing(
            format!("the {} target cannot run this model", self.name),
            &refusals,
        ))
    }

    fn obstacle(&self, graph: &Graph, node: Node) -> Option<Obstacle> {
        let op = graph.op_of(node);
        let Some(kernel) = self.kernels.get(op.name()) else { return Some(Obstacle::NoKernel) };
        let refused = |&value: &Value| match graph.type_of(value) {
            ty if ty.is_quantized() => !kernel.quantized.contains(&ty.dtype),
            ty => !kernel.types.contains(&ty.dtype),
        };
        if let Some(value) = data_operands(op).into_iter().find(refused) {
            return Some(Obstacle::Type(graph.dtype(value)));
        }
        let mut touched = op.operands().into_iter().chain(graph.results(node).iter().copied());
        if touched.any(|value| graph.rank(value) > kernel.most_rank) {
            return Some(Obstacle::Rank(kernel.most_rank));
        }
        (self.refused_form)(graph, op).map(Obstacle::Form)
    }
}

/// The operands whose element type selects a kernel, as opposed to indices and conditions.
fn data_operands(op: &Op) -> Vec<Value> {
    match op {
        Op::Select(op) => vec![op.on_true, op.on_false],
        Op::OneHot(op) => vec![op.on, op.off],
        Op::Pad(op) => vec![op.input, op.fill],
        Op::Overwrite(op) => vec![op.input, op.update],
        Op::ScatterNd(op) => vec![op.updates],
        Op::Binary(_) | Op::Compare(_) | Op::MatMul(_) | Op::Concat(_) | Op::Range(_) => {
            op.operands().to_vec()
        }
        _ => op.operands().into_iter().take(1).collect(),
    }
}

fn refusal(op: &Op, obstacle: Obstacle) -> Diagnostic {
    let name = op.name();
    match obstacle {
        Obstacle::NoKernel => error!("no kernel for {name}").help_if(
            matches!(op, Op::AllReduce(_)),
            "write StableHLO, or export the model for one device",
        ),
        Obstacle::Type(dtype) => {
            error!("no kernel for {name} on {dtype}").help("cast to float32 or int32 in the model")
        }
        Obstacle::Rank(most) => error!("no kernel for {name} above rank {most}")
            .help("merge axes with a reshape in the model"),
        Obstacle::Form(form) => error!("no kernel for {name} {form}"),
    }
}
