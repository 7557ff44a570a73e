//! Builds the ops of one function.

use std::sync::Arc;

use litesmith_ir::{Constant, DType, Dim, Dims, Graph, Result, Tensor};
use rustc_hash::{FxHashMap, FxHashSet};

use super::quantized::{edge_element, element};
use crate::mlir::*;

pub(super) struct Emitter<'a> {
    pub program: &'a mut Program,
    pub arguments: Ids,
    /// Constants and sizes. They stand at the start of the function, where every region sees them.
    prologue: Vec<Operation>,
    /// Those of the block that is being built.
    operations: Vec<Operation>,
    constants: FxHashMap<(Constant, Element), Id>,
    pub sizes: FxHashMap<Dim, Id>,
    /// Filters by the order of their axes, so that one which is used twice stays one constant.
    pub turned: FxHashMap<(Constant, Vec<usize>), Constant>,
    /// What each transpose was made from, and by which order.
    pub transposes: FxHashMap<Id, (Id, Vec<usize>)>,
    /// Given to the ops made from now on.
    pub label: Option<Slot<Arc<str>>>,
}

/// `attributes![name: value, ...]`
macro_rules! attributes {
    ($($name:ident: $value:expr),* $(,)?) => {
        $crate::mlir::Attributes(vec![$((stringify!($name).into(), $value.into())),*])
    };
}
pub(super) use attributes;

impl<'a> Emitter<'a> {
    pub fn body(program: &'a mut Program, graph: &Graph) -> Result<Block> {
        Self::function(program, graph, |e, arguments| {
            let inner = |(&id, &input)| e.shift(id, element(graph.type_of(input)));
            let arguments =
                arguments.iter().zip(graph.inputs()).map(inner).collect::<Result<Ids>>()?;
            let results = e.graph(graph, &arguments)?.into_iter().zip(graph.outputs());
            results.map(|(id, &output)| e.shift(id, edge_element(graph.type_of(output)))).collect()
        })
    }

    /// A body that only calls the function at `place`, which computes `graph`.
    pub fn forwarding(program: &'a mut Program, graph: &Graph, place: usize) -> Result<Block> {
        Self::function(program, graph, |e, arguments| {
            let Function { name, body, .. } = &e.program.functions[place];
            let types = Vec::from_iter(body.results.iter().map(|&id| e.program.types[id].clone()));
            Ok(e.operation("call", arguments, types, attributes![callee: name.as_str()], []))
        })
    }

    fn function(
        program: &'a mut Program,
        graph: &Graph,
        build: impl FnOnce(&mut Self, &[Id]) -> Result<Ids>,
    ) -> Result<Block> {
        let types = graph
            .inputs()
            .iter()
            .map(|&input| graph.type_of(input))
            .map(|ty| Type::ranked(edge_element(ty), ty.shape.clone()));
        let arguments: Ids = types.map(|ty| program.value(ty)).collect();
        let mut emitter = Self {
            program,
            arguments: arguments.clone(),
            prologue: Vec::new(),
            operations: Vec::new(),
            constants: FxHashMap::default(),
            sizes: FxHashMap::default(),
            turned: FxHashMap::default(),
            transposes: FxHashMap::default(),
            label: None,
        };
        let results = build(&mut emitter, &arguments)?;
        emitter.prologue.append(&mut emitter.operations);
        let mut body = Block { arguments, operations: emitter.prologue, results };
        drop_unused(&mut body, &mut FxHashSet::default());
        Ok(body)
    }

    pub fn region(
        &mut self,
        types: impl IntoIterator<Item = Type>,
        build: impl FnOnce(&mut Self, &[Id]) -> Result<Ids>,
    ) -> Result<Block> {
        let arguments: Ids = types.into_iter().map(|ty| self.program.value(ty)).collect();
        let outer = std::mem::take(&mut self.operations);
        let results = build(self, &arguments)?;
        Ok(Block { arguments, operations: std::mem::replace(&mut self.operations, outer), results })
    }

    /// `build` may use only constants, sizes and the function's arguments.
    pub fn in_prologue<T>(&mut self, build: impl FnOnce(&mut Self) -> T) -> T {
        let (first, label) = (self.operations.len(), self.label.take());
        let built = build(self);
        self.prologue.extend(self.operations.drain(first..));
        self.label = label;
        built
    }

    pub fn operation(
        &mut self,
        name: &str,
        operands: &[Id],
        types: impl IntoIterator<Item = Type>,
        attributes: Attributes,
        regions: impl Into<Vec<Block>>,
    ) -> Ids {
        let results: Ids = types.into_iter().map(|ty| self.program.value(ty)).collect();
        self.operations.push(Operation {
            name: name.into(),
            operands: operands.into(),
            results: results.clone(),
            attributes,
            regions: regions.into(),
            label: self.label.clone(),
            line: 0,
        });
        results
    }

    pub fn op(&mut self, name: &str, operands: &[Id], ty: Type, attributes: Attributes) -> Id {
        self.operation(name, operands, [ty], attributes, [])[0]
    }

    /// An op whose result has the type of its last operand.
    pub fn map(&mut self, name: &str, operands: &[Id]) -> Id {
        self.op(name, operands, self.ty(operands[operands.len() - 1]), attributes![])
    }

    /// An op that changes only the element type.
    pub fn retype(&mut self, name: &str, input: Id, element: Element) -> Id {
        self.op(name, &[input], Type::ranked(element, self.shape(input)), attributes![])
    }

    pub fn constant(&mut self, values: Constant, element: Element) -> Id {
        let key = (values, element);
        if let Some(&id) = self.constants.get(&key) {
            return id;
        }
        let (values, element) = key.clone();
        let ty = Type::ranked(element.clone(), values.shape().iter().map(|&size| size.into()));
        let value = Attribute::Dense(Dense::of(element.storage(), values).into());
        let id = self.in_prologue(|e| e.op("constant", &[], ty, attributes![value: value]));
        self.constants.insert(key, id);
        id
    }

    pub fn literal(&mut self, values: impl Into<Constant>) -> Id {
        let values = values.into();
        let element = Element::Plain(values.dtype());
        self.constant(values, element)
    }

    pub fn scalar(&mut self, dtype: DType, number: f64) -> Id {
        self.literal(Tensor::from_f64s(dtype, &[], &[number]))
    }

    /// A tensor of `like`'s type, with `number` throughout.
    pub fn filled_like(&mut self, like: Id, number: f64) -> Result<Id> {
        let scalar = self.number(self.element(like), number)?;
        self.broadcast(scalar, &self.shape(like))
    }

    pub fn ty(&self, id: Id) -> Type {
        self.program.types[id].clone()
    }

    fn parts(&self, id: Id) -> (&Element, &Dims) {
        match &self.program.types[id] {
            Type::Tensor(element, Some(shape)) => (element, shape),
            _ => unreachable!("only ranked tensors are made"),
        }
    }

    pub fn element(&self, id: Id) -> Element {
        self.parts(id).0.clone()
    }

    pub fn dtype(&self, id: Id) -> DType {
        self.parts(id).0.stored().expect("only elements with a dtype are made")
    }

    pub fn shape(&self, id: Id) -> Dims {
        self.parts(id).1.clone()
    }

    /// The type of `id`'s elements in another shape.
    pub fn shaped(&self, id: Id, shape: &[Dim]) -> Type {
        Type::ranked(self.element(id), shape.iter().cloned())
    }
}

/// Shapes are computed from sizes, which leaves the model's own arithmetic on them unused.
fn drop_unused(block: &mut Block, used: &mut FxHashSet<Id>) {
    used.extend(block.results.iter().copied());
    block.operations.reverse();
    block.operations.retain_mut(|op| {
        let is_used = op.results.iter().any(|result| used.contains(result));
        if is_used {
            used.extend(op.operands.iter().copied());
            op.regions.iter_mut().for_each(|region| drop_unused(region, used));
        }
        is_used
    });
    block.operations.reverse();
}
