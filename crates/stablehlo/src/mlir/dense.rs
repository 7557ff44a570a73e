//! The tensors in attributes. Their values are decoded when first asked for, and bytecode's stay in
//! the mapped file.

use std::sync::OnceLock;

use litesmith_ir::{Constant, DType, Dim, Result, Storage, Tensor, ensure, error, spread};
use rayon::prelude::*;

use super::{Element, Slot, Type};

pub struct Dense {
    pub ty: Type,
    data: Data,
    decoded: OnceLock<Result<Constant>>,
}

/// Each form holds all elements, or one that stands for all.
pub enum Data {
    Ready(Box<Constant>),
    Bytes(Storage),
    Hex(Storage),
    /// Numbers in brackets.
    Listed(Storage),
    /// Hexadecimal digits at the end of the text.
    Resource(Slot<Storage>),
}

impl Dense {
    pub fn new(ty: Type, data: Data) -> Self {
        Self { ty, data, decoded: OnceLock::new() }
    }

    /// A tensor to write.
    pub fn of(element: Element, values: Constant) -> Self {
        let ty = Type::ranked(element, values.shape().iter().map(|&size| size.into()));
        Self::new(ty, Data::Ready(values.into()))
    }

    /// [`Dense::values`], but a scalar whenever all are the same.
    pub(super) fn compact(&self) -> Result<Constant> {
        let values = self.values()?;
        // Two elements tell most weights apart, without a tile being computed.
        let is_splat = values.len() > 1
            && values.dtype().is_numeric()
            && values.element(0) == values.element(values.len() - 1)
            && values.splat().is_some();
        let first = || values.element(0).to_le_bytes()[..values.dtype().width()].to_vec();
        let first = || Constant::from_storage(values.dtype(), &[], Storage::owned(first()));
        Ok(is_splat.then(first).flatten().unwrap_or(values))
    }

    /// The values in their stored type, but 16-bit floats as `f32`. Where the file gives one value
    /// for all, this is a scalar.
    pub fn values(&self) -> Result<Constant> {
        self.decoded.get_or_init(|| self.decode()).clone()
    }

    /// [`Dense::values`] in the tensor's whole shape.
    pub fn constant(&self) -> Result<Constant> {
        let (values, shape) = (self.values()?, self.shape()?);
        if values.shape() == shape { Ok(values) } else { spread(&values, &shape) }
    }

    fn shape(&self) -> Result<Vec<usize>> {
        let open = || error!("a constant cannot be {}", self.ty);
        let shape = self.ty.tensor()?.1.ok_or_else(open)?;
        litesmith_ir::Type::new(DType::Bool, shape.iter().cloned()).check()?;
        shape.iter().map(Dim::size).collect::<Option<_>>().ok_or_else(open)
    }

    fn decode(&self) -> Result<Constant> {
        let (element, shape) = (self.ty.tensor()?.0.storage(), self.shape()?);
        let (dtype, count) = (element.stored()?, shape.iter().product::<usize>());
        let bytes = match &self.data {
            Data::Ready(constant) => return Ok(Constant::clone(constant)),
            Data::Listed(text) => Storage::owned(listed(text, &element)?),
            Data::Bytes(bytes) => unpacked(bytes.clone(), &element, count),
            Data::Hex(digits) => unpacked(from_hex(digits)?, &element, count),
            Data::Resource(digits) => from_hex(digits.get().ok_or_else(|| {
                error!("the text leaves out this constant's values")
                    .help("print it without a limit on elements, or save it as bytecode")
            })?)?,
        };
        let is_one = bytes.len() == dtype.width() && count > 1 || count == 0 && !bytes.is_empty();
        let values = Constant::from_storage(dtype, if is_one { &[] } else { &shape }, bytes);
        let values = values.ok_or_else(|| error!("the values do not fill {}", self.ty))?;
        Ok(match element {
            Element::Plain(DType::F16) => values.widened(),
            Element::BFloat16 => values.bfloat16_as_f32(),
            _ => values,
        })
    }
}

fn from_hex(digits: &Storage) -> Result<Storage> {
    const CHUNK: usize = 1 << 20;
    ensure!(digits.len().is_multiple_of(2), "a constant has an odd number of digits");
    let mut bytes = vec![0; digits.len() / 2];
    let pairs = digits.par_chunks(2 * CHUNK).zip(bytes.par_chunks_mut(CHUNK));
    let decoded = pairs.try_for_each(|(digits, bytes)| const_hex::decode_to_slice(digits, bytes));
    decoded.map_err(|_| error!("a constant is not hexadecimal"))?;
    digits.release(0..digits.len());
    Ok(Storage::owned(bytes))
}

/// Gives flags a byte each, and narrow integers their sign.
fn unpacked(bytes: Storage, element: &Element, count: usize) -> Storage {
    let unpacked: Vec<u8> = match (element, &bytes[..]) {
        (Element::Plain(DType::Bool), &[all @ (0 | 0xff)]) => vec![all & 1],
        (Element::Plain(DType::Bool), _) if bytes.len() == count.div_ceil(8) => {
            (0..count).map(|index| bytes[index / 8] >> (index % 8) & 1).collect()
        }
        (Element::Plain(DType::Bool), _) => bytes.iter().map(|&byte| u8::from(byte != 0)).collect(),
        (Element::Narrow(DType::I8, bits), _) => {
            bytes.iter().map(|&byte| ((byte << (8 - bits)) as i8 >> (8 - bits)) as u8).collect()
        }
        _ => return bytes,
    };
    Storage::owned(unpacked)
}

/// The bytes of the numbers in `text`.
fn listed(text: &[u8], element: &Element) -> Result<Vec<u8>> {
    let dtype = element.stored()?;
    let width = if dtype == DType::C64 { 4 } else { dtype.width() };
    let bits = |word: &str| -> Option<u64> {
        if let Some(digits) = word.strip_prefix("0x") {
            return u64::from_str_radix(digits, 16).ok();
        }
        Some(match (element, dtype) {
            (Element::BFloat16, _) => {
                let bits = word.parse::<f32>().ok()?.to_bits();
                (bits.saturating_add(0x7fff + (bits >> 16 & 1)) >> 16).into()
            }
            (_, DType::F16) => {
                Constant::from(Tensor::from_f64s(dtype, &[], &[word.parse().ok()?])).element(0)
            }
            (_, DType::F32 | DType::C64) => word.parse::<f32>().ok()?.to_bits().into(),
            (_, DType::F64) => word.parse::<f64>().ok()?.to_bits(),
            (_, DType::Bool) => {
                ["false", "true", "0", "1"].iter().position(|each| *each == word)? as u64 % 2
            }
            _ => {
                let fits = -(1 << (8 * width - 1))..1 << (8 * width);
                word.parse::<i128>().ok().filter(|number| fits.contains(number))? as u64
            }
        })
    };
    let mut bytes = Vec::new();
    let words = text.split(|byte| b"[](), \t\r\n".contains(byte)).filter(|word| !word.is_empty());
    for word in words.map(String::from_utf8_lossy) {
        let bits = bits(&word).ok_or_else(|| error!("`{word:.30}` is no {element}"))?;
        bytes.extend_from_slice(&bits.to_le_bytes()[..width]);
    }
    Ok(bytes)
}
