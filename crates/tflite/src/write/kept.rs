//! Writes operators that were kept whole as they were read.

use litesmith_ir::ops::{Kept, Setting};
use litesmith_ir::{Graph, Node, Op, Result, Type, Value, ensure, error};

use super::model::Operator;
use super::options::options;
use super::subgraph::SubgraphBuilder;
use crate::schema::builtins::{CUSTOM, HASHTABLE_FIND};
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

impl SubgraphBuilder<'_> {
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
        for &(before, after) in &state {
            let tensor = self.tensors.get(&before).copied();
            let is_variable = |&tensor: &i32| self.subgraph.tensors[tensor as usize].is_variable;
            let tensor =
                tensor.filter(|tensor| is_variable(tensor) && graph.use_count(before) == 1);
            let misplaced = || error!("the state of {} must be a variable of its own", form.name());
            self.tensors.insert(after, tensor.ok_or_else(misplaced)?);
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
        let mut intermediate = |ty: &Type| self.add_tensor("intermediate", ty.clone(), None);
        operator.intermediates = form.intermediates.iter().map(&mut intermediate).collect();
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
