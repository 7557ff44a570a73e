//! The fused LSTM in int8. Its kernel keeps the gates and the memory in 16 bits.

use litesmith_ir::{Builder, Constant, DType, Node, Op, Quantization, Result, Values, error};
use litesmith_kernels::reduce::Extremes;
use litesmith_target::micro::fused_lstm;

use super::layers::Rounding;
use super::scales::Format;
use super::{Rebuild, grid, onto};
use crate::grids;
use crate::recipe::Granularity;

/// The step of the gates' sums.
const GATE_SCALE: f32 = 1.0 / 4096.0;
/// The part of the outputs' range that their grid must hold.
const LEAST_HELD: f32 = 0.75;
/// The memory's grid reaches to a power of two, and both runtimes take those between these.
const MEMORY_REACH: [f32; 2] = [8.0, 64.0];

impl Rebuild<'_> {
    pub(super) fn lstm(&self, b: &mut Builder, node: Node, op: &Op) -> Result<Values> {
        let (graph, mut news) = (self.plan.graph, op.operands());
        let olds = graph.op_of(node).operands();
        let [outputs, memory] = self.state_ranges(node);
        let given = self.grid(b, olds[0], news[0], DType::I8);
        // The outputs are fed back, so a grid that their users want must be one for all steps.
        let result = graph.results(node)[0];
        let count = |value| graph.type_of(value).element_count().size();
        let wanted = self.wanted(result, DType::I8);
        let held = grids::reach(DType::I8, &wanted.quantization);
        let is_shared =
            graph.users(result).all(|user| count(graph.results(user)[0]) >= count(result))
                && held.min <= LEAST_HELD * outputs.min.min(0.0)
                && held.max >= LEAST_HELD * outputs.max.max(0.0)
                && held.magnitude() <= 2.0 * outputs.magnitude();
        let own = grid(DType::I8, grids::activation(DType::I8, outputs));
        let output = if is_shared { wanted } else { own };
        let reach = (2.0 * memory.magnitude()).log2().ceil().exp2();
        let reach = reach.clamp(MEMORY_REACH[0], MEMORY_REACH[1]);
        let memory = grid(DType::I16, Quantization::per_tensor(reach / 32768.0, 0));

        let weight = |place: usize| graph.weight(olds[place]).expect("the weights are constant");
        let format = Format { bits: 8, granularity: Granularity::Tensor };
        for place in 1..9 {
            // The first four filters are for the input, and have the biases.
            let bias = (place < 5).then_some(place + 8);
            let mut terms = bias.map_or(Vec::new(), |bias| weight(bias).to_f32s());
            let step = if bias.is_some() { &given } else { &output }.quantization.scale();
            let mut rounding =
                Rounding::new(weight(place), 0, format, self.plan.settings.effort, None)
                    .ok_or_else(|| error!("the layer has a weight that is infinite or NaN"))?;
            let sums = Quantization::per_tensor(GATE_SCALE, 0);
            grids::fit_layer(step, DType::I32, &mut rounding.scales.steps, &terms, sums);
            let (stored, own) = rounding.finish(&mut terms, false);
            if let Some(bias) = bias {
                let terms = b.literal(Constant::new(&[terms.len()], &terms));
                let to = grid(DType::I32, Quantization::per_tensor(own.scale() * step, 0));
                news[bias] = onto(b, terms, to)?;
            }
            news[place] = b.quantized_literal(stored, Some(own));
        }
        for (place, to) in [(0, given), (13, output), (14, memory)] {
            news[place] = onto(b, news[place], to)?;
        }
        fused_lstm(b, &news)
    }

    /// Of the outputs and of the memory, over all steps.
    fn state_ranges(&self, node: Node) -> [Extremes; 2] {
        let (meaning, seen) =
            (self.plan.graph.op_of(node).regions()[0], self.plan.statistics.region(node, 0));
        let of_steps = |inner: Node| {
            let Op::While(op) = meaning.op_of(inner) else { return None };
            let carried = op.body.outputs().iter().filter(|&&it| op.body.producer(it).is_some());
            let ranges = carried.map(|&value| seen.region(inner, 1).extremes(value));
            Some(ranges.fold(Extremes::EMPTY, Extremes::merge))
        };
        // No other carried value is larger than the memory.
        let memory = meaning.schedule().into_iter().find_map(of_steps);
        let [outputs, last] = [0, 2].map(|place| seen.extremes(meaning.outputs()[place]));
        [outputs, memory.unwrap_or(last)]
    }
}
