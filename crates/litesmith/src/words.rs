//! How counts, names and types are written, on a terminal and in a report alike.

use std::collections::BTreeMap;
use std::fmt::Display;

pub use indicatif::{DecimalBytes, HumanCount};
use litesmith_ir::{Dim, Type};

use crate::Placement;

/// A name from a model must not be able to steer the terminal.
pub fn shown(name: &str) -> String {
    name.replace(char::is_control, "\u{fffd}")
}

/// As in "1 sample" and "1,000 samples".
pub fn plural(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count as u64), if count == 1 { "" } else { "s" })
}

/// As in "3 conv, 1 add", with the commonest first.
pub fn counted<K: Display>(counts: impl IntoIterator<Item = (K, usize)>) -> String {
    let mut counts: Vec<(K, usize)> = counts.into_iter().collect();
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    let each = |(name, count): &(K, usize)| format!("{} {name}", HumanCount(*count as u64));
    Vec::from_iter(counts.iter().map(each)).join(", ")
}

/// The same, of how often each thing occurs.
pub fn tallied<K: Display + Ord>(things: impl IntoIterator<Item = K>) -> String {
    let mut counts = BTreeMap::new();
    things.into_iter().for_each(|thing| *counts.entry(thing).or_insert(0) += 1);
    counted(counts)
}

/// Open sizes are `?`, as their symbols mean nothing to a user.
pub fn type_text(ty: &Type) -> String {
    let size = |size: &Dim| size.fixed().map_or(Dim::Unknown, Dim::Fixed);
    ty.with_shape(ty.shape.iter().map(size)).to_string()
}

/// Where a model's ops run, why some fall back, and the time: each line's label and text.
pub fn placement_lines(placement: &Placement) -> Vec<(&'static str, String)> {
    let mut placed = tallied(placement.ops.iter().map(|op| format!("on {}", op.device_name())));
    if placement.handovers > 0 {
        placed += &format!(", with {}", plural(placement.handovers, "handover"));
    }
    let mut lines = vec![("placed", placed)];
    for (label, listing) in [("fallback", placement.fallbacks()), ("wrong", placement.doubts())] {
        lines.extend(listing.notes().iter().map(|line| (label, shown(line))));
    }
    let time = placement.nanoseconds / 1e6;
    lines.push(("time", format!("about {time:.3} ms, from {}", placement.basis())));
    lines
}
