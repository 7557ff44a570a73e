//! Calls, conditionals and loops.

use litesmith_ir::{Builder, Constant, Graph};

use crate::prelude::*;

/// A loop is unrolled if that makes at most this many ops. The runtime spends microseconds on each
/// iteration, while straight code is one call of its delegate, and can be quantized.
const MOST_UNROLLED_OPS: usize = 8192;

/// The delegate packs weights anew for each op that uses them. Once an unrolled loop's copies
/// outgrow the cache, it runs several times slower than the loop did.
const MOST_UNROLLED_WEIGHT_BYTES: usize = 4 << 20;

/// Unrolls loops whatever their weights, since only straight code can be quantized.
pub fn unrolling() -> Vec<Rule<'static>> {
    rules![unroll_heavy_loop].into_iter().map(Rule::also_quantized).collect()
}

pub fn rules() -> Vec<Rule<'static>> {
    rules![inline_call, take_decided_branch, trim_branches, trim_loop, unroll_loop]
        .into_iter()
        .map(Rule::also_quantized)
        .collect()
}

fn inline_call(r: &mut Rewriter, call: &Call) -> Match<Values> {
    Ok(r.inline(&call.body, &call.arguments)?)
}

/// if true { a } else { b }  =>  a
fn take_decided_branch(r: &mut Rewriter, op: &If) -> Match<Values> {
    let decision = r.splat(op.condition).ok_or(Miss::Absent)?;
    Ok(r.inline(if decision != 0.0 { &op.on_true } else { &op.on_false }, &op.arguments)?)
}

/// Finds the inputs of a region that some of its outputs depend on.
struct Needs<'a> {
    graph: &'a Graph,
    seen: Vec<bool>,
}

impl<'a> Needs<'a> {
    fn new(graph: &'a Graph) -> Self {
        Self { graph, seen: vec![false; graph.value_count()] }
    }

    /// The places of the inputs that output `place` needs, and that no earlier one did.
    fn of(&mut self, place: usize) -> Vec<usize> {
        let (mut stack, mut inputs) = (vec![self.graph.outputs()[place]], Vec::new());
        while let Some(value) = stack.pop() {
            if !std::mem::replace(&mut self.seen[value.index()], true) {
                stack.extend(
                    self.graph
                        .producer(value)
                        .into_iter()
                        .flat_map(|node| self.graph.op_of(node).operands()),
                );
                inputs.extend(self.graph.inputs().binary_search(&value));
            }
        }
        inputs
    }
}

fn used_results(r: &Rewriter) -> Vec<bool> {
    r.results(r.root()).iter().map(|&result| r.use_count(result) > 0).collect()
}

fn those<T: Copy>(items: &[T], kept: &[bool]) -> Vec<T> {
    items.iter().zip(kept).filter(|(_, kept)| **kept).map(|(&item, _)| item).collect()
}

/// The `fewer` results in their old places, and `otherwise` in the rest.
fn in_place(fewer: Values, kept: &[bool], otherwise: &[Value]) -> Values {
    let mut fewer = fewer.into_iter();
    kept.iter()
        .zip(otherwise)
        .map(|(&kept, &other)| kept.then(|| fewer.next()).flatten().unwrap_or(other))
        .collect()
}

/// Constants move into the branches, and unused arguments and results go.
fn trim_branches(r: &mut Rewriter, op: &If) -> Match<Values> {
    let (results, mut arguments) = (used_results(r), vec![false; op.arguments.len()]);
    let known: Vec<Option<Constant>> =
        op.arguments.iter().map(|&argument| r.constant(argument).cloned()).collect();
    for mut needs in [Needs::new(&op.on_true), Needs::new(&op.on_false)] {
        let needed =
            (0..results.len()).filter(|&place| results[place]).flat_map(|place| needs.of(place));
        needed.for_each(|place| arguments[place] = known[place].is_none());
    }
    pattern(results.contains(&false) || arguments.contains(&false))?;
    let [on_true, on_false] = [&op.on_true, &op.on_false]
        .map(|side| Region::new(side.pruned(&arguments, &known, &results)));
    let fewer = r.op_with_results(If {
        condition: op.condition,
        arguments: those(&op.arguments, &arguments),
        on_true,
        on_false,
    })?;
    Ok(in_place(fewer, &results, r.results(r.root())))
}

/// The places of the carried values that the condition or the `wanted` ones depend on.
fn carried_for(op: &While, wanted: &[bool]) -> Vec<bool> {
    let (mut needed, mut body) = (vec![false; wanted.len()], Needs::new(&op.body));
    let mut stack = Needs::new(&op.condition).of(0);
    stack.extend((0..wanted.len()).filter(|&place| wanted[place]));
    while let Some(place) = stack.pop() {
        if !std::mem::replace(&mut needed[place], true) {
            stack.extend(body.of(place));
        }
    }
    needed
}

fn narrowed(op: &While, kept: &[bool], known: &[Option<Constant>]) -> While {
    let (condition, body) =
        (op.condition.pruned(kept, known, &[true]), op.body.pruned(kept, known, kept));
    While {
        initial: those(&op.initial, kept),
        condition: Region::new(condition),
        body: Region::new(body),
    }
}

/// A value that the body only hands on is the same after the loop, and moves inside if it is
/// constant. Values that nothing needs are no longer carried.
fn trim_loop(r: &mut Rewriter, op: &While) -> Match<Values> {
    let steady: Vec<bool> =
        op.body.inputs().iter().zip(op.body.outputs()).map(|(a, b)| a == b).collect();
    let (used, places) = (used_results(r), 0..steady.len());
    let known: Vec<_> = places
        .clone()
        .map(|place| r.constant(op.initial[place]).filter(|_| steady[place]).cloned())
        .collect();
    let mut kept = carried_for(
        op,
        &places.clone().map(|place| used[place] && !steady[place]).collect::<Vec<_>>(),
    );
    places.clone().for_each(|place| kept[place] &= known[place].is_none());
    let mut results = Values::from(r.results(r.root()));
    if kept.contains(&false) {
        guard(kept.contains(&true), "the loop carries nothing")?;
        results = in_place(r.op_with_results(narrowed(op, &kept, &known))?, &kept, &results);
    }
    places
        .filter(|&place| steady[place] && used[place])
        .for_each(|place| results[place] = op.initial[place]);
    Ok(results)
}

/// A loop with a small, known number of iterations on fixed shapes becomes straight code.
fn unroll_loop(r: &mut Rewriter, op: &While) -> Match<Values> {
    unroll(r, op, MOST_UNROLLED_WEIGHT_BYTES / weight_bytes(r, op).max(1))
}

fn unroll_heavy_loop(r: &mut Rewriter, op: &While) -> Match<Values> {
    unroll(r, op, usize::MAX)
}

/// The size of the constants that a loop's body multiplies by.
fn weight_bytes(r: &Rewriter, op: &While) -> usize {
    let body = &op.body;
    let layers = body.schedule().into_iter().map(|node| body.op_of(node));
    let layers = layers.filter(|op| op.weights().is_some() || matches!(op, Op::MatMul(_)));
    let constant = |filter: Value| {
        let passed_in = body.inputs().binary_search(&filter).ok();
        body.constant(filter).or_else(|| r.constant(op.initial[passed_in?]))
    };
    layers.filter_map(|layer| constant(layer.operands()[1])).map(Constant::byte_len).sum()
}

fn unroll(r: &mut Rewriter, op: &While, most_trips: usize) -> Match<Values> {
    let fixed = op.body.inputs().iter().all(|&input| op.body.type_of(input).extents().is_some());
    guard(fixed, "a shape is open")?;
    let mut ops = 1;
    op.body.walk(&mut |_, _| ops += 1);
    let trips = count_trips(r, op, most_trips.max(1).min(MOST_UNROLLED_OPS / ops))?;
    Ok((0..trips)
        .try_fold(Values::from(&op.initial[..]), |carried, _| r.inline(&op.body, &carried))?)
}

fn count_trips(r: &Rewriter, op: &While, most: usize) -> Match<usize> {
    Ok(run_counters(r, op, None, most)?.len())
}

/// The first element of a value of the body, in each of at most `most` iterations.
pub(crate) fn counted(r: &Rewriter, op: &While, index: Value, most: usize) -> Match<Vec<i64>> {
    let first = |seen: Option<Vec<i64>>| seen?.first().copied();
    let all = run_counters(r, op, Some(index), most)?.into_iter().map(first).collect();
    Option::ok_or(all, Miss::Guard("an index is not known"))
}

/// Runs just the counters, and gives the body's `watched` value in each iteration.
fn run_counters(
    r: &Rewriter,
    op: &While,
    watched: Option<Value>,
    most: usize,
) -> Match<Vec<Option<Vec<i64>>>> {
    let unknown = || Miss::Guard("the number of iterations is not known");
    let (mut wanted, mut scratch) = (vec![false; op.initial.len()], Builder::default());
    let watcher = op.body.with_outputs(watched.as_slice());
    (0..watcher.outputs().len())
        .flat_map(|place| Needs::new(&watcher).of(place))
        .for_each(|place| wanted[place] = true);
    let kept = carried_for(op, &wanted);
    let (counters, watcher) = (narrowed(op, &kept, &[]), watcher.pruned(&kept, &[], &[true]));
    let start =
        counters.initial.iter().map(|&value| Some(scratch.literal(r.constant(value)?.clone())));
    let mut carried: Values = start.collect::<Option<_>>().ok_or_else(unknown)?;
    let mut seen = Vec::new();
    while seen.len() <= most {
        let goes_on = scratch.inline(&counters.condition, &carried)?[0];
        if scratch.splat(goes_on).ok_or_else(unknown)? == 0.0 {
            return Ok(seen);
        }
        let values = scratch.inline(&watcher, &carried)?;
        seen.push(values.first().and_then(|&value| scratch.integers(value)));
        carried = scratch.inline(&counters.body, &carried)?;
    }
    Err(Miss::Guard("there are too many iterations"))
}
