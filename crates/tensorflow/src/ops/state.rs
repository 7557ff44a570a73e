//! Variables and lookup tables.

use smallvec::smallvec;

use super::prelude::*;
use super::scatters::{scatter_rows, update_subscript};

pub const OPS: Table = &[
    (
        "VarHandleOp VariableV2 Variable HashTable HashTableV2 MutableHashTable MutableHashTableV2",
        resource,
    ),
    ("ReadVariableOp", |n| n.operand(0).and_then(|value| Ok(smallvec![n.importer.item(value)?]))),
    ("VariableShape", variable_shape),
    ("VarIsInitializedOp IsVariableInitialized", |n| one(n.scalar(DType::Bool, 1.0))),
    ("AssignVariableOp Assign", |n| update(n, |n| n.operand(1))),
    ("AssignAddVariableOp AssignAdd", |n| {
        update(n, |n| n.operands().and_then(|[x, y]| n.build(x + y)))
    }),
    ("AssignSubVariableOp AssignSub", |n| {
        update(n, |n| n.operands().and_then(|[x, y]| n.build(x - y)))
    }),
    ("ResourceApplyGradientDescent", |n| {
        update(n, |n| n.operands().and_then(|[x, rate, slope]| n.build(x - slope * rate)))
    }),
    ("ResourceStridedSliceAssign StridedSliceAssign", |n| update(n, update_subscript)),
    ("ResourceScatterUpdate ScatterUpdate", |n| update(n, |n| scatter_rows(n, None))),
    ("ResourceScatterAdd ScatterAdd", |n| update(n, |n| scatter_rows(n, Some(BinaryKind::Add)))),
    ("ResourceScatterSub ScatterSub", |n| update(n, |n| scatter_rows(n, Some(BinaryKind::Sub)))),
    ("ResourceScatterMul ScatterMul", |n| update(n, |n| scatter_rows(n, Some(BinaryKind::Mul)))),
    ("ResourceScatterMax ScatterMax", |n| {
        update(n, |n| scatter_rows(n, Some(BinaryKind::Maximum)))
    }),
    ("ResourceScatterMin ScatterMin", |n| {
        update(n, |n| scatter_rows(n, Some(BinaryKind::Minimum)))
    }),
    ("ResourceScatterNdUpdate ScatterNdUpdate", |n| update(n, |n| scatter(n, None))),
    ("ResourceScatterNdAdd ScatterNdAdd", |n| update(n, |n| scatter(n, Some(BinaryKind::Add)))),
    ("ResourceScatterNdSub ScatterNdSub", |n| update(n, |n| scatter(n, Some(BinaryKind::Sub)))),
    ("LookupTableFind LookupTableFindV2", look_up),
    ("LookupTableSize LookupTableSizeV2", table_size),
];

fn resource(n: &mut Node) -> Result<Items> {
    ensure!(
        n.importer.is_main_graph(n.body),
        "one that is made inside a function has no saved value"
    );
    Ok(smallvec![Item::Resource(n.index)])
}

fn resource_at(n: &Node, index: usize) -> Result<usize> {
    if let Item::Resource(resource) = n.item(index)? {
        Ok(resource)
    } else {
        Err(error!("it is not known which variable or table it uses"))
    }
}

fn variable_shape(n: &mut Node) -> Result<Items> {
    let (input, to) = (n.operand(0)?, n.dtype_or("out_type", DType::I32)?);
    n.give(Shape { input, to })
}

/// The older ops also give the variable, for whoever wants its new value.
fn update(n: &mut Node, new_value: fn(&mut Node) -> Result<Value>) -> Result<Items> {
    let (variable, value) = (resource_at(n, 0)?, new_value(n)?);
    n.importer.assign(variable, value);
    Ok(smallvec![Item::Resource(variable)])
}

fn scatter(n: &mut Node, kind: Option<BinaryKind>) -> Result<Value> {
    let [input, indices, updates] = n.operands()?;
    n.scatter(input, indices, updates, kind)
}

fn table_at(n: &mut Node) -> Result<[Value; 2]> {
    let table = resource_at(n, 0)?;
    Ok(n.importer.table(table)?.map(|column| n.literal(column)))
}

/// The default follows the table's values, where a miss points.
fn look_up(n: &mut Node) -> Result<Items> {
    let ([keys, values], queries, default) = (table_at(n)?, n.operand(1)?, n.operand(2)?);
    let (found, count, default) =
        (n.op(IndexOf { queries, keys })?, n.size_of(keys, 0)?, n.reshape(default, &[1])?);
    let (rows, places) = (
        n.concat(vec![values, default], 0)?,
        n.build(found.below(0.0).select(count, found.cast(DType::I32)))?,
    );
    one(n.gather(rows, places, 0)?)
}

fn table_size(n: &mut Node) -> Result<Items> {
    let [keys, _] = table_at(n)?;
    let count = n.size_of(keys, 0)?;
    n.give_formula(count.cast(DType::I64))
}
