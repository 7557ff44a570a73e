//! What rounding and clipping each channel of one tensor would cost the outputs, and the ranges for
//! which the sum is least. Sides come in pairs: below zero, then above.

use litesmith_kernels::reduce::Extremes;
use litesmith_kernels::tails::{CUTS, Tails};

use crate::ranges::between;

/// The shares of a channel's reach at which the cost of clipping is measured.
pub(super) const SHARES: [f32; CUTS] = [0.12, 0.2, 0.3, 0.42, 0.56, 0.75];
/// The ends that are tried, as shares of the largest value that was seen.
const ENDS: [f32; 16] =
    [0.12, 0.16, 0.2, 0.25, 0.3, 0.36, 0.43, 0.51, 0.6, 0.71, 0.84, 1.0, 1.15, 1.35, 1.6, 2.0];
/// The variance of the error on an int8 grid of width 1.
const ROUNDING: f32 = 1.0 / (255.0 * 255.0 * 12.0);

pub(crate) struct Costs {
    /// How far each channel was seen to go.
    pub(super) reach: Vec<[f32; 2]>,
    /// From each channel's least value to its greatest, and `doubt` more.
    spreads: Vec<f32>,
    /// A channel that is far smaller than the rest may only have been idle, and go this far.
    doubt: f32,
    /// How many numbers each channel was seen to take.
    seen: f32,
    /// Nothing beyond these can occur, or matters.
    bounds: [f32; 2],
    /// Whether a side may end short of what was seen.
    may_cut: [bool; 2],
    /// By channel: the cost of an error of variance 1 in each element.
    sensitivity: Vec<f32>,
    clipping: Option<Clipping>,
}

struct Clipping {
    /// By channel: the cost of clipping at each of [`SHARES`].
    costs: Vec<[[f32; CUTS]; 2]>,
    /// By channel: how far beyond its reach a new record usually lies.
    steps: Vec<[f32; 2]>,
    /// By channel: from 0 for one that is busy in every sample, to 1 for one that was always idle.
    quiet: Vec<f32>,
    /// The step for the rare sample that wakes a channel which had been quiet.
    leap: [f32; 2],
}

/// A grid's range, with what it costs.
#[derive(Clone, Copy)]
pub(crate) struct Choice {
    pub range: Extremes,
    pub cost: f32,
}

fn mean(values: impl ExactSizeIterator<Item = f32>) -> f32 {
    let count = values.len() as f32;
    values.sum::<f32>() / count
}

/// The mean square of what lies beyond an end, in a tail that thins out by the `step`. It is a
/// little heavier than an exponential one. The end lies `room` beyond the tail's start.
fn squared_excess(room: f32, step: f32) -> f32 {
    let steps = room / step;
    let left =
        if steps > 0.0 { (1.0 + steps / 8.0).powi(-8) } else { 1.0 - steps + steps * steps / 2.0 };
    2.0 * step * step * left
}

impl Costs {
    /// Without measurements, a small channel is taken to be more delicate than a large one, and
    /// nothing is clipped. `channels` took `seen` numbers together, and lie within `bounds`.
    pub(super) fn assumed(
        channels: &[Extremes],
        seen: u64,
        bounds: Extremes,
        may_cut: [bool; 2],
    ) -> Self {
        const LEAST_DOUBT: f32 = 0.02;
        let sides = |range: &Extremes| [(-range.min).max(0.0), range.max.max(0.0)];
        let (count, widths) = (channels.len() as f32, channels.iter().map(|own| own.max - own.min));
        let (seen, typical) = (seen as f32 / count, mean(widths.clone()).max(1e-12));
        let doubt = typical * (LEAST_DOUBT + seen.sqrt().recip());
        let spreads = Vec::from_iter(widths.map(|width| width + doubt));
        let sensitivity = spreads.iter().map(|spread| (count * spread * typical).recip()).collect();
        let (reach, bounds) = (channels.iter().map(sides).collect(), sides(&bounds));
        Self { reach, spreads, doubt, seen, bounds, may_cut, sensitivity, clipping: None }
    }

    /// `means` are over some samples: of each sum of squared gradients, and of the square of each
    /// excess. `usual` is how far a channel goes in one sample, and its reach is that of `samples`.
    pub(super) fn measured(&mut self, means: &[Tails], usual: &[[f32; 2]], samples: usize) {
        /// A channel that did not matter in these samples may in others, by this share of the mean.
        const IDLE: f32 = 0.1;
        let channels = means.iter().zip(&self.spreads);
        let typical =
            mean(channels.clone().map(|(own, spread)| own.squared_weights * spread * spread));
        let is_finite =
            means.iter().flat_map(|own| own.excess.as_flattened()).all(|cost| cost.is_finite());
        if !is_finite || !typical.is_normal() {
            return;
        }
        let usual_spread = mean(self.spreads.iter().copied());
        self.sensitivity = channels
            .map(|(own, spread)| {
                own.squared_weights + IDLE * typical / spread.max(usual_spread).powi(2)
            })
            .collect();
        // A channel that comes near its reach in every sample has shown what it does.
        let quietness = |at: usize| {
            let shown: f32 = (0..2).map(|side| usual[at][side].min(self.reach[at][side])).sum();
            let width = (self.spreads[at] - self.doubt).max(1e-3 * self.doubt);
            (1.0 - (shown / width).clamp(0.0, 1.0)).powi(4)
        };
        let quiet = Vec::from_iter((0..means.len()).map(quietness));
        // The greatest of many samples lies above the usual one by their logarithm times the step.
        let step = |at: usize, side: usize| {
            let lead = (self.reach[at][side] - usual[at][side]).clamp(0.0, self.spreads[at]);
            (lead + self.doubt * quiet[at] + 1e-6 * self.spreads[at]) / (samples as f32 + 1.0).ln()
        };
        let furthest = |side: usize| self.reach.iter().map(|own| own[side]).fold(0.0, f32::max);
        self.clipping = Some(Clipping {
            costs: means.iter().map(|own| own.excess).collect(),
            steps: (0..means.len()).map(|at| [step(at, 0), step(at, 1)]).collect(),
            quiet,
            leap: [0, 1].map(|side| furthest(side).min(2.0 * usual_spread) + self.doubt),
        });
    }

    pub fn is_measured(&self) -> bool {
        self.clipping.is_some()
    }

    pub fn spreads(&self) -> &[f32] {
        &self.spreads
    }

    /// By channel. If it was not measured, the `columns` of a layer that takes the tensor tell it.
    pub fn sensitivity(&self, columns: Option<&[f32]>) -> Vec<f32> {
        let Some(columns) = columns.filter(|_| !self.is_measured()) else {
            return self.sensitivity.clone();
        };
        let total: f32 =
            columns.iter().zip(&self.spreads).map(|(size, spread)| (size * spread).powi(2)).sum();
        columns.iter().map(|size| size * size / total.max(f32::MIN_POSITIVE)).collect()
    }

    /// Of ending one side of a channel at `end`.
    fn clipping_cost(&self, clipping: &Clipping, channel: usize, side: usize, end: f32) -> f32 {
        /// Neighbouring elements break a record together, and their errors add up.
        const CLUSTER: f32 = 2.0;
        /// The share of a quiet channel's new records that are leaps.
        const RARE: f32 = 0.02;
        if end >= self.bounds[side] {
            return 0.0;
        }
        // A tail is thin, but has no end: the next sample may go further than all before it.
        let (reach, costs) = (self.reach[channel][side], &clipping.costs[channel][side]);
        let excess = squared_excess(end - reach, clipping.steps[channel][side])
            + RARE * clipping.quiet[channel] * squared_excess(end - reach, clipping.leap[side]);
        let (unseen, share) =
            (CLUSTER * self.sensitivity[channel] / self.seen * excess, end / reach);
        match SHARES.iter().rposition(|&cut| cut <= share * 1.001) {
            _ if end >= reach * 0.999 => unseen,
            Some(at) if self.may_cut[side] => {
                let [far, least] =
                    if at + 1 < CUTS { [SHARES[at + 1], costs[at + 1]] } else { [1.0, 0.0] };
                let way = (far - share) / (far - SHARES[at]);
                unseen + least + (costs[at] - least).max(0.0) * way * way
            }
            _ => f32::INFINITY,
        }
    }

    /// For one grid that holds each of some channels times its factor.
    fn best(&self, channels: impl Iterator<Item = (usize, f32)> + Clone) -> Choice {
        let reach = [0, 1].map(|side| {
            channels.clone().map(|(at, factor)| self.reach[at][side] * factor).fold(0.0, f32::max)
        });
        let sensitivity =
            channels.clone().map(|(at, factor)| self.sensitivity[at] / (factor * factor));
        let rounding = sensitivity.sum::<f32>() * ROUNDING;
        let choice = |[low, high]: [f32; 2], clipping: f32| Choice {
            range: between(-low, high),
            cost: clipping + rounding * (low + high) * (low + high),
        };
        let Some(clipping) = &self.clipping else { return choice(reach, 0.0) };
        let least_factor = channels.clone().map(|(_, factor)| factor).fold(f32::INFINITY, f32::min);
        let [below, above] = [0, 1].map(|side| {
            let room = reach[side].max(clipping.leap[side] * least_factor);
            ENDS.map(|share| {
                let end =
                    reach[side] + (share - 1.0) * if share > 1.0 { room } else { reach[side] };
                let cost = |(at, factor): (usize, f32)| {
                    self.clipping_cost(clipping, at, side, end / factor)
                };
                (end, channels.clone().map(cost).sum::<f32>())
            })
        });
        let all = below
            .iter()
            .flat_map(|low| above.iter().map(move |high| choice([low.0, high.0], low.1 + high.1)));
        all.fold(
            choice(reach, f32::INFINITY),
            |best, next| if next.cost < best.cost { next } else { best },
        )
    }

    /// For the whole tensor, with a factor for each channel or with none.
    pub fn best_for(&self, factors: &[f32]) -> Choice {
        self.best((0..self.reach.len()).map(|at| (at, factors.get(at).copied().unwrap_or(1.0))))
    }

    /// The ends that each channel would have on a grid of its own, with some room to spare.
    pub fn own_ends(&self) -> [Vec<f32>; 2] {
        let room = if self.is_measured() { 0.05 } else { 0.2 };
        let own = |at: usize| {
            let range = self.best(std::iter::once((at, 1.0))).range;
            let widened = |end: f32, side: usize| {
                (end + room * self.spreads[at]).min(self.bounds[side].max(end))
            };
            (widened(-range.min, 0), widened(range.max, 1))
        };
        <[Vec<f32>; 2]>::from((0..self.reach.len()).map(own).unzip())
    }
}
