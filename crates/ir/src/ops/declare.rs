//! The macros that turn one line about an op into its struct, its [`Op`](super::Op) variant,
//! operand access, hashing and its text form.

use super::{Literal, Region};
use crate::{DType, Quantization, Result, Type, Value, Values, bail, error};

/// One operand, or a list that takes all the remaining ones.
pub(super) trait Operands: Sized {
    fn list(&self, into: &mut Values);
    fn replace(&mut self, with: &mut dyn FnMut(Value) -> Value);
    fn take(from: &mut dyn Iterator<Item = Value>) -> Option<Self>;
}

impl Operands for Value {
    fn list(&self, into: &mut Values) {
        into.push(*self);
    }

    fn replace(&mut self, with: &mut dyn FnMut(Value) -> Value) {
        *self = with(*self);
    }

    fn take(from: &mut dyn Iterator<Item = Value>) -> Option<Self> {
        from.next()
    }
}

impl Operands for Vec<Value> {
    fn list(&self, into: &mut Values) {
        into.extend_from_slice(self);
    }

    fn replace(&mut self, with: &mut dyn FnMut(Value) -> Value) {
        self.iter_mut().for_each(|value| *value = with(*value));
    }

    fn take(from: &mut dyn Iterator<Item = Value>) -> Option<Self> {
        Some(from.collect())
    }
}

/// Something that an op knows at compile time.
pub(super) trait Attribute: Sized {
    fn to_literal(&self) -> Literal;
    fn from_literal(literal: &Literal) -> Option<Self>;

    fn regions(&self) -> Vec<&Region> {
        Vec::new()
    }

    fn regions_mut(&mut self) -> Vec<&mut Region> {
        Vec::new()
    }
}

macro_rules! words {
    ($($type:ty),*) => {$(
        impl Attribute for $type {
            fn to_literal(&self) -> Literal {
                Literal::Word(self.to_string())
            }

            fn from_literal(literal: &Literal) -> Option<Self> {
                literal.word()?.parse().ok()
            }
        }
    )*};
}

words!(bool, u8, usize, i64);

impl Attribute for String {
    fn to_literal(&self) -> Literal {
        Literal::Text(self.clone())
    }

    fn from_literal(literal: &Literal) -> Option<Self> {
        if let Literal::Text(text) = literal { Some(text.clone()) } else { None }
    }
}

impl Attribute for Type {
    fn to_literal(&self) -> Literal {
        Literal::Type(self.clone())
    }

    fn from_literal(literal: &Literal) -> Option<Self> {
        if let Literal::Type(ty) = literal { Some(ty.clone()) } else { None }
    }
}

/// A float that equals itself and can be hashed.
#[derive(Clone, Copy, Debug)]
pub struct Real(pub f32);

impl PartialEq for Real {
    fn eq(&self, other: &Self) -> bool {
        self.0.to_bits() == other.0.to_bits()
    }
}

impl Eq for Real {}

impl std::hash::Hash for Real {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.to_bits().hash(state);
    }
}

impl Attribute for Real {
    fn to_literal(&self) -> Literal {
        Literal::Word(format!("{:?}", self.0))
    }

    fn from_literal(literal: &Literal) -> Option<Self> {
        literal.word()?.parse().ok().map(Self)
    }
}

impl Attribute for DType {
    fn to_literal(&self) -> Literal {
        Literal::Word(self.name().into())
    }

    fn from_literal(literal: &Literal) -> Option<Self> {
        Self::from_name(literal.word()?)
    }
}

/// The element type of a quantized tensor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Grid {
    pub dtype: DType,
    pub quantization: std::sync::Arc<Quantization>,
}

impl Attribute for Grid {
    fn to_literal(&self) -> Literal {
        Literal::Type(Type::fixed(self.dtype, &[]).quantized(self.dtype, self.quantization.clone()))
    }

    fn from_literal(literal: &Literal) -> Option<Self> {
        let Literal::Type(ty) = literal else { return None };
        Some(Self { dtype: ty.dtype, quantization: ty.quantization.clone()? })
    }
}

impl<T: Attribute> Attribute for Vec<T> {
    fn to_literal(&self) -> Literal {
        Literal::List(self.iter().map(T::to_literal).collect())
    }

    fn from_literal(literal: &Literal) -> Option<Self> {
        let Literal::List(items) = literal else { return None };
        items.iter().map(T::from_literal).collect()
    }

    fn regions(&self) -> Vec<&Region> {
        self.iter().flat_map(T::regions).collect()
    }

    fn regions_mut(&mut self) -> Vec<&mut Region> {
        self.iter_mut().flat_map(T::regions_mut).collect()
    }
}

impl<T: Attribute, const N: usize> Attribute for [T; N] {
    fn to_literal(&self) -> Literal {
        Literal::List(self.iter().map(T::to_literal).collect())
    }

    fn from_literal(literal: &Literal) -> Option<Self> {
        Vec::from_literal(literal)?.try_into().ok()
    }
}

impl Attribute for Region {
    fn to_literal(&self) -> Literal {
        Literal::Region(self.clone())
    }

    fn from_literal(literal: &Literal) -> Option<Self> {
        if let Literal::Region(region) = literal { Some(region.clone()) } else { None }
    }

    fn regions(&self) -> Vec<&Region> {
        vec![self]
    }

    fn regions_mut(&mut self) -> Vec<&mut Region> {
        vec![self]
    }
}

/// `None` must be the default, which is never written.
impl Attribute for Option<Region> {
    fn to_literal(&self) -> Literal {
        self.as_ref().map_or(Literal::List(Vec::new()), Region::to_literal)
    }

    fn from_literal(literal: &Literal) -> Option<Self> {
        Region::from_literal(literal).map(Some)
    }

    fn regions(&self) -> Vec<&Region> {
        self.iter().collect()
    }

    fn regions_mut(&mut self) -> Vec<&mut Region> {
        self.iter_mut().collect()
    }
}

/// Removes and converts the attribute called `name`.
pub(super) fn take_attribute<T: Attribute>(
    given: &mut Vec<(String, Literal)>,
    name: &str,
    default: Option<T>,
) -> Result<T> {
    match (given.iter().position(|(key, _)| key == name), default) {
        (Some(index), _) => T::from_literal(&given.remove(index).1)
            .ok_or_else(|| error!("attribute `{name}` has a value of the wrong kind")),
        (None, Some(default)) => Ok(default),
        (None, None) => bail!("attribute `{name}` is missing"),
    }
}

/// Declares enums whose variants have names in the text form.
macro_rules! keywords {
    ($($(#[$meta:meta])* $enum:ident { $($(#[$doc:meta])* $variant:ident $word:literal),* $(,)? })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $enum {
            $($(#[$doc])* $variant),*
        }

        impl $enum {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $word),*
                }
            }

            pub fn from_name(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|each| each.name() == name)
            }
        }

        impl Attribute for $enum {
            fn to_literal(&self) -> Literal {
                Literal::Word(self.name().into())
            }

            fn from_literal(literal: &Literal) -> Option<Self> {
                Self::from_name(literal.word()?)
            }
        }
    )*};
}

/// Declares ops as `Struct "name" (operands) { attributes };`. A family of ops has `<Kinds>` in
/// place of its name, and gets a field `kind`. An operand is a `Value` unless a type follows
/// it. An attribute may have a default, which the text form leaves out.
macro_rules! ops {
    ($(
        $(#[$meta:meta])*
        $op:ident $($name:literal)? $(<$kinds:ident>)?
        ($($operand:ident $(: $list:ty)?),*)
        { $($attribute:ident: $type:ty $(= $default:expr)?),* $(,)? };
    )*) => {
        $(
            $(#[$meta])*
            #[derive(Clone, Debug, PartialEq, Eq, Hash)]
            pub struct $op {
                $(pub kind: $kinds,)?
                $(pub $operand: ops!(@operand $($list)?),)*
                $(pub $attribute: $type,)*
            }

            impl From<$op> for Op {
                fn from(op: $op) -> Self {
                    Self::$op(op)
                }
            }

            impl OpKind for $op {
                const TAG: Option<Tag> = Some(Tag::$op);

                fn from_op(op: &Op) -> Option<&Self> {
                    if let Op::$op(op) = op { Some(op) } else { None }
                }
            }
        )*

        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        pub enum Op {
            $($op($op)),*
        }

        /// Which variant an [`Op`] is.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Tag {
            $($op),*
        }

        impl Tag {
            pub const ALL: &[Self] = &[$(Self::$op),*];
        }

        #[allow(unused_variables, unused_mut, reason = "not every op has every part")]
        impl Op {
            pub fn tag(&self) -> Tag {
                match self {
                    $(Self::$op(_) => Tag::$op),*
                }
            }

            /// The name in the text form, by which targets and messages know the op too.
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$op(op) => $($name)? $($kinds::name(op.kind))?),*
                }
            }

            pub fn all_names() -> Vec<&'static str> {
                let mut names = Vec::new();
                $(names.extend($([$name])? $($kinds::ALL.iter().map(|kind| kind.name()))?);)*
                names
            }

            pub fn operands(&self) -> Values {
                let mut operands = Values::new();
                match self {
                    $(Self::$op(op) => { $(op.$operand.list(&mut operands);)* })*
                }
                operands
            }

            /// The same op on other operands, which are asked for in order.
            pub fn with_operands(&self, mut replace: impl FnMut(Value) -> Value) -> Self {
                let mut copy = self.clone();
                match &mut copy {
                    $(Self::$op(op) => { $(op.$operand.replace(&mut replace);)* })*
                }
                copy
            }

            pub fn regions(&self) -> Vec<&Region> {
                let mut regions = Vec::new();
                match self {
                    $(Self::$op(op) => { $(regions.extend(op.$attribute.regions());)* })*
                }
                regions
            }

            pub fn regions_mut(&mut self) -> Vec<&mut Region> {
                let mut regions = Vec::new();
                match self {
                    $(Self::$op(op) => { $(regions.extend(op.$attribute.regions_mut());)* })*
                }
                regions
            }

            pub(crate) fn meaning(&self) -> &dyn Meaning {
                match self {
                    $(Self::$op(op) => op),*
                }
            }

            /// The attributes that differ from their defaults.
            pub(crate) fn attributes(&self) -> Vec<(&'static str, Literal)> {
                let mut attributes = Vec::new();
                match self {
                    $(Self::$op(op) => {$(
                        if ops!(@default $($default)?).as_ref() != Some(&op.$attribute) {
                            attributes.push((stringify!($attribute), op.$attribute.to_literal()));
                        }
                    )*})*
                }
                attributes
            }

            /// Takes the operands and attributes that the op needs, and leaves the rest.
            pub(crate) fn from_parts(
                name: &str,
                operands: &mut dyn Iterator<Item = Value>,
                attributes: &mut Vec<(String, Literal)>,
            ) -> Result<Self> {
                let too_few = || error!("{name} needs more operands");
                $(if let Some(kind) = $((name == $name).then_some(()))? $($kinds::from_name(name))? {
                    return Ok(Self::$op($op {
                        $(kind: $kinds::from(kind),)?
                        $($operand: Operands::take(operands).ok_or_else(too_few)?,)*
                        $($attribute: take_attribute(
                            attributes,
                            stringify!($attribute),
                            ops!(@default $($default)?),
                        )?,)*
                    }));
                })*
                Err(error!("there is no op called `{name}`"))
            }
        }
    };
    (@operand) => { Value };
    (@operand $list:ty) => { $list };
    (@default) => { None };
    (@default $default:expr) => { Some($default) };
}

pub(super) use {keywords, ops};
