//! The flatbuffer at the start of a file. It holds no weights, only offsets that point past its end.

use flatbuffers::{FlatBufferBuilder, UnionWIPOffset, WIPOffset, field_index_to_field_offset};
use litesmith_ir::{Constant, Dim, Module, Quantization};

use crate::model::{Code, Model, Operator, Subgraph, Tensor};
use crate::schema::{Field, RESOURCE};

const SCHEMA_VERSION: i32 = 3;
/// Kernels load weights in vectors, straight from the mapped file.
const ALIGNMENT: u64 = 16;
/// A flatbuffer's own offsets reach no further.
const FLATBUFFER_LIMIT: u64 = i32::MAX as u64;
/// Precedes the data of a buffer that is a flatbuffer vector.
pub(crate) const LENGTH_PREFIX: u64 = 4;

pub(crate) struct Encoded {
    pub header: Vec<u8>,
    /// Each buffer's contents, and where they start in the file.
    pub buffers: Vec<(u64, Constant)>,
    pub len: u64,
}

type Offset = WIPOffset<UnionWIPOffset>;

/// A table's field, by slot.
enum Slot {
    Scalar(Field),
    Child(Offset),
}

impl<T: Into<Field>> From<T> for Slot {
    fn from(field: T) -> Self {
        Self::Scalar(field.into())
    }
}

const ABSENT: Slot = Slot::Scalar(Field::Unused);

struct Encoder<'a> {
    builder: FlatBufferBuilder<'a>,
}

pub(crate) fn encode(module: &Module, model: &Model) -> Encoded {
    let weights: u64 =
        model.buffers.contents.iter().map(|constant| constant.byte_len() as u64).sum();
    let inside = (weights < FLATBUFFER_LIMIT).then(|| encode_as(module, model, false));
    inside
        .filter(|encoded| encoded.len < FLATBUFFER_LIMIT)
        .unwrap_or_else(|| encode_as(module, model, true))
}

/// With `huge`, buffers give their place in the file as a number, which needs runtime 2.14.
fn encode_as(module: &Module, model: &Model, huge: bool) -> Encoded {
    let mut e = Encoder { builder: FlatBufferBuilder::new() };
    let release = model.oldest_runtime().max(if huge { 214 } else { 0 });
    let mut metadata = vec![(
        "min_runtime_version",
        format!("{:\0<16}", format!("{}.{}.0", release / 100, release % 100)),
    )];
    metadata.extend(huge.then(|| ("buffer_location", "outside flatbuffers".into())));

    let mut buffers = vec![e.table(Vec::new())];
    let mut patches = Vec::new();
    for constant in &model.buffers.contents {
        let start = e.builder.start_table();
        if huge {
            e.builder.push_slot_always(field_index_to_field_offset(2), constant.byte_len() as u64);
            e.builder.push_slot_always(field_index_to_field_offset(1), 0u64);
        } else {
            e.builder.push_slot_always(field_index_to_field_offset(0), 0u32);
        }
        patches.push(e.builder.unfinished_data().len());
        buffers.push(e.builder.end_table(start).as_union_value());
    }
    let mut entries = Vec::new();
    for (name, text) in metadata {
        let slots = vec![e.string(name), buffers.len().into()];
        entries.push(e.table(slots));
        let data = e.numbers(text.as_bytes());
        buffers.push(e.table(vec![data]));
    }

    let known: Vec<&Code> = model.versions.keys().collect();
    let codes = e.tables(&model.versions, |e, ((builtin, custom), &version)| {
        let (short, name) = (
            Field::Byte((*builtin as u8).min(127)),
            custom.as_ref().map_or(ABSENT, |name| e.string(name)),
        );
        e.table(vec![short.into(), name, usize::from(version).into(), (*builtin as usize).into()])
    });
    let subgraphs = e.tables(&model.subgraphs, |e, subgraph| e.subgraph(subgraph, &known));
    let signatures = e.signatures(module, model);
    let description = e.string(concat!("litesmith ", env!("CARGO_PKG_VERSION")));
    let (buffers, entries) = (e.numbers(&buffers), e.numbers(&entries));
    let root = e.table(vec![
        Field::Int(SCHEMA_VERSION).into(),
        codes,
        subgraphs,
        description,
        buffers,
        ABSENT,
        entries,
        signatures,
    ]);
    e.builder.finish(root, Some("TFL3"));
    place_buffers(e.builder.finished_data().to_vec(), &model.buffers.contents, &patches, huge)
}

/// `patches` say how far before the header's end each buffer's offset field lies.
fn place_buffers(
    mut header: Vec<u8>,
    contents: &[Constant],
    patches: &[usize],
    huge: bool,
) -> Encoded {
    let (mut len, mut buffers) = (header.len() as u64, Vec::new());
    for (constant, from_end) in contents.iter().zip(patches) {
        let (start, field) =
            ((len + LENGTH_PREFIX).next_multiple_of(ALIGNMENT), header.len() - from_end);
        if huge {
            header[field..][..8].copy_from_slice(&start.to_le_bytes());
        } else {
            header[field..][..4]
                .copy_from_slice(&((start - LENGTH_PREFIX - field as u64) as u32).to_le_bytes());
        }
        len = start + constant.byte_len() as u64;
        buffers.push((start, constant.clone()));
    }
    Encoded { header, buffers, len }
}

impl Encoder<'_> {
    fn string(&mut self, text: &str) -> Slot {
        Slot::Child(self.builder.create_string(text).as_union_value())
    }

    fn numbers<T: flatbuffers::Push<Output: 'static>>(&mut self, items: &[T]) -> Slot {
        Slot::Child(self.builder.create_vector(items).as_union_value())
    }

    fn tables<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        mut table: impl FnMut(&mut Self, T) -> Offset,
    ) -> Slot {
        let tables: Vec<Offset> = items.into_iter().map(|item| table(self, item)).collect();
        self.numbers(&tables)
    }

    fn table(&mut self, mut slots: Vec<Slot>) -> Offset {
        for slot in &mut slots {
            match slot {
                Slot::Scalar(Field::Ints(numbers)) => *slot = self.numbers(numbers),
                Slot::Scalar(Field::Text(text)) => *slot = self.string(text),
                _ => (),
            }
        }
        let start = self.builder.start_table();
        for (index, slot) in slots.into_iter().enumerate() {
            // Every field that we write has zero as its default, or is never zero.
            let at = field_index_to_field_offset(index as u16);
            match slot {
                Slot::Child(offset) => self.builder.push_slot_always(at, offset),
                Slot::Scalar(Field::Byte(byte)) => self.builder.push_slot(at, byte, 0),
                Slot::Scalar(Field::Int(number)) => self.builder.push_slot(at, number, 0),
                Slot::Scalar(Field::Float(number)) => self.builder.push_slot(at, number, 0.0),
                Slot::Scalar(Field::Long(number)) => self.builder.push_slot(at, number, 0),
                Slot::Scalar(Field::Unused | Field::Ints(_) | Field::Text(_)) => (),
            }
        }
        self.builder.end_table(start).as_union_value()
    }

    fn subgraph(&mut self, subgraph: &Subgraph, codes: &[&Code]) -> Offset {
        let slots = vec![
            self.tables(&subgraph.tensors, Self::tensor),
            self.numbers(&subgraph.inputs),
            self.numbers(&subgraph.outputs),
            self.tables(&subgraph.operators, |e, operator| e.operator(operator, codes)),
            self.string(&subgraph.name),
        ];
        self.table(slots)
    }

    fn tensor(&mut self, Tensor { name, ty, buffer, is_handle }: &Tensor) -> Offset {
        // The stored shape is the one for inputs whose open dimensions are 1.
        let stored = |size: &Dim| {
            size.fixed().or(size.with_symbols_at(1).filter(|&size| size > 0)).unwrap_or(1) as i32
        };
        let signature: Vec<i32> =
            ty.shape.iter().map(|size| size.fixed().unwrap_or(-1) as i32).collect();
        let (is_variable, sparsity, has_rank) = (ABSENT, ABSENT, true);
        let slots = vec![
            self.numbers(&ty.shape.iter().map(stored).collect::<Vec<_>>()),
            if *is_handle { RESOURCE.into() } else { ty.dtype.into() },
            (*buffer).into(),
            self.string(name),
            ty.quantization.as_ref().map_or(ABSENT, |grid| Slot::Child(self.quantization(grid))),
            is_variable,
            sparsity,
            if signature.contains(&-1) { self.numbers(&signature) } else { ABSENT },
            has_rank.into(),
        ];
        self.table(slots)
    }

    fn quantization(
        &mut self,
        Quantization { scales, zero_points, axis, .. }: &Quantization,
    ) -> Offset {
        let zero_points: Vec<i64> = zero_points.iter().map(|&zero| zero.into()).collect();
        let (scales, zero_points) = (self.numbers(scales), self.numbers(&zero_points));
        self.table(vec![
            ABSENT,
            ABSENT,
            scales,
            zero_points,
            ABSENT,
            ABSENT,
            axis.unwrap_or(0).into(),
        ])
    }

    fn operator(&mut self, operator: &Operator, codes: &[&Code]) -> Offset {
        let code = codes.partition_point(|code| **code < operator.code);
        let mut slots =
            vec![code.into(), self.numbers(&operator.inputs), self.numbers(&operator.outputs)];
        if !operator.custom_options.is_empty() {
            slots.extend([ABSENT, ABSENT, self.numbers(&operator.custom_options)]);
        } else if let options_type @ 1.. = operator.code.0.options_type() {
            let options = self.table(operator.options.iter().cloned().map(Slot::Scalar).collect());
            slots.extend([Field::Byte(options_type).into(), Slot::Child(options)]);
        }
        self.table(slots)
    }

    fn signatures(&mut self, module: &Module, model: &Model) -> Slot {
        let functions = module.functions.iter().enumerate();
        let signatures = functions.flat_map(|(index, function)| {
            function.signatures.iter().map(move |key| (index, function, key))
        });
        self.tables(signatures, |e, (index, function, key)| {
            let mut edges = |names: &[String], tensors: &[i32]| {
                e.tables(names.iter().zip(tensors), |e, (name, &tensor)| {
                    let name = e.string(name);
                    e.table(vec![name, Field::Int(tensor).into()])
                })
            };
            let subgraph = &model.subgraphs[index];
            let (inputs, outputs) = (
                edges(&function.input_names, &subgraph.inputs),
                edges(&function.output_names, &subgraph.outputs),
            );
            let key = e.string(key);
            e.table(vec![inputs, outputs, key, ABSENT, index.into()])
        })
    }
}
