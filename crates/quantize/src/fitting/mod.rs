//! Chooses each layer's weights so that its result on the quantized model's own inputs is as near
//! as can be to the float model's.
//!
//! A few samples go through both graphs in step while the quantized one is built. At a layer,
//! `moments` sums up what the two inputs look like. Its weights are then refitted by least squares,
//! which makes up for errors before it, and `rounding` lets each weight make up for the rounding
//! of the others, as GPTQ does. The bias takes what is left on average.

mod moments;
mod patches;
mod rounding;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use litesmith_exec::{Lockstep, Program, to_edge};
use litesmith_ir::ops::Dequantize;
use litesmith_ir::{Graph, Machine, Node, Op, Result, Tensor, Value};
use litesmith_kernels::Cpu;
pub(crate) use moments::Moments;
use patches::{Geometry, Patches};
use rayon::prelude::*;

use crate::plan::Plan;
use crate::settings::Budget;

/// The share of the mean variance that is added to each, for what the samples did not show.
const DAMPING: f32 = 0.01;
const TABLE_DAMPING: f32 = 0.3;

/// `old` values are those of the float graph, and `new` ones those of the quantized one.
pub(crate) struct Fitter<'a> {
    graph: &'a Graph,
    budget: Budget,
    samples: Vec<Vec<Tensor>>,
    float: Lockstep,
    quantized: Lockstep,
    /// By old value: how many of the nodes to come need it on their way to a layer.
    uses: Vec<usize>,
    live: HashMap<Value, Value>,
    patches: [Patches; 2],
    /// Layers side by side, as in attention, share their input's moments.
    latest: Option<(Value, Geometry, Arc<Moments>)>,
}

impl<'a> Fitter<'a> {
    /// `new` has only its inputs so far, and `inputs` are what stands for the old ones.
    pub fn new(
        plan: &Plan<'a>,
        budget: Budget,
        samples: Vec<Vec<Tensor>>,
        new: &Graph,
        inputs: &[Value],
    ) -> Result<Self> {
        let (graph, mut uses) = (plan.graph, vec![0; plan.graph.value_count()]);
        for &node in plan.order.iter().rev() {
            if graph.op_of(node).weights().is_some()
                || graph.results(node).iter().any(|result| uses[result.index()] > 0)
            {
                graph.op_of(node).operands().iter().for_each(|operand| uses[operand.index()] += 1);
            }
        }
        let at_edges = |sample: &Vec<Tensor>| {
            let edge = |(tensor, &input): (&Tensor, &Value)| match new.type_of(input) {
                ty if ty.dtype == tensor.dtype() => tensor.clone(),
                ty => to_edge(tensor.clone(), ty),
            };
            sample.iter().zip(new.inputs()).map(edge).collect()
        };
        let mut quantized = Lockstep::new(new.inputs(), samples.iter().map(at_edges));
        inputs.iter().try_for_each(|&input| quantized.compute(new, input))?;
        let (float, live) = (
            Lockstep::new(graph.inputs(), samples.clone()),
            graph.inputs().iter().copied().zip(inputs.iter().copied()).collect(),
        );
        Ok(Self {
            graph,
            budget,
            samples,
            float,
            quantized,
            uses,
            live,
            patches: Default::default(),
            latest: None,
        })
    }

    /// Takes the samples past `node`, whose results are now `news`.
    pub fn advance(&mut self, node: Node, new: &Graph, news: &[Value]) -> Result<()> {
        let (graph, op) = (self.graph, self.graph.op_of(node));
        let mut is_counted = op.weights().is_some();
        for (&old, &value) in
            graph.results(node).iter().zip(news).filter(|(old, _)| self.uses[old.index()] > 0)
        {
            self.float.compute(graph, old)?;
            self.quantized.compute(new, value)?;
            self.live.insert(old, value);
            is_counted = true;
        }
        op.operands()
            .iter()
            .filter(|_| is_counted)
            .for_each(|operand| self.uses[operand.index()] -= 1);
        self.live.retain(|old, _| self.uses[old.index()] > 0);
        self.float.keep_only(&self.live.keys().copied().collect());
        let mut kept: HashSet<Value> = self.live.values().copied().collect();
        for node in self.live.values().filter_map(|&value| new.producer(value)) {
            // A later op may take the integers, and not the floats that were made of them.
            if let Op::Dequantize(Dequantize { input }) = *new.op_of(node) {
                kept.insert(input);
            }
        }
        self.quantized.keep_only(&kept);
        Ok(())
    }

    /// Of the layer `node`, which will take `input`. None for a layer that is not fitted.
    pub fn moments(
        &mut self,
        node: Node,
        new: &Graph,
        input: Value,
    ) -> Result<Option<Arc<Moments>>> {
        let Some((old, geometry)) = Geometry::of(self.graph, node) else { return Ok(None) };
        if !self.latest.as_ref().is_some_and(|latest| (latest.0, &latest.1) == (input, &geometry)) {
            self.quantized.compute(new, input)?;
            let rows = geometry.rows(&self.budget);
            let [given, wanted] = &mut self.patches;
            rayon::join(
                || given.take(&geometry, &self.quantized.tensors(input), new.type_of(input), rows),
                || wanted.take(&geometry, &self.float.tensors(old), self.graph.type_of(old), rows),
            );
            let moments = Moments::new(&geometry, &self.budget, given, Some(wanted), DAMPING);
            self.latest = moments.map(|moments| (input, geometry, Arc::new(moments)));
        }
        Ok(self.latest.as_ref().map(|latest| latest.2.clone()))
    }

    /// The moments of a layer further on, from the float graph alone. Its filter is a table too, for
    /// which all errors count alike.
    pub fn look_ahead(&self, node: Node) -> Result<Option<Moments>> {
        let Some((old, geometry)) = Geometry::of(self.graph, node) else { return Ok(None) };
        let program = Program::new(self.graph)?;
        let input = |machine: &mut Machine, sample: &Vec<Tensor>| {
            let mut seen = None;
            let mut keep = |value: Value, tensor: &mut Tensor| {
                if value == old {
                    seen = Some(tensor.clone());
                }
            };
            program.run(sample.clone(), machine, &mut keep)?;
            Ok(seen.expect("a layer's input is computed"))
        };
        let inputs = self
            .samples
            .par_iter()
            .map_init(|| Machine::new(Cpu::serial()), input)
            .collect::<Result<Vec<Tensor>>>()?;
        let mut patches = Patches::default();
        patches.take(
            &geometry,
            &Vec::from_iter(&inputs),
            self.graph.type_of(old),
            geometry.rows(&self.budget),
        );
        Ok(Moments::new(&geometry, &self.budget, &mut patches, None, TABLE_DAMPING))
    }
}
