//! Convolutions and matrix products.

use litesmith_ir::ops::*;
use litesmith_ir::{Constant, DType, Dim, Dims, Quantization, Result, Value, error};

use super::emitter::{Emitter, attributes};
use super::lower::Site;
use super::quantized::{Integers, element, on_grid};
use crate::mlir::text::CONVOLUTION_AXES;
use crate::mlir::{Attribute, Dense, Element, Id, Type};

/// The rows have one length.
pub(super) fn matrix(rows: &[impl AsRef<[i64]>]) -> Attribute {
    let all = Vec::from_iter(rows.iter().flat_map(|row| row.as_ref()).copied());
    let values = Constant::new(&[rows.len(), all.len() / rows.len()], &all);
    Attribute::Dense(Dense::of(Element::Plain(DType::I64), values).into())
}

/// What a window finds around and between the pixels of an image.
#[derive(Clone)]
pub(super) struct Window {
    /// Before and after each side.
    borders: [[Dim; 2]; 2],
    /// How far apart the pixels are put.
    spread: [usize; 2],
}

impl Window {
    pub fn sliding(sliding: &Sliding, input: &[Dim], output: &[Dim]) -> Self {
        let border = |axis: usize| {
            let last = (output[axis + 1].clone() - 1) * sliding.stride[axis];
            let total = match sliding.padding {
                Padding::Valid => Dim::Fixed(0),
                Padding::Same => (last + sliding.reach(axis) - input[axis + 1].clone()).greatest(0),
            };
            [total.div_floor(2), total.clone() - total.div_floor(2)]
        };
        Self { borders: [0, 1].map(border), spread: [1, 1] }
    }

    /// For the gradient of `forward`, which is a convolution of the spread `input`.
    fn transposed(forward: &Sliding, input: &[Dim], output: &[Dim]) -> Self {
        let cropped = Self::sliding(forward, output, input).borders;
        let border = |axis: usize| {
            let [before, _] = cropped[axis].clone();
            let spread = (input[axis + 1].clone() - 1) * forward.stride[axis] + 1;
            [-before.clone() + (forward.size[axis] - 1), output[axis + 1].clone() + before - spread]
        };
        Self { borders: [0, 1].map(border), spread: forward.stride }
    }

    pub fn has_border(&self) -> bool {
        !self.borders.as_flattened().iter().all(|amount| amount.is(0))
    }
}

/// The part of a [`Window`] that fits into attributes.
pub(super) struct FixedWindow {
    pub borders: [[i64; 2]; 2],
    spread: [usize; 2],
}

impl Emitter<'_> {
    /// Borders that depend on open sizes take an op of their own.
    pub fn pad_if_open(
        &mut self,
        images: Id,
        fill: Id,
        window: &Window,
    ) -> Result<(Id, FixedWindow)> {
        let Window { borders, spread } = window.clone();
        if let Some(&[top, bottom, left, right]) =
            super::sizes::fixed(borders.as_flattened()).as_deref()
        {
            return Ok((images, FixedWindow { borders: [[top, bottom], [left, right]], spread }));
        }
        let mut amounts = vec![[0, 0, 0].map(Dim::Fixed); 4];
        for (axis, [before, after]) in borders.into_iter().enumerate() {
            amounts[axis + 1] = [before, after, (spread[axis] - 1).into()];
        }
        Ok((
            self.pad(images, fill, &amounts)?,
            FixedWindow { borders: [[0; 2]; 2], spread: [1; 2] },
        ))
    }

    pub fn layer(&mut self, site: &Site) -> Result<Id> {
        let (op, graph, shape) = (site.op(), site.graph, &site.result().shape);
        let weights = op.weights().expect("a layer has weights");
        let integers = Integers::of_layer(site, weights);
        // XLA's kernels want the outputs last, and the passes that lower quantized types insist.
        let order: &[usize] = match op {
            Op::FullyConnected(_) => &[1, 0],
            Op::Depthwise(_) => &[1, 2, 0, 3],
            _ => &[1, 2, 3, 0],
        };
        let (input, filter, bias, sums) = match integers {
            Some(Integers { input, weights, bias, grid }) => {
                let channels = Quantization { axis: grid.axis.map(|_| 0), ..grid.clone() };
                let bias = bias.map(|bias| self.constant(bias, on_grid(DType::I32, &channels)));
                (site[input], self.filter(site, weights, order), bias, on_grid(DType::I32, &grid))
            }
            None => {
                let filter = match graph.type_of(weights.filter).is_quantized() {
                    true => self
                        .reals(site, weights.filter)
                        .map(|reals| self.transpose(reals, order))?,
                    false => self.filter(site, weights.filter, order),
                };
                let bias = Some(weights.bias).filter(|&bias| graph.splat(bias) != Some(0.0));
                let bias = bias.map(|bias| self.reals(site, bias)).transpose()?;
                (self.reals(site, weights.input)?, filter, bias, Element::Plain(DType::F32))
            }
        };
        let ty = Type::ranked(sums, shape.clone());
        let mut sums = match op {
            Op::FullyConnected(_) => self.dot([input, filter], 0, [shape.len() - 1, 0], ty),
            _ => self.convolution(site, input, filter, ty)?,
        };
        if let Some(bias) = bias {
            let bias = self.broadcast(bias, shape)?;
            sums = self.map("add", &[bias, sums]);
        }
        Ok(self.quantize(sums, element(site.result())))
    }

    /// The weights with their axes in another order. A constant is stored that way, unless an op
    /// other than a layer needs it as it is.
    fn filter(&mut self, site: &Site, filter: Value, order: &[usize]) -> Id {
        let (graph, ty) = (site.graph, site.graph.type_of(filter));
        let is_shared = !ty.is_quantized()
            && graph.users(filter).any(|user| graph.op_of(user).weights().is_none());
        let Some(constant) = graph.constant(filter).filter(|_| !is_shared) else {
            return self.transpose(site[filter], order);
        };

        let key = (constant.clone(), order.to_vec());
        let turned = self.turned.entry(key).or_insert_with(|| constant.transposed(order)).clone();
        self.constant(turned, super::layout::reordered(element(ty), order))
    }

    fn convolution(&mut self, site: &Site, input: Id, mut filter: Id, ty: Type) -> Result<Id> {
        let (from, to, taps) = (self.shape(input), &site.result().shape, self.shape(filter));
        let [height, width, depth] =
            [0, 1, 2].map(|axis| taps[axis].size().expect("a filter is fixed"));
        let channels = from[3].size().ok_or_else(|| {
            error!("a convolution needs a fixed number of channels")
                .help("set it with `--input-shape`")
        })?;
        let (window, stride, dilation) = match *site.op() {
            Op::TransposeConv(TransposeConv { stride, padding, .. }) => {
                filter = self.reverse(filter, vec![0, 1]);
                let forward = Sliding { size: [height, width], stride, dilation: [1, 1], padding };
                (Window::transposed(&forward, &from, to), [1, 1], [1, 1])
            }
            ref op => {
                let sliding = op.sliding(site.graph).expect("a convolution has a window");
                (Window::sliding(&sliding, &from, to), sliding.stride, sliding.dilation)
            }
        };
        let zero = self.number(self.element(input), 0.0)?;
        let (input, FixedWindow { borders, spread }) = self.pad_if_open(input, zero, &window)?;
        let mut attributes = attributes![
            window_strides: stride.to_vec(),
            padding: matrix(&borders),
            lhs_dilation: spread.to_vec(),
            rhs_dilation: dilation.to_vec(),
            window_reversal: Attribute::List(vec![false.into(); 2]),
            feature_group_count: channels / depth,
            batch_group_count: 1usize,
        ];
        const IMAGES: [usize; 4] = [0, 3, 1, 2];
        for (names, axes) in CONVOLUTION_AXES.into_iter().zip([IMAGES, [2, 3, 0, 1], IMAGES]) {
            attributes.set(names[0], axes[0]);
            attributes.set(names[1], axes[1]);
            attributes.set(names[2], axes[2..].to_vec());
        }
        Ok(self.op("convolution", &[input, filter], ty, attributes))
    }

    pub fn matmul(&mut self, site: &Site, op: &MatMul) -> Result<Id> {
        let (mut operands, sums) = match Integers::of_product(site, op) {
            Some(Integers { input, weights, grid, .. }) => {
                ([site[input], site[weights]], on_grid(DType::I32, &grid))
            }
            None => {
                ([self.reals(site, op.lhs)?, self.reals(site, op.rhs)?], Element::Plain(DType::F32))
            }
        };
        // One matrix on the right serves all rows on the left as it is.
        let (shape, mut batch) = (&site.result().shape, 0);
        if site.graph.rank(op.rhs) > 2 {
            batch = shape.len() - 2;
            for operand in &mut operands {
                let own = self.shape(*operand);
                let whole =
                    Dims::from_iter(shape[..batch].iter().chain(&own[own.len() - 2..]).cloned());
                *operand = self.broadcast(*operand, &whole)?;
            }
        }
        let summed = [
            shape.len() - 1 - usize::from(op.transpose_lhs),
            batch + usize::from(op.transpose_rhs),
        ];
        let sums = self.dot(operands, batch, summed, Type::ranked(sums, shape.clone()));
        Ok(self.quantize(sums, element(site.result())))
    }

    fn dot(&mut self, operands: [Id; 2], batch: usize, summed: [usize; 2], ty: Type) -> Id {
        let attributes = attributes![
            lhs_batching_dimensions: Vec::from_iter(0..batch),
            rhs_batching_dimensions: Vec::from_iter(0..batch),
            lhs_contracting_dimensions: vec![summed[0]],
            rhs_contracting_dimensions: vec![summed[1]],
        ];
        self.op("dot_general", &operands, ty, attributes)
    }
}
