//! The questions that rules ask of a graph.

use std::ops::{Deref, DerefMut};

use super::{Match, Miss, guard, pattern};
use crate::ops::*;
use crate::{Builder, Constant, DType, Node, Type, Value};

/// A builder that knows which node is being rewritten.
pub struct Rewriter<'a> {
    pub(super) builder: &'a mut Builder,
    pub(super) root: Node,
}

impl Deref for Rewriter<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        self.builder
    }
}

impl DerefMut for Rewriter<'_> {
    fn deref_mut(&mut self) -> &mut Builder {
        self.builder
    }
}

impl Rewriter<'_> {
    pub fn root(&self) -> Node {
        self.root
    }

    /// The type of the value that is being replaced.
    pub fn result_type(&self) -> Type {
        self.type_of(self.results(self.root)[0]).clone()
    }

    /// The op that computes `value`.
    pub fn def<T: OpKind>(&self, value: Value) -> Match<T> {
        let node = self.producer(value).ok_or(Miss::Absent)?;
        T::from_op(self.builder.op_of(node)).cloned().ok_or(Miss::Absent)
    }

    /// Requires that the pattern is the only user of `value`, which can then disappear.
    pub fn sole(&self, value: Value) -> Match<()> {
        guard(self.use_count(value) == 1, "an intermediate result has another user")
    }

    pub fn sole_def<T: OpKind>(&self, value: Value) -> Match<T> {
        let op = self.def(value)?;
        self.sole(value)?;
        Ok(op)
    }

    /// The operand of the unary op that computes `value`.
    pub fn unary(&self, kind: UnaryKind, value: Value) -> Match<Value> {
        let op = self.def::<Unary>(value)?;
        pattern(op.kind == kind).map(|()| op.input)
    }

    /// The operands of the binary op, with no activation, that computes `value`.
    pub fn binary(&self, kind: BinaryKind, value: Value) -> Match<[Value; 2]> {
        self.def::<Binary>(value)?.plain(kind)
    }

    /// `x` and the number in `x ∘ number`, where the number leaves the shape of `x` alone.
    pub fn with_number(&self, kind: BinaryKind, value: Value) -> Match<(Value, f64)> {
        let [x, number] = self.binary(kind, value)?;
        Ok((x, self.number_beside(x, number)?))
    }

    /// The one number in a constant that leaves the shape of `x` alone when they broadcast.
    pub fn number_beside(&self, x: Value, constant: Value) -> Match<f64> {
        let number = self.splat(constant).ok_or(Miss::Absent)?;
        guard(
            self.type_of(constant).broadcasts_into(self.type_of(x)),
            "the constant widens the shape",
        )?;
        Ok(number)
    }

    pub fn floats(&self, value: Value) -> Match<Constant> {
        self.constant(value)
            .filter(|constant| constant.dtype() == DType::F32)
            .cloned()
            .ok_or(Miss::Absent)
    }

    pub fn constant_integers(&self, value: Value) -> Match<Vec<i64>> {
        self.integers(value).ok_or(Miss::Absent)
    }

    /// Reshapes to the type of the value that is being replaced.
    pub fn reshape_to_result(&mut self, input: Value) -> Match<Value> {
        let ty = self.result_type();
        if self.type_of(input).same_shape(&ty) {
            return Ok(input);
        }
        let shape =
            self.reshape_operand(&ty.shape).ok_or(Miss::Guard("several dimensions are open"))?;
        Ok(self.op(Reshape { input, shape })?)
    }
}

impl Binary {
    /// The operands, if this is `kind` with no activation.
    pub fn plain(&self, kind: BinaryKind) -> Match<[Value; 2]> {
        pattern(self.kind == kind && self.activation == Activation::None)
            .map(|()| [self.lhs, self.rhs])
    }
}
