//! The one statement of how pixels are prepared: as metadata, as an input's range, or as ops.

use litesmith_ir::{Builder, Constant, DType, Function, Module, ensure, error};
use litesmith_tflite::metadata::{Metadata, Normalization};

use crate::{Diagnostic, Images, InputRange, Result};

/// The share of the pixels' range by which calibration data may overshoot, as resampling does.
const OVERSHOOT: f32 = 0.1;
/// Data that spans less of that range is suspect: 0 to 1 is half of -1 to 1.
const LEAST_SPAN: f32 = 0.55;

/// The shortest decimal whose reciprocal is `scale`, so that a deviation comes back as it was given.
fn reciprocal(scale: f32) -> f32 {
    let exact = 1.0 / f64::from(scale);
    let rounded = (0..8).filter_map(|digits| format!("{exact:.digits$e}").parse::<f64>().ok());
    rounded
        .into_iter()
        .find(|&std| (std as f32).recip() == scale || (1.0 / std) as f32 == scale)
        .unwrap_or(exact) as f32
}

impl Images {
    pub(super) fn is_stated(&self) -> bool {
        !self.mean.is_empty() || !self.scale.is_empty() || self.bgr
    }

    pub(super) fn normalizing(&self, stated: &Normalization) -> Self {
        let scale = stated.std.iter().map(|std| std.recip()).collect();
        Self { mean: stated.mean.clone(), scale, ..*self }
    }

    /// How many channels need a number of their own.
    pub(super) fn distinct_channels(&self) -> usize {
        let varies = |numbers: &[f32]| numbers.iter().any(|number| *number != numbers[0]);
        let lists = [&self.mean, &self.scale].into_iter().filter(|numbers| varies(numbers));
        lists.map(Vec::len).max().unwrap_or(1)
    }

    /// What a channel's black and white become.
    pub(super) fn ends(&self, channel: usize) -> [f32; 2] {
        [0.0, 255.0].map(|pixel| self.prepare(pixel, channel))
    }

    /// To within a tenth of a pixel's level.
    pub(super) fn agrees_with(&self, stated: &Normalization) -> bool {
        let other = Self::default().normalizing(stated);
        let agrees = |channel| {
            let ([a, b], [c, d]) = (self.ends(channel), other.ends(channel));
            (a - c).abs().max((b - d).abs()) <= (b - a).abs() / 2550.0
        };
        !self.bgr && (0..4).all(agrees)
    }

    /// Training code often gives its mean and deviation for pixels from 0 to 1.
    pub(super) fn doubt(&self) -> Option<Diagnostic> {
        let (mean, scale) = self.mean_and_scale(0);
        (0.0 < mean && mean < 1.0 && scale > 1.0).then(|| {
            error!("a mean of {mean} looks meant for pixels from 0 to 1, but they run to 255")
                .help("multiply the mean and the standard deviation by 255")
        })
    }
}

/// A warning, if calibration prepares images otherwise than the metadata that is carried over says.
pub(super) fn disagreement_with_source(module: &Module, images: &Images) -> Option<Diagnostic> {
    let source = images.is_stated().then(|| super::description(module))??.ok()?;
    source.inputs.into_iter().find_map(|(name, meaning)| {
        let stated = meaning.normalization.filter(|stated| !images.agrees_with(stated))?;
        let warning =
            error!("the `--image` options differ from the metadata of `{name}`: {stated}");
        Some(warning.help(
            "add `--metadata`: with the options it replaces that, and without them it uses it",
        ))
    })
}

pub(super) struct ImageInput {
    pub index: usize,
    pub name: String,
    pub dtype: DType,
    pub channels: usize,
    /// How many axes follow that of the channels.
    axes_after: usize,
}

impl ImageInput {
    /// The input that `images` or the metadata speak of, if they say anything.
    pub fn find(
        main: &Function,
        metadata: &Metadata,
        images: &Images,
        is_needed: bool,
    ) -> Result<Option<Self>> {
        let inputs = main.inputs().enumerate().filter_map(|(index, (name, ty))| {
            let axes_after = 2 - Images::channel_axis(ty)?;
            let channels = ty.shape[ty.rank() - 1 - axes_after].size()?;
            Some(Self { index, name: name.into(), dtype: ty.dtype, channels, axes_after })
        });
        let mut inputs = Vec::from_iter(inputs);
        let is_described = |input: &Self| metadata.input(input.index).normalization.is_some();
        if inputs.iter().any(is_described) {
            inputs.retain(is_described);
        } else if !images.is_stated() {
            inputs.clear();
        } else if inputs.iter().any(|input| input.channels == 3) {
            inputs.retain(|input| input.channels == 3);
        }
        match inputs.len() {
            1 => images.check_counts(inputs[0].channels).map(|()| inputs.pop()),
            _ if !images.is_stated() && !is_needed => Ok(None),
            0 if !images.is_stated() => {
                Err(error!("`--raw-pixels` has nothing to put in the model")
                    .help("say what the model expects, with `--image-mean` and `--image-std`"))
            }
            0 => Err(error!("no input is an image of 1, 3 or 4 channels")
                .help("drop the `--image` options")),
            _ => Err(error!("both `{}` and `{}` may be the image", inputs[0].name, inputs[1].name)
                .help("drop the `--image` options: they describe one input")),
        }
    }

    pub fn normalization(&self, images: &Images) -> Result<Normalization> {
        if self.axes_after > 0 {
            return Err(error!("metadata cannot say that `{}` is channels-first", self.name)
                .help("add `--channels-last`"));
        }
        if images.bgr && self.channels > 1 {
            return Err(error!("metadata cannot say that blue comes first")
                .help("add `--raw-pixels`, which makes the model take RGB"));
        }
        let numbers = (0..images.distinct_channels()).map(|channel| images.mean_and_scale(channel));
        let (mean, std): (_, Vec<f32>) = numbers.map(|(m, scale)| (m, reciprocal(scale))).unzip();
        ensure!(std.iter().all(|std| std.is_normal()), "the scale of pixels cannot be 0");
        Ok(Normalization { mean, std })
    }

    /// The range whose 256 steps are the pixels themselves. Zero must be one of the steps, so a
    /// mean of 127.5 becomes 128.
    pub fn grid_range(&self, images: &Images) -> Result<[f32; 2]> {
        let (mean, scale) = images.mean_and_scale(0);
        if images.distinct_channels() > 1 || !(0.0..=255.0).contains(&mean) || scale <= 0.0 {
            return Err(error!(
                "no scale and zero point of `{}` give this mean and scale",
                self.name
            )
            .note("apps put plain pixels into a uint8 input, whatever the metadata says")
            .help("add `--raw-pixels`"));
        }
        Ok([0.0, 255.0].map(|pixel| (pixel - mean.round()) * scale))
    }

    /// Puts what `images` says in front of the graph.
    pub fn prepare_inside(&self, main: &mut Function, images: &Images) -> Result<()> {
        let (graph, mut b) = (&main.graph, Builder::default());
        let ty = graph.type_of(graph.inputs()[self.index]);
        ensure!(ty.dtype == DType::F32, "`--raw-pixels` needs a float input, not {ty}");
        let inputs = graph.inputs().iter().map(|&input| b.input(graph.type_of(input).clone()));
        let mut inputs = inputs.collect::<Result<Vec<_>>>()?;
        let (mut pixels, axis) = (inputs[self.index], ty.rank() - 1 - self.axes_after);
        b.origin = litesmith_ir::Origin::new("raw_pixels");
        if images.bgr && self.channels > 1 {
            let order = [2, 1, 0, 3].into_iter().take(self.channels);
            let planes = order.map(|channel| b.slice_axis(pixels, axis, [channel, channel + 1, 1]));
            let planes = planes.collect::<Result<_>>()?;
            pixels = b.concat(planes, axis)?;
        }
        let shape = &[self.channels, 1, 1][..=self.axes_after];
        let (mean, scale): (Vec<f32>, Vec<f32>) =
            (0..self.channels).map(|channel| images.mean_and_scale(channel)).unzip();
        let [mean, scale] = [mean, scale].map(|numbers| b.literal(Constant::new(shape, &numbers)));
        inputs[self.index] = b.build((pixels - mean) * scale)?;
        let outputs = b.inline(graph, &inputs)?;
        main.graph = b.finish(&outputs);
        Ok(())
    }

    /// Refuses calibration data that no image can give, and doubts data that is far narrower.
    pub fn check_data(&self, images: &Images, found: &[InputRange]) -> Result<Option<Diagnostic>> {
        let data = found.iter().find(|range| range.input == self.name);
        let Some(&InputRange { min, max, .. }) = data.filter(|_| self.dtype.is_float()) else {
            return Ok(None);
        };
        let ends = || (0..self.channels).flat_map(|channel| images.ends(channel));
        let (low, high) = (ends().fold(f32::MAX, f32::min), ends().fold(f32::MIN, f32::max));
        let mismatch = error!(
            "the calibration data for `{}` runs from {min} to {max}, but the app will give it {low} to {high}",
            self.name
        )
        .help("prepare the data as the `--image` options say; with `--raw-pixels`, give plain pixels");
        if (low - min).max(max - high) > OVERSHOOT * (high - low) {
            return Err(mismatch);
        }
        Ok((max - min < LEAST_SPAN * (high - low)).then_some(mismatch))
    }
}
