//! Constants, and ops that only move elements.

use super::prelude::*;
use crate::read::edges;

pub const OPS: Table = &[
    ("constant chlo.constant", constant),
    ("chlo.constant_like", |n| {
        let number =
            n.real("value").or_else(|_| n.int_or("value", 0).map(|number| number as f64))?;
        let like = n.operand(0)?;
        let dtype = n.dtype(like);
        Ok(smallvec![Item::spread(n.scalar(dtype, number), n.shape_of(like)?)])
    }),
    ("iota", |n| fixed_shape(n).and_then(|shape| iota(n, shape))),
    ("dynamic_iota", |n| n.sizes_at(0).and_then(|shape| iota(n, shape))),
    ("reshape", |n| {
        let sizes = Vec::from_iter(n.result_shape()?.iter().map(|size| size.fixed().unwrap_or(-1)));
        let shape = n.vector(&sizes);
        reshape(n, shape)
    }),
    ("dynamic_reshape", |n| n.sizes_at(1).and_then(|shape| reshape(n, shape))),
    ("broadcast_in_dim", broadcast_in_dim),
    ("dynamic_broadcast_in_dim", |n| {
        let (axes, shape) = (n.counts("broadcast_dimensions")?, n.sizes_at(1)?);
        broadcast(n, &axes, shape)
    }),
    ("broadcast", |n| {
        let (added, input) = (n.ints("broadcast_sizes")?, n.operand(0)?);
        let sizes = [vec![n.vector(&added)], n.sizes_of(input)?].concat();
        Ok(smallvec![Item::spread(input, n.join_sizes(&sizes)?)])
    }),
    ("transpose", |n| {
        let (input, order) = (n.operand(0)?, n.counts("permutation")?);
        one(n.transpose(input, &order)?)
    }),
    ("reverse", |n| {
        let (input, axes) = (n.operand(0)?, n.counts("dimensions")?);
        ensure!(
            axes.iter().all(|&axis| axis < n.rank(input)),
            "{axes:?} are not axes of {}",
            n.type_of(input)
        );
        one(if axes.is_empty() { input } else { n.reverse(input, &axes)? })
    }),
    ("concatenate", |n| {
        let (inputs, axis) = (n.operands_from(0)?, n.count("dimension")?);
        one(n.concat(inputs, axis)?)
    }),
    ("slice", |n| {
        let [begin, end, step] =
            ["start_indices", "limit_indices", "strides"].map(|name| n.ints(name));
        let (input, begin, end, step) =
            (n.operand(0)?, n.vector(&begin?), n.vector(&end?), n.vector(&step?));
        one(if n.rank(input) == 0 { input } else { n.op(Slice { input, begin, end, step })? })
    }),
    ("real_dynamic_slice", real_dynamic_slice),
    ("pad", |n| {
        let ([input, fill], interior) = (n.operands()?, n.counts("interior_padding")?);
        let edges = n.ints("edge_padding_low")?.into_iter().zip(n.ints("edge_padding_high")?);
        one(general::pad(n, input, fill, &Vec::from_iter(edges.map(<[_; 2]>::from)), &interior)?)
    }),
    ("dynamic_pad", |n| {
        let ([input, fill], edges) = (n.operands()?, [n.sizes_at(2)?, n.sizes_at(3)?]);
        let interior = n
            .constant_at(4, "the interior padding")?
            .into_iter()
            .map(|gap| u16::try_from(gap).map(usize::from));
        let interior = interior
            .collect::<Result<Vec<_>, _>>()
            .map_err(|_| error!("its padding is out of range"))?;
        one(general::pad_by(n, input, fill, edges, &interior)?)
    }),
    ("get_dimension_size", |n| {
        let input = if let Item::Complex(z) = n.item(0)? { z.real } else { n.operand(0)? };
        let axis = n.axis("dimension", input)?;
        one(n.size_of(input, axis)?)
    }),
    ("set_dimension_size", |n| {
        let (input, size, zero) = (n.operand(0)?, n.sizes_at(1)?, n.scalar(DType::I32, 0.0));
        let axis = n.axis("dimension", input)?;
        // An open axis may grow up to its bound, with any values.
        let (present, is_open) = (n.size_of(input, axis)?, n.shape(input)[axis].fixed().is_none());
        let missing = n.build((size - present).at_least(0.0))?;
        let input = if is_open { n.pad_axis(input, axis, [zero, missing], 0.0)? } else { input };
        one(n.extract_axis(input, axis, zero, size)?)
    }),
];

/// Whether each element of the op's result is one of its operands' or attributes'.
pub fn only_moves(name: &str) -> bool {
    let names = "constant reshape dynamic_reshape broadcast broadcast_in_dim dynamic_broadcast_in_dim transpose reverse \
        concatenate slice real_dynamic_slice dynamic_slice dynamic_update_slice pad dynamic_pad gather dynamic_gather select";
    names.split(' ').any(|known| known == name)
}

fn fixed_shape(n: &mut Node) -> Result<Value> {
    let sizes: Option<Vec<i64>> = n.result_shape()?.iter().map(Dim::fixed).collect();
    Ok(n.vector(&sizes.ok_or_else(|| error!("its result must have a fixed shape"))?))
}

fn constant(n: &mut Node) -> Result<Items> {
    let Some(Attribute::Dense(dense)) = n.attribute("value") else {
        bail!("its value must be a dense tensor")
    };
    let element = n.result_element()?;
    if let Element::Quantized { grid, storage, .. } = element {
        let values = dense.constant()?;
        litesmith_ir::Type::fixed(values.dtype(), values.shape())
            .quantized(*storage, grid.clone())
            .check()?;
        ensure!(values.dtype() == *storage, "its value is not {element}");
        // Biases are no smaller than floats.
        let value = if storage.width() < 4 {
            n.quantized_literal(values, Some(grid.clone()))
        } else {
            n.literal(values.dequantized(grid))
        };
        return Ok(smallvec![edges::entering(n, value, element)?]);
    }
    let value = n.literal(if element.stored()? == DType::C64 {
        dense.constant()?
    } else {
        dense.values()?
    });
    // A definition's constants follow its operands into wider types.
    let value = match (n.dtype(value), element.stored()?) {
        (DType::F32, wide @ DType::F64) | (DType::I32, wide @ DType::I64) => {
            n.build(value.cast(wide))?
        }
        _ => value,
    };
    Ok(smallvec![match edges::entering(n, value, element)? {
        Item::Tensor(small) if n.rank(small) < n.result_shape()?.len() =>
            Item::spread(small, fixed_shape(n)?),
        item => item,
    }])
}

fn iota(n: &mut Node, shape: Value) -> Result<Items> {
    let (axis, rank, to) = (n.count("iota_dimension")?, n.fixed_size(shape, 0)?, n.result_dtype()?);
    ensure!(axis < rank, "there is no axis {axis} in rank {rank}");
    let size = n.index_axis(shape, 0, axis as i64)?;
    let counted = n.count_up_to(size)?;
    let counted = n.build(counted.cast(to))?;
    let small = n.append_axes(counted, rank - axis - 1)?;
    let counts = (to.width() >= 4 && to.is_integer()).then_some(axis);
    Ok(smallvec![Item::Spread(Spread { small, shape, counts })])
}

fn reshape(n: &mut Node, shape: Value) -> Result<Items> {
    let is_stated = n.integers(shape).is_none_or(|sizes| !sizes.contains(&-1));
    if let Item::Spread(Spread { small, .. }) = n.item(0)?
        && n.rank(small) == 0
        && is_stated
    {
        return Ok(smallvec![Item::spread(small, shape)]);
    }
    let input = n.operand(0)?;
    let reshaped = n.op(Reshape { input, shape })?;
    one(if n.type_of(reshaped).same_shape(n.type_of(input)) { input } else { reshaped })
}

/// An open size of the result is one of the operand's.
fn broadcast_in_dim(n: &mut Node) -> Result<Items> {
    let (axes, mut sizes) = (n.counts("broadcast_dimensions")?, Vec::new());
    for (axis, size) in n.result_shape()?.iter().enumerate() {
        sizes.push(match (size.fixed(), axes.iter().position(|&own| own == axis)) {
            (Some(size), _) => n.scalar(DType::I32, size as f64),
            (None, Some(own)) => n.operand(0).and_then(|input| n.size_of(input, own))?,
            (None, None) => bail!("its result must have a fixed shape"),
        });
    }
    let shape = n.join_sizes(&sizes)?;
    broadcast(n, &axes, shape)
}

/// `axes` says where each axis of the operand goes.
fn broadcast(n: &mut Node, axes: &[usize], shape: Value) -> Result<Items> {
    let rank = n.fixed_size(shape, 0)?;
    let (small, counts) = match n.item(0)? {
        Item::Spread(spread) => {
            (spread.small, spread.counts.and_then(|axis| axes.get(axis).copied()))
        }
        _ => (n.operand(0)?, None),
    };
    // A scalar stays one, and a broadcast may lack leading axes.
    let own = axes.len().checked_sub(n.rank(small)).map(|missing| &axes[missing..]);
    let own = own.filter(|_| rank <= 64 && axes.iter().all(|&axis| axis < rank));
    let own =
        own.ok_or_else(|| error!("{axes:?} do not place the axes of {}", n.type_of(small)))?;
    if own.is_empty() {
        return Ok(smallvec![if rank == 0 {
            Item::Tensor(small)
        } else {
            Item::spread(small, shape)
        }]);
    }
    let mut order = Vec::from_iter(0..own.len());
    order.sort_by_key(|&axis| own[axis]);
    let sorted = n.transpose(small, &order)?;
    let small = n.merge_axes(
        sorted,
        &Vec::from_iter((0..rank).map(|axis| usize::from(own.contains(&axis)))),
    )?;
    let counts = counts.filter(|&axis| {
        n.tracked(shape).is_some_and(|sizes| sizes[axis].same_as(&n.shape(small)[axis]))
    });
    Ok(smallvec![Item::Spread(Spread { small, shape, counts })])
}

/// JAX gives the limits as the starts plus the sizes, which may be known though the starts are not.
fn real_dynamic_slice(n: &mut Node) -> Result<Items> {
    let (input, begin, end, step) = (n.operand(0)?, n.sizes_at(1)?, n.sizes_at(2)?, n.sizes_at(3)?);
    if n.splat(step) != Some(1.0) || n.constant(begin).is_some() {
        return one(n.op(Slice { input, begin, end, step })?);
    }
    let size = match n.producer(end).map(|node| n.op_of(node)) {
        Some(&Op::Binary(Binary { kind: BinaryKind::Add, lhs, rhs, .. })) if lhs == begin => rhs,
        _ => n.build(end - begin)?,
    };
    one(n.op(Extract { input, begin, size })?)
}
