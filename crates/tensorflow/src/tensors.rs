//! TensorFlow's element types, shapes and tensors in our terms.

use litesmith_ir::{Constant, DType, Dim, Result, Storage, Tensor, Type, bail, ensure, error};
use litesmith_ir::{check_implied, spread};
use litesmith_tensor::{Extents, Text};

use crate::proto::{Shape, TensorProto, damaged};

pub const FLOAT: i32 = 1;
pub const STRING: i32 = 7;
pub const BOOL: i32 = 10;
pub const HALF: i32 = 19;
pub const BFLOAT16: i32 = 14;

/// The type that values are stored in.
pub fn stored_dtype(code: i32) -> Result<DType> {
    // A reference to a variable has its element's code plus 100.
    Ok(match code % 100 {
        FLOAT => DType::F32,
        2 => DType::F64,
        3 => DType::I32,
        4 => DType::U8,
        5 => DType::I16,
        6 => DType::I8,
        STRING => DType::Str,
        8 => DType::C64,
        9 => DType::I64,
        BOOL => DType::Bool,
        17 | BFLOAT16 => DType::U16,
        HALF => DType::F16,
        22 => DType::U32,
        code => {
            let names = [(18, "complex128"), (20, "resource"), (21, "variant"), (23, "uint64")];
            let name = names
                .iter()
                .find(|(known, _)| *known == code)
                .map_or("quantized or 8-bit float", |(_, name)| name);
            bail!("{name} tensors are not supported")
        }
    })
}

/// The type that values are computed in. Sixteen-bit floats save time in training, but devices have
/// no kernels for them, and `f32` gives the same results with less rounding.
pub fn dtype(code: i32) -> Result<DType> {
    if matches!(code % 100, HALF | BFLOAT16) { Ok(DType::F32) } else { stored_dtype(code) }
}

/// `None` if the rank is unknown.
pub fn dims(shape: Option<&Shape>) -> Option<Vec<Dim>> {
    let dims = &shape.filter(|shape| !shape.unknown_rank)?.dims;
    Some(dims.iter().map(|dim| if dim.size < 0 { Dim::Unknown } else { dim.size.into() }).collect())
}

pub fn extents(shape: Option<&Shape>) -> Result<Extents> {
    let ty = Type::new(DType::Bool, dims(shape).unwrap_or_default());
    ty.check()?;
    ty.extents().ok_or_else(|| error!("a stored tensor has an open shape"))
}

/// Raw values of TensorFlow's type `code`, in the type that they are computed in.
pub fn from_bytes(code: i32, shape: &[usize], bytes: Storage) -> Result<Constant> {
    let (stored, len) = (stored_dtype(code)?, bytes.len());
    let constant = Constant::from_storage(stored, shape, bytes);
    let constant =
        constant.ok_or_else(|| error!("{len} bytes do not make {}", Type::fixed(stored, shape)))?;
    Ok(match code % 100 {
        HALF => constant.to_tensor().cast(DType::F32).into(),
        BFLOAT16 => constant.bfloat16_as_f32(),
        _ => constant,
    })
}

/// Packed strings start with all of their lengths. Returns those, and what follows.
pub fn string_lengths<'a>(mut bytes: &'a [u8], shape: &[usize]) -> Result<(Vec<usize>, &'a [u8])> {
    let lengths = (0..shape.iter().product())
        .map(|_: usize| prost::decode_length_delimiter(&mut bytes).map_err(damaged));
    Ok((lengths.collect::<Result<_>>()?, bytes))
}

pub fn strings(shape: &[usize], lengths: &[usize], mut bytes: &[u8]) -> Result<Constant> {
    let texts = lengths.iter().map(|&length| bytes.split_off(..length).map(Text::new));
    let texts =
        texts.collect::<Option<Vec<_>>>().ok_or_else(|| error!("a string tensor is cut short"))?;
    Ok(Constant::new(shape, &texts))
}

/// `file` is what the message was decoded from.
pub fn constant(proto: &TensorProto, file: &Storage) -> Result<Constant> {
    let (stored, shape) = (stored_dtype(proto.dtype)?, extents(proto.shape.as_ref())?);
    if !proto.content.is_empty() {
        if stored == DType::Str {
            let (lengths, bytes) = string_lengths(&proto.content, &shape)?;
            return strings(&shape, &lengths, bytes);
        }
        return from_bytes(proto.dtype, &shape, file.adopt(proto.content.clone()));
    }
    fn list<T: Copy + Into<i64>>(dtype: DType, values: &[T]) -> Tensor {
        Tensor::from_i64s(
            dtype,
            &[values.len()],
            &values.iter().map(|&x| x.into()).collect::<Vec<_>>(),
        )
    }
    let listed = match stored {
        _ if matches!(proto.dtype, HALF | BFLOAT16) => list(DType::U16, &proto.half_bits),
        DType::F32 => Tensor::new(&[proto.floats.len()], &proto.floats),
        DType::F64 => Tensor::new(&[proto.doubles.len()], &proto.doubles),
        DType::Str => Tensor::new(
            &[proto.strings.len()],
            &Vec::from_iter(proto.strings.iter().map(|text| Text::new(text))),
        ),
        DType::C64 => {
            let pairs = proto.complex_parts.as_chunks::<2>().0;
            Tensor::new(&[pairs.len()], pairs)
        }
        DType::I64 => list(stored, &proto.longs),
        DType::Bool => list(stored, &proto.flags),
        DType::U32 => list(stored, &proto.unsigned),
        _ => list(stored, &proto.ints),
    };
    let (count, width, mut bytes) =
        (shape.iter().product::<usize>(), stored.width(), listed.bytes().to_vec());
    ensure!(listed.len() <= count.max(1), "a constant has more values than its shape");
    if listed.len() <= 1 {
        bytes.resize(width, 0);
        let one = from_bytes(proto.dtype, &[], Storage::owned(bytes))?;
        return spread(&one, &shape);
    }
    check_implied(stored, &shape, bytes.len())?;
    bytes.extend(bytes[bytes.len() - width..].repeat(count - listed.len()));
    from_bytes(proto.dtype, &shape, Storage::owned(bytes))
}
