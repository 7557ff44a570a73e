//! Embedding tables whose rows are wanted in floats.

use std::sync::Arc;

use litesmith_ir::ops::Gather;
use litesmith_ir::{
    Builder, Constant, DType, Node, Op, Quantization, Result, SMALLEST_NARROW_WEIGHTS, Value,
};

use super::layers::{Rounding, format};
use super::scales::magnitudes;
use super::{Rebuild, in_floats};
use crate::recipe::{Choice, Granularity};
use crate::{Quantize, grids};

/// A constant in int8 with one scale. None if it is not finite.
pub(super) fn whole(b: &mut Builder, constant: &Constant) -> Option<Value> {
    let step = grids::weight_scale(magnitudes(constant, constant.len())?[0], 127.0);
    let grid = Arc::new(Quantization::per_tensor(step, 0));
    Some(b.quantized_literal(constant.quantized(DType::I8, grid.clone()), Some(grid)))
}

impl Rebuild<'_> {
    /// None if the op reads no table, or its mode leaves that as it is.
    pub(super) fn lookup(
        &mut self,
        b: &mut Builder,
        node: Node,
        op: &Gather,
        choice: Choice,
    ) -> Result<Option<Value>> {
        let (graph, settings) = (self.plan.graph, self.plan.settings);
        let rounds =
            !matches!(choice.mode, Quantize::None | Quantize::Float16) && !settings.only_trained;
        // A vector is more likely exact values than an embedding.
        let is_table = |table: &&Constant| {
            table.dtype() == DType::F32
                && table.len() >= SMALLEST_NARROW_WEIGHTS
                && table.shape().len() > 1
        };
        let Some(table) = b.constant(op.input).filter(is_table).filter(|_| rounds).cloned() else {
            return Ok(None);
        };
        if (op.axis, op.batch_axes, table.shape().len()) != (0, 0, 2)
            || choice.granularity == Granularity::Tensor
        {
            let rows = whole(b, &table).map(|input| b.op(Gather { input, ..*op })).transpose()?;
            return rows.map(|rows| in_floats(b, rows)).transpose();
        }
        let key = (table.clone(), choice);
        if !self.shared.rounded.contains_key(&key) {
            let old = graph.op_of(node).operands()[0];
            let tied = graph.users(old).find(|&user| matches!(graph.op_of(user), Op::FullyConnected(layer) if layer.filter == old));
            // An integer layer rounds its filter plainly, and the table should be the same.
            let tied = tied.filter(|&layer| self.plan.precision(layer).is_none());
            let moments = self
                .fitter
                .as_ref()
                .zip(tied)
                .map(|(fitter, layer)| fitter.look_ahead(layer))
                .transpose()?
                .flatten();
            let (rows, format) = (table.shape()[0], format(choice, table.shape()[1], true));
            let Some(rounding) =
                Rounding::new(table, 0, format, settings.effort, moments.map(Arc::new))
            else {
                return Ok(None);
            };
            self.shared.rounded.insert(key.clone(), rounding.finish(&mut vec![0.0; rows], false));
        }
        let (stored, grid) = self.shared.rounded[&key].clone();
        let input = b.quantized_literal(stored, Some(grid));
        let rows = b.op(Gather { input, ..*op })?;
        in_floats(b, rows).map(Some)
    }
}
