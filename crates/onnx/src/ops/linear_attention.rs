//! Attention whose memory has a fixed size.

use litesmith_ir::compose::{Step, counted_loop};

use super::attention::split_heads;
use super::prelude::*;

pub const OPS: Table = &[("LinearAttention", linear_attention)];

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
        let repeated =
            n.vector(&Vec::from_iter((0..heads).map(|head| (head * own / heads) as i64)));
        n.gather(apart, repeated, 2)
    });
    let (query, key, value) = (query?, key?, value?);
    let (key_size, query_heads) = (n.fixed_size(key, 3)?, query_heads.max(heads));
    let scale =
        n.float("scale").filter(|&scale| scale != 0.0).unwrap_or((key_size as f64).sqrt().recip());
    // At each time, every operand is a batch of matrices for each head.
    let query = n.build(query * scale)?;
    let mut steady = vec![
        n.split_axis(query, 2, query_heads / heads)?,
        n.expand_dims(key, 3)?,
        n.expand_dims(value, 3)?,
    ];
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
    let (&[batch, length, state_heads, value_size], zero) =
        (&n.sizes_of(value)?[..], n.scalar(DType::F32, 0.0))
    else {
        unreachable!()
    };
    let [state, read] = [key_size, query_heads / heads].map(|rows| {
        let rows = n.index(rows as i64);
        let shape = n.join_sizes(&[batch, state_heads, rows, value_size])?;
        n.op(BroadcastTo { input: zero, shape })
    });
    let state = n.optional(3)?.map_or(state, Ok)?;
    let blanks = &[read?, state][..1 + usize::from(n.wants(2))];
    let (last, stacked) =
        counted_loop(n, length, &[state], &steady, blanks, |n, time, carried, steady| {
            let now =
                steady.iter().map(|&all| n.gather(all, time, 1)).collect::<Result<Vec<_>>>()?;
            let (state, mut written) =
                (if decays { n.build(carried[0] * now[3])? } else { carried[0] }, now[2]);
            if corrects {
                let held = n.matmul(now[1], state)?;
                written = n.build((written - held) * now[now.len() - 1])?;
            }
            let column = n.swap_last_axes(now[1])?;
            let state = n.build(state + column * written)?;
            let rows = [n.matmul(now[0], state)?, state][..blanks.len()].to_vec();
            Ok(Step { carried: vec![state], rows, place: time })
        })?;
    let by_batch =
        stacked.into_iter().map(|rows| n.move_axis(rows, 0, 1)).collect::<Result<Vec<_>>>()?;
    many(
        [n.merge_axes(by_batch[0], &[1, 1, 3])?, last[0]]
            .into_iter()
            .chain(by_batch.get(1).copied()),
    )
}
