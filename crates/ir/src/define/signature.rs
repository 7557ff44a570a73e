//! What a defined op takes, and whether a use of it fits that.

use std::fmt;

use rustc_hash::FxHashMap;

use crate::ops::{Real, Setting, Settings};
use crate::types::bracketed;
use crate::{DType, Dim, Graph, Result, Value, ensure, error};

#[derive(Default)]
pub struct Signature {
    pub operands: Vec<Operand>,
    /// The last operand stands for one or more.
    pub is_variadic: bool,
    pub attributes: Vec<Parameter>,
}

pub struct Operand {
    pub name: String,
    /// Without one, any tensor will do.
    pub pattern: Option<Pattern>,
}

pub struct Parameter {
    pub name: String,
    pub kind: Kind,
    pub default: Option<Setting>,
}

crate::choices! {
    Kind {
        /// Accepted whatever it is, or if it is absent, and never read.
        Ignored "ignored",
        Float "float",
        Int "int",
        Bool "bool",
        Text "text",
        Type "type",
        Floats "floats",
        Ints "ints",
    }
}

/// A type with variables.
pub struct Pattern {
    pub element: Element,
    /// At most one is a run.
    pub axes: Vec<Axis>,
}

pub enum Element {
    Exactly(DType),
    Variable(String),
}

pub enum Axis {
    /// `Unknown` fits any size.
    Sized(Dim),
    Variable(String),
    /// Any number of axes. The name may be empty.
    Run(String),
}

/// What is known of a size, and the axis of a tensor that has it.
#[derive(Clone)]
pub(super) struct Size {
    pub dim: Dim,
    pub source: Option<(Value, usize)>,
}

/// What a signature's names stand for in one use.
#[derive(Clone, Default)]
pub struct Arguments {
    pub operands: Vec<Value>,
    /// With defaults filled in, and each of its declared kind.
    pub attributes: Settings,
    pub(super) types: FxHashMap<String, DType>,
    pub(super) sizes: FxHashMap<String, Vec<Size>>,
}

impl Kind {
    /// Formats differ in how they store flags and whole floats.
    pub fn convert(self, setting: &Setting) -> Option<Setting> {
        let each = |kind: Self| setting.list()?.iter().map(|item| kind.convert(item)).collect();
        match (self, setting) {
            (Self::Float, &Setting::Integer(number)) => Some(Setting::Real(Real(number as f32))),
            (Self::Bool, &Setting::Integer(number @ 0..=1)) => Some(Setting::Flag(number == 1)),
            (Self::Type, Setting::Text(name)) => DType::from_name(name).map(Setting::Type),
            (Self::Floats, _) => Option::map(each(Self::Float), Setting::List),
            (Self::Ints, _) => Option::map(each(Self::Int), Setting::List),
            (Self::Float, Setting::Real(_))
            | (Self::Int, Setting::Integer(_))
            | (Self::Bool, Setting::Flag(_))
            | (Self::Text, Setting::Text(_))
            | (Self::Type, Setting::Type(_)) => Some(setting.clone()),
            _ => None,
        }
    }
}

impl Parameter {
    /// The attribute's value, if the definition can read it.
    pub fn value(&self, given: Option<&Setting>) -> Result<Option<Setting>> {
        let Self { name, kind, default } = self;
        if *kind == Kind::Ignored {
            return Ok(None);
        }
        let given = given.or(default.as_ref());
        let given = given.ok_or_else(|| error!("attribute `{name}` is missing"))?;
        let misfit = || error!("attribute `{name}` must be {}, but is {given}", kind.name());
        kind.convert(given).ok_or_else(misfit).map(Some)
    }
}

impl Signature {
    pub(super) fn bind(
        &self,
        graph: &Graph,
        operands: &[Value],
        given: &Settings,
    ) -> Result<Arguments> {
        let mut arguments = Arguments::default();
        arguments.take(graph, (&self.operands, self.is_variadic), operands)?;
        // One that is not declared would be dropped, and it may be a declared one misspelt.
        for (name, setting) in given.0.iter().filter(|(_, setting)| !setting.names_types()) {
            if !self.attributes.iter().any(|parameter| parameter.name == *name) {
                return Err(error!("it has no attribute `{name}`, which is given as {setting}")
                    .help(format!("declare it, or write `${name}: ignored` if it has no effect")));
            }
        }
        for parameter in &self.attributes {
            let value = parameter.value(given.get(&parameter.name))?;
            arguments.attributes.0.extend(value.map(|value| (parameter.name.clone(), value)));
        }
        Ok(arguments)
    }
}

impl Arguments {
    /// What a type variable stands for, if an operand has it.
    pub fn dtype(&self, variable: &str) -> Option<DType> {
        self.types.get(variable).copied()
    }

    pub(super) fn take(
        &mut self,
        graph: &Graph,
        (declared, is_variadic): (&[Operand], bool),
        operands: &[Value],
    ) -> Result<()> {
        let (wanted, given) = (declared.len(), operands.len());
        ensure!(
            given == wanted || is_variadic && given > wanted,
            "it takes {wanted}{} operands, but is given {given}",
            if is_variadic { " or more" } else { "" }
        );
        for (place, &value) in operands.iter().enumerate() {
            if let Operand { name, pattern: Some(pattern) } = &declared[place.min(wanted - 1)] {
                self.fit(graph, pattern, value, &format!("%{name}"))?;
            }
        }
        self.operands = operands.to_vec();
        Ok(())
    }

    /// Binds the pattern's new variables, and checks the others. `what` names the value.
    pub(super) fn fit(
        &mut self,
        graph: &Graph,
        pattern: &Pattern,
        value: Value,
        what: &str,
    ) -> Result<()> {
        let ty = graph.type_of(value);
        let misfit = |why: String| error!("{what} must be {pattern}{why}, but is {ty}");
        let (dtype, why) = match &pattern.element {
            Element::Exactly(dtype) => (*dtype, String::new()),
            Element::Variable(name) => {
                let dtype = *self.types.entry(name.clone()).or_insert(ty.dtype);
                (dtype, format!(" with {name} = {dtype}"))
            }
        };
        if dtype != ty.dtype {
            return Err(misfit(why));
        }
        let singles = pattern.axes.iter().filter(|axis| !matches!(axis, Axis::Run(_))).count();
        let spare = ty.rank().checked_sub(singles);
        let spare = spare.filter(|&spare| spare == 0 || singles < pattern.axes.len());
        let spare = spare.ok_or_else(|| misfit(String::new()))?;
        let size =
            |(axis, dim): (usize, &Dim)| Size { dim: dim.clone(), source: Some((value, axis)) };
        let mut sizes = ty.shape.iter().enumerate().map(size);
        for axis in &pattern.axes {
            let count = if matches!(axis, Axis::Run(_)) { spare } else { 1 };
            let found = Vec::from_iter(sizes.by_ref().take(count));
            match axis {
                Axis::Sized(dim) => {
                    _ = dim.meet(&found[0].dim).ok_or_else(|| misfit(String::new()))?
                }
                Axis::Run(name) if name.is_empty() => (),
                Axis::Variable(name) | Axis::Run(name) => {
                    let bound = self.sizes.entry(name.clone()).or_insert_with(|| found.clone());
                    let agree = |(a, b): (&Size, &Size)| a.dim.meet(&b.dim).is_some();
                    if bound.len() != found.len() || !bound.iter().zip(&found).all(agree) {
                        let dims = bracketed(&Vec::from_iter(bound.iter().map(|size| &size.dim)));
                        let is_run = matches!(axis, Axis::Run(_));
                        let dims = if is_run { &dims } else { dims.trim_matches(['[', ']']) };
                        return Err(misfit(format!(" with {name} = {dims}")));
                    }
                }
            }
        }
        Ok(())
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let element = match &self.element {
            Element::Exactly(dtype) => dtype.name(),
            Element::Variable(name) => name,
        };
        let axis = |axis: &Axis| match axis {
            Axis::Sized(dim) => dim.to_string(),
            Axis::Variable(name) => name.clone(),
            Axis::Run(name) => format!("{name}..."),
        };
        write!(f, "{element}{}", bracketed(&Vec::from_iter(self.axes.iter().map(axis))))
    }
}
