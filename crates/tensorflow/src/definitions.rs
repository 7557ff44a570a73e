//! What a SavedModel records about the ops that it uses, and what the user says of them. We need
//! it only for those we do not know.

use bytes::Bytes;
use litesmith_ir::{Result, define};
use prost::Message;

use crate::proto::{Attribute, NodeDef, OpDefinition, OpList, damaged};

#[derive(Default)]
pub struct Definitions {
    /// Decoded on demand, as most models never ask.
    pub recorded: Bytes,
    pub user: define::Definitions,
}

/// More than any op has, so that a damaged count cannot exhaust memory.
const MOST_OUTPUTS: i64 = 1 << 16;

impl Definitions {
    /// Empty if nothing is recorded.
    pub fn of(&self, node: &NodeDef) -> Result<OpDefinition> {
        let ops = OpList::decode(self.recorded.clone()).map_err(damaged)?.ops;
        Ok(ops.into_iter().find(|op| op.name == node.op).unwrap_or_default())
    }

    /// The name and the type of each output. A list of outputs repeats its name.
    pub fn outputs(&self, node: &NodeDef) -> Result<Vec<(String, i32)>> {
        let op = self.of(node)?;
        let attribute = |name: &str| {
            let default = op
                .attributes
                .iter()
                .find(|known| known.name == name)
                .and_then(|known| known.default.clone());
            let default = default.map(Attribute::decode).transpose().map_err(damaged)?;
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
