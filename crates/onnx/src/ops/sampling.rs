//! Reading images at places that are computed as the model runs.

use litesmith_ir::compose::Tap;

use super::prelude::*;
use super::windows::{Window, channels_last, to_channels_last};

pub const OPS: Table =
    &[("GridSample", grid_sample), ("AffineGrid", affine_grid), ("DeformConv", deformed)];

/// Keys's cubic filter, with this slope at its first zero. `distance` is not negative.
pub fn cubic_weight(distance: Value, slope: f64) -> Formula {
    let near = Formula::polynomial(distance, &[1.0, 0.0, -slope - 3.0, slope + 2.0]);
    let far = Formula::polynomial(distance, &[-4.0, 8.0, -5.0, 1.0].map(|c| c * slope));
    distance.not_above(1.0).select(near, distance.below(2.0).select(far, 0.0))
}

/// The two pixels around each place. They may lie outside the image.
pub fn linear_taps(at: Value) -> Vec<Tap> {
    let share = at - at.floor();
    vec![(at.floor(), 1.0 - share.clone()), (at.floor() + 1.0, share)]
}

/// `last` is the index of an axis's last pixel.
pub fn at_edges((place, weight): Tap, last: Value) -> Tap {
    (place.at_most(last).at_least(0.0), weight)
}

fn zero_outside((place, weight): Tap, last: Value) -> Tap {
    let inside = place.clone().not_below(0.0).and(place.clone().not_above(last));
    (inside.clone().select(place, 0.0), inside.select(weight, 0.0))
}

pub fn last_pixel(b: &mut Builder, images: Value, axis: usize) -> Result<Value> {
    let size = b.size_of(images, axis)?;
    b.build((size - 1.0).cast(DType::F32))
}

/// The sum of each image's weighted pixels, for places whose first axis is the batch.
fn interpolate(b: &mut Builder, images: Value, like: Value, taps: &[Vec<Tap>]) -> Result<Value> {
    let owners = b.indices_along(like, 0)?;
    let terms = b.weighted_pixels(images, owners, taps)?;
    b.combine_all(BinaryKind::Add, &terms)
}

fn grid_sample(n: &mut Node) -> Result<Items> {
    let (x, aligned) = (n.ranked(0, 3..=6)?, n.flag("align_corners"));
    let (grid, axes) = (n.ranked(1, n.rank(x)..=n.rank(x))?, n.rank(x) - 2);
    ensure!(n.fixed_size(grid, axes + 1)? == axes, "the grid needs {axes} coordinates");
    let mode = n.choice("mode", "linear bilinear nearest cubic bicubic")?.trim_start_matches("bi");
    let padding = n.choice("padding_mode", "zeros border reflection")?;
    // How far the image's edge lies beyond the centre of its outermost pixel.
    let margin = if aligned { 0.0 } else { 0.5 };
    one(channels_last(n, x, |n, images| {
        let (mut all, mut at) = (Vec::new(), grid);
        for axis in 0..axes {
            let (share, last) = (
                n.index_axis(grid, axes + 1, (axes - 1 - axis) as i64)?,
                last_pixel(n, images, axis + 1)?,
            );
            let width = n.build(last + 2.0 * margin)?;
            at = n.build(((share + 1.0) * width - 2.0 * margin) * 0.5)?;
            let taps = match mode {
                "nearest" => vec![(at.round(), 1.0.into())],
                "linear" => linear_taps(at),
                _ => (-1..3)
                    .map(|offset| {
                        let place = n.build(at.floor() + f64::from(offset))?;
                        Ok((place.into(), cubic_weight(n.build((place - at).abs())?, -0.75)))
                    })
                    .collect::<Result<_>>()?,
            };
            let inside = |(place, weight): Tap| match padding {
                "zeros" => zero_outside((place, weight), last),
                "border" => at_edges((place, weight), last),
                _ => {
                    let folded = (place + margin).floor_mod((width * 2.0).at_least(1.0));
                    at_edges((width - (folded - width).abs() - margin, weight), last)
                }
            };
            all.push(taps.into_iter().map(inside).collect());
        }
        interpolate(n, images, at, &all)
    })?)
}

fn affine_grid(n: &mut Node) -> Result<Items> {
    let (theta, sizes, aligned) = (n.ranked(0, 3..=3)?, n.sizes_at(1)?, n.flag("align_corners"));
    ensure!(matches!(sizes.len(), 4 | 5), "it needs the shape of images or of volumes");
    let axes = sizes.len() - 2;
    let column = |n: &mut Node, column: usize| {
        let column = n.index_axis(theta, 2, column as i64)?;
        n.merge_axes(column, &[vec![1], vec![0; axes], vec![1]].concat())
    };
    let mut grid = column(n, axes)?;
    for (axis, &size) in sizes[2..].iter().enumerate() {
        let (at, size) = (n.count_up_to(size)?.cast(DType::F32) * 2.0, size.cast(DType::F32));
        let share = if aligned { at / (size - 1.0).at_least(1.0) } else { (at + 1.0) / size };
        let shares = n.build(share - 1.0)?;
        let (shares, direction) =
            (n.append_axes(shares, axes - axis)?, column(n, axes - 1 - axis)?);
        grid = n.build(grid + shares * direction)?;
    }
    one(grid)
}

/// Samples every tap of every window, and multiplies those by the filter.
fn deformed(n: &mut Node) -> Result<Items> {
    let [x, filter, offsets] = n.inputs()?;
    let (window, rank) = (Window::of_filter(n, x, filter)?, n.rank(x));
    let (groups, offset_groups) = (n.count("group", Some(1))?, n.count("offset_group", Some(1))?);
    let sides = (2..rank).map(|axis| n.fixed_size(x, axis)).collect::<Result<Vec<_>>>()?;
    let (places, channels) = (window.places(&sides)?, n.fixed_size(x, 1)?);
    let bases = window
        .axes()
        .map(|axis| window.coordinates(n, &places, axis))
        .collect::<Result<Vec<_>>>()?;
    let [taps, area] = [n.fixed_size(bases[0], 0)? as i64, n.fixed_size(bases[0], 1)? as i64];
    // Each group of channels that has offsets of its own is an image of its own.
    let apart = n.split_axis(x, 1, count("a group's size", (channels / offset_groups) as i64)?)?;
    let images = n.merge_with_next(apart, 0)?;
    let (images, offsets) =
        (to_channels_last(n, images)?, n.reshape(offsets, &[-1, taps, sides.len() as i64, area])?);
    let (mut all, mut at) = (Vec::new(), offsets);
    for (axis, base) in bases.into_iter().enumerate() {
        let (offset, last) =
            (n.index_axis(offsets, 2, axis as i64)?, last_pixel(n, images, axis + 1)?);
        at = n.build(offset + base)?;
        all.push(linear_taps(at).into_iter().map(|tap| zero_outside(tap, last)).collect());
    }
    let mut seen = interpolate(n, images, at, &all)?;
    if let Some(mask) = n.optional(4)? {
        let mask = n.reshape(mask, &[-1, taps, area, 1])?;
        seen = n.build(seen * mask)?;
    }
    let (columns, depth) = (n.move_axis(seen, 3, 1)?, (channels / groups) as i64 * taps);
    let columns = n.reshape(columns, &[-1, groups as i64, depth, area])?;
    let rows = n.reshape(filter, &[groups as i64, -1, depth])?;
    let (product, outputs) = (n.matmul(rows, columns)?, n.fixed_size(filter, 0)? as i64);
    let shape =
        Vec::from_iter([-1, outputs].into_iter().chain(places.iter().map(|&size| size as i64)));
    let result = n.reshape(product, &shape)?;
    let Some(bias) = n.optional(3)? else { return one(result) };
    let bias = n.append_axes(bias, rank - 2)?;
    n.give_formula(result + bias)
}
