//! Padding that may crop, and may go between the elements.

use litesmith_ir::ops::{Extract, Known, Pad};
use litesmith_ir::{Builder, Result, Value, ensure};

/// `edges` go before and after each axis, and crop if they are negative. `interior` goes between
/// neighbours.
pub fn pad(
    b: &mut Builder,
    mut x: Value,
    fill: Value,
    edges: &[[i64; 2]],
    interior: &[usize],
) -> Result<Value> {
    ensure!(
        [edges.len(), interior.len()] == [b.rank(x); 2],
        "its padding does not fit {}",
        b.type_of(x)
    );
    ensure!(
        edges.as_flattened().iter().all(|&amount| i32::try_from(amount).is_ok()),
        "its padding is out of range"
    );
    let mut edges = edges.to_vec();
    for (axis, &gap) in interior.iter().enumerate() {
        if gap > 0 && b.shape(x)[axis].fixed().is_none_or(|size| size > 1) {
            x = b.along_axis(x, axis, |b, x| {
                let apart = b.expand_dims(x, 2)?;
                let apart = grow(b, apart, fill, &[[0, 0], [0, 0], [0, gap as i64], [0, 0]])?;
                b.merge_with_next(apart, 1)
            })?;
            // The last element has got a gap too.
            edges[axis][1] -= gap as i64;
        }
    }
    x = grow(b, x, fill, &edges)?;
    for (axis, &[before, after]) in
        edges.iter().enumerate().filter(|(_, pair)| pair[0].min(pair[1]) < 0)
    {
        x =
            b.slice_axis(x, axis, [(-before).max(0), if after < 0 { after } else { i64::MAX }, 1])?;
    }
    Ok(x)
}

fn grow(b: &mut Builder, input: Value, fill: Value, edges: &[[i64; 2]]) -> Result<Value> {
    if edges.as_flattened().iter().all(|&amount| amount <= 0) {
        return Ok(input);
    }
    let amounts =
        b.amounts(&Vec::from_iter(edges.iter().map(|pair| pair.map(|amount| amount.max(0)))))?;
    b.op(Pad { input, amounts, fill })
}

/// [`pad`] by amounts that are `i32` vectors, and may be computed.
pub fn pad_by(
    b: &mut Builder,
    x: Value,
    fill: Value,
    [low, high]: [Value; 2],
    interior: &[usize],
) -> Result<Value> {
    if let (Some(low), Some(high)) = (b.integers(low), b.integers(high)) {
        return pad(
            b,
            x,
            fill,
            &Vec::from_iter(low.into_iter().zip(high).map(<[_; 2]>::from)),
            interior,
        );
    }
    let spread = pad(b, x, fill, &vec![[0, 0]; b.rank(x)], interior)?;
    let amounts = b.stack(&[low, high], 1)?;
    if b.tracked(amounts).is_some_and(|all| all.iter().all(|amount| amount.at_least(0))) {
        return b.op(Pad { input: spread, amounts, fill });
    }
    let (amounts, shape) = (b.build(amounts.at_least(0.0))?, b.shape_of(spread)?);
    let input = b.op(Pad { input: spread, amounts, fill })?;
    let (begin, size) = (b.build((-low).at_least(0.0))?, b.build(shape + low + high)?);
    b.op(Extract { input, begin, size })
}
