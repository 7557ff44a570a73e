//! Tensor lists, and the `TensorArray`s that came before them.

use smallvec::smallvec;

use super::prelude::*;
use crate::items::{List, Rows};
use crate::tensors;

pub const OPS: Table = &[
    ("TensorListReserve", |n| n.sizes_at(1).and_then(|count| give(reserve(n, count, Some(0))?))),
    ("EmptyTensorList", |n| give(empty(n, 0)?)),
    ("TensorListFromTensor", |n| give(stored(n.operand(0)?, false))),
    ("TensorListLength", |n| one(length(n, &at(n, 0)?)?)),
    ("TensorListElementShape", element_shape),
    ("TensorListGetItem TensorListGather", |n| read(n, 0, 1)),
    ("TensorListSetItem", |n| write(n, 0)),
    ("TensorListPushBack", push),
    ("TensorListPopBack", pop),
    ("TensorListResize", |n| n.sizes_at(1).and_then(|count| give(resize(n, at(n, 0)?, count)?))),
    ("TensorListStack", stack),
    ("TensorListConcat TensorListConcatV2", |n| concat(n, 0)),
    ("TensorListScatterIntoExistingList", |n| scatter(n, at(n, 0)?, [2, 1])),
    ("TensorListScatter TensorListScatterV2", scatter_into_new),
    ("TensorArrayV3", array),
    ("TensorArraySizeV3", |n| one(length(n, &at(n, 1)?)?)),
    ("TensorArrayReadV3 TensorArrayGatherV3", |n| read(n, 2, 1)),
    ("TensorArrayWriteV3", |n| write(n, 3)),
    ("TensorArrayConcatV3", |n| concat(n, 1)),
    ("TensorArrayScatterV3", |n| scatter(n, at(n, 3)?, [1, 2])),
    ("TensorArrayCloseV3", |_| many([])),
];

fn give(list: List) -> Result<Items> {
    Ok(smallvec![Item::List(list)])
}

fn at(n: &Node, index: usize) -> Result<List> {
    if let Item::List(list) = n.item(index)? {
        Ok(list)
    } else {
        Err(error!("its input is not a list"))
    }
}

fn stored(tensor: Value, grows: bool) -> List {
    List { rows: Rows::Stored { tensor, uniform: true }, grows }
}

fn length(n: &mut Node, list: &List) -> Result<Value> {
    match list.rows {
        Rows::Pending(count) => Ok(count),
        Rows::Stored { tensor, .. } => n.size_of(tensor, 0),
    }
}

/// The type of an element, if the node states all of its sizes: in an input, or else an attribute.
fn stated_element(n: &mut Node, shape_input: Option<usize>) -> Result<Option<Type>> {
    let dtype = n.dtype_or("element_dtype", n.dtype_or("dtype", DType::F32)?)?;
    let sizes = match shape_input {
        Some(index) => n.sizes_at(index).map(|shape| {
            n.sizes(shape).ok().filter(|_| n.rank(shape) == 1).map(|sizes| sizes.to_vec())
        })?,
        None => tensors::dims(
            n.attribute("element_shape")?.and_then(|attribute| attribute.shape).as_ref(),
        ),
    };
    Ok(sizes
        .filter(|sizes| sizes.iter().all(|size| size.at_least(0)))
        .map(|sizes| Type::new(dtype, sizes)))
}

fn reserve(n: &mut Node, count: Value, shape_input: Option<usize>) -> Result<List> {
    let rows = match stated_element(n, shape_input)? {
        Some(element) => Rows::zeros(n, count, &element)?,
        None => Rows::Pending(count),
    };
    Ok(List { rows, grows: n.flag("dynamic_size")? })
}

fn empty(n: &mut Node, shape_input: usize) -> Result<List> {
    let zero = n.scalar(DType::I32, 0.0);
    reserve(n, zero, Some(shape_input))
}

fn array(n: &mut Node) -> Result<Items> {
    let count = n.sizes_at(0)?;
    Ok(smallvec![Item::Nothing, Item::List(reserve(n, count, None)?)])
}

/// The rows, for an op that reads them. With `as_written`, it must see each in its own shape.
fn rows(n: &mut Node, list: &List, as_written: bool) -> Result<Value> {
    let rows = match list.rows {
        Rows::Pending(count) => {
            let shape_input = n.op_name().starts_with("TensorList").then(|| n.inputs.len() - 1);
            stated_element(n, shape_input)?
                .map(|element| Rows::zeros(n, count, &element))
                .transpose()?
        }
        ref stored => Some(stored.clone()),
    };
    match rows {
        Some(Rows::Stored { tensor, uniform }) if uniform || !as_written => Ok(tensor),
        _ => Err(error!("the list's elements have no one known shape").help(
            "give the `TensorArray` an `element_shape`, or fix open sizes with `--input-shape`",
        )),
    }
}

/// The rows of `list`, in a shape that can take the `new` ones, and whether all have that shape.
fn ready_for(n: &mut Node, list: &List, new: Value) -> Result<(Value, bool)> {
    let (count, mut sizes) = (length(n, list)?, n.sizes_of(new)?);
    ensure!(!sizes.is_empty(), "a scalar has no rows");
    let (input, was_written) = match list.rows {
        Rows::Stored { tensor, uniform }
            if n.shape(tensor)[1..].iter().zip(&n.shape(new)[1..]).all(|(a, b)| a.same_as(b)) =>
        {
            return Ok((tensor, uniform));
        }
        Rows::Stored { tensor, .. } => (tensor, true),
        Rows::Pending(_) => {
            let dtype = n.dtype(new);
            (n.zeros(dtype, &[]), false)
        }
    };
    sizes[0] = count;
    let shape = n.join_sizes(&sizes)?;
    Ok((n.op(BroadcastTo { input, shape })?, !was_written))
}

fn resize(n: &mut Node, list: List, count: Value) -> Result<List> {
    let Rows::Stored { tensor, uniform } = list.rows else {
        return Ok(List { rows: Rows::Pending(count), ..list });
    };
    let (zero, size) = (n.scalar(DType::I32, 0.0), n.size_of(tensor, 0)?);
    let missing = n.build((count - size).at_least(0.0))?;
    let padded = n.pad_axis(tensor, 0, [zero, missing], 0.0)?;
    Ok(List {
        rows: Rows::Stored { tensor: n.extract_axis(padded, 0, zero, count)?, uniform },
        ..list
    })
}

fn at_least_as_long(n: &mut Node, list: List, needed: Formula) -> Result<List> {
    let count = length(n, &list).and_then(|count| n.build(needed.at_least(count)))?;
    resize(n, list, count)
}

fn element_shape(n: &mut Node) -> Result<Items> {
    let (list, to) = (at(n, 0)?, n.dtype_or("shape_type", DType::I32)?);
    let shape = rows(n, &list, true).and_then(|input| n.op(Shape { input, to }))?;
    one(n.slice_axis(shape, 0, [1, i64::MAX, 1])?)
}

fn read(n: &mut Node, list_input: usize, index_input: usize) -> Result<Items> {
    let (list, indices) = (at(n, list_input)?, n.sizes_at(index_input)?);
    // TensorFlow itself refuses to stack elements of different shapes.
    let as_written = n.rank(indices) == 0;
    let rows = rows(n, &list, as_written)?;
    one(if counts_rows_of(n, indices, rows) { rows } else { n.gather(rows, indices, 0)? })
}

/// Whether `indices` are 0, 1, ... for as many rows as `rows` has.
fn counts_rows_of(n: &Node, indices: Value, rows: Value) -> bool {
    let is_range = |node| matches!(*n.op_of(node), Op::Range(Range { start, step, .. }) if (n.splat(start), n.splat(step)) == (Some(0.0), Some(1.0)));
    let counts = n.producer(indices).is_some_and(is_range)
        || n.integers(indices).is_some_and(|all| all.iter().copied().eq(0..all.len() as i64));
    counts
        && n.rank(indices) == 1
        && n.rank(rows) > 0
        && n.shape(indices)[0].same_as(&n.shape(rows)[0])
}

fn write(n: &mut Node, list_input: usize) -> Result<Items> {
    let (mut list, index, element) = (at(n, list_input)?, n.sizes_at(1)?, n.operand(2)?);
    if list.grows || n.flag("resize_if_index_out_of_bounds")? {
        list = at_least_as_long(n, list, index + 1.0)?;
    }
    let (mut update, zeros) = (n.expand_dims(element, 0)?, vec![0; n.rank(element)]);
    let ((input, uniform), zeros) = (ready_for(n, &list, update)?, n.vector(&zeros));
    let begin = n.join_sizes(&[index, zeros])?;
    // A list whose length depends on data may be empty. LiteRT checks that the update fits even in
    // a loop that never runs.
    if n.shape(input)[0] == Dim::Unknown && !list.grows {
        let (zero, count) = (n.scalar(DType::I32, 0.0), n.size_of(input, 0)?);
        update =
            n.build(count.at_most(1.0)).and_then(|rows| n.extract_axis(update, 0, zero, rows))?;
    }
    give(List {
        rows: Rows::Stored { tensor: n.op(Overwrite { input, update, begin })?, uniform },
        ..list
    })
}

fn push(n: &mut Node) -> Result<Items> {
    let (list, last) = (at(n, 0)?, n.operand(1).and_then(|element| n.expand_dims(element, 0))?);
    let (earlier, uniform) = ready_for(n, &list, last)?;
    give(List { rows: Rows::Stored { tensor: n.concat(vec![earlier, last], 0)?, uniform }, ..list })
}

fn pop(n: &mut Node) -> Result<Items> {
    let list = at(n, 0)?;
    let rows = rows(n, &list, true)?;
    Ok(smallvec![
        Item::List(stored(n.slice_axis(rows, 0, [0, -1, 1])?, list.grows)),
        Item::Tensor(n.index_axis(rows, 0, -1)?)
    ])
}

fn stack(n: &mut Node) -> Result<Items> {
    let list = at(n, 0)?;
    one(rows(n, &list, false)?)
}

/// The elements joined along their first axis, and the size that each has there.
fn concat(n: &mut Node, list_input: usize) -> Result<Items> {
    let list = at(n, list_input)?;
    let rows = rows(n, &list, true)?;
    let (count, each) = (n.size_of(rows, 0)?, n.size_of(rows, 1)?);
    let (input, shape) = (n.build(each.cast(DType::I64))?, n.join_sizes(&[count])?);
    many([n.merge_with_next(rows, 0)?, n.op(BroadcastTo { input, shape })?])
}

fn scatter_into_new(n: &mut Node) -> Result<Items> {
    let stated = if n.inputs.len() > 3 { n.sizes_at(3)? } else { n.scalar(DType::I32, 0.0) };
    let count = n.build(stated.at_least(0.0))?;
    scatter(n, List { rows: Rows::Pending(count), grows: false }, [1, 0])
}

fn scatter(n: &mut Node, list: List, [index_input, rows_input]: [usize; 2]) -> Result<Items> {
    let (indices, new, count) =
        (n.sizes_at(index_input)?, n.operand(rows_input)?, length(n, &list)?);
    if counts_rows_of(n, indices, new) {
        let covers = |own: &[Dim]| n.shape(new)[0].at_least(own[0].clone());
        if matches!(list.rows, Rows::Pending(_)) || n.tracked(count).is_some_and(covers) {
            return give(at_least_as_long(n, stored(new, list.grows), count.into())?);
        }
    }
    let last = n
        .pad(indices, &[[1, 0]], -1.0)
        .and_then(|all| n.reduce(ReduceKind::Max, all, &[0], false))?;
    let list = at_least_as_long(n, list, last + 1.0)?;
    let ((rows, uniform), places) = (ready_for(n, &list, new)?, n.append_axes(indices, 1)?);
    give(List {
        rows: Rows::Stored { tensor: n.scatter(rows, places, new, None)?, uniform },
        ..list
    })
}
