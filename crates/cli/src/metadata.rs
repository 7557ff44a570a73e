//! A model's metadata, as `inspect` and a conversion's summary show it.

use litesmith::{Description, Diagnostic, Meaning};
use serde_json::{Value, json};

use litesmith::words::shown;

const LABELS_SHOWN: usize = 3;

pub fn lines(metadata: &Description) -> Vec<String> {
    let edge = |(name, meaning): &(String, Meaning)| {
        let mut facts = Vec::from_iter(meaning.normalization.iter().map(ToString::to_string));
        facts.extend(meaning.sample_rate.map(|rate| format!("{rate} Hz")));
        facts.extend(meaning.labels.iter().map(|labels| {
            let more = if labels.len() > LABELS_SHOWN { ", ..." } else { "" };
            let first = labels[..labels.len().min(LABELS_SHOWN)].join(", ");
            format!("{} labels ({first}{more})", labels.len())
        }));
        format!("{name}: {}", facts.join(", "))
    };
    let files =
        (!metadata.files.is_empty()).then(|| format!("files {}", metadata.files.join(", ")));
    let all = metadata.inputs.iter().chain(&metadata.outputs).map(edge).chain(files);
    all.map(|line| shown(&line)).collect()
}

pub fn json(metadata: Result<&Description, &Diagnostic>) -> Value {
    let input = |(name, meaning): &(String, Meaning)| {
        let (mean, std) =
            meaning.normalization.as_ref().map(|each| (&each.mean, &each.std)).unzip();
        json!({"name": name, "mean": mean, "std": std, "sample_rate": meaning.sample_rate})
    };
    let output =
        |(name, meaning): &(String, Meaning)| json!({"name": name, "labels": meaning.labels});
    match metadata {
        Ok(metadata) => json!({
            "inputs": Value::from_iter(metadata.inputs.iter().map(input)),
            "outputs": Value::from_iter(metadata.outputs.iter().map(output)),
            "files": metadata.files,
        }),
        Err(cause) => json!({"error": cause.message()}),
    }
}
