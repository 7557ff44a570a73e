//! Conditionals and loops. Every variable that the model writes travels through them as a tensor.

use litesmith_ir::Values;
use litesmith_ir::compose::{branch, while_loop};
use smallvec::smallvec;

use super::prelude::*;
use crate::body::Body;
use crate::import::Importer;
use crate::items::Crossing;
use crate::library::Callee;

pub const OPS: Table = &[
    ("If StatelessIf XlaIf Case StatelessCase", choose),
    ("While StatelessWhile XlaWhile", repeat),
    // These become the ops above before anything is converted, unless they pair up in no known way.
    (
        "Switch RefSwitch Merge RefMerge Enter RefEnter Exit RefExit NextIteration RefNextIteration LoopCond",
        |_| {
            Err(error!("it is not part of a complete conditional or loop")
                .help("cut the graph outside of it"))
        },
    ),
];

/// A function or a part of a graph, and where its node stands.
#[derive(Clone, Copy)]
struct Site<'s> {
    body: &'s Body,
    scope: &'s str,
}

impl Site<'_> {
    /// Runs `callee` on `arguments`, with the state that ends `values`. Returns its results, and
    /// the state that it leaves.
    fn run(
        self,
        importer: &mut Importer,
        callee: &Callee,
        arguments: &[Item],
        state: impl Iterator<Item = Value>,
    ) -> Result<(Items, Values)> {
        let outer = importer.state_values();
        importer.set_state(state);
        let results = importer
            .call(self.body, callee, arguments, None, self.scope)
            .and_then(|results| importer.by_value(&results));
        let left = importer.state_values();
        importer.set_state(outer);
        Ok((results?, left))
    }
}

/// TensorFlow takes any scalar for a condition, and any other tensor as true unless it is empty.
fn truth(importer: &mut Importer, item: &Item) -> Result<Value> {
    let value = importer.tensor(item)?;
    let b = &mut importer.builder;
    match (b.rank(value), b.dtype(value)) {
        (0, DType::Bool) => Ok(value),
        (0, _) => b.build(value.differs(0.0)),
        (rank, _) => b.count_of(value, 0..rank).and_then(|count| b.build(count.above(0.0))),
    }
}

/// Builds something again for as long as its lists turn out further along than was assumed.
fn settle(
    n: &mut Node,
    crossing: &mut Crossing,
    mut build: impl FnMut(&mut Node, &mut Crossing) -> Result<Values>,
) -> Result<Option<Items>> {
    loop {
        match build(n, crossing) {
            Ok(values) => {
                let mut values = values.into_iter();
                let items = crossing.unpack(&mut values);
                n.importer.set_state(values);
                return Ok(Some(items));
            }
            Err(_) if crossing.failed => return Ok(None),
            Err(_) if std::mem::take(&mut crossing.outdated) => (),
            Err(error) => return Err(error),
        }
    }
}

/// Only looks for obstacles in the functions.
fn give_up(n: &mut Node, callees: &[Callee], arguments: usize) -> Result<Items> {
    for callee in callees {
        n.importer.call(n.body, callee, &vec![Item::Failed; arguments], None, n.scope)?;
    }
    Ok(smallvec![Item::Failed])
}

fn choose(n: &mut Node) -> Result<Items> {
    let (callees, selector) = (n.callees()?, n.item(0)?);
    let (scope, arguments) = (n.inner_scope(), n.inputs[1..].to_vec());
    ensure!(!callees.is_empty(), "it has no branches");
    if n.has_failed_input() {
        return give_up(n, &callees, arguments.len());
    }
    let index = match n.op_name().ends_with("If") {
        true => (!truth(n.importer, &selector)?).cast(DType::I32),
        // The last branch is also the default.
        false => n.operand(0).map(|index| index.below(0.0).select(callees.len() as f64, index))?,
    };
    let (index, site) = (n.build(index)?, Site { body: n.body, scope: &scope });
    let mut entering = Crossing::default();
    let mut values = entering.pack(n, &arguments)?;
    values.extend(n.importer.state_values());
    values.insert(0, index);
    let choice = Choice { site, callees: &callees, entering: &entering };
    let results = settle(n, &mut Crossing::default(), |n, leaving| {
        choice.among(n.importer, 0..callees.len(), &values, leaving)
    })?;
    Ok(results.unwrap_or(smallvec![Item::Failed]))
}

struct Choice<'c> {
    site: Site<'c>,
    callees: &'c [Callee],
    entering: &'c Crossing,
}

impl Choice<'_> {
    /// Halves the `range` of branches until one is left. `values` start with the branch's index.
    fn among(
        &self,
        importer: &mut Importer,
        range: std::ops::Range<usize>,
        values: &[Value],
        leaving: &mut Crossing,
    ) -> Result<Values> {
        if range.len() > 1 {
            let middle = range.start + range.len() / 2;
            let condition = importer.builder.build(values[0].below(middle as f64))?;
            return branch(importer, condition, values, |importer, below, values| {
                self.among(
                    importer,
                    if below { range.start..middle } else { middle..range.end },
                    values,
                    leaving,
                )
            });
        }
        let mut values = values[1..].iter().copied();
        let arguments = self.entering.unpack(&mut values);
        let (results, state) =
            self.site.run(importer, &self.callees[range.start], &arguments, values)?;
        Ok(leaving.pack(&mut importer.builder, &results)?.into_iter().chain(state).collect())
    }
}

fn repeat(n: &mut Node) -> Result<Items> {
    let (callees, scope, inputs) = (n.callees()?, n.inner_scope(), n.inputs.clone());
    let [condition, body] = &callees[..] else { bail!("it lacks a condition or a body") };
    if n.has_failed_input() {
        return give_up(n, &callees, inputs.len());
    }
    let steady = n.importer.library.hands_on(n.body, body)?;
    ensure!(steady.len() == inputs.len(), "its body gives the wrong number of results");
    let pick = |items: &[Item], wanted: bool| -> Items {
        items
            .iter()
            .zip(&steady)
            .filter(|(_, steady)| **steady == wanted)
            .map(|(item, _)| item.clone())
            .collect()
    };
    let merge = |changing: Items, fixed: Items| -> Items {
        let mut sources = [changing.into_iter(), fixed.into_iter()];
        steady.iter().filter_map(|&steady| sources[usize::from(steady)].next()).collect()
    };
    let (site, mut fixed) = (Site { body: n.body, scope: &scope }, Crossing::default());
    let fixed_values = fixed.pack(n, &pick(&inputs, true))?;
    let first = n.importer.by_value(&pick(&inputs, false))?;

    let results = settle(n, &mut Crossing::default(), |n, changing| {
        let mut initial = changing.pack(n, &first)?;
        initial.extend(n.importer.state_values());
        let assumed = changing.clone();
        let run =
            |importer: &mut Importer, callee: &Callee, carried: &[Value], steady: &[Value]| {
                let mut carried = carried.iter().copied();
                let arguments =
                    merge(assumed.unpack(&mut carried), fixed.unpack(&mut steady.iter().copied()));
                site.run(importer, callee, &arguments, carried)
            };
        let goes_on = |importer: &mut Importer, carried: &[Value], steady: &[Value]| {
            let (results, state) = run(importer, condition, carried, steady)?;
            ensure!(carried.ends_with(&state), "its condition writes a variable");
            truth(importer, results.first().unwrap_or(&Item::Failed))
        };
        while_loop(n.importer, &initial, &fixed_values, goes_on, |importer, carried, steady| {
            let (results, state) = run(importer, body, carried, steady)?;
            Ok(changing
                .pack(&mut importer.builder, &pick(&results, false))?
                .into_iter()
                .chain(state)
                .collect())
        })
    })?;
    results.map_or_else(
        || give_up(n, &callees[..1], inputs.len()),
        |changed| Ok(merge(changed, pick(&inputs, true))),
    )
}
