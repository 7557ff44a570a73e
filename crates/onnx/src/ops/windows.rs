//! What convolutions and pools have in common: their layout, and how their window moves.

use litesmith_ir::compose::{Convolution, Edges};

use super::prelude::*;

/// Applies `transform` with the channels, which are axis 1, moved to the end.
pub fn channels_last<'n, 'a>(
    n: &mut Node<'n, 'a>,
    x: Value,
    transform: impl FnOnce(&mut Node<'n, 'a>, Value) -> Result<Value>,
) -> Result<Value> {
    let moved = to_channels_last(n, x)?;
    let result = transform(n, moved)?;
    to_channels_first(n, result)
}

pub fn to_channels_last(b: &mut Builder, x: Value) -> Result<Value> {
    b.move_axis(x, b.type_of(x).axis(1)?, b.rank(x) - 1)
}

pub fn to_channels_first(b: &mut Builder, x: Value) -> Result<Value> {
    b.move_axis(x, b.rank(x) - 1, 1)
}

/// Each list has an entry for each spatial axis.
pub struct Window {
    pub size: Vec<usize>,
    pub stride: Vec<usize>,
    pub dilation: Vec<usize>,
    /// Before and after, as stated. `auto_pad` overrides them.
    pub pads: Vec<[i64; 2]>,
    pub auto_pad: &'static str,
}

impl Window {
    /// From the node's attributes, for an input of this rank.
    pub fn new(n: &Node, rank: usize, size: &[i64]) -> Result<Self> {
        let axes = size.len();
        ensure!(axes > 0 && rank == axes + 2, "a window of {axes} axes does not suit rank {rank}");
        let listed = |name: &str, len: usize, default: i64| {
            let numbers = n.ints(name).filter(|all| !all.is_empty());
            let numbers = numbers.map_or(vec![default; len], Vec::from);
            ensure!(numbers.len() == len, "`{name}` needs {len} numbers");
            Ok::<_, litesmith_ir::Diagnostic>(numbers)
        };
        let counts = |what: &str, numbers: &[i64]| -> Result<Vec<usize>> {
            numbers.iter().map(|&number| count(what, number)).collect()
        };
        let auto_pad = n.choice("auto_pad", "NOTSET VALID SAME_UPPER SAME_LOWER")?;
        let pads =
            if auto_pad == "NOTSET" { listed("pads", 2 * axes, 0)? } else { vec![0; 2 * axes] };
        ensure!(pads.iter().all(|pad| (0..MOST_COUNT).contains(pad)), "`pads` cannot be {pads:?}");
        Ok(Self {
            size: counts("a window's size", size)?,
            stride: counts("a stride", &listed("strides", axes, 1)?)?,
            dilation: counts("a dilation", &listed("dilations", axes, 1)?)?,
            pads: (0..axes).map(|axis| [pads[axis], pads[axes + axis]]).collect(),
            auto_pad,
        })
    }

    pub fn of_pool(n: &Node, x: Value) -> Result<Self> {
        Self::new(n, n.rank(x), n.ints("kernel_shape").ok_or_else(|| missing("kernel_shape"))?)
    }

    /// The window's axes are the filter's, after two of channels.
    pub fn of_filter(n: &Node, x: Value, filter: Value) -> Result<Self> {
        let sizes = (2..n.rank(filter)).map(|axis| Ok(n.fixed_size(filter, axis)? as i64));
        Self::new(n, n.rank(x), &sizes.collect::<Result<Vec<_>>>()?)
    }

    pub fn axes(&self) -> std::ops::Range<usize> {
        0..self.size.len()
    }

    /// From the first tap to the last, both included.
    pub fn reach(&self, axis: usize) -> i64 {
        ((self.size[axis] - 1) * self.dilation[axis] + 1) as i64
    }

    /// The amounts before and after that make up a total. The odd unit goes where `auto_pad` says.
    pub fn halves(&self, total: i64) -> [i64; 2] {
        let before = if self.auto_pad == "SAME_UPPER" { total / 2 } else { total - total / 2 };
        [before, total - before]
    }

    /// How much padding gives `ceil(side / stride)` results, if that can be told now.
    fn same_total(&self, axis: usize, side: &Dim) -> Option<i64> {
        let stride = self.stride[axis] as i64;
        let last = if stride == 1 { 0 } else { (side.fixed()? - 1).rem_euclid(stride) };
        Some((self.reach(axis) - 1 - last).max(0))
    }

    /// The padding of `x`, which is channels-last.
    pub fn padding(&self, b: &Builder, x: Value) -> Result<Vec<[i64; 2]>> {
        if !self.auto_pad.starts_with("SAME") {
            return Ok(self.pads.clone());
        }
        let amounts = |axis: usize| match self.same_total(axis, &b.shape(x)[axis + 1]) {
            Some(total) => Ok(self.halves(total)),
            None => b.fixed_size(x, axis + 1).map(|_| [0, 0]),
        };
        self.axes().map(amounts).collect()
    }

    /// The form of this padding of `x` that ops do themselves, if there is one.
    pub fn edges(&self, b: &Builder, x: Value, pads: Vec<[i64; 2]>) -> Edges {
        let is_same = |axis: usize| {
            let total = self.same_total(axis, &b.shape(x)[axis + 1]);
            total.is_some_and(|total| pads[axis] == [total / 2, total - total / 2])
        };
        match () {
            () if pads.iter().all(|&pair| pair == [0, 0]) => Edges::Valid,
            () if self.axes().all(is_same) => Edges::Same,
            () => Edges::Explicit(pads),
        }
    }

    pub fn movement(&self, edges: Edges) -> Convolution {
        Convolution { stride: self.stride.clone(), dilation: self.dilation.clone(), edges }
    }

    /// How many places the window has along each axis of an image with these sides.
    pub fn places(&self, sides: &[usize]) -> Result<Vec<usize>> {
        let places = |axis: usize| {
            let room = sides[axis] as i64 + self.pads[axis].iter().sum::<i64>() - self.reach(axis);
            count("the number of places", room.div_euclid(self.stride[axis] as i64) + 1)
        };
        self.axes().map(places).collect()
    }

    /// The `f32` coordinate on one axis that each tap (a row) sees at each place (a column).
    pub fn coordinates(&self, b: &mut Builder, places: &[usize], axis: usize) -> Result<Value> {
        let product = |sizes: &[usize]| sizes.iter().fold(1usize, |all, &n| all.saturating_mul(n));
        let own = |flat: usize, sizes: &[usize]| flat / product(&sizes[axis + 1..]) % sizes[axis];
        b.table([product(&self.size), product(places)], |tap, place| {
            let padded =
                own(tap, &self.size) * self.dilation[axis] + own(place, places) * self.stride[axis];
            padded as f64 - self.pads[axis][0] as f64
        })
    }
}
