//! Reads ONNX models.
//!
//! ONNX's images are channels-first and the IR's are channels-last. Each op on images is made
//! between two transposes, and the optimizer removes those that meet.

mod body;
mod elements;
mod external;
mod import;
mod interface;
mod items;
mod node;
mod ops;
mod proto;
mod tensors;

use std::path::Path;

use litesmith_ir::define::Definitions;
use litesmith_ir::{DEFAULT_SIGNATURE, Diagnostic, Module, Result, Selection, Storage};
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};

pub use crate::ops::supported_ops;

/// Whether the bytes have the outline of an ONNX model, whole or cut short: a small IR version,
/// then a graph or operator sets. A SavedModel starts with a small number too, but has neither.
pub fn recognises(mut bytes: &[u8]) -> bool {
    let mut has_version = false;
    while let Ok((field, wire_type)) = decode_key(&mut bytes) {
        let Ok(number) = decode_varint(&mut bytes) else { break };
        match (field, wire_type) {
            (1, WireType::Varint) => has_version = (1..64).contains(&number),
            (7 | 8, WireType::LengthDelimited) if has_version => return true,
            (2.., WireType::Varint) => (),
            (2.., WireType::LengthDelimited) => {
                bytes = bytes.get(number as usize..).unwrap_or_default()
            }
            _ => break,
        }
    }
    false
}

/// `file` holds the contents of `path`.
pub fn read(
    path: &Path,
    file: &Storage,
    selection: &Selection,
    definitions: &Definitions,
) -> Result<Module> {
    selection.check_signatures("an ONNX model", &[DEFAULT_SIGNATURE])?;
    let damaged = |cause: String| {
        Diagnostic::unreadable(path, "the ONNX file is damaged or cut short").note(cause)
    };
    // The decoder's message lists every enclosing field, and ends with the cause.
    let model = proto::Model::decode(file.bytes())
        .map_err(|cause| damaged(cause.to_string().rsplit(": ").next().unwrap_or("").into()))?;
    let graph = model.graph.as_ref().ok_or_else(|| damaged("it has no graph".into()))?;
    if model.opsets.is_empty() {
        return Err(damaged("it names no operator set".into()));
    }
    let mut importer =
        import::Importer::new(&model, external::Files::new(path, file), selection, definitions);
    let function = interface::function(&mut importer, graph)?;
    Ok(Module { functions: vec![function], ..Module::default() })
}

#[cfg(test)]
#[test]
fn only_onnx_is_recognised() {
    assert!(recognises(b"\x08\x0a\x12\x07pytorch\x28\x00\x3a\xff\x7f cut short"));
    assert!(recognises(b"\x12\x02me\x08\x03\x42\x02\x10\x09"));
    let (saved_model, graph_def) = (b"\x08\x01\x12\x02\x3a\x00", b"\x0a\x03\x0a\x01x\x22\x00");
    assert!(!recognises(saved_model) && !recognises(graph_def) && !recognises(b""));
}
