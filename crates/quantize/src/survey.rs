//! Runs a float graph on all samples, and records the ranges of its tensors.

use std::sync::Mutex;

use litesmith_exec::Program;
use litesmith_ir::events::{Event, Listener};
use litesmith_ir::{DType, Diagnostic, Graph, Machine, Result, Tensor};
use litesmith_kernels::{Cpu, Pool};
use rayon::prelude::*;

use crate::samples::spread;
use crate::{Samples, Statistics};

#[derive(Default)]
pub struct Survey {
    pub statistics: Statistics,
    /// The indices of a few samples, and the float outputs that results are measured against.
    pub(crate) expected: Vec<(usize, Vec<Tensor>)>,
}

/// Runs `each` on every one of `indices`, with a state for each thread. A thread takes whole
/// samples, which needs no synchronisation inside a run.
pub(crate) fn for_samples<S: Default + Send>(
    samples: &dyn Samples,
    indices: &[usize],
    pool: fn() -> Pool,
    each: impl Fn(&mut S, &mut Machine, usize, Vec<Tensor>) -> Result<()> + Sync,
) -> Result<Vec<S>> {
    let workers = rayon::current_num_threads().min(indices.len());
    let cpu = if workers < rayon::current_num_threads() { Cpu::threaded() } else { Cpu::serial() };
    let queue = Mutex::new(indices.iter());
    let work = |_| -> Result<S, (usize, Diagnostic)> {
        let (mut state, mut machine) = (S::default(), Machine { cpu, pool: pool() });
        loop {
            let mut rest = queue.lock().expect("getting a sample does not panic");
            let Some(&index) = rest.next() else { return Ok(state) };
            let turn = samples.is_sequential().then_some(rest);
            let inputs = samples.get(index, &mut machine.pool);
            drop(turn);
            let ran = |inputs| {
                let outcome = each(&mut state, &mut machine, index, inputs);
                outcome.map_err(|error| {
                    error.context(format!("the model fails on calibration sample {index}"))
                })
            };
            if let Err(error) = inputs.and_then(ran) {
                *queue.lock().expect("getting a sample does not panic") = [].iter();
                return Err((index, error));
            }
        }
    };
    let mut outcomes: Vec<_> = (0..workers).into_par_iter().with_max_len(1).map(work).collect();
    // The first bad sample is the one to report, whichever thread met it.
    outcomes.sort_by_key(|outcome| outcome.as_ref().err().map(|(index, _)| *index));
    outcomes.into_iter().map(|outcome| outcome.map_err(|(_, error)| error)).collect()
}

/// The outputs of `assessed` samples are kept.
pub fn survey(
    graph: &Graph,
    samples: &dyn Samples,
    assessed: usize,
    listener: &Listener,
) -> Result<Survey> {
    let (program, kept) = (Program::new(graph)?, spread(samples.count(), assessed, true));
    let each = |seen: &mut Survey, machine: &mut Machine, index, inputs: Vec<Tensor>| {
        for (&input, tensor) in
            graph.inputs().iter().zip(&inputs).filter(|(_, t)| t.dtype() != DType::F32)
        {
            seen.statistics.of_mut(input).see(&tensor.cast(DType::F32));
        }
        let outputs = program.run(inputs, machine, &mut seen.statistics)?;
        match kept.contains(&index) {
            true => seen.expected.push((index, outputs)),
            false => outputs.into_iter().for_each(|output| output.recycle(&mut machine.pool)),
        }
        listener(Event::Advanced { steps: 1 });
        Ok(())
    };
    let mut all = Survey::default();
    for seen in for_samples(samples, &Vec::from_iter(0..samples.count()), Pool::default, each)? {
        all.statistics.merge(seen.statistics);
        all.expected.extend(seen.expected);
    }
    all.expected.sort_by_key(|(index, _)| *index);
    Ok(all)
}
