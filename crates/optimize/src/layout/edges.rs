//! Channels-last inputs and outputs for a model whose images are channels-first.

use litesmith_ir::{Builder, Function, Graph, Node, Result};

use super::axes::{Flexible, Regrouping, is_reshape};
use crate::prelude::*;

/// A set of axes, a bit for each.
type Axes = u64;

const SIDES_OF_CHANNELS_LAST: Axes = 0b0110;
const SIDES_OF_CHANNELS_FIRST: Axes = 0b1100;

/// Returns the names of the inputs and outputs that changed. The graph must be as it was read,
/// because the transposes of images with one channel do not outlast optimization.
pub fn make_channels_last(function: &mut Function) -> Result<Vec<String>> {
    let (graph, mut changed) = (&function.graph, Vec::new());
    let sides = image_sides(graph);
    let mut turns = |value: Value, name: Option<&String>| {
        let is_image = graph.rank(value) == 4 && sides[value.index()] == SIDES_OF_CHANNELS_FIRST;
        name.filter(|_| is_image).inspect(|&name| changed.push(name.clone())).is_some()
    };
    let (mut b, mut inputs) = (Builder::default(), Vec::new());
    for (index, &input) in graph.inputs().iter().enumerate() {
        let mut ty = graph.type_of(input).clone();
        inputs.push(if turns(input, function.input_names.get(index)) {
            ty.shape[1..].rotate_left(1);
            let input = b.input(ty)?;
            b.move_axis(input, 3, 1)?
        } else {
            b.input(ty)?
        });
    }
    let mut outputs = b.inline(graph, &inputs)?;
    for (index, output) in outputs.iter_mut().enumerate() {
        if turns(graph.outputs()[index], function.output_names.get(index)) {
            *output = b.move_axis(*output, 1, 3)?;
        }
    }
    function.graph = b.finish(&outputs);
    Ok(changed)
}

/// By value, the axes that are a height or a width to some convolution, pool or resize.
fn image_sides(graph: &Graph) -> Vec<Axes> {
    let (schedule, mut sides) = (graph.schedule(), vec![0; graph.value_count()]);
    for &node in &schedule {
        let op = graph.op_of(node);
        if op.sliding(graph).is_some()
            || matches!(op, Op::TransposeConv(_) | Op::Resize(_) | Op::Blocks(_))
        {
            sides[op.operands()[0].index()] = SIDES_OF_CHANNELS_LAST;
            sides[graph.results(node)[0].index()] = SIDES_OF_CHANNELS_LAST;
        }
    }
    let mut spread = |node: Node, from: usize| {
        for (ends, links) in links(graph, node) {
            let known = sides[ends[from].index()];
            let linked = links.iter().filter(|link| link[from] & known != 0);
            let found = linked.fold(0, |all, link| all | link[1 - from]);
            if sides[ends[1 - from].index()] == 0 {
                sides[ends[1 - from].index()] = found;
            }
        }
    };
    // An input may meet its first image only where the two are combined, and an output likewise.
    schedule.iter().for_each(|&node| spread(node, 0));
    schedule.iter().rev().for_each(|&node| spread(node, 1));
    schedule.iter().for_each(|&node| spread(node, 0));
    sides
}

/// Each operand with the result, and the sets of their axes that correspond.
fn links(graph: &Graph, node: Node) -> Vec<([Value; 2], Vec<[Axes; 2]>)> {
    let (op, result) = (graph.op_of(node), graph.results(node)[0]);
    let operands = op.operands();
    let (data, links) = match (op, Flexible::of(graph, op, result)) {
        (Op::Transpose(op), _) => {
            (1, op.order.iter().enumerate().map(|(to, from)| [1 << from, 1 << to]).collect())
        }
        (_, Some(how)) if how.drops.is_empty() => {
            (how.data, (0..how.rank).map(|axis| [1 << axis; 2]).collect())
        }
        _ if is_reshape(op) => {
            let runs = Regrouping::new(graph.shape(operands[0]), graph.shape(result)).0;
            let sets = |run: [Vec<usize>; 2]| run.map(|axes| axes.iter().map(|a| 1 << a).sum());
            return vec![([operands[0], result], runs.into_iter().map(sets).collect())];
        }
        _ => (0, Vec::new()),
    };
    let whole = operands[..data].iter().filter(|&&value| graph.rank(value) == graph.rank(result));
    whole.map(|&operand| ([operand, result], links.clone())).collect()
}
