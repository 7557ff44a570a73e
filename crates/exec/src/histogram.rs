//! How numbers lie on a grid, and beyond its ends.

use crate::Deviation;

const MOST_BINS_INSIDE: i64 = 64;

#[derive(Clone, Debug)]
pub struct Histogram {
    /// The least and the greatest number of the grid.
    pub ends: [f64; 2],
    step: f64,
    /// A third lie below the grid, a third on it and a third above. The first and the last also
    /// hold all that lies further out.
    pub counts: Vec<u64>,
    /// Of the numbers that were added.
    pub extremes: [f64; 2],
    /// How many numbers are clipped where a later op can tell.
    pub harmed: u64,
    /// What this grid alone does to the numbers.
    pub rounding: Deviation,
}

impl Histogram {
    /// For the grid of the integers from `low` to `high`.
    pub fn new((low, high): (i64, i64), scale: f32, zero_point: i32) -> Self {
        let (step, inside) =
            (f64::from(scale), high.saturating_sub(low).min(MOST_BINS_INSIDE - 1) + 1);
        Self {
            ends: [low, high].map(|end| (end as f64 - f64::from(zero_point)) * step),
            step,
            counts: vec![0; 3 * inside as usize],
            extremes: [f64::INFINITY, f64::NEG_INFINITY],
            harmed: 0,
            rounding: Deviation::default(),
        }
    }

    /// What rounds to the grid: it reaches half a step beyond its ends.
    fn reach(&self) -> [f64; 2] {
        [self.ends[0] - self.step / 2.0, self.ends[1] + self.step / 2.0]
    }

    /// The number at which a bin starts.
    pub fn start_of(&self, bin: usize) -> f64 {
        let [low, high] = self.reach();
        low + (3.0 * bin as f64 / self.counts.len() as f64 - 1.0) * (high - low)
    }

    /// The later ops take `number` for `felt`.
    pub fn add(&mut self, number: f64, felt: f64) {
        if !number.is_finite() {
            return;
        }
        let ([low, high], bins) = (self.reach(), self.counts.len());
        let bin = ((number - low) / (high - low) + 1.0) * (bins / 3) as f64;
        self.counts[(bin as usize).min(bins - 1)] += 1;
        self.extremes = [self.extremes[0].min(number), self.extremes[1].max(number)];
        let is_clipped = |number| !(low..high).contains(&number);
        self.harmed += u64::from(is_clipped(number) && is_clipped(felt));
        let rounded = ((felt / self.step).round() * self.step).clamp(self.ends[0], self.ends[1]);
        self.rounding.add_one(felt, rounded);
    }

    pub fn total(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// How many numbers lie beyond the grid's ends.
    pub fn clipped(&self) -> u64 {
        let third = self.counts.len() / 3;
        self.total() - self.counts[third..2 * third].iter().sum::<u64>()
    }
}
