//! Variables and hash tables, which the runtime keeps between calls. One subgraph fills them, and
//! whichever function is called first runs it.

use litesmith_ir::ops::Settings;
use litesmith_ir::{Constant, DType, Graph, Module, Result, Type, Value, Variable, error};

use super::model::{Model, Operator};
use super::options::options;
use super::subgraph::SubgraphBuilder;
use crate::schema::Builtin;
use crate::schema::builtins::*;

impl Model {
    pub fn add_initializer(&mut self, module: &Module) {
        self.resources.sort();
        self.resources.dedup();
        let (tables, resources) = (self.tables.clone(), self.resources.clone());
        if resources.is_empty() && tables.is_empty() {
            return;
        }
        let mut builder = SubgraphBuilder::new(self, "initializer");
        for variable in resources.into_iter().map(|index| &module.variables[index]) {
            let initial = builder.constant(&variable.name, &variable.initial);
            builder.write_variable(variable, initial);
        }
        for (table, [keys, values]) in tables.iter().enumerate() {
            let inputs = [
                builder.table(table),
                builder.constant("keys", keys),
                builder.constant("values", values),
            ];
            builder.push(1, Operator::new(HASHTABLE_IMPORT, &inputs, &[], options![]));
        }
        let (initializer, index) = (builder.subgraph, self.subgraphs.len());
        self.subgraphs.push(initializer);
        self.versions.insert((CALL_ONCE, None), 1);
        for function in &mut self.subgraphs[..module.functions.len()] {
            let call = Operator::new(CALL_ONCE, &[], &[], options![init_subgraph_index = index]);
            function.operators.insert(0, call);
        }
    }
}

impl SubgraphBuilder<'_> {
    fn handle(&mut self, name: &str, shape: &[usize], builtin: Builtin, options: Settings) -> i32 {
        if let Some(&handle) = self.handles.get(&options) {
            return handle;
        }
        let handle = self.add_tensor(name, Type::fixed(DType::I32, shape), None);
        self.subgraph.tensors[handle as usize].is_handle = true;
        self.handles.insert(options.clone(), handle);
        self.push(1, Operator::new(builtin, &[], &[handle], options));
        handle
    }

    fn variable(&mut self, Variable { name, .. }: &Variable) -> i32 {
        self.handle(name, &[], VAR_HANDLE, options![container = "", shared_name = name.as_str()])
    }

    fn table(&mut self, table: usize) -> i32 {
        // Variables are numbered from zero among the same resources.
        let id = i32::MAX as usize - table;
        let [keys, values] = self.model.tables[table].each_ref().map(Constant::dtype);
        let options = options![table_id = id, key_dtype = keys, value_dtype = values];
        self.handle("table", &[1], HASHTABLE, options)
    }

    pub fn read_variable(&mut self, variable: &Variable, into: i32) {
        let handle = self.variable(variable);
        self.push(1, Operator::new(READ_VARIABLE, &[handle], &[into], options![]));
    }

    pub fn write_variable(&mut self, variable: &Variable, value: i32) {
        let handle = self.variable(variable);
        self.push(1, Operator::new(ASSIGN_VARIABLE, &[handle, value], &[], options![]));
    }

    /// The handle of a table from `keys` to `values`, or to their indices.
    pub fn table_of(&mut self, graph: &Graph, keys: Value, values: Option<Value>) -> Result<i32> {
        let constant = |value| {
            graph.constant(value).cloned().ok_or_else(|| error!("a table must be constant"))
        };
        let keys = constant(keys)?;
        let indices = || Ok(Constant::new(&[keys.len()], &Vec::from_iter(0..keys.len() as i64)));
        let (values, tables) = (values.map_or_else(indices, constant)?, &mut self.model.tables);
        let same = |known: &[Constant; 2]| known[0] == keys && known[1].digest() == values.digest();
        let table = tables.iter().position(same).unwrap_or(tables.len());
        if table == tables.len() {
            tables.push([keys, values]);
        }
        Ok(self.table(table))
    }
}
