//! Copies a float graph into a quantized one. A value crosses between floats and grids, or between
//! two grids, wherever a user needs it in another form than its producer made it in.

mod control;
mod layers;
mod lstm;
mod scales;
mod tables;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

pub(crate) use layers::trained_scales;
use litesmith_ir::events::{Event, Listener};
use litesmith_ir::ops::*;
use litesmith_ir::{
    Builder, Constant, DType, Graph, Node, Op, Origin, Quantization, Result,
    SMALLEST_NARROW_WEIGHTS, Tensor, Type, Value, Values, ensure,
};
use litesmith_target::Target as Device;
use litesmith_target::micro::is_fused_lstm;
pub(crate) use scales::Scales;

use crate::fitting::Fitter;
use crate::grids;
use crate::plan::Plan;
use crate::ranges::{Ranges, Target};
use crate::recipe::Choice;
use crate::roles::{Role, role};
use crate::settings::Budget;

/// What becomes of a float input or output.
#[derive(Clone)]
pub(crate) enum Edge {
    Float,
    /// These integers, on whatever grid suits the value.
    Integer(DType),
    On(Grid),
}

/// Weights that several functions use, and that should be stored once.
#[derive(Clone, Default)]
pub(crate) struct SharedWeights {
    pub filters: HashSet<Constant>,
    rounded: HashMap<(Constant, Choice), (Constant, Arc<Quantization>)>,
}

/// `old` values are those of the plan's graph, and `new` ones those of the builder.
pub(crate) struct Rebuild<'a> {
    plan: &'a Plan<'a>,
    device: &'a Device,
    shared: &'a mut SharedWeights,
    listener: &'a Listener<'a>,
    /// By old value.
    targets: Vec<Target>,
    fitter: Option<Fitter<'a>>,
}

pub(crate) struct Rebuilt {
    pub graph: Graph,
    /// Each product in the old graph, with its result in the new one.
    pub products: Vec<(Node, Value)>,
}

pub(crate) fn grid_of(b: &Graph, new: Value) -> Option<Grid> {
    let ty = b.type_of(new);
    Some(Grid { dtype: ty.dtype, quantization: ty.quantization.clone()? })
}

fn grid(dtype: DType, quantization: Quantization) -> Grid {
    Grid { dtype, quantization: Arc::new(quantization) }
}

/// What `new` was before it was turned into floats, if it was.
fn undequantized(b: &Builder, new: Value) -> Value {
    match b.producer(new).map(|node| b.op_of(node)) {
        Some(&Op::Dequantize(Dequantize { input }))
            if grid_of(b, input).is_some_and(|grid| {
                grid.quantization.is_per_tensor() && grid.quantization.bits.is_none()
            }) =>
        {
            input
        }
        _ => new,
    }
}

fn onto(b: &mut Builder, new: Value, to: Grid) -> Result<Value> {
    let input = undequantized(b, new);
    match b.weight(input) {
        _ if grid_of(b, input).as_ref() == Some(&to) => Ok(input),
        Some(weight) => Ok(b.quantized_literal(
            weight.quantized(to.dtype, to.quantization.clone()),
            Some(to.quantization),
        )),
        // No kernel goes straight between unsigned bytes and 16 bits.
        None if b.dtype(input) != DType::F32
            && [b.dtype(input), to.dtype].contains(&DType::U8)
            && b.dtype(input).width() != to.dtype.width() =>
        {
            let input = in_floats(b, input)?;
            b.op(Quantize { input, to })
        }
        None => b.op(Quantize { input, to }),
    }
}

fn in_floats(b: &mut Builder, new: Value) -> Result<Value> {
    if b.type_of(new).is_quantized() { b.op(Dequantize { input: new }) } else { Ok(new) }
}

/// The same real numbers in an edge's integers.
fn edge_grid(inner: Grid, edge: DType) -> Grid {
    if edge == DType::U8 { grid(edge, grids::shifted(&inner.quantization, 128)) } else { inner }
}

fn signed(edge: DType) -> DType {
    if edge == DType::U8 { DType::I8 } else { edge }
}

impl<'a> Rebuild<'a> {
    pub fn new(
        plan: &'a Plan,
        ranges: &Ranges,
        device: &'a Device,
        shared: &'a mut SharedWeights,
        listener: &'a Listener,
    ) -> Self {
        Self { plan, device, shared, listener, targets: ranges.targets(plan), fitter: None }
    }

    /// Layers are fitted to the `samples`, if there are any.
    pub fn run(
        mut self,
        [inputs, outputs]: [&[Edge]; 2],
        samples: Option<(Budget, Vec<Vec<Tensor>>)>,
    ) -> Result<Rebuilt> {
        let (graph, mut b, mut products) = (self.plan.graph, Builder::default(), Vec::new());
        let inputs =
            graph.inputs().iter().zip(inputs).map(|(&input, edge)| self.input(&mut b, input, edge));
        let inputs = inputs.collect::<Result<Values>>()?;
        self.fitter = samples
            .map(|(budget, samples)| Fitter::new(self.plan, budget, samples, &b, &inputs))
            .transpose()?;
        let news = b.inline_with(graph, &inputs, |b, node, op| {
            let news = self.node(b, node, op)?;
            if let Some(fitter) = &mut self.fitter {
                fitter.advance(node, b, &news)?;
            }
            if crate::plan::is_product(graph.op_of(node)) {
                products.push((node, news[0]));
            }
            (self.listener)(Event::Advanced { steps: 1 });
            Ok(news)
        })?;
        let news = news
            .into_iter()
            .zip(graph.outputs())
            .zip(outputs)
            .map(|((new, &old), edge)| self.output(&mut b, old, new, edge));
        let news = news.collect::<Result<Values>>()?;
        Ok(Rebuilt { graph: b.finish(&news), products })
    }

    /// The grid that a value should be made on.
    fn wanted(&self, old: Value, dtype: DType) -> Grid {
        match &self.targets[old.index()] {
            Target::Trained(to) if to.dtype == dtype => to.clone(),
            Target::Trained(to) => {
                grid(dtype, grids::exactly(dtype, grids::reach(to.dtype, &to.quantization)))
            }
            Target::Range(range) if self.plan.graph.is_weight(old) => {
                grid(dtype, grids::exactly(dtype, *range))
            }
            Target::Range(range) => grid(dtype, grids::activation(dtype, *range)),
        }
    }

    /// The grid that a value is on, or else the one that it should go on.
    fn grid(&self, b: &Builder, old: Value, new: Value, dtype: DType) -> Grid {
        let held = grid_of(b, undequantized(b, new)).filter(|grid| grid.dtype == dtype);
        held.unwrap_or_else(|| self.wanted(old, dtype))
    }

    fn has_range(&self, old: Value) -> bool {
        !matches!(self.targets[old.index()], Target::Range(range) if !range.finite || range.min > range.max)
    }

    fn input(&self, b: &mut Builder, old: Value, edge: &Edge) -> Result<Value> {
        let ty = self.plan.graph.type_of(old);
        let to = match edge {
            _ if ty.dtype != DType::F32 => return b.input(ty.clone()),
            Edge::Float => return b.input(ty.clone()),
            Edge::On(to) => return b.input(ty.quantized(to.dtype, to.quantization.clone())),
            &Edge::Integer(dtype) => edge_grid(self.wanted(old, signed(dtype)), dtype),
        };
        if !self.has_range(old) && self.plan.graph.use_count(old) > 0 {
            return Err(litesmith_ir::error!(
                "an input has no range, so it cannot be {}",
                to.dtype
            )
            .help("pass `--input-range NAME=MIN,MAX` or `--calibration`"));
        }
        let input = b.input(ty.quantized(to.dtype, to.quantization))?;
        onto(b, input, self.wanted(old, signed(to.dtype)))
    }

    fn output(&self, b: &mut Builder, old: Value, new: Value, edge: &Edge) -> Result<Value> {
        b.origin = b.producer(new).map_or_else(Origin::default, |node| b.origin_of(node).clone());
        match edge {
            _ if self.plan.graph.dtype(old) != DType::F32 => Ok(new),
            Edge::Float => in_floats(b, new),
            Edge::On(to) => onto(b, new, to.clone()),
            &Edge::Integer(dtype) => {
                ensure!(
                    self.has_range(old) || b.type_of(new).is_quantized(),
                    "an output has no finite range, so it cannot be {dtype}"
                );
                let to = edge_grid(self.grid(b, old, new, signed(dtype)), dtype);
                onto(b, new, to)
            }
        }
    }

    fn node(&mut self, b: &mut Builder, node: Node, op: Op) -> Result<Values> {
        let choice = self.plan.settings.choice(self.plan.graph, node);
        let made = match (&op, self.plan.precision(node)) {
            (Op::If(_) | Op::While(_), _) => return self.control(b, node, op),
            _ if is_fused_lstm(&op) => {
                let has_ranges = self.has_range(self.plan.graph.op_of(node).operands()[0])
                    && self.has_range(self.plan.graph.results(node)[0]);
                if has_ranges {
                    return self.lstm(b, node, &op);
                }
                None
            }
            _ if op.stays_whole() => return self.control(b, node, op),
            (Op::Quantize(Quantize { input, to }), _)
            | (Op::FakeQuantize(FakeQuantize { input, to, .. }), Some(_)) => {
                Some(onto(b, *input, to.clone())?)
            }
            (_, Some(dtype)) if op.weights().is_some() => {
                Some(self.integer_layer(b, node, &op, dtype, choice)?)
            }
            (&Op::Unary(Unary { kind: UnaryKind::Silu, input }), Some(dtype)) => {
                Some(self.silu(b, node, input, dtype)?)
            }
            (_, Some(dtype)) => return self.integer_op(b, node, op, dtype),
            (Op::Gather(gather), None) => self.lookup(b, node, gather, choice)?,
            (_, None) => self.float_layer(b, node, &op, choice)?,
        };
        made.map_or_else(|| self.float_op(b, node, op, choice), |made| Ok([made][..].into()))
    }

    fn float_op(&self, b: &mut Builder, node: Node, op: Op, choice: Choice) -> Result<Values> {
        let (graph, mut news) = (self.plan.graph, op.operands());
        for (new, old) in news.iter_mut().zip(graph.op_of(node).operands()) {
            if graph.dtype(old) == DType::F32 && !matches!(op, Op::Shape(_)) {
                *new = in_floats(b, *new)?;
                *new = self.stored_smaller(b, &op, *new, choice)?;
            }
        }
        b.op_as(op.with_leading_operands(&news), &self.declared(node, None))
    }

    /// A float op's large constant, in the bits that the mode has for it.
    fn stored_smaller(
        &self,
        b: &mut Builder,
        op: &Op,
        new: Value,
        choice: Choice,
    ) -> Result<Value> {
        /// What half floats hold with all their digits, given that most values are below the largest.
        const HALF_MAGNITUDES: std::ops::RangeInclusive<f32> = 1e-4..=65504.0;
        let is_large = |constant: &&Constant| {
            constant.len() >= SMALLEST_NARROW_WEIGHTS && constant.shape().len() > 1
        };
        let Some(constant) = b.constant(new).filter(is_large).cloned() else { return Ok(new) };
        match choice.mode {
            crate::Quantize::None => Ok(new),
            crate::Quantize::Float16 => {
                let magnitudes = scales::magnitudes(&constant, constant.len());
                let fits = magnitudes
                    .is_some_and(|all| all[0] == 0.0 || HALF_MAGNITUDES.contains(&all[0]));
                let halves = b.literal(constant.halved());
                if fits { b.build(halves.cast(DType::F32)) } else { Ok(new) }
            }
            _ if matches!(op, Op::MatMul(_)) && !self.plan.settings.only_trained => {
                tables::whole(b, &constant).map_or(Ok(new), |stored| in_floats(b, stored))
            }
            _ => Ok(new),
        }
    }

    fn integer_op(&self, b: &mut Builder, node: Node, op: Op, dtype: DType) -> Result<Values> {
        let graph = self.plan.graph;
        let (olds, mut news, result) =
            (graph.op_of(node).operands(), op.operands(), graph.results(node)[0]);
        let reals: Vec<usize> =
            (0..olds.len()).filter(|&i| graph.dtype(olds[i]) == DType::F32).collect();
        let mut given: Vec<Grid> =
            reals.iter().map(|&i| self.grid(b, olds[i], news[i], dtype)).collect();
        let wanted = self.wanted(result, dtype);
        let after =
            |sum_scale| grid(dtype, grids::after((*wanted.quantization).clone(), sum_scale));
        let scale = |grid: &Grid| grid.quantization.scale();
        let made = match role(&op, dtype) {
            Role::Weighted => unreachable!("layers are made apart"),
            Role::Reads if matches!(op, Op::Shape(_)) => return b.op_with_results(op),
            Role::Reads => None,
            Role::Fixed(fixed) => Some(grid(dtype, fixed)),
            Role::Inherits => Some(given[0].clone()),
            Role::Rescales => Some(after(given.iter().map(scale).fold(0.0, f32::max))),
            Role::Multiplies => {
                if let (Op::MatMul(_), Some(weight)) =
                    (&op, b.weight(news[1]).filter(|_| given[1].quantization.zero_points != [0]))
                {
                    given[1] = grid(
                        dtype,
                        Quantization::per_tensor(
                            grids::weight_scale(weight.extremes(None)[0].magnitude(), 127.0),
                            0,
                        ),
                    );
                }
                // A kernel with a fixed grid has left it off centre. A trained grid must stay as it is.
                if let Some(rhs) = self.plan.centred_operand(node)
                    && let Target::Range(range) = self.targets[rhs.index()]
                    && given[1].quantization.zero_points != [0]
                {
                    given[1] = grid(dtype, grids::exactly(dtype, grids::centred(range)));
                }
                Some(after(given.iter().map(scale).product()))
            }
            Role::Picks => {
                // Operands that are on one grid already stay there, if it reaches far enough:
                // a second rounding could only lose.
                let holds = |grid: &Grid| match &self.targets[result.index()] {
                    Target::Range(range) => {
                        let (reach, step) = (grids::reach(dtype, &grid.quantization), scale(grid));
                        reach.min - step <= range.min && range.max <= reach.max + step
                    }
                    Target::Trained(_) => false,
                };
                let mut made = reals.iter().filter_map(|&i| grid_of(b, news[i]));
                let first = made
                    .next()
                    .filter(|first| first.dtype == dtype && made.all(|grid| grid == *first));
                // On Micro, an input that several ops take parts of is rounded once for all.
                let is_shared = reals.len() == 1
                    && self.plan.settings.saves_arena(self.device)
                    && graph.inputs().contains(&olds[reals[0]])
                    && graph.use_count(olds[reals[0]]) > 1;
                let shared = first
                    .or(is_shared.then(|| given[0].clone()))
                    .filter(|grid| reals.len() == 1 || holds(grid))
                    .unwrap_or_else(|| wanted.clone());
                given.fill(shared.clone());
                Some(shared)
            }
        };
        for (index, to) in reals.into_iter().zip(given) {
            news[index] = onto(b, news[index], to)?;
        }
        b.op_as(op.with_leading_operands(&news), &self.declared(node, made))
    }

    /// SiLU has no kernel, but stays whole up to here so that its range is cut as one function's.
    fn silu(&self, b: &mut Builder, node: Node, new: Value, dtype: DType) -> Result<Value> {
        let graph = self.plan.graph;
        let given = self.grid(b, graph.op_of(node).operands()[0], new, dtype);
        let input = onto(b, new, given.clone())?;
        let logistic = Unary { kind: UnaryKind::Logistic, input }.into();
        let Role::Fixed(fixed) = role(&logistic, dtype) else {
            unreachable!("its kernel has one grid")
        };
        let wanted = self.wanted(graph.results(node)[0], dtype).quantization;
        let made = grids::after((*wanted).clone(), given.quantization.scale() * fixed.scale());
        let rhs = b.op_as(logistic, &self.declared(node, Some(grid(dtype, fixed))))?[0];
        let product =
            Binary { kind: BinaryKind::Mul, lhs: input, rhs, activation: Activation::None };
        Ok(b.op_as(product.into(), &self.declared(node, Some(grid(dtype, made))))?[0])
    }

    /// A node's result types, with the real ones on `grid` if there is one.
    fn declared(&self, node: Node, grid: Option<Grid>) -> Vec<Type> {
        let declared = |&old: &Value| match (self.plan.graph.type_of(old), &grid) {
            (ty, Some(grid)) if ty.dtype == DType::F32 => {
                ty.quantized(grid.dtype, grid.quantization.clone())
            }
            (ty, _) => ty.clone(),
        };
        self.plan.graph.results(node).iter().map(declared).collect()
    }
}
