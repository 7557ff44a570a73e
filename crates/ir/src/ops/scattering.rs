//! Ops that write to places which another tensor picks.

use litesmith_kernels::strided::Layout;

use super::indexing::checked;
use super::*;
use crate::evaluate::Env;
use crate::{Dim, Tensor, ensure};

impl Semantics for Overwrite {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let (input, update) = (known.alike(self.input, self.update)?, known.type_of(self.update));
        known.exactly(input.rank(), self.begin)?;
        let too_large = |(part, whole): (&Dim, &Dim)| part.at_least(whole.clone() + 1);
        let fits =
            update.rank() == input.rank() && !update.shape.iter().zip(&input.shape).any(too_large);
        ensure!(fits, "{update} does not fit into {input}");
        Ok(input.clone())
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        let (input, update) = (env.get(self.input), env.get(self.update));
        let mut place = Layout::dense(input.shape());
        let mut out = env.gathered(input, input.shape(), &place);
        for (axis, start) in env.integers(self.begin).into_iter().enumerate() {
            let room = input.shape()[axis] - update.shape()[axis];
            place = place.stepped(axis, start.clamp(0, room as i64) as usize, 1);
        }
        env.copy(update.shape(), (update, &Layout::dense(update.shape())), (&mut out, &place));
        Ok(out)
    }
}

/// Combines each row of `input` into the row of a result of `shape` that `targets` gives it.
fn combine_rows(
    kind: SegmentKind,
    input: &Tensor,
    targets: &[Option<usize>],
    shape: &[usize],
) -> Tensor {
    fn run<T: Copy>(
        rows: &[T],
        targets: &[Option<usize>],
        mut out: Vec<T>,
        combine: fn(T, T) -> T,
    ) -> Vec<T> {
        let len = rows.len() / targets.len().max(1);
        for (row, target) in rows.chunks_exact(len.max(1)).zip(targets) {
            let slots = target.map_or(&mut [][..], |target| &mut out[target * len..]);
            slots.iter_mut().zip(row).for_each(|(slot, &x)| *slot = combine(*slot, x));
        }
        out
    }
    let (dtype, count) = (input.dtype(), shape.iter().product());
    if dtype.is_float() {
        let (start, combine): (f64, fn(f64, f64) -> f64) = match kind {
            SegmentKind::Sum => (0.0, |x, y| x + y),
            SegmentKind::Product => (1.0, |x, y| x * y),
            SegmentKind::Max => (f32::MIN.into(), f64::max),
            SegmentKind::Min => (f32::MAX.into(), f64::min),
        };
        return Tensor::from_f64s(
            dtype,
            shape,
            &run(&input.to_f64s(), targets, vec![start; count], combine),
        );
    }
    let (start, combine): (i64, fn(i64, i64) -> i64) = match kind {
        SegmentKind::Sum => (0, i64::wrapping_add),
        SegmentKind::Product => (1, i64::wrapping_mul),
        SegmentKind::Max => (dtype.integer_range().0, i64::max),
        SegmentKind::Min => (dtype.integer_range().1, i64::min),
    };
    Tensor::from_i64s(dtype, shape, &run(&input.to_i64s(), targets, vec![start; count], combine))
}

impl Semantics for ScatterNd {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let updates = known.numeric(self.updates)?;
        let (indices, ty) =
            (known.indices(self.indices)?, updates.with_shape(known.sizes(self.shape)?));
        let misfit = || error!("{updates} and {indices} do not scatter into {ty}");
        let (depth, places) = indices.shape.split_last().ok_or_else(misfit)?;
        let depth =
            depth.size().filter(|depth| (1..=ty.rank()).contains(depth)).ok_or_else(misfit)?;
        let row = updates
            .meet(&ty.with_shape([places, &ty.shape[depth..]].concat()))
            .map_err(|_| misfit())?;
        Ok(ty.with_shape([&ty.shape[..depth], &row.shape[places.len()..]].concat()))
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        let (shape, depth) = (
            env.result_shape(),
            *env.shape(self.indices).last().expect("indices have a last axis"),
        );
        let row = |place: &[i64]| {
            place
                .iter()
                .zip(&shape)
                .try_fold(0, |row, (&at, &size)| Ok(row * size + checked(at, size)?))
                .map(Some)
        };
        let rows = env.integers(self.indices).chunks(depth).map(row).collect::<Result<Vec<_>>>()?;
        Ok(combine_rows(SegmentKind::Sum, env.get(self.updates), &rows, &shape))
    }
}

impl Semantics for Segment {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let (input, ids) = (known.numeric(self.input)?, known.indices(self.ids)?);
        let leads = ids.rank() <= input.rank()
            && ids.shape.iter().zip(&input.shape).all(|(a, b)| a.meet(b).is_some());
        ensure!(leads, "{ids} does not number the rows of {input}");
        Ok(input.with_shape([&known.exactly(1, self.count)?, &input.shape[ids.rank()..]].concat()))
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        let shape = env.result_shape();
        let rows = env
            .integers(self.ids)
            .into_iter()
            .map(|id| (id >= 0).then(|| checked(id, shape[0])).transpose());
        Ok(combine_rows(self.kind, env.get(self.input), &rows.collect::<Result<Vec<_>>>()?, &shape))
    }
}
