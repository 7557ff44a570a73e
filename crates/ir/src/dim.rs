//! Dimensions, and the elements of the small integer tensors that shapes are computed in.

use std::fmt;
use std::ops::{Add, Mul, Neg, Sub};
use std::sync::Arc;

/// An expression with more symbols than this is not worth tracking.
const MOST_LEAVES: usize = 48;

/// Equality is structural, so `Unknown == Unknown`. To prove sizes equal, use [`Dim::same_as`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Dim {
    Fixed(i64),
    /// A function of the sizes that a model's inputs leave open.
    Open(Arc<Polynomial>),
    /// Depends on the data.
    Unknown,
}

/// Terms in ascending order of their factors, with no zero coefficient: equal sums look equal.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Polynomial(Vec<Term>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Term {
    factors: Vec<Factor>,
    coefficient: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Factor {
    /// A size from zero up to the bound.
    Symbol(Arc<str>, Option<i64>),
    Apply(Function, Dim, Dim),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Function {
    Div,
    Min,
    Max,
    Broadcast,
}

const FUNCTIONS: [(Function, &str); 4] = [
    (Function::Div, "div"),
    (Function::Min, "min"),
    (Function::Max, "max"),
    (Function::Broadcast, "broadcast"),
];

/// The last step in computing a size from two others.
#[derive(Clone, Copy)]
pub enum Step {
    Add,
    Mul,
    /// Rounds down. The divisor is positive.
    Div,
    Min,
    Max,
    Broadcast,
}

/// Bounds as floats, which have infinities and are exact for any real size.
type Interval = (f64, f64);

impl Dim {
    pub fn symbol(name: &str, bound: Option<i64>) -> Self {
        Self::from_factor(Factor::Symbol(name.into(), bound))
    }

    pub fn fixed(&self) -> Option<i64> {
        if let Self::Fixed(size) = self { Some(*size) } else { None }
    }

    pub fn size(&self) -> Option<usize> {
        self.fixed()?.try_into().ok()
    }

    pub fn is(&self, size: i64) -> bool {
        *self == Self::Fixed(size)
    }

    /// Whether the two are equal in every run.
    pub fn same_as(&self, other: &Self) -> bool {
        self == other && *self != Self::Unknown
    }

    /// Whether this is at least `other` in every run.
    pub fn at_least(&self, other: impl Into<Self>) -> bool {
        (self.clone() - other).interval().0 >= 0.0
    }

    /// The better known of two descriptions of one size, or `None` if they contradict each other.
    pub fn meet(&self, other: &Self) -> Option<Self> {
        match (self, other) {
            (Self::Fixed(a), Self::Fixed(b)) if a != b => None,
            (Self::Unknown, _) | (_, Self::Fixed(_)) => Some(other.clone()),
            _ => Some(self.clone()),
        }
    }

    /// A description that covers both sizes.
    pub fn join(&self, other: &Self) -> Self {
        if self == other { self.clone() } else { Self::Unknown }
    }

    /// The size that two sizes broadcast to, or `None` if they cannot.
    pub fn broadcast(&self, other: &Self) -> Option<Self> {
        match (self, other) {
            (Self::Fixed(1), size) | (size, Self::Fixed(1)) => Some(size.clone()),
            (Self::Fixed(_), _) | (_, Self::Fixed(_)) => self.meet(other),
            _ if self == other || self.absorbs(other) => Some(self.clone()),
            _ if other.absorbs(self) => Some(other.clone()),
            _ => Some(Self::commuted(Function::Broadcast, self, other)),
        }
    }

    /// Whether this is the result of a broadcast with `other`.
    fn absorbs(&self, other: &Self) -> bool {
        let Self::Open(sum) = self else { return false };
        let [Term { factors, coefficient: 1 }] = &sum.0[..] else { return false };
        let [Factor::Apply(Function::Broadcast, a, b)] = &factors[..] else { return false };
        [a, b].into_iter().any(|part| part == other || part.absorbs(other))
    }

    pub fn least(&self, other: impl Into<Self>) -> Self {
        match other.into() {
            other if other.at_least(self.clone()) => self.clone(),
            other if self.at_least(other.clone()) => other,
            other => Self::commuted(Function::Min, self, &other),
        }
    }

    pub fn greatest(&self, other: impl Into<Self>) -> Self {
        match other.into() {
            other if other.at_least(self.clone()) => other,
            other if self.at_least(other.clone()) => self.clone(),
            other => Self::commuted(Function::Max, self, &other),
        }
    }

    /// Rounds down. A run in which a divisor is zero fails, so factors may cancel.
    pub fn div_floor(&self, divisor: impl Into<Self>) -> Self {
        let divisor = divisor.into();
        if let (Self::Fixed(a), Self::Fixed(b @ 1..)) = (self, &divisor) {
            return Self::Fixed(a.div_euclid(*b));
        }
        let (Some(terms), Some(by)) = (self.terms(), divisor.terms()) else { return Self::Unknown };
        let (mut quotient, mut rest) = (Vec::new(), Vec::new());
        match &by[..] {
            _ if !divisor.at_least(0) || by.is_empty() => return Self::Unknown,
            _ if *self == divisor => return Self::Fixed(1),
            [by] => terms.into_iter().for_each(|term| match term.divided(by) {
                Some(part) => quotient.push(part),
                None => rest.push(term),
            }),
            _ => rest = terms,
        }
        let rest = match (Self::from_terms(rest), &divisor) {
            (Self::Fixed(0), _) => Self::Fixed(0),
            (rest @ Self::Fixed(_), Self::Fixed(_)) => rest.div_floor(divisor),
            (rest, _) => Self::from_factor(Factor::Apply(Function::Div, rest, divisor)),
        };
        Self::from_terms(quotient) + rest
    }

    pub fn div_ceil(&self, divisor: i64) -> Self {
        (self.clone() + (divisor - 1)).div_floor(divisor)
    }

    pub fn product<'a>(dims: impl IntoIterator<Item = &'a Self>) -> Self {
        dims.into_iter().fold(Self::Fixed(1), |product, dim| product * dim.clone())
    }

    /// The size when every symbol is `size`.
    pub fn with_symbols_at(&self, size: i64) -> Option<i64> {
        let factor = |factor: &Factor| match factor {
            Factor::Symbol(..) => Some(Self::Fixed(size)),
            Factor::Apply(function, a, b) => {
                function.apply(&a.with_symbols_at(size)?.into(), &b.with_symbols_at(size)?.into())
            }
        };
        let mut sum = Self::Fixed(0);
        for term in self.terms()? {
            let factors: Vec<Self> = term.factors.iter().map(factor).collect::<Option<_>>()?;
            sum = sum + Self::product(&factors) * term.coefficient;
        }
        sum.fixed()
    }

    /// How to compute an open size that is more than a symbol.
    pub fn last_step(&self) -> Option<(Step, Self, Self)> {
        let Self::Open(sum) = self else { return None };
        let (mut term, others) = sum.0.split_last().map(|(last, rest)| (last.clone(), rest))?;
        if !others.is_empty() {
            return Some((
                Step::Add,
                Self::from_terms(vec![term]),
                Self::from_terms(others.into()),
            ));
        }
        match (term.factors.pop()?, Self::from_terms(vec![term])) {
            (Factor::Symbol(..), Self::Fixed(1)) => None,
            (Factor::Apply(function, a, b), Self::Fixed(1)) => {
                Some(([Step::Div, Step::Min, Step::Max, Step::Broadcast][function as usize], a, b))
            }
            (factor, rest) => Some((Step::Mul, Self::from_factor(factor), rest)),
        }
    }

    /// The largest size that this can have, if it is bounded.
    pub fn bound(&self) -> Option<i64> {
        Some(self.interval().1).filter(|high| high.is_finite()).map(|high| high as i64)
    }

    /// Applies a function by its name in the text form.
    pub(crate) fn call(name: &str, a: &Self, b: &Self) -> Option<Self> {
        FUNCTIONS.iter().find(|(_, known)| *known == name)?.0.apply(a, b)
    }

    fn commuted(function: Function, a: &Self, b: &Self) -> Self {
        if *a == Self::Unknown || *b == Self::Unknown {
            return Self::Unknown;
        }
        Self::from_factor(Factor::Apply(function, Ord::min(a, b).clone(), Ord::max(a, b).clone()))
    }

    fn from_factor(factor: Factor) -> Self {
        Self::from_terms(vec![Term { factors: vec![factor], coefficient: 1 }])
    }

    fn from_terms(mut terms: Vec<Term>) -> Self {
        terms.sort();
        let mut sum: Vec<Term> = Vec::new();
        for term in terms {
            match sum.last_mut().filter(|last| last.factors == term.factors) {
                Some(last) => match last.coefficient.checked_add(term.coefficient) {
                    Some(coefficient) => last.coefficient = coefficient,
                    None => return Self::Unknown,
                },
                None => sum.push(term),
            }
        }
        sum.retain(|term| term.coefficient != 0);
        match &sum[..] {
            [] => Self::Fixed(0),
            [term] if term.factors.is_empty() => Self::Fixed(term.coefficient),
            _ => Some(Self::Open(Arc::new(Polynomial(sum))))
                .filter(|dim| dim.leaves() <= MOST_LEAVES)
                .unwrap_or(Self::Unknown),
        }
    }

    fn terms(&self) -> Option<Vec<Term>> {
        match self {
            Self::Fixed(0) => Some(Vec::new()),
            Self::Fixed(size) => Some(vec![Term { factors: Vec::new(), coefficient: *size }]),
            Self::Open(sum) => Some(sum.0.clone()),
            Self::Unknown => None,
        }
    }

    fn leaves(&self) -> usize {
        let Self::Open(sum) = self else { return 1 };
        let leaves = |factor: &Factor| match factor {
            Factor::Symbol(..) => 1,
            Factor::Apply(_, a, b) => a.leaves() + b.leaves(),
        };
        sum.0.iter().flat_map(|term| &term.factors).map(leaves).sum()
    }

    fn interval(&self) -> Interval {
        match self {
            Self::Fixed(size) => (*size as f64, *size as f64),
            Self::Unknown => (f64::NEG_INFINITY, f64::INFINITY),
            Self::Open(sum) => {
                sum.0.iter().map(Term::interval).fold((0.0, 0.0), |a, b| (a.0 + b.0, a.1 + b.1))
            }
        }
    }
}

impl Function {
    fn apply(self, a: &Dim, b: &Dim) -> Option<Dim> {
        match self {
            Self::Div => Some(a.div_floor(b.clone())),
            Self::Min => Some(a.least(b.clone())),
            Self::Max => Some(a.greatest(b.clone())),
            Self::Broadcast => a.broadcast(b),
        }
    }
}

impl Term {
    fn divided(&self, by: &Self) -> Option<Self> {
        let mut factors = self.factors.clone();
        for factor in &by.factors {
            factors.remove(factors.iter().position(|own| own == factor)?);
        }
        (self.coefficient.checked_rem(by.coefficient)? == 0)
            .then(|| Self { factors, coefficient: self.coefficient / by.coefficient })
    }

    fn interval(&self) -> Interval {
        let start = (self.coefficient as f64, self.coefficient as f64);
        self.factors.iter().map(Factor::interval).fold(start, |(a, b), (c, d)| {
            let times = |x: f64, y: f64| if x == 0.0 || y == 0.0 { 0.0 } else { x * y };
            let corners = [times(a, c), times(a, d), times(b, c), times(b, d)];
            corners
                .iter()
                .fold((corners[0], corners[0]), |(low, high), &x| (low.min(x), high.max(x)))
        })
    }
}

impl Factor {
    fn interval(&self) -> Interval {
        let (function, (a, b), (c, d)) = match self {
            Self::Symbol(_, bound) => {
                return (0.0, bound.map_or(f64::INFINITY, |bound| bound as f64));
            }
            Self::Apply(function, a, b) => (function, a.interval(), b.interval()),
        };
        match function {
            Function::Div if c == d => ((a / c).floor(), (b / c).floor()),
            Function::Div => (a.min(0.0), b.max(0.0)),
            Function::Min => (a.min(c), b.min(d)),
            Function::Max => (a.max(c), b.max(d)),
            Function::Broadcast => (a.min(c), b.max(d)),
        }
    }
}

impl From<i64> for Dim {
    fn from(size: i64) -> Self {
        Self::Fixed(size)
    }
}

impl From<i32> for Dim {
    fn from(size: i32) -> Self {
        Self::Fixed(size.into())
    }
}

impl From<usize> for Dim {
    fn from(size: usize) -> Self {
        i64::try_from(size).map_or(Self::Unknown, Self::Fixed)
    }
}

impl<T: Into<Dim>> Add<T> for Dim {
    type Output = Self;

    fn add(self, other: T) -> Self {
        match (self, other.into()) {
            (Self::Fixed(a), Self::Fixed(b)) => a.checked_add(b).map_or(Self::Unknown, Self::Fixed),
            (a, b) => match (a.terms(), b.terms()) {
                (Some(a), Some(b)) => Self::from_terms([a, b].concat()),
                _ => Self::Unknown,
            },
        }
    }
}

impl<T: Into<Dim>> Mul<T> for Dim {
    type Output = Self;

    fn mul(self, other: T) -> Self {
        let times = |a: &Term, b: &Term| {
            let mut factors = [&a.factors[..], &b.factors].concat();
            factors.sort();
            Some(Term { factors, coefficient: a.coefficient.checked_mul(b.coefficient)? })
        };
        let expand = |a: &Self, b: &Self| {
            let (a, b) = (a.terms()?, b.terms()?);
            a.iter().flat_map(|a| b.iter().map(|b| times(a, b))).collect::<Option<Vec<_>>>()
        };
        match (self, other.into()) {
            (Self::Fixed(a), Self::Fixed(b)) => a.checked_mul(b).map_or(Self::Unknown, Self::Fixed),
            (Self::Fixed(0), _) | (_, Self::Fixed(0)) => Self::Fixed(0),
            (a, b) => expand(&a, &b).map_or(Self::Unknown, Self::from_terms),
        }
    }
}

impl Neg for Dim {
    type Output = Self;

    fn neg(self) -> Self {
        self * -1
    }
}

impl<T: Into<Dim>> Sub<T> for Dim {
    type Output = Self;

    fn sub(self, other: T) -> Self {
        self + -other.into()
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let sum = match self {
            Self::Fixed(size) => return write!(f, "{size}"),
            Self::Unknown => return f.write_str("?"),
            Self::Open(sum) => sum,
        };
        for (index, Term { factors, coefficient }) in sum.0.iter().rev().enumerate() {
            let sign = if *coefficient < 0 { "-" } else { ["", "+"][usize::from(index > 0)] };
            let number = Some(coefficient.unsigned_abs()).filter(|&n| n != 1 || factors.is_empty());
            let parts =
                number.iter().map(u64::to_string).chain(factors.iter().map(Factor::to_string));
            write!(f, "{sign}{}", parts.collect::<Vec<_>>().join("*"))?;
        }
        Ok(())
    }
}

impl fmt::Display for Factor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Symbol(name, None) => f.write_str(name),
            Self::Symbol(name, Some(bound)) => write!(f, "{name}<={bound}"),
            Self::Apply(function, a, b) => {
                write!(f, "{}({a},{b})", FUNCTIONS[*function as usize].1)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A random expression, and its value when every symbol is `at`.
    fn random(rng: &mut fastrand::Rng, depth: usize, at: i64) -> (Dim, i64) {
        if depth == 0 {
            return match rng.i64(-3..9) {
                6.. => (Dim::symbol(["n", "m"][rng.usize(..2)], rng.bool().then_some(9)), at),
                number => (number.into(), number),
            };
        }
        let ((a, x), (b, y)) = (random(rng, depth - 1, at), random(rng, depth - 1, at));
        match rng.usize(..6) {
            0 => (a - b, x - y),
            1 => (a * b, x * y),
            2 if y > 0 => (a.div_floor(b), x.div_euclid(y)),
            3 => (a.least(b), x.min(y)),
            4 => (a.greatest(b), x.max(y)),
            _ => (a + b, x + y),
        }
    }

    #[test]
    fn simplifying_keeps_values_and_bounds_hold() {
        let mut checked = 0;
        for seed in 0..3000 {
            let at = seed as i64 % 10;
            let (dim, value) = random(&mut fastrand::Rng::with_seed(seed), 3, at);
            if let Some(found) = dim.with_symbols_at(at) {
                let (low, high) = dim.interval();
                assert!(found == value && (low..=high).contains(&(value as f64)), "{dim} at {at}");
                checked += 1;
            }
        }
        assert!(checked > 2500);
    }

    #[test]
    fn flattening_cancels() {
        let batch = Dim::symbol("batch", Some(8));
        assert_eq!((batch.clone() * 12).div_floor(batch.clone() * 4), Dim::Fixed(3));
        assert_eq!((batch.clone() * 4 + 1).to_string(), "4*batch<=8+1");
        assert_eq!((batch * 4 + 1).bound(), Some(33));
    }
}
