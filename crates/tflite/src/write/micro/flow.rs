//! A subgraph as memory sees it: which operator makes, reads and may overwrite which bytes.

use super::ALIGNMENT;
use super::kernels::{Reuse, kernel, requests};
use crate::write::model::{Operator, Subgraph, Tensor};

/// A tensor that has bytes of its own. It stands for its views too.
pub type Owner = usize;

pub struct Flow {
    /// By tensor. Those that lie outside the arena's head have none.
    pub owners: Vec<Option<Owner>>,
    /// By owner: its size, the steps that read it, and whether it outlasts them as an output.
    pub bytes: Vec<u64>,
    pub readers: Vec<Vec<usize>>,
    pub is_output: Vec<bool>,
    /// The size of the inputs that are read or handed on.
    pub input_bytes: u64,
    /// By operator.
    pub steps: Vec<Step>,
}

#[derive(Default)]
pub struct Step {
    /// Each owner once.
    pub reads: Vec<Owner>,
    /// Those of `reads` whose place the result may take, if no later step reads them.
    pub overwrites: Vec<Owner>,
    /// The size of its results, and of those among them that are needed afterwards.
    made: u64,
    kept: u64,
    /// Its scratch buffers, or the tensors of the subgraphs that it calls.
    working: u64,
}

/// What a tensor takes at the arena's head.
pub fn head_bytes(tensor: &Tensor) -> u64 {
    let lies_elsewhere = tensor.buffer != 0 || tensor.is_handle || tensor.is_variable;
    if lies_elsewhere { 0 } else { tensor.stored_bytes().next_multiple_of(ALIGNMENT) }
}

impl Flow {
    /// `subgraphs` has those that this one calls.
    pub fn new(subgraph: &Subgraph, subgraphs: &[Subgraph]) -> Self {
        let bytes: Vec<u64> = subgraph.tensors.iter().map(head_bytes).collect();
        let mut flow = Self {
            owners: (0..bytes.len()).map(|tensor| (bytes[tensor] > 0).then_some(tensor)).collect(),
            readers: vec![Vec::new(); bytes.len()],
            is_output: vec![false; bytes.len()],
            bytes,
            input_bytes: 0,
            steps: Vec::new(),
        };
        for operator in &subgraph.operators {
            flow.add_step(subgraph, operator, subgraphs);
        }
        for owner in flow.owners_of(&subgraph.outputs) {
            flow.is_output[owner] = true;
        }
        // A view's result has another owner, and adds nothing.
        let own_bytes = |flow: &Self, tensors: &[i32], only_needed: bool| -> u64 {
            let own = tensors.iter().filter_map(|&t| flow.owner(t).filter(|&o| o == t as usize));
            let is_needed = |owner: Owner| flow.is_output[owner] || !flow.readers[owner].is_empty();
            own.filter(|&owner| !only_needed || is_needed(owner)).map(|o| flow.bytes[o]).sum()
        };
        flow.input_bytes = own_bytes(&flow, &subgraph.inputs, true);
        for (step, operator) in subgraph.operators.iter().enumerate() {
            flow.steps[step].made = own_bytes(&flow, &operator.outputs, false);
            flow.steps[step].kept = own_bytes(&flow, &operator.outputs, true);
        }
        flow
    }

    fn add_step(&mut self, subgraph: &Subgraph, operator: &Operator, subgraphs: &[Subgraph]) {
        let called = operator.callees().filter_map(|callee| subgraphs.get(callee));
        let called = called.map(|callee| callee.peak_bytes).max().unwrap_or(0);
        let working = scratch_bytes(subgraph, operator).sum::<u64>() + called;
        let mut step = Step { reads: self.owners_of(&operator.inputs), working, ..Step::default() };
        step.reads.iter().for_each(|&owner| self.readers[owner].push(self.steps.len()));
        if let &[result] = &operator.outputs[..]
            && self.owner(result).is_some()
        {
            let form = |t| subgraph.tensor(t).map(|t| (t.stored_elements(), t.ty.dtype.width()));
            let alike = |count: usize| {
                let leading = operator.inputs.iter().take(count).copied();
                self.owners_of(&Vec::from_iter(leading.filter(|&t| form(t) == form(result))))
            };
            match kernel(operator.code.0).map_or(Reuse::Never, |kernel| kernel.reuse) {
                Reuse::View => {
                    self.owners[result as usize] = alike(1).pop().or(self.owner(result));
                }
                Reuse::Overwrite(count) => step.overwrites = alike(count),
                Reuse::Never => {}
            }
        }
        self.steps.push(step);
    }

    pub fn owner(&self, tensor: i32) -> Option<Owner> {
        self.owners[usize::try_from(tensor).ok()?]
    }

    fn owners_of(&self, tensors: &[i32]) -> Vec<Owner> {
        let mut owners: Vec<Owner> = tensors.iter().filter_map(|&t| self.owner(t)).collect();
        owners.sort_unstable();
        owners.dedup();
        owners
    }

    /// The bytes alive during a step and after it, from those `before`. `is_last` says, by place in
    /// the step's reads, whether no other step still has to read that owner.
    pub fn run(&self, step: usize, before: u64, is_last: impl Fn(usize) -> bool) -> (u64, u64) {
        let Step { reads, overwrites, made, kept, working } = &self.steps[step];
        let (mut freed, mut fresh) = (0, *made);
        for (place, &owner) in reads.iter().enumerate() {
            if !self.is_output[owner] && is_last(place) {
                freed += self.bytes[owner];
                fresh = if overwrites.contains(&owner) { 0 } else { fresh };
            }
        }
        (before + fresh + working, (before + kept).saturating_sub(freed))
    }

    /// What the step needs in any order.
    pub fn least_bytes(&self, step: usize) -> u64 {
        let reads = self.steps[step].reads.iter().map(|&owner| self.bytes[owner]).sum();
        self.run(step, reads, |_| true).0
    }
}

pub fn scratch_bytes(subgraph: &Subgraph, operator: &Operator) -> impl Iterator<Item = u64> {
    requests(subgraph, operator).scratch.into_iter().map(|bytes| bytes.next_multiple_of(ALIGNMENT))
}
