//! JSON as Python writes it.

use litesmith_ir::{Result, error};
pub use serde_json::Value as Json;

/// The key of the object that stands for a number which JSON cannot spell.
pub const NOT_FINITE: &str = "__not_finite__";

/// The parser bounds nesting, and with it all recursion over a configuration.
pub fn parse(text: &[u8]) -> Result<Json> {
    serde_json::from_slice(text)
        .or_else(|_| serde_json::from_slice(&quote_not_finite(text)))
        .map_err(|cause| error!("its configuration is damaged: {cause}"))
}

fn quote_not_finite(mut text: &[u8]) -> Vec<u8> {
    let (mut quoted, mut in_string) = (Vec::with_capacity(text.len()), false);
    while let Some(&byte) = text.first() {
        let starts = |word: &&str| !in_string && text.starts_with(word.as_bytes());
        if let Some(word) = ["NaN", "Infinity", "-Infinity"].into_iter().find(starts) {
            quoted.extend(format!(r#"{{"{NOT_FINITE}":"{word}"}}"#).bytes());
            text = &text[word.len()..];
            continue;
        }
        in_string ^= byte == b'"';
        let (taken, rest) = text.split_at(text.len().min(1 + usize::from(byte == b'\\')));
        quoted.extend(taken);
        text = rest;
    }
    quoted
}

/// Whether an option is switched on or given a value.
pub fn is_set(option: &Json) -> bool {
    !matches!(option, Json::Null | Json::Bool(false))
}

/// The items of a list or of a tuple, which each format wraps in its own way.
pub fn items(json: &Json) -> Option<&[Json]> {
    let wrapped = matches!(json["class_name"].as_str(), Some("__tuple__" | "TensorShape"));
    let spellings = [&json["items"], &json["config"]["value"], &json["config"]];
    let list = spellings.into_iter().filter(|_| wrapped).find_map(Json::as_array);
    list.or(json.as_array()).map(Vec::as_slice)
}
