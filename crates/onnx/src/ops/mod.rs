//! ONNX's operators as ours. Each file has a table from operator names to translations.

mod arithmetic;
mod attention;
mod boxes;
mod calls;
mod classical;
mod constants;
mod convolution;
mod elementwise;
mod flow;
mod indexing;
mod layout;
mod linear_attention;
mod matrices;
mod microsoft;
mod normalization;
mod packing;
mod padding;
mod pooling;
mod quantized;
mod recurrent;
mod reductions;
mod resizing;
mod sampling;
mod searching;
mod sequences;
mod signals;
mod transformers;
mod trees;
mod windows;

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use self::prelude::*;
pub use self::quantized::Levels;
use crate::proto::plain_domain;

type Translation = fn(&mut Node) -> Result<Items>;
/// Operator names with spaces between them, and their translation.
type Table = &'static [(&'static str, Translation)];

/// Each domain's name, the versions whose operators we know, and its tables.
const DOMAINS: &[(&str, RangeInclusive<i64>, &[Table])] = &[
    (
        "",
        1..=29,
        &[
            arithmetic::OPS,
            attention::OPS,
            boxes::OPS,
            classical::STANDARD_OPS,
            constants::OPS,
            convolution::OPS,
            elementwise::OPS,
            flow::OPS,
            indexing::OPS,
            layout::OPS,
            linear_attention::OPS,
            matrices::OPS,
            normalization::OPS,
            packing::OPS,
            padding::OPS,
            pooling::OPS,
            quantized::OPS,
            recurrent::OPS,
            reductions::OPS,
            resizing::OPS,
            sampling::OPS,
            searching::OPS,
            sequences::OPS,
            signals::OPS,
        ],
    ),
    ("ai.onnx.ml", 1..=5, &[classical::OPS, trees::OPS]),
    ("ai.onnx.preview", 1..=1, &[attention::PREVIEW_OPS]),
    ("com.microsoft", 1..=1, &[microsoft::OPS, transformers::OPS]),
];

/// These meant something else in earlier sets, and those meanings are not read.
const CHANGED_BY_7: &str = "Add Sub Mul Div Pow And Or Xor Equal Greater Less PRelu Selu Gemm Cast \
    Dropout BatchNormalization Upsample GRU LSTM RNN Tile Reshape Concat Pad Split LpPool GlobalLpPool";

/// By domain and name.
static TRANSLATIONS: LazyLock<FxHashMap<[&str; 2], Translation>> = LazyLock::new(|| {
    let mut translations = FxHashMap::default();
    for (domain, _, tables) in DOMAINS {
        for &(names, translation) in tables.iter().copied().flatten() {
            translations.extend(names.split(' ').map(|name| ([*domain, name], translation)));
        }
    }
    translations
});

/// Each domain, with the sorted names of its operators that can be converted.
pub fn supported_ops() -> Vec<(&'static str, Vec<&'static str>)> {
    let names = |domain: &str| {
        let own = TRANSLATIONS.keys().filter(|key| key[0] == domain);
        let mut names: Vec<_> = own.map(|key| key[1]).collect();
        names.sort_unstable();
        names
    };
    DOMAINS.iter().map(|(domain, ..)| (*domain, names(domain))).collect()
}

pub fn convert(n: &mut Node) -> Result<Items> {
    let (domain, op) = (plain_domain(&n.def.domain), n.op_name());
    let full_name = calls::full_name(n);
    if n.importer.definitions.get(&full_name).is_some() {
        return calls::defined(n, &full_name);
    }
    if let Some(function) = n.importer.function(n.def) {
        return calls::inline(n, function);
    }
    let Some(&translation) = TRANSLATIONS.get(&[domain, op]) else { return calls::custom(n) };
    let (_, versions, _) = DOMAINS.iter().find(|row| row.0 == domain).expect("it has operators");
    let has_changed =
        domain.is_empty() && n.version < 7 && CHANGED_BY_7.split(' ').any(|name| name == op);
    if has_changed || !versions.contains(&n.version) {
        let (first, last) = (if domain.is_empty() { 7 } else { *versions.start() }, versions.end());
        let set = format!("{domain} operator set {}", n.version);
        return Err(error!("{} is not among {first} to {last}", set.trim_start())
            .help("export for another set, or use `onnx.version_converter`"));
    }
    if n.inputs.iter().chain(n.captured.iter().map(|(_, item)| item)).any(Item::has_failed) {
        flow::look_for_obstacles(n)?;
        return Ok(Items::from_elem(Item::Failed, n.def.outputs.len()));
    }
    let results = quantized::keeping_levels(n, translation);
    match n.mistyped.get() {
        Some(name) => Err(error!("its attribute `{name}` has the wrong type")),
        None => results,
    }
    .map_err(|error| error.context(op))
}

/// What every file of translations imports.
mod prelude {
    pub use litesmith_ir::ops::*;
    pub use litesmith_ir::{
        Builder, Constant, DType, Dim, Formula, Result, Tensor, Type, Value, Values, bail, ensure,
        error,
    };

    pub(super) use super::Table;
    pub use crate::elements::Element;
    pub use crate::items::{Item, Items};
    pub use crate::node::{MOST_COUNT, Node, count, many, missing, not_constant, one};
}
