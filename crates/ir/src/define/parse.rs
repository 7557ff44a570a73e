//! Reads definitions in IR text. Whatever can be checked without a use is checked here.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::numbers::Number;
use super::{Axis, Definition, Element, Kind, Operand, Parameter, Pattern, Signature};
use crate::ops::Setting;
use crate::text::{self, Name, Scanner, Statement, Syntax, value_name};
use crate::{Constant, DType, Dim, Op, Quantization, Result, Type, bail, ensure, error};

/// How every file starts, before the version.
const MAGIC: &str = "litesmith-definitions";
const VERSION: u32 = 1;

/// An operand, or an attribute's value.
pub(super) enum Term {
    Value(Name),
    Constant(Constant, Option<Arc<Quantization>>),
    Number(Number),
    Attribute(String),
    /// A variable for a size, or for a run of sizes.
    Sizes(String),
    /// A keyword, or a type variable.
    Word(String),
    Text(String),
    Type(Type),
    List(Vec<Term>),
    Region(Vec<Operand>, Block),
}

pub(super) struct Block {
    pub inputs: Vec<Name>,
    /// Each with its line.
    pub statements: Vec<(usize, Statement<Term, Term, Pattern>)>,
    pub results: Vec<Term>,
    pub return_line: usize,
}

pub(super) struct TextBody {
    pub block: Block,
    /// Empty if they are not declared.
    pub result_types: Vec<Pattern>,
    pub calls: Vec<(String, usize)>,
}

/// `file` names the text in errors.
pub fn parse(text: &str, file: &str) -> Result<Vec<Definition>> {
    let mut s = Scanner::new(text);
    definitions(&mut s, file).map_err(|error| error.at(format!("{file}, line {}", s.line())))
}

fn definitions(s: &mut Scanner, file: &str) -> Result<Vec<Definition>> {
    s.expect(MAGIC).map_err(|error| error.help(format!("start with `{MAGIC} {VERSION}`")))?;
    let version: u32 = s.number()?;
    if version != VERSION {
        return Err(error!("these are version {version} definitions, and only {VERSION} is known")
            .help("use a newer litesmith"));
    }
    let mut all = Vec::new();
    while !s.ahead().is_empty() || all.is_empty() {
        all.push(Parser::default().definition(s, file)?);
    }
    Ok(all)
}

#[derive(Default)]
struct Parser {
    /// Whether each stands for several tensors.
    values: FxHashMap<Name, bool>,
    attributes: Vec<Parameter>,
    /// Whether each is a run.
    sizes: FxHashMap<String, bool>,
    calls: Vec<(String, usize)>,
}

impl Parser {
    fn definition(mut self, s: &mut Scanner, file: &str) -> Result<Definition> {
        let line = s.line_ahead();
        s.expect("define")?;
        let name = s.expect("@").and_then(|()| s.name())?;
        let (mut inputs, mut operands, mut is_variadic) = (Vec::new(), Vec::new(), false);
        s.expect("(")?;
        s.list(")", |s| {
            if s.eat("$") {
                return self.parameter(s);
            }
            let input = value_name(s)?;
            ensure!(!is_variadic, "only the last operand can stand for several");
            is_variadic = s.eat("...");
            operands.push(self.input(s, &input, is_variadic)?);
            inputs.push(input);
            Ok(())
        })?;
        // Results are checked last, so the body cannot use the variables that only they have.
        let known = self.sizes.clone();
        let result_types = if s.eat("->") { s.series(|s| self.ty(s))? } else { Vec::new() };
        self.sizes = known;
        let (block, result_names) = self.block(s, inputs)?;
        let (declared, given) = (result_types.len(), result_names.len());
        if declared != 0 && declared != given {
            return Err(error!("{name} declares {declared} results, but returns {given}")
                .at(format!("{file}, line {}", block.return_line)));
        }
        let signature = Signature { operands, is_variadic, attributes: self.attributes };
        let body = Box::new(TextBody { block, result_types, calls: self.calls });
        Ok(Definition { name, file: file.into(), line, signature, result_names, body })
    }

    fn input(&mut self, s: &mut Scanner, name: &Name, is_variadic: bool) -> Result<Operand> {
        self.define(name, is_variadic)?;
        let pattern = s.eat(":").then(|| self.ty(s)).transpose()?;
        Ok(Operand { name: name.1.clone(), pattern })
    }

    fn parameter(&mut self, s: &mut Scanner) -> Result<()> {
        let name = s.name()?;
        ensure!(
            self.attributes.iter().all(|known| known.name != name),
            "${name} is declared twice"
        );
        let word = s.expect(":").and_then(|()| s.word())?;
        let Some(&(_, kind)) = Kind::CHOICES.iter().find(|(known, _)| *known == word) else {
            let kinds = Vec::from_iter(Kind::CHOICES.iter().map(|(known, _)| *known));
            bail!("`{word}` is not among the kinds of attribute: {}", kinds.join(", "));
        };
        let mut parameter = Parameter { name, kind, default: None };
        if s.eat("=") {
            parameter.default = parameter.value(Some(&setting(s)?))?;
        }
        self.attributes.push(parameter);
        Ok(())
    }

    fn define(&mut self, name: &Name, is_variadic: bool) -> Result<()> {
        let is_new = self.values.insert(name.clone(), is_variadic).is_none();
        ensure!(is_new, "%{} is defined twice", name.1);
        Ok(())
    }

    /// Also returns the results' names.
    fn block(&mut self, s: &mut Scanner, inputs: Vec<Name>) -> Result<(Block, Vec<String>)> {
        let mut statements = Vec::new();
        s.expect("{")?;
        let return_line = loop {
            let line = s.line_ahead();
            if s.eat("return") {
                break line;
            } else if !s.ahead().starts_with('%') {
                return Err(s.expected("a statement or `return`"));
            }
            let statement = self.statement(s)?;
            match statement.op.as_str() {
                name if statement.is_call => self.calls.push((name.into(), line)),
                name @ ("custom" | "kept") => bail!("a definition cannot use `{name}`"),
                name if name == "const" || Op::all_names().contains(&name) => (),
                name => {
                    return Err(error!("there is no op called `{name}`")
                        .help(format!("another definition is called as `@{name}`")));
                }
            }
            statement.names.iter().try_for_each(|name| self.define(name, false))?;
            statements.push((line, statement));
        };
        let results = s.series(|s| {
            let result = self.operand(s)?;
            if let Term::Value(name) = &result {
                ensure!(!self.values[name], "%{} stands for several tensors", name.1);
            }
            Ok((result, if s.eat("as") { s.name()? } else { String::new() }))
        })?;
        s.expect("}")?;
        let (results, names) = results.into_iter().unzip();
        Ok((Block { inputs, statements, results, return_line }, names))
    }

    /// It sees the attributes and the variables around it, but no tensors.
    fn region(&mut self, s: &mut Scanner) -> Result<Term> {
        let outer = (std::mem::take(&mut self.values), self.sizes.clone());
        let inputs = s.list(")", |s| {
            let name = value_name(s)?;
            Ok((self.input(s, &name, false)?, name))
        })?;
        let (operands, inputs) = inputs.into_iter().unzip();
        let (block, _) = self.block(s, inputs)?;
        (self.values, self.sizes) = outer;
        Ok(Term::Region(operands, block))
    }

    /// What operands and attributes have in common.
    fn term(&mut self, s: &mut Scanner) -> Result<Term> {
        if s.eat("[") {
            return s.list("]", |s| self.term(s)).map(Term::List);
        }
        if s.eat("$") {
            let name = s.name()?;
            let declared = self.attributes.iter().find(|known| known.name == name);
            let kind = declared.ok_or_else(|| error!("${name} is not declared"))?.kind;
            ensure!(kind != Kind::Ignored, "${name} is declared as ignored");
            return Ok(Term::Attribute(name));
        }
        let atom = s.atom()?;
        let (word, is_run) = atom.strip_suffix("...").map_or((atom, false), |word| (word, true));
        Ok(match (self.sizes.get(word), Number::parse(atom)) {
            (Some(&run), _) if run == is_run => Term::Sizes(word.into()),
            (Some(true), _) => bail!("write `{word}...`, as it stands for several sizes"),
            (_, Some(number)) => Term::Number(number),
            _ => Term::Word(atom.into()),
        })
    }

    fn axis(&mut self, s: &mut Scanner) -> Result<Axis> {
        if s.eat("?") {
            return Ok(Axis::Sized(Dim::Unknown));
        } else if s.eat("...") {
            return Ok(Axis::Run(String::new()));
        } else if s.ahead().starts_with(|c: char| c.is_ascii_digit()) {
            return Ok(Axis::Sized(Dim::Fixed(s.number()?)));
        }
        let (name, is_run) = (s.word()?.to_owned(), s.eat("..."));
        let was_run = *self.sizes.entry(name.clone()).or_insert(is_run);
        ensure!(was_run == is_run, "`{name}` cannot be both one size and several");
        Ok(if is_run { Axis::Run(name) } else { Axis::Variable(name) })
    }
}

impl Syntax for Parser {
    type Operand = Term;
    type Attribute = Term;
    type Type = Pattern;

    fn operand(&mut self, s: &mut Scanner) -> Result<Term> {
        if s.ahead().starts_with('%') {
            let name = value_name(s)?;
            ensure!(self.values.contains_key(&name), "%{} is not defined", name.1);
            return Ok(Term::Value(name));
        }
        if s.at_type() {
            let ty = s.ty()?;
            return Ok(Term::Constant(text::constant(s, &ty, &mut |_| None)?, ty.quantization));
        }
        let term = self.term(s)?;
        check_numeric(&term).map(|()| term)
    }

    fn attribute(&mut self, s: &mut Scanner) -> Result<Term> {
        match () {
            () if s.eat("(") => self.region(s),
            () if s.ahead().starts_with('"') => s.string().map(Term::Text),
            () if s.at_type() => s.ty().map(Term::Type),
            () => self.term(s),
        }
    }

    fn ty(&mut self, s: &mut Scanner) -> Result<Pattern> {
        let name = s.word()?;
        let element = match DType::from_name(name) {
            Some(dtype) => Element::Exactly(dtype),
            None if name.starts_with(char::is_uppercase) => Element::Variable(name.into()),
            None => bail!("`{name}` is no element type, and a type variable starts with a capital"),
        };
        s.expect("[")?;
        let axes = s.list("]", |s| self.axis(s))?;
        let runs = axes.iter().filter(|axis| matches!(axis, Axis::Run(_))).count();
        ensure!(runs <= 1, "a type can have only one `...`");
        Ok(Pattern { element, axes })
    }
}

fn check_numeric(term: &Term) -> Result<()> {
    match term {
        Term::Word(word) => bail!("`{word}` is no number, and no size in the signature"),
        Term::List(items) => items.iter().try_for_each(check_numeric),
        _ => Ok(()),
    }
}

/// An attribute's default.
fn setting(s: &mut Scanner) -> Result<Setting> {
    if s.eat("[") {
        return s.list("]", setting).map(Setting::List);
    } else if s.ahead().starts_with('"') {
        return s.string().map(Setting::Text);
    }
    let atom = s.atom()?;
    Ok(Number::parse(atom).map_or_else(|| Setting::Text(atom.into()), Number::setting))
}
