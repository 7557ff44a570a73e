//! Quantized models, as float ops between `Dequantize` and `Quantize` with the model's own grids.
//!
//! LiteRT's fast kernels are int8, so an unsigned grid becomes the signed one with the same real
//! values. Integers that are used as such, or that no grid describes, are computed by arithmetic.

use std::rc::Rc;
use std::sync::Arc;

use litesmith_ir::Quantization;

use super::Translation;
use super::convolution::convolve;
use super::matrices::product;
use super::prelude::*;

pub const OPS: Table = &[
    ("QuantizeLinear", quantize_linear),
    ("DequantizeLinear", dequantize_linear),
    ("DynamicQuantizeLinear", quantize_dynamically),
    ("QLinearConv", |n| {
        let (x, filter) = (real_input(n, 0, 1)?, real_input(n, 3, 0)?);
        let bias = real_bias(n, 8, [1, 4])?;
        let result = convolve(n, x, filter, bias)?;
        quantized_output(n, result, 6)
    }),
    ("QLinearMatMul", |n| {
        let (lhs, rhs) = (real_input(n, 0, -2)?, real_input(n, 3, -1)?);
        let result = product(n, lhs, rhs)?;
        quantized_output(n, result, 6)
    }),
    ("ConvInteger", |n| {
        let (x, filter) = (centred(n, 0, 1)?, centred(n, 1, 0)?);
        let depth = Dim::product(n.shape(filter).iter().skip(1));
        exact_sums(n, x, &depth, |n, x| convolve(n, x, filter, None))
    }),
    ("MatMulInteger", |n| {
        let (lhs, rhs) = (centred(n, 0, -2)?, centred(n, 1, -1)?);
        let depth = n.type_of(lhs).channels();
        exact_sums(n, lhs, &depth, |n, lhs| product(n, lhs, rhs))
    }),
];

/// How a tensor's integers stand for real numbers: `scale * (integer - zero)`.
#[derive(Clone, Copy)]
pub struct Levels {
    pub scale: Value,
    pub zero: Value,
    pub element: Element,
    /// What several scales run along. It may count from the end.
    pub axis: i64,
    /// How many neighbours along the axis share a scale, where the other axes have their own.
    pub block: Option<usize>,
}

impl Levels {
    /// With the scale at an input of the node, and the zero point at the next.
    fn at(n: &mut Node, index: usize, axis: i64, element: Element) -> Result<Self> {
        let (scale, zero) = (n.input(index)?, n.optional(index + 1)?);
        let zero = zero.map_or_else(|| element.stored().map(|dtype| n.scalar(dtype, 0.0)), Ok)?;
        let block = n.flag("block_size").then(|| n.count("block_size", None)).transpose()?;
        element.range()?;
        Ok(Self { scale: n.build(scale.cast(DType::F32))?, zero, element, axis, block })
    }

    fn is_per_tensor(&self, b: &Builder) -> bool {
        [self.scale, self.zero].iter().all(|&each| b.type_of(each).element_count().is(1))
    }

    /// The scale and the zero point as floats that broadcast against `x`.
    fn spread(&self, b: &mut Builder, x: Value) -> Result<[Value; 2]> {
        let [scale, zero] = [self.scale, self.zero].map(|each| {
            let each = b.build(each.cast(DType::F32))?;
            if b.type_of(each).element_count().is(1) {
                return b.reshape(each, &[]);
            }
            let axis = b.type_of(x).axis(self.axis)?;
            match self.block {
                Some(block) => {
                    let size = b.size_of(x, axis)?;
                    let places = b.count_up_to(size)?;
                    let blocks = b.build(places.floor_div(block as f64))?;
                    b.gather(each, blocks, axis)
                }
                None if b.rank(each) == 1 => b.append_axes(each, b.rank(x) - axis - 1),
                None => Ok(each),
            }
        });
        Ok([scale?, zero?])
    }

    pub fn integers(&self, b: &mut Builder, reals: Value) -> Result<Value> {
        let rounded = self.rounded(b, reals)?;
        b.build(rounded.cast(self.element.stored()?))
    }

    /// The integers as floats. Ties go to the even neighbour.
    fn rounded(&self, b: &mut Builder, reals: Value) -> Result<Value> {
        let ([scale, zero], (low, high)) = (self.spread(b, reals)?, self.element.range()?);
        let steps = (reals / scale).round() + zero;
        b.build(steps.at_least(low as f64).at_most(high as f64))
    }

    /// What to subtract from the integers to make them signed.
    fn offset(&self) -> i64 {
        self.element.range().map_or(0, |(low, high)| (low + high + 1) / 2)
    }

    /// The same levels as an int8 grid for `x`. If it has blocks, their axis has moved to the end.
    fn grid(&self, b: &Builder, x: Value) -> Option<Quantization> {
        let (scales, zeros) = (b.constant(self.scale)?, b.constant(self.zero)?);
        let mut grid = Quantization::default();
        let mut order = Vec::from_iter(0..scales.shape().len());
        if scales.len() != 1 {
            let axis = b.type_of(x).axis(self.axis).ok()?;
            let mut blocks = b.type_of(x).extents()?;
            match self.block {
                Some(block) => {
                    blocks[axis] =
                        Some(blocks[axis] / block).filter(|n| n * block == blocks[axis])?;
                    (scales.shape() == &blocks[..]).then(|| order[axis..].rotate_left(1))?;
                    grid.block = Some(block);
                }
                None => grid.axis = Some(axis).filter(|_| scales.shape() == [blocks[axis]]),
            }
            grid.axis.or(grid.block)?;
        }
        let zeros = match zeros.len() {
            1 => vec![zeros.to_f32s()[0]; scales.len()],
            _ => (zeros.shape() == scales.shape()).then(|| zeros.transposed(&order).to_f32s())?,
        };
        grid.zero_points =
            zeros.into_iter().map(|zero| (zero as i64 - self.offset()) as i32).collect();
        grid.scales = scales.transposed(&order).to_f32s();
        grid.bits = Some(self.element.bits() as u8).filter(|&bits| bits < 8);
        let fits = self.element.bits() <= 8
            && grid.zero_points.iter().all(|&zero| i8::try_from(zero).is_ok());
        (fits && grid.scales.iter().all(|scale| scale.is_normal() && *scale > 0.0)).then_some(grid)
    }

    /// The real numbers that an item's integers stand for.
    pub fn reals(&self, b: &mut Builder, item: &Item) -> Result<Value> {
        if let Item::Quantized(input, own) = item
            && b.constant(*input).is_none()
            && let Some(grid) =
                self.grid(b, *input).filter(|grid| grid.is_per_tensor() && grid.bits.is_none())
            && own.grid(b, *input).as_ref() == Some(&grid)
        {
            let to = Grid { dtype: DType::I8, quantization: Arc::new(grid) };
            let input = b.op(Quantize { input: *input, to })?;
            return b.op(Dequantize { input });
        }
        let integers = match item {
            Item::Quantized(input, own) if b.constant(*input).is_none() => {
                own.rounded(b, *input)?
            }
            _ => item.tensor(b)?,
        };
        let is_weight = b.constant(integers).is_some_and(|weights| !weights.is_empty());
        let Some(grid) = is_weight.then(|| self.grid(b, integers)).flatten() else {
            let [scale, zero] = self.spread(b, integers)?;
            return b.build((integers.cast(DType::F32) - zero) * scale);
        };
        let last = b.rank(integers).saturating_sub(1);
        let axis = if grid.block.is_some() { b.type_of(integers).axis(self.axis)? } else { last };
        let moved = if axis == last { integers } else { b.move_axis(integers, axis, last)? };
        let signed = self.signed(b.constant(moved).expect("moving a constant gives one"));
        let input = b.quantized_literal(signed, Some(Arc::new(grid)));
        let reals = b.op(Dequantize { input })?;
        if axis == last { Ok(reals) } else { b.move_axis(reals, last, axis) }
    }

    fn signed(&self, integers: &Constant) -> Constant {
        if integers.dtype() == DType::I8 {
            return integers.clone();
        }
        let (mut tensor, offset) = (integers.to_tensor(), self.offset() as u8);
        tensor.bytes_mut().iter_mut().for_each(|byte| *byte = byte.wrapping_sub(offset));
        tensor.reinterpreted(DType::I8, integers.shape()).into()
    }
}

/// Ops that only pick among their first input's elements work on its real numbers, so that the
/// result is still known to lie on the grid.
pub fn keeping_levels(n: &mut Node, translation: Translation) -> Result<Items> {
    let Some(Item::Quantized(_, levels)) = n.inputs.first().cloned() else { return translation(n) };
    const PICKING: &str = "Reshape Flatten Squeeze Unsqueeze Transpose Slice Split Gather Expand Tile MaxPool GlobalMaxPool DepthToSpace SpaceToDepth";
    let picks = PICKING.split(' ').any(|name| name == n.op_name());
    if !(picks || n.op_name() == "Shape") || !levels.is_per_tensor(n) {
        return translation(n);
    }
    let item = n.item(0);
    n.inputs[0] = Item::Tensor(levels.reals(n, &item)?);
    let results = translation(n)?;
    let on_levels = |item: Item| match item {
        Item::Tensor(reals) if n.dtype(reals) == DType::F32 => {
            Item::Quantized(reals, levels.clone())
        }
        other => other,
    };
    Ok(results.into_iter().map(on_levels).collect())
}

/// The input at `index`, whose scale and zero point follow it.
pub fn real_input(n: &mut Node, index: usize, axis: i64) -> Result<Value> {
    let item = n.item(index);
    let element = item.element(n)?;
    Levels::at(n, index + 1, axis, element)?.reals(n, &item)
}

/// An integer bias, whose scale is the product of those at two other inputs.
pub fn real_bias(n: &mut Node, index: usize, scales: [usize; 2]) -> Result<Option<Value>> {
    let Some(bias) = n.optional(index)? else { return Ok(None) };
    let scale = n.input(scales[0])? * n.input(scales[1])?;
    n.build(bias.cast(DType::F32) * scale).map(Some)
}

fn quantized(
    n: &mut Node,
    reals: Value,
    index: usize,
    axis: i64,
    default: Element,
) -> Result<Items> {
    let element = if n.has(index + 1) { n.item(index + 1).element(n)? } else { default };
    let levels = Levels::at(n, index, axis, element)?;
    Ok([Item::Quantized(reals, Rc::new(levels))].into_iter().collect())
}

/// The result, with the scale at input `index`. Without a zero point, it has the first input's type.
pub fn quantized_output(n: &mut Node, reals: Value, index: usize) -> Result<Items> {
    let default = n.item(0).element(n)?;
    quantized(n, reals, index, -2, default)
}

pub fn quantize_linear(n: &mut Node) -> Result<Items> {
    let (x, element) = (n.input(0)?, n.element("output_dtype").unwrap_or(Element::UINT8));
    let (reals, axis) = (n.build(x.cast(DType::F32))?, n.int("axis").unwrap_or(1));
    quantized(n, reals, 1, axis, element)
}

pub fn dequantize_linear(n: &mut Node) -> Result<Items> {
    one(real_input(n, 0, n.int("axis").unwrap_or(1))?)
}

/// The unsigned levels that just cover `x` and zero.
pub fn covering(b: &mut Builder, x: Value) -> Result<Levels> {
    let axes = Vec::from_iter(0..b.rank(x));
    let low = b.reduce(ReduceKind::Min, x, &axes, false)?.at_most(0.0);
    let span = b.reduce(ReduceKind::Max, x, &axes, false)?.at_least(0.0) - low.clone();
    let scale = b.build(span.clone().equals(0.0).select(1.0, span / 255.0))?;
    let zero = b.build((-low / scale).at_most(255.0).round().cast(DType::U8))?;
    Ok(Levels { scale, zero, element: Element::UINT8, axis: 0, block: None })
}

fn quantize_dynamically(n: &mut Node) -> Result<Items> {
    let x = n.input(0)?;
    let levels = covering(n, x)?;
    let parameters = [levels.scale, levels.zero].map(Item::Tensor);
    Ok([Item::Quantized(x, Rc::new(levels))].into_iter().chain(parameters).collect())
}

/// The input at `index` less its zero point, which is two inputs on, as floats.
fn centred(n: &mut Node, index: usize, axis: i64) -> Result<Value> {
    let item = n.item(index);
    let element = item.element(n)?;
    let zero = n.optional(index + 2)?.unwrap_or_else(|| n.index(0));
    let unit = n.scalar(DType::F32, 1.0);
    let scale = n.broadcast_like(unit, zero)?;
    Levels { scale, zero, element, axis, block: None }.reals(n, &item)
}

/// Applies `linear`, which sums `depth` products of bytes, and gives `i32`. Floats hold sums exactly
/// up to 2^24, so for longer ones `x` is taken a few bits at a time.
fn exact_sums<'n, 'a>(
    n: &mut Node<'n, 'a>,
    mut x: Value,
    depth: &Dim,
    linear: impl Fn(&mut Node<'n, 'a>, Value) -> Result<Value>,
) -> Result<Items> {
    let depth = depth.bound().ok_or_else(|| not_constant("the length of its sums"))?;
    let room = (1 << 24) / 255 / depth.max(1);
    let bits = if only_becomes_float(n) { 8 } else { room.checked_ilog2().unwrap_or(0).min(8) };
    ensure!(bits > 0, "sums of {depth} products are too long to be exact");
    let (base, mut terms) = (f64::from(1 << bits), Vec::new());
    for place in (0..8).step_by(bits as usize) {
        let digit = if place + bits < 8 { n.build(x.floor_mod(base))? } else { x };
        let sums = linear(n, digit)?.cast(DType::I32);
        terms.push(n.build(if place == 0 { sums } else { sums * f64::from(1 << place) })?);
        x = n.build((x - digit) / base)?;
    }
    one(n.combine_all(BinaryKind::Add, &terms)?)
}

/// Whether the node's result is rounded to a float at once, as in dynamically quantized models.
fn only_becomes_float(n: &Node) -> bool {
    let to_float = |user: &crate::proto::NodeDef| {
        user.op == "Cast"
            && user.attributes.iter().any(|a| a.name == "to" && a.int == Element::FLOAT.0.into())
    };
    let mut users =
        n.body.nodes.iter().filter(|user| user.inputs.contains(&n.def.outputs[0])).peekable();
    users.peek().is_some() && users.all(to_float)
}
