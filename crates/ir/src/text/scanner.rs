//! The tokens of the text form, and its types. Line breaks mean nothing.

use std::sync::Arc;

use super::is_word_char;
use crate::{DType, Diagnostic, Dim, MOST_NESTING, Quantization, Result, Type, ensure, error};

#[derive(Clone)]
pub(crate) struct Scanner<'a> {
    whole: &'a str,
    rest: &'a str,
    depth: usize,
    /// An offset in `whole` and its line, from which to count on.
    counted: (usize, usize),
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        let rest = text.strip_prefix('\u{feff}').unwrap_or(text);
        Self { whole: text, rest, depth: 0, counted: (0, 1) }
    }

    pub fn line(&self) -> usize {
        let (offset, line) = self.counted;
        line + self.whole[offset..self.whole.len() - self.rest.len()].matches('\n').count()
    }

    /// The line of what comes next.
    pub fn line_ahead(&mut self) -> usize {
        self.rest = self.ahead();
        self.counted = (self.whole.len() - self.rest.len(), self.line());
        self.counted.1
    }

    /// What comes next, after spaces and comments.
    pub fn ahead(&self) -> &'a str {
        let mut rest = self.rest.trim_start();
        while rest.starts_with("//") {
            rest = rest.split_once('\n').map_or("", |(_, rest)| rest).trim_start();
        }
        rest
    }

    pub fn eat(&mut self, token: &str) -> bool {
        let splits_word =
            |rest: &&str| token.ends_with(is_word_char) && rest.starts_with(is_word_char);
        let rest = self.ahead().strip_prefix(token).filter(|rest| !splits_word(rest));
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    pub fn expected(&mut self, wanted: &str) -> Diagnostic {
        self.rest = self.ahead();
        match self.rest.split_whitespace().next() {
            Some(found) => error!("expected {wanted}, found `{found:.30}`"),
            None => error!("expected {wanted}, but the text ends"),
        }
    }

    fn take_while(&mut self, wanted: &str, belongs: impl Fn(char) -> bool) -> Result<&'a str> {
        let ahead = self.ahead();
        let (token, rest) = ahead.split_at(ahead.find(|c| !belongs(c)).unwrap_or(ahead.len()));
        if token.is_empty() {
            return Err(self.expected(wanted));
        }
        self.rest = rest;
        Ok(token)
    }

    pub fn word(&mut self) -> Result<&'a str> {
        self.take_while("a name", is_word_char)
    }

    /// A word or a number.
    pub fn atom(&mut self) -> Result<&'a str> {
        self.take_while("a value", |c| is_word_char(c) || "+-.".contains(c))
    }

    pub fn number<T: std::str::FromStr>(&mut self) -> Result<T> {
        let atom = self.atom()?;
        atom.parse().map_err(|_| error!("`{atom}` is not a number of the right kind"))
    }

    pub fn string(&mut self) -> Result<String> {
        self.expect("\"")?;
        let mut text = String::new();
        loop {
            let end = self.rest.find(['"', '\\']).ok_or_else(|| error!("a string does not end"))?;
            text += &self.rest[..end];
            let closes = self.rest[end..].starts_with('"');
            self.rest = &self.rest[end + 1..];
            if closes {
                return Ok(text);
            }
            let (escaped, rest) =
                match self.rest.strip_prefix("u{").and_then(|rest| rest.split_once('}')) {
                    Some((code, rest)) => {
                        (u32::from_str_radix(code, 16).ok().and_then(char::from_u32), rest)
                    }
                    None => (self.rest.chars().next(), self.rest.get(1..).unwrap_or("")),
                };
            text.push(escaped.ok_or_else(|| error!("a string has a bad escape"))?);
            self.rest = rest;
        }
    }

    /// A word, or any text in quotes.
    pub fn name(&mut self) -> Result<String> {
        if self.ahead().starts_with('"') { self.string() } else { self.word().map(String::from) }
    }

    /// Bounds the recursion of whoever calls this on the way down; `leave` undoes it.
    pub fn enter(&mut self) -> Result<()> {
        self.depth += 1;
        ensure!(self.depth <= MOST_NESTING, "nesting is over the limit of {MOST_NESTING}");
        Ok(())
    }

    pub fn leave(&mut self) {
        self.depth -= 1;
    }

    /// Items with commas between them, up to and including `close`.
    pub fn list<T>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.enter()?;
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() {
                self.expect(",")?;
            }
            items.push(item(self)?);
        }
        self.leave();
        Ok(items)
    }

    /// One or more items with commas between them.
    pub fn series<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn at_type(&self) -> bool {
        let rest = self.ahead().trim_start_matches(is_word_char);
        rest.len() < self.ahead().len() && rest.starts_with(['[', '<'])
    }

    pub fn ty(&mut self) -> Result<Type> {
        let name = self.word()?;
        let dtype =
            DType::from_name(name).ok_or_else(|| error!("there is no element type `{name}`"))?;
        let quantization = if self.eat("<") { Some(Arc::new(self.quantization()?)) } else { None };
        self.expect("[")?;
        Ok(Type { dtype, quantization, shape: self.list("]", Self::dim)?.into() })
    }

    fn quantization(&mut self) -> Result<Quantization> {
        let (axis, block, bits) = (self.named("axis")?, self.named("block")?, self.named("bits")?);
        let grid = |s: &mut Self| {
            Ok((s.number::<f32>()?, s.expect(":").and_then(|()| s.number::<i32>())?))
        };
        let (scales, zero_points) = self.list(">", grid)?.into_iter().unzip();
        Ok(Quantization { scales, zero_points, axis, block, bits })
    }

    /// The number in `name 3,`, if that is next.
    fn named<T: std::str::FromStr>(&mut self, name: &str) -> Result<Option<T>> {
        let number = self.eat(name).then(|| self.number()).transpose()?;
        number.map(|number| self.expect(",").map(|()| number)).transpose()
    }

    fn dim(&mut self) -> Result<Dim> {
        let mut sum = if self.eat("-") { -self.term()? } else { self.term()? };
        loop {
            sum = match () {
                () if self.eat("+") => sum + self.term()?,
                () if self.eat("-") => sum - self.term()?,
                () => return Ok(sum),
            };
        }
    }

    fn term(&mut self) -> Result<Dim> {
        let mut product = self.factor()?;
        while self.eat("*") {
            product = product * self.factor()?;
        }
        Ok(product)
    }

    fn factor(&mut self) -> Result<Dim> {
        if self.eat("?") {
            return Ok(Dim::Unknown);
        }
        let size = |word: &str| word.parse::<i64>().map_err(|_| error!("`{word}` is not a size"));
        let word = self.word()?;
        if word.starts_with(|c: char| c.is_ascii_digit()) {
            return size(word).map(Dim::Fixed);
        }
        if self.eat("(") {
            let called = match &self.list(")", Self::dim)?[..] {
                [a, b] => Dim::call(word, a, b),
                _ => None,
            };
            return called.ok_or_else(|| error!("`{word}` does not apply to these sizes"));
        }
        let bound = if self.eat("<=") { Some(size(self.word()?)?) } else { None };
        Ok(Dim::symbol(word, bound))
    }
}
