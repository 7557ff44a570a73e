//! Ops that a device has a kernel for, but not in their present form.

use litesmith_ir::Node;
use litesmith_ir::ops::*;
use litesmith_ir::rewrite::{Miss, Rewrite, Rewriter, guard, pattern};

use super::{formulas, grids, indexing, layers, ranks};
use crate::device::Device;
use crate::needs::{Limit, Need};
use crate::obstacle::Obstacle;

impl Device {
    /// An op whose kernel does not take its operands' shapes gets the same elements in other ones.
    pub(super) fn reshape_to_fit(&self, r: &mut Rewriter, op: &Op) -> Rewrite {
        let obstacle = self.refuses(r)?;
        pattern(grids::survives_reshaping(r, op))?;
        match obstacle {
            Obstacle::HighRank(most) => self.unless_refused_alike(r, |r| ranks::lower(r, op, most)),
            Obstacle::LowRank(least) => {
                self.unless_refused_alike(r, |r| ranks::raise(r, op, least))
            }
            Obstacle::Form(_)
                if matches!(op, Op::Binary(Binary { kind: BinaryKind::Atan2, .. })) =>
            {
                ranks::flatten_elementwise(r, op)
            }
            _ => Err(Miss::Absent),
        }
    }

    /// The same op, in the form that the kernel asks for.
    pub(super) fn meet_need(&self, r: &mut Rewriter, op: &Op) -> Rewrite {
        let Obstacle::Need(need) = self.refuses(r)? else { return Err(Miss::Absent) };
        self.unless_refused_alike(r, |r| match (need, op) {
            (Need::FiniteLanes, _) => layers::clear_lanes(r, op),
            (Need::Unmerged, _) => layers::keep_apart(r, op),
            (Need::EvenPadding | Need::NoPadding, Op::TransposeConv(op)) => {
                layers::crop_afterwards(r, op)
            }
            (Need::WholeBatch, _) => ranks::lower(r, op, 4),
            (Need::FourAxesToBroadcast, _) => ranks::raise(r, op, 4),
            (Need::EqualShapes, _) => indexing::broadcast_operands(r, op),
            (Need::ComputedCondition, Op::Select(op)) => indexing::select_by_gathering(r, op),
            (Need::Forward | Need::UnitSteps, Op::Slice(op)) => indexing::step_by_gathering(r, op),
            (Need::ShortIndices, _) => indexing::shorten_indices(r, op),
            (Need::IndexVector, Op::Gather(op)) => indexing::gather_by_vector(r, op),
            (Need::EqualBatches, Op::MatMul(op)) => ranks::matmul(r, op),
            (Need::WindowToMultiply, Op::Depthwise(op)) => layers::repeat_channels(r, op),
            (
                Need::DistinctOperands,
                &(Op::MatMul(MatMul { lhs, rhs, .. }) | Op::Binary(Binary { lhs, rhs, .. })),
            ) => {
                let copy = r.build(-(-rhs))?;
                Ok(r.op(op.with_leading_operands(&[lhs, copy]))?)
            }
            (Need::ComputedOperands, Op::Binary(op)) => formulas::logic_in_floats(r, op),
            (Need::ComputedInput, Op::MatMul(op)) => layers::swap_factors(r, op),
            (Need::ConstantWeights, Op::FullyConnected(op)) => layers::dense_as_matmul(r, op),
            (Need::OneImage | Need::ImageSides, Op::Reduce(op)) => ranks::reduce(r, op),
            _ => Err(Miss::Absent),
        })
    }

    /// A rewrite that makes the same op with the same obstacle would never end.
    fn unless_refused_alike(
        &self,
        r: &mut Rewriter,
        rewrite: impl FnOnce(&mut Rewriter) -> Rewrite,
    ) -> Rewrite {
        let (first_new, obstacle, tag) =
            (r.node_count(), self.refuses(r)?, r.op_of(r.root()).tag());
        let result = rewrite(r)?;
        let is_alike =
            |&node: &Node| r.op_of(node).tag() == tag && self.obstacle(r, node) == Some(obstacle);
        guard(!r.nodes_since(first_new).iter().any(is_alike), "the other form is refused too")?;
        Ok(result)
    }

    /// concat(a, b, c, d)  =>  concat(concat(a, b), concat(c, d)), where that many are too many.
    pub(super) fn split_concat(&self, r: &mut Rewriter, op: &Concat) -> Rewrite {
        let Obstacle::Limit(Limit::Inputs, most @ 2..) = self.refuses(r)? else {
            return Err(Miss::Absent);
        };
        let parts = op.inputs.chunks(most).map(|part| r.concat(part.to_vec(), op.axis));
        let parts = parts.collect::<Result<_, _>>()?;
        Ok(r.concat(parts, op.axis)?)
    }
}
