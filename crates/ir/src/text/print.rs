//! Writes the text form.

use base64::prelude::{BASE64_STANDARD, Engine};
use rustc_hash::FxHashMap;

use super::{MAGIC, VERSION, default_output_name, is_word_char};
use crate::ops::Literal;
use crate::types::bracketed;
use crate::{DType, Graph, Module, Value};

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
    for function in &module.functions {
        let signatures: Vec<String> =
            function.signatures.iter().map(|s| format!("@{}", name(s))).collect();
        text += &format!("\nfunc {}", signatures.join(" "));
        let names = (&function.input_names[..], &function.output_names[..]);
        Printer::graph(&mut text, &function.graph, names, weights, 0);
        text += "\n";
    }
    text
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
        (input_names, output_names): (&[String], &[String]),
        weights: Weights,
        depth: usize,
    ) {
        let mut printer =
            Self { text, graph, weights, depth, names: FxHashMap::default(), numbered: 0 };
        let inputs = graph.inputs().iter().enumerate().map(|(index, &input)| {
            format!("{}: {}", printer.define(input, input_names.get(index)), graph.type_of(input))
        });
        let inputs = inputs.collect::<Vec<_>>().join(", ");
        *printer.text += &format!("({inputs}) {{");
        graph.schedule().into_iter().for_each(|node| printer.node(node));
        let outputs = graph.outputs().iter().enumerate().map(|(index, &output)| {
            let given =
                output_names.get(index).filter(|&given| *given != default_output_name(index));
            printer.operand(output)
                + &given.map_or(String::new(), |given| format!(" as {}", name(given)))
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
        for (index, (key, literal)) in attributes.iter().enumerate() {
            *self.text += &format!("{}{key} = ", if index == 0 { " {" } else { ", " });
            self.literal(literal);
        }
        if !attributes.is_empty() {
            *self.text += "}";
        }
        let types: Vec<String> =
            graph.results(node).iter().map(|&v| graph.type_of(v).to_string()).collect();
        *self.text += &format!(" : {}", types.join(", "));
        let names: Vec<String> =
            graph.origin_of(node).names().iter().map(|name| quoted(name)).collect();
        if !names.is_empty() {
            *self.text += &format!(" from {}", names.join(", "));
        }
    }

    fn literal(&mut self, literal: &Literal) {
        match literal {
            Literal::Word(word) => *self.text += word,
            Literal::Type(ty) => *self.text += &ty.to_string(),
            Literal::Region(region) => {
                Printer::graph(self.text, region, (&[], &[]), self.weights, self.depth + 1)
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
        let (ty, constant) =
            (self.graph.type_of(value), self.graph.constant(value).expect("operands come first"));
        if constant.len() <= MOST_INLINE {
            let tensor = constant.to_tensor();
            let mut numbers: Vec<String> = match ty.dtype {
                DType::F64 => tensor.to_f64s().iter().map(|x| format!("{x:?}")).collect(),
                DType::F16 | DType::F32 => {
                    constant.to_f32s().iter().map(|x| format!("{x:?}")).collect()
                }
                _ => tensor.to_i64s().iter().map(i64::to_string).collect(),
            };
            match (ty.dtype, ty.rank(), ty.is_quantized()) {
                (DType::F32 | DType::I32, 0, false) => return numbers.remove(0),
                (DType::I32, 1, false) => return bracketed(&numbers),
                _ if numbers.iter().all(|number| *number == numbers[0]) => numbers.truncate(1),
                _ => (),
            }
            return format!("{ty}{{{}}}", numbers.join(","));
        }
        let values = match self.weights {
            Weights::Omitted => "...".into(),
            Weights::Encoded => {
                format!("\"{}\"", BASE64_STANDARD.encode(constant.to_tensor().bytes()))
            }
        };
        let name = self.define(value, None);
        self.line(&format!("{name} = const {ty}{{{values}}}"));
        name
    }
}
