//! Parts of a tensor that another tensor picks.

use litesmith_kernels::strided::Layout;

use super::*;
use crate::evaluate::Env;
use crate::{Dims, Tensor, ensure};

/// Copies the numbered rows of `source`, in order, until `out` is full.
fn copy_rows(source: &[u8], row_bytes: usize, rows: impl Iterator<Item = usize>, out: &mut [u8]) {
    if row_bytes == 4 {
        let (source, out) = (source.as_chunks::<4>().0, out.as_chunks_mut::<4>().0);
        out.iter_mut().zip(rows).for_each(|(out, row)| *out = source[row]);
    } else if row_bytes > 0 {
        for (out, row) in out.chunks_exact_mut(row_bytes).zip(rows) {
            out.copy_from_slice(&source[row * row_bytes..][..row_bytes]);
        }
    }
}

/// The given indices of one axis.
pub(super) fn take(env: &mut Env, input: &Tensor, axis: usize, indices: &[usize]) -> Tensor {
    let mut shape = input.shape().to_vec();
    let size = std::mem::replace(&mut shape[axis], indices.len());
    let mut out = Tensor::allocate(&mut env.machine.pool, input.dtype(), &shape);
    let outer: usize = shape[..axis].iter().product();
    let rows = (0..outer).flat_map(|outer| indices.iter().map(move |index| outer * size + index));
    copy_rows(input.bytes(), row_bytes(input, axis + 1), rows, out.bytes_mut());
    out
}

fn row_bytes(tensor: &Tensor, first_axis: usize) -> usize {
    tensor.shape()[first_axis..].iter().product::<usize>() * tensor.dtype().width()
}

pub(super) fn checked(index: i64, size: usize) -> Result<usize> {
    let valid = usize::try_from(index).ok().filter(|&index| index < size);
    valid.ok_or_else(|| error!("index {index} is out of range for a size of {size}"))
}

impl Semantics for Gather {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let (input, indices) = (known.type_of(self.input), known.indices(self.indices)?);
        let (axis, batch) = (self.axis, self.batch_axes);
        let mut shared = input.shape.iter().zip(&indices.shape).take(batch);
        ensure!(
            axis < input.rank()
                && batch <= axis.min(indices.rank())
                && shared.all(|(a, b)| a.meet(b).is_some()),
            "{indices} cannot index axis {axis} of {input}"
        );
        let parts = [&input.shape[..axis], &indices.shape[batch..], &input.shape[axis + 1..]];
        let Some(grid) = input.quantization.as_ref().filter(|grid| !grid.is_per_tensor()) else {
            return Ok(input.with_shape(parts.concat()));
        };
        let by_rows = axis == 0 && input.rank() > 1 && grid.axis.is_none_or(|axis| axis == 0);
        ensure!(by_rows, "{input} has several scales, so it can only give whole rows");
        Ok(Type::new(DType::F32, parts.concat()))
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        let (input, mut out) = (env.get(self.input), env.result());
        let (shape, size) = (input.shape(), input.shape()[self.axis]);
        let indices = env.integers(self.indices).into_iter().map(|index| checked(index, size));
        let indices = indices.collect::<Result<Vec<_>>>()?;
        if !out.is_empty() {
            let per_batch = indices.len() / shape[..self.batch_axes].iter().product::<usize>();
            let between: usize = shape[self.batch_axes..self.axis].iter().product();
            let groups =
                indices.chunks(per_batch).flat_map(|group| std::iter::repeat_n(group, between));
            let rows = groups
                .enumerate()
                .flat_map(|(outer, group)| group.iter().map(move |i| outer * size + i));
            copy_rows(input.bytes(), row_bytes(input, self.axis + 1), rows, out.bytes_mut());
        }
        Ok(out)
    }

    fn track(&self, known: &dyn Known) -> Option<Dims> {
        let sizes = known.tracked(self.input).filter(|_| known.type_of(self.input).rank() == 1)?;
        known.tracked(self.indices)?.iter().map(|index| sizes.get(index.size()?).cloned()).collect()
    }
}

impl Semantics for GatherNd {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let (input, indices) = (known.type_of(self.input), known.indices(self.indices)?);
        let depth = indices.shape.last().and_then(|depth| depth.size());
        let depth = depth.filter(|depth| (1..=input.rank()).contains(depth));
        let depth =
            depth.ok_or_else(|| error!("{indices} does not hold coordinates in {input}"))?;
        Ok(input.with_shape([&indices.shape[..indices.rank() - 1], &input.shape[depth..]].concat()))
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        let (input, mut out) = (env.get(self.input), env.result());
        let depth = *env.shape(self.indices).last().expect("indices have a last axis");
        let row = |place: &[i64]| {
            place
                .iter()
                .zip(input.shape())
                .try_fold(0, |row, (&at, &size)| Ok(row * size + checked(at, size)?))
        };
        let rows = env.integers(self.indices).chunks(depth).map(row).collect::<Result<Vec<_>>>()?;
        copy_rows(input.bytes(), row_bytes(input, depth), rows.into_iter(), out.bytes_mut());
        Ok(out)
    }
}

impl Semantics for OneHot {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let mut shape = known.indices(self.indices)?.shape.clone();
        ensure!(self.axis <= shape.len(), "there is no axis {} in the result", self.axis);
        shape.insert(self.axis, known.exactly(1, self.depth)?.remove(0));
        known.ranked(0, self.on)?;
        known.ranked(0, self.off)?;
        Ok(known.alike(self.on, self.off)?.with_shape(shape))
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        let (shape, on) = (env.result_shape(), env.get(self.on).bytes());
        let mut out = env.gathered(env.get(self.off), &shape, &Layout::broadcast(&[], shape.len()));
        let (depth, inner) = (shape[self.axis], shape[self.axis + 1..].iter().product::<usize>());
        let bytes = out.bytes_mut();
        for (place, index) in env.integers(self.indices).into_iter().enumerate() {
            if (0..depth as i64).contains(&index) {
                let at = (place / inner * depth + index as usize) * inner + place % inner;
                bytes[at * on.len()..][..on.len()].copy_from_slice(on);
            }
        }
        Ok(out)
    }
}
