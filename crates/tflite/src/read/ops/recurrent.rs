//! Operators that keep a state from one call to the next.

use litesmith_ir::ops::*;
use litesmith_ir::{Result, Value, ensure, error};
use litesmith_target::recurrent::{Cell, NOWHERE, Places, Squash, integer_state, product};

use super::{Call, Spelled, one};
use crate::schema::builtins::*;
use crate::schema::{ACTIVATIONS, Builtin};

pub(super) const ALL: &[Builtin] = &[
    LSTM,
    UNIDIRECTIONAL_SEQUENCE_LSTM,
    BIDIRECTIONAL_SEQUENCE_LSTM,
    RNN,
    UNIDIRECTIONAL_SEQUENCE_RNN,
    BIDIRECTIONAL_SEQUENCE_RNN,
    SVDF,
];

pub(super) fn spell(c: &mut Call) -> Spelled {
    let places = |weights, state, extra, norms| Places { weights, state, extra, norms };
    match c.builtin() {
        LSTM if c.flag("kernel_type") => basic_lstm(c).map(Some),
        LSTM | UNIDIRECTIONAL_SEQUENCE_LSTM => {
            one(layer(c, places(1, 18, NOWHERE, 20), [0, NOWHERE], false)?)
        }
        RNN | UNIDIRECTIONAL_SEQUENCE_RNN => {
            one(layer(c, places(1, 4, NOWHERE, NOWHERE), [0, NOWHERE], false)?)
        }
        BIDIRECTIONAL_SEQUENCE_LSTM => {
            both_ways(c, places(1, 35, 40, NOWHERE), places(18, 37, 44, NOWHERE), 39)
        }
        BIDIRECTIONAL_SEQUENCE_RNN => {
            both_ways(c, places(1, 4, 10, NOWHERE), places(5, 8, 11, NOWHERE), 9)
        }
        SVDF => one(svdf(c)?),
        _ => Ok(None),
    }
}

fn is_lstm(c: &Call) -> bool {
    matches!(c.builtin(), LSTM | UNIDIRECTIONAL_SEQUENCE_LSTM | BIDIRECTIONAL_SEQUENCE_LSTM)
}

/// A second input without weights of its own is the backward layer's only input.
fn both_ways(c: &mut Call, forward: Places, backward: Places, second: usize) -> Spelled {
    let is_present = |place| c.optional(place).is_some_and(|v| !c.type_of(v).element_count().is(0));
    let inputs = match (is_present(second), is_present(forward.extra + usize::from(is_lstm(c)))) {
        (true, true) => [[0, second]; 2],
        (true, false) => [[0, NOWHERE], [second, NOWHERE]],
        (false, _) => [[0, NOWHERE]; 2],
    };
    let outputs = vec![layer(c, forward, inputs[0], false)?, layer(c, backward, inputs[1], true)?];
    if c.flag("merge_outputs") { one(c.concat(outputs, 2)?) } else { Ok(Some(outputs)) }
}

/// Runs a cell on one step or along a sequence, and updates its state.
fn layer(c: &mut Call, places: Places, inputs: [usize; 2], backwards: bool) -> Result<Value> {
    let states = places.state..places.state + 1 + usize::from(is_lstm(c));
    let cell = Cell {
        places,
        inputs,
        is_lstm: is_lstm(c),
        squash: squash(c)?,
        clips: [c.real("cell_clip"), c.real("proj_clip")],
        grids: integer_state(c, &c.inputs, places),
    };
    let (input, operands) = (c.input(inputs[0])?, c.inputs.clone());
    // A state may be stored in any shape with the right number of elements.
    let time_axis =
        (c.rank(input) == 3).then(|| usize::from(c.builtin() != LSTM && !c.flag("time_major")));
    let (batch, rest) = (c.size_of(input, usize::from(time_axis == Some(0)))?, c.vector(&[-1]));
    let initial = states.clone().map(|place| c.builder.reshape_to(c.input(place)?, &[batch, rest]));
    let initial = initial.collect::<Result<Vec<_>>>()?;
    let (output, last) = match time_axis {
        Some(axis) => cell.along(c, &operands, &initial, axis, backwards)?,
        None => cell.step(c, &operands, &initial).map(|state| (state[0], state))?,
    };
    for (place, value) in states.zip(last) {
        c.inputs[place] = Some(c.builder.reshape_like(value, c.input(place)?)?);
    }
    Ok(output)
}

/// Besides the clamps that any layer can fuse, these kernels have two more.
fn squash(c: &Call) -> Result<Squash> {
    let activation = c.size("fused_activation_function");
    match (ACTIVATIONS.get(activation), activation - ACTIVATIONS.len().min(activation)) {
        (Some(&clamp), _) => Ok(Squash::Clamp(clamp)),
        (None, 0) => Ok(Squash::Tanh),
        (None, 1) => Ok(Squash::SignBit),
        _ => Err(error!("there is no activation {activation}")),
    }
}

/// The older kernel, with one matrix for all gates. It also gives two of its intermediate results.
fn basic_lstm(c: &mut Call) -> Result<Vec<Value>> {
    let [input, output, filter, bias, memory] = c.operands()?;
    let input = c.concat(vec![input, output], 1)?;
    let sums = c.op(FullyConnected { input, filter, bias, activation: Activation::None })?;
    let size = c.size_of(memory, 1)?;
    let gates = c.split(sums, 1, &[size; 4])?;
    let memory = c.build(gates[0].logistic() * gates[1].tanh() + gates[2].logistic() * memory)?;
    let output = c.build(gates[3].logistic() * memory.tanh())?;
    (c.inputs[1], c.inputs[4]) = (Some(output), Some(memory));
    Ok(vec![output, memory, input, sums])
}

/// Each filter weighs its own last few responses, and each unit sums `rank` neighbouring filters.
fn svdf(c: &mut Call) -> Result<Value> {
    let ([input, features, times], state, rank) = (c.operands()?, c.input(4)?, c.size("rank"));
    ensure!(c.rank(times) == 2 && c.rank(input) == 2, "the input and the weights must be matrices");
    let (filters, length) = (c.fixed_size(times, 0)?, c.fixed_size(times, 1)? as i64);
    ensure!(filters.checked_rem(rank) == Some(0), "the rank does not divide the filters");
    let (past, now) =
        (c.reshape(state, &[-1, filters as i64, length])?, product(c, input, features)?);
    let recent = vec![c.slice_axis(past, 2, [1, length, 1])?, c.expand_dims(now, 2)?];
    let recent = c.concat(recent, 2)?;
    c.inputs[4] = Some(c.reshape_like(recent, state)?);
    let weighted = c.build(recent * times)?;
    let units = c.reshape(weighted, &[-1, (filters / rank) as i64, rank as i64 * length])?;
    let sums = c.reduce(ReduceKind::Sum, units, &[2], false)?;
    let sums = c.optional(3).map_or(Ok(sums), |bias| c.build(sums + bias))?;
    squash(c)?.of(c, sums)
}
