//! Where MediaPipe and the Task libraries do less than metadata can say.

use litesmith_ir::{DType, Function, Type, error};
use litesmith_tflite::metadata::Metadata;

use crate::{Diagnostic, Images, Result};

const STATE_PIXELS: &str = "say what the model expects, with `--image-mean` and `--image-std`; \
    `--image-std 1` is for pixels from 0 to 255";

/// The input, if the vision tasks would take the model by its shape.
fn colour_input(main: &Function) -> Option<(&str, &Type)> {
    let (name, ty) = main.inputs().next().filter(|_| main.input_names.len() == 1)?;
    (ty.rank() == 4 && matches!(ty.channels().fixed(), Some(3 | 4))).then_some((name, ty))
}

/// A float image that becomes uint8 will be given plain pixels, so a measured range will not do.
pub(super) fn check_takes_no_pixels(main: &Function) -> Result<()> {
    match colour_input(main).filter(|(_, ty)| ty.dtype == DType::F32) {
        Some((name, _)) => {
            Err(error!("apps will put plain pixels into the uint8 input `{name}`")
                .help(STATE_PIXELS))
        }
        None => Ok(()),
    }
}

/// Why a vision task would load the model and give wrong results.
pub(super) fn misreading(main: &Function, metadata: &Metadata) -> Option<Diagnostic> {
    let (name, ty) = colour_input(main)?;
    let stated = metadata.input(0).normalization;
    let is_loaded = ty.dtype == DType::U8 || stated.is_some();
    if is_loaded && ty.shape[1..3].iter().any(|side| side.fixed().is_none()) {
        return Some(
            error!("MediaPipe would shrink images to one pixel, as `{name}` has open sides").help(
                format!("fix them, as in `--input-shape {name}=1,224,224,{}`", ty.channels()),
            ),
        );
    }
    let stated = stated.filter(|_| ty.dtype == DType::U8)?;
    let grid = ty.quantization.as_deref();
    let (scale, zero) = grid.map_or((1.0, 0), |grid| (grid.scale(), grid.zero_points[0]));
    let images = Images::default().normalizing(&stated);
    // Within one level, as any rounded input is. Models commonly have 1/128 for 1/127.5.
    let agrees = |channel| {
        let ([black, white], level) = (images.ends(channel), images.mean_and_scale(channel).1);
        let error = |pixel: i32, wanted: f32| ((pixel - zero) as f32 * scale - wanted).abs();
        error(0, black).max(error(255, white)) <= level
    };
    (!(0..4).all(agrees)).then(|| {
        error!("apps put plain pixels into the uint8 input `{name}`, and ignore its {stated}")
            .note(format!("the input itself stands for mean {zero}, std {}", scale.recip()))
            .help("state those, or quantize the float model here without `--input-range`")
    })
}

/// Why MediaPipe would not load the model, though the metadata is right.
pub(super) fn refusal(main: &Function, metadata: &Metadata) -> Option<Diagnostic> {
    let refuse = |cause: &str, help: &str| {
        Some(error!("MediaPipe will not load this model: {cause}").help(help))
    };
    let is_signed = |(_, ty): (_, &Type)| ty.is_quantized() && ty.dtype != DType::U8;
    if main.inputs().chain(main.outputs()).any(is_signed) {
        return refuse(
            "an input or an output is int8 or int16",
            "use `--io-type float32` or `uint8`",
        );
    }
    let (_, ty) = main.inputs().next().filter(|_| main.input_names.len() == 1)?;
    let is_per_channel = |stated| Images::default().normalizing(stated).distinct_channels() > 1;
    match (colour_input(main), &metadata.input(0).normalization) {
        (Some(_), None) if ty.dtype.is_float() => {
            refuse("the image has no mean and deviation", STATE_PIXELS)
        }
        (Some(_), Some(stated)) if ty.dtype.is_float() && is_per_channel(stated) => {
            refuse("the channels differ in mean or deviation", "add `--raw-pixels`")
        }
        (None, Some(_)) if ty.rank() == 4 && ty.channels().fixed() == Some(1) => {
            refuse("the image is grey", "run it with LiteRT, or give the model 3 channels")
        }
        (None, _) if ty.rank() == 4 && ty.shape[1].fixed() == Some(3) => {
            refuse("the image is channels-first", "add `--channels-last`")
        }
        _ => None,
    }
}
