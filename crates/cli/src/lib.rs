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

use clap::Parser;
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
    // A panic has printed its own message by the time that it is caught.
    let outcome = std::panic::catch_unwind(|| commands::dispatch(&command))
        .unwrap_or_else(|_| Err(error!("this is a bug in litesmith; please report it")));
    u8::from(outcome.inspect_err(|error| tell(format_args!("error: {error}"))).is_err())
}

/// Writes a line to standard error. Unlike `eprintln`, it does not panic if that is closed.
fn tell(line: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{line}");
}
