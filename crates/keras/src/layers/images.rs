//! Resizing and cropping of images, and augmentation as it behaves at inference.

use litesmith_ir::compose::{Filter, Resampling};

use super::prelude::*;

pub const LAYERS: Table = &[
    (
        "Resizing",
        "height width interpolation antialias crop_to_aspect_ratio pad_to_aspect_ratio fill_mode fill_value data_format",
        |c| on_images(c, resizing),
    ),
    ("CenterCrop", "height width data_format", |c| on_images(c, center_crop)),
    ("RandomCrop", "*", |c| match c.is_keras2() {
        true => on_images(c, fill_frame),
        false => Ok(c.floats()?.into()),
    }),
    (
        "AugMix CutMix Equalization MixUp Mosaic RandAugment RandomBrightness RandomColorDegeneration \
         RandomColorJitter RandomContrast RandomElasticTransform RandomErasing RandomFlip \
         RandomGaussianBlur RandomGrayscale RandomHeight RandomHue RandomInvert RandomPerspective \
         RandomPosterization RandomRotation RandomSaturation RandomSharpness RandomShear \
         RandomTranslation RandomWidth RandomZoom Solarization",
        "*",
        |c| Ok(c.floats()?.into()),
    ),
];

/// As `tf.image.resize` does it, to a `size` that is a vector.
pub fn resize(c: &mut Call, x: Value, size: Value, method: &str, antialias: bool) -> Result<Value> {
    let by_op = |c: &mut Call, kind, input| {
        c.op(Resize { kind, input, size, align_corners: false, half_pixel: true })
    };
    let floats = c.build(x.cast(DType::F32))?;
    let filter = match method {
        "nearest" => return by_op(c, ResizeKind::Nearest, x),
        "bilinear" if !antialias => return by_op(c, ResizeKind::Bilinear, floats),
        "bicubic" if !antialias => None,
        "area" => None,
        "bilinear" => Some(Filter::Triangle),
        "bicubic" => Some(Filter::Cubic(-0.5)),
        "lanczos3" => Some(Filter::Lanczos(3.0)),
        "lanczos5" => Some(Filter::Lanczos(5.0)),
        "gaussian" => Some(Filter::Gaussian),
        "mitchellcubic" => Some(Filter::Mitchell),
        other => bail!("the interpolation `{other}` is not supported"),
    };
    let sides = c.integers(size).filter(|sides| sides.len() == 2).ok_or_else(|| {
        error!("`{method}` interpolation needs fixed sizes")
            .help("fix open sizes with `--input-shape`")
    })?;
    sides.into_iter().zip(1..).try_fold(floats, |x, (side, axis)| {
        let scale = side as f64 / c.fixed_size(x, axis)? as f64;
        let how = match filter {
            Some(filter) => Resampling::Filtered { filter, scale, shift: 0.0, antialias },
            None if method == "area" => Resampling::Area { align_corners: false },
            None => Resampling::Bicubic { align_corners: false, half_pixel: true },
        };
        c.resample(x, axis, side as usize, how)
    })
}

/// The height and width that a layer gives.
type Frame = [usize; 2];

/// Applies `transform` to a batch of images with the channels last. One image makes a batch too.
fn on_images(
    c: &mut Call,
    transform: fn(&mut Call, Value, Frame) -> Result<Value>,
) -> Result<Argument> {
    let (x, frame) = (c.floats()?, [c.size("height")?, c.size("width")?]);
    let rank = c.rank(x);
    ensure!(matches!(rank, 3 | 4), "{} is no image", c.type_of(x));
    let batch = c.raise_rank(x, 4)?;
    let y = c.channels_last(batch, |c, x| transform(c, x, frame))?;
    Ok(c.squeeze(y, &[0][..4 - rank])?.into())
}

fn resize_to_frame(c: &mut Call, x: Value, frame: Frame) -> Result<Value> {
    let (method, antialias) = (c.text_or("interpolation", "bilinear")?, c.flag("antialias")?);
    let size = c.vector(&frame.map(|side| side as i64));
    resize(c, x, size, &method, antialias)
}

/// The height that gives `x` the proportions of `frame`, and the width that would.
fn proportional_sides(c: &mut Call, x: Value, frame: Frame) -> Result<[Value; 2]> {
    let ([height, width], sizes) = (frame.map(|side| side as f64), c.sizes_of(x)?);
    Ok([
        c.build((sizes[2] * height).floor_div(width))?,
        c.build((sizes[1] * width).floor_div(height))?,
    ])
}

fn middle(c: &mut Call, x: Value, sides: [Value; 2]) -> Result<Value> {
    sides.into_iter().zip(1..).try_fold(x, |x, (side, axis)| {
        let whole = c.size_of(x, axis)?;
        let side = c.build(side.at_most(whole).at_least(1.0))?;
        let start = c.build((whole - side).floor_div(2.0))?;
        c.extract_axis(x, axis, start, side)
    })
}

/// Resizes the largest middle part that has the frame's proportions.
fn fill_frame(c: &mut Call, x: Value, frame: Frame) -> Result<Value> {
    let sides = proportional_sides(c, x, frame)?;
    let part = middle(c, x, sides)?;
    resize_to_frame(c, part, frame)
}

fn resizing(c: &mut Call, mut x: Value, frame: Frame) -> Result<Value> {
    if c.flag("crop_to_aspect_ratio")? {
        return fill_frame(c, x, frame);
    }
    if c.flag("pad_to_aspect_ratio")? {
        ensure!(
            c.text_or("fill_mode", "constant")? == "constant",
            "only a constant `fill_mode` is supported"
        );
        let fill = c.number_or("fill_value", 0.0)?;
        for (side, axis) in proportional_sides(c, x, frame)?.into_iter().zip(1..) {
            let own = c.size_of(x, axis)?;
            let margin = c.build((side - own).at_least(0.0).floor_div(2.0))?;
            x = c.pad_axis(x, axis, [margin; 2], fill)?;
        }
    }
    resize_to_frame(c, x, frame)
}

/// An image that is too small is enlarged.
fn center_crop(c: &mut Call, x: Value, frame: Frame) -> Result<Value> {
    let (sizes, sides) = (c.sizes_of(x)?, frame.map(|side| c.scalar(DType::I32, side as f64)));
    let fits = c.build(sizes[1].not_below(sides[0]).and(sizes[2].not_below(sides[1])))?;
    let results =
        litesmith_ir::compose::branch(c, fits, &[x, sides[0], sides[1]], |c, fits, seen| {
            let y = if fits {
                middle(c, seen[0], [seen[1], seen[2]])?
            } else {
                fill_frame(c, seen[0], frame)?
            };
            Ok([y][..].into())
        })?;
    Ok(results[0])
}
