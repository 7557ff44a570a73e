//! Ops that write parts of a tensor.

use super::indexing::subscripts;
use super::prelude::*;

pub const OPS: Table = &[
    ("ScatterNd", scatter_nd),
    ("TensorScatterUpdate", |n| scatter(n, None)),
    ("TensorScatterAdd", |n| scatter(n, Some(BinaryKind::Add))),
    ("TensorScatterSub", |n| scatter(n, Some(BinaryKind::Sub))),
    ("TensorScatterMax", |n| scatter(n, Some(BinaryKind::Maximum))),
    ("TensorScatterMin", |n| scatter(n, Some(BinaryKind::Minimum))),
    ("TensorStridedSliceUpdate", |n| one(update_subscript(n)?)),
    ("InplaceUpdate", |n| one(scatter_rows(n, None)?)),
    ("InplaceAdd", |n| one(scatter_rows(n, Some(BinaryKind::Add))?)),
    ("InplaceSub", |n| one(scatter_rows(n, Some(BinaryKind::Sub))?)),
    ("XlaDynamicUpdateSlice", overwrite),
    ("SparseToDense", sparse_to_dense),
    ("DynamicStitch ParallelDynamicStitch", stitch),
    ("DynamicPartition", partition),
    ("InvertPermutation", invert_permutation),
    ("HistogramFixedWidth", histogram),
    ("Bincount DenseBincount", bincount),
    ("SegmentSum SegmentSumV2 UnsortedSegmentSum SegmentMean", |n| segment(n, SegmentKind::Sum)),
    ("SegmentProd SegmentProdV2 UnsortedSegmentProd", |n| segment(n, SegmentKind::Product)),
    ("SegmentMax SegmentMaxV2 UnsortedSegmentMax", |n| segment(n, SegmentKind::Max)),
    ("SegmentMin SegmentMinV2 UnsortedSegmentMin", |n| segment(n, SegmentKind::Min)),
];

fn scatter_nd(n: &mut Node) -> Result<Items> {
    let (indices, updates, shape) = (n.sizes_at(0)?, n.operand(1)?, n.sizes_at(2)?);
    n.give(ScatterNd { indices, updates, shape })
}

fn scatter(n: &mut Node, kind: Option<BinaryKind>) -> Result<Items> {
    let [input, indices, updates] = n.operands()?;
    one(n.scatter(input, indices, updates, kind)?)
}

/// A scatter whose indices number rows. One number may stand for all the updates.
pub fn scatter_rows(n: &mut Node, kind: Option<BinaryKind>) -> Result<Value> {
    let ([input, _, updates], rows) = (n.operands()?, n.sizes_at(1)?);
    let sizes = [n.sizes_of(rows)?, n.sizes_of(input)?.into_iter().skip(1).collect()].concat();
    let shape = n.join_sizes(&sizes)?;
    let (indices, updates) =
        (n.append_axes(rows, 1)?, n.op(BroadcastTo { input: updates, shape })?);
    n.scatter(input, indices, updates, kind)
}

/// `x[subscript] = values`: the same subscript of the elements' numbers says where they go.
pub fn update_subscript(n: &mut Node) -> Result<Value> {
    let (input, values, subscripts) = (n.operand(0)?, n.operand(4)?, subscripts(n)?);
    let flat = n.reshape(input, &[-1])?;
    let numbers = n.indices_along(flat, 0).and_then(|numbers| n.reshape_like(numbers, input))?;
    let places = n.subscript(numbers, &subscripts)?;
    let (indices, updates) = (n.append_axes(places, 1)?, n.broadcast_like(values, places)?);
    let updated = n.scatter(flat, indices, updates, None)?;
    n.reshape_like(updated, input)
}

fn overwrite(n: &mut Node) -> Result<Items> {
    let ([input, update], begin) = (n.operands()?, n.sizes_at(2)?);
    n.give(Overwrite { input, update, begin })
}

fn sparse_to_dense(n: &mut Node) -> Result<Items> {
    let (mut indices, shape, [_, _, values, default]) =
        (n.sizes_at(0)?, n.sizes_at(1)?, n.operands()?);
    if n.rank(indices) < 2 {
        indices = n.reshape(indices, &[-1, 1])?;
    }
    let (background, places) =
        (n.op(BroadcastTo { input: default, shape })?, n.index_axis(indices, 1, 0)?);
    let values = n.broadcast_like(values, places)?;
    one(n.scatter(background, indices, values, None)?)
}

/// One more than the largest id, and at least zero.
fn count_of_ids(n: &mut Node, ids: Value) -> Result<Value> {
    let flat = n.reshape(ids, &[-1]).and_then(|flat| n.pad(flat, &[[1, 0]], -1.0))?;
    let largest = n.reduce(ReduceKind::Max, flat, &[0], false)?;
    n.build(largest + 1.0)
}

fn stitch(n: &mut Node) -> Result<Items> {
    let (parts, mut ids, mut rows) = (n.inputs.len() / 2, Vec::new(), Vec::new());
    for part in 0..parts {
        let (indices, data) = (n.sizes_at(part)?, n.operand(parts + part)?);
        let runs =
            [vec![n.rank(indices)], vec![1; n.rank(data).saturating_sub(n.rank(indices))]].concat();
        ids.push(n.reshape(indices, &[-1])?);
        rows.push(n.merge_axes(data, &runs)?);
    }
    let (ids, rows) = (n.concat(ids, 0)?, n.concat(rows, 0)?);
    // Each place takes the last row that names it. What an unnamed one holds is not specified.
    let (input, count) = (n.indices_along(ids, 0)?, count_of_ids(n, ids)?);
    let latest = n.op(Segment { kind: SegmentKind::Max, input, ids, count })?;
    let latest = n.build(latest.at_least(0.0))?;
    one(n.gather(rows, latest, 0)?)
}

fn partition(n: &mut Node) -> Result<Items> {
    let ([input, parts], count) = (n.operands()?, n.int_or("num_partitions", 0)?.min(1 << 16));
    let part = |part: i64| {
        let chosen = n.build(parts.equals(part as f64))?;
        let indices = n.op(Nonzero { input: chosen })?;
        n.op(GatherNd { input, indices })
    };
    many((0..count).map(part).collect::<Result<Vec<_>>>()?)
}

fn invert_permutation(n: &mut Node) -> Result<Items> {
    let (ids, to) = (n.sizes_at(0)?, n.dtype_or("T", DType::I32)?);
    let (count, input) = (n.size_of(ids, 0)?, n.indices_along(ids, 0)?);
    let inverse = n.op(Segment { kind: SegmentKind::Sum, input, ids, count })?;
    n.give_formula(inverse.cast(to))
}

fn bincount(n: &mut Node) -> Result<Items> {
    let (values, size, weights) = (n.sizes_at(0)?, n.sizes_at(1)?, n.operand(2)?);
    let unit = n.dtype(weights);
    let unit = n.scalar(unit, 1.0);
    let input = if n.type_of(weights).element_count().is(0) {
        n.broadcast_like(unit, values)?
    } else {
        weights
    };
    // A matrix is counted row by row, each into bins of its own.
    let by_row = n.op_name() == "DenseBincount" && n.rank(values) == 2;
    let (rows, row) = if by_row {
        (n.size_of(values, 0)?, n.indices_along(values, 0)?)
    } else {
        (n.scalar(DType::I32, 1.0), n.scalar(DType::I32, 0.0))
    };
    let (ids, count) =
        (n.build(values.below(size).select(values + row * size, -1.0))?, n.build(rows * size)?);
    let mut bins = n.op(Segment { kind: SegmentKind::Sum, input, ids, count })?;
    if by_row {
        bins = n.reshape_to(bins, &[rows, size])?;
    }
    n.give_formula(if n.flag("binary_output")? { bins.at_most(1.0) } else { bins.into() })
}

fn segment(n: &mut Node, kind: SegmentKind) -> Result<Items> {
    let (input, ids) = (n.operand(0)?, n.sizes_at(1)?);
    let count = if n.inputs.len() > 2 { n.sizes_at(2)? } else { count_of_ids(n, ids)? };
    let (combined, sizes) =
        (n.op(Segment { kind, input, ids, count })?, n.segment_sizes(input, ids, count)?);
    n.give_formula(match n.op_name() {
        "SegmentMean" => combined / sizes.at_least(1.0),
        // These two give zero for an empty segment, where the others give their identity.
        "SegmentMax" | "SegmentMin" => sizes.equals(0.0).select(0.0, combined),
        _ => combined.into(),
    })
}

/// Values outside the range count towards its first or last bin.
fn histogram(n: &mut Node) -> Result<Items> {
    let ([values, range], count, to) =
        (n.operands()?, n.sizes_at(2)?, n.dtype_or("dtype", DType::I32)?);
    ensure!(n.dtype(values) == DType::F32, "its values must be floats");
    let (low, high, bins) =
        (n.index_axis(range, 0, 0)?, n.index_axis(range, 0, 1)?, n.build(count.cast(DType::F32))?);
    let ids = n.build(
        ((values - low) * bins / (high - low)).at_least(0.0).at_most(bins - 1.0).cast(DType::I32),
    )?;
    let input = n.filled_like(ids, 1.0)?;
    let counts = n.op(Segment { kind: SegmentKind::Sum, input, ids, count })?;
    n.give_formula(counts.cast(to))
}
