//! Ops that hold graphs of their own.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use super::*;
use crate::evaluate::Env;
use crate::{Builder, Graph, Tensor, Tensors, ensure};

/// A graph inside an op. It captures nothing: all that it needs comes through its inputs.
#[derive(Clone)]
pub struct Region(Arc<Graph>);

impl Region {
    pub fn new(graph: Graph) -> Self {
        Self(Arc::new(graph))
    }

    pub fn make_mut(&mut self) -> &mut Graph {
        Arc::make_mut(&mut self.0)
    }

    fn result_types(&self) -> impl Iterator<Item = &Type> {
        self.outputs().iter().map(|&output| self.type_of(output))
    }

    /// The types of the results, for these arguments.
    pub(super) fn types_for(&self, known: &dyn Known, arguments: &[Value]) -> Result<Types> {
        self.accepts(types_of(known, arguments))?;
        Ok(self.result_types().cloned().collect())
    }

    fn accepts<'a>(&self, arguments: impl ExactSizeIterator<Item = &'a Type>) -> Result<()> {
        let (given, wanted) = (arguments.len(), self.inputs().len());
        ensure!(given == wanted, "a region takes {wanted} values, but is given {given}");
        arguments
            .zip(self.inputs())
            .try_for_each(|(ty, &input)| ty.meet(self.type_of(input)).map(drop))
    }
}

impl Deref for Region {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        &self.0
    }
}

impl PartialEq for Region {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.same_as(other)
    }
}

impl Eq for Region {}

impl Hash for Region {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.outputs().len().hash(state);
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Region")
    }
}

fn types_of<'a>(
    known: &'a dyn Known,
    values: &'a [Value],
) -> impl ExactSizeIterator<Item = &'a Type> {
    values.iter().map(|&value| known.type_of(value))
}

fn check_condition(ty: &Type) -> Result<()> {
    ensure!(ty.dtype == DType::Bool && ty.rank() == 0, "a condition must be bool[], not {ty}");
    Ok(())
}

fn tensors(env: &Env, values: &[Value]) -> Vec<Tensor> {
    values.iter().map(|&value| env.get(value).clone()).collect()
}

pub(super) fn run_region(env: &mut Env, index: usize, arguments: &[Value]) -> Result<Tensors> {
    Ok(env.frame.run_region(index, tensors(env, arguments), env.machine)?.into())
}

impl Meaning for Call {
    fn types(&self, known: &dyn Known) -> Result<Types> {
        self.body.types_for(known, &self.arguments)
    }

    fn evaluate(&self, env: &mut Env) -> Result<Tensors> {
        run_region(env, 0, &self.arguments)
    }

    fn decompose(&self, b: &mut Builder) -> Result<Option<Values>> {
        b.inline(&self.body, &self.arguments).map(Some)
    }
}

impl Meaning for If {
    fn types(&self, known: &dyn Known) -> Result<Types> {
        check_condition(known.type_of(self.condition))?;
        self.on_true.accepts(types_of(known, &self.arguments))?;
        self.on_false.accepts(types_of(known, &self.arguments))?;
        ensure!(
            self.on_true.outputs().len() == self.on_false.outputs().len(),
            "the branches' results differ"
        );
        self.on_true
            .result_types()
            .zip(self.on_false.result_types())
            .map(|(a, b)| a.join(b))
            .collect()
    }

    fn evaluate(&self, env: &mut Env) -> Result<Tensors> {
        let branch = usize::from(env.get(self.condition).bytes() == [0]);
        run_region(env, branch, &self.arguments)
    }
}

impl Meaning for While {
    /// The body's inputs have the carried types, which cover every iteration.
    fn types(&self, known: &dyn Known) -> Result<Types> {
        let carried = || types_of(&*self.body, self.body.inputs());
        self.body.accepts(types_of(known, &self.initial))?;
        self.body.accepts(types_of(&*self.body, self.body.outputs()))?;
        self.condition.accepts(carried())?;
        ensure!(self.condition.outputs().len() == 1, "the condition must have one result");
        check_condition(self.condition.type_of(self.condition.outputs()[0]))?;
        Ok(carried().cloned().collect())
    }

    fn evaluate(&self, env: &mut Env) -> Result<Tensors> {
        /// Turns a loop that never ends into an error.
        const MOST_ITERATIONS: usize = 10_000_000;
        let mut carried = tensors(env, &self.initial);
        for _ in 0..MOST_ITERATIONS {
            if env.frame.run_region(0, carried.clone(), env.machine)?[0].bytes() == [0] {
                return Ok(carried.into());
            }
            carried = env.frame.run_region(1, carried, env.machine)?;
        }
        Err(error!("a loop is over the limit of {MOST_ITERATIONS} iterations"))
    }
}
