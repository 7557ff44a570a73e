//! The commands as Python calls them: with arrays in place of files, and results in place of print.

use std::ffi::OsString;

use clap::Parser;
use litesmith::ir::error;
use litesmith::{
    CompareOptions, Data, Diagnostic, Fault, Listener, Options, Result, Summary, Tensor,
};
use litesmith_cli::arguments::{Compare, Conversion, Convert, Inspect, Running};
use litesmith_cli::progress::Progress;
use litesmith_cli::tflite_convert::TfliteConvert;
use litesmith_cli::{describe, summary};
use serde_json::Value;

#[derive(Parser)]
#[command(no_binary_name = true)]
enum Call {
    Convert(Convert),
    Calibrate(Conversion),
    TfliteConvert(TfliteConvert),
    Inspect(Inspect),
    Run(Running),
    Compare(Compare),
}

#[derive(Default)]
pub struct Outcome {
    pub text: String,
    pub json: String,
    pub arrays: Vec<(String, Tensor)>,
}

impl Outcome {
    fn new(text: String, json: Value) -> Self {
        Self { text, json: json.to_string(), arrays: Vec::new() }
    }
}

impl From<Summary> for Outcome {
    fn from(summary: Summary) -> Self {
        Self::new(summary::describe(&summary), summary::json(&summary))
    }
}

/// Without the usage, which is of a command line that the caller never saw.
fn wrong_usage(message: clap::Error) -> Diagnostic {
    let message = message.to_string();
    let cause = message.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
    error!("{}", Vec::from_iter(cause.split_whitespace()).join(" ")).blame(Fault::Options)
}

pub fn call(words: Vec<OsString>, data: Option<Data>, listener: &Listener) -> Result<Outcome> {
    let progress = |quiet| Progress::new(quiet, Some(listener));
    let with_data = |how: &Conversion| Options { calibration: data.clone(), ..how.options() };
    match Call::try_parse_from(words).map_err(wrong_usage)? {
        Call::Convert(call) => {
            call.traced(&with_data(&call.how), &progress(call.how.quiet)).map(Outcome::from)
        }
        Call::Calibrate(how) => {
            let progress = progress(how.quiet);
            let show = |event| progress.show(event);
            let statistics = litesmith::calibrate(&how.source.model, &with_data(&how), &show)?;
            Ok(Outcome { json: statistics.to_json(), ..Outcome::default() })
        }
        Call::TfliteConvert(call) => {
            let progress = progress(false);
            call.convert(data, &|event| progress.show(event)).map(Outcome::from)
        }
        Call::Inspect(call) => {
            let model = call.inspect()?;
            Ok(Outcome::new(
                describe::inspection(&model, call.ops),
                describe::inspection_json(&model),
            ))
        }
        Call::Run(how) => {
            let inputs = data.ok_or_else(|| error!("there are no inputs").blame(Fault::Data))?;
            let run = litesmith::run(&how.source.model, &inputs, &how.options())?;
            Ok(Outcome { arrays: run.outputs, ..Outcome::default() })
        }
        Call::Compare(call) => {
            let options = CompareOptions { data, ..call.options() };
            let found = litesmith::compare(&call.source.model, &call.other, &options)?;
            call.judge(&found)?;
            let texts = found.iter().map(|each| describe::comparison(each, call.layers));
            let json = found.iter().map(describe::comparison_json).collect();
            Ok(Outcome::new(Vec::from_iter(texts).join("\n"), json))
        }
    }
}
