//! Which operators of a subgraph must run before which.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::model::Subgraph;

/// By operator, with an entry for each operand that links two.
pub(super) struct Dependencies {
    pub earlier: Vec<Vec<usize>>,
    pub later: Vec<Vec<usize>>,
}

impl Dependencies {
    /// Users of the same variable or table keep their order.
    pub fn of(Subgraph { tensors, operators, .. }: &Subgraph) -> Self {
        let mut earlier = vec![Vec::new(); operators.len()];
        let (mut later, mut writers) = (earlier.clone(), vec![None::<usize>; tensors.len()]);
        for (place, operator) in operators.iter().enumerate() {
            for input in operator.inputs.iter().filter_map(|&input| usize::try_from(input).ok()) {
                if let Some(writer) = writers[input].filter(|&writer| writer != place) {
                    earlier[place].push(writer);
                    later[writer].push(place);
                }
                if tensors[input].is_handle || tensors[input].is_variable {
                    writers[input] = Some(place);
                }
            }
            operator.outputs.iter().for_each(|&output| writers[output as usize] = Some(place));
        }
        Self { earlier, later }
    }

    /// The order in which, of the operators that can run, the one with the least key always does.
    pub fn order_by<Key: Ord>(&self, key: impl Fn(usize) -> Key) -> Vec<usize> {
        let mut waiting: Vec<usize> = self.earlier.iter().map(Vec::len).collect();
        let entry = |place: usize| Reverse((key(place), place));
        let first = (0..waiting.len()).filter(|&place| waiting[place] == 0);
        let (mut ready, mut order) = (BinaryHeap::from_iter(first.map(entry)), Vec::new());
        while let Some(Reverse((_, place))) = ready.pop() {
            order.push(place);
            for &later in &self.later[place] {
                waiting[later] -= 1;
                ready.extend((waiting[later] == 0).then(|| entry(later)));
            }
        }
        order
    }
}
