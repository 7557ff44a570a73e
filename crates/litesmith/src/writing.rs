//! A finished module, as a draft of the output in each format.

use std::io::Write;

use litesmith_ir::events::stage;
use litesmith_ir::{Module, error, text};
use litesmith_tflite::Planner;

use crate::output::{Draft, Output};
use crate::{Event, Fault, Format, Listener, Options, Release, Result, Summary};

pub(crate) fn write(
    module: &Module,
    format: Format,
    as_bytecode: bool,
    planner: Planner,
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
        Format::Stablehlo => {
            use litesmith_stablehlo::File;
            let lay_out = if as_bytecode { File::bytecode } else { File::text };
            let File { contents, op_count } = stage(listener, "lay out", None, || lay_out(module))?;
            (summary.bytes_after, summary.ops_after) = (contents.byte_len(), op_count);
            stage(listener, "write", Some(contents.byte_len()), || {
                output.draft(contents.byte_len(), |file| {
                    contents.write(file, &|steps| listener(Event::Advanced { steps }))
                })
            })
        }
        // C source is made from this file once it has been verified.
        Format::Tflite | Format::C => {
            let tflite =
                stage(listener, "lay out", None, || litesmith_tflite::File::new(module, planner))?;
            if tflite.is_unguarded() {
                let warning = error!("LiteRT's own CPU kernels may run this file wrongly");
                listener(Event::Warning(
                    warning.help("add `cpu` to `--target` if they must run it"),
                ));
            }
            summary.micro = tflite.micro_needs().cloned();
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

/// The target has checked each op, but variables, tables and sheer size need releases too.
pub(crate) fn check_runtime(summary: &Summary, options: &Options) -> Result<()> {
    let first = summary.oldest_runtime.as_deref().map(str::parse::<Release>).transpose()?;
    match first.zip(options.runtime_version) {
        Some((first, oldest)) if first > oldest => {
            Err(error!("this model's variables, tables or size need release {first}, not {oldest}")
                .help("raise `--runtime-version`")
                .blame(Fault::Target))
        }
        _ => Ok(()),
    }
}
