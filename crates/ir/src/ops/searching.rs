//! Ops that rank, find or tell apart elements.

use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::indexing::take;
use super::*;
use crate::evaluate::Env;
use crate::{Builder, Dim, Tensor, Tensors, ensure};

/// Integers that order and compare as the elements do.
fn sort_keys(tensor: &Tensor) -> Vec<i64> {
    if !tensor.dtype().is_float() {
        return tensor.to_i64s();
    }
    // Adding zero makes -0 equal to +0. Negative floats sort backwards as integers.
    let bits = tensor.to_f64s().into_iter().map(|x| (x + 0.0).to_bits() as i64);
    bits.map(|bits| bits ^ ((bits >> 63) & i64::MAX)).collect()
}

fn positions(shape: &[usize], positions: impl Iterator<Item = usize>) -> Tensor {
    Tensor::new(shape, &positions.map(|position| position as i32).collect::<Vec<_>>())
}

impl Meaning for TopK {
    fn types(&self, known: &dyn Known) -> Result<Types> {
        let (mut ty, count) =
            (known.numeric(self.input)?.clone(), known.exactly(1, self.count)?.remove(0));
        ensure!(
            ty.shape.pop().is_some_and(|size| !count.at_least(size + 1)),
            "there are fewer than {count} elements"
        );
        ty.shape.push(count);
        Ok(smallvec![ty.clone(), ty.with_dtype(DType::I32)])
    }

    fn evaluate(&self, env: &mut Env) -> Result<Tensors> {
        let (input, shape) = (env.get(self.input), env.result_shape());
        let (size, count) = (input.shape()[shape.len() - 1].max(1), shape[shape.len() - 1]);
        let (keys, mut chosen) = (sort_keys(input), Vec::new());
        let rank = |&index: &usize| (std::cmp::Reverse(keys[index]), index);
        for first in (0..keys.len()).step_by(size).filter(|_| count > 0) {
            let mut row: Vec<usize> = (first..first + size).collect();
            row.select_nth_unstable_by_key(count - 1, rank);
            row[..count].sort_unstable_by_key(rank);
            chosen.extend_from_slice(&row[..count]);
        }
        let values = take(env, &input.reshaped(&[input.len()]), 0, &chosen).reshaped(&shape);
        Ok(smallvec![values, positions(&shape, chosen.iter().map(|index| index % size))])
    }
}

impl Semantics for Nonzero {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let input = known.type_of(self.input);
        ensure!(input.dtype == DType::Bool && input.rank() > 0, "does not apply to {input}");
        Ok(Type::new(DType::I64, [Dim::Unknown, input.rank().into()]))
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        let (input, mut coordinates) = (env.get(self.input), Vec::new());
        let strides = litesmith_kernels::strided::Layout::dense(input.shape()).strides;
        for (index, _) in input.bytes().iter().enumerate().filter(|(_, flag)| **flag != 0) {
            coordinates.extend(
                strides
                    .iter()
                    .zip(input.shape())
                    .map(|(&stride, size)| (index / stride as usize % size) as i64),
            );
        }
        Ok(Tensor::new(&[coordinates.len() / strides.len(), strides.len()], &coordinates))
    }
}

impl Meaning for Unique {
    fn types(&self, known: &dyn Known) -> Result<Types> {
        known.numeric(self.input)?;
        let input = known.ranked(1, self.input)?;
        Ok(smallvec![input.with_shape([Dim::Unknown]), input.with_dtype(DType::I32)])
    }

    fn evaluate(&self, env: &mut Env) -> Result<Tensors> {
        let (input, mut firsts, mut seen) = (env.get(self.input), Vec::new(), FxHashMap::default());
        let places = sort_keys(input).into_iter().enumerate().map(|(index, key)| {
            *seen.entry(key).or_insert_with(|| {
                firsts.push(index);
                firsts.len() - 1
            })
        });
        let places = positions(input.shape(), places);
        Ok(smallvec![take(env, input, 0, &firsts), places])
    }
}

impl Semantics for IndexOf {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let (queries, keys) = (known.alike(self.queries, self.keys)?, known.ranked(1, self.keys)?);
        ensure!(keys.dtype.is_index() || keys.dtype == DType::Str, "keys cannot be {keys}");
        Ok(queries.with_dtype(DType::I64))
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        let indices: FxHashMap<i64, i64> = env.integers(self.keys).into_iter().zip(0..).collect();
        let found = env
            .integers(self.queries)
            .into_iter()
            .map(|query| indices.get(&query).copied().unwrap_or(-1));
        Ok(Tensor::new(env.shape(self.queries), &found.collect::<Vec<_>>()))
    }

    /// A binary search among integer keys, with one gather for each halving.
    fn decompose(&self, b: &mut Builder) -> Result<Option<Value>> {
        let Some(keys) = b.integers(self.keys).filter(|keys| !keys.is_empty()) else {
            return Ok(None);
        };
        let mut sorted: Vec<(i64, i64)> = keys.into_iter().zip(0..).collect();
        sorted.sort_unstable();
        sorted.resize(sorted.len().next_power_of_two(), sorted[sorted.len() - 1]);
        let (keys, indices): (Vec<i64>, Vec<i64>) = sorted.into_iter().unzip();
        let keys = b.literal(Tensor::from_i64s(b.dtype(self.keys), &[keys.len()], &keys));
        let mut place = b.scalar(DType::I32, 0.0);
        for step in (0..indices.len().ilog2()).rev().map(|bit| f64::from(1 << bit)) {
            let further = b.build(place + step)?;
            let key = b.gather(keys, further, 0)?;
            place = b.build(key.not_above(self.queries).select(further, place))?;
        }
        let indices = b.literal(Tensor::new(&[indices.len()], &indices));
        let (key, index) = (b.gather(keys, place, 0)?, b.gather(indices, place, 0)?);
        b.build(key.equals(self.queries).select(index, -1.0)).map(Some)
    }
}
