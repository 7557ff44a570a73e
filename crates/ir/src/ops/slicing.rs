//! Regular parts of a tensor.

use litesmith_kernels::strided::Layout;

use super::*;
use crate::evaluate::Env;
use crate::{Constant, Dim, Dims, Graph, Tensor, ensure};

/// Bounds at least this far out mean "to the end", however large an open dimension is.
const FAR: i64 = i32::MAX as i64;

/// What a slice takes of one axis: `count` elements from `start`, `step` apart.
#[derive(Clone, Debug)]
pub struct Span {
    pub start: Dim,
    pub count: Dim,
    pub step: Dim,
}

impl Span {
    /// The bounds that take a whole axis, walking forwards or backwards.
    pub fn open_bounds(step: i64) -> [i64; 2] {
        if step < 0 { [FAR, -FAR] } else { [0, FAR] }
    }

    fn new(size: &Dim, begin: &Dim, end: &Dim, step: &Dim) -> Result<Self> {
        let Some(stride) = step.fixed() else {
            return Ok(Self { start: Dim::Unknown, count: Dim::Unknown, step: step.clone() });
        };
        ensure!(stride != 0, "a step is zero");
        let stride = stride.clamp(-FAR, FAR);
        // Walking backwards, the places to stop at run from -1 to size - 1.
        let (low, high) = if stride > 0 { (0, size.clone()) } else { (-1, size.clone() - 1) };
        let resolve = |bound: &Dim| match bound.fixed() {
            Some(FAR..) => high.clone(),
            Some(bound) if bound <= -FAR => low.into(),
            Some(0) if stride > 0 => 0.into(),
            _ if bound.at_least(0) => bound.least(high.clone()),
            _ if Dim::Fixed(-1).at_least(bound.clone()) => {
                (bound.clone() + size.clone()).greatest(low)
            }
            _ => Dim::Unknown,
        };
        let (start, stop) = (resolve(begin), resolve(end));
        let distance = (stop - start.clone()) * stride.signum();
        let distance = if distance == *size { distance } else { distance.greatest(0) };
        Ok(Self { start, count: distance.div_ceil(stride.abs()), step: stride.into() })
    }
}

fn view(layout: Layout, spans: &[Span]) -> Layout {
    spans.iter().enumerate().fold(layout, |view, (axis, span)| {
        view.stepped(axis, span.start.size().unwrap_or(0), span.step.fixed().unwrap_or(1) as isize)
    })
}

impl Slice {
    pub fn spans(&self, known: &dyn Known) -> Result<Vec<Span>> {
        let input = known.type_of(self.input);
        let [begin, end, step] =
            [self.begin, self.end, self.step].map(|v| known.exactly(input.rank(), v));
        let (begin, end, step) = (begin?, end?, step?);
        (0..input.rank())
            .map(|a| Span::new(&input.shape[a], &begin[a], &end[a], &step[a]))
            .collect()
    }

    /// Whether `axis` is taken as it is, whatever its size.
    pub fn keeps(&self, graph: &Graph, axis: usize) -> bool {
        let bound =
            |value| graph.tracked(value).map_or(Dim::Unknown, |bounds| bounds[axis].clone());
        let (size, end) = (&graph.shape(self.input)[axis], bound(self.end));
        bound(self.begin).is(0)
            && bound(self.step).is(1)
            && (end.at_least(FAR) || end.at_least(size.clone()))
    }
}

impl Semantics for Slice {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        Ok(known
            .type_of(self.input)
            .with_shape(self.spans(known)?.into_iter().map(|span| span.count)))
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        let input = env.get(self.input);
        let [begin, end, step] = [self.begin, self.end, self.step].map(|value| env.integers(value));
        let span = |a: usize| {
            Span::new(&input.shape()[a].into(), &begin[a].into(), &end[a].into(), &step[a].into())
        };
        let spans = (0..begin.len()).map(span).collect::<Result<Vec<_>>>()?;
        Ok(env.gathered(input, &env.result_shape(), &view(Layout::dense(input.shape()), &spans)))
    }

    fn track(&self, known: &dyn Known) -> Option<Dims> {
        let (sizes, spans) = (known.tracked(self.input)?, self.spans(known).ok()?);
        let [Span { start, count, step }] = &spans[..] else { return None };
        let (start, step) = (start.fixed()?, step.fixed()?);
        Some(
            (0..count.fixed()?)
                .map(|index| sizes[(start + index * step) as usize].clone())
                .collect(),
        )
    }

    fn recipe(&self, graph: &Graph, shape: &[usize]) -> Option<Constant> {
        let spans = self.spans(graph).ok()?;
        Some(graph.constant(self.input)?.strided(shape, |layout| view(layout, &spans)))
    }
}

impl Semantics for Extract {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let input = known.type_of(self.input);
        let (begin, size) =
            (known.exactly(input.rank(), self.begin)?, known.exactly(input.rank(), self.size)?);
        let mut shape = Dims::new();
        for ((whole, begin), size) in input.shape.iter().zip(begin).zip(size) {
            let room = whole.clone() - begin.clone();
            let size = if size.is(-1) { room.clone() } else { size };
            let outside = (-begin).at_least(1) || size.at_least(room + 1);
            ensure!(!outside, "the part does not lie inside {input}");
            shape.push(size);
        }
        Ok(input.with_shape(shape))
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        let (input, begin) =
            (env.get(self.input), env.integers(self.begin).into_iter().enumerate());
        let view = begin.fold(Layout::dense(input.shape()), |view, (axis, at)| {
            view.stepped(axis, at as usize, 1)
        });
        Ok(env.gathered(input, &env.result_shape(), &view))
    }

    fn track(&self, known: &dyn Known) -> Option<Dims> {
        let ([begin], ty) = (known.tracked(self.begin)?, self.infer(known).ok()?) else {
            return None;
        };
        Some(known.tracked(self.input)?[begin.size()?..][..ty.shape[0].size()?].into())
    }
}
