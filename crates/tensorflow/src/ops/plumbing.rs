//! Constants, variables, calls, and the ops that do nothing at inference.

use smallvec::smallvec;

use super::prelude::*;
use crate::import::Item;
use crate::tensors;

pub const OPS: Table = &[
    ("Const", constant),
    ("Placeholder PlaceholderV2", |_| {
        Err(error!("the outputs need it, but it is not one of the inputs"))
    }),
    ("VarHandleOp VariableV2 Variable", variable),
    ("ReadVariableOp", |n| one(n.operand(0)?)),
    ("PartitionedCall StatefulPartitionedCall", |n| {
        inline(n, &n.required("f")?.function.unwrap_or_default().name)
    }),
    ("Identity IdentityN StopGradient PreventGradient Snapshot PlaceholderWithDefault", pass_on),
    (
        "CheckNumerics CheckNumericsV2 DebugIdentity DebugIdentityV2 GuaranteeConst DeepCopy",
        pass_on,
    ),
    ("Print", |n| Ok(smallvec![n.item(0)?])),
    ("NoOp Assert PrintV2 DisableCopyOnRead", |_| many([])),
    ("EnsureShape", ensure_shape),
];

fn pass_on(n: &mut Node) -> Result<Items> {
    Ok(n.inputs.iter().cloned().collect())
}

fn constant(n: &mut Node) -> Result<Items> {
    let constant =
        tensors::constant(&n.required("value")?.tensor.unwrap_or_default(), n.importer.file)?;
    one(n.literal(constant))
}

fn variable(n: &mut Node) -> Result<Items> {
    ensure!(
        n.importer.is_in_main_graph(),
        "a variable that is made inside a function has no saved value"
    );
    Ok(smallvec![Item::Variable(n.index)])
}

pub fn inline(n: &mut Node, function: &str) -> Result<Items> {
    // The wrappers around a signature have names that mean nothing to the model's author.
    let name = &n.def.name;
    let scope = if name.contains('/') { format!("{}{name}/", n.scope) } else { n.scope.into() };
    n.importer.call(function, &n.inputs, &scope)
}

fn ensure_shape(n: &mut Node) -> Result<Items> {
    let value = n.operand(0)?;
    if let Some(shape) = tensors::dims(n.required("shape")?.shape.as_ref()) {
        let known = Type::new(n.dtype(value), shape);
        n.refine(value, &known)?;
    }
    one(value)
}
