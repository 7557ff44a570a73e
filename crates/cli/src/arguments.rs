//! The command line.

use std::path::PathBuf;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand};
use litesmith::ir::{Dim, InputShapes};
use litesmith::{Format, IoType, Options, PASSES, Quantize, Selection};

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
    /// Print a model's IR after some passes
    Opt(Opt),
}

#[derive(Args)]
pub struct Source {
    /// A SavedModel, a frozen graph, a .keras or .h5 file, or IR text
    pub model: PathBuf,
    /// Set an input's open sizes: fixed, open (?) or bounded, as in x=1,?,<=512,3. Repeatable
    #[arg(long, value_name = "NAME=SIZES", value_parser = litesmith::parse_input_shape)]
    input_shape: Vec<(String, Vec<Dim>)>,
    /// Convert only this signature. Repeatable [default: all]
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
}

#[derive(Args)]
pub struct Convert {
    #[command(flatten)]
    pub source: Source,
    /// The file to write. It is replaced only if the conversion succeeds
    #[arg(short, long, value_name = "OUT")]
    pub output: PathBuf,
    /// The output's format [default: from OUT's extension]
    #[arg(long, value_name = "FORMAT", value_parser = choice(Format::CHOICES))]
    to: Option<Format>,
    /// int8 needs --calibration
    #[arg(long, value_name = "MODE", default_value = "none", value_parser = choice(Quantize::CHOICES))]
    quantize: Quantize,
    /// Typical inputs, a sample per row: an .npz keyed by input name, or an .npy
    #[arg(long, value_name = "PATH")]
    calibration: Option<PathBuf>,
    /// How much work goes into accuracy; fast is one pass over the data
    #[arg(long, default_value = "fast", value_parser = ["fast"])]
    effort: String,
    /// The type of a quantized model's float inputs and outputs
    #[arg(long, value_name = "TYPE", default_value = "float32", value_parser = choice(IoType::CHOICES))]
    io_type: IoType,
    /// What the model will run on
    #[arg(long, default_value = "cpu", value_parser = ["cpu"])]
    target: String,
    /// The output is the same for any number [default: one per core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// Print only warnings and errors
    #[arg(short, long)]
    pub quiet: bool,
    /// Write the time of each stage, for Perfetto or chrome://tracing
    #[arg(long, value_name = "FILE.json")]
    pub trace: Option<PathBuf>,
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

/// Parts of the planned interface. Asking for one is refused, which is not the same as a typo.
pub const NOT_BUILT: &[&str] = &[
    "inspect",
    "run",
    "compare",
    "stablehlo",
    "saved-model",
    "float16",
    "dynamic",
    "int16x8",
    "weight-int8",
    "weight-int4",
    "balanced",
    "thorough",
    "int16",
    "gpu",
    "micro",
    "ethos-u",
    "--input-range",
    "--integer-only",
    "--channels-last",
    "--runtime-version",
    "--recipe",
    "--min-sqnr",
    "--define",
    "--verify",
    "--report",
];

fn choice<T: Copy + Send + Sync>(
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
            inputs: self.inputs.clone(),
            outputs: self.outputs.clone(),
            allow_custom_ops: self.allow_custom_ops,
            signatures: self.signature.clone(),
            input_shapes: InputShapes(self.input_shape.clone()),
        }
    }
}

impl Convert {
    pub fn options(&self) -> Options {
        Options {
            selection: self.source.selection(),
            format: self.to,
            quantize: self.quantize,
            calibration: self.calibration.clone(),
            io_type: self.io_type,
            threads: self.threads.map(usize::from),
        }
    }
}
