//! Attention, and rotary position embeddings.

use litesmith_ir::compose::{Step, counted_loop};

use super::flow::run_graph;
use super::prelude::*;

pub const OPS: Table =
    &[("Attention", attention), ("RotaryEmbedding", rotary), ("LinearAttention", linear_attention)];
pub const PREVIEW_OPS: Table = &[("FlexAttention", flexible)];

/// From `[batch, time, heads * size]` to `[batch, time, heads, size]`.
fn split_heads(b: &mut Builder, x: Value, heads: usize) -> Result<Value> {
    let width = b.fixed_size(x, 2)?;
    ensure!(b.rank(x) == 3 && width > 0 && width % heads == 0, "{} is not {heads} heads", b.type_of(x));
    b.split_axis(x, 2, width / heads)
}

/// An input as `[batch, heads, time, size]`. The attribute says how many heads a flat one has.
fn by_head(n: &mut Node, index: usize, heads: &str) -> Result<Value> {
    let x = n.ranked(index, 3..=4)?;
    if n.rank(x) == 4 {
        return Ok(x);
    }
    let heads = n.count(heads, None)?;
    let apart = split_heads(n, x, heads)?;
    n.move_axis(apart, 2, 1)
}

/// Multiplies each head of `lhs` by the one of `rhs` that its group shares. A group's heads become
/// further rows, so that keys and values are not copied.
fn by_groups(b: &mut Builder, lhs: Value, rhs: Value, transpose_rhs: bool) -> Result<Value> {
    let product = |b: &mut Builder, lhs| b.op(MatMul { lhs, rhs, transpose_lhs: false, transpose_rhs });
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
    let scale = n.float("scale").map_or(size.cast(DType::F32).rsqrt(), Formula::from);
    let query = n.build(query * scale)?;
    by_groups(n, query, key, true)
}

/// The conditions under which a query may see a key, and the float mask if there is one.
fn visibility(n: &mut Node, scores: Value, past: Value) -> Result<(Vec<Value>, Option<Value>)> {
    let (queries, keys) = (n.indices_along(scores, 2)?, n.indices_along(scores, 3)?);
    let (mut conditions, mut offset, mut added) = (Vec::new(), past, None);
    if let Some(lengths) = n.optional(6)? {
        let (lengths, query_count) = (n.build(lengths.cast(DType::I32))?, n.size_of(scores, 2)?);
        let lengths = n.append_axes(lengths, 3)?;
        conditions.push(n.build(keys.below(lengths))?);
        offset = n.build(lengths - query_count)?;
    }
    let ahead = keys - (queries + offset);
    let [left, right] = ["left_window_size", "right_window_size"].map(|name| n.int(name).filter(|&size| size >= 0));
    if let Some(right) = if n.flag("is_causal") { Some(0) } else { right } {
        conditions.push(n.build(ahead.clone().not_above(right as f64))?);
    }
    if let Some(left) = left {
        conditions.push(n.build(ahead.not_below(-left as f64))?);
    }
    if let Some(mask) = n.optional(3)? {
        // A mask with fewer keys hides the rest.
        let (last, is_boolean) = (n.type_of(mask).axis(-1)?, n.dtype(mask) == DType::Bool);
        let (own, all) = (n.size_of(mask, last)?, n.size_of(scores, 3)?);
        let amounts = [n.index(0), n.build(all - own)?];
        let fill = if is_boolean { 0.0 } else { f64::NEG_INFINITY };
        let mask = if is_boolean { mask } else { n.build(mask.cast(DType::F32))? };
        let mask = if n.dim(amounts[1]).is(0) { mask } else { n.pad_axis(mask, last, amounts, fill)? };
        if is_boolean { conditions.push(mask) } else { added = Some(mask) }
    }
    Ok((conditions, added))
}

fn attention(n: &mut Node) -> Result<Items> {
    let query = by_head(n, 0, "q_num_heads")?;
    let (mut key, mut value) = (by_head(n, 1, "kv_num_heads")?, by_head(n, 2, "kv_num_heads")?);
    let mut past = n.index(0);
    if n.has(4) {
        let (keys, values) = (n.ranked(4, 4..=4)?, n.input(5)?);
        past = n.size_of(keys, 2)?;
        (key, value) = (n.concat(vec![keys, key], 2)?, n.concat(vec![values, value], 2)?);
    }
    let (raw, cap) = (scores(n, query, key)?, n.float_or("softcap", 0.0));
    let capped = if cap > 0.0 { n.build((raw / cap).tanh() * cap)? } else { raw };
    let (conditions, mut bias) = visibility(n, raw, past)?;
    if !conditions.is_empty() {
        let visible = n.combine_all(BinaryKind::And, &conditions)?;
        let given = bias.unwrap_or_else(|| n.scalar(DType::F32, 0.0));
        bias = Some(n.build(visible.select(given, f64::NEG_INFINITY))?);
    }
    // A query that sees no key gives zeros, where softmax would give NaN.
    let (mut biased, mut logits, mut kept) = (capped, capped, None);
    if let Some(bias) = bias {
        let (is_seen, last) = (n.build(bias.differs(f64::NEG_INFINITY))?, n.rank(bias) - 1);
        let sees = n.reduce(ReduceKind::Any, is_seen, &[last], true)?;
        biased = n.build(capped + bias)?;
        logits = biased;
        let sees_itself = !n.has(3) && !n.has(6) && n.int("left_window_size").is_none_or(|size| size < 0);
        if !sees_itself && n.splat(sees) != Some(1.0) {
            logits = n.build(capped + sees.select(bias, 0.0))?;
            kept = Some(n.build(sees.cast(DType::F32))?);
        }
    }
    let masked = |b: &mut Builder, x: Value| kept.map_or(Ok(x), |kept| b.build(x * kept));
    let weights = n.op(Normalize { kind: NormalizeKind::Softmax, input: logits })?;
    let result = by_groups(n, weights, value, false)?;
    let (mut result, flat) = (masked(n, result)?, n.input(0)?);
    if n.rank(flat) == 3 {
        let by_time = n.move_axis(result, 1, 2)?;
        result = n.merge_with_next(by_time, 2)?;
    }
    let stage = match n.int("qk_matmul_output_mode").unwrap_or(0) {
        0 => raw,
        1 => capped,
        2 => biased,
        3 => masked(n, weights)?,
        other => bail!("`qk_matmul_output_mode` cannot be {other}"),
    };
    many([result, key, value, stage])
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

fn rotary(n: &mut Node) -> Result<Items> {
    let (input, positions) = (n.ranked(0, 3..=4)?, n.optional(3)?);
    let (x, heads_axis) = match n.rank(input) {
        3 => (n.count("num_heads", None).and_then(|heads| split_heads(n, input, heads))?, 2),
        _ => (input, 1),
    };
    let size = n.fixed_size(x, 3)? as i64;
    let turned = n.int("rotary_embedding_dim").filter(|&turned| turned != 0).unwrap_or(size);
    ensure!((2..=size).contains(&turned) && turned % 2 == 0, "it cannot turn {turned} of {size} elements");
    let [cos, sin] = [1, 2].map(|index| {
        let cache = n.input(index)?;
        let rows = positions.map_or(Ok(cache), |positions| n.gather(cache, positions, 0))?;
        ensure!(n.rank(rows) == 3, "its angles cannot be {}", n.type_of(rows));
        let rows = n.slice_axis(rows, 2, [0, turned / 2, 1])?;
        n.expand_dims(rows, heads_axis)
    });
    let (cos, sin, interleaved) = (cos?, sin?, n.flag("interleaved"));
    let bounds = if interleaved { [[0, turned, 2], [1, turned, 2]] } else { [[0, turned / 2, 1], [turned / 2, turned, 1]] };
    let (first, second) = (n.slice_axis(x, 3, bounds[0])?, n.slice_axis(x, 3, bounds[1])?);
    let mut parts = vec![n.build(first * cos - second * sin)?, n.build(first * sin + second * cos)?];
    if interleaved {
        let pairs = n.stack(&parts, 4)?;
        parts = vec![n.merge_with_next(pairs, 3)?];
    }
    if turned < size {
        parts.push(n.slice_axis(x, 3, [turned, size, 1])?);
    }
    let result = n.concat(parts, 3)?;
    one(if x == input { result } else { n.merge_with_next(result, 2)? })
}

/// A recurrence over a matrix for each head, which keys write to and queries read.
fn linear_attention(n: &mut Node) -> Result<Items> {
    let rule = n.choice("update_rule", "gated_delta linear gated delta")?;
    let (query_heads, key_heads) = (n.count("q_num_heads", None)?, n.count("kv_num_heads", None)?);
    let heads = if n.flag("v_num_heads") { n.count("v_num_heads", None)? } else { key_heads };
    ensure!(heads % key_heads == 0 && query_heads % key_heads == 0, "the heads do not form groups");
    let [query, key, value] = [(0, query_heads), (1, key_heads), (2, heads)].map(|(index, own)| {
        let x = n.input(index)?;
        let apart = split_heads(n, x, own)?;
        if own >= heads {
            return Ok(apart);
        }
        let repeated = n.vector(&Vec::from_iter((0..heads).map(|head| (head * own / heads) as i64)));
        n.gather(apart, repeated, 2)
    });
    let (query, key, value) = (query?, key?, value?);
    let (key_size, query_heads) = (n.fixed_size(key, 3)?, query_heads.max(heads));
    let scale = n.float("scale").filter(|&scale| scale != 0.0).unwrap_or((key_size as f64).sqrt().recip());
    // At each time, every operand is a batch of matrices for each head.
    let query = n.build(query * scale)?;
    let mut steady = vec![n.split_axis(query, 2, query_heads / heads)?, n.expand_dims(key, 3)?, n.expand_dims(value, 3)?];
    let (decays, corrects) = (rule.contains("gated"), rule.contains("delta"));
    if decays {
        let logarithm = n.input(4)?;
        let decay = n.build(logarithm.exp())?;
        let decay = split_heads(n, decay, heads)?;
        steady.push(n.append_axes(decay, 1)?);
    }
    if corrects {
        let rate = n.ranked(5, 3..=3)?;
        steady.push(n.append_axes(rate, 2)?);
    }
    let (&[batch, length, state_heads, value_size], zero) = (&n.sizes_of(value)?[..], n.scalar(DType::F32, 0.0)) else { unreachable!() };
    let [state, read] = [key_size, query_heads / heads].map(|rows| {
        let rows = n.index(rows as i64);
        let shape = n.join_sizes(&[batch, state_heads, rows, value_size])?;
        n.op(BroadcastTo { input: zero, shape })
    });
    let state = n.optional(3)?.map_or(state, Ok)?;
    let blanks = &[read?, state][..1 + usize::from(n.wants(2))];
    let (last, stacked) = counted_loop(n, length, &[state], &steady, blanks, |n, time, carried, steady| {
        let now = steady.iter().map(|&all| n.gather(all, time, 1)).collect::<Result<Vec<_>>>()?;
        let (state, mut written) = (if decays { n.build(carried[0] * now[3])? } else { carried[0] }, now[2]);
        if corrects {
            let held = n.matmul(now[1], state)?;
            written = n.build((written - held) * now[now.len() - 1])?;
        }
        let column = n.swap_last_axes(now[1])?;
        let state = n.build(state + column * written)?;
        let rows = [n.matmul(now[0], state)?, state][..blanks.len()].to_vec();
        Ok(Step { carried: vec![state], rows, place: time })
    })?;
    let by_batch = stacked.into_iter().map(|rows| n.move_axis(rows, 0, 1)).collect::<Result<Vec<_>>>()?;
    many([n.merge_axes(by_batch[0], &[1, 1, 3])?, last[0]].into_iter().chain(by_batch.get(1).copied()))
}
