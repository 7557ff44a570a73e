//! One TensorFlow node, as its translation sees it: operands, attributes, and a builder.

use std::ops::{Deref, DerefMut};

use litesmith_ir::compose::Complex;
use litesmith_ir::{Builder, DType, Formula, Op, Result, Type, Value, error};
use smallvec::{SmallVec, smallvec};

use crate::body::Body;
use crate::import::Importer;
use crate::items::{Item, Items};
use crate::library::Callee;
use crate::proto::{Attribute, NodeDef, damaged};
use crate::tensors;

pub struct Node<'n, 'a> {
    pub importer: &'n mut Importer<'a>,
    pub body: &'n Body,
    pub index: usize,
    pub def: &'n NodeDef,
    pub inputs: SmallVec<[Item; 3]>,
    /// The outputs that something reads.
    pub used: &'n [usize],
    /// What goes before the names of the nodes of this body.
    pub scope: &'n str,
}

impl Deref for Node<'_, '_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.importer.builder
    }
}

impl DerefMut for Node<'_, '_> {
    fn deref_mut(&mut self) -> &mut Builder {
        &mut self.importer.builder
    }
}

pub fn one(value: Value) -> Result<Items> {
    Ok(smallvec![Item::Tensor(value)])
}

pub fn complex(z: Complex) -> Result<Items> {
    Ok(smallvec![Item::Complex(z)])
}

pub fn many(values: impl IntoIterator<Item = Value>) -> Result<Items> {
    Ok(values.into_iter().map(Item::Tensor).collect())
}

impl<'n> Node<'n, '_> {
    pub fn op_name(&self) -> &'n str {
        &self.def.op
    }

    pub fn callees(&self) -> Result<Vec<Callee>> {
        self.importer.library.callees(self.body, self.index)
    }

    /// What goes before the names of the nodes that this one runs. The wrappers around a signature
    /// have names that mean nothing to the model's author, and parts of a flat graph have full names.
    pub fn inner_scope(&self) -> String {
        let name = &self.def.name;
        let tells = name.contains('/') && !self.body.parts.contains_key(&self.index);
        if tells { format!("{}{name}/", self.scope) } else { self.scope.into() }
    }

    pub fn has_failed_input(&self) -> bool {
        self.inputs.iter().any(|item| matches!(item, Item::Failed))
    }

    /// Makes the op that gives the node's one output.
    pub fn give(&mut self, op: impl Into<Op>) -> Result<Items> {
        one(self.op(op)?)
    }

    pub fn give_formula(&mut self, formula: impl Into<Formula>) -> Result<Items> {
        one(self.build(formula)?)
    }

    pub fn item(&self, index: usize) -> Result<Item> {
        self.inputs.get(index).cloned().ok_or_else(|| error!("it has too few inputs"))
    }

    pub fn operand(&mut self, index: usize) -> Result<Value> {
        self.importer.tensor(&self.item(index)?)
    }

    /// The first `N` inputs.
    pub fn operands<const N: usize>(&mut self) -> Result<[Value; N]> {
        let values =
            (0..N).map(|index| self.operand(index)).collect::<Result<SmallVec<[Value; N]>>>()?;
        Ok(std::array::from_fn(|index| values[index]))
    }

    pub fn all_operands(&mut self) -> Result<Vec<Value>> {
        (0..self.inputs.len()).map(|index| self.operand(index)).collect()
    }

    /// An input of sizes or positions as `i32`, which every kernel takes.
    pub fn sizes_at(&mut self, index: usize) -> Result<Value> {
        let value = self.operand(index)?;
        if self.dtype(value) == DType::I64 && self.constant(value).is_some() {
            return self.build(
                value.at_most(f64::from(i32::MAX)).at_least(f64::from(i32::MIN)).cast(DType::I32),
            );
        }
        self.build(value.cast(DType::I32))
    }

    /// An input that must be known at compile time; `what` names it in the error.
    pub fn numbers_at(&mut self, index: usize, what: &str) -> Result<Vec<i64>> {
        let value = self.operand(index)?;
        self.integers(value).ok_or_else(|| {
            error!("{what} must be constant")
                .help("`--input-shape` makes constants of values that are computed from shapes")
        })
    }

    pub fn number_at(&mut self, index: usize, what: &str) -> Result<i64> {
        match self.numbers_at(index, what)?[..] {
            [number] => Ok(number),
            _ => Err(error!("{what} must be one number")),
        }
    }

    /// A constant input that names an axis of a tensor of this rank.
    pub fn axis_at(&mut self, index: usize, rank: usize) -> Result<usize> {
        Type::axis_among(rank, self.number_at(index, "the axis")?)
    }

    pub fn attribute(&self, name: &str) -> Result<Option<Attribute>> {
        self.def.attribute(name).map_err(damaged)
    }

    pub fn required(&self, name: &str) -> Result<Attribute> {
        self.attribute(name)?.ok_or_else(|| error!("its attribute `{name}` is missing"))
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        self.flag_or(name, false)
    }

    pub fn flag_or(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.attribute(name)?.map_or(default, |attribute| attribute.flag))
    }

    pub fn int_or(&self, name: &str, default: i64) -> Result<i64> {
        Ok(self.attribute(name)?.map_or(default, |attribute| attribute.int))
    }

    pub fn float_or(&self, name: &str, default: f32) -> Result<f32> {
        Ok(self.attribute(name)?.map_or(default, |attribute| attribute.float))
    }

    /// Empty if absent.
    pub fn ints(&self, name: &str) -> Result<Vec<i64>> {
        Ok(self.attribute(name)?.and_then(|attribute| attribute.list).unwrap_or_default().ints)
    }

    /// Empty if absent.
    pub fn text(&self, name: &str) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.attribute(name)?.unwrap_or_default().string).into())
    }

    pub fn dtype_or(&self, name: &str, default: DType) -> Result<DType> {
        self.attribute(name)?.map_or(Ok(default), |attribute| tensors::dtype(attribute.dtype))
    }
}
