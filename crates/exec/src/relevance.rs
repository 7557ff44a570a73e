//! Which of a tensor's numbers the ops after it can tell apart. A grid leaves the others out on
//! purpose, so they are no error.

use std::collections::HashMap;

use litesmith_ir::ops::{Normalize, NormalizeKind, Pool, PoolKind, Unary, UnaryKind};
use litesmith_ir::{Graph, Op};
use litesmith_kernels::reduce::Extremes;

pub const EVERYTHING: Extremes =
    Extremes { min: f32::NEG_INFINITY, max: f32::INFINITY, finite: true };
/// A number below this, on its way to a softmax, is a mask.
pub const LEAST_SCORE: f32 = -5000.0;

#[derive(Clone, Copy)]
pub(crate) struct Relevant {
    /// Every user is flat beyond these.
    bounds: Extremes,
    /// Whether the value goes into the scores of a softmax.
    is_score: bool,
}

impl Relevant {
    pub const ALL: Self = Self { bounds: EVERYTHING, is_score: false };

    /// By value.
    pub fn of_values(graph: &Graph) -> Vec<Self> {
        const USUAL_SPAN: Extremes = Extremes { min: -8.0, max: 8.0, finite: true };
        let (mut found, mut flats) = (vec![None; graph.value_count()], HashMap::new());
        graph.outputs().iter().for_each(|output| found[output.index()] = Some(Self::ALL));
        for node in graph.schedule().into_iter().rev() {
            let op = graph.op_of(node);
            let wanted = graph.results(node).first().and_then(|result| found[result.index()]);
            let wanted = wanted.unwrap_or(Self::ALL);
            let asked = match *op {
                Op::Shape(_) => continue,
                Op::Unary(Unary { kind, .. }) if saturates(kind) => {
                    let bounds = || unsaturated(kind, USUAL_SPAN, u8::MAX.into());
                    Self { bounds: *flats.entry(kind).or_insert_with(bounds), ..Self::ALL }
                }
                Op::Normalize(Normalize { kind: NormalizeKind::Softmax, .. }) => {
                    Self { is_score: true, ..Self::ALL }
                }
                Op::Binary(_) | Op::Select(_) => Self { bounds: EVERYTHING, ..wanted },
                // The greatest of some numbers can as well be clamped before it is picked.
                Op::Pool(Pool { kind: PoolKind::Max, .. }) => {
                    let Extremes { min, max, .. } = wanted.bounds;
                    let [min, max] =
                        [min, max].map(|end| end.clamp(op.clamp().low, op.clamp().high));
                    Self { bounds: Extremes { min, max, finite: true }, ..Self::ALL }
                }
                Op::Quantize(_) | Op::Dequantize(_) => wanted,
                _ if op.only_moves() => wanted,
                _ => Self::ALL,
            };
            for operand in op.operands() {
                let own = &mut found[operand.index()];
                *own = Some(own.map_or(asked, |own: Self| Self {
                    bounds: own.bounds.merge(asked.bounds),
                    is_score: own.is_score && asked.is_score,
                }));
            }
        }
        found.into_iter().map(|own| own.unwrap_or(Self::ALL)).collect()
    }

    pub fn is_mask(&self, number: f64) -> bool {
        self.is_score && number < LEAST_SCORE.into()
    }

    /// The number nearest to the middle that the users take for this one.
    pub fn clamp(&self, number: f64) -> f64 {
        number.clamp(self.bounds.min.into(), self.bounds.max.into())
    }
}

/// Whether a function is flat towards one of its ends.
pub fn saturates(kind: UnaryKind) -> bool {
    use UnaryKind::*;
    kind.as_activation().is_some()
        || matches!(kind, Logistic | Tanh | Silu | HardSwish | Gelu | GeluTanh | Elu)
}

/// The bounds beyond which a function, whose result has so many `steps` over `span`, is flat to
/// within a part of a step. An end where it does not flatten has no bound.
pub fn unsaturated(kind: UnaryKind, span: Extremes, steps: f64) -> Extremes {
    /// Every activation has flattened this far out.
    const FAR: f64 = 32.0;
    const POINTS: u32 = 512;
    if span.min > span.max || !span.finite {
        return EVERYTHING;
    }
    let values = [span.min, 0.0, span.max].map(|x| kind.of(x.into()));
    let height = values.into_iter().fold(0.0, |height: f64, y| height.max(y.abs()));
    let bound = |far: f64| {
        let is_flat = |x: &f64| (kind.of(*x) - kind.of(2.0 * far)).abs() <= height / steps / 4.0;
        let points = (0..=POINTS).rev().map(|point| far * f64::from(point) / f64::from(POINTS));
        points.take_while(is_flat).last().unwrap_or(far * f64::INFINITY) as f32
    };
    Extremes { min: bound(-FAR), max: bound(FAR), finite: true }
}
