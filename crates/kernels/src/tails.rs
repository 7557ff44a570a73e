//! Histograms of each channel's tails, in which every value counts by a weight of its own.

use fearless_simd::{Simd, dispatch, f32x16, prelude::*};

use crate::Cpu;

/// How many thresholds each tail has.
pub const CUTS: usize = 6;
const LANES: usize = 16;
/// Rows that are summed up in registers. They stay in cache while the columns take their turns.
const BAND: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tails {
    /// Below zero and above it, for each threshold: the sum of each value's weight times how far it
    /// lies beyond.
    pub excess: [[f32; CUTS]; 2],
    pub squared_weights: f32,
}

type Lanes = [f32; LANES];
type Sums = ([[Lanes; CUTS]; 2], Lanes);

/// The last axis of `values` runs over the channels. The thresholds of a channel are its `reach`
/// below and above zero, times each of the `shares`.
pub fn tails(
    cpu: Cpu,
    (values, weights): (&[f32], &[f32]),
    reach: &[[f32; 2]],
    shares: [f32; CUTS],
) -> Vec<Tails> {
    // Several rows side by side fill whole vectors.
    let channels = reach.len();
    let width = (channels << LANES.ilog2().saturating_sub(channels.trailing_zeros())) / LANES;
    let reach_of = |block: usize| {
        [0, 1]
            .map(|side| std::array::from_fn(|lane| reach[(block * LANES + lane) % channels][side]))
    };
    let reaches: Vec<[Lanes; 2]> = (0..width).map(reach_of).collect();
    let mut sums = vec![Sums::default(); width];
    let [(values, last_values), (weights, last_weights)] = [values, weights].map(|all| {
        let (blocks, rest) = all.as_chunks::<LANES>();
        (blocks, std::array::from_fn(|lane| rest.get(lane).copied().unwrap_or(0.0)))
    });
    dispatch!(cpu.level, simd => {
        for (values, weights) in values.chunks(BAND * width).zip(weights.chunks(BAND * width)) {
            for (block, (sums, reach)) in sums.iter_mut().zip(&reaches).enumerate().take(values.len()) {
                add(simd, sums, [&values[block..], &weights[block..]], width, (reach, shares));
            }
        }
        let block = values.len() % width;
        add(simd, &mut sums[block], [&[last_values], &[last_weights]], 1, (&reaches[block], shares));
    });

    let mut found = vec![Tails::default(); channels];
    for (column, channel) in (0..width * LANES).zip((0..channels).cycle()) {
        let (own, (excess, squares), lane) =
            (&mut found[channel], &sums[column / LANES], column % LANES);
        let pairs = own.excess.as_flattened_mut().iter_mut().zip(excess.as_flattened());
        pairs.for_each(|(sum, lanes)| *sum += lanes[lane]);
        own.squared_weights += squares[lane];
    }
    found
}

/// Adds one block from each `width`.
#[inline(always)]
fn add<S: Simd>(
    simd: S,
    sums: &mut Sums,
    [values, weights]: [&[Lanes]; 2],
    width: usize,
    (reach, shares): (&[Lanes; 2], [f32; CUTS]),
) {
    let zero = f32x16::splat(simd, 0.0);
    let (mut excess, mut cuts, mut squares) = ([[zero; CUTS]; 2], [[zero; CUTS]; 2], zero);
    for side in 0..2 {
        for cut in 0..CUTS {
            cuts[side][cut] = f32x16::from_slice(simd, &reach[side]) * shares[cut];
        }
    }
    for at in (0..values.len()).step_by(width) {
        let (x, weight) =
            (f32x16::from_slice(simd, &values[at]), f32x16::from_slice(simd, &weights[at]));
        for (side, x) in [-x, x].into_iter().enumerate() {
            for cut in 0..CUTS {
                excess[side][cut] =
                    (x - cuts[side][cut]).max(zero).mul_add(weight, excess[side][cut]);
            }
        }
        squares = weight.mul_add(weight, squares);
    }
    let pairs = sums.0.as_flattened_mut().iter_mut().zip(excess.as_flattened());
    for (sum, more) in pairs.chain([(&mut sums.1, &squares)]) {
        (f32x16::from_slice(simd, sum) + *more).store_slice(sum);
    }
}
