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

use std::collections::BTreeSet;

use litesmith_ir::{Module, Result, ensure};

use super::model::{Model, Planner};
use joins::JoinKind;
pub(super) use joins::{Join, Joining, find_joins};
pub(super) use order::order;
pub(super) use trim::{cheapen, merge_constants};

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
    /// The part of that which is tensors and scratch buffers, not records.
    pub tensor_bytes: u64,
    /// How many resource variables the interpreter needs room for.
    pub variables: usize,
    /// The methods of `MicroMutableOpResolver` that add the file's operators.
    pub resolver_methods: Vec<String>,
    /// The operators that the resolver has no method for.
    pub foreign_operators: Vec<String>,
    /// Whether the sizes include what every kernel allocates. That is unknown of custom ones.
    pub is_complete: bool,
}

/// Joined operators save records, but need all their operands and results at once. So each kind is
/// also left out in turn.
pub(super) fn smallest_model(module: &Module) -> Result<(Model, MicroNeeds)> {
    let lay_out = |allowed: &BTreeSet<JoinKind>| -> Result<_> {
        let joining = Joining { allowed: allowed.clone(), ..Joining::default() };
        let mut model =
            Model { planner: Planner::Micro, joining, ..Model::default() }.of(module)?;
        Ok((plan_memory(&mut model), model))
    };
    let bytes = |needs: &Result<MicroNeeds>| needs.as_ref().map_or(u64::MAX, |it| it.used_bytes);
    let (mut needs, mut model) = lay_out(&JoinKind::ALL.into())?;
    for kind in model.joining.found.clone() {
        let mut fewer = model.joining.allowed.clone();
        fewer.remove(&kind);
        let other = lay_out(&fewer)?;
        if bytes(&other.0) <= bytes(&needs) {
            (needs, model) = other;
        }
    }
    Ok((model, needs?))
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
        tensor_bytes: plan.head_bytes,
        variables,
        resolver_methods,
        foreign_operators,
        is_complete,
    })
}
