//! Layers that move elements.

use super::images::resize;
use super::prelude::*;

pub const LAYERS: Table = &[
    ("Reshape", "target_shape", reshape),
    ("Flatten", "data_format", flatten),
    ("Permute", "dims", |c| {
        let (x, dims) = (c.input()?, c.whole_numbers("dims")?.unwrap_or_default());
        let order = [0]
            .into_iter()
            .chain(dims)
            .map(|axis| c.type_of(x).axis(axis))
            .collect::<Result<Vec<_>>>()?;
        Ok(c.transpose(x, &order)?.into())
    }),
    ("RepeatVector", "n", |c| {
        let (x, count) = (c.input()?, c.size("n")?);
        let (input, multiples) = (c.expand_dims(x, 1)?, c.vector(&[1, count as i64, 1]));
        Ok(c.op(Tile { input, multiples })?.into())
    }),
    ("ZeroPadding1D ZeroPadding2D ZeroPadding3D", "padding data_format", |c| {
        let (x, pairs) = (c.spatial_input()?, margins(c, "padding")?);
        Ok(c.channels_last(x, |c, x| c.pad(x, &[&[[0, 0]], &pairs[..], &[[0, 0]]].concat(), 0.0))?
            .into())
    }),
    ("Cropping1D Cropping2D Cropping3D", "cropping data_format", crop),
    ("UpSampling1D UpSampling3D", "size data_format", upsample_by_repeating),
    ("UpSampling2D", "size data_format interpolation", upsample_image),
];

fn reshape(c: &mut Call) -> Result<Argument> {
    let (x, target) = (c.input()?, c.whole_numbers("target_shape")?.unwrap_or_default());
    let rank = c.type_of(x).axis(-1)? + 1;
    // Working out the size that is left open spares the runtime from knowing the batch.
    let known: f64 = target.iter().filter(|&&size| size != -1).map(|&size| size as f64).product();
    let (count, mut sizes) = (c.count_of(x, 1..rank)?, vec![c.size_of(x, 0)?]);
    for size in target {
        sizes.push(if size == -1 && known >= 1.0 {
            c.build(count.floor_div(known))?
        } else {
            c.scalar(DType::I32, size as f64)
        });
    }
    Ok(c.reshape_to(x, &sizes)?.into())
}

fn flatten(c: &mut Call) -> Result<Argument> {
    let mut x = c.input()?;
    let last = c.type_of(x).axis(-1)?;
    if c.channels_first()? && last > 1 {
        x = c.move_axis(x, 1, last)?;
    }
    Ok(c.merge_axes(x, &[1, last])?.into())
}

/// What goes before and after each spatial axis.
fn margins(c: &Call, option: &str) -> Result<Vec<[i64; 2]>> {
    let (numbers, axes) = (c.whole_numbers(option)?.unwrap_or_default(), c.layer.spatial_axes());
    ensure!(numbers.iter().all(|&number| number >= 0), "`{option}` cannot be negative");
    Ok(match numbers[..] {
        [all] => vec![[all; 2]; axes],
        _ if numbers.len() == axes => numbers.iter().map(|&both| [both; 2]).collect(),
        _ if numbers.len() == 2 * axes => numbers.as_chunks().0.to_vec(),
        _ => bail!("`{option}` cannot be {numbers:?}"),
    })
}

fn crop(c: &mut Call) -> Result<Argument> {
    let (x, pairs) = (c.spatial_input()?, margins(c, "cropping")?);
    let y = c.channels_last(x, |c, x| {
        pairs.iter().zip(1..).try_fold(x, |x, (&[before, after], axis)| {
            c.slice_axis(x, axis, [before, if after == 0 { i64::MAX } else { -after }, 1])
        })
    })?;
    Ok(y.into())
}

fn upsample_by_repeating(c: &mut Call) -> Result<Argument> {
    let (x, factors) = (c.spatial_input()?, c.sizes("size", c.layer.spatial_axes())?);
    let y = c.channels_last(x, |c, x| {
        factors
            .iter()
            .zip(1..)
            .try_fold(x, |x, (&factor, axis)| crate::functions::repeat_along(c, x, axis, factor))
    })?;
    Ok(y.into())
}

fn upsample_image(c: &mut Call) -> Result<Argument> {
    let (x, factors) = (c.spatial_input()?, c.sizes("size", 2)?);
    let method = c.text_or("interpolation", "nearest")?;
    let y = c.channels_last(x, |c, x| {
        let sizes = c.sizes_of(x)?;
        let sides =
            [c.build(sizes[1] * factors[0] as f64)?, c.build(sizes[2] * factors[1] as f64)?];
        let size = c.join_sizes(&sides)?;
        resize(c, x, size, &method, false)
    })?;
    Ok(y.into())
}
