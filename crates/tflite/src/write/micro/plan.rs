//! Lays out the arena's head twice, as the runtime would and with tensors sharing memory, and
//! keeps the lower.

use std::cmp::Reverse;

use litesmith_ir::{Result, error};
use rustc_hash::{FxHashMap, FxHashSet};

use super::flow::{Flow, head_bytes, scratch_bytes};
use super::kernels::{infers_shape, lead};
use super::packing::{Block, Space, Trail, pack, pack_trailing};
use crate::schema::builtins::WHILE;
use crate::write::model::{Operator, Subgraph};

/// Each is tried with a packing of its own.
const MOST_TRAILS: usize = 16;

pub struct Plan {
    pub head_bytes: u64,
    /// How many tensors and scratch buffers lie there.
    pub buffers: usize,
    pub scratch_buffers: usize,
    /// For each tensor of each subgraph, or nothing if the runtime is left to plan.
    offsets: Option<Vec<Option<u64>>>,
}

impl Plan {
    /// The contents of the entry `OfflineMemoryAllocation`.
    pub fn metadata(&self) -> Option<Vec<u8>> {
        const VERSION: i32 = 0;
        const FIRST_SUBGRAPH: i32 = 0;
        let offsets = self.offsets.as_ref()?;
        let header = [VERSION, FIRST_SUBGRAPH, offsets.len() as i32];
        let offsets = offsets.iter().map(|offset| offset.map_or(-1, |offset| offset as i32));
        Some(header.into_iter().chain(offsets).flat_map(i32::to_le_bytes).collect())
    }
}

pub fn plan(subgraphs: &[Subgraph]) -> Result<Plan> {
    let mut run = Run::new(subgraphs);
    run.visit(0);
    // The runtime follows only the first subgraph, and keeps all tensors of the others apart.
    let unreached = Vec::from_iter((0..subgraphs.len()).filter(|&index| !run.is_visited[index]));
    let mut as_runtime = run.tensors.clone();
    let scratch_buffers = run.scratch.len();
    for index in unreached {
        run.visit(index);
        // The runtime gives these no memory, and crashes on that as it starts.
        if run.scratch.len() > scratch_buffers {
            let name = &subgraphs[index].name;
            return Err(error!("`{name}` needs scratch memory, which LiteRT Micro gives only to the first signature")
                .help("convert each signature on its own, with `--signature`"));
        }
    }
    as_runtime.extend(&run.scratch);
    as_runtime.retain(|block| block.bytes > 0);

    let mut online = Space::new(run.now + 1);
    fit_as_runtime(&mut online, &as_runtime);
    let (offline, offsets) = run.pack_shared();
    let is_better = offline.top < online.top || online.gave_up;
    let offsets = (is_better && subgraphs.iter().all(has_sure_sizes)).then_some(offsets);
    Ok(Plan {
        head_bytes: if offsets.is_some() { offline.top } else { online.top },
        buffers: as_runtime.len(),
        scratch_buffers,
        offsets,
    })
}

/// The largest block goes first, and among equals the last.
fn fit_as_runtime(space: &mut Space, blocks: &[Block]) {
    let mut blocks = Vec::from_iter(blocks.iter().rev());
    blocks.sort_by_key(|block| Reverse(block.bytes));
    blocks.into_iter().for_each(|&block| _ = space.fit(block));
}

/// Whether no kernel can make its result larger than the stored shape, and so than its place.
fn has_sure_sizes(subgraph: &Subgraph) -> bool {
    let inferring = subgraph.operators.iter().filter(|operator| infers_shape(operator.code.0));
    let results = inferring.flat_map(|operator| &operator.outputs);
    let mut sizes = results.flat_map(|&result| &subgraph.tensors[result as usize].ty.shape);
    sizes.all(|size| size.fixed().or(size.with_symbols_at(1)).is_some())
}

/// One call of the model, with a moment for each operator. A subgraph's moments lie within those
/// of its caller, whose operands stay alive meanwhile.
struct Run<'a> {
    subgraphs: &'a [Subgraph],
    is_visited: Vec<bool>,
    /// Where each subgraph's tensors start among all.
    starts: Vec<usize>,
    /// A tensor that nothing touches is alive at moment 0.
    now: usize,
    tensors: Vec<Block>,
    /// By tensor: an earlier one whose memory it uses, or itself.
    hosts: Vec<usize>,
    /// The hosts whose values an operator replaces.
    overwritten: FxHashSet<usize>,
    scratch: Vec<Block>,
    /// Between tensors.
    trails: Vec<Trail>,
}

impl<'a> Run<'a> {
    fn new(subgraphs: &'a [Subgraph]) -> Self {
        let (mut starts, mut tensors) = (Vec::new(), Vec::new());
        for subgraph in subgraphs {
            starts.push(tensors.len());
            let sizes = subgraph.tensors.iter().map(head_bytes);
            tensors.extend(sizes.map(|bytes| Block { bytes, first: 0, last: 0 }));
        }
        let (is_visited, hosts) = (vec![false; starts.len()], (0..tensors.len()).collect());
        let (overwritten, scratch, trails) = Default::default();
        Self { subgraphs, is_visited, starts, now: 0, tensors, hosts, overwritten, scratch, trails }
    }

    fn visit(&mut self, index: usize) {
        if self.is_visited.get_mut(index).is_none_or(|seen| std::mem::replace(seen, true)) {
            return;
        }
        let (subgraph, start) = (&self.subgraphs[index], self.starts[index]);
        let flow = Flow::new(subgraph, self.subgraphs);
        self.now += 1;
        self.touch(start, &subgraph.inputs);
        for (step, operator) in subgraph.operators.iter().enumerate() {
            self.now += 1;
            let first = self.now;
            self.touch(start, &operator.outputs);
            operator.callees().for_each(|callee| self.visit(callee));
            self.touch(start, &operator.inputs);
            self.touch(start, &operator.outputs);
            let scratch = scratch_bytes(subgraph, operator);
            self.scratch.extend(scratch.map(|bytes| Block { bytes, first, last: self.now }));

            let is_spent = |&owner: &usize| {
                !flow.is_output[owner] && flow.readers[owner].last() == Some(&step)
            };
            let spent = flow.steps[step].overwrites.iter().copied().find(is_spent);
            if let &[result] = &operator.outputs[..]
                && let Some(host) = spent.or(flow.owner(result))
            {
                self.hosts[start + result as usize] = self.host(start + host);
            }
            self.overwritten.extend(spent.map(|owner| self.host(start + owner)));
            if operator.code.0 == WHILE {
                self.share_carried(start, &flow, operator);
            }
            if let Some(lead) = lead(subgraph, operator).filter(|_| index == 0)
                && let Some(input) = flow.owner(operator.inputs[0]).filter(is_spent)
                && let Some(result) = flow.owner(operator.outputs[0])
            {
                self.trails.push(Trail { input, result, lead });
            }
        }
        self.touch(start, &subgraph.outputs);
    }

    fn host(&self, mut tensor: usize) -> usize {
        while self.hosts[tensor] != tensor {
            tensor = self.hosts[tensor];
        }
        tensor
    }

    /// A loop keeps what it carries in its results, and copies that to and from its subgraphs in
    /// each turn. Most of these copies can be to the same place.
    fn share_carried(&mut self, start: usize, flow: &Flow, operator: &Operator) {
        let [test, body] = Vec::from_iter(operator.callees())[..] else { return };
        let among_all = |start: usize, tensors: &[i32]| {
            Vec::from_iter(tensors.iter().map(|&tensor| start + tensor as usize))
        };
        let tested = among_all(self.starts[test], &self.subgraphs[test].inputs);
        let taken = among_all(self.starts[body], &self.subgraphs[body].inputs);
        let given = among_all(self.starts[body], &self.subgraphs[body].outputs);
        let mut tenants = FxHashMap::<_, usize>::default();
        given.iter().for_each(|&tensor| *tenants.entry(self.host(tensor)).or_default() += 1);

        let inner = tested.into_iter().zip(taken.into_iter().zip(given));
        let outer = operator.inputs.iter().zip(&operator.outputs);
        for ((tested, (taken, given)), (&initial, &result)) in inner.zip(outer) {
            let Some(result) = flow.owner(result) else { continue };
            if !self.overwritten.contains(&tested) {
                self.share(tested, start + result);
            }
            // Results are copied back one by one, so none may lie where another one goes.
            if tenants.get(&taken).is_none_or(|&count| count == 1 && self.host(given) == taken) {
                self.share(taken, start + result);
            }
            let is_unused = flow.readers[result].is_empty() && !flow.is_output[result];
            if let Some(initial) = flow.owner(initial).filter(|_| given == taken && is_unused) {
                self.share(start + result, start + initial);
            }
        }
    }

    fn share(&mut self, guest: usize, host: usize) {
        if self.tensors[guest].bytes == self.tensors[host].bytes {
            self.hosts[guest] = self.host(host);
        }
    }

    fn touch(&mut self, start: usize, tensors: &[i32]) {
        for tensor in tensors.iter().filter_map(|&tensor| usize::try_from(tensor).ok()) {
            let block = &mut self.tensors[start + tensor];
            block.first = if block.first == 0 { self.now } else { block.first };
            block.last = self.now;
        }
    }

    /// Returns the head that the runtime makes of the offsets, and those.
    fn pack_shared(&self) -> (Space, Vec<Option<u64>>) {
        let (mut blocks, mut by_host) = (Vec::<Block>::new(), vec![None; self.tensors.len()]);
        let hosts = Vec::from_iter((0..self.tensors.len()).map(|tensor| self.host(tensor)));
        for (tensor, &host) in self.tensors.iter().zip(&hosts).filter(|(t, _)| t.bytes > 0) {
            let block = *by_host[host].get_or_insert_with(|| {
                blocks.push(self.tensors[host]);
                blocks.len() - 1
            });
            blocks[block].last = blocks[block].last.max(tensor.last);
        }
        // A plan cannot name scratch buffers, only leave gaps that the runtime will find for them.
        let scratch = Vec::from_iter(self.scratch.iter().copied().filter(|block| block.bytes > 0));
        let with_scratch = |offsets: Vec<u64>| {
            let mut space = Space::new(self.now + 1);
            blocks.iter().zip(&offsets).for_each(|(&block, &offset)| space.put(block, offset));
            fit_as_runtime(&mut space, &scratch);
            (space, offsets)
        };
        let all = [&blocks[..], &scratch].concat();
        let mut best = with_scratch(pack(&all, self.now + 1));

        let block_of = |tensor: usize| by_host[hosts[tensor]];
        let trails = self.trails.iter().filter_map(|&Trail { input, result, lead }| {
            let (input, result) = (block_of(input)?, block_of(result)?);
            (blocks[input].last == blocks[result].first).then_some(Trail { input, result, lead })
        });
        // An overlap fixes two blocks' places, which may cost more than it saves.
        let mut trails = Vec::from_iter(trails);
        trails.sort_by_key(|trail| Reverse(blocks[trail.input].bytes + blocks[trail.result].bytes));
        let (mut chosen, mut top) = (Vec::new(), u64::MAX);
        for trail in trails.into_iter().take(MOST_TRAILS) {
            let mut more = [&chosen[..], &[trail]].concat();
            more.sort_by_key(|trail| blocks[trail.result].first);
            let tried = with_scratch(pack_trailing(&all, &more, self.now + 1));
            if tried.0.top <= top {
                (chosen, top) = (more, tried.0.top);
            }
            if tried.0.top < best.0.top {
                best = tried;
            }
        }
        let (space, offsets) = best;
        (space, hosts.iter().map(|&host| Some(offsets[by_host[host]?])).collect())
    }
}
