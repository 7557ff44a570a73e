//! Runs a float graph on samples and records the range of every tensor.

use std::sync::atomic::{AtomicUsize, Ordering};

use litesmith_exec::Program;
use litesmith_ir::{DType, Diagnostic, Graph, Machine, Result, Tensor, Value};
use litesmith_kernels::reduce::Extremes;
use litesmith_kernels::{Cpu, Pool};
use rayon::prelude::*;

/// Inputs for a graph, which threads may ask for in any order.
pub trait Samples: Sync {
    fn count(&self) -> usize;

    /// One tensor for each of the graph's inputs.
    fn get(&self, index: usize, pool: &mut Pool) -> Result<Vec<Tensor>>;
}

/// What was seen of one graph's values.
pub struct Statistics {
    /// By value.
    pub(crate) extremes: Vec<Extremes>,
}

impl Statistics {
    fn empty(graph: &Graph) -> Self {
        Self { extremes: vec![Extremes::EMPTY; graph.value_count()] }
    }

    /// Of an input, or of a computed `f32` value.
    pub fn extremes(&self, value: Value) -> Extremes {
        self.extremes[value.index()]
    }

    fn merge(mut self, other: Self) -> Self {
        self.extremes
            .iter_mut()
            .zip(other.extremes)
            .for_each(|(own, other)| *own = own.merge(other));
        self
    }
}

/// Each thread takes whole samples, which needs no synchronisation inside a run. `finished` is
/// called once for each sample.
pub fn calibrate(
    graph: &Graph,
    samples: &dyn Samples,
    finished: &(dyn Fn() + Sync),
) -> Result<Statistics> {
    let (program, next) = (Program::new(graph)?, AtomicUsize::new(0));
    let workers = rayon::current_num_threads().min(samples.count());
    let cpu = if workers < rayon::current_num_threads() { Cpu::threaded() } else { Cpu::serial() };
    let work = |_| -> Result<Statistics, (usize, Diagnostic)> {
        let (mut machine, mut seen) = (Machine::new(cpu), Statistics::empty(graph));
        let mut observe = |value: Value, tensor: &mut Tensor| {
            if tensor.dtype() == DType::F32 || graph.producer(value).is_none() {
                let extremes = &mut seen.extremes[value.index()];
                *extremes = extremes.merge(Extremes::of(cpu, tensor.cast(DType::F32).values()));
            }
        };
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            if index >= samples.count() {
                return Ok(seen);
            }
            let outputs = samples.get(index, &mut machine.pool).and_then(|inputs| {
                let outputs = program.run(inputs, &mut machine, &mut observe);
                outputs.map_err(|error| {
                    error.context(format!("the model fails on calibration sample {index}"))
                })
            });
            match outputs {
                Ok(outputs) => {
                    outputs.into_iter().for_each(|output| output.recycle(&mut machine.pool))
                }
                Err(error) => {
                    next.fetch_max(samples.count(), Ordering::Relaxed);
                    return Err((index, error));
                }
            }
            finished();
        }
    };
    let mut outcomes: Vec<_> = (0..workers).into_par_iter().with_max_len(1).map(work).collect();
    // The first bad sample is the one to report, whichever thread met it.
    outcomes.sort_by_key(|outcome| outcome.as_ref().err().map(|(index, _)| *index));
    outcomes.into_iter().try_fold(Statistics::empty(graph), |all, outcome| {
        Ok(all.merge(outcome.map_err(|(_, error)| error)?))
    })
}
