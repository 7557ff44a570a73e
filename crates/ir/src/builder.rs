//! Makes graphs. Each op is typed, folded and merged with an equal one as it is made, so whoever
//! builds can ask for a rank or a constant axis at once.

use std::ops::Deref;
use std::sync::Arc;

use litesmith_kernels::Cpu;

use crate::graph::MOST_TRACKED;
use crate::ops::{Known, Types};
use crate::{Constant, DType, Dim, Dims, Frame, Graph, Machine, Node, Op, Origin, Quantization};
use crate::{Result, Tensor, Type, Value, Values, ensure};

/// Folding may make a constant of this many bytes out of smaller ones. Anything larger stays a
/// broadcast or a cast, so that files do not grow.
const LARGEST_EXPANSION: usize = 64 * 1024;
/// Likewise where it takes one constant many times, as doubling again and again has no other bound.
const LARGEST_REPETITION: usize = 64 << 20;
/// Fewer weights than this are not worth storing in fewer bits.
pub const SMALLEST_NARROW_WEIGHTS: usize = 1024;
/// Bounds inlining and unrolling.
const MOST_NODES: usize = 20_000_000;

pub struct Builder {
    pub(crate) graph: Graph,
    /// Given to the nodes made from now on.
    pub origin: Origin,
    pub(crate) folds: bool,
    pub(crate) merges: bool,
}

impl Default for Builder {
    fn default() -> Self {
        Self { graph: Graph::default(), origin: Origin::default(), folds: true, merges: true }
    }
}

impl Deref for Builder {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        &self.graph
    }
}

impl AsMut<Self> for Builder {
    fn as_mut(&mut self) -> &mut Self {
        self
    }
}

impl Builder {
    /// A builder that makes exactly the ops it is given.
    pub fn verbatim() -> Self {
        Self { folds: false, merges: false, ..Self::default() }
    }

    pub fn input(&mut self, ty: Type) -> Result<Value> {
        ty.check()?;
        Ok(self.graph.add_input(ty))
    }

    pub fn finish(mut self, outputs: &[Value]) -> Graph {
        self.graph.set_outputs(outputs);
        if self.merges {
            self.graph.erase_unused();
        }
        self.graph
    }

    pub fn literal(&mut self, constant: impl Into<Constant>) -> Value {
        self.graph.add_constant(constant.into(), None)
    }

    pub fn quantized_literal(
        &mut self,
        constant: Constant,
        grid: Option<Arc<Quantization>>,
    ) -> Value {
        self.graph.add_constant(constant, grid)
    }

    pub fn scalar(&mut self, dtype: DType, number: f64) -> Value {
        self.literal(Tensor::from_f64s(dtype, &[], &[number]))
    }

    /// An `i32` vector. Numbers saturate, which keeps the meaning of a slice's bounds.
    pub fn vector(&mut self, numbers: &[i64]) -> Value {
        let narrow = |&number: &i64| number.clamp(i32::MIN.into(), i32::MAX.into()) as i32;
        self.literal(Tensor::new(&[numbers.len()], &numbers.iter().map(narrow).collect::<Vec<_>>()))
    }

    /// Makes an op that has one result.
    pub fn op(&mut self, op: impl Into<Op>) -> Result<Value> {
        Ok(self.op_as(op.into(), &[])?[0])
    }

    pub fn op_with_results(&mut self, op: impl Into<Op>) -> Result<Values> {
        self.op_as(op.into(), &[])
    }

    /// Makes an op whose results have the `declared` types' quantization, which cannot be
    /// inferred, and whatever those know better of their shapes.
    pub fn op_as(&mut self, op: Op, declared: &[Type]) -> Result<Values> {
        if let Some(node) = self.equal_node(&op, declared) {
            return Ok(self.results(node).into());
        }
        let (types, sizes) = self.facts(&op, declared)?;
        if let Some(folded) = self.fold(&op, &types, sizes.as_deref())? {
            return Ok(folded);
        }
        ensure!(self.node_count() < MOST_NODES, "the model is over the limit of {MOST_NODES} ops");
        let node = self.graph.add_node(op, types, self.origin.clone());
        let results = Values::from(self.results(node));
        if sizes.is_some() {
            self.graph.set_facts(results[0], self.type_of(results[0]).clone(), sizes);
        }
        if self.merges {
            self.graph.remember(node);
        }
        Ok(results)
    }

    /// Copies `graph` in, applied to `arguments`, and returns its outputs.
    pub fn inline(&mut self, graph: &Graph, arguments: &[Value]) -> Result<Values> {
        self.inline_with(graph, arguments, |builder, node, op| {
            let types: Types =
                graph.results(node).iter().map(|&v| graph.type_of(v).clone()).collect();
            builder.op_as(op, &types)
        })
    }

    /// Like [`Builder::inline`], but `make` builds each node, given its op on the new operands.
    pub fn inline_with(
        &mut self,
        graph: &Graph,
        arguments: &[Value],
        mut make: impl FnMut(&mut Self, Node, Op) -> Result<Values>,
    ) -> Result<Values> {
        ensure!(
            arguments.len() == graph.inputs().len(),
            "a region gets the wrong number of arguments"
        );
        let mut copies = vec![None; graph.value_count()];
        graph
            .inputs()
            .iter()
            .zip(arguments)
            .for_each(|(old, new)| copies[old.index()] = Some(*new));
        let copy = |builder: &mut Self, copies: &[Option<Value>], value: Value| {
            copies[value.index()].unwrap_or_else(|| {
                let constant = graph.constant(value).expect("operands come first").clone();
                builder.quantized_literal(constant, graph.type_of(value).quantization.clone())
            })
        };
        let outer = self.origin.clone();
        for node in graph.schedule() {
            let own = Some(graph.origin_of(node)).filter(|origin| !origin.names().is_empty());
            self.origin = own.unwrap_or(&outer).clone();
            let op = graph.op_of(node).with_operands(|value| copy(self, &copies, value));
            let results = make(self, node, op).map_err(|error| error.at(graph.origin_of(node)))?;
            graph
                .results(node)
                .iter()
                .zip(results)
                .for_each(|(old, new)| copies[old.index()] = Some(new));
        }
        self.origin = outer;
        Ok(graph.outputs().iter().map(|&output| copy(self, &copies, output)).collect())
    }

    /// Records what the source knows of a computed value's shape.
    pub fn refine(&mut self, value: Value, known: &Type) -> Result<()> {
        let ty = self.type_of(value).meet(known)?;
        ty.check()?;
        if self.producer(value).is_some() {
            let sizes = self.tracked(value).map(Dims::from);
            self.graph.set_facts(value, ty, sizes);
        }
        Ok(())
    }

    pub(crate) fn equal_node(&self, op: &Op, declared: &[Type]) -> Option<Node> {
        let same_grids = |&node: &Node| {
            let mut pairs = self.results(node).iter().zip(declared);
            pairs.all(|(&result, ty)| self.type_of(result).quantization == ty.quantization)
        };
        self.find(op).filter(|_| self.merges && op.is_pure()).filter(same_grids)
    }

    /// The types of an op's results, and the symbolic elements of a small integer result.
    pub(crate) fn facts(&self, op: &Op, declared: &[Type]) -> Result<(Types, Option<Dims>)> {
        let mut types = op.infer(&self.graph)?;
        ensure!(declared.is_empty() || declared.len() == types.len(), "wrong number of results");
        for (ty, declared) in types.iter_mut().zip(declared) {
            *ty = Type { quantization: declared.quantization.clone(), ..ty.meet(declared)? };
        }
        types.iter().try_for_each(Type::check)?;
        let tracked = match &types[..] {
            [ty] if ty.dtype.is_index() && !ty.is_quantized() => ty.element_count().size(),
            _ => None,
        };
        let sizes = tracked
            .filter(|&count| count <= MOST_TRACKED)
            .and_then(|count| op.meaning().track(&self.graph).filter(|sizes| sizes.len() == count));
        Ok((types, sizes))
    }

    /// The op's results as constants, if they are known now and worth storing.
    pub(crate) fn fold(
        &mut self,
        op: &Op,
        types: &[Type],
        sizes: Option<&[Dim]>,
    ) -> Result<Option<Values>> {
        if !self.folds {
            return Ok(None);
        }
        let operands = op.operands();
        let constants: Option<Vec<&Constant>> =
            operands.iter().map(|&v| self.constant(v)).collect();
        let Some(constants) = constants else {
            let numbers =
                sizes.and_then(|sizes| sizes.iter().map(Dim::fixed).collect::<Option<Vec<_>>>());
            return Ok(numbers.map(|numbers| {
                let shape = types[0].extents().expect("tracked values have fixed shapes");
                [self.literal(Tensor::from_i64s(types[0].dtype, &shape, &numbers))][..].into()
            }));
        };
        // Quantized constants carry trained parameters, and those in half floats their small size,
        // which folding would lose. Vectors are too small to matter, and rules want to see them.
        let quantized =
            operands.iter().map(|&v| self.type_of(v)).chain(types).any(Type::is_quantized);
        let narrow = match op {
            Op::Cast(_) => {
                constants[0].dtype() == DType::F16
                    && constants[0].shape().len() > 1
                    && constants[0].len() >= SMALLEST_NARROW_WEIGHTS
            }
            _ => matches!(op, Op::FakeQuantize(_)),
        };
        if quantized && op.only_moves() {
            return Ok(self.move_quantized(op, &types[0]).map(|moved| [moved][..].into()));
        }
        let bytes = |ty: &Type| ty.element_count().size().unwrap_or(0) * ty.dtype.width();
        let sizes = || operands.iter().zip(&constants).map(|(v, c)| (v, c.byte_len()));
        let mut allowance = sizes().map(|(_, bytes)| bytes).sum::<usize>();
        if allowance > LARGEST_REPETITION {
            let distinct = rustc_hash::FxHashMap::from_iter(sizes());
            allowance = LARGEST_REPETITION.max(distinct.values().sum());
        }
        let expands = types.iter().map(bytes).sum::<usize>() > allowance.max(LARGEST_EXPANSION);
        if quantized || narrow || expands || !op.regions().is_empty() || !op.is_pure() {
            return Ok(None);
        }
        // Kernels may work along the other axes of an empty result, which can be of any size.
        let empty = |ty: &Type| Some((ty.dtype, ty.extents().filter(|shape| shape.contains(&0))?));
        if let Some(all) = types.iter().map(empty).collect::<Option<Vec<_>>>() {
            return Ok(Some(all.iter().map(|(dtype, shape)| self.zeros(*dtype, shape)).collect()));
        }
        let recipe = types.first().and_then(Type::extents);
        if let Some(recipe) = recipe.and_then(|shape| op.meaning().recipe(&self.graph, &shape)) {
            return Ok(Some([self.literal(recipe)][..].into()));
        }
        let frame =
            Operands(operands.iter().zip(constants).map(|(&v, c)| (v, c.to_tensor())).collect());
        let results =
            Machine::new(Cpu::threaded()).evaluate(&self.graph, op, types, &frame, None)?;
        Ok(Some(results.into_iter().map(|tensor| self.literal(tensor)).collect()))
    }

    /// Folds an op that moves the elements of a constant with one scale.
    fn move_quantized(&mut self, op: &Op, result: &Type) -> Option<Value> {
        let grid = self.type_of(op.operands()[0]).quantization.clone();
        let keeps_grid = grid.as_ref()?.is_per_tensor() && grid == result.quantization;
        let moved = op.meaning().recipe(&self.graph, &result.extents().filter(|_| keeps_grid)?)?;
        Some(self.quantized_literal(moved, grid))
    }
}

struct Operands(rustc_hash::FxHashMap<Value, Tensor>);

impl Frame for Operands {
    fn tensor(&self, value: Value) -> &Tensor {
        &self.0[&value]
    }

    fn run_region(&self, _: usize, _: Vec<Tensor>, _: &mut Machine) -> Result<Vec<Tensor>> {
        unreachable!("ops with regions are not folded")
    }
}
