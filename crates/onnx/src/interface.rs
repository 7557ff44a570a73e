//! A model's inputs and outputs, or those that the user cuts it at.

use litesmith_ir::{DEFAULT_SIGNATURE, Diagnostic, Dim, Function, Result, Value, ensure, error};

use crate::body::{Body, names};
use crate::elements::Element;
use crate::import::{Bindings, Importer, Scope};
use crate::items::Item;
use crate::proto::{Edge, Graph};

/// An input's element type, and its shape if its rank is known.
type Declared = (Element, Option<Vec<Dim>>);

pub fn function<'a>(importer: &mut Importer<'a>, graph: &'a Graph) -> Result<Function> {
    let (body, selection) = (Body::of_graph(graph)?, importer.selection);
    let mut own_inputs = names(&graph.inputs);
    own_inputs.retain(|name| !body.sources.contains_key(name));
    let chosen = |asked: &'a [String], own: Vec<&'a str>| {
        let exists = |name: &&String| {
            body.sources.contains_key(name.as_str()) || own_inputs.contains(&name.as_str())
        };
        if let Some(name) = asked.iter().find(|name| !exists(name)) {
            return Err(error!("there is no tensor `{name}` to cut the model at")
                .help("name the outputs of nodes, not the nodes themselves"));
        }
        let all = if asked.is_empty() { own } else { asked.iter().map(String::as_str).collect() };
        let mut seen = rustc_hash::FxHashSet::default();
        Ok(all.into_iter().filter(|&name| seen.insert(name)).collect::<Vec<_>>())
    };
    let mut inputs = chosen(&selection.inputs, own_inputs.clone())?;
    let outputs = chosen(&selection.outputs, names(&graph.outputs))?;
    ensure!(!outputs.is_empty(), "the model has no outputs");
    selection.input_shapes.check_names(&inputs)?;
    if selection.inputs.is_empty() && !selection.outputs.is_empty() {
        inputs = needed_among(&body, &inputs, &outputs)?;
    }

    let declared = inputs.iter().map(|&name| match body.edge(name).and_then(stated) {
        Some(stated) if stated.1.is_some() || own_inputs.contains(&name) => Ok(stated),
        stated => inferred(importer, &body, &own_inputs, name).or_else(|error| stated.ok_or(error)),
    });
    let declared = declared.collect::<Vec<_>>();
    let bound = bind(importer, &inputs, declared);
    let mut values = Vec::new();
    for (item, name) in
        importer.run(&body, &Scope::default(), bound, &outputs)?.iter().zip(&outputs)
    {
        match output(importer, item, body.edge(name).and_then(stated)) {
            Ok(value) => values.push(value),
            Err(_) if item.has_failed() => (),
            Err(obstacle) => importer.obstacles.push(obstacle.at(format!("output `{name}`"))),
        }
    }
    if !importer.obstacles.is_empty() {
        return Err(Diagnostic::listing("cannot convert this model", &importer.obstacles));
    }
    Ok(Function {
        signatures: vec![DEFAULT_SIGNATURE.into()],
        input_names: inputs.into_iter().map(String::from).collect(),
        output_names: outputs.into_iter().map(String::from).collect(),
        graph: std::mem::take(&mut importer.builder).finish(&values),
        ..Function::default()
    })
}

fn needed_among<'a>(
    body: &Body<'a>,
    inputs: &[&'a str],
    outputs: &[&'a str],
) -> Result<Vec<&'a str>> {
    let needed = body.needed(outputs, |_| false)?.names;
    Ok(inputs.iter().copied().filter(|name| needed.contains(name)).collect())
}

fn stated(edge: &Edge) -> Option<Declared> {
    edge.tensor_type().filter(|ty| ty.element != 0).map(|ty| (Element(ty.element), ty.dims()))
}

fn not_a_tensor() -> Diagnostic {
    error!("LiteRT's inputs are tensors, and this is not declared as one")
        .help("cut the model at tensors with `--inputs`")
}

/// The type of an inner tensor that the file does not describe, from converting what makes it.
fn inferred<'a>(
    importer: &mut Importer<'a>,
    body: &Body<'a>,
    own_inputs: &[&'a str],
    name: &'a str,
) -> Result<Declared> {
    if own_inputs.contains(&name) {
        return Err(not_a_tensor());
    }
    let inputs = needed_among(body, own_inputs, &[name])?;
    let declared = |name: &&str| body.edge(name).and_then(stated).ok_or_else(not_a_tensor);
    let bound = bind(importer, &inputs, inputs.iter().map(declared).collect());
    let made = importer.run(body, &Scope::default(), bound, &[name]);
    let mut scratch = std::mem::take(&mut importer.builder);
    importer.obstacles.clear();
    let described = made.and_then(|items| {
        let (element, value) = (items[0].element(&mut scratch)?, items[0].tensor(&mut scratch)?);
        let open = |size: &Dim| size.fixed().map_or(Dim::Unknown, Dim::Fixed);
        Ok((element, Some(scratch.shape(value).iter().map(open).collect())))
    });
    described.map_err(|_| {
        error!("the file does not record its type").help("add it to the graph's `value_info`")
    })
}

fn bind<'a>(
    importer: &mut Importer<'a>,
    names: &[&'a str],
    declared: Vec<Result<Declared>>,
) -> Bindings<'a> {
    let mut bound = Bindings::default();
    for (index, (&name, declared)) in names.iter().zip(declared).enumerate() {
        let item = declared.and_then(|(element, shape)| {
            let ty =
                importer.selection.input_shapes.apply(index, name, element.at_edge()?, shape)?;
            let input = importer.builder.input(ty)?;
            let computed = importer.builder.build(input.cast(element.computed()?))?;
            Ok(importer.constant_if_empty(Item::typed(computed, element)))
        });
        let item = item.unwrap_or_else(|obstacle| {
            importer.obstacles.push(obstacle.at(format!("input `{name}`")));
            Item::Failed
        });
        bound.insert(name, item);
    }
    bound
}

fn output(importer: &mut Importer, item: &Item, declared: Option<Declared>) -> Result<Value> {
    let b = &mut importer.builder;
    let value = item.tensor(b)?;
    let element = declared.map_or_else(|| item.element(b), |(element, _)| Ok(element))?;
    let (stored, made) = (element.at_edge()?, b.dtype(value));
    ensure!(made == element.computed()?, "it is declared as {}, but is {made}", element.name());
    b.build(value.cast(stored))
}
