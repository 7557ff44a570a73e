//! The ops that move elements about.

use litesmith_ir::ops::*;
use litesmith_ir::{DType, Value};

use super::attributes::attributes;
use super::function::Writer;
use super::nodes::Port;

impl Writer<'_> {
    /// `None` if the op is none of these.
    pub fn rearrange(&mut self, op: &Op) -> Option<Port> {
        let (graph, first) = (self.graph, *op.operands().first()?);
        let (x, rank) = (self.value(first), graph.rank(first));
        let with_vector = |writer: &mut Self, name, x, sizes: Value| {
            let count = graph.type_of(sizes).element_count().size()?;
            let inputs = [x, writer.counts(sizes, &[count])];
            Some(writer.plain(name, &inputs))
        };
        Some(match *op {
            // TensorFlow refuses these, or takes them to mean something else.
            Op::Blocks(Blocks { block: 1, .. }) => x,
            Op::Squeeze(Squeeze { ref axes, .. }) if axes.is_empty() => x,
            Op::Slice(_) | Op::Extract(_) if rank == 0 => x,
            Op::Overwrite(Overwrite { update, .. }) if rank == 0 => self.value(update),

            Op::Reshape(Reshape { shape, .. }) => with_vector(self, "Reshape", x, shape)?,
            Op::BroadcastTo(BroadcastTo { shape, .. }) => {
                with_vector(self, "BroadcastTo", x, shape)?
            }
            Op::Tile(Tile { multiples, .. }) => with_vector(self, "Tile", x, multiples)?,
            Op::TransposeBy(TransposeBy { order, .. }) => with_vector(self, "Transpose", x, order)?,
            Op::ExpandDims(ExpandDims { axis, .. }) => {
                let inputs = [x, self.axis(axis)];
                self.plain("ExpandDims", &inputs)
            }
            Op::Squeeze(Squeeze { ref axes, .. }) => {
                self.with("Squeeze", &[x], attributes![squeeze_dims = axes.clone()])
            }
            Op::Concat(Concat { ref inputs, axis }) => {
                let parts = inputs.iter().map(|&part| self.value(part)).collect();
                self.concat(parts, axis)
            }
            Op::Blocks(Blocks { kind, block, .. }) => {
                let name = match kind {
                    BlockKind::DepthToSpace => "DepthToSpace",
                    BlockKind::SpaceToDepth => "SpaceToDepth",
                };
                self.with(name, &[x], attributes![block_size = block])
            }
            Op::SpaceToBatch(SpaceToBatch { amounts, ref block, .. })
            | Op::BatchToSpace(BatchToSpace { amounts, ref block, .. }) => {
                let inputs = [x, self.sizes(block), self.counts(amounts, &[block.len(), 2])];
                let to_batch = op.tag() == Tag::SpaceToBatch;
                self.plain(if to_batch { "SpaceToBatchND" } else { "BatchToSpaceND" }, &inputs)
            }
            Op::Slice(_) | Op::Extract(_) => {
                // Bounds share one type, and may lie beyond what 32 bits hold.
                let bounds = &op.operands()[1..];
                let dtype = bounds.iter().map(|&bound| graph.dtype(bound)).max()?;
                let bounds = bounds.iter().map(|&bound| self.positions(bound, dtype, &[rank]));
                let inputs = Vec::from_iter([x].into_iter().chain(bounds));
                self.plain(if op.tag() == Tag::Slice { "StridedSlice" } else { "Slice" }, &inputs)
            }
            Op::Pad(Pad { amounts, fill, .. }) => {
                // oneDNN fuses `Pad` into a convolution, and forgets all but the image's sides.
                let is_border =
                    matches!(graph.integers(amounts).as_deref(), Some([0, 0, _, _, _, _, 0, 0]));
                let amounts = self.counts(amounts, &[rank, 2]);
                if is_border && graph.dtype(fill) == DType::F32 && graph.splat(fill) == Some(0.0) {
                    return Some(self.plain("Pad", &[x, amounts]));
                }
                let inputs = [x, amounts, self.value(fill)];
                self.plain("PadV2", &inputs)
            }
            Op::MirrorPad(MirrorPad { amounts, repeat_edge, .. }) => {
                let inputs = [x, self.counts(amounts, &[rank, 2])];
                let mode = if repeat_edge { "SYMMETRIC" } else { "REFLECT" };
                self.with("MirrorPad", &inputs, attributes![mode = mode])
            }
            Op::OneHot(OneHot { depth, on, off, axis, .. }) => {
                let inputs = [x, self.counts(depth, &[]), self.value(on), self.value(off)];
                self.typed("OneHot", &inputs, attributes![axis = axis], graph.dtype(on))
            }
            Op::ScatterNd(ScatterNd { indices, updates, shape }) => {
                let count = graph.type_of(shape).element_count().size()?;
                let shape = self.positions(shape, graph.dtype(indices), &[count]);
                let inputs = [x, self.value(updates), shape];
                self.typed("ScatterNd", &inputs, Vec::new(), graph.dtype(updates))
            }
            Op::Overwrite(ref op) => self.overwrite(x, op),
            _ => return None,
        })
    }

    /// TensorFlow would cut an update short where we move it.
    fn overwrite(&mut self, input: Port, op: &Overwrite) -> Port {
        let (dtype, rank) = (self.graph.dtype(op.begin), self.graph.rank(op.input));
        let (update, wanted) = (self.value(op.update), self.positions(op.begin, dtype, &[rank]));
        let [whole, part] = [&input, &update].map(|x| self.shape(x.clone(), dtype));
        let (room, zero) = (self.plain("Sub", &[whole, part.clone()]), self.scalar(dtype, 0.0));
        let fitting = self.plain("Minimum", &[wanted, room]);
        let begin = self.plain("Maximum", &[fitting, zero]);
        let (end, steps) =
            (self.plain("AddV2", &[begin.clone(), part]), self.sizes(&vec![1; rank]));
        let inputs = [input, begin, end, self.cast(steps, dtype), update];
        self.plain("TensorStridedSliceUpdate", &inputs)
    }
}
