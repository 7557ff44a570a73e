//! The command line.

use std::path::PathBuf;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand};
use litesmith::ir::{Dim, InputShapes};
use litesmith::{
    CompareOptions, Data, Effort, Format, ImageFit, Images, IoType, MetadataOptions, Options,
    PASSES, Quantize, Quirks, Release, RunOptions, Selection,
};

use crate::tflite_convert::TfliteConvert;

/// Compiles machine-learning models for LiteRT.
#[derive(Parser)]
#[command(name = "litesmith", version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Optimize a model, quantize it if asked, and write it as .tflite
    Convert(Convert),
    /// Show a model's signatures, ops, weights and arithmetic
    Inspect(Inspect),
    /// Run a model on the arrays in a file
    Run(Run),
    /// Run two models on the same inputs, and show how their outputs differ
    Compare(Compare),
    /// Print a model's IR after some passes
    Opt(Opt),
    /// Convert with the flags of TensorFlow's tflite_convert
    TfliteConvert(TfliteConvert),
    /// Print a script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Source {
    /// A SavedModel, a frozen graph, a .keras, .h5, .onnx or .tflite file, StableHLO or IR text
    pub model: PathBuf,
    /// Set an input's open sizes: fixed, open (?) or bounded, as in x=1,?,<=512,3. Repeatable
    #[arg(long, value_name = "NAME=SIZES", value_parser = litesmith::parse_input_shape)]
    input_shape: Vec<(String, Vec<Dim>)>,
    /// Name a StableHLO program's inputs [default: args_0,args_1,...]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    input_names: Vec<String>,
    /// Give the outputs these names
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    output_names: Vec<String>,
    /// Take only this signature. Repeatable [default: all]
    #[arg(long, value_name = "NAME")]
    signature: Vec<String>,
    /// The tags of a SavedModel's graph [default: serve]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    tags: Vec<String>,
    /// Start the graph at these tensors
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    inputs: Vec<String>,
    /// End the graph at these tensors
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    outputs: Vec<String>,
    /// Write ops that have no builtin form as custom ops, whose kernels the app must register
    #[arg(long)]
    allow_custom_ops: bool,
    /// Definitions of custom ops in terms of known ones, as IR text or StableHLO. Repeatable
    #[arg(long, value_name = "FILE")]
    define: Vec<PathBuf>,
    /// Keep a defined op whole, as a composite that a delegate can claim. Repeatable
    #[arg(long, value_name = "NAME", requires = "define")]
    keep_composite: Vec<String>,
    /// Accept definitions that the model does not use
    #[arg(long, requires = "define")]
    allow_unused_definitions: bool,
}

#[derive(Args)]
pub struct Convert {
    /// The file to write, or a SavedModel's folder. It is replaced only if the conversion succeeds
    #[arg(short, long, value_name = "OUT")]
    pub output: PathBuf,
    /// Write the time of each stage, for Perfetto or chrome://tracing
    #[arg(long, value_name = "FILE.json")]
    pub trace: Option<PathBuf>,
    #[command(flatten)]
    pub how: Conversion,
}

#[derive(Args)]
pub struct Conversion {
    #[command(flatten)]
    pub source: Source,
    /// The output's format [default: from OUT's extension]
    #[arg(long, value_name = "FORMAT", value_parser = choice(Format::CHOICES))]
    to: Option<Format>,
    /// Make channels-first image inputs and outputs channels-last
    #[arg(long)]
    channels_last: bool,
    /// Read the written file back, and check that it computes what the source does
    #[arg(long)]
    verify: bool,
    /// Write a page on the result's size, error and placement, and what to try next
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    #[command(flatten)]
    devices: Devices,
    #[command(flatten)]
    threads: Threads,
    /// Print only warnings and errors
    #[arg(short, long)]
    pub quiet: bool,

    #[command(flatten, next_help_heading = "Quantization")]
    quantization: Quantization,
    #[command(flatten, next_help_heading = "Metadata, for MediaPipe and the Task libraries")]
    metadata: MetadataArguments,
    #[command(flatten, next_help_heading = "Images, for calibration and metadata")]
    images: ImageArguments,
}

#[derive(Args)]
struct MetadataArguments {
    /// Name an output's classes, from a file with one on each line. Repeatable
    #[arg(long, value_name = "[OUTPUT=]FILE", value_parser = litesmith::parse_labels)]
    labels: Vec<(Option<String>, PathBuf)>,
    /// Write metadata with the images' mean and deviation, as --labels and --sample-rate also do
    #[arg(long)]
    metadata: bool,
    /// The input is mono sound at this rate
    #[arg(long, value_name = "HZ", value_parser = clap::value_parser!(u32).range(1..=i32::MAX.into()))]
    sample_rate: Option<u32>,
    /// Put the images' mean, deviation and order of colours into the model, so that it takes RGB from 0 to 255
    #[arg(long)]
    raw_pixels: bool,
}

#[derive(Args)]
struct Quantization {
    /// int8 and int16x8 need calibration data or trained ranges; the other modes gain from data
    #[arg(long, value_name = "MODE", default_value = "none", value_parser = choice(Quantize::CHOICES))]
    quantize: Quantize,
    /// Typical inputs, a sample per row: an .npz keyed by input name, an .npy, or a folder of these or of images
    #[arg(long, value_name = "PATH")]
    calibration: Option<PathBuf>,
    /// How much work goes into accuracy; fast is one pass over the data
    #[arg(long, default_value = "balanced", value_parser = choice(Effort::CHOICES))]
    effort: Effort,
    /// The type of a quantized model's float inputs and outputs
    #[arg(long, value_name = "TYPE", default_value = "float32", value_parser = choice(IoType::CHOICES))]
    io_type: IoType,
    /// The same, for the inputs alone
    #[arg(long, value_name = "TYPE", value_parser = choice(IoType::CHOICES))]
    input_type: Option<IoType>,
    /// The same, for the outputs alone
    #[arg(long, value_name = "TYPE", value_parser = choice(IoType::CHOICES))]
    output_type: Option<IoType>,
    /// Fix an input's range, in place of a measured one. Repeatable
    #[arg(long, value_name = "NAME=MIN,MAX", value_parser = litesmith::parse_input_range)]
    input_range: Vec<(String, [f32; 2])>,
    /// Leave no op in floats, or refuse
    #[arg(long)]
    integer_only: bool,
    /// Give the fewest layers more bits that bring every output to this SQNR
    #[arg(long, value_name = "DB", allow_hyphen_values = true, value_parser = litesmith::parse_number)]
    min_sqnr: Option<f32>,
    /// The mode or granularity of layers, by name and op
    #[arg(long, value_name = "FILE.toml")]
    recipe: Option<PathBuf>,
    /// Write this run's choices as a recipe
    #[arg(long, value_name = "FILE.toml")]
    save_recipe: Option<PathBuf>,
    /// Use saved ranges, beside or in place of calibration data. Repeatable
    #[arg(long, value_name = "FILE.json")]
    statistics: Vec<PathBuf>,
    /// Write the ranges that were measured and merged
    #[arg(long, value_name = "FILE.json")]
    save_statistics: Option<PathBuf>,
}

#[derive(Args)]
pub struct Devices {
    /// What the model will run on: cpu, gpu, micro, ethos-u or a TOML file. A list, as in gpu,cpu, allows several [default: cpu, or micro for C source]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub target: Vec<String>,
    /// The oldest runtime that must load the file, as in 2.14
    #[arg(long, value_name = "RELEASE")]
    pub runtime_version: Option<Release>,
}

#[derive(Args)]
struct Threads {
    /// Results are the same for any number [default: one per core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
}

#[derive(Args)]
struct ImageArguments {
    /// How an image gets the input's size
    #[arg(long, value_name = "HOW", default_value = "stretch", value_parser = choice(ImageFit::CHOICES))]
    image_resize: ImageFit,
    /// Subtracted from pixels, which run from 0 to 255: one number, or one per channel
    #[arg(long, value_name = "R,G,B", value_delimiter = ',', allow_hyphen_values = true, value_parser = litesmith::parse_number)]
    image_mean: Vec<f32>,
    /// Multiplies pixels after that, as in 1/255: one number, or one per channel
    #[arg(long, value_name = "R,G,B", value_delimiter = ',', allow_hyphen_values = true, value_parser = litesmith::parse_number)]
    image_scale: Vec<f32>,
    /// Divides pixels, in place of --image-scale: one standard deviation, or one per channel
    #[arg(long, value_name = "R,G,B", value_delimiter = ',', conflicts_with = "image_scale", value_parser = deviation)]
    image_std: Vec<f32>,
    /// Put blue first, as OpenCV does; mean and scale are then in that order too
    #[arg(long)]
    image_bgr: bool,
}

#[derive(Args)]
pub struct Inspect {
    #[command(flatten)]
    pub source: Source,
    #[command(flatten)]
    pub devices: Devices,
    /// List every op with its device and time
    #[arg(long)]
    pub ops: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub how: Running,
    /// An .npz keyed by input name, or an .npy. If it has more rows than the model takes, each is a call
    #[arg(short, long, value_name = "X.npz")]
    pub input: PathBuf,
    /// The .npz to write, keyed by output name
    #[arg(short, long, value_name = "Y.npz")]
    pub output: PathBuf,
    /// Print only errors
    #[arg(short, long)]
    pub quiet: bool,
}

#[derive(Args)]
pub struct Running {
    #[command(flatten)]
    pub source: Source,
    /// Write quantized outputs as the real numbers that they stand for
    #[arg(long)]
    dequantize: bool,
    /// Time this many more calls
    #[arg(long, value_name = "N", default_value_t = 0)]
    repeat: u32,
    #[command(flatten)]
    threads: Threads,
}

#[derive(Args)]
pub struct Compare {
    #[command(flatten)]
    pub source: Source,
    /// The model to compare with MODEL, which gives the expected values
    pub other: PathBuf,
    /// Inputs, as for --calibration [default: seeded random numbers]
    #[arg(long, value_name = "PATH")]
    data: Option<PathBuf>,
    #[command(flatten)]
    images: ImageArguments,
    /// Use at most this many samples
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    samples: Option<u32>,
    /// Compare the layers too, and name the first at which the models part
    #[arg(long)]
    pub layers: bool,
    /// Start each layer from MODEL's numbers, so that it shows only the error that it adds
    #[arg(long, requires = "layers", conflicts_with = "min_sqnr")]
    isolate: bool,
    /// Exit with 1 if an output is under this SQNR, which is also where layers part [default for layers: 60, or 15 if quantized]
    #[arg(long, value_name = "DB", allow_hyphen_values = true, value_parser = litesmith::parse_number)]
    pub min_sqnr: Option<f32>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Write a page on OTHER's size, error and placement
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    #[command(flatten)]
    threads: Threads,
}

#[derive(Args)]
pub struct Opt {
    #[command(flatten)]
    pub source: Source,
    /// The passes to run, in order
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(PASSES.iter().map(|(name, help)| PossibleValue::new(name).help(help))))]
    pub passes: Vec<String>,
    /// Print the values of large constants too, so that the text parses back
    #[arg(long)]
    pub weights: bool,
    /// Say on standard error which rules fired, and why others that matched did not
    #[arg(long)]
    pub explain: bool,
}

fn deviation(text: &str) -> Result<f32, String> {
    let std = litesmith::parse_number(text).ok().filter(|std| std.is_normal());
    std.ok_or_else(|| "expected a number other than 0".into())
}

pub(crate) fn choice<T: Copy + Send + Sync>(
    choices: &'static [(&str, T)],
) -> impl TypedValueParser<Value = T> {
    let value = |given: String| {
        choices.iter().find(|(name, _)| *name == given).expect("clap has checked it").1
    };
    PossibleValuesParser::new(choices.iter().map(|(name, _)| name)).map(value)
}

impl Source {
    pub fn selection(&self) -> Selection {
        Selection {
            tags: self.tags.clone(),
            input_names: self.input_names.clone(),
            output_names: self.output_names.clone(),
            inputs: self.inputs.clone(),
            outputs: self.outputs.clone(),
            allow_custom_ops: self.allow_custom_ops,
            definitions: self.define.clone(),
            composites: self.keep_composite.clone(),
            allow_unused_definitions: self.allow_unused_definitions,
            signatures: self.signature.clone(),
            input_shapes: InputShapes(self.input_shape.clone()),
        }
    }
}

impl Conversion {
    pub fn options(&self) -> Options {
        let how = &self.quantization;
        Options {
            selection: self.source.selection(),
            format: self.to,
            targets: self.devices.target.clone(),
            runtime_version: self.devices.runtime_version,
            quantize: how.quantize,
            effort: how.effort,
            calibration: how.calibration.clone().map(Data::Path),
            statistics: how.statistics.clone(),
            save_statistics: how.save_statistics.clone(),
            io_type: how.io_type,
            input_type: how.input_type,
            output_type: how.output_type,
            quirks: Quirks::default(),
            input_ranges: how.input_range.clone(),
            integer_only: how.integer_only,
            recipe: how.recipe.clone(),
            save_recipe: how.save_recipe.clone(),
            min_sqnr: how.min_sqnr.map(f64::from),
            images: self.images.images(),
            metadata: MetadataOptions {
                write: self.metadata.metadata,
                labels: self.metadata.labels.clone(),
                sample_rate: self.metadata.sample_rate,
                raw_pixels: self.metadata.raw_pixels,
            },
            channels_last: self.channels_last,
            verify: self.verify,
            report: self.report.clone(),
            threads: self.threads.count(),
        }
    }
}

impl Threads {
    fn count(&self) -> Option<usize> {
        self.threads.map(usize::from)
    }
}

impl ImageArguments {
    fn images(&self) -> Images {
        let reciprocals = self.image_std.iter().map(|std| std.recip());
        Images {
            fit: self.image_resize,
            mean: self.image_mean.clone(),
            scale: self.image_scale.iter().copied().chain(reciprocals).collect(),
            bgr: self.image_bgr,
            describes_arrays: false,
        }
    }
}

impl Running {
    pub fn options(&self) -> RunOptions {
        RunOptions {
            selection: self.source.selection(),
            output: None,
            dequantize: self.dequantize,
            repeat: self.repeat as usize,
            threads: self.threads.count(),
        }
    }
}

impl Compare {
    pub fn options(&self) -> CompareOptions {
        CompareOptions {
            selection: self.source.selection(),
            data: self.data.clone().map(Data::Path),
            images: self.images.images(),
            samples: self.samples.map(|count| count as usize),
            layers: self.layers,
            report: self.report.clone(),
            isolate: self.isolate,
            min_sqnr: self.min_sqnr.map(f64::from),
            threads: self.threads.count(),
        }
    }
}
