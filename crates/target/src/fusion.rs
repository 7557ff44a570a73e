//! Forms that LiteRT's kernels run in one step.

use litesmith_ir::ops::{Activation, Op, Unary};
use litesmith_ir::rewrite::{Miss, Rewrite, Rewriter, Rule, guard, pattern};
use litesmith_ir::{DType, rules};

pub(crate) fn rules() -> Vec<Rule<'static>> {
    rules![fuse_activation]
}

/// relu(op(x))  =>  op(x) with that activation
fn fuse_activation(r: &mut Rewriter, unary: &Unary) -> Rewrite {
    let activation = unary.kind.as_activation().ok_or(Miss::Absent)?;
    pattern(r.dtype(unary.input) == DType::F32)?;
    let mut producer = r.def::<Op>(unary.input)?;
    let slot = producer.activation_mut().ok_or(Miss::Absent)?;
    r.sole(unary.input)?;
    guard(*slot == Activation::None, "the op has an activation already")?;
    *slot = activation;
    Ok(r.op(producer)?)
}

impl crate::Target {
    /// The part of [`Self::fitting`] that only joins ops.
    pub fn fusing(&self) -> Vec<Rule<'static>> {
        rules()
    }
}
