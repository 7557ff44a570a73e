//! A graph or a function as nodes with numbered edges, and the library of functions.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use bytes::Bytes;
use litesmith_ir::{Result, bail, error};
use prost::Message;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::ops;
use crate::proto::{Function, FunctionHead, Named, NodeDef, damaged};

/// Where a value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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

#[derive(Default)]
pub struct Body {
    pub nodes: Vec<NodeDef>,
    /// By node.
    pub edges: Vec<Edges>,
    pub argument_count: usize,
    pub results: Vec<Port>,
    /// Nodes that a function runs for their effects.
    pub targets: Vec<usize>,
    /// Whether running it changes any state, once that has been worked out.
    pub has_effects: OnceCell<bool>,
    names: FxHashMap<String, Port>,
}

impl Body {
    pub fn new(nodes: Vec<NodeDef>, arguments: &[Named]) -> Result<Self> {
        let named = nodes
            .iter()
            .enumerate()
            .map(|(index, node)| (node.name.clone(), Port::Output(index, 0)));
        let names = named
            .chain(arguments.iter().enumerate().map(|(i, a)| (a.name.clone(), Port::Argument(i))))
            .collect();
        let mut body = Self { nodes, names, argument_count: arguments.len(), ..Self::default() };
        let edges = |node: &NodeDef| {
            let mut edges = Edges::default();
            for input in &node.inputs {
                match input.strip_prefix('^') {
                    Some(name) => edges.control.extend(body.port(name)?.node()),
                    None => edges.data.push(body.port(input)?),
                }
            }
            Ok(edges)
        };
        body.edges = body.nodes.iter().map(edges).collect::<Result<_>>()?;
        Ok(body)
    }

    fn from_function(function: Function) -> Result<Self> {
        let signature = function.signature.unwrap_or_default();
        let mut body = Self::new(function.nodes, &signature.inputs)?;
        let result =
            |output: &Named| body.port(function.results.get(&output.name).unwrap_or(&output.name));
        body.results = signature.outputs.iter().map(result).collect::<Result<_>>()?;
        for target in function.control_results.values() {
            body.targets.extend(body.port(target)?.node());
        }
        Ok(body)
    }

    /// Resolves `node`, `node:1`, or a function's `node:output:0`.
    pub fn port(&self, reference: &str) -> Result<Port> {
        let mut parts = reference.split(':');
        let port = parts.next().and_then(|name| self.names.get(name).copied());
        let port = match (port, parts.next(), parts.next()) {
            (Some(Port::Output(node, _)), Some(index), None) => {
                index.parse().ok().map(|index| Port::Output(node, index))
            }
            (Some(Port::Output(node, _)), Some(output), Some(index)) => {
                let first = ops::output_position(&self.nodes[node].op, output);
                index.parse::<u32>().ok().map(|index| Port::Output(node, first + index as usize))
            }
            (port, ..) => port,
        };
        port.ok_or_else(|| error!("the graph has no tensor `{reference}`"))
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
                    let data =
                        data.iter().filter(|&&port| !fed(port)).filter_map(|port| port.node());
                    stack.extend(
                        control.iter().copied().chain(data).rev().map(|before| (before, false)),
                    );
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

/// Functions are decoded when first called. Most of a library is gradients and saving.
pub struct Library {
    encoded: FxHashMap<String, Bytes>,
    decoded: RefCell<FxHashMap<String, Rc<Body>>>,
}

impl Library {
    pub fn new(functions: Vec<Bytes>) -> Result<Self> {
        let named = |function: Bytes| {
            let head = FunctionHead::decode(function.clone()).map_err(damaged)?;
            Ok((head.signature.unwrap_or_default().name, function))
        };
        Ok(Self {
            encoded: functions.into_iter().map(named).collect::<Result<_>>()?,
            decoded: RefCell::default(),
        })
    }

    pub fn contains(&self, name: &str) -> bool {
        self.encoded.contains_key(name)
    }

    pub fn get(&self, name: &str) -> Result<Rc<Body>> {
        if let Some(body) = self.decoded.borrow().get(name) {
            return Ok(body.clone());
        }
        let encoded = self
            .encoded
            .get(name)
            .ok_or_else(|| error!("the model lacks the function `{name}`"))?;
        let body =
            Rc::new(Body::from_function(Function::decode(encoded.clone()).map_err(damaged)?)?);
        self.decoded.borrow_mut().insert(name.into(), body.clone());
        Ok(body)
    }

    /// The names of the functions that a node may run.
    pub fn callees(&self, node: &NodeDef) -> Result<Vec<String>> {
        if self.contains(&node.op) {
            return Ok(vec![node.op.clone()]);
        }
        let mut names = Vec::new();
        for key in ops::function_attributes(&node.op) {
            let attribute = node.attribute(key).map_err(damaged)?.unwrap_or_default();
            let listed = attribute.list.unwrap_or_default().functions;
            names
                .extend(attribute.function.into_iter().chain(listed).map(|function| function.name));
        }
        Ok(names)
    }
}
