//! Variables and hash tables. A variable is a resource that operators read and assign, or a tensor
//! that a kernel keeps its state in.

use std::collections::BTreeSet;
use std::sync::Arc;

use litesmith_ir::ops::{Form, IndexOf, Kept, Region, Setting};
use litesmith_ir::{Constant, DType, Function, Module, Result, Tensor, Type};
use litesmith_ir::{MOST_IMPLIED_BYTES, Value, Variable, bail, ensure, error, spread};
use rustc_hash::{FxHashMap, FxHashSet};

use super::importer::{Importer, Item, Site};
use super::model::{Model, Operator};
use crate::schema::builtins::*;

#[derive(Default)]
pub(super) struct Resources {
    variables: Vec<State>,
    /// By container and shared name.
    by_key: FxHashMap<[String; 2], usize>,
    /// By subgraph and tensor.
    by_tensor: FxHashMap<(usize, usize), usize>,
    /// For each subgraph, with all that it calls.
    effects: Vec<Option<Effects>>,
    /// Keys and values, by the table's number.
    tables: FxHashMap<i64, [Constant; 2]>,
}

struct State {
    name: String,
    /// The first value, and a type that covers every later one.
    held: Option<(Constant, Type)>,
    changes: bool,
}

#[derive(Clone, Default)]
struct Effects {
    touched: BTreeSet<usize>,
    changes: bool,
}

fn key(operator: &Operator) -> [String; 2] {
    ["container", "shared_name"].map(|name| match operator.form.options.get(name) {
        Some(Setting::Text(text)) => text.clone(),
        _ => String::new(),
    })
}

/// A tensor's stored shape, filled with what stands for zero.
fn zeros(model: &Model, subgraph: usize, tensor: usize) -> Result<(Constant, Type)> {
    let graph = &model.subgraphs[subgraph];
    let (ty, shape) = (model.type_of(graph, tensor)?, graph.tensors[tensor].stored_shape()?);
    let ty = ty.with_shape(shape.iter().map(|&size| size.into()));
    ty.check()?;
    ensure!(ty.dtype.is_numeric(), "a variable cannot start as {ty}");
    let zero = ty.quantization.as_ref().map_or(0, |grid| grid.zero_points[0]);
    let zero = Constant::from(Tensor::from_i64s(ty.dtype, &[], &[zero.into()]));
    Ok((spread(&zero, &shape)?, ty))
}

impl Resources {
    fn add(&mut self, name: &str, held: Option<(Constant, Type)>) -> usize {
        self.variables.push(State { name: name.into(), held, changes: false });
        self.variables.len() - 1
    }

    /// A variable that nothing initializes starts as zeros of the type that is first read from it.
    fn find_variables(&mut self, model: &Model) -> Result<()> {
        for (subgraph, graph) in model.subgraphs.iter().enumerate() {
            let mut handles = FxHashMap::default();
            for operator in &graph.operators {
                let value = match (operator.builtin, &operator.inputs[..], &operator.outputs[..]) {
                    (VAR_HANDLE, _, outputs) => {
                        let key = key(operator);
                        let known = self.by_key.get(&key).copied();
                        let variable = known.unwrap_or_else(|| self.add(&key[1], None));
                        self.by_key.insert(key, variable);
                        handles.extend(outputs.iter().map(|&handle| (handle, variable)));
                        continue;
                    }
                    (READ_VARIABLE, &[Some(handle)], &[value])
                    | (ASSIGN_VARIABLE, &[Some(handle), Some(value)], _) => {
                        handles.get(&handle).map(|&variable| (variable, value))
                    }
                    _ => None,
                };
                if let Some((variable, value)) = value {
                    let held = &mut self.variables[variable].held;
                    *held = held.take().or_else(|| zeros(model, subgraph, value).ok());
                }
            }
            for (index, tensor) in graph.tensors.iter().enumerate() {
                if tensor.is_variable && !graph.inputs.contains(&index) {
                    let held =
                        zeros(model, subgraph, index).map_err(|error| error.at(&tensor.name))?;
                    let variable = self.add(&tensor.name, Some(held));
                    self.variables[variable].changes = true;
                    self.by_tensor.insert((subgraph, index), variable);
                }
            }
        }
        Ok(())
    }

    fn find_effects(&mut self, model: &Model, subgraph: usize) -> Effects {
        if let Some(known) = &self.effects[subgraph] {
            return known.clone();
        }
        let graph = &model.subgraphs[subgraph];
        let own = (0..graph.tensors.len()).filter_map(|tensor| self.of_tensor(subgraph, tensor));
        let touched: BTreeSet<usize> = own.collect();
        let mut effects = Effects { changes: !touched.is_empty(), touched };
        let has = |builtin| graph.operators.iter().any(|operator| operator.builtin == builtin);
        effects.changes |= has(ASSIGN_VARIABLE);
        if has(READ_VARIABLE) || has(ASSIGN_VARIABLE) {
            effects.touched.extend(self.by_key.values());
        }
        for &callee in graph.operators.iter().flat_map(|operator| &operator.calls) {
            let Effects { touched, changes } = self.find_effects(model, callee);
            effects.touched.extend(touched);
            effects.changes |= changes;
        }
        self.effects[subgraph].insert(effects).clone()
    }

    pub fn of_tensor(&self, subgraph: usize, tensor: usize) -> Option<usize> {
        self.by_tensor.get(&(subgraph, tensor)).copied()
    }

    pub fn touched_by(&self, subgraphs: &[usize]) -> Vec<usize> {
        let effects = subgraphs.iter().flat_map(|&subgraph| &self.effects[subgraph]);
        Vec::from_iter(effects.flat_map(|each| each.touched.clone()).collect::<BTreeSet<_>>())
    }

    pub fn changed_by(&self, subgraphs: &[usize]) -> bool {
        subgraphs.iter().flat_map(|&subgraph| &self.effects[subgraph]).any(|each| each.changes)
    }

    /// The type of each variable that changes.
    pub fn assumptions(&self) -> Vec<Option<Type>> {
        let ty = |state: &State| Some(state.held.as_ref().filter(|_| state.changes)?.1.clone());
        self.variables.iter().map(ty).collect()
    }

    /// Keeps the variables that the functions use, under names that differ.
    pub fn module(self, mut functions: Vec<Function>) -> Module {
        let (mut variables, mut numbers) = (Vec::new(), FxHashMap::default());
        let mut taken = FxHashSet::default();
        for used in functions.iter_mut().flat_map(|f| f.reads.iter_mut().chain(&mut f.writes)) {
            *used = *numbers.entry(*used).or_insert_with(|| {
                let State { name, held, .. } = &self.variables[*used];
                let (mut name, (initial, _)) = (name.clone(), held.clone().expect("it is in use"));
                while !taken.insert(name.clone()) {
                    name += &format!("_{used}");
                }
                variables.push(Variable { name, initial });
                variables.len() - 1
            });
        }
        Module { functions, variables, ..Module::default() }
    }
}

impl<'a> Importer<'a> {
    /// Runs the subgraphs that the runtime would call once, before anything else.
    pub fn initialize(&mut self) -> Result<()> {
        let model = self.model;
        self.resources.find_variables(model)?;
        self.resources.effects = vec![None; model.subgraphs.len()];
        (0..model.subgraphs.len()).for_each(|graph| _ = self.resources.find_effects(model, graph));
        let operators = model.subgraphs.iter().flat_map(|graph| &graph.operators);
        let once = operators.filter(|operator| operator.builtin == CALL_ONCE);
        let initializers: BTreeSet<usize> = once.flat_map(|each| each.calls.clone()).collect();
        self.state = vec![None; self.resources.variables.len()];
        for &variable in self.resources.by_key.values() {
            if let Some((initial, ty)) = self.resources.variables[variable].held.clone() {
                self.state[variable] =
                    Some(self.builder.quantized_literal(initial, ty.quantization));
            }
        }
        initializers.into_iter().try_for_each(|subgraph| self.call(subgraph, &[]).map(drop))?;
        for variable in 0..self.state.len() {
            let Some(value) = self.state[variable] else { continue };
            let initial = self.computed(value)?;
            let ty = self
                .builder
                .type_of(value)
                .with_shape(initial.shape().iter().map(|&size| size.into()));
            self.resources.variables[variable].held = Some((initial, ty));
        }
        Ok(())
    }

    /// Computes a value that depends on no input, even if it was too large to fold.
    fn computed(&self, value: Value) -> Result<Constant> {
        if let Some(constant) = self.builder.constant(value) {
            return Ok(constant.clone());
        }
        let ty = self.builder.type_of(value);
        let bytes = ty.element_count().size().map(|count| count * ty.dtype.width());
        ensure!(
            bytes.is_none_or(|bytes| bytes <= MOST_IMPLIED_BYTES),
            "a variable cannot start as {ty}"
        );
        let graph = self.builder.part(&[value]);
        let is_pure = graph.schedule().into_iter().all(|node| graph.op_of(node).is_pure());
        ensure!(is_pure, "a variable starts with random values, or those of a custom op");
        Ok(litesmith_exec::run(&graph, Vec::new())?.remove(0).into())
    }

    /// Gives the variables their values at the start of a function.
    pub fn read_state(&mut self) -> Result<Vec<Option<Value>>> {
        for (State { held, changes, .. }, value) in
            self.resources.variables.iter().zip(&mut self.state)
        {
            *value = match held.clone() {
                Some((_, ty)) if *changes => Some(self.builder.input(ty)?),
                Some((initial, ty)) => {
                    Some(self.builder.quantized_literal(initial, ty.quantization))
                }
                None => None,
            };
        }
        Ok(self.state.clone())
    }

    pub fn note_changes(&mut self, before: &[Option<Value>]) -> Result<()> {
        let states = self.resources.variables.iter_mut().zip(before.iter().zip(&self.state));
        for (state, (_, after)) in states.filter(|(_, (before, after))| before != after) {
            let (Some((_, ty)), Some(after)) = (&mut state.held, after) else {
                bail!("variable `{}` has no first value", state.name);
            };
            let joined = ty.join(self.builder.type_of(*after));
            *ty = joined.map_err(|error| error.context(format!("variable `{}`", state.name)))?;
            state.changes = true;
        }
        Ok(())
    }

    /// The graph, with the variables that it reads and writes after its own inputs and outputs.
    pub fn finish_with_state(
        &mut self,
        mut results: Vec<Value>,
        before: &[Option<Value>],
    ) -> Function {
        let writes = Vec::from_iter((0..before.len()).filter(|&at| before[at] != self.state[at]));
        results.extend(writes.iter().filter_map(|&variable| self.state[variable]));
        let graph = std::mem::take(&mut self.builder).finish(&results);
        let mut reads =
            Vec::from_iter((0..before.len()).filter(|&at| self.resources.variables[at].changes));
        if reads.is_empty() {
            return Function { graph, ..Function::default() };
        }
        let is_read = |variable: &usize| before[*variable].is_some_and(|v| graph.use_count(v) > 0);
        let mut kept = vec![true; graph.inputs().len() - reads.len()];
        kept.extend(reads.iter().map(is_read));
        reads.retain(is_read);
        let graph = graph.pruned(&kept, &[], &vec![true; results.len()]);
        Function { graph, reads, writes, ..Function::default() }
    }

    pub fn variable(&mut self, site: &Site<'a>) -> Result<Vec<Item>> {
        if site.operator.builtin == VAR_HANDLE {
            return Ok(vec![Item::Variable(self.resources.by_key[&key(site.operator)])]);
        }
        let Item::Variable(variable) = site.input(0)? else {
            bail!("its variable is not known until the model runs");
        };
        let name = &self.resources.variables[variable].name;
        if site.operator.builtin == READ_VARIABLE {
            let value =
                self.state[variable].ok_or_else(|| error!("`{name}` has no first value"))?;
            return Ok(vec![Item::Value(value)]);
        }
        ensure!(self.state[variable].is_some() || self.depth <= 1, "`{name}` has no first value");
        self.state[variable] = Some(site.input(1)?.value()?);
        Ok(Vec::new())
    }

    pub fn table(&mut self, site: &Site<'a>) -> Result<Vec<Item>> {
        let Operator { builtin, form, .. } = site.operator;
        if *builtin == HASHTABLE {
            return Ok(vec![Item::Table(
                form.options.get("table_id").and_then(Setting::integer).unwrap_or(0),
            )]);
        }
        let Item::Table(table) = site.input(0)? else {
            bail!("its table is not known until the model runs")
        };
        let operand = |place| site.input(place)?.value();
        if *builtin == HASHTABLE_IMPORT {
            let constant = |place| {
                let constant =
                    self.builder.constant(operand(place)?).map(|all| all.reshaped(&[all.len()]));
                constant
                    .ok_or_else(|| error!("a table that is filled from inputs is not supported"))
            };
            let (keys, values) = (constant(1)?, constant(2)?);
            ensure!(keys.len() == values.len(), "there must be as many values as keys");
            // The runtime ignores every import after the first.
            self.resources.tables.entry(table).or_insert([keys, values]);
            return Ok(Vec::new());
        }
        let contents = self.resources.tables.get(&table).cloned();
        let contents = contents.ok_or_else(|| error!("nothing has filled the table"))?;
        if *builtin == HASHTABLE_SIZE {
            let size = Constant::new(&[1], &[contents[0].len() as i64]);
            return Ok(vec![Item::Value(self.builder.literal(size))]);
        }
        let [keys, values] = contents.map(|constant| self.builder.literal(constant));
        let inputs = vec![keys, values, operand(1)?, operand(2)?];
        let (mut b, seen) = self.builder.taking(&inputs);
        // The index of an absent key is -1, which picks the default in front of the values.
        let (place, default) =
            (b.op(IndexOf { queries: seen[2], keys: seen[0] })?, b.reshape(seen[3], &[-1])?);
        let (place, default) =
            (b.build((place + 1.0).cast(DType::I32))?, b.slice_axis(default, 0, [0, 1, 1])?);
        let all = b.concat(vec![default, seen[1]], 0)?;
        let found = b.gather(all, place, 0)?;
        let (form, meaning) = (Arc::new(Form::clone(form)), Some(Region::new(b.finish(&[found]))));
        let kept = Kept { inputs, form, results: Vec::new(), meaning, bodies: Vec::new() };
        Ok(vec![Item::Value(self.builder.op(kept)?)])
    }
}
