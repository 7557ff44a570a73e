//! Copies a float graph into a quantized one. A value crosses between floats and grids, or between
//! two grids, wherever a user needs it in another form than its producer made it in.

use std::sync::Arc;

use litesmith_ir::ops::{Dequantize, Grid, Quantize, Weights};
use litesmith_ir::{
    Builder, DType, Graph, Node, Op, Origin, Quantization, Result, Type, Value, Values, ensure,
};
use litesmith_target::Target;

use crate::plan::{Plan, real_operands};
use crate::roles::{Role, role};
use crate::{Statistics, grids};

pub struct Quantized {
    pub graph: Graph,
    /// The names and origins of the ops that still compute in floats.
    pub float_ops: Vec<(&'static str, Origin)>,
}

/// Quantizes to int8. `edges` is the type that float inputs and outputs get: `f32`, `i8` or `u8`.
pub fn quantize(
    graph: &Graph,
    statistics: &Statistics,
    target: &Target,
    edges: DType,
) -> Result<Quantized> {
    let rebuild = Rebuild { graph, plan: Plan::new(graph, statistics, target), edges };
    let mut b = Builder::default();
    let inputs = graph
        .inputs()
        .iter()
        .map(|&input| rebuild.input(&mut b, input))
        .collect::<Result<Values>>()?;
    let outputs = b.inline_with(graph, &inputs, |b, node, op| rebuild.node(b, node, op))?;
    let outputs = outputs
        .into_iter()
        .zip(graph.outputs())
        .map(|(new, &old)| rebuild.output(&mut b, old, new));
    let outputs = outputs.collect::<Result<Values>>()?;

    let (graph, mut float_ops) = (b.finish(&outputs), Vec::new());
    graph.walk(&mut |graph, node| {
        let op = graph.op_of(node);
        if !real_operands(graph, op).is_empty() && !matches!(op, Op::Quantize(_) | Op::Shape(_)) {
            float_ops.push((op.name(), graph.origin_of(node).clone()));
        }
    });
    Ok(Quantized { graph, float_ops })
}

/// `old` values are those of `graph`, and `new` ones those of the builder.
struct Rebuild<'a> {
    graph: &'a Graph,
    plan: Plan,
    edges: DType,
}

fn grid_of(b: &Builder, new: Value) -> Option<Quantization> {
    b.type_of(new).quantization.as_deref().cloned()
}

/// `new` on a grid of `dtype`.
fn onto(b: &mut Builder, new: Value, dtype: DType, grid: Quantization) -> Result<Value> {
    if b.dtype(new) == dtype && b.type_of(new).quantization.as_deref() == Some(&grid) {
        return Ok(new);
    }
    let quantization = Arc::new(grid);
    match b.constant(new).filter(|constant| constant.dtype() == DType::F32) {
        Some(constant) => {
            let rounded = constant.quantized(dtype, (*quantization).clone());
            Ok(b.quantized_literal(rounded, Some(quantization)))
        }
        None => b.op(Quantize { input: new, to: Grid { dtype, quantization } }),
    }
}

fn in_floats(b: &mut Builder, new: Value) -> Result<Value> {
    if b.type_of(new).is_quantized() { b.op(Dequantize { input: new }) } else { Ok(new) }
}

impl Rebuild<'_> {
    /// The grid that a value is on, or else the one that it should go on.
    fn grid(&self, b: &Builder, old: Value, new: Value) -> Quantization {
        grid_of(b, new).unwrap_or_else(|| grids::activation(self.plan.range(old)))
    }

    /// The same real numbers as an int8 grid has, in the type of the model's edges.
    fn edge_grid(&self, grid: &Quantization) -> Quantization {
        let shift = if self.edges == DType::U8 { 128 } else { 0 };
        Quantization::per_tensor(grid.scale(), grid.zero_points[0] + shift)
    }

    fn input(&self, b: &mut Builder, old: Value) -> Result<Value> {
        let ty = self.graph.type_of(old);
        if ty.dtype != DType::F32 || self.edges == DType::F32 {
            return b.input(ty.clone());
        }
        let grid = grids::activation(self.plan.range(old));
        let input = b.input(ty.quantized(self.edges, Arc::new(self.edge_grid(&grid))))?;
        onto(b, input, DType::I8, grid)
    }

    fn output(&self, b: &mut Builder, old: Value, new: Value) -> Result<Value> {
        if self.graph.dtype(old) != DType::F32 {
            return Ok(new);
        }
        b.origin = b.producer(new).map_or_else(Origin::default, |node| b.origin_of(node).clone());
        if self.edges == DType::F32 {
            return in_floats(b, new);
        }
        ensure!(
            self.plan.range(old).finite,
            "an output is infinite or NaN on the calibration data, which {} cannot hold",
            self.edges
        );
        let grid = self.edge_grid(&self.grid(b, old, new));
        onto(b, new, self.edges, grid)
    }

    fn node(&self, b: &mut Builder, node: Node, op: Op) -> Result<Values> {
        let (olds, mut news) = (self.graph.op_of(node).operands(), op.operands());
        let reals: Vec<usize> =
            (0..olds.len()).filter(|&i| self.graph.dtype(olds[i]) == DType::F32).collect();
        if !self.plan.is_integer(node) {
            for index in reals {
                news[index] = in_floats(b, news[index])?;
            }
            return b.op_as(op.with_leading_operands(&news), &self.declared(node, None));
        }
        let range = self.plan.range(self.graph.results(node)[0]);
        let mut grids: Vec<Quantization> =
            reals.iter().map(|&i| self.grid(b, olds[i], news[i])).collect();
        let result = match role(&op) {
            Role::Reads => return b.op_with_results(op),
            Role::Weighted => return self.layer(b, node, &op, grids.remove(0)),
            Role::Fixed(grid) => grid,
            Role::Inherits => grids[0].clone(),
            Role::Rescales => grids::activation_after(
                range,
                grids.iter().map(Quantization::scale).fold(0.0, f32::max),
            ),
            Role::Multiplies => {
                if matches!(op, Op::MatMul(_)) && b.constant(news[1]).is_some() {
                    grids[1] = grids::symmetric(self.plan.range(olds[1]));
                }
                grids::activation_after(range, grids.iter().map(Quantization::scale).product())
            }
            Role::Picks => {
                // Operands that are on one grid already stay there, if it reaches far enough:
                // a second rounding could only lose.
                let holds = |grid: &Quantization| {
                    let reach = |stored: i32| grid.scale() * (stored - grid.zero_points[0]) as f32;
                    reach(-129) <= range.min && range.max <= reach(128)
                };
                let mut made = reals.iter().filter_map(|&i| grid_of(b, news[i]));
                let first = made.next().filter(|first| made.all(|grid| grid == *first));
                let shared = first.filter(|grid| reals.len() == 1 || holds(grid));
                let shared = shared.unwrap_or_else(|| grids::activation(range));
                grids.fill(shared.clone());
                shared
            }
        };
        for (index, grid) in reals.into_iter().zip(grids) {
            news[index] = onto(b, news[index], DType::I8, grid)?;
        }
        b.op_as(op.with_leading_operands(&news), &self.declared(node, Some(result)))
    }

    fn layer(
        &self,
        b: &mut Builder,
        node: Node,
        op: &Op,
        input_grid: Quantization,
    ) -> Result<Values> {
        let Weights { input, filter, bias, output_axis } = op.weights().expect("a weighted op");
        let biases = b.constant(bias).expect("the plan requires constant weights").to_f32s();
        let range = self.plan.range(self.graph.results(node)[0]);
        let grids =
            grids::layer(input_grid.scale(), self.plan.filter(node), output_axis, &biases, range);
        let operands = [
            onto(b, input, DType::I8, input_grid)?,
            onto(b, filter, DType::I8, grids.filter)?,
            onto(b, bias, DType::I32, grids.bias)?,
        ];
        b.op_as(op.with_leading_operands(&operands), &self.declared(node, Some(grids.result)))
    }

    /// A node's result types, on `grid` if there is one.
    fn declared(&self, node: Node, grid: Option<Quantization>) -> Vec<Type> {
        let (types, grid) =
            (self.graph.results(node).iter().map(|&v| self.graph.type_of(v)), grid.map(Arc::new));
        types
            .map(|ty| grid.clone().map_or_else(|| ty.clone(), |grid| ty.quantized(DType::I8, grid)))
            .collect()
    }
}
