//! Builds the IR for what a body's outputs need.
//!
//! A node that cannot be converted does not end the walk. Its outputs are marked as failed, and
//! later nodes are only looked up, so that one run reports every obstacle.

use litesmith_ir::define::Definitions;
use litesmith_ir::{Builder, Diagnostic, MOST_NESTING, Origin, Result, Selection, Tensor, error};
use rustc_hash::FxHashMap;

use crate::body::{Body, Needed, Source, captures};
use crate::elements::Element;
use crate::external::Files;
use crate::items::{Item, Items};
use crate::node::Node;
use crate::proto::{Attribute, Function, Model, NodeDef, Opset, plain_domain};
use crate::{ops, tensors};

/// Bounds the inlining of functions that call each other many times.
const MOST_IMPORTED_NODES: usize = 1_000_000;

pub type Bindings<'a> = FxHashMap<&'a str, Item>;
pub type Attributes<'a> = Vec<(&'a str, &'a Attribute)>;

/// What the nodes of the main graph, or of one call of a function, have in common.
#[derive(Default)]
pub struct Scope<'a> {
    /// Goes before the nodes' names.
    pub prefix: String,
    /// The function's own, which come before the model's.
    pub opsets: &'a [Opset],
    pub attributes: Attributes<'a>,
}

pub struct Importer<'a> {
    pub builder: Builder,
    pub files: Files<'a>,
    pub selection: &'a Selection,
    pub definitions: &'a Definitions,
    pub obstacles: Vec<Diagnostic>,
    /// The functions that are being inlined, the outermost first.
    pub callers: Vec<&'a Function>,
    functions: FxHashMap<[&'a str; 3], &'a Function>,
    opsets: &'a [Opset],
    depth: usize,
    imported: usize,
}

impl<'a> Importer<'a> {
    pub fn new(
        model: &'a Model,
        files: Files<'a>,
        selection: &'a Selection,
        definitions: &'a Definitions,
    ) -> Self {
        let key = |f: &'a Function| [plain_domain(&f.domain), &f.name, &f.overload];
        Self {
            builder: Builder::default(),
            files,
            selection,
            definitions,
            obstacles: Vec::new(),
            callers: Vec::new(),
            functions: model.functions.iter().map(|function| (key(function), function)).collect(),
            opsets: &model.opsets,
            depth: 0,
            imported: 0,
        }
    }

    pub fn function(&self, node: &'a NodeDef) -> Option<&'a Function> {
        self.functions.get(&[plain_domain(&node.domain), &node.op, &node.overload]).copied()
    }

    /// Converts what `outputs` need of `body`, given the values of some names.
    pub fn run(
        &mut self,
        body: &Body<'a>,
        scope: &Scope<'a>,
        mut bound: Bindings<'a>,
        outputs: &[&'a str],
    ) -> Result<Items> {
        let needed = body.needed(outputs, |name| bound.contains_key(name))?;
        if let Some(name) = needed.free.first() {
            return Err(error!("nothing gives `{name}` a value").help_if(
                !self.selection.inputs.is_empty(),
                "`--inputs` must name every input that the outputs need",
            ));
        }
        let outer = self.builder.origin.clone();
        self.depth += 1;
        let converted = needed.nodes.iter().try_for_each(|&index| {
            self.imported += 1;
            self.check_limits()?;
            self.convert(body, scope, &needed, &mut bound, &body.nodes[index]);
            self.check_limits()
        });
        self.depth -= 1;
        self.builder.origin = outer;
        converted?;
        Ok(outputs.iter().map(|name| self.item(body, &mut bound, name)).collect())
    }

    fn check_limits(&self) -> Result<()> {
        litesmith_ir::ensure!(
            self.depth <= MOST_NESTING && self.imported <= MOST_IMPORTED_NODES,
            "the model is over the limit of {MOST_NESTING} nested calls or {MOST_IMPORTED_NODES} nodes"
        );
        Ok(())
    }

    fn convert(
        &mut self,
        body: &Body<'a>,
        scope: &Scope<'a>,
        needed: &Needed<'a>,
        bound: &mut Bindings<'a>,
        def: &'a NodeDef,
    ) {
        let origin = match scope.prefix.as_str() {
            "" => Origin::new(def.label()),
            prefix => Origin::new(&format!("{prefix}{}", def.label())),
        };
        self.builder.origin = origin.clone();
        let inputs = def.inputs.iter().map(|name| self.item(body, bound, name)).collect();
        let captured = captures(def).unwrap_or_default().into_iter();
        let captured = captured.map(|name| (name, self.item(body, bound, name))).collect();
        let mut opsets = scope.opsets.iter().chain(self.opsets);
        let opset = opsets.find(|opset| plain_domain(&opset.domain) == plain_domain(&def.domain));
        let reported = self.obstacles.len();
        let converted = ops::convert(&mut Node {
            importer: self,
            body,
            scope,
            def,
            version: opset.map_or(0, |opset| opset.version),
            inputs,
            captured,
            used: &needed.names,
            mistyped: Default::default(),
        });
        let results = converted.unwrap_or_else(|obstacle| {
            // A node with a body fails if something in it has, which says more.
            if self.obstacles.len() == reported {
                self.obstacles.push(obstacle.at(&origin));
            }
            Items::from_elem(Item::Failed, def.outputs.len())
        });
        for (index, name) in def.outputs.iter().enumerate() {
            if needed.names.contains(name.as_str()) && !bound.contains_key(name.as_str()) {
                let result = results.get(index).cloned().unwrap_or_else(|| {
                    let obstacle = error!("{}: output {index} is not supported", def.op);
                    self.obstacles.push(obstacle.at(&origin));
                    Item::Failed
                });
                bound.insert(name, self.constant_if_empty(result));
            }
        }
    }

    /// Few of LiteRT's kernels take empty tensors. As constants, most of them fold away.
    pub fn constant_if_empty(&mut self, item: Item) -> Item {
        let Item::Tensor(value) = item else { return item };
        let ty = self.builder.type_of(value);
        match ty.shape.iter().any(|size| size.is(0)).then(|| ty.extents()).flatten() {
            Some(shape) => {
                let empty = Tensor::zeros(ty.dtype, &shape);
                Item::Tensor(self.builder.literal(empty))
            }
            None => item,
        }
    }

    /// Initializers are read when they are first needed.
    fn item(&mut self, body: &Body<'a>, bound: &mut Bindings<'a>, name: &'a str) -> Item {
        if let Some(item) = bound.get(name).filter(|_| !name.is_empty()) {
            return item.clone();
        }
        let Some(&source) = body.sources.get(name).filter(|_| !name.is_empty()) else {
            return Item::Absent;
        };
        let item = self.stored(source).unwrap_or_else(|obstacle| {
            self.obstacles.push(obstacle.at(format!("initializer `{name}`")));
            Item::Failed
        });
        bound.insert(name, item.clone());
        item
    }

    pub fn stored(&mut self, source: Source) -> Result<Item> {
        let (constant, element) = match source {
            Source::Dense(def) => (tensors::dense(&mut self.files, def)?, def.element),
            Source::Sparse(def) => (
                tensors::sparse(&mut self.files, def)?,
                def.values.as_ref().map_or(0, |values| values.element),
            ),
            Source::Node(_) => return Ok(Item::Failed),
        };
        Ok(Item::typed(self.builder.literal(constant), Element(element)))
    }
}
