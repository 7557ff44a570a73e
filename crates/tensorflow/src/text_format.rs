//! Turns the text form of TensorFlow's protocol buffers (`.pbtxt`) into the binary form, so that
//! one reader serves both. Fields that `proto` does not need are dropped.

use litesmith_ir::{Diagnostic, MOST_NESTING, Result, error};
use prost::encoding::{WireType, encode_key, encode_varint};

/// Each message's fields, as `name:tag:type`. `{T` is an entry of a map from strings to `T`.
const MESSAGES: &[(&str, &str)] = &[
    ("SavedModel", "meta_graphs:2:MetaGraph"),
    (
        "MetaGraph",
        "meta_info_def:1:MetaInfo graph_def:2:Graph saver_def:3:Saver collection_def:4:{Collection signature_def:5:{Signature asset_file_def:6:Asset",
    ),
    ("MetaInfo", "stripped_op_list:2:OpList tags:4:bytes"),
    ("OpList", "op:1:Op"),
    ("Op", "name:1:bytes input_arg:2:Argument output_arg:3:Argument attr:4:OpAttribute"),
    (
        "Argument",
        "name:1:bytes type:3:dtype type_attr:4:bytes number_attr:5:bytes type_list_attr:6:bytes",
    ),
    ("OpAttribute", "name:1:bytes default_value:3:Attribute"),
    ("Saver", "restore_op_name:3:bytes"),
    ("Collection", "node_list:1:Names"),
    ("Names", "value:1:bytes"),
    ("Asset", "tensor_info:1:TensorInfo filename:2:bytes"),
    ("Signature", "inputs:1:{TensorInfo outputs:2:{TensorInfo"),
    ("TensorInfo", "name:1:bytes dtype:2:dtype tensor_shape:3:Shape"),
    ("Graph", "node:1:Node library:2:Library versions:4:Versions"),
    ("Versions", "producer:1:int"),
    ("Library", "function:1:Function"),
    (
        "Function",
        "signature:1:Op node_def:3:Node ret:4:{bytes attr:5:{Attribute control_ret:6:{bytes",
    ),
    ("Node", "name:1:bytes op:2:bytes input:3:bytes attr:5:{Attribute"),
    (
        "Attribute",
        "list:1:List s:2:bytes i:3:int f:4:float b:5:int type:6:dtype shape:7:Shape tensor:8:Tensor func:10:Reference",
    ),
    ("List", "s:2:bytes i:3:int f:4:float b:5:int type:6:dtype shape:7:Shape func:9:Reference"),
    ("Reference", "name:1:bytes attr:2:{Attribute"),
    ("Shape", "dim:2:Dim unknown_rank:3:int"),
    ("Dim", "size:1:int"),
    (
        "Tensor",
        "dtype:1:dtype tensor_shape:2:Shape tensor_content:4:bytes float_val:5:float double_val:6:double int_val:7:int string_val:8:bytes scomplex_val:9:float int64_val:10:int bool_val:11:int half_val:13:int uint32_val:16:int",
    ),
];

/// In the order of their codes.
const DTYPES: &str = "INVALID FLOAT DOUBLE INT32 UINT8 INT16 INT8 STRING COMPLEX64 INT64 BOOL QINT8 \
    QUINT8 QINT32 BFLOAT16 QINT16 QUINT16 UINT16 COMPLEX128 HALF RESOURCE VARIANT UINT32 UINT64";

/// The message that a text holds, going by its first field: `Graph` or `SavedModel`.
pub fn message_in(text: &[u8]) -> Option<&'static str> {
    let mut parser = Parser::new(text);
    let message = match parser.word() {
        "node" | "library" | "versions" => "Graph",
        "saved_model_schema_version" | "meta_graphs" => "SavedModel",
        _ => return None,
    };
    parser.eat(b":{<").map(|_| message)
}

pub fn to_binary(text: &[u8], message: &str) -> Result<Vec<u8>> {
    Parser::new(text).message(message, None, 0)
}

fn field<'a>(message: &'a str, name: &str) -> Option<(u32, &'a str)> {
    if let Some(value) = message.strip_prefix('{') {
        return [("key", 1, "bytes"), ("value", 2, value)]
            .into_iter()
            .find(|field| field.0 == name)
            .map(|field| (field.1, field.2));
    }
    let (_, fields) = MESSAGES.iter().find(|(known, _)| *known == message)?;
    let (tag, kind) = fields
        .split(' ')
        .find_map(|field| field.strip_prefix(name)?.strip_prefix(':'))?
        .split_once(':')?;
    Some((tag.parse().ok()?, kind))
}

struct Parser<'a> {
    text: &'a [u8],
    at: usize,
}

impl<'a> Parser<'a> {
    fn new(text: &'a [u8]) -> Self {
        Self { text: text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text), at: 0 }
    }

    fn expected(&self, what: &str) -> Diagnostic {
        let line = 1 + self.text[..self.at].iter().filter(|&&byte| byte == b'\n').count();
        if self.at == self.text.len() {
            error!("it is cut short")
        } else {
            error!("line {line}: expected {what}")
        }
    }

    fn take_while(&mut self, most: usize, wanted: impl Fn(u8) -> bool) -> &'a [u8] {
        let rest = &self.text[self.at..];
        let length = rest.iter().take(most).take_while(|&&byte| wanted(byte)).count();
        self.at += length;
        &rest[..length]
    }

    /// The next byte that is no space or comment.
    fn peek(&mut self) -> Option<u8> {
        loop {
            self.take_while(usize::MAX, |byte| byte.is_ascii_whitespace());
            match self.text.get(self.at) {
                Some(b'#') => self.take_while(usize::MAX, |byte| byte != b'\n'),
                next => return next.copied(),
            };
        }
    }

    fn eat(&mut self, any_of: &[u8]) -> Option<u8> {
        self.peek().filter(|byte| any_of.contains(byte)).inspect(|_| self.at += 1)
    }

    fn word(&mut self) -> &'a str {
        self.peek();
        let word = self
            .take_while(usize::MAX, |byte| byte.is_ascii_alphanumeric() || b"_+-.".contains(&byte));
        std::str::from_utf8(word).expect("it is ASCII")
    }

    fn message(&mut self, message: &str, closer: Option<u8>, depth: usize) -> Result<Vec<u8>> {
        let mut binary = Vec::new();
        while self.peek() != closer {
            let name = self.word();
            if name.is_empty() || depth > MOST_NESTING {
                return Err(self.expected("a field"));
            }
            let (tag, kind) = field(message, name).unwrap_or((1, ""));
            let start = binary.len();
            self.eat(b":");
            if self.eat(b"[").is_none() {
                self.value(tag, kind, &mut binary, depth)?;
            } else {
                while self.eat(b"]").is_none() {
                    self.value(tag, kind, &mut binary, depth)?;
                    self.eat(b",");
                }
            }
            self.eat(b",;");
            if kind.is_empty() {
                binary.truncate(start);
            }
        }
        self.at += usize::from(closer.is_some());
        Ok(binary)
    }

    /// Appends a field. An empty `kind` takes any value.
    fn value(&mut self, tag: u32, kind: &str, binary: &mut Vec<u8>, depth: usize) -> Result<()> {
        let payload = match self.peek() {
            Some(b'{' | b'<') => {
                let closer = if self.eat(b"{<") == Some(b'{') { b'}' } else { b'>' };
                self.message(kind, Some(closer), depth + 1)?
            }
            Some(b'"' | b'\'') => self.string()?,
            _ => {
                return scalar(tag, kind, self.word(), binary)
                    .ok_or_else(|| self.expected("a value of the field's type"));
            }
        };
        encode_key(tag, WireType::LengthDelimited, binary);
        encode_varint(payload.len() as u64, binary);
        binary.extend(payload);
        Ok(())
    }

    /// Neighbouring literals make one string.
    fn string(&mut self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while let Some(quote) = self.eat(b"\"'") {
            loop {
                bytes.extend(self.take_while(usize::MAX, |byte| byte != quote && byte != b'\\'));
                match self.take_while(1, |_| true) {
                    b"\\" => bytes
                        .push(self.escape().ok_or_else(|| self.expected("an escape sequence"))?),
                    [] => return Err(self.expected("a closing quote")),
                    _ => break,
                }
            }
        }
        Ok(bytes)
    }

    fn escape(&mut self) -> Option<u8> {
        let number = |digits: &[u8], radix| {
            u8::from_str_radix(std::str::from_utf8(digits).ok()?, radix).ok()
        };
        match self.take_while(3, |byte| (b'0'..b'8').contains(&byte)) {
            [] => match *self.take_while(1, |_| true).first()? {
                b'x' => number(self.take_while(2, |byte| byte.is_ascii_hexdigit()), 16),
                letter => b"abtnvfr\\'\"?"
                    .iter()
                    .zip(b"\x07\x08\t\n\x0b\x0c\r\\'\"?")
                    .find(|pair| *pair.0 == letter)
                    .map(|pair| *pair.1),
            },
            digits => number(digits, 8),
        }
    }
}

fn scalar(tag: u32, kind: &str, word: &str, binary: &mut Vec<u8>) -> Option<()> {
    let real = word.strip_suffix('f').filter(|_| !word.ends_with("inf")).unwrap_or(word);
    match (kind, word) {
        (_, "") => return None,
        ("", _) => (),
        ("float", _) => prost::encoding::float::encode(tag, &real.parse().ok()?, binary),
        ("double", _) => prost::encoding::double::encode(tag, &real.parse().ok()?, binary),
        ("int", "true" | "True" | "false" | "False") => {
            prost::encoding::bool::encode(tag, &word.ends_with("rue"), binary)
        }
        ("dtype", _) if word.starts_with("DT_") => {
            let name = word["DT_".len()..].trim_end_matches("_REF");
            // A type that we do not know gets the first code that we refuse.
            let code = DTYPES.split(' ').take_while(|&known| known != name).count();
            prost::encoding::int64::encode(tag, &(code as i64), binary);
        }
        ("int" | "dtype", _) => prost::encoding::int64::encode(tag, &word.parse().ok()?, binary),
        _ => return None,
    }
    Some(())
}
