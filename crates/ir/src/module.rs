//! A whole model: graphs with the names that callers know them by.

use crate::{Constant, DType, Dim, Graph, Node, Result, Type, error};

#[derive(Clone, Default)]
pub struct Module {
    pub functions: Vec<Function>,
    pub variables: Vec<Variable>,
    /// What the source file holds for applications, such as how to prepare an input.
    pub metadata: Vec<Attachment>,
    /// Files that travel with the model, such as its labels.
    pub files: Vec<Attachment>,
}

#[derive(Clone)]
pub struct Attachment {
    pub name: String,
    /// A vector of `u8`.
    pub bytes: Constant,
}

/// State that lasts from one call to the next, and that all functions share.
#[derive(Clone)]
pub struct Variable {
    pub name: String,
    pub initial: Constant,
}

#[derive(Clone, Default)]
pub struct Function {
    /// The signatures that this function answers to: several, if the source repeats it.
    pub signatures: Vec<String>,
    pub input_names: Vec<String>,
    pub output_names: Vec<String>,
    /// What a `.tflite` source calls the tensors of the named inputs, then of the named outputs.
    /// Empty for other sources.
    pub tensor_names: Vec<String>,
    /// State is explicit, so graphs stay pure: after its named inputs the graph takes the values
    /// of these variables, by index.
    pub reads: Vec<usize>,
    /// After its named outputs the graph gives these variables' new values.
    pub writes: Vec<usize>,
    pub graph: Graph,
}

impl Function {
    pub fn name(&self) -> &str {
        &self.signatures[0]
    }

    pub fn inputs(&self) -> impl ExactSizeIterator<Item = (&str, &Type)> {
        let named = self.input_names.iter().zip(self.graph.inputs());
        named.map(|(name, &value)| (name.as_str(), self.graph.type_of(value)))
    }
}

impl Module {
    /// How many ops there are, those in regions too.
    pub fn op_count(&self) -> usize {
        let mut count = 0;
        for function in &self.functions {
            function.graph.walk_written(&mut |_, _| count += 1);
        }
        count
    }
}

impl Graph {
    /// Like [`Graph::walk`], but without the regions that only explain a kept operator.
    pub fn walk_written(&self, visit: &mut impl FnMut(&Self, Node)) {
        for node in self.schedule() {
            visit(self, node);
            self.op_of(node).written_regions().iter().for_each(|region| region.walk_written(visit));
        }
    }
}

/// The shapes that a user gives inputs, by name. `Dim::Unknown` leaves a size as the model has it.
#[derive(Clone, Debug, Default)]
pub struct InputShapes(pub Vec<(String, Vec<Dim>)>);

impl InputShapes {
    /// The type of a function's input number `index`, from the sizes that its source declares.
    /// Each open size becomes a symbol of its own: nothing says that two inputs share a batch.
    pub fn apply(
        &self,
        index: usize,
        name: &str,
        dtype: DType,
        declared: Option<Vec<Dim>>,
    ) -> Result<Type> {
        let given = self
            .0
            .iter()
            .rfind(|(input, _)| input == name)
            .map(|(_, shape)| Type::new(dtype, shape.clone()));
        let mut ty = match (given, declared.map(|shape| Type::new(dtype, shape))) {
            (Some(given), Some(declared)) => given.meet(&declared).map_err(|_| {
                error!("input `{name}` is {declared}, so it cannot be made {given}")
                    .help("only the sizes that the model leaves open can be set")
            })?,
            (Some(ty), None) | (None, Some(ty)) => ty,
            (None, None) => {
                return Err(error!("input `{name}` has no known rank")
                    .help(format!("give its shape, as in `--input-shape {name}=1,?,3`")));
            }
        };
        for (axis, size) in
            ty.shape.iter_mut().enumerate().filter(|(_, size)| size.fixed().is_none())
        {
            *size = Dim::symbol(&format!("s{index}_{axis}"), size.bound());
        }
        Ok(ty)
    }

    /// Refuses a shape for an input that does not exist.
    pub fn check_names(&self, inputs: &[&str]) -> Result<()> {
        match self.0.iter().find(|(name, _)| !inputs.contains(&name.as_str())) {
            Some((name, _)) => Err(error!("there is no input `{name}` to give a shape")
                .note(format!("the inputs are: {}", inputs.join(", ")))),
            None => Ok(()),
        }
    }
}
