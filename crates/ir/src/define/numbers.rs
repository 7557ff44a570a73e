//! Operands that are written as bare numbers, and have no element type until an op gives them one.

use std::fmt;

use crate::ops::{BinaryKind, CompareKind, Real, Setting};
use crate::{Builder, DType, Result, Tensor, Value, bail, ensure};

#[derive(Clone, Copy)]
pub(super) enum Number {
    Whole(i64),
    Real(f64),
    Flag(bool),
    /// An `i32` scalar that is not known until the model runs.
    Size(Value),
}

impl Number {
    pub fn parse(atom: &str) -> Option<Self> {
        let (whole, flag) = (atom.parse().map(Self::Whole), atom.parse().map(Self::Flag));
        whole.ok().or(flag.ok()).or_else(|| atom.parse().map(Self::Real).ok())
    }

    pub fn setting(self) -> Setting {
        match self {
            Self::Whole(number) => Setting::Integer(number),
            Self::Real(number) => Setting::Real(Real(number as f32)),
            Self::Flag(flag) => Setting::Flag(flag),
            Self::Size(_) => Setting::opaque(),
        }
    }

    fn own_dtype(self) -> DType {
        match self {
            Self::Whole(_) | Self::Size(_) => DType::I32,
            Self::Real(_) => DType::F32,
            Self::Flag(_) => DType::Bool,
        }
    }

    /// Refuses a number that `dtype` would change by more than rounding.
    fn scalar(self, b: &mut Builder, dtype: DType) -> Result<Value> {
        ensure!(dtype.is_numeric(), "{self} does not fit {dtype}");
        let (low, high) = dtype.integer_range();
        let tensor = match self {
            Self::Size(size) => return b.build(size.cast(dtype)),
            Self::Flag(flag) => Tensor::from_i64s(dtype, &[], &[flag.into()]),
            Self::Whole(number) if dtype.is_float() => {
                return Self::Real(number as f64).scalar(b, dtype);
            }
            Self::Whole(number) if (low..=high).contains(&number) => {
                Tensor::from_i64s(dtype, &[], &[number])
            }
            Self::Real(number) if dtype.is_float() => {
                let tensor = Tensor::from_f64s(dtype, &[], &[number]);
                ensure!(
                    tensor.to_f64s()[0].is_finite() == number.is_finite(),
                    "{self} does not fit {dtype}"
                );
                tensor
            }
            Self::Real(number) if number as i64 as f64 == number => {
                return Self::Whole(number as i64).scalar(b, dtype);
            }
            _ => bail!("{self} does not fit {dtype}"),
        };
        Ok(b.literal(tensor))
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.setting().fmt(f)
    }
}

pub(super) enum Operand {
    Tensor(Value),
    Number(Number),
    List(Vec<Operand>),
}

impl Operand {
    /// The type that it has if it meets nothing: floats if it has any.
    fn own_dtype(&self, b: &Builder) -> DType {
        match self {
            Self::Tensor(value) => b.dtype(*value),
            Self::Number(number) => number.own_dtype(),
            Self::List(items) => widest(b, items.iter()),
        }
    }

    fn tensor_of(&self, b: &mut Builder, dtype: DType) -> Result<Value> {
        match self {
            Self::Tensor(value) => Ok(*value),
            Self::Number(number) => number.scalar(b, dtype),
            Self::List(items) if items.is_empty() => Ok(b.zeros(dtype, &[0])),
            Self::List(items) => {
                let items = items.iter().map(|item| item.tensor_of(b, dtype));
                let items = items.collect::<Result<Vec<_>>>()?;
                b.stack(&items, 0)
            }
        }
    }

    pub fn tensor(&self, b: &mut Builder) -> Result<Value> {
        self.tensor_of(b, self.own_dtype(b))
    }
}

fn widest<'a>(b: &Builder, operands: impl Iterator<Item = &'a Operand>) -> DType {
    operands.map(|operand| operand.own_dtype(b)).max().unwrap_or(DType::I32)
}

/// Whether the op's operand at `place` is among those that must have one element type.
fn is_alike(op: &str, place: usize) -> bool {
    match op {
        "concat" | "range" | "matmul" | "fully_connected" | "conv" | "depthwise" => true,
        "select" => place > 0,
        "pad" => place != 1,
        "overwrite" => place < 2,
        "one_hot" => place > 1,
        _ => BinaryKind::from_name(op).is_some() || CompareKind::from_name(op).is_some(),
    }
}

/// The operands of `op`, each number in the element type of the tensors that it meets.
pub(super) fn typed(b: &mut Builder, op: &str, operands: &[Operand]) -> Result<Vec<Value>> {
    let alike = operands.iter().enumerate().filter(|(place, _)| is_alike(op, *place));
    let alike = alike.map(|(_, operand)| operand);
    let met = alike.clone().find(|operand| matches!(operand, Operand::Tensor(_)));
    let dtype = met.map_or_else(|| widest(b, alike), |tensor| tensor.own_dtype(b));
    let tensor = |(place, operand): (usize, &Operand)| match is_alike(op, place) {
        true => operand.tensor_of(b, dtype),
        false => operand.tensor(b),
    };
    operands.iter().enumerate().map(tensor).collect()
}
