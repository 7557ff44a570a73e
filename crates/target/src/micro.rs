//! Forms for LiteRT Micro, where every operator takes memory.

use std::sync::Arc;

use litesmith_ir::ops::*;
use litesmith_ir::rewrite::{Match, Miss, Rewrite, Rewriter, Rule, pattern};
use litesmith_ir::{Builder, DType, Result, Value, Values, rules};
use litesmith_optimize::{Lstm, LstmResult};

use crate::recurrent::{Cell, NOWHERE, Places, Squash, integer_state};

const LSTM: &str = "UNIDIRECTIONAL_SEQUENCE_LSTM";
const PLACES: Places = Places { weights: 1, state: 18, extra: NOWHERE, norms: 20 };
/// Peepholes, the projection and the scales for normalising, which Micro lacks.
const OMITTED: [usize; 9] = [9, 10, 11, 16, 17, 20, 21, 22, 23];

pub fn shorter_formulas() -> Vec<Rule<'static>> {
    rules![spell_out_shortly]
}

/// The usual decompositions spend ops on what XNNPACK lacks or approximates. These are as exact.
fn spell_out_shortly(r: &mut Rewriter, &Unary { kind, input: x }: &Unary) -> Rewrite {
    pattern(r.dtype(x) == DType::F32)?;
    // Up to 2, what the sum `1 + x` has rounded away is what its logarithm lacks.
    let formula = match kind {
        UnaryKind::Expm1 => (x * 0.5).tanh() * (x.exp() + 1.0),
        UnaryKind::Log1p => {
            let sum = r.build(x + 1.0)?;
            sum.log() + (x.at_most(1.0) - (sum.at_most(2.0) + -1.0))
        }
        UnaryKind::Softplus => {
            let tail = r.build((-x.abs()).exp())?;
            let sum = r.build(tail + 1.0)?;
            sum.log() + (tail - (sum + -1.0)) + x.relu()
        }
        _ => return Err(Miss::Absent),
    };
    Ok(r.build(formula)?)
}

pub fn fusing_lstms() -> Vec<Rule<'static>> {
    rules![fuse_lstm]
}

/// A loop that is an LSTM becomes the kernel for that. Its state is a constant of zeros, which the
/// writer puts back before each call.
fn fuse_lstm(r: &mut Rewriter, op: &While) -> Match<Values> {
    let Lstm { mut sequence, time_axis, backwards, gates, results } = Lstm::find(r, op)?;
    // Time is turned round after it has moved, so that the source's own move cancels.
    let mut turns = backwards;
    if let Ok(slice) = r.def::<Slice>(sequence)
        && r.reverse(slice.input, &[time_axis])? == sequence
    {
        (sequence, turns) = (slice.input, !turns);
    }
    let sequence = r.move_axis(sequence, time_axis, 1)?;
    let mut operands = vec![if turns { r.reverse(sequence, &[1])? } else { sequence }];
    for part in 0..3 {
        operands.extend(gates.iter().map(|gate| r.literal(gate[part].clone())));
    }
    let shape = [r.fixed_size(sequence, 0)?, gates[0][2].len()];
    operands.extend([r.zeros(DType::F32, &shape); 2]);
    let outputs = fused_lstm(r, &operands)?[0];

    let olds = r.results(r.root()).to_vec();
    let replacement = |(result, old): (&Option<LstmResult>, Value)| match *result {
        None => Ok(old),
        Some(LstmResult::Last) => {
            let last = r.index_axis(outputs, 1, -1)?;
            Ok(r.reshape_like(last, old)?)
        }
        Some(LstmResult::All { reversed }) => {
            let ordered = if reversed { r.reverse(outputs, &[1])? } else { outputs };
            Ok(r.move_axis(ordered, 1, 0)?)
        }
    };
    results.iter().zip(olds).map(replacement).collect()
}

/// Whether [`fused_lstm`] made the op.
pub fn is_fused_lstm(op: &Op) -> bool {
    matches!(op, Op::Kept(kept) if kept.form.code == LSTM) && op.stays_whole()
}

/// The `operands` are a batch of sequences, four filters for those, four for the last output, four
/// biases, the first output and the first memory: all floats, or all quantized. The results are all
/// outputs, the last one and the last memory.
pub fn fused_lstm(b: &mut Builder, operands: &[Value]) -> Result<Values> {
    let (mut inner, mut reals) = b.taking(operands);
    for input in reals.iter_mut().filter(|_| b.type_of(operands[0]).is_quantized()) {
        *input = inner.op(Dequantize { input: *input })?;
    }
    let mut placed = Vec::from_iter(reals.iter().copied().map(Some));
    OMITTED.iter().for_each(|&place| placed.insert(place, None));
    let cell = Cell {
        places: PLACES,
        inputs: [0, NOWHERE],
        is_lstm: true,
        squash: Squash::Tanh,
        clips: [0.0; 2],
        grids: integer_state(&inner, &placed, PLACES),
    };
    let (outputs, last) = cell.along(&mut inner, &placed, &reals[reals.len() - 2..], 1, false)?;
    let (mut results, mut intermediates) = ([outputs, last[0], last[1]], Vec::new());
    if let Some([output, memory]) = cell.grids {
        // LiteRT counts these, and takes the output's grid from the last.
        let empty = litesmith_ir::Type::fixed(output.dtype, &[0]);
        intermediates = vec![empty.quantized(output.dtype, output.quantization.clone()); 5];
        for (result, to) in results.iter_mut().zip([output.clone(), output, memory]) {
            *result = inner.op(Quantize { input: *result, to })?;
        }
    }
    /// The format's number for it.
    const TANH: i64 = 4;
    let form = Form {
        code: LSTM.into(),
        version: 1,
        table: "UnidirectionalSequenceLSTMOptions".into(),
        options: Settings(vec![("fused_activation_function".into(), Setting::Integer(TANH))]),
        omitted: OMITTED.into(),
        state: vec![PLACES.state, PLACES.state + 1],
        intermediates,
        stays_whole: true,
        ..Form::default()
    };
    let (inputs, meaning) = (operands.into(), Some(Region::new(inner.finish(&results))));
    let (results, bodies) = Default::default();
    b.op_with_results(Kept { inputs, form: Arc::new(form), results, meaning, bodies })
}
