//! What an app needs to know besides the graph: how to prepare inputs, and what outputs are called.

mod labels;
mod pixels;
mod readers;

use std::path::PathBuf;

use litesmith_ir::{DType, Function, Module, ensure, error};
use litesmith_quantize::Settings;
use litesmith_tflite::metadata::{Meaning, Metadata};

pub use self::labels::parse_labels;
use self::pixels::ImageInput;
use crate::{Event, Fault, Format, Images, InputRange, IoType, Listener, Options, Result};

#[derive(Clone, Debug, Default)]
pub struct MetadataOptions {
    /// Write metadata, with the mean and scale of [`Options::images`]. Labels and a sample rate
    /// imply this.
    pub write: bool,
    /// Files with a label on each line, for the named output or else the only one that they fit.
    pub labels: Vec<(Option<String>, PathBuf)>,
    /// Of the sound that the only input takes, in hertz.
    pub sample_rate: Option<u32>,
    /// Make the model itself do what [`Options::images`] says, so that it takes plain RGB pixels.
    pub raw_pixels: bool,
}

impl MetadataOptions {
    fn writes(&self) -> bool {
        self.write || !self.labels.is_empty() || self.sample_rate.is_some()
    }

    /// Whether the mean and scale of images have a use besides calibration.
    pub(crate) fn is_used(&self) -> bool {
        self.writes() || self.raw_pixels
    }

    pub(crate) fn check_format(&self, format: Format) -> Result<()> {
        if self.writes() && !matches!(format, Format::Tflite | Format::Ir) {
            return Err(error!("only a .tflite file has a place for metadata").help(
                "drop `--metadata`, `--labels` and `--sample-rate`, or write a .tflite file",
            ));
        }
        Ok(())
    }
}

/// What a model's metadata says of its first signature.
#[derive(Debug)]
pub struct Description {
    /// Only those of which it says something.
    pub inputs: Vec<(String, Meaning)>,
    pub outputs: Vec<(String, Meaning)>,
    /// The names of the files that follow the model.
    pub files: Vec<String>,
}

/// Nothing for a module without metadata, and an error for metadata that cannot be read.
pub(crate) fn description(module: &Module) -> Option<Result<Description>> {
    let describe = |metadata: Metadata| {
        let said = |names: &[String], meaning: fn(&Metadata, usize) -> Meaning| {
            let all = names.iter().cloned().zip((0..).map(|index| meaning(&metadata, index)));
            all.filter(|(_, meaning)| *meaning != Meaning::default()).collect()
        };
        Description {
            inputs: said(&module.functions[0].input_names, Metadata::input),
            outputs: said(&module.functions[0].output_names, Metadata::output),
            files: module.files.iter().map(|file| file.name.clone()).collect(),
        }
    };
    Metadata::is_in(module).then(|| Metadata::of(module).map(describe))
}

/// What is known once the module has its metadata, and before it is compiled.
pub(crate) struct Described {
    /// The user's, with images prepared as the module now takes them.
    pub options: Options,
    /// Whether the metadata is new, and not just the source's.
    is_written: bool,
    /// The input whose preparation this conversion answers for.
    image: Option<ImageInput>,
}

/// Gives the module the metadata that `options` ask for.
pub(crate) fn describe(
    module: &mut Module,
    options: &Options,
    settings: Option<&mut Settings>,
    listener: &Listener,
) -> Result<Described> {
    let (wishes, warn) = (&options.metadata, |warning| listener(Event::Warning(warning)));
    let mut described = Described { options: options.clone(), is_written: false, image: None };
    if !wishes.is_used() {
        pixels::disagreement_with_source(module, &options.images).map(warn);
        return Ok(described);
    }
    let had_metadata = Metadata::is_in(module);
    described.is_written = wishes.writes() || had_metadata;
    let mut metadata = Fault::Model
        .of(Metadata::of(module))
        .map_err(|error| error.context("cannot add to the model's metadata without losing some"))?;
    if let [main, _, ..] = &module.functions[..] {
        let help = "choose one with `--signature`";
        if wishes.raw_pixels {
            return Err(error!("`--raw-pixels` needs a model with one signature").help(help));
        }
        warn(error!("the metadata describes only the signature `{}`", main.name()).help(help));
    }

    let main = &mut module.functions[0];
    described.state_pixels(main, &mut metadata, settings, listener)?;
    if let Some(rate) = wishes.sample_rate {
        ensure!(
            main.input_names.len() == 1 && metadata.input(0).normalization.is_none(),
            "`--sample-rate` needs a model with one input, which is no image"
        );
        metadata.set_audio(0, rate);
    }
    for (output, labels) in labels::match_outputs(main, &wishes.labels)? {
        if metadata.output(output).labels.is_some_and(|earlier| earlier != labels) {
            warn(error!("the labels that `{}` had are replaced", main.output_names[output]));
        }
        metadata.set_labels(output, &labels);
    }
    let says_more = !wishes.labels.is_empty() || wishes.sample_rate.is_some();
    if !had_metadata && !says_more && described.image.is_none() {
        return Err(error!("there is no metadata to write")
            .help("add `--labels`, or `--image-mean` and `--image-std`"));
    }
    if described.is_written {
        metadata.attach(module)?;
    }
    Ok(described)
}

impl Described {
    /// Makes the graph, the metadata, calibration and the input's range agree on what pixels are.
    fn state_pixels(
        &mut self,
        main: &mut Function,
        metadata: &mut Metadata,
        settings: Option<&mut Settings>,
        listener: &Listener,
    ) -> Result<()> {
        let warn = |warning| listener(Event::Warning(warning));
        let (images, raw_pixels) = (&mut self.options.images, self.options.metadata.raw_pixels);
        let settings = settings.filter(|settings| settings.recipe.needs_ranges());
        let edge = settings.as_ref().map_or(IoType::Float32, |settings| settings.input_type);
        let Some(input) = ImageInput::find(main, metadata, images, raw_pixels)? else {
            return if edge == IoType::Uint8 {
                readers::check_takes_no_pixels(main)
            } else {
                Ok(())
            };
        };
        let is_stated = images.is_stated();
        match metadata.input(input.index).normalization {
            Some(earlier) if !is_stated => *images = images.normalizing(&earlier),
            Some(earlier) if !images.agrees_with(&earlier) => {
                warn(error!("the metadata of `{}` said {earlier}, which is replaced", input.name))
            }
            _ => (),
        }
        images.doubt().map(warn);
        if raw_pixels {
            input.prepare_inside(main, images)?;
            *images = Images { fit: images.fit, scale: vec![1.0], ..Images::default() };
        }
        images.describes_arrays = true;
        if self.is_written && (is_stated || raw_pixels) {
            metadata.set_image(input.index, input.channels == 1, &input.normalization(images)?);
        }
        let settings = settings.filter(|_| input.dtype == DType::F32);
        let is_ours = is_stated || raw_pixels || settings.is_some();
        if let Some(settings) = settings.filter(|_| edge == IoType::Uint8 || raw_pixels) {
            // A range that the user gave comes later, so it wins.
            settings.input_ranges.insert(0, (input.name.clone(), input.grid_range(images)?));
        }
        self.image = is_ours.then_some(input);
        Ok(())
    }

    /// Holds the compiled module and its calibration data to what the metadata says.
    pub fn check(
        &self,
        module: &Module,
        calibration: &[InputRange],
        is_quantized: bool,
        listener: &Listener,
    ) -> Result<Option<Description>> {
        let warn = |warning| listener(Event::Warning(warning));
        if let Some(image) = &self.image {
            Fault::Data.of(image.check_data(&self.options.images, calibration))?.map(warn);
        }
        let is_changed = self.is_written || is_quantized && Metadata::is_in(module);
        // A source's metadata that cannot be read is carried over as it is.
        let Some(Ok(metadata)) = is_changed.then(|| Metadata::of(module)) else { return Ok(None) };
        let main = &module.functions[0];
        match readers::misreading(main, &metadata) {
            Some(fault) if self.image.is_some() => return Err(fault.blame(Fault::Options)),
            Some(fault) => warn(fault.help_if(!self.is_written, "add `--metadata`")),
            None => (),
        }
        readers::refusal(main, &metadata).filter(|_| self.is_written).map(warn);
        description(module).filter(|_| self.is_written).transpose()
    }
}
