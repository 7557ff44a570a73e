//! Orders a subgraph's operators so that the most bytes alive at once are few.
//!
//! The best order is NP-hard to find. One pass runs early whatever frees memory, and then a beam
//! search reorders the stretches in which the peak lies. Both take time in proportion to the graph.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::flow::Flow;
use crate::write::dependencies::Dependencies;
use crate::write::model::Subgraph;

/// A set of the steps in one stretch.
type Steps = u128;
const STRETCH: usize = Steps::BITS as usize;
/// The beam's width is this over the number of steps, up to `WIDEST_BEAM`.
const EFFORT: usize = 1 << 16;
const WIDEST_BEAM: usize = 256;
/// Each search must beat the one before, which prunes it differently.
const MOST_SEARCHES: usize = 8;

/// `subgraphs` has those that this one calls, already ordered.
pub fn order(subgraph: &mut Subgraph, subgraphs: &[Subgraph]) {
    let flow = Flow::new(subgraph, subgraphs);
    let steps = 0..flow.steps.len();
    let floor = steps.clone().map(|step| flow.least_bytes(step)).max().unwrap_or(0);
    let problem = Problem { flow, links: Dependencies::of(subgraph), floor };
    let mut order = Vec::from_iter(steps);
    let eager = problem.eager_order();
    if problem.profile(&eager).peak() < problem.profile(&order).peak() {
        order = eager;
    }
    // Shifted stretches let steps cross the borders of the first ones.
    let shifts = if order.len() > STRETCH { &[0, STRETCH / 2, 0][..] } else { &[0] };
    shifts.iter().for_each(|&shift| problem.lower_peaks(&mut order, shift));
    subgraph.peak_bytes = problem.profile(&order).peak().max(problem.flow.input_bytes);
    subgraph.reorder(&order);
}

struct Problem {
    flow: Flow,
    links: Dependencies,
    /// No order has a lower peak.
    floor: u64,
}

/// An order's use of memory.
struct Profile {
    /// By place in the order.
    before: Vec<u64>,
    during: Vec<u64>,
    /// By owner: the place of its last reader.
    last_read: Vec<usize>,
}

impl Profile {
    fn peak(&self) -> u64 {
        self.during.iter().copied().max().unwrap_or(0)
    }
}

/// A step of a stretch, with the others that matter to it.
struct Move {
    step: usize,
    waits_for: Steps,
    /// For each of its reads: all readers, unless one comes after the stretch.
    readers: Vec<Option<Steps>>,
}

/// A stretch that is partly run.
#[derive(Clone, Copy)]
struct State {
    done: Steps,
    alive: u64,
    peak: u64,
    /// The state before it in the previous beam, and the move from there.
    from: (usize, usize),
}

impl Problem {
    fn profile(&self, order: &[usize]) -> Profile {
        let mut last_read = vec![0; self.flow.bytes.len()];
        for (place, &step) in order.iter().enumerate() {
            self.flow.steps[step].reads.iter().for_each(|&owner| last_read[owner] = place);
        }
        let (mut before, mut during, mut alive) = (Vec::new(), Vec::new(), self.flow.input_bytes);
        for (place, &step) in order.iter().enumerate() {
            let reads = &self.flow.steps[step].reads;
            let (peak, after) = self.flow.run(step, alive, |read| last_read[reads[read]] == place);
            before.push(std::mem::replace(&mut alive, after));
            during.push(peak);
        }
        Profile { before, during, last_read }
    }

    /// The given order, except that a step which adds nothing to memory runs as soon as it can.
    fn eager_order(&self) -> Vec<usize> {
        let Flow { steps, readers, .. } = &self.flow;
        let mut waiting: Vec<usize> = self.links.earlier.iter().map(Vec::len).collect();
        let mut unread: Vec<usize> = readers.iter().map(Vec::len).collect();
        let (mut order, mut is_done) = (Vec::new(), vec![false; steps.len()]);
        for next in 0..steps.len() {
            let mut candidates = vec![next];
            while let Some(step) = candidates.pop() {
                let reads = &steps[step].reads;
                // Any base will do that leaves room for what the step frees.
                let base = self.floor;
                let grows = || self.flow.run(step, base, |read| unread[reads[read]] == 1).1 > base;
                if is_done[step] || step != next && (waiting[step] > 0 || grows()) {
                    continue;
                }
                is_done[step] = true;
                order.push(step);
                for &follower in &self.links.later[step] {
                    waiting[follower] -= 1;
                    candidates.push(follower);
                }
                for &owner in reads {
                    unread[owner] -= 1;
                    if unread[owner] == 1 {
                        candidates.extend(readers[owner].iter().find(|&&reader| !is_done[reader]));
                    }
                }
            }
        }
        order
    }

    /// Reorders stretches, highest first, until the rest are below one that cannot be lowered.
    fn lower_peaks(&self, order: &mut [usize], shift: usize) {
        let profile = self.profile(order);
        let width = (EFFORT / order.len().max(1)).clamp(1, WIDEST_BEAM);
        let peaks = profile.during[shift..].chunks(STRETCH).map(|peaks| peaks.iter().max());
        let mut peaks = Vec::from_iter(peaks.flatten().copied().zip((shift..).step_by(STRETCH)));
        peaks.sort_by_key(|&(peak, _)| Reverse(peak));
        let mut floor = self.floor;
        for (mut peak, start) in peaks {
            let end = order.len().min(start + STRETCH);
            let stretch = &mut order[start..end];
            let moves = self.moves(stretch, |owner| profile.last_read[owner] < end);
            let first = State { done: 0, alive: profile.before[start], peak: floor, from: (0, 0) };
            for _ in 0..MOST_SEARCHES {
                let Some((lower, better)) = self.search(&moves, first, peak, width) else { break };
                peak = lower;
                stretch.copy_from_slice(&better);
            }
            floor = floor.max(peak);
        }
    }

    /// `ends_here` says whether an owner has no reader after the stretch.
    fn moves(&self, stretch: &[usize], ends_here: impl Fn(usize) -> bool) -> Vec<Move> {
        let (mut bits, mut readers) = (FxHashMap::default(), FxHashMap::<_, Steps>::default());
        for (place, &step) in stretch.iter().enumerate() {
            bits.insert(step, 1 << place);
            for &owner in self.flow.steps[step].reads.iter().filter(|&&owner| ends_here(owner)) {
                *readers.entry(owner).or_default() |= 1 << place;
            }
        }
        let describe = |&step: &usize| Move {
            step,
            waits_for: (self.links.earlier[step].iter().filter_map(|earlier| bits.get(earlier)))
                .fold(0, |all: Steps, bit: &Steps| all | bit),
            readers: self.flow.steps[step].reads.iter().map(|o| readers.get(o).copied()).collect(),
        };
        stretch.iter().map(describe).collect()
    }

    /// An order of the moves whose peak is under `limit`, and that peak.
    fn search(
        &self,
        moves: &[Move],
        first: State,
        limit: u64,
        width: usize,
    ) -> Option<(u64, Vec<usize>)> {
        let mut beams = vec![Vec::from_iter((first.peak < limit).then_some(first))];
        for depth in 0..moves.len() {
            let mut beam = Vec::new();
            for (index, state) in beams[depth].iter().enumerate() {
                self.extend(moves, (index, state), limit, &mut beam);
            }
            beam.sort_unstable_by_key(|state| (state.done, state.peak, state.from));
            beam.dedup_by_key(|state| state.done);
            beam.sort_by_key(|state| (state.alive, state.peak));
            beams.push(beam[..width.min(beam.len())].to_vec());
        }
        let peak = beams.last()?.first()?.peak;
        let (mut order, mut index) = (Vec::new(), 0);
        for beam in beams[1..].iter().rev() {
            let (previous, made) = beam[index].from;
            order.push(moves[made].step);
            index = previous;
        }
        order.reverse();
        Some((peak, order))
    }

    /// Adds the states that are one move after this one.
    fn extend(&self, moves: &[Move], from: (usize, &State), limit: u64, beam: &mut Vec<State>) {
        let ((index, state), known) = (from, beam.len());
        for (place, Move { step, waits_for, readers }) in moves.iter().enumerate() {
            let done = state.done | 1 << place;
            if done == state.done || waits_for & !done != 0 {
                continue;
            }
            let is_last = |read: usize| readers[read].is_some_and(|all| all & !done == 0);
            let (during, alive) = self.flow.run(*step, state.alive, is_last);
            let next = State { done, alive, peak: state.peak.max(during), from: (index, place) };
            // Nothing is gained by putting off a move that costs nothing.
            if alive <= state.alive && next.peak == state.peak {
                beam.truncate(known);
                return beam.push(next);
            }
            beam.extend((next.peak < limit).then_some(next));
        }
    }
}
