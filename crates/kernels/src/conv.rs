//! Convolution and transposed convolution as matrix products. Tensors are channels-last.

use crate::gemm::{self, Epilogue, Packed, Rows};
use crate::strided::{self, Layout};
use crate::window::Window;
use crate::{Cpu, Pool, elementwise};

/// Packs a filter `[outputs, height, width, inputs per group]` as one matrix per group.
pub fn pack_filter(
    cpu: Cpu,
    pool: &mut Pool,
    filter: &[f32],
    [outputs, depth]: [usize; 2],
    groups: usize,
) -> Vec<Packed> {
    let columns = outputs / groups;
    let transposed = Layout::dense(&[columns, depth]).permuted(&[1, 0]);
    (0..groups)
        .map(|group| &filter[group * columns * depth..])
        .map(|values| Packed::new(cpu, pool, [depth, columns], values, &transposed))
        .collect()
}

pub fn convolve(
    cpu: Cpu,
    pool: &mut Pool,
    (window, input): (&Window, &[f32]),
    groups: &[Packed],
    epilogue: Epilogue,
    out: &mut [f32],
) {
    if out.is_empty() {
        return;
    }
    // Copying the input into a border of zeros costs little beside the product, and spares the
    // inner loop any test.
    let (channels, [height, width]) = (window.channels, window.padded_input());
    let padded = ([height, width] != window.input).then(|| {
        let shape = [window.batch, height, width, channels];
        let mut padded = pool.take(shape.iter().product::<usize>() * size_of::<f32>());
        padded.as_mut_slice::<f32>().fill(0.0);
        let to = Layout::dense(&shape).stepped(1, window.before[0], 1);
        let to = to.stepped(2, window.before[1], 1);
        let shape = [window.batch, window.input[0], window.input[1], channels];
        let from = Layout::dense(&shape);
        strided::copy_typed(cpu, &shape, (input, &from), (padded.as_mut_slice(), &to));
        padded
    });
    let values = padded.as_ref().map_or(input, |padded| padded.as_slice());

    // Neighbouring taps that are neighbours in memory too make one run.
    let runs_per_row =
        if groups.len() == 1 && window.dilation[1] == 1 { 1 } else { window.size[1] };
    let runs: Vec<usize> = (0..window.size[0])
        .flat_map(|y| (0..runs_per_row).map(move |x| (y, x)))
        .map(|(y, x)| (y * window.dilation[0] * width + x * window.dilation[1]) * channels)
        .collect();
    let starts = |first: usize, starts: &mut [usize]| {
        let [rows, columns] = window.output;
        let (mut image, mut y, mut x) =
            (first / (rows * columns), first / columns % rows, first % columns);
        for start in starts {
            let row = image * height + y * window.stride[0];
            *start = (row * width + x * window.stride[1]) * channels;
            x += 1;
            if x == columns {
                (y, x) = (y + 1, 0);
            }
            if y == rows {
                (image, y) = (image + 1, 0);
            }
        }
    };
    for (group, filter) in groups.iter().enumerate() {
        let values = &values[group * (channels / groups.len())..];
        let first = group * filter.columns;
        let epilogue = Epilogue { bias: epilogue.bias.map(|bias| &bias[first..]), ..epilogue };
        let out = (&mut *out, groups.len() * filter.columns, first);
        gemm::multiply_rows(
            cpu,
            &Rows { values, starts: &starts, runs: &runs },
            filter,
            epilogue,
            out,
        );
    }
    if let Some(padded) = padded {
        pool.give(padded);
    }
}

/// Packs a filter `[outputs, taps, inputs]` so that one product gives every tap of a pixel.
pub fn pack_transposed_filter(
    cpu: Cpu,
    pool: &mut Pool,
    filter: &[f32],
    [outputs, taps, inputs]: [usize; 3],
) -> Packed {
    let shape = [taps, outputs, inputs];
    let from = Layout::dense(&[outputs, taps, inputs]).permuted(&[1, 0, 2]);
    let mut by_tap = vec![0.0; filter.len()];
    strided::copy_typed(cpu, &shape, (filter, &from), (&mut by_tap, &Layout::dense(&shape)));
    pack_filter(cpu, pool, &by_tap, [taps * outputs, inputs], 1).remove(0)
}

/// `window` describes the convolution that this is the transpose of: its input is our output.
pub fn convolve_transposed(
    cpu: Cpu,
    pool: &mut Pool,
    (window, input): (&Window, &[f32]),
    filter: &Packed,
    epilogue: Epilogue,
    out: &mut [f32],
) {
    if out.is_empty() {
        return;
    }
    let (channels, [height, width], [rows, columns]) =
        (window.channels, window.input, window.output);
    match epilogue.bias {
        Some(bias) => out.chunks_exact_mut(channels).for_each(|pixel| pixel.copy_from_slice(bias)),
        None => out.fill(0.0),
    }
    // A few rows at a time, so that their taps are still in cache when they are added up.
    let row_taps = columns * filter.columns;
    let band = (32 * 1024 / row_taps.max(1)).max(1);
    let mut scratch = pool.take(band * row_taps * size_of::<f32>());
    for first in (0..window.batch * rows).step_by(band) {
        let count = band.min(window.batch * rows - first);
        let taps = &mut scratch.as_mut_slice()[..count * row_taps];
        gemm::multiply(cpu, &input[first * columns * filter.depth..], filter, Epilogue::NONE, taps);
        for (row, taps) in (first..).zip(taps.chunks_exact(row_taps)) {
            let image = &mut out[row / rows * height * width * channels..];
            let (ys, top) = window.taps_inside(0, row % rows);
            for (x, taps) in taps.chunks_exact(filter.columns).enumerate() {
                let (xs, left) = window.taps_inside(1, x);
                for (y, tap_y) in (top..).zip(ys.clone()) {
                    let from = (tap_y * window.size[1] + xs.start) * channels;
                    let taps = &taps[from..][..xs.len() * channels];
                    let pixels = &mut image[(y * width + left) * channels..];
                    pixels.iter_mut().zip(taps).for_each(|(sum, tap)| *sum += tap);
                }
            }
        }
    }
    pool.give(scratch);
    elementwise::clamp(cpu, epilogue.clamp, out);
}
