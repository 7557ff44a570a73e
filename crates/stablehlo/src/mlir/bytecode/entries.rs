//! The tables of attributes and types, whose entries are decoded when something refers to them.

use std::sync::Arc;

use litesmith_ir::{DType, Dim, Dims, MOST_NESTING, Quantization, Result, Storage, ensure};

use super::builtin;
use super::cursor::{Cursor, damaged};
use super::vhlo::{self, ENUMERATIONS, attribute, ty};
use crate::mlir::types::ELEMENTS;
use crate::mlir::{Attribute, Attributes, Data, Dense, Element, Type};

/// An entry once it has been decoded, and how many parts it has.
type Decoded<T> = Option<(T, usize)>;

/// Entries may refer to each other many times over, so this bounds how many one may be made of.
const MOST_PARTS: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    /// Empty if the entry is in text form, which no dialect that we read writes.
    pub dialect: &'a str,
    pub bytes: Cursor<'a>,
}

pub(super) struct Entries<'a> {
    file: &'a Storage,
    pub strings: Vec<&'a [u8]>,
    attributes: Vec<Entry<'a>>,
    types: Vec<Entry<'a>>,
    /// Those that were decoded. A tensor that is used twice is thus still one constant.
    known_attributes: Vec<Decoded<Attribute>>,
    known_types: Vec<Decoded<Type>>,
    depth: usize,
    parts: usize,
}

impl<'a> Entries<'a> {
    pub fn new(
        file: &'a Storage,
        strings: Vec<&'a [u8]>,
        attributes: Vec<Entry<'a>>,
        types: Vec<Entry<'a>>,
    ) -> Self {
        let (known_attributes, known_types) =
            (vec![None; attributes.len()], vec![None; types.len()]);
        Self { file, strings, attributes, types, known_attributes, known_types, depth: 0, parts: 0 }
    }

    /// Decodes an entry once, and counts what it is made of each time.
    fn entry<T: Clone>(
        &mut self,
        index: usize,
        known: fn(&mut Self) -> &mut Vec<Decoded<T>>,
        decode: fn(&mut Self, usize) -> Result<T>,
    ) -> Result<T> {
        let outer = if self.depth == 0 { 0 } else { self.parts };
        if known(self).get(index).ok_or_else(damaged)?.is_none() {
            ensure!(self.depth < MOST_NESTING, "nesting is over the limit of {MOST_NESTING}");
            (self.depth, self.parts) = (self.depth + 1, 1);
            let decoded = (decode(self, index)?, self.parts);
            known(self)[index] = Some(decoded);
            self.depth -= 1;
        }
        let (value, parts) = known(self)[index].clone().expect("it has been decoded");
        self.parts = outer + parts;
        ensure!(
            self.parts <= MOST_PARTS,
            "an attribute or a type is over the limit of {MOST_PARTS} parts"
        );
        Ok(value)
    }

    pub fn attribute(&mut self, at: &mut Cursor) -> Result<Attribute> {
        self.entry(at.index()?, |all| &mut all.known_attributes, Self::decode_attribute)
    }

    pub fn ty(&mut self, at: &mut Cursor) -> Result<Type> {
        self.type_at(at.index()?)
    }

    pub fn type_at(&mut self, index: usize) -> Result<Type> {
        self.entry(index, |all| &mut all.known_types, Self::decode_type)
    }

    fn text(&self, at: &mut Cursor) -> Result<Attribute> {
        Ok(Attribute::Text(
            String::from_utf8_lossy(self.strings.get(at.index()?).ok_or_else(damaged)?).into(),
        ))
    }

    fn dictionary(&mut self, at: &mut Cursor) -> Result<Attribute> {
        let entry = |at: &mut Cursor| {
            let name = Arc::from(self.attribute(at)?.text().ok_or_else(damaged)?);
            Ok((name, self.attribute(at)?))
        };
        Ok(Attribute::Dictionary(Attributes(at.list(entry)?)))
    }

    /// A location is the name in it, if it has one.
    fn decode_attribute(&mut self, index: usize) -> Result<Attribute> {
        let Entry { dialect, mut bytes } = self.attributes[index];
        let at = &mut bytes;
        if !matches!(dialect, "builtin" | "vhlo") {
            return Ok(Attribute::Other);
        }
        Ok(match (dialect, at.number()?) {
            ("builtin", builtin::DICTIONARY) | ("vhlo", attribute::DICTIONARY) => {
                self.dictionary(at)?
            }
            ("builtin", builtin::STRING) | ("vhlo", attribute::STRING) => self.text(at)?,
            ("builtin", builtin::NAMED_LOCATION | builtin::CALL_SITE) => self.attribute(at)?,
            ("builtin", builtin::FUSED_LOCATION) => {
                let parts: Vec<Attribute> = at.list(|at| self.attribute(at))?;
                parts.into_iter().rfind(|part| part.text().is_some()).unwrap_or(Attribute::Other)
            }
            ("builtin", _) => Attribute::Other,
            (_, attribute::LIST) => Attribute::List(at.list(|at| self.attribute(at))?),
            (_, attribute::FLAG) => Attribute::Flag(at.number()? != 0),
            (_, attribute::INTEGER | attribute::REAL) => number(&self.element(at)?, at)?,
            (_, attribute::BOUNDS) => at.list::<_, Vec<i64>>(Cursor::signed)?.into(),
            (_, attribute::TENSOR) => {
                let (ty, bytes) = (self.ty(at)?, self.file.bytes().slice_ref(at.blob()?));
                Attribute::Dense(Dense::new(ty, Data::Bytes(self.file.adopt(bytes))).into())
            }
            (_, code) => match ENUMERATIONS.iter().find(|known| known.code == code) {
                Some(known) => (*known.words.get(at.index()?).ok_or_else(damaged)?).into(),
                None => Attribute::Other,
            },
        })
    }

    fn element(&mut self, at: &mut Cursor) -> Result<Element> {
        Ok(match self.ty(at)? {
            Type::Scalar(element) => element,
            _ => Element::Other("another dialect's".into()),
        })
    }

    fn decode_type(&mut self, index: usize) -> Result<Type> {
        let Entry { dialect: "vhlo", mut bytes } = self.types[index] else {
            return Ok(Type::Other);
        };
        let at = &mut bytes;
        Ok(match at.number()? {
            code @ (ty::TENSOR | ty::BOUNDED_TENSOR) => {
                let bounds =
                    (code == ty::BOUNDED_TENSOR).then(|| self.attribute(at)).transpose()?;
                let size = |size| if size == vhlo::OPEN { Dim::Unknown } else { Dim::Fixed(size) };
                let shape: Dims = at.list(|at| at.signed().map(size))?;
                Type::with_bounds(
                    self.element(at)?,
                    shape,
                    &bounds.and_then(|all| all.integers()).unwrap_or_default(),
                )
            }
            ty::UNRANKED_TENSOR => Type::Tensor(self.element(at)?, None),
            ty::TUPLE => Type::Tuple(at.list(|at| self.ty(at))?),
            ty::TOKEN => Type::Token,
            ty::FUNCTION => Type::Other,
            ty::COMPLEX => Type::Scalar(Element::complex(&self.element(at)?)),
            code @ (ty::QUANTIZED | ty::QUANTIZED_PER_AXIS) => {
                Type::Scalar(self.quantized(at, code == ty::QUANTIZED_PER_AXIS)?)
            }
            code => Type::Scalar(match ELEMENTS.iter().find(|row| row.1 == code) {
                Some(row) => row.2.clone(),
                None => Element::Other("8-bit or narrower float".into()),
            }),
        })
    }

    fn quantized(&mut self, at: &mut Cursor, per_axis: bool) -> Result<Element> {
        let (is_signed, storage, _expressed) =
            (at.number()? & 1 == 1, self.element(at)?, at.index()?);
        // The integer type itself may not say.
        let storage = if is_signed {
            storage
        } else {
            Element::named(&format!("u{}", storage.to_string().trim_start_matches('u')))
        };
        let scale = |at: &mut Cursor| at.signed().map(|bits| f64::from_bits(bits as u64) as f32);
        let zero = |at: &mut Cursor| at.signed()?.try_into().map_err(|_| damaged());
        let (grid, range) = if per_axis {
            let (axis, range) = (Some(at.index()?), [at.signed()?, at.signed()?]);
            (
                Quantization {
                    scales: at.list(scale)?,
                    zero_points: at.list(zero)?,
                    axis,
                    ..Quantization::default()
                },
                range,
            )
        } else {
            (Quantization::per_tensor(scale(at)?, zero(at)?), [at.signed()?, at.signed()?])
        };
        Ok(Element::quantized(&storage, grid, Some(range)))
    }
}

fn number(element: &Element, at: &mut Cursor) -> Result<Attribute> {
    let Element::Plain(dtype) = *element else { return Ok(Attribute::Other) };
    let bits = if dtype.width() == 1 { at.byte()?.into() } else { at.signed()? };
    Ok(match dtype {
        DType::F32 => Attribute::Real(f32::from_bits(bits as u32).into()),
        DType::F64 => Attribute::Real(f64::from_bits(bits as u64)),
        DType::F16 => Attribute::Other,
        _ => Attribute::Integer(litesmith_ir::Tensor::from_i64s(dtype, &[], &[bits]).to_i64s()[0]),
    })
}
