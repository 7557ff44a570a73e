//! Reads flatbuffer tables by the names of their fields. Every offset is checked.

use std::cell::Cell;
use std::ops::Range;

use litesmith_ir::ops::{Real, Setting, Settings};
use litesmith_ir::{Diagnostic, Result, error};

use crate::schema::{Field, Kind, Layout};

pub(crate) struct Flatbuffer<'a> {
    bytes: &'a [u8],
    /// How many more elements may be decoded. Tables can share vectors, so a small file could
    /// otherwise stand for an enormous model.
    allowance: Cell<usize>,
}

pub(crate) fn damaged(cause: impl std::fmt::Display) -> Diagnostic {
    error!("the file is damaged: {cause}").help("export or download the model again")
}

impl<'a> Flatbuffer<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, allowance: Cell::new(bytes.len().saturating_mul(4).max(1 << 20)) }
    }

    pub fn root(&'a self, layout: &'static Layout) -> Result<Table<'a>> {
        self.table(self.follow(0)?, layout)
    }

    fn part(&self, at: usize, len: usize) -> Result<&'a [u8]> {
        let part = self.bytes.get(at..).and_then(|rest| rest.get(..len));
        part.ok_or_else(|| damaged("it refers to bytes past its end, so it may be cut short"))
    }

    fn array<const N: usize>(&self, at: usize) -> Result<[u8; N]> {
        Ok(self.part(at, N)?.try_into().expect("the part has this length"))
    }

    /// Where the offset at `at` points.
    fn follow(&self, at: usize) -> Result<usize> {
        Ok(at.saturating_add(u32::from_le_bytes(self.array(at)?) as usize))
    }

    /// The elements of the vector that the offset at `at` points to.
    fn vector(&self, at: usize, width: usize) -> Result<Range<usize>> {
        let at = self.follow(at)?;
        let len = (u32::from_le_bytes(self.array(at)?) as usize).saturating_mul(width);
        self.part(at + 4, len).map(|_| at + 4..at + 4 + len)
    }

    fn table(&'a self, at: usize, layout: &'static Layout) -> Result<Table<'a>> {
        let back = i32::from_le_bytes(self.array(at)?);
        let directory = usize::try_from(at as i64 - i64::from(back)).unwrap_or(usize::MAX);
        let len = u16::from_le_bytes(self.array(directory)?);
        let slots = self.part(directory, len.into())?.get(4..).unwrap_or_default();
        self.spend(slots.len() / 16)?;
        Ok(Table { file: self, layout, at, slots: slots.as_chunks().0 })
    }

    fn spend(&self, count: usize) -> Result<()> {
        let left = self.allowance.get().checked_sub(count);
        self.allowance.set(left.ok_or_else(|| damaged("it describes far more than it holds"))?);
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Table<'a> {
    file: &'a Flatbuffer<'a>,
    layout: &'static Layout,
    at: usize,
    /// Each field's distance from `at`, or zero if it is absent.
    slots: &'a [[u8; 2]],
}

impl<'a> Table<'a> {
    /// A field, and where its value is.
    fn find(&self, name: &str) -> (&'static Field, Option<usize>) {
        let slot = self.layout.slot(name).expect("the table has this field");
        let distance = self.slots.get(slot).map_or(0, |&bytes| u16::from_le_bytes(bytes));
        (&self.layout.fields[slot], (distance > 0).then(|| self.at + usize::from(distance)))
    }

    pub fn has(&self, name: &str) -> bool {
        self.find(name).1.is_some()
    }

    /// Whether it sets fields that a newer version of the format has added.
    pub fn has_unknown_fields(&self) -> bool {
        self.slots.iter().skip(self.layout.fields.len()).any(|&distance| distance != [0, 0])
    }

    pub fn integer(&self, name: &str) -> Result<i64> {
        let (field, Some(at)) = self.find(name) else { return Ok(self.find(name).0.default) };
        Ok(match field.kind {
            Kind::Byte => u8::from_le_bytes(self.file.array(at)?).into(),
            Kind::Int => i32::from_le_bytes(self.file.array(at)?).into(),
            _ => i64::from_le_bytes(self.file.array(at)?),
        })
    }

    /// Where a vector's elements of `width` bytes are. An absent vector is empty.
    pub fn range(&self, name: &str, width: usize) -> Result<Range<usize>> {
        self.find(name).1.map_or(Ok(0..0), |at| self.file.vector(at, width))
    }

    fn elements<const N: usize, T>(&self, name: &str, read: fn([u8; N]) -> T) -> Result<Vec<T>> {
        let elements = self.file.bytes[self.range(name, N)?].as_chunks().0;
        self.file.spend(elements.len())?;
        Ok(elements.iter().map(|&bytes| read(bytes)).collect())
    }

    /// Any bytes of the file, from a range that has been checked.
    pub fn copy(&self, range: Range<usize>) -> Result<Vec<u8>> {
        self.file.spend(range.len()).map(|()| self.file.bytes[range].to_vec())
    }

    pub fn integers(&self, name: &str) -> Result<Vec<i64>> {
        match self.find(name).0.kind {
            Kind::Bytes => self.elements(name, |bytes| u8::from_le_bytes(bytes).into()),
            Kind::Shorts => self.elements(name, |bytes| u16::from_le_bytes(bytes).into()),
            Kind::Ints => self.elements(name, |bytes| i32::from_le_bytes(bytes).into()),
            _ => self.elements(name, i64::from_le_bytes),
        }
    }

    pub fn floats(&self, name: &str) -> Result<Vec<f32>> {
        self.elements(name, f32::from_le_bytes)
    }

    pub fn text(&self, name: &str) -> Result<String> {
        self.text_in(self.range(name, 1)?)
    }

    fn text_in(&self, range: Range<usize>) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.copy(range)?).into())
    }

    fn texts(&self, name: &str) -> Result<Vec<String>> {
        let offsets = self.range(name, 4)?;
        self.file.spend(offsets.len())?;
        offsets.step_by(4).map(|at| self.text_in(self.file.vector(at, 1)?)).collect()
    }

    pub fn table(&self, name: &str, layout: &'static Layout) -> Result<Option<Self>> {
        self.find(name).1.map(|at| self.file.table(self.file.follow(at)?, layout)).transpose()
    }

    pub fn tables(&self, name: &str, layout: &'static Layout) -> Result<Vec<Self>> {
        let offsets = self.range(name, 4)?;
        self.file.spend(offsets.len())?;
        offsets.step_by(4).map(|at| self.file.table(self.file.follow(at)?, layout)).collect()
    }

    /// The fields that are set, other than tables.
    pub fn settings(&self) -> Result<Settings> {
        let (mut settings, real) = (Vec::new(), |number| Setting::Real(Real(number)));
        for &Field { name, kind, .. } in self.layout.fields {
            let Some(at) = self.find(name).1 else { continue };
            let setting = match kind {
                Kind::Unused | Kind::Table | Kind::Tables => continue,
                Kind::Byte | Kind::Int | Kind::Long => Setting::Integer(self.integer(name)?),
                Kind::Float => real(f32::from_le_bytes(self.file.array(at)?)),
                Kind::Text => Setting::Text(self.text(name)?),
                Kind::Texts => {
                    Setting::List(self.texts(name)?.into_iter().map(Setting::Text).collect())
                }
                Kind::Floats => Setting::List(self.floats(name)?.into_iter().map(real).collect()),
                Kind::Bytes | Kind::Shorts | Kind::Ints | Kind::Longs => {
                    Setting::List(self.integers(name)?.into_iter().map(Setting::Integer).collect())
                }
            };
            settings.push((name.into(), setting));
        }
        Ok(Settings(settings))
    }
}
