//! Spreads a transformer's outliers over many channels, where they widen no grid.
//!
//! A layer that rounds each row of its input on the fly loses most of its steps to the few channels
//! that are far larger than the rest. Turning blocks of the input and of the weights by the same
//! orthogonal matrix leaves the product as it was, and needs no data.

use std::collections::HashMap;

use litesmith_ir::ops::*;
use litesmith_ir::{Builder, Constant, DType, Graph, Node, Origin, Result, Value, Values};

use crate::recipe::Granularity;
use crate::{Effort, Quantize, Settings};

/// The name of the layers that turn. They stay in floats.
pub(crate) const TURN: &str = "(rotation)";

/// The last name of a value that is not yet its layer's result.
const UNFINISHED: &str = "(rotated)";

/// An orthogonal matrix as two small ones, which cost far less: the channels are laid out as `rows`
/// of `BLOCK`, and mixed along both axes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Turn {
    rows: usize,
}

const BLOCK: usize = 32;

/// By turn and direction, the matrices that turn a value. Layers side by side share their input's
/// turn, as they share these.
type Matrices = HashMap<(Turn, bool), [Constant; 2]>;

impl Turn {
    fn of(graph: &Graph, settings: &Settings, node: Node) -> Option<Self> {
        const MOST_ROWS: usize = 48;
        /// A smaller layer would spend more time on the turn than on itself.
        const FEWEST_OUTPUTS: usize = 128;
        let Op::FullyConnected(FullyConnected { input, filter, .. }) = *graph.op_of(node) else {
            return None;
        };
        let &[outputs, depth] =
            graph.constant(filter).filter(|own| own.dtype() == DType::F32)?.shape()
        else {
            return None;
        };
        let choice = settings.choice(graph, node);
        let rounds_rows =
            choice.mode == Quantize::Dynamic && choice.granularity == Granularity::Channel;
        let rows = (1..=MOST_ROWS).rfind(|rows| depth.is_multiple_of(rows * BLOCK))?;
        (rounds_rows && outputs >= FEWEST_OUTPUTS && graph.dtype(input) == DType::F32)
            .then_some(Self { rows })
    }

    /// Random signs keep a common mean from landing in one channel.
    fn signs(count: usize) -> Vec<f32> {
        let (mut rng, size) =
            (fastrand::Rng::with_seed(count as u64), (count as f32).sqrt().recip());
        (0..count).map(|_| if rng.bool() { size } else { -size }).collect()
    }

    /// Hartley's matrix, which is almost as even as Hadamard's and exists in every size.
    fn across(self) -> Vec<f32> {
        let (rows, signs) = (self.rows, Self::signs(self.rows));
        let entry = |at: usize| {
            let angle = std::f64::consts::TAU * (at / rows * (at % rows)) as f64 / rows as f64;
            (angle.cos() + angle.sin()) as f32 * signs[at % rows]
        };
        (0..rows * rows).map(entry).collect()
    }

    /// Turns each row of a matrix.
    fn weights(self, matrix: &Constant) -> Constant {
        matrix
            .scaled(1, &Self::signs(BLOCK).repeat(matrix.shape()[1] / BLOCK))
            .mixed(BLOCK, &self.across())
    }

    /// Turns a value in the same way, or `back`.
    fn value(
        self,
        b: &mut Builder,
        matrices: &mut Matrices,
        value: Value,
        back: bool,
    ) -> Result<Value> {
        let [along, across] = matrices.entry((self, back)).or_insert_with(|| {
            let identity =
                Vec::from_iter((0..BLOCK * BLOCK).map(|at| f32::from(at % (BLOCK + 1) == 0)));
            let along = Self { rows: 1 }
                .weights(&Constant::new(&[BLOCK, BLOCK], &identity))
                .scaled(0, &Self::signs(1));
            let across = Constant::new(&[1, self.rows, self.rows], &self.across());
            if back {
                [along, across.transposed(&[0, 2, 1])]
            } else {
                [along.transposed(&[1, 0]), across]
            }
        });
        let outer = std::mem::replace(&mut b.origin, Origin::new(TURN));
        let (input, filter) =
            (b.reshape(value, &[-1, self.rows as i64, BLOCK as i64])?, b.literal(along.clone()));
        let (bias, activation) = (b.zero_bias(filter, 0)?, Activation::None);
        let (lhs, rhs) =
            (b.literal(across.clone()), b.op(FullyConnected { input, filter, bias, activation })?);
        let mixed = b.op(MatMul { lhs, rhs, transpose_lhs: false, transpose_rhs: false })?;
        let result = b.reshape_like(mixed, value);
        b.origin = outer;
        result
    }
}

/// A table less its mean row, and that row. Embeddings have much in common, which need not take
/// up their steps.
fn centred(table: &Constant) -> (Constant, Constant) {
    let (mut rows, &[count, depth]) = (table.to_tensor(), table.shape()) else {
        unreachable!("a filter is a matrix")
    };
    let mut sums = vec![0.0; depth];
    rows.values::<f32>()
        .chunks(depth)
        .for_each(|row| sums.iter_mut().zip(row).for_each(|(sum, &x)| *sum += f64::from(x)));
    let mean = Vec::from_iter(sums.iter().map(|sum| (sum / count as f64) as f32));
    rows.values_mut::<f32>()
        .chunks_mut(depth)
        .for_each(|row| row.iter_mut().zip(&mean).for_each(|(x, mean)| *x -= mean));
    (rows.into(), Constant::new(&[1, depth], &mean))
}

/// `layer`, plus what the `mean` that its rows lack makes of the `plain` input.
fn with_mean_row(
    b: &mut Builder,
    layer: FullyConnected,
    plain: Value,
    mean: Constant,
) -> Result<Value> {
    let (own, activation) = (std::mem::replace(&mut b.origin, Origin::new(TURN)), Activation::None);
    let (filter, bias) = (b.literal(mean), b.zeros(DType::F32, &[1]));
    let rhs = b.op(FullyConnected { input: plain, filter, bias, activation })?;
    b.origin = Origin::merged([&own, &Origin::new(UNFINISHED)]);
    let lhs = b.op(FullyConnected { activation, ..layer })?;
    b.origin = own;
    b.op(Binary { kind: BinaryKind::Add, lhs, rhs, activation: layer.activation })
}

/// Outliers come with normalisation by rows, so a graph without that stays as it is.
pub fn rotate(graph: &mut Graph, settings: &Settings) -> Result<()> {
    let order = graph.schedule();
    let by_filter = |&node: &Node| {
        Some((graph.op_of(node).weights()?.filter, Turn::of(graph, settings, node)?))
    };
    let turns: HashMap<Value, Turn> = order.iter().filter_map(by_filter).collect();
    let normalises = order.iter().any(|&node| matches!(graph.op_of(node), Op::Standardize(_)));
    if !normalises || turns.is_empty() || settings.effort == Effort::Fast {
        return Ok(());
    }
    let is_lookup = |op: &Op| matches!(op, Op::Gather(Gather { axis: 0, batch_axes: 0, .. }));
    let prepare = |(&filter, &turn): (&Value, &Turn)| {
        let matrix = graph.constant(filter).expect("it has a turn");
        let is_table = graph.users(filter).any(|user| is_lookup(graph.op_of(user)));
        let (matrix, mean) = is_table
            .then(|| centred(matrix))
            .map_or((matrix.clone(), None), |(rest, mean)| (rest, Some(mean)));
        (filter, (turn.weights(&matrix), turn, mean))
    };
    let filters: HashMap<Value, _> = turns.iter().map(prepare).collect();
    let (mut b, mut matrices) = (Builder::default(), Matrices::new());
    let inputs = graph.inputs().iter().map(|&input| b.input(graph.type_of(input).clone()));
    let inputs = inputs.collect::<Result<Values>>()?;
    let outputs = b.inline_with(graph, &inputs, |b, node, op| {
        let made = match (op, graph.op_of(node).operands()) {
            (Op::FullyConnected(layer), olds) if Turn::of(graph, settings, node).is_some() => {
                let (matrix, turn, mean) = filters[&olds[1]].clone();
                let (input, filter) =
                    (turn.value(b, &mut matrices, layer.input, false)?, b.literal(matrix));
                match mean {
                    None => b.op(FullyConnected { input, filter, ..layer })?,
                    Some(mean) => with_mean_row(
                        b,
                        FullyConnected { input, filter, ..layer },
                        layer.input,
                        mean,
                    )?,
                }
            }
            // A table that is a filter too is still stored once.
            (Op::Gather(gather), olds)
                if let Some((matrix, turn, Some(mean))) = filters.get(&olds[0])
                    && is_lookup(&gather.clone().into()) =>
            {
                let own = std::mem::take(&mut b.origin);
                b.origin = Origin::merged([&own, &Origin::new(UNFINISHED)]);
                let input = b.literal(matrix.clone());
                let rows = b.op(Gather { input, ..gather })?;
                let (rows, mean) = (
                    turn.value(b, &mut matrices, rows, true)?,
                    b.literal(mean.reshaped(&[mean.len()])),
                );
                b.origin = own;
                b.build(rows + mean)?
            }
            (op, _) => {
                let types = graph.results(node).iter().map(|&old| graph.type_of(old).clone());
                return b.op_as(op, &Vec::from_iter(types));
            }
        };
        Ok([made][..].into())
    })?;
    *graph = b.finish(&outputs);
    Ok(())
}
