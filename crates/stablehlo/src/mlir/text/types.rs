//! Types in text.

use litesmith_ir::{Dim, Dims, Quantization, Result, error};

use super::Parser;
use crate::mlir::{Element, Type};

impl Parser<'_> {
    pub(super) fn ty(&mut self) -> Result<Type> {
        if self.s.at("(") {
            return self.signature().map(|_| Type::Other);
        }
        if self.s.eat("!") {
            return self.dialect_type();
        }
        let name = self.s.word()?;
        if !self.s.at("<") {
            return Ok(Type::Scalar(Element::named(name)));
        }
        match name {
            "tensor" => self.nested(Self::tensor),
            "tuple" => self.s.expect("<").and_then(|()| self.list(">", Self::ty)).map(Type::Tuple),
            "complex" => {
                let part = self.s.expect("<").and_then(|()| self.s.word())?;
                self.s.expect(">").map(|()| Type::Scalar(Element::complex(&Element::named(part))))
            }
            _ => self.s.skip_brackets().map(|()| Type::Other),
        }
    }

    /// One type, or any number in parentheses.
    pub(super) fn types(&mut self) -> Result<Vec<Type>> {
        if self.s.eat("(") { self.list(")", Self::ty) } else { Ok(vec![self.ty()?]) }
    }

    /// The results in `(a, b) -> c` or `a -> c`, or else all the types in `a, b`.
    pub(super) fn signature(&mut self) -> Result<Vec<Type>> {
        let types = if self.s.at("(") { self.types()? } else { self.series(Self::ty)? };
        if self.s.eat("->") { self.types() } else { Ok(types) }
    }

    fn tensor(&mut self) -> Result<Type> {
        self.s.expect("<")?;
        let (mut shape, mut is_ranked) = (Dims::new(), true);
        while let Some(size) = self.s.size()? {
            match size {
                "*" => is_ranked = false,
                "?" => shape.push(Dim::Unknown),
                _ => shape
                    .push(Dim::Fixed(size.parse().map_err(|_| error!("`{size:.30}` is no size"))?)),
            }
        }
        let element = match self.ty()? {
            Type::Scalar(element) => element,
            _ => Element::Other("another dialect's".into()),
        };
        let encoding = self.s.eat(",").then(|| self.attribute()).transpose()?;
        self.s.expect(">")?;
        let bounds = encoding.and_then(|encoding| encoding.integers()).unwrap_or_default();
        Ok(if is_ranked {
            Type::with_bounds(element, shape, &bounds)
        } else {
            Type::Tensor(element, None)
        })
    }

    fn dialect_type(&mut self) -> Result<Type> {
        match self.s.word()? {
            "stablehlo.token" | "mhlo.token" => Ok(Type::Token),
            "quant.uniform" => self.quantized().map(Type::Scalar),
            _ if self.s.at("<") => self.s.skip_brackets().map(|()| Type::Other),
            name => Ok(self.known.type_aliases.get(name).cloned().unwrap_or(Type::Other)),
        }
    }

    /// `<i8<-127:127>:f32:0, {0.5:3, 0.25}>`, of which the range and the axis may be left out.
    fn quantized(&mut self) -> Result<Element> {
        let storage = Element::named(self.s.expect("<").and_then(|()| self.s.word())?);
        let mut range = None;
        if self.s.eat("<") {
            range = Some([self.s.number()?, self.s.expect(":").and_then(|()| self.s.number())?]);
            self.s.expect(">")?;
        }
        self.s.expect(":").and_then(|()| self.s.word())?;
        let axis = self.s.eat(":").then(|| self.s.number()).transpose()?;
        self.s.expect(",")?;
        let pair = |p: &mut Self| {
            Ok((p.s.number::<f64>()? as f32, if p.s.eat(":") { p.s.number::<i32>()? } else { 0 }))
        };
        let pairs = if self.s.eat("{") { self.list("}", pair)? } else { vec![pair(self)?] };
        self.s.expect(">")?;
        let (scales, zero_points) = pairs.into_iter().unzip();
        let grid = Quantization { scales, zero_points, axis, ..Quantization::default() };
        Ok(Element::quantized(&storage, grid, range))
    }
}
