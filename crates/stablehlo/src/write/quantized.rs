//! Quantized types, the conversions between them, and which products can run on integers.

use litesmith_ir::ops::{Dequantize, MatMul, Op, Weights};
use litesmith_ir::{self as ir, Constant, DType, Dim, Graph, Quantization, Result, Tensor, Value};

use super::emitter::Emitter;
use super::lower::Site;
use crate::mlir::{Element, Id, Type};

pub(super) fn ty(ty: &ir::Type) -> Type {
    Type::ranked(element(ty), ty.shape.iter().cloned())
}

/// Within a function, unsigned grids are shifted into signed ones, as the passes that lower quantized
/// types take all integers for signed.
pub(super) fn element(ty: &ir::Type) -> Element {
    let (low, high) = match &ty.quantization {
        Some(grid) if is_shifted(ty) => grid.stored_range(ty.dtype),
        _ => return edge_element(ty),
    };
    let mut grid = ty.quantization.as_deref().cloned().unwrap_or_default();
    grid.zero_points.iter_mut().for_each(|zero| *zero -= SHIFT as i32);
    Element::quantized(&Element::Plain(DType::I8), grid, Some([low - SHIFT, high - SHIFT]))
}

const SHIFT: i64 = 128;

pub(super) fn is_shifted(ty: &ir::Type) -> bool {
    ty.dtype == DType::U8 && ty.quantization.as_ref().is_some_and(|grid| grid.block.is_none())
}

/// The element of an argument or a result.
pub(super) fn edge_element(ty: &ir::Type) -> Element {
    ty.quantization.as_ref().map_or(Element::Plain(ty.dtype), |grid| on_grid(ty.dtype, grid))
}

/// The first stable version has no types for blocks or for 64 bits, which stay plain integers. Its
/// only narrow integers have four bits.
pub(super) fn on_grid(dtype: DType, grid: &Quantization) -> Element {
    let integers = match grid.bits {
        Some(..=4) => Element::Narrow(dtype, 4),
        _ => Element::Plain(dtype),
    };
    if grid.block.is_some() || dtype == DType::I64 {
        return integers;
    }
    Element::quantized(&integers, grid.clone(), Some(grid.stored_range(dtype).into()))
}

/// The operands of a product that sums in `i32`.
pub(super) struct Integers {
    pub input: Value,
    pub weights: Value,
    pub bias: Option<Constant>,
    /// That of the sums.
    pub grid: Quantization,
}

/// The quantized value that `value` is or was dequantized from, and its grid.
fn integers(graph: &Graph, value: Value) -> Option<(Value, &Quantization)> {
    let value = match graph.producer(value).map(|node| graph.op_of(node)) {
        Some(&Op::Dequantize(Dequantize { input })) => input,
        _ => value,
    };
    Some((value, graph.type_of(value).quantization.as_deref()?))
}

fn is_symmetric(grid: &Quantization) -> bool {
    grid.zero_points.iter().all(|&zero| zero == 0)
}

impl Integers {
    /// `channels` is the axis of the weights that may have a scale for each index.
    fn new(site: &Site, operands: [Value; 2], channels: Option<usize>) -> Option<Self> {
        let [(input, left), (weights, right)] =
            [integers(site.graph, operands[0])?, integers(site.graph, operands[1])?];
        let scales = Vec::from_iter(right.scales.iter().map(|scale| scale * left.scale()));
        let fits = site.graph.dtype(input).width() == 1
            && site.graph.dtype(weights) == DType::I8
            && is_symmetric(right)
            && left.is_per_tensor()
            && (right.is_per_tensor() || channels.is_some() && right.axis == channels)
            && scales.iter().all(|scale| scale.is_normal());
        let (axis, zero_points) =
            (right.axis.map(|_| site.result().rank() - 1), vec![0; scales.len()]);
        let grid = Quantization { scales, zero_points, axis, ..Quantization::default() };
        fits.then_some(Self { input, weights, bias: None, grid })
    }

    pub fn of_product(site: &Site, op: &MatMul) -> Option<Self> {
        Self::new(site, [op.lhs, op.rhs], None)
    }

    pub fn of_layer(site: &Site, weights: Weights) -> Option<Self> {
        /// Files round the product of two scales in different ways.
        const SCALE_TOLERANCE: f32 = 1e-6;
        let graph = site.graph;
        let layer = Self::new(site, [weights.input, weights.filter], Some(weights.output_axis))?;
        let has_kernel =
            !matches!(site.op(), Op::TransposeConv(_)) && graph.constant(layer.weights).is_some();
        let reals = graph.weight(weights.bias).filter(|_| has_kernel)?;
        if reals.splat() == Some(0.0) {
            return Some(layer);
        }
        let (bias, grid) = integers(graph, weights.bias)?;
        let scales = grid.scales.iter().cycle().zip(layer.grid.scales.iter().cycle());
        let is_on_grid =
            scales.take(reals.len()).all(|(a, b)| (a / b - 1.0).abs() < SCALE_TOLERANCE);
        let fits = graph.dtype(bias) == DType::I32 && is_symmetric(grid) && is_on_grid;
        fits.then(|| Self { bias: graph.constant(bias).cloned(), ..layer })
    }
}

impl Emitter<'_> {
    /// Between the unsigned and the signed form of a grid, in either direction.
    pub fn shift(&mut self, x: Id, to: Element) -> Result<Id> {
        let bytes = Element::Plain(DType::U8);
        let x = match self.element(x) {
            own if own == to => return Ok(x),
            Element::Quantized { .. } => self.retype("bitcast_convert", x, bytes),
            _ => x,
        };
        let top_bit = self.filled_like(x, SHIFT as f64)?;
        let flipped = self.map("xor", &[x, top_bit]);
        Ok(self.retype("bitcast_convert", flipped, to))
    }

    /// From floats or a grid to floats or a grid.
    pub fn quantize(&mut self, x: Id, to: Element) -> Id {
        match to {
            _ if self.element(x) == to => x,
            Element::Quantized { .. } => self.retype("uniform_quantize", x, to),
            _ => self.retype("uniform_dequantize", x, to),
        }
    }

    /// A value as floats, if it is quantized.
    pub fn reals(&mut self, site: &Site, value: Value) -> Result<Id> {
        let (id, ty) = (site[value], site.graph.type_of(value));
        let Some(grid) = ty.quantization.as_deref() else { return Ok(id) };
        if matches!(self.element(id), Element::Quantized { .. }) {
            // XLA can only compile the lowered op if the scales run along the last axis.
            let mut order = Vec::from_iter((0..ty.rank()).filter(|&axis| Some(axis) != grid.axis));
            order.extend(grid.axis);
            let turned = self.transpose(id, &order);
            let reals = self.quantize(turned, Element::Plain(DType::F32));
            return Ok(self.transpose(reals, &ir::compose::inverse(&order)));
        }
        // Each row of this view has one scale.
        let shape = ty.extents().ok_or_else(|| ir::error!("{ty} has no quantized type"))?;
        let (run, count) = (grid.run(&shape), grid.scales.len());
        let view = [shape.iter().product::<usize>() / (run * count), count, run].map(Dim::from);
        let reals = self.convert(id, DType::F32);
        let mut reals = self.reshape(reals, &view)?;
        let mut apply = |e: &mut Self, name, numbers: &[f32]| {
            let numbers = e.literal(Tensor::new(&[count], numbers));
            e.broadcast_from(numbers, 1, &view)
                .map(|numbers| reals = e.map(name, &[reals, numbers]))
        };
        if grid.zero_points.iter().any(|&zero| zero != 0) {
            apply(
                self,
                "subtract",
                &Vec::from_iter(grid.zero_points.iter().map(|&zero| zero as f32)),
            )?;
        }
        apply(self, "multiply", &grid.scales)?;
        self.reshape(reals, &ty.shape)
    }

    /// The scalar that is nearest to a real number.
    pub fn number(&mut self, element: Element, number: f64) -> Result<Id> {
        let stored = match &element {
            Element::Quantized { grid, range: [low, high], .. } => {
                ir::ensure!(grid.is_per_tensor(), "an activation has several scales");
                level(grid, number).clamp(*low as f64, *high as f64)
            }
            _ => number,
        };
        Ok(self.constant(Tensor::from_f64s(element.stored()?, &[], &[stored]).into(), element))
    }

    /// False for a bound at or beyond an end of the grid of `x`, where clamping has nothing to do.
    pub fn can_exceed(&self, x: Id, bound: f64) -> bool {
        let Element::Quantized { grid, range: [low, high], .. } = self.element(x) else {
            return true;
        };
        let level = level(&grid, bound);
        if bound > 0.0 { level < high as f64 } else { level > low as f64 }
    }
}

fn level(grid: &Quantization, number: f64) -> f64 {
    (number / f64::from(grid.scale())).round() + f64::from(grid.zero_points[0])
}
