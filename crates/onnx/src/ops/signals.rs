//! Fourier transforms, and the windows and filter banks that go with them. A last axis of two
//! holds the parts of complex numbers.

use std::f64::consts::TAU;

use litesmith_ir::compose::Complex;

use super::prelude::*;

pub const OPS: Table = &[
    ("DFT", transform),
    ("STFT", short_time),
    ("HannWindow", |n| window(n, [0.5, 0.5, 0.0])),
    ("BlackmanWindow", |n| window(n, [0.42, 0.5, 0.08])),
    ("HammingWindow", |n| match n.version {
        ..29 => window(n, [25.0 / 46.0, 21.0 / 46.0, 0.0]),
        _ => window(n, [n.float_or("alpha", 0.54), n.float_or("beta", 0.46), 0.0]),
    }),
    ("MelWeightMatrix", mel_filters),
];

/// The real part, and the imaginary one if there is one.
fn parts(b: &mut Builder, x: Value) -> Result<(Value, Option<Value>)> {
    let last = b.rank(x) - 1;
    let count = b.fixed_size(x, last)?;
    ensure!(matches!(count, 1 | 2), "the last axis of {} must be 1 or 2", b.type_of(x));
    Ok((b.index_axis(x, last, 0)?, (count == 2).then(|| b.index_axis(x, last, 1)).transpose()?))
}

/// Transforms the axis before the parts, after cropping or padding it to `length`.
fn transform_last(
    b: &mut Builder,
    x: Value,
    length: usize,
    one_sided: bool,
    inverse: bool,
) -> Result<Value> {
    let ((real, given), axis) = (parts(b, x)?, b.rank(x) - 2);
    let imaginary = given.map_or_else(|| b.filled_like(real, 0.0), Ok)?;
    let z = match (one_sided, inverse) {
        (true, true) => {
            let signal = b.inverse_real_fourier(Complex { real, imaginary }, &[length])?;
            return b.append_axes(signal, 1);
        }
        (true, false) => {
            ensure!(given.is_none(), "a complex signal has no one-sided transform");
            b.real_fourier(real, &[length])?
        }
        (false, _) => {
            let (real, imaginary) =
                (b.fit_length(real, axis, length)?, b.fit_length(imaginary, axis, length)?);
            b.fourier(Complex { real, imaginary }, axis, inverse)?
        }
    };
    b.stack(&[z.real, z.imaginary], axis + 1)
}

fn transform(n: &mut Node) -> Result<Items> {
    let (x, one_sided, inverse) = (n.ranked(0, 2..)?, n.flag("onesided"), n.flag("inverse"));
    let axis = match n.version {
        ..20 => n.int("axis").unwrap_or(1),
        _ if n.has(2) => n.number_at(2, "the axis")?,
        _ => -2,
    };
    let (axis, last) = (n.type_of(x).axis(axis)?, n.rank(x) - 2);
    ensure!(axis <= last, "the last axis holds the parts of complex numbers");
    let length = match (n.has(1), one_sided && inverse) {
        (true, _) => n.number_at(1, "the length")?,
        (false, true) => 2 * (n.fixed_size(x, axis)? as i64 - 1),
        (false, false) => n.fixed_size(x, axis)? as i64,
    };
    let moved = n.move_axis(x, axis, last)?;
    let result = transform_last(n, moved, count("the length", length)?, one_sided, inverse)?;
    one(n.move_axis(result, last, axis)?)
}

fn short_time(n: &mut Node) -> Result<Items> {
    let (signal, step) =
        (n.ranked(0, 2..=3)?, count("the step", n.number_at(1, "the step")?)? as f64);
    let is_flat = n.rank(signal) == 2;
    let (signal, window) = (n.append_axes(signal, is_flat.into())?, n.optional(2)?);
    let length = match window {
        _ if n.has(3) => n.number_at(3, "the frame's length")?,
        Some(window) => n.fixed_size(window, 0)? as i64,
        None => n.fixed_size(signal, 1)? as i64,
    };
    let (size, frame) = (n.size_of(signal, 1)?, n.index(length));
    let frame_count = n.build((size - frame).floor_div(step) + 1.0)?;
    let (frames, offsets) = (n.count_up_to(frame_count)?, n.count_up_to(frame)?);
    let frames = n.append_axes(frames, 1)?;
    let places = n.build(frames * step + offsets)?;
    let mut frames = n.gather(signal, places, 1)?;
    if let Some(window) = window {
        let window = n.append_axes(window, 1)?;
        frames = n.build(frames * window)?;
    }
    let one_sided = n.int("onesided") != Some(0);
    one(transform_last(n, frames, count("the frame's length", length)?, one_sided, false)?)
}

fn as_output_type(n: &mut Node, x: Value) -> Result<Items> {
    n.give_formula(x.cast(n.element("output_datatype").unwrap_or(Element::FLOAT).computed()?))
}

fn window(n: &mut Node, [level, first, second]: [f64; 3]) -> Result<Items> {
    let size = count("the size", n.number_at(0, "the size")?)?;
    let period = (size - usize::from(n.int("periodic") == Some(0))) as f64;
    let row = n.table([1, size], |_, place| {
        let angle = TAU * place as f64 / period;
        level - first * angle.cos() + second * (2.0 * angle).cos()
    })?;
    let weights = n.squeeze(row, &[0])?;
    as_output_type(n, weights)
}

/// Triangles whose corners are evenly spaced in mels, and rounded down to whole bins.
fn mel_filters(n: &mut Node) -> Result<Items> {
    let [bands, length, rate] =
        [0, 1, 2].map(|index| count("a size", n.number_at(index, "its sizes")?));
    let [low, high] =
        [3, 4].map(|index| n.real_at(index, "its edges").map(|hertz| (hertz / 700.0).ln_1p()));
    let (bands, length, rate, low, high) = (bands?, length?, rate?, low?, high?);
    let corner = |index: usize| {
        let hertz = 700.0 * (low + (high - low) * index as f64 / (bands + 2) as f64).exp_m1();
        (hertz * (length + 1) as f64 / rate as f64).floor()
    };
    let filters = n.table([length / 2 + 1, bands], |bin, band| {
        let (bin, peak) = (bin as f64, corner(band + 1));
        let foot = corner(if bin < peak { band } else { band + 2 });
        if bin == peak { 1.0 } else { (1.0 - (bin - peak).abs() / (foot - peak).abs()).max(0.0) }
    })?;
    as_output_type(n, filters)
}
