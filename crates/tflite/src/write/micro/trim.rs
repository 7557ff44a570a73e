//! Writes fewer tensors and simpler operators, as even a constant has a record in the arena.

use litesmith_ir::ops::{Reshape, Setting, Settings, Slice};
use litesmith_ir::{DType, Graph, Node, Op, Type};
use rustc_hash::FxHashMap;

use crate::schema::builtins::*;
use crate::write::lower::{Input, Lowered, ints, is_zero, scalar};
use crate::write::model::Subgraph;
use crate::write::options::options;

/// The options of a reshape hold no more sizes.
const MOST_SIZES: usize = 8;

/// A gather lists no more indices in place of a slice's bounds.
const MOST_INDICES: i64 = 256;

/// Whether `GATHER` has a kernel for the type.
pub fn is_gathered(ty: &Type) -> bool {
    ty.dtype == DType::F32 || ty.dtype == DType::I8 && ty.is_quantized()
}

/// Gives a node's operator fewer operands, or replaces it by one that keeps less.
pub fn cheapen(graph: &Graph, node: Node, lowered: &mut Lowered) {
    match (lowered.builtin, graph.op_of(node)) {
        (FULLY_CONNECTED, Op::FullyConnected(op)) if is_zero(graph, op.bias) => {
            lowered.inputs[2] = Input::Omitted;
        }
        (TRANSPOSE_CONV, Op::TransposeConv(op)) if is_zero(graph, op.bias) => {
            lowered.inputs.pop();
        }
        // Other operators take their axis as a scalar, and can then share it.
        (_, Op::Reduce(op)) if op.axes.len() == 1 => lowered.inputs[1] = scalar(op.axes[0]),
        (RESHAPE, Op::Reshape(op)) => _ = reshape(graph, node, op).map(|other| *lowered = other),
        (STRIDED_SLICE, Op::Slice(op)) if lowered.options.get("shrink_axis_mask").is_none() => {
            _ = stride(graph, op).map(|other| *lowered = other);
        }
        _ => {}
    }
}

/// A reshape to a constant shape, without that tensor.
fn reshape(graph: &Graph, node: Node, op: &Reshape) -> Option<Lowered> {
    let (sizes, inputs) = (graph.integers(op.shape)?, vec![Input::Value(op.input)]);
    let (from, to) = (graph.type_of(op.input), graph.shape(graph.results(node)[0]));
    let is_added = |&axis: &usize| {
        let rest = [&to[..axis], &to[axis + 1..]].concat();
        to[axis].is(1) && from.same_shape(&from.with_shape(rest))
    };
    if let Some(axis) = (0..to.len()).find(is_added).filter(|_| is_gathered(from)) {
        let inputs = vec![Input::Value(op.input), scalar(axis)];
        return Some(Lowered { builtin: EXPAND_DIMS, inputs, options: options![] });
    }
    // In the options, the shape `[0]` would mean a scalar.
    (sizes.len().max(from.rank()) <= MOST_SIZES && !sizes.contains(&0)).then_some(())?;
    if sizes.is_empty() {
        return Some(Lowered {
            builtin: SQUEEZE,
            inputs,
            options: options![squeeze_dims = &[][..]],
        });
    }
    let sizes = Setting::List(sizes.into_iter().map(Setting::Integer).collect());
    Some(Lowered { builtin: RESHAPE, inputs, options: Settings(vec![("new_shape".into(), sizes)]) })
}

/// A slice that turns neighbouring axes round or steps along one, as a reversal or a gather.
fn stride(graph: &Graph, op: &Slice) -> Option<Lowered> {
    let ty = graph.type_of(op.input);
    let cut = Vec::from_iter((0..ty.rank()).filter(|&axis| !op.keeps(graph, axis)));
    let has_constant_bounds = [op.begin, op.end].iter().all(|&it| graph.constant(it).is_some());
    (has_constant_bounds && (is_gathered(ty) || ty.dtype == DType::I32)).then_some(())?;
    let (steps, spans) = (graph.integers(op.step)?, op.spans(graph).ok()?);
    let turns = |&axis: &usize| steps[axis] == -1 && spans[axis].count.same_as(&ty.shape[axis]);
    if cut.iter().all(turns) && cut.last()? - cut[0] + 1 == cut.len() {
        let inputs = vec![Input::Value(op.input), ints(cut.iter().map(|&axis| axis as i64))];
        return Some(Lowered { builtin: REVERSE_V2, inputs, options: options![] });
    }
    let [axis] = cut[..] else { return None };
    let (step, span) = (steps[axis], &spans[axis]);
    let (start, count) = (span.start.fixed()?, span.count.fixed()?);
    (is_gathered(ty) && (1..=MOST_INDICES).contains(&count)).then_some(())?;
    let inputs = vec![Input::Value(op.input), ints((0..count).map(|place| start + place * step))];
    Some(Lowered { builtin: GATHER, inputs, options: options![axis = axis] })
}

/// Makes one tensor of equal constants. An output stays apart, as it has a name to keep.
pub fn merge_constants(subgraph: &mut Subgraph) {
    let (mut known, mut numbers) = (FxHashMap::default(), Vec::new());
    for (index, tensor) in std::mem::take(&mut subgraph.tensors).into_iter().enumerate() {
        let next = subgraph.tensors.len() as i32;
        let is_plain = tensor.buffer != 0 && tensor.scales < 0 && tensor.sparsity.is_none();
        let number = match is_plain && !subgraph.outputs.contains(&(index as i32)) {
            true => *known.entry((tensor.buffer, tensor.ty.clone())).or_insert(next),
            false => next,
        };
        numbers.push(number);
        subgraph.tensors.extend((number == next).then_some(tensor));
    }
    let Subgraph { tensors, inputs, outputs, operators, .. } = subgraph;
    let operands = operators.iter_mut().flat_map(|operator| {
        operator.inputs.iter_mut().chain(&mut operator.outputs).chain(&mut operator.intermediates)
    });
    let scales = tensors.iter_mut().map(|tensor| &mut tensor.scales);
    for tensor in operands.chain(inputs).chain(outputs).chain(scales).filter(|t| **t >= 0) {
        *tensor = numbers[*tensor as usize];
    }
}
