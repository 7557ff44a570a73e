//! The strings, attributes and types of a file that is being written. Each is stored once.

use std::hash::Hash;

use litesmith_ir::{Constant, DType, Result, Tensor, bail, error};
use rustc_hash::FxHashMap;

use super::builtin;
use super::vhlo::{self, ENUMERATIONS, attribute, ty};
use crate::mlir::contents::Values;
use crate::mlir::types::ELEMENTS;
use crate::mlir::{Attribute, Dense, Element, Type};

pub(super) const DIALECTS: [&str; 2] = ["builtin", "vhlo"];
pub(super) const BUILTIN: u64 = 0;
pub(super) const VHLO: u64 = 1;

/// The numbers as the cursor reads them.
pub(super) fn encoded(numbers: impl IntoIterator<Item = u64>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for number in numbers {
        match (number | 1).ilog2() as usize / 7 {
            more @ ..8 => bytes.extend(&((number << 1 | 1) << more).to_le_bytes()[..=more]),
            _ => bytes.extend([0].into_iter().chain(number.to_le_bytes())),
        }
    }
    bytes
}

fn signed(number: i64) -> u64 {
    (number << 1 ^ number >> 63) as u64
}

/// The items after their count.
pub(super) fn counted(items: impl IntoIterator<Item = u64>) -> Vec<u64> {
    let mut all = Vec::from_iter([0].into_iter().chain(items));
    all[0] = all.len() as u64 - 1;
    all
}

/// Numbers things in order of appearance.
pub(super) struct Table<T>(FxHashMap<T, u64>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<T: Eq + Hash> Table<T> {
    pub fn number(&mut self, item: T) -> u64 {
        let next = self.0.len() as u64;
        *self.0.entry(item).or_insert(next)
    }

    pub fn into_items(self) -> Vec<T> {
        let mut items = Vec::from_iter(self.0);
        items.sort_unstable_by_key(|(_, number)| *number);
        items.into_iter().map(|(item, _)| item).collect()
    }
}

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Entry {
    pub dialect: u64,
    pub bytes: Vec<u8>,
    /// What follows the bytes.
    pub values: Option<Values>,
}

impl Entry {
    fn new(dialect: u64, numbers: &[u64]) -> Self {
        Self { dialect, bytes: encoded(numbers.iter().copied()), values: None }
    }
}

#[derive(Default)]
pub(super) struct Tables {
    pub strings: Table<String>,
    pub attributes: Table<Entry>,
    pub types: Table<Entry>,
}

impl Tables {
    fn entry(&mut self, dialect: u64, code: u64, rest: &[u64]) -> u64 {
        self.attributes.number(Entry::new(dialect, &[&[code], rest].concat()))
    }

    fn type_entry(&mut self, code: u64, rest: &[u64]) -> u64 {
        self.types.number(Entry::new(VHLO, &[&[code], rest].concat()))
    }

    fn string(&mut self, dialect: u64, text: &str) -> u64 {
        let code = if dialect == VHLO { attribute::STRING } else { builtin::STRING };
        let string = self.strings.number(text.into());
        self.entry(dialect, code, &[string])
    }

    pub fn location(&mut self, label: Option<&str>) -> u64 {
        let unknown = self.entry(BUILTIN, builtin::UNKNOWN_LOCATION, &[]);
        let name = label.map(|label| self.string(BUILTIN, label));
        name.map_or(unknown, |name| self.entry(BUILTIN, builtin::NAMED_LOCATION, &[name, unknown]))
    }

    /// A module is no op of VHLO, and neither are its attributes. They are all `i32`.
    pub fn module_attributes(&mut self, entries: &crate::mlir::Attributes) -> Result<u64> {
        /// MLIR's own integer type: its code, and its width above two bits of signedness.
        const I32: [u64; 2] = [0, 32 << 2];
        let mut numbers = vec![entries.0.len() as u64];
        for (name, value) in &entries.0 {
            let &Attribute::Short(number) = value else { bail!("{name} cannot be written") };
            let value = [self.types.number(Entry::new(BUILTIN, &I32)), short(number as u32)];
            numbers.push(self.string(BUILTIN, name));
            numbers.push(self.entry(BUILTIN, builtin::INTEGER, &value));
        }
        Ok(self.entry(BUILTIN, builtin::DICTIONARY, &numbers))
    }

    /// An attribute that the op's definition gives a kind.
    pub fn property(&mut self, name: &str, value: &Attribute) -> Result<u64> {
        match (value, ENUMERATIONS.iter().find(|known| known.attribute == name)) {
            (Attribute::Text(word), Some(known)) => {
                let number = known.words.iter().position(|known| *known == &**word);
                let number = number.ok_or_else(|| error!("{name} cannot be {word}"))?;
                Ok(self.entry(VHLO, known.code, &[number as u64]))
            }
            (Attribute::List(items), Some(_)) => {
                let items = items.iter().map(|item| self.property(name, item));
                let items = counted(items.collect::<Result<Vec<_>>>()?);
                Ok(self.entry(VHLO, attribute::LIST, &items))
            }
            (Attribute::List(items), None) => {
                let are_flags = matches!(items.first(), Some(Attribute::Flag(_)));
                let dtype = if are_flags { DType::Bool } else { DType::I64 };
                let numbers = Vec::from_iter(items.iter().filter_map(Attribute::integer));
                let vector = Tensor::from_i64s(dtype, &[numbers.len()], &numbers);
                self.dense(&Dense::of(Element::Plain(dtype), vector.into()))
            }
            _ => self.attribute(value),
        }
    }

    pub fn attribute(&mut self, value: &Attribute) -> Result<u64> {
        let mut number =
            |dtype, bits| self.element(&Element::Plain(dtype)).map(|ty| vec![ty, bits]);
        let (code, rest) = match value {
            &Attribute::Flag(flag) => (attribute::FLAG, vec![flag.into()]),
            &Attribute::Integer(n) => (attribute::INTEGER, number(DType::I64, signed(n))?),
            &Attribute::Short(n) => (attribute::INTEGER, number(DType::I32, short(n as u32))?),
            &Attribute::Real(x) => {
                (attribute::REAL, number(DType::F32, short((x as f32).to_bits()))?)
            }
            Attribute::Text(text) => return Ok(self.string(VHLO, text)),
            Attribute::Dense(dense) => return self.dense(dense),
            Attribute::List(items) => {
                let items = items.iter().map(|item| self.attribute(item));
                (attribute::LIST, counted(items.collect::<Result<Vec<_>>>()?))
            }
            Attribute::Dictionary(entries) => {
                let mut numbers = vec![entries.0.len() as u64];
                for (name, value) in &entries.0 {
                    numbers.extend([self.string(VHLO, name), self.attribute(value)?]);
                }
                (attribute::DICTIONARY, numbers)
            }
            Attribute::Other => bail!("an attribute cannot be written"),
        };
        Ok(self.entry(VHLO, code, &rest))
    }

    fn dense(&mut self, dense: &Dense) -> Result<u64> {
        let values = Values::new(packed(dense.compact()?), dense.ty.tensor()?.0, false);
        let head = [attribute::TENSOR, self.ty(&dense.ty)?, values.byte_len() as u64];
        Ok(self.attributes.number(Entry { values: Some(values), ..Entry::new(VHLO, &head) }))
    }

    /// The attribute that holds the type of a function.
    pub fn signature(&mut self, arguments: Vec<u64>, results: Vec<u64>) -> u64 {
        let ty = self.type_entry(ty::FUNCTION, &[counted(arguments), counted(results)].concat());
        self.entry(VHLO, attribute::TYPE, &[ty])
    }

    pub fn ty(&mut self, tensor: &Type) -> Result<u64> {
        let (element, Some(shape)) = tensor.tensor()? else { bail!("{tensor} has no rank") };
        let size = |size: Option<i64>| signed(size.unwrap_or(vhlo::OPEN));
        let mut rest = counted(shape.iter().map(|each| size(each.fixed())));
        rest.push(self.element(element)?);
        let Some(bounds) = Type::bounds(shape) else {
            return Ok(self.type_entry(ty::TENSOR, &rest));
        };
        rest.insert(0, self.entry(VHLO, attribute::BOUNDS, &counted(bounds.into_iter().map(size))));
        Ok(self.type_entry(ty::BOUNDED_TENSOR, &rest))
    }

    fn element(&mut self, element: &Element) -> Result<u64> {
        if let Some(row) = ELEMENTS.iter().find(|row| row.2 == *element) {
            return Ok(self.type_entry(row.1, &[]));
        }
        let real = self.element(&Element::Plain(DType::F32))?;
        let (storage, grid, range) = match element {
            Element::Plain(DType::C64) => return Ok(self.type_entry(ty::COMPLEX, &[real])),
            Element::Quantized { storage, grid, range } => (storage, grid, range.map(signed)),
            _ => bail!("{element} cannot be written"),
        };
        // A flag says whether the integers are signed, and their type does not.
        let integers = Element::named(element.storage().to_string().trim_start_matches('u'));
        let mut rest = vec![(storage.integer_range().0 < 0).into(), self.element(&integers)?, real];
        let scales = grid.scales.iter().map(|&scale| signed(f64::from(scale).to_bits() as i64));
        let zeros = grid.zero_points.iter().map(|&zero| signed(zero.into()));
        let Some(axis) = grid.axis else {
            rest.extend(scales.chain(zeros).chain(range));
            return Ok(self.type_entry(ty::QUANTIZED, &rest));
        };
        rest.extend([axis as u64].into_iter().chain(range).chain(counted(scales)));
        rest.extend(counted(zeros));
        Ok(self.type_entry(ty::QUANTIZED_PER_AXIS, &rest))
    }
}

/// A number of 32 bits is stored without its sign extended.
fn short(bits: u32) -> u64 {
    signed(bits.into())
}

/// Flags take a bit each, and one that stands for all fills its byte.
fn packed(values: Constant) -> Constant {
    if values.dtype() != DType::Bool {
        return values;
    }
    let byte = |flags: &[u8]| flags.iter().rfold(0, |bits, &flag| bits << 1 | u8::from(flag != 0));
    let bytes = match values.to_tensor().bytes() {
        [1] => vec![u8::MAX],
        flags => flags.chunks(8).map(byte).collect(),
    };
    Constant::new(&[bytes.len()], &bytes)
}

#[cfg(test)]
#[test]
fn numbers_of_every_width_are_read_back() {
    for number in
        (0..64).flat_map(|bits| [1i64 << bits, (1i64 << bits).wrapping_sub(1), !0 << bits])
    {
        let bytes = encoded([number as u64, signed(number)]);
        let mut at = super::cursor::Cursor(&bytes);
        assert_eq!((at.number(), at.signed(), at.0.len()), (Ok(number as u64), Ok(number), 0));
    }
}
