//! The few lines that end a conversion.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use indicatif::DecimalBytes;
use litesmith::{InputRange, Summary};

pub fn describe(summary: &Summary, output: &Path, time: Duration) -> String {
    let mut lines = vec![
        format!("wrote {} in {:.2} s", output.display(), time.as_secs_f64()),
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
    for InputRange { input, samples, min, max } in &summary.calibration {
        let plural = if *samples == 1 { "" } else { "s" };
        lines.push(format!(
            "  input    {}: {min:?} to {max:?} in {samples} sample{plural}",
            input.escape_debug()
        ));
    }
    let mut counts = BTreeMap::new();
    summary.float_ops.iter().for_each(|(op, _)| *counts.entry(op).or_insert(0) += 1);
    if !counts.is_empty() {
        let counts: Vec<String> =
            counts.iter().map(|(op, count)| format!("{count} {op}")).collect();
        lines.push(format!("  float    {}", counts.join(", ")));
    }
    lines.join("\n")
}
