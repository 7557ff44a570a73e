//! Adds up the arena, by going through the runtime's start in its order. Sizes are those of a
//! 64-bit build.

use std::collections::BTreeSet;

use super::ALIGNMENT;
use super::kernels::{TENSOR_RECORD, kernel, list_bytes, requests};
use super::plan::Plan;
use crate::schema::builtins::*;
use crate::write::model::{Model, Operator, Subgraph, Tensor};

const POINTER: u64 = 8;
/// The allocators and the planner, in the variants that record allocations, which are the larger.
const ALLOCATORS: u64 = 448;
const OPTIONS_ALLOCATOR: u64 = 16;
const VARIABLE_TABLE: u64 = 16;
const VARIABLE_RECORD: u64 = 40;
const SUBGRAPH_RECORD: u64 = 24;
const OPERATOR_RECORD: u64 = 64;
/// A tensor as applications and starting kernels see it, and its quantization.
const FULL_TENSOR: u64 = 64;
const QUANTIZATION: u64 = 24;
/// While the model starts, the head holds the requests for scratch buffers, and room for more.
const REQUEST: u64 = 16;
const SPARE_REQUESTS: u64 = 12;
/// The planner's notes on each tensor or scratch buffer, and on each of those that it places.
const LIFETIME: u64 = 32;
const PLACEMENT: u64 = 40;

/// The bytes taken from the arena's end, which is aligned.
struct Tail(u64);

impl Tail {
    fn take(&mut self, bytes: u64, alignment: u64) {
        if bytes > 0 {
            self.0 = (self.0 + bytes).next_multiple_of(alignment);
        }
    }

    fn take_full_tensor(&mut self, tensor: &Tensor) {
        self.take(FULL_TENSOR, POINTER);
        if let Some(grid) = &tensor.ty.quantization {
            self.take(QUANTIZATION, POINTER);
            self.take(list_bytes(grid.scales.len()), 4);
        }
    }
}

/// The arena in which the model starts, and the bytes that are in use from then on.
pub fn sizes(model: &Model, plan: &Plan) -> (u64, u64) {
    let subgraphs = &model.subgraphs;
    let tensors = || subgraphs.iter().flat_map(|subgraph| &subgraph.tensors);
    let operators = || subgraphs.iter().flat_map(|s| s.operators.iter().map(move |op| (s, op)));
    let kernels = || operators().filter_map(|(_, operator)| kernel(operator.code.0));
    let (tensor_count, scratch_count) = (tensors().count() as u64, plan.scratch_buffers as u64);

    let mut tail = Tail(ALLOCATORS);
    if !model.resources.is_empty() {
        tail.take(VARIABLE_TABLE, ALIGNMENT);
        tail.take(VARIABLE_RECORD * model.resources.len() as u64, ALIGNMENT);
    }
    tail.take(OPTIONS_ALLOCATOR + SUBGRAPH_RECORD * subgraphs.len() as u64, POINTER);
    tail.take(TENSOR_RECORD * tensor_count + OPERATOR_RECORD * operators().count() as u64, POINTER);
    kernels().for_each(|kernel| tail.take(kernel.options.0, kernel.options.1));
    kernels().for_each(|kernel| tail.take(kernel.state, ALIGNMENT));

    let (mut starting, mut variables) = (0, BTreeSet::new());
    for (subgraph, operator) in operators() {
        requests(subgraph, operator).lasting.iter().for_each(|&size| tail.take(size, ALIGNMENT));
        if let Some((name, value)) = assignment(subgraph, operator)
            && variables.insert(name)
        {
            tail.take(value.stored_bytes(), ALIGNMENT);
        }
        starting = starting.max(tail.0 + inspection_bytes(subgraph, operator));
    }
    tail.take(POINTER * scratch_count, POINTER);
    tensors().filter(|t| t.is_variable).for_each(|t| tail.take(t.stored_bytes(), ALIGNMENT));

    let notes = POINTER * subgraphs.len() as u64 + LIFETIME * (tensor_count + scratch_count);
    let placements = PLACEMENT * plan.buffers as u64;
    let planner = notes.next_multiple_of(ALIGNMENT) + placements.next_multiple_of(ALIGNMENT);
    starting = starting.max(tail.0 + planner) + REQUEST * (scratch_count + SPARE_REQUESTS);

    for main in subgraphs.iter().take(1) {
        for edges in [&main.inputs, &main.outputs] {
            tail.take(POINTER * edges.len() as u64, ALIGNMENT);
            edges.iter().for_each(|&edge| tail.take_full_tensor(&main.tensors[edge as usize]));
        }
    }
    let used = plan.head_bytes + tail.0;
    (used.max(starting).next_multiple_of(ALIGNMENT), used.next_multiple_of(ALIGNMENT))
}

/// The name of the variable that an operator assigns, and the value.
fn assignment<'a>(subgraph: &'a Subgraph, operator: &Operator) -> Option<(&'a str, &'a Tensor)> {
    let (ASSIGN_VARIABLE, &[handle, value]) = (operator.code.0, &operator.inputs[..]) else {
        return None;
    };
    Some((&subgraph.tensor(handle)?.name, subgraph.tensor(value)?))
}

/// At least what a kernel borrows to look at its operands, which some do twice.
fn inspection_bytes(subgraph: &Subgraph, operator: &Operator) -> u64 {
    let mut borrowed = Tail(0);
    let operands = operator.inputs.iter().chain(&operator.outputs);
    operands.filter_map(|&t| subgraph.tensor(t)).for_each(|t| borrowed.take_full_tensor(t));
    2 * borrowed.0.next_multiple_of(POINTER)
}
