//! What a conversion should do.

use std::path::{Path, PathBuf};

use litesmith_ir::{Dim, choices, ensure, error};
use litesmith_quantize::{Recipe, Settings};
use litesmith_target::Runtime;
use litesmith_tflite::Planner;

use crate::metadata::MetadataOptions;
use crate::{Data, Effort, Images, IoType, Quantize, Quirks, Release, Result, Selection, Target};

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub selection: Selection,
    /// By default, what the output's extension says.
    pub format: Option<Format>,
    /// The devices that the model may use, best first: `cpu`, `gpu`, `micro`, `ethos-u` or the path
    /// of a TOML file. By default, the cpu.
    pub targets: Vec<String>,
    /// The oldest runtime that must load the file.
    pub runtime_version: Option<Release>,
    /// Make channels-first image inputs and outputs channels-last.
    pub channels_last: bool,
    pub quantize: Quantize,
    pub effort: Effort,
    /// Typical inputs.
    pub calibration: Option<Data>,
    pub images: Images,
    pub metadata: MetadataOptions,
    /// Statistics from earlier runs, which are merged with those of the calibration data.
    pub statistics: Vec<PathBuf>,
    pub save_statistics: Option<PathBuf>,
    /// The type that a quantized model's float inputs and outputs get.
    pub io_type: IoType,
    /// In place of `io_type`, for the inputs.
    pub input_type: Option<IoType>,
    /// In place of `io_type`, for the outputs.
    pub output_type: Option<IoType>,
    /// Fixed ranges for inputs, in place of measured ones.
    pub input_ranges: Vec<(String, [f32; 2])>,
    /// Leave no op in floats, or refuse.
    pub integer_only: bool,
    /// A TOML file that says how to quantize particular layers.
    pub recipe: Option<PathBuf>,
    pub save_recipe: Option<PathBuf>,
    /// Give the fewest layers more bits that bring every output to this SQNR, in decibels.
    pub min_sqnr: Option<f64>,
    pub quirks: Quirks,
    /// Read the file back and run it beside the source, before it replaces the output.
    pub verify: bool,
    /// Also write an HTML page on the result's size, error and placement.
    pub report: Option<PathBuf>,
    /// By default, one for each core. The output does not depend on it.
    pub threads: Option<usize>,
}

choices! {
    Format {
        Tflite "tflite",
        /// A `.tflite` file for LiteRT Micro as a C array, with a header beside it.
        C "c",
        /// MLIR text, or portable bytecode if the name ends in `.mlirbc`.
        Stablehlo "stablehlo",
        /// A folder that TensorFlow loads and serves.
        SavedModel "saved-model",
        /// litesmith's own text form, with all weights.
        Ir "ir",
    }
}

/// The devices with these names, under a runtime that may be as old as `oldest`.
pub(crate) fn device_target(names: &[String], oldest: Option<Release>) -> Result<Target> {
    let target = Target::named(names)?;
    let Some(oldest) = oldest else { return Ok(target) };
    ensure!(
        target.runtime() == Runtime::Litert,
        "Micro has no numbered releases for `--runtime-version`"
    );
    Ok(target.limited_to(oldest, litesmith_tflite::first_release))
}

impl Options {
    /// What runs the model once it is written in `format`.
    pub(crate) fn target_for(&self, format: Format) -> Result<Target> {
        let other = match format {
            Format::Stablehlo => Target::xla(),
            Format::SavedModel => Target::tensorflow(),
            Format::C => return self.micro_target(),
            _ => return device_target(&self.targets, self.runtime_version),
        };
        ensure!(
            self.targets.iter().all(|name| name == "cpu") && self.runtime_version.is_none(),
            "`--target` and `--runtime-version` are for .tflite files, not for {}",
            format.name()
        );
        Ok(other)
    }

    fn micro_target(&self) -> Result<Target> {
        let names = if self.targets.is_empty() { &["micro".into()] } else { &self.targets[..] };
        let target = device_target(names, self.runtime_version)?;
        if target.runtime() != Runtime::Micro {
            return Err(error!("C source is for LiteRT Micro, not for {}", target.name())
                .help("drop `--target`, or write a .tflite file"));
        }
        Ok(target)
    }

    /// Who plans the memory of a `.tflite` file for `target`.
    pub(crate) fn planner_for(&self, target: &Target) -> Planner {
        match target.runtime() {
            Runtime::Micro => Planner::Micro,
            Runtime::Litert if !target.is_cpu() && self.targets.len() == 1 => Planner::Accelerator,
            _ => Planner::Litert,
        }
    }

    /// How to quantize, if at all. Options that contradict each other are refused, so that none is
    /// silently ignored.
    pub(crate) fn settings(&self) -> Result<Option<Settings>> {
        let mut recipe = self.recipe.as_deref().map_or(Ok(Recipe::default()), Recipe::read)?;
        if self.quantize != Quantize::None {
            ensure!(
                [Quantize::None, self.quantize].contains(&recipe.mode),
                "the recipe's mode is {}, not {}",
                recipe.mode.name(),
                self.quantize.name()
            );
            recipe.mode = self.quantize;
        }
        let (quantizes, has_data) =
            (recipe.modes().any(|mode| mode != Quantize::None), self.calibration.is_some());
        let (integers, measures) = (recipe.needs_ranges(), has_data || !self.statistics.is_empty());
        let (add_int8, add_data) = ("add `--quantize int8`", "add `--calibration PATH`");
        let edges = [self.input_type, self.output_type].map(|own| own.unwrap_or(self.io_type));
        let edges_fit = edges.iter().all(|edge| match edge {
            IoType::Float32 => true,
            IoType::Int8 | IoType::Uint8 => integers,
            IoType::Int16 => recipe.modes().any(|mode| mode == Quantize::Int16x8),
        });
        let is_saved_model = self.format == Some(Format::SavedModel);
        let conflicts = [
            (
                is_saved_model && edges != [IoType::Float32; 2],
                "a SavedModel's signature has no place for the scale of an integer input or output",
                "drop `--io-type`",
            ),
            (
                is_saved_model && self.integer_only,
                "TensorFlow has no integer kernels for most ops",
                "drop `--integer-only`",
            ),
            (measures && !quantizes, "calibration data is only used to quantize", add_int8),
            (
                !edges_fit && !integers,
                "only a model with integer activations can have integer inputs and outputs",
                add_int8,
            ),
            (
                !edges_fit,
                "int16 inputs and outputs need int16 activations",
                "use `--quantize int16x8`",
            ),
            (
                self.integer_only && recipe.mode.activations().is_none(),
                "`--integer-only` needs int8 or int16x8",
                add_int8,
            ),
            (
                !self.input_ranges.is_empty() && !integers,
                "`--input-range` needs int8 or int16x8",
                add_int8,
            ),
            (
                self.min_sqnr.is_some() && !has_data,
                "`--min-sqnr` needs data to measure on",
                add_data,
            ),
            (
                self.images.fit != Default::default() && !has_data,
                "`--image-resize` needs a folder of images",
                add_data,
            ),
            (
                self.images != Images::default() && !has_data && !self.metadata.is_used(),
                "the `--image` options need a folder of images, or a place in the model",
                "add `--calibration PATH`, `--metadata` or `--raw-pixels`",
            ),
            (
                self.save_statistics.is_some() && !measures,
                "there are no statistics to save",
                add_data,
            ),
            (self.save_recipe.is_some() && !quantizes, "there is no recipe to save", add_int8),
        ];
        if let Some((_, conflict, remedy)) = conflicts.into_iter().find(|conflict| conflict.0) {
            return Err(error!("{conflict}").help(remedy));
        }
        let Self { effort, integer_only, min_sqnr, .. } = *self;
        let input_ranges = self.input_ranges.clone();
        Ok(quantizes.then_some(Settings {
            recipe,
            effort,
            input_type: edges[0],
            output_type: edges[1],
            integer_only,
            input_ranges,
            min_sqnr,
            only_trained: false,
            quirks: self.quirks.clone(),
        }))
    }

    pub(crate) fn format_for(&self, output: &Path) -> Result<Format> {
        let extension = output.extension().unwrap_or_default();
        let named = Format::CHOICES.iter().find(|(name, _)| extension.eq_ignore_ascii_case(name));
        // A folder is only replaced if that is asked for in so many words.
        let named = named.filter(|(_, format)| *format != Format::SavedModel);
        let is_mlir = extension.eq_ignore_ascii_case("mlir") || names_bytecode(output);
        let named = named.map(|&(_, format)| format).or(is_mlir.then_some(Format::Stablehlo));
        let is_cpp = ["cc", "cpp"].iter().any(|known| extension.eq_ignore_ascii_case(known));
        self.format.or(named).or(is_cpp.then_some(Format::C)).ok_or_else(|| {
            error!("cannot tell from its name which format {} should have", output.display())
                .help("end it in `.tflite`, `.cc`, `.mlir`, `.mlirbc` or `.ir`, or pass `--to`")
        })
    }
}

pub(crate) fn names_bytecode(output: &Path) -> bool {
    output.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("mlirbc"))
}

/// Parses a finite number, which may be a fraction such as `1/255`.
pub fn parse_number(text: &str) -> Result<f32> {
    let (top, bottom) = text.split_once('/').unwrap_or((text, "1"));
    let parts = top.trim().parse::<f64>().ok().zip(bottom.trim().parse::<f64>().ok());
    let number =
        parts.map(|(top, bottom)| (top / bottom) as f32).filter(|number| number.is_finite());
    number.ok_or_else(|| error!("`{text}` is not a finite number"))
}

/// Parses `NAME=MIN,MAX`.
pub fn parse_input_range(text: &str) -> Result<(String, [f32; 2])> {
    let parts =
        text.rsplit_once('=').and_then(|(name, range)| Some((name, range.split_once(',')?)));
    let (name, (min, max)) = parts.ok_or_else(|| error!("expected NAME=MIN,MAX, as in x=-1,1"))?;
    Ok((name.into(), [parse_number(min)?, parse_number(max)?]))
}

/// Parses `NAME=1,?,<=512,3`: sizes that are fixed, open, or open up to a bound.
pub fn parse_input_shape(text: &str) -> Result<(String, Vec<Dim>)> {
    // The last `=` may belong to a bound.
    let split = text.match_indices('=').map(|(at, _)| at).rfind(|&at| !text[..at].ends_with('<'));
    let split = split.ok_or_else(|| error!("expected NAME=SIZES, as in x=1,?,3"))?;
    let (name, sizes) = (&text[..split], &text[split + 1..]);
    let number = |text: &str| {
        text.parse::<u32>()
            .map(i64::from)
            .map_err(|_| error!("`{text}` is no size, `?` or `<=size`"))
    };
    let size = |text: &str| match text.strip_prefix("<=") {
        Some(bound) => Ok(Dim::symbol("bounded", Some(number(bound)?))),
        None if matches!(text, "?" | "-1" | "None") => Ok(Dim::Unknown),
        None => number(text).map(Dim::Fixed),
    };
    Ok((name.into(), sizes.split_terminator(',').map(str::trim).map(size).collect::<Result<_>>()?))
}

#[cfg(test)]
#[test]
fn input_shapes_parse() {
    let (name, shape) = parse_input_shape("a=b=1, ?,<=512").unwrap();
    assert_eq!(
        (name.as_str(), &shape[..2], shape[2].bound()),
        ("a=b", &[Dim::Fixed(1), Dim::Unknown][..], Some(512))
    );
    assert_eq!(parse_input_shape("scalar=").unwrap().1, []);
    assert!(parse_input_shape("x=1,,2").is_err() && parse_input_shape("1,<=2").is_err());
}
