//! What a file for LiteRT Micro gets. That runtime works in one arena: tensors at its head, and
//! records of the model at its tail.
//!
//! `flow` says which tensors can share memory, `order` runs the operators so that few are alive at
//! once, and `plan` gives each its place, by `packing`. `trim` and `joins` save records, and `arena` adds up
//! the rest from what `kernels` knows.

mod arena;
mod flow;
mod joins;
mod kernels;
mod order;
mod packing;
mod plan;
mod trim;

use litesmith_ir::{Module, Result, ensure};

use super::model::{Model, Planner};
pub(super) use joins::{Join, find_joins};
pub(super) use order::order;
pub(super) use trim::{drop_operands, merge_constants};

/// Of every tensor's place, and of the arena.
const ALIGNMENT: u64 = 16;

/// What an application must give LiteRT Micro to run a file. Sizes are for a 64-bit build with the
/// reference kernels.
#[derive(Clone, Debug)]
pub struct MicroNeeds {
    /// The size of an arena in which the model starts and runs.
    pub arena_bytes: u64,
    /// What stays in use once it has started. This is less if the model's tensors are small.
    pub used_bytes: u64,
    /// How many resource variables the interpreter needs room for.
    pub variables: usize,
    /// The methods of `MicroMutableOpResolver` that add the file's operators.
    pub resolver_methods: Vec<String>,
    /// The operators that the resolver has no method for.
    pub foreign_operators: Vec<String>,
    /// Whether the sizes include what every kernel allocates. That is unknown of custom ones.
    pub is_complete: bool,
}

/// Joined operators save records, but make all their results at once, so both ways are tried.
pub(super) fn smallest_model(module: &Module) -> Result<(Model, MicroNeeds)> {
    let lay_out = |may_join| {
        let mut model =
            Model { planner: Planner::Micro, may_join, ..Model::default() }.of(module)?;
        plan_memory(&mut model).map(|needs| (model, needs))
    };
    let joined = lay_out(true)?;
    let apart = joined.0.has_joined.then(|| lay_out(false).ok()).flatten();
    Ok(apart.filter(|apart| apart.1.used_bytes < joined.1.used_bytes).unwrap_or(joined))
}

/// Adds an offline plan to the model, if that beats the one which the runtime would make.
fn plan_memory(model: &mut Model) -> Result<MicroNeeds> {
    let plan = plan::plan(&model.subgraphs)?;
    let (arena_bytes, used_bytes) = arena::sizes(model, &plan);
    ensure!(
        arena_bytes <= i32::MAX as u64,
        "the model needs an arena of {arena_bytes} bytes, and LiteRT Micro addresses only 2 GiB"
    );
    model.memory_plan = plan.metadata();
    let (mut resolver_methods, mut foreign_operators) = (Vec::new(), Vec::new());
    for code @ (builtin, custom) in model.versions.keys() {
        match kernels::resolver_method(code) {
            Some(method) => resolver_methods.push(method),
            None => foreign_operators.push(custom.clone().map_or(builtin.name(), |(name, _)| name)),
        }
    }
    // A custom operator has a code for each of its versions, but one kernel.
    for names in [&mut resolver_methods, &mut foreign_operators] {
        names.sort();
        names.dedup();
    }
    let is_complete = model.versions.keys().all(|code| kernels::kernel(code.0).is_some());
    let variables = model.resources.len();
    Ok(MicroNeeds {
        arena_bytes,
        used_bytes,
        variables,
        resolver_methods,
        foreign_operators,
        is_complete,
    })
}
