//! Writes the text form.

use base64::prelude::{BASE64_STANDARD, Engine};
use rustc_hash::FxHashMap;

use super::{MAGIC, VERSION, default_output_name, is_word_char};
use crate::ops::Literal;
use crate::types::bracketed;
use crate::{Attachment, Constant, DType, Graph, Module, Text, Type, Value, Variable};

/// Constants of up to this many elements stand where they are used.
const MOST_INLINE: usize = 16;

/// What to print for the values of large constants.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Weights {
    /// Base64 of their little-endian bytes.
    Encoded,
    /// `{...}`, for reading. Such text does not parse back.
    Omitted,
}

pub fn print(module: &Module, weights: Weights) -> String {
    let mut text = format!("{MAGIC} {VERSION}\n");
    for Variable { name: variable, initial } in &module.variables {
        let ty = Type::fixed(initial.dtype(), initial.shape());
        text += &format!("var @{} = {}\n", name(variable), constant(&ty, initial, weights));
    }
    for (keyword, attachments) in [("metadata", &module.metadata), ("file", &module.files)] {
        for Attachment { name, bytes } in attachments {
            let ty = Type::fixed(bytes.dtype(), bytes.shape());
            text += &format!("{keyword} {} = {}\n", quoted(name), constant(&ty, bytes, weights));
        }
    }
    for function in &module.functions {
        let signatures: Vec<String> =
            function.signatures.iter().map(|s| format!("@{}", name(s))).collect();
        text += &format!("\nfunc {}", signatures.join(" "));
        let state = |verb: &'static str| {
            move |&index: &usize| format!(" {verb} @{}", name(&module.variables[index].name))
        };
        let renamed = |(index, given): (usize, &String)| match *given == default_output_name(index)
        {
            true => String::new(),
            false => format!(" as {}", name(given)),
        };
        let edges = Edges {
            input_names: &function.input_names,
            after_inputs: function
                .input_names
                .iter()
                .map(|_| String::new())
                .chain(function.reads.iter().map(state("reads")))
                .collect(),
            after_outputs: function
                .output_names
                .iter()
                .enumerate()
                .map(renamed)
                .chain(function.writes.iter().map(state("writes")))
                .collect(),
        };
        Printer::graph(&mut text, &function.graph, &edges, weights, 0);
        if !function.tensor_names.is_empty() {
            let names: Vec<String> =
                function.tensor_names.iter().map(|name| quoted(name)).collect();
            text += &format!(" tensors {}", names.join(", "));
        }
        text += "\n";
    }
    text
}

/// What a function says of its inputs and outputs, and a region does not.
#[derive(Default)]
struct Edges<'a> {
    input_names: &'a [String],
    after_inputs: Vec<String>,
    after_outputs: Vec<String>,
}

fn constant(ty: &Type, constant: &Constant, weights: Weights) -> String {
    if constant.len() > MOST_INLINE && (weights == Weights::Omitted || ty.dtype != DType::Str) {
        return match weights {
            Weights::Omitted => format!("{ty}{{...}}"),
            Weights::Encoded => {
                format!("{ty:#}{{\"{}\"}}", BASE64_STANDARD.encode(constant.to_tensor().bytes()))
            }
        };
    }
    let tensor = constant.to_tensor();
    let mut numbers: Vec<String> = match ty.dtype {
        // Strings are bytes, which need not be text, so each is written as the character of its number.
        DType::Str => tensor
            .values::<Text>()
            .iter()
            .map(|text| {
                quoted(&text.bytes().iter().map(|&byte| char::from(byte)).collect::<String>())
            })
            .collect(),
        DType::C64 => return format!("{ty:#}{{\"{}\"}}", BASE64_STANDARD.encode(tensor.bytes())),
        DType::F64 => tensor.to_f64s().iter().map(|x| format!("{x:?}")).collect(),
        DType::F16 | DType::F32 => constant.to_f32s().iter().map(|x| format!("{x:?}")).collect(),
        _ => tensor.to_i64s().iter().map(i64::to_string).collect(),
    };
    match (ty.dtype, ty.rank(), ty.is_quantized()) {
        (DType::F32 | DType::I32, 0, false) => return numbers.remove(0),
        (DType::I32, 1, false) => return bracketed(&numbers),
        _ if numbers.iter().all(|number| *number == numbers[0]) => numbers.truncate(1),
        _ => (),
    }
    format!("{ty:#}{{{}}}", numbers.join(","))
}

fn name(text: &str) -> String {
    let bare = text.starts_with(|c: char| !c.is_ascii_digit()) && text.chars().all(is_word_char);
    if bare { text.into() } else { quoted(text) }
}

fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c.is_control() => c.escape_unicode().to_string(),
        _ => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

struct Printer<'a> {
    text: &'a mut String,
    graph: &'a Graph,
    weights: Weights,
    depth: usize,
    names: FxHashMap<Value, String>,
    numbered: usize,
}

impl<'a> Printer<'a> {
    fn graph(
        text: &'a mut String,
        graph: &'a Graph,
        edges: &Edges,
        weights: Weights,
        depth: usize,
    ) {
        let mut printer =
            Self { text, graph, weights, depth, names: FxHashMap::default(), numbered: 0 };
        let inputs = graph.inputs().iter().enumerate().map(|(index, &input)| {
            let (name, after) = (
                printer.define(input, edges.input_names.get(index)),
                edges.after_inputs.get(index),
            );
            format!("{name}: {:#}{}", graph.type_of(input), after.map_or("", String::as_str))
        });
        let inputs = inputs.collect::<Vec<_>>().join(", ");
        *printer.text += &format!("({inputs}) {{");
        graph.schedule().into_iter().for_each(|node| printer.node(node));
        let outputs = graph.outputs().iter().enumerate().map(|(index, &output)| {
            printer.operand(output) + edges.after_outputs.get(index).map_or("", String::as_str)
        });
        let outputs = outputs.collect::<Vec<_>>().join(", ");
        printer.line(format!("return {outputs}").trim_end());
        *printer.text += &format!("\n{}}}", "  ".repeat(depth));
    }

    fn line(&mut self, line: &str) {
        *self.text += &format!("\n{}{line}", "  ".repeat(self.depth + 1));
    }

    fn define(&mut self, value: Value, given: Option<&String>) -> String {
        let name =
            format!("%{}", given.map_or_else(|| self.numbered.to_string(), |given| name(given)));
        self.numbered += usize::from(given.is_none());
        self.names.insert(value, name.clone());
        name
    }

    fn node(&mut self, node: crate::Node) {
        let (graph, op) = (self.graph, self.graph.op_of(node));
        let operands: Vec<String> =
            op.operands().iter().map(|&operand| self.operand(operand)).collect();
        let results: Vec<String> =
            graph.results(node).iter().map(|&result| self.define(result, None)).collect();
        self.line(
            format!("{} = {} {}", results.join(", "), op.name(), operands.join(", ")).trim_end(),
        );
        let attributes = op.attributes();
        if !attributes.is_empty() {
            *self.text += " ";
            self.record(&attributes);
        }
        let types: Vec<String> =
            graph.results(node).iter().map(|&v| format!("{:#}", graph.type_of(v))).collect();
        *self.text += &format!(" : {}", types.join(", "));
        let names: Vec<String> =
            graph.origin_of(node).names().iter().map(|name| quoted(name)).collect();
        if !names.is_empty() {
            *self.text += &format!(" from {}", names.join(", "));
        }
    }

    fn record(&mut self, fields: &[(impl std::fmt::Display, Literal)]) {
        *self.text += "{";
        for (index, (key, literal)) in fields.iter().enumerate() {
            *self.text += &format!("{}{key} = ", if index == 0 { "" } else { ", " });
            self.literal(literal);
        }
        *self.text += "}";
    }

    fn literal(&mut self, literal: &Literal) {
        match literal {
            Literal::Record(fields) => self.record(fields),
            Literal::Word(word) => *self.text += word,
            Literal::Text(text) => *self.text += &quoted(text),
            Literal::Type(ty) => *self.text += &format!("{ty:#}"),
            Literal::Region(region) => {
                Printer::graph(self.text, region, &Edges::default(), self.weights, self.depth + 1)
            }
            Literal::List(items) => {
                *self.text += "[";
                for (index, item) in items.iter().enumerate() {
                    *self.text += if index == 0 { "" } else { "," };
                    self.literal(item);
                }
                *self.text += "]";
            }
        }
    }

    /// A large constant gets a line of its own before its first use.
    fn operand(&mut self, value: Value) -> String {
        if let Some(name) = self.names.get(&value) {
            return name.clone();
        }
        let values = self.graph.constant(value).expect("operands come first");
        let written = constant(self.graph.type_of(value), values, self.weights);
        if values.len() <= MOST_INLINE {
            return written;
        }
        let name = self.define(value, None);
        self.line(&format!("{name} = const {written}"));
        name
    }
}
