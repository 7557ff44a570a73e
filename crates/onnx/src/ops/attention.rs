//! Attention, and rotary position embeddings.

use super::flow::run_graph;
use super::prelude::*;

pub const OPS: Table = &[("Attention", attention), ("RotaryEmbedding", rotary)];
pub const PREVIEW_OPS: Table = &[("FlexAttention", flexible)];

/// From `[batch, time, heads * size]` to `[batch, time, heads, size]`.
pub fn split_heads(b: &mut Builder, x: Value, heads: usize) -> Result<Value> {
    let width = b.fixed_size(x, 2)?;
    ensure!(
        b.rank(x) == 3 && width > 0 && width % heads == 0,
        "{} is not {heads} heads",
        b.type_of(x)
    );
    b.split_axis(x, 2, width / heads)
}

/// `x` as `[batch, heads, time, size]`. The attribute says how many heads a flat one has.
pub fn by_head(n: &mut Node, x: Value, heads: &str) -> Result<Value> {
    if n.rank(x) == 4 {
        return Ok(x);
    }
    let heads = n.count(heads, None)?;
    let apart = split_heads(n, x, heads)?;
    n.move_axis(apart, 2, 1)
}

/// Undoes [`by_head`].
pub fn join_heads(b: &mut Builder, x: Value) -> Result<Value> {
    let by_time = b.move_axis(x, 1, 2)?;
    b.merge_with_next(by_time, 2)
}

/// Multiplies each head of `lhs` by the one of `rhs` that its group shares. A group's heads become
/// further rows, so that keys and values are not copied.
fn by_groups(b: &mut Builder, lhs: Value, rhs: Value, transpose_rhs: bool) -> Result<Value> {
    let product =
        |b: &mut Builder, lhs| b.op(MatMul { lhs, rhs, transpose_lhs: false, transpose_rhs });
    if b.shape(lhs)[1].same_as(&b.shape(rhs)[1]) {
        return product(b, lhs);
    }
    let (heads, groups) = (b.fixed_size(lhs, 1)?, b.fixed_size(rhs, 1)?);
    ensure!(heads > 0 && heads.is_multiple_of(groups), "{heads} heads are not {groups} groups");
    let apart = b.split_axis(lhs, 1, heads / groups)?;
    let rows = b.merge_with_next(apart, 2)?;
    let (result, mut sizes) = (product(b, rows)?, b.sizes_of(lhs)?);
    sizes[3] = b.size_of(result, 3)?;
    b.reshape_to(result, &sizes)
}

fn scores(n: &mut Node, query: Value, key: Value) -> Result<Value> {
    let size = n.size_of(query, 3)?;
    let scale = n
        .float("scale")
        .filter(|&scale| scale != 0.0)
        .map_or(size.cast(DType::F32).rsqrt(), Formula::from);
    let query = n.build(query * scale)?;
    by_groups(n, query, key, true)
}

/// What each query may see of the keys. Everything broadcasts against the scores.
#[derive(Default)]
pub struct Visibility {
    pub conditions: Vec<Value>,
    pub bias: Option<Value>,
    /// Whether a query may see nothing. It then gives zeros, where softmax would give NaN.
    pub may_be_blind: bool,
}

impl Visibility {
    /// Limits how far behind and ahead of itself a query sees. The first is at key `offset`.
    pub fn limit(
        &mut self,
        b: &mut Builder,
        [query, key]: [Value; 2],
        offset: Value,
        [behind, ahead]: [Option<i64>; 2],
    ) -> Result<()> {
        let (queries, keys) = (b.indices_along(query, 2)?, key_places(b, key)?);
        let distance = keys - (queries + offset);
        let before = behind.map(|behind| distance.clone().not_below(-behind as f64));
        for condition in
            before.into_iter().chain(ahead.map(|ahead| distance.not_above(ahead as f64)))
        {
            self.conditions.push(b.build(condition)?);
        }
        Ok(())
    }
}

pub fn key_places(b: &mut Builder, key: Value) -> Result<Value> {
    let count = b.size_of(key, 2)?;
    b.count_up_to(count)
}

/// The result by head, and the scores at four stages: raw, capped, biased, and as weights.
pub fn attend(
    n: &mut Node,
    [query, key, value]: [Value; 3],
    visibility: Visibility,
) -> Result<(Value, [Value; 4])> {
    let Visibility { conditions, mut bias, may_be_blind } = visibility;
    let (raw, cap) = (scores(n, query, key)?, n.float_or("softcap", 0.0));
    let capped = if cap > 0.0 { n.build((raw / cap).tanh() * cap)? } else { raw };
    if !conditions.is_empty() {
        let visible = n.combine_all(BinaryKind::And, &conditions)?;
        let given = bias.unwrap_or_else(|| n.scalar(DType::F32, 0.0));
        bias = Some(n.build(visible.select(given, f64::NEG_INFINITY))?);
    }
    let biased = bias.map_or(Ok(capped), |bias| n.build(capped + bias))?;
    let (mut logits, mut kept) = (biased, None);
    if let Some(bias) = bias.filter(|_| may_be_blind) {
        let (is_seen, last) =
            (n.build(bias.differs(f64::NEG_INFINITY))?, n.type_of(bias).axis(-1)?);
        let sees = n.reduce(ReduceKind::Any, is_seen, &[last], true)?;
        if n.splat(sees) != Some(1.0) {
            logits = n.build(capped + sees.select(bias, 0.0))?;
            kept = Some(n.build(sees.cast(DType::F32))?);
        }
    }
    let weights = n.op(Normalize { kind: NormalizeKind::Softmax, input: logits })?;
    let result = by_groups(n, weights, value, false)?;
    let [result, weights] = [result, weights].map(|x| kept.map_or(Ok(x), |kept| n.build(x * kept)));
    Ok((result?, [raw, capped, biased, weights?]))
}

/// Puts the past keys and values, which are two inputs from `index` on, before the new ones.
/// Gives their number.
pub fn recall(n: &mut Node, index: usize, [_, key, value]: &mut [Value; 3]) -> Result<Value> {
    if !n.has(index) {
        return Ok(n.index(0));
    }
    let (keys, values) = (n.ranked(index, 4..=4)?, n.input(index + 1)?);
    (*key, *value) = (n.concat(vec![keys, *key], 2)?, n.concat(vec![values, *value], 2)?);
    n.size_of(keys, 2)
}

fn visibility(n: &mut Node, query: Value, key: Value, past: Value) -> Result<Visibility> {
    let [behind, ahead] =
        ["left_window_size", "right_window_size"].map(|name| n.int(name).filter(|&size| size >= 0));
    let may_be_blind = n.has(3) || n.has(6) || behind.is_some();
    let (mut seen, mut offset) = (Visibility { may_be_blind, ..Visibility::default() }, past);
    if let Some(lengths) = n.optional(6)? {
        let (lengths, query_count) = (n.build(lengths.cast(DType::I32))?, n.size_of(query, 2)?);
        let (lengths, keys) = (n.append_axes(lengths, 3)?, key_places(n, key)?);
        seen.conditions.push(n.build(keys.below(lengths))?);
        offset = n.build(lengths - query_count)?;
    }
    let ahead = if n.flag("is_causal") { Some(0) } else { ahead };
    seen.limit(n, [query, key], offset, [behind, ahead])?;
    if let Some(mask) = n.optional(3)? {
        // A mask with fewer keys hides the rest.
        let (last, is_boolean) = (n.type_of(mask).axis(-1)?, n.dtype(mask) == DType::Bool);
        let (own, all) = (n.size_of(mask, last)?, n.size_of(key, 2)?);
        let amounts = [n.index(0), n.build(all - own)?];
        let fill = if is_boolean { 0.0 } else { f64::NEG_INFINITY };
        let mask = if is_boolean { mask } else { n.build(mask.cast(DType::F32))? };
        let mask =
            if n.dim(amounts[1]).is(0) { mask } else { n.pad_axis(mask, last, amounts, fill)? };
        if is_boolean { seen.conditions.push(mask) } else { seen.bias = Some(mask) }
    }
    Ok(seen)
}

fn attention(n: &mut Node) -> Result<Items> {
    let [query, key, value] = n.inputs()?;
    let mut heads = [
        by_head(n, query, "q_num_heads")?,
        by_head(n, key, "kv_num_heads")?,
        by_head(n, value, "kv_num_heads")?,
    ];
    let past = recall(n, 4, &mut heads)?;
    let seen = visibility(n, heads[0], heads[1], past)?;
    let ((result, stages), mode) =
        (attend(n, heads, seen)?, n.int("qk_matmul_output_mode").unwrap_or(0));
    let stage = stages
        .get(mode as usize)
        .ok_or_else(|| error!("`qk_matmul_output_mode` cannot be {mode}"))?;
    many([
        if n.rank(query) == 3 { join_heads(n, result)? } else { result },
        heads[1],
        heads[2],
        *stage,
    ])
}

fn flexible(n: &mut Node) -> Result<Items> {
    let [query, key, value] = [n.ranked(0, 4..=4)?, n.ranked(1, 4..=4)?, n.ranked(2, 4..=4)?];
    let modified = |n: &mut Node, name: &str, x: Value| {
        let Some(graph) = n.graph(name) else { return Ok(x) };
        let captured = n.captured.clone();
        let results = run_graph(n, graph, &captured, &[Item::Tensor(x)])?;
        let result = results.first().unwrap_or(&Item::Absent).tensor(n)?;
        n.type_of(x).meet(n.type_of(result)).map(|_| result)
    };
    let raw = scores(n, query, key)?;
    let input = modified(n, "score_mod", raw)?;
    let weights = n.op(Normalize { kind: NormalizeKind::Softmax, input })?;
    let weights = modified(n, "prob_mod", weights)?;
    one(by_groups(n, weights, value, false)?)
}

/// Turns pairs among the first `turned` elements of each head. `tables` has cosines and sines for
/// each batch and time, or for each position if there are `positions`.
pub struct Rotation {
    pub tables: [Value; 2],
    pub positions: Option<Value>,
    pub turned: Option<i64>,
    pub interleaved: bool,
}

impl Rotation {
    /// `x` has batch, time and heads in some order, then the elements.
    pub fn apply(&self, b: &mut Builder, x: Value, heads_axis: usize) -> Result<Value> {
        let size = b.fixed_size(x, 3)? as i64;
        let turned = self.turned.filter(|&turned| turned != 0).unwrap_or(size);
        ensure!(
            (2..=size).contains(&turned) && turned % 2 == 0,
            "it cannot turn {turned} of {size} elements"
        );
        let [cos, sin] = self.tables.map(|table| {
            let rows =
                self.positions.map_or(Ok(table), |positions| b.gather(table, positions, 0))?;
            ensure!(b.rank(rows) == 3, "its angles cannot be {}", b.type_of(rows));
            let rows = b.slice_axis(rows, 2, [0, turned / 2, 1])?;
            b.expand_dims(rows, heads_axis)
        });
        let (cos, sin, half) = (cos?, sin?, turned / 2);
        let bounds = if self.interleaved {
            [[0, turned, 2], [1, turned, 2]]
        } else {
            [[0, half, 1], [half, turned, 1]]
        };
        let (first, second) = (b.slice_axis(x, 3, bounds[0])?, b.slice_axis(x, 3, bounds[1])?);
        let mut parts =
            vec![b.build(first * cos - second * sin)?, b.build(first * sin + second * cos)?];
        if self.interleaved {
            let pairs = b.stack(&parts, 4)?;
            parts = vec![b.merge_with_next(pairs, 3)?];
        }
        if turned < size {
            parts.push(b.slice_axis(x, 3, [turned, size, 1])?);
        }
        b.concat(parts, 3)
    }
}

/// Turns the node's first input. If that is flat, it has `heads` heads.
pub fn rotate(
    n: &mut Node,
    tables: [Value; 2],
    positions: Option<Value>,
    heads: Result<usize>,
) -> Result<Items> {
    let (x, turned, interleaved) =
        (n.ranked(0, 3..=4)?, n.int("rotary_embedding_dim"), n.flag("interleaved"));
    let rotation = Rotation { tables, positions, turned, interleaved };
    if n.rank(x) == 4 {
        return one(rotation.apply(n, x, 1)?);
    }
    let apart = split_heads(n, x, heads?)?;
    let result = rotation.apply(n, apart, 2)?;
    one(n.merge_with_next(result, 2)?)
}

fn rotary(n: &mut Node) -> Result<Items> {
    let ([_, cos, sin], positions, heads) =
        (n.inputs()?, n.optional(3)?, n.count("num_heads", None));
    rotate(n, [cos, sin], positions, heads)
}
