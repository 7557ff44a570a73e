//! With several devices, rewriting an op for the preferred one has to be worth it.
//!
//! The ops that it refuses form connected islands. Each island is fitted on trial, by itself. It is
//! rewritten in the graph if all of the result runs on the device, and in less time than the island
//! takes elsewhere with the transfers on its shores.

use std::collections::{BTreeMap, HashMap, HashSet};

use litesmith_ir::{Builder, Graph, Node, Op, Result, Type, Value};

use crate::device::Device;
use crate::fit;
use crate::placement::first_taker;

/// Moves islands to the first of `devices`.
pub(crate) fn attract(
    graph: &mut Graph,
    devices: &[Device],
    spared: &dyn Fn(&Op) -> bool,
) -> Result<()> {
    let device = &devices[0];
    let mut staying = HashSet::new();
    let is_refused = |node| !spared(graph.op_of(node)) && device.obstacle(graph, node).is_some();
    // What the device would compute wrongly is rewritten whatever that costs.
    let is_optional = |node| is_refused(node) && !device.is_misled_by(graph, node);
    for island in islands(graph, is_optional) {
        let (mut alternative, shore) = outline(graph, &island)?;
        let trial = fit::bounded(fit::rules(devices, device, |_, _| true), &alternative, spared);
        let is_fitted = trial.run(&mut alternative, &mut |_| ()).is_ok();
        let cost_there = |node| {
            device
                .obstacle(&alternative, node)
                .is_none()
                .then(|| device.costs.of_node(&alternative, node))
        };
        let there: Option<f64> = alternative.schedule().into_iter().map(cost_there).sum();
        let cost_here = |&node: &Node| {
            first_taker(devices, graph, node).map(|taker| devices[taker].costs.of_node(graph, node))
        };
        let transfers: f64 =
            shore.iter().map(|&value| device.costs.of_transfer(graph, value)).sum();
        let here = island.iter().map(cost_here).sum::<Option<f64>>().unwrap_or(f64::INFINITY);
        if !is_fitted
            || there.is_none_or(|there| there > here + transfers + 2.0 * device.costs.handover)
        {
            staying.extend(island);
        }
    }
    let fitting = fit::rules(devices, device, |_, node| !staying.contains(&node));
    let mut pass = fit::bounded(fitting, graph, spared);
    // The nodes of loops and branches have numbers of their own.
    pass.enters_regions = false;
    pass.run(graph, &mut |_| ())
}

/// The connected sets of the nodes that are `refused`, each in an order in which it can run.
fn islands(graph: &Graph, refused: impl Fn(Node) -> bool) -> Vec<Vec<Node>> {
    let nodes = Vec::from_iter(graph.schedule().into_iter().filter(|&node| refused(node)));
    let mut unvisited: HashSet<Node> = nodes.iter().copied().collect();
    let mut island_of = HashMap::new();
    for (number, &first) in nodes.iter().enumerate() {
        let mut stack = vec![first];
        while let Some(node) = stack.pop() {
            if unvisited.remove(&node) {
                island_of.insert(node, number);
                stack
                    .extend(graph.op_of(node).operands().iter().filter_map(|&x| graph.producer(x)));
                stack.extend(graph.results(node).iter().flat_map(|&result| graph.users(result)));
            }
        }
    }
    let mut islands: BTreeMap<usize, Vec<Node>> = BTreeMap::new();
    nodes.into_iter().for_each(|node| islands.entry(island_of[&node]).or_default().push(node));
    islands.into_values().collect()
}

/// An island as a graph of its own, and the values that enter and leave it.
fn outline(graph: &Graph, island: &[Node]) -> Result<(Graph, Vec<Value>)> {
    let members: HashSet<&Node> = island.iter().collect();
    let (mut builder, mut copies) = (Builder::default(), HashMap::new());
    let (mut shore, mut outputs) = (Vec::new(), Vec::new());
    for &node in island {
        let (mut operands, results) = (graph.op_of(node).operands(), graph.results(node));
        for operand in &mut operands {
            if !copies.contains_key(operand) {
                let ty = graph.type_of(*operand);
                let copy = match graph.constant(*operand) {
                    Some(constant) => {
                        builder.quantized_literal(constant.clone(), ty.quantization.clone())
                    }
                    None => {
                        shore.push(*operand);
                        builder.input(ty.clone())?
                    }
                };
                copies.insert(*operand, copy);
            }
            *operand = copies[operand];
        }
        let types: Vec<Type> =
            results.iter().map(|&result| graph.type_of(result).clone()).collect();
        let copied = builder.op_as(graph.op_of(node).with_leading_operands(&operands), &types)?;
        for (&result, copy) in results.iter().zip(copied) {
            copies.insert(result, copy);
            if graph.users(result).filter(|user| members.contains(user)).count()
                < graph.use_count(result)
            {
                shore.push(result);
                outputs.push(copy);
            }
        }
    }
    Ok((builder.finish(&outputs), shore))
}
