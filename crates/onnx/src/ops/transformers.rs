//! The parts of transformers that ONNX Runtime has whole.

use super::attention::{
    Rotation, Visibility, attend, by_head, join_heads, key_places, recall, rotate,
};
use super::layout::split_exactly;
use super::matrices::product;
use super::normalization::{affine, standardized};
use super::prelude::*;

pub const OPS: Table = &[
    ("EmbedLayerNormalization", embed),
    ("RotaryEmbedding", rotary),
    ("Attention", projected),
    ("MultiHeadAttention", multi_head),
    ("GroupQueryAttention", grouped),
];

/// Refuses the inputs from `first` on, and these attributes unless they are off.
fn refuse_extras(n: &Node, first: usize, attributes: &[&str]) -> Result<()> {
    if let Some(index) = (first..n.inputs.len()).find(|&index| n.has(index)) {
        bail!("input {index} is not supported");
    }
    match attributes.iter().find(|name| n.int(name).is_some_and(|number| number > 0)) {
        Some(name) => bail!("`{name}` is not supported"),
        None => Ok(()),
    }
}

/// The normalized sum of three lookups, the number of real tokens, and the sum itself.
fn embed(n: &mut Node) -> Result<Items> {
    let (ids, words, positions) = (n.ranked(0, 2..=2)?, n.ranked(2, 2..=2)?, n.input(3)?);
    let places = n.optional(8)?.map_or_else(|| n.indices_along(ids, 1), Ok)?;
    let mut terms = vec![n.gather(words, ids, 0)?, n.gather(positions, places, 0)?];
    if let Some((kinds, table)) = n.optional(1)?.zip(n.optional(4)?) {
        terms.push(n.gather(table, kinds, 0)?);
    }
    let (sum, epsilon) = (n.combine_all(BinaryKind::Add, &terms)?, n.float_or("epsilon", 1e-12));
    let (normalized, scale, offset) =
        (standardized(n, StandardizeKind::Layer, sum, 2, epsilon)?, n.input(5)?, n.optional(6)?);
    let mask = n.optional(7)?.map_or_else(|| n.filled_like(ids, 0.0), Ok)?;
    many([
        affine(n, normalized, scale, offset)?,
        n.reduce(ReduceKind::Sum, mask, &[1], false)?,
        sum,
    ])
}

/// Positions for each batch and time, from that of each batch's first token.
fn positions_from(b: &mut Builder, first: Value, length: Value) -> Result<Value> {
    let (first, steps) = (b.reshape(first, &[-1, 1])?, b.count_up_to(length)?);
    b.build(first.cast(DType::I32) + steps)
}

fn rotary(n: &mut Node) -> Result<Items> {
    refuse_extras(n, 4, &["is_packed_batching"])?;
    let (x, [_, mut positions, cos, sin]) = (n.ranked(0, 3..=4)?, n.inputs()?);
    let time_axis = n.rank(x) - 2;
    if n.rank(positions) < 2 {
        let length = n.size_of(x, time_axis)?;
        positions = positions_from(n, positions, length)?;
    }
    let heads = match n.flag("num_heads") {
        true => n.count("num_heads", None),
        false => n.fixed_size(x, time_axis + 1).and_then(|width| {
            count("the number of heads", (width / (2 * n.fixed_size(cos, 1)?).max(1)) as i64)
        }),
    };
    rotate(n, [cos, sin], Some(positions), heads)
}

/// The last axis in three parts, in proportion to these shares.
fn thirds(n: &mut Node, x: Value, shares: [usize; 3]) -> Result<[Value; 3]> {
    let last = n.type_of(x).axis(-1)?;
    let (width, total) = (n.fixed_size(x, last)?, shares.iter().sum::<usize>().max(1));
    let sizes = shares.map(|share| n.index((width * share / total) as i64));
    let parts = split_exactly(n, x, last, &sizes)?;
    Ok([parts[0], parts[1], parts[2]])
}

/// Attention in which a mask lowers the scores of padding. It has a length for each batch, or a
/// flag for each key. The bias is input 5, and the past would be 6 and 7.
fn masked(n: &mut Node, flat: [Value; 3], mask: Option<Value>) -> Result<Items> {
    let [query, key, value] = flat.map(|x| by_head(n, x, "num_heads"));
    let mut heads = [query?, key?, value?];
    let (past, mut seen) =
        (recall(n, 6, &mut heads)?, Visibility { bias: n.optional(5)?, ..Visibility::default() });
    if let Some(mask) = mask {
        let is_real = match n.rank(mask) {
            1 => {
                ensure!(
                    n.shape(mask)[0].meet(&n.shape(heads[0])[0]).is_some(),
                    "its mask needs one length for each batch"
                );
                let lengths = n.append_axes(mask, 3)?;
                key_places(n, heads[1])?.below(lengths)
            }
            2 => n.merge_axes(mask, &[1, 0, 0, 1])?.above(0.0),
            _ => n.merge_axes(mask, &[1, 0, 1, 1])?.above(0.0),
        };
        let lowered = (!is_real).cast(DType::F32) * n.float_or("mask_filter_value", -10_000.0);
        seen.bias = Some(n.build(seen.bias.map_or(lowered.clone(), |bias| lowered + bias))?);
    }
    let ahead = n.flag("unidirectional").then_some(0);
    seen.limit(n, [heads[0], heads[1]], past, [None, ahead])?;
    let (result, _) = attend(n, heads, seen)?;
    many([join_heads(n, result)?, heads[1], heads[2]])
}

fn projected(n: &mut Node) -> Result<Items> {
    refuse_extras(n, 6, &["do_rotary"])?;
    ensure!(!n.has(4) && !n.wants(1), "its joined past and present are not supported");
    let (x, weights, bias, mask) =
        (n.ranked(0, 3..=3)?, n.input(1)?, n.optional(2)?, n.optional(3)?);
    let [first, second, third] = match n.ints("qkv_hidden_sizes") {
        Some(&[first, second, third]) => [first, second, third].map(|size| count("a width", size)),
        _ => [Ok(1), Ok(1), Ok(1)],
    };
    let all = product(n, x, weights)?;
    let all = bias.map_or(Ok(all), |bias| n.build(all + bias))?;
    let flat = thirds(n, all, [first?, second?, third?])?;
    masked(n, flat, mask)
}

fn multi_head(n: &mut Node) -> Result<Items> {
    refuse_extras(n, 8, &[])?;
    let (mut flat, mask) =
        ([n.ranked(0, 3..=3)?, n.ranked(1, 3..=4)?, n.ranked(2, 3..=4)?], n.optional(4)?);
    if let Some(bias) = n.optional(3)? {
        ensure!(n.rank(flat[1]) == 3, "a bias for keys that are split into heads is not supported");
        let widths =
            [n.fixed_size(flat[0], 2)?, n.fixed_size(flat[1], 2)?, n.fixed_size(flat[2], 2)?];
        for (x, bias) in flat.iter_mut().zip(thirds(n, bias, widths)?) {
            *x = n.build(*x + bias)?;
        }
    }
    masked(n, flat, mask)
}

/// A cache of `room` places: for each batch, its `past` ones, then the new ones, then zeros.
fn extended(
    b: &mut Builder,
    cache: Option<Value>,
    new: Value,
    past: Value,
    room: Value,
) -> Result<Value> {
    let joined = b.concat(cache.into_iter().chain([new]).collect(), 2)?;
    let (all, added) = (b.size_of(joined, 2)?, b.size_of(new, 2)?);
    let (input, places, past) = (
        b.pad(joined, &[[0, 0], [0, 0], [0, 1], [0, 0]], 0.0)?,
        b.count_up_to(room)?,
        b.append_axes(past, 1)?,
    );
    let indices =
        b.build(places.below(past).select(places, (places - past + all - added).at_most(all)))?;
    b.op(Gather { input, indices, axis: 2, batch_axes: 1 })
}

/// Causal attention with a cache, of which each batch has filled its own share.
fn grouped(n: &mut Node) -> Result<Items> {
    refuse_extras(n, 11, &["smooth_softmax", "qk_output", "kv_cache_bit_width"])?;
    let (query_heads, key_heads) = (n.count("num_heads", None)?, n.count("kv_num_heads", None)?);
    let first = n.ranked(0, 3..=3)?;
    let [query, key, value] =
        if n.has(1) { n.inputs()? } else { thirds(n, first, [query_heads, key_heads, key_heads])? };
    let (mut query, mut key, value) = (
        by_head(n, query, "num_heads")?,
        by_head(n, key, "kv_num_heads")?,
        by_head(n, value, "kv_num_heads")?,
    );
    let (length, last_places, total) = (n.size_of(query, 2)?, n.input(5)?, n.scalar_at(6)?);
    // A first prompt may be padded, and has no past.
    let last_places = n.reshape(last_places, &[-1])?;
    let past = n.build((last_places + 1.0 - length) * total.differs(length).cast(DType::I32))?;
    if n.flag("do_rotary") {
        let positions = n.optional(9)?.map_or_else(|| positions_from(n, past, length), Ok)?;
        let (tables, interleaved) = ([n.input(7)?, n.input(8)?], n.flag("rotary_interleaved"));
        let turned = Some(2 * n.fixed_size(tables[0], 1)? as i64);
        let rotation = Rotation { tables, positions: Some(positions), turned, interleaved };
        (query, key) = (rotation.apply(n, query, 1)?, rotation.apply(n, key, 1)?);
    }
    let (keys, values) = (n.optional(3)?, n.optional(4)?);
    let held = keys.map_or(Ok(total), |keys| n.size_of(keys, 2))?;
    let room = n.build(held.at_least(total))?;
    let (key, value) =
        (extended(n, keys, key, past, room)?, extended(n, values, value, past, room)?);
    let (mut seen, offset) =
        (Visibility { bias: n.optional(10)?, ..Visibility::default() }, n.append_axes(past, 3)?);
    let behind = n.int("local_window_size").filter(|&size| size > 0).map(|size| size - 1);
    seen.limit(n, [query, key], offset, [behind, Some(0)])?;
    let (result, _) = attend(n, [query, key, value], seen)?;
    many([join_heads(n, result)?, key, value])
}
