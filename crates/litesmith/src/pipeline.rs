//! A conversion from end to end: read, optimize, fit, quantize, check, write.

use std::io::Write;
use std::path::Path;

use litesmith_ir::events::stage;
use litesmith_ir::{Module, Op, Origin, error, text, verify};
use litesmith_quantize::{Assessment, Recipe, Settings};

use crate::output::{Draft, Output};
use crate::quantizing::quantize;
use crate::source::{self, Source};
use crate::threads::on_threads;
use crate::{Comparison, Event, Format, Listener, Options, Quantize, Result, passes, run_pass};

#[derive(Debug, Default)]
pub struct Summary {
    pub bytes_before: u64,
    pub bytes_after: u64,
    /// As read, with constants already folded.
    pub ops_before: usize,
    pub ops_after: usize,
    /// The first LiteRT or TensorFlow Lite release that has every operator of a `.tflite` file.
    pub oldest_runtime: Option<String>,
    /// The inputs and outputs that were made channels-last.
    pub turned: Vec<String>,
    /// How the written file differs from the source, if it was verified.
    pub verified: Vec<Comparison>,
    pub calibration: Vec<InputRange>,
    /// By signature: how the quantized model differs from the float one on calibration data.
    pub accuracy: Vec<(String, Assessment)>,
    /// The layers that were given more bits to reach the wanted SQNR.
    pub widened: Vec<String>,
    /// The ops of a quantized model that still compute in floats.
    pub float_ops: Vec<(&'static str, Origin)>,
}

/// What an input's calibration samples spanned.
#[derive(Debug)]
pub struct InputRange {
    pub input: String,
    pub samples: usize,
    pub min: f32,
    pub max: f32,
}

/// Converts the model at `model` and writes it to `output`, which is untouched if that fails.
pub fn convert(
    model: &Path,
    output: &Path,
    options: &Options,
    listener: &Listener,
) -> Result<Summary> {
    let settings = options.settings()?;
    let format = options.format_for(output)?;
    let output = match format {
        Format::SavedModel => Output::saved_model(output, &source::files(model))?,
        _ => Output::new(output)?,
    };
    let target = format.target();
    let [recipe_file, statistics_file] = [&options.save_recipe, &options.save_statistics]
        .map(|path| path.as_deref().map(Output::new).transpose());
    let (recipe_file, statistics_file) = (recipe_file?, statistics_file?);
    on_threads(options.threads, || {
        let (kind, mut module) =
            stage(listener, "read", None, || source::open(model, &options.selection))?;
        let mut summary = Summary {
            bytes_before: source::size(model),
            ops_before: module.op_count(),
            ..Summary::default()
        };
        if options.channels_last {
            make_channels_last(&mut module, &mut summary, listener)?;
        }
        let source = options.verify.then(|| module.clone());
        let settings = settings.or_else(|| trained_settings(kind, &module));
        let rounds = settings.is_some();
        let optimize = match &settings {
            Some(settings) if settings.recipe.needs_ranges() => "unroll",
            None if kind == Source::Tflite => "tidy",
            _ => "optimize",
        };
        stage(listener, "optimize", None, || run_pass(&mut module, optimize, &mut |_| ()))?;
        let kept = match settings {
            Some(settings) => Some(quantize(
                &mut module,
                model,
                settings,
                &target,
                options,
                &mut summary,
                listener,
            )?),
            None => {
                stage(listener, "fit", None, || passes::fit(&mut module, &target)).map(|()| None)?
            }
        };
        if !rounds && kind != Source::Tflite {
            stage(listener, "tune", None, || passes::tune(&mut module, &target))?;
        }
        stage(listener, "check", None, || verify(&module).and_then(|()| target.check(&module)))?;
        let mut drafts = vec![(write(&module, format, &output, &mut summary, listener)?, &output)];
        if let Some(source) = &source {
            let (written, quantized) = (drafts[0].0.path(), rounds.then_some(&module));
            summary.verified = stage(listener, "verify", None, || {
                crate::verify::verify(written, source, quantized, options)
            })?;
        }
        let texts = kept.map_or([None, None], |kept| [Some(kept.recipe), kept.statistics]);
        for (file, text) in [&recipe_file, &statistics_file].into_iter().zip(texts) {
            if let Some((file, text)) = file.as_ref().zip(text) {
                drafts.push((
                    file.draft(text.len() as u64, |mut out| out.write_all(text.as_bytes()))?,
                    file,
                ));
            }
        }
        drafts
            .into_iter()
            .rev()
            .try_for_each(|(draft, file)| file.replace_with(draft))
            .map(|()| summary)
    })
}

fn make_channels_last(
    module: &mut Module,
    summary: &mut Summary,
    listener: &Listener,
) -> Result<()> {
    for function in &mut module.functions {
        summary.turned.extend(litesmith_optimize::make_channels_last(function)?);
    }
    if summary.turned.is_empty() {
        listener(Event::Warning(error!(
            "no input or output is a channels-first image, so `--channels-last` changes nothing"
        )));
    }
    Ok(())
}

/// ONNX and StableHLO spell an integer op as a float one between roundings, and runtimes are to join those.
fn trained_settings(kind: Source, module: &Module) -> Option<Settings> {
    let mut rounds = false;
    for function in
        module.functions.iter().filter(|_| matches!(kind, Source::Onnx | Source::Stablehlo))
    {
        function
            .graph
            .walk(&mut |graph, node| rounds |= matches!(graph.op_of(node), Op::Quantize(_)));
    }
    rounds.then(|| Settings {
        recipe: Recipe::uniform(Quantize::Int8),
        only_trained: true,
        ..Settings::default()
    })
}

fn write(
    module: &Module,
    format: Format,
    output: &Output,
    summary: &mut Summary,
    listener: &Listener,
) -> Result<Draft> {
    match format {
        Format::Ir => stage(listener, "write", None, || {
            let text = text::print(module, text::Weights::Encoded);
            (summary.bytes_after, summary.ops_after) = (text.len() as u64, module.op_count());
            output.draft(text.len() as u64, |mut file| file.write_all(text.as_bytes()))
        }),
        Format::SavedModel => {
            let model =
                stage(listener, "lay out", None, || litesmith_tensorflow::SavedModel::new(module))?;
            (summary.bytes_after, summary.ops_after) = (model.byte_len(), model.op_count());
            stage(listener, "write", Some(summary.bytes_after), || {
                output.draft_folder(|folder| {
                    model.write(folder, &|steps| listener(Event::Advanced { steps }))
                })
            })
        }
        Format::Tflite => {
            let tflite = stage(listener, "lay out", None, || litesmith_tflite::File::new(module))?;
            (summary.bytes_after, summary.ops_after) = (tflite.byte_len(), tflite.operator_count());
            summary.oldest_runtime = Some(tflite.oldest_runtime().into());
            stage(listener, "write", Some(tflite.byte_len()), || {
                output.draft(tflite.byte_len(), |file| {
                    tflite.write(file, &|steps| listener(Event::Advanced { steps }))
                })
            })
        }
    }
}
