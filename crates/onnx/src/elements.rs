//! ONNX's element types, and those that stand for them in the IR.

use litesmith_ir::{DType, Result, error};

/// By its number in the file.
#[derive(Clone, Copy, PartialEq)]
pub struct Element(pub i32);

/// Each type's number, name, storage and bits.
const ELEMENTS: &[(i32, &str, Option<DType>, usize)] = &[
    (1, "float32", Some(DType::F32), 32),
    (2, "uint8", Some(DType::U8), 8),
    (3, "int8", Some(DType::I8), 8),
    (4, "uint16", Some(DType::U16), 16),
    (5, "int16", Some(DType::I16), 16),
    (6, "int32", Some(DType::I32), 32),
    (7, "int64", Some(DType::I64), 64),
    (8, "string", Some(DType::Str), 32),
    (9, "bool", Some(DType::Bool), 8),
    (10, "float16", Some(DType::F16), 16),
    (11, "float64", Some(DType::F64), 64),
    (12, "uint32", Some(DType::U32), 32),
    (13, "uint64", None, 64),
    (14, "complex64", None, 64),
    (15, "complex128", None, 128),
    (16, "bfloat16", Some(DType::F32), 16),
    (17, "float8", None, 8),
    (18, "float8", None, 8),
    (19, "float8", None, 8),
    (20, "float8", None, 8),
    (21, "uint4", Some(DType::U8), 4),
    (22, "int4", Some(DType::I8), 4),
    (23, "float4", None, 4),
    (24, "float8", None, 8),
    (25, "uint2", Some(DType::U8), 2),
    (26, "int2", Some(DType::I8), 2),
    (27, "float6", None, 6),
    (28, "float6", None, 6),
];

impl Element {
    pub const FLOAT: Self = Self(1);
    pub const UINT8: Self = Self(2);
    pub const HALF: Self = Self(10);
    pub const BFLOAT: Self = Self(16);
    pub const UINT4: Self = Self(21);
    pub const UINT2: Self = Self(25);

    pub fn of(dtype: DType) -> Self {
        Self(ELEMENTS.iter().find(|row| row.2 == Some(dtype)).map_or(0, |row| row.0))
    }

    fn row(self) -> (i32, &'static str, Option<DType>, usize) {
        ELEMENTS.iter().copied().find(|row| row.0 == self.0).unwrap_or((0, "unknown", None, 8))
    }

    pub fn name(self) -> &'static str {
        self.row().1
    }

    pub fn bits(self) -> usize {
        self.row().3
    }

    /// The narrowest type that holds the values.
    pub fn stored(self) -> Result<DType> {
        self.row().2.ok_or_else(|| {
            error!("LiteRT does not compute with {} elements", self.name())
                .help("export the model with float32, int8, int32 or int64 tensors")
        })
    }

    /// Sixteen-bit floats are computed in `f32`.
    pub fn computed(self) -> Result<DType> {
        if self == Self::HALF { Ok(DType::F32) } else { self.stored() }
    }

    /// Whether the type that it is computed in has more bits.
    pub fn is_widened(self) -> bool {
        self.computed().is_ok_and(|dtype| 8 * dtype.width() > self.bits())
    }

    /// The type of a model's input or output, which must stay as it is.
    pub fn at_edge(self) -> Result<DType> {
        let stored = self.stored()?;
        if 8 * stored.width() != self.bits() {
            return Err(error!("LiteRT's inputs and outputs cannot be {}", self.name())
                .help("cast to a wider type in the model"));
        }
        Ok(stored)
    }

    /// The least and greatest value of an integer type.
    pub fn range(self) -> Result<(i64, i64)> {
        let dtype = self.stored()?;
        litesmith_ir::ensure!(dtype.is_integer(), "expected integers, found {}", self.name());
        let ((low, high), spare) = (dtype.integer_range(), 8 * dtype.width() - self.bits());
        Ok((low >> spare, high >> spare))
    }
}
