//! Variables, in a program that we wrote: marked arguments and results, and a function that gives
//! their first values.

use litesmith_ir::{Function, Result, Variable, ensure, error};

use crate::mlir::{self, Attributes, Program};
use crate::{INITIAL_STATE, RESOURCE_NAME};

/// It is the last function, and returns nothing but variables.
pub(super) fn initializer(program: &Program) -> Option<&mlir::Function> {
    program.functions.last().filter(|function| {
        function.name.starts_with(INITIAL_STATE)
            && function.body.arguments.is_empty()
            && !function.result_attributes.is_empty()
            && function.result_attributes.iter().all(|each| each.text(RESOURCE_NAME).is_some())
    })
}

/// `read` is the initializer in our ops.
pub(super) fn variables(initializer: &mlir::Function, read: &Function) -> Result<Vec<Variable>> {
    let names = initializer.result_attributes.iter().filter_map(|each| each.text(RESOURCE_NAME));
    let variable = |(name, &value): (&str, _)| {
        let initial = read.graph.constant(value).cloned();
        let initial = initial.ok_or_else(|| error!("variable `{name}` does not start as a constant"))?;
        Ok(Variable { name: name.into(), initial })
    };
    names.zip(read.graph.outputs()).map(variable).collect()
}

/// Turns the last inputs and outputs of `read` into the variables that `function` marks them as.
pub(super) fn bind(read: &mut Function, function: &mlir::Function, variables: &[Variable]) -> Result<()> {
    let marked = |edges: &[Attributes], names: &mut Vec<String>| {
        let index = |edge: &Attributes| {
            let name = edge.text(RESOURCE_NAME)?;
            variables.iter().position(|variable| variable.name == name)
        };
        let mut found = Vec::from_iter(edges.iter().rev().map_while(index));
        ensure!(found.is_empty() || edges.len() == names.len(), "a function with variables has tuples or tokens");
        found.reverse();
        names.truncate(names.len() - found.len());
        Ok(found)
    };
    read.reads = marked(&function.argument_attributes, &mut read.input_names)?;
    read.writes = marked(&function.result_attributes, &mut read.output_names)?;
    Ok(())
}
