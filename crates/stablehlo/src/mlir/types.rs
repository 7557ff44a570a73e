//! MLIR's types, and which of ours hold their values.

use std::fmt;
use std::sync::Arc;

use litesmith_ir::{DType, Dim, Dims, Quantization, Result, bail, error};

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Type {
    /// Without sizes, it is unranked. An open size is `Unknown`, or else [`bounded`].
    Tensor(Element, Option<Dims>),
    Scalar(Element),
    Tuple(Vec<Type>),
    Token,
    Other,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Element {
    Plain(DType),
    /// Integers of under eight bits, each in a byte of this type.
    Narrow(DType, u8),
    BFloat16,
    /// `range` is what the integers are kept to.
    Quantized {
        storage: DType,
        grid: Arc<Quantization>,
        range: [i64; 2],
    },
    Other(Arc<str>),
}

pub fn bounded(bound: Option<i64>) -> Dim {
    bound.map_or(Dim::Unknown, |_| Dim::symbol("bounded", bound))
}

/// Each element type's name in text, and its number in bytecode.
pub(super) const ELEMENTS: &[(&str, u64, Element)] = &[
    ("i1", 0, Element::Plain(DType::Bool)),
    ("bf16", 2, Element::BFloat16),
    ("f16", 3, Element::Plain(DType::F16)),
    ("f32", 4, Element::Plain(DType::F32)),
    ("f64", 5, Element::Plain(DType::F64)),
    ("i4", 10, Element::Narrow(DType::I8, 4)),
    ("i8", 11, Element::Plain(DType::I8)),
    ("i16", 12, Element::Plain(DType::I16)),
    ("i32", 13, Element::Plain(DType::I32)),
    ("i64", 14, Element::Plain(DType::I64)),
    ("index", 9, Element::Plain(DType::I64)),
    ("ui4", 15, Element::Narrow(DType::U8, 4)),
    ("ui8", 16, Element::Plain(DType::U8)),
    ("ui16", 17, Element::Plain(DType::U16)),
    ("ui32", 18, Element::Plain(DType::U32)),
    ("ui64", 19, Element::Plain(DType::U64)),
    ("i2", 31, Element::Narrow(DType::I8, 2)),
    ("ui2", 32, Element::Narrow(DType::U8, 2)),
];

impl Element {
    pub(super) fn named(name: &str) -> Self {
        // Signed integers may say so, and quantized types leave out the `i` of unsigned ones.
        let is_named = |known: &str| {
            known == name
                || name.strip_prefix('s') == Some(known)
                || known.replace("ui", "u") == name
        };
        let exact = ELEMENTS.iter().find(|row| row.0 == name);
        let found = exact.or_else(|| ELEMENTS.iter().find(|row| is_named(row.0)));
        found.map_or_else(|| Self::Other(name.into()), |row| row.2.clone())
    }

    pub(super) fn complex(part: &Self) -> Self {
        match part {
            Self::Plain(DType::F32) => Self::Plain(DType::C64),
            other => Self::Other(format!("complex<{other}>").into()),
        }
    }

    /// `range` defaults to all that `storage` can hold.
    pub fn quantized(storage: &Self, mut grid: Quantization, range: Option<[i64; 2]>) -> Self {
        let (storage, bits) = match *storage {
            Self::Plain(dtype) if Quantization::can_store(dtype) => (dtype, None),
            Self::Narrow(dtype, bits) => (dtype, Some(bits)),
            _ => return Self::Other(format!("quantized {storage}").into()),
        };
        grid.bits = bits;
        let range = range.unwrap_or(grid.stored_range(storage).into());
        Self::Quantized { storage, grid: grid.into(), range }
    }

    /// The integers behind a quantized type, and any other type itself.
    pub fn storage(&self) -> Self {
        match *self {
            Self::Quantized { storage, ref grid, .. } => {
                grid.bits.map_or(Self::Plain(storage), |bits| Self::Narrow(storage, bits))
            }
            _ => self.clone(),
        }
    }

    /// The type of a tensor's bytes.
    pub fn stored(&self) -> Result<DType> {
        Ok(match *self {
            Self::Plain(dtype)
            | Self::Narrow(dtype, _)
            | Self::Quantized { storage: dtype, .. } => dtype,
            Self::BFloat16 => DType::U16,
            Self::Other(ref name) => {
                return Err(
                    error!("{name} tensors are not supported").help("export the model in float32")
                );
            }
        })
    }

    /// The type that values are computed in. Devices have no kernels for short floats or for `ui64`,
    /// whose bits an `i64` holds. A quantized tensor is the real numbers that it stands for.
    pub fn computed(&self) -> Result<DType> {
        match self {
            Self::Plain(DType::F16) | Self::BFloat16 | Self::Quantized { .. } => Ok(DType::F32),
            Self::Plain(DType::U64) => Ok(DType::I64),
            _ => self.stored(),
        }
    }
}

impl Type {
    pub fn tensor(&self) -> Result<(&Element, Option<&[Dim]>)> {
        let Self::Tensor(element, shape) = self else { bail!("expected a tensor, found {self}") };
        Ok((element, shape.as_deref()))
    }

    pub fn ranked(element: Element, shape: impl IntoIterator<Item = Dim>) -> Self {
        Self::Tensor(element, Some(shape.into_iter().collect()))
    }

    /// The bound of each size, if any has one.
    pub(super) fn bounds(shape: &[Dim]) -> Option<Vec<Option<i64>>> {
        let bounds = Vec::from_iter(
            shape.iter().map(|size| size.bound().filter(|_| size.fixed().is_none())),
        );
        bounds.iter().any(Option::is_some).then_some(bounds)
    }

    pub(super) fn with_bounds(element: Element, mut shape: Dims, bounds: &[i64]) -> Self {
        for (size, &bound) in
            shape.iter_mut().zip(bounds).filter(|(size, _)| size.fixed().is_none())
        {
            *size = bounded(Some(bound).filter(|&bound| bound >= 0));
        }
        Self::Tensor(element, Some(shape))
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Other(name) => f.write_str(name),
            Self::Plain(DType::C64) => f.write_str("complex<f32>"),
            Self::Quantized { grid, range: [low, high], .. } => {
                let storage = self.storage().to_string().replace("ui", "u");
                let pair = |(&scale, zero): (&f32, _)| format!("{:.17e}:{zero}", f64::from(scale));
                let pairs =
                    Vec::from_iter(grid.scales.iter().zip(&grid.zero_points).map(pair)).join(",");
                match grid.axis {
                    Some(axis) => {
                        write!(f, "!quant.uniform<{storage}<{low}:{high}>:f32:{axis}, {{{pairs}}}>")
                    }
                    None => write!(f, "!quant.uniform<{storage}<{low}:{high}>:f32, {pairs}>"),
                }
            }
            _ => {
                f.write_str(ELEMENTS.iter().find(|row| row.2 == *self).map_or("none", |row| row.0))
            }
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let size = |size: Option<i64>| size.map_or("?".into(), |size| size.to_string());
        match self {
            Self::Tensor(element, None) => write!(f, "tensor<*x{element}>"),
            Self::Tensor(element, Some(shape)) => {
                f.write_str("tensor<")?;
                shape.iter().try_for_each(|each| write!(f, "{}x", size(each.fixed())))?;
                write!(f, "{element}")?;
                if let Some(bounds) = Self::bounds(shape) {
                    let bounds = Vec::from_iter(bounds.into_iter().map(size));
                    write!(f, ", #stablehlo.bounds<{}>", bounds.join(", "))?;
                }
                f.write_str(">")
            }
            Self::Scalar(element) => element.fmt(f),
            Self::Tuple(_) => f.write_str("a tuple"),
            Self::Token => f.write_str("a token"),
            Self::Other => f.write_str("a type of another dialect"),
        }
    }
}
