//! The `litesmith` command: its arguments, and its results as text and as JSON. The Python package
//! uses the same, so the two cannot drift apart.

pub mod arguments;
pub mod commands;
pub mod describe;
mod metadata;
mod placement;
pub mod progress;
pub mod summary;
pub mod tflite_convert;

use std::ffi::OsString;
use std::io::{self, Write};
use std::time::Duration;

use clap::Parser;
use litesmith::Interrupt;
use litesmith::ir::error;

/// Returns the exit status: 0 when done, 1 when refused, and 2 for wrong usage.
pub fn main(words: impl IntoIterator<Item = OsString>) -> u8 {
    let command = match arguments::Arguments::try_parse_from(words) {
        Ok(arguments) => arguments.command,
        Err(message) => {
            let _ = message.print();
            return if message.use_stderr() { 2 } else { 0 };
        }
    };
    let interrupt = on_signals();
    // A panic has printed its own message by the time that it is caught.
    let outcome = std::panic::catch_unwind(|| interrupt.watch(|| commands::dispatch(&command)))
        .unwrap_or_else(|_| Err(error!("this is a bug in litesmith; please report it")));
    u8::from(outcome.inspect_err(|error| tell(format_args!("error: {error}"))).is_err())
}

/// Ctrl-C or a request to end lets the work remove its drafts, if it stops soon enough.
fn on_signals() -> Interrupt {
    const PATIENCE: Duration = Duration::from_secs(2);
    let interrupt = Interrupt::default();
    let raised = interrupt.clone();
    // This fails where the caller has chosen to ignore a signal, as `nohup` does.
    let _ = ctrlc::try_set_handler(move || {
        raised.raise();
        std::thread::sleep(PATIENCE);
        tell("error: interrupted");
        std::process::exit(1);
    });
    interrupt
}

/// Writes a line to standard error. Unlike `eprintln`, it does not panic if that is closed.
fn tell(line: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{line}");
}
