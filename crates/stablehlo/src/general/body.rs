//! The functions on scalars that reductions, scatters and sorts are given.

use litesmith_ir::compose::region;
use litesmith_ir::ops::{Activation, Binary, BinaryKind, Op, Region};
use litesmith_ir::{Builder, DType, Result, Type, Value, Values, ensure};

use super::each;

#[derive(Clone)]
pub struct Body {
    /// Takes the scalars, then `captured`.
    pub(super) graph: Region,
    pub(super) captured: Vec<Value>,
}

impl Body {
    /// `build` gets scalars of `dtypes`, and what stands for the `captured` values.
    pub fn new<C: AsMut<Builder>>(
        context: &mut C,
        dtypes: &[DType],
        captured: &[Value],
        build: impl FnOnce(&mut C, &[Value], &[Value]) -> Result<Values>,
    ) -> Result<Self> {
        let scalars = Vec::from_iter(dtypes.iter().map(|&dtype| Type::fixed(dtype, &[])));
        let graph = region(context, &scalars, captured, |context, _, seen| {
            build(context, &seen[..dtypes.len()], &seen[dtypes.len()..])
        })?;
        Ok(Self { graph, captured: captured.into() })
    }

    pub(super) fn scalars(&self) -> &[Value] {
        &self.graph.inputs()[..self.graph.inputs().len() - self.captured.len()]
    }

    /// The one op that combines its two scalars, if that is all it does.
    pub fn kind(&self) -> Option<BinaryKind> {
        let (&[result], &[a, b]) = (self.graph.outputs(), self.scalars()) else { return None };
        match *self.graph.op_of(self.graph.producer(result)?) {
            Op::Binary(Binary { kind, lhs, rhs, activation: Activation::None })
                if kind.commutes() =>
            {
                ([lhs, rhs] == [a, b] || [lhs, rhs] == [b, a]).then_some(kind)
            }
            _ => None,
        }
    }

    /// Applies the function to every element. The `arguments` have one shape, or are scalars.
    pub fn apply(&self, b: &mut Builder, arguments: &[Value]) -> Result<Vec<Value>> {
        let results = self.inline(b, arguments)?;
        let Some(&whole) = arguments.iter().find(|&&argument| b.rank(argument) > 0) else {
            return Ok(results.to_vec());
        };
        each(b, &results, |b, result| {
            if b.rank(result) == 0 { b.broadcast_like(result, whole) } else { Ok(result) }
        })
    }

    /// [`Body::apply`], for a function that takes two of everything that it gives.
    pub(super) fn combine(
        &self,
        b: &mut Builder,
        first: &[Value],
        second: &[Value],
    ) -> Result<Vec<Value>> {
        let results = self.apply(b, &[first, second].concat())?;
        ensure!(results.len() == first.len(), "its function gives {} results", results.len());
        Ok(results)
    }

    fn inline(&self, b: &mut Builder, arguments: &[Value]) -> Result<Values> {
        b.inline_with(&self.graph, &[arguments, &self.captured].concat(), |b, node, op| {
            let is_scalar =
                self.graph.results(node).iter().all(|&result| self.graph.rank(result) == 0);
            let is_uniform = op
                .operands()
                .iter()
                .zip(self.graph.op_of(node).operands())
                .all(|(&new, old)| b.rank(new) == self.graph.rank(old));
            ensure!(
                is_uniform || is_scalar && (op.is_elementwise() || matches!(op, Op::Bitcast(_))),
                "its function has {}, which does not work element by element",
                op.name()
            );
            b.op_with_results(op)
        })
    }

    /// Whether combining with `start` is known to change nothing.
    pub(super) fn is_neutral(&self, b: &Builder, start: Value) -> bool {
        let (dtype, number) = (b.dtype(start), b.splat(start));
        let [low, high] = match dtype.is_float() {
            true => [f64::NEG_INFINITY, f64::INFINITY],
            false => <[i64; 2]>::from(dtype.integer_range()).map(|end| end as f64),
        };
        // A float cannot tell the ends of `i64` from their neighbours.
        let is_exact =
            b.integers(start).is_none_or(|all| all.iter().all(|&n| n as f64 as i64 == n));
        is_exact
            && match self.kind() {
                Some(BinaryKind::Add | BinaryKind::Or) => number == Some(0.0),
                Some(BinaryKind::Mul | BinaryKind::And) => number == Some(1.0),
                Some(BinaryKind::Maximum) => number == Some(low),
                Some(BinaryKind::Minimum) => number == Some(high),
                _ => false,
            }
    }

    /// Combines `starts` into `values`, unless that changes nothing.
    pub(super) fn after(
        &self,
        b: &mut Builder,
        starts: &[Value],
        values: Vec<Value>,
    ) -> Result<Vec<Value>> {
        if self.is_neutral(b, starts[0]) { Ok(values) } else { self.combine(b, starts, &values) }
    }
}
