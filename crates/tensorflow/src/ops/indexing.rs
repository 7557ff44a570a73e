//! Ops that read parts of a tensor.

use litesmith_ir::compose::Subscript;

use super::prelude::*;

pub const OPS: Table = &[
    ("Slice", slice),
    ("StridedSlice", strided_slice),
    ("Gather GatherV2 ResourceGather", gather),
    ("GatherNd ResourceGatherNd", gather_nd),
    ("OneHot", one_hot),
];

fn slice(n: &mut Node) -> Result<Items> {
    let (input, begin, size) = (n.operand(0)?, n.sizes_at(1)?, n.sizes_at(2)?);
    n.give(Extract { input, begin, size })
}

/// The Python subscript that the inputs after the first, and five bit masks, encode.
pub fn subscripts(n: &mut Node) -> Result<Vec<Subscript>> {
    let (begins, ends, steps) = (n.sizes_at(1)?, n.sizes_at(2)?, n.sizes_at(3)?);
    let masks = ["begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"];
    let masks = masks.iter().map(|name| n.int_or(name, 0)).collect::<Result<Vec<_>>>()?;
    let count = n.sizes(begins)?.len() as i64;
    let subscript = |place: i64| {
        let [open_begin, open_end, ellipsis, new_axis, single] =
            std::array::from_fn(|mask| masks[mask] >> place & 1 == 1);
        let mut part = |bounds: Value| n.index_axis(bounds, 0, place);
        Ok(match () {
            () if ellipsis => Subscript::Rest,
            () if new_axis => Subscript::NewAxis,
            () if single => Subscript::Index(part(begins)?),
            () => Subscript::Range {
                begin: (!open_begin).then(|| part(begins)).transpose()?,
                end: (!open_end).then(|| part(ends)).transpose()?,
                step: part(steps)?,
            },
        })
    };
    (0..count).map(subscript).collect()
}

fn strided_slice(n: &mut Node) -> Result<Items> {
    let (input, subscripts) = (n.operand(0)?, subscripts(n)?);
    one(n.subscript(input, &subscripts)?)
}

/// Indices of any integer type, as one that kernels take.
pub fn indices_at(n: &mut Node, index: usize) -> Result<Value> {
    let indices = n.operand(index)?;
    if n.dtype(indices).is_index() { Ok(indices) } else { n.sizes_at(index) }
}

fn gather(n: &mut Node) -> Result<Items> {
    let (input, indices) = (n.operand(0)?, indices_at(n, 1)?);
    let batch_axes = match n.int_or("batch_dims", 0)? {
        count @ 0.. => count as usize,
        from_end => n.type_of(indices).axis(from_end)?,
    };
    let axis = if n.inputs.len() > 2 { n.axis_at(2, n.rank(input))? } else { batch_axes };
    n.give(Gather { input, indices, axis, batch_axes })
}

fn gather_nd(n: &mut Node) -> Result<Items> {
    let (input, indices) = (n.operand(0)?, indices_at(n, 1)?);
    n.give(GatherNd { input, indices })
}

fn one_hot(n: &mut Node) -> Result<Items> {
    let (indices, [_, depth, on, off]) = (indices_at(n, 0)?, n.operands()?);
    let axis = Type::axis_among(n.rank(indices) + 1, n.int_or("axis", -1)?)?;
    n.give(OneHot { indices, depth, on, off, axis })
}
