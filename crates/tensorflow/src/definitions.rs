//! What a SavedModel records about the ops that it uses. We need it only for those we do not know.

use bytes::Bytes;
use litesmith_ir::Result;
use prost::Message;

use crate::proto::{NodeDef, OpList, damaged};

/// Decoded on demand, as most models never ask.
#[derive(Default)]
pub struct Definitions(pub Bytes);

/// More than any op has, so that a damaged count cannot exhaust memory.
const MOST_OUTPUTS: i64 = 1 << 16;

impl Definitions {
    /// The name and the type of each output. A list of outputs repeats its name.
    pub fn outputs(&self, node: &NodeDef) -> Result<Vec<(String, i32)>> {
        let ops = OpList::decode(self.0.clone()).map_err(damaged)?.ops;
        let op = ops.into_iter().find(|op| op.name == node.op).unwrap_or_default();
        let attribute = |name: &str| {
            let default = op
                .attributes
                .iter()
                .find(|known| known.name == name)
                .and_then(|known| known.default.clone());
            node.attribute(name).map(|given| given.or(default)).map_err(damaged)
        };
        let mut outputs = Vec::new();
        for output in &op.outputs {
            let dtype = attribute(&output.type_from)?.map_or(output.dtype, |named| named.dtype);
            let count =
                attribute(&output.count_from)?.map_or(1, |named| named.int.clamp(0, MOST_OUTPUTS));
            let listed = attribute(&output.types_from)?.and_then(|named| named.list);
            let dtypes = listed.map_or(vec![dtype; count as usize], |list| list.dtypes);
            outputs.extend(dtypes.into_iter().map(|dtype| (output.name.clone(), dtype)));
        }
        Ok(outputs)
    }
}
