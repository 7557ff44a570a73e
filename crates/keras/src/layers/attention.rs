//! Attention, with one head or many.

use super::activations::{Masking, softmax};
use super::prelude::*;

pub const LAYERS: Table = &[
    (
        "Attention AdditiveAttention",
        "mask use_scale score_mode dropout use_causal_mask|causal return_attention_scores",
        single_head,
    ),
    (
        "MultiHeadAttention GroupedQueryAttention GroupQueryAttention",
        "value key query_mask value_mask key_mask attention_mask return_attention_scores use_causal_mask \
         num_heads|num_query_heads num_key_value_heads key_dim|head_dim value_dim output_shape attention_axes \
         use_bias use_gate sliding_window dropout flash_attention softmax_robust_masking \
         query_shape key_shape value_shape",
        multi_head,
    ),
];

/// The steps that all of the masks keep.
fn all_of(c: &mut Call, masks: Vec<Value>) -> Result<Option<Value>> {
    masks.into_iter().map(Formula::from).reduce(Formula::and).map(|all| c.build(all)).transpose()
}

/// How far each key lies after each query, as a matrix.
fn distances(c: &mut Call, query: Value, key: Value, axis: usize) -> Result<Formula> {
    let [queries, keys] = [query, key].map(|x| {
        let length = c.size_of(x, axis)?;
        c.count_up_to(length)
    });
    Ok(keys? - c.expand_dims(queries?, 1)?)
}

/// A mask of keys, made to apply to every query.
fn for_all_queries(c: &mut Call, mask: Value) -> Result<Value> {
    let axis = c.type_of(mask).axis(-1)?;
    c.expand_dims(mask, axis)
}

fn with_scores(c: &Call, result: Argument, scores: Value) -> Result<Argument> {
    Ok(if c.flag("return_attention_scores")? {
        Argument::List(vec![result, scores.into()])
    } else {
        result
    })
}

fn single_head(c: &mut Call) -> Result<Argument> {
    let (inputs, given) = (c.get("inputs")?.flows()?, c.get("mask")?);
    ensure!(matches!(inputs.len(), 2 | 3), "expected a query, a value and perhaps a key");
    let [query, value, key] = [0, 1, inputs.len() - 1].map(|index| inputs[index].value);
    let [query_mask, value_mask] = [0, 1].map(|index| match given.items().get(index) {
        Some(Argument::None) | None => Ok(inputs[index].mask.get()),
        Some(mask) => c.tensor_as(mask, DType::Bool).map(Some),
    });
    let (query_mask, value_mask) = (query_mask?, value_mask?);
    let scores = single_head_scores(c, query, key)?;

    let mut masks = Vec::from_iter(value_mask.map(|mask| for_all_queries(c, mask)).transpose()?);
    if c.flag("use_causal_mask")? || c.layer.config["causal"] == true {
        let steps = c.type_of(query).axis(-2)?;
        let earlier = distances(c, query, key, steps)?.not_above(0.0);
        masks.push(c.build(earlier)?);
    }
    let (mask, last) = (all_of(c, masks)?, c.rank(scores) - 1);
    let masking = if c.is_keras2() { Masking::Lower } else { Masking::Erase };
    let weights = softmax(c, scores, &[last], mask, masking)?;
    let mut result = c.matmul(weights, value)?;
    if let Some(mask) = query_mask {
        let kept = c.append_axes(mask, 1)?;
        result = c.build(result * kept.cast(DType::F32))?;
    }
    with_scores(c, Argument::masked(result, query_mask), weights)
}

fn single_head_scores(c: &mut Call, query: Value, key: Value) -> Result<Value> {
    let [scale, weight] = ["scale", "concat_score_weight"].map(|name| match c.stored(name) {
        Some(values) => c.literal(values),
        None => c.scalar(DType::F32, 1.0),
    });
    let is_additive = c.layer.class == "AdditiveAttention";
    match c.text_or("score_mode", "dot")?.as_str() {
        "dot" if !is_additive => {
            let products =
                c.op(MatMul { lhs: query, rhs: key, transpose_lhs: false, transpose_rhs: true })?;
            c.build(products * scale)
        }
        "dot" | "concat" => {
            let steps = c.type_of(query).axis(-2)?;
            let sums = c.expand_dims(query, steps + 1)? + c.expand_dims(key, steps)?;
            let terms =
                c.build(if is_additive { sums.tanh() * scale } else { (sums * scale).tanh() })?;
            let scores = c.reduce(ReduceKind::Sum, terms, &[steps + 2], false)?;
            c.build(scores * weight)
        }
        other => bail!("the score mode `{other}` is not supported"),
    }
}

/// Applies the kernel of `owner` to the last axis of `x`, which stands for the kernel's first
/// `summed` axes. The kernel's other axes take its place.
fn project(c: &mut Call, owner: &str, x: Value, summed: usize) -> Result<Value> {
    let kernel = c.any_weight(&format!("{owner}/kernel"))?;
    let (rank, kept) = (c.rank(kernel), c.type_of(x).axis(-1)?);
    ensure!(rank > summed, "the kernel {} has too few axes", c.type_of(kernel));
    let matrix = c.merge_axes(kernel, &[summed, rank - summed])?;
    let bias =
        c.stored(&format!("{owner}/bias")).map(|bias| c.literal(bias.reshaped(&[bias.len()])));
    let y = c.dense(x, matrix, bias)?;
    let sizes = [&c.sizes_of(x)?[..kept], &c.sizes_of(kernel)?[summed..]].concat();
    c.reshape_to(y, &sizes)
}

/// The equations for the scores and for the result, on tensors that end in `[heads, size]`.
/// Scores have the other axes and the heads first, then the queries' axes, then the keys'.
fn equations(rank: usize, attended: &[usize]) -> [String; 2] {
    let query: Vec<char> = ('a'..='z').take(rank).collect();
    let in_key = |axis: usize| {
        if attended.contains(&axis) { query[axis].to_ascii_uppercase() } else { query[axis] }
    };
    let shared = (0..rank - 1).filter(|axis| !attended.contains(axis)).map(|axis| query[axis]);
    let scores: String = shared
        .chain(attended.iter().map(|&axis| query[axis]))
        .chain(attended.iter().map(|&axis| in_key(axis)))
        .collect();
    let (key, query): (String, String) = ((0..rank).map(in_key).collect(), query.iter().collect());
    [format!("{query},{key}->{scores}"), format!("{scores},{key}->{query}")]
}

/// Which keys each query may attend to, without an axis for the heads.
fn attention_mask(
    c: &mut Call,
    [query, value]: [&Flow; 2],
    key: Option<&Flow>,
) -> Result<Option<Value>> {
    let is_grouped = c.layer.class != "MultiHeadAttention";
    let query_mask = if is_grouped { c.mask_or("query_mask", query)? } else { query.mask.get() };
    let mut masks = Vec::from_iter(query_mask.map(|mask| c.append_axes(mask, 1)).transpose()?);
    let unmasked = Argument::from(value.value);
    for (name, flow) in [("value_mask", value), ("key_mask", key.unwrap_or(unmasked.flow()?))] {
        masks.extend(c.mask_or(name, flow)?.map(|mask| for_all_queries(c, mask)).transpose()?);
    }
    masks.extend(c.mask_or("attention_mask", unmasked.flow()?)?);
    let (is_causal, reach) = (c.flag("use_causal_mask")?, c.integer_or("sliding_window", 0)?);
    if is_causal || reach > 0 {
        let distances = distances(c, query.value, value.value, 1)?;
        let bounds = [
            (is_causal, distances.clone().not_above(0.0)),
            (reach > 0, distances.abs().below(reach as f64)),
        ];
        for (_, bound) in bounds.into_iter().filter(|(applies, _)| *applies) {
            let matrix = c.build(bound)?;
            masks.push(c.expand_dims(matrix, 0)?);
        }
    }
    all_of(c, masks)
}

fn multi_head(c: &mut Call) -> Result<Argument> {
    let (query, value, key) =
        (c.flow()?, c.get("value")?.flow()?.clone(), c.get("key")?.flows()?.pop());
    let (mut mask, query_mask) =
        (attention_mask(c, [&query, &value], key.as_ref())?, query.mask.get());
    let key = key.unwrap_or_else(|| value.clone());
    if !c.is_keras2() && c.layer.class == "MultiHeadAttention" {
        [&query, &value, &key].iter().for_each(|flow| flow.mask.set(None));
    }

    let [queries, keys, values] =
        [("query_dense", &query), ("key_dense", &key), ("value_dense", &value)]
            .map(|(owner, flow)| project(c, owner, flow.value, 1));
    let (queries, mut keys, mut values) = (queries?, keys?, values?);
    let rank = c.rank(queries);
    ensure!((3..=26).contains(&rank), "{} cannot be attended to", c.type_of(query.value));
    if !c.get("num_key_value_heads")?.is_none() {
        let count = c.size("num_heads")? / c.size("num_key_value_heads")?;
        keys = crate::functions::repeat_along(c, keys, rank - 2, count)?;
        values = crate::functions::repeat_along(c, values, rank - 2, count)?;
    }
    let attended = match c.whole_numbers("attention_axes")? {
        Some(axes) => {
            axes.into_iter().map(|axis| c.type_of(query.value).axis(axis)).collect::<Result<_>>()?
        }
        None => Vec::from_iter(1..rank - 2),
    };
    ensure!(attended.iter().all(|&axis| axis < rank - 2), "the features cannot be attended over");
    let [to_scores, to_result] = equations(rank, &attended);
    let factor = (c.size("key_dim")? as f64).sqrt().recip();
    let queries = c.build(queries * factor)?;
    let scores = c.einsum(&to_scores, &[queries, keys])?;

    let (score_rank, pair_axes) = (c.rank(scores), 2 * attended.len());
    while let Some(short) = mask.filter(|&mask| c.rank(mask) < score_rank) {
        let axis = c.rank(short).saturating_sub(pair_axes);
        mask = Some(c.expand_dims(short, axis)?);
    }
    // Keras 3 has a quick path for the common case, which treats masks in another way.
    let is_common =
        rank == 4 && c.number_or("dropout", 0.0)? == 0.0 && !c.flag("return_attention_scores")?;
    let masking = match c.is_keras2() {
        true if c.flag("softmax_robust_masking")? => Masking::Replace,
        true => Masking::Lower,
        false if is_common => Masking::Replace,
        false => Masking::Erase,
    };
    let weights = softmax(
        c,
        scores,
        &Vec::from_iter(score_rank - attended.len()..score_rank),
        mask,
        masking,
    )?;
    let mut heads = c.einsum(&to_result, &[weights, values])?;
    if c.flag("use_gate")? {
        let gates = project(c, "gate_dense", query.value, 1)?;
        heads = c.build(heads * gates.logistic())?;
    }
    let joined = c.merge_with_next(heads, rank - 2)?;
    let result = project(c, "output_dense", joined, 2)?;
    with_scores(c, Argument::masked(result, query_mask), weights)
}
