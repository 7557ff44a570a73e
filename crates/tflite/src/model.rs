//! A module in the file's terms: numbered subgraphs, tensors, operators and buffers.

use std::collections::BTreeMap;

use litesmith_ir::{Constant, Module, Result, Type};

use crate::buffers::Buffers;
use crate::schema::{Builtin, Field, Release};
use crate::subgraph::SubgraphBuilder;

/// Which operator: a builtin, and a custom one's name.
pub(crate) type Code = (Builtin, Option<String>);

#[derive(Default)]
pub(crate) struct Model {
    pub subgraphs: Vec<Subgraph>,
    pub buffers: Buffers,
    /// The highest version that any use of each operator needs.
    pub versions: BTreeMap<Code, u8>,
    /// The keys of each hash table.
    pub tables: Vec<Constant>,
}

#[derive(Default)]
pub(crate) struct Subgraph {
    pub name: String,
    pub tensors: Vec<Tensor>,
    pub inputs: Vec<i32>,
    pub outputs: Vec<i32>,
    pub operators: Vec<Operator>,
}

pub(crate) struct Tensor {
    pub name: String,
    pub ty: Type,
    pub buffer: usize,
    /// It names a variable or a table, whatever `ty` says of its elements.
    pub is_handle: bool,
}

pub(crate) struct Operator {
    pub code: Code,
    pub inputs: Vec<i32>,
    pub outputs: Vec<i32>,
    pub options: Vec<Field>,
    pub custom_options: Vec<u8>,
}

impl Operator {
    pub fn new(builtin: Builtin, inputs: &[i32], outputs: &[i32], options: Vec<Field>) -> Self {
        Self {
            code: (builtin, None),
            inputs: inputs.into(),
            outputs: outputs.into(),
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
        let release =
            |((builtin, _), &version): (&Code, &u8)| builtin.releases()[usize::from(version) - 1];
        self.versions.iter().map(release).max().unwrap_or(105)
    }
}
