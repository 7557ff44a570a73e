//! Measures what quantization has cost.

use litesmith_exec::{Deviation, Program, from_edge, to_edge};
use litesmith_ir::{Function, Graph, Machine, Result, Tensor, Value};
use litesmith_kernels::Cpu;
use rayon::prelude::*;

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
}
