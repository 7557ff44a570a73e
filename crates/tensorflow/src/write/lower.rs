//! Each op as TensorFlow's nodes.

use litesmith_ir::ops::*;
use litesmith_ir::{Constant, DType, Diagnostic, Dim, Result, Tensor, Value, error};

use super::attributes::{Code, attributes};
use super::function::Writer;
use super::kinds::{binary_name, direct_name, reduction_name};
use super::nodes::Port;

fn unfitted(op: &Op) -> Diagnostic {
    error!("internal error: TensorFlow has no op for {}", op.name())
}

impl Writer<'_> {
    /// Returns the ports of the `results`, or none if they are made on demand.
    pub fn lower(&mut self, op: &Op, results: &[Value]) -> Result<Vec<Port>> {
        let (graph, result) = (self.graph, results[0]);
        let codes = Vec::from_iter(results.iter().map(|&value| Code::from(graph.dtype(value))));
        let port = match op {
            Op::If(op) => return self.branch(op, results),
            Op::While(op) => return self.repeat(op),
            Op::Quantize(op) => {
                self.quantize(op, result);
                return Ok(Vec::new());
            }
            Op::Dequantize(op) => self.dequantize(op.input),
            Op::Gather(op) => self.look_up(op, result),
            Op::Conv(op) => self.convolve(op, result),
            Op::Depthwise(op) => self.convolve_depthwise(op),
            Op::TransposeConv(op) => self.convolve_transposed(op),
            Op::FullyConnected(op) => self.connect_fully(op, result),
            Op::Pool(op) => self.pool(op),
            Op::Transpose(op) => self.transposed(op.input, &op.order),
            Op::IndexOf(IndexOf { queries, keys }) => {
                let table = self.table(graph.constant(*keys).ok_or_else(|| unfitted(op))?);
                let inputs = [table, self.value(*queries), self.scalar(DType::I64, -1.0)];
                self.typed("LookupTableFindV2", &inputs, Vec::new(), DType::I64)
            }
            Op::TopK(op) => {
                let inputs = [self.value(op.input), self.counts(op.count, &[])];
                return Ok(self.node("TopKV2", &inputs, attributes![sorted = true], &codes));
            }
            Op::Suppress(op) => return Ok(self.suppress(op, &codes)),
            _ if let Some(name) = direct_name(op) => {
                let inputs = Vec::from_iter(op.operands().into_iter().map(|v| self.value(v)));
                return Ok(self.node(name, &inputs, Vec::new(), &codes));
            }
            _ => self.calculate(op).or_else(|| self.rearrange(op)).ok_or_else(|| unfitted(op))?,
        };
        Ok(vec![port])
    }

    fn calculate(&mut self, op: &Op) -> Option<Port> {
        let (graph, first) = (self.graph, *op.operands().first()?);
        let (x, dtype) = (self.value(first), graph.dtype(first));
        Some(match *op {
            Op::Unary(Unary { kind: UnaryKind::ReluN1To1, .. }) => self.clip(x, dtype, [-1.0, 1.0]),
            Op::LeakyRelu(LeakyRelu { alpha, .. }) => {
                self.with("LeakyRelu", &[x], attributes![alpha = alpha.0])
            }
            Op::Binary(ref op) => self.combine(op)?,
            Op::MatMul(MatMul { lhs, rhs, transpose_lhs: left, transpose_rhs: right }) => {
                let (name, attributes) = match [lhs, rhs].map(|side| graph.rank(side)) {
                    [2, 2] => ("MatMul", attributes![transpose_a = left, transpose_b = right]),
                    _ => ("BatchMatMulV2", attributes![adj_x = left, adj_y = right]),
                };
                let inputs = [x, self.value(rhs)];
                self.with(name, &inputs, attributes)
            }
            Op::Rfft2d(_) => {
                let sides = graph.shape(first)[graph.rank(first) - 2..].iter();
                let sides = self.integers(&Vec::from_iter(sides.filter_map(Dim::fixed)));
                self.typed("RFFT2D", &[x, sides], Vec::new(), DType::C64)
            }
            Op::Resize(Resize { kind, size, align_corners, half_pixel, .. }) => {
                let name = match kind {
                    ResizeKind::Bilinear => "ResizeBilinear",
                    ResizeKind::Nearest => "ResizeNearestNeighbor",
                };
                let inputs = [x, self.counts(size, &[2])];
                let how =
                    attributes![align_corners = align_corners, half_pixel_centers = half_pixel];
                self.with(name, &inputs, how)
            }
            Op::Reduce(Reduce { kind, ref axes, keep_dims, .. }) => {
                let inputs = [x, self.sizes(axes)];
                self.with(reduction_name(kind), &inputs, attributes![keep_dims = keep_dims])
            }
            Op::ReduceOver(ReduceOver { axes, reduction, .. }) => {
                let inputs = [x, self.value(axes)];
                self.with(reduction_name(reduction), &inputs, attributes![keep_dims = true])
            }
            Op::ArgReduce(ArgReduce { kind, axis, to, .. }) => {
                let (name, axis) =
                    (if kind == ArgKind::Max { "ArgMax" } else { "ArgMin" }, self.axis(axis));
                // A ReLU or a rounding before it would be dropped, though those make ties.
                let x = self.shield(x, graph.rank(first));
                self.typed(name, &[x, axis], Vec::new(), to)
            }
            Op::Cumsum(Cumsum { axis, exclusive, reverse, .. }) => {
                let inputs = [x, self.axis(axis)];
                self.with("Cumsum", &inputs, attributes![exclusive = exclusive, reverse = reverse])
            }
            Op::Segment(Segment { kind, ids, count, .. }) => {
                let name = match kind {
                    SegmentKind::Sum => "UnsortedSegmentSum",
                    SegmentKind::Product => "UnsortedSegmentProd",
                    SegmentKind::Max => "UnsortedSegmentMax",
                    SegmentKind::Min => "UnsortedSegmentMin",
                };
                // A rising function before it would be moved behind it, onto the empty segments.
                let inputs =
                    [self.shield(x, graph.rank(first)), self.value(ids), self.counts(count, &[])];
                self.plain(name, &inputs)
            }
            Op::Range(Range { limit, step, .. }) => {
                // A limit that lies behind the start is an error to TensorFlow, not an empty range.
                let ends = [x.clone(), self.value(limit)];
                let limit = match graph.splat(step) {
                    Some(step) => self.plain(if step > 0.0 { "Maximum" } else { "Minimum" }, &ends),
                    None => {
                        let signs = [self.value(step), self.scalar(dtype, 0.0)];
                        let rises = self.typed("Greater", &signs, Vec::new(), DType::Bool);
                        let [up, down] = ["Maximum", "Minimum"].map(|name| self.plain(name, &ends));
                        self.typed("SelectV2", &[rises, up, down], Vec::new(), dtype)
                    }
                };
                let inputs = [x, limit, self.value(step)];
                self.plain("Range", &inputs)
            }
            Op::Random(Random { kind, seed, .. }) => {
                let name = match kind {
                    RandomKind::Uniform => "RandomUniform",
                    RandomKind::Normal => "RandomStandardNormal",
                };
                self.typed(name, &[x], attributes![seed = seed[0], seed2 = seed[1]], DType::F32)
            }
            _ => return None,
        })
    }

    fn combine(&mut self, op: &Binary) -> Option<Port> {
        let Binary { kind, lhs, rhs, activation } = *op;
        let (graph, dtype) = (self.graph, self.graph.dtype(lhs));
        let (name, [x, y]) = (binary_name(kind, dtype)?, [lhs, rhs].map(|side| self.value(side)));
        let has_no_zero = |numbers: &Constant| !numbers.to_f32s().contains(&0.0);
        let result = match kind {
            BinaryKind::Div if dtype.is_float() && graph.constant(rhs).is_some_and(has_no_zero) => {
                self.divide_exactly(x, y)
            }
            // With oneDNN, max(x, x * c) would become a leaky ReLU even where c > 1.
            BinaryKind::Maximum if !graph.is_weight(lhs) && !graph.is_weight(rhs) => {
                let inputs = [self.shield(x, graph.rank(lhs)), self.shield(y, graph.rank(rhs))];
                self.plain(name, &inputs)
            }
            // With a square after it, this would become an op that lacks these types.
            BinaryKind::Sub if dtype.is_integer() && !dtype.is_index() => {
                let difference = self.plain(name, &[x, y]);
                self.shield(difference, graph.rank(lhs).max(graph.rank(rhs)))
            }
            _ => self.plain(name, &[x, y]),
        };
        Some(self.activate(result, activation))
    }

    fn suppress(&mut self, op: &Suppress, results: &[Code]) -> Vec<Port> {
        // TensorFlow drops a box only above its threshold, which is therefore the float before ours.
        let shrink = self.scalar(DType::F32, 1f32.next_down().into());
        let factors = [self.value(op.most_overlap), shrink];
        let threshold = self.plain("Mul", &factors);
        let inputs = [
            self.value(op.boxes),
            self.value(op.scores),
            self.counts(op.limit, &[]),
            self.clip(threshold, DType::F32, [0.0, 1.0]),
            self.value(op.least_score),
            self.value(op.softness),
        ];
        let padded = attributes![pad_to_max_output_size = true];
        self.node("NonMaxSuppressionV5", &inputs, padded, results)
    }

    /// Sizes or positions, as `i32` in the shape that a kernel wants. Ours may have any shape.
    pub fn counts(&mut self, value: Value, shape: &[usize]) -> Port {
        self.positions(value, DType::I32, shape)
    }

    pub fn positions(&mut self, value: Value, dtype: DType, shape: &[usize]) -> Port {
        if let Some(numbers) = self.graph.integers(value) {
            return self.constant(&Tensor::from_i64s(dtype, shape, &numbers).into());
        }
        let mut port = self.value(value);
        if self.graph.type_of(value).extents().as_deref() != Some(shape) {
            let inputs = [port, self.sizes(shape)];
            port = self.plain("Reshape", &inputs);
        }
        self.cast(port, dtype)
    }
}
