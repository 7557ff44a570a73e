//! The numbers of the file format: tables, builtin operators and enumerations.

pub mod builtins;
pub mod kinds;
pub mod tables;

use litesmith_ir::DType;
use litesmith_ir::ops::Activation;

pub const IDENTIFIER: &str = "TFL3";
pub const VERSION: i64 = 3;

/// A release of the runtime, as `major * 100 + minor`.
pub type Release = u16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Builtin(pub i32);

pub struct Layout {
    pub name: &'static str,
    /// Which member of an operator's unions of options this is: [`SECOND_UNION`] is added for the
    /// second one.
    pub tag: u16,
    pub fields: &'static [Field],
}

pub const SECOND_UNION: u16 = 256;

pub struct Field {
    pub name: &'static str,
    pub kind: Kind,
    pub default: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Unused,
    Byte,
    Int,
    Long,
    Float,
    Text,
    Bytes,
    Shorts,
    Ints,
    Longs,
    Floats,
    Texts,
    Table,
    Tables,
}

impl Layout {
    pub fn named(name: &str) -> Option<&'static Self> {
        tables::ALL.iter().copied().find(|layout| layout.name == name)
    }

    pub fn slot(&self, name: &str) -> Option<usize> {
        self.fields.iter().position(|field| field.name == name)
    }

    /// The options that hold the indices of subgraphs which the operator calls.
    pub fn subgraph_options(&self) -> Vec<&'static str> {
        let names = self.fields.iter().map(|field| field.name);
        names.filter(|name| name.ends_with("subgraph_index")).collect()
    }
}

/// The option that lists any number of subgraphs.
pub const BRANCHES: &str = "branch_subgraph_indices";

/// The tables that a sparse axis may keep its numbers in, from tag 1 on.
pub const INDEX_VECTORS: [&Layout; 3] =
    [tables::Int32Vector, tables::Uint16Vector, tables::Uint8Vector];

/// Marks block-wise details of a tensor's quantization.
pub const BLOCKWISE: i64 = 2;

/// The element type of a handle to a variable or a table.
pub const RESOURCE: i64 = 13;

/// Each element type's number, and the bits that it packs a byte into.
pub const ELEMENTS: &[(i64, DType, Option<u8>)] = &[
    (0, DType::F32, None),
    (1, DType::F16, None),
    (2, DType::I32, None),
    (3, DType::U8, None),
    (4, DType::I64, None),
    (5, DType::Str, None),
    (6, DType::Bool, None),
    (7, DType::I16, None),
    (8, DType::C64, None),
    (9, DType::I8, None),
    (10, DType::F64, None),
    (12, DType::U64, None),
    (15, DType::U32, None),
    (16, DType::U16, None),
    (17, DType::I8, Some(4)),
    (19, DType::I8, Some(2)),
    (20, DType::U8, Some(4)),
];

pub fn element_code(dtype: DType, bits: Option<u8>) -> Option<i64> {
    ELEMENTS.iter().find(|element| (element.1, element.2) == (dtype, bits)).map(|element| element.0)
}

/// By number. Two more follow, which the IR's ops cannot fuse.
pub const ACTIVATIONS: [Activation; 4] =
    [Activation::None, Activation::Relu, Activation::ReluN1To1, Activation::Relu6];
