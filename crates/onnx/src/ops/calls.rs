//! Operators that the model defines as functions, and those that nothing defines.

use std::collections::BTreeMap;

use super::prelude::*;
use crate::body::Body;
use crate::import::Scope;
use crate::proto::{Function, kind, plain_domain};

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

/// An op that is written as it is, for the application to supply a kernel.
pub fn custom(n: &mut Node) -> Result<Items> {
    let code = n.op_name();
    if !n.importer.selection.allow_custom_ops {
        let full_name = format!("{}.{code}", plain_domain(&n.def.domain));
        return Err(error!("{} has no builtin operator", full_name.trim_start_matches('.'))
            .help("export with other ops, cut these off with `--inputs` or `--outputs`, or pass `--allow-custom-ops` and register kernels in the app"));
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
    while n.inputs.last().is_some_and(|item| matches!(item, Item::Absent)) {
        n.inputs.pop();
    }
    let (inputs, options) = (n.inputs_from(0).map_err(|error| error.context(code))?, options(n)?);
    many(n.op_with_results(Custom { inputs, code: code.into(), options, results })?)
}

/// The attributes as a FlexBuffer map, which is what kernels expect.
fn options(n: &Node) -> Result<Vec<u8>> {
    let given =
        n.def.attributes.iter().filter_map(|own| Some((own.name.as_str(), n.resolve(own)?)));
    let mut builder = flexbuffers::Builder::default();
    let mut map = builder.start_map();
    for (name, value) in BTreeMap::from_iter(given) {
        let text = String::from_utf8_lossy;
        match value.kind {
            _ if name.contains('\0') => bail!("an attribute's name has a zero byte"),
            kind::INT => map.push(name, value.int),
            kind::FLOAT => map.push(name, value.float),
            kind::TEXT => map.push(name, &*text(&value.text)),
            kind::INTS | kind::FLOATS | kind::TEXTS => {
                let mut list = map.start_vector(name);
                value.ints.iter().for_each(|&int| list.push(int));
                value.floats.iter().for_each(|&float| list.push(float));
                value.texts.iter().for_each(|bytes| list.push(&*text(bytes)));
            }
            _ => bail!("{}: a custom op's `{name}` cannot be a tensor or a graph", n.op_name()),
        }
    }
    map.end_map();
    Ok(builder.take_buffer())
}
