//! Recurrent layers, as loops. The optimizer unrolls the short ones.

use litesmith_ir::compose::{Step, counted_loop};

use super::elementwise::activate;
use super::matrices::linear;
use super::prelude::*;

pub const OPS: Table = &[
    ("RNN", |n| layer(n, Cell::Plain)),
    ("GRU", |n| layer(n, Cell::Gru)),
    ("LSTM", |n| layer(n, Cell::Lstm)),
];

#[derive(Clone, Copy, PartialEq)]
enum Cell {
    Plain,
    Gru,
    Lstm,
}

/// An activation's name, and its `alpha` and `beta`.
type Function = (String, [Option<f64>; 2]);

/// What one direction's steps need, apart from tensors.
struct Stepper<'f> {
    cell: Cell,
    size: i64,
    functions: &'f [Function],
    clip: Option<f64>,
}

/// The activations of all directions. Each takes from the lists only the numbers that it uses.
fn functions(n: &Node, defaults: &[&str], directions: usize) -> Result<Vec<Function>> {
    let names: Vec<String> = match n.texts("activations") {
        Some(names) => {
            names.iter().map(|name| String::from_utf8_lossy(name).to_lowercase()).collect()
        }
        None => defaults.repeat(directions).into_iter().map(String::from).collect(),
    };
    ensure!(names.len() >= defaults.len() * directions, "it has too few activations");
    let [mut alphas, mut betas] = ["activation_alpha", "activation_beta"]
        .map(|list| n.floats(list).unwrap_or(&[]).iter().map(|&number| f64::from(number)));
    let function = |name: String| {
        let given = match name.as_str() {
            "affine" | "scaledtanh" | "hardsigmoid" => [alphas.next(), betas.next()],
            "leakyrelu" | "thresholdedrelu" | "elu" => [alphas.next(), None],
            _ => [None, None],
        };
        (name, given)
    };
    Ok(names.into_iter().map(function).collect())
}

impl Stepper<'_> {
    /// `count` gates from `first` on, of all those that lie along an axis.
    fn gates(
        &self,
        b: &mut Builder,
        all: Value,
        axis: usize,
        [first, count]: [i64; 2],
    ) -> Result<Value> {
        b.slice_axis(all, axis, [first * self.size, (first + count) * self.size, 1])
    }

    fn activate(&self, b: &mut Builder, which: usize, x: impl Into<Formula>) -> Result<Value> {
        let (x, (name, given)) = (x.into(), &self.functions[which]);
        let clip = self.clip.filter(|_| which < 2);
        let x = b.build(clip.map_or(x.clone(), |clip| x.at_least(-clip).at_most(clip)))?;
        activate(b, name, x, *given)
    }

    /// The next state, from the input's share of the gates and the recurrent weights.
    fn step(
        &self,
        n: &mut Node,
        given: Value,
        state: &[Value],
        weights: &[Value],
    ) -> Result<Vec<Value>> {
        let (&[filter, bias, ..], hidden) = (weights, state[0]) else { unreachable!() };
        let recurrent = |b: &mut Builder, x: Value, gates: [i64; 2]| {
            let (filter, bias) = (self.gates(b, filter, 0, gates)?, self.gates(b, bias, 0, gates)?);
            linear(b, x, filter, Some(bias))
        };
        match self.cell {
            Cell::Plain => {
                let sums = recurrent(n, hidden, [0, 1])? + given;
                Ok(vec![self.activate(n, 0, sums)?])
            }
            Cell::Gru => {
                let sums = recurrent(n, hidden, [0, 2])? + self.gates(n, given, 1, [0, 2])?;
                let both = self.activate(n, 0, sums)?;
                let (update, reset) =
                    (self.gates(n, both, 1, [0, 1])?, self.gates(n, both, 1, [1, 1])?);
                let recalled = if n.flag("linear_before_reset") {
                    recurrent(n, hidden, [2, 1])? * reset
                } else {
                    let kept = n.build(hidden * reset)?;
                    recurrent(n, kept, [2, 1])?.into()
                };
                let sums = recalled + self.gates(n, given, 1, [2, 1])?;
                let fresh = self.activate(n, 1, sums)?;
                Ok(vec![n.build(fresh + update * (hidden - fresh))?])
            }
            Cell::Lstm => {
                let sums = recurrent(n, hidden, [0, 4])? + given;
                let sums = n.build(sums)?;
                // The gates are input, output, forget and cell. The first three may see the memory.
                let gate = |b: &mut Builder, gate: i64, memory: Value| {
                    let mut sum = Formula::from(self.gates(b, sums, 1, [gate, 1])?);
                    if let Some(&peepholes) = weights.get(2).filter(|_| gate < 3) {
                        sum = sum + memory * self.gates(b, peepholes, 0, [gate, 1])?;
                    }
                    self.activate(b, usize::from(gate == 3), sum)
                };
                let (input, fresh) = (gate(n, 0, state[1])?, gate(n, 3, state[1])?);
                let forget =
                    if n.flag("input_forget") { 1.0 - input } else { gate(n, 2, state[1])?.into() };
                let memory = n.build(forget * state[1] + input * fresh)?;
                let output = gate(n, 1, memory)? * self.activate(n, 2, memory)?;
                Ok(vec![n.build(output)?, memory])
            }
        }
    }

    /// All outputs of one direction, and its last state. `x` is `[time, batch, features]`.
    fn run(
        &self,
        n: &mut Node,
        x: Value,
        direction: i64,
        backwards: bool,
    ) -> Result<(Value, Values)> {
        let own = |n: &mut Node, index: usize, rank: usize, axis: usize| {
            let all = n.has(index).then(|| n.ranked(index, rank..=rank)).transpose()?;
            all.map(|all| n.index_axis(all, axis, direction)).transpose()
        };
        let (filter, recurrent) =
            own(n, 1, 3, 0)?.zip(own(n, 2, 3, 0)?).ok_or_else(|| error!("it has no weights"))?;
        let gates = [1, 3, 4][self.cell as usize];
        let expected = Type::new(DType::F32, [Dim::Fixed(gates * self.size), self.size.into()]);
        expected.meet(n.type_of(recurrent))?;
        let biases = match own(n, 3, 2, 0)? {
            Some(both) => {
                [self.gates(n, both, 0, [0, gates])?, self.gates(n, both, 0, [gates, gates])?]
            }
            None => [n.zero_bias(recurrent, 0)?; 2],
        };
        let (length, sizes) = (n.size_of(x, 0)?, [n.size_of(x, 1)?, n.index(self.size)]);
        let (input, shape) = (n.scalar(DType::F32, 0.0), n.join_sizes(&sizes)?);
        let (zeros, axis) = (n.op(BroadcastTo { input, shape })?, usize::from(n.flag("layout")));
        let states = 5..6 + usize::from(self.cell == Cell::Lstm);
        let initial = states
            .map(|index| Ok(own(n, index, 3, axis)?.unwrap_or(zeros)))
            .collect::<Result<Vec<_>>>()?;

        let lengths = n.optional(4)?.map_or(Ok(length), |lengths| n.append_axes(lengths, 1))?;
        let is_masked = lengths != length
            && (n.splat(lengths).is_none() || n.splat(lengths) != n.splat(length));
        let mut steady =
            vec![linear(n, x, filter, Some(biases[0]))?, length, lengths, recurrent, biases[1]];
        steady.extend(own(n, 7, 2, 0)?);
        let blanks = &[zeros][..usize::from(n.wants(0))];
        let (last, outputs) =
            counted_loop(n, length, &initial, &steady, blanks, |n, counter, state, steady| {
                let time = if backwards { n.build(steady[1] - 1.0 - counter)? } else { counter };
                let given = n.gather(steady[0], time, 0)?;
                let mut next = self.step(n, given, state, &steady[3..])?;
                let mut output = next[0];
                if is_masked {
                    let inside = n.build(time.below(steady[2]))?;
                    output = n.build(inside.select(output, 0.0))?;
                    for (new, &old) in next.iter_mut().zip(state) {
                        *new = n.build(inside.select(*new, old))?;
                    }
                }
                Ok(Step { carried: next, rows: vec![output; blanks.len()], place: time })
            })?;
        Ok((outputs.first().copied().unwrap_or(zeros), last))
    }
}

fn layer(n: &mut Node, cell: Cell) -> Result<Items> {
    let (x, recurrent, batch_first) = (n.ranked(0, 3..=3)?, n.ranked(2, 3..=3)?, n.flag("layout"));
    let x = if batch_first { n.move_axis(x, 0, 1)? } else { x };
    let backwards: &[bool] = match n.choice("direction", "forward reverse bidirectional")? {
        "forward" => &[false],
        "reverse" => &[true],
        _ => &[false, true],
    };
    let defaults: &[&str] = match cell {
        Cell::Plain => &["tanh"],
        Cell::Gru => &["sigmoid", "tanh"],
        Cell::Lstm => &["sigmoid", "tanh", "tanh"],
    };
    let (functions, size) =
        (functions(n, defaults, backwards.len())?, n.fixed_size(recurrent, 2)? as i64);
    ensure!(n.float("clip").is_none_or(|clip| clip > 0.0), "`clip` must be positive");
    // For each output, what each direction gives.
    let mut results = vec![Vec::new(); 2 + usize::from(cell == Cell::Lstm)];
    for ((direction, &backwards), functions) in
        (0..).zip(backwards).zip(functions.chunks(defaults.len()))
    {
        let (outputs, last) = Stepper { cell, size, functions, clip: n.float("clip") }
            .run(n, x, direction, backwards)?;
        results
            .iter_mut()
            .zip([outputs].into_iter().chain(last))
            .for_each(|(all, own)| all.push(own));
    }
    let joined = |parts: &Vec<Value>| {
        let batch_axis = n.rank(parts[0]) - 2;
        let stacked = n.stack(parts, batch_axis)?;
        if batch_first { n.move_axis(stacked, batch_axis + 1, 0) } else { Ok(stacked) }
    };
    many(results.iter().map(joined).collect::<Result<Vec<_>>>()?)
}
