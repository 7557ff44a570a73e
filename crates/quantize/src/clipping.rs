//! Narrows ranges to where the rounding of all values and the clipping of a few cost least together.

use litesmith_exec::Program;
use litesmith_ir::{DType, Machine, Result, Tensor, Value};
use litesmith_kernels::Cpu;
use litesmith_kernels::reduce::{Extremes, visit_beyond};

use crate::Samples;
use crate::plan::{Plan, real_operands};
use crate::ranges::{Ranges, between};
use crate::roles::{Role, role};
use crate::survey::for_samples;

const BINS: usize = 128;
/// Each side keeps at least this many bins, so that the bulk of the values need not be binned.
const KEPT_BINS: usize = 24;

/// Counts are whole numbers, so their sum does not depend on the order.
#[derive(Clone)]
struct Histogram {
    /// Below zero and above it, by distance as a share of the range's end.
    tails: [[u64; BINS]; 2],
    /// Zero is on every grid.
    nonzero: u64,
}

const EMPTY: Histogram = Histogram { tails: [[0; BINS]; 2], nonzero: 0 };

impl Histogram {
    fn see(&mut self, values: &[f32], span: Extremes) {
        let ends = [span.min.min(-f32::MIN_POSITIVE), span.max.max(f32::MIN_POSITIVE)];
        let bulk = ends.map(|end| end * (KEPT_BINS as f32 / BINS as f32));
        self.nonzero += visit_beyond(Cpu::serial(), values, bulk, |x| {
            let side = usize::from(x > 0.0);
            self.tails[side][((x / ends[side] * BINS as f32) as usize).min(BINS - 1)] += 1;
        });
    }

    fn merge(&mut self, other: &Self) {
        let pairs = self.tails.as_flattened_mut().iter_mut().zip(other.tails.as_flattened());
        pairs.for_each(|(own, other)| *own += other);
        self.nonzero += other.nonzero;
    }

    fn best_range(&self, span: Extremes) -> Extremes {
        // Large values matter more than their square says, and clipping errs always the same way.
        let weight_of_clipping = f64::from(crate::tune("CLIPW", 4.0));
        let ends = [-span.min.min(0.0), span.max.max(0.0)].map(f64::from);
        let [below, above] = [0, 1].map(|side| {
            let width = ends[side] / BINS as f64;
            let cost = |kept: usize| -> f64 {
                let beyond = self.tails[side][kept..].iter().zip(1..);
                beyond.map(|(&count, bins)| count as f64 * (f64::from(bins) * width).powi(2)).sum()
            };
            Vec::from_iter(
                (KEPT_BINS..=BINS)
                    .rev()
                    .map(|kept| (kept as f64 * width, weight_of_clipping * cost(kept))),
            )
        });
        let cost = |(low, high): &(&(f64, f64), &(f64, f64))| {
            low.1 + high.1 + self.nonzero as f64 * ((low.0 + high.0) / 255.0).powi(2) / 12.0
        };
        let pairs = below.iter().flat_map(|low| above.iter().map(move |high| (low, high)));
        let (low, high) =
            pairs.min_by(|a, b| cost(a).total_cmp(&cost(b))).expect("there are candidates");
        between(-low.0 as f32, high.0 as f32)
    }
}

/// The int8 values whose range is ours to choose. Users look at the extremes of an output, and an
/// input's are usually those of its sensor.
fn clipped_values(plan: &Plan) -> Vec<Value> {
    let (graph, mut values) = (plan.graph, Vec::new());
    for &node in plan.order.iter().filter(|&&node| plan.precision(node) == Some(DType::I8)) {
        let op = graph.op_of(node);
        values.extend(
            real_operands(graph, op).into_iter().filter(|&operand| plan.made_in(operand).is_none()),
        );
        values.extend(
            Some(graph.results(node)[0])
                .filter(|_| !matches!(role(op, DType::I8), Role::Fixed(_) | Role::Inherits)),
        );
    }
    // What reaches an output without passing a product is as good as one.
    let mut shown = vec![false; graph.value_count()];
    graph.outputs().iter().for_each(|output| shown[output.index()] = true);
    for &node in plan.order.iter().rev() {
        let op = graph.op_of(node);
        let passes = !crate::plan::is_product(op)
            && graph.results(node).iter().any(|result| shown[result.index()]);
        op.operands().iter().for_each(|operand| shown[operand.index()] |= passes);
    }
    let mut given = vec![false; graph.value_count()];
    graph.inputs().iter().for_each(|input| given[input.index()] = true);
    for &node in plan.order.iter().filter(|&&node| graph.op_of(node).only_moves()) {
        given[graph.results(node)[0].index()] = given[graph.op_of(node).operands()[0].index()];
    }
    values.retain(|&value| {
        !shown[value.index()]
            && !given[value.index()]
            && !graph.is_weight(value)
            && plan.statistics.of(value).seen > 0
    });
    values.sort();
    values.dedup();
    values
}

pub(crate) fn clip(
    plan: &Plan,
    ranges: &mut Ranges,
    samples: &dyn Samples,
    indices: &[usize],
) -> Result<()> {
    let values = clipped_values(plan);
    if values.is_empty() || crate::tune("CLIPW", 4.0) == 0.0 {
        return Ok(());
    }
    let program = Program::new(plan.graph)?;
    let each = |histograms: &mut Vec<Histogram>, machine: &mut Machine, _, inputs| {
        histograms.resize(values.len(), EMPTY);
        let mut observe = |value: Value, tensor: &mut Tensor| {
            if let Ok(place) = values.binary_search(&value) {
                histograms[place].see(tensor.values(), ranges.span(value));
            }
        };
        program.run(inputs, machine, &mut observe).map(drop)
    };
    let by_thread = for_samples(samples, indices, each)?;
    for (place, &value) in values.iter().enumerate() {
        let mut all = EMPTY;
        by_thread
            .iter()
            .filter_map(|histograms| histograms.get(place))
            .for_each(|each| all.merge(each));
        ranges.narrow(value, all.best_range(ranges.span(value)));
    }
    Ok(())
}
