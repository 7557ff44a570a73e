//! `%a, %b = op operands {attributes} : types from "layers"`, in models and in definitions.

use super::scanner::Scanner;
use crate::{Origin, Result};

/// Whether the name is quoted, and the name: `%0` and `%"0"` differ.
pub(crate) type Name = (bool, String);

pub(crate) fn value_name(s: &mut Scanner) -> Result<Name> {
    s.expect("%")?;
    Ok((s.ahead().starts_with('"'), s.name()?))
}

pub(crate) struct Statement<Operand, Attribute, Type> {
    pub names: Vec<Name>,
    pub op: String,
    /// `op` had an `@`, and so names a definition.
    pub is_call: bool,
    pub operands: Vec<Operand>,
    pub attributes: Vec<(String, Attribute)>,
    pub types: Vec<Type>,
    pub origin: Origin,
}

/// The parts of a statement that are concrete in a model, and generic in a definition.
pub(crate) trait Syntax {
    type Operand;
    type Attribute;
    type Type;

    fn operand(&mut self, s: &mut Scanner) -> Result<Self::Operand>;
    fn attribute(&mut self, s: &mut Scanner) -> Result<Self::Attribute>;
    fn ty(&mut self, s: &mut Scanner) -> Result<Self::Type>;

    /// What follows a `{`.
    fn fields(&mut self, s: &mut Scanner) -> Result<Vec<(String, Self::Attribute)>> {
        s.list("}", |s| Ok((s.word()?.into(), s.expect("=").and_then(|()| self.attribute(s))?)))
    }

    fn statement(
        &mut self,
        s: &mut Scanner,
    ) -> Result<Statement<Self::Operand, Self::Attribute, Self::Type>> {
        let names = s.series(value_name)?;
        s.expect("=")?;
        let is_call = s.eat("@");
        let op = if is_call { s.name()? } else { s.word()?.into() };
        let none = s.ahead().starts_with(['{', ':']);
        let operands = if none { Vec::new() } else { s.series(|s| self.operand(s))? };
        let attributes = if s.eat("{") { self.fields(s)? } else { Vec::new() };
        let types = if s.eat(":") { s.series(|s| self.ty(s))? } else { Vec::new() };
        let origins =
            if s.eat("from") { s.series(|s| Ok(Origin::new(&s.string()?)))? } else { Vec::new() };
        let origin = Origin::merged(&origins);
        Ok(Statement { names, op, is_call, operands, attributes, types, origin })
    }
}
