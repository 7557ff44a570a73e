//! What flows along TensorFlow's edges, in terms of our tensors.

use litesmith_ir::compose::Complex;
use litesmith_ir::ops::BroadcastTo;
use litesmith_ir::{Builder, DType, Result, Type, Value, Values, bail, ensure};
use smallvec::SmallVec;

use crate::resources::ResourceId;

#[derive(Clone)]
pub enum Item {
    Tensor(Value),
    Complex(Complex),
    List(List),
    /// A variable or a table. Which one is always known at compile time.
    Resource(ResourceId),
    /// A result that nothing reads, or a `TensorArray`'s handle: its contents travel with its flow.
    Nothing,
    /// The output of a node that has been reported.
    Failed,
}

pub type Items = SmallVec<[Item; 1]>;

/// A tensor list is one tensor, with a row for each element.
#[derive(Clone)]
pub struct List {
    pub rows: Rows,
    /// Writing past the end makes it longer.
    pub grows: bool,
}

#[derive(Clone)]
pub enum Rows {
    /// Nothing has been written, so the shape of an element is not known yet: just how many.
    Pending(Value),
    /// Unless `uniform`, elements may differ in shape, and have been stretched to the latest one's.
    Stored { tensor: Value, uniform: bool },
}

impl Rows {
    /// Zeros for `count` elements. A size that cannot be had here starts as 1, for a write to stretch.
    pub fn zeros(b: &mut Builder, count: Value, element: &Type) -> Result<Self> {
        let (mut sizes, mut uniform) = (vec![count], true);
        for size in &element.shape {
            let known = b.size_like(size)?;
            uniform &= known.is_some();
            sizes.push(known.unwrap_or_else(|| b.scalar(DType::I32, 1.0)));
        }
        let (input, shape) = (b.zeros(element.dtype, &[]), b.join_sizes(&sizes)?);
        Ok(Self::Stored { tensor: b.op(BroadcastTo { input, shape })?, uniform })
    }
}

/// How items cross into and out of a region, which takes only tensors.
#[derive(Clone, Default)]
pub struct Crossing {
    slots: Vec<Slot>,
    /// A list turned out to be further along than its slot, so the region must be built again.
    pub outdated: bool,
    /// An item could not be converted, and that has been reported.
    pub failed: bool,
}

#[derive(Clone)]
struct Slot {
    /// Only its kind matters, not its values.
    like: Item,
    /// The type of a stored list's elements.
    element: Option<Type>,
}

impl Slot {
    fn of(b: &Builder, item: &Item) -> Self {
        let element = match item {
            Item::List(List { rows: Rows::Stored { tensor, .. }, .. }) => {
                Some(b.type_of(*tensor).with_shape(b.shape(*tensor)[1..].to_vec()))
            }
            _ => None,
        };
        Self { like: item.clone(), element }
    }
}

impl Crossing {
    /// The tensors that stand for `items`. The first items to cross decide what kinds do.
    pub fn pack(&mut self, b: &mut Builder, items: &[Item]) -> Result<Values> {
        if self.slots.is_empty() {
            self.slots = items.iter().map(|item| Slot::of(b, item)).collect();
        }
        ensure!(items.len() == self.slots.len(), "its functions give different numbers of results");
        let mut values = Values::new();
        for (item, slot) in items.iter().zip(&mut self.slots) {
            match (item, &mut slot.like) {
                (Item::Failed, _) | (_, Item::Failed) => self.failed = true,
                (Item::Tensor(value), Item::Tensor(_)) => values.push(*value),
                (Item::Complex(z), Item::Complex(_)) => values.extend([z.real, z.imaginary]),
                (Item::Nothing, Item::Nothing) => (),
                (Item::Resource(a), Item::Resource(b)) if a == b => (),
                (Item::List(list), Item::List(like)) => {
                    let rows = match (&list.rows, &slot.element) {
                        (Rows::Pending(count), Some(element)) => Rows::zeros(b, *count, element)?,
                        (rows, _) => rows.clone(),
                    };
                    let further = match (&rows, &like.rows) {
                        (Rows::Stored { uniform, .. }, Rows::Stored { uniform: assumed, .. }) => {
                            *assumed && !uniform
                        }
                        (rows, _) => matches!(rows, Rows::Stored { .. }),
                    };
                    let (Rows::Pending(value) | Rows::Stored { tensor: value, .. }) = rows;
                    values.push(value);
                    if further {
                        (*slot, self.outdated) =
                            (Slot::of(b, &Item::List(List { rows, grows: list.grows })), true);
                    }
                }
                _ => bail!("which variable or list it gives depends on the path taken"),
            }
        }
        ensure!(!self.outdated && !self.failed, "the region is to be built again");
        Ok(values)
    }

    /// Undoes `pack`, and leaves the rest of `values`.
    pub fn unpack(&self, values: &mut impl Iterator<Item = Value>) -> Items {
        let mut next = || values.next().expect("as many values as were packed");
        let item = |slot: &Slot| match &slot.like {
            Item::Tensor(_) => Item::Tensor(next()),
            Item::Complex(_) => Item::Complex(Complex { real: next(), imaginary: next() }),
            Item::List(List { rows: Rows::Pending(_), grows }) => {
                Item::List(List { rows: Rows::Pending(next()), grows: *grows })
            }
            Item::List(List { rows: Rows::Stored { uniform, .. }, grows }) => Item::List(List {
                rows: Rows::Stored { tensor: next(), uniform: *uniform },
                grows: *grows,
            }),
            other => other.clone(),
        };
        self.slots.iter().map(item).collect()
    }
}
