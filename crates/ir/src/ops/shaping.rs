//! Ops that rearrange, repeat or join whole tensors, or describe their shapes.

use litesmith_kernels::strided::Layout;

use super::*;
use crate::evaluate::Env;
use crate::types::bracketed;
use crate::{Constant, Dim, Dims, Graph, Tensor, ensure};

/// The rest of the meaning of an op that only changes the shape.
macro_rules! keeps_elements {
    () => {
        fn eval(&self, env: &mut Env) -> Result<Tensor> {
            Ok(env.get(self.input).reshaped(&env.result_shape()))
        }

        fn track(&self, known: &dyn Known) -> Option<Dims> {
            known.tracked(self.input).map(Dims::from)
        }

        fn recipe(&self, graph: &Graph, shape: &[usize]) -> Option<Constant> {
            Some(graph.constant(self.input)?.reshaped(shape))
        }
    };
}

impl Semantics for Reshape {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let (input, wanted) = (known.type_of(self.input), known.sizes(self.shape)?);
        let (mut shape, count) = (wanted.clone(), input.element_count());
        // A size that is -1, or the only one that we do not know, is whatever the others leave.
        let free: Vec<usize> =
            (0..shape.len()).filter(|&a| shape[a].is(-1) || shape[a] == Dim::Unknown).collect();
        let misfit = || error!("{input} cannot take the shape {}", bracketed(&wanted));
        if wanted.iter().filter(|size| size.is(-1)).count() > 1 {
            return Err(misfit());
        }
        free.iter().for_each(|&axis| shape[axis] = Dim::Unknown);
        if let [axis] = free[..] {
            let others = Dim::product(shape[..axis].iter().chain(&shape[axis + 1..]));
            shape[axis] =
                if others.is(0) && wanted[axis].is(-1) { others } else { count.div_floor(others) };
        }
        Dim::product(&shape).meet(&count).ok_or_else(misfit)?;
        Ok(input.with_shape(shape))
    }

    keeps_elements!();
}

impl Semantics for ExpandDims {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let mut ty = known.type_of(self.input).clone();
        ensure!(self.axis <= ty.rank(), "there is no axis {} in the result", self.axis);
        ty.shape.insert(self.axis, Dim::Fixed(1));
        Ok(ty)
    }

    keeps_elements!();
}

pub(super) fn check_axes(axes: &[usize], ty: &Type) -> Result<()> {
    let valid = axes.is_sorted_by(|a, b| a < b) && axes.iter().all(|&axis| axis < ty.rank());
    ensure!(valid, "{axes:?} are not ascending axes of {ty}");
    Ok(())
}

impl Semantics for Squeeze {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let input = known.type_of(self.input);
        check_axes(&self.axes, input)?;
        let mut ty = input.clone();
        for &axis in self.axes.iter().rev() {
            ensure!(
                ty.shape.remove(axis).meet(&Dim::Fixed(1)).is_some(),
                "axis {axis} of {input} is not 1"
            );
        }
        Ok(ty)
    }

    keeps_elements!();
}

impl Semantics for Transpose {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let input = known.type_of(self.input);
        let complete =
            self.order.len() == input.rank() && (0..input.rank()).all(|a| self.order.contains(&a));
        ensure!(complete, "{:?} is no order of the axes of {input}", self.order);
        Ok(input.with_shape(self.order.iter().map(|&axis| input.shape[axis].clone())))
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        Ok(env.transposed(env.get(self.input), env.shape(self.input), &self.order))
    }

    fn recipe(&self, graph: &Graph, _: &[usize]) -> Option<Constant> {
        Some(graph.constant(self.input)?.transposed(&self.order))
    }
}

impl TransposeBy {
    /// The plain op, once the order is known.
    pub fn with_order(&self, order: &[i64]) -> Result<Transpose> {
        let order =
            order.iter().map(|&axis| Type::axis_among(order.len(), axis)).collect::<Result<_>>()?;
        Ok(Transpose { input: self.input, order })
    }
}

impl Semantics for TransposeBy {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let input = known.type_of(self.input);
        match known
            .exactly(input.rank(), self.order)?
            .iter()
            .map(Dim::fixed)
            .collect::<Option<Vec<_>>>()
        {
            Some(order) => self.with_order(&order)?.infer(known),
            None => Ok(input.with_shape(vec![Dim::Unknown; input.rank()])),
        }
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        self.with_order(&env.integers(self.order))?.eval(env)
    }
}

impl Semantics for BroadcastTo {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let input = known.type_of(self.input);
        let mut ty = input.with_shape(known.sizes(self.shape)?);
        let misfit = error!("{input} does not broadcast to {ty}");
        if input.rank() > ty.rank() {
            return Err(misfit);
        }
        for (size, own) in ty.shape.iter_mut().rev().zip(input.shape.iter().rev()) {
            if own.fixed().is_some_and(|own| own != 1) {
                *size = size.meet(own).ok_or_else(|| misfit.clone())?;
            }
        }
        Ok(ty)
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        let (input, shape) = (env.get(self.input), env.result_shape());
        Ok(env.gathered(input, &shape, &Layout::broadcast(input.shape(), shape.len())))
    }
}

impl Semantics for Tile {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let input = known.type_of(self.input);
        let multiples = known.exactly(input.rank(), self.multiples)?;
        ensure!(
            multiples.iter().all(|n| n.fixed().is_none_or(|n| n >= 0)),
            "a multiple is negative"
        );
        Ok(input.with_shape(
            input.shape.iter().zip(multiples).map(|(size, times)| size.clone() * times),
        ))
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        let (input, shape) = (env.get(self.input), env.result_shape());
        let once: Vec<usize> = input.shape().iter().flat_map(|&size| [1, size]).collect();
        let pairs = input.shape().iter().zip(&shape);
        let repeated: Vec<usize> =
            pairs.flat_map(|(&size, &whole)| [whole / size.max(1), size]).collect();
        Ok(env.gathered(input, &repeated, &Layout::broadcast(&once, once.len())).reshaped(&shape))
    }
}

impl Semantics for Concat {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let first = *self.inputs.first().ok_or_else(|| error!("there is nothing to join"))?;
        let (mut ty, mut total) = (known.type_of(first).clone(), Dim::Fixed(0));
        for &input in &self.inputs {
            let mut part = known.alike(input, first)?.clone();
            ensure!(self.axis < part.rank(), "{part} has no axis {}", self.axis);
            total = total + std::mem::replace(&mut part.shape[self.axis], Dim::Unknown);
            ty = ty.meet(&part)?;
        }
        ty.shape[self.axis] = total;
        Ok(ty)
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        let mut out = env.result();
        let (whole, mut start) = (Layout::dense(out.shape()), 0);
        for part in self.inputs.iter().map(|&input| env.get(input)) {
            let place = whole.clone().stepped(self.axis, start, 1);
            env.copy(part.shape(), (part, &Layout::dense(part.shape())), (&mut out, &place));
            start += part.shape()[self.axis];
        }
        Ok(out)
    }

    fn track(&self, known: &dyn Known) -> Option<Dims> {
        let parts: Vec<Dims> =
            self.inputs.iter().map(|&input| known.sizes(input).ok()).collect::<Option<_>>()?;
        let rows = Dim::product(&known.type_of(self.inputs[0]).shape[..self.axis]).size()?;
        let row = |row: usize| {
            parts.iter().flat_map(move |part| &part[row * part.len() / rows..][..part.len() / rows])
        };
        Some((0..rows).flat_map(row).cloned().collect())
    }
}

impl Semantics for Shape {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        ensure!(self.to.is_index(), "a shape cannot be {}", self.to);
        Ok(Type::fixed(self.to, &[known.type_of(self.input).rank()]))
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        let sizes: Vec<i64> = env.shape(self.input).iter().map(|&size| size as i64).collect();
        Ok(Tensor::from_i64s(self.to, &[sizes.len()], &sizes))
    }

    fn track(&self, known: &dyn Known) -> Option<Dims> {
        Some(known.type_of(self.input).shape.clone())
    }

    fn recipe(&self, graph: &Graph, shape: &[usize]) -> Option<Constant> {
        let sizes: Vec<i64> =
            graph.shape(self.input).iter().map(Dim::fixed).collect::<Option<_>>()?;
        Some(Tensor::from_i64s(self.to, shape, &sizes).into())
    }
}

impl Semantics for Range {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let operands = [self.start, self.limit, self.step];
        for operand in operands {
            known.alike(self.start, operand)?;
            known.ranked(0, operand)?;
        }
        let ty = known.type_of(self.start);
        ensure!(ty.dtype.is_index() || ty.dtype == DType::F32, "cannot count in {}", ty.dtype);
        ensure!(known.number(self.step) != Some(0.0), "the step is zero");
        let count = match (operands.map(|v| known.tracked(v)), operands.map(|v| known.number(v))) {
            ([Some([start]), Some([limit]), Some([Dim::Fixed(step)])], _) => {
                ((limit.clone() - start.clone()) * step.signum())
                    .greatest(0)
                    .div_ceil(step.saturating_abs())
            }
            (_, [Some(start), Some(limit), Some(step)]) => {
                Dim::Fixed(((limit as f32 - start as f32) / step as f32).ceil().max(0.0) as i64)
            }
            _ => Dim::Unknown,
        };
        Ok(ty.with_shape([count]))
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        let (start, step, shape) = (env.get(self.start), env.get(self.step), env.result_shape());
        if start.dtype() == DType::F32 {
            let (start, step) = (start.values::<f32>()[0], step.values::<f32>()[0]);
            let values: Vec<f32> = (0..shape[0]).map(|index| start + index as f32 * step).collect();
            return Ok(Tensor::new(&shape, &values));
        }
        let (first, stride) = (start.to_i64s()[0], step.to_i64s()[0]);
        let values: Vec<i64> = (0..shape[0] as i64).map(|index| first + index * stride).collect();
        Ok(Tensor::from_i64s(start.dtype(), &shape, &values))
    }
}
