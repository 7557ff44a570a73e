//! One step of each kind of recurrent cell.
//!
//! A cell's work has two parts: the projection of its input, which does not depend on the state and
//! so is done for all steps at once, and the step itself.

use litesmith_ir::compose::{Convolution, Edges};

use super::activations::{activate, apply, parts};
use super::convolution::Window;
use super::prelude::*;

pub const LAYERS: Table = &[
    (
        "SimpleRNNCell LSTMCell GRUCell",
        "states units activation recurrent_activation use_bias unit_forget_bias reset_after dropout \
         recurrent_dropout implementation",
        single_step,
    ),
    ("StackedRNNCells", "cells", |_| bail!("stacked cells are supported only inside `RNN`")),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Cell {
    Simple,
    Gru,
    Lstm,
    ConvLstm,
}

/// A cell that is called as a layer gives its output and its new state.
fn single_step(c: &mut Call) -> Result<Argument> {
    let (cell, x) = (Cell::of(c)?, c.floats()?);
    let state: Vec<Value> = c.get("states")?.flows()?.iter().map(|flow| flow.value).collect();
    ensure!(state.len() == cell.state_count(), "the cell needs {} states", cell.state_count());
    let projected = cell.project(c, x)?;
    let state = cell.step(c, projected, &state)?;
    Ok(Argument::List([state[0]].into_iter().chain(state).map(Argument::from).collect()))
}

impl Cell {
    pub fn of(c: &Call) -> Result<Self> {
        Ok(match c.layer.family().trim_end_matches("Cell") {
            "SimpleRNN" => Self::Simple,
            "GRU" => Self::Gru,
            "LSTM" => Self::Lstm,
            "ConvLSTM" => Self::ConvLstm,
            _ => bail!("`{}` is no recurrent cell", c.layer.class),
        })
    }

    /// The first state is the output.
    pub fn state_count(self) -> usize {
        if matches!(self, Self::Lstm | Self::ConvLstm) { 2 } else { 1 }
    }

    pub fn units(self, c: &Call) -> Result<usize> {
        c.size(if self == Self::ConvLstm { "filters" } else { "units" })
    }

    /// The units of all gates together.
    fn width(self, c: &Call) -> Result<usize> {
        let gates = match self {
            Self::Simple => 1,
            Self::Gru => 3,
            Self::Lstm | Self::ConvLstm => 4,
        };
        Ok(gates * self.units(c)?)
    }

    /// The bias of the input's projection, and that of the state's.
    fn biases(self, c: &mut Call) -> Result<[Option<Value>; 2]> {
        let width = self.width(c)?;
        if !c.flag("reset_after")? {
            return Ok([c.optional_weight("bias", &[width])?, None]);
        }
        let Some(both) = c.optional_weight("bias", &[2, width])? else { return Ok([None; 2]) };
        Ok([Some(c.index_axis(both, 0, 0)?), Some(c.index_axis(both, 0, 1)?)])
    }

    pub fn project(self, c: &mut Call, x: Value) -> Result<Value> {
        let channels = [c.channels(x)?, self.width(c)?];
        if self == Self::ConvLstm {
            let window = Window::of(c, "kernel_size")?;
            let kernel = window.kernel(c, "kernel", channels)?;
            let y = c.convolve(x, kernel, &window.how)?;
            return c.biased(y);
        }
        let (kernel, [bias, _]) = (c.weight("kernel", &channels)?, self.biases(c)?);
        c.dense(x, kernel, bias)
    }

    /// The next state.
    pub fn step(self, c: &mut Call, projected: Value, state: &[Value]) -> Result<Vec<Value>> {
        let channels = [self.units(c)?, self.width(c)?];
        let fed_back = if self == Self::ConvLstm {
            let window = Window::of(c, "kernel_size")?;
            let kernel = window.kernel(c, "recurrent_kernel", channels)?;
            c.convolve(
                state[0],
                kernel,
                &Convolution { edges: Edges::Same, ..Convolution::plain(window.size.len()) },
            )?
        } else {
            let kernel = c.weight("recurrent_kernel", &channels)?;
            if self == Self::Gru {
                return Ok(vec![gru(c, projected, state[0], kernel)?]);
            }
            c.dense(state[0], kernel, None)?
        };
        let sums = c.build(projected + fed_back)?;
        if self == Self::Simple { Ok(vec![activate(c, sums)?]) } else { lstm(c, sums, state[1]) }
    }
}

/// Cuts `sums` into gates. One op serves for all of them if their function is elementwise.
fn gates<const N: usize>(c: &mut Call, sums: Value) -> Result<[Value; N]> {
    const OPTION: &str = "recurrent_activation";
    if matches!(c.layer.config[OPTION].as_str(), Some("sigmoid" | "hard_sigmoid")) {
        let all = apply(c, OPTION, sums)?;
        return parts(c, all);
    }
    let mut gates = parts(c, sums)?;
    for gate in &mut gates {
        *gate = apply(c, OPTION, *gate)?;
    }
    Ok(gates)
}

fn lstm(c: &mut Call, sums: Value, carry: Value) -> Result<Vec<Value>> {
    let ([input, forget, _, output], [_, _, candidate, _]) = (gates(c, sums)?, parts(c, sums)?);
    let candidate = activate(c, candidate)?;
    let carry = c.build(forget * carry + input * candidate)?;
    let squashed = activate(c, carry)?;
    Ok(vec![c.build(output * squashed)?, carry])
}

fn gru(c: &mut Call, projected: Value, state: Value, kernel: Value) -> Result<Value> {
    let units = Cell::Gru.units(c)? as i64;
    // The part for the two gates, and that for the candidate.
    let cut = |c: &mut Call, x| -> Result<[Value; 2]> {
        Ok([c.slice_axis(x, 1, [0, 2 * units, 1])?, c.slice_axis(x, 1, [2 * units, 3 * units, 1])?])
    };
    let ([to_gates, to_candidate], resets_after) = (cut(c, projected)?, c.flag("reset_after")?);
    let [fed_to_gates, rest] = if resets_after {
        let [_, bias] = Cell::Gru.biases(c)?;
        let fed_back = c.dense(state, kernel, bias)?;
        cut(c, fed_back)?
    } else {
        let [for_gates, for_candidate] = cut(c, kernel)?;
        [c.dense(state, for_gates, None)?, for_candidate]
    };
    let sums = c.build(to_gates + fed_to_gates)?;
    let [update, reset] = gates(c, sums)?;
    let fed_to_candidate = if resets_after {
        c.build(reset * rest)?
    } else {
        let kept = c.build(reset * state)?;
        c.dense(kept, rest, None)?
    };
    let sum = c.build(to_candidate + fed_to_candidate)?;
    let candidate = activate(c, sum)?;
    c.build(candidate + update * (state - candidate))
}
