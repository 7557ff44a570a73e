//! Walks a subgraph's operators in order, and goes on after an obstacle so as to list them all.

use litesmith_ir::define::Definitions;
use litesmith_ir::ops::Kept;
use litesmith_ir::{Builder, Diagnostic, Function, Module, Origin, Result, Selection, Type, Value};
use litesmith_ir::{bail, ensure, error};
use litesmith_target::Target;

use super::edges::{Edges, tensors};
use super::model::{Model, Operator, Subgraph};
use super::resources::Resources;
use crate::schema::builtins::*;

/// What a tensor stands for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Item {
    Value(Value),
    /// Typed as a scalar for want of a rank, so only operators that are kept whole may take it.
    Unranked(Value),
    Variable(usize),
    Table(i64),
    /// The obstacle has been recorded.
    Failed,
}

impl Item {
    pub fn value(self) -> Result<Value> {
        match self {
            Self::Value(value) => Ok(value),
            Self::Unranked(_) => Err(error!("a tensor has no known rank")
                .help("export the model with a shape for every tensor")),
            _ => bail!("only the builtin operators for variables and tables can take a handle"),
        }
    }
}

/// An operator, in its subgraph, with what its inputs stand for.
pub(super) struct Site<'a> {
    pub subgraph: usize,
    pub graph: &'a Subgraph<'a>,
    pub operator: &'a Operator,
    pub inputs: Vec<Option<Item>>,
}

impl Site<'_> {
    pub fn input(&self, place: usize) -> Result<Item> {
        self.inputs.get(place).copied().flatten().ok_or_else(|| error!("input {place} is missing"))
    }

    pub fn inputs_from(&self, first: usize) -> Result<Vec<Item>> {
        (first..self.inputs.len()).map(|place| self.input(place)).collect()
    }
}

pub(super) struct Importer<'a> {
    pub model: &'a Model<'a>,
    pub definitions: &'a Definitions,
    pub builder: Builder,
    pub target: Target,
    pub resources: Resources,
    /// Each variable's value at this point, if the current graph has it.
    pub state: Vec<Option<Value>>,
    /// How many regions are around the current graph.
    pub depth: usize,
    /// A kernel inspects the current graph's operators, so all stay as they are.
    pub keeps_all: bool,
    obstacles: Vec<Diagnostic>,
    /// How much more may be walked. Subgraphs that each call the next twice would never end.
    allowance: usize,
}

impl AsMut<Builder> for Importer<'_> {
    fn as_mut(&mut self) -> &mut Builder {
        &mut self.builder
    }
}

impl Subgraph<'_> {
    /// The operators and the tensors that `outputs` and the variables depend on, given `inputs`.
    pub fn needs(
        &self,
        inputs: &[usize],
        outputs: &[usize],
        is_cut: bool,
    ) -> (Vec<bool>, Vec<bool>) {
        let [mut given, mut needed] = [(); 2].map(|()| vec![false; self.tensors.len()]);
        inputs.iter().for_each(|&input| given[input] = true);
        outputs.iter().for_each(|&output| needed[output] = true);
        let mut live = vec![false; self.operators.len()];
        for (operator, live) in self.operators.iter().zip(&mut live).rev() {
            let mut inputs = operator.inputs.iter().flatten();
            let acts = operator.outputs.is_empty() || !operator.calls.is_empty();
            let updates =
                inputs.clone().any(|&t| self.tensors[t].is_variable && (!is_cut || needed[t]));
            *live = operator.outputs.iter().any(|&output| needed[output] && !given[output])
                || matches!(operator.builtin, ASSIGN_VARIABLE | HASHTABLE_IMPORT)
                || acts && !is_cut
                || updates;
            inputs.by_ref().for_each(|&input| needed[input] |= *live);
        }
        (live, needed)
    }
}

impl<'a> Importer<'a> {
    pub fn new(model: &'a Model<'a>, definitions: &'a Definitions) -> Self {
        let size = |graph: &Subgraph| graph.operators.len() + graph.tensors.len();
        Self {
            model,
            definitions,
            builder: Builder::default(),
            target: Target::cpu(),
            resources: Resources::default(),
            state: Vec::new(),
            depth: 0,
            keeps_all: false,
            obstacles: Vec::new(),
            allowance: 64 * model.subgraphs.iter().map(size).sum::<usize>() + 100_000,
        }
    }

    /// Variables count as constants until a function turns out to change them, and keep their shapes
    /// until one changes those. Each such finding starts the work again.
    pub fn module(
        mut self,
        edges: &[Edges],
        selection: &Selection,
    ) -> Result<Module, Vec<Diagnostic>> {
        let initialized = self.initialize();
        self.obstacles.extend(initialized.err());
        while self.obstacles.is_empty() {
            let (assumed, mut functions) = (self.resources.assumptions(), Vec::new());
            for edges in edges {
                match self.function(edges, selection) {
                    Ok(function) => functions.extend(function),
                    Err(obstacle) => self.obstacles.push(obstacle),
                }
            }
            if assumed != self.resources.assumptions() {
                self.obstacles.clear();
            } else if self.obstacles.is_empty() {
                return Ok(self.resources.module(functions));
            }
        }
        Err(self.obstacles)
    }

    /// `None` after an obstacle, or a finding about a variable.
    fn function(&mut self, edges: &Edges, selection: &Selection) -> Result<Option<Function>> {
        let graph = &self.model.subgraphs[edges.subgraph];
        self.builder = Builder::default();
        let mut arguments = Vec::new();
        for (index, (name, tensor)) in edges.inputs.iter().enumerate() {
            let declared = self.model.type_of(graph, *tensor)?;
            let unranked = declared.rank() == 0 && !graph.tensors[*tensor].has_rank;
            let given = selection.input_shapes.0.iter().any(|(input, _)| input == name);
            let shape =
                (!unranked || !self.model.states_ranks && !given).then(|| declared.shape.to_vec());
            let ty = selection.input_shapes.apply(index, name, declared.dtype, shape)?;
            arguments.push(Item::Value(self.builder.input(declared.with_shape(ty.shape))?));
        }
        let before = self.read_state()?;
        let [inputs, outputs] = [&edges.inputs, &edges.outputs].map(tensors);
        let results = self.walk(edges.subgraph, [&inputs, &outputs], &arguments, edges.is_cut)?;
        let assumed = self.resources.assumptions();
        self.note_changes(&before)?;
        if !self.obstacles.is_empty() || assumed != self.resources.assumptions() {
            return Ok(None);
        }
        let result = |item| if let Item::Unranked(value) = item { Ok(value) } else { item.value() };
        let results = results.into_iter().map(result).collect::<Result<Vec<_>>>()?;
        let names = |edges: &[(String, usize)]| edges.iter().map(|edge| edge.0.clone()).collect();
        let tensor_names = inputs.iter().chain(&outputs).map(|&t| graph.tensors[t].name.clone());
        Ok(Some(Function {
            signatures: edges.signatures.clone(),
            input_names: names(&edges.inputs),
            output_names: names(&edges.outputs),
            tensor_names: tensor_names.collect(),
            ..self.finish_with_state(results, &before)
        }))
    }

    /// Builds a whole subgraph into the current graph.
    pub fn call(&mut self, subgraph: usize, arguments: &[Item]) -> Result<Vec<Item>> {
        let Subgraph { inputs, ignored, outputs, .. } = &self.model.subgraphs[subgraph];
        let (wanted, given) = (inputs.len() + ignored.len(), arguments.len());
        ensure!(
            wanted == given,
            "subgraph {subgraph} takes {wanted} tensors, but is given {given}"
        );
        let mut arguments = arguments.to_vec();
        ignored.iter().rev().for_each(|&place| _ = arguments.remove(place));
        let origin = self.builder.origin.clone();
        self.depth += 1;
        let results = self.walk(subgraph, [inputs, outputs], &arguments, false);
        (self.depth, self.builder.origin) = (self.depth - 1, origin);
        results
    }

    fn walk(
        &mut self,
        subgraph: usize,
        [inputs, outputs]: [&[usize]; 2],
        arguments: &[Item],
        is_cut: bool,
    ) -> Result<Vec<Item>> {
        let graph = &self.model.subgraphs[subgraph];
        let left = self.allowance.checked_sub(1 + graph.operators.len() + graph.tensors.len());
        self.allowance = left.ok_or_else(|| error!("subgraphs are called too many times"))?;
        let (mut items, mut given) =
            (vec![None; graph.tensors.len()], vec![false; graph.tensors.len()]);
        for (&tensor, &argument) in inputs.iter().zip(arguments) {
            (items[tensor], given[tensor]) =
                (Some(self.declare(graph, tensor, argument, false)?), true);
        }
        let (live, _) = graph.needs(inputs, outputs, is_cut);
        for (operator, _) in graph.operators.iter().zip(live).filter(|(_, live)| *live) {
            let name = operator.outputs.first().map(|&output| graph.tensors[output].name.as_str());
            let origin = Origin::new(name.unwrap_or(operator.form.name()));
            self.builder.origin = origin.clone();
            let mut item = |tensor: usize| self.item(subgraph, tensor, &mut items);
            let inputs = operator.inputs.iter().map(|tensor| tensor.map(&mut item)).collect();
            let site = Site { subgraph, graph, operator, inputs };
            let results = match site.inputs.contains(&Some(Item::Failed)) {
                true => None,
                false => self.checked(&site).map_err(|e| self.obstacles.push(e.at(origin))).ok(),
            };
            let results = results.unwrap_or_else(|| self.stand_ins(&site));
            for (&tensor, result) in
                operator.outputs.iter().zip(results).filter(|(t, _)| !given[**t])
            {
                match (self.resources.of_tensor(subgraph, tensor), result) {
                    (Some(variable), Item::Value(value)) => self.state[variable] = Some(value),
                    _ => items[tensor] = Some(result),
                }
            }
        }
        Ok(outputs.iter().map(|&tensor| self.item(subgraph, tensor, &mut items)).collect())
    }

    fn item(&mut self, subgraph: usize, tensor: usize, items: &mut [Option<Item>]) -> Item {
        let graph = &self.model.subgraphs[subgraph];
        let state = self.resources.of_tensor(subgraph, tensor).and_then(|at| self.state[at]);
        items[tensor].or(state.map(Item::Value)).unwrap_or_else(|| {
            let literal = self.model.constant(graph, tensor).and_then(|constant| {
                let grid = self.model.type_of(graph, tensor)?.quantization;
                Ok(Item::Value(self.builder.quantized_literal(constant, grid)))
            });
            let literal = literal.map_err(|obstacle| self.obstacles.push(obstacle));
            *items[tensor].insert(literal.unwrap_or(Item::Failed))
        })
    }

    /// The operator's results, held against the tensors that the file has for them.
    fn checked(&mut self, site: &Site<'a>) -> Result<Vec<Item>> {
        let Operator { builtin, form, outputs, obstacle, .. } = site.operator;
        obstacle.clone().map_or(Ok(()), Err)?;
        let is_defined = *builtin == CUSTOM && self.definitions.get(&form.custom_code).is_some();
        let results = match *builtin {
            // A definition's errors name the operator already.
            _ if is_defined => Ok(self.defined(site)?),
            IF | WHILE | STABLEHLO_CASE | STABLEHLO_COMPOSITE => self.flow(site),
            CALL_ONCE => Ok(Vec::new()),
            VAR_HANDLE | READ_VARIABLE | ASSIGN_VARIABLE => self.variable(site),
            HASHTABLE | HASHTABLE_IMPORT | HASHTABLE_FIND | HASHTABLE_SIZE => self.table(site),
            _ => self.operator(site),
        };
        let declared = results.and_then(|results| {
            ensure!(results.len() == outputs.len(), "expected {} outputs", results.len());
            let pairs = outputs.iter().zip(results);
            pairs.map(|(&tensor, item)| self.declare(site.graph, tensor, item, true)).collect()
        });
        declared.map_err(|error| error.context(form.name()))
    }

    /// Checks that a tensor can hold an item, and with `refines` learns from its shape.
    fn declare(
        &mut self,
        graph: &Subgraph,
        tensor: usize,
        item: Item,
        refines: bool,
    ) -> Result<Item> {
        let Item::Value(value) = item else { return Ok(item) };
        let (declared, found) = (self.model.type_of(graph, tensor)?, self.builder.type_of(value));
        ensure!(
            (declared.dtype, &declared.quantization) == (found.dtype, &found.quantization),
            "a tensor of {declared} cannot hold {found}"
        );
        // The runtime computes shapes anew, so a stored one that differs is no fault.
        if refines && graph.tensors[tensor].states_shape() && found.meet(&declared).is_ok() {
            self.builder.refine(value, &declared)?;
        }
        Ok(item)
    }

    /// Results of the declared types, so that the operators after a failed one are checked too.
    fn stand_ins(&mut self, site: &Site) -> Vec<Item> {
        let stand_in = |&tensor: &usize| {
            let ranked = |ty: &Type| ty.rank() > 0 || site.graph.tensors[tensor].has_rank;
            let results = vec![self.model.type_of(site.graph, tensor).ok().filter(ranked)?];
            let (form, bodies) = Default::default();
            self.builder.op(Kept { inputs: Vec::new(), form, results, meaning: None, bodies }).ok()
        };
        site.operator
            .outputs
            .iter()
            .map(stand_in)
            .map(|v| v.map_or(Item::Failed, Item::Value))
            .collect()
    }
}
