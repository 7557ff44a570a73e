//! Measures what quantization has cost, and finds the layers that are to blame.

use std::collections::HashMap;

use litesmith_exec::{Deviation, Program, from_edge, to_edge};
use litesmith_ir::ops::{Dequantize, Quantize};
use litesmith_ir::{Builder, DType, Function, Graph, Machine, Node, Result, Tensor, Value, Values};
use litesmith_kernels::Cpu;
use rayon::prelude::*;

use crate::rebuild::{Rebuilt, grid_of};

/// Below this, quantization is likely to cost accuracy that users notice.
pub const POOR_SQNR_DB: f64 = 15.0;

#[derive(Clone, Debug, Default)]
pub struct Assessment {
    pub samples: usize,
    /// Each output of real numbers, against the float model's.
    pub outputs: Vec<(String, Deviation)>,
}

impl Assessment {
    pub fn worst(&self) -> Option<&(String, Deviation)> {
        self.outputs.iter().max_by(|a, b| a.1.relative_noise().total_cmp(&b.1.relative_noise()))
    }

    pub fn reaches(&self, sqnr_db: f64) -> bool {
        self.worst().is_none_or(|(_, error)| error.sqnr_db() >= sqnr_db)
    }
}

/// A few samples, with the float model's outputs.
pub(crate) struct Reference<'a> {
    pub function: &'a Function,
    pub cases: Vec<(Vec<Tensor>, &'a [Tensor])>,
}

/// The error that one product alone causes in the worst output, relative to that output.
pub(crate) struct Blame {
    pub name: String,
    pub op: &'static str,
    pub noise: f64,
}

impl Reference<'_> {
    /// `found` has each case's outputs as `graph` gives them.
    fn measure(&self, graph: &Graph, found: &[Vec<Tensor>]) -> Assessment {
        let is_real = |(_, (_, ty)): &(usize, (&str, &litesmith_ir::Type))| {
            ty.dtype.is_float() || ty.is_quantized()
        };
        let output = |(place, (name, ty)): (usize, (&str, _))| {
            let mut error = Deviation::default();
            for ((_, expected), found) in self.cases.iter().zip(found) {
                error.add(
                    &from_edge(expected[place].clone(), ty),
                    &from_edge(found[place].clone(), graph.type_of(graph.outputs()[place])),
                );
            }
            (name.into(), error)
        };
        Assessment {
            samples: found.len(),
            outputs: self.function.outputs().enumerate().filter(is_real).map(output).collect(),
        }
    }

    pub fn assess(&self, quantized: &Graph) -> Result<Assessment> {
        let program = Program::new(quantized)?;
        let run = |machine: &mut Machine, (inputs, _): &(Vec<Tensor>, _)| {
            let edge = |(tensor, &input): (&Tensor, &Value)| {
                to_edge(tensor.clone(), quantized.type_of(input))
            };
            program.run(inputs.iter().zip(quantized.inputs()).map(edge).collect(), machine, &mut ())
        };
        let found = self
            .cases
            .par_iter()
            .map_init(|| Machine::new(Cpu::serial()), run)
            .collect::<Result<Vec<_>>>()?;
        Ok(self.measure(quantized, &found))
    }

    /// Runs `float` on so many `cases` with one product at a time as it is in `rebuilt`. The
    /// guiltiest comes first.
    pub fn blame(&self, float: &Graph, rebuilt: &Rebuilt, cases: usize) -> Result<Vec<Blame>> {
        let program = Program::new(float)?;
        let blame = |machine: &mut Machine, &(node, new): &(Node, Value)| {
            let (alone, operands) = isolated(float, node, &rebuilt.graph, new)?;
            let (alone, mut held) = (Program::new(&alone)?, HashMap::new());
            let mut swap = |value: Value, tensor: &mut Tensor| {
                if operands.contains(&value) {
                    held.insert(value, tensor.clone());
                } else if value == float.results(node)[0] {
                    let inputs = operands.iter().map(|operand| held[operand].clone()).collect();
                    let results = alone.run(inputs, &mut Machine::new(Cpu::serial()), &mut ());
                    *tensor = results.expect("the float layer has run on these shapes").remove(0);
                }
            };
            let runs = self
                .cases
                .iter()
                .take(cases)
                .map(|(inputs, _)| program.run(inputs.clone(), machine, &mut swap));
            let found = self.measure(float, &runs.collect::<Result<Vec<_>>>()?);
            let names = float.origin_of(node).names();
            let name = names
                .iter()
                .rfind(|name| !name.ends_with(litesmith_exec::RESCALED))
                .map_or("", |name| name);
            Ok(Blame {
                name: name.into(),
                op: float.op_of(node).name(),
                noise: found.worst().map_or(0.0, |(_, error)| error.relative_noise()),
            })
        };
        let is_kept = |&&(_, new): &&(Node, Value)| {
            rebuilt.graph.use_count(new) > 0 && rebuilt.graph.producer(new).is_some()
        };
        let products = rebuilt.products.par_iter().filter(is_kept);
        let mut all =
            products.map_init(|| Machine::new(Cpu::serial()), blame).collect::<Result<Vec<_>>>()?;
        all.sort_by(|a, b| b.noise.total_cmp(&a.noise));
        Ok(all)
    }
}

/// A graph from floats to floats with only the op that makes `new`, and the operands of `node` that
/// it takes.
fn isolated(float: &Graph, node: Node, quantized: &Graph, new: Value) -> Result<(Graph, Values)> {
    let op = quantized.op_of(quantized.producer(new).expect("a product is computed"));
    let (mut b, mut taken, mut operands) = (Builder::verbatim(), Values::new(), op.operands());
    for (operand, old) in operands.iter_mut().zip(float.op_of(node).operands()) {
        let ty = quantized.type_of(*operand);
        *operand = match (quantized.constant(*operand), quantized.weight(*operand)) {
            (Some(constant), _) => b.quantized_literal(constant.clone(), ty.quantization.clone()),
            (None, Some(widened)) => b.literal(widened),
            (None, None) => {
                taken.push(old);
                let input = b.input(float.type_of(old).clone())?;
                grid_of(quantized, *operand).map_or(Ok(input), |to| b.op(Quantize { input, to }))?
            }
        };
    }
    let input = b.op_as(op.with_leading_operands(&operands), &[quantized.type_of(new).clone()])?[0];
    let result = if b.dtype(input) == DType::F32 { input } else { b.op(Dequantize { input })? };
    Ok((b.finish(&[result]), taken))
}
