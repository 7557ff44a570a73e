//! How long a device takes, in nanoseconds. Open sizes count as 1.

use std::collections::BTreeMap;

use litesmith_ir::{Graph, Node, Op, Result, Value, ensure};
use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Costs {
    /// Otherwise the figures are estimates.
    pub measured: bool,
    /// To start any op.
    op: f64,
    multiply_add: Rate,
    /// For each element of the largest tensor of an op that is no product.
    element: Rate,
    /// Rates that replace those two for particular ops.
    ops: BTreeMap<String, Rate>,
    /// To pass control between the processor and the device.
    pub handover: f64,
    /// To move one between them.
    byte: f64,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Rate {
    float: Option<f64>,
    quantized: Option<f64>,
}

fn elements(graph: &Graph, value: Value) -> f64 {
    graph.shape(value).iter().map(|size| size.with_symbols_at(1).unwrap_or(1).max(0) as f64).product()
}

impl Costs {
    pub fn check(&self) -> Result<()> {
        self.ops.keys().try_for_each(|name| Op::known_name(name).map(drop))?;
        let rates = [&self.multiply_add, &self.element].into_iter().chain(self.ops.values());
        let mut figures = rates.flat_map(|rate| [rate.float, rate.quantized]).flatten().chain([self.op, self.handover, self.byte]);
        ensure!(figures.all(|figure| (0.0..1e15).contains(&figure)), "a cost is negative or too large");
        Ok(())
    }

    pub fn of_node(&self, graph: &Graph, node: Node) -> f64 {
        let op = graph.op_of(node);
        let mut touched = op.operands();
        // A lookup reads only the rows that it returns.
        touched.retain(|&mut operand| !graph.is_weight(operand));
        touched.extend(graph.results(node).iter().copied());
        let (work, usual) = match graph.multiply_adds(node) {
            0 => (touched.iter().map(|&x| elements(graph, x)).fold(0.0, f64::max), self.element),
            products => (products as f64, self.multiply_add),
        };
        let rate = self.ops.get(op.name()).copied().unwrap_or(usual);
        let rate = match touched.iter().any(|&x| graph.type_of(x).is_quantized()) {
            true => rate.quantized.or(rate.float),
            false => rate.float.or(rate.quantized),
        };
        self.op + work * rate.unwrap_or(0.0)
    }

    pub fn of_transfer(&self, graph: &Graph, value: Value) -> f64 {
        elements(graph, value) * graph.dtype(value).width() as f64 * self.byte
    }
}
