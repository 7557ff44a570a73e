//! Normalisation by stored statistics, and by those of the input.

use super::prelude::*;

pub const LAYERS: Table = &[
    (
        "BatchNormalization SyncBatchNormalization",
        "mask axis epsilon center scale momentum synchronized fused renorm renorm_clipping renorm_momentum",
        batch,
    ),
    ("LayerNormalization", "axis epsilon center scale rms_scaling", layer),
    ("GroupNormalization", "mask groups axis epsilon center scale", group),
    ("RMSNormalization", "axis epsilon", root_mean_square),
    ("UnitNormalization", "axis", |c| {
        let x = c.floats()?;
        let (axes, least_norm) = (c.axes_or(x, [-1])?, if c.is_keras2() { 1e-6 } else { 1e-12 });
        let y = to_unit_length(c, x, &axes, least_norm)?;
        c.give_masked(y)
    }),
    ("Normalization", "axis mean variance invert", standardize),
    ("Rescaling", "scale offset", |c| {
        let [x, scale, offset] =
            ["inputs", "scale", "offset"].map(|name| c.operand_as(name, DType::F32));
        preprocessed(c, x? * scale? + offset?)
    }),
];

/// Preprocessing passes masks on only in Keras 3.
fn preprocessed(c: &mut Call, y: Formula) -> Result<Argument> {
    if c.is_keras2() { c.give(y) } else { c.give_masked(y) }
}

pub fn to_unit_length(c: &mut Call, x: Value, axes: &[usize], least_norm: f64) -> Result<Value> {
    let squares = c.build(x.square())?;
    let sum = c.reduce(ReduceKind::Sum, squares, axes, true)?;
    c.build(x * sum.at_least(least_norm * least_norm).rsqrt())
}

/// Reshapes values that vary along some axes of `x`, so that they broadcast against it.
fn spread(c: &mut Call, values: Value, x: Value, axes: &[usize]) -> Result<Value> {
    let size = |axis| {
        if axes.contains(&axis) { c.fixed_size(x, axis).map(|size| size as i64) } else { Ok(1) }
    };
    let shape = (axes.first().copied().unwrap_or(c.rank(x))..c.rank(x))
        .map(size)
        .collect::<Result<Vec<_>>>()?;
    c.reshape(values, &shape)
}

/// A weight that varies along `axes`, or `absent` if the layer does without it.
fn weight_along(c: &mut Call, name: &str, x: Value, axes: &[usize], absent: f64) -> Result<Value> {
    let Some(values) = c.stored(name) else { return Ok(c.scalar(DType::F32, absent)) };
    let values = c.literal(values);
    spread(c, values, x, axes)
}

fn scale_and_shift(c: &mut Call, x: Value, axes: &[usize]) -> Result<Value> {
    let (gamma, beta) =
        (weight_along(c, "gamma", x, axes, 1.0)?, weight_along(c, "beta", x, axes, 0.0)?);
    c.build(x * gamma + beta)
}

fn batch(c: &mut Call) -> Result<Argument> {
    let (x, epsilon) = (c.floats()?, c.number_or("epsilon", 1e-3)?);
    let normalize = |c: &mut Call, x, axes: &[usize]| {
        let weights =
            [("gamma", 1.0), ("beta", 0.0), ("moving_mean", 0.0), ("moving_variance", 1.0)];
        let [gamma, beta, mean, variance] =
            weights.map(|(name, absent)| weight_along(c, name, x, axes, absent));
        c.batch_norm(x, [gamma?, beta?, mean?, variance?], epsilon)
    };
    let y = match c.axes_or(x, [-1])?[..] {
        // With the channels last it can fold into a convolution.
        [axis] => c.axis_last(x, axis, |c, x| normalize(c, x, &[c.rank(x) - 1]))?,
        ref axes => normalize(c, x, axes)?,
    };
    c.give_masked(y)
}

fn layer(c: &mut Call) -> Result<Argument> {
    let (x, epsilon) = (c.floats()?, c.number_or("epsilon", 1e-3)?);
    let axes = c.axes_or(x, [-1])?;
    let [mean, variance] = c.moments(x, &axes)?;
    let centred = if c.flag("rms_scaling")? { x.into() } else { x - mean };
    let y = c.build(centred * (variance + epsilon).rsqrt())?;
    let y = scale_and_shift(c, y, &axes)?;
    c.give_masked(y)
}

fn group(c: &mut Call) -> Result<Argument> {
    ensure!(
        !c.is_keras2() || c.mask()?.is_none(),
        "`GroupNormalization` with a mask is not supported"
    );
    let (x, epsilon) = (c.floats()?, c.number_or("epsilon", 1e-3)?);
    let y = c.axis_last(x, c.axis_or(x, -1)?, |c, x| {
        let (channels, rank) = (c.channels(x)?, c.rank(x));
        let groups = if c.integer_or("groups", 32)? == -1 { channels } else { c.size("groups")? };
        ensure!(
            rank >= 2 && channels > 0 && channels.is_multiple_of(groups),
            "{} cannot form {groups} groups",
            c.type_of(x)
        );
        let rows = c.merge_axes(x, &[1, rank - 2, 1])?;
        let grouped = c.split_axis(rows, 2, channels / groups)?;
        let [mean, variance] = c.moments(grouped, &[1, 3])?;
        let y = c.build((grouped - mean) * (variance + epsilon).rsqrt())?;
        let y = c.reshape_like(y, x)?;
        scale_and_shift(c, y, &[rank - 1])
    })?;
    c.give_masked(y)
}

fn root_mean_square(c: &mut Call) -> Result<Argument> {
    let (x, epsilon, scale) = (c.floats()?, c.number_or("epsilon", 1e-6)?, c.any_weight("scale")?);
    let (axes, squares) = (c.axes_or(x, [-1])?, c.build(x.square())?);
    let mean = c.reduce(ReduceKind::Mean, squares, &axes, true)?;
    c.give(x * (mean + epsilon).rsqrt() * scale)
}

fn standardize(c: &mut Call) -> Result<Argument> {
    let x = c.floats()?;
    let axes = c.axes_or(x, [])?;
    let [mean, variance] = ["mean", "variance"].map(|name| {
        if c.stored(name).is_some() {
            return weight_along(c, name, x, &axes, 0.0);
        }
        let sizes = axes.iter().map(|&axis| c.size_of(x, axis)).collect::<Result<Vec<_>>>()?;
        let (input, shape) = (c.operand_as(name, DType::F32)?, c.join_sizes(&sizes)?);
        let ones = c.scalar(DType::F32, 1.0);
        let ones = c.op(BroadcastTo { input: ones, shape })?;
        let values = c.build(input * ones)?;
        spread(c, values, x, &axes)
    });
    let (mean, deviation) = (mean?, variance?.sqrt().at_least(1e-7));
    let y = if c.flag("invert")? { x * deviation + mean } else { (x - mean) / deviation };
    preprocessed(c, y)
}
