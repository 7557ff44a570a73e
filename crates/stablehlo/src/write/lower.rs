//! Goes through a graph, and hands each op to its family.

use std::ops::Index;
use std::sync::Arc;

use litesmith_ir::ops::*;
use litesmith_ir::{DType, Dims, Graph, Node, Result, Value, bail};

use super::emitter::{Emitter, attributes};
use super::quantized::{element, is_shifted, ty};
use super::sizes::fixed;
use crate::mlir::{Element, Id, Ids, Type};

/// A node, and what has become of the values before it.
pub(super) struct Site<'a> {
    pub graph: &'a Graph,
    pub node: Node,
    ids: &'a [Option<Id>],
}

impl Index<Value> for Site<'_> {
    type Output = Id;

    fn index(&self, value: Value) -> &Id {
        self.ids[value.index()].as_ref().expect("operands come first")
    }
}

impl Site<'_> {
    pub fn op(&self) -> &Op {
        self.graph.op_of(self.node)
    }

    pub fn ids(&self, values: &[Value]) -> Ids {
        values.iter().map(|&value| self[value]).collect()
    }

    /// Of the first result.
    pub fn result(&self) -> &litesmith_ir::Type {
        self.graph.type_of(self.graph.results(self.node)[0])
    }

    pub fn result_types(&self) -> Vec<Type> {
        self.graph.results(self.node).iter().map(|&value| ty(self.graph.type_of(value))).collect()
    }

    pub fn sizes(&self, value: Value) -> Result<Dims> {
        Known::sizes(self.graph, value)
    }
}

impl Emitter<'_> {
    /// Emits `graph` into the current block, and returns its outputs.
    pub fn graph(&mut self, graph: &Graph, arguments: &[Id]) -> Result<Ids> {
        let mut ids = vec![None; graph.value_count()];
        graph.inputs().iter().zip(arguments).for_each(|(input, &id)| ids[input.index()] = Some(id));
        let outer = self.label.clone();
        for node in graph.schedule() {
            self.constants_among(graph, &graph.op_of(node).operands(), &mut ids)?;
            let origin = graph.origin_of(node);
            self.label = origin.names().last().map(|name| Arc::new(name.clone().into()));
            let results =
                self.node(&Site { graph, node, ids: &ids }).map_err(|why| why.at(origin))?;
            graph
                .results(node)
                .iter()
                .zip(results)
                .for_each(|(old, id)| ids[old.index()] = Some(id));
        }
        self.label = outer;
        self.constants_among(graph, graph.outputs(), &mut ids)?;
        let output = |&value: &Value| {
            self.reshape(ids[value.index()].expect("outputs have been made"), graph.shape(value))
        };
        graph.outputs().iter().map(output).collect()
    }

    fn constants_among(
        &mut self,
        graph: &Graph,
        values: &[Value],
        ids: &mut [Option<Id>],
    ) -> Result<()> {
        for &value in values {
            if let (None, Some(constant)) = (ids[value.index()], graph.constant(value)) {
                let ty = graph.type_of(value);
                let stored = if is_shifted(ty) { Element::Plain(ty.dtype) } else { element(ty) };
                let stored = self.constant(constant.clone(), stored);
                ids[value.index()] = Some(self.shift(stored, element(ty))?);
            }
        }
        Ok(())
    }

    fn node(&mut self, site: &Site) -> Result<Ids> {
        let result = match site.op() {
            Op::If(op) => return self.conditional(site, op),
            Op::While(op) => return self.repeat(site, op),
            Op::Kept(op) => return self.composite(site, op),
            Op::TopK(op) => return self.top_k(site, op),
            // Many ops cannot take an empty axis, and none needs to.
            _ if fixed(&site.result().shape).is_some_and(|shape| shape.contains(&0)) => {
                let shape = site.result().extents().expect("the shape is fixed");
                let nothing = litesmith_ir::Tensor::zeros(element(site.result()).stored()?, &shape);
                self.constant(nothing.into(), element(site.result()))
            }
            op => {
                let result = self.single(site, op)?;
                self.activate(result, op.activation().unwrap_or(Activation::None))?
            }
        };
        Ok([result][..].into())
    }

    /// An op with one result, but for its activation.
    fn single(&mut self, site: &Site, op: &Op) -> Result<Id> {
        let (shape, dtype) = (&site.result().shape, site.result().dtype);
        let input = site[op.operands()[0]];
        match op {
            Op::Unary(op) => self.unary(op.kind, input),
            Op::Binary(Binary { kind: BinaryKind::FloorDiv | BinaryKind::FloorMod, .. }) => {
                let sizes = self.size_vector(&site.sizes(site.graph.results(site.node)[0])?)?;
                self.reshape(sizes, shape).map(|sizes| self.convert(sizes, dtype))
            }
            Op::Binary(Binary { kind, lhs, rhs, .. }) => {
                let [lhs, rhs] = self.broadcast_all([site[*lhs], site[*rhs]], shape)?;
                self.binary(*kind, lhs, rhs)
            }
            Op::Compare(op) => self.comparison(site, op),
            Op::Select(op) => {
                let operands = [op.condition, op.on_true, op.on_false].map(|value| site[value]);
                self.broadcast_all(operands, shape).map(|operands| self.map("select", &operands))
            }
            Op::Cast(op) => Ok(self.convert(input, op.to)),
            Op::Bitcast(_) => self.bitcast(input, site.result()),
            Op::Part(op) => Ok(self.part(op.kind, input)),
            Op::Rfft2d(_) => {
                let sides =
                    fixed(&self.shape(input)[shape.len() - 2..]).expect("they are powers of two");
                let attributes = attributes![fft_type: "RFFT", fft_length: sides];
                Ok(self.op("fft", &[input], ty(site.result()), attributes))
            }
            Op::Quantize(_) => Ok(self.quantize(input, element(site.result()))),
            Op::Dequantize(op) => self.reals(site, op.input),

            Op::Conv(_) | Op::Depthwise(_) | Op::TransposeConv(_) | Op::FullyConnected(_) => {
                self.layer(site)
            }
            Op::MatMul(op) => self.matmul(site, op),
            Op::Pool(op) => self.pool(site, op),
            Op::Reduce(op) => self.reduce(site, op),
            Op::Cumsum(op) => self.cumsum(input, op),
            Op::AllReduce(op) => self.all_reduce(input, op),

            Op::Reshape(_) | Op::ExpandDims(_) | Op::Squeeze(_) => self.reshape(input, shape),
            Op::Transpose(op) => Ok(self.transpose(input, &op.order)),
            Op::BroadcastTo(_) => self.broadcast(input, shape),
            Op::Concat(op) => Ok(self.concatenate(&site.ids(&op.inputs), op.axis)),
            Op::Shape(op) => {
                let sizes = self.size_vector(site.graph.shape(op.input))?;
                Ok(self.convert(sizes, dtype))
            }
            Op::Range(op) => {
                let counts = self.iota(dtype, shape, 0)?;
                let [start, step] = self.broadcast_all([input, site[op.step]], shape)?;
                let steps = self.map("multiply", &[counts, step]);
                Ok(self.map("add", &[steps, start]))
            }
            Op::Random(op) => {
                let distribution =
                    if op.kind == RandomKind::Uniform { "UNIFORM" } else { "NORMAL" };
                let [zero, one] = [0.0, 1.0].map(|number| self.scalar(DType::F32, number));
                let operands = [zero, one, self.size_vector(shape)?];
                let attributes = attributes![rng_distribution: distribution];
                Ok(self.op("rng", &operands, ty(site.result()), attributes))
            }
            Op::Pad(op) => {
                let amounts = site.sizes(op.amounts)?;
                let amounts =
                    amounts.chunks(2).map(|pair| [pair[0].clone(), pair[1].clone(), 0.into()]);
                self.pad(input, site[op.fill], &Vec::from_iter(amounts))
            }

            Op::Slice(op) => self.strided_slice(site, op),
            Op::Extract(op) => self.extract(site, op),
            Op::Overwrite(op) => self.overwrite(site, op),
            Op::Gather(op) => self.gather(site, op),
            Op::GatherNd(op) => self.gather_nd(site, op),
            Op::ScatterNd(op) => self.scatter_nd(site, op),
            Op::Segment(op) => self.segment(site, op),
            _ => bail!("StableHLO has no op for {}", op.name()),
        }
    }
}
