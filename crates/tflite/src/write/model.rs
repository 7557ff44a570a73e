//! A module in the file's terms: numbered subgraphs, tensors, operators and buffers.

use std::collections::BTreeMap;

use litesmith_ir::ops::Settings;
use litesmith_ir::{Constant, Dim, Module, Result, Type};

use super::buffers::Buffers;
use super::micro::Joining;
use super::subgraph::SubgraphBuilder;
use crate::schema::builtins::REVERSE_V2;
use crate::schema::{Builtin, Layout, Release};

/// Stands in for versions that are newer than our table.
const NEWEST_RELEASE: Release = 222;
/// No operator's version tells of block-wise scales.
pub(super) const FIRST_WITH_BLOCKS: Release = 220;

/// The first release that has this version of an operator.
pub(super) fn first_with(builtin: Builtin, version: usize) -> Release {
    builtin.releases().get(version.saturating_sub(1)).copied().unwrap_or(NEWEST_RELEASE)
}

/// Which operator: a builtin, and a custom one's name and version.
pub(super) type Code = (Builtin, Option<(String, usize)>);

/// Who gives a file's tensors their memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Planner {
    #[default]
    Litert,
    /// A delegate or a compiler that is to take the whole model.
    Accelerator,
    /// LiteRT Micro: operators are ordered, and tensors placed, for a small arena.
    Micro,
}

#[derive(Default)]
pub(super) struct Model {
    pub planner: Planner,
    pub joining: Joining,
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
    /// Whether a guard that LiteRT's planner needs was left out.
    pub is_unguarded: bool,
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

    /// `order` has each operator's present place once.
    pub fn reorder(&mut self, order: &[usize]) {
        let mut operators = Vec::from_iter(self.operators.drain(..).map(Some));
        self.operators.extend(order.iter().filter_map(|&place| operators[place].take()));
    }
}

/// The shape that a file gives a tensor: the one for inputs whose open dimensions are 1.
pub fn stored_shape(ty: &Type) -> impl Iterator<Item = i32> {
    let stored = |size: &Dim| size.fixed().or(size.with_symbols_at(1).filter(|&size| size > 0));
    ty.shape.iter().map(move |size| stored(size).unwrap_or(1) as i32)
}

impl Tensor {
    /// Capped far beyond any arena, so that sums of sizes cannot overflow.
    pub fn stored_elements(&self) -> u64 {
        let sizes = stored_shape(&self.ty).map(|size| size as u64);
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
    /// Fills an empty model. Subgraph `n` is function `n`, and the regions follow.
    pub fn of(mut self, module: &Module) -> Result<Self> {
        self.subgraphs.resize_with(module.functions.len(), Subgraph::default);
        for (index, function) in module.functions.iter().enumerate() {
            self.subgraphs[index] =
                SubgraphBuilder::function(&mut self, function, &module.variables)?;
        }
        self.add_initializer(module);
        Ok(self)
    }

    /// The oldest runtime that has every operator in its version.
    pub fn oldest_runtime(&self) -> Release {
        let release = |((builtin, custom), &version): (&Code, &usize)| {
            first_with(*builtin, if custom.is_some() { 1 } else { version })
        };
        let mut tensors = self.subgraphs.iter().flat_map(|subgraph| &subgraph.tensors);
        let blocks = tensors.any(|tensor| tensor.scales >= 0).then_some(FIRST_WITH_BLOCKS);
        // Nor does one tell of a reversal along several axes.
        let reverses_several = |subgraph: &Subgraph| {
            let reversals = subgraph.operators.iter().filter(|it| it.code.0 == REVERSE_V2);
            let mut axes = reversals.filter_map(|it| subgraph.tensor(*it.inputs.get(1)?));
            axes.any(|axes| axes.stored_elements() > 1)
        };
        let reversals = self.subgraphs.iter().any(reverses_several).then_some(NEWEST_RELEASE);
        self.versions.iter().map(release).chain(blocks).chain(reversals).max().unwrap_or(105)
    }
}
