//! Gives blocks their offsets, so that those which are alive at the same time lie apart.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

/// How many blocks are placed in all, over the attempts to improve a packing.
const EFFORT: usize = 100_000;
const MOST_ATTEMPTS: usize = 200;
/// How many gaps are tried for one block. More would make very wide graphs take quadratic time.
const MOST_GAPS: usize = 256;

#[derive(Clone, Copy)]
pub struct Block {
    pub bytes: u64,
    /// The first and the last moment at which it is alive.
    pub first: usize,
    pub last: usize,
}

/// Which bytes are taken at which moments.
pub struct Space {
    /// Two lifetimes meet if one starts within the other. So each node of a binary tree over the
    /// moments has the blocks that start under it, and those that span it but not its parent.
    starting: Vec<Taken>,
    spanning: Vec<Taken>,
    /// Where the highest block ends.
    pub top: u64,
    /// Whether some block was put on top of the others, though a lower gap may have held it.
    pub gave_up: bool,
}

/// Ranges in rising order, no two of which touch.
#[derive(Clone, Default)]
struct Taken(Vec<Range<u64>>);

impl Taken {
    fn add(&mut self, mut bytes: Range<u64>) {
        let from = self.0.partition_point(|known| known.end < bytes.start);
        let to = self.0.partition_point(|known| known.start <= bytes.end);
        if from < to {
            bytes = bytes.start.min(self.0[from].start)..bytes.end.max(self.0[to - 1].end);
        }
        self.0.splice(from..to, [bytes]);
    }

    /// The end of the last range that meets these bytes.
    fn obstacle(&self, bytes: Range<u64>) -> Option<u64> {
        let before = self.0.partition_point(|known| known.start < bytes.end);
        Some(self.0[..before].last()?.end).filter(|&end| end > bytes.start)
    }
}

impl Space {
    pub fn new(moments: usize) -> Self {
        let nodes = vec![Taken::default(); 2 * moments];
        Self { starting: nodes.clone(), spanning: nodes, top: 0, gave_up: false }
    }

    /// The nodes above a block's first moment, and those that together make up its lifetime.
    fn nodes(&self, block: Block) -> (impl Iterator<Item = usize> + use<>, Vec<usize>) {
        let leaves = self.starting.len() / 2;
        let (mut from, mut to) = (leaves + block.first, leaves + block.last + 1);
        let above = std::iter::successors(Some(from), |&node| (node > 1).then_some(node / 2));
        let mut parts = Vec::new();
        while from < to {
            parts.extend((from % 2 == 1).then_some(from));
            parts.extend((to % 2 == 1).then_some(to - 1));
            (from, to) = (from.div_ceil(2), to / 2);
        }
        (above, parts)
    }

    pub fn put(&mut self, block: Block, offset: u64) {
        let ((above, parts), end) = (self.nodes(block), offset + block.bytes);
        above.for_each(|node| self.starting[node].add(offset..end));
        parts.into_iter().for_each(|node| self.spanning[node].add(offset..end));
        self.top = self.top.max(end);
    }

    /// Puts a block in the lowest gap that holds it.
    pub fn fit(&mut self, block: Block) -> u64 {
        let (above, parts) = self.nodes(block);
        let met = above.map(|node| &self.spanning[node]);
        let met = met.chain(parts.into_iter().map(|node| &self.starting[node]));
        let met: Vec<&Taken> = met.filter(|taken| !taken.0.is_empty()).collect();
        let past_obstacles = |&offset: &u64| {
            met.iter().filter_map(|taken| taken.obstacle(offset..offset + block.bytes)).max()
        };
        let tried = std::iter::successors(Some(0), past_obstacles).take(MOST_GAPS + 1);
        let (count, mut offset) = tried.enumerate().last().unwrap_or_default();
        if count == MOST_GAPS {
            offset = met.iter().filter_map(|taken| Some(taken.0.last()?.end)).max().unwrap_or(0);
            self.gave_up = true;
        }
        self.put(block, offset);
        offset
    }
}

/// Each block's offset in the lowest packing found.
pub fn pack(blocks: &[Block], moments: usize) -> Vec<u64> {
    let least = most_alive(blocks, moments);
    let rankings: [fn(&Block) -> u64; 3] = [
        |block| block.bytes,
        |block| block.bytes.saturating_mul((block.last - block.first + 1) as u64),
        |block| !(block.first as u64),
    ];
    let (mut lowest, mut best) = (u64::MAX, Vec::new());
    for ranking in rankings {
        let mut order = Vec::from_iter(0..blocks.len());
        order.sort_by_key(|&block| Reverse(ranking(&blocks[block])));
        for _ in 0..(EFFORT / rankings.len() / blocks.len().max(1)).clamp(1, MOST_ATTEMPTS) {
            let (mut space, mut offsets) = (Space::new(moments), vec![0; blocks.len()]);
            order.iter().for_each(|&block| offsets[block] = space.fit(blocks[block]));
            if space.top <= least {
                return offsets;
            }
            // The blocks that ended up highest choose first next time.
            order.sort_by_key(|&block| offsets[block] + blocks[block].bytes < space.top);
            if space.top < lowest {
                (lowest, best) = (space.top, offsets);
            }
        }
    }
    best
}

/// No packing is lower than this.
fn most_alive(blocks: &[Block], moments: usize) -> u64 {
    let mut changes = vec![(0, 0); moments];
    for block in blocks {
        changes[block.first].0 += block.bytes;
        changes[block.last].1 += block.bytes;
    }
    let add =
        |(most, alive): (u64, u64), (born, dead)| (most.max(alive + born), alive + born - dead);
    changes.into_iter().fold((0, 0), add).0
}

/// A result that overlaps the input which it replaces, and starts `lead` bytes before it.
#[derive(Clone, Copy)]
pub struct Trail {
    pub input: usize,
    pub result: usize,
    pub lead: u64,
}

/// Places the chains of blocks that `trails` link, in their order, and then the rest, largest first.
pub fn pack_trailing(blocks: &[Block], trails: &[Trail], moments: usize) -> Vec<u64> {
    // By block: the first of its chain, and how far before that it starts.
    let mut leads = Vec::from_iter((0..blocks.len()).map(|block| (block, 0)));
    let mut chains = BTreeMap::<usize, Vec<usize>>::new();
    for &Trail { input, result, lead } in trails {
        leads[result] = (leads[input].0, leads[input].1 + lead);
        chains.entry(leads[input].0).or_insert_with(|| vec![input]).push(result);
    }
    let (mut space, mut outlines) = (Space::new(moments), Space::new(moments));
    let mut offsets = vec![None; blocks.len()];
    for chain in chains.values() {
        let last = chain[chain.len() - 1];
        let shift = |block: usize| leads[last].1 - leads[block].1;
        let bytes = chain.iter().map(|&block| shift(block) + blocks[block].bytes).fold(0, u64::max);
        let start = outlines.fit(Block { bytes, first: blocks[chain[0]].first, ..blocks[last] });
        for &block in chain {
            space.put(blocks[block], *offsets[block].insert(start + shift(block)));
        }
    }
    let mut rest = Vec::from_iter((0..blocks.len()).filter(|&block| offsets[block].is_none()));
    rest.sort_by_key(|&block| Reverse(blocks[block].bytes));
    rest.into_iter().for_each(|block| offsets[block] = Some(space.fit(blocks[block])));
    offsets.into_iter().flatten().collect()
}

#[cfg(test)]
#[test]
fn blocks_that_meet_lie_apart() {
    let mut seed = 1u64;
    let mut draw = |below: usize| {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1);
        (seed >> 33) as usize % below
    };
    for moments in 1..40 {
        let block = |_| {
            let first = draw(moments);
            Block { bytes: 1 + draw(50) as u64, first, last: first + draw(moments - first) }
        };
        let blocks: Vec<Block> = (0..30).map(block).collect();
        let placed = Vec::from_iter(blocks.iter().zip(pack(&blocks, moments)));
        for (index, &(a, at)) in placed.iter().enumerate() {
            for &(b, other) in &placed[..index] {
                let meet = a.first <= b.last && b.first <= a.last;
                assert!(!meet || at + a.bytes <= other || other + b.bytes <= at);
            }
        }
    }
}
