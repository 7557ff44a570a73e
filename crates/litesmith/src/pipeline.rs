//! A conversion from end to end: read, optimize, fit, quantize, check, write.

use std::io::Write;
use std::path::Path;

use litesmith_ir::{Function, Module, Origin, error, text, verify};
use litesmith_quantize::{Samples, calibrate, quantize};
use litesmith_target::Target;
use tempfile::NamedTempFile;

use crate::data::Dataset;
use crate::output::Output;
use crate::threads::on_threads;
use crate::{Comparison, Event, Format, Listener, Options, Result, run_pass, source};
use litesmith_ir::events::stage;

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
    options.check()?;
    let (format, output) = (options.format_for(output)?, Output::new(output)?);
    on_threads(options.threads, || {
        let target = Target::cpu();
        let mut module = stage(listener, "read", None, || source::read(model, &options.selection))?;
        let mut summary = Summary {
            bytes_before: source::size(model),
            ops_before: module.op_count(),
            ..Summary::default()
        };
        if options.channels_last {
            for function in &mut module.functions {
                summary.turned.extend(litesmith_optimize::make_channels_last(function)?);
            }
            if summary.turned.is_empty() {
                listener(Event::Warning(error!(
                    "no input or output is a channels-first image, so `--channels-last` changes nothing"
                )));
            }
        }
        let source = options.verify.then(|| module.clone());
        let optimize = if options.calibration.is_some() { "unroll" } else { "optimize" };
        for (name, pass) in [("optimize", optimize), ("fit", "fit")] {
            stage(listener, name, None, || run_pass(&mut module, pass, &mut |_| ()))?;
        }
        if let Some(path) = &options.calibration {
            // What the target cannot run should not cost a calibration to find out.
            target.check(&module)?;

            for function in &mut module.functions {
                quantize_function(function, path, &target, options, &mut summary, listener)?;
            }
        }
        stage(listener, "check", None, || verify(&module).and_then(|()| target.check(&module)))?;
        let draft = write(&module, format, &output, &mut summary, listener)?;
        if let Some(source) = &source {
            let quantized = options.calibration.is_some().then_some(&module);
            summary.verified = stage(listener, "verify", None, || {
                crate::verify::verify(draft.path(), source, quantized, options)
            })?;
        }
        output.replace_with(draft).map(|()| summary)
    })
}

fn quantize_function(
    function: &mut Function,
    path: &Path,
    target: &Target,
    options: &Options,
    summary: &mut Summary,
    listener: &Listener,
) -> Result<()> {
    if !function.reads.is_empty() {
        return Err(error!(
            "signature `{}` keeps state in variables, which cannot be calibrated",
            function.name()
        )
        .help("pass the state in and out as tensors, or convert without quantizing"));
    }
    let samples = Dataset::open(path, function, &options.images)
        .map_err(|error| error.context("cannot calibrate"))?;
    let statistics = stage(listener, "calibrate", Some(samples.count() as u64), || {
        calibrate(&function.graph, &samples, &|| listener(Event::Advanced { steps: 1 }))
    })?;
    for (input, &value) in function.input_names.iter().zip(function.graph.inputs()) {
        let range = statistics.extremes(value);
        if range.min == range.max && function.graph.dtype(value).is_float() {
            let warning = error!("the calibration data for `{input}` is {} throughout", range.min);
            listener(Event::Warning(
                warning.help("calibrate on real inputs, prepared as the app prepares them"),
            ));
        }
        summary.calibration.push(InputRange {
            input: input.clone(),
            samples: samples.rows(),
            min: range.min,
            max: range.max,
        });
    }
    let quantized = stage(listener, "quantize", None, || {
        quantize(&function.graph, &statistics, target, options.io_type.dtype())
    })?;
    function.graph = quantized.graph;
    summary.float_ops.extend(quantized.float_ops);
    Ok(())
}

fn write(
    module: &Module,
    format: Format,
    output: &Output,
    summary: &mut Summary,
    listener: &Listener,
) -> Result<NamedTempFile> {
    match format {
        Format::Ir => stage(listener, "write", None, || {
            let text = text::print(module, text::Weights::Encoded);
            (summary.bytes_after, summary.ops_after) = (text.len() as u64, module.op_count());
            output.draft(text.len() as u64, |mut file| file.write_all(text.as_bytes()))
        }),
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
