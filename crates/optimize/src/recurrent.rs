//! Loops that walk along a sequence, for a device whose memory is too small to unroll them.

use litesmith_ir::{Builder, Graph, Node, Result};

use crate::prelude::*;

pub fn rules() -> Vec<Rule<'static>> {
    rules![project_each_step, walk_in_place]
}

/// Whether the op is a loop that takes a step of a sequence through a layer.
pub fn is_recurrent(op: &Op) -> bool {
    let Op::While(While { body, .. }) = op else { return false };
    let ops = Vec::from_iter(body.schedule().into_iter().map(|node| body.op_of(node)));
    ops.iter().any(|op| op.weights().is_some())
        && ops.iter().any(|op| matches!(op, Op::Gather(_) | Op::Extract(_)))
}

/// A value that a loop only hands on, and takes one step of.
pub(crate) struct Walk {
    pub place: usize,
    pub node: Node,
    pub gather: Gather,
}

pub(crate) fn walks(op: &While) -> Vec<Walk> {
    let body = &op.body;
    let walk = |(place, &input): (usize, &Value)| {
        let node = body.users(input).next()?;
        let gather = Gather::from_op(body.op_of(node))?.clone();
        let only_walks = body.outputs()[place] == input
            && body.use_count(input) == 2
            && op.condition.use_count(op.condition.inputs()[place]) == 0;
        let is_step = gather.input == input && body.rank(gather.indices) == 0;
        (only_walks && is_step && !body.type_of(input).is_quantized()).then_some(Walk {
            place,
            node,
            gather,
        })
    };
    body.inputs().iter().enumerate().filter_map(walk).collect()
}

/// The same loop along another `sequence`. `step` gets the gather from that, and gives the old step.
fn walk_along(
    r: &mut Rewriter,
    op: &While,
    (walk, sequence): (&Walk, Value),
    step: impl Fn(&mut Builder, Gather) -> Result<Value>,
) -> Match<Values> {
    let rebuilt = |graph: &Graph, gather: Option<Node>| -> Result<Region> {
        let mut b = Builder::default();
        let mut types = Vec::from_iter(graph.inputs().iter().map(|&input| graph.type_of(input)));
        types[walk.place] = r.type_of(sequence);
        let inputs = types.into_iter().map(|ty| b.input(ty.clone())).collect::<Result<Values>>()?;
        let outputs = b.inline_with(graph, &inputs, |b, node, op| match op {
            Op::Gather(op) if Some(node) == gather => Ok([step(b, op)?][..].into()),
            _ => {
                let types = graph.results(node).iter().map(|&old| graph.type_of(old).clone());
                b.op_as(op, &Vec::from_iter(types))
            }
        })?;
        Ok(Region::new(b.finish(&outputs)))
    };
    let (condition, body) = (rebuilt(&op.condition, None)?, rebuilt(&op.body, Some(walk.node))?);
    let mut initial = op.initial.clone();
    initial[walk.place] = sequence;
    let mut results = r.op_with_results(While { initial, condition, body })?;
    results[walk.place] = op.initial[walk.place];
    Ok(results)
}

/// loop { layer(x)[t] }  =>  loop { layer(x[t]) }, which holds the gates of one step, not of all.
fn project_each_step(r: &mut Rewriter, op: &While) -> Match<Values> {
    first_match(walks(op).iter().map(|walk| {
        let layer = r.def::<Op>(op.initial[walk.place])?;
        let FullyConnected { input, filter, bias, activation } =
            FullyConnected::from_op(&layer).ok_or(Miss::Absent)?.clone();
        let weights = [r.floats(filter)?, r.floats(bias)?];
        pattern(walk.gather.axis + 1 < r.rank(input))?;
        r.sole(op.initial[walk.place])?;
        walk_along(r, op, (walk, input), |b, gather| {
            let (input, [filter, bias]) = (b.op(gather)?, weights.clone().map(|w| b.literal(w)));
            b.op(FullyConnected { input, filter, bias, activation })
        })
    }))
}

/// loop { transpose(x)[t] }  =>  loop { x[:, t] }
fn walk_in_place(r: &mut Rewriter, op: &While) -> Match<Values> {
    first_match(walks(op).iter().map(|walk| {
        let turned = op.initial[walk.place];
        pattern(walk.gather.axis == 0 && r.rank(turned) > 1)?;
        let mut order = Vec::from_iter(0..r.rank(turned));
        order.swap(0, 1);
        let (input, swaps) = match r.def(turned)? {
            Op::Transpose(op) => (op.input, op.order == order),
            Op::Reshape(Reshape { input, .. }) => {
                let (ty, shape) = (r.type_of(input), r.shape(turned));
                let swapped = ty.with_shape(order.iter().map(|&axis| shape[axis].clone()));
                (input, shape[1].is(1) && ty.same_shape(&swapped))
            }
            _ => return Err(Miss::Absent),
        };
        guard(swaps, "more than time and batch change places")?;
        walk_along(r, op, (walk, input), |b, gather| b.op(Gather { axis: 1, ..gather }))
    }))
}

pub fn without_gathers() -> Vec<Rule<'static>> {
    rules![step_by_extracting]
}

/// x[t]  =>  extract(x, t), for a sequence that the loop carries.
fn step_by_extracting(r: &mut Rewriter, op: &Gather) -> Rewrite {
    let is_handed_on = r.inputs().contains(&op.input) && r.outputs().contains(&op.input);
    pattern(is_handed_on && r.rank(op.indices) == 0 && r.dtype(op.indices) == DType::I32)?;
    guard(r.dtype(op.input) == DType::F32, "the sequence will have no grid")?;
    let along = Vec::from_iter((0..r.rank(op.input)).map(|axis| i64::from(axis == op.axis)));
    let sizes = r.shape(op.input).iter().map(Dim::fixed).collect::<Option<Vec<_>>>();
    let mut sizes = sizes.ok_or(Miss::Guard("a shape is open"))?;
    sizes[op.axis] = 1;
    let (along, size) = (r.vector(&along), r.vector(&sizes));
    let begin = r.build(op.indices * along)?;
    let step = r.op(Extract { input: op.input, begin, size })?;
    r.reshape_to_result(step)
}
