//! Activations, as layers and as options of other layers.

use super::prelude::*;
use crate::json::Json;
use crate::topology::Arguments;

pub const LAYERS: Table = &[
    ("Activation", "activation", |c| {
        let x = c.floats()?;
        activated(c, x)
    }),
    ("ReLU", "max_value negative_slope threshold", |c| {
        let x = c.floats()?;
        let y = general_relu(c, x)?;
        c.give_masked(y)
    }),
    ("LeakyReLU", "negative_slope|alpha", |c| {
        let (x, slope) = (c.floats()?, c.number_or("negative_slope", 0.3)?);
        let y = leaky_relu(c, x, slope)?;
        c.give_masked(y)
    }),
    ("ELU", "alpha", |c| {
        let y = elu(c.floats()?, c.number_or("alpha", 1.0)?);
        c.give_masked(y)
    }),
    ("ThresholdedReLU", "theta", |c| {
        let x = c.floats()?;
        c.give_masked(x.above(c.number_or("theta", 1.0)?).select(x, 0.0))
    }),
    ("PReLU", "shared_axes", |c| {
        let y = c.floats()?.binary(BinaryKind::Prelu, c.any_weight("alpha")?);
        c.give_masked(y)
    }),
    ("Softmax", "mask axis robust_masking", softmax_layer),
];

type Function = fn(&mut Call, Value) -> Result<Value>;

const FUNCTIONS: &[(&str, Function)] = &[
    ("linear", |_, x| Ok(x)),
    ("relu", |c, x| c.build(x.relu())),
    ("relu6", |c, x| c.build(x.relu6())),
    ("leaky_relu", |c, x| leaky_relu(c, x, 0.2)),
    ("elu celu", |c, x| c.build(elu(x, 1.0))),
    ("selu", |c, x| c.selu(x)),
    ("gelu", |c, x| c.build(x.unary(UnaryKind::Gelu))),
    ("sigmoid", |c, x| c.build(x.logistic())),
    ("tanh", |c, x| c.build(x.tanh())),
    ("exponential exp", |c, x| c.build(x.exp())),
    ("softplus", |c, x| c.build(x.unary(UnaryKind::Softplus))),
    ("softsign", |c, x| c.build(x / (x.abs() + 1.0))),
    ("silu swish", |c, x| c.build(x * x.logistic())),
    ("mish", |c, x| c.build(x * x.unary(UnaryKind::Softplus).tanh())),
    ("log_sigmoid", |c, x| c.build(-(-x).unary(UnaryKind::Softplus))),
    ("hard_silu hard_swish", |c, x| c.build(x.unary(UnaryKind::HardSwish))),
    ("hard_sigmoid", |c, x| {
        // Keras 2 has a slope of a fifth, and Keras 3 of a sixth.
        let steeper = if c.is_keras2() { x * 1.2 } else { x.into() };
        c.build((steeper + 3.0).relu6() * (1.0 / 6.0))
    }),
    ("hard_tanh", |c, x| c.build(x.unary(UnaryKind::ReluN1To1))),
    ("hard_shrink", |c, x| c.build(x.abs().above(0.5).select(x, 0.0))),
    ("soft_shrink", |c, x| c.build(x - x.at_least(-0.5).at_most(0.5))),
    ("tanh_shrink", |c, x| c.build(x - x.tanh())),
    ("squareplus", |c, x| c.build((x + (x.square() + 4.0).sqrt()) * 0.5)),
    ("sparse_plus", |c, x| {
        c.build((x.unary(UnaryKind::ReluN1To1) + 1.0).square() * 0.25 + (x - 1.0).relu())
    }),
    ("sparse_sigmoid", |c, x| c.build((x.unary(UnaryKind::ReluN1To1) + 1.0) * 0.5)),
    ("softmax softmax_v2", |c, input| c.op(Normalize { kind: NormalizeKind::Softmax, input })),
    ("log_softmax log_softmax_v2", |c, input| {
        c.op(Normalize { kind: NormalizeKind::LogSoftmax, input })
    }),
    ("glu", |c, x| {
        let [values, gates] = parts(c, x)?;
        c.build(values * gates.logistic())
    }),
    ("sparsemax", sparsemax),
];

pub fn by_name(name: &str) -> Result<Function> {
    let found = FUNCTIONS.iter().find(|(names, _)| names.split(' ').any(|own| own == name));
    found.map(|row| row.1).ok_or_else(|| {
        error!("the activation `{name}` is custom, or not supported").help(EXPORT_HELP)
    })
}

/// The function that the value of an option such as `activation` names.
pub fn named(option: &Json) -> Result<Function> {
    let Some(name) = option["config"].as_str() else {
        return by_name(option.as_str().unwrap_or("linear"));
    };
    // A user's own function may have the name of a well-known one.
    match option["module"].as_str().and_then(|module| module.split('.').next()) {
        Some("keras" | "tf_keras" | "tensorflow") => by_name(name),
        _ => Err(error!("the custom activation `{name}` is Python code, which is never run")
            .help(EXPORT_HELP)),
    }
}

/// Applies the function, or the layer, that `option` gives.
pub fn apply(c: &mut Call, option: &'static str, x: Value) -> Result<Value> {
    match c.layer.child(option) {
        Ok(layer) => Ok(c.importer.call(layer, Arguments::of(x.into()))?.flow()?.value),
        Err(_) => {
            ensure!(!c.layer.config[option]["config"].is_object(), "`{option}` is not supported");
            named(&c.layer.config[option])?(c, x)
        }
    }
}

pub fn activate(c: &mut Call, x: Value) -> Result<Value> {
    apply(c, "activation", x)
}

/// The result of a layer that ends in its activation, and passes its mask on.
pub fn activated(c: &mut Call, x: Value) -> Result<Argument> {
    let y = activate(c, x)?;
    c.give_masked(y)
}

/// Cuts the last axis into equal parts.
pub fn parts<const N: usize>(c: &mut Call, x: Value) -> Result<[Value; N]> {
    let (channels, mut parts) = (c.channels(x)?, [x; N]);
    ensure!(channels.is_multiple_of(N), "{} cannot be cut into {N} equal parts", c.type_of(x));
    let (axis, size) = (c.rank(x) - 1, (channels / N) as i64);
    for (index, part) in (0..).zip(&mut parts) {
        *part = c.slice_axis(x, axis, [index * size, (index + 1) * size, 1])?;
    }
    Ok(parts)
}

pub fn leaky_relu(c: &mut Call, input: Value, slope: f64) -> Result<Value> {
    c.op(LeakyRelu { input, alpha: Real(slope as f32) })
}

pub fn elu(x: Value, alpha: f64) -> Formula {
    if alpha == 1.0 {
        x.unary(UnaryKind::Elu)
    } else {
        x.relu() + x.at_most(0.0).unary(UnaryKind::Elu) * alpha
    }
}

pub fn general_relu(c: &mut Call, x: Value) -> Result<Formula> {
    let ceiling = c.number_or("max_value", f64::INFINITY)?;
    let (slope, threshold) = (c.number_or("negative_slope", 0.0)?, c.number_or("threshold", 0.0)?);
    let kept = if threshold == 0.0 { x.relu() } else { x.above(threshold).select(x, 0.0) };
    let upper = match (threshold, ceiling) {
        (0.0, 6.0) => x.relu6(),
        (_, f64::INFINITY) => kept,
        (0.0, _) => kept.at_most(ceiling),
        _ => kept.relu().at_most(ceiling),
    };
    Ok(match (slope, threshold, ceiling) {
        (0.0, ..) => upper,
        (_, 0.0, f64::INFINITY) => leaky_relu(c, x, slope)?.into(),
        _ => upper - (threshold - x).relu() * slope,
    })
}

/// The threshold is the largest of `(sum of the k largest - 1) / k`.
fn sparsemax(c: &mut Call, x: Value) -> Result<Value> {
    let axis = c.type_of(x).axis(-1)?;
    let count = c.size_of(x, axis)?;
    let sorted = c.op_with_results(TopK { input: x, count })?[0];
    let sums = c.op(Cumsum { input: sorted, axis, exclusive: false, reverse: false })?;
    let places = c.count_up_to(count)?;
    let candidates = c.build((sums - 1.0) / (places + 1.0).cast(DType::F32))?;
    let threshold = c.reduce(ReduceKind::Max, candidates, &[axis], true)?;
    c.build((x - threshold).relu())
}

/// What a softmax does with masked scores. The ways differ where a whole row is masked.
#[derive(Clone, Copy, PartialEq)]
pub enum Masking {
    Lower,
    Replace,
    /// Replaces the scores, and gives them zero weight in any case.
    Erase,
}

/// A softmax over all of `axes` together.
pub fn softmax(
    c: &mut Call,
    x: Value,
    axes: &[usize],
    mask: Option<Value>,
    masking: Masking,
) -> Result<Value> {
    const NEGLIGIBLE: f64 = -1e9;
    let x = match (mask, masking) {
        (None, _) => x,
        (Some(mask), Masking::Lower) => c.build(x + (1.0 - mask.cast(DType::F32)) * NEGLIGIBLE)?,
        // Arithmetic on the small mask is quicker on devices than a selection among all scores.
        (Some(mask), _) => {
            c.build(x * mask.cast(DType::F32) + (1.0 - mask.cast(DType::F32)) * NEGLIGIBLE)?
        }
    };
    let weights = if let [axis] = *axes {
        c.normalize(NormalizeKind::Softmax, x, axis)?
    } else {
        let largest = c.reduce(ReduceKind::Max, x, axes, true)?;
        let powers = c.build((x - largest).exp())?;
        let total = c.reduce(ReduceKind::Sum, powers, axes, true)?;
        c.build(powers / total)?
    };
    mask.filter(|_| masking == Masking::Erase)
        .map_or(Ok(weights), |mask| c.build(weights * mask.cast(DType::F32)))
}

fn softmax_layer(c: &mut Call) -> Result<Argument> {
    let masking = match (c.is_keras2(), c.flag("robust_masking")?) {
        (true, false) => Masking::Lower,
        (true, true) => Masking::Replace,
        (false, _) => Masking::Erase,
    };
    let (x, given) = (c.floats()?, c.get("mask")?);
    let mask =
        if given.is_none() { c.flow()?.mask.get() } else { Some(c.tensor_as(&given, DType::F32)?) };
    let mask = match mask {
        Some(mask) if masking != Masking::Lower => Some(c.build(mask.cast(DType::F32).above(0.5))?),
        mask => mask,
    };
    let axes = c.axes_or(x, [-1])?;
    let y = softmax(c, x, &axes, mask, masking)?;
    c.give_masked(y)
}
