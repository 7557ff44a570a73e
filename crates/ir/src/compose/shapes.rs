//! Everyday handling of shapes and axes, for open dimensions as for fixed ones.

use crate::ops::*;
use crate::{Builder, DType, Dim, Result, Tensor, Value};

/// The order that undoes `order`.
pub fn inverse(order: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; order.len()];
    order.iter().enumerate().for_each(|(place, &axis)| inverse[axis] = place);
    inverse
}

impl Builder {
    pub fn reshape(&mut self, input: Value, shape: &[i64]) -> Result<Value> {
        let shape = self.vector(shape);
        self.op(Reshape { input, shape })
    }

    /// Reshapes to sizes that are scalars or vectors of `i32`, in order.
    pub fn reshape_to(&mut self, input: Value, sizes: &[Value]) -> Result<Value> {
        let shape = self.join_sizes(sizes)?;
        self.op(Reshape { input, shape })
    }

    /// One vector from scalars and vectors.
    pub fn join_sizes(&mut self, sizes: &[Value]) -> Result<Value> {
        let known: Option<Vec<Vec<i64>>> = sizes.iter().map(|&size| self.integers(size)).collect();
        if let Some(known) = known {
            return Ok(self.vector(&known.concat()));
        }
        let parts =
            sizes.iter().map(|&size| self.raise_rank(size, 1)).collect::<Result<Vec<_>>>()?;
        self.concat(parts, 0)
    }

    /// A constant that makes `Reshape` give `shape`, if there is one.
    pub fn reshape_operand(&mut self, shape: &[Dim]) -> Option<Value> {
        let sizes: Vec<i64> = shape.iter().map(|size| size.fixed().unwrap_or(-1)).collect();
        let open = sizes.iter().filter(|&&size| size == -1).count();
        (open == 0 || open == 1 && !sizes.contains(&0)).then(|| self.vector(&sizes))
    }

    pub fn transpose(&mut self, input: Value, order: &[usize]) -> Result<Value> {
        if order.iter().copied().eq(0..self.rank(input)) {
            return Ok(input);
        }
        self.op(Transpose { input, order: order.to_vec() })
    }

    /// Moves one axis to another place, and keeps the order of the rest.
    pub fn move_axis(&mut self, input: Value, from: usize, to: usize) -> Result<Value> {
        let mut order: Vec<usize> = (0..self.rank(input)).filter(|&axis| axis != from).collect();
        order.insert(to.min(order.len()), from);
        self.transpose(input, &order)
    }

    pub fn swap_last_axes(&mut self, input: Value) -> Result<Value> {
        let last = self.type_of(input).axis(-1)?;
        self.move_axis(input, self.type_of(input).axis(-2)?, last)
    }

    pub fn expand_dims(&mut self, input: Value, axis: usize) -> Result<Value> {
        self.op(ExpandDims { input, axis })
    }

    pub fn squeeze(&mut self, input: Value, axes: &[usize]) -> Result<Value> {
        if axes.is_empty() { Ok(input) } else { self.op(Squeeze { input, axes: axes.to_vec() }) }
    }

    /// Adds leading unit axes.
    pub fn raise_rank(&mut self, input: Value, rank: usize) -> Result<Value> {
        (self.rank(input)..rank).try_fold(input, |input, _| self.expand_dims(input, 0))
    }

    pub fn concat(&mut self, inputs: Vec<Value>, axis: usize) -> Result<Value> {
        if let [only] = inputs[..] { Ok(only) } else { self.op(Concat { inputs, axis }) }
    }

    /// Joins along a new axis.
    pub fn stack(&mut self, inputs: &[Value], axis: usize) -> Result<Value> {
        let parts =
            inputs.iter().map(|&input| self.expand_dims(input, axis)).collect::<Result<_>>()?;
        self.concat(parts, axis)
    }

    /// Python's `begin:end:step` on one axis.
    pub fn slice_axis(&mut self, input: Value, axis: usize, bounds: [i64; 3]) -> Result<Value> {
        let [first, last] = Span::open_bounds(1);
        let [begin, end, step] = [(0, first), (1, last), (2, 1)].map(|(which, whole)| {
            let axes = 0..self.rank(input);
            self.vector(
                &axes.map(|a| if a == axis { bounds[which] } else { whole }).collect::<Vec<_>>(),
            )
        });
        self.op(Slice { input, begin, end, step })
    }

    /// One index of an axis, without the axis. A negative index counts from the end.
    pub fn index_axis(&mut self, input: Value, axis: usize, index: i64) -> Result<Value> {
        let end = if index == -1 { i64::MAX } else { index.saturating_add(1) };
        let part = self.slice_axis(input, axis, [index, end, 1])?;
        self.squeeze(part, &[axis])
    }

    pub fn shape_of(&mut self, input: Value) -> Result<Value> {
        self.op(Shape { input, to: DType::I32 })
    }

    /// The size of one axis, as an `i32` scalar.
    pub fn size_of(&mut self, input: Value, axis: usize) -> Result<Value> {
        if let Some(&Dim::Fixed(size)) = self.shape(input).get(axis) {
            return Ok(self.scalar(DType::I32, size as f64));
        }
        let shape = self.shape_of(input)?;
        self.index_axis(shape, 0, axis as i64)
    }

    /// The product of the sizes of some axes, as an `i32` scalar.
    pub fn count_of(
        &mut self,
        input: Value,
        axes: impl IntoIterator<Item = usize>,
    ) -> Result<Value> {
        let mut count = self.scalar(DType::I32, 1.0);
        for axis in axes {
            let size = self.size_of(input, axis)?;
            count = self.build(size * count)?;
        }
        Ok(count)
    }

    /// Merges each run of axes into one; `runs` gives their lengths, and zero makes a unit axis.
    pub fn merge_axes(&mut self, input: Value, runs: &[usize]) -> Result<Value> {
        if runs.iter().all(|&run| run == 1) {
            return Ok(input);
        }
        let (mut sizes, mut start) = (Vec::new(), 0);
        for run in runs {
            sizes.push(self.count_of(input, start..start + run)?);
            start += run;
        }
        self.reshape_to(input, &sizes)
    }

    /// `axes` may come in any order, and more than once.
    pub fn reduce(
        &mut self,
        kind: ReduceKind,
        input: Value,
        axes: &[usize],
        keep_dims: bool,
    ) -> Result<Value> {
        let mut axes = axes.to_vec();
        axes.sort_unstable();
        axes.dedup();
        if axes.is_empty() { Ok(input) } else { self.op(Reduce { kind, input, axes, keep_dims }) }
    }

    /// The constant `[before, after]` rows that padding ops take.
    pub fn amounts(&mut self, pairs: &[[i64; 2]]) -> Result<Value> {
        let flat = self.vector(pairs.as_flattened());
        Ok(self.literal(self.constant(flat).expect("just made").reshaped(&[pairs.len(), 2])))
    }

    pub fn pad(&mut self, input: Value, pairs: &[[i64; 2]], fill: f64) -> Result<Value> {
        if pairs.as_flattened().iter().all(|&amount| amount == 0) {
            return Ok(input);
        }
        let (amounts, fill) = (self.amounts(pairs)?, self.scalar(self.dtype(input), fill));
        self.op(Pad { input, amounts, fill })
    }

    pub fn zeros(&mut self, dtype: DType, shape: &[usize]) -> Value {
        self.literal(Tensor::zeros(dtype, shape))
    }

    /// A tensor of `like`'s shape and type, with `number` throughout.
    pub fn filled_like(&mut self, like: Value, number: f64) -> Result<Value> {
        let (input, shape) = (self.scalar(self.dtype(like), number), self.shape_of(like)?);
        self.op(BroadcastTo { input, shape })
    }
}
