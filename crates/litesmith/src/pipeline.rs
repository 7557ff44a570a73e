//! A conversion from end to end: read, optimize, fit, quantize, check, write.

use std::io::Write;
use std::path::Path;
use std::sync::Mutex;

use litesmith_ir::events::stage;
use litesmith_ir::{Diagnostic, Module, Origin, error, verify};
use litesmith_quantize::Assessment;
use litesmith_tflite::MicroNeeds;

use crate::compilation::{Compilation, trained_settings};
use crate::metadata::{Description, describe};
use crate::options::names_bytecode;
use crate::output::{Header, Output};
use crate::quantizing::statistics;
use crate::report::{Conversion, Report};
use crate::source::{self, Source};
use crate::threads::on_threads;
use crate::writing::{check_runtime, write};
use crate::{
    Comparison, Event, Fault, Format, Interrupt, Listener, Options, Placement, Result, Statistics,
};

#[derive(Debug, Default)]
pub struct Summary {
    pub bytes_before: u64,
    pub bytes_after: u64,
    /// As read, with constants already folded.
    pub ops_before: usize,
    pub ops_after: usize,
    /// The first LiteRT or TensorFlow Lite release that has every operator of a `.tflite` file.
    pub oldest_runtime: Option<String>,
    /// The arena and the operators that a model for LiteRT Micro needs.
    pub micro: Option<MicroNeeds>,
    /// Where the ops run, if the target has several devices.
    pub placement: Option<Placement>,
    /// The inputs and outputs that were made channels-last.
    pub turned: Vec<String>,
    /// The metadata, if any was written.
    pub metadata: Option<Description>,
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
    let mut settings = Fault::Options.of(options.settings())?;
    let (format, as_bytecode) =
        (Fault::Options.of(options.format_for(output))?, names_bytecode(output));
    Fault::Options.of(options.metadata.check_format(format))?;
    let report = Report::of_conversion(model, output, options)?;
    let warnings = Mutex::new(Vec::new());
    let listener = &noting_warnings(listener, &warnings);
    let header = (format == Format::C).then(|| Header::beside(output)).transpose()?;
    let output = match format {
        Format::SavedModel => Output::saved_model(output, &source::files(model))?,
        _ => Output::new(output)?,
    };
    let target = Fault::Options.of(options.target_for(format))?;
    let planner = options.planner_for(&target);
    let [recipe_file, statistics_file] = [&options.save_recipe, &options.save_statistics]
        .map(|path| path.as_deref().map(Output::new).transpose());
    let (recipe_file, statistics_file) = (recipe_file?, statistics_file?);
    on_threads(options.threads, || {
        let mut summary = Summary::default();
        let (kind, mut module) = read(model, options, &mut summary, listener)?;
        let described =
            Fault::Options.of(describe(&mut module, options, settings.as_mut(), listener))?;
        let options = &described.options;
        let source = (options.verify || report.is_some()).then(|| module.clone());
        let settings = settings.or_else(|| trained_settings(kind, &module));
        let (rounds, job) = (
            settings.is_some(),
            Compilation { model, kind, format, target: &target, options, listener },
        );
        let mut kept = job.compile(&mut module, settings, &mut summary)?;
        stage(listener, "check", None, || {
            verify(&module).and_then(|()| Fault::Target.of(target.check(&module)))
        })?;
        summary.metadata = described.check(&module, &summary.calibration, rounds, listener)?;
        summary.placement = (options.targets.len() > 1).then(|| target.place(&module));
        let draft = write(&module, format, as_bytecode, planner, &output, &mut summary, listener)?;
        let mut drafts = vec![(draft, &output)];
        check_runtime(&summary, options)?;
        if let Some(source) = source.as_ref().filter(|_| options.verify) {
            let (written, quantized) = (drafts[0].0.path(), rounds.then_some(&module));
            summary.verified = stage(listener, "verify", None, || {
                crate::verify::verify(written, source, quantized, options)
            })?;
        }
        if let Some((header, needs)) = header.as_ref().zip(summary.micro.as_ref()) {
            let len = summary.bytes_after;
            drafts[0].0 = header.draft_source(&output, drafts[0].0.path(), len)?;
            drafts.push((header.draft(module.functions.first(), needs, len)?, &header.output));
        }
        if let Some((report, source)) = report.as_ref().zip(source.as_ref()) {
            let baseline = kept.as_mut().and_then(|kept| kept.baseline.take());
            let (module, summary, baseline) = (&module, &summary, baseline.as_ref());
            let done =
                Conversion { kind, module, options, format, target: &target, summary, baseline };
            let warnings = warnings.lock().expect("noting a warning does not panic").clone();
            let draft = || report.draft_conversion(done, source, warnings);
            drafts.push((stage(listener, "report", None, draft)?, &report.file));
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
        Interrupt::check()?;
        // The output may be the model that these map, and Windows replaces no mapped file.
        drop((module, source));
        drafts
            .into_iter()
            .rev()
            .try_for_each(|(draft, file)| file.replace_with(draft))
            .map(|()| summary)
    })
}

fn noting_warnings(
    listener: &Listener,
    warnings: &Mutex<Vec<Diagnostic>>,
) -> impl Fn(Event) + Sync {
    move |event| {
        if let Event::Warning(warning) = &event {
            warnings.lock().expect("noting a warning does not panic").push(warning.clone());
        }
        listener(event);
    }
}

/// Measures the ranges of the model's tensors on `options.calibration`, and converts nothing. Shares
/// of the data can be measured apart, merged, and given to [`convert`] with the same options.
pub fn calibrate(model: &Path, options: &Options, listener: &Listener) -> Result<Statistics> {
    let settings = Fault::Options.of(options.settings())?.filter(|_| options.calibration.is_some());
    let mut settings = settings.ok_or_else(|| error!("there is no data").blame(Fault::Options))?;
    let format = options.format.unwrap_or(Format::Tflite);
    let target = &Fault::Options.of(options.target_for(format))?;
    on_threads(options.threads, || {
        let (kind, mut module) = read(model, options, &mut Summary::default(), listener)?;
        let described = describe(&mut module, options, Some(&mut settings), listener);
        let options = &Fault::Options.of(described)?.options;
        let job = Compilation { model, kind, format, target, options, listener };
        job.optimize(&mut module, Some(&settings))?;
        statistics(&job, &mut module, settings)
    })
}

fn read(
    model: &Path,
    options: &Options,
    summary: &mut Summary,
    listener: &Listener,
) -> Result<(Source, Module)> {
    let (kind, mut module) =
        stage(listener, "read", None, || source::open(model, &options.selection))?;
    (summary.bytes_before, summary.ops_before) = (source::size(model), module.op_count());
    if options.channels_last {
        make_channels_last(&mut module, summary, listener)?;
    }
    Ok((kind, module))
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
