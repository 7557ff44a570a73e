//! Constants, calls, and the ops that do nothing at inference.

use smallvec::smallvec;

use super::custom;
use super::prelude::*;
use crate::library::Callee;
use crate::tensors;

pub const OPS: Table = &[
    ("Const", constant),
    ("Placeholder PlaceholderV2", |_| {
        Err(error!("the outputs need it, but it is not one of the inputs"))
    }),
    ("PartitionedCall StatefulPartitionedCall", inline),
    (
        "Identity IdentityN RefIdentity StopGradient PreventGradient Snapshot PlaceholderWithDefault",
        pass_on,
    ),
    (
        "CheckNumerics CheckNumericsV2 DebugIdentity DebugIdentityV2 GuaranteeConst DeepCopy",
        pass_on,
    ),
    ("Print", |n| Ok(smallvec![n.item(0)?])),
    ("NoOp Assert PrintV2 DisableCopyOnRead", |_| many([])),
    ("EnsureShape", ensure_shape),
];

pub fn pass_on(n: &mut Node) -> Result<Items> {
    Ok(n.inputs.iter().cloned().collect())
}

fn constant(n: &mut Node) -> Result<Items> {
    let constant =
        tensors::constant(&n.required("value")?.tensor.unwrap_or_default(), n.importer.file)?;
    let value = n.literal(constant);
    Ok(smallvec![n.importer.item(value)?])
}

pub fn inline(n: &mut Node) -> Result<Items> {
    let callee = n.callees()?.pop().ok_or_else(|| error!("it names no function"))?;
    if let Callee::Function(name) = &callee
        && let Some(attributes) = &n.importer.library.get(name)?.detection
    {
        return custom::convert(n, custom::DETECTION, attributes);
    }
    n.importer.call(n.body, &callee, &n.inputs, Some(n.used), &n.inner_scope())
}

fn ensure_shape(n: &mut Node) -> Result<Items> {
    let value = n.operand(0)?;
    if let Some(shape) = tensors::dims(n.required("shape")?.shape.as_ref()) {
        let known = Type::new(n.dtype(value), shape);
        n.refine(value, &known)?;
    }
    one(value)
}
