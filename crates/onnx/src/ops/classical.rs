//! Features and labels, as in classical machine learning.

use super::constants::list;
use super::elementwise::apply;
use super::prelude::*;
use crate::tensors::strings;

pub const OPS: Table = &[
    ("ArrayFeatureExtractor", |n| {
        let [x, indices] = n.inputs()?;
        let (rows, indices) = (n.raise_rank(x, 2)?, n.reshape(indices, &[-1])?);
        let last = n.rank(rows) - 1;
        one(n.gather(rows, indices, last)?)
    }),
    ("Binarizer", |n| {
        let (x, threshold) = (n.input(0)?, n.float_or("threshold", 0.0));
        n.give_formula(x.cast(DType::F32).above(threshold).cast(n.dtype(x)))
    }),
    ("Scaler", |n| {
        let [offset, scale] =
            ["offset", "scale"].map(|name| list(n, [name, "", ""]).ok_or_else(|| missing(name)));
        let (offset, scale) = (offset?, scale?);
        apply(n, |x| (x.cast(DType::F32) - offset) * scale)
    }),
    ("LabelEncoder", encode_labels),
];
pub const STANDARD_OPS: Table = &[("TfIdfVectorizer", count_grams)];

/// Bounds the comparisons that are spelled out for one node.
const MOST_GRAM_TAPS: usize = 4096;

fn encode_labels(n: &mut Node) -> Result<Items> {
    let [keys, values] = ["keys", "values"].map(|side| {
        let [floats, ints, texts, tensor] =
            ["floats", "int64s", "strings", "tensor"].map(|kind| format!("{side}_{kind}"));
        match n.tensor(&tensor)? {
            Some(item) => item.tensor(n),
            None => list(n, [&floats, &ints, &texts]).ok_or_else(|| missing(&ints)),
        }
    });
    let (x, keys, values) = (n.input(0)?, keys?, values?);
    ensure!(n.rank(keys) == 1 && n.shape(keys) == n.shape(values), "it needs a value for each key");
    let default = match (n.tensor("default_tensor")?, n.dtype(values)) {
        (Some(item), _) => item.tensor(n)?,
        (None, DType::Str) => {
            let text = n.bytes("default_string").cloned().unwrap_or("_Unused".into());
            n.literal(strings(&[], &[text]))
        }
        (None, dtype) => {
            let number = match dtype.is_float() {
                true => Tensor::from_f64s(dtype, &[], &[n.float_or("default_float", -0.0)]),
                false => Tensor::from_i64s(dtype, &[], &[n.int("default_int64").unwrap_or(-1)]),
            };
            n.literal(number)
        }
    };
    // The last of equal keys counts, and place 0 is the default's. A key that is NaN matches NaN.
    let (queries, places, last) = (n.append_axes(x, 1)?, n.indices_along(keys, 0)?, n.rank(x));
    let mut matches = queries.equals(keys);
    if n.dtype(x).is_float() {
        matches = matches.or(queries.differs(queries).and(keys.differs(keys)));
    }
    let found = n.build(matches.select(places + 1.0, 0.0))?;
    let (found, default) =
        (n.reduce(ReduceKind::Max, found, &[last], false)?, n.reshape(default, &[1])?);
    let table = n.concat(vec![default, values], 0)?;
    one(n.gather(table, found, 0)?)
}

/// How often each row of `x` has each of `grams`, with the tokens `step` apart.
fn occurrences(b: &mut Builder, x: Value, grams: Value, step: i64) -> Result<Value> {
    let length = b.fixed_size(grams, 1)? as i64;
    let mut matches = Vec::new();
    for token in 0..length {
        let end = if token == length - 1 { i64::MAX } else { (token + 1 - length) * step };
        let (seen, wanted) =
            (b.slice_axis(x, 1, [token * step, end, 1])?, b.index_axis(grams, 1, token)?);
        matches.push(b.build(seen.equals(wanted))?);
    }
    let whole = b.combine_all(BinaryKind::And, &matches)?;
    let ones = b.build(whole.cast(DType::F32))?;
    b.reduce(ReduceKind::Sum, ones, &[1], false)
}

fn count_grams(n: &mut Node) -> Result<Items> {
    let (input, mode) = (n.ranked(0, 1..=2)?, n.choice("mode", "TF IDF TFIDF")?);
    let pool =
        list(n, ["", "pool_int64s", "pool_strings"]).ok_or_else(|| missing("pool_int64s"))?;
    let [starts, places] =
        ["ngram_counts", "ngram_indexes"].map(|name| n.ints(name).ok_or_else(|| missing(name)));
    let (starts, places, dtype) = (starts?, places?, n.dtype(pool));
    let lengths = n.count("min_gram_length", None)?..=n.count("max_gram_length", None)?;
    let steps =
        count("the number of skips", n.int("max_skip_count").unwrap_or(0).saturating_add(1))?;
    ensure!(
        steps.saturating_mul(starts.len().pow(2)) <= MOST_GRAM_TAPS,
        "its n-grams are too long"
    );
    let tokens = n.build(input.cast(dtype))?;
    let rows = n.raise_rank(tokens, 2)?;
    let (x, mut counts, mut ids, mut first) = (n.append_axes(rows, 1)?, Vec::new(), Vec::new(), 0);
    for (length, &start) in (1..).zip(starts) {
        let own =
            n.slice_axis(pool, 0, [start, starts.get(length).copied().unwrap_or(i64::MAX), 1])?;
        let grams = n.reshape(own, &[-1, length as i64])?;
        let own_places = places
            .get(first..first + n.fixed_size(grams, 0)?)
            .ok_or_else(|| error!("it has too few `ngram_indexes`"))?;
        first += own_places.len();
        let counted = lengths.contains(&length) && !own_places.is_empty();
        for step in (1..=if length == 1 { 1 } else { steps }).filter(|_| counted) {
            counts.push(occurrences(n, x, grams, step as i64)?);
            ids.extend(own_places);
        }
    }
    let width =
        count("the output's size", places.iter().max().map_or(0, |last| last.saturating_add(1)))?;
    let (counts, ids, count) = (n.concat(counts, 1)?, n.vector(&ids), n.index(width as i64));
    let by_gram = n.swap_last_axes(counts)?;
    let totals = n.op(Segment { kind: SegmentKind::Sum, input: by_gram, ids, count })?;
    let totals = n.swap_last_axes(totals)?;
    let totals = if rows == tokens { totals } else { n.squeeze(totals, &[0])? };
    let counted = if mode == "IDF" { totals.at_most(1.0) } else { totals.into() };
    let Some(weights) = n.floats("weights").filter(|all| mode != "TF" && !all.is_empty()) else {
        return n.give_formula(counted);
    };
    let mut by_place = vec![0.0; width];
    for (&place, &weight) in places.iter().zip(weights).filter(|(place, _)| **place >= 0) {
        by_place[place as usize] = weight;
    }
    let weights = n.literal(Constant::new(&[width], &by_place));
    n.give_formula(counted * weights)
}
