//! Resizing, patches and morphology.

use litesmith_ir::compose::{Convolution, Filter, Resampling};

use super::network::Format;
use super::prelude::*;

pub const OPS: Table = &[
    ("ResizeBilinear", |n| resize(n, ResizeKind::Bilinear)),
    ("ResizeNearestNeighbor", |n| resize(n, ResizeKind::Nearest)),
    ("ResizeBicubic ResizeArea ScaleAndTranslate", resample),
    ("ExtractImagePatches ExtractVolumePatches", patches),
    ("Dilation2D", dilate),
    ("MaxPoolWithArgmax", max_pool_with_argmax),
];

fn resize(n: &mut Node, kind: ResizeKind) -> Result<Items> {
    let (mut input, size) = (n.operand(0)?, n.sizes_at(1)?);
    if kind == ResizeKind::Bilinear {
        input = n.build(input.cast(DType::F32))?;
    }
    n.give(Resize {
        kind,
        input,
        size,
        align_corners: n.flag("align_corners")?,
        half_pixel: n.flag("half_pixel_centers")?,
    })
}

fn resample(n: &mut Node) -> Result<Items> {
    let mut images = n.operand(0).and_then(|images| n.build(images.cast(DType::F32)))?;
    let align_corners = n.flag("align_corners")?;
    for (side, size) in n.numbers_at(1, "the new size")?.into_iter().enumerate() {
        let mut number_at = |index: usize| {
            let numbers = n.operand(index).map(|value| n.constant(value).map(Constant::to_f32s))?;
            numbers.and_then(|numbers| numbers.get(side).copied().map(f64::from)).ok_or_else(|| {
                error!("the scale and the shift must be constant")
                    .help("fix open sizes with `--input-shape`")
            })
        };
        let placement = (number_at(2), number_at(3));
        let how = match n.op_name() {
            "ResizeArea" => Resampling::Area { align_corners },
            "ResizeBicubic" => {
                Resampling::Bicubic { align_corners, half_pixel: n.flag("half_pixel_centers")? }
            }
            _ => Resampling::Filtered {
                filter: filter(n)?,
                scale: placement.0?,
                shift: placement.1?,
                antialias: n.flag_or("antialias", true)?,
            },
        };
        images = n.resample(images, side + 1, size as usize, how)?;
    }
    one(images)
}

fn filter(n: &Node) -> Result<Filter> {
    Ok(match n.text("kernel_type")?.as_str() {
        "lanczos1" => Filter::Lanczos(1.0),
        "lanczos3" | "" => Filter::Lanczos(3.0),
        "lanczos5" => Filter::Lanczos(5.0),
        "gaussian" => Filter::Gaussian,
        "box" => Filter::Box,
        "triangle" => Filter::Triangle,
        "keyscubic" => Filter::Cubic(-0.5),
        "mitchellcubic" => Filter::Mitchell,
        other => bail!("there is no filter `{other}`"),
    })
}

/// What each tap of the node's window sees of `input`.
fn taps(n: &mut Node, input: Value, size: &[usize], fill: f64) -> Result<Vec<Value>> {
    let format = Format::of(n)?;
    let how = Convolution {
        dilation: format.spatial(n, "rates", size.len())?,
        ..format.convolution(n, size.len())?
    };
    n.taps(input, size, &how, fill)
}

fn patches(n: &mut Node) -> Result<Items> {
    let input = n.operand(0)?;
    let last = n.type_of(input).axis(-1)?;
    let size = Format::of(n)?.spatial(n, "ksizes", last.saturating_sub(1))?;
    let taps = taps(n, input, &size, 0.0)?;
    one(n.concat(taps, last)?)
}

fn dilate(n: &mut Node) -> Result<Items> {
    let [input, filter] = n.operands()?;
    let (size, weights) =
        ([n.fixed_size(filter, 0)?, n.fixed_size(filter, 1)?], n.merge_with_next(filter, 0)?);
    let mut largest = None;
    for (index, tap) in (0..).zip(taps(n, input, &size, f32::MIN.into())?) {
        let raised = tap + n.index_axis(weights, 0, index)?;
        largest =
            Some(n.build(largest.map_or(raised.clone(), |earlier| raised.at_least(earlier)))?);
    }
    many(largest)
}

/// The taps of a tensor of the elements' numbers say where each maximum came from.
fn max_pool_with_argmax(n: &mut Node) -> Result<Items> {
    let (input, size, to) =
        (n.operand(0)?, Format::of(n)?.spatial(n, "ksize", 2)?, n.dtype_or("Targmax", DType::I64)?);
    let mut sizes = n.sizes_of(input)?;
    if !n.flag("include_batch_in_index")? && !sizes.is_empty() {
        sizes[0] = n.scalar(DType::I32, 1.0);
    }
    let count = sizes
        .clone()
        .into_iter()
        .try_fold(n.scalar(DType::I32, 1.0), |count, size| n.build(size * count))?;
    let numbers = n.count_up_to(count).and_then(|numbers| n.reshape_to(numbers, &sizes))?;
    let mut candidates =
        taps(n, input, &size, f64::NEG_INFINITY)?.into_iter().zip(taps(n, numbers, &size, -1.0)?);
    let (mut largest, mut place) = candidates.next().expect("a window has a tap");
    place = n.broadcast_like(place, largest)?;
    for (value, number) in candidates {
        let wins = n.build(value.above(largest).or(place.below(0.0)))?;
        (largest, place) =
            (n.build(wins.select(value, largest))?, n.build(wins.select(number, place))?);
    }
    many([largest, n.build(place.cast(to))?])
}
