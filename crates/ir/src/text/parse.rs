//! Reads the text form. Result types may be left out, as they are inferred.

use base64::prelude::{BASE64_STANDARD, Engine};
use litesmith_tensor::Storage;
use rustc_hash::FxHashMap;

use super::{MAGIC, Name, Scanner, Statement, Syntax, VERSION, default_output_name, value_name};
use crate::ops::{Literal, Region};
use crate::{
    Attachment, Builder, Constant, DType, Function, Module, Op, Result, Tensor, Text, Type, Value,
    Variable,
};
use crate::{bail, ensure, error, spread, verify};

/// `file` names the text in errors.
pub fn parse(text: &str, file: &str) -> Result<Module> {
    parse_filling(text, file, &mut |_| None)
}

/// Like [`parse`], but `fill` may supply the constants whose values the text omits.
pub fn parse_filling(text: &str, file: &str, fill: &mut Fill) -> Result<Module> {
    let mut scanner = Scanner::new(text);
    module(&mut scanner, fill).map_err(|error| error.at(format!("{file}, line {}", scanner.line())))
}

type Fill<'a> = dyn FnMut(&Type) -> Option<Constant> + 'a;

fn module(s: &mut Scanner, fill: &mut Fill) -> Result<Module> {
    s.expect(MAGIC)?;
    let version: u32 = s.number()?;
    if version != VERSION {
        return Err(error!(
            "this is version {version} of the IR text, and only {VERSION} is known"
        )
        .help("use the newer litesmith that wrote it"));
    }
    let mut module = Module::default();
    while s.eat("var") {
        let name = s.expect("@").and_then(|()| s.name())?;
        module.variables.push(Variable { name, initial: assigned_constant(s, fill)? });
    }
    for (keyword, attachments) in [("metadata", &mut module.metadata), ("file", &mut module.files)]
    {
        while s.eat(keyword) {
            let (name, bytes) = (s.string()?, assigned_constant(s, fill)?);
            ensure!(bytes.dtype() == DType::U8, "`{name}` must be made of u8");
            attachments.push(Attachment { name, bytes });
        }
    }
    while !s.ahead().is_empty() || module.functions.is_empty() {
        s.expect("func")?;
        s.expect("@")?;
        let mut signatures = vec![s.name()?];
        while s.eat("@") {
            signatures.push(s.name()?);
        }
        let function = GraphParser::function(s, fill, &module.variables)?;
        let tensor_names = if s.eat("tensors") { s.series(Scanner::string)? } else { Vec::new() };
        module.functions.push(Function { signatures, tensor_names, ..function });
    }
    verify(&module)?;
    Ok(module)
}

fn assigned_constant(s: &mut Scanner, fill: &mut Fill) -> Result<Constant> {
    s.expect("=")?;
    let mut parser =
        GraphParser { builder: Builder::verbatim(), values: FxHashMap::default(), fill };
    let value = parser.operand(s)?;
    Ok(parser.builder.constant(value).expect("no other value is defined").clone())
}

struct GraphParser<'a, 'f> {
    builder: Builder,
    values: FxHashMap<Name, Value>,
    fill: &'a mut Fill<'f>,
}

impl<'a, 'f> GraphParser<'a, 'f> {
    fn function(
        s: &mut Scanner,
        fill: &'a mut Fill<'f>,
        variables: &[Variable],
    ) -> Result<Function> {
        let mut parser = Self { builder: Builder::verbatim(), values: FxHashMap::default(), fill };
        let mut function = Function::default();
        // State comes after the named inputs, and after the named outputs.
        let is_state = |s: &mut Scanner, verb: &str, state: &mut Vec<usize>| -> Result<bool> {
            if s.eat(verb) {
                let name = s.expect("@").and_then(|()| s.name())?;
                state.push(
                    variables
                        .iter()
                        .position(|variable| variable.name == name)
                        .ok_or_else(|| error!("there is no variable @{name}"))?,
                );
            } else if !state.is_empty() {
                s.expect(verb)?;
            }
            Ok(!state.is_empty())
        };
        s.expect("(")?;
        s.list(")", |s| {
            let name = value_name(s)?;
            s.expect(":")?;
            let input = parser.builder.input(s.ty()?)?;
            if !is_state(s, "reads", &mut function.reads)? {
                function.input_names.push(name.1.clone());
            }
            parser.define(name, input)
        })?;
        s.expect("{")?;
        while !s.eat("return") {
            parser.build_statement(s)?;
        }
        let outputs = s.list("}", |s| {
            let (output, names) = (parser.operand(s)?, &mut function.output_names);
            if !is_state(s, "writes", &mut function.writes)? {
                names.push(if s.eat("as") { s.name()? } else { default_output_name(names.len()) });
            }
            Ok(output)
        })?;
        Ok(Function { graph: parser.builder.finish(&outputs), ..function })
    }

    fn define(&mut self, name: Name, value: Value) -> Result<()> {
        ensure!(!self.values.contains_key(&name), "%{} is defined twice", name.1);
        self.values.insert(name, value);
        Ok(())
    }

    fn build_statement(&mut self, s: &mut Scanner) -> Result<()> {
        let Statement { names, op, is_call, operands, attributes, types, origin } =
            self.statement(s)?;
        ensure!(!is_call, "only a definition can call @{op}");
        self.builder.origin = origin;
        let results = match op.as_str() {
            "const" if attributes.is_empty() && types.is_empty() => operands.into(),
            name => self.builder.op_as(Op::from_text(name, &operands, attributes)?, &types)?,
        };
        ensure!(names.len() == results.len(), "the op has {} results", results.len());
        names.into_iter().zip(results).try_for_each(|(name, result)| self.define(name, result))
    }
}

impl Op {
    pub(crate) fn from_text(
        name: &str,
        operands: &[Value],
        mut attributes: Vec<(String, Literal)>,
    ) -> Result<Self> {
        let mut operands = operands.iter().copied();
        let op = Self::from_parts(name, &mut operands, &mut attributes)?;
        ensure!(operands.next().is_none(), "{name} has too many operands");
        if let Some((key, _)) = attributes.first() {
            bail!("{name} has no attribute `{key}`");
        }
        Ok(op)
    }
}

impl Syntax for GraphParser<'_, '_> {
    type Operand = Value;
    type Attribute = Literal;
    type Type = Type;

    fn attribute(&mut self, s: &mut Scanner) -> Result<Literal> {
        Ok(match () {
            () if s.eat("{") => Literal::Record(self.fields(s)?),
            () if s.eat("[") => Literal::List(s.list("]", |s| self.attribute(s))?),
            () if s.ahead().starts_with('(') => {
                Literal::Region(Region::new(GraphParser::function(s, self.fill, &[])?.graph))
            }
            () if s.ahead().starts_with('"') => Literal::Text(s.string()?),
            () if s.at_type() => Literal::Type(s.ty()?),
            () => Literal::Word(s.atom()?.into()),
        })
    }

    fn operand(&mut self, s: &mut Scanner) -> Result<Value> {
        if s.ahead().starts_with('%') {
            let name = value_name(s)?;
            return self
                .values
                .get(&name)
                .copied()
                .ok_or_else(|| error!("%{} is not defined", name.1));
        }
        if s.eat("[") {
            let numbers = s.list("]", Scanner::number::<i32>)?;
            return Ok(self.builder.literal(Tensor::new(&[numbers.len()], &numbers)));
        }
        if s.at_type() {
            let ty = s.ty()?;
            let constant = constant(s, &ty, self.fill)?;
            return Ok(self.builder.quantized_literal(constant, ty.quantization));
        }
        let whole = s.clone().atom()?.trim_start_matches('-').bytes().all(|c| c.is_ascii_digit());
        let scalar = if whole {
            Tensor::new(&[], &[s.number::<i32>()?])
        } else {
            Tensor::new(&[], &[s.number::<f32>()?])
        };
        Ok(self.builder.literal(scalar))
    }

    fn ty(&mut self, s: &mut Scanner) -> Result<Type> {
        s.ty()
    }
}

/// The values in braces that follow a constant's type.
pub(crate) fn constant(s: &mut Scanner, ty: &Type, fill: &mut Fill) -> Result<Constant> {
    ty.check()?;
    let (dtype, shape) =
        (ty.dtype, ty.extents().ok_or_else(|| error!("a constant cannot be {ty}"))?);
    let misfit = || error!("the values do not fill {ty}");
    s.expect("{")?;
    if s.eat("...") {
        s.expect("}")?;
        let omitted = error!("the text omits this constant's values");
        return fill(ty)
            .ok_or(omitted.help("write complete text with `litesmith convert --to ir`"));
    }
    if s.ahead().starts_with('"') && dtype != DType::Str {
        let bytes =
            BASE64_STANDARD.decode(s.string()?).map_err(|cause| error!("bad base64: {cause}"))?;
        s.expect("}")?;
        return Constant::from_storage(dtype, &shape, Storage::owned(bytes)).ok_or_else(misfit);
    }
    let values = match dtype {
        DType::Str => {
            let bytes = |text: String| {
                text.chars()
                    .map(u8::try_from)
                    .collect::<Result<Vec<_>, _>>()
                    .map_err(|_| error!("a character is no byte"))
            };
            s.list("}", |s| Ok(Text::new(&bytes(s.string()?)?)))
                .map(|xs| Tensor::new(&[xs.len()], &xs))?
        }
        DType::C64 => bail!("complex constants are written in base64"),
        DType::F64 => {
            s.list("}", Scanner::number::<f64>).map(|xs| Tensor::new(&[xs.len()], &xs))?
        }
        DType::F16 | DType::F32 => {
            s.list("}", Scanner::number::<f32>).map(|xs| Tensor::new(&[xs.len()], &xs))?
        }
        _ => {
            let (xs, (low, high)) = (s.list("}", Scanner::number::<i64>)?, dtype.integer_range());
            ensure!(xs.iter().all(|x| (low..=high).contains(x)), "a value does not fit {dtype}");
            Tensor::new(&[xs.len()], &xs)
        }
    };
    match Constant::from(values.cast(dtype)) {
        all if all.len() == shape.iter().product::<usize>() => Ok(all.reshaped(&shape)),
        one if one.len() == 1 => spread(&one, &shape),
        _ => Err(misfit()),
    }
}
