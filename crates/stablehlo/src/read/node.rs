//! One op, as its translation sees it: operands, attributes, types, regions and a builder.

use std::ops::{Deref, DerefMut};

use litesmith_ir::compose::Complex;
use litesmith_ir::{Builder, DType, Dim, Formula, Result, Value, Values, ensure, error};
use smallvec::smallvec;

use super::importer::{Bindings, Importer, captures, items};
use super::items::{Item, Items};
use crate::general::{self, Body};
use crate::mlir::{Attribute, Block, Element, Id, Operation, Type};

/// A composite keeps its attributes in a dictionary, and a custom call may.
pub const HOLDERS: [&str; 4] =
    ["composite_attributes", "mhlo.attributes", "mhlo.backend_config", "backend_config"];

pub struct Node<'n, 'a> {
    pub importer: &'n mut Importer<'a>,
    pub op: &'a Operation,
    pub inputs: Vec<Item>,
    pub bound: &'n Bindings,
}

impl Deref for Node<'_, '_> {
    type Target = Builder;
    fn deref(&self) -> &Builder {
        self.importer.builder
    }
}

impl DerefMut for Node<'_, '_> {
    fn deref_mut(&mut self) -> &mut Builder {
        self.importer.builder
    }
}

pub fn one(value: Value) -> Result<Items> {
    Ok(smallvec![Item::Tensor(value)])
}

pub fn many(values: impl IntoIterator<Item = Value>) -> Result<Items> {
    Ok(values.into_iter().map(Item::Tensor).collect())
}

/// What an op's regions take from outside, as values that can be handed to ours.
pub struct Captured {
    ids: Vec<Id>,
    like: Items,
    pub values: Values,
}

impl Captured {
    /// `values` stand for [`Captured::values`] inside a region.
    pub fn bind(&self, values: &[Value]) -> Result<Bindings> {
        Ok(self
            .ids
            .iter()
            .copied()
            .zip(Item::restore(&self.like, &mut values.iter().copied(), true)?)
            .collect())
    }
}

impl<'a> Node<'_, 'a> {
    pub fn item(&self, index: usize) -> Result<Item> {
        self.inputs.get(index).cloned().ok_or_else(|| error!("it has too few operands"))
    }

    pub fn operand(&mut self, index: usize) -> Result<Value> {
        self.item(index)?.tensor(self)
    }

    /// The first `N` operands.
    pub fn operands<const N: usize>(&mut self) -> Result<[Value; N]> {
        let values = (0..N).map(|index| self.operand(index)).collect::<Result<Values>>()?;
        Ok(std::array::from_fn(|index| values[index]))
    }

    pub fn operands_from(&mut self, first: usize) -> Result<Vec<Value>> {
        (first..self.inputs.len()).map(|index| self.operand(index)).collect()
    }

    /// An operand as complex numbers, which it may be already.
    pub fn complex(&mut self, index: usize) -> Result<Complex> {
        if let Item::Complex(z) = self.item(index)? {
            return Ok(z);
        }
        let real = self.operand(index).and_then(|real| self.build(real.cast(DType::F32)))?;
        Ok(Complex { real, imaginary: self.filled_like(real, 0.0)? })
    }

    /// An operand of sizes, as `i32`.
    pub fn sizes_at(&mut self, index: usize) -> Result<Value> {
        let sizes = self.operand(index)?;
        ensure!(self.dtype(sizes).is_integer(), "sizes cannot be {}", self.type_of(sizes));
        self.build(sizes.cast(DType::I32))
    }

    /// Each size in a vector operand, as an `i32` scalar.
    pub fn each_size_at(&mut self, index: usize) -> Result<Vec<Value>> {
        let sizes = self.sizes_at(index)?;
        let count = self.fixed_size(sizes, 0)?;
        ensure!(count <= 64, "there are {count} sizes");
        (0..count as i64).map(|axis| self.index_axis(sizes, 0, axis)).collect()
    }

    /// An operand of indices, as `i32`.
    pub fn positions_at(&mut self, index: usize) -> Result<Value> {
        let mut indices = self.operand(index)?;
        if self.is_u64(index) {
            indices = self.build(indices.below(0.0).select(f64::MAX, indices))?;
        }
        general::position(self, indices)
    }

    pub fn constant_at(&mut self, index: usize, what: &str) -> Result<Vec<i64>> {
        let value = self.operand(index)?;
        self.integers(value).ok_or_else(|| {
            error!("{what} must be constant").help("fix open sizes with `--input-shape`")
        })
    }

    fn stated(&self, id: Option<&Id>) -> Result<(&'a Element, Option<&'a [Dim]>)> {
        self.importer.program.types[*id.ok_or_else(|| error!("it lacks an operand or a result"))?]
            .tensor()
    }

    pub fn element_at(&self, index: usize) -> Result<&'a Element> {
        Ok(self.stated(self.op.operands.get(index))?.0)
    }

    /// Whether an operand's `i64` holds the bits of an unsigned number.
    pub fn is_u64(&self, index: usize) -> bool {
        self.element_at(index) == Ok(&Element::Plain(DType::U64))
    }

    pub fn result_element(&self) -> Result<&'a Element> {
        Ok(self.stated(self.op.results.first())?.0)
    }

    /// What the first result is computed in: for complex numbers, each part.
    pub fn result_dtype(&self) -> Result<DType> {
        self.result_element()?
            .computed()
            .map(|dtype| if dtype == DType::C64 { DType::F32 } else { dtype })
    }

    pub fn result_shape(&self) -> Result<&'a [Dim]> {
        let shape = self
            .stated(self.op.results.first())?
            .1
            .ok_or_else(|| error!("its result has no rank"))?;
        litesmith_ir::Type::new(DType::Bool, shape.iter().cloned()).check().map(|()| shape)
    }

    pub fn give_formula(&mut self, formula: impl Into<Formula>) -> Result<Items> {
        one(self.build(formula)?)
    }

    pub fn attribute(&self, name: &str) -> Option<&'a Attribute> {
        let inner = |outer| match self.op.attributes.get(outer)? {
            Attribute::Dictionary(entries) => entries.get(name),
            _ => None,
        };
        HOLDERS.into_iter().find_map(inner).or_else(|| self.op.attributes.get(name))
    }

    fn typed<T>(
        &self,
        name: &str,
        default: Option<T>,
        read: impl FnOnce(&'a Attribute) -> Option<T>,
    ) -> Result<T> {
        match self.attribute(name) {
            Some(attribute) => {
                read(attribute).ok_or_else(|| error!("its attribute `{name}` has a wrong value"))
            }
            None => default.ok_or_else(|| error!("its attribute `{name}` is missing")),
        }
    }

    pub fn int_or(&self, name: &str, default: i64) -> Result<i64> {
        self.typed(name, Some(default), Attribute::integer)
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.int_or(name, 0)? != 0)
    }

    pub fn count_or(&self, name: &str, default: Option<usize>) -> Result<usize> {
        self.typed(name, default, |attribute| count(attribute.integer()?))
    }

    pub fn count(&self, name: &str) -> Result<usize> {
        self.count_or(name, None)
    }

    pub fn real(&self, name: &str) -> Result<f64> {
        self.typed(name, None, |attribute| {
            if let Attribute::Real(number) = attribute { Some(*number) } else { None }
        })
    }

    pub fn text(&self, name: &str) -> Result<&'a str> {
        self.typed(name, None, Attribute::text)
    }

    /// Empty if absent.
    pub fn ints(&self, name: &str) -> Result<Vec<i64>> {
        self.typed(name, Some(Vec::new()), Attribute::integers)
    }

    /// Empty if absent.
    pub fn counts(&self, name: &str) -> Result<Vec<usize>> {
        self.typed(name, Some(Vec::new()), |attribute| {
            attribute.integers()?.into_iter().map(count).collect()
        })
    }

    /// An attribute that names one axis of `value`.
    pub fn axis(&self, name: &str, value: Value) -> Result<usize> {
        self.type_of(value).axis(self.typed(name, None, Attribute::integer)?)
    }

    pub fn region(&self, index: usize) -> Result<&'a Block> {
        self.op.regions.get(index).ok_or_else(|| error!("it lacks a region"))
    }

    pub fn captured(&mut self) -> Result<Captured> {
        let ids = captures(self.op);
        let like = items(self.bound, &ids)?;
        Ok(Captured { values: Item::flatten(self, &like, true)?, ids, like })
    }

    /// A function on scalars: one of the op's regions, or of the functions that a custom call names.
    pub fn body(&mut self, index: usize) -> Result<Body> {
        let called = self
            .attribute("called_computations")
            .and_then(|names| names.items().get(index)?.text());
        let block = called
            .map_or_else(|| self.region(index), |name| Ok(&self.importer.function(name)?.body))?;
        let (captured, program) = (self.captured()?, self.importer.program);
        let dtypes =
            block.arguments.iter().map(|&id| Type::tensor(&program.types[id])?.0.computed());
        let dtypes = dtypes.collect::<Result<Vec<_>>>()?;
        let parts = Vec::from_iter(dtypes.iter().flat_map(|&dtype| {
            if dtype == DType::C64 { vec![DType::F32; 2] } else { vec![dtype] }
        }));
        Body::new(self.importer, &parts, &captured.values, |importer, scalars, seen| {
            let mut scalars = scalars.iter().copied();
            let mut next = || scalars.next().expect("there is a scalar for each part");
            let argument = |&dtype| match dtype {
                DType::C64 => Item::Complex(Complex { real: next(), imaginary: next() }),
                _ => Item::Tensor(next()),
            };
            let results = importer.run(
                block,
                captured.bind(seen)?,
                &Vec::from_iter(dtypes.iter().map(argument)),
            )?;
            Item::flatten(importer.builder, &results, false)
        })
    }
}

/// Sizes and axes fit 32 bits, so that sums and products of a few cannot overflow.
fn count(number: i64) -> Option<usize> {
    i32::try_from(number).ok()?.try_into().ok()
}
