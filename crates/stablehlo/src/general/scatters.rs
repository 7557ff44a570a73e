//! Scatters by any function. As in XLA, a window that does not lie wholly inside is dropped.

use litesmith_ir::compose::{Step, counted_loop, inverse};
use litesmith_ir::ops::{BinaryKind, BroadcastTo};
use litesmith_ir::{Builder, DType, Dim, Result, Value, ensure};

use super::indexing::{Starts, clamped, room};
use super::{Body, Indexing, each, each_pair, slice_at, update_at};

pub fn scatter(
    b: &mut Builder,
    inputs: &[Value],
    indices: Value,
    updates: &[Value],
    how: &Indexing,
    body: &Body,
) -> Result<Vec<Value>> {
    // The function may work in a wider type than the operands have.
    let dtypes = Vec::from_iter(body.scalars().iter().map(|&scalar| body.graph.dtype(scalar)));
    ensure!(
        !inputs.is_empty() && [updates.len(), dtypes.len() / 2] == [inputs.len(); 2],
        "its operands do not pair up"
    );
    let cast = |b: &mut Builder, all: &[Value]| {
        all.iter().zip(&dtypes).map(|(x, &to)| b.build(x.cast(to))).collect::<Result<Vec<_>>>()
    };
    let (inputs, updates) = (cast(b, inputs)?, cast(b, updates)?);
    let mut starts = how.starts(b, inputs[0], indices)?;
    // From here on, the updates have the axes of the indices first.
    let (order, places) =
        ([how.place_axes(&starts), how.window_axes.clone()].concat(), starts.sizes.len());
    ensure!(
        updates.iter().all(|&update| b.rank(update) == order.len()),
        "its updates do not fit its indices"
    );
    let updates = each(b, &updates, |b, update| b.transpose(update, &order))?;
    if [inputs[0], updates[0]].iter().any(|&x| b.type_of(x).element_count().is(0)) {
        return Ok(inputs);
    }
    let mut sizes = vec![b.scalar(DType::I32, 1.0); b.rank(inputs[0])];
    for (place, &axis) in starts.kept.iter().enumerate() {
        sizes[axis] = b.size_of(updates[0], places + place)?;
    }
    let mut inside = b.scalar(DType::Bool, 1.0);
    for &axis in &how.indexed {
        let (room, start) =
            (room(b, inputs[0], axis, sizes[axis])?, starts.along[axis].expect("it is indexed"));
        let moved = clamped(b, start, room)?;
        (inside, starts.along[axis]) = (b.build(moved.equals(start).and(inside))?, Some(moved));
    }
    let is_single = Dim::product(&b.shape(updates[0])[..places]).is(1);
    let kind = match body.kind() {
        Some(BinaryKind::Or) => Some(Some(BinaryKind::Maximum)),
        Some(BinaryKind::And) => Some(Some(BinaryKind::Minimum)),
        Some(
            kind @ (BinaryKind::Add | BinaryKind::Mul | BinaryKind::Maximum | BinaryKind::Minimum),
        ) => Some(Some(kind)),
        _ => (inputs.len() == 1 && body.graph.outputs() == &body.scalars()[1..]).then_some(None),
    };
    let windows = Windows { starts, sizes, inside };
    match kind {
        Some(kind) if !is_single => Ok(vec![windows.all_at_once(b, inputs[0], updates[0], kind)?]),
        _ => windows.one_by_one(b, &inputs, &updates, body),
    }
}

struct Windows {
    starts: Starts,
    /// By axis of the operand.
    sizes: Vec<Value>,
    /// Broadcasts to the axes of the indices.
    inside: Value,
}

impl Windows {
    /// Without a `kind`, updates replace what is there.
    fn all_at_once(
        &self,
        b: &mut Builder,
        input: Value,
        updates: Value,
        kind: Option<BinaryKind>,
    ) -> Result<Value> {
        let (picked, whole) = self.starts.picked_axes(b, input, &self.sizes);
        let (order, places) = ([&picked[..], &whole].concat(), self.starts.sizes.len());
        let moved = b.transpose(input, &order)?;
        let table = b.merge_axes(moved, &[picked.len(), whole.len()])?;
        let in_updates = order
            .iter()
            .filter_map(|axis| Some(places + self.starts.kept.binary_search(axis).ok()?));
        let updates = b.transpose(updates, &Vec::from_iter((0..places).chain(in_updates)))?;
        let mut rows = self.starts.rows(b, input, &picked, &self.sizes)?;
        let mut updates =
            b.merge_axes(updates, &[vec![1; b.rank(rows)], vec![whole.len()]].concat())?;
        if b.splat(self.inside) != Some(1.0) {
            let inside = b.append_axes(self.inside, b.rank(rows) - places)?;
            if kind == Some(BinaryKind::Add) {
                let inside = b.append_axes(inside, 1)?;
                updates = b.build(inside.select(updates, 0.0))?;
            } else {
                // The other kinds drop negative rows.
                rows = b.build(inside.select(rows, -1.0))?;
            }
        }
        let (rows, updates) =
            (b.merge_axes(rows, &[b.rank(rows), 0])?, b.merge_axes(updates, &[b.rank(rows), 1])?);
        let table = b.scatter(table, rows, updates, kind)?;
        let moved = b.reshape_like(table, moved)?;
        b.transpose(moved, &inverse(&order))
    }

    /// Reads each window, combines it with its update and writes it back.
    fn one_by_one(
        &self,
        b: &mut Builder,
        inputs: &[Value],
        updates: &[Value],
        body: &Body,
    ) -> Result<Vec<Value>> {
        let (shape, zero) = (b.join_sizes(&self.starts.sizes)?, b.scalar(DType::I32, 0.0));
        let count = b.count_of(updates[0], 0..self.starts.sizes.len())?;
        // Each of these lists has a row for each window.
        let starts = self.starts.along.iter().map(|start| start.unwrap_or(zero));
        let mut lists = each(b, &Vec::from_iter(starts.chain([self.inside])), |b, input| {
            let whole = b.op(BroadcastTo { input, shape })?;
            b.reshape_to(whole, &[count])
        })?;
        lists.extend(each(b, updates, |b, update| {
            b.reshape_to(update, &[&[count], &self.sizes[..]].concat())
        })?);
        let (rank, listed) = (self.sizes.len(), lists.len());
        let step = |b: &mut Builder, index: Value, inputs: &[Value], steady: &[Value]| {
            let rows = each(b, &steady[..listed], |b, list| match b.shape(list)[0].is(1) {
                true => b.squeeze(list, &[0]),
                false => b.gather(list, index, 0),
            })?;
            let (starts, inside, updates) = (&rows[..rank], rows[rank], &rows[rank + 1..]);
            let sizes = b.sizes_of(updates[0])?;
            let present = each(b, inputs, |b, input| slice_at(b, input, starts, &sizes))?;
            let combined = Body { captured: steady[listed..].into(), ..body.clone() }
                .combine(b, &present, updates)?;
            let chosen = each_pair(b, [&combined, &present], |b, new, old| {
                b.build(inside.select(new, old))
            })?;
            each_pair(b, [inputs, &chosen], |b, input, update| update_at(b, input, update, starts))
        };
        let steady = [lists, body.captured.clone()].concat();
        if b.splat(count) == Some(1.0) {
            return step(b, zero, inputs, &steady);
        }
        let iteration = |b: &mut Builder, place: Value, inputs: &[Value], steady: &[Value]| {
            Ok(Step { carried: step(b, place, inputs, steady)?, rows: Vec::new(), place })
        };
        Ok(counted_loop(b, count, inputs, &steady, &[], iteration)?.0.to_vec())
    }
}
