//! Ops that the user defines, and ops that are written as they are, for the application to supply a kernel.

use bytes::Bytes;
use prost::Message;

use super::prelude::*;
use crate::proto::{AttributeEntry, SetAttribute, damaged};
use crate::tensors;

/// The one custom op that LiteRT itself has a kernel for.
pub const DETECTION: &str = "TFLite_Detection_PostProcess";

/// `code` and `attributes` are the node's own, or those that its function says it implements.
pub fn convert(n: &mut Node, code: &str, attributes: &[Bytes]) -> Result<Items> {
    if !n.importer.selection.allow_custom_ops {
        let seeded = code.starts_with("Stateless") || code.starts_with("Rng");
        return Err(error!("{code} has no builtin operator")
            .help_if(seeded, "random layers were exported as if training: convert the .keras file, or export without them")
            .help("describe them with `--define`, use other ops, cut them off with `--inputs` or `--outputs`, or pass `--allow-custom-ops` and register kernels in the app"));
    }
    if n.has_failed_input() {
        return Ok([Item::Failed].into());
    }
    let (inputs, mut attributes) = (operands(n, code)?, settings(attributes)?);
    attributes.0.retain(|(_, setting)| !setting.names_types());
    let results =
        if code == DETECTION { detections(n, &inputs, &attributes) } else { stated_results(n) };
    let results = results.map_err(|error| error.context(code))?;
    let values = n.op_with_results(Custom {
        inputs,
        code: code.into(),
        options: attributes.to_flexbuffer(),
        results,
    })?;
    values.into_iter().map(|value| n.importer.item(value)).collect()
}

pub fn defined(n: &mut Node) -> Result<Items> {
    if n.has_failed_input() {
        return Ok([Item::Failed].into());
    }
    n.inputs = n.importer.by_value(&n.inputs)?.into_iter().collect();
    let (name, definitions) = (n.op_name(), &n.importer.library.definitions);
    let (op, outputs) = (definitions.of(n.def)?, definitions.outputs(n.def)?);
    let (operands, mut attributes) = (operands(n, name)?, settings(&n.def.attributes)?);
    // A SavedModel leaves out the attributes that are at their defaults.
    for known in op.attributes {
        if let Some(default) = known.default.filter(|_| attributes.get(&known.name).is_none()) {
            attributes.0.push((known.name, setting(default)?));
        }
    }
    // The operands tell how many they are, so a definition need not declare that.
    let definition = definitions.user.get(name).expect("the caller has looked it up");
    let is_count = |key: &str, setting: &Setting| {
        op.inputs.iter().any(|input| input.count_from == key)
            || key == "N" && setting.integer() == Some(operands.len() as i64)
    };
    let is_declared = |key: &str| definition.signature.attributes.iter().any(|own| own.name == key);
    attributes.0.retain(|(key, setting)| is_declared(key) || !is_count(key, setting));

    let count = Some(outputs.len()).filter(|&count| count > 0);
    let results = definitions.user.expand(n, name, (&operands, &attributes), count)?;
    if let Some(output) = n.used.iter().find(|&&output| output >= results.len()) {
        let too_few = error!("it gives {} results, but output {output} is used", results.len());
        return Err(definition.fault(definition.line, too_few));
    }
    for (&result, &(_, code)) in results.iter().zip(&outputs) {
        if let Some(recorded) = tensors::dtype(code).ok().filter(|&ty| ty != n.dtype(result)) {
            return Err(definitions.user.misfit(name, n.dtype(result), &recorded));
        }
    }
    results.into_iter().map(|value| n.importer.item(value)).collect()
}

fn operands(n: &mut Node, code: &str) -> Result<Vec<Value>> {
    ensure!(
        !n.inputs.iter().any(|item| matches!(item, Item::List(_) | Item::Resource(_))),
        "{code} takes a list or a variable, which a custom op cannot"
    );
    n.all_operands()
}

/// Boxes, classes, scores, and how many there are.
fn detections(n: &Node, inputs: &[Value], attributes: &Settings) -> Result<Vec<Type>> {
    let number = |name: &str| attributes.get(name).and_then(Setting::integer);
    let count =
        Dim::from(number("max_detections").ok_or_else(|| error!("`max_detections` is missing"))?)
            * number("max_classes_per_detection").unwrap_or(1);
    let batch =
        inputs.first().and_then(|&boxes| n.shape(boxes).first()).cloned().unwrap_or(Dim::Fixed(1));
    let list = [batch, count, Dim::Fixed(4)];
    Ok([&list[..], &list[..2], &list[..2], &[Dim::Fixed(1)]]
        .map(|shape| Type::new(DType::F32, shape.to_vec()))
        .into())
}

/// What the file records of an op that we do not know.
fn stated_results(n: &Node) -> Result<Vec<Type>> {
    let list = |name: &str| {
        n.attribute(name)
            .map(|attribute| attribute.and_then(|attribute| attribute.list).unwrap_or_default())
    };
    let (shapes, mut dtypes) = (list("_output_shapes")?.shapes, list("_output_types")?.dtypes);
    if dtypes.is_empty() {
        dtypes = n
            .importer
            .library
            .definitions
            .outputs(n.def)?
            .into_iter()
            .map(|(_, dtype)| dtype)
            .collect();
    }
    let unknown = || {
        error!("the file does not record the types and ranks of its outputs").help("save the graph with its shapes: as a SavedModel, or with `add_shapes=True` and `_output_types`")
    };
    if shapes.is_empty() || shapes.len() != dtypes.len() {
        return Err(unknown());
    }
    shapes
        .iter()
        .zip(dtypes)
        .map(|(shape, dtype)| {
            Ok(Type::new(
                tensors::stored_dtype(dtype)?,
                tensors::dims(Some(shape)).ok_or_else(unknown)?,
            ))
        })
        .collect()
}

/// The attributes that are not TensorFlow's own notes.
fn settings(attributes: &[Bytes]) -> Result<Settings> {
    let mut settings = Settings::default();
    for entry in attributes {
        let AttributeEntry { key, value } =
            AttributeEntry::decode(entry.clone()).map_err(damaged)?;
        if !key.starts_with(b"_") {
            settings.0.push((String::from_utf8_lossy(&key).into(), setting(value)?));
        }
    }
    Ok(settings)
}

fn setting(value: Bytes) -> Result<Setting> {
    let real = |&number: &f32| Setting::Real(Real(number));
    let text = |bytes: &Bytes| Setting::Text(String::from_utf8_lossy(bytes).into());
    let dtype = |&code: &i32| tensors::dtype(code).ok().map(Setting::Type);
    let setting = match SetAttribute::decode(value).map_err(damaged)? {
        SetAttribute { int: Some(number), .. } => Some(Setting::Integer(number)),
        SetAttribute { float: Some(number), .. } => Some(real(&number)),
        SetAttribute { flag: Some(flag), .. } => Some(Setting::Flag(flag)),
        SetAttribute { string: Some(bytes), .. } => Some(text(&bytes)),
        SetAttribute { dtype: Some(code), .. } => dtype(&code),
        SetAttribute { list: Some(list), .. }
            if list.shapes.is_empty() && list.functions.is_empty() =>
        {
            let plain = (list.ints.iter().copied().map(Setting::Integer))
                .chain(list.floats.iter().map(real))
                .chain(list.flags.iter().copied().map(Setting::Flag))
                .chain(list.strings.iter().map(text));
            let items = plain.map(Some).chain(list.dtypes.iter().map(dtype));
            items.collect::<Option<_>>().map(Setting::List)
        }
        _ => None,
    };
    Ok(setting.unwrap_or_else(Setting::opaque))
}
