//! The geometry of plots. Marks lie in a square that the page stretches to any width, and labels
//! are placed in percent, so that text keeps its size.

use std::fmt::Write;
use std::ops::Range;

use litesmith_exec::Histogram;

use super::figures::short;
use crate::words::HumanCount;

/// As in the page's `viewBox`.
const SIDE: f64 = 1000.0;
/// Beyond this, neighbours share a bar, and points get no dots.
const MOST_MARKS: usize = 400;

#[derive(Default)]
pub(super) struct Plot {
    /// Each with its place in percent.
    pub x_ticks: Vec<(String, String)>,
    pub y_ticks: Vec<(String, String)>,
    /// Each with its class and path.
    pub marks: Vec<(&'static str, String)>,
    /// The rows that lie along it.
    pub rows: Range<usize>,
}

#[derive(Clone, Copy)]
struct Axis {
    start: f64,
    end: f64,
}

impl Axis {
    /// Rows are numbered from 1.
    fn of_rows(rows: &Range<usize>) -> Self {
        Self { start: rows.start as f64 + 0.5, end: rows.end as f64 + 0.5 }
    }

    fn place(self, number: f64) -> f64 {
        (SIDE * (number - self.start) / (self.end - self.start)).clamp(0.0, SIDE)
    }

    /// Round numbers, about `count` of them and at least `least_step` apart.
    fn ticks(
        self,
        count: f64,
        least_step: f64,
        label: impl Fn(f64) -> String,
    ) -> Vec<(String, String)> {
        let (low, high) = (self.start.min(self.end), self.start.max(self.end));
        let step = round_step((high - low) / count).max(least_step);
        let tick = |index: i64| {
            let number = index as f64 * step;
            (format!("{:.2}%", self.place(number) * 100.0 / SIDE), label(number))
        };
        ((low / step).ceil() as i64..=(high / step).floor() as i64).map(tick).collect()
    }
}

/// The least of 1, 2 or 5 times a power of ten that is at least `step`.
fn round_step(step: f64) -> f64 {
    let power = 10f64.powf(step.log10().floor());
    [1.0, 2.0, 5.0]
        .map(|times| times * power)
        .into_iter()
        .find(|&own| own >= step)
        .unwrap_or(10.0 * power)
}

fn bar(path: &mut String, [left, right]: [f64; 2], top: f64) {
    let _ = write!(path, "M{left:.1} {SIDE}V{top:.0}H{right:.1}V{SIDE}z");
}

impl Plot {
    fn along(rows: Range<usize>) -> Self {
        let label = |number: f64| HumanCount(number as u64).to_string();
        Self { x_ticks: Axis::of_rows(&rows).ticks(7.0, 1.0, label), rows, ..Self::default() }
    }

    /// Each point is a row and its SQNR. `guilty` rows stand out, and `levels` are lines across.
    pub fn errors(
        rows: Range<usize>,
        points: &[(usize, f64)],
        guilty: &[usize],
        levels: &[(&'static str, f64)],
    ) -> Self {
        /// A few all but exact layers must not flatten the rest.
        const MOST_ABOVE_MEDIAN: f64 = 30.0;
        const LOWEST: f64 = -20.0;
        let mut sorted = Vec::from_iter(points.iter().map(|point| point.1.max(LOWEST)));
        sorted.sort_by(f64::total_cmp);
        let top = sorted[sorted.len() - 1].min(sorted[sorted.len() / 2] + MOST_ABOVE_MEDIAN);
        let heights = || levels.iter().map(|level| level.1.max(LOWEST));
        let (low, high) = (heights().fold(sorted[0], f64::min), heights().fold(top, f64::max));
        let step = round_step((high - low + 4.0) / 6.0);
        let (start, end) = (((high + 1.0) / step).ceil(), ((low - 1.0) / step).floor());
        let (x, y) = (Axis::of_rows(&rows), Axis { start: start * step, end: end * step });
        let at = |&(row, sqnr): &(usize, f64)| {
            format!("{:.1} {:.0}", x.place(row as f64 + 1.0), y.place(sqnr))
        };
        let dots = |is_shown: &dyn Fn(usize) -> bool| {
            let shown = points.iter().filter(|point| is_shown(point.0));
            shown.map(|point| format!("M{}h0", at(point))).collect()
        };
        let mut plot = Self { y_ticks: y.ticks(9.0, step, short), ..Self::along(rows) };
        let level = |&(class, sqnr)| (class, format!("M0 {:.0}H{SIDE}", y.place(sqnr)));
        plot.marks.extend(levels.iter().map(level));
        plot.marks.extend([
            ("line", format!("M{}", Vec::from_iter(points.iter().map(at)).join(" "))),
            ("dots", dots(&|_| points.len() <= MOST_MARKS)),
            ("dots guilty", dots(&|row| guilty.contains(&row))),
        ]);
        plot
    }

    /// A bar for each row, with its class and height. Rows that share a bar get the tallest.
    pub fn bars(bars: &[(&'static str, f64)], label: impl Fn(f64) -> String) -> Self {
        let most = bars.iter().map(|bar| bar.1).fold(1.0, f64::max);
        let step = round_step(most / 3.0).max(1.0);
        let (x, y) = (
            Axis::of_rows(&(0..bars.len())),
            Axis { start: (most / step).ceil() * step, end: 0.0 },
        );
        let mut plot = Self { y_ticks: y.ticks(4.0, step, label), ..Self::along(0..bars.len()) };
        let sharing = bars.len().div_ceil(MOST_MARKS).max(1);
        for (index, &(class, _)) in bars.iter().enumerate() {
            if plot.marks.iter().any(|mark| mark.0 == class) {
                continue;
            }
            let mut path = String::new();
            for (group, own) in bars.chunks(sharing).enumerate().skip(index / sharing) {
                let tallest = own.iter().filter(|bar| bar.0 == class).map(|bar| bar.1);
                let (tallest, first) = (tallest.fold(0.0, f64::max), (group * sharing) as f64);
                let edges = [0.1, 0.9].map(|part| x.place(first + 0.5 + part * own.len() as f64));
                if tallest > 0.0 {
                    bar(&mut path, edges, y.place(tallest).min(0.99 * SIDE));
                }
            }
            plot.marks.push((class, path));
        }
        plot
    }

    /// Counts are on a logarithmic scale, as the few numbers in the tails decide the range.
    pub fn histogram(histogram: &Histogram) -> Self {
        let (counts, third) = (&histogram.counts, histogram.counts.len() / 3);
        let first = counts.iter().position(|&count| count > 0).unwrap_or(third).min(third);
        let last = counts.iter().rposition(|&count| count > 0).unwrap_or(0).max(2 * third - 1);
        let [low, high] = [first, last + 1].map(|bin| histogram.start_of(bin));
        let x = Axis { start: low - (high - low) / 30.0, end: high + (high - low) / 30.0 };
        let most = counts.iter().copied().fold(10, u64::max) as f64;
        let y = Axis { start: most.log10().ceil(), end: -0.4 };
        let [mut kept, mut clipped] = [String::new(), String::new()];
        for (bin, &count) in counts.iter().enumerate().filter(|(_, count)| **count > 0) {
            let edges = [bin, bin + 1].map(|bin| x.place(histogram.start_of(bin)));
            let path = if bin / third == 1 { &mut kept } else { &mut clipped };
            bar(path, edges, y.place((count as f64).log10()));
        }
        let [left, right] = [third, 2 * third].map(|bin| x.place(histogram.start_of(bin)));
        let ends = format!("M{left:.1} 0V{SIDE}M{right:.1} 0V{SIDE}");
        Self {
            x_ticks: x.ticks(5.0, 0.0, short),
            y_ticks: y.ticks(4.0, 1.0, |power| super::figures::prefixed(10f64.powf(power), "")),
            marks: vec![("bars", kept), ("bars second", clipped), ("ends", ends)],
            rows: 0..0,
        }
    }
}
