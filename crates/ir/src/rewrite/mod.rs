//! Rewriting by rules, in time linear in the size of the graph.
//!
//! A rule is a function whose last parameter selects the op that it starts from. It looks up the
//! graph from there, builds what should replace that op's results, and returns them. If it returns
//! a [`Miss`] instead, whatever it built is erased, so a failed match cannot damage the graph.

mod driver;
mod matching;

pub use driver::{Attempt, Pass};
pub use matching::Rewriter;

use crate::ops::{OpKind, Tag};
use crate::{Diagnostic, Op, Value, Values};

/// Why a rule did not fire.
#[derive(Debug)]
pub enum Miss {
    /// The ops are not those of the rule's pattern.
    Absent,
    /// The pattern is there, but this would make rewriting it wrong or wasteful.
    Guard(&'static str),
    /// The rule built something invalid, which ends the pass.
    Fault(Diagnostic),
}

impl From<Diagnostic> for Miss {
    fn from(fault: Diagnostic) -> Self {
        Self::Fault(fault)
    }
}

pub type Match<T> = Result<T, Miss>;
pub type Rewrite = Match<Value>;

/// Goes on only if the pattern is there.
pub fn pattern(present: bool) -> Match<()> {
    if present { Ok(()) } else { Err(Miss::Absent) }
}

/// Goes on only if a condition holds; `otherwise` says what is wrong when it does not.
pub fn guard(holds: bool, otherwise: &'static str) -> Match<()> {
    if holds { Ok(()) } else { Err(Miss::Guard(otherwise)) }
}

/// The first attempt that succeeds, or else the miss that says the most.
pub fn first_match<T>(attempts: impl IntoIterator<Item = Match<T>>) -> Match<T> {
    let mut miss = Miss::Absent;
    for attempt in attempts {
        match attempt {
            Err(Miss::Absent) => (),
            Err(reason @ Miss::Guard(_)) => miss = reason,
            decided => return decided,
        }
    }
    Err(miss)
}

/// What a rule may return: one value, or one for each result.
pub trait Replacement {
    fn into_values(self) -> Values;
}

impl Replacement for Value {
    fn into_values(self) -> Values {
        [self][..].into()
    }
}

impl Replacement for Values {
    fn into_values(self) -> Values {
        self
    }
}

type Apply<'a> = dyn Fn(&mut Rewriter, &Op) -> Match<Values> + 'a;

pub struct Rule<'a> {
    pub name: &'static str,
    root: Option<Tag>,
    takes_quantized: bool,
    apply: Box<Apply<'a>>,
}

impl<'a> Rule<'a> {
    pub fn new<T: OpKind, R: Replacement>(
        name: &'static str,
        rule: impl Fn(&mut Rewriter, &T) -> Match<R> + 'a,
    ) -> Self {
        let apply = move |rewriter: &mut Rewriter, op: &Op| {
            rule(rewriter, T::from_op(op).ok_or(Miss::Absent)?).map(R::into_values)
        };
        Self { name, root: T::TAG, takes_quantized: false, apply: Box::new(apply) }
    }

    /// Rules see only ops on plain numbers unless they ask for more, as identities of the real
    /// numbers do not hold on a grid.
    pub fn also_quantized(self) -> Self {
        Self { takes_quantized: true, ..self }
    }

    /// The same rule, but for the ops that are `spared`.
    pub fn sparing(self, spared: impl Fn(&Op) -> bool + 'a) -> Self {
                self.only_where(move |rewriter| !spared(rewriter.op_of(rewriter.root())))
    }

    /// The same rule, for the roots of which `applies` holds.
    pub fn only_where(self, applies: impl Fn(&Rewriter) -> bool + 'a) -> Self {
        let apply = move |rewriter: &mut Rewriter, op: &Op| {
            pattern(applies(rewriter)).and_then(|()| (self.apply)(rewriter, op))
        };
        Self { apply: Box::new(apply), ..self }
    }
}

/// A list of rules, named after their functions. At each op the first that matches fires.
#[macro_export]
macro_rules! rules {
    ($($rule:ident),* $(,)?) => { vec![$($crate::rewrite::Rule::new(stringify!($rule), $rule)),*] };
}
