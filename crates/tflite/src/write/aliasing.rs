//! Keeps LiteRT from overwriting a tensor that is still needed.
//!
//! Its planner lets a reshape share its input's memory, and an arithmetic operator write over an
//! input that nothing else reads. In a chain of such operators it counts the readers of the first
//! tensor and of the last, but not of those between. So where one of those has more readers, the
//! last gets a second one too: a `SHAPE` whose result is unused.
//!
//! Running those readers first does as well, but they may need the overwriter's result. Where that
//! leaves a guard, Micro gets it too, for about 100 bytes. An accelerator would refuse it.

use litesmith_ir::DType;

use super::dependencies::Dependencies;
use super::model::{Operator, Planner, Subgraph};
use super::subgraph::SubgraphBuilder;
use crate::schema::Builtin;
use crate::schema::builtins::*;

const VIEWS: [Builtin; 4] = [RESHAPE, SQUEEZE, EXPAND_DIMS, BITCAST];
const OVERWRITERS: [Builtin; 6] = [ADD, SUB, MUL, DIV, SOFTMAX, DYNAMIC_UPDATE_SLICE];

/// An operator that LiteRT could let write over this tensor too early.
struct Hazard {
    place: usize,
    tensor: i32,
}

impl SubgraphBuilder<'_> {
    /// Runs each operator that needs a guard as late as it can, if fewer then do.
    pub fn defer_overwriters(&mut self) {
        let hazards = self.subgraph.hazards();
        if hazards.is_empty() {
            return;
        }
        let mut is_late = vec![false; self.subgraph.operators.len()];
        hazards.iter().for_each(|hazard| is_late[hazard.place] = true);
        let order = Dependencies::of(&self.subgraph).order_by(|place| (is_late[place], place));
        self.subgraph.reorder(&order);
        if self.subgraph.hazards().len() >= hazards.len() {
            let mut back = Vec::from_iter(0..order.len());
            back.sort_by_key(|&place| order[place]);
            self.subgraph.reorder(&back);
        }
    }

    pub fn guard_shared_memory(&mut self) {
        let hazards = self.subgraph.hazards();
        if self.model.planner == Planner::Accelerator {
            self.model.is_unguarded |= !hazards.is_empty();
            return;
        }
        let count = self.subgraph.operators.len();
        hazards.iter().for_each(|hazard| _ = self.shape_of(hazard.tensor));
        // At the end, a guard would keep its tensor alive until then.
        if self.model.planner == Planner::Micro {
            let mut order = Vec::from_iter(0..count + hazards.len());
            order.sort_by_key(|&place| match place.checked_sub(count) {
                Some(guard) => (hazards[guard].place, 0),
                None => (place, 1),
            });
            self.subgraph.reorder(&order);
        }
    }
}

impl Subgraph {
    fn hazards(&self) -> Vec<Hazard> {
        let Subgraph { tensors, operators, inputs, outputs, .. } = self;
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
        let mut hazards = Vec::new();
        for (place, operator) in operators.iter().enumerate() {
            let Some(result) = sharing(operator) else { continue };
            // An operator that was kept from a damaged file may lack any of its inputs.
            let first = |count| {
                operator.inputs.iter().take(count).filter_map(|&input| usize::try_from(input).ok())
            };
            if VIEWS.contains(&operator.code.0) {
                let Some(input) = first(1).next() else { continue };
                let own = (borrows[input] && readers[input] > 1).then_some(needed_until[input]);
                (borrows[result], contested[result]) = (lends(input), own.max(contested[input]));
            } else if OVERWRITERS.contains(&operator.code.0) {
                let (ty, size) = (&tensors[result].ty, |tensor: usize| {
                    tensors[tensor].ty.element_count().size()
                });
                // XNNPACK changes the order of operators, but also takes over these.
                let keeps_order = matches!(ty.dtype, DType::F32 | DType::I8 | DType::U8);
                for input in first(2) {
                    if size(input)
                        .zip(size(result))
                        .is_none_or(|(own, made)| own == made && own > 1)
                    {
                        borrows[result] |= lends(input) && (readers[input] == 1 || !keeps_order);
                        let is_needed =
                            contested[input].is_some_and(|until| until > place || !keeps_order);
                        let hazard = Hazard { place, tensor: input as i32 };
                        hazards.extend((is_needed && readers[input] == 1).then_some(hazard));
                    }
                }
            }
        }
        hazards
    }
}
