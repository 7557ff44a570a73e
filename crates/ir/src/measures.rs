//! Figures that describe a graph.

use crate::{Dim, Function, Graph, Node, Op, Type};

impl Graph {
    /// The arithmetic of a product, with open sizes at 1. Other ops have none.
    pub fn multiply_adds(&self, node: Node) -> u64 {
        let number = |size: Dim| size.with_symbols_at(1).unwrap_or(1).max(0) as u64;
        let count =
            |value| self.shape(value).iter().cloned().map(number).fold(1, u64::saturating_mul);
        let (op, results) = (self.op_of(node), self.results(node));
        let (positions, depth) = match (op, op.weights()) {
            (Op::TransposeConv(op), _) => {
                (count(op.input), count(op.filter) / number(self.type_of(op.filter).channels()))
            }
            (_, Some(weights)) => (count(results[0]), count(weights.filter) / count(weights.bias)),
            (Op::MatMul(op), _) => {
                let axis = self.rank(op.lhs) - 1 - usize::from(op.transpose_lhs);
                (count(results[0]), number(self.shape(op.lhs)[axis].clone()))
            }
            _ => (0, 0),
        };
        positions.saturating_mul(depth)
    }

    /// Whether any op has a quantized operand.
    pub fn is_quantized(&self) -> bool {
        let mut found = false;
        self.walk(&mut |graph, node| {
            found |= graph
                .op_of(node)
                .operands()
                .iter()
                .any(|&operand| graph.type_of(operand).is_quantized());
        });
        found
    }
}

impl Function {
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = (&str, &Type)> {
        let named = self.output_names.iter().zip(self.graph.outputs());
        named.map(|(name, &value)| (name.as_str(), self.graph.type_of(value)))
    }
}
