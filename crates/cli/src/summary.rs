//! The few lines that end a conversion.

use std::path::Path;

use litesmith::ir::{Origin, Type};
use litesmith::words::{DecimalBytes, placement_lines, plural, shown, tallied};
use litesmith::{Assessment, InputRange, MicroNeeds, Run, Summary};

use serde_json::{Value, json};

use crate::describe::{comparison_json, deviations_json};
use crate::{metadata, placement};

pub fn describe(summary: &Summary) -> String {
    let mut lines = vec![
        format!(
            "  size     {} -> {}",
            DecimalBytes(summary.bytes_before),
            DecimalBytes(summary.bytes_after)
        ),
        format!("  ops      {} -> {}", summary.ops_before, summary.ops_after),
    ];
    lines.extend(
        summary.oldest_runtime.iter().map(|release| format!("  runtime  {release} or newer")),
    );
    lines.extend(summary.micro.iter().map(describe_arena));
    let placed = summary.placement.iter().flat_map(placement_lines);
    lines.extend(placed.map(|(key, text)| format!("  {key:8} {text}")));
    for InputRange { input, samples, min, max } in &summary.calibration {
        lines.push(format!(
            "  input    {}: {min:?} to {max:?} in {}",
            shown(input),
            plural(*samples, "sample")
        ));
    }
    if !summary.float_ops.is_empty() {
        lines.push(format!("  float    {}", tallied(summary.float_ops.iter().map(|(op, _)| op))));
    }
    if !summary.widened.is_empty() {
        lines.push(format!("  widened  {}", shown(&summary.widened.join(", "))));
    }
    for (signature, Assessment { samples, outputs }) in &summary.accuracy {
        let scope =
            if summary.accuracy.len() > 1 { format!("{signature}/") } else { String::new() };
        lines.extend(outputs.iter().map(|(name, error)| {
            format!(
                "  output   {}: {error}, on {}",
                shown(&(scope.clone() + name)),
                plural(*samples, "sample")
            )
        }));
    }
    if !summary.turned.is_empty() {
        lines.push(format!("  layout   channels-last: {}", shown(&summary.turned.join(", "))));
    }
    let described = summary.metadata.iter().flat_map(metadata::lines);
    lines.extend(described.map(|line| format!("  metadata {line}")));
    for (output, error) in summary.verified.iter().flat_map(|each| &each.outputs) {
        lines.push(format!("  verified {}: {error}", shown(output)));
    }
    lines.join("\n")
}

pub fn json(summary: &Summary) -> Value {
    let input = |InputRange { input, samples, min, max }: &InputRange| json!({"name": input, "samples": samples, "min": min, "max": max});
    let accuracy = |(signature, Assessment { samples, outputs }): &(String, Assessment)| json!({"signature": signature, "samples": samples, "outputs": deviations_json(outputs)});
    let float_op = |(op, origin): &(&str, Origin)| json!({"op": op, "layer": origin.to_string()});
    json!({
        "bytes_before": summary.bytes_before,
        "bytes_after": summary.bytes_after,
        "ops_before": summary.ops_before,
        "ops_after": summary.ops_after,
        "oldest_runtime": summary.oldest_runtime,
        "arena_bytes": summary.micro.as_ref().map(|needs| needs.arena_bytes),
        "placement": summary.placement.as_ref().map(placement::json),
        "channels_last": summary.turned,
        "metadata": summary.metadata.as_ref().map(|written| metadata::json(Ok(written))),
        "inputs": Value::from_iter(summary.calibration.iter().map(input)),
        "accuracy": Value::from_iter(summary.accuracy.iter().map(accuracy)),
        "verified": Value::from_iter(summary.verified.iter().map(comparison_json)),
        "widened": summary.widened,
        "float_ops": Value::from_iter(summary.float_ops.iter().map(float_op)),
    })
}

fn describe_arena(needs: &MicroNeeds) -> String {
    let mut line = format!("  arena    {} bytes", needs.arena_bytes);
    if needs.used_bytes < needs.arena_bytes {
        line += &format!(" to start, then {} in use", needs.used_bytes);
    }
    if !needs.is_complete {
        line += ", plus what custom operators allocate";
    }
    line
}

pub fn describe_run(run: &Run, output: &Path) -> String {
    let mut lines = vec![format!("wrote {}", output.display())];
    for (name, tensor) in &run.outputs {
        lines.push(format!(
            "  output   {}: {}",
            shown(name),
            Type::fixed(tensor.dtype(), tensor.shape())
        ));
    }
    lines.push(format!("  calls    {}, at best {:.3} ms", run.calls, run.time.as_secs_f64() * 1e3));
    lines.join("\n")
}
