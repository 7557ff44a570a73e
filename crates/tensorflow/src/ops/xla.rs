//! The ops that stand for XLA's own, which JAX and `tf2xla` put into graphs.

use litesmith_stablehlo::{Call, MAIN};

use super::prelude::*;

pub const OPS: Table = &[("XlaCallModule", call_module)];

fn call_module(n: &mut Node) -> Result<Items> {
    let module = n.importer.file.adopt(n.required("module")?.string);
    let program = litesmith_stablehlo::parse(&module, "its module")?;
    let platforms = n.attribute("platforms")?.and_then(|all| all.list).unwrap_or_default().strings;
    let platform = platforms.iter().position(|name| name == "CPU").unwrap_or(0);
    let (operands, scope) = (n.all_operands()?, n.inner_scope());
    let definitions = &n.importer.library.definitions.user;
    let results = Call { program: &program, function: MAIN, platform, scope: &scope, definitions }
        .inline(n, &operands)?;
    results.into_iter().map(|value| n.importer.item(value)).collect()
}
