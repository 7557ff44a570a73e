//! Ops that combine the elements along axes.

use std::collections::BTreeSet;

use litesmith_kernels::{Cpu, math, reduce};

use super::shaping::check_axes;
use super::*;
use crate::evaluate::Env;
use crate::{Dim, Dims, Tensor, ensure};

impl Reduce {
    /// Reduces each run of neighbouring axes in one pass, the innermost first.
    fn fold<T: Copy>(
        &self,
        cpu: Cpu,
        values: &[T],
        shape: &[usize],
        by: (T, impl Fn(T, T) -> T + Copy),
    ) -> Vec<T> {
        let (mut shape, mut reduced) = (shape.to_vec(), None::<Vec<T>>);
        for run in self.axes.chunk_by(|a, b| a + 1 == *b).rev() {
            let size = shape.drain(run[0]..run[0] + run.len()).product();
            let inner = shape[run[0]..].iter().product();
            let mut out = vec![by.0; shape.iter().product()];
            reduce::axis(cpu, reduced.as_deref().unwrap_or(values), [size, inner], &mut out, by);
            reduced = Some(out);
        }
        reduced.unwrap_or_else(|| values.to_vec())
    }
}

/// Reduces floats of type `$T`.
macro_rules! fold_reals {
    ($op:expr, $cpu:expr, $T:ty, $values:expr, $shape:expr, $count:expr) => {{
        let (op, cpu, values, shape): (_, _, &[$T], _) = ($op, $cpu, $values, $shape);
        let mut out = match op.kind {
            ReduceKind::Product => op.fold(cpu, values, shape, (1.0, |x, y| x * y)),
            ReduceKind::Max => {
                op.fold(cpu, values, shape, (-<$T>::INFINITY, |x, y| if y > x { y } else { x }))
            }
            ReduceKind::Min => {
                op.fold(cpu, values, shape, (<$T>::INFINITY, |x, y| if y < x { y } else { x }))
            }
            _ => op.fold(cpu, values, shape, (0.0, |x, y| x + y)),
        };
        if op.kind == ReduceKind::Mean {
            out.iter_mut().for_each(|sum| *sum /= $count as $T);
        }
        out
    }};
}

impl Semantics for Reduce {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let mut ty = known.numeric(self.input)?.clone();
        check_axes(&self.axes, &ty)?;
        let logical = matches!(self.kind, ReduceKind::Any | ReduceKind::All);
        ensure!(logical == (ty.dtype == DType::Bool), "does not apply to {ty}");
        for &axis in self.axes.iter().rev() {
            ty.shape[axis] = Dim::Fixed(1);
            if !self.keep_dims {
                ty.shape.remove(axis);
            }
        }
        Ok(ty)
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        let (input, cpu, to) = (env.get(self.input), env.cpu(), env.result_shape());
        let (dtype, shape) = (input.dtype(), input.shape());
        let count: usize = self.axes.iter().map(|&axis| shape[axis]).product();
        if dtype == DType::F32 {
            let mut out = env.result();
            out.values_mut().copy_from_slice(&fold_reals!(
                self,
                cpu,
                f32,
                input.values(),
                shape,
                count
            ));
            return Ok(out);
        }
        if dtype.is_float() {
            return Ok(Tensor::from_f64s(
                dtype,
                &to,
                &fold_reals!(self, cpu, f64, &input.to_f64s(), shape, count),
            ));
        }
        let (low, high) = dtype.integer_range();
        let by: (i64, fn(i64, i64) -> i64) = match self.kind {
            ReduceKind::Sum | ReduceKind::Mean => (0, i64::wrapping_add),
            ReduceKind::Product => (1, i64::wrapping_mul),
            ReduceKind::Max | ReduceKind::Any => (low, i64::max),
            ReduceKind::Min | ReduceKind::All => (high, i64::min),
        };
        let mut out = self.fold(cpu, &input.to_i64s(), shape, by);
        if self.kind == ReduceKind::Mean {
            out.iter_mut().for_each(|sum| *sum /= count.max(1) as i64);
        }
        Ok(Tensor::from_i64s(dtype, &to, &out))
    }

    fn track(&self, known: &dyn Known) -> Option<Dims> {
        let sizes = known
            .tracked(self.input)
            .filter(|_| self.axes.len() == known.type_of(self.input).rank())?;
        let total = match self.kind {
            ReduceKind::Product => Dim::product(sizes),
            ReduceKind::Sum => sizes.iter().cloned().fold(Dim::Fixed(0), |sum, size| sum + size),
            _ => return None,
        };
        Some([total].into_iter().collect())
    }
}

impl ReduceOver {
    /// The plain op, once the axes are known.
    pub fn with_axes(&self, rank: usize, axes: &[i64]) -> Result<Reduce> {
        let axes = axes
            .iter()
            .map(|&axis| Type::axis_among(rank, axis))
            .collect::<Result<BTreeSet<_>>>()?;
        Ok(Reduce {
            kind: self.reduction,
            input: self.input,
            axes: Vec::from_iter(axes),
            keep_dims: true,
        })
    }
}

impl Semantics for ReduceOver {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let axes: Option<Vec<i64>> = known.sizes(self.axes)?.iter().map(Dim::fixed).collect();
        let rank = known.type_of(self.input).rank();
        let ty = self.with_axes(rank, axes.as_deref().unwrap_or_default())?.infer(known)?;
        Ok(if axes.is_some() { ty } else { ty.with_shape(vec![Dim::Unknown; rank]) })
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        self.with_axes(env.shape(self.input).len(), &env.integers(self.axes))?.eval(env)
    }
}

impl Cumsum {
    fn accumulate<T: Copy + Default>(&self, values: &mut [T], shape: &[usize], add: fn(T, T) -> T) {
        let inner = shape[self.axis + 1..].iter().product::<usize>().max(1);
        for block in values.chunks_exact_mut((shape[self.axis] * inner).max(1)) {
            let (mut sums, mut rows) = (vec![T::default(); inner], block.chunks_exact_mut(inner));
            while let Some(row) = if self.reverse { rows.next_back() } else { rows.next() } {
                for (sum, x) in sums.iter_mut().zip(row) {
                    let before = std::mem::replace(sum, add(*sum, *x));
                    *x = if self.exclusive { before } else { *sum };
                }
            }
        }
    }
}

impl Semantics for Cumsum {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let ty = known.numeric(self.input)?;
        check_axes(&[self.axis], ty).map(|()| ty.clone())
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        let (input, shape) = (env.get(self.input), env.shape(self.input));
        if input.dtype().is_float() {
            let mut values = input.to_f64s();
            self.accumulate(&mut values, shape, |x, y| x + y);
            return Ok(Tensor::from_f64s(input.dtype(), shape, &values));
        }
        let mut values = input.to_i64s();
        self.accumulate(&mut values, shape, i64::wrapping_add);
        Ok(Tensor::from_i64s(input.dtype(), shape, &values))
    }
}

impl ArgReduce {
    fn positions<T: PartialOrd>(&self, values: &[T], shape: &[usize]) -> Vec<i64> {
        let (size, inner) = (shape[self.axis], shape[self.axis + 1..].iter().product::<usize>());
        let beats = |x: &T, best: &T| if self.kind == ArgKind::Max { x > best } else { x < best };
        let position = |first: usize| {
            let at = |index: usize| &values[first + index * inner];
            (1..size).fold(0, |best, index| if beats(at(index), at(best)) { index } else { best })
                as i64
        };
        (0..values.len() / size)
            .map(|line| position(line / inner * size * inner + line % inner))
            .collect()
    }
}

impl Semantics for ArgReduce {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let mut ty = known.numeric(self.input)?.with_dtype(self.to);
        check_axes(&[self.axis], &ty)?;
        ensure!(self.to.is_index(), "an index cannot be {}", self.to);
        ensure!(!ty.shape.remove(self.axis).is(0), "the axis is empty");
        Ok(ty)
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        let input = env.get(self.input);
        let positions = match input.dtype().is_float() {
            true => self.positions(&input.to_f64s(), input.shape()),
            false => self.positions(&input.to_i64s(), input.shape()),
        };
        Ok(Tensor::from_i64s(self.to, &env.result_shape(), &positions))
    }
}

impl Semantics for Normalize {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let ty = known.real(self.input)?;
        ensure!(ty.rank() > 0, "a scalar has no axis to normalize");
        Ok(ty.clone())
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        let function = match self.kind {
            NormalizeKind::Softmax => math::softmax,
            NormalizeKind::LogSoftmax => math::log_softmax,
            NormalizeKind::L2 => math::l2_normalize,
        };
        let (input, mut out) = (env.get(self.input), env.result());
        let row_len = *input.shape().last().expect("not a scalar");
        math::map_rows(env.cpu(), function, row_len, input.values(), out.values_mut());
        Ok(out)
    }

    fn decompose(&self, b: &mut crate::Builder) -> Result<Option<Value>> {
        if self.kind != NormalizeKind::L2 {
            return Ok(None);
        }
        let (squares, axis) = (b.build(self.input.square())?, b.rank(self.input) - 1);
        let energy = b.reduce(ReduceKind::Sum, squares, &[axis], true)?;
        b.build(self.input * energy.at_least(1e-12).rsqrt()).map(Some)
    }
}
