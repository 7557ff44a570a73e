//! Layers that sort values into categories, and encode those.

use litesmith_ir::{Tensor, Text};

use super::prelude::*;
use crate::files::VOCABULARY;

pub const LAYERS: Table = &[
    ("CategoryEncoding", "num_tokens output_mode", |c| {
        let (indices, depth) = (c.operand_as("inputs", DType::I32)?, c.size("num_tokens")?);
        encode(c, indices, depth)
    }),
    ("Discretization", "bin_boundaries num_bins epsilon output_mode", discretize),
    (
        "IntegerLookup StringLookup",
        "vocabulary vocabulary_size vocabulary_dtype max_tokens pad_to_max_tokens num_oov_indices oov_token \
         oov_method mask_token invert output_mode encoding has_input_vocabulary",
        look_up,
    ),
];

/// Indices that are out of range count for nothing.
fn encode(c: &mut Call, indices: Value, depth: usize) -> Result<Argument> {
    let (mode, rank) = (c.text_or("output_mode", "int")?, c.rank(indices));
    if mode == "int" {
        let is_narrow =
            c.layer.policy() == "int32" || c.layer.class == "Discretization" && !c.is_keras2();
        let dtype = if is_narrow { DType::I32 } else { DType::I64 };
        return c.give(indices.cast(dtype));
    }
    ensure!(rank > 0, "a scalar cannot be encoded");
    let [on, off] = [1.0, 0.0].map(|number| c.scalar(DType::F32, number));
    let (indices, depth) = (c.build(indices.cast(DType::I32))?, c.scalar(DType::I32, depth as f64));
    let hot = c.op(OneHot { indices, depth, on, off, axis: rank })?;
    let encoded = match mode.as_str() {
        "one_hot" if c.shape(indices)[rank - 1].is(1) && (rank > 1 || c.is_keras2()) => {
            c.squeeze(hot, &[rank - 1])?
        }
        "one_hot" => hot,
        "multi_hot" | "binary" if rank <= 2 => {
            c.reduce(ReduceKind::Max, hot, &[rank - 1], false)?
        }
        "count" if rank <= 2 => c.reduce(ReduceKind::Sum, hot, &[rank - 1], false)?,
        _ => bail!("the output mode `{mode}` is not supported at rank {rank}"),
    };
    // The lookup layers of Keras 3 encode in integers.
    let whole = c.layer.class.ends_with("Lookup") && !c.is_keras2();
    c.give(encoded.cast(if whole { DType::I64 } else { DType::F32 }))
}

fn discretize(c: &mut Call) -> Result<Argument> {
    let (x, bounds) = (c.floats()?, c.operand_as("bin_boundaries", DType::F32)?);
    let (indices, count) =
        (c.count_bounds(bounds, CompareKind::LessEqual, x)?, c.channels(bounds)?);
    encode(c, indices, count + 1)
}

/// The vocabulary as text, from the configuration or from the file beside it.
fn vocabulary(c: &Call) -> Result<Vec<String>> {
    if let Some(file) = c.stored(VOCABULARY) {
        let text = String::from_utf8(file.to_tensor().bytes().to_vec());
        let text = text.map_err(|_| error!("the vocabulary is not UTF-8"))?;
        return Ok(text.lines().map(String::from).collect());
    }
    match c.get("vocabulary")? {
        Argument::None | Argument::Text(_) => {
            Err(error!("the vocabulary is not in the file").help(EXPORT_HELP))
        }
        listed => tokens(&listed),
    }
}

fn tokens(listed: &Argument) -> Result<Vec<String>> {
    let text = |item: &Argument| match item {
        Argument::Text(text) => Some(vec![text.clone()]),
        other => Some(other.integers()?.iter().map(i64::to_string).collect()),
    };
    let tokens: Option<Vec<_>> = listed.items().iter().map(text).collect();
    Ok(tokens.ok_or_else(|| error!("tokens must be strings or whole numbers"))?.concat())
}

fn token_table(c: &mut Call, tokens: &[String]) -> Result<Value> {
    if c.layer.class == "StringLookup" {
        let texts: Vec<Text> = tokens.iter().map(|token| Text::new(token.as_bytes())).collect();
        return Ok(c.literal(Tensor::new(&[texts.len()], &texts)));
    }
    let numbers = tokens.iter().map(|token| token.parse()).collect::<Result<Vec<i64>, _>>();
    let numbers = numbers.map_err(|_| error!("the vocabulary must hold whole numbers"))?;
    Ok(c.literal(Tensor::new(&[numbers.len()], &numbers)))
}

/// The indices are those of the mask token, of unknown tokens, and then of the vocabulary.
fn look_up(c: &mut Call) -> Result<Argument> {
    let (is_text, buckets) = (c.layer.class == "StringLookup", c.integer_or("num_oov_indices", 1)?);
    let hashes = is_text || c.text_or("oov_method", "floormod")? != "floormod";
    // With no bucket, Keras raises an error at an unknown token, which a LiteRT model cannot.
    ensure!(
        buckets == 1 || (2..1 << 20).contains(&buckets) && !hashes,
        "`num_oov_indices={buckets}` is not supported"
    );
    let encoding = c.text_or("encoding", "utf-8")?;
    ensure!(encoding == "utf-8", "the encoding `{encoding}` is not supported");
    let (mask, unknown) = (tokens(&c.get("mask_token")?)?, tokens(&c.get("oov_token")?)?);
    ensure!(
        unknown.len() == 1 && mask.len() <= 1,
        "`oov_token` and `mask_token` must be single tokens"
    );
    let mask_has_index = !mask.is_empty() && c.text_or("output_mode", "int")? == "int";
    let special =
        [&mask[..usize::from(mask_has_index)], &vec![unknown[0].clone(); buckets as usize]]
            .concat();
    let known = vocabulary(c)?;
    let known = known.strip_prefix(&special[..]).unwrap_or(&known);
    let (first_unknown, count) = (f64::from(mask_has_index), special.len() + known.len());

    if c.flag("invert")? {
        let (table, x) =
            (token_table(c, &[&special, known].concat())?, c.operand_as("inputs", DType::I64)?);
        let indices =
            c.build(x.not_below(0.0).and(x.below(count as f64)).select(x, first_unknown))?;
        return Ok(c.gather(table, indices, 0)?.into());
    }
    let queries = if is_text { c.input()? } else { c.operand_as("inputs", DType::I64)? };
    let keys = token_table(c, &[known, &mask].concat())?;
    let place = c.op(IndexOf { queries, keys })?;
    let bucket = if buckets == 1 {
        first_unknown.into()
    } else {
        queries.floor_mod(buckets as f64) + first_unknown
    };
    let mut indices = place.below(0.0).select(bucket, place + special.len() as f64);
    if !mask.is_empty() {
        indices = place.equals(known.len() as f64).select(first_unknown - 1.0, indices);
    }
    let depth = if c.flag("pad_to_max_tokens")? { c.size("max_tokens")? } else { count };
    let indices = c.build(indices)?;
    encode(c, indices, depth)
}
