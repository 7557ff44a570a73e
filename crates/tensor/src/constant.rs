//! Constants as recipes over shared bytes.
//!
//! Transposing, slicing, scaling and quantizing a weight only changes its recipe. The work is done
//! once, tile by tile, by whoever finally needs the values, so a model's weights are never all in
//! memory and each is read from its file only when it is written.

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use half::f16;
use half::slice::HalfFloatSliceExt;
use litesmith_kernels::reduce::Extremes;
use litesmith_kernels::strided::{self, Layout};
use litesmith_kernels::{Cpu, Pool, elementwise, fourier};
use smallvec::SmallVec;
use xxhash_rust::xxh3::Xxh3;

use crate::view::View;
use crate::{DType, Element, Extents, Quantization, Storage, Tensor};

/// A tile and what it is made from should fit the second-level cache.
const TILE_ELEMENTS: usize = 64 * 1024;
/// Transposed tiles take this many source columns, to use whole cache lines.
const TILE_ROWS: usize = 32;
/// Constants of up to this many elements are equal if their values are.
const COMPARED_BY_VALUE: usize = 64;

/// In order: read through `view`, widen to `f32`, multiply by each of `scales`, mix, round.
#[derive(Clone)]
pub struct Constant {
    shape: Extents,
    storage: Storage,
    stored: DType,
    view: View,
    widens: bool,
    scales: SmallVec<[ChannelScale; 1]>,
    mixing: Option<Arc<Mixing>>,
    rounding: Option<Arc<Rounding>>,
}

/// Element `i` is multiplied by `factors[i / run % factors.len()]`.
#[derive(Clone, PartialEq)]
struct ChannelScale {
    factors: Arc<[f32]>,
    run: usize,
}

/// Each `block` goes through a Hadamard transform, and then each run of blocks through the square
/// matrix `across`.
#[derive(PartialEq)]
struct Mixing {
    block: usize,
    across: Vec<f32>,
}

impl Mixing {
    fn span(&self) -> usize {
        self.block * self.across.len().isqrt()
    }

    fn apply(&self, values: &mut [f32]) {
        fourier::hadamard(Cpu::serial(), values, self.block);
        fourier::mix_rows(Cpu::serial(), values, self.block, &self.across);
    }
}

#[derive(PartialEq)]
struct Rounding {
    dtype: DType,
    /// None for a narrower float.
    quantization: Option<Arc<Quantization>>,
    /// The shape that the quantization's axis refers to.
    shape: Extents,
}

impl Rounding {
    /// `reals` start at flat index `first`.
    fn apply(&self, reals: &[f32], first: usize, pool: &mut Pool) -> Tensor {
        let mut rounded = Tensor::allocate(pool, self.dtype, &[reals.len()]);
        match &self.quantization {
            Some(grid) => grid.quantize_into(reals, first, &self.shape, &mut rounded),
            None => rounded.values_mut::<f16>().convert_from_f32_slice(reals),
        }
        rounded
    }
}

impl Constant {
    /// Row-major, little-endian values at any alignment; `None` if their size is not the shape's.
    pub fn from_storage(dtype: DType, shape: &[usize], storage: Storage) -> Option<Self> {
        (crate::byte_len(dtype, shape)? == storage.len()).then(|| Self {
            shape: shape.into(),
            storage,
            stored: dtype,
            view: View::dense(shape.iter().product()),
            widens: false,
            scales: SmallVec::new(),
            mixing: None,
            rounding: None,
        })
    }

    pub fn new<T: Element>(shape: &[usize], values: &[T]) -> Self {
        Tensor::new(shape, values).into()
    }

    pub fn dtype(&self) -> DType {
        let unrounded = if self.widens { DType::F32 } else { self.stored };
        self.rounding.as_ref().map_or(unrounded, |rounding| rounding.dtype)
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn byte_len(&self) -> usize {
        self.len() * self.dtype().width()
    }

    pub fn reshaped(&self, shape: &[usize]) -> Self {
        assert_eq!(self.len(), shape.iter().product());
        Self { shape: shape.into(), ..self.clone() }
    }

    /// Axis `i` of the result is axis `order[i]` of this constant.
    pub fn transposed(&self, order: &[usize]) -> Self {
        let shape: Extents = order.iter().map(|&axis| self.shape[axis]).collect();
        // A scale along one whole axis follows that axis.
        let scales = self.scales.iter().map(|scale| {
            let along = |&axis: &usize| {
                (self.shape[axis], self.run(axis)) == (scale.factors.len(), scale.run)
            };
            let run = match scale.factors.len() {
                1 => scale.run,
                _ => shape[order.iter().position(along)? + 1..].iter().product(),
            };
            Some(ChannelScale { run, ..scale.clone() })
        });
        match scales.collect() {
            Some(scales) if self.rounding.is_none() && self.mixing.is_none() => {
                let unscaled = Self { scales: SmallVec::new(), ..self.clone() };
                Self { scales, ..unscaled.strided(&shape, |layout| layout.permuted(order)) }
            }
            _ => self.strided(&shape, |layout| layout.permuted(order)),
        }
    }

    /// The view of `shape` that `derive` makes of this constant's layout: a slice or a broadcast.
    pub fn strided(&self, shape: &[usize], derive: impl FnOnce(Layout) -> Layout) -> Self {
        let (base, layout) = match self.view.layout_for(&self.shape).filter(|_| self.is_uniform()) {
            Some(layout) => (self.clone(), layout),
            None => (self.to_tensor().into(), Layout::dense(&self.shape)),
        };
        Self { shape: shape.into(), view: View::new(shape, &derive(layout)), ..base }
    }

    /// Multiplies an `f32` constant by one factor, or by one for each index of `axis`.
    pub fn scaled(&self, axis: usize, factors: &[f32]) -> Self {
        assert!(self.dtype() == DType::F32);
        assert!(factors.len() == 1 || factors.len() == self.shape[axis]);
        let mut scaled = self.unmixed();
        if self.is_empty() {
            return scaled;
        }
        let run = if factors.len() == 1 { self.len() } else { self.run(axis) };
        let alike =
            |scale: &&mut ChannelScale| (scale.run, scale.factors.len()) == (run, factors.len());
        match scaled.scales.iter_mut().find(alike) {
            Some(scale) => {
                scale.factors = scale.factors.iter().zip(factors).map(|(a, b)| a * b).collect()
            }
            None => scaled.scales.push(ChannelScale { factors: factors.into(), run }),
        }
        scaled
    }

    /// Multiplies each `block` of an `f32` constant by the Hadamard matrix of that size, which is a
    /// power of two from 16 on, and then each run of blocks by the square matrix `across`.
    pub fn mixed(&self, block: usize, across: &[f32]) -> Self {
        let mixing = Mixing { block, across: across.into() };
        assert!(self.dtype() == DType::F32 && self.len().is_multiple_of(mixing.span()));
        Self { mixing: Some(mixing.into()), ..self.unmixed() }.in_whole_spans()
    }

    /// With rows that mixing does not reach across, so that any tile can be evaluated by itself.
    fn in_whole_spans(mut self) -> Self {
        let span = self.mixing.as_ref().map_or(1, |mixing| mixing.span());
        if self.view.is_dense() {
            let layout = Layout {
                offset: self.view.layout.offset,
                ..Layout::dense(&[self.len() / span, span])
            };
            self.view = View { sizes: [self.len() / span, span][..].into(), layout };
        } else if !self.view.sizes[1..].iter().product::<usize>().is_multiple_of(span) {
            let mixing = self.mixing.take();
            return Self { mixing, ..self.to_tensor().into() }.in_whole_spans();
        }
        self
    }

    /// The same numbers, from a recipe that steps before mixing can be added to.
    fn unmixed(&self) -> Self {
        self.mixing.as_ref().map_or_else(|| self.clone(), |_| self.to_tensor().into())
    }

    /// Rounds an `f32` constant to integers of `dtype`.
    pub fn quantized(&self, dtype: DType, quantization: impl Into<Arc<Quantization>>) -> Self {
        self.rounded(dtype, Some(quantization.into()))
    }

    /// Rounds an `f32` constant to `f16`.
    pub fn halved(&self) -> Self {
        self.rounded(DType::F16, None)
    }

    fn rounded(&self, dtype: DType, quantization: Option<Arc<Quantization>>) -> Self {
        assert!(self.dtype() == DType::F32);
        let rounding = Rounding { dtype, quantization, shape: self.shape.clone() };
        Self { rounding: Some(Arc::new(rounding)), ..self.clone() }
    }

    /// The same numbers as `f32`.
    pub fn widened(&self) -> Self {
        match self.rounding {
            Some(_) => Self::from(self.to_tensor()).widened(),
            None => Self { widens: self.stored != DType::F32, ..self.clone() },
        }
    }

    /// The numbers whose bfloat16 bits this `u16` constant holds.
    pub fn bfloat16_as_f32(&self) -> Self {
        let bits = self.to_tensor();
        let widen = |&bits: &u16| f32::from_bits(u32::from(bits) << 16);
        Self::new(&self.shape, &Vec::from_iter(bits.values().iter().map(widen)))
    }

    /// The real numbers that this constant's integers stand for.
    pub fn dequantized(&self, grid: &Quantization) -> Self {
        if self.is_empty() || grid.zero_points.iter().any(|&zero| zero != 0) {
            return grid.dequantize(&mut Pool::default(), &self.to_tensor()).into();
        }
        let mut reals = self.widened();
        reals
            .scales
            .push(ChannelScale { factors: grid.scales[..].into(), run: grid.run(&self.shape) });
        reals
    }

    /// Whether the recipe treats all elements alike, wherever they lie.
    fn is_uniform(&self) -> bool {
        self.scales.is_empty() && self.mixing.is_none() && self.rounding.is_none()
    }

    fn only_moves(&self) -> bool {
        self.is_uniform() && !self.widens
    }

    /// How many consecutive elements share an index of `axis`.
    fn run(&self, axis: usize) -> usize {
        self.shape[axis + 1..].iter().product()
    }

    /// Consecutive ranges of flat indices that are efficient to evaluate one at a time.
    pub fn tiles(&self) -> impl ExactSizeIterator<Item = Range<usize>> + use<> {
        let row = self.view.sizes[1..].iter().product::<usize>();
        let rows = match self.view.layout.strides[0] {
            1 => TILE_ELEMENTS.div_ceil(row).next_multiple_of(TILE_ROWS),
            _ => TILE_ELEMENTS.div_ceil(row),
        };
        let (len, step) = (self.len(), rows * row);
        (0..len).step_by(step).map(move |start| start..len.min(start + step))
    }

    /// The stored bytes of a range of flat indices, if the recipe does nothing to them.
    fn untouched(&self, range: Range<usize>) -> Option<&[u8]> {
        (self.view.is_dense() && self.only_moves()).then(|| &self.storage[self.dense_bytes(range)])
    }

    fn dense_bytes(&self, range: Range<usize>) -> Range<usize> {
        let (offset, width) = (self.view.layout.offset, self.stored.width());
        (offset + range.start) * width..(offset + range.end) * width
    }

    /// The values of one of [`Constant::tiles`], or of several in a row, as a vector.
    pub fn evaluate(&self, tile: Range<usize>, pool: &mut Pool) -> Tensor {
        let cpu = Cpu::serial();
        let mut values = Tensor::allocate(pool, self.stored, &[tile.len()]);
        let mut sizes = self.view.sizes.clone();
        let row = sizes[1..].iter().product::<usize>();
        sizes[0] = tile.len() / row;
        let from = self.view.layout.clone().stepped(0, tile.start / row, 1);
        let target = (values.bytes_mut(), &Layout::dense(&sizes));
        strided::copy(cpu, self.stored.width(), &sizes, (&self.storage, &from), target);
        if self.widens {
            let widened = values.cast(DType::F32);
            std::mem::replace(&mut values, widened).recycle(pool);
        }
        for ChannelScale { factors, run } in &self.scales {
            elementwise::scale_channels(cpu, values.values_mut(), tile.start, *run, factors);
        }
        self.mixing.iter().for_each(|mixing| mixing.apply(values.values_mut()));
        let Some(rounding) = &self.rounding else { return values };
        let rounded = rounding.apply(values.values(), tile.start, pool);
        values.recycle(pool);
        rounded
    }

    /// Lends out a tile's bytes, straight from storage where that is possible.
    pub fn with_bytes<R>(
        &self,
        tile: Range<usize>,
        pool: &mut Pool,
        take: impl FnOnce(&[u8]) -> R,
    ) -> R {
        if let Some(bytes) = self.untouched(tile.clone()) {
            return take(bytes);
        }
        let values = self.evaluate(tile, pool);
        let taken = take(values.bytes());
        values.recycle(pool);
        taken
    }

    /// Gives back the mapped pages that were read for `done`, a range of flat indices. Tiles of a
    /// transpose all read the same pages, so those go with the last.
    pub fn release(&self, done: Range<usize>) {
        if self.view.is_dense() {
            self.storage.release(self.dense_bytes(done));
        } else if done.end == self.len() {
            self.storage.release(0..self.storage.len());
        }
    }

    pub fn to_tensor(&self) -> Tensor {
        self.to_tensor_in(&mut Pool::default())
    }

    pub fn to_tensor_in(&self, pool: &mut Pool) -> Tensor {
        let values = self.evaluate(0..self.len(), pool).reshaped(&self.shape);
        self.release(0..self.len());
        values
    }

    pub fn to_f32s(&self) -> Vec<f32> {
        self.to_tensor().cast(DType::F32).values().to_vec()
    }

    /// The value that all elements have, if there is one. Stops at the first tile that differs.
    pub fn splat(&self) -> Option<f64> {
        let (width, pool) = (self.dtype().width(), &mut Pool::default());
        let mut first: Option<Tensor> = None;
        for tile in self.tiles() {
            let values = self.evaluate(tile, pool);
            let wanted = first.get_or_insert_with(|| {
                let mut first = Tensor::zeros(self.dtype(), &[]);
                first.bytes_mut().copy_from_slice(&values.bytes()[..width]);
                first
            });
            let bytes = values.bytes();
            if bytes[..width] != *wanted.bytes() || bytes[width..] != bytes[..bytes.len() - width] {
                return None;
            }
            values.recycle(pool);
        }
        Some(first?.to_f64s()[0])
    }

    /// The extremes of an `f32` constant: overall, or for each index of an axis.
    pub fn extremes(&self, axis: Option<usize>) -> Vec<Extremes> {
        let (channels, run) =
            axis.map_or((1, self.len()), |axis| (self.shape[axis], self.run(axis)));
        let (mut found, pool) = (vec![Extremes::EMPTY; channels], &mut Pool::default());
        for tile in self.tiles() {
            let values = self.evaluate(tile.clone(), pool);
            Extremes::merge_channels(Cpu::serial(), values.values(), tile.start, run, &mut found);
            values.recycle(pool);
        }
        self.release(0..self.len());
        found
    }

    /// A hash of the values' bytes, wide enough to stand for them.
    pub fn digest(&self) -> u128 {
        let (mut hasher, pool) = (Xxh3::new(), &mut Pool::default());
        for tile in self.tiles() {
            self.with_bytes(tile, pool, |bytes| hasher.update(bytes));
        }
        self.release(0..self.len());
        hasher.digest128()
    }

    /// The bytes of the element at a flat index, padded with zeros. Cheap for any recipe.
    pub fn element(&self, index: usize) -> u64 {
        if self.mixing.is_some() {
            let row = self.view.sizes[1..].iter().product::<usize>();
            let values =
                self.evaluate(index / row * row..(index / row + 1) * row, &mut Pool::default());
            return little_endian(
                &values.bytes()[index % row * self.dtype().width()..][..self.dtype().width()],
            );
        }

        let (mut layout, mut rest) = (self.view.layout.clone(), index);
        for (axis, size) in self.view.sizes.iter().enumerate().rev() {
            layout = layout.stepped(axis, rest % size, 1);
            rest /= size;
        }
        let (width, mut bytes) = (self.stored.width(), [0; 8]);
        bytes[..width].copy_from_slice(&self.storage[layout.offset * width..][..width]);
        if self.only_moves() {
            return u64::from_le_bytes(bytes);
        }
        let mut stored = Tensor::zeros(self.stored, &[]);
        stored.bytes_mut().copy_from_slice(&bytes[..width]);
        let stored = stored.cast(DType::F32).values::<f32>()[0];
        let factor = |scale: &ChannelScale| scale.factors[index / scale.run % scale.factors.len()];
        let real = self.scales.iter().fold(stored, |real, scale| real * factor(scale));
        let Some(rounding) = &self.rounding else { return real.to_bits().into() };
        let rounded = rounding.apply(&[real], index, &mut Pool::default());
        little_endian(rounded.bytes())
    }
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

impl From<Tensor> for Constant {
    fn from(tensor: Tensor) -> Self {
        let (dtype, shape) = (tensor.dtype(), Extents::from(tensor.shape()));
        Self::from_storage(dtype, &shape, Storage::owned(tensor)).expect("a tensor fits its shape")
    }
}

/// Small constants are equal if their values are; large ones only if their recipes are, which is
/// quick and reads no weights.
impl PartialEq for Constant {
    fn eq(&self, other: &Self) -> bool {
        if (self.dtype(), &self.shape) != (other.dtype(), &other.shape) {
            return false;
        }
        if self.len() <= COMPARED_BY_VALUE {
            return (0..self.len()).all(|index| self.element(index) == other.element(index));
        }
        self.storage.as_ptr() == other.storage.as_ptr()
            && (self.stored, self.widens, &self.view) == (other.stored, other.widens, &other.view)
            && (&self.scales, &self.mixing, &self.rounding)
                == (&other.scales, &other.mixing, &other.rounding)
    }
}

impl Eq for Constant {}

impl Hash for Constant {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.dtype(), &self.shape).hash(state);
        if self.len() <= COMPARED_BY_VALUE {
            (0..self.len()).for_each(|index| self.element(index).hash(state));
        } else {
            (self.storage.as_ptr(), &self.view).hash(state);
            self.scales.iter().for_each(|scale| scale.factors[0].to_bits().hash(state));
        }
    }
}
