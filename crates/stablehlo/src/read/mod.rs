//! StableHLO's functions as ours.

mod edges;
mod importer;
mod items;
mod node;
mod ops;
mod state;

use litesmith_ir::define::Definitions;
use litesmith_ir::{
    Builder, DEFAULT_SIGNATURE, DType, Diagnostic, Dim, Function, Module, Result, Selection, Value,
};
use litesmith_ir::{ensure, error};

use crate::mlir::{self, Element, Program, Type};
use importer::Importer;
use items::Item;
pub use ops::supported_ops;

/// The function that runs unless another is named.
pub const MAIN: &str = "main";

/// Each public function is a signature.
pub fn module(
    program: &Program,
    selection: &Selection,
    definitions: &Definitions,
) -> Result<Module> {
    ensure!(
        selection.inputs.is_empty() && selection.outputs.is_empty(),
        "a StableHLO program cannot be cut: export the function that you want"
    );
    let (mut functions, mut variables, mut obstacles) = (Vec::new(), Vec::new(), Vec::new());
    let mut all = &program.functions[..];
    if let Some(initializer) = state::initializer(program) {
        let read = function(program, initializer, selection, definitions, &mut obstacles)?;
        variables = state::variables(initializer, &read)?;
        all = &all[..all.len() - 1];
    }
    let mut public = Vec::from_iter(all.iter().filter(|function| function.is_public));
    ensure!(!public.is_empty(), "the program has no public function");
    public.sort_by_key(|function| function.name != MAIN);
    let is_alone = public.len() == 1;
    // A function with the default signature's own name repeats `main`.
    public.retain(|function| {
        function.name != DEFAULT_SIGNATURE
            || program.functions.iter().all(|other| other.name != MAIN)
    });
    let signature = |function: &mlir::Function| -> String {
        if function.name == MAIN || is_alone {
            DEFAULT_SIGNATURE.into()
        } else {
            function.name.clone()
        }
    };
    let names = Vec::from_iter(public.iter().map(|function| signature(function)));
    selection.check_signatures(
        "a StableHLO program",
        &Vec::from_iter(names.iter().map(String::as_str)),
    )?;

    for (function, name) in public.into_iter().zip(names) {
        if selection.signatures.is_empty() || selection.signatures.contains(&name) {
            let mut read =
                self::function(program, function, selection, definitions, &mut obstacles)?;
            state::bind(&mut read, function, &variables)?;
            functions.push(Function { signatures: vec![name], ..read });
        }
    }
    let inputs =
        functions.iter().map(|function| &function.input_names).max_by_key(|names| names.len());
    selection
        .input_shapes
        .check_names(&Vec::from_iter(inputs.into_iter().flatten().map(String::as_str)))?;
    match obstacles.is_empty() {
        true => Ok(Module { functions, variables, ..Module::default() }),
        false => Err(Diagnostic::listing("cannot convert this model", &obstacles)),
    }
}

fn function(
    program: &Program,
    function: &mlir::Function,
    selection: &Selection,
    definitions: &Definitions,
    obstacles: &mut Vec<Diagnostic>,
) -> Result<Function> {
    let (mut builder, mut input_names) = (Builder::default(), Vec::new());
    let mut input = |b: &mut Builder, element: &Element, shape: Option<&[Dim]>| {
        let index = input_names.len();
        let name = selection.input_names.get(index).cloned().unwrap_or(format!("args_{index}"));
        let at_input = |error: Diagnostic| error.at(format!("input `{name}`"));
        let mut ty = selection.input_shapes.apply(
            index,
            &name,
            edges::stored(element).map_err(at_input)?,
            shape.map(Vec::from),
        )?;
        if let Element::Quantized { grid, .. } = element {
            ty.quantization = Some(grid.clone());
        }
        let value = b.input(ty).map_err(at_input)?;
        input_names.push(name);
        Ok(value)
    };
    let arguments = arguments(&mut builder, program, function, 0, &mut input)?;
    let outputs = results(&mut builder, program, function, &arguments, "", definitions, obstacles)?;
    let output_names = (0..outputs.len()).map(|index| format!("output_{index}")).collect();
    Ok(Function {
        input_names,
        output_names,
        graph: builder.finish(&outputs),
        ..Function::default()
    })
}

type Input<'i> = dyn FnMut(&mut Builder, &Element, Option<&[Dim]>) -> Result<Value> + 'i;

/// `input` gives each tensor in its stored type. A program for several platforms is first told the
/// index of its `platform`.
fn arguments(
    b: &mut Builder,
    program: &Program,
    function: &mlir::Function,
    platform: usize,
    input: &mut Input,
) -> Result<Vec<Item>> {
    fn argument(b: &mut Builder, ty: &Type, input: &mut Input) -> Result<Item> {
        match ty {
            Type::Token => Ok(Item::Token),
            Type::Tuple(types) => types
                .iter()
                .map(|ty| argument(b, ty, input))
                .collect::<Result<_>>()
                .map(Item::Tuple),
            _ => {
                let (element, shape) = ty.tensor()?;
                input(b, element, shape).and_then(|value| edges::entering(b, value, element))
            }
        }
    }
    let mut arguments = Vec::new();
    for (index, &id) in function.body.arguments.iter().enumerate() {
        let constant =
            function.argument_attributes.get(index).and_then(|all| all.text("jax.global_constant"));
        arguments.push(match constant {
            Some("_platform_index") => {
                Item::Tensor(b.scalar(program.types[id].tensor()?.0.computed()?, platform as f64))
            }
            _ => argument(b, &program.types[id], input)?,
        });
    }
    Ok(arguments)
}

/// The tensors among a function's results, in their stored types. There are none if it meets obstacles.
fn results(
    b: &mut Builder,
    program: &Program,
    function: &mlir::Function,
    arguments: &[Item],
    scope: &str,
    definitions: &Definitions,
    obstacles: &mut Vec<Diagnostic>,
) -> Result<Vec<Value>> {
    fn result(b: &mut Builder, item: &Item, ty: &Type, values: &mut Vec<Value>) -> Result<()> {
        match (item, ty) {
            (_, Type::Token) => Ok(()),
            (Item::Tuple(items), Type::Tuple(types)) => {
                items.iter().zip(types).try_for_each(|(item, ty)| result(b, item, ty, values))
            }
            _ => {
                let element = ty.tensor()?.0;
                edges::stored(element)
                    .and_then(|_| edges::leaving(b, item, element))
                    .map(|value| values.push(value))
            }
        }
    }
    let mut importer = Importer::new(b, program, scope, definitions);
    let (items, mut values) = (importer.call(function, arguments)?, Vec::new());
    if !importer.obstacles.is_empty() {
        obstacles.append(&mut importer.obstacles);
        return Ok(values);
    }
    for (item, &id) in items.iter().zip(&function.body.results) {
        result(b, item, &program.types[id], &mut values)
            .map_err(|error| error.at(format!("output `output_{}`", values.len())))?;
    }
    Ok(values)
}

/// A function of a program, applied to values of another model.
pub struct Call<'a> {
    pub program: &'a Program,
    pub function: &'a str,
    /// Among those that the program was exported for.
    pub platform: usize,
    /// What goes before the names of its ops.
    pub scope: &'a str,
    /// For its custom calls.
    pub definitions: &'a Definitions,
}

impl Call<'_> {
    /// Floats of 16 bits may be given as `f32`, and come back as that.
    pub fn inline(&self, b: &mut Builder, operands: &[Value]) -> Result<Vec<Value>> {
        let Self { program, function, platform, scope, definitions } = *self;
        let named = program.functions.iter().find(|own| own.name == function);
        let function =
            named.ok_or_else(|| error!("the program lacks the function `{function}`"))?;
        let (mut given, mut obstacles) = (operands.iter().copied(), Vec::new());
        let mut input = |b: &mut Builder, element: &Element, shape: Option<&[Dim]>| {
            let value = given
                .next()
                .ok_or_else(|| error!("`{}` is given too few operands", function.name))?;
            let (ty, stated) =
                (b.type_of(value), Type::Tensor(element.clone(), shape.map(Into::into)));
            let sizes_fit = |shape: &[Dim]| {
                shape.len() == ty.rank()
                    && shape.iter().zip(&ty.shape).all(|(a, b)| a.meet(b).is_some())
            };
            let fits = [element.stored()?, element.computed()?].contains(&ty.dtype)
                && shape.is_none_or(sizes_fit);
            ensure!(fits, "`{}` takes {stated}, and is given {ty}", function.name);
            Ok(value)
        };
        let arguments = arguments(b, program, function, platform, &mut input)?;
        ensure!(given.next().is_none(), "`{}` is given too many operands", function.name);
        let values = results(b, program, function, &arguments, scope, definitions, &mut obstacles)?;
        if !obstacles.is_empty() {
            return Err(Diagnostic::listing("some of its ops cannot be converted", &obstacles));
        }
        let widened = |value: Value| match b.producer(value).map(|node| b.op_of(node)) {
            Some(litesmith_ir::Op::Cast(cast)) if cast.to == DType::F16 => cast.input,
            _ => value,
        };
        Ok(values.into_iter().map(widened).collect())
    }
}
