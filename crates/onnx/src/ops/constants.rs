//! Tensors that are made from attributes and shapes, or at random.

use super::prelude::*;
use crate::tensors::strings;

pub const OPS: Table = &[
    ("Constant", |n| Ok([constant(n)?].into_iter().collect())),
    ("ConstantOfShape", filled),
    ("EyeLike", identity_matrix),
    ("Range", range),
    ("RandomNormal RandomNormalLike RandomUniform RandomUniformLike Bernoulli", random),
];

/// A vector from whichever of three attributes is there: of floats, integers or strings.
pub fn list(n: &mut Node, [floats, ints, texts]: [&str; 3]) -> Option<Value> {
    let constant = (n.floats(floats).map(|all| Constant::new(&[all.len()], all)))
        .or_else(|| n.ints(ints).map(|all| Constant::new(&[all.len()], all)))
        .or_else(|| n.texts(texts).map(|all| strings(&[all.len()], all)))?;
    Some(n.literal(constant))
}

fn constant(n: &mut Node) -> Result<Item> {
    if let Some(item) = n.tensor("value")?.or(n.sparse("sparse_value")?) {
        return Ok(item);
    }
    let scalar = (n.float("value_float").map(|number| Constant::new(&[], &[number as f32])))
        .or_else(|| n.int("value_int").map(|number| Constant::new(&[], &[number])))
        .or_else(|| n.bytes("value_string").map(|text| strings(&[], std::slice::from_ref(text))));
    let value = scalar.map(|scalar| n.literal(scalar));
    let value = value.or_else(|| list(n, ["value_floats", "value_ints", "value_strings"]));
    value.map(Item::Tensor).ok_or_else(|| missing("value"))
}

fn filled(n: &mut Node) -> Result<Items> {
    let fill = n.tensor("value")?.unwrap_or_else(|| Item::Tensor(n.scalar(DType::F32, 0.0)));
    let (fill, sizes) = (fill.tensor(n)?, n.sizes_at(0)?);
    let (input, shape) = (n.reshape(fill, &[])?, n.join_sizes(&sizes)?);
    n.give(BroadcastTo { input, shape })
}

fn range(n: &mut Node) -> Result<Items> {
    let bounds = [n.scalar_at(0)?, n.scalar_at(1)?, n.scalar_at(2)?];
    let dtype = n.dtype(bounds[0]);
    let wide = if dtype == DType::I16 { DType::I32 } else { dtype };
    let [start, limit, step] = bounds.map(|bound| n.build(bound.cast(wide)));
    let (start, limit, step) = (start?, limit?, step?);
    // LiteRT fails on a limit that lies behind the start.
    let limit = match n.splat(step) {
        Some(0.0..) if n.dim(limit).at_least(n.dim(start)) => limit.into(),
        Some(0.0..) => limit.at_least(start),
        _ => step.above(0.0).select(limit.at_least(start), limit.at_most(start)),
    };
    let limit = n.build(limit)?;
    let range = n.op(Range { start, limit, step })?;
    n.give_formula(range.cast(dtype))
}

fn identity_matrix(n: &mut Node) -> Result<Items> {
    let (x, offset) = (n.ranked(0, 2..=2)?, n.int("k").unwrap_or(0));
    let dtype = n.element("dtype").map_or(Ok(n.dtype(x)), Element::computed)?;
    let numbers = n.diagonal_numbers(x)?;
    n.give_formula(numbers.equals(offset as f64).cast(dtype))
}

/// LiteRT draws from the same distributions as any other runtime, but not the same numbers.
fn random(n: &mut Node) -> Result<Items> {
    let (like, name) = (n.optional(0)?, n.op_name());
    let shape = match (like, n.ints("shape")) {
        (Some(like), _) => n.shape_of(like)?,
        (None, sizes) => n.vector(sizes.ok_or_else(|| missing("shape"))?),
    };
    let own = like.map_or(DType::F32, |like| n.dtype(like));
    let dtype = n.element("dtype").map_or(Ok(own), Element::computed)?;
    let seed = n.float("seed").map_or([0, 0], |seed| [(seed as f32).to_bits().into(), 1]);
    let kind = if name.contains("Normal") { RandomKind::Normal } else { RandomKind::Uniform };
    let (draws, low) = (n.op(Random { kind, shape, seed })?, n.float_or("low", 0.0));
    let formula = match (kind, like) {
        (_, Some(chances)) if name == "Bernoulli" => draws.below(chances),
        (RandomKind::Normal, _) => draws * n.float_or("scale", 1.0) + n.float_or("mean", 0.0),
        (RandomKind::Uniform, _) => draws * (n.float_or("high", 1.0) - low) + low,
    };
    n.give_formula(formula.cast(dtype))
}
