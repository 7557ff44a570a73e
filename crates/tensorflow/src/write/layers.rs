//! Convolutions, fully connected layers and pools.

use bytes::Bytes;
use litesmith_ir::ops::*;
use litesmith_ir::{DType, Dim, Value};

use super::attributes::{Code, attributes};
use super::function::Writer;
use super::fusion;
use super::kinds::unary_name;
use super::nodes::Port;

/// From our filters to `[height, width, inputs, outputs]`.
const TAPS_FIRST: &[usize] = &[1, 2, 3, 0];

fn on_images([height, width]: [usize; 2]) -> Vec<usize> {
    vec![1, height, width, 1]
}

fn sliding(stride: [usize; 2], padding: Padding) -> Vec<Bytes> {
    let padding = if padding == Padding::Same { "SAME" } else { "VALID" };
    attributes![strides = on_images(stride), padding = padding, data_format = "NHWC"]
}

impl Writer<'_> {
    pub fn convolve(&mut self, op: &Conv, result: Value) -> Port {
        let inputs = [self.value(op.input), self.transposed(op.filter, TAPS_FIRST)];
        let mut attributes = sliding(op.stride, op.padding);
        attributes.extend(attributes![dilations = on_images(op.dilation)]);
        let layer = op.clone().into();
        // The fused kernel knows no groups, which does not keep TensorFlow from choosing it.
        if op.groups(self.graph) != Some(1) {
            let product = self.with("Conv2D", &inputs, attributes);
            let product = self.shield(product, 4);
            return self.finish_layer(product, &layer);
        }
        let (port, given) = self.fused("Conv2D", &inputs, attributes, &layer, result);
        self.provide(given, port.clone());
        port
    }

    pub fn convolve_depthwise(&mut self, op: &Depthwise) -> Port {
        let taps = self.graph.shape(op.filter)[1..3].iter();
        let sizes = taps.chain(&self.graph.shape(op.input)[3..]).filter_map(Dim::fixed);
        let (sizes, filter) = (Vec::from_iter(sizes.chain([-1])), self.value(op.filter));
        let inputs = [self.value(op.input), self.reshape(filter, &sizes)];
        let product = self.with("DepthwiseConv2dNative", &inputs, sliding(op.stride, op.padding));
        self.finish_layer(product, &op.clone().into())
    }

    pub fn convolve_transposed(&mut self, op: &TransposeConv) -> Port {
        let shape = self.counts(op.shape, &[4]);
        let inputs = [shape, self.transposed(op.filter, &[1, 2, 0, 3]), self.value(op.input)];
        let attributes = sliding(op.stride, op.padding);
        let product = self.typed("Conv2DBackpropInput", &inputs, attributes, DType::F32);
        self.finish_layer(product, &op.clone().into())
    }

    pub fn connect_fully(&mut self, op: &FullyConnected, result: Value) -> Port {
        let graph = self.graph;
        let (input, is_matrix) = (self.value(op.input), graph.rank(op.input) == 2);
        let [outputs, depth] =
            [0, 1].map(|axis| graph.shape(op.filter)[axis].fixed().unwrap_or(-1));
        let rows =
            if is_matrix { input.clone() } else { self.reshape(input.clone(), &[-1, depth]) };
        // Weights that are narrow, computed, or an embedding table too are taken as they lie.
        let is_layer = |user| matches!(graph.op_of(user), Op::FullyConnected(_));
        let turns = graph.constant(op.filter).is_some() && graph.users(op.filter).all(is_layer);
        let filter =
            if turns { self.transposed(op.filter, &[1, 0]) } else { self.value(op.filter) };
        let attributes = attributes![transpose_a = false, transpose_b = !turns];
        let (mut port, given) =
            self.fused("MatMul", &[rows, filter], attributes, &op.clone().into(), result);
        if !is_matrix {
            let leading = &graph.shape(result)[..graph.rank(result) - 1];
            port = self.reshape_after(port, (input, leading), &[outputs]);
        }
        self.provide(given, port.clone());
        port
    }

    pub fn pool(&mut self, op: &Pool) -> Port {
        let (input, mut attributes) = (self.value(op.input), sliding(op.stride, op.padding));
        attributes.extend(attributes![ksize = on_images(op.size)]);
        let name = if op.kind == PoolKind::Max { "MaxPool" } else { "AvgPool" };
        let pooled = self.with(name, &[input], attributes);
        self.activate(pooled, op.activation)
    }

    pub fn activate(&mut self, input: Port, activation: Activation) -> Port {
        match activation {
            Activation::None => input,
            Activation::Relu => self.plain("Relu", &[input]),
            Activation::Relu6 => self.plain("Relu6", &[input]),
            Activation::ReluN1To1 => self.clip(input, DType::F32, [-1.0, 1.0]),
        }
    }

    /// Reshapes to the `leading` sizes of the tensor `like`, and then the `last` ones.
    pub fn reshape_after(
        &mut self,
        input: Port,
        (like, leading): (Port, &[Dim]),
        last: &[i64],
    ) -> Port {
        let sizes = leading.iter().map(|size| size.fixed().unwrap_or(-1));
        let sizes = Vec::from_iter(sizes.chain(last.iter().copied()));
        let open = sizes.iter().filter(|&&size| size == -1).count();
        if open == 0 || open == 1 && !sizes.contains(&0) {
            return self.reshape(input, &sizes);
        }
        let bounds = [self.shape(like, DType::I32), self.sizes(&[0]), self.sizes(&[leading.len()])];
        let parts = vec![self.plain("Slice", &bounds), self.integers(last)];
        let shape = self.concat(parts, 0);
        self.plain("Reshape", &[input, shape])
    }

    /// The layer's bias, unless that is zero.
    fn bias(&self, layer: &Op) -> Option<Value> {
        layer.weights().map(|weights| weights.bias).filter(|&b| self.graph.splat(b) != Some(0.0))
    }

    fn finish_layer(&mut self, mut product: Port, layer: &Op) -> Port {
        let activation = layer.activation().unwrap_or(Activation::None);
        if let Some(bias) = self.bias(layer) {
            // TensorFlow would move a bare `BiasAdd` onto a constant that is added next, whatever
            // the shape of that.
            let name = if activation == Activation::None { "AddV2" } else { "BiasAdd" };
            let bias = self.value(bias);
            product = self.plain(name, &[product, bias]);
        }
        self.activate(product, activation)
    }

    /// The layer, in as few kernels as the device has. Also returns the value that this computes:
    /// `result`, or that of an activation which was its only user.
    fn fused(
        &mut self,
        product: &str,
        operands: &[Port; 2],
        mut attributes: Vec<Bytes>,
        layer: &Op,
        result: Value,
    ) -> (Port, Value) {
        let kernel = |activation| fusion::kernel(fusion::CPU, product, activation);
        let activation = fusion::activation(self.graph, layer, result)
            .filter(|&(kind, _)| kernel(Some(kind)).is_some());
        let kind = activation.map(|(kind, _)| kind);
        let gains = kind.is_some() || self.bias(layer).is_some();
        let Some((kernel, weights)) = kernel(kind).filter(|_| gains).zip(layer.weights()) else {
            let product = self.with(product, operands, attributes);
            return (self.finish_layer(product, layer), result);
        };
        let steps = Vec::from_iter(["BiasAdd"].into_iter().chain(kind.and_then(unary_name)));
        attributes.extend(attributes![num_args = 1usize, fused_ops = steps]);
        if matches!(layer, Op::Conv(_)) {
            let bias_types = vec![Code::from(DType::F32)];
            attributes.extend(attributes![TArgs = bias_types, num_host_args = 0usize]);
        }
        let [input, filter] = operands.clone();
        let inputs = [input, filter, self.value(weights.bias)];
        let port = self.with(kernel.name, &inputs, attributes);
        match activation {
            Some((_, given)) => (port, given),
            None => (self.activate(port, layer.activation().unwrap_or(Activation::None)), result),
        }
    }
}
