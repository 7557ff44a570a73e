//! What each command does.

use std::io::{self, Write};
use std::path::Path;

use clap::CommandFactory;
use litesmith::ir::rewrite::Attempt;
use litesmith::ir::{error, text};
use litesmith::{Comparison, Fault, Inspection, Options, Result, RunOptions, Summary};

use crate::arguments::{Arguments, Command, Compare, Convert, Inspect, Opt, Run};
use crate::progress::Progress;
use crate::tflite_convert::TfliteConvert;
use crate::{describe, summary, tell};

pub(crate) fn dispatch(command: &Command) -> Result<()> {
    match command {
        Command::Convert(arguments) => convert(arguments),
        Command::Inspect(arguments) => inspect(arguments),
        Command::Run(arguments) => run(arguments),
        Command::Compare(arguments) => compare(arguments),
        Command::Opt(arguments) => opt(arguments),
        Command::TfliteConvert(arguments) => tflite_convert(arguments),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Arguments::command(), "litesmith", &mut script);
            print(String::from_utf8_lossy(&script).into())
        }
    }
}

impl Convert {
    /// Converts with these options in place of its own, and writes any trace.
    pub fn traced(&self, options: &Options, progress: &Progress) -> Result<Summary> {
        // The trace is opened first: failing on it later would report a finished conversion as refused.
        let unwritable = |cause| error!("cannot write the trace: {cause}").blame(Fault::Output);
        let trace =
            self.trace.as_ref().map(std::fs::File::create).transpose().map_err(unwritable)?;
        let (model, listener) = (&self.how.source.model, |event| progress.show(event));
        let summary = litesmith::convert(model, &self.output, options, &listener);
        if let Some(Err(cause)) = trace.map(|mut file| file.write_all(progress.trace().as_bytes()))
        {
            listener(litesmith::Event::Warning(unwritable(cause)));
        }
        summary
    }
}

impl Inspect {
    pub fn inspect(&self) -> Result<Inspection> {
        let Self { source, devices, .. } = self;
        litesmith::inspect(
            &source.model,
            &source.selection(),
            &devices.target,
            devices.runtime_version,
        )
    }
}

impl Compare {
    /// Refuses outputs that are under `--min-sqnr`.
    pub fn judge(&self, found: &[Comparison]) -> Result<()> {
        let least = self.min_sqnr.map_or(f64::NEG_INFINITY, f64::from);
        let mut outputs = found.iter().flat_map(|each| &each.outputs);
        match outputs.find(|(_, error)| error.sqnr_db() < least) {
            Some((name, _)) => {
                Err(error!("output `{name}` is under {least} dB").blame(Fault::Accuracy))
            }
            None => Ok(()),
        }
    }
}

fn convert(arguments: &Convert) -> Result<()> {
    let progress = Progress::new(arguments.how.quiet, None);
    let summary = arguments.traced(&arguments.how.options(), &progress)?;
    if !arguments.how.quiet {
        tell_summary(&summary, &arguments.output, &progress);
    }
    Ok(())
}

fn tflite_convert(arguments: &TfliteConvert) -> Result<()> {
    let progress = Progress::new(false, None);
    let summary = arguments.convert(None, &|event| progress.show(event))?;
    tell_summary(&summary, &arguments.output_file, &progress);
    Ok(())
}

fn tell_summary(summary: &Summary, output: &Path, progress: &Progress) {
    let seconds = progress.elapsed().as_secs_f64();
    tell(format_args!(
        "wrote {} in {seconds:.2} s\n{}",
        output.display(),
        summary::describe(summary)
    ));
}

fn inspect(arguments: &Inspect) -> Result<()> {
    let (Inspect { ops, json, .. }, model) = (arguments, arguments.inspect()?);
    print(match json {
        true => format!("{:#}\n", describe::inspection_json(&model)),
        false => describe::inspection(&model, *ops) + "\n",
    })
}

fn run(arguments: &Run) -> Result<()> {
    let Run { how, input, output, quiet } = arguments;
    let options = RunOptions { output: Some(output.clone()), ..how.options() };
    let run = litesmith::run(&how.source.model, &input.into(), &options)?;
    if !quiet {
        tell(summary::describe_run(&run, output));
    }
    Ok(())
}

fn compare(arguments: &Compare) -> Result<()> {
    let found =
        litesmith::compare(&arguments.source.model, &arguments.other, &arguments.options())?;
    print(match arguments.json {
        true => format!(
            "{:#}\n",
            serde_json::Value::from_iter(found.iter().map(describe::comparison_json))
        ),
        false => {
            found.iter().map(|each| describe::comparison(each, arguments.layers) + "\n").collect()
        }
    })?;
    arguments.judge(&found)
}

fn opt(arguments: &Opt) -> Result<()> {
    let mut module = litesmith::read(&arguments.source.model, &arguments.source.selection())?;
    let mut explain = |Attempt { rule, origin, stopped_by }: Attempt| match stopped_by {
        _ if !arguments.explain => (),
        Some(reason) => tell(format_args!("{rule} missed {origin}: {reason}")),
        None => tell(format_args!("{rule} fired {origin}")),
    };
    for pass in &arguments.passes {
        litesmith::run_pass(&mut module, pass, &mut explain)?;
    }
    litesmith::ir::verify(&module)?;
    let weights = if arguments.weights { text::Weights::Encoded } else { text::Weights::Omitted };
    print(text::print(&module, weights))
}

fn print(text: String) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(error!("cannot print: {cause}"))
        }
        _ => Ok(()),
    }
}
