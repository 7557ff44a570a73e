//! Dense tensors in aligned memory: what the executor computes with.

use std::fmt;
use std::sync::Arc;

use half::f16;
use litesmith_kernels::{Buffer, Pool};

use crate::{DType, Element, Extents};

/// Cloning and reshaping share the data.
#[derive(Clone)]
pub struct Tensor {
    dtype: DType,
    shape: Extents,
    data: Arc<Buffer>,
}

/// Evaluates `$body` with `$values` bound to an iterator over a tensor's values, each a primitive.
macro_rules! with_values {
    ($tensor:expr, |$values:ident| $body:expr) => {
        with_values!(@each $tensor, $values, $body;
            Bool u8, I8 i8, I16 i16, I32 i32, I64 i64, U8 u8, U16 u16, U32 u32, U64 u64, F32 f32, F64 f64)
    };
    (@each $tensor:expr, $values:ident, $body:expr; $($dtype:ident $type:ty),*) => {
        match $tensor.dtype {
            $(DType::$dtype => {
                let $values = $tensor.values::<$type>().iter().copied();
                $body
            })*
            // Strings are equal if their numbers are, and a complex number casts to its real part.
            DType::Str => {
                let $values = $tensor.data.as_slice::<u32>().iter().copied();
                $body
            }
            DType::C64 => {
                let $values = $tensor.values::<[f32; 2]>().iter().map(|z| z[0]);
                $body
            }
            DType::F16 => {
                let $values = $tensor.values::<f16>().iter().map(|x| x.to_f32());
                $body
            }
        }
    };
}

/// Collects `$values` into a tensor of `$dtype`, converting as `as` does.
macro_rules! converted {
    ($dtype:expr, $shape:expr, $values:expr) => {
        converted!(@each $dtype, $shape, $values;
            I8 i8, I16 i16, I32 i32, I64 i64, U8 u8, U16 u16, U32 u32, U64 u64, F32 f32, F64 f64)
    };
    (@each $wanted:expr, $shape:expr, $values:expr; $($dtype:ident $type:ty),*) => {
        match $wanted {
            $(DType::$dtype => Tensor::collect($wanted, $shape, $values.map(|x| x as $type)),)*
            DType::F16 => Tensor::collect($wanted, $shape, $values.map(|x| f16::from_f64(x as f64))),
            DType::C64 => Tensor::collect($wanted, $shape, $values.map(|x| [x as f32, 0.0])),
            // Filling a string tensor with "zeros" gives empty strings.
            DType::Str => Tensor::zeros($wanted, $shape),
            DType::Bool => Tensor::collect($wanted, $shape, $values.map(|x| u8::from(x as f64 != 0.0))),
        }
    };
}

#[allow(clippy::unnecessary_cast, reason = "the casts are made for every element type")]
impl Tensor {
    /// A tensor with arbitrary contents, to be filled in.
    pub fn allocate(pool: &mut Pool, dtype: DType, shape: &[usize]) -> Self {
        let data = pool.take(shape.iter().product::<usize>() * dtype.width());
        Self { dtype, shape: shape.into(), data: Arc::new(data) }
    }

    pub fn zeros(dtype: DType, shape: &[usize]) -> Self {
        Self::allocate(&mut Pool::default(), dtype, shape)
    }

    pub fn new<T: Element>(shape: &[usize], values: &[T]) -> Self {
        let mut tensor = Self::zeros(T::DTYPE, shape);
        tensor.values_mut().copy_from_slice(values);
        tensor
    }

    /// Integers wrap to fit `dtype`.
    pub fn from_i64s(dtype: DType, shape: &[usize], values: &[i64]) -> Self {
        converted!(dtype, shape, values.iter().copied())
    }

    /// Fractions are dropped for an integer `dtype`.
    pub fn from_f64s(dtype: DType, shape: &[usize], values: &[f64]) -> Self {
        converted!(dtype, shape, values.iter().copied())
    }

    fn collect<T: Element>(
        dtype: DType,
        shape: &[usize],
        values: impl ExactSizeIterator<Item = T>,
    ) -> Self {
        let mut tensor = Self::zeros(dtype, shape);
        assert_eq!(tensor.len(), values.len());
        tensor.values_mut().iter_mut().zip(values).for_each(|(slot, value)| *slot = value);
        tensor
    }

    pub fn dtype(&self) -> DType {
        self.dtype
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

    pub fn bytes(&self) -> &[u8] {
        self.data.as_slice()
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        Arc::make_mut(&mut self.data).as_mut_slice()
    }

    pub fn values<T: Element>(&self) -> &[T] {
        self.assert_holds::<T>();
        self.data.as_slice()
    }

    pub fn values_mut<T: Element>(&mut self) -> &mut [T] {
        self.assert_holds::<T>();
        Arc::make_mut(&mut self.data).as_mut_slice()
    }

    fn assert_holds<T: Element>(&self) {
        assert_eq!(T::DTYPE, if self.dtype == DType::Bool { DType::U8 } else { self.dtype });
    }

    /// Every integer type fits exactly, so one code path serves all the rarely used ones.
    pub fn to_i64s(&self) -> Vec<i64> {
        with_values!(self, |values| values.map(|x| x as i64).collect())
    }

    pub fn to_f64s(&self) -> Vec<f64> {
        with_values!(self, |values| values.map(|x| x as f64).collect())
    }

    pub fn cast(&self, dtype: DType) -> Self {
        match dtype {
            _ if dtype == self.dtype => self.clone(),
            DType::F32 => {
                with_values!(self, |values| Self::collect(
                    dtype,
                    &self.shape,
                    values.map(|x| x as f32)
                ))
            }
            _ if self.dtype.is_float() => Self::from_f64s(dtype, &self.shape, &self.to_f64s()),
            _ => Self::from_i64s(dtype, &self.shape, &self.to_i64s()),
        }
    }

    pub fn reshaped(&self, shape: &[usize]) -> Self {
        assert_eq!(self.len(), shape.iter().product());
        Self { shape: shape.into(), ..self.clone() }
    }

    /// The same bytes as other elements.
    pub fn reinterpreted(&self, dtype: DType, shape: &[usize]) -> Self {
        assert_eq!(self.bytes().len(), shape.iter().product::<usize>() * dtype.width());
        Self { dtype, shape: shape.into(), data: self.data.clone() }
    }

    /// Returns the memory to `pool`, unless another tensor shares it.
    pub fn recycle(self, pool: &mut Pool) {
        if let Some(buffer) = Arc::into_inner(self.data) {
            pool.give(buffer);
        }
    }
}

impl AsRef<[u8]> for Tensor {
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}

/// Bit for bit, so a NaN equals itself.
impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        (self.dtype, &self.shape, self.bytes()) == (other.dtype, &other.shape, other.bytes())
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{:?} {:?}", self.dtype, self.shape, self.to_f64s())
    }
}
