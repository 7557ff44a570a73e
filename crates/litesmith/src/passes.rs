//! The compiler's passes by name.

use litesmith_ir::rewrite::{Attempt, Pass};
use litesmith_ir::{Module, bail};
use litesmith_optimize as optimize;
use litesmith_target::Target;

use crate::Result;

/// Names and descriptions. Every pass also erases dead ops and updates types.
pub const PASSES: &[(&str, &str)] = &[
    ("dce", "only erase dead ops"),
    ("cse", "compute equal ops once"),
    ("fold", "compute ops on constants now"),
    ("canonicalize", "cse and fold, which all the passes below include"),
    ("inline", "inline calls, decided conditionals and short loops; trim the rest"),
    ("simplify", "drop what has no effect; sink transposes; use cheaper ops"),
    ("recognise", "find activations and normalisations that are spelled out"),
    ("fuse", "move scales, offsets and padding into layers"),
    ("optimize", "inline, recognise, simplify and fuse together"),
    ("unroll", "optimize, and unroll loops with large weights too, which quantizing needs"),
    ("fit", "decompose what the cpu target lacks, and fuse activations"),
];

/// The pass with this name.
pub fn pass<'a>(name: &str, target: &'a Target) -> Result<Pass<'a>> {
    let mut pass = Pass::new(match name {
        "dce" | "cse" | "fold" | "canonicalize" => Vec::new(),
        "inline" => optimize::inline(),
        "simplify" => optimize::simplify(),
        "recognise" => optimize::recognise(),
        "fuse" => optimize::fuse(),
        "optimize" => optimize::all(),
        "unroll" => optimize::all_for_quantizing(),
        "fit" => target.fitting(),
        _ => bail!("there is no pass called `{name}`"),
    });
    pass.folds = !matches!(name, "dce" | "cse");
    pass.merges = !matches!(name, "dce" | "fold");
    Ok(pass)
}

/// `report` hears of each rule that fires, or that a guard stops.
pub fn run_pass(module: &mut Module, name: &str, report: &mut dyn FnMut(Attempt)) -> Result<()> {
    let target = Target::cpu();
    let pass = pass(name, &target)?;
    module.functions.iter_mut().try_for_each(|function| pass.run(&mut function.graph, report))
}
