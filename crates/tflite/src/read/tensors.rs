//! A tensor's type and values. They are read on first use, so a fault in a part of the model that is
//! cut off does no harm.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use litesmith_ir::ops::{Setting, Settings};
use litesmith_ir::{Constant, DType, Dim, Quantization, Result, Storage, Text, Type};
use litesmith_ir::{bail, check_implied, ensure, error};
use rayon::prelude::*;

use super::flat::{Table, damaged};
use super::model::{Model, Subgraph, index};
use crate::schema::{self, ELEMENTS, INDEX_VECTORS, tables};
use crate::sparse;

pub(super) struct Tensor<'a> {
    pub name: String,
    pub has_rank: bool,
    /// A kernel keeps its state in it.
    pub is_variable: bool,
    table: Table<'a>,
    data: Range<usize>,
    ty: OnceCell<Result<Type>>,
    constant: OnceCell<Result<Constant>>,
}

impl<'a> Tensor<'a> {
    pub fn new(index: usize, table: Table<'a>, data: Range<usize>) -> Result<Self> {
        let name = Some(table.text("name")?).filter(|name| !name.is_empty());
        Ok(Self {
            name: name.unwrap_or_else(|| format!("tensor_{index}")),
            has_rank: table.integer("has_rank")? != 0,
            is_variable: table.integer("is_variable")? != 0,
            table,
            data,
            ty: OnceCell::new(),
            constant: OnceCell::new(),
        })
    }

    /// Older writers give such a tensor a shape that they have only guessed.
    pub fn states_shape(&self) -> bool {
        self.has_rank || self.table.has("shape_signature")
    }

    /// The stored shape, with the sizes that the signature leaves open, unless there are values.
    fn shape(&self) -> Result<Vec<Dim>> {
        let (stored, signature) =
            (self.table.integers("shape")?, self.table.integers("shape_signature")?);
        let is_open =
            |axis| signature.len() == stored.len() && signature[axis] == -1 && self.data.is_empty();
        let size = |(axis, &size): (usize, &i64)| {
            if size == -1 || is_open(axis) { Dim::Unknown } else { size.into() }
        };
        Ok(stored.iter().enumerate().map(size).collect())
    }

    pub fn stored_shape(&self) -> Result<Vec<usize>> {
        Ok(self.table.integers("shape")?.into_iter().map(|size| size.max(0) as usize).collect())
    }

    pub fn sparsity(&self) -> Result<Option<Settings>> {
        let Some(table) = self.table.table("sparsity", tables::SparsityParameters)? else {
            return Ok(None);
        };
        let mut axes = Vec::new();
        for axis in table.tables("dim_metadata", tables::DimensionMetadata)? {
            let mut settings = axis.settings()?;
            for name in ["array_segments", "array_indices"] {
                let tag = axis.integer(&format!("{name}_type"))? as usize;
                let Some(layout) = INDEX_VECTORS.get(tag.wrapping_sub(1)) else { continue };
                if let Some(numbers) = axis.table(name, layout)? {
                    settings.0.push((name.into(), Setting::Table(numbers.settings()?)));
                }
            }
            axes.push(Setting::Table(settings));
        }
        let mut layout = table.settings()?;
        if layout.get("block_map").is_none() {
            layout.0.push(("block_map".into(), Setting::List(Vec::new())));
        }
        layout.0.push(("axes".into(), Setting::List(axes)));
        Ok(Some(layout))
    }
}

impl Model<'_> {
    pub fn type_of(&self, graph: &Subgraph, tensor: usize) -> Result<Type> {
        let tensor = &graph.tensors[tensor];
        let read = || {
            let (dtype, bits) = element(tensor.table.integer("type")?)?;
            let mut ty = Type::new(dtype, tensor.shape()?);
            ty.check()?;
            ty.quantization = self.grid(graph, tensor, &ty, bits)?.map(Arc::new);
            ensure!(bits.is_none() || ty.is_quantized(), "packed integers need a scale");
            ty.check().map(|()| ty)
        };
        tensor
            .ty
            .get_or_init(|| read().map_err(|error| error.at(format!("`{}`", tensor.name))))
            .clone()
    }

    fn grid(
        &self,
        graph: &Subgraph,
        tensor: &Tensor,
        ty: &Type,
        bits: Option<u8>,
    ) -> Result<Option<Quantization>> {
        let table = tensor.table.table("quantization", tables::QuantizationParameters)?;
        let Some(table) = table.filter(|_| Quantization::can_store(ty.dtype)) else {
            return Ok(None);
        };
        let mut grid = match table.integer("details_type")? {
            0 => {
                let (scales, zeros) = (table.floats("scale")?, table.integers("zero_point")?);
                if scales.is_empty() || scales == [0.0] && tensor.data.is_empty() {
                    return Ok(None);
                }
                let zeros = if zeros.len() == 1 { zeros.repeat(scales.len()) } else { zeros };
                let zeros = zeros.into_iter().map(i32::try_from).collect::<Result<_, _>>();
                // Some writers give the bias of a depthwise layer the axis of its filter.
                let axis = if ty.rank() == 1 { 0 } else { table.integer("quantized_dimension")? };
                Quantization {
                    zero_points: zeros.map_err(|_| damaged("a zero point is out of range"))?,
                    ..Quantization::symmetric(scales, axis as usize)
                }
            }
            schema::BLOCKWISE => {
                let details = table.table("details", tables::BlockwiseQuantization)?;
                self.blocks(graph, details.ok_or_else(|| damaged("blocks have no scales"))?)?
            }
            _ => bail!("this kind of quantization is not supported"),
        };
        // A channel of zeros may have a scale of zero, which the least normal number stands in for.
        let vanishing =
            grid.scales.iter_mut().filter(|scale| (0.0..f32::MIN_POSITIVE).contains(scale));
        vanishing.for_each(|scale| *scale = f32::MIN_POSITIVE);
        Ok(Some(Quantization { bits, ..grid }))
    }

    fn blocks(&self, graph: &Subgraph, details: Table) -> Result<Quantization> {
        ensure!(
            details.integer("zero_points")? < 0 && details.integers("block_shape")?.is_empty(),
            "only blocks along the last axis, without zero points, are supported"
        );
        let holder =
            &graph.tensors[index(details.integer("scales")?, graph.tensors.len(), "tensor")?];
        ensure!(
            element(holder.table.integer("type")?)?.0 == DType::F16,
            "block scales must be f16"
        );
        let halves =
            Constant::from_storage(DType::F16, &[holder.data.len() / 2], self.stored(holder));
        let scales = halves.ok_or_else(|| damaged("block scales have a stray byte"))?.to_f32s();
        let block = Some(details.integer("block_size")?.max(0) as usize);
        Ok(Quantization {
            zero_points: vec![0; scales.len()],
            scales,
            block,
            ..Quantization::default()
        })
    }

    fn stored(&self, tensor: &Tensor) -> Storage {
        self.file.part(tensor.data.clone()).expect("checked when read")
    }

    /// The values of a tensor that no operator writes.
    pub fn constant(&self, graph: &Subgraph, index: usize) -> Result<Constant> {
        let (tensor, ty) = (&graph.tensors[index], self.type_of(graph, index)?);
        let read = || {
            if tensor.table.integer("external_buffer")? != 0 {
                return Err(error!("the weights are in another file")
                    .help("export the model with its weights inside"));
            }
            let (shape, sparsity) = (tensor.stored_shape()?, tensor.sparsity()?);
            let (count, width) = (shape.iter().product::<usize>(), ty.dtype.width());
            Type::fixed(ty.dtype, &shape).check()?;
            if tensor.data.is_empty() && count > 0 && sparsity.is_none() {
                return Err(error!(
                    "a tensor has no values, and nothing computes it before its use"
                ));
            }
            let (stored, bits) =
                (self.stored(tensor), ty.quantization.as_ref().and_then(|g| g.bits));
            let storage = match (sparsity, bits) {
                (None, None) if ty.dtype == DType::Str && count > 0 => strings(&stored, count),
                (None, None) => Some(stored),
                (None, Some(_)) if ty.dtype == DType::U8 => {
                    bail!("constants of uint4 are not supported")
                }
                (None, Some(bits)) => self.unpacked(tensor, bits, count),
                (Some(layout), None) if ty.dtype.is_numeric() => {
                    check_implied(ty.dtype, &shape, stored.len())?;
                    sparse::unpack(&stored, width, &shape, &layout).map(Storage::owned)
                }
                (Some(_), _) => bail!("a sparse {ty} is not supported"),
            };
            let constant =
                storage.and_then(|storage| Constant::from_storage(ty.dtype, &shape, storage));
            constant.ok_or_else(|| damaged(format!("the stored values do not fill {ty}")))
        };
        tensor
            .constant
            .get_or_init(|| read().map_err(|error| error.at(format!("`{}`", tensor.name))))
            .clone()
    }

    fn unpacked(&self, tensor: &Tensor, bits: u8, count: usize) -> Option<Storage> {
        let stored = self.stored(tensor);
        (stored.len() == (count * usize::from(bits)).div_ceil(8)).then_some(())?;
        let mut known = self.unpacked.borrow_mut();
        let values = known.entry((tensor.data.clone(), bits)).or_insert_with(|| {
            let values = if bits == 4 { unpack::<2>(&stored) } else { unpack::<4>(&stored) };
            stored.release(0..stored.len());
            Storage::owned(values)
        });
        values.part(0..count)
    }
}

fn element(code: i64) -> Result<(DType, Option<u8>)> {
    if let Some(&(_, dtype, bits)) = ELEMENTS.iter().find(|element| element.0 == code) {
        return Ok((dtype, bits));
    }
    let name = match code {
        11 => "complex128",
        12 => "uint64",
        schema::RESOURCE => "resource handles, outside the builtin variables and tables,",
        14 => "variants, such as tensor lists,",
        18 => "bfloat16",
        21 | 22 => "float8",
        _ => "an unknown element type",
    };
    Err(error!("tensors of {name} are not supported").help(
        "export the model with other types, or cut this part off with `--inputs` or `--outputs`",
    ))
}

/// Signed values, of which the first is in a byte's lowest bits.
fn unpack<const PER_BYTE: usize>(packed: &[u8]) -> Vec<u8> {
    const AT_ONCE: usize = 64 * 1024;
    let (bits, mut values) = (8 / PER_BYTE, vec![0; packed.len() * PER_BYTE]);
    let parts = values.par_chunks_mut(AT_ONCE * PER_BYTE).zip(packed.par_chunks(AT_ONCE));
    parts.for_each(|(values, packed)| {
        for (group, &byte) in values.as_chunks_mut::<PER_BYTE>().0.iter_mut().zip(packed) {
            *group = std::array::from_fn(|at| {
                ((byte << (8 - bits * (at + 1))) as i8 >> (8 - bits)) as u8
            });
        }
    });
    values
}

/// From the count, where each string starts and the last one ends, and then their bytes.
fn strings(stored: &[u8], count: usize) -> Option<Storage> {
    let numbers = stored.as_chunks::<4>().0.get(..count + 2)?;
    let number = |at: usize| u32::from_le_bytes(numbers[at]) as usize;
    (number(0) == count).then_some(())?;
    let strings = (1..=count).map(|at| stored.get(number(at)..number(at + 1)).map(Text::new));
    Some(Storage::owned(litesmith_ir::Tensor::new(&[count], &strings.collect::<Option<Vec<_>>>()?)))
}
