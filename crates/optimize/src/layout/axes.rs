//! How the axes of an op's result follow from those of its operands.

use std::ops::Range;

use litesmith_ir::compose::inverse;
use litesmith_ir::{Builder, Graph, Result};

use crate::prelude::*;

/// Stored axis `i` is the tensor's axis `order[i]`.
pub(super) type Order = Vec<usize>;

pub(super) fn plain(rank: usize) -> Order {
    (0..rank).collect()
}

/// The axes that are longer than 1, which alone decide where elements lie.
pub(super) fn long_axes(shape: &[Dim], order: &[usize]) -> Order {
    order.iter().copied().filter(|&axis| !shape[axis].is(1)).collect()
}

pub(super) fn alike(shape: &[Dim], a: &[usize], b: &[usize]) -> bool {
    long_axes(shape, a) == long_axes(shape, b)
}

/// What is left of `order` when the axes that are `gone` are removed from the tensor.
pub(super) fn without(order: &[usize], gone: &[usize]) -> Order {
    let kept = order.iter().filter(|axis| !gone.contains(axis));
    kept.map(|axis| axis - gone.iter().filter(|&gone| gone < axis).count()).collect()
}

/// `order` for an operand that broadcasts from a lower rank.
pub(super) fn trailing(order: &[usize], rank: usize) -> Order {
    without(order, &plain(order.len() - rank))
}

/// An op that can run on its data in any order.
pub(super) struct Flexible {
    /// How many leading operands are data.
    pub data: usize,
    pub rank: usize,
    /// It works along the last axis, which must stay last.
    pub needs_rows: bool,
    /// The axes that the result lacks.
    pub drops: Vec<usize>,
}

impl Flexible {
    pub fn of(graph: &Graph, op: &Op, result: Value) -> Option<Self> {
        let operands = op.operands();
        let has_channel_grids = |&value: &Value| {
            graph.type_of(value).quantization.as_ref().is_some_and(|grid| !grid.is_per_tensor())
        };
        let (data, needs_rows, drops) = match op {
            Op::Concat(_) => (operands.len(), false, vec![]),
            _ if op.is_elementwise() => (operands.len(), false, vec![]),
            Op::Normalize(_) | Op::Standardize(_) | Op::FullyConnected(_) | Op::TopK(_) => {
                (1, true, vec![])
            }
            Op::Reduce(op) if !op.keep_dims => (1, false, op.axes.clone()),
            Op::ArgReduce(op) => (1, false, vec![op.axis]),
            Op::Gather(op) if op.batch_axes == 0 && graph.rank(op.indices) < 2 => {
                (1, false, Vec::from_iter((graph.rank(op.indices) == 0).then_some(op.axis)))
            }
            Op::FakeQuantize(op) if !op.to.quantization.is_per_tensor() => return None,
            Op::Reduce(_)
            | Op::Cumsum(_)
            | Op::Slice(_)
            | Op::Extract(_)
            | Op::Pad(_)
            | Op::MirrorPad(_)
            | Op::Tile(_)
            | Op::BroadcastTo(_)
            | Op::Quantize(_)
            | Op::Dequantize(_)
            | Op::FakeQuantize(_) => (1, false, vec![]),
            _ => return None,
        };
        let movable = !operands[..data].iter().chain([&result]).any(has_channel_grids);
        movable.then(|| Self { data, rank: graph.rank(result) + drops.len(), needs_rows, drops })
    }
}

/// A [`Flexible`] op whose data are already in `order`, with its other operands made to match.
pub(super) fn reordered(b: &mut Builder, mut op: Op, order: &[usize]) -> Result<Op> {
    if order.is_sorted() {
        return Ok(op);
    }
    let place = inverse(order);
    let mut reorder = |per_axis: &mut Value| pick(b, *per_axis, order).map(|new| *per_axis = new);
    match &mut op {
        Op::Concat(Concat { axis, .. })
        | Op::Cumsum(Cumsum { axis, .. })
        | Op::ArgReduce(ArgReduce { axis, .. })
        | Op::Gather(Gather { axis, .. }) => *axis = place[*axis],
        Op::Reduce(Reduce { axes, .. }) => {
            axes.iter_mut().for_each(|axis| *axis = place[*axis]);
            axes.sort_unstable();
        }
        Op::Slice(Slice { begin, end, step, .. }) => {
            [begin, end, step].into_iter().try_for_each(reorder)?
        }
        Op::Extract(Extract { begin, size, .. }) => {
            [begin, size].into_iter().try_for_each(reorder)?
        }
        Op::Pad(Pad { amounts: per_axis, .. })
        | Op::MirrorPad(MirrorPad { amounts: per_axis, .. })
        | Op::Tile(Tile { multiples: per_axis, .. })
        | Op::BroadcastTo(BroadcastTo { shape: per_axis, .. }) => reorder(per_axis)?,
        _ => (),
    }
    Ok(op)
}

/// The rows of a tensor that has one for each axis, in `order`.
pub(super) fn pick(b: &mut Builder, per_axis: Value, order: &[usize]) -> Result<Value> {
    let indices = b.vector(&Vec::from_iter(order.iter().map(|&axis| axis as i64)));
    b.gather(per_axis, indices, 0)
}

pub(super) fn is_reshape(op: &Op) -> bool {
    matches!(op, Op::Reshape(_) | Op::ExpandDims(_) | Op::Squeeze(_))
}

/// A reshape as the shortest runs of long axes that hold the same elements on both of its sides.
pub(super) struct Regrouping(pub Vec<[Order; 2]>);

impl Regrouping {
    pub fn new(from: &[Dim], to: &[Dim]) -> Self {
        let (shapes, long) = ([from, to], [from, to].map(|s| long_axes(s, &plain(s.len()))));
        let count = |side: usize, part: Range<usize>| {
            Dim::product(long[side][part].iter().map(|&axis| &shapes[side][axis]))
        };
        let (ends, mut start, mut runs) = ([long[0].len(), long[1].len()], [0, 0], Vec::new());
        // Where a size is unknown, only what lies on its other side can be compared.
        let is_cut = |&[i, j]: &[usize; 2]| {
            count(0, 0..i).same_as(&count(1, 0..j))
                || count(0, i..ends[0]).same_as(&count(1, j..ends[1]))
        };
        let is_empty = from.iter().any(|size| size.is(0));
        while start != ends {
            let mut cuts =
                (start[0] + 1..ends[0]).flat_map(|i| (start[1] + 1..ends[1]).map(move |j| [i, j]));
            let end = cuts.find(is_cut).filter(|_| !is_empty).unwrap_or(ends);
            runs.push([0, 1].map(|side| long[side][start[side]..end[side]].to_vec()));
            start = end;
        }
        Self(runs)
    }

    /// The long axes of both sides, with the runs where `order` of one `side` has them.
    pub fn following(&self, side: usize, order: &[usize]) -> [Order; 2] {
        let mut runs: Vec<&[Order; 2]> = self.0.iter().collect();
        runs.sort_by_key(|run| order.iter().position(|axis| run[side].contains(axis)));
        [0, 1].map(|side| runs.iter().flat_map(|run| &run[side]).copied().collect())
    }
}

/// An order of all axes from one of the long ones. The others stay in their own places.
pub(super) fn completed(shape: &[Dim], mut long: Order) -> Order {
    (0..shape.len()).filter(|&axis| shape[axis].is(1)).for_each(|axis| long.insert(axis, axis));
    long
}
