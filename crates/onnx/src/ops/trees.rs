//! Ensembles of decision trees. Every node decides at once, and then the trees are walked by gathers.

use std::collections::BTreeSet;

use super::prelude::*;

pub const OPS: Table = &[("TreeEnsemble", ensemble)];

/// Also ends the walk of a tree that has a cycle.
const MOST_DEPTH: usize = 512;

/// Leaves are nodes too, which lead to themselves.
#[derive(Clone, Copy)]
struct Decision {
    feature: i64,
    split: f64,
    /// Where to go if the feature is less than the split, equal, greater, or NaN.
    next: [i64; 4],
}

fn numbers(n: &mut Node, name: &str) -> Result<Option<Vec<f64>>> {
    let value = n.tensor(name)?.map(|item| item.tensor(n)).transpose()?;
    let constant = value.and_then(|value| n.constant(value)).filter(|all| all.dtype().is_numeric());
    Ok(constant.map(|all| all.to_tensor().to_f64s()))
}

/// The leaves come first, then the inner nodes, then the further tests of those that test for a set.
fn decisions(n: &mut Node, leaves: usize) -> Result<Vec<Decision>> {
    let [splits, modes] =
        ["nodes_splits", "nodes_modes"].map(|name| numbers(n, name)?.ok_or_else(|| missing(name)));
    let (splits, modes, members) =
        (splits?, modes?, numbers(n, "membership_values")?.unwrap_or_default());
    let column = |name: &str| {
        let column = n.ints(name).filter(|column| [column.len(), modes.len()] == [splits.len(); 2]);
        column.ok_or_else(|| error!("`{name}` needs a number for each node"))
    };
    let branch = |side: &str, node: usize| {
        let (id, is_leaf) = (
            column(&format!("nodes_{side}nodeids"))?[node],
            column(&format!("nodes_{side}leafs"))?[node] != 0,
        );
        ensure!(
            (0..if is_leaf { leaves } else { splits.len() } as i64).contains(&id),
            "there is no node {id}"
        );
        Ok::<_, litesmith_ir::Diagnostic>(if is_leaf { id } else { id + leaves as i64 })
    };
    let mut all = Vec::from_iter((0..leaves as i64).map(|leaf| Decision {
        feature: 0,
        split: 0.0,
        next: [leaf; 4],
    }));
    let (mut sets, mut further) = (members.split(|member| member.is_nan()), Vec::new());
    for (node, &feature) in column("nodes_featureids")?.iter().enumerate() {
        let (yes, no) = (branch("true", node)?, branch("false", node)?);
        let tracks_true = n
            .ints("nodes_missing_value_tracks_true")
            .and_then(|all| all.get(node))
            .is_some_and(|&flag| flag != 0);
        let decision = |split: f64, [less, equal, greater]: [i64; 3]| Decision {
            feature,
            split,
            next: [less, equal, greater, if tracks_true { yes } else { no }],
        };
        let outcomes = [
            [yes, yes, no],
            [yes, no, no],
            [no, yes, yes],
            [no, no, yes],
            [no, yes, no],
            [yes, no, yes],
        ];
        all.push(match outcomes.get(modes[node] as usize) {
            Some(&next) => decision(splits[node], next),
            None => {
                let set = sets
                    .next()
                    .filter(|_| modes[node] == 6.0)
                    .ok_or_else(|| error!("node {node} has no test"))?;
                set.iter().fold(decision(0.0, [no; 3]), |otherwise, &member| {
                    further.push(otherwise);
                    let place = (leaves + splits.len() + further.len() - 1) as i64;
                    decision(member, [place, yes, place])
                })
            }
        });
    }
    Ok([all, further].concat())
}

/// The leaf that each row of `x` reaches from each root.
fn walk(
    b: &mut Builder,
    x: Value,
    nodes: &[Decision],
    roots: &[i64],
    leaves: i64,
) -> Result<Value> {
    let features = b.vector(&Vec::from_iter(nodes.iter().map(|node| node.feature)));
    let splits = Vec::from_iter(nodes.iter().map(|node| node.split));
    let splits = b.literal(Tensor::from_f64s(b.dtype(x), &[nodes.len()], &splits));
    let [less, equal, greater, unordered] =
        [0, 1, 2, 3].map(|way| b.vector(&Vec::from_iter(nodes.iter().map(|node| node.next[way]))));
    let seen = b.gather(x, features, 1)?;
    let not_less = seen.equals(splits).select(equal, seen.above(splits).select(greater, unordered));
    let (input, first) = (b.build(seen.below(splits).select(less, not_less))?, b.vector(roots));
    let (mut reached, mut open) =
        (b.gather(input, first, 1)?, BTreeSet::from_iter(roots.iter().copied()));
    for _ in 0..MOST_DEPTH {
        open = open
            .iter()
            .flat_map(|&node| nodes[node as usize].next)
            .filter(|&node| node >= leaves)
            .collect();
        if open.is_empty() {
            return Ok(reached);
        }
        reached = b.op(Gather { input, indices: reached, axis: 1, batch_axes: 1 })?;
    }
    bail!("a tree is over {MOST_DEPTH} tests deep, or has a cycle")
}

fn ensemble(n: &mut Node) -> Result<Items> {
    let (x, targets) = (n.ranked(0, 2..=2)?, n.count("n_targets", None)?);
    let weights = numbers(n, "leaf_weights")?.ok_or_else(|| missing("leaf_weights"))?;
    let owners = n
        .ints("leaf_targetids")
        .filter(|all| all.len() == weights.len())
        .ok_or_else(|| missing("leaf_targetids"))?;
    let (nodes, leaves) = (decisions(n, weights.len())?, weights.len() as i64);
    let roots = Vec::from_iter(
        n.ints("tree_roots").unwrap_or(&[]).iter().map(|root| root.saturating_add(leaves)),
    );
    ensure!(
        roots.iter().all(|root| (leaves..nodes.len() as i64).contains(root)),
        "a root is not a node"
    );
    let (kind, neutral) = match n.int("aggregate_function").unwrap_or(1) {
        0 => (ReduceKind::Mean, 0.0),
        1 => (ReduceKind::Sum, 0.0),
        2 => (ReduceKind::Min, f32::MAX.into()),
        3 => (ReduceKind::Max, f32::MIN.into()),
        other => bail!("`aggregate_function` cannot be {other}"),
    };
    let table = n.table([weights.len(), targets], |leaf, target| {
        if owners[leaf] == target as i64 { weights[leaf] } else { neutral }
    })?;
    let reached = walk(n, x, &nodes, &roots, leaves)?;
    let votes = n.gather(table, reached, 0)?;
    let total = n.reduce(kind, votes, &[1], false)?;
    let input = n.build(total.equals(neutral).select(0.0, total))?;
    match n.int("post_transform").unwrap_or(0) {
        0 => one(input),
        1 => n.give(Normalize { kind: NormalizeKind::Softmax, input }),
        2 => n.give_formula(input.logistic()),
        other => bail!("`post_transform` {other} is not supported"),
    }
}
