//! Pooling, resizing, and moving pixels between axes.

use litesmith_kernels::resize::{self, Sampling};
use litesmith_kernels::window;

use super::indexing::take;
use super::padding::{inner_view, padded};
use super::*;
use crate::evaluate::Env;
use crate::{Builder, Dim, Tensor, ensure};

impl Pool {
    pub(super) fn sliding(&self) -> Sliding {
        Sliding { size: self.size, stride: self.stride, dilation: [1, 1], padding: self.padding }
    }
}

impl Semantics for Pool {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let input = known.real(self.input)?;
        Ok(input.with_shape(self.sliding().output_shape(input, input.channels())?))
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        let (input, mut out) = (env.get(self.input), env.result());
        let window = self.sliding().window(input.shape(), out.shape());
        let pool = if self.kind == PoolKind::Max { window::max_pool } else { window::average_pool };
        pool(env.cpu(), (&window, input.values()), self.activation.clamp(), out.values_mut());
        Ok(out)
    }
}

impl Semantics for Resize {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let (mut ty, size) = (known.ranked(4, self.input)?.clone(), known.exactly(2, self.size)?);
        if self.kind == ResizeKind::Bilinear {
            known.real(self.input)?;
        }
        ensure!(!ty.shape[1..3].iter().chain(&size).any(|side| side.is(0)), "an image is empty");
        ensure!(!(self.align_corners && self.half_pixel), "align_corners excludes half_pixel");
        ty.shape[1..3].clone_from_slice(&size);
        Ok(ty)
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        let sampling = Sampling { align_corners: self.align_corners, half_pixel: self.half_pixel };
        let (input, shape) = (env.get(self.input), env.result_shape());
        let from = input.shape();
        if self.kind == ResizeKind::Nearest {
            let wide = take(env, input, 2, &sampling.nearest(from[2], shape[2]));
            let out = take(env, &wide, 1, &sampling.nearest(from[1], shape[1]));
            env.recycle(wide);
            return Ok(out);
        }
        let mut out = env.result();
        let images = (input.values(), [from[1], from[2], from[3]]);
        resize::bilinear(env.cpu(), sampling, images, (out.values_mut(), [shape[1], shape[2]]));
        Ok(out)
    }
}

/// `size / parts`, which must leave no remainder.
fn divided(size: &Dim, parts: usize) -> Result<Dim> {
    let even = parts > 0 && size.size().is_none_or(|size| size % parts == 0);
    ensure!(even, "a size of {size} does not divide into blocks of {parts}");
    Ok(size.div_floor(parts))
}

impl Semantics for Blocks {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let (input, block) = (known.ranked(4, self.input)?, self.block);
        let [batch, height, width, channels] =
            std::array::from_fn(|axis| input.shape[axis].clone());
        let area = block.saturating_mul(block);
        Ok(input.with_shape(match self.kind {
            BlockKind::DepthToSpace => {
                [batch, height * block, width * block, divided(&channels, area)?]
            }
            BlockKind::SpaceToDepth => {
                [batch, divided(&height, block)?, divided(&width, block)?, channels * area]
            }
        }))
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        let (input, to, block) = (env.get(self.input), env.result_shape(), self.block);
        let from = input.shape();
        let split = match self.kind {
            BlockKind::DepthToSpace => [from[0] * from[1], from[2], block, block * to[3]],
            BlockKind::SpaceToDepth => [to[0] * to[1], block, to[2], block * from[3]],
        };
        Ok(env.transposed(input, &split, &[0, 2, 1, 3]).reshaped(&to))
    }
}

/// The operand's type and the `[before, after]` pairs, for either direction between batch and space.
fn blocked<'a>(
    known: &'a dyn Known,
    input: Value,
    amounts: Value,
    block: &[usize],
) -> Result<(&'a Type, Vec<Dim>)> {
    let (input, amounts) = (known.type_of(input), known.exactly(2 * block.len(), amounts)?);
    ensure!(input.rank() > block.len(), "{input} has too few axes for blocks of {block:?}");
    ensure!(
        block.iter().all(|size| (1..1 << 16).contains(size)) && block.len() < 5,
        "a block is out of range"
    );
    ensure!(
        amounts.iter().all(|amount| amount.fixed().is_none_or(|n| n >= 0)),
        "an amount is negative"
    );
    Ok((input, amounts.chunks(2).map(|pair| pair[0].clone() + pair[1].clone()).collect()))
}

/// The order that takes `[batch, side, block, side, block, ..., rest]` to
/// `[block, block, ..., batch, side, side, ..., rest]`.
fn blocks_first(axes: usize) -> Vec<usize> {
    let (blocks, sides) = ((0..axes).map(|axis| 2 + 2 * axis), (0..axes).map(|axis| 1 + 2 * axis));
    blocks.chain([0]).chain(sides).chain([1 + 2 * axes]).collect()
}

/// The amounts for every axis, from those for the blocked ones.
fn on_all_axes(amounts: Vec<i64>, rank: usize) -> Vec<i64> {
    let mut all = [vec![0, 0], amounts].concat();
    all.resize(2 * rank, 0);
    all
}

impl Semantics for SpaceToBatch {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let (input, added) = blocked(known, self.input, self.amounts, &self.block)?;
        let mut ty = input.clone();
        for (axis, (&block, added)) in self.block.iter().zip(added).enumerate() {
            ty.shape[0] = ty.shape[0].clone() * block;
            ty.shape[axis + 1] = divided(&(input.shape[axis + 1].clone() + added), block)?;
        }
        Ok(ty)
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        let (input, shape, axes) = (env.get(self.input), env.result_shape(), self.block.len());
        let amounts = on_all_axes(env.integers(self.amounts), shape.len());
        let input = padded(env, input, &amounts, &Tensor::zeros(input.dtype(), &[]));
        let sides = shape[1..].iter().zip(&self.block).flat_map(|(&side, &block)| [side, block]);
        let rest = shape[1 + axes..].iter().product();
        let split: Vec<usize> = [input.shape()[0]].into_iter().chain(sides).chain([rest]).collect();
        Ok(env.transposed(&input, &split, &blocks_first(axes)).reshaped(&shape))
    }

    fn decompose(&self, b: &mut Builder) -> Result<Option<Value>> {
        let (rank, axes) = (b.rank(self.input), self.block.len());
        let amounts = b.pad(self.amounts, &[[1, (rank - axes - 1) as i64], [0, 0]], 0.0)?;
        let fill = b.zeros(b.dtype(self.input), &[]);
        let mut x = b.op(Pad { input: self.input, amounts, fill })?;
        // The last blocked axis becomes the innermost of the new batch axes, so it moves first.
        for (axis, &block) in (1..axes + 1).zip(&self.block).rev() {
            x = b.split_axis(x, axis, block)?;
            x = b.move_axis(x, axis + 1, 0)?;
            x = b.merge_with_next(x, 0)?;
        }
        Ok(Some(x))
    }
}

impl Semantics for BatchToSpace {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let (input, cropped) = blocked(known, self.input, self.amounts, &self.block)?;
        let mut ty = input.clone();
        for (axis, (&block, cropped)) in self.block.iter().zip(cropped).enumerate() {
            ty.shape[0] = divided(&ty.shape[0], block)?;
            ty.shape[axis + 1] = input.shape[axis + 1].clone() * block - cropped;
        }
        Ok(ty)
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        let (input, shape, axes) = (env.get(self.input), env.result_shape(), self.block.len());
        let (sides, rest) = input.shape()[1..].split_at(axes);
        let split = [&self.block[..], &[shape[0]], sides, &[rest.iter().product()]].concat();
        let joined = env.transposed(input, &split, &crate::compose::inverse(&blocks_first(axes)));
        let grown = sides.iter().zip(&self.block).map(|(side, block)| side * block);
        let whole: Vec<usize> =
            [shape[0]].into_iter().chain(grown).chain(rest.iter().copied()).collect();
        let amounts = on_all_axes(env.integers(self.amounts), shape.len());
        Ok(env.gathered(&joined, &shape, &inner_view(&whole, &amounts)))
    }

    fn decompose(&self, b: &mut Builder) -> Result<Option<Value>> {
        let (mut x, crops) = (self.input, b.reshape(self.amounts, &[-1])?);
        for (axis, &block) in (1..).zip(&self.block) {
            let (batch, shape) = (b.size_of(x, 0)?, b.shape_of(x)?);
            let sizes = [
                b.vector(&[block as i64]),
                b.build(batch.floor_div(block as f64))?,
                b.slice_axis(shape, 0, [1, i64::MAX, 1])?,
            ];
            x = b.reshape_to(x, &sizes)?;
            x = b.move_axis(x, 0, axis + 1)?;
            x = b.merge_with_next(x, axis)?;
            let [before, after] = [2, 1].map(|back| b.index_axis(crops, 0, 2 * axis as i64 - back));
            let (before, whole) = (before?, b.size_of(x, axis)?);
            let size = b.build(whole - before - after?)?;
            x = b.extract_axis(x, axis, before, size)?;
        }
        Ok(Some(x))
    }
}
