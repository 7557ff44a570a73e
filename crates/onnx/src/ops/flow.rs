//! Branches and loops. What their bodies take from around them becomes arguments.

use litesmith_ir::compose::{Step, branch, counted_loop, while_loop};

use super::prelude::*;
use crate::body::{Body, names};
use crate::proto::Graph;

pub const OPS: Table = &[("If", conditional), ("Loop", repeat), ("Scan", scan)];

/// A loop that builds a sequence is unrolled, since only then is the sequence's length known.
const MOST_UNROLLED_TRIPS: i64 = 10_000;

type Captured<'a> = Vec<(&'a str, Item)>;

pub fn run_graph<'a>(
    n: &mut Node<'_, 'a>,
    graph: &'a Graph,
    captured: &[(&'a str, Item)],
    arguments: &[Item],
) -> Result<Items> {
    let (body, inputs) = (Body::of_graph(graph)?, names(&graph.inputs));
    let has_defaults =
        inputs.iter().skip(arguments.len()).all(|name| body.sources.contains_key(name));
    ensure!(
        inputs.len() >= arguments.len() && has_defaults,
        "its body takes {} inputs, not {}",
        inputs.len(),
        arguments.len()
    );
    let visible = captured.iter().filter(|(name, _)| !body.sources.contains_key(name)).cloned();
    let bound = visible.chain(inputs.into_iter().zip(arguments.iter().cloned())).collect();
    n.importer.run(&body, n.scope, bound, &names(&graph.outputs))
}

/// Walks the bodies of a node that cannot be converted, for the obstacles in them.
pub fn look_for_obstacles(n: &mut Node) -> Result<()> {
    let failed: Captured = n.captured.iter().map(|(name, _)| (*name, Item::Failed)).collect();
    for graph in n.def.attributes.iter().filter_map(|attribute| attribute.graph.as_deref()) {
        run_graph(n, graph, &failed, &vec![Item::Failed; graph.inputs.len()])?;
    }
    Ok(())
}

/// The values in what the node captures.
fn captured_values(n: &Node) -> Vec<Value> {
    let mut values = Vec::new();
    for (_, item) in &n.captured {
        item.with_values(|value| {
            values.push(value);
            value
        });
    }
    values
}

/// Runs a body on tensors, where `seen` stands for the [`captured_values`].
fn run_inside<'a>(
    n: &mut Node<'_, 'a>,
    graph: &'a Graph,
    seen: &[Value],
    arguments: &[Value],
) -> Result<Vec<Value>> {
    let mut seen = seen.iter().copied();
    let inner = |(name, item): &(&'a str, Item)| {
        (*name, item.with_values(|outer| seen.next().unwrap_or(outer)))
    };
    let captured: Captured = n.captured.iter().map(inner).collect();
    let results = run_graph(n, graph, &captured, &many(arguments.iter().copied())?)?;
    results.iter().map(|item| item.tensor(n)).collect()
}

fn body<'a>(n: &Node<'_, 'a>, name: &str, outputs: usize) -> Result<&'a Graph> {
    let graph = n.graph(name).ok_or_else(|| missing(name))?;
    ensure!(graph.outputs.len() >= outputs, "its `{name}` has too few outputs");
    Ok(graph)
}

fn conditional(n: &mut Node) -> Result<Items> {
    let (condition, outputs) = (n.scalar_at(0)?, n.def.outputs.len());
    let branches = [body(n, "else_branch", outputs)?, body(n, "then_branch", outputs)?];
    if let Some(outcome) = n.splat(condition) {
        let captured = n.captured.clone();
        return run_graph(n, branches[usize::from(outcome != 0.0)], &captured, &[]);
    }
    let (arguments, reported) = (captured_values(n), n.importer.obstacles.len());
    let results = branch(n, condition, &arguments, |n, outcome, seen| {
        Ok(run_inside(n, branches[usize::from(outcome)], seen, &[])?.into())
    });
    if n.importer.obstacles.len() > reported {
        look_for_obstacles(n)?;
    }
    many(results?)
}

/// The body gets the iteration's number, the condition and the carried values. It gives the next
/// condition, the next carried values, and a row for each of the outputs that are stacked.
fn repeat<'a>(n: &mut Node<'_, 'a>) -> Result<Items> {
    let carried_count = n.inputs.len().saturating_sub(2);
    let graph = body(n, "body", 1 + carried_count)?;
    let trips =
        n.has(0).then(|| n.sizes_at(0)).transpose()?.and_then(|sizes| sizes.first().copied());
    let (goes_on, heeds_condition) = (n.scalar_or(1, DType::Bool, 1.0)?, n.has(1));
    ensure!(trips.is_some() || heeds_condition, "it never ends");
    if n.inputs.iter().any(|item| matches!(item, Item::Sequence(_))) {
        return unrolled(n, graph, trips, goes_on);
    }
    let (initial, captured, zero) = (n.inputs_from(2)?, captured_values(n), n.index(0));
    let iteration = |n: &mut Node<'_, 'a>, counter: Value, carried: &[Value], seen: &[Value]| {
        let arguments = counter_and_condition(n, graph, counter)?;
        run_inside(n, graph, seen, &[&arguments[..], carried].concat())
    };
    // The first iteration tells the shapes of the rows. Where those are fixed, it is never run.
    let mut blanks = Vec::new();
    if graph.outputs.len() > 1 + carried_count {
        blanks = iteration(n, zero, &initial, &captured)?.split_off(1 + carried_count);
    }
    // Stacks grow from a row of zeros, since few kernels take empty tensors.
    let mut carried = [&[zero, goes_on], &initial[..]].concat();
    for &blank in &blanks {
        let zeros = n.filled_like(blank, 0.0)?;
        carried.push(n.expand_dims(zeros, 0)?);
    }
    let (steady, mut may_stop) = ([&[trips.unwrap_or(zero)], &captured[..]].concat(), false);
    let last = while_loop(
        n,
        &carried,
        &steady,
        |n, carried, steady| {
            n.build(
                trips.map_or(carried[1].into(), |_| carried[1].and(carried[0].below(steady[0]))),
            )
        },
        |n, carried, steady| {
            let (state, stacks) = carried[2..].split_at(carried_count);
            let mut next = iteration(n, carried[0], state, &steady[1..])?;
            next[0] = n.reshape(next[0], &[])?;
            may_stop = heeds_condition && n.splat(next[0]) != Some(1.0);
            for (row, &stack) in next[1 + carried_count..].iter_mut().zip(stacks) {
                let added = n.expand_dims(*row, 0)?;
                *row = n.concat(vec![stack, added], 0)?;
            }
            Ok([n.build(carried[0] + 1.0)?].into_iter().chain(next).collect())
        },
    )?;
    let Some(trips) = trips.filter(|_| !may_stop) else {
        let (state, stacks) = last[2..].split_at(carried_count);
        let stacks = stacks.iter().map(|&stack| n.slice_axis(stack, 0, [1, i64::MAX, 1]));
        return many([state, &stacks.collect::<Result<Vec<_>>>()?].concat());
    };
    // With the number of rows known beforehand, shapes stay fixed and the loop can be unrolled.
    let trips = n.build(trips.at_least(0.0) * goes_on.cast(DType::I32))?;
    let (state, stacks) =
        counted_loop(n, trips, &initial, &captured, &blanks, |n, counter, state, seen| {
            let mut carried = iteration(n, counter, state, seen)?.split_off(1);
            Ok(Step { rows: carried.split_off(carried_count), carried, place: counter })
        })?;
    many(state.into_iter().chain(stacks))
}

/// A body's first two arguments, which some declare as vectors of one element.
fn counter_and_condition(b: &mut Builder, graph: &Graph, counter: Value) -> Result<[Value; 2]> {
    let rank = |index: usize| Some(graph.inputs.get(index)?.tensor_type()?.dims()?.len().min(1));
    let (counter, holds) = (b.build(counter.cast(DType::I64))?, b.scalar(DType::Bool, 1.0));
    Ok([b.raise_rank(counter, rank(0).unwrap_or(0))?, b.raise_rank(holds, rank(1).unwrap_or(0))?])
}

fn unrolled<'a>(
    n: &mut Node<'_, 'a>,
    graph: &'a Graph,
    trips: Option<Value>,
    mut goes_on: Value,
) -> Result<Items> {
    let unknown = || not_constant("with a sequence among its values, the number of iterations");
    let trips = trips.map_or(Some(i64::MAX), |trips| n.dim(trips).fixed()).ok_or_else(unknown)?;
    let (mut state, captured) = (Items::from(&n.inputs[2..]), n.captured.clone());
    let mut stacks = vec![Vec::new(); graph.outputs.len() - 1 - state.len()];
    for trip in 0..trips {
        if n.has(1) && n.splat(goes_on).ok_or_else(unknown)? == 0.0 {
            break;
        }
        ensure!(
            trip < MOST_UNROLLED_TRIPS,
            "it builds a sequence in over {MOST_UNROLLED_TRIPS} iterations"
        );
        let counter = n.index(trip);
        let arguments = [many(counter_and_condition(n, graph, counter)?)?, state.clone()].concat();
        let results = run_graph(n, graph, &captured, &arguments)?;
        let (next, rows) = results[1..].split_at(state.len());
        (goes_on, state) = (results[0].tensor(n)?, next.into());
        for (stack, row) in stacks.iter_mut().zip(rows) {
            stack.push(row.tensor(n)?);
        }
    }
    for rows in stacks {
        state.push(Item::Tensor(n.stack(&rows, 0)?));
    }
    Ok(state)
}

/// The body gets the state and a slice of each scanned input, and gives the next state and rows.
fn scan(n: &mut Node) -> Result<Items> {
    if n.version >= 9 {
        let (inputs, captured) = (n.inputs_from(0)?, captured_values(n));
        return many(scan_one(n, &inputs, &captured)?);
    }
    // In operator set 8, everything has a batch axis in front.
    ensure!(!n.has(0), "`sequence_lens` is not supported; convert the model to operator set 9");
    let (first, inputs, captured) = (n.input(1)?, n.inputs_from(1)?, captured_values(n));
    let one_of_batch = |n: &mut Node, index: Value, steady: &[Value]| {
        let (inputs, seen) = steady.split_at(inputs.len());
        let own = inputs.iter().map(|&all| n.gather(all, index, 0)).collect::<Result<Vec<_>>>()?;
        scan_one(n, &own, seen)
    };
    let (batch, zero, steady) =
        (n.size_of(first, 0)?, n.index(0), [&inputs[..], &captured].concat());
    let blanks = one_of_batch(n, zero, &steady)?;
    let (_, stacks) = counted_loop(n, batch, &[], &steady, &blanks, |n, place, _, steady| {
        Ok(Step { carried: Vec::new(), rows: one_of_batch(n, place, steady)?, place })
    })?;
    many(stacks)
}

fn scan_one<'a>(n: &mut Node<'_, 'a>, inputs: &[Value], captured: &[Value]) -> Result<Vec<Value>> {
    let scanned_count = n.count("num_scan_inputs", None)?;
    let state_count =
        inputs.len().checked_sub(scanned_count).ok_or_else(|| error!("it has too few inputs"))?;
    let (graph, (initial, scanned)) = (body(n, "body", state_count)?, inputs.split_at(state_count));
    let setting = |n: &Node, name: &str, index: usize| {
        n.ints(name).and_then(|all| all.get(index).copied()).unwrap_or(0)
    };
    let mut steady = Vec::new();
    for (index, &x) in scanned.iter().enumerate() {
        let axis = n.type_of(x).axis(setting(n, "scan_input_axes", index))?;
        let backwards =
            ["scan_input_directions", "directions"].iter().any(|name| setting(n, name, index) != 0);
        let rows = n.move_axis(x, axis, 0)?;
        steady.push(if backwards { n.reverse(rows, &[0])? } else { rows });
    }
    steady.extend(captured);
    let step = |n: &mut Node<'_, 'a>, place: Value, state: &[Value], steady: &[Value]| {
        let (scanned, seen) = steady.split_at(scanned_count);
        let slices =
            scanned.iter().map(|&rows| n.gather(rows, place, 0)).collect::<Result<Vec<_>>>()?;
        let mut carried = run_inside(n, graph, seen, &[state, &slices].concat())?;
        Ok(Step { rows: carried.split_off(state_count), carried, place })
    };
    let (length, zero) = (n.size_of(steady[0], 0)?, n.index(0));
    let blanks = if graph.outputs.len() > state_count {
        step(n, zero, initial, &steady)?.rows
    } else {
        Vec::new()
    };
    let (state, stacks) = counted_loop(n, length, initial, &steady, &blanks, step)?;
    let mut results = state.to_vec();
    for (index, rows) in stacks.into_iter().enumerate() {
        let axis = n.type_of(rows).axis(setting(n, "scan_output_axes", index))?;
        let rows = if setting(n, "scan_output_directions", index) != 0 {
            n.reverse(rows, &[0])?
        } else {
            rows
        };
        results.push(n.move_axis(rows, 0, axis)?);
    }
    Ok(results)
}
