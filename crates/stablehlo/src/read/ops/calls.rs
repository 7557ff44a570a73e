//! Calls of functions and of the runtime, and the ops that do nothing on one device.

use super::prelude::*;
use super::{reductions, translation};
use crate::mlir::Operation;
use crate::read::node::HOLDERS;

pub const OPS: Table = &[
    ("call", |n| inline(n, "callee")),
    ("composite", composite),
    ("custom_call", custom_call),
    (
        "optimization_barrier sdy.sharding_constraint sdy.reshard unrealized_conversion_cast tensor.cast",
        pass_on,
    ),
    ("rng", random),
];

/// Calls that place, shard or lay out their operands.
const HINTS: &[&str] =
    &["Sharding", "LayoutConstraint", "annotate_device_placement", "xla.sdy.FuncResultSharding"];

pub fn pass_on(n: &mut Node) -> Result<Items> {
    Ok(n.inputs.iter().cloned().collect())
}

fn inline(n: &mut Node, attribute: &str) -> Result<Items> {
    let function = n.importer.function(n.text(attribute)?)?;
    let inner = n.op.label().map_or(n.importer.scope.clone(), |_| n.importer.name_of(n.op) + "/");
    let outer = std::mem::replace(&mut n.importer.scope, inner);
    let results = n.importer.call(function, &n.inputs);
    n.importer.scope = outer;
    results
}

/// CHLO's ops travel as composites, and we have better forms than their decompositions.
fn composite(n: &mut Node) -> Result<Items> {
    let is_real = n.inputs.iter().all(|item| matches!(item, Item::Tensor(_) | Item::Spread(_)));
    let is_plain = n.element_at(0).and_then(Element::computed) != Ok(DType::F64);
    match Some(n.text("name")?)
        .filter(|name| name.starts_with("chlo.") && is_real && is_plain)
        .and_then(translation)
    {
        Some(translation) => translation(n),
        None => inline(n, "decomposition"),
    }
}

/// Checks and debugging prints only tell someone about the run, and so can be dropped.
fn only_reports(target: &str) -> bool {
    target.starts_with("check.") || target.starts_with("xla_") && target.ends_with("_callback")
}

pub fn has_effects(op: &Operation) -> bool {
    let target = op.attributes.text("call_target_name").unwrap_or_default();
    op.attributes.get("has_side_effect").and_then(Attribute::integer) == Some(1)
        && !only_reports(target)
        && !HINTS.contains(&target)
}

fn custom_call(n: &mut Node) -> Result<Items> {
    let (target, types) = (n.text("call_target_name")?, &n.importer.program.types);
    let gives_nothing = n.op.results.iter().all(|&id| types[id] == crate::mlir::Type::Token);
    let translation: super::Translation = match target {
        _ if n.importer.definitions.get(target).is_some() => defined,
        _ if HINTS.contains(&target) => pass_on,
        _ if only_reports(target) && gives_nothing => {
            |n| Ok(Items::from_elem(Item::Token, n.op.results.len()))
        }
        "shape_assertion" => assert_shape,
        "stablehlo.dynamic_reduce_window" => reductions::dynamic_reduce_window,
        "stablehlo.dynamic_top_k" => {
            |n| n.sizes_at(1).and_then(|count| reductions::top_k(n, count))
        }
        // Before composites, CHLO's ops travelled under these names.
        _ => match target
            .strip_prefix("mhlo.")
            .and_then(|name| translation(&format!("chlo.{}", name.replace("topk", "top_k"))))
        {
            Some(translation) => translation,
            None => {
                return Err(error!(
                    "`{target}` runs code of its own, which the program does not hold"
                )
                .help("describe it with `--define`, or compute it with other ops, or outside the model"));
            }
        },
    };
    match n.inputs.iter().any(|item| matches!(item, Item::Failed)) {
        true => Ok(Items::from_elem(Item::Failed, n.op.results.len())),
        false => translation(n),
    }
}

fn defined(n: &mut Node) -> Result<Items> {
    let mut attributes = Settings::default();
    for (key, attribute) in &n.op.attributes.0 {
        let is_holder = HOLDERS.contains(&&**key);
        match attribute {
            Attribute::Dictionary(entries) if is_holder => {
                let named = entries.0.iter().map(|(name, item)| (name.to_string(), item.setting()));
                attributes.0.extend(named);
            }
            // These may change what it computes, so the definition has to know of them.
            _ if is_holder && attribute.text().is_some_and(|text| !text.is_empty())
                || &**key == "called_computations" && !attribute.items().is_empty() =>
            {
                attributes.0.push((key.to_string(), attribute.setting()));
            }
            _ => (),
        }
    }
    let (name, operands) = (n.text("call_target_name")?, n.operands_from(0)?);
    let (definitions, count) = (n.importer.definitions, n.op.results.len());
    let results = definitions.expand(n, name, (&operands, &attributes), Some(count))?;
    results.into_iter().map(|result| Item::new(n, result)).collect()
}

/// What JAX assumed of open sizes can be checked once they are fixed.
fn assert_shape(n: &mut Node) -> Result<Items> {
    let operands = n.operands_from(0)?;
    if operands.first().is_some_and(|&holds| n.splat(holds) == Some(0.0)) {
        let mut message = n.text("error_message").unwrap_or_default().to_owned();
        for (place, &size) in operands[1..].iter().enumerate() {
            message = message.replace(
                &format!("{{{place}}}"),
                &n.splat(size).map_or("?".into(), |size| size.to_string()),
            );
        }
        return Err(error!("the program does not take inputs of these shapes").note(message));
    }
    many([])
}

/// Uniform between the first two operands, or normal with that mean and deviation.
fn random(n: &mut Node) -> Result<Items> {
    let ([first, second], shape) = (n.operands()?, n.sizes_at(2)?);
    ensure!(n.dtype(first) == DType::F32, "it is only supported for floats");
    let (kind, scale) = match n.text("rng_distribution")? {
        "UNIFORM" => (RandomKind::Uniform, second - first),
        _ => (RandomKind::Normal, second.into()),
    };
    let numbers = n.op(Random { kind, shape, seed: [0, 0] })?;
    n.give_formula(numbers * scale + first)
}
