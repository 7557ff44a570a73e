//! Numbers, rounded for reading.

use crate::Deviation;

pub(super) fn decibels(error: &Deviation) -> String {
    match error.sqnr_db() {
        f64::INFINITY => "no error".into(),
        sqnr if sqnr.is_finite() => format!("{sqnr:.1} dB"),
        _ => "no likeness".into(),
    }
}

/// A share that is not quite none or all does not read as that.
pub(super) fn percent(share: f64) -> String {
    match 100.0 * share {
        0.0 => "0%".into(),
        ..0.01 => "<0.01%".into(),
        part @ ..1.0 => format!("{part:.2}%"),
        part @ ..10.0 => format!("{part:.1}%"),
        99.5..100.0 => ">99%".into(),
        part => format!("{part:.0}%"),
    }
}

/// To three digits.
pub(super) fn short(number: f64) -> String {
    let rounded: f64 = format!("{number:.2e}").parse().unwrap_or(number);
    match rounded.abs() {
        0.0 => "0".into(),
        1e-3..1e5 => rounded.to_string(),
        _ => format!("{rounded:e}"),
    }
}

/// To three digits, with a prefix such as k or M before the unit.
pub(super) fn prefixed(number: f64, unit: &str) -> String {
    let prefixes = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    let (size, prefix) = prefixes.into_iter().find(|own| number >= own.0).unwrap_or((1.0, ""));
    format!("{} {prefix}{unit}", short(number / size)).trim_end().into()
}

pub(super) fn duration(nanoseconds: f64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")];
    let (size, unit) = units.into_iter().find(|own| nanoseconds >= own.0).unwrap_or((1.0, "ns"));
    format!("{} {unit}", short(nanoseconds / size))
}
