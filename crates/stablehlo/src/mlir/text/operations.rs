//! Modules, functions, blocks, and ops in their generic form.

use litesmith_ir::{Result, ensure, error};

use super::Parser;
use crate::mlir::{Attribute, Attributes, Block, Id, Ids, Operation, Type, plain_name};

impl<'a> Parser<'a> {
    pub(super) fn top_level(&mut self) -> Result<Vec<Operation>> {
        let mut operations = Vec::new();
        while !self.s.has_ended() {
            if self.s.eat("{-#") {
                self.resources("#-}")?;
            } else if self.s.eat("#") {
                let name = self.alias()?;
                if let Some(location) = self.s.at("loc").then(|| self.location()).transpose()? {
                    let slot = self.known.locations.entry(name).or_default();
                    location.and_then(|named| Some(slot.set(named.get()?.clone())));
                } else {
                    let value = self.attribute()?;
                    self.known.attribute_aliases.insert(name, value);
                }
            } else if self.s.eat("!") {
                let (name, ty) = (self.alias()?, self.ty()?);
                self.known.type_aliases.insert(name, ty);
            } else {
                operations.push(self.operation()?);
            }
        }
        Ok(operations)
    }

    fn alias(&mut self) -> Result<&'a str> {
        let name = self.s.suffix()?;
        self.s.expect("=").map(|()| name)
    }

    fn operation(&mut self) -> Result<Operation> {
        let mut op = Operation { line: self.s.line, ..Operation::default() };
        let mut names = Vec::new();
        if self.s.at("%") {
            names = self.series(|p| {
                Ok((p.value_name()?, if p.s.eat(":") { p.s.number::<u16>()?.into() } else { 1 }))
            })?;
            self.s.expect("=")?;
        }
        let is_generic = self.s.at("\"");
        op.name = plain_name(&self.s.name().map_err(|_| self.s.expected("an op"))?).into();
        let mut types = match op.name.as_str() {
            _ if is_generic => self.generic(&mut op)?,
            "module" => self.module(&mut op).map(|()| Vec::new())?,
            "func" => self.function(&mut op).map(|()| Vec::new())?,
            _ => self.custom(&mut op)?,
        };
        op.label = self.location()?;
        // A custom form may give the operands' types first.
        let count: usize = names.iter().map(|(_, count)| count).sum();
        ensure!(count <= types.len(), "{} has {} results, not {count}", op.name, types.len());
        let mut types = types.drain(types.len() - count..);
        for (name, count) in names {
            op.results.extend(self.define(name, types.by_ref().take(count)));
        }
        Ok(op)
    }

    pub(super) fn value_name(&mut self) -> Result<&'a str> {
        self.s.expect("%").and_then(|()| self.s.suffix())
    }

    pub(super) fn define(
        &mut self,
        name: &'a str,
        types: impl IntoIterator<Item = Type>,
    ) -> std::ops::Range<Id> {
        let first = self.known.types.len();
        self.known.types.extend(types);
        self.known.values.insert(name, first..self.known.types.len());
        first..self.known.types.len()
    }

    pub(super) fn operand(&mut self) -> Result<Id> {
        let name = self.value_name()?;
        let index = if self.s.eat("#") { self.s.number()? } else { 0 };
        let id = self.known.values.get(name).and_then(|ids| ids.clone().nth(index));
        id.ok_or_else(|| error!("%{name} is not defined"))
    }

    /// `(%a, %b) <{...}> ({...}) {...} : (types) -> types`
    fn generic(&mut self, op: &mut Operation) -> Result<Vec<Type>> {
        self.s.expect("(")?;
        op.operands = self.list(")", Self::operand)?.into();
        if self.s.eat("<") {
            op.attributes = self.dictionary()?;
            self.s.expect(">")?;
        }
        if self.s.eat("(") {
            op.regions = self.list(")", |p| p.region(Ids::new()))?;
        }
        self.more_attributes(op)?;
        self.s.expect(":").and_then(|()| self.signature())
    }

    pub(super) fn optional_dictionary(&mut self) -> Result<Attributes> {
        if self.s.at("{") { self.dictionary() } else { Ok(Attributes::default()) }
    }

    pub(super) fn more_attributes(&mut self, op: &mut Operation) -> Result<()> {
        self.optional_dictionary().map(|more| op.attributes.0.extend(more.0))
    }

    /// `attributes {...}`, where a bare brace would open a region.
    pub(super) fn announced_attributes(&mut self, op: &mut Operation) -> Result<()> {
        if self.s.eat("attributes") { self.more_attributes(op) } else { Ok(()) }
    }

    /// Its `arguments` have been named before it, or else are in its first line.
    pub(super) fn region(&mut self, mut arguments: Ids) -> Result<Block> {
        self.s.expect("{")?;
        if self.s.eat("^") {
            self.s.suffix()?;
            if self.s.at("(") {
                arguments = self.arguments()?.0;
            }
            self.s.expect(":")?;
        }
        let mut operations = Vec::new();
        while !self.s.eat("}") {
            operations.push(self.nested(Self::operation)?);
        }
        Ok(Block::new(arguments, operations))
    }

    /// `(%a: type {...} loc(...), ...)`. A function that is only declared has no names.
    pub(super) fn arguments(&mut self) -> Result<(Ids, Vec<Attribute>)> {
        let argument = |p: &mut Self| {
            let name = if p.s.at("%") { p.value_name()? } else { "" };
            p.s.eat(":");
            let (ty, attributes) = (p.ty()?, p.optional_dictionary()?);
            p.location()?;
            Ok((p.define(name, [ty]).start, Attribute::Dictionary(attributes)))
        };
        self.s.expect("(")?;
        Ok(self.list(")", argument)?.into_iter().unzip())
    }

    fn module(&mut self, op: &mut Operation) -> Result<()> {
        if self.s.eat("@") {
            self.s.name()?;
        }
        self.announced_attributes(op)?;
        self.region(Ids::new()).map(|body| op.regions.push(body))
    }

    fn function(&mut self, op: &mut Operation) -> Result<()> {
        if self.s.at_word() {
            op.attributes.set("sym_visibility", self.s.word()?);
        }
        op.attributes.set("sym_name", self.s.expect("@").and_then(|()| self.s.name())?.as_str());
        self.known.values.clear();
        let (arguments, attributes) = self.arguments()?;
        op.attributes.set("arg_attrs", Attribute::List(attributes));
        if self.s.eat("->") {
            let result = |p: &mut Self| {
                p.ty().and_then(|_| p.optional_dictionary()).map(Attribute::Dictionary)
            };
            let results = if self.s.eat("(") {
                self.list(")", result)?
            } else {
                self.ty().map(|_| Vec::new())?
            };
            op.attributes.set("res_attrs", Attribute::List(results));
        }
        self.announced_attributes(op)?;
        if self.s.at("{") {
            op.regions.push(self.region(arguments)?);
        }
        Ok(())
    }
}
