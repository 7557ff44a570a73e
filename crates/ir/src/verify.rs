//! Checks the invariants that every pass may assume and must keep:
//!
//! - each op accepts its operands, and its results' types agree with its type rule;
//! - every type is within the limits, and its quantization fits its shape;
//! - an operand is an input, a constant, or the result of a live node that does not depend on it;
//! - use counts are right;
//! - a function has distinct names for its inputs and outputs, and no signature appears twice.

use std::collections::HashSet;

use crate::{Diagnostic, Function, Graph, Module, Node, Result, Value, Variable, ensure, error};

pub fn verify(module: &Module) -> Result<()> {
    let mut faults = Vec::new();
    if !distinct(module.functions.iter().flat_map(|function| &function.signatures)) {
        faults.push(error!("a signature is defined twice"));
    }
    for function in &module.functions {
        faults.extend(
            check_edges(function, &module.variables).err().map(|fault| fault.at(function.name())),
        );
        check_graph(&function.graph, &mut faults);
    }
    if faults.is_empty() {
        Ok(())
    } else {
        Err(Diagnostic::listing("the IR is not valid", &faults))
    }
}

fn distinct<'a>(names: impl IntoIterator<Item = &'a String>) -> bool {
    let mut seen = HashSet::new();
    names.into_iter().all(|name| seen.insert(name))
}

fn check_edges(function: &Function, variables: &[Variable]) -> Result<()> {
    let Function { input_names, output_names, reads, writes, graph, tensor_names, .. } = function;
    ensure!(
        [0, input_names.len() + output_names.len()].contains(&tensor_names.len()),
        "there must be a tensor name for each input and output"
    );
    for (names, state, values) in
        [(input_names, reads, graph.inputs()), (output_names, writes, graph.outputs())]
    {
        ensure!(names.len() + state.len() == values.len(), "an input or output has no name");
        for (&variable, &value) in state.iter().zip(&values[names.len()..]) {
            let fits = variables
                .get(variable)
                .is_some_and(|variable| variable.initial.dtype() == graph.dtype(value));
            ensure!(fits, "no such variable holds {}", graph.type_of(value));
        }
    }
    ensure!(
        distinct(input_names) && distinct(output_names),
        "two inputs or two outputs share a name"
    );
    Ok(())
}

pub(crate) fn check_graph(graph: &Graph, faults: &mut Vec<Diagnostic>) {
    let live = graph.nodes_since(0);
    let operands = live.iter().flat_map(|&node| graph.op_of(node).operands());
    let used: Vec<Value> = operands.chain(graph.outputs().iter().copied()).collect();
    if used.iter().any(|&value| graph.producer(value).is_some_and(|node| !graph.is_live(node))) {
        return faults.push(error!("a result of an erased node is used"));
    }
    let mut counts = vec![0; graph.value_count()];
    used.iter().for_each(|value| counts[value.index()] += 1);
    if used.iter().any(|&value| counts[value.index()] != graph.use_count(value)) {
        faults.push(error!("a use count is wrong"));
    }
    faults.extend(used.iter().filter_map(|&value| graph.type_of(value).check().err()));

    let mut done = vec![false; graph.node_count()];
    for node in graph.schedule() {
        faults.extend(
            check_node(graph, node, &done).err().map(|fault| fault.at(graph.origin_of(node))),
        );
        done[node.index()] = true;
        graph.op_of(node).regions().iter().for_each(|region| check_graph(region, faults));
    }
}

fn check_node(graph: &Graph, node: Node, done: &[bool]) -> Result<()> {
    let op = graph.op_of(node);
    let ready = |&operand: &Value| graph.producer(operand).is_none_or(|node| done[node.index()]);
    ensure!(op.operands().iter().all(ready), "{} depends on itself", op.name());
    let types = op.infer(graph)?;
    ensure!(
        types.len() == graph.results(node).len(),
        "{} has the wrong number of results",
        op.name()
    );
    for (inferred, &result) in types.iter().zip(graph.results(node)) {
        let stated = graph.type_of(result);
        stated.meet(inferred).map_err(|fault| fault.context(op.name()))?;
        ensure!(
            stated.is_quantized() == inferred.is_quantized(),
            "{} cannot give {stated}",
            op.name()
        );
    }
    Ok(())
}
