//! Which nodes have to be converted: those that the results or an effect need. Assertions, and what
//! only they use, fall away.

use litesmith_ir::{MOST_NESTING, Result, ensure};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use crate::body::{Body, Part, Port};
use crate::library::Library;
use crate::ops;

/// For each node, the outputs that something reads.
pub type Uses = Vec<SmallVec<[usize; 2]>>;

pub struct Needed {
    /// In an order that respects control edges too.
    pub nodes: Vec<usize>,
    pub uses: Uses,
    any_effect: bool,
}

pub fn needed(library: &Library, body: &Body, part: &Part, depth: usize) -> Result<Needed> {
    ensure!(depth <= MOST_NESTING, "functions nest over the limit of {MOST_NESTING}");
    let fed: FxHashSet<Port> = part.arguments.iter().flatten().copied().collect();
    let source = |port: &Port| port.node().filter(|_| !fed.contains(port));
    let roots = part.results.iter().filter_map(source).chain(part.targets.iter().copied());
    let order = body.order(roots, |port| fed.contains(&port))?;

    let (mut uses, mut awaited) =
        (vec![SmallVec::new(); body.nodes.len()], vec![false; body.nodes.len()]);
    let read = |uses: &mut Uses, ports: &[Port]| {
        for port in ports.iter().filter(|port| !fed.contains(port)) {
            if let Port::Output(node, output) = *port {
                uses[node].push(output);
            }
        }
    };
    read(&mut uses, &part.results);
    part.targets.iter().for_each(|&node| awaited[node] = true);
    let (mut nodes, mut any_effect) = (Vec::new(), false);
    for &node in order.iter().rev() {
        body.edges[node].control.iter().for_each(|&before| awaited[before] = true);
        let effect = has_effects(library, body, node, awaited[node], depth)?;
        any_effect |= effect;
        if effect || !uses[node].is_empty() {
            nodes.push(node);
            read(&mut uses, &body.edges[node].data);
        }
    }
    nodes.reverse();
    Ok(Needed { nodes, uses, any_effect })
}

/// `awaited` says that something waits for the node, which is a sign of an effect in an op that we
/// do not know.
fn has_effects(
    library: &Library,
    body: &Body,
    node: usize,
    awaited: bool,
    depth: usize,
) -> Result<bool> {
    let (op, callees) = (&body.nodes[node].op, library.callees(body, node)?);
    let of_part = |body: &Body, part: &Part| match part.has_effects.get() {
        Some(&known) => Ok(known),
        None => needed(library, body, part, depth + 1)
            .map(|found| *part.has_effects.get_or_init(|| found.any_effect)),
    };
    for callee in &callees {
        if library.with(body, callee, of_part)? {
            return Ok(true);
        }
    }
    Ok(ops::writes_state(op)
        || awaited && callees.is_empty() && !ops::is_known(op) && !ops::only_reports(op))
}
