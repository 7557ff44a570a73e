//! The tokens of MLIR text. It works on bytes, as nearly all of a large file is hexadecimal digits.

use litesmith_ir::{Diagnostic, MOST_NESTING, Result, ensure, error};

pub(super) struct Scanner<'a> {
    /// Never starts with a space or a comment.
    rest: &'a [u8],
    pub line: usize,
    depth: usize,
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_.$".contains(&byte)
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        let mut scanner = Self {
            rest: text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text),
            line: 1,
            depth: 0,
        };
        scanner.take(0);
        scanner
    }

    fn take(&mut self, len: usize) -> &'a [u8] {
        let (token, mut rest) = self.rest.split_at(len);
        loop {
            rest = match rest {
                [b'/', b'/', ..] => &rest[memchr::memchr(b'\n', rest).unwrap_or(rest.len())..],
                [space, rest @ ..] if space.is_ascii_whitespace() => {
                    self.line += usize::from(*space == b'\n');
                    rest
                }
                _ => break,
            };
        }
        self.rest = rest;
        token
    }

    pub fn has_ended(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn at(&self, token: &str) -> bool {
        let goes_on = |rest: &[u8]| rest.first().copied().is_some_and(is_word_byte);
        let is_word = token.bytes().last().is_some_and(is_word_byte);
        self.rest.strip_prefix(token.as_bytes()).is_some_and(|rest| !(is_word && goes_on(rest)))
    }

    pub fn at_word(&self) -> bool {
        self.rest.first().is_some_and(|&byte| byte.is_ascii_alphabetic() || byte == b'_')
    }

    pub fn at_number(&self) -> bool {
        matches!(self.rest, [b'0'..=b'9', ..] | [b'-', b'0'..=b'9', ..])
    }

    pub fn at_hex(&self) -> bool {
        self.rest.starts_with(b"0x")
    }

    pub fn eat(&mut self, token: &str) -> bool {
        self.at(token).then(|| self.take(token.len())).is_some()
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    pub fn expected(&self, wanted: &str) -> Diagnostic {
        match String::from_utf8_lossy(&self.rest[..self.rest.len().min(30)])
            .split_whitespace()
            .next()
        {
            Some(found) => error!("expected {wanted}, found `{found}`"),
            None => error!("expected {wanted}, but the text ends"),
        }
    }

    /// `belongs` takes only ASCII.
    fn take_while(&mut self, wanted: &str, belongs: impl Fn(u8) -> bool) -> Result<&'a str> {
        match self.rest.iter().take_while(|&&byte| belongs(byte)).count() {
            0 => Err(self.expected(wanted)),
            len => Ok(str::from_utf8(self.take(len)).expect("the token is ASCII")),
        }
    }

    pub fn word(&mut self) -> Result<&'a str> {
        self.take_while("a name", is_word_byte)
    }

    /// The name after a `%`, a `#`, a `!` or a `^`.
    pub fn suffix(&mut self) -> Result<&'a str> {
        self.take_while("a name", |byte| is_word_byte(byte) || byte == b'-')
    }

    pub fn numeral(&mut self) -> Result<&'a str> {
        self.take_while("a number", |byte| is_word_byte(byte) || b"+-".contains(&byte))
    }

    pub fn number<T: std::str::FromStr>(&mut self) -> Result<T> {
        let numeral = self.numeral()?;
        numeral.parse().map_err(|_| error!("`{numeral:.30}` is not a number of the right kind"))
    }

    /// A size and the `x` after it, if they are next: digits, `?` or `*`.
    pub fn size(&mut self) -> Result<Option<&'a str>> {
        let Ok(size) =
            self.take_while("a size", |byte| byte.is_ascii_digit() || b"?*".contains(&byte))
        else {
            return Ok(None);
        };
        ensure!(self.rest.starts_with(b"x"), "{}", self.expected("`x`"));
        self.take(1);
        Ok(Some(size))
    }

    /// What stands between the quotes.
    pub fn raw_string(&mut self) -> Result<&'a [u8]> {
        ensure!(self.at("\""), "{}", self.expected("a string"));
        let mut end = 1;
        loop {
            let found = self.rest.get(end..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest));
            end += found.ok_or_else(|| error!("a string does not end"))?;
            if self.rest[end] == b'"' {
                return Ok(&self.take(end + 1)[1..end]);
            }
            end += 2;
        }
    }

    pub fn string(&mut self) -> Result<String> {
        let (mut rest, mut bytes) = (self.raw_string()?, Vec::new());
        while let Some((&byte, after)) = rest.split_first() {
            let digits = after
                .first_chunk::<2>()
                .and_then(|digits| const_hex::decode_to_array::<_, 1>(digits).ok());
            let (byte, len) = match (byte, digits, after.first()) {
                (b'\\', Some([code]), _) => (code, 3),
                (b'\\', _, Some(b'n')) => (b'\n', 2),
                (b'\\', _, Some(b't')) => (b'\t', 2),
                (b'\\', _, Some(&other)) => (other, 2),
                _ => (byte, 1),
            };
            bytes.push(byte);
            rest = &rest[len..];
        }
        Ok(String::from_utf8_lossy(&bytes).into())
    }

    /// A word, or any text in quotes.
    pub fn name(&mut self) -> Result<String> {
        if self.at("\"") { self.string() } else { self.word().map(String::from) }
    }

    /// Everything before the next `>`.
    pub fn up_to_angle(&mut self) -> Result<&'a [u8]> {
        let len = memchr::memchr(b'>', self.rest).ok_or_else(|| error!("a `<` is not closed"))?;
        self.line += memchr::memchr_iter(b'\n', &self.rest[..len]).count();
        Ok(self.take(len))
    }

    /// Skips a bracket of any kind, and all up to the one that closes it.
    pub fn skip_brackets(&mut self) -> Result<()> {
        let mut open = 0usize;
        loop {
            match self.rest {
                [] => return Err(self.expected("a closing bracket")),
                [b'"', ..] => drop(self.raw_string()?),
                [b'-', b'>', ..] | [b'<' | b'>', b'=', ..] => drop(self.take(2)),
                [byte, ..] => {
                    open += usize::from(b"<([{".contains(byte));
                    open = open.saturating_sub(usize::from(b">)]}".contains(byte)));
                    self.take(1);
                }
            }
            if open == 0 {
                return Ok(());
            }
        }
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
}
