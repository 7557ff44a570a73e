//! Gathers what a report says, with no thought of how it looks.

use std::ops::Range;

use litesmith_exec::Histogram;
use litesmith_ir::{Function, Module};
use litesmith_quantize::{Blame, Settings};

use super::rows::{Row, attach, rows};
use crate::{Comparison, Deviation, Diagnostic, MicroNeeds, Placement, Result};

/// How many tensors get a histogram.
const SHOWN_RANGES: usize = 6;

/// What quantization started from, and found.
pub(crate) struct Baseline {
    pub float: Module,
    pub settings: Settings,
    /// For each function, the guiltiest first. Empty without data.
    pub blamed: Vec<Vec<Blame>>,
}

/// Each pair has the source or the first model, and then the model that is reported on.
pub(super) struct Subject {
    pub is_conversion: bool,
    pub names: [String; 2],
    pub bytes: [u64; 2],
    pub ops: [usize; 2],
    /// The choices that made the model, as labels and values.
    pub choices: Vec<(&'static str, String)>,
    /// What the errors are measured against.
    pub reference: &'static str,
    /// What the samples are, unless they are random.
    pub data: Option<&'static str>,
    pub micro: Option<MicroNeeds>,
    pub warnings: Vec<Diagnostic>,
}

pub(super) struct Facts {
    pub subject: Subject,
    pub rows: Vec<Row>,
    pub signatures: Vec<Signature>,
    /// Why no error was measured.
    pub obstacle: Option<Diagnostic>,
    /// None where a compiler other than litesmith places the ops.
    pub placement: Option<Placement>,
    /// The worst tensors' rows.
    pub ranges: Vec<(usize, Histogram)>,
    /// Whether those are weights, as no activation is rounded.
    pub ranges_are_weights: bool,
}

pub(super) struct Signature {
    pub name: String,
    pub rows: Range<usize>,
    pub measured: Option<Measured>,
}

pub(super) struct Measured {
    pub samples: usize,
    pub outputs: Vec<(String, Deviation)>,
    /// An SQNR under this is poor.
    pub threshold: f64,
}

impl Facts {
    /// Each comparison is of the function with that index.
    pub fn gather(
        subject: Subject,
        module: &Module,
        placement: Option<Placement>,
        compared: Result<Vec<(usize, &Comparison)>>,
        blamed: &[Vec<Blame>],
    ) -> Self {
        let (mut rows, parts) = rows(module);
        let signature = |(index, (function, part)): (usize, (&Function, Range<usize>))| {
            let found = compared.iter().flatten().find(|(own, _)| *own == index);
            let measured = found.map(|(_, found)| {
                let blamed = blamed.get(index).map_or(&[][..], |own| own);
                attach(&mut rows[part.clone()], &found.layers, blamed);
                let (samples, outputs) = (found.samples, found.outputs.clone());
                Measured { samples, outputs, threshold: found.min_sqnr }
            });
            Signature { name: function.name().into(), rows: part, measured }
        };
        let signatures = module.functions.iter().zip(parts).enumerate().map(signature).collect();
        let ranges_are_weights = !rows.iter().any(|row| row.on_integers && row.multiply_adds > 0);
        let ranges = if ranges_are_weights { worst_weights(&rows) } else { worst_results(&rows) };
        let obstacle = compared.err();
        Self { subject, rows, signatures, obstacle, placement, ranges, ranges_are_weights }
    }

    /// The output with the most noise, and its signature's figures.
    pub fn worst_output(&self) -> Option<(&str, &Deviation, &Measured)> {
        let measured = self.signatures.iter().filter_map(|signature| signature.measured.as_ref());
        let outputs = measured
            .flat_map(|own| own.outputs.iter().map(move |(name, error)| (&**name, error, own)));
        outputs.max_by(|a, b| a.1.relative_noise().total_cmp(&b.1.relative_noise()))
    }

    pub fn total(&self, of: impl Fn(&Row) -> u64) -> u64 {
        self.rows.iter().map(of).fold(0, u64::saturating_add)
    }
}

/// The indices of the rows that have a `badness`, the worst first.
pub(super) fn ranked(rows: &[Row], badness: impl Fn(&Row) -> Option<f64>) -> Vec<usize> {
    let mut found =
        Vec::from_iter((0..rows.len()).filter_map(|at| Some((at, badness(&rows[at])?))));
    found.sort_by(|a, b| b.1.total_cmp(&a.1));
    found.into_iter().map(|(at, _)| at).collect()
}

/// Half are the results of the layers that cost the outputs most, if that is known. The rest are
/// those that fit their own grids worst.
fn worst_results(rows: &[Row]) -> Vec<(usize, Histogram)> {
    fn histogram(row: &Row) -> Option<&Histogram> {
        row.layer.as_ref()?.histogram.as_ref().filter(|own| own.total() > 0)
    }
    let mut chosen = ranked(rows, |row| histogram(row).and(row.blame));
    chosen.truncate(SHOWN_RANGES / 2);
    for at in ranked(rows, |row| Some(histogram(row)?.rounding.relative_noise())) {
        if chosen.len() < SHOWN_RANGES && !chosen.contains(&at) {
            chosen.push(at);
        }
    }
    chosen.into_iter().filter_map(|at| Some((at, histogram(&rows[at])?.clone()))).collect()
}

/// By blame, or else by the noise in the layers' results, or else by size.
fn worst_weights(rows: &[Row]) -> Vec<(usize, Histogram)> {
    let measures: [fn(&Row) -> Option<f64>; 3] = [
        |row| row.blame,
        |row| Some(row.layer.as_ref()?.deviation.relative_noise()),
        |row| Some(row.bytes as f64),
    ];
    let is_rounded = |row: &Row| row.weights.as_ref().is_some_and(|(_, ty, _)| ty.is_quantized());
    let rank = |measure: fn(&Row) -> Option<f64>| {
        ranked(rows, |row| measure(row).filter(|_| is_rounded(row)))
    };
    let chosen = measures.into_iter().map(rank).find(|chosen| !chosen.is_empty());
    let chosen = chosen.into_iter().flatten().take(SHOWN_RANGES);
    chosen.filter_map(|at| Some((at, rows[at].weight_histogram()?))).collect()
}
