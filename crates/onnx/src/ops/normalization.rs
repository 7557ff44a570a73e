//! Softmax, and the layers that standardize their input.

use super::prelude::*;
use super::windows::channels_last;

pub const OPS: Table = &[
    ("Softmax", |n| along_classes(n, |b, x, axis| b.normalize(NormalizeKind::Softmax, x, axis))),
    ("LogSoftmax", |n| {
        along_classes(n, |b, x, axis| b.normalize(NormalizeKind::LogSoftmax, x, axis))
    }),
    ("BatchNormalization", batch_norm),
    ("LayerNormalization", |n| layer_norm(n, StandardizeKind::Layer)),
    ("RMSNormalization SimplifiedLayerNormalization", |n| layer_norm(n, StandardizeKind::Rms)),
    ("InstanceNormalization", instance_norm),
    ("GroupNormalization", group_norm),
    ("MeanVarianceNormalization", mean_variance_norm),
    ("LpNormalization", unit_length),
    ("LRN", local_response),
];

/// Before operator set 13, the classes are all the axes from `axis` on.
pub fn along_classes(
    n: &mut Node,
    apply: impl FnOnce(&mut Builder, Value, usize) -> Result<Value>,
) -> Result<Items> {
    let x = n.input(0)?;
    let axis = n.axis(x, if n.version < 13 { 1 } else { -1 })?;
    if n.type_of(x).element_count().is(0) {
        return one(x);
    }
    let merged = if n.version < 13 { merged_from(n, x, axis)? } else { x };
    let result = apply(n, merged, axis)?;
    one(if merged == x { result } else { n.reshape_like(result, x)? })
}

fn merged_from(b: &mut Builder, x: Value, axis: usize) -> Result<Value> {
    b.merge_axes(x, &[vec![1; axis], vec![b.rank(x) - axis]].concat())
}

fn epsilon(n: &Node) -> f64 {
    n.float_or("epsilon", 1e-5)
}

/// Standardizes all the axes from `axis` on, as one.
pub fn standardized(
    b: &mut Builder,
    kind: StandardizeKind,
    x: Value,
    axis: usize,
    epsilon: f64,
) -> Result<Value> {
    let input = merged_from(b, x, axis)?;
    let result = b.op(Standardize { kind, input, epsilon: Real(epsilon as f32) })?;
    if input == x { Ok(result) } else { b.reshape_like(result, x) }
}

/// `x` times `scale`, plus `offset` if there is one.
pub fn affine(b: &mut Builder, x: Value, scale: Value, offset: Option<Value>) -> Result<Value> {
    b.build(offset.map_or(x * scale, |offset| x * scale + offset))
}

fn batch_norm(n: &mut Node) -> Result<Items> {
    let ([x, scale, offset, mean, variance], epsilon) = (n.inputs()?, epsilon(n));
    let trains =
        n.flag("training_mode") || n.def.outputs.iter().skip(1).any(|name| !name.is_empty());
    if trains {
        return Err(error!("it is in training mode").help("export the model for inference"));
    }
    let normalized = |n: &mut Node, x| n.batch_norm(x, [scale, offset, mean, variance], epsilon);
    // Old files may have statistics for every place, not only for every channel.
    let per_place = n.rank(x) < 2 || n.int("spatial") == Some(0);
    one(if per_place { normalized(n, x)? } else { channels_last(n, x, normalized)? })
}

fn layer_norm(n: &mut Node, kind: StandardizeKind) -> Result<Items> {
    let ([x, scale], offset) = (n.inputs()?, n.optional(2)?);
    let (axis, epsilon) = (n.axis(x, -1)?, epsilon(n));
    let normalized = standardized(n, kind, x, axis, epsilon)?;
    let mut results = vec![affine(n, normalized, scale, offset)?];
    if kind == StandardizeKind::Layer && (n.wants(1) || n.wants(2)) {
        let axes = Vec::from_iter(axis..n.rank(x));
        let [mean, variance] = n.moments(x, &axes)?;
        results.extend([mean, n.build((variance + epsilon).rsqrt())?]);
    }
    many(results)
}

fn instance_norm(n: &mut Node) -> Result<Items> {
    let (x, [_, scale, offset], epsilon) = (n.ranked(0, 2..)?, n.inputs()?, epsilon(n));
    one(channels_last(n, x, |n, x| {
        let places = Vec::from_iter(1..n.rank(x) - 1);
        let [mean, variance] = n.moments(x, &places)?;
        n.build((x - mean) * ((variance + epsilon).rsqrt() * scale) + offset)
    })?)
}

/// Before operator set 21, scales and offsets are for groups, not for channels.
fn group_norm(n: &mut Node) -> Result<Items> {
    let (x, [_, scale, offset], epsilon) = (n.ranked(0, 2..)?, n.inputs()?, epsilon(n));
    let (groups, channels) = (n.count("num_groups", None)?, n.fixed_size(x, 1)?);
    ensure!(channels > 0 && channels % groups == 0, "{channels} channels are not {groups} groups");
    one(channels_last(n, x, |n, x| {
        let runs = [1, n.rank(x) - 2, 1];
        let places = n.merge_axes(x, &runs)?;
        let grouped = n.split_axis(places, 2, channels / groups)?;
        let [mean, variance] = n.moments(grouped, &[1, 3])?;
        let [scale, offset] = [scale, offset].map(|each| n.reshape(each, &[groups as i64, -1]));
        let result =
            n.build((grouped - mean) * ((variance + epsilon).rsqrt() * scale?) + offset?)?;
        n.reshape_like(result, x)
    })?)
}

fn mean_variance_norm(n: &mut Node) -> Result<Items> {
    let x = n.input(0)?;
    let axes = match n.ints("axes").unwrap_or(&[0, 2, 3]) {
        [] => (0..n.rank(x)).collect(),
        axes => n.axes_of(n.rank(x), axes)?,
    };
    let [mean, variance] = n.moments(x, &axes)?;
    n.give_formula((x - mean) / (variance.sqrt() + n.float_or("epsilon", 1e-9)))
}

/// The norm over `axes`, or zero. Dividing by the largest element first keeps the powers finite.
pub fn norm(b: &mut Builder, x: Value, order: f64, axes: &[usize]) -> Result<Value> {
    let magnitudes = b.build(x.abs())?;
    let largest = b.reduce(ReduceKind::Max, magnitudes, axes, true)?;
    let unit =
        b.build(largest.above(0.0).and(largest.below(f64::INFINITY)).select(largest, 1.0))?;
    let powers = b.build((magnitudes / unit).pow(order))?;
    let sum = b.reduce(ReduceKind::Sum, powers, axes, true)?;
    b.build(sum.pow(order.recip()) * unit)
}

/// The IR's whole op would shrink vectors that are shorter than its epsilon, and ONNX has none.
fn unit_length(n: &mut Node) -> Result<Items> {
    let (x, order) = (n.input(0)?, n.count("p", Some(2))? as f64);
    let axis = n.axis(x, -1)?;
    let length = norm(n, x, order, &[axis])?;
    n.give_formula(x / length.equals(0.0).select(1.0, length))
}

fn local_response(n: &mut Node) -> Result<Items> {
    let (x, size) = (n.ranked(0, 2..)?, n.count("size", None)?);
    let alpha = n.float_or("alpha", 1e-4) / size as f64;
    let constants = [n.float_or("bias", 1.0), alpha, n.float_or("beta", 0.75)].map(|c| c as f32);
    one(channels_last(n, x, |n, x| n.normalize_within(x, [(size - 1) / 2, size / 2], constants))?)
}
