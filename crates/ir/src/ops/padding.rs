//! Borders around a tensor.

use litesmith_kernels::strided::Layout;

use super::indexing::take;
use super::*;
use crate::evaluate::Env;
use crate::{Dim, Tensor, ensure};

fn padded_type(known: &dyn Known, input: Value, amounts: Value) -> Result<Type> {
    let input = known.type_of(input);
    let amounts = known.exactly(2 * input.rank(), amounts)?;
    ensure!(
        amounts.iter().all(|amount| amount.fixed().is_none_or(|n| n >= 0)),
        "an amount is negative"
    );
    let grow = |(size, pair): (&Dim, &[Dim])| size.clone() + pair[0].clone() + pair[1].clone();
    Ok(input.with_shape(input.shape.iter().zip(amounts.chunks(2)).map(grow)))
}

/// The part of a tensor of `shape` that lies inside its border.
pub(super) fn inner_view(shape: &[usize], amounts: &[i64]) -> Layout {
    let befores = amounts.iter().step_by(2).enumerate();
    befores
        .fold(Layout::dense(shape), |view, (axis, &before)| view.stepped(axis, before as usize, 1))
}

pub(super) fn padded(env: &mut Env, input: &Tensor, amounts: &[i64], fill: &Tensor) -> Tensor {
    let grow = |(size, pair): (&usize, &[i64])| size + (pair[0] + pair[1]) as usize;
    let shape: Vec<usize> = input.shape().iter().zip(amounts.chunks(2)).map(grow).collect();
    let mut out = env.gathered(fill, &shape, &Layout::broadcast(&[], shape.len()));
    let whole = Layout::dense(input.shape());
    env.copy(input.shape(), (input, &whole), (&mut out, &inner_view(&shape, amounts)));
    out
}

impl Semantics for Pad {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        known.alike(self.input, self.fill)?;
        known.ranked(0, self.fill)?;
        padded_type(known, self.input, self.amounts)
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        Ok(padded(env, env.get(self.input), &env.integers(self.amounts), env.get(self.fill)))
    }
}

impl Semantics for MirrorPad {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let (ty, input) =
            (padded_type(known, self.input, self.amounts)?, known.type_of(self.input));
        for (index, amount) in known.sizes(self.amounts)?.iter().enumerate() {
            let room = input.shape[index / 2].clone() - i64::from(!self.repeat_edge);
            let too_wide = amount.at_least(room + 1) && !amount.is(0);
            ensure!(!too_wide, "{input} is too small to mirror {amount} elements");
        }
        Ok(ty)
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        let (mut tensor, edge) = (env.get(self.input).clone(), i64::from(self.repeat_edge));
        for (axis, pair) in
            env.integers(self.amounts).chunks(2).enumerate().filter(|(_, pair)| *pair != [0, 0])
        {
            let size = tensor.shape()[axis] as i64;
            let mirrored = |at: i64| match at {
                ..0 => -at - edge,
                _ if at >= size => 2 * size - 2 + edge - at,
                _ => at,
            };
            let indices: Vec<usize> =
                (-pair[0]..size + pair[1]).map(|at| mirrored(at) as usize).collect();
            tensor = take(env, &tensor, axis, &indices);
        }
        Ok(tensor)
    }
}
