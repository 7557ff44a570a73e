//! The worklist. A node is visited again only when something that its rules look at has changed.

use super::{Miss, Rewriter, Rule};
use crate::ops::{Tag, Types};
use crate::{
    Builder, Diagnostic, Graph, Interrupt, Node, Origin, Result, Type, Value, Values, ensure,
    verify,
};

/// A rule that fired, or that matched but was stopped by a guard.
pub struct Attempt<'a> {
    pub rule: &'static str,
    pub origin: &'a Origin,
    pub stopped_by: Option<&'static str>,
}

/// Rules to apply until none fires. Dead nodes are always erased, and types kept up to date.
pub struct Pass<'a> {
    rules: Vec<Rule<'a>>,
    /// Indices into `rules`, for each kind of op.
    by_root: Vec<Vec<usize>>,
    /// Replace ops on constants by their results.
    pub folds: bool,
    /// Compute equal ops once.
    pub merges: bool,
    /// Rewrite the bodies of loops and branches too.
    pub enters_regions: bool,
    /// Verify the graph after every rewrite, which takes quadratic time.
    pub paranoid: bool,
}

impl<'a> Pass<'a> {
    pub fn new(rules: Vec<Rule<'a>>) -> Self {
        let indices = |tag: &Tag| {
            (0..rules.len())
                .filter(|&index| rules[index].root.is_none_or(|root| root == *tag))
                .collect()
        };
        let by_root = Tag::ALL.iter().map(indices).collect();
        Self { rules, by_root, folds: true, merges: true, enters_regions: true, paranoid: false }
    }

    pub fn rule_names(&self) -> impl Iterator<Item = &'static str> {
        self.rules.iter().map(|rule| rule.name)
    }

    pub fn run(&self, graph: &mut Graph, report: &mut dyn FnMut(Attempt)) -> Result<()> {
        graph.erase_unused();
        let mut stack = graph.schedule();
        for &node in stack.iter().filter(|_| self.enters_regions) {
            graph.regions_mut(node).try_for_each(|region| self.run(region, report))?;
        }
        stack.reverse();
        let mut queued = vec![false; graph.node_count()];
        stack.iter().for_each(|node| queued[node.index()] = true);
        let (folds, merges) = (self.folds, self.merges);
        let builder =
            Builder { graph: std::mem::take(graph), origin: Origin::default(), folds, merges };
        let mut run = Run { pass: self, builder, worklist: Worklist { stack, queued }, report };
        let outcome = run.drain();
        *graph = run.builder.graph;
        outcome
    }
}

struct Worklist {
    stack: Vec<Node>,
    queued: Vec<bool>,
}

impl Worklist {
    fn push(&mut self, node: Node) {
        if self.queued.len() <= node.index() {
            self.queued.resize(node.index() + 1, false);
        }
        if !std::mem::replace(&mut self.queued[node.index()], true) {
            self.stack.push(node);
        }
    }

    fn pop(&mut self) -> Option<Node> {
        self.stack.pop().inspect(|node| self.queued[node.index()] = false)
    }
}

struct Run<'a> {
    pass: &'a Pass<'a>,
    builder: Builder,
    worklist: Worklist,
    report: &'a mut dyn FnMut(Attempt),
}

impl Run<'_> {
    fn drain(&mut self) -> Result<()> {
        // Only rules that undo each other can use this up.
        let mut budget = 1000 * self.worklist.stack.len() + 1_000_000;
        while let Some(node) = self.worklist.pop() {
            ensure!(budget > 0, "internal error: rewriting does not settle");
            budget -= 1;
            Interrupt::check()?;
            if self.builder.is_live(node) {
                let origin = self.builder.origin_of(node).clone();
                self.builder.origin = origin.clone();
                self.visit(node).map_err(|error| error.at(origin))?;
            }
        }
        Ok(())
    }

    fn visit(&mut self, node: Node) -> Result<()> {
        let (op, results) =
            (self.builder.op_of(node).clone(), Values::from(self.builder.results(node)));
        let declared: Types =
            results.iter().map(|&value| self.builder.type_of(value).clone()).collect();
        let first_new = self.builder.node_count();
        match self.builder.equal_node(&op, &declared) {
            Some(equal) if equal != node => {
                return self.replace(node, self.builder.results(equal).into(), first_new);
            }
            Some(_) => (),
            None => self.builder.graph.remember(node),
        }
        let (types, mut sizes) = self.builder.facts(&op, &declared)?;
        if let Some(folded) = self.builder.fold(&op, &types, sizes.as_deref())? {
            return self.replace(node, folded, first_new);
        }
        for (&result, ty) in results.iter().zip(types) {
            if self.builder.graph.set_facts(result, ty, sizes.take()) {
                self.builder.users(result).for_each(|user| self.worklist.push(user));
            }
        }

        let is_quantized = |&value: &Value| self.builder.type_of(value).is_quantized();
        let quantized = op.operands().iter().chain(&results).any(is_quantized);
        let rules =
            self.pass.by_root[op.tag() as usize].iter().map(|&index| &self.pass.rules[index]);
        for rule in rules.filter(|rule| rule.takes_quantized || !quantized) {
            let outcome =
                (rule.apply)(&mut Rewriter { builder: &mut self.builder, root: node }, &op);
            let in_rule =
                |fault: Diagnostic| fault.note(format!("while applying the rule {}", rule.name));
            let mut report = |stopped_by| {
                (self.report)(Attempt {
                    rule: rule.name,
                    origin: &self.builder.origin,
                    stopped_by,
                });
            };
            match outcome {
                Ok(values) if values != results => {
                    report(None);
                    return self.replace(node, values, first_new).map_err(in_rule);
                }
                Ok(_) | Err(Miss::Absent) => (),
                Err(Miss::Guard(reason)) => report(Some(reason)),
                Err(Miss::Fault(fault)) => return Err(in_rule(fault)),
            }
            self.erase_unused_since(first_new);
        }
        Ok(())
    }

    fn erase_unused_since(&mut self, first_new: usize) {
        for node in self.builder.nodes_since(first_new) {
            self.builder.graph.erase_if_unused(node, |_| ());
        }
    }

    fn replace(&mut self, node: Node, values: Values, first_new: usize) -> Result<()> {
        let results = Values::from(self.builder.results(node));
        ensure!(
            results.len() == values.len(),
            "internal error: a rule changed the number of results"
        );
        for (old, new) in results.into_iter().zip(values).filter(|(old, new)| old != new) {
            let ty: Type = self.builder.type_of(old).clone();
            ensure!(
                ty.quantization == self.builder.type_of(new).quantization,
                "internal error: a rule changed a grid"
            );
            self.builder.refine(new, &ty)?;
            self.builder
                .graph
                .replace(old, new)
                .into_iter()
                .for_each(|user| self.worklist.push(user));
        }
        // The old nodes go last, so that a new one which reuses their operands keeps those alive.
        self.erase_unused_since(first_new);
        let erased = self.builder.graph.erase_if_unused(node, |user| self.worklist.push(user));
        let fused = Origin::merged(erased.iter().rev());
        for new in self.builder.nodes_since(first_new).into_iter().rev() {
            // Inlined nodes keep the names that they came with.
            if *self.builder.origin_of(new) == self.builder.origin {
                self.builder.graph.set_origin(new, fused.clone());
            }
            self.builder
                .graph
                .regions_mut(new)
                .try_for_each(|region| self.pass.run(region, self.report))?;
            self.worklist.push(new);
        }
        if self.pass.paranoid {
            let mut faults = Vec::new();
            verify::check_graph(&self.builder, &mut faults);
            faults.into_iter().next().map_or(Ok(()), Err)?;
        }
        Ok(())
    }
}
