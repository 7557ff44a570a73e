//! The `litesmith` command. It exits with 0 when done, 1 when it refuses, and 2 on wrong usage.

mod arguments;
mod describe;
mod placement;
mod progress;
mod summary;

use std::io::{self, Write};
use std::process::ExitCode;

use arguments::{Arguments, Command, Compare, Convert, Inspect, NOT_BUILT, Opt, Run};
use clap::Parser;
use clap::error::ContextKind;
use litesmith::Result;
use litesmith::ir::rewrite::Attempt;
use litesmith::ir::{error, text};
use progress::Progress;

fn main() -> ExitCode {
    // A panic has printed its own message by the time that it is caught.
    let outcome = std::panic::catch_unwind(dispatch)
        .unwrap_or_else(|_| Err(error!("this is a bug in litesmith; please report it")));
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tell(format_args!("error: {error}"));
            ExitCode::FAILURE
        }
    }
}

/// Writes a line to standard error. Unlike `eprintln`, it does not panic if that is closed.
fn tell(line: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

fn dispatch() -> Result<()> {
    let arguments = Arguments::try_parse().map_err(|wrong| {
        let kinds =
            [ContextKind::InvalidValue, ContextKind::InvalidSubcommand, ContextKind::InvalidArg];
        match kinds.iter().find_map(|&kind| wrong.get(kind)).map(ToString::to_string) {
            Some(word) if word.split(',').any(|part| NOT_BUILT.contains(&part)) => {
                error!("this version of litesmith does not have `{word}`")
            }
            _ => wrong.exit(),
        }
    })?;
    match &arguments.command {
        Command::Convert(arguments) => convert(arguments),
        Command::Inspect(arguments) => inspect(arguments),
        Command::Run(arguments) => run(arguments),
        Command::Compare(arguments) => compare(arguments),
        Command::Opt(arguments) => opt(arguments),
    }
}

fn convert(arguments: &Convert) -> Result<()> {
    let progress = Progress::new(arguments.quiet);
    // The trace is opened first: failing on it later would report a finished conversion as refused.
    let unwritable = |cause| error!("cannot write the trace: {cause}");
    let trace =
        arguments.trace.as_ref().map(std::fs::File::create).transpose().map_err(unwritable)?;
    let summary = litesmith::convert(
        &arguments.source.model,
        &arguments.output,
        &arguments.options(),
        &|event| progress.show(event),
    );
    if let Some(Err(cause)) = trace.map(|mut file| file.write_all(progress.trace().as_bytes())) {
        tell(format_args!("warning: {}", unwritable(cause)));
    }
    let summary = summary?;
    if !arguments.quiet {
        tell(summary::describe(&summary, &arguments.output, progress.elapsed()));
    }
    Ok(())
}

fn inspect(arguments: &Inspect) -> Result<()> {
    let Inspect { source, devices, ops, json } = arguments;
    let model = litesmith::inspect(&source.model, &source.selection(), &devices.target, devices.runtime_version)?;
    print(match json {
        true => format!("{:#}\n", describe::inspection_json(&model)),
        false => describe::inspection(&model, *ops) + "\n",
})
}

fn run(arguments: &Run) -> Result<()> {
    let Run { source, input, output, quiet, .. } = arguments;
    let run = litesmith::run(&source.model, input, output, &arguments.options())?;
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
    let least = arguments.min_sqnr.map_or(f64::NEG_INFINITY, f64::from);
    let poor =
        found.iter().flat_map(|each| &each.outputs).find(|(_, error)| error.sqnr_db() < least);
    poor.map_or(Ok(()), |(name, _)| Err(error!("output `{name}` is under {least} dB")))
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
