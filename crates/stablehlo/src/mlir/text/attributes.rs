//! Attributes, locations and resources in text.

use std::sync::Arc;

use litesmith_ir::{Result, ensure, error};

use super::{CONVOLUTION_AXES, CONVOLUTION_LETTERS, Parser};
use crate::mlir::{Attribute, Attributes, Data, Dense, Element, Slot, Type};

impl Parser<'_> {
    /// An attribute, which may end in a colon and its type.
    pub(super) fn attribute(&mut self) -> Result<Attribute> {
        let is_bits = self.s.at_hex();
        let value = self.untyped()?;
        let ty = self.s.eat(":").then(|| self.ty()).transpose()?;
        Ok(match (value, ty) {
            (Attribute::Integer(bits), Some(Type::Scalar(Element::Plain(dtype))))
                if dtype.is_float() =>
            {
                Attribute::Real(match dtype.width() {
                    _ if !is_bits => bits as f64,
                    8 => f64::from_bits(bits as u64),
                    _ => f32::from_bits(bits as u32).into(),
                })
            }
            (value, _) => value,
        })
    }

    /// An attribute in an op's custom form, where a colon belongs to the op.
    pub(super) fn untyped(&mut self) -> Result<Attribute> {
        Ok(match () {
            () if self.s.at_number() => number(self.s.numeral()?)?,
            () if self.s.eat("[") => Attribute::List(self.list("]", Self::attribute)?),
            () if self.s.at("{") => Attribute::Dictionary(self.dictionary()?),
            () if self.s.at("\"") || self.s.eat("@") => Attribute::Text(self.s.name()?.into()),
            () if self.s.eat("#") => self.dialect_attribute()?,
            () if self.s.at("dense") || self.s.at("dense_resource") => self.dense()?,
            () if self.s.at("loc") => self.location().map(|_| Attribute::Other)?,
            () if self.s.at("(") || self.s.at("!") => self.ty().map(|_| Attribute::Other)?,
            () if self.s.at("<") => self.s.skip_brackets().map(|()| Attribute::Other)?,
            () => match self.s.word()? {
                "array" => {
                    self.s.expect("<").and_then(|()| self.s.word())?;
                    self.s.eat(":");
                    Attribute::List(self.list(">", Self::untyped)?)
                }
                _ if self.s.at("<") => self.s.skip_brackets().map(|()| Attribute::Other)?,
                word @ ("true" | "false") => Attribute::Flag(word == "true"),
                word => word.into(),
            },
        })
    }

    /// `{name = value, flag}`
    pub(super) fn dictionary(&mut self) -> Result<Attributes> {
        self.s.expect("{")?;
        self.entries("}")
    }

    fn entries(&mut self, close: &str) -> Result<Attributes> {
        let mut entries = Attributes::default();
        self.list(close, |p| {
            let name = p.s.name()?;
            match if p.s.eat("=") { p.attribute()? } else { Attribute::Flag(true) } {
                Attribute::Dictionary(axes) if name.ends_with("dimension_numbers") => {
                    entries.0.extend(axes.0)
                }
                value => entries.set(&name, value),
            }
            Ok(())
        })?;
        Ok(entries)
    }

    fn dialect_attribute(&mut self) -> Result<Attribute> {
        let name = self.s.word()?;
        if !self.s.at("<") {
            return Ok(self.known.attribute_aliases.get(name).cloned().unwrap_or(Attribute::Other));
        }
        let own = name.strip_prefix("stablehlo").or_else(|| name.strip_prefix("mhlo"));
        let known = ["", ".bounds", ".conv", ".dot", ".gather", ".scatter", ".channel_handle"];
        let Some(kind) = own.filter(|kind| known.contains(kind)) else {
            return self.s.skip_brackets().map(|()| Attribute::Other);
        };
        self.s.expect("<")?;
        let value = match kind {
            // The name of an enumeration, and one of its words.
            "" => self.s.word().and_then(|_| self.s.word())?.into(),
            ".conv" => Attribute::Dictionary(self.convolution_axes()?),
            ".bounds" => {
                let bound = |p: &mut Self| if p.s.eat("?") { Ok(-1i64) } else { p.s.number() };
                return self.list(">", bound).map(Attribute::from);
            }
            _ => return self.entries(">").map(Attribute::Dictionary),
        };
        self.s.expect(">").map(|()| value)
    }

    pub(super) fn convolution_axes(&mut self) -> Result<Attributes> {
        let mut axes = Attributes::default();
        for ((before, names), letters) in
            ["", "x", "->"].into_iter().zip(CONVOLUTION_AXES).zip(CONVOLUTION_LETTERS)
        {
            self.s.expect(before).and_then(|()| self.s.expect("["))?;
            let labels = self.list("]", |p| p.s.word())?;
            ensure!(labels.len() <= 64, "a convolution has too many axes");
            let place = |label: &str| {
                let place = labels.iter().position(|own| *own == label);
                place.ok_or_else(|| error!("the axes of a convolution lack `{label}`"))
            };
            axes.set(names[0], place(letters[0])?);
            axes.set(names[1], place(letters[1])?);
            let spatial = (0..labels.len() - 2).map(|axis| place(&axis.to_string()));
            axes.set(names[2], spatial.collect::<Result<Vec<_>>>()?);
        }
        Ok(axes)
    }

    /// `dense<...> : type`
    pub(super) fn dense(&mut self) -> Result<Attribute> {
        let is_resource = self.s.word()? == "dense_resource";
        self.s.expect("<")?;
        let data = if is_resource {
            Data::Resource(self.known.resources.entry(self.s.name()?).or_default().clone())
        } else if self.s.at("\"") {
            Data::Hex(self.hex_digits(0)?)
        } else {
            Data::Listed(self.s.up_to_angle().map(|text| self.part(text))?)
        };
        self.s.expect(">").and_then(|()| self.s.expect(":"))?;
        Ok(Attribute::Dense(Dense::new(self.ty()?, data).into()))
    }

    fn hex_digits(&mut self, skipped: usize) -> Result<litesmith_ir::Storage> {
        let digits =
            self.s.raw_string()?.strip_prefix(b"0x").and_then(|digits| digits.get(skipped..));
        Ok(self.part(digits.ok_or_else(|| error!("a constant is not hexadecimal"))?))
    }

    /// The entries of `{-# dialect_resources: { builtin: { name: "0x..." } } #-}`, after the opening.
    pub(super) fn resources(&mut self, close: &str) -> Result<()> {
        /// A blob starts with its alignment.
        const ALIGNMENT_DIGITS: usize = 8;
        let entry = |p: &mut Self| {
            let name = p.s.name()?;
            p.s.expect(":")?;
            match p.known.resources.get(&name).cloned() {
                _ if p.s.eat("{") => p.resources("}"),
                Some(slot) => p.hex_digits(ALIGNMENT_DIGITS).map(|digits| drop(slot.set(digits))),
                None => p.s.name().map(drop),
            }
        };
        self.list(close, entry).map(drop)
    }

    /// The name in `loc(...)`, if that is next and has one.
    pub(super) fn location(&mut self) -> Result<Option<Slot<Arc<str>>>> {
        if !self.s.eat("loc") {
            return Ok(None);
        }
        let name = self.s.expect("(").and_then(|()| self.location_name())?;
        self.s.expect(")").map(|()| name)
    }

    fn location_name(&mut self) -> Result<Option<Slot<Arc<str>>>> {
        if self.s.eat("#") {
            return Ok(Some(self.known.locations.entry(self.s.suffix()?).or_default().clone()));
        }
        if self.s.at("\"") {
            let name = self.s.string()?;
            if self.s.at("(") {
                self.s.skip_brackets()?;
            }
            // A file's name has a line and a column after it.
            let is_file = self.s.at(":");
            while self.s.eat(":")
                || self.s.eat("to")
                || self.s.at_number() && self.s.numeral().is_ok()
            {}
            return Ok((!is_file).then(|| Arc::new(Arc::<str>::from(name).into())));
        }
        match self.s.word()? {
            "callsite" => self.nested(|p| {
                let callee = p.s.expect("(").and_then(|()| p.location_name())?;
                p.s.expect("at").and_then(|()| p.location_name())?;
                p.s.expect(")").map(|()| callee)
            }),
            "fused" => {
                if self.s.at("<") {
                    self.s.skip_brackets()?;
                }
                self.s.expect("[")?;
                Ok(self.list("]", Self::location_name)?.into_iter().flatten().last())
            }
            _ => Ok(None),
        }
    }
}

fn number(numeral: &str) -> Result<Attribute> {
    let integer = match numeral.strip_prefix("0x") {
        Some(digits) => i128::from_str_radix(digits, 16),
        None => numeral.parse(),
    };
    let number = integer.map(|number| Attribute::Integer(number as i64)).ok();
    let number = number.or_else(|| numeral.parse().ok().map(Attribute::Real));
    number.ok_or_else(|| error!("`{numeral:.30}` is not a number"))
}
