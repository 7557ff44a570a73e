//! One ONNX node, as its translation sees it: operands, attributes, and a builder.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};

use litesmith_ir::ops::Known;
use litesmith_ir::{Builder, DType, Diagnostic, Dim, Formula, Op, Result, Value, ensure, error};
use rustc_hash::FxHashSet;
use smallvec::{SmallVec, smallvec};

use crate::body::{Body, Source};
use crate::elements::Element;
use crate::import::{Importer, Scope};
use crate::items::{Item, Items};
use crate::proto::{Attribute, Graph, NodeDef, kind};

/// No window, stride or count of heads is larger, and sums and products of a few cannot overflow.
pub const MOST_COUNT: i64 = 1 << 24;

pub struct Node<'n, 'a> {
    pub importer: &'n mut Importer<'a>,
    pub body: &'n Body<'a>,
    pub scope: &'n Scope<'a>,
    pub def: &'a NodeDef,
    /// Of the operator set that the node is from.
    pub version: i64,
    pub inputs: Items,
    /// What the node's subgraphs take from around them.
    pub captured: Vec<(&'a str, Item)>,
    /// The names that something reads.
    pub used: &'n FxHashSet<&'a str>,
    /// An attribute that was asked for as another type than it has.
    pub mistyped: Cell<Option<&'a str>>,
}

impl Deref for Node<'_, '_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.importer.builder
    }
}

impl DerefMut for Node<'_, '_> {
    fn deref_mut(&mut self) -> &mut Builder {
        self.as_mut()
    }
}

impl AsMut<Builder> for Node<'_, '_> {
    fn as_mut(&mut self) -> &mut Builder {
        &mut self.importer.builder
    }
}

pub fn one(value: Value) -> Result<Items> {
    many([value])
}

pub fn many(values: impl IntoIterator<Item = Value>) -> Result<Items> {
    Ok(values.into_iter().map(Item::Tensor).collect())
}

pub fn missing(attribute: &str) -> Diagnostic {
    error!("its attribute `{attribute}` is missing")
}

pub fn not_constant(what: &str) -> Diagnostic {
    error!("{what} must be constant")
        .help("`--input-shape` makes constants of values that are computed from shapes")
}

/// A positive number of a size that ops can have.
pub fn count(what: &str, number: i64) -> Result<usize> {
    ensure!((1..MOST_COUNT).contains(&number), "{what} cannot be {number}");
    Ok(number as usize)
}

/// Operands and results.
impl<'a> Node<'_, 'a> {
    pub fn op_name(&self) -> &'a str {
        &self.def.op
    }

    pub fn give(&mut self, op: impl Into<Op>) -> Result<Items> {
        Ok(smallvec![Item::Tensor(self.op(op)?)])
    }

    pub fn give_formula(&mut self, formula: impl Into<Formula>) -> Result<Items> {
        one(self.build(formula)?)
    }

    pub fn wants(&self, output: usize) -> bool {
        self.def.outputs.get(output).is_some_and(|name| self.used.contains(name.as_str()))
    }

    pub fn item(&self, index: usize) -> Item {
        self.inputs.get(index).cloned().unwrap_or(Item::Absent)
    }

    pub fn has(&self, index: usize) -> bool {
        !matches!(self.item(index), Item::Absent)
    }

    pub fn input(&mut self, index: usize) -> Result<Value> {
        self.item(index).tensor(self)
    }

    pub fn optional(&mut self, index: usize) -> Result<Option<Value>> {
        self.has(index).then(|| self.input(index)).transpose()
    }

    /// The first `N` inputs.
    pub fn inputs<const N: usize>(&mut self) -> Result<[Value; N]> {
        let values: SmallVec<[Value; N]> = (0..N).map(|i| self.input(i)).collect::<Result<_>>()?;
        Ok(std::array::from_fn(|index| values[index]))
    }

    pub fn inputs_from(&mut self, first: usize) -> Result<Vec<Value>> {
        (first..self.inputs.len()).map(|index| self.input(index)).collect()
    }

    /// An input whose rank must lie in a range.
    pub fn ranked(
        &mut self,
        index: usize,
        ranks: impl std::ops::RangeBounds<usize>,
    ) -> Result<Value> {
        let value = self.input(index)?;
        ensure!(
            ranks.contains(&self.rank(value)),
            "input {index} cannot be {}",
            self.type_of(value)
        );
        Ok(value)
    }

    /// An input that holds one element, without axes.
    pub fn scalar_at(&mut self, index: usize) -> Result<Value> {
        let value = self.input(index)?;
        if self.rank(value) == 0 { Ok(value) } else { self.reshape(value, &[]) }
    }

    pub fn scalar_or(&mut self, index: usize, dtype: DType, default: f64) -> Result<Value> {
        if self.has(index) { self.scalar_at(index) } else { Ok(self.scalar(dtype, default)) }
    }

    pub fn index(&mut self, number: i64) -> Value {
        self.scalar(DType::I32, number as f64)
    }

    /// An input that must be known at compile time; `what` names it in the error.
    pub fn numbers_at(&mut self, index: usize, what: &str) -> Result<Vec<i64>> {
        let value = self.input(index)?;
        ensure!(self.dtype(value).is_integer(), "{what} must be integers");
        self.integers(value).ok_or_else(|| not_constant(what))
    }

    pub fn number_at(&mut self, index: usize, what: &str) -> Result<i64> {
        self.real_at(index, what).map(|number| number as i64)
    }

    pub fn real_at(&mut self, index: usize, what: &str) -> Result<f64> {
        let value = self.scalar_at(index)?;
        self.splat(value).ok_or_else(|| not_constant(what))
    }

    /// Constant integers that are an attribute in old operator sets, and an input in new ones.
    pub fn listed(&mut self, name: &str, index: usize) -> Result<Option<Vec<i64>>> {
        match self.ints(name) {
            Some(numbers) => Ok(Some(numbers.into())),
            None => {
                self.has(index).then(|| self.numbers_at(index, &format!("`{name}`"))).transpose()
            }
        }
    }

    /// Like [`Node::listed`], but as `i32` scalars that may be computed.
    pub fn listed_sizes(&mut self, name: &str, index: usize) -> Result<Option<Vec<Value>>> {
        match self.ints(name) {
            Some(numbers) => Ok(Some(numbers.iter().map(|&number| self.index(number)).collect())),
            None => self.has(index).then(|| self.sizes_at(index)).transpose(),
        }
    }

    /// The elements of a short input as `i32` scalars. They saturate, which keeps the meaning of a
    /// slice's bounds.
    pub fn sizes_at(&mut self, index: usize) -> Result<Vec<Value>> {
        let value = self.input(index)?;
        if let Some(numbers) = self.integers(value).filter(|_| self.dtype(value).is_index()) {
            return Ok(numbers.into_iter().map(|number| self.index(number)).collect());
        }
        let (dims, flat) = (self.sizes(value)?, self.reshape(value, &[-1])?);
        let element = |(place, dim): (usize, &Dim)| {
            let narrow = match dim {
                Dim::Fixed(number) => return Ok(self.index(*number)),
                Dim::Open(_) => flat.into(),
                Dim::Unknown => flat.at_most(f64::from(i32::MAX)).at_least(f64::from(-i32::MAX)),
            };
            let narrow = self.build(Formula::cast(narrow, DType::I32))?;
            self.index_axis(narrow, 0, place as i64)
        };
        dims.iter().enumerate().map(element).collect()
    }

    /// What is known of an integer scalar.
    pub fn dim(&self, scalar: Value) -> Dim {
        self.tracked(scalar).and_then(<[Dim]>::first).cloned().unwrap_or(Dim::Unknown)
    }

    /// Distinct axes of `x`, which may count from the end.
    pub fn axes_of(&self, rank: usize, axes: &[i64]) -> Result<Vec<usize>> {
        ensure!(axes.len() <= rank, "there are not {} axes in rank {rank}", axes.len());
        let axes = axes.iter().map(|&axis| litesmith_ir::Type::axis_among(rank, axis));
        let axes = axes.collect::<Result<Vec<_>>>()?;
        ensure!((0..axes.len()).all(|i| !axes[..i].contains(&axes[i])), "an axis is named twice");
        Ok(axes)
    }
}

/// Attributes.
impl<'a> Node<'_, 'a> {
    /// Follows a reference to the caller's attribute, which may be absent.
    pub fn resolve(&self, attribute: &'a Attribute) -> Option<&'a Attribute> {
        if attribute.reference.is_empty() {
            return Some(attribute);
        }
        let mut given = self.scope.attributes.iter();
        given.find(|(name, _)| *name == attribute.reference).map(|(_, value)| *value)
    }

    fn attribute(&self, name: &str, kind: i32) -> Option<&'a Attribute> {
        let own = self.def.attributes.iter().find(|attribute| attribute.name == name)?;
        let attribute = self.resolve(own)?;
        if attribute.kind != kind {
            self.mistyped.set(Some(&own.name));
        }
        Some(attribute)
    }

    pub fn int(&self, name: &str) -> Option<i64> {
        self.attribute(name, kind::INT).map(|attribute| attribute.int)
    }

    pub fn flag(&self, name: &str) -> bool {
        self.int(name).is_some_and(|number| number != 0)
    }

    pub fn count(&self, name: &str, default: Option<i64>) -> Result<usize> {
        count(&format!("`{name}`"), self.int(name).or(default).ok_or_else(|| missing(name))?)
    }

    /// The `axis` attribute, as an axis of `x`.
    pub fn axis(&self, x: Value, default: i64) -> Result<usize> {
        self.type_of(x).axis(self.int("axis").unwrap_or(default))
    }

    pub fn float(&self, name: &str) -> Option<f64> {
        self.attribute(name, kind::FLOAT).map(|attribute| attribute.float.into())
    }

    pub fn float_or(&self, name: &str, default: f64) -> f64 {
        self.float(name).unwrap_or(default)
    }

    pub fn ints(&self, name: &str) -> Option<&'a [i64]> {
        self.attribute(name, kind::INTS).map(|attribute| &attribute.ints[..])
    }

    pub fn floats(&self, name: &str) -> Option<&'a [f32]> {
        self.attribute(name, kind::FLOATS).map(|attribute| &attribute.floats[..])
    }

    pub fn bytes(&self, name: &str) -> Option<&'a bytes::Bytes> {
        self.attribute(name, kind::TEXT).map(|attribute| &attribute.text)
    }

    pub fn texts(&self, name: &str) -> Option<&'a [bytes::Bytes]> {
        self.attribute(name, kind::TEXTS).map(|attribute| &attribute.texts[..])
    }

    /// One of the words in `choices`, of which the first is the default.
    pub fn choice(&self, name: &str, choices: &'static str) -> Result<&'static str> {
        let given = self.bytes(name).filter(|given| !given.is_empty());
        let chosen = choices.split(' ').find(|word| given.is_none_or(|given| given == word));
        chosen.ok_or_else(|| {
            let given = String::from_utf8_lossy(given.map_or(&[], |given| given));
            error!("`{name}` cannot be `{given}`")
        })
    }

    pub fn element(&self, name: &str) -> Option<Element> {
        self.int(name).filter(|&code| code != 0).map(|code| Element(code as i32))
    }

    pub fn tensor(&mut self, name: &str) -> Result<Option<Item>> {
        let def = self.attribute(name, kind::TENSOR).and_then(|found| found.tensor.as_deref());
        def.map(|def| self.importer.stored(Source::Dense(def))).transpose()
    }

    pub fn sparse(&mut self, name: &str) -> Result<Option<Item>> {
        let def = self.attribute(name, kind::SPARSE).and_then(|found| found.sparse.as_deref());
        def.map(|def| self.importer.stored(Source::Sparse(def))).transpose()
    }

    pub fn graph(&self, name: &str) -> Option<&'a Graph> {
        self.attribute(name, kind::GRAPH)?.graph.as_deref()
    }
}
