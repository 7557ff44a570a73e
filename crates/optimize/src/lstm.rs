//! Finds the plain LSTM in a loop, however its gates are laid out and summed.

use std::ops::Range;

use litesmith_ir::{Constant, Graph};

use crate::control::counted;
use crate::prelude::*;
use crate::recurrent::walks;

/// An LSTM that starts from zeros, on fixed shapes.
pub struct Lstm {
    /// Of rank 3, with time and batch before its channels.
    pub sequence: Value,
    pub time_axis: usize,
    pub backwards: bool,
    /// For the gates of input, forgetting, new memory and output: the weights of the input, those
    /// of the last output, and the bias.
    pub gates: [[Constant; 3]; 4],
    /// For each of the loop's results, unless nothing uses it.
    pub results: Vec<Option<LstmResult>>,
}

pub enum LstmResult {
    /// The last step's output, in any shape.
    Last,
    /// All outputs, with time first: in the order of the steps, or in the opposite one.
    All { reversed: bool },
}

impl Lstm {
    pub fn find(r: &Rewriter, op: &While) -> Match<Self> {
        let [walk] = &walks(op)[..] else { return Err(Miss::Absent) };
        let (body, sequence, time_axis) = (&*op.body, op.initial[walk.place], walk.gather.axis);
        pattern(r.rank(sequence) == 3 && time_axis < 2)?;
        let sizes = r.type_of(sequence).extents().ok_or(Miss::Guard("a shape is open"))?;
        pattern(!sizes.contains(&0))?;
        let cell = |place| {
            let [step, output] = [body.results(walk.node)[0], body.inputs()[place]];
            Some((place, Cell { body, step, output }.gates(body.outputs()[place])?))
        };
        let (output, (memory, gates)) = (0..op.initial.len()).find_map(cell).ok_or(Miss::Absent)?;
        let is_blank = |place: usize| r.splat(op.initial[place]) == Some(0.0);
        guard(is_blank(output) && is_blank(memory), "the state does not start from zeros")?;

        let steps = sizes[time_axis];
        let runs_backwards = |index: Value| {
            let found = counted(r, op, index, steps)?;
            let forwards = 0..steps as i64;
            let backwards = steps > 1 && found.iter().copied().eq(forwards.clone().rev());
            guard(backwards || found.into_iter().eq(forwards), "the steps are out of order")?;
            Ok::<_, Miss>(backwards)
        };
        let is_output = |value: Value| match definition(body, value) {
            Some(Reshape { input, .. }) => *input == body.outputs()[output],
            None => value == body.outputs()[output],
        };
        let result = |place: usize| {
            let (given, shape) = (body.outputs()[place], body.shape(body.outputs()[place]));
            match definition::<Overwrite>(body, given) {
                _ if is_output(given) => Ok(LstmResult::Last),
                Some(write) if is_output(write.update) && body.shape(write.update) == shape => {
                    Ok(LstmResult::Last)
                }
                Some(write) if is_output(write.update) && write.input == body.inputs()[place] => {
                    let row = body.shape(body.outputs()[output]);
                    pattern(shape[0].is(steps as i64) && shape[1..] == *row)?;
                    pattern(body.shape(write.update)[1..] == *row)?;
                    Ok(LstmResult::All { reversed: runs_backwards(write.begin)? })
                }
                _ => Err(Miss::Guard("more than the outputs is used")),
            }
        };
        let used = r.results(r.root()).iter().map(|&result| r.use_count(result) > 0);
        let results = used.enumerate().map(|(place, used)| used.then(|| result(place)).transpose());
        let results = results.collect::<Match<_>>()?;
        let backwards = runs_backwards(walk.gather.indices)?;
        Ok(Self { sequence, time_axis, backwards, gates, results })
    }
}

fn definition<T: OpKind>(graph: &Graph, value: Value) -> Option<&T> {
    T::from_op(graph.op_of(graph.producer(value)?))
}

struct Cell<'a> {
    body: &'a Graph,
    step: Value,
    /// That of the step before.
    output: Value,
}

/// The weights of a gate while they are summed, as in [`Lstm::gates`].
type Sums = [Vec<f32>; 3];

impl Cell<'_> {
    /// Both orders of the operands of a sum or a product that does not broadcast.
    fn operands(&self, kind: BinaryKind, value: Value) -> Vec<[Value; 2]> {
        let both = definition::<Binary>(self.body, value).and_then(|op| op.plain(kind).ok());
        let both = both.filter(|&[a, b]| self.body.shape(a) == self.body.shape(b));
        both.into_iter().flat_map(|[a, b]| [[a, b], [b, a]]).collect()
    }

    fn width(&self, value: Value) -> usize {
        self.body.type_of(value).channels().size().unwrap_or(0)
    }

    /// The place of the memory, and the gates, if `next` is the output of an LSTM's step.
    fn gates(&self, next: Value) -> Option<(usize, [[Constant; 3]; 4])> {
        use {BinaryKind::*, UnaryKind::*};
        let (body, units) = (self.body, self.width(self.output));
        let [batch, _] = body.shape(self.output) else { return None };
        (units > 0 && *batch == body.shape(self.step)[0]).then_some(())?;
        (body.type_of(next) == body.type_of(self.output)).then_some(())?;
        let gate = |kind, value| self.gate(kind, value, 0..units);
        let (output, memory) = self.operands(Mul, next).into_iter().find_map(|[a, b]| {
            let squashed = definition::<Unary>(body, b).filter(|op| op.kind == Tanh)?;
            Some((gate(Logistic, a)?, squashed.input))
        })?;
        let place = body.outputs().iter().position(|&given| given == memory)?;
        self.operands(Add, memory).into_iter().find_map(|[kept, added]| {
            let mut factors = self.operands(Mul, kept).into_iter();
            let [forget, _] = factors.find(|&[_, old]| old == body.inputs()[place])?;
            let mut factors = self.operands(Mul, added).into_iter();
            let (admit, new) =
                factors.find_map(|[a, b]| Some((gate(Logistic, a)?, gate(Tanh, b)?)))?;
            Some((place, [admit, gate(Logistic, forget)?, new, output.clone()]))
        })
    }

    /// What a slice of neighbouring channels is cut from, and where its `channels` lie in that.
    fn uncut(&self, value: Value, channels: Range<usize>) -> (Value, Range<usize>) {
        let start = |slice: &Slice| {
            let [_, span] = &slice.spans(self.body).ok()?[..] else { return None };
            let is_plain = slice.keeps(self.body, 0) && span.step.is(1);
            Some((slice.input, span.start.size().filter(|_| is_plain)?))
        };
        let (whole, start) = definition(self.body, value).and_then(start).unwrap_or((value, 0));
        (whole, channels.start + start..channels.end + start)
    }

    fn gate(&self, kind: UnaryKind, value: Value, units: Range<usize>) -> Option<[Constant; 3]> {
        /// From a gate to the products that it sums.
        const DEEPEST_SUM: usize = 4;
        let (count, (value, units)) = (units.len(), self.uncut(value, units));
        let op = definition::<Unary>(self.body, value).filter(|op| op.kind == kind)?;
        let widths = [self.width(self.step), self.width(self.output), 1];
        let mut sums = widths.map(|width| vec![0.0; count * width]);
        self.add_terms(op.input, units, &mut sums, DEEPEST_SUM)?;
        let [input, output, bias] = &sums;
        Some([
            Constant::new(&[count, widths[0]], input),
            Constant::new(&[count, widths[1]], output),
            Constant::new(&[count], bias),
        ])
    }

    /// Adds the weights of some `units` of a value that is linear in the step and the last output.
    fn add_terms(
        &self,
        value: Value,
        units: Range<usize>,
        sums: &mut Sums,
        depth: usize,
    ) -> Option<()> {
        let (body, (value, units)) = (self.body, self.uncut(value, units));
        let floats = |value| body.constant(value).filter(|_| body.dtype(value) == DType::F32);
        if let Some(bias) = floats(value) {
            let bias = (bias.len() == self.width(value) || bias.len() == 1).then_some(bias)?;
            let terms = bias.to_f32s().into_iter().cycle().skip(units.start);
            sums[2].iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
            return Some(());
        }
        let depth = depth.checked_sub(1)?;
        if let Some(sum) = definition::<Binary>(body, value) {
            let mut terms = sum.plain(BinaryKind::Add).ok()?.into_iter();
            return terms.try_for_each(|term| {
                (floats(term).is_some() || body.shape(term) == body.shape(value)).then_some(())?;
                self.add_terms(term, units.clone(), sums, depth)
            });
        }
        let layer = definition::<FullyConnected>(body, value)?;
        (layer.activation == Activation::None).then_some(())?;
        let joined = definition::<Concat>(body, layer.input).filter(|concat| concat.axis == 1);
        let (filter, mut first) = (floats(layer.filter)?.to_f32s(), 0);
        for part in joined.map_or(vec![layer.input], |concat| concat.inputs.clone()) {
            let sums = &mut sums[[self.step, self.output].iter().position(|&own| own == part)?];
            let rows = filter.chunks(self.width(layer.input)).skip(units.start);
            let terms = rows.flat_map(|row| &row[first..][..self.width(part)]);
            sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
            first += self.width(part);
        }
        self.add_terms(layer.bias, units, sums, depth)
    }
}
