//! Nodes, their attributes and their tensors, as protocol buffers.

use bytes::Bytes;
use litesmith_ir::{Constant, DType, Dim, Text};
use prost::Message;

use crate::proto::{
    Attribute, AttributeEntry, AttributeList, FunctionReference, NodeDef, SetAttribute, Shape,
    ShapeDim, TensorProto,
};
use crate::tensors;

/// TensorFlow's number for an element type.
#[derive(Clone, Copy, PartialEq)]
pub struct Code(pub i32);

impl Code {
    pub const RESOURCE: Self = Self(20);
}

impl From<DType> for Code {
    fn from(dtype: DType) -> Self {
        let code = (1..).find(|&code| {
            code != tensors::BFLOAT16 && tensors::stored_dtype(code).is_ok_and(|own| own == dtype)
        });
        Self(code.expect("TensorFlow has every type"))
    }
}

/// The name of a function of the library.
pub struct Callee<'a>(pub &'a str);

/// What an attribute can hold.
pub trait Setting {
    fn encoded(self) -> Vec<u8>;
}

/// `Type => |value| Message { field: ... }`
macro_rules! settings {
    ($($type:ty => |$value:ident| $message:ident { $field:ident: $content:expr }),* $(,)?) => {$(
        impl Setting for $type {
            fn encoded(self) -> Vec<u8> {
                let $value = self;
                $message { $field: $content, ..Default::default() }.encode_to_vec()
            }
        }
    )*};
}

macro_rules! list {
    ($field:ident: $items:expr) => {
        Some(AttributeList { $field: $items.collect(), ..Default::default() })
    };
}

settings! {
    bool => |flag| SetAttribute { flag: Some(flag) },
    i64 => |number| SetAttribute { int: Some(number) },
    usize => |number| SetAttribute { int: Some(number as i64) },
    f32 => |number| SetAttribute { float: Some(number) },
    &str => |text| SetAttribute { string: Some(bytes(text)) },
    Code => |code| Attribute { dtype: code.0 },
    DType => |dtype| Attribute { dtype: Code::from(dtype).0 },
    Shape => |shape| Attribute { shape: Some(shape) },
    &Constant => |constant| Attribute { tensor: Some(tensor(constant)) },
    Callee<'_> => |callee| Attribute {
        function: Some(FunctionReference { name: callee.0.into(), attributes: Vec::new() })
    },
    Vec<usize> => |numbers| Attribute { list: list!(ints: numbers.iter().map(|&n| n as i64)) },
    Vec<&str> => |texts| Attribute { list: list!(strings: texts.into_iter().map(bytes)) },
    Vec<Code> => |codes| Attribute { list: list!(dtypes: codes.iter().map(|code| code.0)) },
    Vec<Shape> => |shapes| Attribute { list: list!(shapes: shapes.into_iter()) },
}

fn bytes(text: &str) -> Bytes {
    Bytes::copy_from_slice(text.as_bytes())
}

pub fn entry(name: &str, setting: impl Setting) -> Bytes {
    AttributeEntry { key: bytes(name), value: setting.encoded().into() }.encode_to_vec().into()
}

/// A node's attributes, as in `attributes![axis = 1usize, reverse = true]`.
macro_rules! attributes {
    ($($name:ident = $setting:expr),* $(,)?) => {
        vec![$($crate::write::attributes::entry(stringify!($name), $setting)),*]
    };
}
pub(super) use attributes;

pub fn node(name: &str, op: &str, inputs: Vec<String>, attributes: Vec<Bytes>) -> NodeDef {
    NodeDef { name: name.into(), op: op.into(), inputs, attributes }
}

pub fn constant_attributes(constant: &Constant) -> Vec<Bytes> {
    attributes![dtype = constant.dtype(), value = constant]
}

pub fn shape(dims: &[Dim]) -> Shape {
    let dims = dims.iter().map(|dim| ShapeDim { size: dim.fixed().unwrap_or(-1) });
    Shape { dims: dims.collect(), unknown_rank: false }
}

pub fn any_shape() -> Shape {
    Shape { dims: Vec::new(), unknown_rank: true }
}

pub fn fixed_shape(sizes: &[usize]) -> Shape {
    shape(&Vec::from_iter(sizes.iter().map(|&size| Dim::from(size))))
}

fn tensor(constant: &Constant) -> TensorProto {
    let mut proto = TensorProto {
        dtype: Code::from(constant.dtype()).0,
        shape: Some(fixed_shape(constant.shape())),
        ..TensorProto::default()
    };
    match constant.dtype() {
        _ if constant.is_empty() => (),
        DType::Str => proto.strings = strings(constant),
        _ => proto.content = Bytes::copy_from_slice(constant.to_tensor().bytes()),
    }
    proto
}

pub fn strings(constant: &Constant) -> Vec<Bytes> {
    let texts = constant.to_tensor();
    texts.values::<Text>().iter().map(|text| Bytes::from_owner(text.bytes())).collect()
}
