//! The custom forms of ops. Most are operands and `keyword = value` in any order, and then types.

use litesmith_ir::{Result, ensure, error};

use super::Parser;
use crate::mlir::{Attribute, Block, Ids, Operation, Type, plain_name};

/// Ops, a keyword in their custom form, and the attribute that it gives.
const KEYWORDS: &[(&str, &str, &str)] = &[
    ("broadcast_in_dim dynamic_broadcast_in_dim", "dims", "broadcast_dimensions"),
    ("transpose", "dims", "permutation"),
    ("reverse", "dims", "dimensions"),
    ("iota dynamic_iota", "dim", "iota_dimension"),
    ("concatenate get_dimension_size set_dimension_size", "dim", "dimension"),
    ("broadcast", "sizes", "broadcast_sizes"),
    ("dynamic_slice", "sizes", "slice_sizes"),
    ("pad", "low", "edge_padding_low"),
    ("pad", "high", "edge_padding_high"),
    ("pad", "interior", "interior_padding"),
    ("fft", "type", "fft_type"),
    ("fft", "length", "fft_length"),
    ("einsum unary_einsum", "config", "einsum_config"),
    ("rng", "distribution", "rng_distribution"),
    ("convolution dynamic_conv", "stride", "window_strides"),
    ("convolution dynamic_conv", "pad", "padding"),
    ("convolution dynamic_conv", "lhs_dilate", "lhs_dilation"),
    ("convolution dynamic_conv", "rhs_dilate", "rhs_dilation"),
    ("convolution dynamic_conv", "reverse", "window_reversal"),
];

/// The attribute that a word, a string or a symbol without a keyword gives.
fn unnamed(op: &Operation) -> &'static str {
    match op.name.as_str() {
        "call" => "callee",
        "custom_call" => "call_target_name",
        "compare" if op.attributes.0.is_empty() => "comparison_direction",
        "compare" => "compare_type",
        _ => "name",
    }
}

impl Parser<'_> {
    /// Gives the types that the form ends with.
    pub(super) fn custom(&mut self, op: &mut Operation) -> Result<Vec<Type>> {
        match op.name.as_str() {
            "constant" | "chlo.constant" => return self.constant(op),
            "reduce" => return self.reduce(op),
            "while" => return self.repeat(op),
            "return" if !self.s.at("%") => return Ok(Vec::new()),
            "sdy.mesh" => {
                self.s.expect("@").and_then(|()| self.s.name()).and_then(|_| self.s.expect("="))?;
                return self
                    .s
                    .skip_brackets()
                    .and_then(|()| self.more_attributes(op))
                    .map(|()| Vec::new());
            }
            _ => (),
        }
        while !self.s.eat(":") {
            self.piece(op).map_err(|error| error.context(&op.name))?;
        }
        self.signature()
    }

    fn piece(&mut self, op: &mut Operation) -> Result<()> {
        match () {
            () if self.s.eat(",") || self.s.eat("(") || self.s.eat(")") => (),
            () if self.s.at("%") => op.operands.push(self.operand()?),
            () if self.s.at("{") => self.more_attributes(op)?,
            () if self.s.at("<") => self.s.skip_brackets()?,
            () if self.s.eat("[") => self.subscripts(op)?,
            () => {
                self.s.eat("@");
                let word = self.s.name()?;
                if self.s.eat("=") {
                    return self.keyword(op, &word);
                }
                op.attributes.set(unnamed(op), word.as_str());
            }
        }
        Ok(())
    }

    fn keyword(&mut self, op: &mut Operation, keyword: &str) -> Result<()> {
        match keyword {
            "dim_numbers" => op.attributes.0.extend(self.convolution_axes()?.0),
            "window" => {
                self.s.expect("{")?;
                self.list("}", |p| p.piece(op))?;
            }
            "batching_dims" | "contracting_dims" => {
                let role = keyword.trim_end_matches("_dims");
                op.attributes.set(&format!("lhs_{role}_dimensions"), self.untyped()?);
                self.s.expect("x")?;
                op.attributes.set(&format!("rhs_{role}_dimensions"), self.untyped()?);
            }
            "format" => {
                let format = self.s.word()?;
                let parts = format.trim_start_matches('e').split('m');
                for (name, bits) in ["exponent_bits", "mantissa_bits"].into_iter().zip(parts) {
                    op.attributes.set(
                        name,
                        bits.parse::<usize>().map_err(|_| error!("`{format}` is no format"))?,
                    );
                }
            }
            _ => {
                let applies = |ops: &str| ops.split(' ').any(|name| name == op.name);
                let row = KEYWORDS.iter().find(|row| row.1 == keyword && applies(row.0));
                op.attributes.set(row.map_or(keyword, |row| row.2), self.untyped()?);
            }
        }
        Ok(())
    }

    /// A slice's `[0:4:2, 1:3]`, or a tuple's `[1]`.
    fn subscripts(&mut self, op: &mut Operation) -> Result<()> {
        let subscript = |p: &mut Self| {
            let mut bounds = [p.s.number::<i64>()?, 0, 1];
            for bound in &mut bounds[1..] {
                if p.s.eat(":") {
                    *bound = p.s.number()?;
                }
            }
            Ok(bounds)
        };
        let subscripts = self.list("]", subscript)?;
        if op.name == "get_tuple_element" {
            op.attributes.set(
                "index",
                Attribute::Integer(subscripts.first().map_or(-1, |bounds| bounds[0])),
            );
            return Ok(());
        }
        for (which, name) in ["start_indices", "limit_indices", "strides"].into_iter().enumerate() {
            op.attributes.set(name, Vec::from_iter(subscripts.iter().map(|bounds| bounds[which])));
        }
        Ok(())
    }

    fn constant(&mut self, op: &mut Operation) -> Result<Vec<Type>> {
        // A quantized constant has the generic form without its quotes.
        let is_generic = self.s.eat("(") && self.s.eat(")");
        let has_properties = self.s.eat("<");
        self.more_attributes(op)?;
        if is_generic {
            self.s.expect(if has_properties { ">" } else { "" })?;
            self.more_attributes(op)?;
            return self.s.expect(":").and_then(|()| self.signature());
        }
        let Attribute::Dense(value) = self.untyped()? else {
            return Err(error!("a constant must be a dense tensor"));
        };
        op.attributes.set("value", Attribute::Dense(value.clone()));
        Ok(vec![value.ty.clone()])
    }

    /// `(%x init: %c), ... applies op across dimensions = [0] : types`, or with a `reducer` after the
    /// types in place of `applies`.
    fn reduce(&mut self, op: &mut Operation) -> Result<Vec<Type>> {
        let pairs = self.series(|p| {
            let input = p.s.expect("(").and_then(|()| p.operand())?;
            let start =
                p.s.expect("init").and_then(|()| p.s.expect(":")).and_then(|()| p.operand())?;
            p.s.expect(")").map(|()| [input, start])
        })?;
        op.operands = (0..2).flat_map(|side| pairs.iter().map(move |pair| pair[side])).collect();
        let applied = self.s.eat("applies").then(|| self.s.word()).transpose()?;
        self.s.expect("across")?;
        while !self.s.eat(":") {
            self.piece(op)?;
        }
        let types = self.signature()?;
        let body = match applied {
            Some(name) => {
                let scalar = self.known.types[pairs[0][1]].clone();
                let first = self.define("", vec![scalar; 3]).start;
                let (operands, results) =
                    (Ids::from_iter(first..first + 2), Ids::from_iter([first + 2]));
                let (name, line) = (plain_name(name).into(), op.line);
                let step = Operation {
                    name,
                    line,
                    operands: operands.clone(),
                    results: results.clone(),
                    ..Operation::default()
                };
                Block { arguments: operands, operations: vec![step], results }
            }
            None => {
                self.s.expect("reducer")?;
                let named =
                    pairs.iter().map(|_| Ok(self.arguments()?.0)).collect::<Result<Vec<_>>>()?;
                ensure!(
                    named.iter().all(|pair| pair.len() == 2),
                    "a reducer's arguments come in pairs"
                );
                self.region(
                    (0..2).flat_map(|side| named.iter().map(move |pair| pair[side])).collect(),
                )?
            }
        };
        op.regions.push(body);
        Ok(types)
    }

    /// `(%carried = %initial, ...) : types cond {...} do {...}`
    fn repeat(&mut self, op: &mut Operation) -> Result<Vec<Type>> {
        self.s.expect("(")?;
        let pair =
            |p: &mut Self| Ok((p.value_name()?, p.s.expect("=").and_then(|()| p.operand())?));
        let names: Vec<&str>;
        (names, op.operands) = self.list(")", pair)?.into_iter().unzip();
        let types = if self.s.eat(":") { self.series(Self::ty)? } else { Vec::new() };
        self.announced_attributes(op)?;
        for keyword in ["cond", "do"] {
            self.s.expect(keyword)?;
            let arguments = names
                .iter()
                .zip(&types)
                .flat_map(|(name, ty)| self.define(name, [ty.clone()]))
                .collect();
            op.regions.push(self.region(arguments)?);
        }
        Ok(types)
    }
}
