//! Weights in few bits, and values that cross between floats and quantized integers. TensorFlow
//! sees plain integers, with their scales as tensors beside them.

use litesmith_ir::ops::{Gather, Quantize};
use litesmith_ir::{Constant, DType, Dim, Op, Quantization, Type, Value};

use super::function::Writer;
use super::nodes::Port;
use super::resources::Stored;

/// The grid's scales, and its zero points unless all are zero, in a shape that broadcasts against a
/// tensor of this rank. Blocks are an axis of their own there, as in [`in_blocks`].
fn parameters(ty: &Type, grid: &Quantization) -> (Constant, Option<Constant>) {
    let mut shape = vec![1; if grid.is_per_tensor() { 0 } else { ty.rank() }];
    if let Some(axis) = grid.axis {
        shape[axis] = grid.scales.len();
    } else if let Some(block) = grid.block {
        shape = in_blocks(&ty.extents().expect("blocks have fixed sizes"), block);
        shape[ty.rank()] = 1;
    }
    let zeros = grid.zero_points.iter().any(|&zero| zero != 0).then(|| {
        Constant::new(&shape, &Vec::from_iter(grid.zero_points.iter().map(|&zero| zero as f32)))
    });
    (Constant::new(&shape, &grid.scales), zeros)
}

fn in_blocks(shape: &[usize], block: usize) -> Vec<usize> {
    let (row, leading) = shape.split_last().expect("blocks lie along an axis");
    [leading, &[row / block, block]].concat()
}

/// Which part of a quantized tensor is wanted.
#[derive(Clone, Copy)]
enum Part<'a> {
    /// All of it, with its axes in this order.
    Transposed(&'a [usize]),
    /// The rows that these indices pick.
    Rows(Value),
}

impl Writer<'_> {
    /// `value` with its axes in this order. A weight is stored that way.
    pub fn transposed(&mut self, value: Value, order: &[usize]) -> Port {
        if self.graph.is_weight(value) {
            return self.weight(value, order);
        }
        let port = self.value(value);
        self.transpose(port, order)
    }

    fn transpose(&mut self, input: Port, order: &[usize]) -> Port {
        if order.is_sorted() {
            return input;
        }
        let order = self.sizes(order);
        self.plain("Transpose", &[input, order])
    }

    /// A constant, or the floats that one is widened to.
    pub fn weight(&mut self, value: Value, order: &[usize]) -> Port {
        let graph = self.graph;
        match graph.producer(value).map(|node| graph.op_of(node)) {
            Some(Op::Dequantize(op)) => self.reals(op.input, Part::Transposed(order)),
            Some(cast) => {
                let narrow = self.weight(cast.operands()[0], order);
                self.cast(narrow, DType::F32)
            }
            None => {
                let constant = graph.constant(value).expect("other values come before their users");
                self.stored(Stored::transposed(constant, order))
            }
        }
    }

    pub fn dequantize(&mut self, input: Value) -> Port {
        self.reals(input, Part::Transposed(&Vec::from_iter(0..self.graph.rank(input))))
    }

    /// Of a table that is stored in few bits, only what is picked is widened.
    pub fn look_up(&mut self, op: &Gather, result: Value) -> Port {
        let graph = self.graph;
        if graph.dtype(op.input) != graph.dtype(result) {
            return self.reals(op.input, Part::Rows(op.indices));
        }
        let table = match graph.producer(op.input).map(|node| graph.op_of(node)) {
            Some(Op::Cast(cast)) if graph.is_weight(op.input) => cast.input,
            _ => op.input,
        };
        let [table, indices] = [table, op.indices].map(|value| self.value(value));
        let picked = self.gather(table, indices, op.axis, op.batch_axes);
        self.cast(picked, graph.dtype(result))
    }

    /// The result stays in floats until some op needs its integers: most are only dequantized.
    pub fn quantize(&mut self, op: &Quantize, result: Value) {
        let (ty, grid) = (self.graph.type_of(result), &op.to.quantization);
        let reals = match self.graph.type_of(op.input).is_quantized() {
            true => self.dequantize(op.input),
            false => self.value(op.input),
        };
        let (scales, zeros) = parameters(ty, grid);
        let scales = self.constant(&scales);
        let quotient = self.divide_exactly(reals, scales);
        let (steps, (low, high)) = (self.plain("Rint", &[quotient]), grid.stored_range(ty.dtype));
        let steps = match zeros.filter(|_| !grid.is_per_tensor()) {
            None => {
                let zero = i64::from(grid.zero_points[0]);
                self.clip(steps, DType::F32, [low, high].map(|end| (end - zero) as f64))
            }
            Some(zeros) => {
                let zeros = self.constant(&zeros);
                let levels = self.plain("AddV2", &[steps, zeros.clone()]);
                let levels = self.clip(levels, DType::F32, [low as f64, high as f64]);
                self.plain("Sub", &[levels, zeros])
            }
        };
        self.steps.insert(result, steps);
    }

    /// The integers of a quantized `value` that lies `steps` from zero.
    pub fn levels(&mut self, mut steps: Port, value: Value) -> Port {
        let ty = self.graph.type_of(value);
        if let Some(zeros) = ty.quantization.as_ref().and_then(|grid| parameters(ty, grid).1) {
            let zeros = self.constant(&zeros);
            steps = self.plain("AddV2", &[steps, zeros]);
        }
        self.cast(steps, ty.dtype)
    }

    /// The real numbers of a part of a quantized value.
    fn reals(&mut self, value: Value, part: Part) -> Port {
        let (graph, ty) = (self.graph, self.graph.type_of(value));
        let grid = ty.quantization.as_deref().expect("the value is quantized");
        let (scales, zeros) = parameters(ty, grid);
        // Blocks stay along the last axis, and are only transposed as floats.
        let unturned = Vec::from_iter(0..ty.rank() + usize::from(grid.block.is_some()));
        let order = match part {
            Part::Transposed(order) if grid.block.is_none() => order,
            _ => &unturned,
        };
        let parameter = |writer: &mut Self, numbers: &Constant| {
            let port = writer.stored(Stored::transposed(numbers, &order[..numbers.shape().len()]));
            writer.picked(port, part)
        };
        let steps = match self.steps.get(&value).cloned() {
            Some(steps) => self.picked(steps, part),
            None => {
                let levels = self.integers_of(value, grid, order, part);
                let mut steps = self.cast(levels, DType::F32);
                if let Some(zeros) = &zeros {
                    let inputs = [steps, parameter(self, zeros)];
                    steps = self.plain("Sub", &inputs);
                }
                steps
            }
        };
        let inputs = [steps, parameter(self, &scales)];
        let reals = self.plain("Mul", &inputs);
        if grid.block.is_none() {
            return reals;
        }
        let sizes = Vec::from_iter(ty.shape.iter().filter_map(Dim::fixed));
        match part {
            Part::Rows(indices) => {
                self.reshape_after(reals.clone(), (reals, graph.shape(indices)), &sizes[1..])
            }
            Part::Transposed(order) => {
                let whole = self.reshape(reals, &sizes);
                self.transpose(whole, order)
            }
        }
    }

    /// With blocks on an axis of their own. Constants of four bits are stored two to a byte.
    fn integers_of(
        &mut self,
        value: Value,
        grid: &Quantization,
        order: &[usize],
        part: Part,
    ) -> Port {
        let ty = self.graph.type_of(value);
        let blocks = grid.block.zip(ty.extents()).map(|(block, shape)| in_blocks(&shape, block));
        let Some(constant) = self.graph.constant(value) else {
            let mut levels = self.value(value);
            if let Some(shape) = blocks {
                let inputs = [levels, self.sizes(&shape)];
                levels = self.plain("Reshape", &inputs);
            }
            return self.picked(levels, part);
        };
        let constant = blocks.map_or_else(|| constant.clone(), |shape| constant.reshaped(&shape));
        let stored = Stored::transposed(&constant, order);
        let has_halves = stored.shape().last().is_some_and(|&row| row > 0 && row % 2 == 0);
        let packs = has_halves && ty.dtype == DType::I8 && grid.bits.is_some_and(|bits| bits <= 4);
        let whole = self.stored(if packs { stored.packed() } else { stored });
        let bytes = self.picked(whole, part);
        if !packs {
            return bytes;
        }
        // Shifting to the right keeps the sign.
        let four = self.scalar(DType::I8, 4.0);
        let raised = self.plain("LeftShift", &[bytes.clone(), four.clone()]);
        let halves = [raised, bytes].map(|half| self.plain("RightShift", &[half, four.clone()]));
        let rank = match part {
            Part::Rows(indices) => order.len() + self.graph.rank(indices) - 1,
            Part::Transposed(_) => order.len(),
        };
        self.concat(halves.into(), rank - 1)
    }

    fn picked(&mut self, whole: Port, part: Part) -> Port {
        let Part::Rows(indices) = part else { return whole };
        let indices = self.value(indices);
        self.gather(whole, indices, 0, 0)
    }
}
