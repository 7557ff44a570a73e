//! Element types.

use std::fmt;

use half::f16;

/// A Rust type that tensors can be viewed as. Booleans are viewed as `u8`.
pub trait Element: bytemuck::Pod {
    const DTYPE: DType;
}

macro_rules! dtypes {
    ($($variant:ident $name:literal $type:ty),*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum DType {
            Bool,
            $($variant),*
        }

        impl DType {
            pub const ALL: &[Self] = &[Self::Bool, $(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self {
                    Self::Bool => "bool",
                    $(Self::$variant => $name),*
                }
            }

            /// Bytes per element.
            pub fn width(self) -> usize {
                match self {
                    Self::Bool => 1,
                    $(Self::$variant => size_of::<$type>()),*
                }
            }
        }

        $(impl Element for $type {
            const DTYPE: DType = DType::$variant;
        })*
    };
}

dtypes!(
    I8 "i8" i8, I16 "i16" i16, I32 "i32" i32, I64 "i64" i64,
    U8 "u8" u8, U16 "u16" u16, U32 "u32" u32, U64 "u64" u64,
    F16 "f16" f16, F32 "f32" f32, F64 "f64" f64,
    C64 "c64" [f32; 2], Str "str" crate::Text
);

impl DType {
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.name() == name)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::F32 | Self::F64)
    }

    pub fn is_integer(self) -> bool {
        self.is_numeric() && !self.is_float() && self != Self::Bool
    }

    pub fn is_unsigned(self) -> bool {
        matches!(self, Self::U8 | Self::U16 | Self::U32)
    }

    /// Whether arithmetic or logic applies. Complex numbers are computed with as two real tensors,
    /// and `u64` as its bits in an `i64`.
    pub fn is_numeric(self) -> bool {
        !matches!(self, Self::C64 | Self::U64 | Self::Str)
    }

    /// The least and greatest value of a type that is no float.
    pub fn integer_range(self) -> (i64, i64) {
        let unused_bits = 64 - 8 * self.width();
        match self {
            Self::Bool => (0, 1),
            _ if self.is_unsigned() => (0, (u64::MAX >> unused_bits) as i64),
            _ => (i64::MIN >> unused_bits, i64::MAX >> unused_bits),
        }
    }

    /// Whether tensors of this type can hold shapes and indices.
    pub fn is_index(self) -> bool {
        matches!(self, Self::I32 | Self::I64)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}
