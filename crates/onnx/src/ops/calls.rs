//! Operators that the model defines as functions, those that the user defines, and those that nothing defines.

use bytes::Bytes;

use super::prelude::*;
use crate::body::Body;
use crate::import::Scope;
use crate::proto::{Attribute, Function, kind, plain_domain};

pub fn inline<'a>(n: &mut Node<'_, 'a>, function: &'a Function) -> Result<Items> {
    let name = &function.name;
    let recurs = n.importer.callers.iter().any(|&caller| std::ptr::eq(caller, function));
    ensure!(!recurs, "the function {name} calls itself");
    ensure!(n.inputs.len() <= function.inputs.len(), "the function {name} gets too many inputs");
    let given =
        n.def.attributes.iter().filter_map(|own| Some((own.name.as_str(), n.resolve(own)?)));
    let defaults = function.defaults.iter().map(|default| (default.name.as_str(), default));
    let scope = Scope {
        prefix: format!("{}{}/", n.scope.prefix, n.def.label()),
        opsets: &function.opsets,
        attributes: given.chain(defaults).collect(),
    };
    let takes_graph = scope.attributes.iter().any(|(_, attribute)| attribute.graph.is_some());
    ensure!(!takes_graph, "the function {name} takes a graph as an attribute");
    let bound =
        function.inputs.iter().enumerate().map(|(i, name)| (name.as_str(), n.item(i))).collect();
    let wanted = function.outputs.iter().enumerate();
    let wanted: Vec<&str> = wanted.map(|(i, name)| if n.wants(i) { name } else { "" }).collect();
    let body = Body::of_function(function)?;
    n.importer.callers.push(function);
    let results = n.importer.run(&body, &scope, bound, &wanted);
    n.importer.callers.pop();
    results
}

/// With its domain, unless that is the standard one.
pub fn full_name(n: &Node) -> String {
    format!("{}.{}", plain_domain(&n.def.domain), n.op_name()).trim_start_matches('.').into()
}

pub fn defined(n: &mut Node, name: &str) -> Result<Items> {
    if n.inputs.iter().any(Item::has_failed) {
        return Ok(Items::from_elem(Item::Failed, n.def.outputs.len()));
    }
    let (operands, attributes) = (operands(n)?, settings(n));
    let (definitions, count) = (n.importer.definitions, n.def.outputs.len());
    let results = definitions.expand(n, name, (&operands, &attributes), Some(count))?;
    for (output, &result) in n.def.outputs.iter().zip(&results) {
        let recorded = n.body.edge(output).and_then(|edge| edge.tensor_type());
        let recorded = recorded.and_then(|ty| Element(ty.element).computed().ok());
        if let Some(recorded) = recorded.filter(|&recorded| recorded != n.dtype(result)) {
            return Err(definitions.misfit(name, n.dtype(result), &recorded));
        }
    }
    many(results)
}

/// An op that nothing else defines may have a definition without its domain. Otherwise it is
/// written as it is, for the application to supply a kernel.
pub fn custom(n: &mut Node) -> Result<Items> {
    let code = n.op_name();
    if n.importer.definitions.get(code).is_some() {
        return defined(n, code);
    }
    if !n.importer.selection.allow_custom_ops {
        return Err(error!("{} has no builtin operator", full_name(n))
            .help("describe them with `--define`, export with other ops, cut these off with `--inputs` or `--outputs`, or pass `--allow-custom-ops` and register kernels in the app"));
    }
    if n.inputs.iter().any(Item::has_failed) {
        return Ok(Items::from_elem(Item::Failed, n.def.outputs.len()));
    }
    let stated = |name: &String| {
        let ty = n.body.edge(name).and_then(|edge| edge.tensor_type());
        let (ty, shape) = ty.and_then(|ty| Some((ty, ty.dims()?))).ok_or_else(|| {
            error!("{code}: the file does not record the type and rank of `{name}`")
                .help("add them to the graph's `value_info`")
        })?;
        Ok(Type::new(Element(ty.element).computed()?, shape))
    };
    let results = n.def.outputs.iter().map(stated).collect::<Result<_>>()?;
    let (inputs, settings) = (operands(n)?, settings(n));
    for (name, setting) in &settings.0 {
        ensure!(!name.contains('\0'), "an attribute's name has a zero byte");
        ensure!(
            *setting != Setting::opaque(),
            "{code}: a custom op's `{name}` cannot be a tensor or a graph"
        );
    }
    let options = settings.to_flexbuffer();
    many(n.op_with_results(Custom { inputs, code: code.into(), options, results })?)
}

fn operands(n: &mut Node) -> Result<Vec<Value>> {
    while n.inputs.last().is_some_and(|item| matches!(item, Item::Absent)) {
        n.inputs.pop();
    }
    n.inputs_from(0).map_err(|error| error.context(n.op_name()))
}

fn settings(n: &Node) -> Settings {
    let real = |&number: &f32| Setting::Real(Real(number));
    let text = |bytes: &Bytes| Setting::Text(String::from_utf8_lossy(bytes).into());
    let setting = |value: &Attribute| match value.kind {
        kind::INT => Setting::Integer(value.int),
        kind::FLOAT => real(&value.float),
        kind::TEXT => text(&value.text),
        kind::INTS => Setting::List(value.ints.iter().copied().map(Setting::Integer).collect()),
        kind::FLOATS => Setting::List(value.floats.iter().map(real).collect()),
        kind::TEXTS => Setting::List(value.texts.iter().map(text).collect()),
        _ => Setting::opaque(),
    };
    let own = n.def.attributes.iter();
    Settings(own.filter_map(|own| Some((own.name.clone(), setting(n.resolve(own)?)))).collect())
}
