//! What a StableHLO value is, in terms of our tensors.

use litesmith_ir::compose::Complex;
use litesmith_ir::ops::BroadcastTo;
use litesmith_ir::{Builder, DType, Result, Value, Values, bail, error};
use smallvec::SmallVec;

#[derive(Clone)]
pub enum Item {
    Tensor(Value),
    Spread(Spread),
    Complex(Complex),
    Tuple(Vec<Item>),
    Token,
    /// The result of an op that has been reported.
    Failed,
}

pub type Items = SmallVec<[Item; 1]>;

/// A broadcast that has not been made. StableHLO spells out every one, and our ops need few.
#[derive(Clone, Copy)]
pub struct Spread {
    pub small: Value,
    pub shape: Value,
    /// The axis along which the elements are their own indices.
    pub counts: Option<usize>,
}

impl Item {
    pub fn spread(small: Value, shape: Value) -> Self {
        Self::Spread(Spread { small, shape, counts: None })
    }

    pub fn new(b: &mut Builder, value: Value) -> Result<Self> {
        if b.dtype(value) == DType::C64 {
            b.split_complex(value).map(Self::Complex)
        } else {
            Ok(Self::Tensor(value))
        }
    }

    pub fn tensor(&self, b: &mut Builder) -> Result<Value> {
        match *self {
            Self::Tensor(value) => Ok(value),
            Self::Spread(Spread { small, shape, .. }) => {
                let whole = b.op(BroadcastTo { input: small, shape })?;
                Ok(if b.type_of(whole).same_shape(b.type_of(small)) { small } else { whole })
            }
            Self::Complex(_) => Err(error!("it is not supported on complex numbers")),
            Self::Tuple(_) | Self::Token => {
                Err(error!("it needs a tensor, and gets a tuple or a token"))
            }
            Self::Failed => Err(error!("an operand could not be converted")),
        }
    }

    /// The tensors in `items`. With `as_they_are`, a broadcast is not made for it.
    pub fn flatten(b: &mut Builder, items: &[Self], as_they_are: bool) -> Result<Values> {
        let mut values = Values::new();
        for item in items {
            match item {
                Self::Spread(spread) if as_they_are => values.extend([spread.small, spread.shape]),
                Self::Complex(z) => values.extend([z.real, z.imaginary]),
                Self::Tuple(items) => values.extend(Self::flatten(b, items, as_they_are)?),
                Self::Token => (),
                other => values.push(other.tensor(b)?),
            }
        }
        Ok(values)
    }

    /// Undoes [`Item::flatten`] of items `like` these.
    pub fn restore(
        like: &[Self],
        values: &mut dyn Iterator<Item = Value>,
        as_they_are: bool,
    ) -> Result<Items> {
        let restore = |item: &Self| {
            let mut next =
                || values.next().ok_or_else(|| error!("its regions do not agree on their values"));
            Ok(match item {
                Self::Spread(spread) if as_they_are => {
                    Self::Spread(Spread { small: next()?, shape: next()?, ..*spread })
                }
                Self::Tensor(_) | Self::Spread(_) => Self::Tensor(next()?),
                Self::Complex(_) => Self::Complex(Complex { real: next()?, imaginary: next()? }),
                Self::Tuple(items) => {
                    Self::Tuple(Self::restore(items, values, as_they_are)?.into_vec())
                }
                Self::Token => Self::Token,
                Self::Failed => bail!("an operand could not be converted"),
            })
        };
        like.iter().map(restore).collect()
    }
}
