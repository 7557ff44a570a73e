//! The types of values.

use std::fmt;
use std::sync::Arc;

use litesmith_kernels::strided::Layout;
use litesmith_tensor::Extents;
use smallvec::SmallVec;

use crate::{Constant, DType, Dim, Quantization, Result, ensure, error};

pub type Dims = SmallVec<[Dim; 4]>;

pub const MOST_RANK: usize = 32;
/// Runtimes count a tensor's elements in 32 bits.
pub const MOST_ELEMENTS: usize = i32::MAX as usize;
/// Bounds the values that a few bytes of a file can stand for.
pub const MOST_IMPLIED_BYTES: usize = 256 << 20;

/// Refuses a constant that is far larger than the `stored` bytes which stand for it.
pub fn check_implied(dtype: DType, shape: &[usize], stored: usize) -> Result<()> {
    let bytes = shape.iter().fold(dtype.width(), |bytes, &size| bytes.saturating_mul(size));
    ensure!(
        bytes <= MOST_IMPLIED_BYTES.max(stored.saturating_mul(1000)),
        "{} is over the limit of 256 MB for values that the file does not hold",
        Type::fixed(dtype, shape)
    );
    Ok(())
}

/// A constant of `shape`, with the only element of `one` throughout.
pub fn spread(one: &Constant, shape: &[usize]) -> Result<Constant> {
    check_implied(one.dtype(), shape, 0)?;
    Ok(one.strided(shape, |_| Layout::broadcast(&[], shape.len())))
}

/// Every tensor has a known rank.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub dtype: DType,
    pub shape: Dims,
    pub quantization: Option<Arc<Quantization>>,
}

impl Type {
    pub fn new(dtype: DType, shape: impl IntoIterator<Item = Dim>) -> Self {
        Self { dtype, shape: shape.into_iter().collect(), quantization: None }
    }

    pub fn fixed(dtype: DType, shape: &[usize]) -> Self {
        Self::new(dtype, shape.iter().map(|&size| size.into()))
    }

    pub fn with_shape(&self, shape: impl IntoIterator<Item = Dim>) -> Self {
        Self { quantization: self.quantization.clone(), ..Self::new(self.dtype, shape) }
    }

    /// The same shape, of plain elements.
    pub fn with_dtype(&self, dtype: DType) -> Self {
        Self { dtype, shape: self.shape.clone(), quantization: None }
    }

    pub fn quantized(&self, dtype: DType, quantization: Arc<Quantization>) -> Self {
        Self { dtype, shape: self.shape.clone(), quantization: Some(quantization) }
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn is_quantized(&self) -> bool {
        self.quantization.is_some()
    }

    /// The sizes, if all are fixed.
    pub fn extents(&self) -> Option<Extents> {
        self.shape.iter().map(Dim::size).collect()
    }

    pub fn element_count(&self) -> Dim {
        Dim::product(&self.shape)
    }

    /// The last dimension; a scalar counts as one channel.
    pub fn channels(&self) -> Dim {
        self.shape.last().cloned().unwrap_or(Dim::Fixed(1))
    }

    /// Whether the shapes are equal in every run.
    pub fn same_shape(&self, other: &Self) -> bool {
        self.rank() == other.rank()
            && self.shape.iter().zip(&other.shape).all(|(a, b)| a.same_as(b))
    }

    /// Whether broadcasting this against `other` never changes `other`'s shape.
    pub fn broadcasts_into(&self, other: &Self) -> bool {
        let mut pairs = self.shape.iter().rev().zip(other.shape.iter().rev());
        let fits =
            |own: &Dim, other: &Dim| own.broadcast(other).is_some_and(|both| both.same_as(other));
        self.rank() <= other.rank() && pairs.all(|(own, other)| own.is(1) || fits(own, other))
    }

    /// This type, with what `other` knows better of the same value's shape.
    pub fn meet(&self, other: &Self) -> Result<Self> {
        let shape = self.shape.iter().zip(&other.shape).map(|(a, b)| a.meet(b));
        let comparable = self.dtype == other.dtype && self.rank() == other.rank();
        let shape = shape.collect::<Option<Dims>>().filter(|_| comparable);
        Ok(self.with_shape(shape.ok_or_else(|| error!("{self} does not match {other}"))?))
    }

    /// A type that covers values of either type.
    pub fn join(&self, other: &Self) -> Result<Self> {
        ensure!(
            self.dtype == other.dtype && self.rank() == other.rank(),
            "a value cannot be {self} on one path and {other} on another"
        );
        Ok(self.with_shape(self.shape.iter().zip(&other.shape).map(|(a, b)| a.join(b))))
    }

    /// An axis that may count from the end.
    pub fn axis(&self, axis: i64) -> Result<usize> {
        Self::axis_among(self.rank(), axis)
    }

    pub fn axis_among(rank: usize, axis: i64) -> Result<usize> {
        let index = usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok();
        index
            .filter(|&index| index < rank)
            .ok_or_else(|| error!("there is no axis {axis} in rank {rank}"))
    }

    /// Checks what the rest of the compiler assumes of every type.
    pub fn check(&self) -> Result<()> {
        ensure!(self.rank() <= MOST_RANK, "rank {} is over the limit of {MOST_RANK}", self.rank());
        let mut count = 1usize;
        for size in self.shape.iter().filter_map(Dim::fixed) {
            ensure!(size >= 0, "{self} has a negative size");
            count = count.saturating_mul(size.max(1) as usize);
        }
        ensure!(count <= MOST_ELEMENTS, "{self} is over the limit of {MOST_ELEMENTS} elements");
        let Some(Quantization { scales, zero_points, axis, block, bits }) =
            self.quantization.as_deref()
        else {
            return Ok(());
        };
        let channels = match (*axis, *block) {
            (None, None) => Some(1),
            (Some(axis), None) => self.shape.get(axis).and_then(Dim::size),
            (None, Some(block)) => {
                let divides =
                    self.channels().size().and_then(|row| row.checked_rem(block)) == Some(0);
                self.element_count().size().filter(|_| divides).map(|count| count / block)
            }
            (Some(_), Some(_)) => None,
        };
        let (low, high) = self.dtype.integer_range();
        ensure!(
            channels == Some(scales.len())
                && scales.len() == zero_points.len()
                && every(scales, |scale| (f32::MIN_POSITIVE..=f32::MAX).contains(&scale))
                && every(zero_points, |zero| (low..=high).contains(&zero.into()))
                && Quantization::can_store(self.dtype)
                && bits.is_none_or(|bits| self.dtype.width() == 1 && (2..8).contains(&bits)),
            "{self} has invalid quantization parameters"
        );
        Ok(())
    }
}

/// Never stops early, so that it vectorises: weights may have millions of scales.
fn every<T: Copy>(items: &[T], holds: impl Fn(T) -> bool) -> bool {
    items.iter().fold(true, |all, &item| all & holds(item))
}

/// The shape that two shapes broadcast to, by NumPy's rules.
pub(crate) fn broadcast(a: &[Dim], b: &[Dim]) -> Result<Dims> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = Dims::from(long);
    for (dim, other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        let fault = || error!("shapes {} and {} do not broadcast", bracketed(a), bracketed(b));
        *dim = dim.broadcast(other).ok_or_else(fault)?;
    }
    Ok(shape)
}

pub(crate) fn bracketed<T: fmt::Display>(items: &[T]) -> String {
    format!("[{}]", items.iter().map(T::to_string).collect::<Vec<_>>().join(","))
}

/// A long list of scales is cut short, except in the alternate form `{:#}`.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const MOST_SCALES: usize = 16;
        write!(f, "{}", self.dtype)?;
        if let Some(Quantization { scales, zero_points, axis, block, bits }) =
            self.quantization.as_deref()
        {
            let grids =
                scales.iter().zip(zero_points).map(|(scale, zero)| format!("{scale:?}:{zero}"));
            let cut = scales.len() > MOST_SCALES && !f.alternate();
            let grids =
                grids.take(if cut { 1 } else { usize::MAX }).chain(cut.then(|| "...".into()));
            let named = [("axis", *axis), ("block", *block), ("bits", bits.map(usize::from))];
            let named =
                named.into_iter().filter_map(|(name, number)| Some(format!("{name} {}", number?)));
            write!(f, "<{}>", named.chain(grids).collect::<Vec<_>>().join(","))?;
        }
        f.write_str(&bracketed(&self.shape))
    }
}
