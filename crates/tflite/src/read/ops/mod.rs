//! What each builtin operator computes, in ops of the IR.

mod elementwise;
mod layers;
mod layout;
mod recurrent;
mod searching;
mod windows;

use std::ops::{Deref, DerefMut};

use litesmith_ir::ops::{Activation, Op, Padding, Setting};
use litesmith_ir::{Builder, DType, Diagnostic, Result, Type, Value, error};

use super::model::{Model, Operator};
use crate::schema::builtins::*;
use crate::schema::{ACTIVATIONS, Builtin};

/// The results, or `None` for an operator of another family.
type Spelled = Result<Option<Vec<Value>>>;

/// An operator that is being spelled out, and the builder to do that in.
pub(super) struct Call<'a> {
    builder: &'a mut Builder,
    model: &'a Model<'a>,
    operator: &'a Operator,
    /// An operator that updates a state leaves the new value here.
    inputs: Vec<Option<Value>>,
    /// The types that the file gives the operands, even if they have been dequantized since.
    stored: &'a [Type],
    /// The types that the file gives the results.
    declared: &'a [Type],
    /// No op says all that its options do.
    pub must_stay: bool,
    /// The error that follows is no fault of the model.
    pub is_beyond: bool,
}

impl Deref for Call<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        self.builder
    }
}

impl DerefMut for Call<'_> {
    fn deref_mut(&mut self) -> &mut Builder {
        self.builder
    }
}

pub(super) fn spell(c: &mut Call) -> Result<Vec<Value>> {
    let families = [
        elementwise::spell,
        layers::spell,
        layout::spell,
        searching::spell,
        recurrent::spell,
        windows::spell,
    ];
    let spelled = families.into_iter().find_map(|family| family(c).transpose());
    spelled.unwrap_or_else(|| Err(c.beyond()))
}

/// Whether the operator's kernel may write to an input that is marked as a variable.
pub(super) fn may_update(builtin: Builtin) -> bool {
    builtin == CUSTOM || builtin.releases().is_empty() || recurrent::ALL.contains(&builtin)
}

/// Whether the kernel, when its result is float, reads bytes of weights as signed, whatever their
/// tensors say.
pub(super) fn has_hybrid_kernel(builtin: Builtin) -> bool {
    [CONV_2D, DEPTHWISE_CONV_2D, FULLY_CONNECTED, BATCH_MATMUL, EMBEDDING_LOOKUP].contains(&builtin)
        || recurrent::ALL.contains(&builtin)
}

fn one(result: Value) -> Spelled {
    Ok(Some(vec![result]))
}

impl<'a> Call<'a> {
    pub fn new(
        builder: &'a mut Builder,
        model: &'a Model<'a>,
        operator: &'a Operator,
        inputs: Vec<Option<Value>>,
        (stored, declared): (&'a [Type], &'a [Type]),
    ) -> Self {
        Self {
            builder,
            model,
            operator,
            inputs,
            stored,
            declared,
            must_stay: false,
            is_beyond: false,
        }
    }

    fn builtin(&self) -> Builtin {
        self.operator.builtin
    }

    /// Gives up on an operator that is valid, which is then kept without a meaning.
    fn beyond(&mut self) -> Diagnostic {
        self.is_beyond = true;
        error!("the IR cannot express it")
    }

    fn all(&mut self, op: impl Into<Op>) -> Spelled {
        Ok(Some(self.op_with_results(op)?.to_vec()))
    }

    pub fn optional(&self, place: usize) -> Option<Value> {
        self.inputs.get(place).copied().flatten()
    }

    fn input(&self, place: usize) -> Result<Value> {
        self.optional(place).ok_or_else(|| error!("input {place} is missing"))
    }

    fn operands<const N: usize>(&self) -> Result<[Value; N]> {
        (0..N).try_for_each(|place| self.input(place).map(drop))?;
        Ok(std::array::from_fn(|place| self.inputs[place].expect("just checked")))
    }

    fn every_input(&self) -> Result<Vec<Value>> {
        (0..self.inputs.len().max(1)).map(|place| self.input(place)).collect()
    }

    /// An input of one element, in whichever rank.
    fn scalar_input(&mut self, place: usize) -> Result<Value> {
        let input = self.input(place)?;
        if self.rank(input) == 0 { Ok(input) } else { self.reshape(input, &[]) }
    }

    /// An input that holds positions, which some kernels take in 16 bits.
    fn positions(&mut self, place: usize) -> Result<Value> {
        let input = self.input(place)?;
        if self.dtype(input) == DType::I16 { self.build(input.cast(DType::I32)) } else { Ok(input) }
    }

    /// The values of an input that an op has as an attribute.
    fn known(&mut self, place: usize) -> Result<Vec<i64>> {
        let input = self.input(place)?;
        self.integers(input).filter(|_| self.dtype(input).is_integer()).ok_or_else(|| self.beyond())
    }

    fn known_axis(&mut self, place: usize, rank: usize) -> Result<usize> {
        match self.known(place)?[..] {
            [axis] => Type::axis_among(rank, axis),
            _ => Err(error!("expected one axis")),
        }
    }

    fn setting(&self, name: &str) -> Option<&'a Setting> {
        self.operator.form.options.get(name)
    }

    fn integer(&self, name: &str) -> i64 {
        let default =
            || self.builtin().options().and_then(|t| Some(t.fields[t.slot(name)?].default));
        self.setting(name).and_then(Setting::integer).or_else(default).unwrap_or(0)
    }

    /// A negative number becomes zero, which no op accepts as a size.
    fn size(&self, name: &str) -> usize {
        self.integer(name).max(0) as usize
    }

    fn flag(&self, name: &str) -> bool {
        self.integer(name) != 0
    }

    fn real(&self, name: &str) -> f32 {
        if let Some(Setting::Real(number)) = self.setting(name) { number.0 } else { 0.0 }
    }

    fn list(&self, name: &str) -> Vec<i64> {
        let items = self.setting(name).and_then(Setting::list).unwrap_or_default();
        items.iter().filter_map(Setting::integer).collect()
    }

    fn activation(&mut self) -> Result<Activation> {
        let known = ACTIVATIONS.get(self.size("fused_activation_function"));
        known.copied().ok_or_else(|| self.beyond())
    }

    fn padding(&self) -> Padding {
        if self.flag("padding") { Padding::Valid } else { Padding::Same }
    }
}

fn activate(b: &mut Builder, x: Value, activation: Activation) -> Result<Value> {
    litesmith_target::recurrent::Squash::Clamp(activation).of(b, x)
}
