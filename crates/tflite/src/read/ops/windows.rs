//! The general windows that come from StableHLO: padding, reducing, gathering and scattering.

use litesmith_ir::ops::*;
use litesmith_ir::{DType, Result, Type, Value, ensure, error};

use super::{Call, Spelled, one};
use crate::schema::builtins::*;
use crate::schema::kinds::{self, kind_of};

/// A meaning has an op for each element along each side of a window.
const MOST_WINDOW: i64 = 1 << 12;

pub(super) fn spell(c: &mut Call) -> Spelled {
    let Some(input) = c.optional(0) else { return Ok(None) };
    let rank = c.rank(input);
    let each_axis = |numbers: Vec<i64>, count: usize, default: i64| {
        let numbers = if numbers.is_empty() { vec![default; count] } else { numbers };
        let fits = numbers.len() == count && numbers.iter().all(|&n| i32::try_from(n).is_ok());
        fits.then_some(numbers).ok_or_else(|| error!("the options do not fit rank {rank}"))
    };
    one(match c.builtin() {
        STABLEHLO_PAD => {
            let names = ["edge_padding_low", "edge_padding_high", "interior_padding"];
            let [low, high, gaps] = names.map(|name| each_axis(c.list(name), rank, 0));
            let edges: Vec<i64> = low?.into_iter().zip(high?).flat_map(<[i64; 2]>::from).collect();
            let (steps, fill) =
                (Vec::from_iter(gaps?.iter().map(|gap| gap + 1)), c.scalar_input(1)?);
            pad(c, input, &edges, &steps, fill)?
        }
        DILATE => {
            let (steps, fill) = (each_axis(c.known(1)?, rank, 1)?, c.scalar_input(2)?);
            pad(c, input, &vec![0; 2 * rank], &steps, fill)?
        }
        STABLEHLO_REDUCE_WINDOW => {
            let names =
                ["base_dilations", "window_dimensions", "window_strides", "window_dilations"];
            let [steps, size, stride, dilation] =
                names.map(|name| each_axis(c.list(name), rank, 1));
            let (edges, initial) = (each_axis(c.list("padding"), 2 * rank, 0)?, c.scalar_input(1)?);
            let (padded, kind) = (pad(c, input, &edges, &steps?, initial)?, combination(c)?);
            reduce_windows(c, padded, initial, kind, [size?, stride?, dilation?])?
        }
        REDUCE_WINDOW => {
            use BinaryKind::*;
            let kinds = [Add, Mul, Minimum, Maximum, And, Or];
            let kind = kinds.get(c.size("reduce_function").wrapping_sub(1)).copied();
            let [size, stride, dilation] =
                [2, 3, 4].map(|place| each_axis(c.known(place)?, rank, 1));
            let initial = c.scalar_input(1)?;
            reduce_windows(c, input, initial, kind, [size?, stride?, dilation?])?
        }
        STABLEHLO_GATHER => {
            let (shape, sizes) =
                (c.declared[0].clone(), each_axis(c.list("slice_sizes"), rank, 1)?);
            let names = ["offset_dims", "collapsed_slice_dims", "start_index_map"];
            let (flat, _) = flat_indices(c, &shape, names, Some(&sizes))?;
            let elements = c.reshape(input, &[-1])?;
            c.gather(elements, flat, 0)?
        }
        STABLEHLO_SCATTER => {
            let (updates, kind) = (c.input(2)?, combination(c)?);
            let names =
                ["update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims"];
            let shape = c.type_of(updates).clone();
            let (flat, inside) = flat_indices(c, &shape, names, None)?;
            // Updates that fall outside go to one more element, which is dropped.
            let elements = c.reshape(input, &[-1])?;
            let (count, elements) = (c.fixed_size(elements, 0)?, c.pad(elements, &[[0, 1]], 0.0)?);
            let flat = c.build(inside.select(flat, count as f64))?;
            let (flat, updates) = (c.reshape(flat, &[-1, 1])?, c.reshape(updates, &[-1])?);
            let elements = c.scatter(elements, flat, updates, kind)?;
            let elements = c.slice_axis(elements, 0, [0, count as i64, 1])?;
            c.reshape_like(elements, input)?
        }
        _ => return Ok(None),
    })
}

/// How the operator's subgraph combines two elements. `None` if it just takes the new one.
fn combination(c: &mut Call) -> Result<Option<BinaryKind>> {
    use BinaryKind::*;
    let body = c.operator.calls.first().ok_or_else(|| error!("the options name no subgraph"))?;
    let kind = match &c.model.subgraphs[*body].operators[..] {
        [] => return Ok(None),
        [only] => {
            kind_of(kinds::STABLEHLO_BINARY, only.builtin).or(kind_of(kinds::BINARY, only.builtin))
        }
        _ => None,
    };
    let is_scatter = c.builtin() == STABLEHLO_SCATTER;
    let fits = |kind: &_| {
        matches!(kind, Add | Mul | Minimum | Maximum) || !is_scatter && matches!(kind, And | Or)
    };
    kind.filter(fits).map(Some).ok_or_else(|| c.beyond())
}

/// Puts the elements `steps` apart, then pads each axis by a pair of `edges`, or crops it.
fn pad(c: &mut Call, mut x: Value, edges: &[i64], steps: &[i64], fill: Value) -> Result<Value> {
    let padded = |c: &mut Call, input: Value, axis: usize, pair: [i64; 2]| {
        let mut pairs = vec![[0, 0]; c.rank(input)];
        pairs[axis] = pair;
        let amounts = c.amounts(&pairs)?;
        c.op(Pad { input, amounts, fill })
    };
    for (axis, (&step, edges)) in steps.iter().zip(edges.chunks(2)).enumerate() {
        ensure!(step > 0, "a dilation is not positive");
        if step > 1 {
            let spread = c.expand_dims(x, axis + 1)?;
            let spread = padded(c, spread, axis + 1, [0, step - 1])?;
            let spread = c.merge_with_next(spread, axis)?;
            x = c.slice_axis(spread, axis, [0, 1 - step, 1])?;
        }
        if edges.iter().any(|&edge| edge > 0) {
            x = padded(c, x, axis, [edges[0].max(0), edges[1].max(0)])?;
        }
        if edges.iter().any(|&edge| edge < 0) {
            let end = if edges[1] < 0 { edges[1] } else { Span::open_bounds(1)[1] };
            x = c.slice_axis(x, axis, [(-edges[0]).max(0), end, 1])?;
        }
    }
    Ok(x)
}

/// Every kind is associative and commutative, so the axes are reduced one after another.
fn reduce_windows(
    c: &mut Call,
    mut x: Value,
    initial: Value,
    kind: Option<BinaryKind>,
    [size, stride, dilation]: [Vec<i64>; 3],
) -> Result<Value> {
    let kind =
        kind.filter(|_| size.iter().all(|&size| size <= MOST_WINDOW)).ok_or_else(|| c.beyond())?;
    ensure!(size.iter().chain(&stride).chain(&dilation).all(|&n| n > 0), "a window is empty");
    for axis in (0..size.len()).filter(|&axis| size[axis] > 1 || stride[axis] > 1) {
        let tap = |c: &mut Call, tap: i64| {
            let left = (size[axis] - 1 - tap) * dilation[axis];
            let end = if left > 0 { -left } else { Span::open_bounds(1)[1] };
            c.slice_axis(x, axis, [tap * dilation[axis], end, stride[axis]])
        };
        let first = tap(c, 0)?;
        x = (1..size[axis]).try_fold(first, |sum, index| {
            let next = tap(c, index)?;
            c.build(sum.binary(kind, next))
        })?;
    }
    c.build(x.binary(kind, initial))
}

/// For each element of `windows`, its flat index in the first operand, and whether it lies inside.
/// The options of these `names` list which axes of `windows` run within a window, which axes of the
/// operand a window lacks, and which of them the second operand has starts for. Windows of given
/// `sizes` are moved so that they fit.
fn flat_indices(
    c: &mut Call,
    windows: &Type,
    names: [&str; 3],
    sizes: Option<&[i64]>,
) -> Result<(Value, Value)> {
    let ([input, starts], [within, lacking, started]) =
        (c.operands()?, names.map(|name| c.list(name)));
    let (shape, extents) = (c.type_of(input).extents(), windows.extents());
    let (shape, extents) = shape.zip(extents).ok_or_else(|| c.beyond())?;
    let unit_but = |kept: &dyn Fn(i64) -> bool| -> Vec<i64> {
        (0..).zip(&extents).map(|(axis, &size)| if kept(axis) { size as i64 } else { 1 }).collect()
    };
    let (starts, vector_axis) = (c.build(starts.cast(DType::I32))?, c.size("index_vector_dim"));
    let starts = if vector_axis == c.rank(starts) { c.append_axes(starts, 1)? } else { starts };
    ensure!(vector_axis < c.rank(starts), "the starts have no axis {vector_axis}");

    let (mut flat, mut inside) = (c.scalar(DType::I32, 0.0), c.scalar(DType::Bool, 1.0));
    let mut within_axes = within.iter();
    for (axis, &size) in (0..).zip(&shape) {
        let mut at = c.scalar(DType::I32, 0.0);
        if let Some(place) = started.iter().position(|&each| each == axis) {
            let start = c.index_axis(starts, vector_axis, place as i64)?;
            at = c.reshape(start, &unit_but(&|axis| !within.contains(&axis)))?;
        }
        if let Some(sizes) = sizes {
            at = c.build(at.at_most((size as i64 - sizes[axis as usize]) as f64).at_least(0.0))?;
        }
        if !lacking.contains(&axis) {
            let own = *within_axes.next().ok_or_else(|| error!("a window has too few axes"))?;
            let count = c.scalar(DType::I32, extents[windows.axis(own)?] as f64);
            let offsets = c.count_up_to(count)?;
            let offsets = c.reshape(offsets, &unit_but(&|axis| axis == own))?;
            at = c.build(at + offsets)?;
        }
        inside = c.build(inside.and(at.not_below(0.0)).and(at.below(size as f64)))?;
        flat = c.build(flat * size as f64 + at)?;
    }
    let shape = c.vector(&unit_but(&|_| true));
    Ok((c.op(BroadcastTo { input: flat, shape })?, inside))
}
