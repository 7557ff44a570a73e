//! Writes operators that were kept whole as they were read.

use litesmith_ir::ops::{Kept, Setting};
use litesmith_ir::{Constant, DType, Graph, Node, Op, Result, Value, ensure, error};

use super::model::Operator;
use super::options::options;
use super::subgraph::SubgraphBuilder;
use super::versions;
use crate::schema::builtins::{CUSTOM, HASHTABLE_FIND, MAXIMUM, UNPACK};
use crate::schema::{BRANCHES, Builtin, Layout};

/// An op's operand for each of the operator's inputs.
fn placed(op: &Kept) -> Vec<Option<Value>> {
    let mut operands = op.inputs.iter().copied();
    let places = 0..op.inputs.len() + op.form.omitted.len();
    places
        .map(|place| if op.form.omitted.contains(&place) { None } else { operands.next() })
        .collect()
}

/// The values that the node's kernel updates in place, before and after.
pub(super) fn updated_state(graph: &Graph, node: Node) -> Vec<(Value, Value)> {
    let Op::Kept(op) = graph.op_of(node) else { return Vec::new() };
    let (operands, results) = (placed(op), graph.results(node).iter().rev());
    let pairs = op.form.state.iter().rev().zip(results);
    pairs.filter_map(|(&place, &after)| Some(((*operands.get(place)?)?, after))).collect()
}

fn is_blank(graph: &Graph, state: Value) -> bool {
    graph.dtype(state) == DType::F32 && graph.splat(state) == Some(0.0)
}

impl SubgraphBuilder<'_> {
    /// The variable tensors that a kernel updates. They outlast the call, so one that stands for no
    /// variable of the model is set before the kernel runs. `None` if a variable has other users.
    fn state_tensors(
        &mut self,
        graph: &Graph,
        state: &[(Value, Value)],
        name: &str,
    ) -> Option<Vec<i32>> {
        let fresh = |builder: &mut Self, like: Value| {
            let tensor =
                builder.add_tensor(&format!("{name}/state"), graph.type_of(like).clone(), None);
            builder.subgraph.tensors[tensor as usize].is_variable = true;
            tensor
        };
        let tensor = |&(before, _): &(Value, Value)| {
            let ty = graph.type_of(before);
            if is_blank(graph, before) {
                // One operator clears all that are alike, as each takes room in Micro's arena.
                if !self.cleared.contains_key(ty) {
                    let all = graph.schedule().into_iter().flat_map(|it| updated_state(graph, it));
                    let alike = all.filter(|it| is_blank(graph, it.0) && graph.type_of(it.0) == ty);
                    let held = Vec::from_iter(alike.map(|_| fresh(self, before)));
                    let shape = [&[held.len()], &ty.extents()?[..]].concat();
                    let zeros = Constant::new(&shape, &vec![0f32; shape.iter().product()]);
                    let zeros = self.constant(name, &zeros);
                    self.push(
                        1,
                        Operator::new(UNPACK, &[zeros], &held, options![num = held.len()]),
                    );
                    self.cleared.insert(ty.clone(), held);
                }
                return self.cleared.get_mut(ty)?.pop();
            }
            let start = self.tensor(graph, before, name);
            if self.subgraph.tensors[start as usize].is_variable {
                return (graph.use_count(before) == 1).then_some(start);
            }
            // This is the copy that keeps least in the arena.
            let held = fresh(self, before);
            let version = versions::lowest_of_maximum(graph.dtype(before));
            self.push(version, Operator::new(MAXIMUM, &[start; 2], &[held], options![]));
            Some(held)
        };
        state.iter().map(tensor).collect()
    }

    /// `subgraphs` are those of the op's written regions.
    pub fn kept(
        &mut self,
        graph: &Graph,
        node: Node,
        name: &str,
        subgraphs: &[usize],
    ) -> Result<()> {
        let Op::Kept(op @ Kept { form, .. }) = graph.op_of(node) else { return Ok(()) };
        let builtin = Builtin::from_name(&form.code);
        let builtin = builtin.ok_or_else(|| error!("there is no operator `{}`", form.code))?;
        let (state, mut operands) = (updated_state(graph, node), placed(op));
        let misplaced = || error!("the state of {} must be a variable of its own", form.name());
        let held = self.state_tensors(graph, &state, name).ok_or_else(misplaced)?;
        for ((&(_, after), tensor), &place) in state.iter().zip(held).zip(form.state.iter().rev()) {
            self.tensors.insert(after, tensor);
            operands[place] = Some(after);
        }

        let mut inputs = Vec::new();
        if let (HASHTABLE_FIND, &[Some(keys), values, ..]) = (builtin, &operands[..]) {
            inputs.push(self.table_of(graph, keys, values)?);
            operands.drain(..2);
        }
        for (place, operand) in operands.into_iter().enumerate() {
            let name = format!("{name}/{place}");
            let here = Setting::Integer(place as i64);
            let layout = form.sparse.iter().find(|layout| layout.get("place") == Some(&here));
            inputs.push(match (operand, layout) {
                (None, _) => -1,
                (Some(value), None) => self.tensor(graph, value, &name),
                (Some(value), Some(layout)) => {
                    let ty = graph.type_of(value).clone();
                    let stored =
                        graph.constant(value).and_then(|dense| crate::sparse::pack(dense, layout));
                    let stored =
                        stored.ok_or_else(|| error!("the sparse layout does not fit {ty}"))?;
                    let tensor = self.add_tensor(&name, ty, Some(&stored));
                    self.subgraph.tensors[tensor as usize].sparsity = Some(layout.clone());
                    tensor
                }
            });
        }
        let results = &graph.results(node)[..graph.results(node).len() - state.len()];
        let outputs: Vec<i32> = results.iter().map(|&v| self.tensor(graph, v, name)).collect();

        // Without a meaning, what looks like a scalar may be a tensor whose rank the source left open.
        for &output in outputs.iter().filter(|_| op.meaning.is_none()) {
            self.subgraph.tensors[output as usize].has_rank = self.type_of(output).rank() > 0;
        }

        let mut operator = Operator::new(builtin, &inputs, &outputs, options![]);
        for (place, ty) in form.intermediates.iter().enumerate() {
            let repeats = self.is_for_micro() && form.intermediates[..place].last() == Some(ty);
            let last = operator.intermediates.last().copied().filter(|_| repeats);
            let tensor = last.unwrap_or_else(|| self.add_tensor("intermediate", ty.clone(), None));
            operator.intermediates.push(tensor);
        }
        operator.code.1 = (builtin == CUSTOM).then(|| (form.custom_code.clone(), form.version));
        operator.table = Layout::named(&form.table).filter(|layout| layout.tag > 0);
        ensure!(
            operator.table.is_some() || form.options.0.is_empty(),
            "there are no options called `{}`",
            form.table
        );
        operator.options = form.options.clone();
        let indices = subgraphs.iter().map(|&index| Setting::Integer(index as i64));
        if operator.table.is_some_and(|layout| layout.slot(BRANCHES).is_some()) {
            operator.options.0.push((BRANCHES.into(), Setting::List(indices.collect())));
        } else {
            let calls = operator.table.map(Layout::subgraph_options).unwrap_or_default();
            ensure!(calls.len() == subgraphs.len(), "{} calls {} graphs", form.name(), calls.len());
            operator.options.0.extend(calls.into_iter().map(String::from).zip(indices));
        }
        operator.custom_options.clone_from(&form.custom_options);
        self.push(form.version, operator);
        Ok(())
    }
}
