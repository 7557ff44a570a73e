//! Finds the factors with which all roundings together cost least.
//!
//! A channel that grows is rounded more finely, but in the end widens its tensor's grid, and it
//! makes the errors in the next layer's weights count for more. With a high norm in place of each
//! maximum the sum is convex in the factors' logarithms, so setting each factor in turn to where
//! its pulls cancel converges.

use rayon::prelude::*;

/// Stands for the largest of many ends. It also keeps channels that matter little away from them.
const END_NORM: i32 = 16;
/// The largest weight of a row, by the sizes of the columns, if weights are roughly normal.
const COLUMN_NORM: i32 = 6;
const ROUNDS: usize = 40;

/// One rounding. Its cost is the sum of its `gains`, each times the square of its channel's factor
/// or of the inverse, times the square of the width of its grid.
pub(super) struct Term {
    /// By channel; none for one whose factor is 1.
    pub classes: Vec<Option<usize>>,
    pub gains: Vec<f32>,
    pub width: Width,
}

pub(super) enum Width {
    /// Of a tensor: by channel, its ends below and above zero, which grow with its factor.
    Ends([Vec<f32>; 2]),
    /// Of weights: the size of each channel's column, which shrinks as its factor grows.
    Columns(Vec<f32>),
}

/// The norm of `sizes` times `factors`, and each one's share in it.
fn norm<const POWER: i32>(sizes: &[f32], factors: &[f32]) -> (f32, Vec<f32>) {
    let scaled = || sizes.iter().zip(factors).map(|(size, factor)| size * factor);
    let largest = scaled().fold(f32::MIN_POSITIVE, f32::max);
    // Tiny powers would be subnormal, which is slow.
    let mut shares = Vec::from_iter(scaled().map(|size| (size / largest).max(0.01).powi(POWER)));
    let total: f32 = shares.iter().sum();
    shares.iter_mut().for_each(|share| *share /= total);
    (largest * total.powf(1.0 / POWER as f32), shares)
}

impl Term {
    /// By channel: how much the cost would fall with the logarithm of its factor, and how much it
    /// would rise.
    fn pulls(&self, factors: &[f32]) -> [Vec<f32>; 2] {
        let own = self.classes.iter().map(|class| class.map_or(1.0, |class| factors[class]));
        let (own, sides): (Vec<f32>, Vec<_>) = match &self.width {
            Width::Ends(ends) => {
                let own = Vec::from_iter(own);
                let sides = ends.iter().map(|ends| norm::<END_NORM>(ends, &own)).collect();
                (own, sides)
            }
            Width::Columns(columns) => {
                let own = Vec::from_iter(own.map(f32::recip));
                let sides = vec![norm::<COLUMN_NORM>(columns, &own)];
                (own, sides)
            }
        };
        let width: f32 = sides.iter().map(|side| side.0).sum();
        let costs = self.gains.iter().zip(&own).map(|(gain, own)| gain * (width / own).powi(2));
        let costs = Vec::from_iter(costs);
        let (total, mut widening) = (costs.iter().sum::<f32>(), vec![0.0; own.len()]);
        for (size, shares) in &sides {
            widening
                .iter_mut()
                .zip(shares)
                .for_each(|(sum, share)| *sum += total * size / width * share);
        }
        if matches!(self.width, Width::Ends(_)) { [costs, widening] } else { [widening, costs] }
    }
}

/// By class, a factor from 1 to its limit.
pub(super) fn balance(terms: &[Term], limits: &[f32]) -> Vec<f32> {
    let mut factors = vec![1.0f32; limits.len()];
    for _ in 0..ROUNDS {
        let mut sums = vec![[0.0f32; 2]; limits.len()];
        let pulls: Vec<_> = terms.par_iter().map(|term| term.pulls(&factors)).collect();
        for (term, [up, down]) in terms.iter().zip(pulls) {
            for ((class, up), down) in term.classes.iter().zip(up).zip(down) {
                class
                    .iter()
                    .for_each(|&class| sums[class] = [sums[class][0] + up, sums[class][1] + down]);
            }
        }
        for ((factor, [up, down]), limit) in factors.iter_mut().zip(sums).zip(limits) {
            // The sixteenth root undoes the steepest norm.
            let step = (up / down).sqrt().sqrt().sqrt().sqrt();
            *factor = (*factor * if step.is_nan() { 1.0 } else { step.clamp(0.5, 2.0) })
                .min(*limit)
                .max(1.0);
        }
    }
    factors
}
