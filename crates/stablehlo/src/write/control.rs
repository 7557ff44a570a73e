//! Conditionals, loops and composites.

use flexbuffers::{FlexBufferType, Reader};
use litesmith_ir::ops::{If, Kept, Region, Setting, While};
use litesmith_ir::{Dims, MOST_NESTING, Result, Value, error};

use super::emitter::{Emitter, attributes};
use super::lower::Site;
use super::quantized::{is_shifted, ty};
use crate::mlir::{Attribute, Attributes, Function, Id, Ids};

impl Emitter<'_> {
    /// Types must agree between regions, even where one knows a size better than the other.
    fn reshape_all(&mut self, ids: &[Id], shapes: &[Dims]) -> Result<Ids> {
        ids.iter().zip(shapes).map(|(&id, shape)| self.reshape(id, shape)).collect()
    }

    /// Emits a region's graph into the current block.
    fn inline(&mut self, region: &Region, arguments: &[Id]) -> Result<Ids> {
        let arguments = self.reshape_all(arguments, &shapes(region, region.inputs()))?;
        self.graph(region, &arguments)
    }

    pub fn conditional(&mut self, site: &Site, op: &If) -> Result<Ids> {
        let shapes = shapes(site.graph, site.graph.results(site.node));
        let [on_true, on_false] = [&op.on_true, &op.on_false].map(|branch| {
            self.region([], |e, _| {
                e.inline(branch, &site.ids(&op.arguments))
                    .and_then(|ids| e.reshape_all(&ids, &shapes))
            })
        });
        let (condition, types) = ([site[op.condition]], site.result_types());
        Ok(self.operation("if", &condition, types, attributes![], [on_true?, on_false?]))
    }

    /// Values that the body only passes on are not carried: its ops use them from outside.
    pub fn repeat(&mut self, site: &Site, op: &While) -> Result<Ids> {
        let (inputs, outputs, initial) =
            (op.body.inputs(), op.body.outputs(), site.ids(&op.initial));
        let changing =
            Vec::from_iter((0..inputs.len()).filter(|&place| inputs[place] != outputs[place]));
        let carried = |all: &[Id]| Ids::from_iter(changing.iter().map(|&place| all[place]));
        let completed = |carried: &[Id]| {
            let mut all = initial.clone();
            changing.iter().zip(carried).for_each(|(&place, &id)| all[place] = id);
            all
        };
        let values = Vec::from_iter(changing.iter().map(|&place| inputs[place]));
        let shapes = shapes(&op.body, &values);
        let types = Vec::from_iter(values.iter().map(|&value| ty(op.body.type_of(value))));
        let first = self.reshape_all(&carried(&initial), &shapes)?;
        let condition =
            self.region(types.clone(), |e, now| e.inline(&op.condition, &completed(now)))?;
        let body = self.region(types.clone(), |e, now| {
            e.inline(&op.body, &completed(now))
                .and_then(|next| e.reshape_all(&carried(&next), &shapes))
        })?;
        Ok(completed(&self.operation("while", &first, types, attributes![], [condition, body])))
    }

    /// One that StableHLO cannot describe faithfully is replaced by its meaning.
    pub fn composite(&mut self, site: &Site, op: &Kept) -> Result<Ids> {
        let meaning =
            op.meaning.as_ref().ok_or_else(|| error!("{} has no definition", op.form.name()))?;
        let mut edges = meaning.inputs().iter().chain(meaning.outputs());
        let is_plain = |ty: &litesmith_ir::Type| ty.extents().is_some() && !is_shifted(ty);
        let is_plain = edges.all(|&edge| is_plain(meaning.type_of(edge)));
        let Some((name, mut attributes)) = description(op).filter(|_| is_plain) else {
            return self.inline(meaning, &site.ids(&op.inputs));
        };
        let body = Emitter::body(self.program, meaning)?;
        let types = Vec::from_iter(body.results.iter().map(|&id| self.ty(id)));
        let name = super::unused_name(self.program, name);
        attributes.set("decomposition", name.as_str());
        self.program.functions.push(Function { name, body, ..Function::default() });
        let operands =
            self.reshape_all(&site.ids(&op.inputs), &shapes(meaning, meaning.inputs()))?;
        Ok(self.operation("composite", &operands, types, attributes, []))
    }
}

fn shapes(graph: &litesmith_ir::Graph, values: &[Value]) -> Vec<Dims> {
    values.iter().map(|&value| graph.shape(value).into()).collect()
}

/// A composite's name, which must have a namespace, and its attributes.
fn description(op: &Kept) -> Option<(&str, Attributes)> {
    let options = &op.form.options;
    let Setting::Text(name) = options.get("name")? else { return None };
    let bytes = options.get("composite_attributes").map_or(Some(&[][..]), Setting::list)?;
    let bytes: Vec<u8> =
        bytes.iter().map(|byte| Some(byte.integer()? as u8)).collect::<Option<_>>()?;
    let own = match bytes.len() {
        0 => Attribute::Dictionary(Attributes::default()),
        mut budget => attribute(&Reader::get_root(&bytes[..]).ok()?, 0, &mut budget)?,
    };
    let version = options.get("version").map_or(Some(0), Setting::integer)?.try_into().ok()?;
    let is_word = |word: &str| {
        word.starts_with(|first: char| first.is_ascii_alphabetic())
            && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    };
    let is_valid = name.contains('.')
        && name.split('.').all(is_word)
        && matches!(own, Attribute::Dictionary(_));
    let attributes = attributes![name: name.as_str(), composite_attributes: own, version: Attribute::Short(version)];
    is_valid.then_some((name, attributes))
}

/// Parts of a FlexBuffer may be shared, so `budget` bounds how many are read.
fn attribute(value: &Reader<&[u8]>, depth: usize, budget: &mut usize) -> Option<Attribute> {
    *budget = budget.checked_sub(1).filter(|_| depth < MOST_NESTING)?;
    let mut items = |all: flexbuffers::VectorReader<&[u8]>| -> Option<Vec<Attribute>> {
        (0..all.len()).map(|index| attribute(&all.index(index).ok()?, depth + 1, budget)).collect()
    };
    Some(match value.flexbuffer_type() {
        FlexBufferType::Bool => value.get_bool().ok()?.into(),
        FlexBufferType::Int => Attribute::Integer(value.get_i64().ok()?),
        FlexBufferType::UInt => Attribute::Integer(value.get_u64().ok()?.try_into().ok()?),
        FlexBufferType::Float => Attribute::Real(value.get_f64().ok()?),
        FlexBufferType::String => value.get_str().ok()?.into(),
        FlexBufferType::Map => {
            let map = value.get_map().ok()?;
            let keys = items(map.keys_vector())?;
            let keys =
                keys.iter().map(|key| key.text().map(Into::into)).collect::<Option<Vec<_>>>()?;
            let is_valid = keys.is_sorted_by(|a, b| a < b);
            let entries = keys.into_iter().zip(items(value.get_vector().ok()?)?).collect();
            is_valid.then_some(Attribute::Dictionary(Attributes(entries)))?
        }
        FlexBufferType::Key => value.get_key().ok()?.into(),
        _ => Attribute::List(items(value.get_vector().ok()?)?),
    })
}
