//! MLIR text. Both of an op's forms are read: the generic one, and the custom one of each
//! StableHLO op.

mod attributes;
mod custom;
mod operations;
mod print;
mod scanner;
mod types;

use std::sync::Arc;

use litesmith_ir::{Result, Storage};
use rustc_hash::FxHashMap;

use super::{Attribute, Id, Program, Slot, Type};

pub use print::print;
use scanner::Scanner;

/// What `[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]` stands for, and its letters.
pub(crate) const CONVOLUTION_AXES: [[&str; 3]; 3] = [
    ["input_batch_dimension", "input_feature_dimension", "input_spatial_dimensions"],
    [
        "kernel_input_feature_dimension",
        "kernel_output_feature_dimension",
        "kernel_spatial_dimensions",
    ],
    ["output_batch_dimension", "output_feature_dimension", "output_spatial_dimensions"],
];
const CONVOLUTION_LETTERS: [[&str; 2]; 3] = [["b", "f"], ["i", "o"], ["b", "f"]];

pub fn recognises(bytes: &[u8]) -> bool {
    let mut scanner = Scanner::new(bytes);
    let starts = ["module", "builtin.module", "func.func", "\"builtin.module\"", "\"func.func\""];
    let is_alias = |scanner: &mut Scanner| {
        (scanner.eat("#") || scanner.eat("!"))
            && scanner.at_word()
            && scanner.word().is_ok()
            && scanner.eat("=")
    };
    starts.iter().any(|start| scanner.eat(start)) || is_alias(&mut scanner)
}

/// `name` stands for the file in errors.
pub fn parse(file: &Storage, name: &str) -> Result<Program> {
    let mut parser = Parser { s: Scanner::new(file), file, known: Known::default() };
    let top = parser.top_level();
    let top = top.map_err(|error| error.at(format!("{name}, line {}", parser.s.line)))?;
    Program::assemble(top, parser.known.types).map_err(|error| error.at(name))
}

struct Parser<'a> {
    s: Scanner<'a>,
    file: &'a Storage,
    known: Known<'a>,
}

/// What the text has named so far.
#[derive(Default)]
struct Known<'a> {
    types: Vec<Type>,
    /// The results of one op may share a name.
    values: FxHashMap<&'a str, std::ops::Range<Id>>,
    type_aliases: FxHashMap<&'a str, Type>,
    attribute_aliases: FxHashMap<&'a str, Attribute>,
    locations: FxHashMap<&'a str, Slot<Arc<str>>>,
    resources: FxHashMap<String, Slot<Storage>>,
}

impl<'a> Parser<'a> {
    /// Items with commas between them, up to and including `close`.
    fn list<T>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.nested(|p| {
            let mut items = Vec::new();
            while !p.s.eat(close) {
                if !items.is_empty() {
                    p.s.expect(",")?;
                }
                items.push(item(p)?);
            }
            Ok(items)
        })
    }

    /// One or more items with commas between them.
    fn series<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.s.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.s.enter()?;
        parse(self).inspect(|_| self.s.leave())
    }

    /// A piece of the text as storage that shares the file's.
    fn part(&self, piece: &[u8]) -> Storage {
        self.file.adopt(self.file.bytes().slice_ref(piece))
    }
}
