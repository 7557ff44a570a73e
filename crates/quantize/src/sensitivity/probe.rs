//! Runs a sample forwards and then backwards, to find how much an error in each element of each
//! tensor would change the outputs.

use std::collections::{HashMap, HashSet};

use litesmith_exec::Program;
use litesmith_ir::ops::ReduceKind;
use litesmith_ir::{Builder, DType, Graph, Machine, Result, Tensor, Type, Value, Values};

use super::gradients::Backward;
use crate::Statistics;

/// The gradients are those of one number: the outputs, each scaled to unit length, summed up with
/// random signs. The mean square of an error's effect on that is the error's share of the outputs'
/// power. Where an op has no gradient, its operands count as outputs.
pub(crate) struct Probe {
    program: Program,
    /// What stands for each value of the model in the program.
    copies: HashMap<Value, Value>,
    kept: HashSet<Value>,
    /// By gradient: the model's values that it belongs to.
    gradients: HashMap<Value, Vec<Value>>,
}

/// The tensors of a forward run.
pub(crate) struct Forward<'a>(&'a Probe, &'a HashMap<Value, Tensor>);

impl Forward<'_> {
    /// Of a value of the model that the probe keeps. None if it has turned out to be constant.
    pub fn get(&self, value: Value) -> Option<&Tensor> {
        self.1.get(self.0.copies.get(&value)?)
    }
}

struct Tape {
    b: Builder,
    gradients: HashMap<Value, Value>,
}

impl Tape {
    fn has_gradient(&self, value: Value) -> bool {
        let is_fixed = self.b.type_of(value).extents().is_some_and(|shape| !shape.contains(&0));
        self.b.dtype(value) == DType::F32 && is_fixed && !self.b.is_weight(value)
    }

    fn add(&mut self, value: Value, gradient: Value) -> Result<()> {
        let earlier = self.gradients.get(&value);
        let sum = earlier.map_or(Ok(gradient), |&earlier| self.b.build(earlier + gradient))?;
        self.gradients.insert(value, sum);
        Ok(())
    }

    fn count_as_output(&mut self, value: Value) -> Result<()> {
        if !self.has_gradient(value) {
            return Ok(());
        }
        let b = &mut self.b;
        let (signs, squares) = (b.input(b.type_of(value).clone())?, b.build(value.square())?);
        let power = b.reduce(ReduceKind::Sum, squares, &Vec::from_iter(0..b.rank(value)), false)?;
        let gradient = b.build(signs * (power + 1e-30).rsqrt())?;
        self.add(value, gradient)
    }
}

impl Probe {
    /// For samples of the same shapes as `like`. A run shows the gradients of the `wanted` values,
    /// and keeps the tensors of those and of `others`.
    pub fn new(
        graph: &Graph,
        statistics: &Statistics,
        like: &[Tensor],
        [wanted, others]: [&[Value]; 2],
    ) -> Result<Self> {
        let mut b = Builder::default();
        let fixed = |(&input, tensor): (&Value, &Tensor)| {
            b.input(graph.type_of(input).meet(&Type::fixed(tensor.dtype(), tensor.shape()))?)
        };
        let inputs = graph.inputs().iter().zip(like).map(fixed).collect::<Result<Values>>()?;
        let mut copies: HashMap<Value, Value> =
            graph.inputs().iter().copied().zip(inputs.iter().copied()).collect();
        let outputs = b.inline_with(graph, &inputs, |b, node, op| {
            let olds = graph.results(node);
            let types = Vec::from_iter(olds.iter().map(|&old| graph.type_of(old).clone()));
            let news = b.op_as(op, &types)?;
            copies.extend(olds.iter().copied().zip(news.iter().copied()));
            Ok(news)
        })?;

        let (mut tape, mut done) = (Tape { b, gradients: HashMap::new() }, HashSet::new());
        outputs.iter().try_for_each(|&output| tape.count_as_output(output))?;
        for node in graph.schedule().into_iter().rev() {
            let result = copies[&graph.results(node)[0]];
            let Some(copy) = tape.b.producer(result).filter(|&copy| done.insert(copy)) else {
                continue;
            };
            let operands = tape.b.op_of(copy).operands();
            if matches!(tape.b.op_of(copy), litesmith_ir::Op::Shape(_)) {
                continue;
            }
            let all_fixed = operands.iter().all(|&each| tape.b.type_of(each).extents().is_some());
            let given = tape.gradients.get(&result).copied().filter(|_| all_fixed);
            for (index, (&operand, old)) in
                operands.iter().zip(graph.op_of(node).operands()).enumerate()
            {
                if !tape.has_gradient(operand) {
                    continue;
                }
                let magnitude = statistics.extremes(old).magnitude().clamp(1e-12, 1e12);
                let found = given.map(|given| {
                    Backward::new(&mut tape.b, copy, given)?.operand(index, magnitude)
                });
                match found.transpose()?.flatten() {
                    Some(gradient) => tape.add(operand, gradient)?,
                    None => tape.count_as_output(operand)?,
                }
            }
        }

        // The forward run comes first. Of the gradients, only those that nothing else needs are
        // outputs, so that the memory of the rest is reused.
        let (mut ends, mut gradients) = (outputs.to_vec(), HashMap::<Value, Vec<Value>>::new());
        let mut needed = vec![false; tape.b.value_count()];
        for &old in wanted {
            let Some(&gradient) = copies.get(&old).and_then(|copy| tape.gradients.get(copy)) else {
                continue;
            };
            gradients.entry(gradient).or_default().push(old);
            ends.extend((!needed[gradient.index()]).then_some(gradient));
            let mut waiting = vec![gradient];
            while let Some(value) = waiting.pop() {
                if !std::mem::replace(&mut needed[value.index()], true) {
                    waiting.extend(
                        tape.b
                            .producer(value)
                            .into_iter()
                            .flat_map(|node| tape.b.op_of(node).operands()),
                    );
                }
            }
        }
        let kept = wanted.iter().chain(others).filter_map(|old| copies.get(old)).copied().collect();
        Ok(Self { program: Program::new(&tape.b.finish(&ends))?, copies, kept, gradients })
    }

    pub fn fits(&self, sample: &[Tensor]) -> bool {
        let graph = self.program.graph();
        let fits = |(&input, tensor): (&Value, &Tensor)| {
            graph.type_of(input).extents().is_some_and(|shape| shape[..] == *tensor.shape())
        };
        graph.inputs().iter().zip(sample).all(fits)
    }

    /// Calls `visit` with each wanted value and its gradient. `seed` picks the signs.
    pub fn run(
        &self,
        mut inputs: Vec<Tensor>,
        seed: usize,
        machine: &mut Machine,
        mut visit: impl FnMut(Value, &Tensor, Forward),
    ) -> Result<()> {
        let (graph, mut rng) = (self.program.graph(), fastrand::Rng::with_seed(seed as u64));
        for &signs in &graph.inputs()[inputs.len()..] {
            let shape = graph.type_of(signs).extents().expect("shapes are fixed");
            let mut signs = Tensor::allocate(&mut machine.pool, DType::F32, &shape);
            signs.values_mut::<f32>().fill_with(|| if rng.bool() { 1.0 } else { -1.0 });
            inputs.push(signs);
        }
        let mut held = HashMap::new();
        let mut observe = |value: Value, tensor: &mut Tensor| {
            if self.kept.contains(&value) {
                held.insert(value, tensor.clone());
            }
            for &old in self.gradients.get(&value).into_iter().flatten() {
                visit(old, tensor, Forward(self, &held));
            }
        };
        self.program.run(inputs, machine, &mut observe)?;
        held.into_values().for_each(|tensor| tensor.recycle(&mut machine.pool));
        Ok(())
    }
}
