//! TensorFlow's ops as ours. Each file has a table from op names to translations.

mod boxes;
mod colours;
mod complex;
mod custom;
mod devices;
mod elementwise;
mod flow;
mod images;
mod indexing;
mod layout;
mod lists;
mod matrices;
mod network;
mod plumbing;
mod random;
mod reductions;
mod scatters;
mod state;
mod xla;

use std::sync::LazyLock;

use litesmith_ir::{Origin, Result, error};
use rustc_hash::FxHashMap;
use smallvec::smallvec;

pub use self::custom::DETECTION;
pub use self::devices::Collective;
use crate::definitions::Definitions;
use crate::items::{Item, Items};
use crate::node::Node;
use crate::proto::{NodeDef, damaged};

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
        boxes::OPS,
        colours::OPS,
        complex::OPS,
        flow::OPS,
        images::OPS,
        lists::OPS,
        matrices::OPS,
        random::OPS,
        scatters::OPS,
        state::OPS,
        xla::OPS,
        devices::OPS,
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
    if n.importer.library.definitions.user.get(op).is_some() {
        return custom::defined(n);
    }
    if n.importer.library.contains(op) {
        return plumbing::inline(n);
    }
    let Some(&translation) = TRANSLATIONS.get(op) else {
        return custom::convert(n, op, &n.def.attributes);
    };
    // A function is still walked, for the obstacles in it.
    if function_attributes(op).is_empty() && n.has_failed_input() {
        return Ok(smallvec![Item::Failed]);
    }
    let is_complex = n.inputs.iter().any(|item| matches!(item, Item::Complex(_)));
    if is_complex { complex::convert(n, translation) } else { translation(n) }
        .map_err(|error| error.context(op))
}

/// Ops that only tell someone about the run, and so can be dropped.
pub fn only_reports(op: &str) -> bool {
    matches!(op, "Assert" | "PrintV2" | "StringFormat" | "Timestamp") || op.contains("Summary")
}

pub fn writes_state(op: &str) -> bool {
    let families = [
        "Assign",
        "Resource",
        "Apply",
        "Scatter",
        "InitializeTable",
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
        "PartitionedCall" | "StatefulPartitionedCall" | "TPUPartitionedCall" => &["f"],
        "XlaLaunch" => &["function"],
        "If" | "StatelessIf" | "XlaIf" => &["then_branch", "else_branch"],
        "While" | "StatelessWhile" | "XlaWhile" => &["cond", "body"],
        "XlaReduce" | "XlaVariadicReduce" | "XlaVariadicReduceV2" => &["reducer"],
        "XlaReduceWindow" => &["computation"],
        "XlaScatter" => &["update_computation"],
        "XlaSelectAndScatter" => &["select", "scatter"],
        "XlaVariadicSort" => &["comparator"],
        "Case" | "StatelessCase" => &["branches"],
        _ => &[],
    }
}

/// The names of the outputs of the few ops that have several.
fn output_names(op: &str) -> &'static str {
    match op {
        "FusedBatchNorm" | "FusedBatchNormV2" | "FusedBatchNormV3" => {
            "y batch_mean batch_variance reserve_space_1 reserve_space_2 reserve_space_3"
        }
        "TopK" | "TopKV2" | "ApproxTopK" => "values indices",
        "Unique" | "UniqueV2" => "y idx",
        "UniqueWithCounts" | "UniqueWithCountsV2" => "y idx count",
        "NonMaxSuppressionV4" => "selected_indices valid_outputs",
        "NonMaxSuppressionV5" => "selected_indices selected_scores valid_outputs",
        "CombinedNonMaxSuppression" => "nmsed_boxes nmsed_scores nmsed_classes valid_detections",
        "TensorListPopBack" => "output_handle tensor",
        "TensorListConcat" | "TensorListConcatV2" => "tensor lengths",
        "TensorArrayConcatV3" => "value lengths",
        "TensorArrayV3" => "handle flow",
        "SoftmaxCrossEntropyWithLogits" | "SparseSoftmaxCrossEntropyWithLogits" => "loss backprop",
        "MaxPoolWithArgmax" => "output argmax",
        "BroadcastGradientArgs" => "r0 r1",
        "XlaBroadcastHelper" => "lhs_output rhs_output",
        "XlaKeyValueSort" => "sorted_keys sorted_values",
        "CollectiveAssignGroupV2" => "group_size group_key",
        "ListDiff" => "out idx",
        "Switch" | "RefSwitch" => "output_false output_true",
        "Merge" | "RefMerge" => "output value_index",
        _ => "",
    }
}

/// Functions refer to outputs by name.
pub fn output_position(node: &NodeDef, output: &str, definitions: &Definitions) -> Result<usize> {
    if let Some(defined) = definitions.user.get(&node.op).filter(|op| op.result_names.len() > 1) {
        let recorded = definitions.outputs(node)?.iter().position(|(name, _)| name == output);
        let named = defined.result_names.iter().position(|name| name == output);
        return recorded.or(named).ok_or_else(|| {
            let unnamed = error!("the model reads a result called `{output}`, and none is");
            defined
                .fault(defined.line, unnamed)
                .at(Origin::new(&node.name))
                .help(format!("name the results, as in `return %a as {output}, ...`"))
        });
    }
    Ok(match is_known(&node.op) {
        true => output_names(&node.op).split(' ').position(|name| name == output),
        false => definitions.outputs(node)?.iter().position(|(name, _)| name == output),
    }
    .unwrap_or(0))
}

/// How many outputs of a node are results that a user would want.
pub fn output_count(node: &NodeDef) -> Result<usize> {
    let attribute = |name| node.attribute(name).map(Option::unwrap_or_default).map_err(damaged);
    let listed =
        |name| attribute(name).map(|attribute| attribute.list.unwrap_or_default().dtypes.len());
    Ok(match node.op.as_str() {
        "Merge" | "FusedBatchNorm" | "FusedBatchNormV2" | "FusedBatchNormV3" => 1,
        "Split" | "SplitV" => usize::from(attribute("num_split")?.int as u16),
        "Unpack" => usize::from(attribute("num")?.int as u16),
        DETECTION => 4,
        op => output_names(op)
            .split(' ')
            .count()
            .max(listed("T")?)
            .max(listed("Tout")?)
            .max(listed("_output_types")?),
    })
}

/// What every file of translations imports.
mod prelude {
    pub use litesmith_ir::compose::Complex;
    pub use litesmith_ir::ops::*;
    pub use litesmith_ir::{
        Constant, DType, Diagnostic, Dim, Formula, Result, Tensor, Type, Value, bail, ensure, error,
    };

    pub(super) use super::Table;
    pub use crate::items::{Item, Items};
    pub use crate::node::{Node, complex, many, one};
}
