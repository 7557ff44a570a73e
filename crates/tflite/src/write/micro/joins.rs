//! Writes groups of ops as one operator, such as `SPLIT`, `PACK` or `ADD_N`. Delegates prefer the
//! ops, but in Micro's arena each operator costs about 100 bytes.

use std::collections::BTreeSet;

use litesmith_ir::ops::{BinaryKind, Concat, MatMul, Setting, Slice};
use litesmith_ir::{Constant, DType, Graph, Node, Op, Type, Value};
use rustc_hash::FxHashMap;

use super::trim::is_gathered;
use crate::schema::builtins::*;
use crate::write::lower::{Input, Lowered, lower, operands, scalar};
use crate::write::options::options;

/// An operator that stands for several nodes.
pub struct Join {
    pub lowered: Lowered,
    pub results: Vec<Value>,
}

/// The nodes that are not written on their own, each with the operator to write in its place.
pub type Joins = FxHashMap<Node, Option<Join>>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum JoinKind {
    Parts,
    Sums,
    Pairs,
}

impl JoinKind {
    pub const ALL: [Self; 3] = [Self::Parts, Self::Sums, Self::Pairs];
}

#[derive(Default)]
pub struct Joining {
    pub allowed: BTreeSet<JoinKind>,
    pub found: BTreeSet<JoinKind>,
}

/// `nodes` are those that become operators, in order.
pub fn find_joins(graph: &Graph, nodes: &[Node], joining: &mut Joining) -> Joins {
    if joining.allowed.is_empty() {
        return Joins::default();
    }
    let mut finder = Finder { graph, readers: FxHashMap::default(), joins: Joins::default() };
    for &node in nodes {
        for operand in operands(graph, graph.op_of(node)) {
            finder.readers.entry(operand).and_modify(|sole| *sole = None).or_insert(Some(node));
        }
    }
    finder.readers.extend(graph.outputs().iter().map(|&output| (output, None)));

    for &kind in &joining.allowed {
        let known = finder.joins.len();
        match kind {
            JoinKind::Parts => finder.parts(nodes),
            JoinKind::Sums => nodes.iter().rev().for_each(|&node| _ = finder.sum(node)),
            JoinKind::Pairs => {
                nodes.iter().for_each(|&node| _ = finder.pick(node).or_else(|| finder.turn(node)))
            }
        }
        joining.found.extend((finder.joins.len() > known).then_some(kind));
    }
    finder.joins
}

/// A slice that cuts along one axis.
struct Part {
    node: Node,
    start: i64,
    count: i64,
}

fn part(graph: &Graph, node: Node, slice: &Slice) -> Option<(usize, Part)> {
    let cut = (0..graph.rank(slice.input)).filter(|&axis| !slice.keeps(graph, axis));
    let [axis] = Vec::from_iter(cut)[..] else { return None };
    let span = slice.spans(graph).ok()?.swap_remove(axis);
    let part = Part { node, start: span.start.fixed()?, count: span.count.fixed()? };
    (span.step.is(1) && has_constant_bounds(graph, node)).then_some((axis, part))
}

/// Otherwise, operators that compute the bounds would be left without a reader.
fn has_constant_bounds(graph: &Graph, node: Node) -> bool {
    graph.op_of(node).operands()[1..].iter().all(|&bound| graph.constant(bound).is_some())
}

/// Whether these kernels move the elements between the two types as they are.
fn moves(from: &Type, to: &Type) -> bool {
    matches!(from.dtype, DType::F32 | DType::I32 | DType::I8 | DType::I16)
        && from.quantization == to.quantization
        && from.quantization.as_ref().is_none_or(|grid| grid.is_per_tensor())
}

struct Finder<'a> {
    graph: &'a Graph,
    /// By value: its reader, if it has just one.
    readers: FxHashMap<Value, Option<Node>>,
    joins: Joins,
}

impl Finder<'_> {
    fn result(&self, node: Node) -> Value {
        self.graph.results(node)[0]
    }

    /// Whether the node is a view between `thick` and `thin`, which lacks its `axes` of size 1.
    fn is_view(&self, node: Node, [thick, thin]: [Value; 2], axes: &[usize]) -> bool {
        let [thick, thin] = [thick, thin].map(|value| self.graph.type_of(value));
        let rest = (0..thick.rank()).filter(|axis| !axes.contains(axis));
        let shape = rest.map(|axis| thick.shape[axis].clone());
        matches!(self.graph.op_of(node), Op::Reshape(_) | Op::Squeeze(_) | Op::ExpandDims(_))
            && has_constant_bounds(self.graph, node)
            && !self.joins.contains_key(&node)
            && axes.iter().all(|&axis| thick.shape[axis].is(1))
            && thin.same_shape(&thick.with_shape(shape))
            && moves(thick, thin)
    }

    fn parts(&mut self, nodes: &[Node]) {
        let graph = self.graph;
        let mut families = FxHashMap::<_, Vec<Part>>::default();
        for &node in nodes {
            if let Op::Slice(slice) = graph.op_of(node)
                && let Some((axis, part)) = part(graph, node, slice)
            {
                families.entry((slice.input, axis)).or_default().push(part);
            }
        }
        families.into_iter().for_each(|((whole, axis), parts)| _ = self.split(whole, axis, parts));
        for &node in nodes {
            if let Op::Concat(concat) = graph.op_of(node) {
                self.pack(node, concat);
            }
        }
    }

    /// `parts` are in the order in which they run.
    fn split(&mut self, whole: Value, axis: usize, mut parts: Vec<Part>) -> Option<()> {
        let (first, ty) = (parts[0].node, self.graph.type_of(whole));
        parts.sort_by_key(|part| part.start);
        let follow = |end: i64, part: &Part| (part.start == end).then_some(end + part.count);
        let is_moved = |part: &Part| moves(ty, self.graph.type_of(self.result(part.node)));
        if parts.len() < 2
            || parts.iter().try_fold(0, follow)? != ty.shape[axis].fixed()?
            || !parts.iter().all(is_moved)
        {
            return None;
        }
        let view = |part: &Part| {
            let (thick, reader) =
                (self.result(part.node), (*self.readers.get(&self.result(part.node))?)?);
            let thin = *self.graph.results(reader).first()?;
            self.is_view(reader, [thick, thin], &[axis]).then_some(reader)
        };
        let views: Option<Vec<Node>> = parts.iter().map(view).collect();
        let (whole, count) = (Input::Value(whole), parts.len());
        let ints =
            |shape: &[usize], ints: &[i32]| Input::Constant(Constant::new(shape, ints).into());
        let along = ints(&[], &[axis as i32]);
        let (builtin, inputs, options) = if views.is_some() {
            (UNPACK, vec![whole], options![num = count, axis = axis])
        } else if parts.iter().all(|part| part.count == parts[0].count) {
            (SPLIT, vec![along, whole], options![num_splits = count])
        } else {
            let sizes = Vec::from_iter(parts.iter().map(|part| part.count as i32));
            (SPLIT_V, vec![whole, ints(&[count], &sizes), along], options![num_splits = count])
        };
        let slices = Vec::from_iter(parts.iter().map(|part| part.node));
        let last = views.as_ref().unwrap_or(&slices);
        let results = last.iter().map(|&node| self.result(node)).collect();
        self.joins.extend(slices.iter().chain(last).map(|&node| (node, None)));
        let lowered = Lowered { builtin, inputs, options };
        self.joins.insert(first, Some(Join { lowered, results }));
        Some(())
    }

    fn pack(&mut self, node: Node, Concat { inputs, axis }: &Concat) -> Option<()> {
        let (graph, result) = (self.graph, self.result(node));
        let view = |&thick: &Value| {
            let view = graph.producer(thick)?;
            let thin = *graph.op_of(view).operands().first()?;
            let fits = self.readers.get(&thick) == Some(&Some(node))
                && self.is_view(view, [thick, thin], &[*axis])
                && moves(graph.type_of(thin), graph.type_of(result));
            fits.then_some((view, Input::Value(thin)))
        };
        let (views, inputs): (Vec<Node>, Vec<Input>) =
            inputs.iter().map(view).collect::<Option<_>>()?;
        let options = options![values_count = inputs.len(), axis = *axis];
        self.joins.extend(views.into_iter().map(|view| (view, None)));
        let lowered = Lowered { builtin: PACK, inputs, options };
        self.joins.insert(node, Some(Join { lowered, results: vec![result] }));
        Some(())
    }

    /// The terms, if the node adds two float tensors of one shape.
    fn terms(&self, node: Node) -> Option<[Value; 2]> {
        let Op::Binary(op) = self.graph.op_of(node) else { return None };
        let [lhs, rhs] = [op.lhs, op.rhs].map(|term| self.graph.type_of(term));
        op.plain(BinaryKind::Add).ok().filter(|_| lhs.dtype == DType::F32 && lhs.same_shape(rhs))
    }

    /// `ADD_N` keeps less than even one `ADD`. It adds from the left, so a sum on the right stays.
    fn sum(&mut self, node: Node) -> Option<()> {
        let [mut first, last] = self.terms(node).filter(|_| !self.joins.contains_key(&node))?;
        let (mut terms, mut reader) = (vec![last], node);
        while let Some(inner) = self.graph.producer(first)
            && self.readers.get(&first) == Some(&Some(reader))
            && let Some([lhs, rhs]) = self.terms(inner)
        {
            self.joins.insert(inner, None);
            terms.push(rhs);
            (first, reader) = (lhs, inner);
        }
        let inputs = terms.into_iter().chain([first]).rev().map(Input::Value).collect();
        let lowered = Lowered { builtin: ADD_N, inputs, options: options![] };
        self.joins.insert(node, Some(Join { lowered, results: vec![self.result(node)] }));
        Some(())
    }

    /// A transpose and the product that has it on the left, whose kernel then keeps the copy for good.
    fn turn(&mut self, node: Node) -> Option<()> {
        /// A larger copy takes more than the transpose's records.
        const MOST_BYTES: i64 = 48;
        let (graph, turned) = (self.graph, self.result(node));
        let (Op::Transpose(transpose), reader) =
            (graph.op_of(node), (*self.readers.get(&turned)?)?)
        else {
            return None;
        };
        let Op::MatMul(op) = graph.op_of(reader) else { return None };
        let (ty, mut order) = (graph.type_of(turned), transpose.order.clone());
        order.swap(ty.rank() - 2, ty.rank() - 1);
        let is_small =
            ty.element_count().with_symbols_at(1)? <= MOST_BYTES / ty.dtype.width() as i64;
        (op.lhs == turned
            && order.is_sorted()
            && is_small
            && moves(graph.type_of(transpose.input), ty))
        .then_some(())?;
        let op = MatMul { lhs: transpose.input, transpose_lhs: !op.transpose_lhs, ..*op };
        let lowered = lower(graph, &op.into(), &[]).ok()?;
        self.joins.insert(node, None);
        self.joins.insert(reader, Some(Join { lowered, results: vec![self.result(reader)] }));
        Some(())
    }

    /// A slice of single indices, and the view that drops their axes.
    fn pick(&mut self, node: Node) -> Option<()> {
        let (graph, thick) = (self.graph, self.result(node));
        let Op::Slice(slice) = graph.op_of(node) else { return None };
        let view = (*self.readers.get(&thick)?).filter(|_| !self.joins.contains_key(&node))?;
        let (thin, starts, steps) =
            (self.result(view), graph.integers(slice.begin)?, graph.integers(slice.step)?);
        // The kernel does not clamp such an index. An empty axis would fail either way.
        let is_index = |&axis: &usize| {
            let reach = if starts[axis] < 0 { -starts[axis] } else { starts[axis] + 1 };
            let is_inside = reach == 1 || graph.shape(slice.input)[axis].at_least(reach);
            graph.shape(thick)[axis].is(1) && steps[axis] == 1 && is_inside
        };
        let mut axes = Vec::from_iter((0..graph.rank(thick)).filter(is_index));
        axes.sort_by_key(|&axis| slice.keeps(graph, axis));
        axes.truncate(graph.rank(thick).checked_sub(graph.rank(thin))?);
        (!axes.is_empty() && self.is_view(view, [thick, thin], &axes)).then_some(())?;
        let mut lowered = lower(graph, graph.op_of(node), &[]).ok()?;
        match part(graph, node, slice).filter(|_| is_gathered(graph.type_of(slice.input))) {
            Some((axis, Part { start, .. })) if axes == [axis] => {
                let inputs = vec![Input::Value(slice.input), scalar(start as usize)];
                lowered = Lowered { builtin: GATHER, inputs, options: options![axis = axis] };
            }
            _ if lowered.builtin == STRIDED_SLICE => {
                let mask = axes.iter().map(|axis| 1 << axis).sum();
                lowered.options.0.push(("shrink_axis_mask".into(), Setting::Integer(mask)));
            }
            _ => return None,
        }
        self.joins.insert(view, None);
        self.joins.insert(node, Some(Join { lowered, results: vec![thin] }));
        Some(())
    }
}
