//! Ops that are written as they are, for the application to supply a kernel.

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
            .help("use other ops, cut them off with `--inputs` or `--outputs`, or pass `--allow-custom-ops` and register kernels in the app"));
    }
    if n.has_failed_input() {
        return Ok([Item::Failed].into());
    }
    ensure!(
        !n.inputs.iter().any(|item| matches!(item, Item::List(_) | Item::Resource(_))),
        "{code} takes a list or a variable, which a custom op cannot"
    );
    let decode = |entry: &Bytes| {
        let AttributeEntry { key, value } = AttributeEntry::decode(entry.clone())?;
        Ok((String::from_utf8_lossy(&key).into_owned(), SetAttribute::decode(value)?))
    };
    let attributes =
        attributes.iter().map(decode).collect::<Result<Vec<_>, _>>().map_err(damaged)?;
    let inputs = n.all_operands()?;
    let results =
        if code == DETECTION { detections(n, &inputs, &attributes) } else { stated_results(n) };
    let results = results.map_err(|error| error.context(code))?;
    let values = n.op_with_results(Custom {
        inputs,
        code: code.into(),
        options: options(&attributes),
        results,
    })?;
    values.into_iter().map(|value| n.importer.item(value)).collect()
}

/// Boxes, classes, scores, and how many there are.
fn detections(
    n: &Node,
    inputs: &[Value],
    attributes: &[(String, SetAttribute)],
) -> Result<Vec<Type>> {
    let number = |name: &str| {
        attributes.iter().find(|(key, _)| key == name).and_then(|(_, value)| value.int)
    };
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

/// A FlexBuffer map of the attributes that are numbers, flags or text, which is what kernels expect.
fn options(attributes: &[(String, SetAttribute)]) -> Vec<u8> {
    let mut builder = flexbuffers::Builder::default();
    let mut map = builder.start_map();
    let public: std::collections::BTreeMap<_, _> = attributes
        .iter()
        .filter(|(key, _)| !key.starts_with('_') && !key.contains('\0'))
        .cloned()
        .collect();
    for (key, value) in &public {
        match value {
            SetAttribute { int: Some(number), .. } => map.push(key, *number),
            SetAttribute { float: Some(number), .. } => map.push(key, *number),
            SetAttribute { flag: Some(flag), .. } => map.push(key, *flag),
            SetAttribute { string: Some(text), .. } => {
                map.push(key, &*String::from_utf8_lossy(text))
            }
            SetAttribute { list: Some(list), .. }
                if list.dtypes.is_empty() && list.shapes.is_empty() =>
            {
                let mut items = map.start_vector(key);
                list.ints.iter().for_each(|&number| items.push(number));
                list.floats.iter().for_each(|&number| items.push(number));
                list.flags.iter().for_each(|&flag| items.push(flag));
                list.strings.iter().for_each(|text| items.push(&*String::from_utf8_lossy(text)));
            }
            _ => (),
        }
    }
    map.end_map();
    builder.take_buffer()
}
