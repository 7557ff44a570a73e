//! The nodes of a graph or a function, and the order in which to convert them.

use litesmith_ir::{Origin, Result, error};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::proto::{Edge, Function, Graph, NodeDef, Sparse, TensorDef};

/// What gives a name its value.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Node(usize),
    Dense(&'a TensorDef),
    Sparse(&'a Sparse),
}

pub struct Body<'a> {
    pub nodes: &'a [NodeDef],
    pub sources: FxHashMap<&'a str, Source<'a>>,
    edges: [&'a [Edge]; 3],
}

/// What some outputs depend on.
#[derive(Default)]
pub struct Needed<'a> {
    /// Each after those that it reads.
    pub nodes: Vec<usize>,
    pub names: FxHashSet<&'a str>,
    /// The names that are neither given nor made here.
    pub free: Vec<&'a str>,
}

pub fn names(edges: &[Edge]) -> Vec<&str> {
    edges.iter().map(|edge| edge.name.as_str()).collect()
}

/// The names that a node's subgraphs take from the graphs around them.
pub fn captures(node: &NodeDef) -> Result<Vec<&str>> {
    let mut captured = Vec::new();
    for graph in node.attributes.iter().filter_map(|attribute| attribute.graph.as_deref()) {
        let inputs = FxHashSet::from_iter(names(&graph.inputs));
        let is_given = |name: &str| inputs.contains(name);
        captured.extend(Body::of_graph(graph)?.needed(&names(&graph.outputs), is_given)?.free);
    }
    captured.sort_unstable();
    captured.dedup();
    Ok(captured)
}

impl<'a> Body<'a> {
    pub fn of_graph(graph: &'a Graph) -> Result<Self> {
        let dense = graph.initializers.iter().map(|def| (def.name.as_str(), Source::Dense(def)));
        let sparse = graph
            .sparse_initializers
            .iter()
            .filter_map(|def| Some((def.values.as_ref()?.name.as_str(), Source::Sparse(def))));
        let edges = [&graph.inputs[..], &graph.outputs, &graph.inner_edges];
        Self::new(&graph.nodes, dense.chain(sparse).collect(), edges)
    }

    pub fn of_function(function: &'a Function) -> Result<Self> {
        Self::new(&function.nodes, FxHashMap::default(), [&function.inner_edges, &[], &[]])
    }

    fn new(
        nodes: &'a [NodeDef],
        mut sources: FxHashMap<&'a str, Source<'a>>,
        edges: [&'a [Edge]; 3],
    ) -> Result<Self> {
        sources.reserve(nodes.len());
        for (index, node) in nodes.iter().enumerate() {
            for name in node.outputs.iter().filter(|name| !name.is_empty()) {
                if sources.insert(name, Source::Node(index)).is_some() {
                    return Err(error!("`{name}` is defined twice").at(Origin::new(node.label())));
                }
            }
        }
        Ok(Self { nodes, sources, edges })
    }

    /// What the file says of a tensor's type.
    pub fn edge(&self, name: &str) -> Option<&'a Edge> {
        self.edges.into_iter().flatten().find(|edge| edge.name == name)
    }

    /// The nodes need not be sorted in the file.
    pub fn needed(
        &self,
        outputs: &[&'a str],
        is_given: impl Fn(&str) -> bool,
    ) -> Result<Needed<'a>> {
        #[derive(Clone, Copy, PartialEq)]
        enum Visit {
            Ahead,
            Open,
            Done,
        }
        enum Step<'a> {
            Enter(&'a str),
            Leave(usize),
        }
        let (mut needed, mut visits) = (Needed::default(), vec![Visit::Ahead; self.nodes.len()]);
        let mut steps: Vec<Step> = outputs.iter().rev().map(|&name| Step::Enter(name)).collect();
        while let Some(step) = steps.pop() {
            let name = match step {
                Step::Enter("") => continue,
                Step::Enter(name) => name,
                Step::Leave(index) => {
                    visits[index] = Visit::Done;
                    needed.nodes.push(index);
                    continue;
                }
            };
            let is_new = needed.names.insert(name);
            match self.sources.get(name) {
                _ if is_given(name) => (),
                None if is_new => needed.free.push(name),
                Some(&Source::Node(index)) if visits[index] != Visit::Done => {
                    let node = &self.nodes[index];
                    if std::mem::replace(&mut visits[index], Visit::Open) == Visit::Open {
                        return Err(error!("the graph has a cycle").at(Origin::new(node.label())));
                    }
                    steps.push(Step::Leave(index));
                    steps.extend(node.inputs.iter().rev().map(|name| Step::Enter(name)));
                    steps.extend(captures(node)?.into_iter().map(Step::Enter));
                }
                _ => (),
            }
        }
        Ok(needed)
    }
}
