//! Turns the facts into the texts and plots that `templates/report.html` lays out. The template
//! escapes every one of them.

use std::collections::BTreeMap;

use askama::Template;
use base64::Engine;
use litesmith_exec::Histogram;
use sha2::{Digest, Sha256};

use super::advice::Step;
use super::facts::{Facts, Measured, Signature, Subject, ranked};
use super::figures::{decibels, duration, percent, prefixed, short};
use super::plot::Plot;
use super::rows::Row;
use crate::words::{DecimalBytes, HumanCount, placement_lines, plural, shown, type_text};
use crate::{Deviation, Placement};

const STYLE: &str = include_str!("../../templates/report.css");
const SCRIPT: &str = include_str!("../../templates/report.js");
const NAMED_LAYERS: usize = 5;
const NAMED_OPS: usize = 8;

#[derive(Template)]
#[template(path = "report.html")]
struct Page<'a> {
    facts: &'a Facts,
    subject: &'a Subject,
    steps: &'a [Step],
    tiles: Vec<Tile>,
    errors: Vec<Errors<'a>>,
    /// Each plot's title and the plot.
    sizes: Vec<(&'static str, Plot)>,
    kinds: Vec<Kind<'a>>,
}

pub(super) fn render(facts: &Facts, steps: &[Step]) -> String {
    let page = Page {
        facts,
        subject: &facts.subject,
        steps,
        tiles: tiles(facts),
        errors: facts.signatures.iter().filter_map(|own| Errors::new(facts, own)).collect(),
        sizes: sizes(facts),
        kinds: kinds(facts),
    };
    page.render().expect("writing to a string does not fail")
}

/// Lets the page use its own style or script, and no other.
fn allowance(text: &str) -> String {
    format!("'sha256-{}'", base64::prelude::BASE64_STANDARD.encode(Sha256::digest(text)))
}

/// The parts of a text, each with whether it stood between backticks.
fn quoted_parts(text: &str) -> Vec<(bool, String)> {
    match text.matches('`').count() % 2 {
        0 => [false, true].into_iter().cycle().zip(text.split('`').map(shown)).collect(),
        _ => vec![(false, shown(text))],
    }
}

/// A headline figure.
struct Tile {
    label: &'static str,
    value: String,
    note: String,
    is_poor: bool,
}

fn tiles(facts: &Facts) -> Vec<Tile> {
    let tile = |label, value, note| Tile { label, value, note, is_poor: false };
    let Subject { bytes, ops, micro, data, is_conversion, .. } = &facts.subject;
    let beside = if *is_conversion { "from" } else { "beside" };
    let share = percent(bytes[1] as f64 / bytes[0].max(1) as f64);
    let note = format!("{share} of {}", DecimalBytes(bytes[0]));
    let mut tiles = vec![tile("Size", DecimalBytes(bytes[1]).to_string(), note)];
    tiles.push(match facts.worst_output() {
        Some((_, error, own)) => {
            let samples =
                plural(own.samples, if data.is_some() { "sample" } else { "random sample" });
            let is_poor = error.sqnr_db() < own.threshold;
            let verdict =
                if is_poor { format!("under {} dB,", own.threshold) } else { "SQNR".into() };
            Tile {
                is_poor,
                ..tile("Worst output", decibels(error), format!("{verdict} on {samples}"))
            }
        }
        None => tile("Worst output", "–".into(), "not measured".into()),
    });
    let all = facts.total(|row| row.multiply_adds);
    let integer = facts.total(|row| if row.on_integers { row.multiply_adds } else { 0 });
    let note = match (all, integer) {
        (0, _) => "it has no products".into(),
        (_, 0) => "between float tensors".into(),
        _ => format!("{} on integers", percent(integer as f64 / all as f64)),
    };
    tiles.push(tile("Multiply-adds", prefixed(all as f64, ""), note));
    let [before, after] = ops.map(|count| HumanCount(count as u64).to_string());
    tiles.push(tile("Ops", after, format!("{beside} {before}")));
    tiles.extend(
        facts.placement.iter().map(|own| {
            tile("Rough time", duration(own.nanoseconds), format!("from {}", own.basis()))
        }),
    );
    tiles.extend(micro.iter().map(|needs| {
        let rest = if needs.is_complete { "" } else { ", without custom operators" };
        let note = format!("{} bytes{rest}", HumanCount(needs.arena_bytes));
        tile("Arena", DecimalBytes(needs.arena_bytes).to_string(), note)
    }));
    tiles
}

/// Of one signature.
struct Errors<'a> {
    signature: &'a str,
    measured: &'a Measured,
    /// How many layers were compared.
    compared: usize,
    /// Of those that differ.
    plot: Option<Plot>,
    /// The worst output's SQNR, if it is finite.
    output: Option<f64>,
    /// Each layer's row, SQNR alone and share of the noise.
    guilty: Vec<(usize, String, f64)>,
}

impl<'a> Errors<'a> {
    fn new(facts: &'a Facts, signature: &'a Signature) -> Option<Self> {
        let measured = signature.measured.as_ref()?;
        let (rows, first) = (&facts.rows[signature.rows.clone()], signature.rows.start);
        let sqnr = |(row, at): (&Row, usize)| Some((at, row.layer.as_ref()?.deviation.sqnr_db()));
        let mut points = Vec::from_iter(rows.iter().zip(first..).filter_map(sqnr));
        let compared = points.len();
        points.retain(|point| point.1 < f64::INFINITY);
        let all: f64 = rows.iter().filter_map(|row| row.blame).sum();
        let blamed = |at: usize| {
            let noise = rows[at].blame.unwrap_or(0.0);
            (first + at, blame_text(noise), noise / all)
        };
        // Only products are blamed. Where other ops make the noise, they would be named unjustly.
        let noises = measured.outputs.iter().map(|(_, error)| error.relative_noise());
        let matters = all > noises.fold(0.0, f64::max) / 100.0;
        let guilty = ranked(rows, |row| row.blame.filter(|&noise| matters && noise > 0.0));
        let guilty = Vec::from_iter(guilty.into_iter().take(NAMED_LAYERS).map(blamed));
        let outputs = measured.outputs.iter().map(|(_, error)| error.sqnr_db());
        let output = outputs.min_by(f64::total_cmp).filter(|sqnr| sqnr.is_finite());
        let mut levels = vec![("threshold", measured.threshold)];
        levels.extend(output.map(|sqnr| ("output", sqnr)));
        // A product's error is often measured only after its activation.
        let marked = |&(row, ..): &(usize, _, _)| {
            points.get(points.partition_point(|point| point.0 < row)).map(|point| point.0)
        };
        let marked = Vec::from_iter(guilty.iter().filter_map(marked));
        let plot = (!points.is_empty())
            .then(|| Plot::errors(signature.rows.clone(), &points, &marked, &levels));
        Some(Self { signature: &signature.name, measured, compared, plot, output, guilty })
    }
}

fn blame_text(noise: f64) -> String {
    if noise > 0.0 { format!("{:.1}", -10.0 * noise.log10()) } else { String::new() }
}

fn sqnr_text(error: &Deviation) -> String {
    match error.sqnr_db() {
        f64::INFINITY => "equal".into(),
        sqnr if sqnr.is_finite() => format!("{sqnr:.1}"),
        _ => "unlike".into(),
    }
}

fn sizes(facts: &Facts) -> Vec<(&'static str, Plot)> {
    let plot = |title, unit, of: fn(&Row) -> u64| {
        let bars = Vec::from_iter(facts.rows.iter().map(|row| ("bars", of(row) as f64)));
        (facts.total(of) > 0).then(|| (title, Plot::bars(&bars, |height| prefixed(height, unit))))
    };
    let weights = plot("Bytes of weights", "B", |row| row.bytes);
    weights.into_iter().chain(plot("Multiply-adds", "", |row| row.multiply_adds)).collect()
}

/// The sums of the rows that have one op.
#[derive(Default)]
struct Kind<'a> {
    op: &'a str,
    count: u64,
    /// Bytes, multiply-adds and nanoseconds.
    sums: [f64; 3],
    shares: [f64; 3],
}

impl Kind<'_> {
    fn add(&mut self, count: u64, amounts: [f64; 3], totals: [f64; 3]) {
        self.count += count;
        for at in 0..3 {
            self.sums[at] += amounts[at];
            self.shares[at] = self.sums[at] / totals[at].max(1.0);
        }
    }

    /// Each sum's text and share. The time is last.
    fn cells(&self) -> [(String, f64); 3] {
        let [bytes, products, time] = self.sums;
        let texts = [prefixed(bytes, "B"), prefixed(products, ""), duration(time)];
        std::array::from_fn(|at| (texts[at].clone(), self.shares[at]))
    }
}

fn kinds(facts: &Facts) -> Vec<Kind<'_>> {
    let amounts = |row: &Row| {
        let time = facts.placement.as_ref().map_or(0.0, |own| row.placed(own).nanoseconds);
        [row.bytes as f64, row.multiply_adds as f64, time]
    };
    let totals = std::array::from_fn(|at| facts.rows.iter().map(|row| amounts(row)[at]).sum());
    let mut kinds = BTreeMap::new();
    for row in &facts.rows {
        let kind = kinds.entry(&row.op).or_insert_with(|| Kind { op: &row.op, ..Kind::default() });
        kind.add(1, amounts(row), totals);
    }
    let mut kinds = Vec::from_iter(kinds.into_values());
    kinds.sort_by(|a, b| b.shares.iter().sum::<f64>().total_cmp(&a.shares.iter().sum()));
    if kinds.len() > NAMED_OPS + 1 {
        let mut rest = Kind { op: "all others", ..Kind::default() };
        kinds.drain(NAMED_OPS..).for_each(|kind| rest.add(kind.count, kind.sums, totals));
        kinds.push(rest);
    }
    kinds
}

impl Page<'_> {
    fn policy(&self) -> String {
        let [style, script] = [STYLE, SCRIPT].map(allowance);
        format!(
            "default-src 'none'; style-src {style}; script-src {script}; base-uri 'none'; \
             form-action 'none'"
        )
    }

    fn times(&self, placement: &Placement) -> Plot {
        let bar = |row: &Row| {
            let placed = row.placed(placement);
            (if placed.passed_over.is_empty() { "bars" } else { "bars second" }, placed.nanoseconds)
        };
        Plot::bars(&Vec::from_iter(self.facts.rows.iter().map(bar)), duration)
    }

    fn has_fallbacks(&self) -> bool {
        let mut ops = self.facts.placement.iter().flat_map(|own| &own.ops);
        ops.any(|placed| !placed.passed_over.is_empty())
    }

    fn has(&self, is_so: fn(&Row) -> bool) -> bool {
        self.facts.rows.iter().any(is_so)
    }

    fn has_blame(&self) -> bool {
        self.has(|row| row.blame.is_some())
    }

    fn has_nested(&self) -> bool {
        self.has(|row| row.nested)
    }

    /// The lines under a histogram.
    fn caption(&self, row: &Row, histogram: &Histogram) -> Vec<String> {
        let share = |count: u64| percent(count as f64 / histogram.total().max(1) as f64);
        let [low, high] = histogram.ends.map(short);
        let [min, max] = histogram.extremes.map(short);
        let mut lines = vec![format!("Grid {low} to {high}, values {min} to {max}")];
        match (self.facts.ranges_are_weights, histogram.clipped()) {
            (true, _) => lines.extend(
                row.layer.iter().map(|own| format!("Its result has {}", decibels(&own.deviation))),
            ),
            (_, 0) => lines.push("Nothing is clipped".into()),
            (_, all) if all == histogram.harmed => lines.push(format!("{} clipped", share(all))),
            (_, all) => lines.push(format!(
                "{} clipped, {} where it matters to the next op",
                share(all),
                share(histogram.harmed)
            )),
        }
        if !self.facts.ranges_are_weights {
            lines.push(format!("This grid alone leaves {}", decibels(&histogram.rounding)));
        }
        lines
    }
}

/// Nothing is left blank.
fn count_text(count: &u64) -> String {
    if *count == 0 { String::new() } else { HumanCount(*count).to_string() }
}
