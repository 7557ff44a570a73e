//! Chooses the shape that each elementwise or row-wise op works in, so that few reshapes remain.
//!
//! From each reshape, the shape on one side is tried on the ops at the other, and kept if that needs
//! fewer reshapes. A trial reaches a bounded number of ops, so the time is linear.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use litesmith_ir::{Builder, Graph, Node, Result, Type};

use crate::prelude::*;

type Sizes = Vec<Dim>;

const MOST_MOVED_OPS: usize = 32;
const MOST_READERS: usize = 64;
/// Every kernel takes this many axes.
const SAFE_RANK: usize = 4;

pub fn spare_reshapes(graph: &Graph) -> Result<Graph> {
    let mut views = Views::new(graph);
    for node in graph.schedule().into_iter().filter(|&node| is_view(graph, node)) {
        let view = graph.results(node)[0];
        let base = base_of(graph, view);
        let own = views.made_in(base);
        for (sizes, directions) in [&own[..], graph.shape(view)].into_iter().flat_map(|sizes| {
            [[false, true], [true, false], [true, true]].map(|directions| (sizes, directions))
        }) {
            views.try_spreading(base, sizes, directions);
        }
    }
    views.rebuild()
}

/// Whether a constant can name the shape, with -1 for one size.
fn is_plain(ty: &Type) -> bool {
    let open = ty.shape.iter().filter(|size| size.fixed().is_none());
    let is_sure = |size: &Dim| *size != Dim::Unknown && !size.is(0);
    open.count() <= 1 && ty.shape.iter().all(is_sure) && !ty.is_quantized()
}

fn is_view(graph: &Graph, node: Node) -> bool {
    let Op::Reshape(op) = graph.op_of(node) else { return false };
    let ends @ [input, view] = [op.input, graph.results(node)[0]];
    // The writer makes one operator of such a reshape and its neighbour.
    let is = |node: Option<Node>, tag| node.is_some_and(|node| graph.op_of(node).tag() == tag);
    let is_joined = match graph.rank(view).cmp(&graph.rank(input)) {
        Ordering::Greater => {
            graph.use_count(view) == 1 && is(graph.users(view).next(), Tag::Concat)
        }
        Ordering::Less => graph.use_count(input) == 1 && is(graph.producer(input), Tag::Slice),
        Ordering::Equal => false,
    };
    !is_joined
        && graph.constant(op.shape).is_some()
        && ends.iter().all(|&end| is_plain(graph.type_of(end)))
}

/// What a value is a view of.
fn base_of(graph: &Graph, mut value: Value) -> Value {
    while let Some(node) = graph.producer(value).filter(|&node| is_view(graph, node)) {
        value = graph.op_of(node).operands()[0];
    }
    value
}

/// An op that gives the same elements in any shape.
struct Free {
    /// The places of the operands whose shape follows the result's.
    data: Vec<usize>,
    /// How many of the last axes must stay, as it works along them or broadcasts over them.
    pinned: usize,
    /// Of its result, as chosen so far.
    sizes: Sizes,
}

impl Free {
    fn of(graph: &Graph, node: Node) -> Option<Self> {
        let (op, ty) = (graph.op_of(node), graph.type_of(graph.results(node)[0]));
        let operands = op.operands();
        let (data, pinned) = match op {
            Op::FullyConnected(_) | Op::Normalize(_) => (vec![0], 1),
            _ if op.is_elementwise() => {
                let (data, rest): (Vec<_>, Vec<_>) = (0..operands.len()).partition(|&place| {
                    graph.type_of(operands[place]).same_shape(ty)
                        && !graph.is_weight(operands[place])
                });
                (data, rest.iter().map(|&place| graph.rank(operands[place])).max().unwrap_or(0))
            }
            _ => return None,
        };
        let all_plain = data.iter().all(|&place| is_plain(graph.type_of(operands[place])));
        (!data.is_empty() && all_plain && is_plain(ty)).then(|| Self {
            data,
            pinned,
            sizes: ty.shape.to_vec(),
        })
    }

    /// `sizes` with the last axis of `own`, which a fully connected layer changes.
    fn carried(&self, sizes: &[Dim], own: &[Dim]) -> Sizes {
        let mut sizes = sizes.to_vec();
        if let (1.., Some(last), Some(own)) = (self.pinned, sizes.last_mut(), own.last()) {
            *last = own.clone();
        }
        sizes
    }

    /// Whether a value of its own, which has the shape `own`, may have `sizes`.
    fn admits(&self, sizes: &[Dim], own: &[Dim]) -> bool {
        (1..=own.len().max(SAFE_RANK)).contains(&sizes.len())
            && sizes.ends_with(&own[own.len() - self.pinned..])
    }
}

/// A use of a view. Without a node, it is an output.
struct Reader {
    operand: Option<(Node, usize)>,
    view: Value,
}

struct Views<'g> {
    graph: &'g Graph,
    free: BTreeMap<Node, Free>,
    /// By base.
    readers: BTreeMap<Value, Vec<Reader>>,
}

impl<'g> Views<'g> {
    fn new(graph: &'g Graph) -> Self {
        let mut views = Self { graph, free: BTreeMap::new(), readers: BTreeMap::new() };
        let mut all = Vec::from_iter(graph.outputs().iter().map(|&view| (None, view)));
        for node in graph.schedule().into_iter().filter(|&node| !is_view(graph, node)) {
            views.free.extend(Free::of(graph, node).map(|free| (node, free)));
            let operands = graph.op_of(node).operands().into_iter().enumerate();
            all.extend(operands.map(|(place, view)| (Some((node, place)), view)));
        }
        for (operand, view) in all {
            views.readers.entry(base_of(graph, view)).or_default().push(Reader { operand, view });
        }
        views
    }

    fn made_in(&self, base: Value) -> Sizes {
        let free = self.graph.producer(base).and_then(|node| self.free.get(&node));
        free.map_or_else(|| self.graph.shape(base).to_vec(), |free| free.sizes.clone())
    }

    /// The op that reads, if it can take any shape there.
    fn free_reader(&self, reader: &Reader) -> Option<(Node, &Free)> {
        let (node, place) = reader.operand?;
        Some((node, self.free.get(&node).filter(|free| free.data.contains(&place))?))
    }

    fn read_in(&self, reader: &Reader) -> Sizes {
        let own = self.graph.shape(reader.view);
        self.free_reader(reader).map_or(own.to_vec(), |(_, free)| free.carried(&free.sizes, own))
    }

    fn readers(&self, base: Value) -> &[Reader] {
        self.readers.get(&base).map_or(&[], Vec::as_slice)
    }

    fn reshapes(&self, bases: &BTreeSet<Value>) -> usize {
        let of_base = |&base: &Value| {
            let mut shapes = vec![self.made_in(base)];
            for sizes in self.readers(base).iter().map(|reader| self.read_in(reader)) {
                if !shapes.contains(&sizes) {
                    shapes.push(sizes);
                }
            }
            shapes.len() - 1
        };
        bases.iter().map(of_base).sum()
    }

    /// Gives `sizes` to the ops before and after `start`, as far as they can take them.
    fn try_spreading(&mut self, start: Value, sizes: &[Dim], [up, down]: [bool; 2]) {
        let graph = self.graph;
        let (mut moved, mut bases) = (BTreeMap::<Node, Sizes>::new(), BTreeSet::from([start]));
        let mut pending = vec![(start, sizes.to_vec())];
        while let Some((base, sizes)) = pending.pop().filter(|_| moved.len() < MOST_MOVED_OPS) {
            if self.readers(base).len() > MOST_READERS {
                return;
            }
            let maker = graph.producer(base).filter(|_| up);
            let maker = maker.and_then(|node| Some(((node, self.free.get(&node)?), base)));
            let readers = self.readers(base).iter().filter(|_| down);
            let readers = readers.filter_map(|it| Some((self.free_reader(it)?, it.view)));
            for ((node, free), own) in maker.into_iter().chain(readers) {
                if moved.contains_key(&node) || !free.admits(&sizes, graph.shape(own)) {
                    continue;
                }
                let (result, operands) = (graph.results(node)[0], graph.op_of(node).operands());
                moved.insert(node, free.carried(&sizes, graph.shape(result)));
                for end in free.data.iter().map(|&place| operands[place]).chain([result]) {
                    let next = (base_of(graph, end), free.carried(&sizes, graph.shape(end)));
                    pending.extend(bases.insert(next.0).then_some(next));
                }
            }
        }
        let before = self.reshapes(&bases);
        self.swap_sizes(&mut moved);
        if self.reshapes(&bases) >= before {
            self.swap_sizes(&mut moved);
        }
    }

    fn swap_sizes(&mut self, others: &mut BTreeMap<Node, Sizes>) {
        for (node, sizes) in others {
            self.free.entry(*node).and_modify(|free| std::mem::swap(&mut free.sizes, sizes));
        }
    }

    /// Views are left out as the graph is copied, and made where they are read.
    fn rebuild(&self) -> Result<Graph> {
        let (graph, mut b) = (self.graph, Builder::default());
        let viewed = |b: &mut Builder, input: Value, reader: Reader| {
            let sizes = self.read_in(&reader);
            if !is_plain(graph.type_of(reader.view))
                || self.made_in(base_of(graph, reader.view)) == sizes
            {
                return Ok(input);
            }
            let shape = b.reshape_operand(&sizes).expect("the shape is plain");
            let ty = b.type_of(input).with_shape(sizes);
            b.op_as(Reshape { input, shape }.into(), &[ty]).map(|made| made[0])
        };
        let inputs = graph.inputs().iter().map(|&input| b.input(graph.type_of(input).clone()));
        let inputs = inputs.collect::<Result<Values>>()?;
        let outputs = b.inline_with(graph, &inputs, |b, node, mut op| {
            let (mut news, olds) = (op.operands(), graph.op_of(node).operands());
            if is_view(graph, node) {
                return Ok(news[..1].into());
            }
            for (place, (new, view)) in news.iter_mut().zip(olds).enumerate() {
                *new = viewed(b, *new, Reader { operand: Some((node, place)), view })?;
            }
            if matches!(op, Op::If(_) | Op::While(_)) {
                for region in op.regions_mut() {
                    *region = Region::new(spare_reshapes(region)?);
                }
            }
            let declared = |&old: &Value| graph.type_of(old).with_shape(self.made_in(old));
            let types = Vec::from_iter(graph.results(node).iter().map(declared));
            b.op_as(op.with_leading_operands(&news), &types)
        })?;
        let outputs = outputs.into_iter().zip(graph.outputs());
        let outputs =
            outputs.map(|(new, &view)| viewed(&mut b, new, Reader { operand: None, view }));
        let outputs = outputs.collect::<Result<Values>>()?;
        Ok(b.finish(&outputs))
    }
}
