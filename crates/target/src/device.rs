//! A device, as a table of the kernels that it has.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use litesmith_ir::ops::*;
use litesmith_ir::rewrite::Rule;
use litesmith_ir::{DType, Diagnostic, Dim, Function, Graph, Node, Result, Value, error};
use serde::Deserialize;

use crate::costs::Costs;
use crate::needs::{Limit, Need};
use crate::obstacle::Obstacle;
use crate::{FirstRelease, Release, cpu};

/// What loads the file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Runtime {
    #[default]
    Litert,
    Micro,
    /// Micro, after a compiler has rewritten the file and planned its memory.
    Vela,
    /// The file is no `.tflite`.
    #[serde(skip)]
    Other,
}

impl Runtime {
    /// Whether one program can use devices of both runtimes.
    pub(crate) fn hosts(self, other: Self) -> bool {
        (self == Self::Litert) == (other == Self::Litert)
    }
}

/// What a kernel takes.
#[derive(Debug)]
pub(crate) struct Kernel {
    pub types: Vec<DType>,
    /// The element types that it takes with a grid.
    pub quantized: Vec<DType>,
    /// Of the computed operands that are data, and of the result.
    pub least_rank: usize,
    /// Of all operands and results.
    pub most_rank: usize,
    pub limits: Vec<(Limit, usize)>,
    pub needs: Vec<Need>,
}

pub(crate) type Kernels = HashMap<&'static str, Vec<Arc<Kernel>>>;

#[derive(Clone)]
pub(crate) struct Device {
    pub name: String,
    pub runtime: Runtime,
    /// By [`Op::name`]. An op runs if any of its kernels takes it.
    pub kernels: Arc<Kernels>,
    /// Likewise, what it accepts besides and may compute wrongly.
    pub unreliable: Arc<Kernels>,
    /// The operators of a `.tflite` source that it takes whole.
    pub operators: Vec<String>,
    /// It plans for the shapes that the file stores, and never resizes a tensor.
    pub fixed_shapes: bool,
    pub costs: Costs,
    pub oldest: Option<(Release, FirstRelease)>,
    /// See [`crate::Target::before_quantizing`].
    pub expects_integers: bool,
    /// What the table cannot say: why an op is refused all the same.
    pub refused_form: fn(&Graph, &Op) -> Option<&'static str>,
    /// Rewrites that only this device needs, which go before the common ones.
    pub own_rules: fn() -> Vec<Rule<'static>>,
}

static MICRO: LazyLock<Device> = LazyLock::new(|| Device {
    own_rules: crate::micro::shorter_formulas,
    ..Device::built_in(include_str!("../devices/micro.toml"))
});

impl Device {
    pub fn named(name: &str) -> Result<Self> {
        match name {
            "cpu" => Ok(cpu::DEVICE.clone()),
            "micro" => Ok(MICRO.clone()),
            "gpu" => Ok(Self::built_in(include_str!("../devices/gpu.toml"))),
            "ethos-u" => Ok(Self::built_in(include_str!("../devices/ethos-u.toml"))),
            path if name.contains(['.', '/', '\\']) => Self::read(Path::new(path)),
            _ => Err(error!("there is no target `{name}`")
                .help("use cpu, gpu, micro, ethos-u or the path of a TOML file")),
        }
    }

    /// The processor that runs what this device leaves.
    pub fn host(&self) -> &Self {
        match self.runtime {
            Runtime::Litert => &cpu::DEVICE,
            Runtime::Micro | Runtime::Vela => &MICRO,
            Runtime::Other => self,
        }
    }

    pub fn is_host(&self) -> bool {
        Arc::ptr_eq(&self.kernels, &self.host().kernels)
    }

    /// Whether a `.tflite` file is written for this device, but not for LiteRT's own kernels.
    pub fn narrows_cpu(&self) -> bool {
        self.runtime != Runtime::Other && !Arc::ptr_eq(&self.kernels, &cpu::DEVICE.kernels)
    }

    fn kernels_for(&self, op: &Op) -> &[Arc<Kernel>] {
        self.kernels.get(op.name()).map_or(&[], Vec::as_slice)
    }

    pub fn all_kernels(&self) -> impl Iterator<Item = &Kernel> {
        self.kernels.values().flatten().map(Arc::as_ref)
    }

    pub fn computes_floats(&self) -> bool {
        self.all_kernels().any(|kernel| kernel.types.contains(&DType::F32))
    }

    pub fn runs_quantized(&self, op: &Op, dtype: DType) -> bool {
        self.kernels_for(op).iter().any(|kernel| kernel.quantized.contains(&dtype))
            && (!self.narrows_cpu() || cpu::DEVICE.runs_quantized(op, dtype))
    }

    pub fn takes(&self, op: &Op, dtype: DType) -> bool {
        self.kernels_for(op).iter().any(|kernel| kernel.types.contains(&dtype))
    }

    /// Every file has to load on a desktop too, so what the cpu refuses comes first.
    pub fn obstacle(&self, graph: &Graph, node: Node) -> Option<Obstacle> {
        let on_cpu = self.narrows_cpu().then(|| cpu::DEVICE.obstacle(graph, node)).flatten();
        on_cpu.or_else(|| self.own_obstacle(graph, node)).or_else(|| {
            let (oldest, first_release) = self.oldest?;
            first_release(graph, node)
                .map(Release)
                .filter(|&first| first > oldest)
                .map(Obstacle::TooNew)
        })
    }

    /// Whether the runtime would hand the device an op that we must keep from it.
    pub fn is_misled_by(&self, graph: &Graph, node: Node) -> bool {
        let kernels = self.unreliable.get(graph.op_of(node).name());
        kernels.is_some_and(|all| {
            all.iter().any(|kernel| self.mismatch(kernel, graph, node).is_none())
        }) && self.own_obstacle(graph, node).is_some_and(|it| it != Obstacle::ChangingShape)
    }

    fn own_obstacle(&self, graph: &Graph, node: Node) -> Option<Obstacle> {
        let op = graph.op_of(node);
        if let Op::Kept(kept) = op {
            let is_listed =
                self.operators.iter().any(|name| name == "any" || name == kept.form.name())
                    || kept.form.code == "CUSTOM"
                        && kept.meaning.is_none()
                        && self.kernels.contains_key("custom");
            return if is_listed {
                (self.refused_form)(graph, op).map(Obstacle::Form)
            } else {
                Some(Obstacle::NoKernel)
            };
        }
        let obstacles =
            self.kernels_for(op).iter().map(|kernel| self.mismatch(kernel, graph, node));
        // The kernel for the op's type knows best what is wrong.
        let nearest =
            obstacles.min_by_key(|obstacle| obstacle.map(|it| matches!(it, Obstacle::Type(..))));
        nearest
            .unwrap_or(Some(Obstacle::NoKernel))
            .or_else(|| self.fixed_shapes.then(|| changing_shape(graph, node)).flatten())
            .or_else(|| (self.refused_form)(graph, op).map(Obstacle::Form))
    }

    fn mismatch(&self, kernel: &Kernel, graph: &Graph, node: Node) -> Option<Obstacle> {
        let (op, results) = (graph.op_of(node), graph.results(node));
        let data = data_operands(op);
        let refused = |&&value: &&Value| match graph.type_of(value) {
            ty if ty.is_quantized() => !kernel.quantized.contains(&ty.dtype),
            ty if ty.dtype == DType::F32
                && self.expects_integers
                && !kernel.quantized.is_empty() =>
            {
                false
            }
            ty => !kernel.types.contains(&ty.dtype),
        };
        let converted = results.iter().filter(|_| matches!(op, Op::Cast(_)));
        if let Some(&value) = data.iter().chain(converted).find(refused) {
            return Some(Obstacle::Type(graph.dtype(value), graph.type_of(value).is_quantized()));
        }
        if op.operands().iter().chain(results).any(|&value| graph.rank(value) > kernel.most_rank) {
            return Some(Obstacle::HighRank(kernel.most_rank));
        }
        let is_computed = |&&value: &&Value| graph.constant(value).is_none();
        // A reduction that ends the graph may give a scalar, which no reshape could.
        let made = results.iter().filter(|&&result| {
            !matches!(op.tag(), Tag::Reduce | Tag::ArgReduce)
                || graph.users(result).next().is_some()
        });
        if data
            .iter()
            .filter(is_computed)
            .chain(made)
            .any(|&value| graph.rank(value) < kernel.least_rank)
        {
            return Some(Obstacle::LowRank(kernel.least_rank));
        }
        let passed = kernel.limits.iter().find(|(limit, most)| limit.measure(graph, op) > *most);
        let holds = |need: &&Need| !(self.expects_integers && need.concerns_neighbours());
        let unmet =
            || kernel.needs.iter().filter(holds).find(|need| !need.is_met(graph, node)).copied();
        passed
            .map(|&(limit, most)| Obstacle::Limit(limit, most))
            .or_else(|| unmet().map(Obstacle::Need))
    }

    /// Variables are read and written by operators that only the processors have.
    pub fn refused_state(&self, function: &Function) -> Option<Diagnostic> {
        let has_state = !(function.reads.is_empty() && function.writes.is_empty());
        (has_state && !self.is_host())
            .then(|| error!("no kernel for variables").at(function.name()))
    }
}

/// The stored shapes follow from those of the inputs, so no data may decide one.
fn changing_shape(graph: &Graph, node: Node) -> Option<Obstacle> {
    let sizes = match graph.op_of(node) {
        Op::Slice(op) => vec![op.begin, op.end, op.step],
        Op::Extract(op) => vec![op.size],
        Op::Pad(Pad { amounts, .. }) | Op::MirrorPad(MirrorPad { amounts, .. }) => vec![*amounts],
        Op::BroadcastTo(BroadcastTo { shape, .. }) => vec![*shape],
        Op::Tile(op) => vec![op.multiples],
        Op::Resize(op) => vec![op.size],
        Op::OneHot(op) => vec![op.depth],
        _ => Vec::new(),
    };
    let is_unknown = |&result: &Value| graph.shape(result).contains(&Dim::Unknown);
    (sizes.iter().any(|&sizes| graph.constant(sizes).is_none())
        || graph.results(node).iter().any(is_unknown))
    .then_some(Obstacle::ChangingShape)
}

/// The operands whose element type selects a kernel, as opposed to indices and conditions.
pub(crate) fn data_operands(op: &Op) -> Vec<Value> {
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
