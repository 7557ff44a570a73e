//! The text form of a module, which parses back to the same module.
//!
//! ```text
//! litesmith-ir 1
//!
//! func @serving_default(%x: f32[batch,3]) {
//!   %0 = mul %x, f32[3]{1.0,2.0,3.0} : f32[batch,3] from "scale"
//!   %1 = sum %0 {axes = [1]} : f32[batch]
//!   return %1 as total
//! }
//! ```

mod parse;
mod print;
mod scanner;
mod statement;

pub(crate) use parse::constant;
pub use parse::{parse, parse_filling};
pub use print::{Weights, print};
pub(crate) use scanner::Scanner;
pub(crate) use statement::{Name, Statement, Syntax, value_name};

/// How every text starts, before the version.
const MAGIC: &str = "litesmith-ir";
const VERSION: u32 = 1;

pub fn looks_like_ir(bytes: &[u8]) -> bool {
    Scanner::new(&String::from_utf8_lossy(&bytes[..bytes.len().min(4096)])).eat(MAGIC)
}

fn default_output_name(index: usize) -> String {
    format!("output_{index}")
}

fn is_word_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}
