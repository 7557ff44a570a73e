//! Rows of a table with several scales. That kernel takes only a vector of `i32` ids.

use litesmith_ir::{DType, Dim, Type};

use super::model::Operator;
use super::options::options;
use super::subgraph::SubgraphBuilder;
use crate::schema::builtins::*;

impl SubgraphBuilder<'_> {
    pub fn look_up_rows(&mut self, table: i32, ids: i32, rows: i32) {
        let [table_type, ids_type, rows_type] = [table, ids, rows].map(|t| self.type_of(t).clone());
        let bits = table_type.quantization.as_ref().and_then(|grid| grid.bits);
        let version = if bits == Some(2) { 5 } else { 4 };
        let mut flat = ids;
        if ids_type.dtype != DType::I32 {
            flat = self.step(CAST, &[flat], ids_type.with_dtype(DType::I32), options![]);
        }
        if ids_type.rank() == 1 {
            return self.push(
                version,
                Operator::new(EMBEDDING_LOOKUP, &[flat, table], &[rows], options![]),
            );
        }
        let (count, row) = (ids_type.element_count(), &table_type.shape[1..]);
        let inputs = [flat, self.sizes(&[-1])];
        flat = self.step(RESHAPE, &inputs, Type::new(DType::I32, [count.clone()]), options![]);
        let listed = self.add_tensor("rows", rows_type.with_shape([&[count], row].concat()), None);
        self.push(version, Operator::new(EMBEDDING_LOOKUP, &[flat, table], &[listed], options![]));
        let shape = self.fixed_shape(&rows_type).unwrap_or_else(|| {
            let row: Vec<i64> = row.iter().filter_map(Dim::fixed).collect();
            let parts = [self.shape_of(ids), self.sizes(&row)];
            let ty = Type::fixed(DType::I32, &[rows_type.rank()]);
            self.step(CONCATENATION, &parts, ty, options![axis = 0usize])
        });
        self.push(1, Operator::new(RESHAPE, &[listed, shape], &[rows], options![]));
    }
}
