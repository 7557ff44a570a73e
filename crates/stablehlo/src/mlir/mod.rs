//! An MLIR program as its file has it, whether that is text or bytecode.
//!
//! StableHLO's own ops have no dialect in their names here. Attributes are flat, as in bytecode:
//! what text groups under `#stablehlo.gather<...>` stands beside the op's other attributes.

pub mod bytecode;
mod contents;
mod dense;
pub mod text;
mod types;

use std::sync::{Arc, OnceLock};

use litesmith_ir::{Result, ensure, error};
use smallvec::SmallVec;

pub use contents::Contents;
pub use dense::{Data, Dense};
pub use types::{Element, Type, bounded};

/// A value's place in [`Program::types`].
pub type Id = usize;
pub type Ids = SmallVec<[Id; 3]>;

/// Something that a text may refer to before it gives it.
pub type Slot<T> = Arc<OnceLock<T>>;

#[derive(Default)]
pub struct Program {
    pub attributes: Attributes,
    pub functions: Vec<Function>,
    pub types: Vec<Type>,
}

#[derive(Default)]
pub struct Function {
    pub name: String,
    pub is_public: bool,
    /// Either list may be empty.
    pub argument_attributes: Vec<Attributes>,
    pub result_attributes: Vec<Attributes>,
    pub body: Block,
    pub line: usize,
}

/// A region. Its ops may use the values of the blocks around it.
#[derive(Default)]
pub struct Block {
    pub arguments: Ids,
    pub operations: Vec<Operation>,
    pub results: Ids,
}

#[derive(Default)]
pub struct Operation {
    pub name: String,
    pub operands: Ids,
    pub results: Ids,
    pub attributes: Attributes,
    pub regions: Vec<Block>,
    /// The name in its location.
    pub label: Option<Slot<Arc<str>>>,
    /// Zero in bytecode.
    pub line: usize,
}

#[derive(Clone, Default)]
pub struct Attributes(pub Vec<(Arc<str>, Attribute)>);

#[derive(Clone)]
pub enum Attribute {
    Flag(bool),
    Integer(i64),
    /// Written as `i32`. Readers give `Integer` for every width.
    Short(i32),
    Real(f64),
    /// A string, a symbol, or a word of an enumeration.
    Text(Arc<str>),
    List(Vec<Attribute>),
    Dictionary(Attributes),
    Dense(Arc<Dense>),
    /// Nothing here looks at it.
    Other,
}

impl Program {
    /// `top` is a module, or the functions of one.
    fn assemble(mut top: Vec<Operation>, types: Vec<Type>) -> Result<Self> {
        let mut program = Self { types, ..Self::default() };
        while let [module] = &mut top[..]
            && module.name == "module"
        {
            program.attributes = std::mem::take(&mut module.attributes);
            top = module.regions.pop().unwrap_or_default().operations;
        }
        ensure!(top.iter().all(|op| op.name != "module"), "there are several modules");
        for mut op in top.into_iter().filter(|op| op.name == "func") {
            let dictionaries = |name| {
                let listed = op.attributes.get(name).map_or(&[][..], Attribute::items);
                listed.iter().map(Attribute::dictionary).collect()
            };
            let name =
                op.attributes.text("sym_name").ok_or_else(|| error!("a function has no name"))?;
            // One without a body is only declared.
            program.functions.extend(op.regions.pop().map(|body| Function {
                name: name.into(),
                is_public: matches!(
                    op.attributes.text("sym_visibility"),
                    None | Some("" | "public")
                ),
                argument_attributes: dictionaries("arg_attrs"),
                result_attributes: dictionaries("res_attrs"),
                body,
                line: op.line,
            }));
        }
        Ok(program)
    }

    pub fn value(&mut self, ty: Type) -> Id {
        self.types.push(ty);
        self.types.len() - 1
    }
}

impl Function {
    fn visibility(&self) -> &'static str {
        if self.is_public { "public" } else { "private" }
    }
}

impl Block {
    fn new(arguments: Ids, mut operations: Vec<Operation>) -> Self {
        let results = operations.pop_if(|last| last.name == "return").unwrap_or_default().operands;
        Self { arguments, operations, results }
    }
}

impl Operation {
    pub fn label(&self) -> Option<&str> {
        self.label.as_ref()?.get().map(|label| &**label)
    }
}

/// An op's name without the dialects whose ops all mean what StableHLO's do.
fn plain_name(name: &str) -> &str {
    match name.split_once('.') {
        Some(("stablehlo" | "mhlo" | "func" | "builtin" | "vhlo", rest)) => rest,
        _ if name == "arith.constant" => "constant",
        _ => name,
    }
}

impl Attributes {
    pub fn get(&self, name: &str) -> Option<&Attribute> {
        self.0.iter().find(|(key, _)| &**key == name).map(|(_, value)| value)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name)?.text()
    }

    pub fn set(&mut self, name: &str, value: impl Into<Attribute>) {
        self.0.push((name.into(), value.into()));
    }
}

impl Attribute {
    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn integer(&self) -> Option<i64> {
        match *self {
            Self::Integer(number) => Some(number),
            Self::Short(number) => Some(number.into()),
            Self::Flag(flag) => Some(flag.into()),
            _ => None,
        }
    }

    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { &[] }
    }

    pub fn dictionary(&self) -> Attributes {
        if let Self::Dictionary(entries) = self { entries.clone() } else { Attributes::default() }
    }

    /// The numbers of a list or a tensor, in order.
    pub fn integers(&self) -> Option<Vec<i64>> {
        /// Far more than any list of axes or devices.
        const MOST: usize = 1 << 20;
        match self {
            Self::List(items) => {
                Some(items.iter().map(Self::integers).collect::<Option<Vec<_>>>()?.concat())
            }
            Self::Dense(dense) => {
                let constant = dense.constant().ok().filter(|constant| constant.len() <= MOST)?;
                (!constant.dtype().is_float()).then(|| constant.to_tensor().to_i64s())
            }
            _ => Some(vec![self.integer()?]),
        }
    }
}

impl From<bool> for Attribute {
    fn from(flag: bool) -> Self {
        Self::Flag(flag)
    }
}

impl From<usize> for Attribute {
    fn from(number: usize) -> Self {
        Self::Integer(number as i64)
    }
}

impl From<&str> for Attribute {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<Vec<i64>> for Attribute {
    fn from(numbers: Vec<i64>) -> Self {
        Self::List(numbers.into_iter().map(Self::Integer).collect())
    }
}

impl From<Vec<usize>> for Attribute {
    fn from(numbers: Vec<usize>) -> Self {
        Self::List(numbers.into_iter().map(Self::from).collect())
    }
}
