//! Forms that LiteRT's kernels run in one step.

use litesmith_ir::ops::{Activation, Kept, Op, Unary};
use litesmith_ir::rewrite::{Match, Miss, Rewrite, Rewriter, Rule, guard, pattern};
use litesmith_ir::{DType, Values, rules};

pub(crate) fn rules() -> Vec<Rule<'static>> {
    rules![fuse_activation, fold_kept]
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
