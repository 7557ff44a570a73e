//! The functions that a model may apply between its layers: the classes of `keras.ops` in Keras 3,
//! and TensorFlow's own in Keras 2. One row serves both where they mean the same.

mod arithmetic;
mod network;
pub mod nodes;
mod structure;

pub use structure::repeat_along;

use crate::catalog::Table;
use crate::layers::prelude::*;

pub const TABLES: &[Table] = &[arithmetic::FUNCTIONS, network::FUNCTIONS, structure::FUNCTIONS];

/// The type that operands are computed in. Python's numbers adapt to the tensors beside them.
pub fn common_type(c: &Call, operands: &[Argument]) -> DType {
    let leaves = || operands.iter().flat_map(Argument::leaves);
    let fixed = leaves().filter_map(|leaf| match leaf {
        Argument::Flow(flow) => Some(c.dtype(flow.value)),
        // NumPy makes doubles unasked, and LiteRT cannot compute with them.
        Argument::Array(array) if array.dtype() == DType::F64 => Some(DType::F32),
        Argument::Array(array) => Some(array.dtype()),
        _ => None,
    });
    let widest = fixed.reduce(promote);
    let has = |is_kind: fn(&Argument) -> bool| leaves().any(is_kind);
    match widest {
        Some(dtype) if dtype.is_float() => dtype,
        _ if has(|leaf| matches!(leaf, Argument::Float(_))) => DType::F32,
        None | Some(DType::Bool) if has(|leaf| matches!(leaf, Argument::Integer(_))) => DType::I32,
        widest => widest.unwrap_or(DType::Bool),
    }
}

fn promote(a: DType, b: DType) -> DType {
    if a == b || !(a.is_integer() && b.is_integer()) {
        return std::cmp::max_by_key(a, b, |dtype| {
            (dtype.is_float(), dtype.is_integer(), dtype.width())
        });
    }
    let covers = |wide: &DType| {
        let ((least, most), ranges) = (wide.integer_range(), [a, b].map(DType::integer_range));
        ranges.iter().all(|range| least <= range.0 && range.1 <= most)
    };
    [a, b, DType::I16, DType::I32].into_iter().find(covers).unwrap_or(DType::I64)
}

/// Some parameters as tensors of one type.
fn operands<const N: usize>(c: &mut Call, names: [&str; N]) -> Result<[Value; N]> {
    let given = names.iter().map(|name| c.get(name)).collect::<Result<Vec<_>>>()?;
    let dtype = common_type(c, &given);
    let values = names.iter().map(|name| c.operand_as(name, dtype)).collect::<Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|index| values[index]))
}

fn operand(c: &mut Call) -> Result<Value> {
    Ok(operands(c, ["x"])?[0])
}

/// Integers become floats.
fn real(c: &mut Call, x: Value) -> Result<Value> {
    if c.dtype(x).is_float() { Ok(x) } else { c.build(x.cast(DType::F32)) }
}

fn real_operand(c: &mut Call) -> Result<Value> {
    let x = operand(c)?;
    real(c, x)
}

/// The type that the parameter `dtype` asks for, if any. Halves are computed as `f32`.
fn wanted_type(c: &mut Call) -> Result<Option<DType>> {
    let name = c.text_or("dtype", "")?;
    if name.is_empty() {
        return Ok(None);
    }
    c.half = name == "float16";
    if name.ends_with("float16") {
        Ok(Some(DType::F32))
    } else {
        crate::argument::dtype(&name).map(Some)
    }
}
