//! Operators that keep a state from one call to the next.

use litesmith_ir::compose::while_loop;
use litesmith_ir::ops::*;
use litesmith_ir::{Builder, DType, Formula, Result, Value, ensure, error};

use super::{Call, Spelled, activate, one};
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

/// Where a cell's parts are among its operator's inputs.
#[derive(Clone, Copy)]
struct Places {
    /// The first of the weights, which come in a fixed order.
    weights: usize,
    /// The first of the states.
    state: usize,
    /// The first of the weights for a second input.
    extra: usize,
    /// The first of an LSTM's four scales for normalising.
    norms: usize,
}

/// Past the inputs of any operator.
const NOWHERE: usize = 1000;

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
        activation: c.size("fused_activation_function"),
        clips: [c.real("cell_clip"), c.real("proj_clip")],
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

struct Cell {
    places: Places,
    inputs: [usize; 2],
    is_lstm: bool,
    activation: usize,
    /// Of the memory and of the projection. Zero stands for none.
    clips: [f32; 2],
}

fn product(b: &mut Builder, input: Value, filter: Value) -> Result<Value> {
    if b.rank(filter) == 1 {
        return b.build(input * filter);
    }
    let bias = b.zero_bias(filter, 0)?;
    b.op(FullyConnected { input, filter, bias, activation: Activation::None })
}

/// Besides the clamps that any layer can fuse, these kernels have two more.
fn squash(b: &mut Builder, x: Value, activation: usize) -> Result<Value> {
    match (ACTIVATIONS.get(activation), activation - ACTIVATIONS.len().min(activation)) {
        (Some(&clamp), _) => activate(b, x, clamp),
        (None, 0) => b.build(x.tanh()),
        (None, 1) => b.build(x.below(0.0).cast(DType::F32)),
        _ => Err(error!("there is no activation {activation}")),
    }
}

fn clipped(x: Formula, limit: f32) -> Formula {
    if limit > 0.0 { x.at_least(f64::from(-limit)).at_most(f64::from(limit)) } else { x }
}

impl Cell {
    /// The outputs of all steps, and the last state.
    fn along(
        &self,
        b: &mut Builder,
        operands: &[Option<Value>],
        initial: &[Value],
        axis: usize,
        backwards: bool,
    ) -> Result<(Value, Vec<Value>)> {
        let steps = b.size_of(operands[self.inputs[0]].expect("the layer has checked it"), axis)?;
        let mut sizes = b.sizes_of(initial[0])?;
        sizes.insert(axis, steps);
        let (shape, zero) = (b.join_sizes(&sizes)?, b.scalar(DType::F32, 0.0));
        let outputs = b.op(BroadcastTo { input: zero, shape })?;
        let carried = [&[b.scalar(DType::I32, 0.0), outputs], initial].concat();
        let steady: Vec<Value> =
            [steps].into_iter().chain(operands.iter().flatten().copied()).collect();
        let results = while_loop(
            b,
            &carried,
            &steady,
            |b, carried, steady| b.build(carried[0].below(steady[0])),
            |b, carried, steady| {
                let time =
                    if backwards { b.build(steady[0] - carried[0] - 1.0)? } else { carried[0] };
                let mut seen = steady[1..].iter().copied();
                let mut operands: Vec<_> =
                    operands.iter().map(|v| v.and_then(|_| seen.next())).collect();
                for place in self.inputs {
                    if let Some(Some(sequence)) = operands.get_mut(place) {
                        *sequence = b.gather(*sequence, time, axis)?;
                    }
                }
                let state = self.step(b, &operands, &carried[2..])?;
                let mut begin = [b.scalar(DType::I32, 0.0); 3];
                begin[axis] = time;
                let (begin, update) = (b.join_sizes(&begin)?, b.expand_dims(state[0], axis)?);
                let outputs = b.op(Overwrite { input: carried[1], update, begin })?;
                Ok([b.build(carried[0] + 1.0)?, outputs].into_iter().chain(state).collect())
            },
        )?;
        Ok((results[1], results[2..].to_vec()))
    }

    /// The next state, whose first part is the output too.
    fn step(
        &self,
        b: &mut Builder,
        operands: &[Option<Value>],
        state: &[Value],
    ) -> Result<Vec<Value>> {
        // Some writers give an empty tensor for an input that is left out.
        let present: Vec<_> =
            operands.iter().map(|v| v.filter(|&v| !b.type_of(v).element_count().is(0))).collect();
        let optional = |place: usize| present.get(place).copied().flatten();
        let needed =
            |place: usize| optional(place).ok_or_else(|| error!("input {place} is missing"));
        let (Places { weights, extra, norms, .. }, gates) =
            (self.places, if self.is_lstm { 4 } else { 1 });
        let sum = |b: &mut Builder, gate: usize| {
            let own = product(b, needed(self.inputs[0])?, needed(weights + gate)?)?;
            let sum = own + product(b, state[0], needed(weights + gates + gate)?)?;
            match optional(self.inputs[1]) {
                Some(second) => Ok(sum + product(b, second, needed(extra + gate)?)?),
                None => Ok::<_, litesmith_ir::Diagnostic>(sum),
            }
        };
        if !self.is_lstm {
            let sum = sum(b, 0)? + needed(weights + 2)?;
            let sum = b.build(sum)?;
            return Ok(vec![squash(b, sum, self.activation)?]);
        }

        // The gates are for input, forgetting, new memory and output. All but the third may see the
        // memory through a peephole.
        let gate = |b: &mut Builder, gate: usize, memory: Value| {
            let mut sum = sum(b, gate)?;
            if let Some(peephole) = optional(weights + 8 + gate.min(2)).filter(|_| gate != 2) {
                sum = sum + memory * peephole;
            }
            if let Some(scale) = optional(norms + gate) {
                let input = b.build(sum)?;
                sum =
                    b.op(Standardize { kind: StandardizeKind::Layer, input, epsilon: Real(1e-8) })?
                        * scale;
            }
            b.build(sum + needed(weights + 11 + gate)?)
        };
        let forget = gate(b, 1, state[1])?;
        let forget = b.build(forget.logistic())?;
        let admit = match optional(weights) {
            Some(_) => gate(b, 0, state[1])?.logistic(),
            None => 1.0 - forget,
        };
        let new = gate(b, 2, state[1])?;
        let memory = forget * state[1] + admit * squash(b, new, self.activation)?;
        let memory = b.build(clipped(memory, self.clips[0]))?;
        let output = gate(b, 3, memory)?.logistic() * squash(b, memory, self.activation)?;
        let mut output = b.build(output)?;
        if let Some(projection) = optional(weights + 15) {
            let projected = product(b, output, projection)?;
            let projected =
                optional(weights + 16).map_or(projected.into(), |bias| projected + bias);
            output = b.build(clipped(projected, self.clips[1]))?;
        }
        Ok(vec![output, memory])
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
    let activation = c.size("fused_activation_function");
    squash(c, sums, activation)
}
