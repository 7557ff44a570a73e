//! Sequences and optional values, which exist only at compile time.

use super::flow::run_graph;
use super::layout::split_exactly;
use super::prelude::*;

pub const OPS: Table = &[
    ("SequenceEmpty SequenceConstruct", |n| sequence(n.inputs_from(0)?)),
    ("SplitToSequence", split),
    ("SequenceLength", |n| {
        let length = elements(n)?.len();
        one(n.scalar(DType::I64, length as f64))
    }),
    ("SequenceAt", at),
    ("SequenceInsert", |n| {
        let mut elements = elements(n)?;
        elements.insert(position(n, 2, elements.len(), elements.len() + 1)?, n.input(1)?);
        sequence(elements)
    }),
    ("SequenceErase", |n| {
        let mut elements = elements(n)?;
        elements.remove(position(n, 1, elements.len(), elements.len())?);
        sequence(elements)
    }),
    ("ConcatFromSequence", |n| {
        let (elements, stacks) = (elements(n)?, n.flag("new_axis"));
        let first = *elements.first().ok_or_else(|| error!("the sequence is empty"))?;
        let axis = n.int("axis").ok_or_else(|| missing("axis"))?;
        let axis = Type::axis_among(n.rank(first) + usize::from(stacks), axis)?;
        one(if stacks { n.stack(&elements, axis)? } else { n.concat(elements, axis)? })
    }),
    ("SequenceMap", map),
    ("Optional OptionalGetElement", |n| Ok([n.item(0)].into_iter().collect())),
    ("OptionalHasElement", |n| {
        let has = n.has(0);
        one(n.scalar(DType::Bool, has.into()))
    }),
];

const MOST_ELEMENTS: usize = 10_000;

fn sequence(elements: Vec<Value>) -> Result<Items> {
    Ok([Item::Sequence(elements.into())].into_iter().collect())
}

fn elements(n: &Node) -> Result<Vec<Value>> {
    let Item::Sequence(elements) = n.item(0) else { bail!("expected a sequence, found a tensor") };
    Ok(elements.to_vec())
}

/// One of a number of `places` in a sequence of `len` elements. It is the last if none is given.
fn position(n: &mut Node, index: usize, len: usize, places: usize) -> Result<usize> {
    let given = if n.has(index) { n.number_at(index, "the position")? } else { places as i64 - 1 };
    let place = usize::try_from(if given < 0 { given + len as i64 } else { given }).ok();
    place
        .filter(|&place| place < places)
        .ok_or_else(|| error!("there is no position {given} among {len}"))
}

/// Elements of one shape can be picked as the model runs.
fn at(n: &mut Node) -> Result<Items> {
    let (elements, index) = (elements(n)?, n.scalar_at(1)?);
    let alike = |&element: &Value| n.type_of(element).same_shape(n.type_of(elements[0]));
    if n.constant(index).is_some() || !elements.iter().all(alike) {
        return one(elements[position(n, 1, elements.len(), elements.len())?]);
    }
    let stacked = n.stack(&elements, 0)?;
    let index = n.build(index.below(0.0).select(index + elements.len() as f64, index))?;
    one(n.gather(stacked, index, 0)?)
}

fn split(n: &mut Node) -> Result<Items> {
    let (x, sizes) = (n.input(0)?, n.optional(1)?);
    let axis = n.axis(x, 0)?;
    let sizes = if sizes.is_some_and(|sizes| n.rank(sizes) > 0) {
        n.sizes_at(1)?
    } else {
        let each =
            if n.has(1) { count("a piece's size", n.number_at(1, "a piece's size")?)? } else { 1 };
        let whole = n.fixed_size(x, axis)?;
        ensure!(whole / each <= MOST_ELEMENTS, "a sequence is limited to {MOST_ELEMENTS} elements");
        (0..whole).step_by(each).map(|start| n.index(each.min(whole - start) as i64)).collect()
    };
    let dropped = &[axis][..usize::from(!n.has(1) && n.int("keepdims") == Some(0))];
    let pieces = split_exactly(n, x, axis, &sizes)?;
    sequence(pieces.into_iter().map(|piece| n.squeeze(piece, dropped)).collect::<Result<_>>()?)
}

fn map(n: &mut Node) -> Result<Items> {
    let (graph, captured) = (n.graph("body").ok_or_else(|| missing("body"))?, n.captured.clone());
    let mut results = vec![Vec::new(); graph.outputs.len()];
    for place in 0..elements(n)?.len() {
        let own = |item: &Item| match item {
            Item::Sequence(elements) => {
                elements.get(place).map_or(Item::Absent, |&own| Item::Tensor(own))
            }
            shared => shared.clone(),
        };
        let arguments: Items = n.inputs.iter().map(own).collect();
        for (all, item) in results.iter_mut().zip(run_graph(n, graph, &captured, &arguments)?) {
            all.push(item.tensor(n)?);
        }
    }
    Ok(results.into_iter().map(|elements| Item::Sequence(elements.into())).collect())
}
