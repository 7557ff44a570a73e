//! Rewrites the ops that a target refuses into ones that it takes.

pub(crate) mod formulas;
mod fusion;
mod grids;
pub(crate) mod indexing;
mod layers;
mod longs;
pub(crate) mod movement;
mod ranks;

use litesmith_ir::ops::*;
use litesmith_ir::rewrite::{Match, Miss, Rewrite, Rewriter, Rule, guard, pattern};
use litesmith_ir::{DType, Graph, Node, Value, Values, rules};

use crate::device::{Device, data_operands};
use crate::needs::{Limit, Need};
use crate::obstacle::Obstacle;
use formulas::*;
pub(crate) use fusion::fusing;
pub(crate) use grids::between_roundings;
use movement::*;

/// The rules that fit the nodes that are `chosen` to `device`, which is one of `devices`.
pub(crate) fn rules<'a>(
    devices: &'a [Device],
    device: &'a Device,
    chosen: impl Fn(&Graph, Node) -> bool + Copy + 'a,
) -> Vec<Rule<'a>> {
    let mut limits = devices.iter().flat_map(Device::all_kernels).flat_map(|kernel| &kernel.limits);
    let splits_concats = limits.any(|(limit, _)| *limit == Limit::Inputs);
    let tidying = litesmith_optimize::reshapes().into_iter();
    let tidying = tidying.map(|rule| rule.sparing(move |op| splits_concats && op.tag() == Tag::Concat));
    let remedies = device.remedies().into_iter().map(|rule| rule.only_where(move |r| chosen(r, r.root())));
    tidying.chain((device.own_rules)()).chain(remedies).chain(fusing(devices)).collect()
}

/// A rule that is a method of a device, and is named after it.
macro_rules! methods {
    ($device:ident: $($rule:ident),* $(,)?) => {
        vec![$(Rule::new(stringify!($rule), |r, op| $device.$rule(r, op))),*]
    };
}

impl Device {
    /// In the order of preference. Each fires only at an op that the device refuses.
    fn remedies(&self) -> Vec<Rule<'_>> {
        let for_grids = |rules: Vec<_>| rules.into_iter().map(Rule::also_quantized);
        let is_narrow = self.narrows_cpu() || self.oldest.is_some();
        let mut rules = if is_narrow { methods![self: split_activation] } else { Vec::new() };
        rules.extend(methods![self: narrow_long_integers, decompose, widen_elements, move_strings_by_index]);
        rules.extend(for_grids(methods![self: reshape_to_fit, blocks_to_rows]));
        if is_narrow {
            rules.extend(for_grids(methods![self: take_apart, dense_as_convolution, split_concat]));
            rules.extend(methods![self: meet_need, floor_by_truncating, avoid_division]);
            let missing = rules![
                spell_out_activation,
                spell_out_sign,
                spell_out_leak,
                spell_out_power,
                spell_out_angle,
                spell_out_softmax,
                spell_out_logical_reduce,
                spell_out_product,
                spell_out_cumsum,
                spell_out_top_k,
                negate_arg_min,
select_by_multiplying,
                spell_out_blocks,
                spell_out_mirror_pad,
                spell_out_one_hot,
                spell_out_resize,
            ];
            let missing = missing.into_iter().chain(indexing::rules());
            rules.extend(missing.map(|rule| rule.only_where(|r| self.refuses(r).is_ok())));
        }
        rules.extend(for_grids(methods![self: compute_in_floats]));
rules
    }

    /// Why the device refuses the op that is being rewritten.
    fn refuses(&self, r: &Rewriter) -> Match<Obstacle> {
        self.obstacle(r, r.root()).ok_or(Miss::Absent)
    }

    /// The same op, in the form that the kernel asks for.
    fn meet_need(&self, r: &mut Rewriter, op: &Op) -> Rewrite {
        let Obstacle::Need(need) = self.refuses(r)? else { return Err(Miss::Absent) };
                self.unless_refused_alike(r, |r| match (need, op) {
            (Need::FiniteLanes, _) => layers::clear_lanes(r, op),
(Need::Unmerged, _) => layers::keep_apart(r, op),
            (Need::EvenPadding | Need::NoPadding, Op::TransposeConv(op)) => layers::crop_afterwards(r, op),
            (Need::WholeBatch, _) => ranks::lower(r, op, 4),
            (Need::FourAxesToBroadcast, _) => ranks::raise(r, op, 4),
            (Need::EqualShapes, _) => indexing::broadcast_operands(r, op),
            (Need::ComputedCondition, Op::Select(op)) => indexing::select_by_gathering(r, op),
            (Need::Forward | Need::UnitSteps, Op::Slice(op)) => indexing::step_by_gathering(r, op),
            (Need::ShortIndices, _) => indexing::shorten_indices(r, op),
            (Need::IndexVector, Op::Gather(op)) => indexing::gather_by_vector(r, op),
            (Need::EqualBatches, Op::MatMul(op)) => ranks::matmul(r, op),
            (Need::ComputedInput, Op::MatMul(op)) => layers::swap_factors(r, op),
            (Need::ConstantWeights, Op::FullyConnected(op)) => layers::dense_as_matmul(r, op),
            (Need::OneImage | Need::ImageSides, Op::Reduce(op)) => ranks::reduce(r, op),
            _ => Err(Miss::Absent),
        })
    }

    /// A rewrite that makes the same op with the same obstacle would never end.
    fn unless_refused_alike(&self, r: &mut Rewriter, rewrite: impl FnOnce(&mut Rewriter) -> Rewrite) -> Rewrite {
        let (first_new, obstacle, tag) = (r.node_count(), self.refuses(r)?, r.op_of(r.root()).tag());
        let result = rewrite(r)?;
        let is_alike = |&node: &Node| r.op_of(node).tag() == tag && self.obstacle(r, node) == Some(obstacle);
        guard(!r.nodes_since(first_new).iter().any(is_alike), "the other form is refused too")?;
        Ok(result)
    }

    /// Integers that a device can only divide towards zero.
    fn floor_by_truncating(&self, r: &mut Rewriter, op: &Binary) -> Rewrite {
        self.refuses(r)?;
        pattern(r.dtype(op.lhs) == DType::I32)?;
        floor_from_remainder(r, op)
    }

    /// A device without floats has few ops, and no infinity or NaN that these forms could lose.
    fn avoid_division(&self, r: &mut Rewriter, op: &Op) -> Rewrite {
        pattern(self.expects_integers && !self.computes_floats())?;
        self.refuses(r)?;
        let formula = match *op {
            Op::Binary(Binary { kind: BinaryKind::Div, lhs, rhs, .. }) if r.floats(rhs).is_ok() => lhs * (1.0 / rhs),
            Op::Unary(Unary { kind: UnaryKind::Elu, input: x }) => x.relu() + (x.at_most(0.0).exp() - 1.0),
            _ => return Err(Miss::Absent),
        };
        Ok(r.build(formula)?)
    }

    /// concat(a, b, c, d)  =>  concat(concat(a, b), concat(c, d)), where that many are too many.
    fn split_concat(&self, r: &mut Rewriter, op: &Concat) -> Rewrite {
        let Obstacle::Limit(Limit::Inputs, most @ 2..) = self.refuses(r)? else { return Err(Miss::Absent) };
        let parts = op.inputs.chunks(most).map(|part| r.concat(part.to_vec(), op.axis));
        let parts = parts.collect::<Result<_, _>>()?;
        Ok(r.concat(parts, op.axis)?)
    }

    /// An op that the target refuses becomes its decomposition, which is fitted in turn.
    fn decompose(&self, r: &mut Rewriter, op: &Op) -> Match<Values> {
        self.refuses(r)?;
        op.decompose(r)?.ok_or(Miss::Absent)
    }

    /// An op that has no kernel for `i64` is computed exactly from ops that have one.
    fn narrow_long_integers(&self, r: &mut Rewriter, op: &Op) -> Rewrite {
        pattern(self.host().refuses(r)? == Obstacle::Type(DType::I64, false))?;
        longs::lower(r, op)?.ok_or(Miss::Absent)
    }

    /// Strings have few kernels, so an op that only moves them moves their indices.
    fn move_strings_by_index(&self, r: &mut Rewriter, op: &Op) -> Rewrite {
        let [strings] = data_operands(op)[..] else { return Err(Miss::Absent) };
        pattern(
            r.dtype(strings) == DType::Str
                && r.result_type().dtype == DType::Str
                && self.refuses(r).is_ok(),
        )?;
        let flat = r.reshape(strings, &[-1])?;
        let count = r.size_of(flat, 0)?;
        let indices = r.count_up_to(count)?;
        let indices = r.reshape_like(indices, strings)?;
        let moved = r.op(op.with_leading_operands(&[indices]))?;
        Ok(r.gather(flat, moved, 0)?)
    }

    /// An op whose kernel does not take its operands' shapes gets the same elements in other ones.
    fn reshape_to_fit(&self, r: &mut Rewriter, op: &Op) -> Rewrite {
        let obstacle = self.refuses(r)?;
        pattern(grids::survives_reshaping(r, op))?;
        match obstacle {
                        Obstacle::HighRank(most) => self.unless_refused_alike(r, |r| ranks::lower(r, op, most)),
            Obstacle::LowRank(least) => self.unless_refused_alike(r, |r| ranks::raise(r, op, least)),
            Obstacle::Form(_) if matches!(op, Op::Binary(Binary { kind: BinaryKind::Atan2, .. })) => {
                ranks::flatten_elementwise(r, op)
            }
            _ => Err(Miss::Absent),
        }
    }

    /// An op on a type that has no kernel runs on a wider one, between casts.
    fn widen_elements(&self, r: &mut Rewriter, op: &Op) -> Match<Values> {
        let Obstacle::Type(narrow, _) = self.refuses(r)? else { return Err(Miss::Absent) };
        pattern(op.tag() != Tag::Cast)?;
        let wide = match narrow {
            DType::F16 => DType::F32,
            DType::Bool if !self.takes(op, DType::I32) => DType::F32,
            DType::Bool | DType::I8 | DType::U8 | DType::I16 | DType::U16 => DType::I32,
            DType::U32 => DType::I64,
            _ => return Err(Miss::Guard("no wider type holds the values")),
        };
        let (data, mut operands) = (data_operands(op), op.operands());
        for operand in operands.iter_mut().filter(|operand| data.contains(operand)) {
            *operand = r.build(operand.cast(wide))?;
        }
        let (widened, originals) =
            (r.op_with_results(op.with_leading_operands(&operands))?, r.results(r.root()).to_vec());
        let narrowed = |(result, original): (Value, Value)| {
            let dtype = r.dtype(original);
            Ok(r.build(result.cast(dtype))?)
        };
        widened.into_iter().zip(originals).map(narrowed).collect()
    }
}
