//! JPEG and PNG files as a model's input.

use std::io;
use std::path::Path;

use image::imageops::FilterType;
use image::{DynamicImage, ImageDecoder, ImageReader, ImageResult};
use litesmith_ir::{Constant, Function, Type, choices, ensure, error};

use crate::{Diagnostic, Result};

choices! {
    /// How an image gets the input's height and width.
    #[derive(Default)]
    ImageFit {
        /// Scale each side by its own factor.
        #[default]
        Stretch "stretch",
        /// Keep the proportions, and cut off the ends of the longer side.
        Crop "crop",
    }
}

/// How the app prepares an image: each value is `(pixel - mean) * scale`, with pixels from 0 to 255.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Images {
    pub fit: ImageFit,
    /// None, one for all channels, or one for each.
    pub mean: Vec<f32>,
    pub scale: Vec<f32>,
    /// Blue comes first, as in OpenCV.
    pub bgr: bool,
    /// This also says how arrays were prepared, so data without any image is no mistake.
    pub describes_arrays: bool,
}

/// JPEG's own limit.
const LONGEST_SIDE: u64 = 65_535;
const MOST_PIXELS: u64 = 1 << 28;

/// A few bytes of a file can state any size.
fn check_size(width: u64, height: u64) -> io::Result<()> {
    if width.max(height) > LONGEST_SIDE || width * height > MOST_PIXELS {
        return Err(io::Error::other(format!("an image of {width} by {height} is over the limit")));
    }
    Ok(())
}

fn decode(path: &Path) -> ImageResult<DynamicImage> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    let (width, height) = decoder.dimensions();
    check_size(width.into(), height.into())?;
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);
    Ok(image)
}

impl Images {
    /// Which of the last three axes has the channels, if this can be an image.
    pub(crate) fn channel_axis(ty: &Type) -> Option<usize> {
        let sizes = ty.shape.last_chunk::<3>().filter(|_| ty.rank() <= 4)?;
        [2, 0].into_iter().find(|&axis| matches!(sizes[axis].fixed(), Some(1 | 3 | 4)))
    }

    pub(crate) fn check_counts(&self, channels: usize) -> Result<()> {
        for (option, numbers) in [("mean", &self.mean), ("scale", &self.scale)] {
            ensure!(
                numbers.len() <= 1 || numbers.len() == channels,
                "`--image-{option}` has {} numbers, for {channels} channels",
                numbers.len()
            );
        }
        Ok(())
    }

    pub(crate) fn mean_and_scale(&self, channel: usize) -> (f32, f32) {
        let pick = |numbers: &[f32]| numbers.get(channel).or(numbers.first()).copied();
        (pick(&self.mean).unwrap_or(0.0), pick(&self.scale).unwrap_or(1.0))
    }

    pub(crate) fn prepare(&self, pixel: f32, channel: usize) -> f32 {
        let (mean, scale) = self.mean_and_scale(channel);
        (pixel - mean) * scale
    }

    /// The input that takes images, and which of its last three axes has the channels.
    pub(super) fn input(function: &Function) -> Result<(&Type, usize)> {
        let inputs: Vec<&Type> = function.inputs().map(|(_, ty)| ty).collect();
        let found = inputs
            .first()
            .filter(|_| inputs.len() == 1)
            .and_then(|&ty| Some((ty, Self::channel_axis(ty)?)));
        found.ok_or_else(|| {
            error!("images suit only a model with one input, of 1, 3 or 4 channels")
                .help("save the samples with `numpy.savez`")
        })
    }

    /// One sample, without a batch axis. An open height or width stays the image's own.
    pub(super) fn read(&self, path: &Path, function: &Function) -> Result<Constant> {
        let (input, channel_axis) = Self::input(function)?;
        let mut sizes = input.shape[input.rank() - 3..].to_vec();
        let channels = sizes.remove(channel_axis).size().expect("a fixed number of channels");
        self.check_counts(channels)?;
        let image = decode(path).map_err(|cause| Diagnostic::unreadable(path, cause))?;
        let [height, width] = [(0, image.height()), (1, image.width())]
            .map(|(axis, own)| sizes[axis].size().map_or(own, |size| size as u32));
        let image = match self.fit {
            ImageFit::Stretch => image.resize_exact(width, height, FilterType::Triangle),
            ImageFit::Crop => {
                let scaled = |own: u32, to: u32, from: u32| {
                    u64::from(own) * u64::from(to) / u64::from(from.max(1))
                };
                let uncut_width = scaled(image.width(), height, image.height()).max(width.into());
                let uncut_height = scaled(image.height(), width, image.width()).max(height.into());
                check_size(uncut_width, uncut_height).map_err(|cause| {
                    Diagnostic::unreadable(path, format!("it is too narrow to crop: {cause}"))
                })?;
                image.resize_to_fill(width, height, FilterType::Triangle)
            }
        };
        let mut pixels = match channels {
            1 => image.into_luma8().into_raw(),
            3 => image.into_rgb8().into_raw(),
            _ => image.into_rgba8().into_raw(),
        };
        if self.bgr && channels > 1 {
            pixels.chunks_exact_mut(channels).for_each(|pixel| pixel.swap(0, 2));
        }
        let prepare = |(&pixel, channel): (&u8, usize)| self.prepare(pixel.into(), channel);
        let values: Vec<f32> = pixels.iter().zip((0..channels).cycle()).map(prepare).collect();
        let array = Constant::new(&[height as usize, width as usize, channels], &values);
        Ok(if channel_axis == 0 { array.transposed(&[2, 0, 1]) } else { array })
    }
}
