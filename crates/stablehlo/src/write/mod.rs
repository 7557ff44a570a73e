//! Turns a module that fits the xla target into StableHLO.
//!
//! Every size is fixed or a function of the inputs' sizes, and shapes are computed from those alone.
//! So a consumer that is given the inputs' shapes can make the whole program static.

mod control;
mod elementwise;
mod emitter;
mod indexing;
mod layers;
mod layout;
mod lower;
mod obstacles;
mod quantized;
mod reductions;
mod sizes;

use litesmith_ir::{self as ir, DEFAULT_SIGNATURE, Dim, Module, Result};

use crate::mlir::{self, Attribute, Attributes, Block, Contents, Function, Program, Type};
use emitter::Emitter;

/// A file, laid out but with its weights not yet computed.
pub struct File {
    pub contents: Contents,
    pub op_count: usize,
}

impl File {
    pub fn text(module: &Module) -> Result<Self> {
        Self::new(module, mlir::text::print)
    }

    pub fn bytecode(module: &Module) -> Result<Self> {
        Self::new(module, mlir::bytecode::write)
    }

    fn new(module: &Module, encode: fn(&Program) -> Result<Contents>) -> Result<Self> {
        let program = program(module)?;
        let op_count = program.functions.iter().map(|function| op_count(&function.body)).sum();
        Ok(Self { contents: encode(&program)?, op_count })
    }
}

fn op_count(block: &Block) -> usize {
    let ops = block.operations.iter().filter(|op| op.name != "constant");
    ops.map(|op| 1 + op.regions.iter().map(op_count).sum::<usize>()).sum()
}

fn program(module: &Module) -> Result<Program> {
    obstacles::check(module)?;
    let mut program = Program::default();
    if let Some(replicas) = obstacles::replicas(module)? {
        program.attributes.set("mhlo.num_replicas", Attribute::Short(replicas as i32));
    }
    let mut signatures = Vec::new();
    for (index, function) in module.functions.iter().enumerate() {
        signatures.extend(function.signatures.iter().map(|name| (name.as_str(), index)));
    }
    signatures.sort_by_key(|&(name, _)| name != DEFAULT_SIGNATURE);
    signatures.iter_mut().take(1).for_each(|first| first.0 = "main");

    // All public names are taken before any private function needs one.
    for &(name, index) in &signatures {
        let function = declaration(module, &module.functions[index]);
        program.functions.push(Function { name: unused_name(&program, name), ..function });
    }
    for (place, &(_, index)) in signatures.iter().enumerate() {
        let graph = &module.functions[index].graph;
        let earlier = signatures[..place].iter().position(|other| other.1 == index);
        program.functions[place].body = match earlier {
            Some(earlier) => Emitter::forwarding(&mut program, graph, earlier)?,
            None => Emitter::body(&mut program, graph)?,
        };
    }
    if !module.variables.is_empty() {
        let function = initial_state(&mut program, module)?;
        program.functions.push(function);
    }
    keep_bounds_to_arguments(&mut program);
    Ok(program)
}

/// Consumers infer the other bounds, and their shape refinement stops at an op that states one.
fn keep_bounds_to_arguments(program: &mut Program) {
    let mut keeps = vec![false; program.types.len()];
    for Function { body, .. } in &program.functions {
        body.arguments.iter().for_each(|&id| keeps[id] = true);
    }
    let inner = program.types.iter_mut().zip(keeps).filter(|(_, keeps)| !keeps);
    for (ty, _) in inner {
        if let Type::Tensor(_, Some(shape)) = ty {
            shape
                .iter_mut()
                .filter(|size| size.fixed().is_none())
                .for_each(|size| *size = Dim::Unknown);
        }
    }
    // A call has the very types of its callee, which may return an argument.
    for call in program.functions.iter().flat_map(|function| &function.body.operations) {
        let is_callee =
            |function: &&Function| call.attributes.text("callee") == Some(&function.name);
        for (&result, &source) in program
            .functions
            .iter()
            .filter(is_callee)
            .flat_map(|callee| call.results.iter().zip(&callee.body.results))
        {
            program.types[result] = program.types[source].clone();
        }
    }
}

fn unused_name(program: &Program, wanted: &str) -> String {
    let is_unused = |name: &String| {
        !name.is_empty() && program.functions.iter().all(|function| function.name != *name)
    };
    let numbered = (1..).map(|number| format!("{wanted}_{number}"));
    [wanted.into()].into_iter().chain(numbered).find(is_unused).expect("numbers do not run out")
}

fn edge(key: &str, name: &str) -> Attributes {
    Attributes(vec![(key.into(), name.into())])
}

fn state_edge(key: &str, variable: &ir::Variable) -> Attributes {
    let mut attributes = edge(key, &variable.name);
    attributes.set(crate::RESOURCE_NAME, variable.name.as_str());
    attributes
}

/// A function with the names of its arguments and results, and the buffers that it may reuse.
fn declaration(module: &Module, function: &ir::Function) -> Function {
    let ir::Function { input_names, output_names, reads, writes, graph, .. } = function;
    let edges = |key, names: &[String], state: &[usize]| {
        let state = state.iter().map(|&variable| state_edge(key, &module.variables[variable]));
        Vec::from_iter(names.iter().map(|name| edge(key, name)).chain(state))
    };
    let mut argument_attributes = edges("jax.arg_info", input_names, reads);
    for (argument, variable) in (input_names.len()..).zip(reads) {
        let result = writes.iter().position(|written| written == variable);
        let fits = |&result: &usize| {
            graph.type_of(graph.inputs()[argument]) == graph.type_of(graph.outputs()[result])
        };
        if let Some(result) = result.map(|place| output_names.len() + place).filter(fits) {
            argument_attributes[argument]
                .set("tf.aliasing_output", Attribute::Short(result as i32));
        }
    }
    let result_attributes = edges("jax.result_info", output_names, writes);
    Function { is_public: true, argument_attributes, result_attributes, ..Function::default() }
}

/// A function that gives every variable's first value.
fn initial_state(program: &mut Program, module: &Module) -> Result<Function> {
    let mut grids = vec![None; module.variables.len()];
    for ir::Function { reads, writes, graph, .. } in &module.functions {
        let read = reads.iter().rev().zip(graph.inputs().iter().rev());
        for (&variable, &value) in read.chain(writes.iter().rev().zip(graph.outputs().iter().rev()))
        {
            grids[variable].clone_from(&graph.type_of(value).quantization);
        }
    }
    let (mut b, variables) = (ir::Builder::default(), module.variables.iter());
    let first =
        |(variable, grid): (&ir::Variable, _)| b.quantized_literal(variable.initial.clone(), grid);
    let values = Vec::from_iter(variables.clone().zip(grids).map(first));
    Ok(Function {
        name: unused_name(program, crate::INITIAL_STATE),
        is_public: true,
        result_attributes: variables.map(|each| state_edge("jax.result_info", each)).collect(),
        body: Emitter::body(program, &b.finish(&values))?,
        ..Function::default()
    })
}
