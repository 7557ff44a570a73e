//! Conditionals, loops and tuples.

use std::ops::Range;

use litesmith_ir::Values;
use litesmith_ir::compose::{branch, while_loop};

use super::prelude::*;
use crate::mlir::Block;
use crate::read::importer::Importer;
use crate::read::node::Captured;

pub const OPS: Table = &[
    ("if", |n| {
        n.operand(0)
            .and_then(|flag| n.build((!flag).cast(DType::I32)))
            .and_then(|index| choose(n, index))
    }),
    // The last branch is also the default.
    ("case", |n| {
        let (index, count) = (n.operand(0)?, n.op.regions.len() as f64);
        n.build(index.below(0.0).select(count, index)).and_then(|index| choose(n, index))
    }),
    ("while", repeat),
    ("tuple", |n| Ok(smallvec![Item::Tuple(n.inputs.clone())])),
    ("get_tuple_element", |n| match (n.item(0)?, n.count("index")?) {
        (Item::Tuple(items), index) if index < items.len() => Ok(smallvec![items[index].clone()]),
        (_, index) => bail!("there is no element {index}"),
    }),
    ("after_all create_token", |_| Ok(smallvec![Item::Token])),
];

fn choose(n: &mut Node, index: Value) -> Result<Items> {
    n.region(0)?;
    let mut choice =
        Choice { branches: &n.op.regions, captured: n.captured()?, like: Items::new() };
    let values = [&[index], &choice.captured.values[..]].concat();
    let results = choice.among(n.importer, 0..choice.branches.len(), &values)?;
    Item::restore(&choice.like, &mut results.into_iter(), false)
}

struct Choice<'a> {
    branches: &'a [Block],
    captured: Captured,
    /// What a branch gave.
    like: Items,
}

impl<'a> Choice<'a> {
    /// Halves the `range` of branches until one is left. `values` start with the branch's index.
    fn among(
        &mut self,
        importer: &mut Importer<'a>,
        range: Range<usize>,
        values: &[Value],
    ) -> Result<Values> {
        if range.len() == 1 {
            self.like = importer.run(
                &self.branches[range.start],
                self.captured.bind(&values[1..])?,
                &[],
            )?;
            return Item::flatten(importer.builder, &self.like, false);
        }
        let middle = range.start + range.len() / 2;
        let condition = importer.builder.build(values[0].below(middle as f64))?;
        branch(importer, condition, values, |importer, below, values| {
            self.among(
                importer,
                if below { range.start..middle } else { middle..range.end },
                values,
            )
        })
    }
}

fn repeat<'a>(n: &mut Node<'_, 'a>) -> Result<Items> {
    let (condition, body, captured, inputs) =
        (n.region(0)?, n.region(1)?, n.captured()?, n.inputs.clone());
    ensure!(body.results.len() == inputs.len(), "its body gives the wrong number of results");
    // What the body only hands on stays known inside it, as weights must.
    let is_steady = |place: usize| body.arguments.get(place) == body.results.get(place);
    let pick = |items: &[Item], steady: bool| {
        Items::from_iter(
            (0..items.len())
                .filter(|&place| is_steady(place) == steady)
                .map(|place| items[place].clone()),
        )
    };
    let merge = |changing: Items, steady: Items| {
        let mut sources = [changing.into_iter(), steady.into_iter()];
        Items::from_iter(
            (0..inputs.len()).filter_map(|place| sources[usize::from(is_steady(place))].next()),
        )
    };
    let (changing, steady) = (pick(&inputs, false), pick(&inputs, true));
    let (initial, handed) = (Item::flatten(n, &changing, false)?, Item::flatten(n, &steady, true)?);
    let run = |importer: &mut Importer<'a>, block: &'a Block, carried: &[Value], seen: &[Value]| {
        let changing = Item::restore(&changing, &mut carried.iter().copied(), false)?;
        let arguments = merge(changing, Item::restore(&steady, &mut seen.iter().copied(), true)?);
        importer.run(block, captured.bind(&seen[handed.len()..])?, &arguments)
    };
    let results = while_loop(
        n.importer,
        &initial,
        &[&handed[..], &captured.values].concat(),
        |importer, carried, seen| match &run(importer, condition, carried, seen)?[..] {
            [holds] => holds.tensor(importer.builder),
            _ => bail!("its condition must have one result"),
        },
        |importer, carried, seen| {
            let results = run(importer, body, carried, seen)?;
            Item::flatten(importer.builder, &pick(&results, false), false)
        },
    )?;
    Ok(merge(Item::restore(&changing, &mut results.into_iter(), false)?, steady.clone()))
}
