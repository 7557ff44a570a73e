//! Writes groups of ops as one `SPLIT`, `UNPACK` or `PACK`. Delegates prefer the ops, but in
//! Micro's arena each operator costs about 100 bytes.

use litesmith_ir::ops::{Concat, Slice};
use litesmith_ir::{Constant, DType, Graph, Node, Op, Type, Value};
use rustc_hash::FxHashMap;

use crate::schema::builtins::*;
use crate::write::lower::{Input, Lowered, operands};
use crate::write::options::options;

/// An operator that stands for several nodes.
pub struct Join {
    pub lowered: Lowered,
    pub results: Vec<Value>,
}

/// The nodes that are not written on their own, each with the operator to write in its place.
pub type Joins = FxHashMap<Node, Option<Join>>;

/// `nodes` are those that become operators, in order.
pub fn find_joins(graph: &Graph, nodes: &[Node]) -> Joins {
    let mut finder = Finder { graph, readers: FxHashMap::default(), joins: Joins::default() };
    for &node in nodes {
        for operand in operands(graph, graph.op_of(node)) {
            finder.readers.entry(operand).and_modify(|sole| *sole = None).or_insert(Some(node));
        }
    }
    finder.readers.extend(graph.outputs().iter().map(|&output| (output, None)));

    let mut families = FxHashMap::<_, Vec<Part>>::default();
    for &node in nodes {
        if let Op::Slice(slice) = graph.op_of(node)
            && let Some((axis, part)) = part(graph, node, slice)
        {
            families.entry((slice.input, axis)).or_default().push(part);
        }
    }
    families.into_iter().for_each(|((whole, axis), parts)| _ = finder.split(whole, axis, parts));
    for &node in nodes {
        if let Op::Concat(concat) = graph.op_of(node) {
            finder.pack(node, concat);
        }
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

    /// Whether the node is a view between `thick` and `thin`, which lacks its `axis` of size 1.
    fn is_view(&self, node: Node, [thick, thin]: [Value; 2], axis: usize) -> bool {
        let [thick, thin] = [thick, thin].map(|value| self.graph.type_of(value));
        let mut shape = thick.shape.clone();
        matches!(self.graph.op_of(node), Op::Reshape(_) | Op::Squeeze(_) | Op::ExpandDims(_))
            && has_constant_bounds(self.graph, node)
            && !self.joins.contains_key(&node)
            && shape.remove(axis).is(1)
            && thin.same_shape(&thick.with_shape(shape))
            && moves(thick, thin)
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
            self.is_view(reader, [thick, thin], axis).then_some(reader)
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
                && self.is_view(view, [thick, thin], *axis)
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
}
