//! Pools over windows, over whole images, and to a given size.

use litesmith_ir::compose::Convolution;

use super::convolution::Window;
use super::prelude::*;

const WINDOW: &str = "pool_size strides padding data_format";
const GLOBAL: &str = "mask data_format keepdims";
const ADAPTIVE: &str = "output_size data_format";

pub const LAYERS: Table = &[
    ("MaxPooling1D MaxPooling2D MaxPooling3D", WINDOW, |c| pool(c, PoolKind::Max)),
    ("AveragePooling1D AveragePooling2D AveragePooling3D", WINDOW, |c| pool(c, PoolKind::Average)),
    ("GlobalMaxPooling1D GlobalMaxPooling2D GlobalMaxPooling3D", GLOBAL, |c| {
        global(c, ReduceKind::Max)
    }),
    ("GlobalAveragePooling2D GlobalAveragePooling3D", GLOBAL, |c| global(c, ReduceKind::Mean)),
    ("GlobalAveragePooling1D", GLOBAL, masked_average),
    ("AdaptiveMaxPooling1D AdaptiveMaxPooling2D AdaptiveMaxPooling3D", ADAPTIVE, |c| {
        adaptive(c, PoolKind::Max)
    }),
    ("AdaptiveAveragePooling1D AdaptiveAveragePooling2D AdaptiveAveragePooling3D", ADAPTIVE, |c| {
        adaptive(c, PoolKind::Average)
    }),
];

fn pool(c: &mut Call, kind: PoolKind) -> Result<Argument> {
    c.spatial_input()?;
    let (x, Window { size, mut how }) = (c.floats()?, Window::of(c, "pool_size")?);
    if c.get("strides")?.is_none() {
        how.stride = size.clone();
    }
    Ok(c.channels_last(x, |c, x| c.pool(kind, x, &size, &how))?.into())
}

fn global(c: &mut Call, kind: ReduceKind) -> Result<Argument> {
    let (x, axes) = (c.spatial_input()?, Vec::from_iter(1..=c.layer.spatial_axes()));
    let reduce = |c: &mut Call, x, keep_dims| c.reduce(kind, x, &axes, keep_dims);
    let y = match (c.flag("keepdims")?, c.channels_first()?) {
        (true, _) => c.channels_last(x, |c, x| reduce(c, x, true))?,
        (false, false) => reduce(c, x, false)?,
        (false, true) => {
            let moved = c.move_axis(x, 1, axes.len() + 1)?;
            reduce(c, moved, false)?
        }
    };
    Ok(y.into())
}

fn masked_average(c: &mut Call) -> Result<Argument> {
    let Some(mask) = c.mask()? else { return global(c, ReduceKind::Mean) };
    let (x, keep_dims) = (c.spatial_input()?, c.flag("keepdims")?);
    let (steps, channels) = if c.channels_first()? { (2, 1) } else { (1, 2) };
    let weights = c.build(mask.cast(DType::F32))?;
    let weights = c.expand_dims(weights, channels)?;
    let kept = c.build(x * weights)?;
    let [sum, count] = [kept, weights].map(|x| c.reduce(ReduceKind::Sum, x, &[steps], keep_dims));
    c.give(sum? / count?)
}

fn adaptive(c: &mut Call, kind: PoolKind) -> Result<Argument> {
    let (x, axes) = (c.spatial_input()?, c.layer.spatial_axes());
    let counts = c.sizes("output_size", axes)?;
    let y = c.channels_last(x, |c, x| {
        let sides = (1..=axes).map(|axis| c.fixed_size(x, axis)).collect::<Result<Vec<_>>>()?;
        let pairs = || sides.iter().copied().zip(counts.iter().copied());
        if pairs().all(|(side, count)| side.is_multiple_of(count)) {
            let size: Vec<usize> = pairs().map(|(side, count)| side / count).collect();
            return c.pool(
                kind,
                x,
                &size,
                &Convolution { stride: size.clone(), ..Convolution::plain(axes) },
            );
        }
        let kind = if kind == PoolKind::Max { ReduceKind::Max } else { ReduceKind::Mean };
        pairs().zip(1..).try_fold(x, |x, ((side, count), axis)| {
            ensure!(count <= 4096, "an output size of {count} is over the limit");
            let window = |index: usize| {
                let (start, end) = (index * side / count, ((index + 1) * side).div_ceil(count));
                let part = c.slice_axis(x, axis, [start as i64, end as i64, 1])?;
                c.reduce(kind, part, &[axis], true)
            };
            let windows = (0..count).map(window).collect::<Result<_>>()?;
            c.concat(windows, axis)
        })
    })?;
    Ok(y.into())
}
