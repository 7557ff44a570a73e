//! The fields that we need of ONNX's protocol buffers. Bytes borrow from the mapped file.

use bytes::Bytes;

/// Declares messages as `Name { field: Type = (prost's attributes), ... }`.
macro_rules! messages {
    ($($(#[$doc:meta])* $name:ident { $($field:ident: $type:ty = $attributes:tt),* $(,)? })*) => {
        $($(#[$doc])* #[derive(prost::Message)] pub struct $name { $(#[prost $attributes] pub $field: $type),* })*
    };
}

messages! {
    Model {
        graph: Option<Graph> = (message, optional, tag = "7"),
        opsets: Vec<Opset> = (message, repeated, tag = "8"),
        functions: Vec<Function> = (message, repeated, tag = "25"),
    }
    Opset {
        domain: String = (string, tag = "1"),
        version: i64 = (int64, tag = "2"),
    }
    Graph {
        nodes: Vec<NodeDef> = (message, repeated, tag = "1"),
        initializers: Vec<TensorDef> = (message, repeated, tag = "5"),
        inputs: Vec<Edge> = (message, repeated, tag = "11"),
        outputs: Vec<Edge> = (message, repeated, tag = "12"),
        inner_edges: Vec<Edge> = (message, repeated, tag = "13"),
        sparse_initializers: Vec<Sparse> = (message, repeated, tag = "15"),
    }
    Function {
        name: String = (string, tag = "1"),
        inputs: Vec<String> = (string, repeated, tag = "4"),
        outputs: Vec<String> = (string, repeated, tag = "5"),
        nodes: Vec<NodeDef> = (message, repeated, tag = "7"),
        opsets: Vec<Opset> = (message, repeated, tag = "9"),
        domain: String = (string, tag = "10"),
        defaults: Vec<Attribute> = (message, repeated, tag = "11"),
        inner_edges: Vec<Edge> = (message, repeated, tag = "12"),
        overload: String = (string, tag = "13"),
    }
    /// An empty name stands for an input or output that is left out.
    NodeDef {
        inputs: Vec<String> = (string, repeated, tag = "1"),
        outputs: Vec<String> = (string, repeated, tag = "2"),
        name: String = (string, tag = "3"),
        op: String = (string, tag = "4"),
        attributes: Vec<Attribute> = (message, repeated, tag = "5"),
        domain: String = (string, tag = "7"),
        overload: String = (string, tag = "8"),
    }
    /// In a function, `reference` may name the caller's attribute that has the value.
    Attribute {
        name: String = (string, tag = "1"),
        float: f32 = (float, tag = "2"),
        int: i64 = (int64, tag = "3"),
        text: Bytes = (bytes = "bytes", tag = "4"),
        tensor: Option<Box<TensorDef>> = (message, optional, boxed, tag = "5"),
        graph: Option<Box<Graph>> = (message, optional, boxed, tag = "6"),
        floats: Vec<f32> = (float, repeated, tag = "7"),
        ints: Vec<i64> = (int64, repeated, tag = "8"),
        texts: Vec<Bytes> = (bytes = "bytes", repeated, tag = "9"),
        kind: i32 = (int32, tag = "20"),
        reference: String = (string, tag = "21"),
        sparse: Option<Box<Sparse>> = (message, optional, boxed, tag = "22"),
    }
    /// Packed floats and doubles have the same bytes as raw data.
    TensorDef {
        shape: Vec<i64> = (int64, repeated, tag = "1"),
        element: i32 = (int32, tag = "2"),
        floats: Bytes = (bytes = "bytes", tag = "4"),
        small_numbers: Vec<i64> = (int64, repeated, tag = "5"),
        texts: Vec<Bytes> = (bytes = "bytes", repeated, tag = "6"),
        longs: Vec<i64> = (int64, repeated, tag = "7"),
        name: String = (string, tag = "8"),
        raw: Bytes = (bytes = "bytes", tag = "9"),
        doubles: Bytes = (bytes = "bytes", tag = "10"),
        unsigned: Vec<i64> = (int64, repeated, tag = "11"),
        external: Vec<Entry> = (message, repeated, tag = "13"),
        is_external: bool = (bool, tag = "14"),
    }
    Entry {
        key: String = (string, tag = "1"),
        value: String = (string, tag = "2"),
    }
    Sparse {
        values: Option<TensorDef> = (message, optional, tag = "1"),
        indices: Option<TensorDef> = (message, optional, tag = "2"),
        shape: Vec<i64> = (int64, repeated, tag = "3"),
    }
    Edge {
        name: String = (string, tag = "1"),
        ty: Option<EdgeType> = (message, optional, tag = "2"),
    }
    EdgeType { tensor: Option<TensorType> = (message, optional, tag = "1") }
    TensorType {
        element: i32 = (int32, tag = "1"),
        shape: Option<Shape> = (message, optional, tag = "2"),
    }
    Shape { sizes: Vec<Size> = (message, repeated, tag = "1") }
    Size { fixed: Option<i64> = (int64, optional, tag = "1") }
}

/// The values of [`Attribute::kind`].
pub mod kind {
    pub const FLOAT: i32 = 1;
    pub const INT: i32 = 2;
    pub const TEXT: i32 = 3;
    pub const TENSOR: i32 = 4;
    pub const GRAPH: i32 = 5;
    pub const FLOATS: i32 = 6;
    pub const INTS: i32 = 7;
    pub const TEXTS: i32 = 8;
    pub const SPARSE: i32 = 11;
}

/// The standard operators' domain has two spellings.
pub fn plain_domain(domain: &str) -> &str {
    if domain == "ai.onnx" { "" } else { domain }
}

impl NodeDef {
    /// Names are optional, and then the first output's serves.
    pub fn label(&self) -> &str {
        let mut names = [&self.name].into_iter().chain(&self.outputs);
        names.find(|name| !name.is_empty()).unwrap_or(&self.op)
    }
}

impl Edge {
    pub fn tensor_type(&self) -> Option<&TensorType> {
        self.ty.as_ref()?.tensor.as_ref()
    }
}

impl TensorType {
    /// The names of open sizes are not read: exporters give one name to sizes that differ.
    pub fn dims(&self) -> Option<Vec<litesmith_ir::Dim>> {
        let dim = |size: &Size| size.fixed.filter(|&size| size >= 0).map(Into::into);
        let sizes = self.shape.as_ref()?.sizes.iter();
        Some(sizes.map(|size| dim(size).unwrap_or(litesmith_ir::Dim::Unknown)).collect())
    }
}
