//! Variables and hash tables, which the runtime keeps between calls. One subgraph fills them, and
//! whichever function is called first runs it.

use litesmith_ir::{Constant, DType, Module, Result, Type, Variable, error};

use crate::model::{Model, Operator};
use crate::schema::{Builtin, Field};
use crate::subgraph::SubgraphBuilder;

impl Model {
    pub fn add_initializer(&mut self, module: &Module) {
        let tables = self.tables.clone();
        if module.variables.is_empty() && tables.is_empty() {
            return;
        }
        let mut builder = SubgraphBuilder::new(self, "initializer");
        for variable in &module.variables {
            let initial = builder.constant(&variable.name, &variable.initial);
            builder.write_variable(variable, initial);
        }
        for (table, keys) in tables.iter().enumerate() {
            let indices = Constant::new(&[keys.len()], &Vec::from_iter(0..keys.len() as i64));
            let inputs = [
                builder.table(table),
                builder.constant("keys", keys),
                builder.constant("indices", &indices),
            ];
            builder.push(1, Operator::new(Builtin::HashtableImport, &inputs, &[], Vec::new()));
        }
        let (initializer, index) = (builder.subgraph, self.subgraphs.len());
        self.subgraphs.push(initializer);
        self.versions.insert((Builtin::CallOnce, None), 1);
        for function in &mut self.subgraphs[..module.functions.len()] {
            function
                .operators
                .insert(0, Operator::new(Builtin::CallOnce, &[], &[], vec![index.into()]));
        }
    }
}

impl SubgraphBuilder<'_> {
    fn handle(
        &mut self,
        name: &str,
        shape: &[usize],
        builtin: Builtin,
        options: Vec<Field>,
    ) -> i32 {
        let handle = self.add_tensor(name, Type::fixed(DType::I32, shape), None);
        self.subgraph.tensors[handle as usize].is_handle = true;
        self.push(1, Operator::new(builtin, &[], &[handle], options));
        handle
    }

    fn variable(&mut self, Variable { name, .. }: &Variable) -> i32 {
        let container = Field::Text(String::new());
        self.handle(name, &[], Builtin::VarHandle, vec![container, Field::Text(name.clone())])
    }

    fn table(&mut self, table: usize) -> i32 {
        // Variables are numbered from zero among the same resources.
        let id = Field::Int(i32::MAX - table as i32);
        self.handle(
            "table",
            &[1],
            Builtin::Hashtable,
            vec![id, DType::Str.into(), DType::I64.into()],
        )
    }

    pub fn read_variable(&mut self, variable: &Variable, into: i32) {
        let handle = self.variable(variable);
        self.push(1, Operator::new(Builtin::ReadVariable, &[handle], &[into], Vec::new()));
    }

    pub fn write_variable(&mut self, variable: &Variable, value: i32) {
        let handle = self.variable(variable);
        self.push(1, Operator::new(Builtin::AssignVariable, &[handle, value], &[], Vec::new()));
    }

    /// Finds the index of each of `queries` among strings.
    pub fn look_up(&mut self, keys: Option<&Constant>, queries: i32, into: i32) -> Result<()> {
        let (keys, tables) = (
            keys.ok_or_else(|| error!("a table's keys must be constant"))?,
            &mut self.model.tables,
        );
        let table = tables.iter().position(|known| known == keys).unwrap_or_else(|| {
            tables.push(keys.clone());
            tables.len() - 1
        });
        let inputs =
            [self.table(table), queries, self.constant("absent", &Constant::new(&[1], &[-1i64]))];
        self.push(1, Operator::new(Builtin::HashtableFind, &inputs, &[into], Vec::new()));
        Ok(())
    }
}
