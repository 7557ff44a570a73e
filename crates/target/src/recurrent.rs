//! What LiteRT's recurrent kernels compute. A file's operators are read as this, and it is the
//! meaning of the fused LSTM that a model for Micro gets.

use litesmith_ir::compose::while_loop;
use litesmith_ir::ops::*;
use litesmith_ir::{Builder, DType, Formula, Result, Value, error};

/// Where a cell's parts are among its operator's inputs.
#[derive(Clone, Copy)]
pub struct Places {
    /// The first of the weights, which come in a fixed order.
    pub weights: usize,
    /// The first of the states.
    pub state: usize,
    /// The first of the weights for a second input.
    pub extra: usize,
    /// The first of an LSTM's four scales for normalising.
    pub norms: usize,
}

/// Past the inputs of any operator.
pub const NOWHERE: usize = 1000;

/// Integer kernels hold each product for a gate in 16 bits, which reach this far.
const LARGEST_PRODUCT: f32 = 8.0;

pub struct Cell {
    pub places: Places,
    pub inputs: [usize; 2],
    pub is_lstm: bool,
    pub squash: Squash,
    /// Of the memory and of the projection. Zero stands for none.
    pub clips: [f32; 2],
    /// What an integer LSTM rounds its output and its memory to in each step.
    pub grids: Option<[Grid; 2]>,
}

pub fn product(b: &mut Builder, input: Value, filter: Value) -> Result<Value> {
    if b.rank(filter) == 1 {
        return b.build(input * filter);
    }
    let bias = b.zero_bias(filter, 0)?;
    b.op(FullyConnected { input, filter, bias, activation: Activation::None })
}

/// What a cell applies to its new memory and to its output.
#[derive(Clone, Copy)]
pub enum Squash {
    Clamp(Activation),
    Tanh,
    SignBit,
}

impl Squash {
    pub fn of(self, b: &mut Builder, x: Value) -> Result<Value> {
        b.build(match self {
            Self::Clamp(Activation::None) => x.into(),
            Self::Clamp(Activation::Relu) => x.at_least(0.0),
            Self::Clamp(Activation::Relu6) => x.at_least(0.0).at_most(6.0),
            Self::Clamp(Activation::ReluN1To1) => x.at_least(-1.0).at_most(1.0),
            Self::Tanh => x.tanh(),
            Self::SignBit => x.below(0.0).cast(DType::F32),
        })
    }
}

/// The grids of an LSTM's output and memory, if its `operands` were dequantized from integers and
/// it does not normalise.
pub fn integer_state(b: &Builder, operands: &[Option<Value>], places: Places) -> Option<[Grid; 2]> {
    let grid = |place: usize| {
        let Dequantize { input } =
            *Dequantize::from_op(b.op_of(b.producer((*operands.get(place)?)?)?))?;
        Some(Grid { dtype: b.dtype(input), quantization: b.type_of(input).quantization.clone()? })
    };
    let normalises = operands.get(places.norms + 1).is_some_and(Option::is_some);
    Some([grid(places.state)?, grid(places.state + 1)?]).filter(|_| !normalises)
}

fn clipped(x: Formula, limit: f32) -> Formula {
    if limit > 0.0 { x.at_least(f64::from(-limit)).at_most(f64::from(limit)) } else { x }
}

impl Cell {
    /// The outputs of all steps, and the last state.
    pub fn along(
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
    pub fn step(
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
            return Ok(vec![self.squash.of(b, sum)?]);
        }

        // The gates are for input, forgetting, new memory and output. All but the third may see the
        // memory through a peephole.
        let gate = |b: &mut Builder, gate: usize, memory: Value| {
            let (bias, mut sum) = (needed(weights + 11 + gate)?, sum(b, gate)?);
            if self.grids.is_some() {
                let own = product(b, needed(self.inputs[0])?, needed(weights + gate)?)? + bias;
                let fed_back = product(b, state[0], needed(weights + gates + gate)?)?.into();
                sum = clipped(own, LARGEST_PRODUCT) + clipped(fed_back, LARGEST_PRODUCT);
            }
            if let Some(peephole) = optional(weights + 8 + gate.min(2)).filter(|_| gate != 2) {
                sum = sum + memory * peephole;
            }
            if let Some(scale) = optional(norms + gate) {
                let input = b.build(sum)?;
                sum =
                    b.op(Standardize { kind: StandardizeKind::Layer, input, epsilon: Real(1e-8) })?
                        * scale;
            }
            b.build(if self.grids.is_some() { sum } else { sum + bias })
        };
        let forget = gate(b, 1, state[1])?;
        let forget = b.build(forget.logistic())?;
        let admit = match optional(weights) {
            Some(_) => gate(b, 0, state[1])?.logistic(),
            None => 1.0 - forget,
        };
        let new = gate(b, 2, state[1])?;
        let memory = forget * state[1] + admit * self.squash.of(b, new)?;
        let memory = b.build(clipped(memory, self.clips[0]))?;
        let memory = self.rounded(b, memory, 1)?;
        let output = gate(b, 3, memory)?.logistic() * self.squash.of(b, memory)?;
        let mut output = b.build(output)?;
        if let Some(projection) = optional(weights + 15) {
            let projected = product(b, output, projection)?;
            let projected =
                optional(weights + 16).map_or(projected.into(), |bias| projected + bias);
            output = b.build(clipped(projected, self.clips[1]))?;
        }
        Ok(vec![self.rounded(b, output, 0)?, memory])
    }

    fn rounded(&self, b: &mut Builder, input: Value, state: usize) -> Result<Value> {
        let Some(grids) = &self.grids else { return Ok(input) };
        let input = b.op(Quantize { input, to: grids[state].clone() })?;
        b.op(Dequantize { input })
    }
}
