//! The fields that we need of TensorFlow's protocol buffers. Whatever is large, or often not needed,
//! is declared as bytes, which borrow from the mapped file and are decoded on demand.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;

/// Declares messages as `Name { field: Type = (prost's attributes), ... }`.
macro_rules! messages {
    ($($(#[$meta:meta])* $name:ident { $($field:ident: $type:ty = ($($attribute:tt)*)),* $(,)? })*) => {$(
        $(#[$meta])*
        #[derive(Clone, PartialEq, Message)]
        pub struct $name {
            $(#[prost($($attribute)*)] pub $field: $type),*
        }
    )*};
}

messages! {
    SavedModel {
        version: i64 = (int64, tag = "1"),
        meta_graphs: Vec<MetaGraph> = (message, repeated, tag = "2"),
    }
    MetaGraph {
        info: Option<MetaInfo> = (message, optional, tag = "1"),
        graph: Bytes = (bytes = "bytes", tag = "2"),
        saver: Option<Saver> = (message, optional, tag = "3"),
        collections: BTreeMap<String, Collection> = (btree_map = "string, message", tag = "4"),
        signatures: BTreeMap<String, Signature> = (btree_map = "string, message", tag = "5"),
        assets: Vec<Asset> = (message, repeated, tag = "6"),
    }
    MetaInfo {
        ops: Bytes = (bytes = "bytes", tag = "2"),
        tags: Vec<String> = (string, repeated, tag = "4"),
    }
    Collection {
        nodes: Option<Names> = (message, optional, tag = "1"),
        messages: Option<Messages> = (message, optional, tag = "2"),
    }
    Messages { messages: Vec<Bytes> = (bytes = "bytes", repeated, tag = "1") }
    /// The names of a variable's nodes.
    Variable {
        handle: String = (string, tag = "1"),
        initializer: String = (string, tag = "2"),
        snapshot: String = (string, tag = "3"),
        is_resource: bool = (bool, tag = "5"),
    }
    Names { names: Vec<String> = (string, repeated, tag = "1") }
    Asset {
        tensor: Option<TensorInfo> = (message, optional, tag = "1"),
        file: String = (string, tag = "2"),
    }
    OpList { ops: Vec<OpDefinition> = (message, repeated, tag = "1") }
    OpDefinition {
        name: String = (string, tag = "1"),
        outputs: Vec<OpOutput> = (message, repeated, tag = "3"),
        attributes: Vec<OpAttribute> = (message, repeated, tag = "4"),
    }
    /// The last three name attributes of the node, or are empty.
    OpOutput {
        name: String = (string, tag = "1"),
        dtype: i32 = (int32, tag = "3"),
        type_from: String = (string, tag = "4"),
        count_from: String = (string, tag = "5"),
        types_from: String = (string, tag = "6"),
    }
    OpAttribute {
        name: String = (string, tag = "1"),
        default: Option<Attribute> = (message, optional, tag = "3"),
    }
    Saver {
        path_tensor: String = (string, tag = "1"),
        save_tensor: String = (string, tag = "2"),
        restore_op: String = (string, tag = "3"),
        version: i32 = (int32, tag = "7"),
    }
    Signature {
        inputs: BTreeMap<String, TensorInfo> = (btree_map = "string, message", tag = "1"),
        outputs: BTreeMap<String, TensorInfo> = (btree_map = "string, message", tag = "2"),
        method: String = (string, tag = "3"),
    }
    /// The name is empty for sparse and ragged tensors.
    TensorInfo {
        name: String = (string, tag = "1"),
        dtype: i32 = (int32, tag = "2"),
        shape: Option<Shape> = (message, optional, tag = "3"),
    }

    Graph {
        nodes: Vec<NodeDef> = (message, repeated, tag = "1"),
        library: Option<Library> = (message, optional, tag = "2"),
        versions: Option<Versions> = (message, optional, tag = "4"),
    }
    Versions { producer: i32 = (int32, tag = "1") }
    Library { functions: Vec<Bytes> = (bytes = "bytes", repeated, tag = "1") }
    /// As much of a function as it takes to find it by name.
    FunctionHead { signature: Option<Named> = (message, optional, tag = "1") }
    Function {
        signature: Option<FunctionSignature> = (message, optional, tag = "1"),
        nodes: Vec<NodeDef> = (message, repeated, tag = "3"),
        results: BTreeMap<String, String> = (btree_map = "string, string", tag = "4"),
        attributes: Vec<Bytes> = (bytes = "bytes", repeated, tag = "5"),
        control_results: BTreeMap<String, String> = (btree_map = "string, string", tag = "6"),
    }
    FunctionSignature {
        name: String = (string, tag = "1"),
        inputs: Vec<Argument> = (message, repeated, tag = "2"),
        outputs: Vec<Argument> = (message, repeated, tag = "3"),
        is_stateful: bool = (bool, tag = "17"),
        control_outputs: Vec<String> = (string, repeated, tag = "20"),
    }
    Argument {
        name: String = (string, tag = "1"),
        dtype: i32 = (int32, tag = "3"),
    }
    FunctionReference {
        name: String = (string, tag = "1"),
        attributes: Vec<Bytes> = (bytes = "bytes", repeated, tag = "2"),
    }
    /// A function's signature.
    Named { name: String = (string, tag = "1") }
    NodeDef {
        name: String = (string, tag = "1"),
        op: String = (string, tag = "2"),
        inputs: Vec<String> = (string, repeated, tag = "3"),
        attributes: Vec<Bytes> = (bytes = "bytes", repeated, tag = "5"),
    }
    AttributeEntry {
        key: Bytes = (bytes = "bytes", tag = "1"),
        value: Bytes = (bytes = "bytes", tag = "2"),
    }
    Attribute {
        list: Option<AttributeList> = (message, optional, tag = "1"),
        string: Bytes = (bytes = "bytes", tag = "2"),
        int: i64 = (int64, tag = "3"),
        float: f32 = (float, tag = "4"),
        flag: bool = (bool, tag = "5"),
        dtype: i32 = (int32, tag = "6"),
        shape: Option<Shape> = (message, optional, tag = "7"),
        tensor: Option<TensorProto> = (message, optional, tag = "8"),
        function: Option<FunctionReference> = (message, optional, tag = "10"),
    }
    /// An attribute whose kind is not known beforehand, so that zero must differ from absent.
    SetAttribute {
        list: Option<AttributeList> = (message, optional, tag = "1"),
        string: Option<Bytes> = (bytes = "bytes", optional, tag = "2"),
        int: Option<i64> = (int64, optional, tag = "3"),
        float: Option<f32> = (float, optional, tag = "4"),
        flag: Option<bool> = (bool, optional, tag = "5"),
    }
    AttributeList {
        strings: Vec<Bytes> = (bytes = "bytes", repeated, tag = "2"),
        ints: Vec<i64> = (int64, repeated, tag = "3"),
        floats: Vec<f32> = (float, repeated, tag = "4"),
        flags: Vec<bool> = (bool, repeated, tag = "5"),
        dtypes: Vec<i32> = (int32, repeated, tag = "6"),
        shapes: Vec<Shape> = (message, repeated, tag = "7"),
        functions: Vec<FunctionReference> = (message, repeated, tag = "9"),
    }

Shape {
        dims: Vec<ShapeDim> = (message, repeated, tag = "2"),
        unknown_rank: bool = (bool, tag = "3"),
    }
    /// Negative if unknown.
    ShapeDim { size: i64 = (int64, tag = "1") }
    /// The values are in `content`, or else in one of the lists, whose last value repeats.
    TensorProto {
        dtype: i32 = (int32, tag = "1"),
        shape: Option<Shape> = (message, optional, tag = "2"),
        content: Bytes = (bytes = "bytes", tag = "4"),
        floats: Vec<f32> = (float, repeated, tag = "5"),
        doubles: Vec<f64> = (double, repeated, tag = "6"),
        ints: Vec<i32> = (int32, repeated, tag = "7"),
        strings: Vec<Bytes> = (bytes = "bytes", repeated, tag = "8"),
        complex_parts: Vec<f32> = (float, repeated, tag = "9"),
        longs: Vec<i64> = (int64, repeated, tag = "10"),
        flags: Vec<bool> = (bool, repeated, tag = "11"),
        half_bits: Vec<i32> = (int32, repeated, tag = "13"),
        unsigned: Vec<u32> = (uint32, repeated, tag = "16"),
    }

    BundleHeader {
        shards: i32 = (int32, tag = "1"),
        big_endian: bool = (bool, tag = "2"),
    }
    /// With `slices`, the values are in other entries.
    BundleEntry {
        dtype: i32 = (int32, tag = "1"),
        shape: Option<Shape> = (message, optional, tag = "2"),
        shard: i32 = (int32, tag = "3"),
        offset: u64 = (uint64, tag = "4"),
        size: u64 = (uint64, tag = "5"),
        checksum: u32 = (fixed32, tag = "6"),
        slices: Vec<TensorSlice> = (message, repeated, tag = "7"),
    }
    TensorSlice { extents: Vec<Extent> = (message, repeated, tag = "1") }
    /// Without a length, the whole axis.
    Extent {
        start: i64 = (int64, tag = "1"),
        length: Option<i64> = (int64, optional, tag = "2"),
    }
}

impl NodeDef {
    /// `None` if the attribute is absent, which means that it has its default.
    pub fn attribute(&self, name: &str) -> Result<Option<Attribute>, prost::DecodeError> {
        attribute_among(&self.attributes, name)
    }
}

pub fn attribute_among(
    entries: &[Bytes],
    name: &str,
) -> Result<Option<Attribute>, prost::DecodeError> {
    for entry in entries {
        let AttributeEntry { key, value } = AttributeEntry::decode(entry.clone())?;
        if key == name {
            return Attribute::decode(value).map(Some);
        }
    }
    Ok(None)
}

/// Decoding errors mean only one thing to a user.
pub fn damaged(cause: prost::DecodeError) -> litesmith_ir::Diagnostic {
    litesmith_ir::error!("the file is damaged or cut short").note(cause.to_string())
}
