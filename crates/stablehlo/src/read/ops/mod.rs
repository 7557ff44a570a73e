//! StableHLO's ops as ours. Each file has a table from op names to translations.

mod bits;
mod calls;
mod complex;
mod elementwise;
mod flow;
mod indexing;
mod layout;
mod products;
mod reductions;
mod special;
mod unsigned;

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use self::prelude::*;
use crate::mlir::Operation;

type Translation = fn(&mut Node) -> Result<Items>;

/// Op names with spaces between them, and their translation.
type Table = &'static [(&'static str, Translation)];

static TRANSLATIONS: LazyLock<FxHashMap<&str, Translation>> = LazyLock::new(|| {
    let tables = [
        bits::OPS,
        calls::OPS,
        complex::OPS,
        elementwise::OPS,
        flow::OPS,
        indexing::OPS,
        layout::OPS,
        products::OPS,
        reductions::OPS,
        special::OPS,
    ];
    let rows = tables.into_iter().flatten();
    rows.flat_map(|&(names, translation)| names.split(' ').map(move |name| (name, translation)))
        .collect()
});

/// The names of the ops that can be converted, sorted. StableHLO's own have no dialect.
pub fn supported_ops() -> Vec<&'static str> {
    let mut names = Vec::from_iter(TRANSLATIONS.keys().copied());
    names.sort_unstable_by_key(|name| (name.contains('.'), *name));
    names
}

/// CHLO has a broadcasting twin of most binary ops, and all of ours broadcast.
fn translation(name: &str) -> Option<Translation> {
    let twin = || {
        name.strip_prefix("chlo.broadcast_").and_then(|name| {
            TRANSLATIONS.get(name).or_else(|| TRANSLATIONS.get(&*format!("chlo.{name}")))
        })
    };
    TRANSLATIONS.get(name).or_else(twin).copied()
}

pub fn convert(n: &mut Node) -> Result<Items> {
    let name = &n.op.name;
    let translation = translation(name).ok_or_else(|| {
        error!("{name} has no translation").help_if(
            name.starts_with("rng"),
            "use JAX's default random numbers, threefry, or pass them in",
        )
    })?;
    // What a call runs is still walked, for the obstacles in it.
    if !matches!(name.as_str(), "call" | "custom_call")
        && n.inputs.iter().any(|item| matches!(item, Item::Failed))
    {
        return Ok(Items::from_elem(Item::Failed, n.op.results.len()));
    }
    let is_narrow = matches!(n.result_element(), Ok(Element::Narrow(..)));
    ensure!(
        !is_narrow || name == "call" || layout::only_moves(name),
        "{name} is not supported for integers of under 8 bits"
    );
    let is_complex = n.inputs.iter().any(|item| matches!(item, Item::Complex(_)));
    if is_complex { complex::convert(n, translation) } else { translation(n) }
        .map_err(|error| error.context(name))
}

/// Whether an op must be looked at though nothing uses its results.
pub fn has_effects(op: &Operation) -> bool {
    match op.name.as_str() {
        "custom_call" => calls::has_effects(op),
        "outfeed" | "send" => true,
        _ => op.regions.iter().flat_map(|block| &block.operations).any(has_effects),
    }
}

/// What every file of translations imports.
mod prelude {
    pub use litesmith_ir::compose::Complex;
    pub use litesmith_ir::ops::*;
    pub use litesmith_ir::{
        Builder, DType, Dim, Formula, Result, Tensor, Value, bail, ensure, error,
    };
    pub use smallvec::smallvec;

    pub(super) use super::Table;
    pub use crate::general;
    pub use crate::mlir::{Attribute, Element};
    pub use crate::read::items::{Item, Items, Spread};
    pub use crate::read::node::{Node, many, one};
}
