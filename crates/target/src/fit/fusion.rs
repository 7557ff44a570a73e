//! Forms that LiteRT's kernels run in one step.

use litesmith_ir::ops::{Activation, Kept, Op, Unary, UnaryKind};
use litesmith_ir::rewrite::{Match, Miss, Rewrite, Rewriter, Rule, guard, pattern};
use litesmith_ir::{DType, Values};

use crate::device::Device;

use crate::obstacle::Obstacle;

pub(crate) fn fusing(devices: &[Device]) -> Vec<Rule<'_>> {
    let fuse = Rule::new("fuse_activation", |r, unary| fuse_activation(r, unary, devices));
    vec![fuse, Rule::new("fold_kept", fold_kept)]
}

/// An operator that was kept whole is computed now, once unrolling has made its operands constant.
fn fold_kept(r: &mut Rewriter, op: &Kept) -> Match<Values> {
    pattern(op.inputs.iter().all(|&input| r.constant(input).is_some()))?;
    guard(op.form.sparse.is_empty(), "the constant would no longer be sparse")?;
    let results = Op::from(op.clone()).decompose(r)?.ok_or(Miss::Absent)?;
    guard(results.iter().all(|&result| r.constant(result).is_some()), "the results are large")?;
    Ok(results)
}

/// relu(op(x))  =>  op(x) with that activation
fn fuse_activation(r: &mut Rewriter, unary: &Unary, devices: &[Device]) -> Rewrite {
    let activation = unary.kind.as_activation().ok_or(Miss::Absent)?;
    pattern(r.dtype(unary.input) == DType::F32)?;
    let mut producer = r.def::<Op>(unary.input)?;
    let slot = producer.activation_mut().ok_or(Miss::Absent)?;
    r.sole(unary.input)?;
    guard(*slot == Activation::None, "the op has an activation already")?;
    *slot = activation;
    let fused = r.op(producer)?;
    let takes = |device: &Device, value| r.producer(value).is_none_or(|node| device.obstacle(r, node).is_none());
    let taker = |value| devices.iter().position(|device| takes(device, value));
    guard(taker(fused).is_some() && taker(fused) == taker(unary.input), "the device would not take both as one")?;
    Ok(fused)
}

impl Device {
    /// The reverse, so that the other rules need not know of activations.
    pub(super) fn split_activation(&self, r: &mut Rewriter, op: &Op) -> Rewrite {
        let mut plain = op.clone();
        let activation = std::mem::replace(plain.activation_mut().ok_or(Miss::Absent)?, Activation::None);
        let kind = UnaryKind::from_name(activation.name()).ok_or(Miss::Absent)?;
        // Such an obstacle may hide while both forms of the op exist, so the two would be joined again.
        pattern(!matches!(self.refuses(r)?, Obstacle::Need(need) if need.concerns_neighbours()))?;
        let input = r.op(plain)?;
        Ok(r.op(Unary { kind, input })?)
    }
}
