//! Everyday handling of shapes and axes, for open dimensions as for fixed ones.

use crate::ops::*;
use crate::{Builder, DType, Dim, Result, Tensor, Value, error};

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

    /// Merges an axis with the one after it.
    pub fn merge_with_next(&mut self, input: Value, axis: usize) -> Result<Value> {
        let runs: Vec<usize> =
            (1..self.rank(input)).map(|next| 1 + usize::from(next == axis + 1)).collect();
        self.merge_axes(input, &runs)
    }

    /// Splits an axis in two, of which the second has the size `inner`.
    pub fn split_axis(&mut self, input: Value, axis: usize, inner: usize) -> Result<Value> {
        let mut sizes = self.sizes_of(input)?;
        let outer = self.build(sizes[axis].floor_div(inner as f64))?;
        sizes.splice(axis..=axis, [outer, self.scalar(DType::I32, inner as f64)]);
        self.reshape_to(input, &sizes)
    }

    /// The size of each axis, as an `i32` scalar.
    pub fn sizes_of(&mut self, input: Value) -> Result<Vec<Value>> {
        (0..self.rank(input)).map(|axis| self.size_of(input, axis)).collect()
    }

    /// The size of an axis that must be known at compile time.
    pub fn fixed_size(&self, input: Value, axis: usize) -> Result<usize> {
        self.shape(input).get(axis).and_then(Dim::size).ok_or_else(|| {
            error!("axis {axis} of {} must have a fixed size", self.type_of(input))
                .help("fix open sizes with `--input-shape`")
        })
    }

    /// A size as an `i32` scalar, if it is fixed or some value of the graph has it.
    pub fn size_like(&mut self, size: &Dim) -> Result<Option<Value>> {
        if let Some(size) = size.fixed() {
            return Ok(Some(self.scalar(DType::I32, size as f64)));
        }
        let computed = self.nodes_since(0).into_iter().flat_map(|node| self.results(node));
        let having = |&value: &Value| {
            Some((value, self.shape(value).iter().position(|own| own.same_as(size))?))
        };
        let found = self.inputs().iter().chain(computed).find_map(having);
        found.map(|(value, axis)| self.size_of(value, axis)).transpose()
    }

    /// Applies `transform` to `input` seen as `[before, axis, after]`, and restores the other axes.
    pub fn along_axis(
        &mut self,
        input: Value,
        axis: usize,
        transform: impl FnOnce(&mut Self, Value) -> Result<Value>,
    ) -> Result<Value> {
        let merged = self.merge_axes(input, &[axis, 1, self.rank(input) - axis - 1])?;
        let (result, mut sizes) = (transform(self, merged)?, self.sizes_of(input)?);
        sizes[axis] = self.size_of(result, 1)?;
        self.reshape_to(result, &sizes)
    }

    pub fn reshape_like(&mut self, input: Value, like: Value) -> Result<Value> {
        let shape = self.shape_of(like)?;
        self.op(Reshape { input, shape })
    }

    pub fn broadcast_like(&mut self, input: Value, like: Value) -> Result<Value> {
        let shape = self.shape_of(like)?;
        self.op(BroadcastTo { input, shape })
    }

    /// The shape that two shapes, which are `i32` vectors, broadcast to.
    pub fn broadcast_shapes(&mut self, a: Value, b: Value) -> Result<Value> {
        let lengths = [self.fixed_size(a, 0)?, self.fixed_size(b, 0)?];
        let missing = |length: usize| [[(lengths[0].max(lengths[1]) - length) as i64, 0]];
        let (a, b) =
            (self.pad(a, &missing(lengths[0]), 1.0)?, self.pad(b, &missing(lengths[1]), 1.0)?);
        self.build(a.equals(1.0).select(b, a))
    }

    /// Adds unit axes at the end.
    pub fn append_axes(&mut self, input: Value, count: usize) -> Result<Value> {
        (0..count).try_fold(input, |input, _| self.expand_dims(input, self.rank(input)))
    }

    pub fn gather(&mut self, input: Value, indices: Value, axis: usize) -> Result<Value> {
        self.op(Gather { input, indices, axis, batch_axes: 0 })
    }

    /// `0, 1, ...` up to an `i32` scalar.
    pub fn count_up_to(&mut self, limit: Value) -> Result<Value> {
        let (start, step) = (self.scalar(DType::I32, 0.0), self.scalar(DType::I32, 1.0));
        self.op(Range { start, limit, step })
    }

    /// The indices of one axis, in a shape that broadcasts against `input`.
    pub fn indices_along(&mut self, input: Value, axis: usize) -> Result<Value> {
        let size = self.size_of(input, axis)?;
        let indices = self.count_up_to(size)?;
        self.append_axes(indices, self.rank(input) - axis - 1)
    }

    /// Pads one axis by amounts that are `i32` scalars.
    pub fn pad_axis(
        &mut self,
        input: Value,
        axis: usize,
        [before, after]: [Value; 2],
        fill: f64,
    ) -> Result<Value> {
        let rank = self.rank(input);
        let parts = [
            self.vector(&vec![0; 2 * axis]),
            before,
            after,
            self.vector(&vec![0; 2 * (rank - axis - 1)]),
        ];
        let flat = self.join_sizes(&parts)?;
        let (amounts, fill) =
            (self.reshape(flat, &[rank as i64, 2])?, self.scalar(self.dtype(input), fill));
        self.op(Pad { input, amounts, fill })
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
        let input = self.scalar(self.dtype(like), number);
        self.broadcast_like(input, like)
    }
}
