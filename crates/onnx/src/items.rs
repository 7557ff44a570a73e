//! What flows along an ONNX graph's edges.

use std::rc::Rc;

use litesmith_ir::{Builder, Result, Value, bail, error};
use smallvec::SmallVec;

use crate::elements::Element;
use crate::ops::Levels;

pub type Items = SmallVec<[Item; 2]>;

#[derive(Clone)]
pub enum Item {
    Tensor(Value),
    /// A tensor of an element type with fewer bits than the value has.
    Widened(Value, Element),
    /// The integers that these real numbers round to. They are only computed if something other
    /// than a dequantization needs them.
    Quantized(Value, Rc<Levels>),
    /// Of a length that is known at compile time.
    Sequence(Rc<[Value]>),
    /// An input that is left out, or an optional value that is empty.
    Absent,
    /// Of a node whose obstacle has been reported.
    Failed,
}

impl Item {
    pub fn typed(value: Value, element: Element) -> Self {
        if element.is_widened() { Self::Widened(value, element) } else { Self::Tensor(value) }
    }

    pub fn has_failed(&self) -> bool {
        matches!(self, Self::Failed)
    }

    pub fn tensor(&self, b: &mut Builder) -> Result<Value> {
        match self {
            Self::Tensor(value) | Self::Widened(value, _) => Ok(*value),
            Self::Quantized(reals, levels) => levels.integers(b, *reals),
            Self::Sequence(_) => Err(error!("expected a tensor, found a sequence")
                .help("join the sequence into one tensor in the model")),
            Self::Absent => bail!("an input is missing"),
            Self::Failed => bail!("an input could not be converted"),
        }
    }

    pub fn element(&self, b: &mut Builder) -> Result<Element> {
        match self {
            Self::Widened(_, element) => Ok(*element),
            Self::Quantized(_, levels) => Ok(levels.element),
            _ => self.tensor(b).map(|value| Element::of(b.dtype(value))),
        }
    }

    /// The same item of other values, as a region sees it.
    pub fn with_values(&self, mut replace: impl FnMut(Value) -> Value) -> Self {
        match self {
            Self::Tensor(value) => Self::Tensor(replace(*value)),
            Self::Widened(value, element) => Self::Widened(replace(*value), *element),
            Self::Quantized(reals, levels) => {
                let [reals, scale, zero] = [*reals, levels.scale, levels.zero].map(replace);
                Self::Quantized(reals, Rc::new(Levels { scale, zero, ..**levels }))
            }
            Self::Sequence(values) => Self::Sequence(values.iter().copied().map(replace).collect()),
            other => other.clone(),
        }
    }
}
