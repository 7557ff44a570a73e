//! Each kernel against the plain loops that define it, on seeded shapes and every instruction set.

use fastrand::Rng;
use litesmith_kernels::gemm::Epilogue;
use litesmith_kernels::quantize::{Grids, best_step, quantize};
use litesmith_kernels::reduce::{self, Extremes};
use litesmith_kernels::strided::{self, Layout};
use litesmith_kernels::window::{self, Window};
use litesmith_kernels::{Clamp, Cpu, Pool, conv, elementwise, fourier, integer, tails};

const CLAMP: Clamp = Clamp { low: -1.5, high: 2.0 };

fn for_cases(count: u64, check: impl Fn(Cpu, &mut Rng)) {
    for cpu in Cpu::every_level() {
        (0..count).for_each(|seed| check(cpu, &mut Rng::with_seed(seed)));
    }
}

fn values(rng: &mut Rng, len: usize) -> Vec<f32> {
    (0..len).map(|_| rng.f32() * 2.0 - 1.0).collect()
}

#[track_caller]
fn assert_close(found: &[f32], expected: &[f32], case: &dyn std::fmt::Debug) {
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(expected) {
        assert!((found - expected).abs() < 1e-4, "{found} is not {expected} in {case:?}");
    }
}

fn random_window(rng: &mut Rng, channels: usize, most_dilation: usize) -> Window {
    let mut pair =
        |range: std::ops::RangeInclusive<usize>| [(); 2].map(|()| rng.usize(range.clone()));
    let (input, size, stride) = (pair(5..=11), pair(1..=3), pair(1..=3));
    let dilation = pair(1..=most_dilation);
    let before = [0, 1].map(|axis| rng.usize(0..size[axis]));
    let output = [0, 1].map(|axis| {
        (input[axis] + 2 * before[axis] - (size[axis] - 1) * dilation[axis]).div_ceil(stride[axis])
    });
    Window { batch: rng.usize(1..=2), channels, input, output, size, stride, dilation, before }
}

/// Every (output pixel, tap, input pixel) that misses the padding.
fn taps(w: &Window) -> Vec<[usize; 3]> {
    let mut found = Vec::new();
    for pixel in 0..w.batch * w.output[0] * w.output[1] {
        for tap in 0..w.size[0] * w.size[1] {
            let at = [pixel / w.output[1] % w.output[0], pixel % w.output[1]];
            let offset = [tap / w.size[1], tap % w.size[1]];
            let [y, x] = [0, 1].map(|a| {
                (at[a] * w.stride[a] + offset[a] * w.dilation[a]).wrapping_sub(w.before[a])
            });
            if y < w.input[0] && x < w.input[1] {
                let image = pixel / (w.output[0] * w.output[1]);
                found.push([pixel, tap, (image * w.input[0] + y) * w.input[1] + x]);
            }
        }
    }
    found
}

/// The counts of input pixels, taps and output pixels.
fn counts(w: &Window) -> [usize; 3] {
    [w.batch * w.input[0] * w.input[1], w.size[0] * w.size[1], w.batch * w.output[0] * w.output[1]]
}

fn clamped(values: Vec<f32>) -> Vec<f32> {
    values.into_iter().map(|x| x.clamp(CLAMP.low, CLAMP.high)).collect()
}

#[test]
fn convolution() {
    for_cases(60, |cpu, rng| {
        let (groups, depth, columns) = (rng.usize(1..=2), rng.usize(1..=20), rng.usize(1..=70));
        let (w, outputs) = (random_window(rng, groups * depth, 2), groups * columns);
        let [inputs, size, pixels] = counts(&w);
        let (input, bias) = (values(rng, inputs * w.channels), values(rng, outputs));
        let filter = values(rng, outputs * size * depth);
        let mut expected = bias.repeat(pixels);
        for [pixel, tap, source] in taps(&w) {
            for (o, i) in (0..outputs).flat_map(|o| (0..depth).map(move |i| (o, i))) {
                expected[pixel * outputs + o] += filter[(o * size + tap) * depth + i]
                    * input[source * w.channels + o / columns * depth + i];
            }
        }
        let (pool, mut out) = (&mut Pool::default(), vec![f32::NAN; expected.len()]);
        let packed = conv::pack_filter(cpu, pool, &filter, [outputs, size * depth], groups);
        let epilogue = Epilogue { bias: Some(&bias), clamp: CLAMP };
        conv::convolve(cpu, pool, (&w, &input), &packed, epilogue, &mut out);
        assert_close(&out, &clamped(expected), &w);
    });
}

#[test]
fn transposed_convolution() {
    for_cases(40, |cpu, rng| {
        let (depth, outputs) = (rng.usize(1..=20), rng.usize(1..=20));
        let w = random_window(rng, outputs, 1);
        let [pixels, size, inputs] = counts(&w);
        let (input, bias) = (values(rng, inputs * depth), values(rng, outputs));
        let filter = values(rng, outputs * size * depth);
        let mut expected = bias.repeat(pixels);
        for [source, tap, pixel] in taps(&w) {
            for (o, i) in (0..outputs).flat_map(|o| (0..depth).map(move |i| (o, i))) {
                expected[pixel * outputs + o] +=
                    filter[(o * size + tap) * depth + i] * input[source * depth + i];
            }
        }
        let (pool, mut out) = (&mut Pool::default(), vec![f32::NAN; expected.len()]);
        let packed = conv::pack_transposed_filter(cpu, pool, &filter, [outputs, size, depth]);
        let epilogue = Epilogue { bias: Some(&bias), clamp: CLAMP };
        conv::convolve_transposed(cpu, pool, (&w, &input), &packed, epilogue, &mut out);
        assert_close(&out, &clamped(expected), &w);
    });
}

#[test]
fn depthwise_and_pools() {
    for_cases(60, |cpu, rng| {
        let channels = rng.choice([1, 3, 7, 16, 24, 40, 64, 96, 300]).unwrap();
        let w = random_window(rng, channels, 1);
        let [inputs, size, pixels] = counts(&w);
        let (input, bias) = (values(rng, inputs * channels), values(rng, channels));
        let filter = values(rng, size * channels);
        let mut weighted = bias.repeat(pixels);
        let mut seen = vec![Vec::new(); pixels * channels];
        for [pixel, tap, source] in taps(&w) {
            for channel in 0..channels {
                let x = input[source * channels + channel];
                weighted[pixel * channels + channel] += x * filter[tap * channels + channel];
                seen[pixel * channels + channel].push(x);
            }
        }
        let mut out = vec![f32::NAN; weighted.len()];
        let epilogue = Epilogue { bias: Some(&bias), clamp: CLAMP };
        window::depthwise(cpu, (&w, &input), &filter, epilogue, &mut out);
        assert_close(&out, &clamped(weighted), &w);

        window::max_pool(cpu, (&w, &input), Clamp::NONE, &mut out);
        let largest = seen.iter().map(|xs| xs.iter().copied().fold(-9.0, f32::max));
        assert_close(&out, &largest.collect::<Vec<_>>(), &w);

        window::average_pool(cpu, (&w, &input), Clamp::NONE, &mut out);
        let means = seen.iter().map(|xs| xs.iter().sum::<f32>() / xs.len() as f32);
        assert_close(&out, &means.collect::<Vec<_>>(), &w);
    });
}

/// The offset of the element with a row-major index.
fn offset(layout: &Layout, shape: &[usize], mut index: usize) -> usize {
    let mut offset = layout.offset as isize;
    for (size, stride) in shape.iter().zip(&layout.strides).rev() {
        offset += (index % size) as isize * stride;
        index /= size;
    }
    offset as usize
}

#[test]
fn strided_copies() {
    for_cases(150, |cpu, rng| {
        let own = [(); 3].map(|()| rng.choice([1, 2, 5, 9, 17, 35]).unwrap());
        let mut order = [0, 1, 2];
        rng.shuffle(&mut order);
        let (shape, mut from) = (order.map(|axis| own[axis]), Layout::dense(&own).permuted(&order));
        if let Some(axis) = [rng.usize(0..6)].into_iter().find(|&axis| axis < 3) {
            from = from.stepped(axis, shape[axis] - 1, -1);
        }
        let (width, len) = (rng.choice([1, 2, 4, 4, 4, 8]).unwrap(), own.iter().product::<usize>());
        let source: Vec<u8> = (0..=len * width).map(|_| rng.u8(..)).collect();
        let (source, mut out) = (&source[1..], vec![0; len * width]);
        strided::copy(cpu, width, &shape, (source, &from), (&mut out, &Layout::dense(&shape)));
        for (index, element) in out.chunks(width).enumerate() {
            assert_eq!(element, &source[offset(&from, &shape, index) * width..][..width]);
        }
    });
}

#[test]
fn broadcasting() {
    for_cases(100, |cpu, rng| {
        let full = [rng.usize(1..4), rng.usize(1..4), rng.usize(1..40)];
        let [left, right] = [(); 2].map(|()| full.map(|size| if rng.bool() { size } else { 1 }));
        let shape = [0, 1, 2].map(|axis| left[axis].max(right[axis]));
        let (lhs, rhs) = (values(rng, left.iter().product()), values(rng, right.iter().product()));
        let mut out = vec![f32::NAN; shape.iter().product()];
        elementwise::zip(cpu, (&lhs, &left), (&rhs, &right), (&mut out, &shape), |x, y| x - y);
        for (index, found) in out.into_iter().enumerate() {
            let at = |own: &[usize]| offset(&Layout::broadcast(own, 3), &shape, index);
            assert_eq!(found, lhs[at(&left)] - rhs[at(&right)]);
        }
    });
}

#[test]
fn sums() {
    for_cases(40, |cpu, rng| {
        let (outer, size, inner) = (rng.usize(1..4), rng.usize(1..100), rng.usize(1..3));
        let input = values(rng, outer * size * inner);
        let mut expected = vec![0.0; outer * inner];
        for (index, x) in input.iter().enumerate() {
            expected[index / (size * inner) * inner + index % inner] += x;
        }
        let mut out = vec![f32::NAN; expected.len()];
        reduce::axis(cpu, &input, [size, inner], &mut out, (0.0, |x, y| x + y));
        assert_close(&out, &expected, &(outer, size, inner));
    });
}

#[test]
fn extremes_notice_any_value_that_is_not_finite() {
    for_cases(60, |cpu, rng| {
        let len = rng.usize(1..300);
        let mut input = values(rng, len);
        let (min, max) = input.iter().fold((9.0f32, -9.0f32), |(a, b), &x| (a.min(x), b.max(x)));
        assert_eq!(Extremes::of(cpu, &input), Extremes { min, max, finite: true });
        input[rng.usize(0..len)] =
            rng.choice([f32::NAN, f32::INFINITY, f32::NEG_INFINITY]).unwrap();
        assert!(!Extremes::of(cpu, &input).finite);
    });
}

#[test]
fn quantizing_rounds_ties_to_even_and_saturates() {
    for cpu in Cpu::every_level() {
        let grids = Grids { scales: &[0.5, 2.0], zero_points: &[0, -100], run: 3 };
        let mut out = [0i8; 6];
        quantize(cpu, &[0.25, 0.75, 5.0, -1e9, 1e9, -0.8], 1, grids, &mut out);
        assert_eq!(out, [0, 2, -98, -128, 127, -2]);
    }
}

#[test]
fn columns_have_their_extremes() {
    for_cases(60, |cpu, rng| {
        let (rows, columns) = (rng.usize(1..300), rng.usize(1..50));
        let mut input = values(rng, rows * columns);
        let (mut least, mut greatest) =
            (vec![f32::INFINITY; columns], vec![f32::NEG_INFINITY; columns]);
        assert!(reduce::merge_columns(cpu, &input, &mut least, &mut greatest));
        for column in 0..columns {
            let own = Extremes::of(
                cpu,
                &Vec::from_iter(input[column..].iter().step_by(columns).copied()),
            );
            assert_eq!((least[column], greatest[column]), (own.min, own.max));
        }
        input[rng.usize(..rows * columns)] = f32::NEG_INFINITY;
        assert!(!reduce::merge_columns(cpu, &input, &mut least, &mut greatest));
    });
}

#[test]
fn tails_sum_what_lies_beyond() {
    const SHARES: [f32; tails::CUTS] = [0.1, 0.2, 0.3, 0.5, 0.7, 0.9];
    for_cases(60, |cpu, rng| {
        let (rows, channels) = (rng.usize(1..150), rng.usize(1..50));
        let (input, weights) = (values(rng, rows * channels), values(rng, rows * channels));
        let reach = Vec::from_iter((0..channels).map(|_| [rng.f32(), rng.f32()]));
        for (channel, found) in
            tails::tails(cpu, (&input, &weights), &reach, SHARES).iter().enumerate()
        {
            let own = || input.iter().zip(&weights).skip(channel).step_by(channels);
            for (side, sign) in [-1.0, 1.0].into_iter().enumerate() {
                let excess = |share: f32| {
                    own()
                        .map(|(x, weight)| {
                            weight * (sign * x - share * reach[channel][side]).max(0.0)
                        })
                        .sum()
                };
                assert_close(&found.excess[side], &SHARES.map(excess), &(rows, channels));
            }
            assert_close(
                &[found.squared_weights],
                &[own().map(|(_, weight)| weight * weight).sum()],
                &(rows, channels),
            );
        }
    });
}

#[test]
fn mixing_multiplies_by_its_matrices() {
    for_cases(12, |cpu, rng| {
        let (block, rows) = (16usize << rng.usize(..3), rng.usize(1..5));
        let (input, across) = (values(rng, 2 * rows * block), values(rng, rows * rows));
        let mut found = input.clone();
        fourier::hadamard(cpu, &mut found, block);
        fourier::mix_rows(cpu, &mut found, block, &across);
        let expected = |to: usize| {
            let term = |from: usize| {
                let sign = if (to & from & (block - 1)).count_ones().is_multiple_of(2) {
                    1.0
                } else {
                    -1.0
                };
                input[to / (rows * block) * rows * block + from]
                    * sign
                    * across[to / block % rows * rows + from / block]
            };
            (0..rows * block).map(term).sum()
        };
        assert_close(&found, &Vec::from_iter((0..input.len()).map(expected)), &(block, rows));
    });
}

#[test]
fn the_best_step_is_the_one_that_the_values_lie_on() {
    for_cases(20, |cpu, rng| {
        let (steps, wanted) =
            (std::array::from_fn(|place| 1.0 + place as f32 / 37.0), rng.usize(..16));
        let input = Vec::from_iter((0..32).map(|_| rng.i32(-8..8) as f32 * steps[wanted]));
        assert_eq!(best_step(cpu, &input, None, [-8.0, 7.0], &steps), steps[wanted]);
    });
}

#[test]
fn integer_products_are_exact() {
    for_cases(20, |cpu, rng| {
        let [rows, depth, outputs] = [(); 3].map(|()| rng.usize(1..70));
        let weights = Vec::from_iter((0..outputs * depth).map(|_| rng.i8(-127..=127)));
        let (input, bias) =
            (Vec::from_iter((0..rows * depth).map(|_| rng.u8(..))), values(rng, outputs));
        // Processors whose products saturate compute in floats.
        let Some(filter) = integer::Filter::new(&weights, vec![1.0 / 256.0; outputs]) else {
            return;
        };
        let (mut found, epilogue) =
            (vec![0.0; rows * outputs], Epilogue { bias: Some(&bias), clamp: CLAMP });
        filter.multiply(
            cpu,
            &mut Pool::default(),
            (&input, |row| (1.0 / 512.0, 100 + row as i32)),
            epilogue,
            &mut found,
        );
        let expected = |at: usize| {
            let (row, output) = (at / outputs, at % outputs);
            let pairs = input[row * depth..].iter().zip(&weights[output * depth..][..depth]);
            let sum: i32 = pairs
                .map(|(&x, &weight)| (i32::from(x) - 100 - row as i32) * i32::from(weight))
                .sum();
            CLAMP.apply(sum as f32 / 131072.0 + bias[output])
        };
        assert_close(
            &found,
            &Vec::from_iter((0..rows * outputs).map(expected)),
            &(rows, depth, outputs),
        );
    });
}
