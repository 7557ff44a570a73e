//! A module in the file's terms: numbered subgraphs, tensors, operators and buffers.

use std::collections::BTreeMap;

use litesmith_ir::ops::Settings;
use litesmith_ir::{Constant, Dim, Module, Result, Type};

use super::buffers::Buffers;
use super::subgraph::SubgraphBuilder;
use crate::schema::{Builtin, Layout, Release};

/// Stands in for versions that are newer than our table.
const NEWEST_RELEASE: Release = 222;
/// No operator's version tells of block-wise scales.
const FIRST_WITH_BLOCKS: Release = 220;

/// Which operator: a builtin, and a custom one's name and version.
pub(super) type Code = (Builtin, Option<(String, usize)>);

/// What a file is laid out for. LiteRT can run each kind on a CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Runtime {
    #[default]
    Cpu,
    /// A delegate or a compiler that must take the whole model, and plans memory by itself.
    Accelerator,
    /// LiteRT Micro: operators are ordered, and tensors placed, for a small arena.
    Micro,
}

#[derive(Default)]
pub(super) struct Model {
    pub runtime: Runtime,
    pub subgraphs: Vec<Subgraph>,
    pub buffers: Buffers,
    /// The highest version that any use of each operator needs.
    pub versions: BTreeMap<Code, usize>,
    /// The keys and the values of each hash table.
    pub tables: Vec<[Constant; 2]>,
    /// The indices of the variables that the runtime must keep as resources.
    pub resources: Vec<usize>,
    /// Where LiteRT Micro is to put each tensor, in the form that it reads.
    pub memory_plan: Option<Vec<u8>>,
}

#[derive(Default)]
pub(super) struct Subgraph {
    pub name: String,
    pub tensors: Vec<Tensor>,
    pub inputs: Vec<i32>,
    pub outputs: Vec<i32>,
    pub operators: Vec<Operator>,
    /// The most that its tensors take at once, if it is ordered for LiteRT Micro.
    pub peak_bytes: u64,
}

pub(super) struct Tensor {
    pub name: String,
    pub ty: Type,
    pub buffer: usize,
    /// The tensor that holds the scales of this one's blocks.
    pub scales: i32,
    pub sparsity: Option<Settings>,
    /// It names a variable or a table, whatever `ty` says of its elements.
    pub is_handle: bool,
    /// A kernel keeps its state in it.
    pub is_variable: bool,
    pub has_rank: bool,
}

pub(super) struct Operator {
    pub code: Code,
    pub inputs: Vec<i32>,
    pub outputs: Vec<i32>,
    pub intermediates: Vec<i32>,
    pub table: Option<&'static Layout>,
    pub options: Settings,
    pub custom_options: Vec<u8>,
}

impl Subgraph {
    /// Nothing for an omitted operand.
    pub fn tensor(&self, index: i32) -> Option<&Tensor> {
        self.tensors.get(usize::try_from(index).ok()?)
    }

    /// By operator: those that must run before it. Users of the same state keep their order.
    pub fn dependencies(&self) -> Vec<Vec<usize>> {
        let mut writers = vec![None; self.tensors.len()];
        let earlier = |(place, operator): (usize, &Operator)| {
            let mut earlier = Vec::new();
            for input in operator.inputs.iter().filter_map(|&input| usize::try_from(input).ok()) {
                earlier.extend(writers[input].filter(|&writer| writer != place));
                if self.tensors[input].is_handle || self.tensors[input].is_variable {
                    writers[input] = Some(place);
                }
            }
            operator.outputs.iter().for_each(|&output| writers[output as usize] = Some(place));
            earlier
        };
        self.operators.iter().enumerate().map(earlier).collect()
    }

    /// `order` has each operator's present place once.
    pub fn reorder(&mut self, order: &[usize]) {
        let mut operators = Vec::from_iter(self.operators.drain(..).map(Some));
        self.operators.extend(order.iter().filter_map(|&place| operators[place].take()));
    }
}

impl Tensor {
    /// The shape for inputs whose open dimensions are 1.
    pub fn stored_shape(&self) -> impl Iterator<Item = i32> {
        let stored = |size: &Dim| size.fixed().or(size.with_symbols_at(1).filter(|&size| size > 0));
        self.ty.shape.iter().map(move |size| stored(size).unwrap_or(1) as i32)
    }

    /// Capped far beyond any arena, so that sums of sizes cannot overflow.
    pub fn stored_elements(&self) -> u64 {
        let sizes = self.stored_shape().map(|size| size as u64);
        sizes.fold(1, u64::saturating_mul).min(u32::MAX.into())
    }

    /// With elements unpacked.
    pub fn stored_bytes(&self) -> u64 {
        self.stored_elements() * self.ty.dtype.width() as u64
    }
}

impl Operator {
    /// The subgraphs that it calls, in the order of its options.
    pub fn callees(&self) -> impl Iterator<Item = usize> {
        let names = self.table.map(Layout::subgraph_options).unwrap_or_default();
        names.into_iter().filter_map(|name| self.options.get(name)?.integer()?.try_into().ok())
    }

    pub fn new(builtin: Builtin, inputs: &[i32], outputs: &[i32], options: Settings) -> Self {
        Self {
            code: (builtin, None),
            inputs: inputs.into(),
            outputs: outputs.into(),
            intermediates: Vec::new(),
            table: builtin.options().filter(|_| !options.0.is_empty()),
            options,
            custom_options: Vec::new(),
        }
    }
}

impl Model {
    /// Subgraph `n` is function `n`, and the regions follow.
    pub fn new(module: &Module, runtime: Runtime) -> Result<Self> {
        let mut model = Self { runtime, ..Self::default() };
        model.subgraphs.resize_with(module.functions.len(), Subgraph::default);
        for (index, function) in module.functions.iter().enumerate() {
            model.subgraphs[index] =
                SubgraphBuilder::function(&mut model, function, &module.variables)?;
        }
        model.add_initializer(module);
        Ok(model)
    }

    /// The oldest runtime that has every operator in its version.
    pub fn oldest_runtime(&self) -> Release {
        let release = |((builtin, custom), &version): (&Code, &usize)| {
            let index = if custom.is_some() { 0 } else { version.saturating_sub(1) };
            builtin.releases().get(index).copied().unwrap_or(NEWEST_RELEASE)
        };
        let mut tensors = self.subgraphs.iter().flat_map(|subgraph| &subgraph.tensors);
        let blocks = tensors.any(|tensor| tensor.scales >= 0).then_some(FIRST_WITH_BLOCKS);
        self.versions.iter().map(release).chain(blocks).max().unwrap_or(105)
    }
}
