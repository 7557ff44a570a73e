//! Writes fewer tensors, as even a constant has a record in the arena.

use litesmith_ir::Graph;
use litesmith_ir::ops::{Setting, Settings};
use rustc_hash::FxHashMap;

use crate::schema::builtins::*;
use crate::write::lower::{Input, Lowered, is_zero};
use crate::write::model::Subgraph;

/// The options of a reshape hold no more sizes.
const MOST_SIZES: usize = 8;

/// Leaves out a bias of zeros, and moves a constant shape into the options.
pub fn drop_operands(graph: &Graph, lowered: &mut Lowered) {
    match (lowered.builtin, &lowered.inputs[..]) {
        (FULLY_CONNECTED, &[_, _, Input::Value(bias)]) if is_zero(graph, bias) => {
            lowered.inputs[2] = Input::Omitted;
        }
        (TRANSPOSE_CONV, &[_, _, _, Input::Value(bias)]) if is_zero(graph, bias) => {
            lowered.inputs.pop();
        }
        // In the options, the shape `[0]` would mean a scalar.
        (RESHAPE, &[_, Input::Value(shape)]) => {
            if let Some(sizes) = graph.integers(shape)
                && (1..=MOST_SIZES).contains(&sizes.len())
                && !sizes.contains(&0)
            {
                let sizes = Setting::List(sizes.iter().copied().map(Setting::Integer).collect());
                lowered.options = Settings(vec![("new_shape".into(), sizes)]);
                lowered.inputs.pop();
            }
        }
        _ => {}
    }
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
