//! Layers that run cells along a sequence.

use litesmith_ir::compose::while_loop;
use litesmith_ir::{Origin, Type};

use super::cells::Cell;
use super::prelude::*;
use crate::layer::Layer;

pub const LAYERS: Table = &[
    (
        "RNN SimpleRNN GRU LSTM ConvLSTM1D ConvLSTM2D ConvLSTM3D",
        "initial_state mask cell return_sequences return_state go_backwards stateful unroll time_major \
         zero_output_for_mask units activation recurrent_activation use_bias unit_forget_bias reset_after \
         dropout recurrent_dropout implementation use_cudnn \
         filters kernel_size strides padding data_format dilation_rate",
        one_way,
    ),
    ("Bidirectional", "initial_state mask layer backward_layer merge_mode", both_ways),
];

struct Sequence {
    steps: Value,
    mask: Option<Value>,
    /// Empty if none is given.
    initial: Vec<Value>,
}

impl Sequence {
    fn of(c: &mut Call) -> Result<Self> {
        // Keras 2 lists the initial state among the inputs.
        let mut inputs = c.get("inputs")?.flows()?;
        ensure!(!inputs.is_empty(), "there is no input");
        for state in c.get("initial_state")?.leaves().into_iter().filter(|state| !state.is_none()) {
            inputs.push(Argument::from(c.tensor_as(state, DType::F32)?).flow()?.clone());
        }
        let mut values = inputs
            .iter()
            .map(|flow| c.build(flow.value.cast(DType::F32)))
            .collect::<Result<Vec<_>>>()?;
        let steps = values.remove(0);
        // Keras 3 fills in the mask only where a layer is called with a single tensor.
        let is_alone = c.is_keras2() || values.is_empty();
        let unmasked = Argument::from(steps);
        let mask = c.mask_or("mask", if is_alone { &inputs[0] } else { unmasked.flow()? })?;
        Ok(Self { steps, mask, initial: values })
    }
}

/// How a layer walks its sequence.
#[derive(Clone, Copy)]
struct Walk {
    backwards: bool,
    /// Whether outputs are in the order of the inputs, not in that of the walk.
    in_place: bool,
    /// Whether a masked step gives zeros, not the output before it.
    clears_masked: bool,
    gives_sequence: bool,
}

impl Walk {
    fn of(c: &Call) -> Result<Self> {
        Ok(Self {
            backwards: c.flag("go_backwards")?,
            in_place: false,
            clears_masked: c.flag("zero_output_for_mask")?,
            gives_sequence: c.flag("return_sequences")?,
        })
    }

    fn output(self, c: &mut Call, value: Value) -> Result<Argument> {
        let keeps_mask = self.gives_sequence && c.importer.generation.sequences_keep_masks();
        let mask = c.mask_or("mask", &c.get("inputs")?.flows()?[0])?;
        Ok(Argument::masked(value, mask.filter(|_| keeps_mask)))
    }
}

fn results(outputs: Vec<Argument>, state: Vec<Value>) -> Argument {
    let mut all: Vec<Argument> =
        outputs.into_iter().chain(state.into_iter().map(Argument::from)).collect();
    if all.len() == 1 { all.remove(0) } else { Argument::List(all) }
}

fn one_way(c: &mut Call) -> Result<Argument> {
    let (sequence, walk) = (Sequence::of(c)?, Walk::of(c)?);
    let (output, state) = run(c, &sequence, walk)?;
    Ok(results(vec![walk.output(c, output)?], state))
}

fn both_ways(c: &mut Call) -> Result<Argument> {
    let Sequence { steps, mask, initial } = Sequence::of(c)?;
    let (layer, halves) = (c.layer, initial.split_at(initial.len() / 2));
    let mut forward = c.within(layer.child("forward_layer")?)?;
    let walk = Walk::of(&forward)?;
    let walk = Walk { clears_masked: walk.gives_sequence, ..walk };
    let (first, first_state) =
        run(&mut forward, &Sequence { steps, mask, initial: halves.0.to_vec() }, walk)?;

    let mut backward = c.within(layer.child("backward_layer")?)?;
    let backwards = if layer.config["backward_layer"].is_object() {
        backward.flag("go_backwards")?
    } else {
        !walk.backwards
    };
    // Keras reverses this output, which restores the input's order only after a backward walk.
    let sequence = Sequence { steps, mask, initial: halves.1.to_vec() };
    let (mut second, second_state) =
        run(&mut backward, &sequence, Walk { backwards, in_place: true, ..walk })?;
    if walk.gives_sequence && !backwards {
        let time = usize::from(!backward.flag("time_major")?);
        second = c.reverse(second, &[time])?;
    }

    let merged = match c.text_or("merge_mode", "")?.as_str() {
        "" => vec![first, second],
        "concat" => {
            let last = c.rank(first) - 1;
            vec![c.concat(vec![first, second], last)?]
        }
        "sum" => vec![c.build(first + second)?],
        "ave" => vec![c.build((first + second) * 0.5)?],
        "mul" => vec![c.build(first * second)?],
        other => bail!("the merge mode `{other}` is not supported"),
    };
    let outputs = merged.into_iter().map(|output| walk.output(c, output)).collect::<Result<_>>()?;
    Ok(results(outputs, [first_state, second_state].concat()))
}

/// Each cell takes the output of the one before it.
type Stack<'a> = Vec<(&'a Layer<'a>, Cell)>;

fn stack<'a>(c: &mut Call<'a, '_>) -> Result<Stack<'a>> {
    let layers = match c.layer.child("cell") {
        Ok(stack) if stack.class == "StackedRNNCells" => stack.children.iter().collect(),
        Ok(cell) => vec![cell],
        Err(_) => vec![c.layer],
    };
    ensure!(!layers.is_empty(), "there are no cells");
    layers.into_iter().map(|layer| Ok((layer, Cell::of(&c.within(layer)?)?))).collect()
}

/// The output, and the last state if the layer returns it.
fn run(c: &mut Call, sequence: &Sequence, walk: Walk) -> Result<(Value, Vec<Value>)> {
    c.origin = Origin::new(&c.layer.path);
    let (cells, rank) = (stack(c)?, c.layer.spatial_axes() + 3);
    ensure!(
        c.rank(sequence.steps) == rank,
        "expected rank {rank}, found {}",
        c.type_of(sequence.steps)
    );
    // Inside, time comes first and channels come last.
    let (time, channels) =
        (usize::from(!c.flag("time_major")?), if c.channels_first()? { 2 } else { rank - 1 });
    let steps = c.move_axis(sequence.steps, channels, rank - 1)?;
    let steps = c.move_axis(steps, time, 0)?;
    let projected = cells[0].1.project(&mut c.within(cells[0].0)?, steps)?;
    let mask = sequence.mask.map(|mask| {
        let mask = c.move_axis(mask, time, 0)?;
        c.aligned(mask, projected)
    });
    let mask = mask.transpose()?;

    let (mut zeros, mut sizes) = (Vec::new(), c.sizes_of(projected)?.split_off(1));
    for &(layer, cell) in &cells {
        let units = cell.units(&c.within(layer)?)?;
        sizes[rank - 2] = c.scalar(DType::I32, units as f64);
        let (input, shape) = (c.scalar(DType::F32, 0.0), c.join_sizes(&sizes)?);
        zeros.extend(vec![c.op(BroadcastTo { input, shape })?; cell.state_count()]);
    }
    let types: Vec<Type> = zeros.iter().map(|&zero| c.type_of(zero).clone()).collect();
    let (is_stateful, given) = (c.flag("stateful")?, &sequence.initial);
    let mut initial = zeros.clone();
    if is_stateful {
        ensure!(
            given.is_empty() || !c.is_keras2(),
            "a stateful layer with an initial state is not supported"
        );
        initial = c.importer.state(c.layer, &types)?.into_iter().map(|latest| *latest).collect();
    }
    if !given.is_empty() {
        ensure!(
            given.len() == zeros.len(),
            "expected {} initial states, found {}",
            zeros.len(),
            given.len()
        );
        initial = given
            .iter()
            .map(|&state| c.move_axis(state, channels - 1, rank - 2))
            .collect::<Result<_>>()?;
    }

    let start = Start {
        projected,
        mask,
        from_zeros: initial == zeros,
        state: initial,
        blank: zeros[zeros.len() - 1],
    };
    let (mut output, state) = iterate(c, &cells, start, walk)?;
    if is_stateful {
        c.importer
            .state(c.layer, &types)?
            .into_iter()
            .zip(&state)
            .for_each(|(latest, new)| *latest = *new);
    }
    if walk.gives_sequence {
        output = c.move_axis(output, 0, time)?;
        output = c.move_axis(output, rank - 1, channels)?;
    } else {
        output = c.move_axis(output, rank - 2, channels - 1)?;
    }
    let returned = if c.flag("return_state")? { &state[..] } else { &[] };
    Ok((
        output,
        returned
            .iter()
            .map(|&state| c.move_axis(state, rank - 2, channels - 1))
            .collect::<Result<_>>()?,
    ))
}

struct Start {
    /// The first cell's projection of every step.
    projected: Value,
    mask: Option<Value>,
    state: Vec<Value>,
    from_zeros: bool,
    /// One step's output of zeros.
    blank: Value,
}

/// The next state of all cells, after the place in it of the last cell's output.
fn step(
    c: &mut Call,
    cells: &Stack,
    projected: Value,
    state: &[Value],
) -> Result<(usize, Vec<Value>)> {
    let (mut output, mut next) = (0, Vec::new());
    for &(layer, cell) in cells {
        let c = &mut c.within(layer)?;
        let projected = next.get(output).map_or(Ok(projected), |&below| cell.project(c, below))?;
        output = next.len();
        next.extend(cell.step(c, projected, &state[output..][..cell.state_count()])?);
    }
    Ok((output, next))
}

fn iterate(c: &mut Call, cells: &Stack, start: Start, walk: Walk) -> Result<(Value, Vec<Value>)> {
    let (count, length) = (start.state.len(), c.size_of(start.projected, 0)?);
    // The loop carries its counter, the state, the latest output, and perhaps all outputs.
    let mut initial = [&[c.scalar(DType::I32, 0.0)], &start.state[..], &[start.blank]].concat();
    if walk.gives_sequence {
        let sizes = [vec![length], c.sizes_of(start.blank)?].concat();
        let (input, shape) = (c.scalar(DType::F32, 0.0), c.join_sizes(&sizes)?);
        initial.push(c.op(BroadcastTo { input, shape })?);
    }
    let steady: Vec<Value> = [length, start.projected].into_iter().chain(start.mask).collect();
    // Unless masks set them apart, the latest output is one of the states.
    let output_is_state = start.mask.is_none() || start.from_zeros && !walk.clears_masked;
    let mut output_state = 0;
    let last = while_loop(
        c,
        &initial,
        &steady,
        |c, carried, steady| c.build(carried[0].below(steady[0])),
        |c, carried, steady| {
            let (counter, state, latest) = (carried[0], &carried[1..=count], carried[count + 1]);
            let time = if walk.backwards { c.build(steady[0] - 1.0 - counter)? } else { counter };
            let projected = c.gather(steady[1], time, 0)?;
            let (place, mut next) = step(c, cells, projected, state)?;
            let mut output = next[place];
            if let Some(&mask) = steady.get(2) {
                let kept = c.gather(mask, time, 0)?;
                let otherwise = if walk.clears_masked { 0.0.into() } else { Formula::from(latest) };
                for (new, &old) in next.iter_mut().zip(state) {
                    *new = c.build(kept.select(*new, old))?;
                }
                output = if output_is_state {
                    next[place]
                } else {
                    c.build(kept.select(output, otherwise))?
                };
            }
            output_state = place;
            let latest = if output_is_state { latest } else { output };
            let mut carried_on = [&[c.build(counter + 1.0)?], &next[..], &[latest]].concat();
            if let Some(&outputs) = carried.get(count + 2) {
                let rank = c.rank(output);
                let corner = [if walk.in_place { time } else { counter }, c.vector(&vec![0; rank])];
                let (update, begin) = (c.expand_dims(output, 0)?, c.join_sizes(&corner)?);
                carried_on.push(c.op(Overwrite { input: outputs, update, begin })?);
            }
            Ok(carried_on.into())
        },
    )?;
    let latest = last[1 + if output_is_state { output_state } else { count }];
    Ok((last.get(count + 2).copied().unwrap_or(latest), last[1..=count].to_vec()))
}
