//! Rewrites that make a model smaller or faster on any device.
//!
//! Each rule stands under the identity that it applies. Rules change results by rounding only, and
//! leave even that alone where a step function such as `floor` would magnify it.

mod activations;
mod algebra;
mod borders;
mod broadcasts;
mod compact;
mod concats;
mod control;
mod convolutions;
mod dots;
mod formulas;
mod indexing;
mod layout;
mod lstm;
mod norms;
mod quantized;
mod recurrent;
mod shapes;
mod stored;
mod transposes;
mod views;
mod weights;

pub use layout::{arrange, make_channels_last};
use litesmith_ir::Op;
use litesmith_ir::rewrite::Rule;
pub use lstm::{Lstm, LstmResult};
pub use recurrent::{is_recurrent, without_gathers};
pub use views::spare_reshapes;

/// Inlines calls, decided conditionals and short loops, and trims what passes into the rest.
pub fn inline() -> Vec<Rule<'static>> {
    control::rules()
}

/// Tidies reshapes. No other rule undoes these, so they are safe to run beside any.
pub fn reshapes() -> Vec<Rule<'static>> {
    shapes::rules()
}

/// Removes what has no effect, and brings ops into the forms that other rules look for.
pub fn simplify() -> Vec<Rule<'static>> {
    [
        algebra::rules,
        shapes::rules,
        indexing::rules,
        borders::rules,
        dots::rules,
        concats::rules,
        broadcasts::rules,
        transposes::rules,
        quantized::rules,
        stored::rules,
    ]
    .into_iter()
    .flat_map(|rules| rules())
    .collect()
}

/// Finds whole ops that a model spells out.
pub fn recognise() -> Vec<Rule<'static>> {
    [activations::rules, formulas::rules, norms::rules]
        .into_iter()
        .flat_map(|rules| rules())
        .collect()
}

/// Moves work into convolutions and fully connected layers.
pub fn fuse() -> Vec<Rule<'static>> {
    convolutions::rules().into_iter().chain(weights::rules()).collect()
}

/// Recognition comes first, before the others take a pattern apart.
fn common() -> impl Iterator<Item = Rule<'static>> {
    [inline, recognise, simplify, fuse].into_iter().flat_map(|rules| rules())
}

/// Every rule, for a model that stays in floats.
pub fn all() -> Vec<Rule<'static>> {
    common().chain(stored::rounding()).collect()
}

/// The same without those that make more ops, for a model that a converter has written already.
pub fn all_but_growing() -> Vec<Rule<'static>> {
    let growing = ["unroll_loop", "expand_cube", "simplify_gather_nd"];
    all().into_iter().filter(|rule| !growing.contains(&rule.name)).collect()
}

/// Every rule, for a model that will be quantized.
pub fn all_for_quantizing() -> Vec<Rule<'static>> {
    common().chain(control::unrolling()).chain(stored::keeping_grids()).collect()
}

/// What only a model that stays in floats gains from.
pub fn for_floats() -> Vec<Rule<'static>> {
    weights::for_floats()
}

/// `rules` for a device that is short of memory. The loops that `stay` are not unrolled.
pub fn for_memory(rules: Vec<Rule<'static>>, stay: fn(&Op) -> bool) -> Vec<Rule<'static>> {
    let unrolls = |rule: &Rule| ["unroll_loop", "unroll_heavy_loop"].contains(&rule.name);
    let rules =
        rules.into_iter().map(|rule| if unrolls(&rule) { rule.sparing(stay) } else { rule });
    rules.chain(recurrent::rules()).chain(weights::for_memory()).collect()
}

/// Forms with fewer or simpler operators. They undo some of the other rules, and so run apart.
pub fn compacting(stays_in_floats: bool) -> Vec<Rule<'static>> {
    let for_floats = compact::for_floats().into_iter().filter(|_| stays_in_floats);
    compact::rules().into_iter().chain(for_floats).chain(reshapes()).collect()
}

/// Forms that lose less than others when they run on integers.
pub fn for_integers() -> Vec<Rule<'static>> {
    weights::for_integers()
}

/// Forms that have integer kernels, for a device that has no others.
pub fn without_floats() -> Vec<Rule<'static>> {
    quantized::without_floats()
}

/// What every file of rules imports.
mod prelude {
    pub use litesmith_ir::ops::*;
    pub use litesmith_ir::rewrite::{
        Match, Miss, Rewrite, Rewriter, Rule, first_match, guard, pattern,
    };
    pub use litesmith_ir::{DType, Dim, Value, Values, rules};
}
