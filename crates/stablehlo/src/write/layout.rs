//! Ops that move elements. Each has a static form, and one that takes its sizes as operands.

use std::sync::Arc;

use litesmith_ir::{DType, Dim, Dims, Quantization, Result};

use super::emitter::{Emitter, attributes};
use super::sizes::fixed;
use crate::mlir::{Element, Id, Type};

/// The element of a tensor whose axes are put in another order.
pub(super) fn reordered(mut element: Element, order: &[usize]) -> Element {
    if let Element::Quantized { grid, .. } = &mut element
        && let Some(axis) = grid.axis
    {
        Arc::make_mut(grid).axis = order.iter().position(|&from| from == axis);
    }
    element
}

impl Emitter<'_> {
    pub fn reshape(&mut self, x: Id, shape: &[Dim]) -> Result<Id> {
        let (own, ty) = (self.shape(x), self.shaped(x, shape));
        if own[..] == *shape {
            return Ok(x);
        }
        if fixed(shape).is_some() && fixed(&own).is_some() {
            return Ok(self.op("reshape", &[x], ty, attributes![]));
        }
        let sizes = self.size_vector(shape)?;
        Ok(self.op("dynamic_reshape", &[x, sizes], ty, attributes![]))
    }

    pub fn transpose(&mut self, x: Id, order: &[usize]) -> Id {
        if let Some((source, first)) = self.transposes.get(&x) {
            return self.transpose(*source, &Vec::from_iter(order.iter().map(|&axis| first[axis])));
        }
        if order.is_sorted() {
            return x;
        }
        let (shape, element) = (self.shape(x), self.element(x));
        let ty =
            Type::ranked(reordered(element, order), order.iter().map(|&axis| shape[axis].clone()));
        let turned = self.op("transpose", &[x], ty, attributes![permutation: order.to_vec()]);
        self.transposes.insert(turned, (x, order.into()));
        turned
    }

    /// By NumPy's rules.
    pub fn broadcast(&mut self, x: Id, shape: &[Dim]) -> Result<Id> {
        self.broadcast_from(x, shape.len() - self.shape(x).len(), shape)
    }

    pub fn broadcast_all<const N: usize>(
        &mut self,
        mut ids: [Id; N],
        shape: &[Dim],
    ) -> Result<[Id; N]> {
        for id in &mut ids {
            *id = self.broadcast(*id, shape)?;
        }
        Ok(ids)
    }

    /// The axes of `x` become those from `first` on.
    pub fn broadcast_from(&mut self, x: Id, first: usize, shape: &[Dim]) -> Result<Id> {
        let (own, mut element) = (self.shape(x), self.element(x));
        if own[..] == *shape {
            return Ok(x);
        }
        if let Element::Quantized { grid, .. } = &mut element {
            *grid = Arc::new(Quantization {
                axis: grid.axis.map(|axis| first + axis),
                ..(**grid).clone()
            });
        }
        let ty = Type::ranked(element, shape.iter().cloned());
        let axes = attributes![broadcast_dimensions: Vec::from_iter(first..first + own.len())];
        if fixed(shape).is_some() && fixed(&own).is_some() {
            return Ok(self.op("broadcast_in_dim", &[x], ty, axes));
        }
        let sizes = self.size_vector(shape)?;
        Ok(self.op("dynamic_broadcast_in_dim", &[x, sizes], ty, axes))
    }

    pub fn concatenate(&mut self, parts: &[Id], axis: usize) -> Id {
        let mut shape = self.shape(parts[0]);
        for other in parts[1..].iter().map(|&part| self.shape(part)) {
            let total = shape[axis].clone() + other[axis].clone();
            shape =
                shape.iter().zip(&other).map(|(a, b)| a.meet(b).unwrap_or(Dim::Unknown)).collect();
            shape[axis] = total;
        }
        self.op("concatenate", parts, self.shaped(parts[0], &shape), attributes![dimension: axis])
    }

    pub fn reverse(&mut self, x: Id, axes: Vec<usize>) -> Id {
        if axes.is_empty() {
            x
        } else {
            self.op("reverse", &[x], self.ty(x), attributes![dimensions: axes])
        }
    }

    pub fn iota(&mut self, dtype: DType, shape: &[Dim], axis: usize) -> Result<Id> {
        let ty = Type::ranked(Element::Plain(dtype), shape.iter().cloned());
        let (name, sizes) = match fixed(shape) {
            Some(_) => ("iota", None),
            None => ("dynamic_iota", Some(self.size_vector(shape)?)),
        };
        Ok(self.op(name, sizes.as_slice(), ty, attributes![iota_dimension: axis]))
    }

    /// `amounts` go before, after and between the elements of each axis.
    pub fn pad(&mut self, x: Id, fill: Id, amounts: &[[Dim; 3]]) -> Result<Id> {
        if amounts.as_flattened().iter().all(|amount| amount.is(0)) {
            return Ok(x);
        }
        let grown = |(size, [low, high, gap]): (Dim, [Dim; 3])| {
            (size.clone() - 1).greatest(0) * gap + size + low + high
        };
        let shape = Dims::from_iter(self.shape(x).into_iter().zip(amounts.to_vec()).map(grown));
        let columns =
            [0, 1, 2].map(|which| Dims::from_iter(amounts.iter().map(|all| all[which].clone())));
        let ty = self.shaped(x, &shape);
        if let [Some(low), Some(high), Some(gaps)] = columns.each_ref().map(|column| fixed(column))
        {
            let amounts =
                attributes![edge_padding_low: low, edge_padding_high: high, interior_padding: gaps];
            return Ok(self.op("pad", &[x, fill], ty, amounts));
        }
        let [low, high, gaps] = columns.map(|column| self.size_vector(&column));
        Ok(self.op("dynamic_pad", &[x, fill, low?, high?, gaps?], ty, attributes![]))
    }

    /// The part of `shape` from `starts` on, with positive `steps`.
    pub fn slice(&mut self, x: Id, starts: &[Dim], steps: Vec<i64>, shape: &[Dim]) -> Result<Id> {
        let (whole, ty) = (self.shape(x), self.shaped(x, shape));
        if whole[..] == *shape {
            return Ok(x);
        }
        let limit = |axis: usize| match starts[axis].clone() + shape[axis].clone() * steps[axis] {
            limit if steps[axis] == 1 => limit,
            limit => limit.least(whole[axis].clone()),
        };
        let limits = Dims::from_iter((0..shape.len()).map(limit));
        if let (Some(starts), Some(limits), Some(_)) = (fixed(starts), fixed(&limits), fixed(shape))
        {
            let bounds = attributes![start_indices: starts, limit_indices: limits, strides: steps];
            return Ok(self.op("slice", &[x], ty, bounds));
        }
        let steps = Dims::from_iter(steps.into_iter().map(Dim::Fixed));
        let [starts, limits, steps] =
            [starts, &limits, &steps].map(|sizes| self.size_vector(sizes));
        Ok(self.op("real_dynamic_slice", &[x, starts?, limits?, steps?], ty, attributes![]))
    }

    pub fn slice_axis(&mut self, x: Id, axis: usize, start: usize, count: Dim) -> Result<Id> {
        let mut shape = self.shape(x);
        let mut starts = vec![Dim::Fixed(0); shape.len()];
        (starts[axis], shape[axis]) = (start.into(), count);
        self.slice(x, &starts, vec![1; shape.len()], &shape)
    }
}
