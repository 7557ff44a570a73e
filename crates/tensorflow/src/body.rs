//! A graph or a function as nodes with numbered edges.

use std::cell::{OnceCell, RefCell};
use std::collections::hash_map::Entry;

use bytes::Bytes;
use litesmith_ir::{Result, bail, error};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::definitions::Definitions;
use crate::proto::{Argument, Function, NodeDef, attribute_among, damaged};
use crate::{frames, ops};

/// Where a value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Port {
    Argument(usize),
    /// A node, and which of its outputs.
    Output(usize, usize),
}

#[derive(Default)]
pub struct Edges {
    pub data: SmallVec<[Port; 2]>,
    /// Nodes that must run first.
    pub control: Vec<usize>,
}

/// Something that can be called: a function, or a branch or a loop's body within a flat graph.
#[derive(Clone, Default)]
pub struct Part {
    /// For each argument, the ports that stand for it.
    pub arguments: Vec<Vec<Port>>,
    pub results: Vec<Port>,
    /// Nodes that it runs for their effects.
    pub targets: Vec<usize>,
    /// Whether running it changes any state, once that has been worked out.
    pub has_effects: OnceCell<bool>,
}

#[derive(Default)]
pub struct Body {
    pub nodes: Vec<NodeDef>,
    /// By node.
    pub edges: Vec<Edges>,
    /// A function's own ends.
    pub whole: Part,
    /// By the `If` or `While` node that `frames` made: its branches, or its condition and its body.
    pub parts: FxHashMap<usize, [Part; 2]>,
    /// For a function whose nodes only stand in for the detection op: that op's attributes.
    pub detection: Option<Vec<Bytes>>,
    names: FxHashMap<String, Port>,
    /// Where a node's list of outputs starts. Finding that takes as long as the list is, and a
    /// model's restore op has an output for each variable.
    list_starts: RefCell<FxHashMap<(usize, String), usize>>,
}

impl Body {
    pub fn new(
        nodes: Vec<NodeDef>,
        arguments: &[Argument],
        definitions: &Definitions,
    ) -> Result<Self> {
        let named = nodes
            .iter()
            .enumerate()
            .map(|(index, node)| (node.name.clone(), Port::Output(index, 0)));
        let names = named
            .chain(arguments.iter().enumerate().map(|(i, a)| (a.name.clone(), Port::Argument(i))))
            .collect();
        let mut body = Self { nodes, names, ..Self::default() };
        body.whole.arguments =
            (0..arguments.len()).map(|index| vec![Port::Argument(index)]).collect();
        let edges = |node: &NodeDef| {
            let mut edges = Edges::default();
            for input in &node.inputs {
                match input.strip_prefix('^') {
                    Some(name) => edges.control.extend(body.port(name)?.node()),
                    None => edges.data.push(body.resolve(input, definitions)?),
                }
            }
            Ok(edges)
        };
        body.edges = body.nodes.iter().map(edges).collect::<Result<_>>()?;
        frames::restructure(&mut body)?;
        Ok(body)
    }

    pub fn from_function(function: Function, definitions: &Definitions) -> Result<Self> {
        let signature = function.signature.unwrap_or_default();
        let mut body = Self::new(function.nodes, &signature.inputs, definitions)?;
        let result = |output: &Argument| {
            body.resolve(function.results.get(&output.name).unwrap_or(&output.name), definitions)
        };
        body.whole.results = signature.outputs.iter().map(result).collect::<Result<_>>()?;
        for target in function.control_results.values() {
            body.whole.targets.extend(body.port(target)?.node());
        }
        let implements = attribute_among(&function.attributes, "_implements")
            .map_err(damaged)?
            .and_then(|value| value.function);
        body.detection = implements.filter(|op| op.name == ops::DETECTION).map(|op| op.attributes);
        Ok(body)
    }

    /// Resolves `node` or `node:1`.
    pub fn port(&self, reference: &str) -> Result<Port> {
        self.resolve(reference, &Definitions::default())
    }

    /// Also resolves a function's `node:output:0`.
    fn resolve(&self, reference: &str, definitions: &Definitions) -> Result<Port> {
        let mut parts = reference.split(':');
        let port = parts.next().and_then(|name| self.names.get(name).copied());
        let port = match (port, parts.next(), parts.next()) {
            (Some(Port::Output(node, _)), Some(index), None) => {
                index.parse().ok().map(|index| Port::Output(node, index))
            }
            (Some(Port::Output(node, _)), Some(output), Some(index)) => {
                let start = || ops::output_position(&self.nodes[node], output, definitions);
                let first = match index {
                    "0" => start()?,
                    _ => match self.list_starts.borrow_mut().entry((node, output.into())) {
                        Entry::Occupied(known) => *known.get(),
                        Entry::Vacant(new) => *new.insert(start()?),
                    },
                };
                index.parse::<u32>().ok().map(|index| Port::Output(node, first + index as usize))
            }
            (port, ..) => port,
        };
        port.ok_or_else(|| error!("the graph has no tensor `{reference}`"))
    }

    /// A port, and then each that it is a mere copy of.
    pub fn through_identities(&self, port: Port) -> impl Iterator<Item = Port> {
        let earlier = |port: &Port| {
            let node = port.node().filter(|&node| self.nodes[node].op == "Identity")?;
            self.edges[node].data.first().copied()
        };
        // A damaged graph may go in circles.
        std::iter::successors(Some(port), earlier).take(self.nodes.len() + 1)
    }

    /// The nodes that `roots` depend on in any way, each after its dependencies. The walk does not
    /// go through the ports that are `fed`.
    pub fn order(
        &self,
        roots: impl IntoIterator<Item = usize>,
        fed: impl Fn(Port) -> bool,
    ) -> Result<Vec<usize>> {
        #[derive(Clone, Copy, PartialEq)]
        enum Mark {
            New,
            Open,
            Done,
        }
        let (mut order, mut marks) = (Vec::new(), vec![Mark::New; self.nodes.len()]);
        let mut stack: Vec<(usize, bool)> = roots.into_iter().map(|root| (root, false)).collect();
        stack.reverse();
        while let Some((node, expanded)) = stack.pop() {
            match marks[node] {
                Mark::New => {
                    marks[node] = Mark::Open;
                    stack.push((node, true));
                    let Edges { data, control } = &self.edges[node];
                    let control = control
                        .iter()
                        .copied()
                        .filter(|&before| !(0..2).any(|output| fed(Port::Output(before, output))));
                    let data =
                        data.iter().filter(|&&port| !fed(port)).filter_map(|port| port.node());
                    stack.extend(control.chain(data).rev().map(|before| (before, false)));
                }
                Mark::Open if expanded => {
                    marks[node] = Mark::Done;
                    order.push(node);
                }
                Mark::Open => bail!("`{}` depends on itself", self.nodes[node].name),
                Mark::Done => (),
            }
        }
        Ok(order)
    }
}

impl Port {
    pub fn node(self) -> Option<usize> {
        if let Self::Output(node, _) = self { Some(node) } else { None }
    }
}
