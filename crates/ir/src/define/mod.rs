//! Ops that a user defines in terms of known ones.
//!
//! A reader hands a node's operands and attributes to [`Definitions::expand`], which checks them
//! against the `signature` and builds the [`Body`] in the reader's own builder. So types are inferred
//! and constants fold, and no later pass knows of definitions. `parse` and `build` are the body
//! that is written as IR text.

mod build;
mod numbers;
mod parse;
mod signature;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::rc::Rc;
use std::sync::Arc;

pub use parse::parse;
pub use signature::{Arguments, Axis, Element, Kind, Operand, Parameter, Pattern, Signature};

use crate::ops::{Form, Kept, Region, Setting, Settings};
use crate::{Builder, DType, Diagnostic, MOST_NESTING, Result, Value, Values, error};

/// How many ops and operands one use of a definition may expand to.
const MOST_STEPS: usize = 200_000;

/// What a defined op computes, in whichever language.
pub trait Body {
    /// The definitions that it may call, and the lines where it does.
    fn calls(&self) -> Vec<(&str, usize)>;

    /// Whether a call that has no definition is a fault.
    fn calls_only_definitions(&self) -> bool {
        true
    }

    /// Errors say where they are, by way of [`Definition::fault`].
    fn build(&self, b: &mut Builder, call: Call) -> Result<Values>;
}

/// One use of a definition, whose arguments fit its signature.
pub struct Call<'a> {
    pub definitions: &'a Definitions,
    pub definition: &'a Definition,
    pub arguments: Arguments,
}

pub struct Definition {
    pub name: String,
    pub file: String,
    /// Zero in a file that has no lines.
    pub line: usize,
    pub signature: Signature,
    /// One for each result, which may be empty.
    pub result_names: Vec<String>,
    pub body: Box<dyn Body>,
}

impl Definition {
    fn place(&self, line: usize) -> String {
        if line == 0 { self.file.clone() } else { format!("{}, line {line}", self.file) }
    }

    /// Puts the line into the message, as the error's own place is for the model's node.
    pub fn fault(&self, line: usize, error: Diagnostic) -> Diagnostic {
        error.context(format!("{} ({})", self.name, self.place(line)))
    }
}

struct Entry {
    definition: Definition,
    stays_whole: bool,
    is_used: Cell<bool>,
    /// Spares a model with many uses from finding that out for each.
    explodes: Cell<bool>,
}

#[derive(Default)]
struct Shared {
    entries: BTreeMap<String, Entry>,
    depth: Cell<usize>,
    steps: Cell<usize>,
}

/// All the definitions for one reading of a model. Clones share what has been used.
#[derive(Clone, Default)]
pub struct Definitions(Rc<Shared>);

impl Definitions {
    /// The ops that are named in `composites` will stay whole.
    pub fn new(definitions: Vec<Definition>, composites: &[String]) -> Result<Self> {
        let mut entries = BTreeMap::<String, Entry>::new();
        for definition in definitions {
            let name = definition.name.clone();
            if let Some(Entry { definition: first, .. }) = entries.get(&name) {
                return Err(error!("{name} is defined twice")
                    .at(definition.place(definition.line))
                    .note(format!("the first is in {}", first.place(first.line))));
            }
            let (is_used, explodes) = Default::default();
            let stays_whole = composites.contains(&name);
            entries.insert(name, Entry { definition, stays_whole, is_used, explodes });
        }
        if let Some(name) = composites.iter().find(|name| !entries.contains_key(*name)) {
            return Err(error!("{name} has no definition, so it cannot be kept as a composite")
                .help("pass the file that defines it with `--define`"));
        }
        let all = Self(Rc::new(Shared { entries, ..Shared::default() }));
        let mut checked = Default::default();
        for entry in all.0.entries.values() {
            all.check_calls(&entry.definition, &mut Vec::new(), &mut checked)?;
        }
        Ok(all)
    }

    fn check_calls<'a>(
        &'a self,
        definition: &'a Definition,
        callers: &mut Vec<&'a str>,
        checked: &mut rustc_hash::FxHashSet<&'a str>,
    ) -> Result<()> {
        if !checked.insert(&definition.name) {
            return Ok(());
        }
        callers.push(&definition.name);
        for (name, line) in definition.body.calls() {
            let fault = match (self.get(name), callers.iter().position(|&caller| caller == name)) {
                (None, _) if !definition.body.calls_only_definitions() => continue,
                (None, _) => error!("{name} has no definition"),
                (_, Some(first)) => {
                    error!("{name} calls itself: {} -> {name}", callers[first..].join(" -> "))
                }
                _ if callers.len() >= MOST_NESTING => too_deep(),
                (Some(callee), None) => {
                    self.check_calls(callee, callers, checked)?;
                    continue;
                }
            };
            return Err(fault.at(definition.place(line)));
        }
        callers.pop();
        Ok(())
    }

    pub fn get(&self, name: &str) -> Option<&Definition> {
        self.0.entries.get(name).map(|entry| &entry.definition)
    }

    /// Builds the op called `name`. `results` is how many the model expects, if it says.
    pub fn expand(
        &self,
        b: &mut Builder,
        name: &str,
        (operands, attributes): (&[Value], &Settings),
        results: Option<usize>,
    ) -> Result<Values> {
        let entry = self.0.entries.get(name).ok_or_else(|| error!("{name} has no definition"))?;
        let (definition, is_outermost) = (&entry.definition, self.0.depth.get() == 0);
        let at_head = |error| definition.fault(definition.line, error);
        let given = definition.result_names.len();
        if let Some(wanted) = results.filter(|&wanted| wanted != given) {
            return Err(at_head(error!("it gives {given} results, but is used for {wanted}")));
        }
        if !entry.explodes.get() {
            if is_outermost {
                self.0.steps.set(0);
            }
            let built = self.nested(|| self.build(b, entry, operands, attributes));
            if !is_outermost || self.0.steps.get() <= MOST_STEPS {
                return built;
            }
            entry.explodes.set(true);
        }
        Err(at_head(too_large()))
    }

    fn build(
        &self,
        b: &mut Builder,
        entry: &Entry,
        operands: &[Value],
        attributes: &Settings,
    ) -> Result<Values> {
        let definition = &entry.definition;
        let bind = |b: &Builder, operands: &[Value]| {
            let arguments = definition.signature.bind(b, operands, attributes);
            let arguments = arguments.map_err(|error| definition.fault(definition.line, error))?;
            Ok::<_, Diagnostic>(Call { definitions: self, definition, arguments })
        };
        self.mark_used(entry);
        if !entry.stays_whole {
            let call = bind(b, operands)?;
            return definition.body.build(b, call);
        }
        // Shapes and axes must be known inside. Weights come in as operands, to be stored once.
        let (mut inner, mut seen) = b.taking(operands);
        for (value, &input) in seen.iter_mut().zip(inner.inputs()) {
            if inner.dtype(input).is_float() && inner.rank(input) > 0 {
                *value = input;
            }
        }
        let call = bind(&inner, &seen)?;
        let form = Arc::new(composite(&definition.name, &call.arguments.attributes));
        let results = definition.body.build(&mut inner, call)?;
        let (inputs, meaning) = (operands.to_vec(), Some(Region::new(inner.finish(&results))));
        b.op_with_results(Kept { inputs, form, results: Vec::new(), meaning, bodies: Vec::new() })
    }

    /// The error for a result whose element type is not what the model records.
    pub fn misfit(&self, name: &str, given: DType, recorded: &dyn Display) -> Diagnostic {
        let definition = &self.0.entries[name].definition;
        definition.fault(definition.line, error!("it gives {given} where the model has {recorded}"))
    }

    /// What it calls counts as used even in a branch that is not taken.
    fn mark_used(&self, entry: &Entry) {
        let mut pending = vec![entry];
        while let Some(entry) = pending.pop() {
            if !entry.is_used.replace(true) {
                let calls = entry.definition.body.calls();
                pending.extend(calls.into_iter().filter_map(|(name, _)| self.0.entries.get(name)));
            }
        }
    }

    /// Runs `build` one call or region further down.
    fn nested<T>(&self, build: impl FnOnce() -> Result<T>) -> Result<T> {
        let depth = self.0.depth.replace(self.0.depth.get() + 1);
        let built = if depth < MOST_NESTING { build() } else { Err(too_deep()) };
        self.0.depth.set(depth);
        built
    }

    /// A body reports its work here, and stops if that fails. Outside a definition it is free.
    pub fn spend(&self, steps: usize) -> Result<()> {
        if self.0.depth.get() == 0 {
            return Ok(());
        }
        self.0.steps.set(self.0.steps.get().saturating_add(steps));
        if self.0.steps.get() <= MOST_STEPS { Ok(()) } else { Err(too_large()) }
    }

    /// Refuses the definitions that nothing has used, as their names may be mistyped.
    pub fn check_all_used(&self) -> Result<()> {
        let unused = self.0.entries.values().filter(|entry| !entry.is_used.get());
        let unused = Vec::from_iter(unused.map(|Entry { definition, .. }| {
            error!("no op is called {}", definition.name).at(definition.place(definition.line))
        }));
        if unused.is_empty() {
            return Ok(());
        }
        Err(Diagnostic::listing("some definitions are never used", &unused)
            .help("check their names, or pass `--allow-unused-definitions`"))
    }
}

fn too_deep() -> Diagnostic {
    error!("definitions nest over the limit of {MOST_NESTING}")
}

fn too_large() -> Diagnostic {
    error!("it expands to over the limit of {MOST_STEPS} ops and operands")
}

/// The operator that a delegate may claim by its name, and that runs its meaning otherwise.
fn composite(name: &str, attributes: &Settings) -> Form {
    let bytes = attributes.to_flexbuffer().into_iter().map(|byte| Setting::Integer(byte.into()));
    Form {
        code: "STABLEHLO_COMPOSITE".into(),
        version: 1,
        table: "StableHLOCompositeOptions".into(),
        options: Settings(vec![
            ("name".into(), Setting::Text(name.into())),
            ("composite_attributes".into(), Setting::List(bytes.collect())),
        ]),
        writes_meaning: true,
        stays_whole: true,
        ..Form::default()
    }
}
