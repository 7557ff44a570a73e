//! What `inspect` and `compare` print, as text and as JSON.

use litesmith::ir::{Dim, Type};
use litesmith::words::{
    DecimalBytes, HumanCount, counted, placement_lines, plural, shown, type_text,
};
use litesmith::{Comparison, Deviation, Inspection, Layer};
use serde_json::{Value, json};

use crate::{metadata, placement};

pub fn inspection(model: &Inspection, every_op: bool) -> String {
    let mut lines = vec![format!("{}, {}", model.format, DecimalBytes(model.bytes))];
    let edge = |kind: &str, (name, ty): &(String, Type)| {
        format!("  {kind:8} {}: {}", shown(name), type_text(ty))
    };
    for signature in &model.signatures {
        lines.push(format!("signature {}", shown(&signature.name)));
        lines.extend(signature.inputs.iter().map(|input| edge("input", input)));
        lines.extend(signature.outputs.iter().map(|output| edge("output", output)));
        lines.push(format!("  work     {} multiply-adds", HumanCount(signature.multiply_adds)));
    }
    lines.extend(
        model.variables.iter().map(|(name, ty)| format!("variable   {}: {ty}", shown(name))),
    );
    let described = model.metadata.iter().flat_map(|found| match found {
        Ok(found) => metadata::lines(found),
        Err(cause) => vec![format!("cannot be read: {}", cause.message())],
    });
    lines.extend(described.map(|line| format!("metadata   {line}")));
    lines.push(format!("weights    {}", counted(model.weights.clone())));
    lines.push(format!("ops        {}", counted(model.ops.clone())));
    let target = &model.target;
    lines.push(match &model.fitted {
        Ok(ops) => format!("{target:10} runs all of it once it is converted, as {ops} ops"),
        Err(obstacles) => format!("{target:10} {obstacles}"),
    });
    lines.extend(
        placement_lines(&model.placement).iter().map(|(key, text)| format!("{key:10} {text}")),
    );
    lines.extend(
        model.oldest_runtime.iter().map(|release| format!("runtime    {release} or newer")),
    );
    lines.extend(model.placement.ops.iter().filter(|_| every_op).map(placement::op_line));
    lines.join("\n")
}

fn edges_json(edges: &[(String, Type)]) -> Value {
    let edge = |(name, ty): &(String, Type)| {
        let grid = ty.quantization.as_ref().map(|grid| json!({"scales": grid.scales, "zero_points": grid.zero_points, "axis": grid.axis}));
        let shape: Vec<Option<i64>> = ty.shape.iter().map(Dim::fixed).collect();
        json!({"name": name, "type": ty.dtype.name(), "shape": shape, "quantization": grid})
    };
    edges.iter().map(edge).collect()
}

pub fn inspection_json(model: &Inspection) -> Value {
    let signatures = model.signatures.iter().map(|signature| {
        json!({
            "name": signature.name,
            "inputs": edges_json(&signature.inputs),
            "outputs": edges_json(&signature.outputs),
            "multiply_adds": signature.multiply_adds,
        })
    });
    json!({
        "format": model.format,
        "bytes": model.bytes,
        "signatures": Value::from_iter(signatures),
        "variables": edges_json(&model.variables),
        "metadata": model.metadata.as_ref().map(|found| metadata::json(found.as_ref())),
        "weights": model.weights,
        "ops": model.ops,
        "target": {
            "name": model.target,
            "fits": model.fitted.is_ok(),
            "ops": model.fitted.as_ref().ok(),
            "obstacles": model.fitted.as_ref().err().map(ToString::to_string),
        },
        "placement": placement::json(&model.placement),
        "oldest_runtime": model.oldest_runtime,
    })
}

pub fn comparison(found: &Comparison, with_layers: bool) -> String {
    let mut lines =
        vec![format!("signature {}, {}", shown(&found.signature), plural(found.samples, "sample"))];
    let line = |kind, name, error| format!("  {kind:8} {}: {error}", shown(name));
    lines.extend(found.layers.iter().map(|layer| line("layer", &layer.name, layer.deviation)));
    lines.extend(found.outputs.iter().map(|(name, error)| line("output", name, *error)));
    lines.extend(with_layers.then(|| match found.parting() {
        Some(Layer { name, .. }) => format!(
            "  the models part at {}, the first layer under {} dB",
            shown(name),
            found.min_sqnr
        ),
        None if found.layers.is_empty() => {
            "  no layer has the same name and shape in both models".into()
        }
        None => format!("  no layer is under {} dB", found.min_sqnr),
    }));
    lines.join("\n")
}

/// JSON has no infinity, so the SQNR of equal values is null, as is the error of a stray NaN.
fn deviation_json(name: &str, error: &Deviation) -> Value {
    json!({
        "name": name,
        "equal": error.relative_noise() == 0.0,
        "same_shape": error.misshapen == 0,
        "sqnr_db": error.sqnr_db(),
        "largest_error": error.largest,
        "mean_error": error.mean_error(),
        "error_stddev": error.error_stddev(),
        "mean_squared_error": error.mean_squared_error(),
        "elements": error.elements,
        "differing": error.differing,
    })
}

pub(crate) fn deviations_json(rows: &[(String, Deviation)]) -> Value {
    rows.iter().map(|(name, error)| deviation_json(name, error)).collect()
}

fn layer_json(layer: &Layer) -> Value {
    let (mut json, (scale, zero_point)) =
        (deviation_json(&layer.name, &layer.deviation), layer.grid.unzip());
    json["op"] = layer.op.into();
    json["scale"] = scale.into();
    json["zero_point"] = zero_point.into();
    json["rescaled"] = layer.rescaled.into();
    json
}

pub fn comparison_json(found: &Comparison) -> Value {
    json!({
        "signature": found.signature,
        "samples": found.samples,
        "outputs": deviations_json(&found.outputs),
        "layers": Value::from_iter(found.layers.iter().map(layer_json)),
        "parts_at": found.parting().map(|layer| &layer.name),
    })
}
