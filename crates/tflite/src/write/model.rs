//! A module in the file's terms: numbered subgraphs, tensors, operators and buffers.

use std::collections::BTreeMap;

use litesmith_ir::ops::Settings;
use litesmith_ir::{Constant, Module, Result, Type};

use super::buffers::Buffers;
use super::subgraph::SubgraphBuilder;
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

#[derive(Default)]
pub(super) struct Model {
    pub subgraphs: Vec<Subgraph>,
    pub buffers: Buffers,
    /// The highest version that any use of each operator needs.
    pub versions: BTreeMap<Code, usize>,
    /// The keys and the values of each hash table.
    pub tables: Vec<[Constant; 2]>,
    /// The indices of the variables that the runtime must keep as resources.
    pub resources: Vec<usize>,
}

#[derive(Default)]
pub(super) struct Subgraph {
    pub name: String,
    pub tensors: Vec<Tensor>,
    pub inputs: Vec<i32>,
    pub outputs: Vec<i32>,
    pub operators: Vec<Operator>,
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

impl Operator {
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
    pub fn new(module: &Module) -> Result<Self> {
        let mut model = Self::default();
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
            first_with(*builtin, if custom.is_some() { 1 } else { version })
        };
        let mut tensors = self.subgraphs.iter().flat_map(|subgraph| &subgraph.tensors);
        let blocks = tensors.any(|tensor| tensor.scales >= 0).then_some(FIRST_WITH_BLOCKS);
        self.versions.iter().map(release).chain(blocks).max().unwrap_or(105)
    }
}
