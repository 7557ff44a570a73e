//! Values, the nodes that compute them, and who uses what.

use std::fmt;
use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use crate::ops::{Cast, Dequantize, Known};
use crate::{Constant, Dim, Dims, Op, Quantization, Type};

/// Integer tensors of up to this many elements are tracked symbolically, as they may be shapes.
pub(crate) const MOST_TRACKED: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(u32);

pub type Values = SmallVec<[Value; 4]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Node(u32);

impl Value {
    /// For side tables of [`Graph::value_count`] entries.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl Node {
    /// For side tables of [`Graph::node_count`] entries.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The names, in the source model, of everything that was fused into a node; the last made its
/// result.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin(Arc<[Arc<str>]>);

impl Origin {
    /// Keeps the merging of long chains linear.
    const MOST_NAMES: usize = 16;

    pub fn new(name: &str) -> Self {
        Self(Arc::new([name.into()]))
    }

    pub fn names(&self) -> &[Arc<str>] {
        &self.0
    }

    pub fn merged<'a>(origins: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut names: Vec<Arc<str>> = Vec::new();
        for name in origins.into_iter().flat_map(Self::names) {
            names.retain(|earlier| earlier != name);
            if names.len() == Self::MOST_NAMES {
                names.remove(Self::MOST_NAMES / 2);
            }
            names.push(name.clone());
        }
        Self(names.into())
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.last().map_or(Ok(()), |name| write!(f, "`{name}`"))
    }
}

#[derive(Clone)]
enum Source {
    Input,
    Constant(Box<Constant>),
    Node(Node),
}

#[derive(Clone)]
struct ValueData {
    ty: Type,
    source: Source,
    sizes: Option<Arc<[Dim]>>,
    /// May still list erased nodes, which makes erasing a node constant-time.
    users: SmallVec<[Node; 2]>,
    /// Operand slots and graph outputs.
    uses: u32,
}

#[derive(Clone)]
struct NodeData {
    op: Op,
    results: Values,
    origin: Origin,
}

/// A function of its inputs. A graph that is an op's region sees nothing of the graph around it.
#[derive(Clone, Default)]
pub struct Graph {
    values: Vec<ValueData>,
    nodes: Vec<Option<NodeData>>,
    inputs: Vec<Value>,
    outputs: Vec<Value>,
    constants: FxHashMap<(Constant, Option<Arc<Quantization>>), Value>,
    /// The latest node with each hash of an op. Entries may be stale, and are checked on use.
    by_hash: FxHashMap<u64, Node>,
}

impl Graph {
    pub fn inputs(&self) -> &[Value] {
        &self.inputs
    }

    pub fn outputs(&self) -> &[Value] {
        &self.outputs
    }

    pub fn value_count(&self) -> usize {
        self.values.len()
    }

    /// Counts erased nodes too.
    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    pub fn type_of(&self, value: Value) -> &Type {
        &self.values[value.index()].ty
    }

    pub fn dtype(&self, value: Value) -> crate::DType {
        self.type_of(value).dtype
    }

    pub fn shape(&self, value: Value) -> &[Dim] {
        &self.type_of(value).shape
    }

    pub fn rank(&self, value: Value) -> usize {
        self.type_of(value).rank()
    }

    pub fn constant(&self, value: Value) -> Option<&Constant> {
        match &self.values[value.index()].source {
            Source::Constant(constant) => Some(constant),
            _ => None,
        }
    }

    /// The constant that a value is, or is widened to `f32` from.
    fn stored(&self, value: Value) -> Option<(&Constant, &Type)> {
        let stored = match self.producer(value).map(|node| self.op_of(node)) {
            Some(
                &Op::Dequantize(Dequantize { input })
                | &Op::Cast(Cast { input, to: crate::DType::F32 }),
            ) => input,
            _ => value,
        };
        Some((self.constant(stored)?, self.type_of(stored)))
    }

    /// Whether a value is a constant, or is widened to `f32` from one.
    pub fn is_weight(&self, value: Value) -> bool {
        self.stored(value).is_some()
    }

    /// The real numbers of a weight as `f32`, however they are stored.
    pub fn weight(&self, value: Value) -> Option<Constant> {
        let (stored, ty) = self.stored(value)?;
        match &ty.quantization {
            Some(grid) => Some(stored.dequantized(grid)),
            None => (self.dtype(value) == crate::DType::F32).then(|| stored.widened()),
        }
    }

    /// The elements of a constant of plain integers.
    pub fn integers(&self, value: Value) -> Option<Vec<i64>> {
        let ty = self.type_of(value);
        let constant = self.constant(value).filter(|_| !ty.dtype.is_float() && !ty.is_quantized());
        Some(constant?.to_tensor().to_i64s())
    }

    /// The number that every element of a plain constant has.
    pub fn splat(&self, value: Value) -> Option<f64> {
        self.constant(value).filter(|_| !self.type_of(value).is_quantized())?.splat()
    }

    pub fn producer(&self, value: Value) -> Option<Node> {
        match self.values[value.index()].source {
            Source::Node(node) => Some(node),
            _ => None,
        }
    }

    /// How many operands and graph outputs are this value.
    pub fn use_count(&self, value: Value) -> usize {
        self.values[value.index()].uses as usize
    }

    /// A node appears once for each operand that is this value.
    pub fn users(&self, value: Value) -> impl Iterator<Item = Node> {
        self.values[value.index()].users.iter().copied().filter(|&node| self.is_live(node))
    }

    pub fn op_of(&self, node: Node) -> &Op {
        &self.node(node).op
    }

    pub fn results(&self, node: Node) -> &[Value] {
        &self.node(node).results
    }

    pub fn origin_of(&self, node: Node) -> &Origin {
        &self.node(node).origin
    }

    /// The nodes that the outputs depend on, each after its operands. Depth first, so that few
    /// values are alive at once.
    pub fn schedule(&self) -> Vec<Node> {
        let (mut order, mut seen) = (Vec::new(), vec![false; self.nodes.len()]);
        let producers = |values: &[Value]| -> SmallVec<[_; 4]> {
            values.iter().rev().filter_map(|&value| Some((self.producer(value)?, false))).collect()
        };
        let mut stack = producers(&self.outputs).to_vec();
        while let Some((node, expanded)) = stack.pop() {
            if expanded {
                order.push(node);
            } else if !std::mem::replace(&mut seen[node.index()], true) {
                stack.push((node, true));
                stack.extend(producers(&self.op_of(node).operands()));
            }
        }
        order
    }

    /// Calls `visit` on every scheduled node, those in regions too.
    pub fn walk(&self, visit: &mut impl FnMut(&Self, Node)) {
        for node in self.schedule() {
            visit(self, node);
            self.op_of(node).regions().iter().for_each(|region| region.walk(visit));
        }
    }

    /// Whether both compute the same in the same way, whatever their source names.
    pub fn same_as(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.schedule(), other.schedule());
        let mut twins = vec![None; self.values.len()];
        let pair = |twins: &mut [Option<Value>], ours: &[Value], theirs: &[Value]| {
            ours.len() == theirs.len()
                && ours.iter().zip(theirs).all(|(&ours, &theirs)| {
                    let alike = || match (self.constant(ours), other.constant(theirs)) {
                        _ if self.type_of(ours) != other.type_of(theirs) => false,
                        (Some(a), Some(b)) => a == b || a.digest() == b.digest(),
                        (a, b) => a.is_none() && b.is_none(),
                    };
                    match twins[ours.index()].replace(theirs) {
                        Some(twin) => twin == theirs,
                        None => alike(),
                    }
                })
        };
        ours.len() == theirs.len()
            && pair(&mut twins, &self.inputs, &other.inputs)
            && ours.into_iter().zip(theirs).all(|(ours, theirs)| {
                let (op, twin) = (self.op_of(ours), other.op_of(theirs));
                pair(&mut twins, &op.operands(), &twin.operands())
                    && op.with_operands(|value| twins[value.index()].unwrap_or(value)) == *twin
                    && pair(&mut twins, self.results(ours), other.results(theirs))
            })
            && pair(&mut twins, &self.outputs, &other.outputs)
    }

    fn node(&self, node: Node) -> &NodeData {
        self.nodes[node.index()].as_ref().expect("the node has not been erased")
    }

    fn node_mut(&mut self, node: Node) -> &mut NodeData {
        self.nodes[node.index()].as_mut().expect("the node has not been erased")
    }
}

/// Editing, for the builder and the rewriter, which keep the invariants that `verify` checks.
impl Graph {
    pub(crate) fn is_live(&self, node: Node) -> bool {
        self.nodes[node.index()].is_some()
    }

    /// The live nodes that were made after the graph had `count`.
    pub fn nodes_since(&self, count: usize) -> Vec<Node> {
        (count..self.nodes.len())
            .map(|index| Node(index as u32))
            .filter(|&n| self.is_live(n))
            .collect()
    }

    fn add_value(&mut self, ty: Type, source: Source) -> Value {
        self.values.push(ValueData { ty, source, sizes: None, users: SmallVec::new(), uses: 0 });
        Value(self.values.len() as u32 - 1)
    }

    pub(crate) fn add_input(&mut self, ty: Type) -> Value {
        let value = self.add_value(ty, Source::Input);
        self.inputs.push(value);
        value
    }

    pub(crate) fn add_constant(
        &mut self,
        constant: Constant,
        grid: Option<Arc<Quantization>>,
    ) -> Value {
        let key = (constant, grid);
        if let Some(&value) = self.constants.get(&key) {
            return value;
        }
        let (constant, grid) = &key;
        let ty =
            Type { quantization: grid.clone(), ..Type::fixed(constant.dtype(), constant.shape()) };
        let value = self.add_value(ty, Source::Constant(Box::new(constant.clone())));
        if constant.dtype().is_index() && constant.len() <= MOST_TRACKED {
            let sizes =
                self.integers(value).map(|sizes| sizes.into_iter().map(Dim::Fixed).collect());
            self.values[value.index()].sizes = sizes;
        }
        self.constants.insert(key, value);
        value
    }

    pub(crate) fn add_node(
        &mut self,
        op: Op,
        types: impl IntoIterator<Item = Type>,
        origin: Origin,
    ) -> Node {
        let node = Node(self.nodes.len() as u32);
        for operand in op.operands() {
            self.values[operand.index()].users.push(node);
            self.values[operand.index()].uses += 1;
        }
        let results = types.into_iter().map(|ty| self.add_value(ty, Source::Node(node))).collect();
        self.nodes.push(Some(NodeData { op, results, origin }));
        node
    }

    /// A node that was remembered with this op.
    pub(crate) fn find(&self, op: &Op) -> Option<Node> {
        let node = *self.by_hash.get(&FxBuildHasher.hash_one(op))?;
        (self.is_live(node) && self.op_of(node) == op).then_some(node)
    }

    pub(crate) fn remember(&mut self, node: Node) {
        self.by_hash.insert(FxBuildHasher.hash_one(self.op_of(node)), node);
    }

    pub(crate) fn set_outputs(&mut self, outputs: &[Value]) {
        assert!(self.outputs.is_empty(), "a graph's outputs are set once");
        outputs.iter().for_each(|output| self.values[output.index()].uses += 1);
        self.outputs = outputs.to_vec();
    }

    /// Returns whether anything changed.
    pub(crate) fn set_facts(&mut self, value: Value, ty: Type, sizes: Option<Dims>) -> bool {
        let data = &mut self.values[value.index()];
        let changed = data.ty != ty || data.sizes.as_deref() != sizes.as_deref();
        (data.ty, data.sizes) = (ty, sizes.map(|sizes| sizes.into_iter().collect()));
        changed
    }

    pub(crate) fn set_origin(&mut self, node: Node, origin: Origin) {
        self.node_mut(node).origin = origin;
    }

    pub(crate) fn regions_mut(&mut self, node: Node) -> impl Iterator<Item = &mut Self> {
        self.node_mut(node).op.regions_mut().into_iter().map(|region| region.make_mut())
    }

    /// Makes every use of `old` a use of `new`, and returns the nodes that changed.
    pub(crate) fn replace(&mut self, old: Value, new: Value) -> Vec<Node> {
        let users: Vec<Node> = self.users(old).collect();
        let swap = |value| if value == old { new } else { value };
        let mut distinct = users.clone();
        distinct.dedup();
        for user in distinct {
            self.node_mut(user).op = self.op_of(user).with_operands(swap);
        }
        if self.use_count(old) > users.len() {
            self.outputs.iter_mut().for_each(|output| *output = swap(*output));
        }
        self.values[old.index()].users.clear();
        self.values[new.index()].uses += std::mem::take(&mut self.values[old.index()].uses);
        self.values[new.index()].users.extend_from_slice(&users);
        users
    }

    /// Erases `node` if nothing uses it, then whatever only it used. Returns the erased origins,
    /// last first, and tells `revisit` of each node that is left as a value's only user, or that
    /// may have lost the last use of one of its results.
    pub(crate) fn erase_if_unused(
        &mut self,
        node: Node,
        mut revisit: impl FnMut(Node),
    ) -> Vec<Origin> {
        let (mut candidates, mut origins) = (vec![node], Vec::new());
        while let Some(node) = candidates.pop() {
            if !self.is_live(node) {
                continue;
            }
            if self.results(node).iter().any(|&result| self.use_count(result) > 0) {
                if self.results(node).len() > 1 {
                    revisit(node);
                }
                continue;
            }
            let erased = self.nodes[node.index()].take().expect("the node is live");
            origins.push(erased.origin);
            for operand in erased.op.operands() {
                let data = &mut self.values[operand.index()];
                data.uses -= 1;
                if data.uses == 1 {
                    data.users.retain(|user| self.nodes[user.index()].is_some());
                    data.users.iter().copied().for_each(&mut revisit);
                }
                candidates.extend(self.producer(operand));
            }
        }
        origins
    }

    /// A copy that gives other values of this graph.
    pub fn with_outputs(&self, outputs: &[Value]) -> Self {
        let mut graph = self.clone();
        std::mem::take(&mut graph.outputs)
            .iter()
            .for_each(|output| graph.values[output.index()].uses -= 1);
        graph.set_outputs(outputs);
        graph.erase_unused();
        graph
    }

    /// A copy with only the outputs and the inputs that are `kept`. An input that is dropped must
    /// have a constant among `known`, or no use left.
    pub fn pruned(
        &self,
        kept_inputs: &[bool],
        known: &[Option<Constant>],
        kept_outputs: &[bool],
    ) -> Self {
        let keep = |values: &[Value], kept: &[bool]| -> Vec<Value> {
            values.iter().zip(kept).filter(|(_, kept)| **kept).map(|(&value, _)| value).collect()
        };
        let mut graph = self.with_outputs(&keep(&self.outputs, kept_outputs));
        for (&input, constant) in self.inputs.iter().zip(known) {
            if let Some(constant) = constant {
                let constant =
                    graph.add_constant(constant.clone(), self.type_of(input).quantization.clone());
                graph.replace(input, constant);
            }
        }
        graph.inputs = keep(&self.inputs, kept_inputs);
        graph
    }

    pub(crate) fn erase_unused(&mut self) {
        for node in self.nodes_since(0) {
            self.erase_if_unused(node, |_| ());
        }
    }
}

impl Known for Graph {
    fn type_of(&self, value: Value) -> &Type {
        self.type_of(value)
    }

    fn tracked(&self, value: Value) -> Option<&[Dim]> {
        self.values[value.index()].sizes.as_deref()
    }

    fn number(&self, value: Value) -> Option<f64> {
        self.splat(value)
    }
}
