//! Loops and conditionals. What passes in and out of them stays in floats, so that errors do not
//! build up from trip to trip, unless floats are ruled out. A composite that stays whole
//! is rebuilt in the same way, but runs once, so its ends are quantized like those of any op.

use litesmith_ir::ops::Region;
use litesmith_ir::{Builder, DType, Graph, Node, Op, Result, Type, Value, Values};
use litesmith_kernels::reduce::Extremes;

use super::{Edge, Rebuild, grid, in_floats, onto};
use crate::plan::Plan;
use crate::ranges::Ranges;
use crate::{Statistics, grids};

/// The range of a value that was measured or is constant.
fn range(graph: &Graph, statistics: &Statistics, value: Value) -> Extremes {
    graph
        .weight(value)
        .map_or_else(|| statistics.extremes(value), |weight| weight.extremes(None)[0])
}

impl Edge {
    /// One grid for all that a value may be.
    pub fn covering(dtype: Option<DType>, ranges: impl IntoIterator<Item = Extremes>) -> Self {
        let all = ranges.into_iter().fold(Extremes::EMPTY, Extremes::merge);
        let dtype = dtype.filter(|_| all.finite && all.min <= all.max);
        dtype.map_or(Self::Float, |dtype| Self::On(grid(dtype, grids::activation(dtype, all))))
    }
}

impl Rebuild<'_> {
    pub(super) fn control(&mut self, b: &mut Builder, node: Node, mut op: Op) -> Result<Values> {
        let Plan { graph, statistics, settings, .. } = *self.plan;
        let (olds, results, is_loop) =
            (graph.op_of(node).operands(), graph.results(node), matches!(op, Op::While(_)));
        let dtype = match op.stays_whole() {
            true => settings.choice(graph, node).mode.activations(),
            false => settings.recipe.mode.activations().filter(|_| settings.integer_only),
        };
        let skipped = usize::from(matches!(op, Op::If(_)));
        let edge = |(place, &old): (usize, &Value)| {
            let carried = is_loop.then(|| {
                let body = graph.op_of(node).regions()[1];
                range(body, statistics.region(node, 1), body.outputs()[place])
            });
            Edge::covering(
                dtype.filter(|_| graph.dtype(old) == DType::F32),
                carried.into_iter().chain([range(graph, statistics, old)]),
            )
        };
        let inputs: Vec<Edge> = olds[skipped..].iter().enumerate().map(edge).collect();
        let outputs: Vec<Edge> =
            if is_loop { inputs.clone() } else { results.iter().enumerate().map(edge).collect() };

        for (index, region) in op.regions_mut().into_iter().enumerate() {
            let on_grids: Vec<bool> =
                outputs.iter().map(|edge| !matches!(edge, Edge::Float)).collect();
            let plan =
                Plan::new(region, statistics.region(node, index), settings, self.device, &on_grids);
            let rebuild =
                Rebuild::new(&plan, &Ranges::new(&plan), self.device, self.shared, &|_| ());
            let outputs = if is_loop && index == 0 { &[Edge::Float][..] } else { &outputs };
            *region = Region::new(rebuild.run([&inputs, outputs], None)?.graph);
        }
        let mut news = op.operands();
        for ((new, &old), edge) in news.iter_mut().zip(&olds).skip(skipped).zip(&inputs) {
            *new = match edge {
                Edge::On(to) => onto(b, *new, to.clone())?,
                _ if graph.dtype(old) == DType::F32 => in_floats(b, *new)?,
                _ => *new,
            };
        }
        let declared = |(&old, edge): (&Value, &Edge)| match edge {
            Edge::On(to) => graph.type_of(old).quantized(to.dtype, to.quantization.clone()),
            _ => graph.type_of(old).clone(),
        };
        b.op_as(
            op.with_leading_operands(&news),
            &results.iter().zip(&outputs).map(declared).collect::<Vec<Type>>(),
        )
    }
}
