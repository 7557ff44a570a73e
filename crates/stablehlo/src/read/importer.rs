//! Builds the IR for what a function's results need, inlining its calls.
//!
//! An op that cannot be converted does not end the walk. Its results are marked as failed, and later
//! ops are only looked up, so that one run reports every obstacle.

use litesmith_ir::define::Definitions;
use litesmith_ir::{Builder, Diagnostic, MOST_NESTING, Origin, Result, ensure, error};
use rustc_hash::{FxHashMap, FxHashSet};

use super::items::{Item, Items};
use super::node::Node;
use super::{edges, ops};
use crate::mlir::{Block, Function, Id, Operation, Program};

/// Bounds the inlining of functions that call each other many times.
const MOST_IMPORTED_OPS: usize = 5_000_000;

pub type Bindings = FxHashMap<Id, Item>;

pub struct Importer<'a> {
    pub builder: &'a mut Builder,
    pub program: &'a Program,
    pub definitions: &'a Definitions,
    pub obstacles: Vec<Diagnostic>,
    /// What goes before the names of ops.
    pub scope: String,
    functions: FxHashMap<&'a str, &'a Function>,
    /// Those that are being inlined, the outermost first.
    callers: Vec<&'a Function>,
    depth: usize,
    imported: usize,
}

impl AsMut<Builder> for Importer<'_> {
    fn as_mut(&mut self) -> &mut Builder {
        self.builder
    }
}

/// The values that `op`'s regions take from outside them.
pub fn captures(op: &Operation) -> Vec<Id> {
    let mut captured = Vec::new();
    for block in &op.regions {
        let results = block.operations.iter().flat_map(|op| &op.results);
        let own = FxHashSet::from_iter(block.arguments.iter().chain(results).copied());
        let operands =
            block.operations.iter().flat_map(|op| op.operands.iter().copied().chain(captures(op)));
        captured
            .extend(operands.chain(block.results.iter().copied()).filter(|id| !own.contains(id)));
    }
    captured.sort_unstable();
    captured.dedup();
    captured
}

/// The ops that the results depend on, or that act on the world.
fn needed(block: &Block) -> Vec<&Operation> {
    let mut used = FxHashSet::from_iter(block.results.iter().copied());
    let mut operations = Vec::new();
    for op in block.operations.iter().rev() {
        if op.results.iter().any(|result| used.contains(result)) || ops::has_effects(op) {
            used.extend(op.operands.iter().copied().chain(captures(op)));
            operations.push(op);
        }
    }
    operations.reverse();
    operations
}

impl<'a> Importer<'a> {
    pub fn new(
        builder: &'a mut Builder,
        program: &'a Program,
        scope: &str,
        definitions: &'a Definitions,
    ) -> Self {
        let functions =
            program.functions.iter().map(|function| (function.name.as_str(), function)).collect();
        let (obstacles, callers) = Default::default();
        Self {
            builder,
            program,
            definitions,
            obstacles,
            scope: scope.into(),
            functions,
            callers,
            depth: 0,
            imported: 0,
        }
    }

    pub fn function(&self, name: &str) -> Result<&'a Function> {
        self.functions
            .get(name)
            .copied()
            .ok_or_else(|| error!("the program lacks the function `{name}`"))
    }

    pub fn call(&mut self, function: &'a Function, arguments: &[Item]) -> Result<Items> {
        let name = &function.name;
        ensure!(
            self.callers.iter().all(|caller| caller.name != *name),
            "the function `{name}` calls itself"
        );
        self.callers.push(function);
        let results = self.run(&function.body, Bindings::default(), arguments);
        self.callers.pop();
        results
    }

    /// `bound` has the values that the block captures.
    pub fn run(
        &mut self,
        block: &'a Block,
        mut bound: Bindings,
        arguments: &[Item],
    ) -> Result<Items> {
        let (wanted, given) = (block.arguments.len(), arguments.len());
        ensure!(wanted == given, "a function takes {wanted} values, but is given {given}");
        bound.extend(block.arguments.iter().copied().zip(arguments.iter().cloned()));
        let outer = self.builder.origin.clone();
        self.depth += 1;
        let converted = needed(block).into_iter().try_for_each(|op| {
            self.imported += 1;
            self.check_limits()?;
            let results = self.convert(op, &bound);
            bound.extend(op.results.iter().copied().zip(results));
            self.check_limits()
        });
        self.depth -= 1;
        self.builder.origin = outer;
        converted.and_then(|()| items(&bound, &block.results))
    }

    fn check_limits(&self) -> Result<()> {
        ensure!(
            self.depth <= MOST_NESTING && self.imported <= MOST_IMPORTED_OPS,
            "the model is over the limit of {MOST_NESTING} nested calls or {MOST_IMPORTED_OPS} ops"
        );
        self.definitions.spend(1)
    }

    /// JAX names the ops of an inner function from there on, and others from `jit(...)` on.
    pub fn name_of(&self, op: &Operation) -> String {
        match op.label() {
            Some(label) if label.starts_with("jit(") => label.into(),
            Some(label) => format!("{}{label}", self.scope),
            None if op.line > 0 => format!("{}{} in line {}", self.scope, op.name, op.line),
            None => format!("{}{}_{}", self.scope, op.name, self.imported),
        }
    }

    fn convert(&mut self, op: &'a Operation, bound: &Bindings) -> Items {
        let (origin, reported, program) =
            (Origin::new(&self.name_of(op)), self.obstacles.len(), self.program);
        self.builder.origin = origin.clone();
        let converted = items(bound, &op.operands).and_then(|inputs| {
            let results =
                ops::convert(&mut Node { importer: self, op, inputs: inputs.into_vec(), bound })?;
            ensure!(
                results.len() == op.results.len(),
                "{} gives {} results",
                op.name,
                results.len()
            );
            let settle = |(item, &id): (Item, &Id)| match item {
                Item::Failed => Ok(item),
                _ => edges::settle(self.builder, item, &program.types[id])
                    .map_err(|error| error.context(&op.name)),
            };
            results.into_iter().zip(&op.results).map(settle).collect()
        });
        converted.unwrap_or_else(|obstacle| {
            // An op with a region fails if something in it has, which says more.
            if self.obstacles.len() == reported {
                self.obstacles.push(obstacle.at(origin));
            }
            Items::from_elem(Item::Failed, op.results.len())
        })
    }
}

pub fn items(bound: &Bindings, ids: &[Id]) -> Result<Items> {
    let item = |id| {
        bound.get(id).cloned().ok_or_else(|| error!("a value is used where it is not defined"))
    };
    ids.iter().map(item).collect()
}
