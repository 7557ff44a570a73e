//! TensorFlow's CPU kernels: those that work both with oneDNN and without it.

mod forms;
mod grids;

use litesmith_ir::DType::I16;
use litesmith_ir::ops::{Quantize, Suppress};
use litesmith_ir::{Graph, Op};

use crate::device::Device;
use crate::{Runtime, Target};

impl Target {
    /// TensorFlow on a processor, for a SavedModel.
    pub fn tensorflow() -> Self {
        let table = Device::built_in(include_str!("../devices/tensorflow.toml"));
        let own_rules = || grids::rules().into_iter().chain(forms::rules()).collect();
        Self { devices: vec![Device { runtime: Runtime::Other, refused_form, own_rules, ..table }] }
    }
}

/// What the table cannot say.
fn refused_form(graph: &Graph, op: &Op) -> Option<&'static str> {
    match op {
        Op::Kept(_) | Op::Custom(_) => {
            Some("ops, which only LiteRT can be given; cut them off with `--inputs` or `--outputs`")
        }
        Op::Depthwise(op) if graph.shape(op.input)[3].size().is_none() => {
            Some("on an open number of channels; fix that with `--input-shape`")
        }
        Op::IndexOf(op) if graph.constant(op.keys).is_none() => {
            Some("with keys that are computed; make the table a constant")
        }
        Op::Quantize(Quantize { to, .. })
            if to.quantization.block.is_some() || to.dtype.width() > I16.width() =>
        {
            Some("to blocks or to over 16 bits; convert the float model instead")
        }
        Op::Suppress(op) if !suppresses_alike(graph, op) => Some(
            "that both drops boxes and lowers scores, or drops those that do not overlap; \
             use a constant softness, and a threshold above 0",
        ),
        _ => None,
    }
}

/// TensorFlow either drops the boxes that overlap or lowers their scores, but never both.
fn suppresses_alike(graph: &Graph, op: &Suppress) -> bool {
    match (graph.splat(op.most_overlap), graph.splat(op.softness)) {
        (Some(overlap), _) if overlap > 1.0 => true,
        (overlap, softness) => softness == Some(0.0) && overlap.is_none_or(|most| most > 0.0),
    }
}
