//! The flatbuffer at the start of a file. It holds no weights, only offsets that point past its end.

use flatbuffers::field_index_to_field_offset;
use litesmith_ir::ops::{Setting, Settings};
use litesmith_ir::{Module, Quantization, Result, error};

use super::buffers::Contents;
use super::flat::{Encoder, Offset, Slot};
use super::model::{Code, Model, Operator, Subgraph, Tensor, stored_shape};
use crate::schema::{self, Kind, Release, SECOND_UNION, element_code, tables};

/// Kernels load weights in vectors, straight from the mapped file.
const ALIGNMENT: u64 = 16;
/// A flatbuffer's own offsets reach no further.
const FLATBUFFER_LIMIT: u64 = i32::MAX as u64;
/// Precedes the data of a buffer that is a flatbuffer vector.
pub(super) const LENGTH_PREFIX: u64 = 4;

pub(super) struct Encoded {
    pub header: Vec<u8>,
    /// Each buffer's contents, and where they start in the file.
    pub buffers: Vec<(u64, Contents)>,
    pub len: u64,
    pub oldest_runtime: Release,
}

pub(super) fn encode(module: &Module, model: &Model) -> Result<Encoded> {
    let weights: u64 = model.buffers.contents.iter().map(Contents::byte_len).sum();
    let inside = (weights < FLATBUFFER_LIMIT).then(|| encode_as(module, model, false));
    let inside = inside.transpose()?.filter(|encoded| encoded.len < FLATBUFFER_LIMIT);
    inside.map_or_else(|| encode_as(module, model, true), Ok)
}

/// With `huge`, buffers give their place in the file as a number, which needs runtime 2.14.
fn encode_as(module: &Module, model: &Model, huge: bool) -> Result<Encoded> {
    let mut e = Encoder::default();
    let oldest_runtime = model.oldest_runtime().max(if huge { 214 } else { 0 });
    let release = format!("{}.{}.0", oldest_runtime / 100, oldest_runtime % 100);
    let release = format!("{release:\0<16}");
    let mut metadata = vec![("min_runtime_version", release.into_bytes())];
    metadata.extend(huge.then(|| ("buffer_location", b"outside flatbuffers".to_vec())));
    metadata.extend(model.memory_plan.clone().map(|plan| ("OfflineMemoryAllocation", plan)));
    for entry in &module.metadata {
        metadata.push((&entry.name, entry.bytes.to_tensor().bytes().into()));
    }

    let slot =
        |name| field_index_to_field_offset(tables::Buffer.slot(name).expect("a field") as u16);
    let (mut buffers, mut patches) = (vec![e.table(tables::Buffer, [])], Vec::new());
    for contents in &model.buffers.contents {
        let start = e.builder.start_table();
        if huge {
            e.builder.push_slot_always(slot("size"), contents.byte_len());
            e.builder.push_slot_always(slot("offset"), 0u64);
        } else {
            e.builder.push_slot_always(slot("data"), 0u32);
        }
        patches.push(e.builder.unfinished_data().len());
        buffers.push(e.builder.end_table(start).as_union_value());
    }
    let metadata = e.tables(metadata, |e, (name, bytes)| {
        // Some entries are flatbuffers themselves, whose readers check their alignment.
        e.builder.start_vector::<u64>(0);
        e.builder.end_vector::<u64>(0);
        let padding = (4 + 8 - bytes.len() % 8) % 8;
        (0..padding).for_each(|_| _ = e.builder.push(0u8));
        let (data, name) = (e.numbers(&bytes), e.string(name));
        buffers.push(e.table(tables::Buffer, [("data", data)]));
        Ok(e.table(tables::Metadata, [("name", name), ("buffer", (buffers.len() - 1).into())]))
    })?;

    let known: Vec<&Code> = model.versions.keys().collect();
    let slots = [
        ("version", Slot::Integer(schema::VERSION)),
        ("operator_codes", e.tables(&model.versions, |e, (code, &n)| Ok(e.code(code, n)))?),
        ("subgraphs", e.tables(&model.subgraphs, |e, subgraph| e.subgraph(subgraph, &known))?),
        ("signature_defs", e.signatures(module, model)?),
        ("description", e.string(concat!("litesmith ", env!("CARGO_PKG_VERSION")))),
        ("buffers", e.numbers(&buffers)),
        ("metadata", metadata),
    ];
    let root = e.table(tables::Model, slots);
    e.builder.finish(root, Some(schema::IDENTIFIER));
    let mut header = e.builder.finished_data().to_vec();
    let (buffers, len) = place_buffers(&mut header, &model.buffers.contents, &patches, huge);
    Ok(Encoded { header, buffers, len, oldest_runtime })
}

/// `patches` say how far before the header's end each buffer's offset field lies. Returns where
/// each buffer starts, and where the last ends.
fn place_buffers(
    header: &mut [u8],
    all: &[Contents],
    patches: &[usize],
    huge: bool,
) -> (Vec<(u64, Contents)>, u64) {
    let (mut len, mut buffers) = (header.len() as u64, Vec::new());
    for (contents, from_end) in all.iter().zip(patches) {
        let (start, field) =
            ((len + LENGTH_PREFIX).next_multiple_of(ALIGNMENT), header.len() - from_end);
        if huge {
            header[field..][..8].copy_from_slice(&start.to_le_bytes());
        } else {
            header[field..][..4]
                .copy_from_slice(&((start - LENGTH_PREFIX - field as u64) as u32).to_le_bytes());
        }
        len = start + contents.byte_len();
        buffers.push((start, contents.clone()));
    }
    (buffers, len)
}

impl Encoder<'_> {
    fn code(&mut self, (builtin, custom): &Code, version: usize) -> Offset {
        let slots = [
            ("deprecated_builtin_code", Slot::Integer(builtin.0.min(127).into())),
            ("custom_code", custom.as_ref().map_or(Slot::Absent, |(name, _)| self.string(name))),
            ("version", version.into()),
            ("builtin_code", Slot::Integer(builtin.0.into())),
        ];
        self.table(tables::OperatorCode, slots)
    }

    fn subgraph(&mut self, subgraph: &Subgraph, codes: &[&Code]) -> Result<Offset> {
        let slots = [
            ("tensors", self.tables(&subgraph.tensors, Self::tensor)?),
            ("inputs", self.numbers(&subgraph.inputs)),
            ("outputs", self.numbers(&subgraph.outputs)),
            ("operators", self.tables(&subgraph.operators, |e, each| e.operator(each, codes))?),
            ("name", self.string(&subgraph.name)),
        ];
        Ok(self.table(tables::SubGraph, slots))
    }

    fn tensor(&mut self, tensor: &Tensor) -> Result<Offset> {
        let Tensor { name, ty, .. } = tensor;
        let signature: Vec<i32> =
            ty.shape.iter().map(|size| size.fixed().unwrap_or(-1) as i32).collect();
        let grid = ty.quantization.as_deref();
        let element = element_code(ty.dtype, grid.and_then(|grid| grid.bits));
        let element = element.ok_or_else(|| error!("a .tflite file cannot store {ty}").at(name))?;
        let sparsity = tensor.sparsity.as_ref().map(|layout| {
            self.sparsity(layout).ok_or_else(|| error!("the sparse layout is not valid").at(name))
        });
        let slots = [
            ("sparsity", sparsity.transpose()?.map_or(Slot::Absent, Slot::Child)),
            ("shape", self.numbers(&Vec::from_iter(stored_shape(ty)))),
            ("buffer", tensor.buffer.into()),
            ("name", self.string(name)),
            ("quantization", grid.map_or(Slot::Absent, |grid| self.grid(grid, tensor.scales))),
            (
                "shape_signature",
                if signature.contains(&-1) { self.numbers(&signature) } else { Slot::Absent },
            ),
            ("type", Slot::Integer(if tensor.is_handle { schema::RESOURCE } else { element })),
            ("is_variable", Slot::Integer(tensor.is_variable.into())),
            ("has_rank", Slot::Integer(tensor.has_rank.into())),
        ];
        Ok(self.table(tables::Tensor, slots))
    }

    /// `scales` is the tensor that holds those of blocks.
    fn grid(&mut self, grid: &Quantization, scales: i32) -> Slot {
        let slots = if let Some(block) = grid.block {
            let details = [
                ("scales", Slot::Integer(scales.into())),
                ("zero_points", Slot::Integer(-1)),
                ("block_size", block.into()),
            ];
            let details = Slot::Child(self.table(tables::BlockwiseQuantization, details));
            vec![("details", details), ("details_type", Slot::Integer(schema::BLOCKWISE))]
        } else {
            let zero_points: Vec<i64> = grid.zero_points.iter().map(|&zero| zero.into()).collect();
            vec![
                ("scale", self.numbers(&grid.scales)),
                ("zero_point", self.numbers(&zero_points)),
                ("quantized_dimension", grid.axis.unwrap_or(0).into()),
            ]
        };
        Slot::Child(self.table(tables::QuantizationParameters, slots))
    }

    fn sparsity(&mut self, layout: &Settings) -> Option<Offset> {
        let mut axes = Vec::new();
        for axis in layout.get("axes")?.list()? {
            let Setting::Table(axis) = axis else { return None };
            let mut slots = Vec::new();
            for (name, setting) in &axis.0 {
                let field =
                    &tables::DimensionMetadata.fields[tables::DimensionMetadata.slot(name)?];
                let slot = match setting {
                    Setting::Table(numbers) if field.kind == Kind::Table => {
                        let tag = axis.get(&format!("{name}_type"))?.integer()?;
                        let vector = schema::INDEX_VECTORS.get(usize::try_from(tag - 1).ok()?)?;
                        Slot::Child(self.settings(vector, numbers).ok()?)
                    }
                    _ => self.setting(field.kind, setting)?,
                };
                slots.push((field.name, slot));
            }
            axes.push(self.table(tables::DimensionMetadata, slots));
        }
        let slots = [
            ("traversal_order", self.setting(Kind::Ints, layout.get("traversal_order")?)?),
            ("block_map", self.setting(Kind::Ints, layout.get("block_map")?)?),
            ("dim_metadata", self.numbers(&axes)),
        ];
        Some(self.table(tables::SparsityParameters, slots))
    }

    fn operator(&mut self, operator: &Operator, codes: &[&Code]) -> Result<Offset> {
        let mut slots = vec![
            ("opcode_index", codes.partition_point(|code| **code < operator.code).into()),
            ("inputs", self.numbers(&operator.inputs)),
            ("outputs", self.numbers(&operator.outputs)),
        ];
        if !operator.intermediates.is_empty() {
            slots.push(("intermediates", self.numbers(&operator.intermediates)));
        }
        if !operator.custom_options.is_empty() {
            slots.push(("custom_options", self.numbers(&operator.custom_options)));
        }
        if let Some(layout) = operator.table {
            let [table, tag] = match layout.tag < SECOND_UNION {
                true => ["builtin_options", "builtin_options_type"],
                false => ["builtin_options2", "builtin_options2_type"],
            };
            slots.push((table, Slot::Child(self.settings(layout, &operator.options)?)));
            slots.push((tag, Slot::Integer((layout.tag % SECOND_UNION).into())));
        }
        Ok(self.table(tables::Operator, slots))
    }

    fn signatures(&mut self, module: &Module, model: &Model) -> Result<Slot> {
        let functions = module.functions.iter().enumerate();
        let signatures = functions.flat_map(|(index, function)| {
            function.signatures.iter().map(move |key| (index, function, key))
        });
        self.tables(signatures, |e, (index, function, key)| {
            let mut edges = |names: &[String], tensors: &[i32]| {
                e.tables(names.iter().zip(tensors), |e, (name, &tensor)| {
                    let slots =
                        [("name", e.string(name)), ("tensor_index", Slot::Integer(tensor.into()))];
                    Ok(e.table(tables::TensorMap, slots))
                })
            };
            let subgraph = &model.subgraphs[index];
            let slots = [
                ("inputs", edges(&function.input_names, &subgraph.inputs)?),
                ("outputs", edges(&function.output_names, &subgraph.outputs)?),
                ("signature_key", e.string(key)),
                ("subgraph_index", index.into()),
            ];
            Ok(e.table(tables::SignatureDef, slots))
        })
    }
}
