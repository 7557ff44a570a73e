//! Builds flatbuffer tables by the names of their fields.

use flatbuffers::{FlatBufferBuilder, UnionWIPOffset, WIPOffset, field_index_to_field_offset};
use litesmith_ir::ops::{Setting, Settings};
use litesmith_ir::{Result, error};

use crate::schema::{Kind, Layout};

pub(crate) type Offset = WIPOffset<UnionWIPOffset>;

pub(crate) enum Slot {
    Absent,
    Integer(i64),
    Real(f32),
    Child(Offset),
}

impl From<usize> for Slot {
    fn from(number: usize) -> Self {
        Self::Integer(number as i64)
    }
}

#[derive(Default)]
pub(crate) struct Encoder<'a> {
    pub builder: FlatBufferBuilder<'a>,
}

impl Encoder<'_> {
    pub fn string(&mut self, text: &str) -> Slot {
        Slot::Child(self.builder.create_string(text).as_union_value())
    }

    pub fn numbers<T: flatbuffers::Push<Output: 'static>>(&mut self, items: &[T]) -> Slot {
        Slot::Child(self.builder.create_vector(items).as_union_value())
    }

    pub fn tables<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut table: impl FnMut(&mut Self, T) -> Result<Offset>,
    ) -> Result<Slot> {
        let tables = items.into_iter().map(|item| table(self, item)).collect::<Result<Vec<_>>>()?;
        Ok(self.numbers(&tables))
    }

    pub fn table<'n>(
        &mut self,
        layout: &Layout,
        slots: impl IntoIterator<Item = (&'n str, Slot)>,
    ) -> Offset {
        let start = self.builder.start_table();
        for (name, slot) in slots {
            let index = layout.slot(name).expect("the table has this field");
            let (at, field) = (field_index_to_field_offset(index as u16), &layout.fields[index]);
            let builder = &mut self.builder;
            match (slot, field.kind) {
                (Slot::Absent, _) => (),
                (Slot::Child(offset), _) => builder.push_slot_always(at, offset),
                (Slot::Real(number), _) => builder.push_slot(at, number, 0.0),
                (Slot::Integer(n), Kind::Byte) => {
                    builder.push_slot(at, n as u8, field.default as u8)
                }
                (Slot::Integer(n), Kind::Int) => {
                    builder.push_slot(at, n as i32, field.default as i32)
                }
                (Slot::Integer(n), _) => builder.push_slot(at, n, field.default),
            }
        }
        self.builder.end_table(start).as_union_value()
    }

    /// A table without tables inside. IR text can hold any settings, so these are checked.
    pub fn settings(&mut self, layout: &Layout, settings: &Settings) -> Result<Offset> {
        let mut slots = Vec::new();
        for (name, setting) in &settings.0 {
            let kind = layout.slot(name).map(|slot| layout.fields[slot].kind);
            let slot = kind.and_then(|kind| self.setting(kind, setting));
            let misfit = || error!("{} cannot hold this `{name}`", layout.name);
            slots.push((name.as_str(), slot.ok_or_else(misfit)?));
        }
        Ok(self.table(layout, slots))
    }

    /// `None` if the setting is not of this kind.
    pub fn setting(&mut self, kind: Kind, setting: &Setting) -> Option<Slot> {
        Some(match (kind, setting) {
            (Kind::Byte | Kind::Int | Kind::Long, &Setting::Integer(n)) => Slot::Integer(n),
            (Kind::Float, Setting::Real(number)) => Slot::Real(number.0),
            (Kind::Text, Setting::Text(text)) => self.string(text),
            (Kind::Bytes, Setting::List(items)) => self.numbers(&integers::<u8>(items)?),
            (Kind::Shorts, Setting::List(items)) => self.numbers(&integers::<u16>(items)?),
            (Kind::Ints, Setting::List(items)) => self.numbers(&integers::<i32>(items)?),
            (Kind::Longs, Setting::List(items)) => self.numbers(&integers::<i64>(items)?),
            (Kind::Floats, Setting::List(items)) => {
                let real =
                    |item: &Setting| if let Setting::Real(x) = item { Some(x.0) } else { None };
                self.numbers(&items.iter().map(real).collect::<Option<Vec<_>>>()?)
            }
            _ => return None,
        })
    }
}

fn integers<T: TryFrom<i64>>(items: &[Setting]) -> Option<Vec<T>> {
    items.iter().map(|item| T::try_from(item.integer()?).ok()).collect()
}
