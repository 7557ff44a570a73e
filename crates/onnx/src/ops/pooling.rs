//! Pools over windows and over whole images.

use litesmith_ir::compose::{Convolution, Edges};

use super::indexing::scatter_flat;
use super::normalization::norm;
use super::prelude::*;
use super::windows::{Window, channels_last, to_channels_first, to_channels_last};

pub const OPS: Table = &[
    ("MaxPool", max_pool),
    ("AveragePool", average_pool),
    ("LpPool", |n| {
        let (x, order) = (n.input(0)?, n.count("p", Some(2))? as f64);
        let window = Window::of_pool(n, x)?;
        one(channels_last(n, x, |n, x| {
            let (powers, pads) = (n.build(x.abs().pow(order))?, reached_padding(n, &window, x)?);
            let means = padded_means(n, &window, powers, &pads)?;
            let taps: f64 = window.size.iter().map(|&size| size as f64).product();
            n.build((means * taps).pow(order.recip()))
        })?)
    }),
    ("GlobalAveragePool", |n| n.input(0).and_then(|x| one(global(n, ReduceKind::Mean, x)?))),
    ("GlobalMaxPool", |n| n.input(0).and_then(|x| one(global(n, ReduceKind::Max, x)?))),
    ("GlobalLpPool", |n| {
        let (x, order) = (n.input(0)?, n.count("p", Some(2))? as f64);
        let places = Vec::from_iter(2..n.rank(x));
        one(norm(n, x, order, &places)?)
    }),
    ("MaxUnpool", unpool),
];

fn global(n: &mut Node, kind: ReduceKind, x: Value) -> Result<Value> {
    channels_last(n, x, |n, x| {
        let places = Vec::from_iter(1..n.rank(x) - 1);
        n.reduce(kind, x, &places, true)
    })
}

/// The padding that windows reach. `ceil_mode` adds a last window, unless it would start in the
/// padding after the input.
fn reached_padding(n: &Node, window: &Window, x: Value) -> Result<Vec<[i64; 2]>> {
    let mut pads = window.padding(n, x)?;
    for (axis, [before, after]) in pads.iter_mut().enumerate() {
        let (reach, stride) = (window.reach(axis), window.stride[axis] as i64);
        if n.flag("ceil_mode") && window.auto_pad == "NOTSET" {
            *after = (*after + stride - 1).min(reach - 1);
        }
        if let Some(side) = n.shape(x)[axis + 1].fixed() {
            *after = (*after - (side + *before + *after - reach).rem_euclid(stride)).max(0);
        }
    }
    Ok(pads)
}

/// The edges with which the IR's pool ignores the padding by itself, if it can.
fn own_edges(n: &Node, window: &Window, x: Value) -> Result<Option<Edges>> {
    let edges = match window.auto_pad {
        "SAME_UPPER" => Edges::Same,
        _ => window.edges(n, x, reached_padding(n, window, x)?),
    };
    Ok(Some(edges).filter(|edges| !matches!(edges, Edges::Explicit(_)) && !is_dilated(window)))
}

fn is_dilated(window: &Window) -> bool {
    window.dilation.iter().any(|&step| step > 1)
}

fn all_axes(pads: &[[i64; 2]]) -> Vec<[i64; 2]> {
    [&[[0, 0]], pads, &[[0, 0]]].concat()
}

/// Pools without padding. A dilated window is pooled one axis at a time, tap by tap.
fn pool_inside(b: &mut Builder, kind: PoolKind, window: &Window, x: Value) -> Result<Value> {
    if !is_dilated(window) {
        return b.pool(kind, x, &window.size, &window.movement(Edges::Valid));
    }
    window.axes().try_fold(x, |x, axis| {
        let only = |all: &[usize]| {
            window.axes().map(|a| if a == axis { all[a] } else { 1 }).collect::<Vec<_>>()
        };
        let how = Convolution { stride: only(&window.stride), ..window.movement(Edges::Valid) };
        let taps = b.taps(x, &only(&window.size), &how, 0.0)?;
        let by = if kind == PoolKind::Max { BinaryKind::Maximum } else { BinaryKind::Add };
        let all = b.combine_all(by, &taps)?;
        if kind == PoolKind::Max { Ok(all) } else { b.build(all / taps.len() as f64) }
    })
}

fn padded_means(b: &mut Builder, window: &Window, x: Value, pads: &[[i64; 2]]) -> Result<Value> {
    let padded = b.pad(x, &all_axes(pads), 0.0)?;
    pool_inside(b, PoolKind::Average, window, padded)
}

fn average_pool(n: &mut Node) -> Result<Items> {
    let (x, counts_padding) = (n.input(0)?, n.flag("count_include_pad"));
    let window = Window::of_pool(n, x)?;
    let is_padded = window.auto_pad.starts_with("SAME") || window.pads.iter().any(|&p| p != [0, 0]);
    one(channels_last(n, x, |n, x| {
        if let Some(edges) = own_edges(n, &window, x)?.filter(|_| !(counts_padding && is_padded)) {
            return n.pool(PoolKind::Average, x, &window.size, &window.movement(edges));
        }
        let (reached, stated) = (reached_padding(n, &window, x)?, window.padding(n, x)?);
        let means = padded_means(n, &window, x, &reached)?;
        // The same pool of ones tells what share of each window counts.
        let (mut sizes, mut ignored) = (n.sizes_of(x)?, reached.clone());
        for axis in window.axes().filter(|_| counts_padding) {
            let [before, after] = reached[axis];
            ignored[axis] = [0, (after - stated[axis][1]).max(0)];
            sizes[axis + 1] =
                n.build(sizes[axis + 1] + (before + after - ignored[axis][1]) as f64)?;
        }
        // Undilated windows come from PyTorch, with which ONNX Runtime agrees.
        if counts_padding && is_dilated(&window) && ignored.iter().any(|&pair| pair != [0, 0]) {
            return Err(error!("ONNX's reference and ONNX Runtime count different pixels where `ceil_mode` adds a dilated window")
                .help("turn off `count_include_pad`, or pad the input yourself"));
        }
        if ignored.iter().all(|&pair| pair == [0, 0]) {
            return Ok(means);
        }
        let (unit, last) = (n.index(1), sizes.len() - 1);
        (sizes[0], sizes[last]) = (unit, unit);
        let (input, shape) = (n.scalar(DType::F32, 1.0), n.join_sizes(&sizes)?);
        let ones = n.op(BroadcastTo { input, shape })?;
        let shares = padded_means(n, &window, ones, &ignored)?;
        n.build(means / shares)
    })?)
}

/// Whether no element can be negative, as after a ReLU.
fn is_rectified(b: &Builder, x: Value) -> bool {
    b.producer(x).is_some_and(|node| {
        matches!(b.op_of(node), Op::Unary(Unary { kind: UnaryKind::Relu | UnaryKind::Relu6, .. }))
    })
}

/// Pads so that no window's maximum changes. XNNPACK pads with nothing but zeros, so where those
/// will not do, the edges are repeated: a window that reaches past an edge has that edge in it.
fn pad_for_maximum(
    b: &mut Builder,
    window: &Window,
    mut x: Value,
    pads: &[[i64; 2]],
) -> Result<Value> {
    const MOST_REPEATS: i64 = 8;
    let repeats =
        |axis: usize| pads[axis].iter().all(|&pad| pad < window.reach(axis).min(MOST_REPEATS));
    if is_dilated(window) || !window.axes().all(repeats) {
        return b.pad(x, &all_axes(pads), f64::NEG_INFINITY);
    }
    for (axis, &[before, after]) in (1..).zip(pads) {
        let (first, last) =
            (b.slice_axis(x, axis, [0, 1, 1])?, b.slice_axis(x, axis, [-1, i64::MAX, 1])?);
        x = b.concat(
            [vec![first; before as usize], vec![x], vec![last; after as usize]].concat(),
            axis,
        )?;
    }
    Ok(x)
}

fn max_pool(n: &mut Node) -> Result<Items> {
    let input = n.input(0)?;
    let (window, dtype) = (Window::of_pool(n, input)?, n.dtype(input));
    let reals = n.build(input.cast(DType::F32))?;
    let x = to_channels_last(n, reals)?;
    let largest = match own_edges(n, &window, x)? {
        Some(edges) => n.pool(PoolKind::Max, x, &window.size, &window.movement(edges))?,
        None => {
            let pads = reached_padding(n, &window, x)?;
            let padded = match is_rectified(n, input) {
                true => n.pad(x, &all_axes(&pads), 0.0)?,
                false => pad_for_maximum(n, &window, x, &pads)?,
            };
            pool_inside(n, PoolKind::Max, &window, padded)?
        }
    };
    let result = to_channels_first(n, largest)?;
    let mut results = vec![n.build(result.cast(dtype))?];
    if n.wants(1) {
        let indices = first_largest(n, &window, input, x)?;
        results.push(to_channels_first(n, indices)?);
    }
    many(results)
}

/// The flat index in `input` of each window's first maximum. `x` is `input`, channels-last.
fn first_largest(n: &mut Node, window: &Window, input: Value, x: Value) -> Result<Value> {
    ensure!(
        window.size.iter().map(|&size| size as f64).product::<f64>() <= 4096.0,
        "the window is too large for indices"
    );
    let (rank, sizes) = (n.rank(input), n.sizes_of(input)?);
    let mut order = Vec::from_iter(0..rank);
    if n.flag("storage_order") {
        order[2..].reverse();
    }
    let total = n.count_of(input, 0..rank)?;
    let flat = n.count_up_to(total)?;
    let stored = n.reshape_to(flat, &Vec::from_iter(order.iter().map(|&axis| sizes[axis])))?;
    let indices = n.transpose(stored, &order)?;
    let indices = to_channels_last(n, indices)?;
    let how = window.movement(Edges::Explicit(reached_padding(n, window, x)?));
    let values = n.taps(x, &window.size, &how, f64::NEG_INFINITY)?;
    let places = n.taps(indices, &window.size, &how, -1.0)?;
    let (mut best, mut place) = (values[0], places[0]);
    for (&value, &own) in values.iter().zip(&places).skip(1) {
        place = n.build(value.above(best).or(place.below(0.0)).select(own, place))?;
        best = n.build(best.at_least(value))?;
    }
    n.build(place.cast(DType::I64))
}

fn unpool(n: &mut Node) -> Result<Items> {
    let [x, places] = n.inputs()?;
    let (window, mut sizes) = (Window::of_pool(n, x)?, n.sizes_of(x)?);
    for axis in window.axes() {
        let covered = window.reach(axis) - window.pads[axis].iter().sum::<i64>();
        sizes[axis + 2] =
            n.build((sizes[axis + 2] - 1.0) * window.stride[axis] as f64 + covered as f64)?;
    }
    let sizes = if n.has(2) { n.sizes_at(2)? } else { sizes };
    let (input, shape) = (n.scalar(DType::F32, 0.0), n.join_sizes(&sizes)?);
    let zeros = n.op(BroadcastTo { input, shape })?;
    one(scatter_flat(n, zeros, places, x)?)
}
