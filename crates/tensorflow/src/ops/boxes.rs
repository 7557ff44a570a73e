//! Non-maximum suppression, and crops of boxes.

use litesmith_ir::compose::just_above;

use super::prelude::*;

pub const OPS: Table = &[
    ("NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5", suppress),
    ("CombinedNonMaxSuppression", suppress_each_class),
    ("CropAndResize", crop_and_resize),
];

/// Suppresses each image's classes apart, then keeps the best of all: boxes, scores, classes, count.
fn suppress_each_class(n: &mut Node) -> Result<Items> {
    let [boxes, scores, limit, _, threshold, least_score] = n.operands()?;
    ensure!(n.rank(boxes) == 4 && n.rank(scores) == 3, "it needs a batch of boxes and of scores");
    let (images, classes, shared) =
        (n.fixed_size(scores, 0)?, n.fixed_size(scores, 2)?, n.fixed_size(boxes, 2)? == 1);
    let (each, mut total) = (n.number_at(2, "the limit")?, n.number_at(3, "the limit")?);
    let found = total.min(each.saturating_mul(classes as i64));
    if n.flag("pad_per_class")? {
        total = found;
    }
    let (most_overlap, softness) = (n.build(just_above(threshold))?, n.scalar(DType::F32, 0.0));
    let (places, count) = (n.count_up_to(limit)?, n.scalar(DType::I32, found as f64));
    let mut results: [Vec<Value>; 4] = Default::default();
    for image in 0..images as i64 {
        let (all_boxes, all_scores) =
            (n.index_axis(boxes, 0, image)?, n.index_axis(scores, 0, image)?);
        let (mut kept_boxes, mut kept_scores) = (Vec::new(), Vec::new());
        for class in 0..classes as i64 {
            let (boxes, scores) = (
                n.index_axis(all_boxes, 1, if shared { 0 } else { class })?,
                n.index_axis(all_scores, 1, class)?,
            );
            let kept = n.op_with_results(Suppress {
                boxes,
                scores,
                limit,
                most_overlap,
                least_score,
                softness,
            })?;
            kept_boxes.push(n.gather(boxes, kept[0], 0)?);
            kept_scores.push(n.build(places.below(kept[2]).select(kept[1], f64::NEG_INFINITY))?);
        }
        let (kept_boxes, input) = (n.concat(kept_boxes, 0)?, n.concat(kept_scores, 0)?);
        let best = n.op_with_results(TopK { input, count })?;
        let (is_box, mut corners) =
            (n.build(best[0].above(f64::NEG_INFINITY))?, n.gather(kept_boxes, best[1], 0)?);
        if n.flag_or("clip_boxes", true)? {
            corners = n.build(corners.at_least(0.0).at_most(1.0))?;
        }
        let class = n.build(best[1].floor_div(limit).cast(DType::F32))?;
        for (result, rows) in results.iter_mut().zip([corners, best[0], class]) {
            let (rank, padding) = (n.rank(rows), [[0, total - found], [0, 0]]);
            let rows = n
                .append_axes(is_box, rank - 1)
                .and_then(|is_box| n.build(is_box.select(rows, 0.0)))?;
            result.push(n.pad(rows, &padding[..rank], 0.0)?);
        }
        let ones = n.build(is_box.cast(DType::I32))?;
        results[3].push(n.reduce(ReduceKind::Sum, ones, &[0], false)?);
    }
    results.iter().map(|parts| n.stack(parts, 0).map(Item::Tensor)).collect()
}

fn suppress(n: &mut Node) -> Result<Items> {
    let [boxes, scores, limit, threshold] = n.operands()?;
    let mut optional = |index, default| {
        if n.inputs.len() > index { n.operand(index) } else { Ok(n.scalar(DType::F32, default)) }
    };
    let (least_score, softness) = (optional(4, f64::NEG_INFINITY)?, optional(5, 0.0)?);
    // When suppression is soft, no overlap drops a box.
    let most_overlap = n.build(softness.above(0.0).select(2.0, just_above(threshold)))?;
    let kept =
        n.op_with_results(Suppress { boxes, scores, limit, most_overlap, least_score, softness })?;
    let [mut indices, mut scores, count] = [kept[0], kept[1], kept[2]];
    if !n.flag("pad_to_max_output_size")? {
        let zero = n.scalar(DType::I32, 0.0);
        [indices, scores] =
            [n.extract_axis(indices, 0, zero, count)?, n.extract_axis(scores, 0, zero, count)?];
    }
    if n.op_name().ends_with('5') { many([indices, scores, count]) } else { many([indices, count]) }
}

/// Samples a grid in each box, whose corners are fractions of the image's sides.
fn crop_and_resize(n: &mut Node) -> Result<Items> {
    let ([images, boxes, owners], sizes) = (n.operands()?, n.numbers_at(3, "the crop size")?);
    ensure!(n.rank(images) == 4 && sizes.len() == 2, "it needs images and two sizes");
    let (images, nearest) = (n.build(images.cast(DType::F32))?, n.text("method")? == "nearest");
    let owners = n.reshape(owners, &[-1, 1, 1])?;
    let (mut taps, mut inside) = (Vec::new(), n.scalar(DType::Bool, 1.0));
    for (axis, &count) in sizes.iter().enumerate() {
        let side = n.size_of(images, axis + 1)?;
        let last = n.build((side - 1.0).cast(DType::F32))?;
        let mut corner = |column: usize| {
            n.index_axis(boxes, 1, column as i64).and_then(|corner| n.reshape(corner, &[-1, 1, 1]))
        };
        let (start, end, steps) =
            (corner(axis)?, corner(axis + 2)?, n.scalar(DType::I32, count as f64));
        let steps =
            n.count_up_to(steps).and_then(|steps| n.reshape(steps, [&[-1, 1][..], &[-1]][axis]))?;
        let at = n.build(match count {
            1 => (start + end) * 0.5 * last,
            _ => {
                start * last + steps.cast(DType::F32) * ((end - start) * last / (count - 1) as f64)
            }
        })?;
        inside = n.build(inside.and(at.not_below(0.0)).and(at.not_above(last)))?;
        let at = n.build(at.at_least(0.0).at_most(last))?;
        let low = n.build(if nearest { (at + 0.5).floor() } else { at.floor() })?;
        let neighbours = match nearest {
            true => vec![(low.into(), Formula::from(1.0))],
            false => vec![(low.into(), 1.0 - (at - low)), ((low + 1.0).at_most(last), at - low)],
        };
        taps.push(neighbours);
    }
    let terms = n.weighted_pixels(images, owners, &taps)?;
    let sum = n.combine_all(BinaryKind::Add, &terms)?;
    let (inside, outside) = (n.append_axes(inside, 1)?, n.float_or("extrapolation_value", 0.0)?);
    n.give_formula(inside.select(sum, f64::from(outside)))
}
