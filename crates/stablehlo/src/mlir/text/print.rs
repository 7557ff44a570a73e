//! Prints a program. Ops are in the generic form, which does not change between versions.

use std::fmt::Display;

use litesmith_ir::{Constant, DType, Result, bail, error};
use rustc_hash::FxHashMap;

use super::{CONVOLUTION_AXES, CONVOLUTION_LETTERS};
use crate::mlir::bytecode::vhlo::ENUMERATIONS;
use crate::mlir::contents::Values;
use crate::mlir::*;

/// Larger tensors are in hexadecimal.
const MOST_LISTED: usize = 16;

/// Ops, and the attribute of a kind under which text groups some of theirs.
const GROUPS: &[(&str, &str, &str, &str)] = &[
    (
        "dot_general",
        "dot_dimension_numbers",
        "dot",
        "lhs_batching_dimensions rhs_batching_dimensions lhs_contracting_dimensions \
        rhs_contracting_dimensions",
    ),
    (
        "gather dynamic_gather",
        "dimension_numbers",
        "gather",
        "offset_dims collapsed_slice_dims start_index_map index_vector_dim",
    ),
    (
        "scatter",
        "scatter_dimension_numbers",
        "scatter",
        "update_window_dims inserted_window_dims scatter_dims_to_operand_dims index_vector_dim",
    ),
];

struct Printer<'a> {
    types: &'a [Type],
    out: Contents,
    /// Types with a scale for each channel are long, so each is spelled out once.
    aliases: FxHashMap<&'a Type, usize>,
    definitions: Contents,
    /// The function's values, in order of appearance.
    numbers: FxHashMap<Id, usize>,
}

pub fn print(program: &Program) -> Result<Contents> {
    let mut printer = Printer {
        types: &program.types,
        out: Contents::default(),
        aliases: FxHashMap::default(),
        definitions: Contents::default(),
        numbers: FxHashMap::default(),
    };
    printer.out.push(format!("module attributes {} {{\n", dictionary(&program.attributes)?));
    program.functions.iter().try_for_each(|function| printer.function(function))?;
    printer.out.push("}\n");
    printer.definitions.append(printer.out);
    Ok(printer.definitions)
}

impl Printer<'_> {
    fn ty(&mut self, id: Id) -> String {
        let ty = &self.types[id];
        if !matches!(ty, Type::Tensor(Element::Quantized { grid, .. }, _) if grid.axis.is_some()) {
            return ty.to_string();
        }
        let next = self.aliases.len();
        let number = self.aliases.entry(ty).or_insert_with(|| {
            self.definitions.push(format!("!channels{next} = {ty}\n"));
            next
        });
        format!("!channels{number}")
    }

    fn name(&mut self, id: Id) -> String {
        let next = self.numbers.len();
        format!("%{}", self.numbers.entry(id).or_insert(next))
    }

    fn each(&mut self, ids: &[Id], describe: fn(&mut Self, Id) -> String) -> String {
        joined(ids.iter().map(|&id| describe(self, id)))
    }

    fn typed_name(&mut self, id: Id) -> String {
        format!("{}: {}", self.name(id), self.ty(id))
    }

    fn edges(
        &mut self,
        ids: &[Id],
        attributes: &[Attributes],
        describe: fn(&mut Self, Id) -> String,
    ) -> Result<String> {
        let edge = |(index, &id): (usize, &Id)| match attributes.get(index) {
            Some(own) => Ok(format!("{} {}", describe(self, id), dictionary(own)?)),
            None => Ok(describe(self, id)),
        };
        ids.iter().enumerate().map(edge).collect::<Result<Vec<_>>>().map(joined)
    }

    fn function(&mut self, function: &Function) -> Result<()> {
        self.numbers.clear();
        let Function { name, body, argument_attributes, result_attributes, .. } = function;
        let arguments = self.edges(&body.arguments, argument_attributes, Self::typed_name)?;
        let results = self.edges(&body.results, result_attributes, Self::ty)?;
        let (visibility, name) = (function.visibility(), word(name));
        self.out.push(format!("  func.func {visibility} @{name}({arguments}) -> ({results}) {{\n"));
        self.block(body, "func", "    ").map(|()| self.out.push("  }\n"))
    }

    /// `dialect` is that of the op which ends the block.
    fn block(&mut self, block: &Block, dialect: &str, indent: &str) -> Result<()> {
        block.operations.iter().try_for_each(|op| self.operation(op, indent))?;
        let [names, types] = [Self::name, Self::ty].map(|how| self.each(&block.results, how));
        self.out.push(format!("{indent}\"{dialect}.return\"({names}) : ({types}) -> ()\n"));
        Ok(())
    }

    fn operation(&mut self, op: &Operation, indent: &str) -> Result<()> {
        let [results, operands] = [&op.results, &op.operands].map(|ids| self.each(ids, Self::name));
        let dialect = if op.name == "call" { "func" } else { "stablehlo" };
        let equals = if op.results.is_empty() { "" } else { " = " };
        self.out.push(format!("{indent}{results}{equals}\"{dialect}.{}\"({operands})", op.name));
        for (index, region) in op.regions.iter().enumerate() {
            let arguments = self.each(&region.arguments, Self::typed_name);
            let opening = if index == 0 { " (" } else { ", " };
            self.out.push(format!("{opening}{{\n{indent}^entry({arguments}):\n"));
            self.block(region, "stablehlo", &format!("{indent}  "))?;
            let closing = if index + 1 == op.regions.len() { ")" } else { "" };
            self.out.push(format!("{indent}}}{closing}"));
        }
        self.attributes(op)?;
        let [operands, results] = [&op.operands, &op.results].map(|ids| self.each(ids, Self::ty));
        let place = op.label().map(|label| format!(" loc({})", quoted(label)));
        self.out.push(format!(" : ({operands}) -> ({results}){}\n", place.unwrap_or_default()));
        Ok(())
    }

    fn attributes(&mut self, op: &Operation) -> Result<()> {
        let (group, members) = grouped(op)?.unzip();
        let (members, mut opening) = (members.unwrap_or_default(), " {");
        let mut next = |out: &mut Contents, text: String| {
            out.push(std::mem::replace(&mut opening, ", "));
            out.push(text);
        };
        group.into_iter().for_each(|group| next(&mut self.out, group));
        for (name, value) in op.attributes.0.iter().filter(|(name, _)| !members.contains(&&**name))
        {
            next(&mut self.out, format!("{name} = "));
            match value {
                Attribute::Dense(tensor) => dense(&mut self.out, tensor)?,
                _ => self.out.push(property(name, value)?),
            }
        }
        if !op.attributes.0.is_empty() {
            self.out.push("}");
        }
        Ok(())
    }
}

/// The attribute that holds the op's axes, and the names of those that it stands for.
fn grouped(op: &Operation) -> Result<Option<(String, Vec<&'static str>)>> {
    let get =
        |name: &str| op.attributes.get(name).ok_or_else(|| error!("{} lacks {name}", op.name));
    if op.name == "convolution" {
        let mut sides = Vec::new();
        for (names, letters) in CONVOLUTION_AXES.into_iter().zip(CONVOLUTION_LETTERS) {
            let axes = names.iter().map(|name| Ok(get(name)?.integers().unwrap_or_default()));
            let axes = axes.collect::<Result<Vec<_>>>()?.concat();
            let labels = letters.map(String::from).into_iter().chain((0..).map(|n| n.to_string()));
            let mut labels = Vec::from_iter(axes.into_iter().zip(labels));
            labels.sort();
            sides.push(joined(labels.into_iter().map(|(_, label)| label)));
        }
        let axes = format!("[{}]x[{}]->[{}]", sides[0], sides[1], sides[2]);
        let text = format!("dimension_numbers = #stablehlo.conv<{axes}>");
        return Ok(Some((text, CONVOLUTION_AXES.concat())));
    }
    let group = GROUPS.iter().find(|group| group.0.split(' ').any(|name| name == op.name));
    let Some((_, attribute, kind, members)) = group else { return Ok(None) };
    let (members, mut entries) = (Vec::from_iter(members.split(' ')), Vec::new());
    for name in &members {
        entries.push(format!("{name} = {}", plain(get(name)?)?));
    }
    Ok(Some((format!("{attribute} = #stablehlo.{kind}<{}>", joined(entries)), members)))
}

/// An attribute that the op's definition gives a kind.
fn property(name: &str, value: &Attribute) -> Result<String> {
    let enumeration = ENUMERATIONS.iter().find(|known| known.attribute == name);
    let each = |items: &[Attribute], how: &dyn Fn(&Attribute) -> Result<String>| {
        items.iter().map(how).collect::<Result<Vec<_>>>().map(joined)
    };
    Ok(match (value, enumeration) {
        (Attribute::Text(text), Some(known)) => {
            format!("#stablehlo<{} {text}>", known.name_in_text)
        }
        (Attribute::List(items), Some(_)) => {
            format!("[{}]", each(items, &|item| property(name, item))?)
        }
        (Attribute::List(items), None) => match items.first() {
            None => "array<i64>".into(),
            Some(Attribute::Flag(_)) => format!("array<i1: {}>", each(items, &plain)?),
            Some(_) => format!("array<i64: {}>", each(items, &plain)?),
        },
        (Attribute::Text(symbol), None) if matches!(name, "callee" | "decomposition") => {
            format!("@{}", word(symbol))
        }
        _ => plain(value)?,
    })
}

fn plain(value: &Attribute) -> Result<String> {
    Ok(match value {
        Attribute::Flag(flag) => flag.to_string(),
        Attribute::Integer(number) => number.to_string(),
        Attribute::Short(number) => format!("{number} : i32"),
        Attribute::Real(number) => format!("{} : f32", real(*number as f32)),
        Attribute::Text(text) => quoted(text),
        Attribute::List(items) => {
            format!("[{}]", joined(items.iter().map(plain).collect::<Result<Vec<_>>>()?))
        }
        Attribute::Dictionary(entries) => dictionary(entries)?,
        Attribute::Dense(_) | Attribute::Other => bail!("an attribute cannot be written"),
    })
}

fn dictionary(entries: &Attributes) -> Result<String> {
    let entries = entries.0.iter().map(|(name, value)| Ok(word(name) + " = " + &plain(value)?));
    Ok(format!("{{{}}}", joined(entries.collect::<Result<Vec<_>>>()?)))
}

fn dense(out: &mut Contents, tensor: &Dense) -> Result<()> {
    let values = tensor.compact()?;
    out.push("dense<");
    match listed(&values) {
        Some(text) => out.push(text),
        None => {
            out.push("\"0x");
            out.push_values(Values::new(values, tensor.ty.tensor()?.0, true));
            out.push("\"");
        }
    }
    out.push(format!("> : {}", tensor.ty));
    Ok(())
}

/// Flags are always listed, as versions of MLIR differ in how they pack those.
fn listed(values: &Constant) -> Option<String> {
    let mut words: Vec<String> = match values.dtype() {
        _ if values.is_empty() => return Some(String::new()),
        DType::Bool => values.to_tensor().bytes().iter().map(|&x| (x != 0).to_string()).collect(),
        _ if values.len() > MOST_LISTED => return None,
        DType::F32 => values.to_f32s().into_iter().map(real).collect(),
        dtype if dtype.is_integer() => {
            values.to_tensor().to_i64s().iter().map(i64::to_string).collect()
        }
        _ => return None,
    };
    for &size in values.shape().iter().rev() {
        words = words.chunks(size).map(|row| format!("[{}]", row.join(", "))).collect();
    }
    words.pop()
}

/// MLIR reads a decimal as a double first, and wants a point in it.
fn real(number: f32) -> String {
    let short = format!("{number:?}");
    match short.parse::<f64>() {
        _ if !number.is_finite() => format!("0x{:08X}", number.to_bits()),
        Ok(read) if read as f32 == number && short.contains('.') => short,
        _ => format!("{number:.9e}"),
    }
}

fn joined(items: impl IntoIterator<Item: Display>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}

/// A name, in quotes if it needs them.
fn word(name: &str) -> String {
    let is_bare = name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(&byte));
    if is_bare { name.into() } else { quoted(name) }
}

fn quoted(text: &str) -> String {
    let mut quoted = String::from('"');
    for byte in text.bytes() {
        match byte {
            b'"' | b'\\' | ..b' ' | 0x7f.. => quoted += &format!("\\{byte:02X}"),
            _ => quoted.push(byte.into()),
        }
    }
    quoted + "\""
}
