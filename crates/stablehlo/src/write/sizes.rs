//! Computes open sizes from those of the function's arguments.

use litesmith_ir::{DType, Dim, DimStep, Result, Tensor};

use super::emitter::{Emitter, attributes};
use super::obstacles::data_dependent;
use crate::mlir::{Element, Id, Type};

/// The sizes, if all are fixed.
pub(super) fn fixed(sizes: &[Dim]) -> Option<Vec<i64>> {
    sizes.iter().map(Dim::fixed).collect()
}

impl Emitter<'_> {
    /// An `i64` scalar.
    pub fn size(&mut self, size: &Dim) -> Result<Id> {
        if let Some(size) = size.fixed() {
            return Ok(self.literal(Tensor::new(&[], &[size])));
        }
        if let Some(&id) = self.sizes.get(size) {
            return Ok(id);
        }
        let having = |&argument: &Id| {
            Some((argument, self.shape(argument).iter().position(|own| own.same_as(size))?))
        };
        let id = match (self.arguments.iter().find_map(having), size.last_step()) {
            (Some((argument, axis)), _) => self.in_prologue(|e| {
                let ty = Type::ranked(Element::Plain(DType::I32), []);
                let short =
                    e.op("get_dimension_size", &[argument], ty, attributes![dimension: axis]);
                e.convert(short, DType::I64)
            }),
            (None, Some((step, a, b))) => self.combine_sizes(step, &a, &b)?,
            (None, None) => return Err(data_dependent("this op")),
        };
        self.sizes.insert(size.clone(), id);
        Ok(id)
    }

    fn combine_sizes(&mut self, step: DimStep, a: &Dim, b: &Dim) -> Result<Id> {
        let (x, y, one) = (self.size(a)?, self.size(b)?, self.size(&1.into())?);
        Ok(self.in_prologue(|e| match step {
            DimStep::Add => e.map("add", &[x, y]),
            DimStep::Mul => e.map("multiply", &[x, y]),
            DimStep::Min => e.map("minimum", &[x, y]),
            DimStep::Max => e.map("maximum", &[x, y]),
            DimStep::Div if a.at_least(0) => e.map("divide", &[x, y]),
            DimStep::Div => {
                let (towards_zero, rest) = (e.map("divide", &[x, y]), e.map("remainder", &[x, y]));
                let (sign, zero) = (e.map("sign", &[rest]), e.scalar(DType::I64, 0.0));
                let correction = e.map("minimum", &[sign, zero]);
                e.map("add", &[towards_zero, correction])
            }
            DimStep::Broadcast => {
                let is_one = e.compare("EQ", x, one);
                e.map("select", &[is_one, y, x])
            }
        }))
    }

    /// An `i64` vector.
    pub fn size_vector(&mut self, sizes: &[Dim]) -> Result<Id> {
        if let Some(sizes) = fixed(sizes) {
            return Ok(self.literal(Tensor::new(&[sizes.len()], &sizes)));
        }
        let parts =
            sizes.iter().map(|size| self.size(size).and_then(|id| self.reshape(id, &[1.into()])));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        Ok(self.concatenate(&parts, 0))
    }
}
