//! Ops that combine or rank values along axes.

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
    ("EuclideanNorm", euclidean_norm),
    ("L2Loss", l2_loss),
    ("Cumsum Cumprod CumulativeLogsumexp", scan),
    ("TopKV2 TopK", top_k),
    ("ApproxTopK", approximate_top_k),
    ("InTopK InTopKV2", in_top_k),
    ("Unique UniqueWithCounts", unique),
    ("Where", nonzero),
    ("LowerBound", |n| search_sorted(n, CompareKind::Less)),
    ("UpperBound", |n| search_sorted(n, CompareKind::LessEqual)),
    ("Bucketize", bucketize),
];

fn reduce(n: &mut Node, kind: ReduceKind) -> Result<Items> {
    let input = n.operand(0)?;
    one(reduced(n, kind, input)?)
}

fn reduced(n: &mut Node, kind: ReduceKind, input: Value) -> Result<Value> {
    let (axes, keep_dims, rank) = (n.sizes_at(1)?, n.flag("keep_dims")?, n.rank(input));
    let op = ReduceOver { input, axes, reduction: kind };
    if let Some(axes) = n.integers(axes) {
        return n.reduce(kind, input, &op.with_axes(rank, &axes)?.axes, keep_dims);
    }
    let kept = n.op(op)?;
    if keep_dims {
        return Ok(kept);
    }
    // The sizes of the other axes, in order. TensorFlow refuses an axis that is named twice.
    let (all, left) =
        (n.vector(&Vec::from_iter(0..rank as i64)), rank.saturating_sub(n.sizes(axes)?.len()));
    let named = n.reshape(axes, &[1, -1])?;
    let named = n.build(named.floor_mod(rank as f64))?;
    let counts = n.count_bounds(named, CompareKind::Equal, all)?;
    let (keys, count, shape) = (
        n.build(-(counts * rank as f64 + all))?,
        n.scalar(DType::I32, left as f64),
        n.shape_of(kept)?,
    );
    let others = n.op_with_results(TopK { input: keys, count })?[1];
    let shape = n.gather(shape, others, 0)?;
    n.op(Reshape { input: kept, shape })
}

fn euclidean_norm(n: &mut Node) -> Result<Items> {
    let squares = n.operand(0).and_then(|x| n.build(x.square()))?;
    let sum = reduced(n, ReduceKind::Sum, squares)?;
    n.give_formula(sum.sqrt())
}

fn l2_loss(n: &mut Node) -> Result<Items> {
    let squares = n.operand(0).and_then(|x| n.build(x.square()))?;
    let axes = Vec::from_iter(0..n.rank(squares));
    let sum = n.reduce(ReduceKind::Sum, squares, &axes, false)?;
    n.give_formula(sum * 0.5)
}

fn arg_reduce(n: &mut Node, kind: ArgKind) -> Result<Items> {
    let (input, wanted) = (n.operand(0)?, n.dtype_or("output_type", DType::I64)?);
    let (axis, to) =
        (n.axis_at(1, n.rank(input))?, if wanted.is_index() { wanted } else { DType::I32 });
    let indices = n.op(ArgReduce { kind, input, axis, to })?;
    n.give_formula(indices.cast(wanted))
}

fn scan(n: &mut Node) -> Result<Items> {
    let input = n.operand(0)?;
    let (axis, exclusive, reverse) =
        (n.axis_at(1, n.rank(input))?, n.flag("exclusive")?, n.flag("reverse")?);
    let log_add = |x: Value, y: Value| {
        let larger = x.at_least(y);
        larger.clone().equals(f64::NEG_INFINITY).select(x, larger + (-(x - y).abs()).exp().log1p())
    };
    match n.op_name() {
        "Cumsum" => n.give(Cumsum { input, axis, exclusive, reverse }),
        "Cumprod" => one(n.scan(input, axis, (1.0, |x, y| x * y), exclusive, reverse)?),
        _ => one(n.scan(input, axis, (f64::NEG_INFINITY, log_add), exclusive, reverse)?),
    }
}

/// The count that one version of an op has as an input, and another as an attribute.
fn count_at(n: &mut Node, index: usize) -> Result<Value> {
    let stated = n.int_or("k", 0)? as f64;
    if n.inputs.len() > index { n.sizes_at(index) } else { Ok(n.scalar(DType::I32, stated)) }
}

fn top_k(n: &mut Node) -> Result<Items> {
    let (input, count, to) =
        (n.operand(0)?, count_at(n, 1)?, n.dtype_or("index_type", DType::I32)?);
    let found = n.op_with_results(TopK { input, count })?;
    many([found[0], n.build(found[1].cast(to))?])
}

/// The exact answer, which is what TensorFlow gives on anything but a TPU.
fn approximate_top_k(n: &mut Node) -> Result<Items> {
    ensure!(n.flag_or("aggregate_to_topk", true)?, "the size of the result depends on the device");
    let (x, count, sign) =
        (n.operand(0)?, count_at(n, 1)?, if n.flag_or("is_max_k", true)? { 1.0 } else { -1.0 });
    let (axis, last) = (n.type_of(x).axis(n.int_or("reduction_dimension", -1)?)?, n.rank(x) - 1);
    let input = n.build(x * sign).and_then(|x| n.move_axis(x, axis, last))?;
    let found = n.op_with_results(TopK { input, count })?;
    let values = n.build(found[0] * sign)?;
    many([n.move_axis(values, last, axis)?, n.move_axis(found[1], last, axis)?])
}

fn in_top_k(n: &mut Node) -> Result<Items> {
    let (scores, targets, count) = (n.operand(0)?, n.sizes_at(1)?, count_at(n, 2)?);
    let classes = n.size_of(scores, 1)?;
    let indices = n.build(targets.at_least(0.0).at_most(classes - 1.0))?;
    let own = n.op(Gather { input: scores, indices, axis: 1, batch_axes: 1 })?;
    let (better, finite) = (
        n.count_bounds(scores, CompareKind::Greater, own)?,
        n.build(scores.abs().below(f64::INFINITY))?,
    );
    let all_finite = n.reduce(ReduceKind::All, finite, &[1], false)?;
    n.give_formula(better.below(count).and(indices.equals(targets)).and(all_finite))
}

fn unique(n: &mut Node) -> Result<Items> {
    let (input, to) = (n.operand(0)?, n.dtype_or("out_idx", DType::I32)?);
    let found = n.op_with_results(Unique { input })?;
    let count = n.size_of(found[0], 0)?;
    let counts = n.segment_sizes(found[1], found[1], count)?;
    many([found[0], n.build(found[1].cast(to))?, n.build(counts.cast(to))?])
}

fn nonzero(n: &mut Node) -> Result<Items> {
    let x = n.operand(0)?;
    let input = if n.dtype(x) == DType::Bool { x } else { n.build(x.differs(0.0))? };
    n.give(Nonzero { input })
}

fn search_sorted(n: &mut Node, kind: CompareKind) -> Result<Items> {
    let ([sorted, values], to) = (n.operands()?, n.dtype_or("out_type", DType::I32)?);
    let bounds = n.expand_dims(sorted, 1)?;
    let places = n.count_bounds(bounds, kind, values)?;
    n.give_formula(places.cast(to))
}

fn bucketize(n: &mut Node) -> Result<Items> {
    let (x, bounds) = (n.operand(0)?, n.required("boundaries")?.list.unwrap_or_default().floats);
    let (values, bounds) =
        (n.build(x.cast(DType::F32))?, n.literal(Tensor::new(&[bounds.len()], &bounds)));
    one(n.count_bounds(bounds, CompareKind::LessEqual, values)?)
}
