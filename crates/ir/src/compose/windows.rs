//! Convolutions and pools as frameworks state them, with one to three spatial axes, from the
//! two-dimensional ops that devices run fast. Tensors are channels-last. Filters have their
//! window's axes first, then two axes of channels.

use crate::ops::*;
use crate::{Builder, DType, Result, Value, ensure};

/// What a window does at the edges of its input.
#[derive(Clone, PartialEq)]
pub enum Edges {
    Valid,
    Same,
    /// Before and after each spatial axis.
    Explicit(Vec<[i64; 2]>),
}

/// How a window moves, with one number for each spatial axis.
#[derive(Clone)]
pub struct Convolution {
    pub stride: Vec<usize>,
    pub dilation: Vec<usize>,
    pub edges: Edges,
}

impl Convolution {
    /// Every position, without padding.
    pub fn plain(axes: usize) -> Self {
        Self { stride: vec![1; axes], dilation: vec![1; axes], edges: Edges::Valid }
    }

    fn axes(&self) -> usize {
        self.stride.len()
    }

    /// The same movement along some of the axes; `None` stands for an added axis of size 1.
    fn along(&self, axes: [Option<usize>; 2]) -> Self {
        let pick = |numbers: &[usize]| {
            axes.iter().map(|axis| axis.map_or(1, |axis| numbers[axis])).collect()
        };
        let edges = match &self.edges {
            Edges::Explicit(pairs) => Edges::Explicit(
                axes.iter().map(|axis| axis.map_or([0, 0], |axis| pairs[axis])).collect(),
            ),
            other => other.clone(),
        };
        Self { stride: pick(&self.stride), dilation: pick(&self.dilation), edges }
    }

    fn pairs(&self) -> [[usize; 2]; 2] {
        [&self.stride, &self.dilation].map(|numbers| [numbers[0], numbers[1]])
    }

    fn check(&self, b: &Builder, input: Value, window_axes: usize) -> Result<()> {
        let padded =
            if let Edges::Explicit(pairs) = &self.edges { pairs.len() } else { self.axes() };
        let steps_fit =
            self.stride.iter().chain(&self.dilation).all(|step| (1..1 << 24).contains(step));
        let axes_fit = [self.dilation.len(), padded, window_axes] == [self.axes(); 3]
            && (1..=3).contains(&self.axes());
        ensure!(
            steps_fit && axes_fit && b.rank(input) >= self.axes() + 2,
            "the window does not suit {}",
            b.type_of(input)
        );
        Ok(())
    }
}

/// Of a window that is spelled out, with ops for each tap.
const MOST_TAPS: usize = 1 << 16;

const SEQUENCE: [Option<usize>; 2] = [None, Some(0)];
const PLANES: [Option<usize>; 2] = [Some(1), Some(2)];

impl Builder {
    /// Applies explicit padding, and says what is left for the op to do.
    fn pad_edges(&mut self, input: Value, edges: &Edges, fill: f64) -> Result<(Value, Padding)> {
        Ok(match edges {
            Edges::Valid => (input, Padding::Valid),
            Edges::Same => (input, Padding::Same),
            Edges::Explicit(pairs) => (
                self.pad(input, &[&[[0, 0]], &pairs[..], &[[0, 0]]].concat(), fill)?,
                Padding::Valid,
            ),
        })
    }

    /// The padding of a spatial axis whose size is the `i32` scalar `side`, for `size` taps.
    fn edge_amounts(
        &mut self,
        how: &Convolution,
        axis: usize,
        side: Value,
        size: usize,
    ) -> Result<[Value; 2]> {
        let amounts = match &how.edges {
            Edges::Valid => [0, 0],
            Edges::Explicit(pairs) => pairs[axis],
            Edges::Same => {
                let (stride, reach) =
                    (how.stride[axis] as f64, ((size - 1) * how.dilation[axis]) as f64);
                let total = self.build(
                    ((side - 1.0).floor_div(stride) * stride + (reach + 1.0) - side).at_least(0.0),
                )?;
                let before = self.build(total.floor_div(2.0))?;
                return Ok([before, self.build(total - before)?]);
            }
        };
        Ok(amounts.map(|amount| self.scalar(DType::I32, amount as f64)))
    }

    /// What each tap along one spatial axis sees, at every position of the window.
    fn taps_along(
        &mut self,
        input: Value,
        how: &Convolution,
        axis: usize,
        size: usize,
        fill: f64,
    ) -> Result<Vec<Value>> {
        let side = self.size_of(input, axis + 1)?;
        let amounts = self.edge_amounts(how, axis, side, size)?;
        let padded = self.pad_axis(input, axis + 1, amounts, fill)?;
        self.slide(padded, axis + 1, size, [how.stride[axis], how.dilation[axis]])
    }

    /// What each of `size` taps sees as a window moves along one axis, within its ends.
    pub fn slide(
        &mut self,
        input: Value,
        axis: usize,
        size: usize,
        [stride, dilation]: [usize; 2],
    ) -> Result<Vec<Value>> {
        ensure!((1..=1024).contains(&size), "a window of {size} is out of range");
        let tap = |tap: usize| {
            let [skipped, left] = [tap, size - 1 - tap].map(|taps| (taps * dilation) as i64);
            self.slice_axis(
                input,
                axis,
                [skipped, if left == 0 { i64::MAX } else { -left }, stride as i64],
            )
        };
        (0..size).map(tap).collect()
    }

    /// What each tap of a window sees at every position, with the taps in row-major order.
    pub fn taps(
        &mut self,
        input: Value,
        size: &[usize],
        how: &Convolution,
        fill: f64,
    ) -> Result<Vec<Value>> {
        how.check(self, input, size.len())?;
        let count = size.iter().fold(1usize, |count, &size| count.saturating_mul(size));
        ensure!(count <= MOST_TAPS, "a window of {count} is over the limit of {MOST_TAPS}");
        size.iter().enumerate().try_fold(vec![input], |seen, (axis, &size)| {
            Ok(seen
                .into_iter()
                .map(|x| self.taps_along(x, how, axis, size, fill))
                .collect::<Result<Vec<_>>>()?
                .concat())
        })
    }

    /// Applies `transform` with the first `count` axes merged into one batch.
    fn as_one_batch(
        &mut self,
        input: Value,
        count: usize,
        transform: impl FnOnce(&mut Self, Value) -> Result<Value>,
    ) -> Result<Value> {
        if count == 1 {
            return transform(self, input);
        }
        let merged =
            self.merge_axes(input, &[vec![count], vec![1; self.rank(input) - count]].concat())?;
        let result = transform(self, merged)?;
        let sizes = [&self.sizes_of(input)?[..count], &self.sizes_of(result)?[1..]].concat();
        self.reshape_to(result, &sizes)
    }

    /// Applies `transform` to a sequence as an image of height 1.
    fn as_image(
        &mut self,
        input: Value,
        transform: impl FnOnce(&mut Self, Value) -> Result<Value>,
    ) -> Result<Value> {
        let image = self.expand_dims(input, self.rank(input) - 2)?;
        let result = transform(self, image)?;
        self.squeeze(result, &[self.rank(result) - 3])
    }

    /// `filter` ends in `[inputs per group, outputs]`. `input` may have several batch axes.
    pub fn convolve(&mut self, input: Value, filter: Value, how: &Convolution) -> Result<Value> {
        how.check(self, input, self.rank(filter).saturating_sub(2))?;
        self.as_one_batch(input, self.rank(input) - how.axes() - 1, |b, input| match how.axes() {
            1 => {
                let filter = b.expand_dims(filter, 0)?;
                b.as_image(input, |b, image| b.convolve(image, filter, &how.along(SEQUENCE)))
            }
            2 => {
                let ((input, padding), filter) =
                    (b.pad_edges(input, &how.edges, 0.0)?, b.move_axis(filter, 3, 0)?);
                let ([stride, dilation], bias) = (how.pairs(), b.zero_bias(filter, 0)?);
                b.op(Conv {
                    input,
                    filter,
                    bias,
                    stride,
                    dilation,
                    padding,
                    activation: Activation::None,
                })
            }
            _ => {
                // The planes that each tap in depth sees become further channels of its group.
                let (size, group) = (b.fixed_size(filter, 0)?, b.fixed_size(filter, 3)?);
                let planes = b.taps_along(input, how, 0, size, 0.0)?;
                let stacked = if b.shape(input)[4].is(group as i64) {
                    b.concat(planes, 4)?
                } else {
                    let grouped = planes
                        .into_iter()
                        .map(|plane| b.split_axis(plane, 4, group))
                        .collect::<Result<_>>()?;
                    let joined = b.concat(grouped, 5)?;
                    b.merge_with_next(joined, 4)?
                };
                let filter = b.move_axis(filter, 0, 2)?;
                let filter = b.merge_with_next(filter, 2)?;
                b.convolve(stacked, filter, &how.along(PLANES))
            }
        })
    }

    /// `filter` ends in `[inputs, outputs per input]`.
    pub fn convolve_depthwise(
        &mut self,
        input: Value,
        filter: Value,
        how: &Convolution,
    ) -> Result<Value> {
        how.check(self, input, self.rank(filter).saturating_sub(2))?;
        if how.axes() == 1 {
            let filter = self.expand_dims(filter, 0)?;
            return self.as_image(input, |b, image| {
                b.convolve_depthwise(image, filter, &how.along(SEQUENCE))
            });
        }
        ensure!(how.axes() == 2, "a depthwise window has at most two axes");
        let ((input, padding), filter) =
            (self.pad_edges(input, &how.edges, 0.0)?, self.merge_axes(filter, &[0, 1, 1, 2])?);
        let ([stride, dilation], bias) = (how.pairs(), self.zero_bias(filter, 3)?);
        self.op(Depthwise {
            input,
            filter,
            bias,
            stride,
            dilation,
            padding,
            activation: Activation::None,
        })
    }

    /// The gradient of `convolve` for an input of `shape`: `filter` ends in `[outputs, inputs]`.
    pub fn convolve_transposed(
        &mut self,
        input: Value,
        filter: Value,
        shape: Value,
        how: &Convolution,
    ) -> Result<Value> {
        let axes = how.axes();
        how.check(self, input, self.rank(filter).saturating_sub(2))?;
        let padding = match how.edges {
            Edges::Valid => Some(Padding::Valid),
            Edges::Same => Some(Padding::Same),
            Edges::Explicit(_) => None,
        };
        match (axes, padding.filter(|_| how.dilation.iter().all(|&step| step == 1))) {
            (1, Some(_)) => {
                let sizes = [
                    self.slice_axis(shape, 0, [0, 1, 1])?,
                    self.vector(&[1]),
                    self.slice_axis(shape, 0, [1, 3, 1])?,
                ];
                let (filter, shape) = (self.expand_dims(filter, 0)?, self.join_sizes(&sizes)?);
                self.as_image(input, |b, image| {
                    b.convolve_transposed(image, filter, shape, &how.along(SEQUENCE))
                })
            }
            (2, Some(padding)) => {
                let filter = self.move_axis(filter, 2, 0)?;
                let ([stride, _], bias) = (how.pairs(), self.zero_bias(filter, 0)?);
                self.op(TransposeConv {
                    input,
                    filter,
                    bias,
                    shape,
                    stride,
                    padding,
                    activation: Activation::None,
                })
            }
            _ => {
                let filter = self.swap_last_axes(filter)?;
                self.convolve_spread(input, filter, shape, how)
            }
        }
    }

    /// The gradient of a convolution in groups for an input of `shape`: `filter` ends in
    /// `[outputs, inputs per group]`, as that of `convolve_depthwise` does.
    pub fn convolve_grouped_transposed(
        &mut self,
        input: Value,
        filter: Value,
        shape: Value,
        how: &Convolution,
    ) -> Result<Value> {
        how.check(self, input, self.rank(filter).saturating_sub(2))?;
        let grouped = self.swap_last_axes(filter)?;
        self.convolve_spread(input, grouped, shape, how)
    }

    /// Any transposed convolution is a plain one with a mirrored filter, on its input spread out
    /// with zeros.
    fn convolve_spread(
        &mut self,
        mut x: Value,
        filter: Value,
        shape: Value,
        how: &Convolution,
    ) -> Result<Value> {
        for axis in 0..how.axes() {
            let (size, side) =
                (self.fixed_size(filter, axis)?, self.index_axis(shape, 0, axis as i64 + 1)?);
            ensure!(size > 0, "the filter is empty");
            let ([cropped, _], reach) = (
                self.edge_amounts(how, axis, side, size)?,
                ((size - 1) * how.dilation[axis]) as f64,
            );
            x = self.along_axis(x, axis + 1, |b, x| {
                let apart = b.expand_dims(x, 2)?;
                let apart =
                    b.pad(apart, &[[0, 0], [0, 0], [0, how.stride[axis] as i64 - 1], [0, 0]], 0.0)?;
                let apart = b.merge_with_next(apart, 1)?;
                let (wanted, length) = (b.build(side + reach)?, b.size_of(apart, 1)?);
                let amounts = [
                    b.scalar(DType::I32, reach),
                    b.build((side + cropped - length).at_least(0.0))?,
                ];
                let padded = b.pad_axis(apart, 1, amounts, 0.0)?;
                b.extract_axis(padded, 1, cropped, wanted)
            })?;
        }
        let mirrored = self.reverse(filter, &Vec::from_iter(0..how.axes()))?;
        self.convolve(
            x,
            mirrored,
            &Convolution { dilation: how.dilation.clone(), ..Convolution::plain(how.axes()) },
        )
    }

    pub fn pool(
        &mut self,
        kind: PoolKind,
        input: Value,
        size: &[usize],
        how: &Convolution,
    ) -> Result<Value> {
        how.check(self, input, size.len())?;
        match *size {
            [length] => self.as_image(input, |b, image| {
                b.pool(kind, image, &[1, length], &how.along(SEQUENCE))
            }),
            [height, width] => {
                let fill = if kind == PoolKind::Max { f32::MIN.into() } else { 0.0 };
                let ((input, padding), [stride, _]) =
                    (self.pad_edges(input, &how.edges, fill)?, how.pairs());
                self.op(Pool {
                    kind,
                    input,
                    size: [height, width],
                    stride,
                    padding,
                    activation: Activation::None,
                })
            }
            // A box's maximum or mean is that of its planes' maxima or means.
            _ => {
                let planes = self.as_one_batch(input, 2, |b, images| {
                    b.pool(kind, images, &size[1..], &how.along(PLANES))
                })?;
                self.along_axis(planes, 1, |b, rows| {
                    b.as_image(rows, |b, image| {
                        b.pool(kind, image, &[1, size[0]], &how.along(SEQUENCE))
                    })
                })
            }
        }
    }
}
