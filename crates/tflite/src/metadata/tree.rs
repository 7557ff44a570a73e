//! The metadata as a tree that can be edited, and that is written back with every field it had.

use std::collections::BTreeMap;

use litesmith_ir::ops::{Real, Setting};
use litesmith_ir::{Result, ensure, error};

use super::tables::{self, IDENTIFIER};
use crate::read::flat::{Flatbuffer, Table};
use crate::schema::{Kind, Layout};
use crate::write::flat::{Encoder, Offset, Slot};

#[derive(Clone)]
pub(super) struct Node {
    pub layout: &'static Layout,
    values: BTreeMap<String, Setting>,
    /// A field that holds one table is a list of one.
    children: BTreeMap<&'static str, Vec<Self>>,
}

impl Node {
    pub fn new(layout: &'static Layout) -> Self {
        Self { layout, values: BTreeMap::new(), children: BTreeMap::new() }
    }

    pub fn named(layout: &'static Layout, name: &str) -> Self {
        Self::new(layout).with("name", Setting::Text(name.into()))
    }

    pub fn with(mut self, field: &str, value: Setting) -> Self {
        self.set(field, value);
        self
    }

    pub fn set(&mut self, field: &str, value: Setting) {
        self.values.insert(field.into(), value);
    }

    pub fn integer(&self, field: &str) -> i64 {
        self.values.get(field).and_then(Setting::integer).unwrap_or(0)
    }

    pub fn text(&self, field: &str) -> &str {
        if let Some(Setting::Text(text)) = self.values.get(field) { text } else { "" }
    }

    pub fn floats(&self, field: &str) -> Vec<f32> {
        let items = self.values.get(field).and_then(Setting::list).unwrap_or_default();
        let float =
            |item: &Setting| if let Setting::Real(Real(x)) = item { Some(*x) } else { None };
        items.iter().filter_map(float).collect()
    }

    pub fn list(&self, field: &str) -> &[Self] {
        self.children.get(field).map_or(&[], Vec::as_slice)
    }

    pub fn list_mut(&mut self, field: &'static str) -> &mut Vec<Self> {
        self.children.entry(field).or_default()
    }

    /// Of a union: its member, if that has this layout.
    pub fn member(&self, layout: &Layout) -> Option<&Self> {
        self.list("member").first().filter(|member| member.layout.name == layout.name)
    }

    pub fn set_member(&mut self, member: Self) {
        self.set("tag", Setting::Integer(member.layout.tag.into()));
        *self.list_mut("member") = vec![member];
    }

    /// How often this table and those inside it refer to a file.
    pub fn uses_of(&self, file: &str) -> usize {
        let own = self.layout.name == tables::AssociatedFile.name && self.text("name") == file;
        let below = self.children.values().flatten().map(|child| child.uses_of(file));
        usize::from(own) + below.sum::<usize>()
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        ensure!(bytes.get(4..8) == Some(IDENTIFIER.as_bytes()), "it is of an unknown format");
        let flatbuffer = Flatbuffer::new(bytes);
        Self::decode(flatbuffer.root(tables::ModelMetadata)?, tables::ModelMetadata)
    }

    fn decode(table: Table, layout: &'static Layout) -> Result<Self> {
        let too_new = || error!("its {} is newer than litesmith", layout.name);
        if table.has_unknown_fields() {
            return Err(too_new());
        }
        let mut node = Self::new(layout);
        node.values.extend(table.settings()?.0);
        let nested = layout.fields.iter().filter(|field| table.has(field.name));
        for field in nested.filter(|field| matches!(field.kind, Kind::Table | Kind::Tables)) {
            let inner = tables::inside(layout, field.name, node.integer("tag"));
            let inner = inner.ok_or_else(too_new)?;
            let found = match field.kind {
                Kind::Table => Vec::from_iter(table.table(field.name, inner)?),
                _ => table.tables(field.name, inner)?,
            };
            let children = found.into_iter().map(|child| Self::decode(child, inner));
            *node.list_mut(field.name) = children.collect::<Result<_>>()?;
        }
        Ok(node)
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut e = Encoder::default();
        let root = self.encode(&mut e)?;
        e.builder.finish(root, Some(IDENTIFIER));
        Ok(e.builder.finished_data().into())
    }

    fn encode(&self, e: &mut Encoder) -> Result<Offset> {
        let mut slots = Vec::new();
        for field in self.layout.fields {
            let (value, children) = (self.values.get(field.name), self.children.get(field.name));
            let slot = match (field.kind, value, children.map(Vec::as_slice)) {
                (Kind::Table, _, Some([child])) => Slot::Child(child.encode(e)?),
                (Kind::Tables, _, Some(children)) => {
                    e.tables(children, |e, each| each.encode(e))?
                }
                (Kind::Texts, Some(Setting::List(texts)), _) => e.tables(texts, |e, text| {
                    let Setting::Text(text) = text else { unreachable!("a list of texts") };
                    Ok(e.builder.create_string(text).as_union_value())
                })?,
                (kind, Some(value), _) => e.setting(kind, value).expect("the field's own kind"),
                _ => Slot::Absent,
            };
            slots.push((field.name, slot));
        }
        Ok(e.table(self.layout, slots))
    }
}
