//! The compiler's passes by name.

use std::sync::LazyLock;

use litesmith_ir::ops::{Op, Unary, UnaryKind};
use litesmith_ir::rewrite::{Attempt, Pass, Rule};
use litesmith_ir::{Graph, Module, Node, bail};
use litesmith_optimize as optimize;
use litesmith_quantize::Settings;
use litesmith_target::{Target, micro};

use crate::{Quantize, Result};

/// Names and descriptions. Every pass also erases dead ops and updates types.
pub const PASSES: &[(&str, &str)] = &[
    ("dce", "only erase dead ops"),
    ("cse", "compute equal ops once"),
    ("fold", "compute ops on constants now"),
    ("canonicalize", "cse and fold, which all the passes below include"),
    ("inline", "inline calls, decided conditionals and short loops; trim the rest"),
    ("simplify", "drop what has no effect; remove transposes; use cheaper ops"),
    ("recognise", "find activations and normalisations that are spelled out"),
    ("fuse", "move scales, offsets and padding into layers"),
    ("optimize", "inline, recognise, simplify and fuse together"),
    ("floats", "move scales of channels into the layers after them"),
    ("tidy", "optimize, but add no ops, for a .tflite file"),
    ("unroll", "optimize, and unroll loops with large weights too, which quantizing needs"),
    ("execute", "optimize, and fuse activations, for the executor"),
    ("fit", "decompose what the cpu target lacks, and fuse activations"),
    ("tune", "choose the forms that XNNPACK runs fastest"),
    ("keep-loops", "optimize for Micro, with loops that work step by step"),
    ("fuse-lstm", "make one operator of a loop that is an LSTM"),
    ("extract-steps", "take a loop's steps without a gather, which Micro lacks in int16"),
    ("compact", "choose the forms that take least of Micro's arena"),
    ("fit-xla", "decompose what StableHLO lacks"),
    ("merge-quantize", "round once where a value is rounded twice"),
    ("merge-dequantize", "do not round a product that is only dequantized"),
];

static XLA: LazyLock<Target> = LazyLock::new(Target::xla);

/// The rules of the pass with this name.
pub fn pass<'a>(name: &str, target: &'a Target) -> Result<Pass<'a>> {
    let mut pass = Pass::new(match name {
        "dce" | "cse" | "fold" | "canonicalize" => Vec::new(),
        "inline" => optimize::inline(),
        "simplify" => optimize::simplify(),
        "recognise" => optimize::recognise(),
        "fuse" => optimize::fuse(),
        "optimize" => optimize::all(),
        "floats" => optimize::for_floats(),
        "tidy" => optimize::all_but_growing(),
        "unroll" => optimize::all_for_quantizing(),
        "execute" => optimize::all().into_iter().chain(target.fusing()).collect(),
        "fit" => target.fitting(),
        "tune" => tuning(target),
        "keep-loops" => optimize::for_memory(optimize::all(), |_| true),
        "fuse-lstm" => micro::fusing_lstms(),
        "extract-steps" => optimize::without_gathers(),
        "compact" => {
            optimize::compacting(true).into_iter().chain(micro::shorter_formulas()).collect()
        }
        "fit-xla" => XLA.fitting(),
        "merge-quantize" => litesmith_target::merging_quantize(),
        "merge-dequantize" => litesmith_target::merging_dequantize(),
        _ => bail!("there is no pass called `{name}`"),
    });
    pass.folds = !matches!(name, "dce" | "cse");
    pass.merges = !matches!(name, "dce" | "fold");
    Ok(pass)
}

/// Applies `rules`, which are those of the pass `name`. `report` hears of each rule that fires, or
/// that a guard stops.
pub fn apply_pass(
    graph: &mut Graph,
    name: &str,
    rules: &Pass,
    report: &mut dyn FnMut(Attempt),
) -> Result<()> {
    rules.run(graph, report)?;
    if matches!(name, "simplify" | "optimize" | "tidy" | "unroll" | "execute") {
        optimize::arrange(graph, rules, report)?;
    }
    if name == "compact" {
        *graph = optimize::spare_reshapes(graph)?;
        rules.run(graph, report)?;
    }
    Ok(())
}

/// Runs the pass with this name, for the cpu target.
pub fn run_pass(module: &mut Module, name: &str, report: &mut dyn FnMut(Attempt)) -> Result<()> {
    let target = Target::cpu();
    let rules = pass(name, &target)?;
    module
        .functions
        .iter_mut()
        .try_for_each(|function| apply_pass(&mut function.graph, name, &rules, report))
}

/// In any function, and in regions too.
pub(crate) fn any_node(module: &Module, is_wanted: impl Fn(&Graph, Node) -> bool) -> bool {
    let mut found = false;
    for function in &module.functions {
        function.graph.walk(&mut |graph, node| found |= is_wanted(graph, node));
    }
    found
}

pub(crate) fn has_op(module: &Module, is_wanted: fn(&Op) -> bool) -> bool {
    any_node(module, |graph, node| is_wanted(graph.op_of(node)))
}

/// Rewrites what `target` refuses into what it takes.
pub(crate) fn fit(module: &mut Module, target: &Target) -> Result<()> {
    module.functions.iter_mut().try_for_each(|function| target.fit(&mut function.graph, &|_| false))
}

/// Like `fit`, with the forms that take least of LiteRT Micro's arena.
pub(crate) fn fit_compactly(module: &mut Module, target: &Target) -> Result<()> {
    fit(module, target)?;
    compact(module, true)?;
    fit(module, target)
}

fn compact(module: &mut Module, stays_in_floats: bool) -> Result<()> {
    let rules = Pass::new(optimize::compacting(stays_in_floats));
    let mut graphs = module.functions.iter_mut().map(|function| &mut function.graph);
    graphs.try_for_each(|graph| apply_pass(graph, "compact", &rules, &mut |_| ()))
}

/// Gives a fitted float model the forms that `target` runs fastest.
pub(crate) fn tune(module: &mut Module, target: &Target) -> Result<()> {
    run_rules(module, tuning(target))
}

fn tuning(target: &Target) -> Vec<Rule<'static>> {
    target.restructuring().into_iter().chain(target.respelling(false)).collect()
}

pub(crate) fn run_rules(module: &mut Module, rules: Vec<Rule>) -> Result<()> {
    let pass = Pass::new(rules);
    module.functions.iter_mut().try_for_each(|function| pass.run(&mut function.graph, &mut |_| ()))
}

/// Like `fit`, but leaves whole the ops that the quantizer has its own plans for.
pub(crate) fn fit_for_quantizing(
    module: &mut Module,
    settings: &Settings,
    target: &Target,
) -> Result<()> {
    let stays_whole = |op: &Op| match op {
        Op::FakeQuantize(_) | Op::Unary(Unary { kind: UnaryKind::Silu, .. }) => true,
        Op::Standardize(_) => !settings.integer_only,
        _ => false,
    };
    // Grids that the model came with have only now become ops that rules can see past.
    let mut tidying = optimize::all_for_quantizing();
    if settings.saves_arena(target) {
        tidying = optimize::for_memory(tidying, optimize::is_recurrent);
    } else if settings.recipe.mode.activations().is_some() && !settings.only_trained {
        tidying.extend(optimize::for_integers());
    }
    if settings.recipe.needs_ranges() {
        run_rules(module, tidying)?;
    }
    if settings.saves_arena(target) {
        if settings.recipe.mode == Quantize::Int16x8 {
            run_rules(module, optimize::without_gathers())?;
        }
        compact(module, false)?;
    }
    for function in &mut module.functions {
        target.fit(&mut function.graph, &stays_whole)?;
    }
    if settings.integer_only { run_rules(module, optimize::without_floats()) } else { Ok(()) }
}
