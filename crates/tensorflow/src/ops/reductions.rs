//! Ops that combine values along axes.

use super::prelude::*;

pub const OPS: Table = &[
    ("Sum", |n| reduce(n, ReduceKind::Sum)),
    ("Mean", |n| reduce(n, ReduceKind::Mean)),
    ("Prod", |n| reduce(n, ReduceKind::Product)),
    ("Max", |n| reduce(n, ReduceKind::Max)),
    ("Min", |n| reduce(n, ReduceKind::Min)),
    ("Any", |n| reduce(n, ReduceKind::Any)),
    ("All", |n| reduce(n, ReduceKind::All)),
    ("ArgMax", |n| arg_reduce(n, ArgKind::Max)),
    ("ArgMin", |n| arg_reduce(n, ArgKind::Min)),
];

fn reduce(n: &mut Node, kind: ReduceKind) -> Result<Items> {
    let (input, keep_dims) = (n.operand(0)?, n.flag("keep_dims")?);
    let axes = n.numbers_at(1, "the axes")?.into_iter().map(|axis| n.type_of(input).axis(axis));
    let axes = axes.collect::<Result<Vec<_>>>()?;
    one(n.reduce(kind, input, &axes, keep_dims)?)
}

fn arg_reduce(n: &mut Node, kind: ArgKind) -> Result<Items> {
    let (input, wanted) = (n.operand(0)?, n.dtype_or("output_type", DType::I64)?);
    let (axis, to) =
        (n.axis_at(1, n.rank(input))?, if wanted.is_index() { wanted } else { DType::I32 });
    let indices = n.op(ArgReduce { kind, input, axis, to })?;
    n.give_formula(indices.cast(wanted))
}
