//! Keeps LiteRT from overwriting a tensor that is still needed.
//!
//! Its planner lets a reshape share its input's memory, and an arithmetic operator write over an
//! input that nothing else reads. In a chain of such operators it counts the readers of the first
//! tensor and of the last, but not of those between. So where one of those has more readers, the
//! last gets a second one too: a `SHAPE` whose result is unused.

use litesmith_ir::DType;

use super::model::{Operator, Subgraph};
use super::subgraph::SubgraphBuilder;
use crate::schema::Builtin;
use crate::schema::builtins::*;

const VIEWS: [Builtin; 4] = [RESHAPE, SQUEEZE, EXPAND_DIMS, BITCAST];
const OVERWRITERS: [Builtin; 6] = [ADD, SUB, MUL, DIV, SOFTMAX, DYNAMIC_UPDATE_SLICE];

impl SubgraphBuilder<'_> {
    pub fn guard_shared_memory(&mut self) {
        let Subgraph { tensors, operators, inputs, outputs, .. } = &self.subgraph;
        // By tensor: its readers, and the place of the last that reads it or a view of it.
        let (mut readers, mut needed_until) = (vec![0; tensors.len()], vec![0; tensors.len()]);
        for &output in outputs {
            (readers[output as usize], needed_until[output as usize]) = (1, usize::MAX);
        }
        // An output has memory of its own.
        let sharing = |operator: &Operator| {
            operator
                .outputs
                .first()
                .map(|&result| result as usize)
                .filter(|&result| !outputs.contains(&(result as i32)))
        };
        for (place, operator) in operators.iter().enumerate().rev() {
            let view = sharing(operator).filter(|_| VIEWS.contains(&operator.code.0));
            let until = view.map_or(place, |view| needed_until[view]);
            for input in operator.inputs.iter().filter_map(|&input| usize::try_from(input).ok()) {
                (readers[input], needed_until[input]) =
                    (readers[input] + 1, until.max(needed_until[input]));
            }
        }

        // By tensor: whether it may lie in an earlier one's memory, and until when a tensor in the
        // middle of its chain is needed by other readers.
        let (mut borrows, mut contested) = (vec![false; tensors.len()], vec![None; tensors.len()]);
        let lends =
            |tensor: usize| tensors[tensor].buffer == 0 && !inputs.contains(&(tensor as i32));
        let mut guarded = Vec::new();
        for (place, operator) in operators.iter().enumerate() {
            let Some(result) = sharing(operator) else { continue };
            if VIEWS.contains(&operator.code.0) {
                let input = operator.inputs[0] as usize;
                let own = (borrows[input] && readers[input] > 1).then_some(needed_until[input]);
                (borrows[result], contested[result]) = (lends(input), own.max(contested[input]));
            } else if OVERWRITERS.contains(&operator.code.0) {
                let (ty, size) = (&tensors[result].ty, |tensor: usize| {
                    tensors[tensor].ty.element_count().size()
                });
                // XNNPACK changes the order of operators, but also takes over these.
                let keeps_order = matches!(ty.dtype, DType::F32 | DType::I8 | DType::U8);
                for input in operator.inputs.iter().take(2).map(|&input| input as usize) {
                    if size(input)
                        .zip(size(result))
                        .is_none_or(|(own, made)| own == made && own > 1)
                    {
                        borrows[result] |= lends(input) && (readers[input] == 1 || !keeps_order);
                        let is_needed =
                            contested[input].is_some_and(|until| until > place || !keeps_order);
                        guarded.extend((is_needed && readers[input] == 1).then_some(input as i32));
                    }
                }
            }
        }
        for tensor in guarded {
            self.shape_of(tensor);
        }
    }
}
