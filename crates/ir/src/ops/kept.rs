//! Operators of a file that are written back as they were read.

use std::fmt;
use std::sync::Arc;

use super::*;
use crate::evaluate::Env;
use crate::{Builder, Dims, Graph, Tensors, ensure};

/// The value of one of an operator's options, or of an attribute of a source's node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Setting {
    Integer(i64),
    Real(Real),
    Flag(bool),
    Text(String),
    Type(DType),
    List(Vec<Setting>),
    Table(Settings),
}

impl Setting {
    /// Stands for a tensor, a graph, or whatever else has no variant.
    pub fn opaque() -> Self {
        Self::Table(Settings::default())
    }

    /// Whether it is an element type, or a list of them.
    pub fn names_types(&self) -> bool {
        matches!(self.list().and_then(<[Self]>::first).unwrap_or(self), Self::Type(_))
    }

    pub fn integer(&self) -> Option<i64> {
        if let Self::Integer(number) = self { Some(*number) } else { None }
    }

    pub fn list(&self) -> Option<&[Self]> {
        if let Self::List(items) = self { Some(items) } else { None }
    }

    pub fn table(&self) -> Option<&Settings> {
        if let Self::Table(settings) = self { Some(settings) } else { None }
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Integer(number) => write!(f, "{number}"),
            Self::Real(number) => write!(f, "{:?}", number.0),
            Self::Flag(flag) => write!(f, "{flag}"),
            Self::Text(text) => write!(f, "{text:?}"),
            Self::Type(dtype) => write!(f, "{dtype}"),
            Self::List(items) => f.write_str(&crate::types::bracketed(items)),
            Self::Table(_) => f.write_str("a tensor, a graph or another structure"),
        }
    }
}

/// Options by name. Those at their defaults are left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Settings(pub Vec<(String, Setting)>);

impl Settings {
    pub fn get(&self, name: &str) -> Option<&Setting> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, setting)| setting)
    }
}

impl Attribute for Setting {
    fn to_literal(&self) -> Literal {
        match self {
            Self::Integer(number) => number.to_literal(),
            Self::Real(number) => number.to_literal(),
            Self::Flag(flag) => flag.to_literal(),
            Self::Text(text) => text.to_literal(),
            Self::Type(dtype) => dtype.to_literal(),
            Self::List(items) => items.to_literal(),
            Self::Table(settings) => settings.to_literal(),
        }
    }

    fn from_literal(literal: &Literal) -> Option<Self> {
        (i64::from_literal(literal).map(Self::Integer))
            .or_else(|| Real::from_literal(literal).map(Self::Real))
            .or_else(|| bool::from_literal(literal).map(Self::Flag))
            .or_else(|| DType::from_literal(literal).map(Self::Type))
            .or_else(|| String::from_literal(literal).map(Self::Text))
            .or_else(|| Vec::from_literal(literal).map(Self::List))
            .or_else(|| Settings::from_literal(literal).map(Self::Table))
    }
}

impl Attribute for Settings {
    fn to_literal(&self) -> Literal {
        Literal::Record(self.0.iter().map(|(key, item)| (key.clone(), item.to_literal())).collect())
    }

    fn from_literal(literal: &Literal) -> Option<Self> {
        let Literal::Record(fields) = literal else { return None };
        let setting =
            |(key, item): &(String, Literal)| Some((key.clone(), Setting::from_literal(item)?));
        fields.iter().map(setting).collect::<Option<_>>().map(Self)
    }
}

macro_rules! form {
    ($($(#[$doc:meta])* $field:ident: $type:ty,)*) => {
        /// What a file says of an operator besides its tensors. Only that format's writer reads it.
        /// A place counts among all of the operator's inputs, the omitted ones too.
        #[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
        pub struct Form {
            $($(#[$doc])* pub $field: $type,)*
        }

        impl Attribute for Arc<Form> {
            fn to_literal(&self) -> Literal {
                let mut fields = Vec::new();
                $(if self.$field != <$type>::default() {
                    fields.push((stringify!($field).into(), self.$field.to_literal()));
                })*
                Literal::Record(fields)
            }

            fn from_literal(literal: &Literal) -> Option<Self> {
                let Literal::Record(fields) = literal else { return None };
                let mut form = Form::default();
                for (key, item) in fields {
                    match key.as_str() {
                        $(stringify!($field) => form.$field = Attribute::from_literal(item)?,)*
                        _ => return None,
                    }
                }
                Some(Self::new(form))
            }
        }
    };
}

form! {
    /// The format's name for the operator, or its number.
    code: String,
    custom_code: String,
    version: usize,
    /// Which of the format's tables holds `options`.
    table: String,
    options: Settings,
    custom_options: Vec<u8>,
    /// The places that have no operand.
    omitted: Vec<usize>,
    /// The places that the kernel updates. Their new values are the op's last results.
    state: Vec<usize>,
    /// The places and layouts of the constants that are stored sparsely.
    sparse: Vec<Settings>,
    intermediates: Vec<Type>,
    /// The meaning is written too, for runtimes that do not know the operator.
    writes_meaning: bool,
    /// The user asked for the operator, so it is quantized inside instead of being taken apart.
    stays_whole: bool,
}

impl Form {
    pub fn name(&self) -> &str {
        if self.custom_code.is_empty() { &self.code } else { &self.custom_code }
    }
}

impl Op {
    /// Whether this is a defined op that the user keeps as a composite.
    pub fn stays_whole(&self) -> bool {
        matches!(self, Self::Kept(op) if op.form.stays_whole && op.meaning.is_some())
    }

    /// The regions that become part of the written file.
    pub fn written_regions(&self) -> Vec<&Region> {
        match self {
            Self::Kept(op) if !op.form.writes_meaning => op.bodies.iter().collect(),
            _ => self.regions(),
        }
    }
}

impl Meaning for Kept {
    fn types(&self, known: &dyn Known) -> Result<Types> {
        let Some(meaning) = &self.meaning else {
            return Ok(self.results.iter().cloned().collect());
        };
        ensure!(self.results.is_empty(), "the meaning gives the types of the results");
        meaning.types_for(known, &self.inputs)
    }

    fn evaluate(&self, env: &mut Env) -> Result<Tensors> {
        if self.meaning.is_none() {
            return Err(opaque::no_kernel(self.form.name()));
        }
        control::run_region(env, 0, &self.inputs)
    }

    fn track(&self, _: &dyn Known) -> Option<Dims> {
        let meaning = self.meaning.as_ref()?;
        meaning.tracked(meaning.outputs()[0]).map(Dims::from)
    }

    fn decompose(&self, b: &mut Builder) -> Result<Option<Values>> {
        self.meaning.as_ref().map(|meaning| b.inline(meaning, &self.inputs)).transpose()
    }
}

impl Builder {
    /// A copy of what has been built so far, with these outputs.
    pub fn part(&self, outputs: &[Value]) -> Graph {
        Self { graph: self.graph.clone(), ..Self::default() }.finish(outputs)
    }

    /// A builder for a graph that takes `operands`, and what stands for each in there: its input,
    /// or a copy of a constant.
    pub fn taking(&self, operands: &[Value]) -> (Self, Vec<Value>) {
        let mut inner = Self { origin: self.origin.clone(), ..Self::default() };
        let stand_in = |&operand: &Value| {
            let ty = self.type_of(operand);
            let input = inner.graph.add_input(ty.clone());
            inner.graph.set_facts(input, ty.clone(), self.tracked(operand).map(Dims::from));
            self.constant(operand).map_or(input, |constant| {
                inner.quantized_literal(constant.clone(), ty.quantization.clone())
            })
        };
        let stand_ins = operands.iter().map(stand_in).collect();
        (inner, stand_ins)
    }
}
