//! Operators that call subgraphs. Variables pass through them as extra values, and handles pass
//! around them, as they are known when the model is read.

use std::sync::Arc;

use litesmith_ir::compose::{branch, while_loop};
use litesmith_ir::ops::{Form, Kept, Region};
use litesmith_ir::{Builder, Result, Value, Values, bail, ensure, error};

use super::importer::{Importer, Item, Site};
use crate::schema::builtins::*;

fn is_handle(item: &Item) -> bool {
    matches!(item, Item::Variable(_) | Item::Table(_))
}

fn values(items: &[Item]) -> Result<Vec<Value>> {
    items.iter().filter(|item| !is_handle(item)).map(|item| item.value()).collect()
}

/// `items`, with the next of `values` in place of each that is no handle.
fn replaced(items: &[Item], values: &mut impl Iterator<Item = Value>) -> Vec<Item> {
    let next = |item: &Item| match is_handle(item) {
        true => *item,
        false => values.next().map_or(Item::Failed, Item::Value),
    };
    items.iter().map(next).collect()
}

impl<'a> Importer<'a> {
    pub fn flow(&mut self, site: &Site<'a>) -> Result<Vec<Item>> {
        let calls = &site.operator.calls[..];
        match (site.operator.builtin, calls) {
            (WHILE, &[condition, body]) => self.repeat(&site.inputs_from(0)?, condition, body),
            (IF, &[on_true, on_false]) => {
                let condition = self.scalar(site.input(0)?)?;
                self.choose(condition, &site.inputs_from(1)?, calls, &|importer, taken, items| {
                    importer.call(if taken { on_true } else { on_false }, items)
                })
            }
            (STABLEHLO_CASE, [_, ..]) => {
                ensure!(calls.len() <= litesmith_ir::MOST_NESTING, "there are too many branches");
                // The kernel takes every other subgraph of its file for one of its branches.
                let operators = self.model.subgraphs.iter().flat_map(|graph| &graph.operators);
                let calls_in_all: usize = operators.map(|each| each.calls.len()).sum();
                if calls_in_all > calls.len() || self.model.signatures.len() > 1 {
                    return self.case(&site.inputs_from(0)?, calls, 0);
                }
                self.whole_unless_stateful(site, &|importer, items| importer.case(items, calls, 0))
            }
            (STABLEHLO_COMPOSITE, &[decomposition]) => self
                .whole_unless_stateful(site, &|importer, items| {
                    importer.call(decomposition, items)
                }),
            _ => bail!("the options do not name its subgraphs"),
        }
    }

    fn scalar(&mut self, item: Item) -> Result<Value> {
        let value = item.value()?;
        if self.builder.rank(value) == 0 { Ok(value) } else { self.builder.reshape(value, &[]) }
    }

    /// Runs `build` in a region that has `values` for the items and then for the `touched` variables.
    /// Returns its results, and the new values of those variables.
    fn inside(
        &mut self,
        (items, touched, values): (&[Item], &[usize], &[Value]),
        build: impl FnOnce(&mut Self, &[Item]) -> Result<Vec<Item>>,
    ) -> Result<(Vec<Item>, Vec<Value>)> {
        let (mut values, mut state) = (values.iter().copied(), vec![None; self.state.len()]);
        let items = replaced(items, &mut values);
        touched.iter().for_each(|&variable| state[variable] = values.next());
        let outer = std::mem::replace(&mut self.state, state);
        let results = build(self, &items);
        let inner = std::mem::replace(&mut self.state, outer);
        Ok((results?, touched.iter().filter_map(|&variable| inner[variable]).collect()))
    }

    /// The variables that the subgraphs may use, and `items` and then those as values.
    fn arguments(&self, items: &[Item], calls: &[usize]) -> Result<(Vec<usize>, Vec<Value>)> {
        let mut touched = self.resources.touched_by(calls);
        touched.retain(|&variable| self.state[variable].is_some());
        let state = touched.iter().filter_map(|&variable| self.state[variable]);
        let arguments = values(items)?.into_iter().chain(state).collect();
        Ok((touched, arguments))
    }

    /// Shares out what a region gave: values for `items`, then for the variables.
    fn leave(
        &mut self,
        items: &[Item],
        touched: &[usize],
        calls: &[usize],
        results: Vec<Value>,
    ) -> Vec<Item> {
        let mut results = results.into_iter();
        let items = replaced(items, &mut results);
        if self.resources.changed_by(calls) {
            touched.iter().for_each(|&variable| self.state[variable] = results.next());
        }
        items
    }

    fn choose(
        &mut self,
        condition: Value,
        items: &[Item],
        calls: &[usize],
        side: &Side<'a, '_>,
    ) -> Result<Vec<Item>> {
        let (touched, arguments) = self.arguments(items, calls)?;
        let mut shape: Option<Vec<Item>> = None;
        let results = branch(self, condition, &arguments, |importer, taken, seen| {
            let (results, state) =
                importer.inside((items, &touched, seen), |i, items| side(i, taken, items))?;
            same_handles(shape.get_or_insert_with(|| results.clone()), &results)?;
            Ok(values(&results)?.into_iter().chain(state).collect())
        })?;
        Ok(self.leave(&shape.unwrap_or_default(), &touched, calls, results.to_vec()))
    }

    /// The first item picks among the branches from `first` on. Any other number picks the last.
    fn case(&mut self, items: &[Item], branches: &[usize], first: usize) -> Result<Vec<Item>> {
        let (&index, arguments) =
            items.split_first().ok_or_else(|| error!("the index is missing"))?;
        if first + 1 == branches.len() {
            return self.call(branches[first], arguments);
        }
        let index = self.scalar(index)?;
        let is_first = self.builder.build(index.equals(first as f64))?;
        self.choose(is_first, items, branches, &|importer, taken, items| match taken {
            true => importer.call(branches[first], &items[1..]),
            false => importer.case(items, branches, first + 1),
        })
    }

    fn repeat(&mut self, items: &[Item], condition: usize, body: usize) -> Result<Vec<Item>> {
        let (calls, graph) = ([condition, body], &self.model.subgraphs[body]);
        ensure!(!self.resources.changed_by(&[condition]), "the condition changes a variable");
        ensure!(graph.ignored.is_empty(), "the body lacks an input");
        let (touched, arguments) = self.arguments(items, &calls)?;
        // What the body only hands on stays known inside it, as weights must.
        let places = (0..items.len()).filter(|&place| !is_handle(&items[place]));
        let mut is_steady: Vec<bool> =
            places.map(|place| graph.inputs.get(place) == graph.outputs.get(place)).collect();
        is_steady.resize(arguments.len(), !self.resources.changed_by(&calls));
        let those = |all: &[Value], steady: bool| -> Values {
            all.iter().zip(&is_steady).filter(|(_, is)| **is == steady).map(|(&v, _)| v).collect()
        };
        let merged = |carried: &[Value], steady: &[Value]| -> Vec<Value> {
            let mut sources = [carried.iter(), steady.iter()];
            is_steady.iter().filter_map(|&is| sources[usize::from(is)].next().copied()).collect()
        };
        let run = |importer: &mut Self, subgraph, carried: &[Value], steady: &[Value]| {
            let all = merged(carried, steady);
            importer.inside((items, &touched, &all), |i, items| i.call(subgraph, items))
        };
        let steady = those(&arguments, true);
        let carried = while_loop(
            self,
            &those(&arguments, false),
            &steady,
            |importer, carried, steady| match run(importer, condition, carried, steady)?.0[..] {
                [holds] => importer.scalar(holds),
                _ => bail!("the condition must have one output"),
            },
            |importer, carried, steady| {
                let (results, state) = run(importer, body, carried, steady)?;
                same_handles(items, &results)?;
                Ok(those(&[values(&results)?, state].concat(), false))
            },
        )?;
        Ok(self.leave(items, &touched, &calls, merged(&carried, &steady)))
    }

    /// An operator without variables or handles is kept whole, with `spell` as its meaning.
    fn whole_unless_stateful(
        &mut self,
        site: &Site<'a>,
        spell: &Spell<'a, '_>,
    ) -> Result<Vec<Item>> {
        let (items, operator) = (site.inputs_from(0)?, site.operator);
        if items.iter().any(is_handle) || !self.resources.touched_by(&operator.calls).is_empty() {
            return spell(self, &items);
        }
        let (inputs, is_composite) = (values(&items)?, operator.builtin == STABLEHLO_COMPOSITE);
        let meaning = Some(self.region(self.builder.taking(&inputs).0, spell)?);
        let mut bodies = Vec::new();
        for &body in operator.calls.iter().filter(|_| !is_composite) {
            let builder = self.builder.taking(&inputs[1..]).0;
            bodies.push(self.region(builder, &|importer, items| importer.call(body, items))?);
        }
        let form = Arc::new(Form { writes_meaning: is_composite, ..operator.form.clone() });
        let kept = Kept { inputs, form, results: Vec::new(), meaning, bodies };
        Ok(self.builder.op_with_results(kept)?.into_iter().map(Item::Value).collect())
    }

    /// What `spell` makes of the inputs of `builder`. It sees no variables.
    pub fn region(&mut self, builder: Builder, spell: &Spell<'a, '_>) -> Result<Region> {
        let inputs = builder.inputs().to_vec();
        let outer = std::mem::replace(&mut self.builder, builder);
        let results = self.inside((&vec![Item::Failed; inputs.len()], &[], &inputs), spell);
        let inner = std::mem::replace(&mut self.builder, outer);
        let results = results?.0.into_iter().map(Item::value).collect::<Result<Vec<_>>>()?;
        Ok(Region::new(inner.finish(&results)))
    }
}

type Spell<'a, 's> = dyn Fn(&mut Importer<'a>, &[Item]) -> Result<Vec<Item>> + 's;
type Side<'a, 's> = dyn Fn(&mut Importer<'a>, bool, &[Item]) -> Result<Vec<Item>> + 's;

fn same_handles(a: &[Item], b: &[Item]) -> Result<()> {
    ensure!(a.len() == b.len(), "{} tensors cannot take the place of {}", b.len(), a.len());
    let same = a.iter().zip(b).all(|(a, b)| a == b || !is_handle(a) && !is_handle(b));
    ensure!(same, "which variable or table a tensor names is not known until the model runs");
    Ok(())
}
