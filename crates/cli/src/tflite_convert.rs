//! The settings of TensorFlow's converter, and the options that they come to. Python's
//! `TFLiteConverter` hands its attributes over as these flags too.

use std::path::{Path, PathBuf};

use clap::{ArgGroup, Args, ValueEnum};
use litesmith::ir::{Diagnostic, Function, InputShapes, ensure, error};
use litesmith::{
    Data, Effort, Event, Fault, Format, IoType, Listener, Options, Quantize, Quirks, Result,
    Selection, Summary, parse_input_shape, parse_number,
};

use crate::arguments::choice;

#[derive(Args)]
#[command(rename_all = "snake_case", infer_long_args = true)]
#[command(group = ArgGroup::new("model").required(true))]
pub struct TfliteConvert {
    /// The .tflite file to write
    #[arg(long, value_name = "FILE")]
    pub output_file: PathBuf,
    /// IR is litesmith's own text, which keeps every layer's name
    #[arg(long, value_name = "FORMAT", ignore_case = true, default_value = "TFLITE", value_parser = ["TFLITE", "IR"])]
    output_format: String,
    /// A SavedModel to convert
    #[arg(long, value_name = "FOLDER", group = "model")]
    saved_model_dir: Option<PathBuf>,
    /// A .keras or .h5 file to convert
    #[arg(long, value_name = "FILE", group = "model")]
    keras_model_file: Option<PathBuf>,
    /// A frozen graph to convert
    #[arg(long, value_name = "FILE", group = "model")]
    graph_def_file: Option<PathBuf>,
    /// The tags of the SavedModel's graph [default: serve]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    saved_model_tag_set: Vec<String>,
    /// The signatures to convert [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    saved_model_signature_key: Vec<String>,
    /// Start the graph at these tensors
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    input_arrays: Vec<String>,
    /// The shape of each of those, as in 1,224,224,3:1,10
    #[arg(
        long,
        value_name = "SHAPES",
        value_delimiter = ':',
        requires = "input_arrays",
        allow_hyphen_values = true
    )]
    input_shapes: Vec<String>,
    /// End the graph at these tensors
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    output_arrays: Vec<String>,
    /// As for `convert`
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    input_names: Vec<String>,
    /// As for `convert`
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    output_names: Vec<String>,
    /// Write ops that have no builtin form as custom ops
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", value_parser = switch())]
    allow_custom_ops: Option<bool>,
    /// The kinds of operator that may be used. Builtins stand in for SELECT_TF_OPS
    #[arg(long, value_name = "A,B", value_delimiter = ',', default_value = "TFLITE_BUILTINS")]
    target_ops: Vec<Operators>,
    #[command(flatten, next_help_heading = "Quantization")]
    quantization: Quantization,
    #[command(flatten)]
    _ignored: WithoutEffect,
}

#[derive(Args)]
#[command(rename_all = "snake_case")]
struct Quantization {
    /// Quantize: the weights, or with data or trained ranges the activations too
    #[arg(long, alias = "quantize_weights")]
    post_training_quantize: bool,
    /// With that, store weights as float16
    #[arg(long)]
    quantize_to_float16: bool,
    /// Calibration data, as for `convert --calibration`
    #[arg(long, value_name = "PATH")]
    representative_dataset: Option<PathBuf>,
    /// An integer type makes the whole model integer, and is the default type of its edges
    #[arg(long, value_name = "TYPE", ignore_case = true, default_value = "FLOAT")]
    inference_type: Numbers,
    /// The type of the float inputs
    #[arg(long, value_name = "TYPE", ignore_case = true)]
    inference_input_type: Option<Numbers>,
    /// The type of the float outputs
    #[arg(long, value_name = "TYPE", ignore_case = true)]
    inference_output_type: Option<Numbers>,
    /// For each input, the integer that stands for 0
    #[arg(long, value_name = "A,B", value_delimiter = ',', allow_hyphen_values = true, value_parser = parse_number, requires = "std_dev_values")]
    mean_values: Vec<f32>,
    /// For each input, the number of integers from 0 to 1
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = parse_number, requires = "mean_values")]
    std_dev_values: Vec<f32>,
    /// The lower end of every tensor that has no range
    #[arg(long, value_name = "MIN", allow_hyphen_values = true, value_parser = parse_number, requires = "default_ranges_max")]
    default_ranges_min: Option<f32>,
    /// The upper end
    #[arg(long, value_name = "MAX", allow_hyphen_values = true, value_parser = parse_number, requires = "default_ranges_min")]
    default_ranges_max: Option<f32>,
    /// Give each layer's weights one scale
    #[arg(long)]
    disable_per_channel: bool,
    /// The same, for fully connected layers alone
    #[arg(long)]
    disable_per_channel_quantization_for_dense_layers: bool,
    /// Hold variables in integers
    #[arg(long)]
    variable_quantization: bool,
    /// The type of biases: int32, or with 16-bit activations int64 too
    #[arg(long, value_name = "TYPE", value_parser = ["int32", "int64"])]
    full_integer_quantization_bias_type: Option<String>,
    /// Write no BATCH_MATMUL
    #[arg(long)]
    unfold_batchmatmul: bool,
    /// As for `convert`
    #[arg(long, value_name = "FILE.toml")]
    recipe: Option<PathBuf>,
    /// As for `convert`
    #[arg(long, default_value = "balanced", value_parser = choice(Effort::CHOICES))]
    effort: Effort,
}

/// These choose among TensorFlow's own implementations, or ask for what is always done.
#[derive(Args)]
#[command(rename_all = "snake_case")]
struct WithoutEffect {
    #[arg(long, hide = true)]
    enable_v1_converter: bool,
    #[arg(long, hide = true)]
    drop_control_dependency: bool,
    #[arg(long, hide = true, num_args = 0..=1, value_parser = switch())]
    experimental_new_converter: Option<bool>,
    #[arg(long, hide = true, num_args = 0..=1, value_parser = switch())]
    experimental_new_quantizer: Option<bool>,

    #[arg(long, hide = true, ignore_case = true, value_parser = ["FALSE"])]
    change_concat_input_ranges: Option<String>,
}

fn switch() -> clap::builder::BoolishValueParser {
    clap::builder::BoolishValueParser::new()
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Operators {
    #[value(name = "TFLITE_BUILTINS", alias = "SELECT_TF_OPS")]
    Floats,
    #[value(name = "TFLITE_BUILTINS_INT8")]
    Int8,
    #[value(name = "EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8")]
    Int16x8,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
#[value(rename_all = "UPPER")]
enum Numbers {
    #[value(alias = "FLOAT32")]
    Float,
    Int8,
    #[value(alias = "QUANTIZED_UINT8")]
    Uint8,
    #[value(alias = "QUANTIZED_INT16")]
    Int16,
}

impl From<Numbers> for IoType {
    fn from(numbers: Numbers) -> Self {
        match numbers {
            Numbers::Float => Self::Float32,
            Numbers::Int8 => Self::Int8,
            Numbers::Uint8 => Self::Uint8,
            Numbers::Int16 => Self::Int16,
        }
    }
}

impl TfliteConvert {
    /// `data` stands for `--representative_dataset`.
    pub fn convert(&self, data: Option<Data>, listener: &Listener) -> Result<Summary> {
        let files = [&self.saved_model_dir, &self.keras_model_file, &self.graph_def_file];
        let model = files.into_iter().flatten().next().expect("clap requires one");
        let data = data.or(self.quantization.representative_dataset.as_ref().map(Data::from));
        let options = Fault::Options.of(self.options(model, data, listener))?;
        litesmith::convert(model, &self.output_file, &options, listener)
    }

    fn selection(&self) -> Result<Selection> {
        let (names, shapes) = (&self.input_arrays, &self.input_shapes);
        ensure!([0, names.len()].contains(&shapes.len()), "each input array needs one shape");
        let shape = |(name, shape): (&String, &String)| {
            parse_input_shape(&format!("{}={shape}", plain(name)))
        };
        let stated = names.iter().zip(shapes).filter(|(_, shape)| !shape.is_empty());
        // Only a graph can be cut. A Keras file's names merely say which input a shape is for.
        let is_keras = self.keras_model_file.is_some();
        Ok(Selection {
            tags: self.saved_model_tag_set.clone(),
            signatures: self.saved_model_signature_key.clone(),
            inputs: if is_keras { Vec::new() } else { names.clone() },
            outputs: self.output_arrays.clone(),
            input_names: self.input_names.clone(),
            output_names: self.output_names.clone(),
            input_shapes: InputShapes(stated.map(shape).collect::<Result<_>>()?),
            allow_custom_ops: self.allow_custom_ops == Some(true),
            ..Selection::default()
        })
    }

    fn options(&self, model: &Path, data: Option<Data>, listener: &Listener) -> Result<Options> {
        let (how, selection) = (&self.quantization, self.selection()?);
        let is_trained = || Ok(litesmith::has_trained_grids(&litesmith::read(model, &selection)?));
        let quantize = self.mode(data.is_some(), is_trained)?;
        let ignored = |setting: &str, unless: &str| {
            let warning = error!("{setting} changes nothing {unless}");
            listener(Event::Warning(warning));
        };
        let without = "without `optimizations` or `--post_training_quantize`";
        match quantize {
            Quantize::None if data.is_some() => ignored("the representative dataset", without),
            Quantize::None if how.quantize_to_float16 => ignored("float16", without),
            Quantize::Float16 if data.is_some() => {
                ignored("the representative dataset", "in float16")
            }
            _ => (),
        }
        let integers = quantize.activations().is_some();
        let bias = how.full_integer_quantization_bias_type.as_deref();
        ensure!(
            integers
                || !(how.variable_quantization
                    || bias.is_some()
                    || how.default_ranges_min.is_some()),
            "integer variables, bias types and default ranges need integer activations"
        );
        ensure!(bias != Some("int64") || quantize == Quantize::Int16x8, "int8 has int32 biases");
        let default_range =
            how.default_ranges_min.zip(how.default_ranges_max).map(<[f32; 2]>::from);
        ensure!(default_range.is_none_or(|[min, max]| min < max), "the default range is empty");
        let is_text = self.output_format.eq_ignore_ascii_case("IR");
        let has_floats = self.target_ops.contains(&Operators::Floats);
        let input_type = how.inference_input_type.unwrap_or(how.inference_type);
        Ok(Options {
            format: Some(if is_text { Format::Ir } else { Format::Tflite }),
            quantize,
            calibration: data.filter(|_| integers),
            io_type: how.inference_type.into(),
            input_type: Some(input_type.into()),
            output_type: how.inference_output_type.map(IoType::from),
            input_ranges: self.input_ranges(model, &selection, input_type)?,
            integer_only: integers && (!has_floats || how.inference_type != Numbers::Float),
            recipe: how.recipe.clone(),
            effort: how.effort,
            quirks: Quirks {
                per_tensor: how.disable_per_channel,
                per_tensor_dense: how.disable_per_channel_quantization_for_dense_layers,
                integer_state: how.variable_quantization,
                narrow_bias: bias == Some("int32"),
                default_range,
                partly_trained: has_floats && how.inference_type == Numbers::Float,
                unfold_matmuls: how.unfold_batchmatmul,
            },
            selection,
            ..Options::default()
        })
    }

    /// `is_trained` tells whether the model brings ranges of its own.
    fn mode(&self, has_data: bool, is_trained: impl Fn() -> Result<bool>) -> Result<Quantize> {
        let how = &self.quantization;
        let has = |operators| self.target_ops.contains(&operators);
        let is_wide = has(Operators::Int16x8) || how.inference_type == Numbers::Int16;
        let needs_integers =
            is_wide || has(Operators::Int8) || how.inference_type != Numbers::Float;
        let integers = if is_wide { Quantize::Int16x8 } else { Quantize::Int8 };
        let refusal = |cause: &str, remedy: &str| Err(Diagnostic::new(cause).help(remedy));
        match () {
            () if how.quantize_to_float16 && needs_integers => {
                refusal("float16 weights and integer operators exclude each other", "ask for one")
            }
            () if how.inference_type != Numbers::Float => Ok(integers),
            () if needs_integers && !how.post_training_quantize => refusal(
                "integer operators are asked for, but no quantization",
                "set `optimizations = [Optimize.DEFAULT]`, or pass `--post_training_quantize`",
            ),
            () if !how.post_training_quantize => Ok(Quantize::None),
            () if how.quantize_to_float16 => Ok(Quantize::Float16),
            () if has_data || how.default_ranges_min.is_some() || is_trained()? => Ok(integers),
            () if needs_integers => refusal(
                "integer activations need ranges, and the model was not trained with any",
                "give a `representative_dataset`",
            ),
            () => Ok(Quantize::Dynamic),
        }
    }

    /// A real input is `(integer - mean) / std_dev`.
    fn input_ranges(
        &self,
        model: &Path,
        selection: &Selection,
        input_type: Numbers,
    ) -> Result<Vec<(String, [f32; 2])>> {
        let Quantization { mean_values, std_dev_values, inference_type, .. } = &self.quantization;
        if mean_values.is_empty() {
            return Ok(Vec::new());
        }
        let ends = match if input_type == Numbers::Float { *inference_type } else { input_type } {
            Numbers::Uint8 => [0.0, 255.0],
            Numbers::Int8 => [-128.0, 127.0],
            _ => return Err(error!("means and deviations need int8 or uint8 inputs")),
        };
        let mut names = Vec::from_iter(self.input_arrays.iter().map(|name| plain(name).to_owned()));
        if names.is_empty() {
            let functions = litesmith::read(model, selection)?.functions.into_iter();
            names.extend(functions.take(1).flat_map(|Function { input_names, .. }| input_names));
        }
        ensure!(
            [mean_values.len(), std_dev_values.len()] == [names.len(); 2],
            "each of the {} inputs needs a mean and a deviation",
            names.len()
        );
        ensure!(std_dev_values.iter().all(|&each| each > 0.0), "a deviation must be positive");
        let range = |(mean, deviation): (&f32, &f32)| ends.map(|end| (end - mean) / deviation);
        Ok(names.into_iter().zip(mean_values.iter().zip(std_dev_values).map(range)).collect())
    }
}

/// The name that an input has when the graph is cut at this tensor.
fn plain(tensor: &str) -> &str {
    tensor.strip_suffix(":0").unwrap_or(tensor)
}
