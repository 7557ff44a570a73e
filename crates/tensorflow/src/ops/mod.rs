//! TensorFlow's ops as ours. Each file has a table from op names to translations.

mod elementwise;
mod indexing;
mod layout;
mod network;
mod plumbing;
mod reductions;

use std::sync::LazyLock;

use litesmith_ir::{Result, error};
use rustc_hash::FxHashMap;
use smallvec::smallvec;

use crate::import::{Item, Items};
use crate::node::Node;

type Translation = fn(&mut Node) -> Result<Items>;
/// Op names with spaces between them, and their translation.
type Table = &'static [(&'static str, Translation)];

static TRANSLATIONS: LazyLock<FxHashMap<&str, Translation>> = LazyLock::new(|| {
    let tables = [
        plumbing::OPS,
        elementwise::OPS,
        network::OPS,
        layout::OPS,
        indexing::OPS,
        reductions::OPS,
    ];
    let rows = tables.into_iter().flatten();
    rows.flat_map(|&(names, translation)| names.split(' ').map(move |name| (name, translation)))
        .collect()
});

/// The names of the TensorFlow ops that can be converted, sorted.
pub fn supported_ops() -> Vec<&'static str> {
    let mut names: Vec<_> = TRANSLATIONS.keys().copied().collect();
    names.sort_unstable();
    names
}

pub fn is_known(op: &str) -> bool {
    TRANSLATIONS.contains_key(op)
}

pub fn convert(n: &mut Node) -> Result<Items> {
    let op = n.op_name();
    if n.importer.library.contains(op) {
        return plumbing::inline(n, op);
    }
    let translation = TRANSLATIONS.get(op).ok_or_else(|| {
        error!("{op} is not supported")
            .help("express it with other ops, or run it outside the model")
    })?;
    // A function is still walked, for the obstacles in it.
    if function_attributes(op).is_empty()
        && n.inputs.iter().any(|item| matches!(item, Item::Failed))
    {
        return Ok(smallvec![Item::Failed]);
    }
    translation(n).map_err(|error| error.context(op))
}

pub fn writes_state(op: &str) -> bool {
    let families = [
        "Assign",
        "Resource",
        "Apply",
        "Scatter",
        "LookupTableI",
        "LookupTableRemove",
        "CountUpTo",
    ];
    families.iter().any(|family| op.starts_with(family))
        && !op.starts_with("ResourceGather")
        && op != "ScatterNd"
}

/// The attributes that name the functions which an op runs.
pub fn function_attributes(op: &str) -> &'static [&'static str] {
    match op {
        "PartitionedCall" | "StatefulPartitionedCall" => &["f"],
        "If" | "StatelessIf" => &["then_branch", "else_branch"],
        "While" | "StatelessWhile" => &["cond", "body"],
        "Case" | "StatelessCase" => &["branches"],
        _ => &[],
    }
}

/// Functions refer to outputs by name, which matters for the few ops that have several names.
pub fn output_position(op: &str, output: &str) -> usize {
    let names = match op {
        "FusedBatchNorm" | "FusedBatchNormV2" | "FusedBatchNormV3" => {
            "y batch_mean batch_variance reserve_space_1 reserve_space_2 reserve_space_3"
        }
        _ => return 0,
    };
    names.split(' ').position(|name| name == output).unwrap_or(0)
}

/// What every file of translations imports.
mod prelude {
    pub use litesmith_ir::ops::*;
    pub use litesmith_ir::{DType, Formula, Result, Type, Value, bail, ensure, error};

    pub(super) use super::Table;
    pub use crate::import::Items;
    pub use crate::node::{Node, many, one};
}
