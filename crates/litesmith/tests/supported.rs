//! Keeps `docs/supported.md` equal to the readers' tables. `UPDATE_EXPECT=1` rewrites it.

use std::collections::BTreeMap;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/supported.md");
const INTRODUCTION: &str = "# Supported ops and layers

Each of these converts to builtin operators. Rare settings may still be refused, by name: see
[limits](limits.md). This page is generated from the code by
`UPDATE_EXPECT=1 cargo test -p litesmith --test supported`.
";

fn section(title: &str, names: &[&str]) -> String {
    let mut by_letter: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for name in names {
        by_letter.entry(name[..1].to_uppercase()).or_default().push(name);
    }
    let rows = by_letter
        .iter()
        .map(|(letter, names)| format!("| {letter} | `{}` |\n", names.join("`, `")));
    format!(
        "\n## {title} ({})\n\n| | Names |\n|---|---|\n{}",
        names.len(),
        rows.collect::<String>()
    )
}

#[test]
fn the_page_lists_what_the_code_supports() {
    let sections = [
        section("TensorFlow ops", &litesmith_tensorflow::supported_ops()),
        section("StableHLO and CHLO ops", &litesmith_stablehlo::supported_ops()),
        section("Keras layers", &litesmith_keras::supported_layers()),
        section("Functions between Keras layers", &litesmith_keras::supported_functions()),
    ];
    let onnx = litesmith_onnx::supported_ops().into_iter().map(|(domain, names)| match domain {
        "" => section("ONNX operators", &names),
        _ => section(&format!("ONNX operators of `{domain}`"), &names),
    });
    let page = format!("{INTRODUCTION}{}{}", sections.concat(), onnx.collect::<String>());
    if std::env::var_os("UPDATE_EXPECT").is_some() {
        std::fs::write(PAGE, &page).unwrap();
    }
    assert!(std::fs::read_to_string(PAGE).unwrap() == page, "docs/supported.md is out of date");
}
