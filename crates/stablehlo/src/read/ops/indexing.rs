//! Slices, gathers and scatters at computed places.

use super::prelude::*;
use crate::general::Indexing;

pub const OPS: Table = &[
    ("dynamic_slice", |n| {
        let (input, starts, sizes) = (n.operand(0)?, starts_from(n, 1)?, slice_sizes(n)?);
        one(general::slice_at(n, input, &starts, &sizes)?)
    }),
    ("dynamic_update_slice", |n| {
        let ([input, update], starts) = (n.operands()?, starts_from(n, 2)?);
        one(general::update_at(n, input, update, &starts)?)
    }),
    ("gather", |n| slice_sizes(n).and_then(|sizes| gather(n, &sizes))),
    ("dynamic_gather", |n| n.each_size_at(2).and_then(|sizes| gather(n, &sizes))),
    ("torch_index_select", |n| {
        let (input, indices) = (n.operand(0)?, n.positions_at(1)?);
        let (axis, batch_axes) = (n.axis("dim", input)?, n.count("batch_dims")?);
        let size = n.size_of(input, axis)?;
        let indices = n.build(indices.at_least(0.0).at_most(size - 1.0))?;
        one(n.op(Gather { input, indices, axis, batch_axes })?)
    }),
    ("scatter", scatter),
];

fn starts_from(n: &mut Node, first: usize) -> Result<Vec<Value>> {
    (first..n.inputs.len()).map(|index| n.positions_at(index)).collect()
}

fn slice_sizes(n: &mut Node) -> Result<Vec<Value>> {
    Ok(n.counts("slice_sizes")?.into_iter().map(|size| n.scalar(DType::I32, size as f64)).collect())
}

/// `names` are the op's own for the lists of [`Indexing`], in their order.
fn indexing(n: &Node, names: [&str; 5]) -> Result<Indexing> {
    let [window_axes, collapsed, indexed, own, theirs] = names.map(|name| n.counts(name));
    Ok(Indexing {
        window_axes: window_axes?,
        collapsed: collapsed?,
        indexed: indexed?,
        batch: [own?, theirs?],
        coordinate_axis: n.count_or("index_vector_dim", Some(0))?,
    })
}

fn gather(n: &mut Node, sizes: &[Value]) -> Result<Items> {
    let names = [
        "offset_dims",
        "collapsed_slice_dims",
        "start_index_map",
        "operand_batching_dims",
        "start_indices_batching_dims",
    ];
    let (operand, indices, how) = (n.operand(0)?, n.positions_at(1)?, indexing(n, names)?);
    one(general::gather(n, operand, indices, sizes, &how)?)
}

fn scatter(n: &mut Node) -> Result<Items> {
    let names = [
        "update_window_dims",
        "inserted_window_dims",
        "scatter_dims_to_operand_dims",
        "input_batching_dims",
        "scatter_indices_batching_dims",
    ];
    let (items, count, how) = (n.inputs.clone(), n.inputs.len() / 2, indexing(n, names)?);
    let (indices, body) = (n.positions_at(count)?, n.body(0)?);
    let (inputs, updates) =
        (Item::flatten(n, &items[..count], false)?, Item::flatten(n, &items[count + 1..], false)?);
    let results = general::scatter(n, &inputs, indices, &updates, &how, &body)?;
    Item::restore(&items[..count], &mut results.into_iter(), false)
}
