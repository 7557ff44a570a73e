//! Builds a definition's statements on the operands of one use.

use rustc_hash::FxHashMap;

use super::numbers::{self, Number, Operand};
use super::parse::{Block, Term, TextBody};
use super::signature::Size;
use super::{Arguments, Body, Call, Definition, Definitions, Pattern};
use crate::compose::{branch, while_loop};
use crate::ops::{BinaryKind, Literal, Setting, Settings};
use crate::text::{Name, Statement};
use crate::{Builder, Op, Result, Type, Value, Values, bail, ensure, error};

impl Body for TextBody {
    fn calls(&self) -> Vec<(&str, usize)> {
        self.calls.iter().map(|(name, line)| (name.as_str(), *line)).collect()
    }

    fn build(&self, b: &mut Builder, call: Call) -> Result<Values> {
        let Call { definitions, definition, arguments } = call;
        let mut scope = Scope { definitions, definition, arguments, values: FxHashMap::default() };
        let results = scope.block(b, &self.block)?;
        let checked = scope.check(b, &self.result_types, &results);
        checked.map_err(|error| definition.fault(definition.line, error)).map(|()| results)
    }
}

struct Scope<'a> {
    definitions: &'a Definitions,
    definition: &'a Definition,
    arguments: Arguments,
    values: FxHashMap<&'a Name, Values>,
}

type Step = Statement<Term, Term, Pattern>;

impl<'a> Scope<'a> {
    fn block(&mut self, b: &mut Builder, block: &'a Block) -> Result<Values> {
        let (definition, operands) = (self.definition, &self.arguments.operands);
        for (place, name) in block.inputs.iter().enumerate() {
            let end = if place + 1 == block.inputs.len() { operands.len() } else { place + 1 };
            self.values.insert(name, operands[place..end].into());
        }
        for (line, step) in &block.statements {
            self.step(b, step).map_err(|error| definition.fault(*line, error))?;
        }
        let results = self.operands(b, &block.results);
        let results = results.and_then(|all| all.iter().map(|each| each.tensor(b)).collect());
        results.map_err(|error| definition.fault(block.return_line, error))
    }

    fn check(&mut self, b: &Builder, patterns: &[Pattern], results: &[Value]) -> Result<()> {
        let mut pairs = patterns.iter().zip(results).enumerate();
        pairs.try_for_each(|(place, (pattern, &result))| {
            self.arguments.fit(b, pattern, result, &format!("result {place}"))
        })
    }

    fn step(&mut self, b: &mut Builder, step: &'a Step) -> Result<()> {
        let operands = self.operands(b, &step.operands)?;
        let operands = numbers::typed(b, if step.is_call { "" } else { &step.op }, &operands)?;
        let results = match step.op.as_str() {
            name if step.is_call => {
                let attributes = self.settings(step)?;
                self.definitions.expand(
                    b,
                    name,
                    (&operands, &attributes),
                    Some(step.names.len()),
                )?
            }
            "const" if step.attributes.is_empty() => operands.into(),
            "if" | "while" | "call" => self.flow(b, step, &operands)?,
            name if BinaryKind::from_name(name).is_some() && self.takes_list(step) => {
                let combine = |lhs, &rhs| self.op(b, step, &[lhs, rhs]).map(|results| results[0]);
                [operands[1..].iter().try_fold(operands[0], combine)?][..].into()
            }
            _ => self.op(b, step, &operands)?,
        };
        let count = results.len();
        ensure!(
            step.names.len() == count && [0, count].contains(&step.types.len()),
            "{} has {count} results",
            step.op
        );
        self.check(b, &step.types, &results)?;
        self.values.extend(step.names.iter().zip(results.chunks(1).map(Values::from)));
        Ok(())
    }

    /// Whether an operand is the one that stands for several.
    fn takes_list(&self, step: &Step) -> bool {
        let signature = &self.definition.signature;
        let list = signature.operands.last().filter(|_| signature.is_variadic);
        let is_list = |term: &Term| matches!((term, list), (Term::Value(name), Some(list)) if name.1 == list.name);
        step.operands.iter().any(is_list)
    }

    fn op(&self, b: &mut Builder, step: &Step, operands: &[Value]) -> Result<Values> {
        let adds_axis = matches!(step.op.as_str(), "expand_dims" | "one_hot");
        let rank = operands.first().map_or(0, |&first| b.rank(first)) + usize::from(adds_axis);
        let mut attributes = Vec::new();
        for (key, term) in &step.attributes {
            let literal = match (key.as_str(), term) {
                (_, Term::Type(ty)) => Literal::Type(ty.clone()),
                ("axis" | "axes" | "order", _) => {
                    literal(&from_start(key, self.setting(term)?, rank)?)
                }
                _ => literal(&self.setting(term)?),
            };
            attributes.push((key.clone(), literal));
        }
        b.op_with_results(Op::from_text(&step.op, operands, attributes)?)
    }

    /// Regions are built for the types that they get, like the definition itself.
    fn flow(&self, b: &mut Builder, step: &'a Step, operands: &[Value]) -> Result<Values> {
        let run = |b: &mut Builder, key: &str, inputs: &[Value]| {
            let region = step.attributes.iter().find(|(given, _)| given == key);
            let Some((_, Term::Region(declared, block))) = region else {
                bail!("{} needs a region `{key}`", step.op);
            };
            let mut inner =
                Scope { arguments: self.arguments.clone(), values: FxHashMap::default(), ..*self };
            inner.arguments.sizes.values_mut().flatten().for_each(|size| size.source = None);
            inner.arguments.take(b, (declared, false), inputs).map_err(|e| e.context(key))?;
            self.definitions.nested(|| inner.block(b, block))
        };
        let regions = if step.op == "call" { 1 } else { 2 };
        ensure!(step.attributes.len() == regions, "{} has {regions} attributes", step.op);
        match (step.op.as_str(), operands) {
            ("call", _) => run(b, "body", operands),
            ("if", &[condition, ref arguments @ ..]) => {
                let ty = b.type_of(condition);
                ensure!(*ty == Type::fixed(crate::DType::Bool, &[]), "a condition cannot be {ty}");
                branch(b, condition, arguments, |b, holds, inputs| {
                    run(b, if holds { "on_true" } else { "on_false" }, inputs)
                })
            }
            ("if", []) => bail!("if needs a condition"),
            _ => while_loop(
                b,
                operands,
                &[],
                |b, carried, _| match run(b, "condition", carried)?[..] {
                    [holds] => Ok(holds),
                    _ => bail!("the condition must have one result"),
                },
                |b, carried, _| {
                    let next = run(b, "body", carried)?;
                    ensure!(next.len() == carried.len(), "the body must return what it takes");
                    Ok(next)
                },
            ),
        }
    }

    /// A name for several tensors or sizes gives them all.
    fn operands(&self, b: &mut Builder, terms: &[Term]) -> Result<Vec<Operand>> {
        let mut all = Vec::new();
        for term in terms {
            let before = all.len();
            match term {
                Term::Value(name) => {
                    all.extend(self.values[name].iter().copied().map(Operand::Tensor))
                }
                Term::Constant(constant, grid) => {
                    all.push(Operand::Tensor(b.quantized_literal(constant.clone(), grid.clone())));
                }
                Term::Number(number) => all.push(Operand::Number(*number)),
                Term::List(items) => all.push(Operand::List(self.operands(b, items)?)),
                Term::Sizes(name) => {
                    for size in &self.arguments.sizes[name] {
                        all.push(Operand::Number(match (size.dim.fixed(), size.source) {
                            (Some(size), _) => Number::Whole(size),
                            (None, Some((value, axis))) => Number::Size(b.size_of(value, axis)?),
                            (None, None) => {
                                bail!("`{name}` is open, so a region must take it as an input")
                            }
                        }));
                    }
                }
                _ => all.push(operand(&self.setting(term)?)?),
            }
            self.definitions.spend(all.len() - before)?;
        }
        self.definitions.spend(1).map(|()| all)
    }

    fn settings(&self, step: &Step) -> Result<Settings> {
        let mut settings = Settings::default();
        for (key, term) in &step.attributes {
            ensure!(settings.get(key).is_none(), "attribute `{key}` is given twice");
            settings.0.push((key.clone(), self.setting(term)?));
        }
        Ok(settings)
    }

    fn setting(&self, term: &Term) -> Result<Setting> {
        Ok(match term {
            Term::Number(number) => number.setting(),
            Term::Attribute(name) => {
                self.arguments.attributes.get(name).expect("the parser has checked it").clone()
            }
            Term::Word(word) if let Some(&dtype) = self.arguments.types.get(word) => {
                Setting::Type(dtype)
            }
            Term::Word(text) | Term::Text(text) => Setting::Text(text.clone()),
            Term::Sizes(name) => {
                let [Size { dim, .. }] = &self.arguments.sizes[name][..] else {
                    bail!("an attribute cannot take `{name}...`");
                };
                Setting::Integer(dim.fixed().ok_or_else(|| {
                    error!("`{name}` must be fixed to be an attribute, but is {dim}")
                        .help("fix the model's sizes with `--input-shape`")
                })?)
            }
            Term::List(items) => {
                Setting::List(items.iter().map(|item| self.setting(item)).collect::<Result<_>>()?)
            }
            _ => Setting::opaque(),
        })
    }
}

fn operand(setting: &Setting) -> Result<Operand> {
    Ok(match setting {
        Setting::Integer(number) => Operand::Number(Number::Whole(*number)),
        Setting::Real(number) => Operand::Number(Number::Real(number.0.into())),
        Setting::Flag(flag) => Operand::Number(Number::Flag(*flag)),
        Setting::List(items) => Operand::List(items.iter().map(operand).collect::<Result<_>>()?),
        _ => bail!("{setting} cannot be an operand"),
    })
}

/// Text becomes a keyword, which frameworks write in capitals.
fn literal(setting: &Setting) -> Literal {
    match setting {
        Setting::Text(text) => Literal::Word(text.to_lowercase()),
        Setting::List(items) => Literal::List(items.iter().map(literal).collect()),
        _ => Literal::Word(setting.to_string()),
    }
}

/// Axes as ops want them: counted from the start, and `axes` in ascending order.
fn from_start(key: &str, axes: Setting, rank: usize) -> Result<Setting> {
    Ok(match axes {
        Setting::Integer(axis) => Setting::Integer(Type::axis_among(rank, axis)? as i64),
        Setting::List(items) => {
            let items = items.into_iter().map(|item| from_start(key, item, rank));
            let mut items = items.collect::<Result<Vec<_>>>()?;
            if key == "axes" {
                items.sort_by_key(Setting::integer);
            }
            Setting::List(items)
        }
        other => other,
    })
}
