//! Calibration data, as the quantizer sees it.

use std::sync::Mutex;

use litesmith_exec::Session;
use litesmith_ir::{Function, Machine, Module, Result, Tensor};
use litesmith_kernels::{Cpu, Pool};
use rayon::prelude::*;

/// Inputs for a graph.
pub trait Samples: Sync {
    fn count(&self) -> usize;

    /// One tensor for each of the graph's inputs.
    fn get(&self, index: usize, pool: &mut Pool) -> Result<Vec<Tensor>>;

    /// Whether samples are much quicker to get in order than in any other way.
    fn is_sequential(&self) -> bool {
        false
    }

    /// `indices` ascend. The first bad sample is the one that is reported.
    fn get_all(&self, indices: &[usize]) -> Result<Vec<Vec<Tensor>>> {
        let get = |&index: &usize| self.get(index, &mut Pool::default());
        if self.is_sequential() {
            return indices.iter().map(get).collect();
        }
        indices.par_iter().map(get).collect::<Vec<_>>().into_iter().collect()
    }
}

/// At most `most` indices, evenly spread over `0..count`, from the start or from the end.
pub fn spread(count: usize, most: usize, from_end: bool) -> Vec<usize> {
    let (taken, end) = (most.min(count), usize::from(from_end));
    (0..taken).map(|place| (place + end) * count / taken - end).collect()
}

/// The samples of a function that keeps state. They are calls in a row, each of which finds the
/// state as the float model left it.
pub struct WithState<'a> {
    calls: &'a dyn Samples,
    /// With the number of calls that it has made.
    session: Mutex<(Session<'a>, usize)>,
    module: &'a Module,
}

impl<'a> WithState<'a> {
    pub fn new(module: &'a Module, function: &'a Function, calls: &'a dyn Samples) -> Result<Self> {
        Ok(Self { calls, session: Mutex::new((Session::new(module, function)?, 0)), module })
    }
}

impl Samples for WithState<'_> {
    fn count(&self) -> usize {
        self.calls.count()
    }

    fn is_sequential(&self) -> bool {
        true
    }

    fn get(&self, index: usize, pool: &mut Pool) -> Result<Vec<Tensor>> {
        let (session, made) = &mut *self.session.lock().expect("running does not panic");
        if index < *made {
            session.reset(self.module);
            *made = 0;
        }
        let mut machine = Machine::new(Cpu::serial());
        while *made < index {
            session.call(self.calls.get(*made, pool)?, &mut machine, &mut ())?;
            *made += 1;
        }
        Ok(session.with_state(self.calls.get(index, pool)?))
    }
}
