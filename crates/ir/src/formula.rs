//! Elementwise arithmetic, written as one writes it on paper: `b.build(x * (x + 3.0).relu6())`.

use std::rc::Rc;

use crate::ops::*;
use crate::{Builder, DType, Result, Value};

/// A number takes the element type of what it is combined with.
#[derive(Clone)]
pub struct Formula(Rc<Term>);

enum Term {
    Value(Value),
    Number(f64),
    Unary(UnaryKind, Formula),
    Binary(BinaryKind, [Formula; 2]),
    Compare(CompareKind, [Formula; 2]),
    Select(Formula, [Formula; 2]),
    Cast(DType, Formula),
}

impl From<Value> for Formula {
    fn from(value: Value) -> Self {
        Self(Rc::new(Term::Value(value)))
    }
}

impl From<f64> for Formula {
    fn from(number: f64) -> Self {
        Self(Rc::new(Term::Number(number)))
    }
}

impl Formula {
    /// By Horner's rule. The constant term comes first.
    pub fn polynomial(x: Value, coefficients: &[f64]) -> Self {
        let terms = coefficients.iter().rev().map(|&coefficient| Self::from(coefficient));
        terms.reduce(|sum, coefficient| x * sum + coefficient).unwrap_or(0.0.into())
    }
}

impl Builder {
    pub fn build(&mut self, formula: impl Into<Formula>) -> Result<Value> {
        self.build_as(&formula.into(), DType::F32)
    }

    fn build_as(&mut self, formula: &Formula, numbers: DType) -> Result<Value> {
        match &*formula.0 {
            Term::Value(value) => Ok(*value),
            Term::Number(number) => Ok(self.scalar(numbers, *number)),
            Term::Unary(kind, input) => {
                let input = self.build_as(input, numbers)?;
                self.op(Unary { kind: *kind, input })
            }
            Term::Binary(kind, pair) => {
                let [lhs, rhs] = self.build_pair(pair, numbers)?;
                self.op(Binary { kind: *kind, lhs, rhs, activation: Activation::None })
            }
            Term::Compare(kind, pair) => {
                let [lhs, rhs] = self.build_pair(pair, numbers)?;
                self.op(Compare { kind: *kind, lhs, rhs })
            }
            Term::Select(condition, pair) => {
                let condition = self.build_as(condition, DType::Bool)?;
                let [on_true, on_false] = self.build_pair(pair, numbers)?;
                self.op(Select { condition, on_true, on_false })
            }
            Term::Cast(to, input) => match self.build_as(input, *to)? {
                input if self.dtype(input) == *to => Ok(input),
                input => self.op(Cast { input, to: *to }),
            },
        }
    }

    fn build_pair(&mut self, pair: &[Formula; 2], numbers: DType) -> Result<[Value; 2]> {
        let typed = usize::from(matches!(*pair[0].0, Term::Number(_)));
        let mut values = [self.build_as(&pair[typed], numbers)?; 2];
        values[1 - typed] = self.build_as(&pair[1 - typed], self.dtype(values[typed]))?;
        Ok(values)
    }
}

macro_rules! methods {
    (unary: $($unary:ident $unary_kind:ident),*;
     binary: $($binary:ident $binary_kind:ident),*;
     compare: $($compare:ident $compare_kind:ident),*) => {
        methods!(@on Value; $($unary $unary_kind)*; $($binary $binary_kind)*; $($compare $compare_kind)*);
        methods!(@on Formula; $($unary $unary_kind)*; $($binary $binary_kind)*; $($compare $compare_kind)*);
    };
    (@on $type:ty; $($unary:ident $unary_kind:ident)*; $($binary:ident $binary_kind:ident)*;
     $($compare:ident $compare_kind:ident)*) => {
        impl $type {
            pub fn unary(self, kind: UnaryKind) -> Formula {
                Formula(Rc::new(Term::Unary(kind, self.into())))
            }

            pub fn binary(self, kind: BinaryKind, other: impl Into<Formula>) -> Formula {
                Formula(Rc::new(Term::Binary(kind, [self.into(), other.into()])))
            }

            pub fn compare(self, kind: CompareKind, other: impl Into<Formula>) -> Formula {
                Formula(Rc::new(Term::Compare(kind, [self.into(), other.into()])))
            }

            pub fn select(self, on_true: impl Into<Formula>, on_false: impl Into<Formula>) -> Formula {
                Formula(Rc::new(Term::Select(self.into(), [on_true.into(), on_false.into()])))
            }

            pub fn cast(self, to: DType) -> Formula {
                Formula(Rc::new(Term::Cast(to, self.into())))
            }

            $(pub fn $unary(self) -> Formula {
                self.unary(UnaryKind::$unary_kind)
            })*

            $(pub fn $binary(self, other: impl Into<Formula>) -> Formula {
                self.binary(BinaryKind::$binary_kind, other)
            })*

            $(pub fn $compare(self, other: impl Into<Formula>) -> Formula {
                self.compare(CompareKind::$compare_kind, other)
            })*
        }

        impl std::ops::Neg for $type {
            type Output = Formula;

            fn neg(self) -> Formula {
                self.unary(UnaryKind::Neg)
            }
        }

        impl std::ops::Not for $type {
            type Output = Formula;

            fn not(self) -> Formula {
                self.unary(UnaryKind::Not)
            }
        }

        methods!(@operators $type; Add add, Sub sub, Mul mul, Div div);
    };
    (@operators $type:ty; $($trait:ident $method:ident),*) => {$(
        impl<T: Into<Formula>> std::ops::$trait<T> for $type {
            type Output = Formula;

            fn $method(self, other: T) -> Formula {
                self.binary(BinaryKind::$trait, other)
            }
        }

        impl std::ops::$trait<$type> for f64 {
            type Output = Formula;

            fn $method(self, other: $type) -> Formula {
                Formula::from(self).binary(BinaryKind::$trait, other)
            }
        }
    )*};
}

methods! {
    unary: abs Abs, sign Sign, floor Floor, round Round, sqrt Sqrt, rsqrt Rsqrt, square Square,
        exp Exp, log Log, expm1 Expm1, log1p Log1p, sin Sin, cos Cos, tanh Tanh, logistic Logistic, relu Relu, relu6 Relu6;
    binary: at_least Maximum, at_most Minimum, pow Pow, floor_div FloorDiv, floor_mod FloorMod,
        and And, or Or, atan2 Atan2, xor BitXor, shift_right ShiftRight;
    compare: equals Equal, differs NotEqual, below Less, not_above LessEqual, above Greater,
        not_below GreaterEqual
}
