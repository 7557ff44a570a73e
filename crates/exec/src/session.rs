//! A model's function as an app calls it: by name, with state that lasts between calls.

use litesmith_ir::{Function, Machine, Module, Result, Tensor};

use crate::{Observer, Program};

pub struct Session<'m> {
    pub function: &'m Function,
    program: Program,
    variables: Vec<Tensor>,
}

impl<'m> Session<'m> {
    pub fn new(module: &Module, function: &'m Function) -> Result<Self> {
        let variables = module.variables.iter().map(|variable| variable.initial.to_tensor());
        Ok(Self {
            function,
            program: Program::new(&function.graph)?,
            variables: variables.collect(),
        })
    }

    /// The graph's inputs for the next call: the named ones, then the state.
    pub fn with_state(&self, mut inputs: Vec<Tensor>) -> Vec<Tensor> {
        inputs.extend(self.function.reads.iter().map(|&variable| self.variables[variable].clone()));
        inputs
    }

    pub fn call(
        &mut self,
        inputs: Vec<Tensor>,
        machine: &mut Machine,
        observer: &mut dyn Observer,
    ) -> Result<Vec<Tensor>> {
        let mut outputs = self.program.run(self.with_state(inputs), machine, observer)?;
        let written = outputs.drain(self.function.output_names.len()..);
        self.function
            .writes
            .iter()
            .zip(written)
            .for_each(|(&at, value)| self.variables[at] = value);
        Ok(outputs)
    }
}
