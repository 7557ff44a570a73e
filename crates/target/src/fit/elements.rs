//! Ops that a device has no kernel for on their type of elements.

use litesmith_ir::ops::*;
use litesmith_ir::rewrite::{Match, Miss, Rewrite, Rewriter, pattern};
use litesmith_ir::{DType, Value, Values};

use super::formulas::floor_from_remainder;
use super::longs;
use crate::device::{Device, data_operands};
use crate::obstacle::Obstacle;

impl Device {
    /// An op on a type that has no kernel runs on a wider one, between casts.
    pub(super) fn widen_elements(&self, r: &mut Rewriter, op: &Op) -> Match<Values> {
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
        let widened = r.op_with_results(op.with_leading_operands(&operands));
        let widened =
            widened.map_err(|_| Miss::Guard("the op has no meaning on the wider type"))?;
        let originals = r.results(r.root()).to_vec();
        let narrowed = |(result, original): (Value, Value)| {
            let dtype = r.dtype(original);
            Ok(r.build(result.cast(dtype))?)
        };
        widened.into_iter().zip(originals).map(narrowed).collect()
    }

    /// An op that has no kernel for `i64` is computed exactly from ops that have one.
    pub(super) fn narrow_long_integers(&self, r: &mut Rewriter, op: &Op) -> Rewrite {
        pattern(self.host().refuses(r)? == Obstacle::Type(DType::I64, false))?;
        longs::lower(r, op)?.ok_or(Miss::Absent)
    }

    /// Strings have few kernels, so an op that only moves them moves their indices.
    pub(super) fn move_strings_by_index(&self, r: &mut Rewriter, op: &Op) -> Rewrite {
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

    /// Integers that a device can only divide towards zero.
    pub(super) fn floor_by_truncating(&self, r: &mut Rewriter, op: &Binary) -> Rewrite {
        self.refuses(r)?;
        pattern(r.dtype(op.lhs) == DType::I32)?;
        floor_from_remainder(r, op)
    }

    /// A device without floats has few ops, and no infinity or NaN that these forms could lose.
    pub(super) fn avoid_division(&self, r: &mut Rewriter, op: &Op) -> Rewrite {
        pattern(self.expects_integers && !self.computes_floats())?;
        self.refuses(r)?;
        let formula = match *op {
            Op::Binary(Binary { kind: BinaryKind::Div, lhs, rhs, .. }) if r.floats(rhs).is_ok() => {
                lhs * (1.0 / rhs)
            }
            Op::Unary(Unary { kind: UnaryKind::Elu, input: x }) => {
                x.relu() + (x.at_most(0.0).exp() - 1.0)
            }
            _ => return Err(Miss::Absent),
        };
        Ok(r.build(formula)?)
    }
}
