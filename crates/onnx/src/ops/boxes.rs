//! Non-maximum suppression, and pools over boxes.

use litesmith_ir::compose::{Step, counted_loop, just_above};

use super::prelude::*;
use super::sampling::{at_edges, last_pixel, linear_taps};
use super::searching::true_places;
use super::windows::channels_last;

pub const OPS: Table = &[("NonMaxSuppression", suppress), ("RoiAlign", align)];

/// Suppresses each image's classes apart, and gives a row of image, class and box for each keeper.
fn suppress(n: &mut Node) -> Result<Items> {
    let (mut boxes, scores) = (n.ranked(0, 3..=3)?, n.ranked(1, 3..=3)?);
    let wanted = if n.has(2) { n.sizes_at(2)? } else { vec![n.index(0)] };
    let [wanted] = wanted[..] else { bail!("the limit must be one number") };
    let (classes, box_count) = (n.size_of(scores, 1)?, n.size_of(scores, 2)?);
    let limit = n.build(wanted.at_most(box_count).at_least(0.0))?;
    if n.dim(limit).is(0) {
        return one(n.zeros(DType::I64, &[0, 3]));
    }
    if n.flag("center_point_box") {
        let (centres, sides) =
            (n.slice_axis(boxes, 2, [0, 2, 1])?, n.slice_axis(boxes, 2, [2, 4, 1])?);
        let corners = vec![n.build(centres - sides * 0.5)?, n.build(centres + sides * 0.5)?];
        boxes = n.concat(corners, 2)?;
    }
    let (threshold, least_score) =
        (n.scalar_or(3, DType::F32, 0.0)?, n.scalar_or(4, DType::F32, f64::NEG_INFINITY)?);
    let (most_overlap, rows) = (n.build(just_above(threshold))?, n.merge_with_next(scores, 0)?);
    let (pairs, blank) = (n.size_of(rows, 0)?, n.count_up_to(limit)?);
    let steady = [boxes, rows, classes, limit, most_overlap, least_score];
    let (_, kept) = counted_loop(n, pairs, &[], &steady, &[blank], |n, pair, _, steady| {
        let &[boxes, rows, classes, limit, most_overlap, least_score] = steady else {
            unreachable!()
        };
        let (image, softness) = (n.build(pair.floor_div(classes))?, n.scalar(DType::F32, 0.0));
        let (boxes, scores) = (n.gather(boxes, image, 0)?, n.gather(rows, pair, 0)?);
        let found = n.op_with_results(Suppress {
            boxes,
            scores,
            limit,
            most_overlap,
            least_score,
            softness,
        })?;
        let is_box = n.count_up_to(limit)?.below(found[2]);
        Ok(Step {
            carried: Vec::new(),
            rows: vec![n.build(is_box.select(found[0], -1.0))?],
            place: pair,
        })
    })?;
    let kept = n.reshape(kept[0], &[-1])?;
    let is_box = n.build(kept.not_below(0.0))?;
    let places = true_places(n, is_box)?;
    let pair = n.build(places.cast(DType::I32).floor_div(limit))?;
    let columns = [
        n.build(pair.floor_div(classes))?,
        n.build(pair.floor_mod(classes))?,
        n.gather(kept, places, 0)?,
    ];
    let rows = n.stack(&columns, 1)?;
    n.give_formula(rows.cast(DType::I64))
}

/// Pools a grid of samples in each cell of each box. Where boxes choose their number of samples,
/// all take as many as the largest, and repeat their last.
fn align(n: &mut Node) -> Result<Items> {
    let (x, boxes, owners) = (n.ranked(0, 4..=4)?, n.ranked(1, 2..=2)?, n.ranked(2, 1..=1)?);
    let is_centred = n.version >= 16
        && n.choice("coordinate_transformation_mode", "half_pixel output_half_pixel")?
            == "half_pixel";
    let (averages, ratio) =
        (n.choice("mode", "avg max")? == "avg", n.int("sampling_ratio").unwrap_or(0));
    let scaled = boxes * n.float_or("spatial_scale", 1.0) - if is_centred { 0.5 } else { 0.0 };
    let (boxes, owners) = (n.build(scaled)?, n.build(owners.cast(DType::I32))?);
    let cells = [n.count("output_height", Some(1))?, n.count("output_width", Some(1))?];
    one(channels_last(n, x, |n, images| {
        let (mut taps, mut sizes) = (Vec::new(), vec![n.size_of(boxes, 0)?]);
        for (axis, cells) in cells.into_iter().enumerate() {
            let [start, end] = [1, 3]
                .map(|column| column - axis as i64)
                .map(|at| n.slice_axis(boxes, 1, [at, at + 1, 1]));
            let (start, end) = (n.append_axes(start?, 1)?, n.append_axes(end?, 1)?);
            let cell = n.build(
                if is_centred { end - start } else { (end - start).at_least(1.0) } / cells as f64,
            )?;
            let samples = n.build(if ratio > 0 {
                (ratio as f64).into()
            } else {
                cell.unary(UnaryKind::Ceil)
            })?;
            let all_axes = Vec::from_iter(0..n.rank(samples));
            let most = n.reduce(ReduceKind::Max, samples, &all_axes, false)?;
            let most = n.build(most.at_least(1.0).cast(DType::I32))?;
            let (steps, starts) = (
                n.count_up_to(most)?.cast(DType::F32),
                n.table([cells, 1], |cell, _| cell as f64)?,
            );
            let step = steps.clone().at_most(samples - 1.0) + 0.5;
            let at = n.build(start + starts * cell + step * cell / samples.at_least(1.0))?;
            let last = last_pixel(n, images, axis + 1)?;
            let share = if averages {
                steps.below(samples).cast(DType::F32) / samples.at_least(1.0)
            } else {
                samples.above(0.0).cast(DType::F32)
            };
            let share =
                n.build(share * at.not_below(-1.0).and(at.not_above(last + 1.0)).cast(DType::F32))?;
            let (at, runs) =
                (n.build(at.at_most(last).at_least(0.0))?, [[1, 2, 0], [1, 0, 2]][axis]);
            let (at, share) = (n.merge_axes(at, &runs)?, n.merge_axes(share, &runs)?);
            taps.push(
                linear_taps(at)
                    .into_iter()
                    .map(|(place, weight)| at_edges((place, weight * share), last))
                    .collect(),
            );
            sizes.extend([n.index(cells as i64), most]);
        }
        let owners = n.append_axes(owners, 2)?;
        let terms = n.weighted_pixels(images, owners, &taps)?;
        let (by, kind) = if averages {
            (BinaryKind::Add, ReduceKind::Sum)
        } else {
            (BinaryKind::Maximum, ReduceKind::Max)
        };
        let samples = n.combine_all(by, &terms)?;
        sizes.push(n.size_of(images, 3)?);
        let grids = n.reshape_to(samples, &sizes)?;
        n.reduce(kind, grids, &[2, 4], false)
    })?)
}
