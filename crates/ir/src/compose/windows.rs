//! Convolutions and pools as frameworks state them, on channels-last tensors. Filters have their
//! window's axes first, then two axes of channels.

use crate::ops::*;
use crate::{Builder, Result, Value, bail, error};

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

fn pair(numbers: &[usize]) -> Result<[usize; 2]> {
    numbers.try_into().map_err(|_| error!("a window with {} axes is not supported", numbers.len()))
}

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

    /// `filter` ends in `[inputs per group, outputs]`.
    pub fn convolve(&mut self, input: Value, filter: Value, how: &Convolution) -> Result<Value> {
        let (stride, dilation) = (pair(&how.stride)?, pair(&how.dilation)?);
        let ((input, padding), filter) =
            (self.pad_edges(input, &how.edges, 0.0)?, self.move_axis(filter, 3, 0)?);
        let bias = self.zero_bias(filter, 0)?;
        self.op(Conv {
            input,
            filter,
            bias,
            stride,
            dilation,
            padding,
            activation: Activation::None,
        })
    }

    /// `filter` ends in `[inputs, outputs per input]`.
    pub fn convolve_depthwise(
        &mut self,
        input: Value,
        filter: Value,
        how: &Convolution,
    ) -> Result<Value> {
        let (stride, dilation) = (pair(&how.stride)?, pair(&how.dilation)?);
        let ((input, padding), filter) =
            (self.pad_edges(input, &how.edges, 0.0)?, self.merge_axes(filter, &[0, 1, 1, 2])?);
        let bias = self.zero_bias(filter, 3)?;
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
        let padding = match (&how.edges, pair(&how.dilation)?) {
            (Edges::Valid, [1, 1]) => Padding::Valid,
            (Edges::Same, [1, 1]) => Padding::Same,
            _ => bail!("dilation and explicit padding are not supported"),
        };
        let filter = self.move_axis(filter, 2, 0)?;
        let (bias, stride) = (self.zero_bias(filter, 0)?, pair(&how.stride)?);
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

    pub fn pool(
        &mut self,
        kind: PoolKind,
        input: Value,
        size: &[usize],
        how: &Convolution,
    ) -> Result<Value> {
        let fill = if kind == PoolKind::Max { f32::MIN.into() } else { 0.0 };
        let (input, padding) = self.pad_edges(input, &how.edges, fill)?;
        self.op(Pool {
            kind,
            input,
            size: pair(size)?,
            stride: pair(&how.stride)?,
            padding,
            activation: Activation::None,
        })
    }
}
