//! Reductions over sliding windows, and their gradient.

use litesmith_ir::compose::{Convolution, Edges};
use litesmith_ir::ops::{BinaryKind, Cumsum, Padding, PoolKind, Sliding};
use litesmith_ir::{Builder, DType, Dim, Result, Value, ensure};

use super::{Body, each, each_pair, pad, reduce};

/// A window's number of taps is kept to this where each of them takes ops of its own.
const MOST_TAPS: usize = 4096;

/// Each list has an entry for each axis.
#[derive(Clone)]
pub struct Window {
    pub size: Vec<usize>,
    pub stride: Vec<usize>,
    /// Between the taps.
    pub dilation: Vec<usize>,
    /// Between the input's elements.
    pub spread: Vec<usize>,
    pub edges: Vec<[i64; 2]>,
}

impl Window {
    pub(super) fn check(&self, axes: usize) -> Result<()> {
        let lists = [&self.size, &self.stride, &self.dilation, &self.spread];
        let fits = |list: &&Vec<usize>| {
            list.len() == axes && list.iter().all(|step| (1..1 << 31).contains(step))
        };
        let edges_fit = self.edges.len() == axes
            && self.edges.as_flattened().iter().all(|&edge| i32::try_from(edge).is_ok());
        ensure!(lists.iter().all(fits) && edges_fit, "its window does not suit {axes} axes");
        Ok(())
    }

    pub(super) fn with_batch_and_channels(&self) -> Self {
        let [size, stride, dilation, spread] =
            [&self.size, &self.stride, &self.dilation, &self.spread]
                .map(|list| [&[1], &list[..], &[1]].concat());
        Self {
            size,
            stride,
            dilation,
            spread,
            edges: [&[[0, 0]], &self.edges[..], &[[0, 0]]].concat(),
        }
    }

    pub(super) fn pad(&self, b: &mut Builder, x: Value, fill: Value) -> Result<Value> {
        pad(b, x, fill, &self.edges, &Vec::from_iter(self.spread.iter().map(|spread| spread - 1)))
    }

    /// The axes along which the window does anything, once the input is padded.
    fn moving_axes(&self) -> Vec<usize> {
        (0..self.size.len()).filter(|&axis| self.size[axis] > 1 || self.stride[axis] > 1).collect()
    }

    fn slide(&self, b: &mut Builder, padded: Value, axis: usize) -> Result<Vec<Value>> {
        b.slide(padded, axis, self.size[axis], [self.stride[axis], self.dilation[axis]])
    }

    /// What each tap sees at every position, with the taps in row-major order.
    pub(super) fn taps(&self, b: &mut Builder, padded: Value) -> Result<Vec<Value>> {
        let count = self.size.iter().fold(1usize, |count, &size| count.saturating_mul(size));
        ensure!(count <= MOST_TAPS, "its window is over the limit of {MOST_TAPS} elements");
        self.moving_axes().into_iter().try_fold(vec![padded], |seen, axis| {
            Ok(seen
                .into_iter()
                .map(|x| self.slide(b, x, axis))
                .collect::<Result<Vec<_>>>()?
                .concat())
        })
    }
}

pub fn reduce_window(
    b: &mut Builder,
    inputs: &[Value],
    starts: &[Value],
    window: &Window,
    body: &Body,
) -> Result<Vec<Value>> {
    let inputs =
        each_pair(b, [inputs, starts], |b, input, start| b.build(input.cast(b.dtype(start))))?;
    window.check(b.rank(inputs[0]))?;
    let is_dense = |steps: &[usize]| steps.iter().all(|&step| step == 1);
    if [&window.stride, &window.dilation, &window.spread].into_iter().all(|steps| is_dense(steps)) {
        let sizes = Vec::from_iter(window.size.iter().map(|&size| Dim::from(size)));
        let edges = Vec::from_iter(window.edges.as_flattened().iter().map(|&edge| Dim::from(edge)));
        if let Some(results) = running(b, &inputs, starts, [&sizes, &edges], body)? {
            return Ok(results);
        }
    }
    let padded = each_pair(b, [&inputs, starts], |b, input, start| window.pad(b, input, start))?;
    let mut axes = window.moving_axes();
    if is_dense(&window.dilation)
        && axes.iter().all(|&axis| b.shape(padded[0])[axis].is(window.size[axis] as i64))
    {
        let reduced = reduce(b, &padded, starts, &axes, body)?;
        return each(b, &reduced, |b, x| {
            axes.iter().try_fold(x, |x, &axis| b.expand_dims(x, axis))
        });
    }
    let mut results = padded;
    if let Some(kind @ (BinaryKind::Add | BinaryKind::Maximum | BinaryKind::Minimum)) = body.kind()
        && b.dtype(inputs[0]) == DType::F32
        && is_dense(&window.dilation)
    {
        let unpadded =
            (body.is_neutral(b, starts[0]) && is_dense(&window.spread)).then_some(inputs[0]);
        (results, axes) = (vec![pool(b, kind, results[0], unpadded, window)?], Vec::new());
    }
    // The function is associative, so a box reduces one axis after another.
    for axis in axes {
        let taps = results.iter().map(|&x| window.slide(b, x, axis)).collect::<Result<Vec<_>>>()?;
        let tap = |tap: usize| Vec::from_iter(taps.iter().map(|all| all[tap]));
        results = (1..window.size[axis])
            .try_fold(tap(0), |all, next| body.combine(b, &all, &tap(next)))?;
    }
    body.after(b, starts, results)
}

/// `unpadded` is the input before its padding, if that padding has no effect.
fn pool(
    b: &mut Builder,
    kind: BinaryKind,
    padded: Value,
    unpadded: Option<Value>,
    window: &Window,
) -> Result<Value> {
    if kind == BinaryKind::Minimum {
        let [padded, unpadded] =
            [Some(padded), unpadded].map(|x| x.map(|x| b.build(-x)).transpose());
        let largest =
            pool(b, BinaryKind::Maximum, padded?.expect("it was given"), unpadded?, window)?;
        return b.build(-largest);
    }
    let (axes, rank) = (window.moving_axes(), b.rank(padded));
    let pool_kind = if kind == BinaryKind::Add { PoolKind::Average } else { PoolKind::Max };
    let pool_over = |b: &mut Builder, x: Value, axes: &[usize], edges: Edges| {
        let [size, stride] = [&window.size, &window.stride]
            .map(|list| Vec::from_iter(axes.iter().map(|&axis| list[axis])));
        b.pool(
            pool_kind,
            x,
            &size,
            &Convolution { stride, edges, ..Convolution::plain(axes.len()) },
        )
    };
    // Images are channels-last or channels-first.
    let sides = [[1, 2], [2, 3]]
        .into_iter()
        .find(|sides| rank == 4 && axes.iter().all(|axis| sides.contains(axis)));
    let pooled = match sides {
        Some(sides) => {
            let same = unpadded
                .filter(|&x| pool_kind == PoolKind::Max && pads_as_same(window, b.shape(x)));
            let channels = if sides[0] == 1 { 3 } else { 1 };
            let image = b.move_axis(same.unwrap_or(padded), channels, 3)?;
            let pooled = pool_over(
                b,
                image,
                &sides,
                if same.is_some() { Edges::Same } else { Edges::Valid },
            )?;
            b.move_axis(pooled, 3, channels)?
        }
        None => axes.iter().try_fold(padded, |x, &axis| {
            b.along_axis(x, axis, |b, x| pool_over(b, x, &[axis], Edges::Valid))
        })?,
    };
    let count: f64 = window.size.iter().map(|&size| size as f64).product();
    if kind == BinaryKind::Add { b.build(pooled * count) } else { Ok(pooled) }
}

fn pads_as_same(window: &Window, shape: &[Dim]) -> bool {
    let is_same = |axis: usize| {
        let (size, stride) = ([window.size[axis]; 2], [window.stride[axis]; 2]);
        let sliding = Sliding { size, stride, dilation: [1, 1], padding: Padding::Same };
        let side = shape[axis].size().or((stride[0] == 1).then_some(1));
        side.is_some_and(|side| {
            sliding.same_padding(0, side).map(|amount| amount as i64) == window.edges[axis]
        })
    };
    window.edges.as_flattened().iter().any(|&edge| edge != 0) && (0..shape.len()).all(is_same)
}

/// The running result along one axis, if that is what a dense window of `sizes` with `edges` gives.
pub fn running(
    b: &mut Builder,
    inputs: &[Value],
    starts: &[Value],
    [sizes, edges]: [&[Dim]; 2],
    body: &Body,
) -> Result<Option<Vec<Value>>> {
    let shape = b.shape(inputs[0]).to_vec();
    let is_still =
        |&axis: &usize| sizes[axis].is(1) && edges[2 * axis].is(0) && edges[2 * axis + 1].is(0);
    let fits = sizes.len() == shape.len() && edges.len() == 2 * shape.len();
    let [axis] = Vec::from_iter((0..shape.len()).filter(|axis| fits && !is_still(axis)))[..] else {
        return Ok(None);
    };
    let (reach, pair) = (shape[axis].clone() - 1, &edges[2 * axis..][..2]);
    let reverse = pair[0].is(0);
    let runs = sizes[axis].same_as(&shape[axis])
        && pair[usize::from(reverse)].same_as(&reach)
        && pair[usize::from(!reverse)].is(0);
    // The padding must count the same however often a window sees it.
    let twice = body.combine(b, starts, starts)?;
    if !runs || twice != starts {
        return Ok(None);
    }
    if body.kind() == Some(BinaryKind::Add) {
        let sums = b.op(Cumsum { input: inputs[0], axis, exclusive: false, reverse })?;
        return body.after(b, starts, vec![sums]).map(Some);
    }
    let (length, mut results) = (b.fixed_size(inputs[0], axis)? as i64, inputs.to_vec());
    for step in
        std::iter::successors(Some(1), |step| Some(2 * step)).take_while(|&step| step < length)
    {
        let mut part =
            |begin, end| each(b, &results, |b, x| b.slice_axis(x, axis, [begin, end, 1]));
        let (earlier, later) = (part(0, length - step)?, part(step, length)?);
        let done = if reverse { part(length - step, length)? } else { part(0, step)? };
        let combined = body.combine(b, &earlier, &later)?;
        let parts = if reverse { [&combined[..], &done] } else { [&done[..], &combined] };
        results = each_pair(b, parts, |b, first, second| b.concat(vec![first, second], axis))?;
    }
    body.after(b, starts, results).map(Some)
}

/// Each window picks one of its elements by `select`, and `scatter` combines that window's element
/// of `source` into the picked place.
pub fn select_and_scatter(
    b: &mut Builder,
    [input, source, start]: [Value; 3],
    window: &Window,
    [select, scatter]: [&Body; 2],
) -> Result<Value> {
    let rank = b.rank(input);
    window.check(rank)?;
    ensure!(b.rank(source) == rank, "its source does not fit {}", b.type_of(input));
    let (zero, no, yes) =
        (b.zeros(b.dtype(input), &[]), b.scalar(DType::Bool, 0.0), b.scalar(DType::Bool, 1.0));
    let inside = b.broadcast_like(yes, input)?;
    let [values, real] = [(input, zero), (inside, no)]
        .map(|(x, fill)| window.pad(b, x, fill).and_then(|padded| window.taps(b, padded)));
    let (values, real) = (values?, real?);
    let (mut best, mut picked) = (values[0], b.build(real[0].cast(DType::I32) - 1.0)?);
    for tap in 1..values.len() {
        let [stays] = select.apply(b, &[best, values[tap]])?[..] else {
            litesmith_ir::bail!("its choice must be one flag")
        };
        let moves = b.build(real[tap].and(picked.below(0.0).or(!stays)))?;
        (best, picked) =
            (b.build(moves.select(values[tap], best))?, b.build(moves.select(tap as f64, picked))?);
    }
    let (source, gaps) = (
        b.build(source.cast(b.dtype(start)))?,
        Vec::from_iter(window.stride.iter().map(|stride| stride - 1)),
    );
    let mut result = b.broadcast_like(start, input)?;
    // Going backwards meets the windows that share an element in their own order.
    for tap in (0..values.len()).rev() {
        let (mut edges, mut rest) = (vec![[0; 2]; rank], tap);
        for axis in (0..rank).rev() {
            let (side, count) =
                (b.fixed_size(input, axis)? as i64, b.fixed_size(source, axis)? as i64);
            let first = (rest % window.size[axis]) as i64 - window.edges[axis][0];
            edges[axis] =
                [first, side - first - ((count - 1) * window.stride[axis] as i64 + 1).max(0)];
            rest /= window.size[axis];
        }
        let here = b.build(picked.equals(tap as f64))?;
        let (here, placed) =
            (pad(b, here, no, &edges, &gaps)?, pad(b, source, start, &edges, &gaps)?);
        let combined = scatter.combine(b, &[result], &[placed])?[0];
        result = b.build(here.select(combined, result))?;
    }
    Ok(result)
}
