//! Reductions, and operators that pick or place elements by index.

use litesmith_ir::ops::*;
use litesmith_ir::{DType, Dim, Result, Tensor, Type, Value, ensure};

use super::{Call, Spelled, one};
use crate::schema::builtins::*;
use crate::schema::kinds::{self, kind_of};

pub(super) fn spell(c: &mut Call) -> Spelled {
    let Some(input) = c.optional(0) else { return Ok(None) };
    let (builtin, rank, to) = (c.builtin(), c.rank(input), c.declared[0].dtype);
    if let Some(kind) = kind_of(kinds::REDUCE, builtin) {
        return one(reduce(c, kind, input)?);
    }
    if let Some(kind) = kind_of(kinds::SEGMENT, builtin) {
        let [input, ids, count] = c.operands()?;
        return c.all(Segment { kind, input, ids, count });
    }
    let seed = [c.integer("seed"), c.integer("seed2")];
    one(match builtin {
        ARG_MAX | ARG_MIN => {
            let kind = if builtin == ARG_MAX { ArgKind::Max } else { ArgKind::Min };
            let axis = c.known_axis(1, rank)?;
            c.op(ArgReduce { kind, input, axis, to })?
        }
        CUMSUM => {
            let (axis, exclusive, reverse) =
                (c.known_axis(1, rank)?, c.flag("exclusive"), c.flag("reverse"));
            c.op(Cumsum { input, axis, exclusive, reverse })?
        }
        TOPK_V2 | UNIQUE => {
            let op: Op = match builtin {
                UNIQUE => Unique { input }.into(),
                _ => TopK { input, count: c.positions(1)? }.into(),
            };
            let results = c.op_with_results(op)?;
            let index_type = c.declared.get(1).map_or(DType::I32, |ty| ty.dtype);
            return Ok(Some(vec![results[0], c.build(results[1].cast(index_type))?]));
        }
        WHERE => {
            let input = c.build(input.cast(DType::Bool))?;
            c.op(Nonzero { input })?
        }
        NON_MAX_SUPPRESSION_V4 | NON_MAX_SUPPRESSION_V5 => return suppress(c).map(Some),
        BUCKETIZE => {
            let bound = |item: &Setting| if let Setting::Real(x) = item { Some(x.0) } else { None };
            let bounds = c.setting("boundaries").and_then(Setting::list).unwrap_or_default();
            let bounds: Vec<f32> = bounds.iter().filter_map(bound).collect();
            let bounds = c.literal(Tensor::new(&[bounds.len()], &bounds));
            let dtype = c.dtype(input);
            let bounds =
                if dtype.is_float() { bounds.into() } else { bounds.unary(UnaryKind::Ceil) };
            let column = c.append_axes(input, 1)?;
            let passed = c.build(column.not_below(bounds.cast(dtype)).cast(DType::I32))?;
            c.reduce(ReduceKind::Sum, passed, &[rank], false)?
        }
        GATHER => {
            let (indices, axis) = (c.positions(1)?, c.type_of(input).axis(c.integer("axis"))?);
            let batch = c.integer("batch_dims");
            let batch_axes =
                if batch < 0 { c.type_of(indices).axis(batch)? } else { batch as usize };
            c.op(Gather { input, indices, axis, batch_axes })?
        }
        GATHER_ND => {
            let indices = c.positions(1)?;
            c.op(GatherNd { input, indices })?
        }
        EMBEDDING_LOOKUP => c.builder.gather(c.input(1)?, input, 0)?,
        EMBEDDING_LOOKUP_SPARSE => bags(c)?,
        HASHTABLE_LOOKUP => return look_up(c).map(Some),
        ONE_HOT => {
            let (on, off) = (c.scalar_input(2)?, c.scalar_input(3)?);
            let (depth, axis) = (c.input(1)?, Type::axis_among(rank + 1, c.integer("axis"))?);
            c.op(OneHot { indices: input, depth, on, off, axis })?
        }
        SCATTER_ND => {
            let [indices, updates, shape] = c.operands()?;
            c.op(ScatterNd { indices, updates, shape })?
        }
        SPARSE_TO_DENSE => {
            let ([_, shape, values], default) = (c.operands()?, c.scalar_input(3)?);
            let indices = if rank < 2 { c.reshape(input, &[-1, 1])? } else { input };
            let count = c.size_of(indices, 0)?;
            let count = c.join_sizes(&[count])?;
            let values = c.op(BroadcastTo { input: values, shape: count })?;
            let dense = c.op(BroadcastTo { input: default, shape })?;
            c.scatter(dense, indices, values, None)?
        }
        SEGMENT_SUM => {
            let ids = c.input(1)?;
            let last = c.reduce(ReduceKind::Max, ids, &[0], false)?;
            let count = c.build(last + 1.0)?;
            c.op(Segment { kind: SegmentKind::Sum, input, ids, count })?
        }
        RANDOM_UNIFORM => c.op(Random { kind: RandomKind::Uniform, shape: input, seed })?,
        RANDOM_STANDARD_NORMAL => c.op(Random { kind: RandomKind::Normal, shape: input, seed })?,
        MULTINOMIAL => {
            // The largest logit, after adding noise of Gumbel's distribution, is a fair draw.
            let sizes = [c.size_of(input, 0)?, c.scalar_input(1)?, c.size_of(input, 1)?];
            let (shape, logits) = (c.join_sizes(&sizes)?, c.expand_dims(input, 1)?);
            let noise = c.op(Random { kind: RandomKind::Uniform, shape, seed })?;
            let input = c.build(logits - (-noise.log()).log())?;
            c.op(ArgReduce { kind: ArgKind::Max, input, axis: 2, to })?
        }
        _ => return Ok(None),
    })
}

fn reduce(c: &mut Call, kind: ReduceKind, input: Value) -> Result<Value> {
    let (axes, keep_dims, ty) = (c.input(1)?, c.flag("keep_dims"), c.type_of(input));
    if let Some(axes) = c.integers(axes) {
        // The kernel ignores the axes of a scalar.
        let axes = axes.into_iter().filter(|_| ty.rank() > 0).map(|axis| ty.axis(axis));
        let axes = axes.collect::<Result<Vec<_>>>()?;
        return c.reduce(kind, input, &axes, keep_dims);
    }
    let reduced = c.op(ReduceOver { input, axes, reduction: kind })?;
    if keep_dims {
        return Ok(reduced);
    }
    let sizes: Option<Vec<i64>> = c.declared[0].shape.iter().map(Dim::fixed).collect();
    let sizes = sizes.filter(|sizes| !sizes.is_empty()).ok_or_else(|| c.beyond())?;
    c.reshape(reduced, &sizes)
}

fn suppress(c: &mut Call) -> Result<Vec<Value>> {
    let ([boxes, scores], is_soft) = (c.operands()?, c.builtin() == NON_MAX_SUPPRESSION_V5);
    let (limit, most_overlap, least_score) =
        (c.scalar_input(2)?, c.scalar_input(3)?, c.scalar_input(4)?);
    let softness = if is_soft { c.scalar_input(5)? } else { c.scalar(DType::F32, 0.0) };
    let kept =
        c.op_with_results(Suppress { boxes, scores, limit, most_overlap, least_score, softness })?;
    Ok(if is_soft { kept.to_vec() } else { vec![kept[0], kept[2]] })
}

/// The rows of the keys that equal each query, or zeros, and whether there was such a key.
fn look_up(c: &mut Call) -> Result<Vec<Value>> {
    let [queries, keys, values] = c.operands()?;
    ensure!(c.rank(values) > 0, "the values have no rows");
    let place = c.op(IndexOf { queries, keys })?;
    let (found, place) = (c.build(place.not_below(0.0))?, c.build(place.at_least(0.0))?);
    let (rows, mask) =
        (c.gather(values, place, 0)?, c.builder.append_axes(found, c.rank(values) - 1)?);
    Ok(vec![c.build(mask.select(rows, 0.0))?, c.build(found.cast(DType::U8))?])
}

/// Weighted sums of rows of a table. All but the last coordinate of an id say which sum it joins.
fn bags(c: &mut Call) -> Result<Value> {
    let [ids, coordinates, dense_shape, weights, table] = c.operands()?;
    let (axes, rank) = (c.sizes(dense_shape)?.len() as i64 - 1, c.rank(table));
    ensure!(axes >= 0 && rank > 0, "the ids or the table have no axes");
    let (mut bag, mut count) = (c.filled_like(ids, 0.0)?, c.scalar(DType::I32, 1.0));
    let mut sizes = Vec::new();
    for axis in 0..axes {
        let (size, at) = (c.index_axis(dense_shape, 0, axis)?, c.index_axis(coordinates, 1, axis)?);
        (bag, count) = (c.build(bag * size + at)?, c.build(count * size)?);
        sizes.push(size);
    }
    let (rows, weights) = (c.gather(table, ids, 0)?, c.append_axes(weights, rank - 1)?);
    let sum = |c: &mut Call, terms: litesmith_ir::Formula| {
        let input = c.build(terms)?;
        c.op(Segment { kind: SegmentKind::Sum, input, ids: bag, count })
    };
    let sums = sum(c, rows * weights)?;
    let divisor = match c.integer("combiner") {
        0 => c.scalar(DType::F32, 1.0).into(),
        1 => sum(c, weights.into())?.into(),
        _ => sum(c, weights.square())?.sqrt(),
    };
    let divisor = c.build(divisor)?;
    let combined = c.build(sums / divisor.equals(0.0).select(1.0, divisor))?;
    sizes.extend(&c.sizes_of(table)?[1..]);
    c.reshape_to(combined, &sizes)
}
