//! Decides whether a float model for LiteRT Micro keeps its loops. Unrolled, each step's operators
//! take room in the arena; kept, a loop holds several copies of what it carries.

use litesmith_ir::{Module, Op};
use litesmith_tflite::{File, Planner};

use crate::{Result, Target, passes, run_pass};

/// The optimized and fitted module with its loops, if it has any and the target runs them.
pub(crate) fn kept(module: &Module, target: &Target) -> Option<Module> {
    let mut has_loop = false;
    for function in &module.functions {
        function
            .graph
            .walk(&mut |graph, node| has_loop |= matches!(graph.op_of(node), Op::While(_)));
    }
    let mut module = has_loop.then(|| module.clone())?;
    run_pass(&mut module, "tidy", &mut |_| ()).ok()?;
    passes::fit(&mut module, target).and_then(|()| target.check(&module)).ok()?;
    Some(module)
}

/// Whichever runs in the smaller arena.
pub(crate) fn smaller(unrolled: Module, kept: Module, target: &Target) -> Module {
    let arena = |module: &Module| -> Result<_> {
        target.check(module)?;
        Ok(File::new(module, Planner::Micro)?.micro_needs().map(|needs| needs.arena_bytes))
    };
    let bytes = |module| arena(module).ok().flatten().unwrap_or(u64::MAX);
    if bytes(&kept) < bytes(&unrolled) { kept } else { unrolled }
}
