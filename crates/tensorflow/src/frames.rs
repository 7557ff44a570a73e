//! TensorFlow 1 spells loops and conditionals as cycles and dead branches in one flat graph. This
//! gives each a `While` or an `If` node, whose functions are parts of that same graph.

use std::collections::BTreeMap;

use litesmith_ir::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::body::{Body, Edges, Part, Port};
use crate::proto::{NodeDef, damaged};

pub fn restructure(body: &mut Body) -> Result<()> {
    if body.nodes.iter().any(|node| kind(node) == "Merge") {
        let loop_switches = restructure_loops(body)?;
        restructure_conditionals(body, &loop_switches)?;
    }
    Ok(())
}

/// The forms for references to variables behave the same.
fn kind(node: &NodeDef) -> &str {
    node.op.strip_prefix("Ref").unwrap_or(&node.op)
}

impl Body {
    /// The node that gives input `place` of `node`, if it is of this kind.
    fn feeder(&self, node: usize, place: usize, wanted: &str) -> Option<usize> {
        self.edges[node]
            .data
            .get(place)?
            .node()
            .filter(|&feeder| kind(&self.nodes[feeder]) == wanted)
    }

    fn of_kind(&self, wanted: &str) -> Vec<usize> {
        (0..self.nodes.len())
            .filter(|&node| kind(&self.nodes[node]) == wanted && !self.edges[node].data.is_empty())
            .collect()
    }

    /// Adds a node that runs `parts`, and makes each of `exits` hand on one of its outputs.
    fn add_structure(
        &mut self,
        op: &str,
        name: &str,
        edges: Edges,
        parts: [Part; 2],
        exits: &[(usize, usize)],
    ) {
        let structure = self.nodes.len();
        self.nodes.push(NodeDef { name: name.into(), op: op.into(), ..NodeDef::default() });
        self.edges.push(edges);
        self.parts.insert(structure, parts);
        for &(exit, output) in exits {
            self.nodes[exit].op = "Identity".into();
            self.edges[exit] =
                Edges { data: [Port::Output(structure, output)][..].into(), control: Vec::new() };
        }
    }
}

/// One carried value: Enter -> Merge -> Switch -> (the body -> NextIteration -> Merge, or Exit).
struct Carried {
    enter: usize,
    merge: usize,
    next: Port,
    switch: Option<usize>,
    exits: Vec<usize>,
}

#[derive(Default)]
struct Frame {
    carried: Vec<Carried>,
    /// The `Enter` nodes of values that stay the same.
    steady: Vec<usize>,
}

/// Returns the `Switch` nodes that belong to loops.
fn restructure_loops(body: &mut Body) -> Result<FxHashSet<usize>> {
    let frame_of = |enter: usize| {
        Ok::<_, litesmith_ir::Diagnostic>(
            body.nodes[enter].attribute("frame_name").map_err(damaged)?.unwrap_or_default().string,
        )
    };
    let is_loop_switch = |&switch: &usize| body.feeder(switch, 1, "LoopCond").is_some();
    let switches: FxHashSet<usize> =
        body.of_kind("Switch").into_iter().filter(is_loop_switch).collect();
    let by_merge: FxHashMap<usize, usize> = switches
        .iter()
        .filter_map(|&switch| Some((body.feeder(switch, 0, "Merge")?, switch)))
        .collect();
    let mut exits: FxHashMap<usize, Vec<usize>> = FxHashMap::default();
    for exit in body.of_kind("Exit") {
        body.feeder(exit, 0, "Switch")
            .into_iter()
            .for_each(|switch| exits.entry(switch).or_default().push(exit));
    }

    let mut frames: BTreeMap<_, Frame> = BTreeMap::new();
    for merge in body.of_kind("Merge") {
        let among = |wanted| {
            (0..2)
                .find_map(|place| body.feeder(merge, place, wanted))
                .filter(|&node| !body.edges[node].data.is_empty())
        };
        if let (Some(enter), Some(next)) = (among("Enter"), among("NextIteration")) {
            let (switch, next) = (by_merge.get(&merge).copied(), body.edges[next].data[0]);
            let exits = switch.and_then(|switch| exits.remove(&switch)).unwrap_or_default();
            frames.entry(frame_of(enter)?).or_default().carried.push(Carried {
                enter,
                merge,
                next,
                switch,
                exits,
            });
        }
    }
    for enter in body.of_kind("Enter") {
        if body.nodes[enter]
            .attribute("is_constant")
            .map_err(damaged)?
            .is_some_and(|attribute| attribute.flag)
        {
            frames.entry(frame_of(enter)?).or_default().steady.push(enter);
        }
    }
    for (name, frame) in frames {
        add_loop(body, &String::from_utf8_lossy(&name), &frame);
    }
    Ok(switches)
}

fn add_loop(body: &mut Body, name: &str, Frame { carried, steady }: &Frame) {
    let test = carried.iter().find_map(|each| {
        body.edges[body.feeder(each.switch?, 1, "LoopCond")?].data.first().copied()
    });
    let Some(test) = test else { return };
    let steady_ports = steady.iter().map(|&enter| Port::Output(enter, 0));
    let inside = |each: &Carried| {
        [Port::Output(each.merge, 0)]
            .into_iter()
            .chain(each.switch.map(|switch| Port::Output(switch, 1)))
            .collect()
    };
    let arguments: Vec<Vec<Port>> =
        carried.iter().map(inside).chain(steady_ports.clone().map(|port| vec![port])).collect();
    let results = carried.iter().map(|each| each.next).chain(steady_ports).collect();

    let mut edges = Edges::default();
    for &enter in carried.iter().map(|each| &each.enter).chain(steady) {
        edges.data.push(body.edges[enter].data[0]);
        edges.control.extend(&body.edges[enter].control);
    }
    // Without its back edge the graph can be ordered.
    carried
        .iter()
        .for_each(|each| body.edges[each.merge].data = [Port::Output(each.enter, 0)][..].into());
    let exits: Vec<_> = carried
        .iter()
        .enumerate()
        .flat_map(|(output, each)| each.exits.iter().map(move |&exit| (exit, output)))
        .collect();
    let parts = [
        Part { arguments: arguments.clone(), results: vec![test], ..Part::default() },
        Part { arguments, results, ..Part::default() },
    ];
    body.add_structure("While", name, edges, parts, &exits);
}

/// The innermost branch that a value lies in.
#[derive(Clone, Copy)]
struct Guard {
    switch: usize,
    /// The switch's output: 1 where the predicate holds.
    side: usize,
    depth: usize,
}

struct Guards<'a> {
    body: &'a Body,
    loop_switches: &'a FxHashSet<usize>,
    /// By node: where the node itself lies.
    of_nodes: Vec<Option<Guard>>,
}

impl Guards<'_> {
    fn is_switch(&self, node: usize) -> bool {
        kind(&self.body.nodes[node]) == "Switch"
            && self.body.edges[node].data.len() == 2
            && !self.loop_switches.contains(&node)
    }

    fn depth(&self, node: usize) -> usize {
        self.of_nodes[node].map_or(0, |guard| guard.depth)
    }

    fn of(&self, port: Port) -> Option<Guard> {
        let Port::Output(node, side) = port else { return None };
        if self.is_switch(node) {
            Some(Guard { switch: node, side, depth: self.depth(node) + 1 })
        } else {
            self.of_nodes[node]
        }
    }

    /// What a switch tests, before any `Identity`.
    fn predicate(&self, switch: usize) -> Port {
        self.body
            .through_identities(self.body.edges[switch].data[1])
            .last()
            .expect("there is a first port")
    }

    /// A merge's inputs where its predicate holds and where it does not, and a switch on that.
    fn sides(&self, merge: usize) -> Option<([Port; 2], usize)> {
        let [a, b] = self.body.edges[merge].data[..] else { return None };
        let (first, second) = (self.of(a)?, self.of(b)?);
        let paired = kind(&self.body.nodes[merge]) == "Merge"
            && first.side != second.side
            && self.predicate(first.switch) == self.predicate(second.switch);
        paired.then_some((if first.side == 1 { [a, b] } else { [b, a] }, first.switch))
    }

    /// The switches through which values enter the branches that end in `results`.
    fn entrances(&self, results: &[Port], switch: usize) -> Vec<usize> {
        let (mut stack, mut seen, mut found): (Vec<_>, _, _) = (
            results.iter().filter_map(|port| port.node()).collect(),
            FxHashSet::default(),
            Vec::new(),
        );
        while let Some(node) = stack.pop() {
            if !seen.insert(node) {
                continue;
            }
            if self.depth(node) > self.depth(switch) {
                let Edges { data, control } = &self.body.edges[node];
                stack.extend(
                    data.iter().filter_map(|port| port.node()).chain(control.iter().copied()),
                );
            } else if self.is_switch(node) && self.predicate(node) == self.predicate(switch) {
                found.push(node);
            }
        }
        found
    }
}

/// Each `Merge` node of a conditional, with its inputs where the predicate holds and where not.
type Merges = Vec<(usize, [Port; 2])>;

fn restructure_conditionals(body: &mut Body, loop_switches: &FxHashSet<usize>) -> Result<()> {
    let mut guards = Guards { body, loop_switches, of_nodes: vec![None; body.nodes.len()] };
    // The merges of one `tf.cond` have one predicate and one name scope.
    let mut conditionals: BTreeMap<_, (usize, Vec<_>)> = BTreeMap::new();
    for node in body.order(body.of_kind("Merge"), |_| false)? {
        let Edges { data, control } = &body.edges[node];
        let around = data
            .iter()
            .filter_map(|&port| guards.of(port))
            .chain(control.iter().filter_map(|&before| guards.of_nodes[before]));
        guards.of_nodes[node] = around.max_by_key(|guard| guard.depth);
        if let Some((sides, switch)) = guards.sides(node) {
            guards.of_nodes[node] = guards.of_nodes[switch];
            let scope = body.nodes[node].name.rsplit_once('/').unwrap_or_default().0.to_owned();
            conditionals
                .entry((scope, guards.predicate(switch)))
                .or_insert((switch, Vec::new()))
                .1
                .push((node, sides));
        }
    }
    let describe = |((name, _), (switch, merges)): ((String, Port), (usize, Merges))| {
        let entrances = guards
            .entrances(&merges.iter().flat_map(|(_, sides)| *sides).collect::<Vec<_>>(), switch);
        let part = |branch: usize| Part {
            arguments: entrances
                .iter()
                .map(|&entrance| vec![Port::Output(entrance, 1 - branch)])
                .collect(),
            results: merges.iter().map(|(_, sides)| sides[branch]).collect(),
            ..Part::default()
        };
        let inputs = entrances.iter().map(|&entrance| body.edges[entrance].data[0]);
        let control =
            entrances.iter().flat_map(|&entrance| body.edges[entrance].control.clone()).collect();
        let edges = Edges {
            data: [body.edges[switch].data[1]].into_iter().chain(inputs).collect(),
            control,
        };
        (
            name,
            edges,
            [part(0), part(1)],
            merges.iter().map(|(merge, _)| *merge).zip(0..).collect::<Vec<_>>(),
        )
    };
    for (name, edges, parts, exits) in conditionals.into_iter().map(describe).collect::<Vec<_>>() {
        body.add_structure("If", &name, edges, parts, &exits);
    }
    Ok(())
}
