//! Which products take in their bias and their activation, and so pass over memory once.

use litesmith_ir::ops::{Activation, Unary, UnaryKind};
use litesmith_ir::{Graph, Op, Value};

/// One of a device's fused kernels. It always adds a bias.
pub struct Kernel {
    product: &'static str,
    pub name: &'static str,
    /// What it can apply afterwards. `None` is nothing.
    activations: &'static [Option<UnaryKind>],
}

const ANY: &[Option<UnaryKind>] =
    &[None, Some(UnaryKind::Relu), Some(UnaryKind::Relu6), Some(UnaryKind::Elu)];

/// A device is its list of kernels. A GPU's would hold only the convolution, with `Relu`.
pub const CPU: &[Kernel] = &[
    Kernel { product: "Conv2D", name: "_FusedConv2D", activations: ANY },
    Kernel { product: "MatMul", name: "_FusedMatMul", activations: ANY },
];

/// The activation that follows a layer's bias, and the value that it gives: the layer's own
/// activation, or else the op that alone uses its `result`.
pub fn activation(graph: &Graph, layer: &Op, result: Value) -> Option<(UnaryKind, Value)> {
    let own = UnaryKind::ALL.iter().find(|kind| kind.as_activation() == layer.activation());
    if layer.activation() != Some(Activation::None) {
        return own.map(|&kind| (kind, result));
    }
    let user = graph.users(result).next().filter(|_| graph.use_count(result) == 1)?;
    let Op::Unary(Unary { kind, .. }) = *graph.op_of(user) else { return None };
    Some((kind, graph.results(user)[0]))
}

/// The kernel of `device` that computes `product`, a bias and this activation.
pub fn kernel<'a>(
    device: &'a [Kernel],
    product: &str,
    activation: Option<UnaryKind>,
) -> Option<&'a Kernel> {
    device.iter().find(|own| own.product == product && own.activations.contains(&activation))
}
