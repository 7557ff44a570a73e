//! Takes one function through the steps of quantization, as often as it takes.

use std::collections::HashSet;

use litesmith_ir::events::{Listener, stage};
use litesmith_ir::{Diagnostic, Fault, Function, Graph, Result, Tensor, error};

use crate::assess::Reference;
use crate::blame::{Blame, blame};
use crate::plan::{Plan, is_product};
use crate::ranges::Ranges;
use crate::rebuild::{Edge, Rebuild, Rebuilt, SharedWeights};
use crate::samples::spread;
use crate::settings::Budget;
use crate::{Assessment, Job, Recipe, Samples, Settings, Statistics, equalise, sensitivity};

/// The samples that go through the model in step may take about this many bytes.
const FITTING_MEMORY: usize = 1 << 30;
/// How many tensors of the largest size a sample holds at once, in both graphs together.
const TENSORS_HELD: usize = 6;
const NAMED_LAYERS: usize = 3;

/// One function, quantized by one recipe.
pub(crate) struct Attempt {
    pub recipe: Recipe,
    /// The float graph with its channels equalised.
    pub float: Graph,
    pub statistics: Statistics,
    pub graph: Graph,
    pub shared: SharedWeights,
    pub assessment: Assessment,
    pub widened: Vec<String>,
}

/// All that attempts at one function have in common.
pub(crate) struct Trials<'a> {
    pub job: &'a Job<'a>,
    pub statistics: &'a Statistics,
    pub samples: Option<&'a dyn Samples>,
    pub reference: Reference<'a>,
}

impl Trials<'_> {
    /// What becomes of the inputs and of the outputs. State stays in floats unless those are ruled
    /// out, and then has one grid for reading and writing.
    fn edges(&self) -> [Vec<Edge>; 2] {
        let Function { input_names, output_names, reads, writes, graph, .. } =
            self.reference.function;
        let (settings, module) = (&self.job.settings, self.job.module);
        let in_integers = settings.integer_only || settings.quirks.integer_state;
        let state = |&variable: &usize| {
            let users = module.functions.iter().filter(|function| {
                function.reads.contains(&variable) || function.writes.contains(&variable)
            });
            let dtype =
                settings.recipe.mode.activations().filter(|_| in_integers && users.count() == 1);
            let read = reads.iter().zip(&graph.inputs()[input_names.len()..]);
            let values = read
                .chain(writes.iter().zip(&graph.outputs()[output_names.len()..]))
                .filter(|(own, _)| **own == variable);
            Edge::covering(dtype, values.map(|(_, &value)| self.statistics.extremes(value)))
        };
        [(input_names, reads, settings.input_type), (output_names, writes, settings.output_type)]
            .map(|(names, variables, ty)| {
                std::iter::repeat_n(ty.integers().map_or(Edge::Float, Edge::Integer), names.len())
                    .chain(variables.iter().map(state))
                    .collect()
            })
    }

    fn plan<'p>(
        &self,
        graph: &'p Graph,
        statistics: &'p Statistics,
        settings: &'p Settings,
    ) -> Plan<'p> {
        let [_, outputs] = self.edges();
        let on_grids = Vec::from_iter(outputs.iter().map(|edge| !matches!(edge, Edge::Float)));
        Plan::new(graph, statistics, settings, self.job.target, &on_grids)
    }

    fn rebuild(
        &self,
        plan: &Plan,
        shared: &mut SharedWeights,
        fitted: Option<(Budget, Vec<Vec<Tensor>>)>,
        listener: &Listener,
    ) -> Result<Rebuilt> {
        let [inputs, outputs] = self.edges();
        Rebuild::new(plan, &Ranges::new(plan), self.job.target, shared, listener)
            .run([&inputs, &outputs], fitted)
    }

    pub fn attempt(&self, recipe: Recipe) -> Result<Attempt> {
        let (listener, settings) =
            (self.job.listener, Settings { recipe, ..self.job.settings.clone() });
        let plan = self.plan(&self.reference.function.graph, self.statistics, &settings);
        check_ranges(&plan, self.samples.is_some())?;
        let (mut costs, mut fitted) = (sensitivity::assume(&plan, &Ranges::new(&plan)), None);
        if let Some((budget, samples)) = settings.effort.budget().zip(self.samples) {
            let indices = spread(samples.count(), budget.probes, true);
            stage(listener, "weigh errors", None, || {
                sensitivity::measure(&plan, &mut costs, samples, &indices)
            })?;
            let indices =
                spread(samples.count(), affordable(&plan, &budget, samples.count()), false);
            fitted = Some((budget, samples.get_all(&indices)?));
        }
        let (float, statistics) = stage(listener, "equalise", None, || {
            equalise::equalise(&plan, &costs, &self.job.shared.filters)
        })?;
        let (plan, mut shared) =
            (self.plan(&float, &statistics, &settings), self.job.shared.clone());
        let steps = Some(plan.order.len() as u64);
        let Rebuilt { graph, .. } = stage(listener, "quantize", steps, || {
            self.rebuild(&plan, &mut shared, fitted, listener)
        })?;
        let assessment = match self.samples {
            Some(_) => stage(listener, "assess", None, || self.reference.assess(&graph))?,
            None => Assessment::default(),
        };
        Ok(Attempt {
            recipe: settings.recipe,
            float,
            statistics,
            graph,
            shared,
            assessment,
            widened: Vec::new(),
        })
    }

    /// A fitted layer makes up for the errors before it, and would seem wrong without them. So the
    /// layers are judged as plainly rounded, less the mean error that fitting would remove.
    pub fn blame(&self, attempt: &Attempt, cases: usize) -> Result<Vec<Blame>> {
        stage(self.job.listener, "rank layers", None, || {
            let settings = Settings { recipe: attempt.recipe.clone(), ..self.job.settings.clone() };
            let plan = self.plan(&attempt.float, &attempt.statistics, &settings);
            let plain = self.rebuild(&plan, &mut self.job.shared.clone(), None, &|_| ())?;
            let samples = self.reference.cases.iter().map(|(inputs, _)| &inputs[..]);
            // Equalising adds layers of its own, which no recipe can name.
            let (source, mut layers) =
                (&self.reference.function.graph, blame(&plan, &plain, samples, cases)?);
            let named = |node| {
                source
                    .origin_of(node)
                    .names()
                    .iter()
                    .map(move |name| (&**name, source.op_of(node).name()))
            };
            let known: HashSet<(&str, &str)> =
                source.schedule().into_iter().flat_map(named).collect();
            layers.retain(|layer| known.contains(&(layer.name.as_str(), layer.op)));
            Ok(layers)
        })
    }

    pub fn warning(&self, attempt: &Attempt) -> Result<Diagnostic> {
        let (output, error) = attempt.assessment.worst().expect("an output is poor");
        let mut warning = error!("output `{output}` has an SQNR of only {:.1} dB", error.sqnr_db());
        // Where no product is to blame, a faint one would be named unjustly.
        let guilty = self
            .blame(attempt, 2)?
            .into_iter()
            .take_while(|layer| layer.noise > error.relative_noise() / 100.0);
        for Blame { name, op, noise, .. } in guilty.take(NAMED_LAYERS) {
            warning = warning.note(format!(
                "the {op} `{name}` alone brings it down to {:.1} dB",
                -10.0 * noise.log10()
            ));
        }
        Ok(warning.help("`--min-sqnr DB` gives the guilty layers more bits, and `--quantize int16x8` gives them to all"))
    }
}

/// How many samples fit into memory together.
fn affordable(plan: &Plan, budget: &Budget, measured: usize) -> usize {
    let operands = plan.order.iter().flat_map(|&node| plan.graph.op_of(node).operands());
    let largest =
        operands.map(|value| plan.statistics.of(value).seen as usize / measured).max().unwrap_or(0);
    (FITTING_MEMORY / (TENSORS_HELD * size_of::<f32>() * largest.max(1))).clamp(1, budget.samples)
}

/// Refuses a product that is meant to be integer, but lacks the ranges that data would have given.
fn check_ranges(plan: &Plan, has_samples: bool) -> Result<()> {
    let (graph, settings) = (plan.graph, plan.settings);
    let lacks_range = |&&node: &&litesmith_ir::Node| {
        let channels = plan.statistics.of(graph.results(node)[0]);
        is_product(graph.op_of(node))
            && plan.precision(node).is_none()
            && channels.seen == 0
            && !channels.infinite
            && settings.choice(graph, node).mode.activations().is_some()
    };
    let obstacle = |&node| {
        error!("{} has no trained range for its input or its result", graph.op_of(node).name())
            .at(graph.origin_of(node))
            .help("pass `--calibration data.npz`, with some typical inputs under each input's name")
    };
    let obstacles: Vec<Diagnostic> = plan.order.iter().filter(lacks_range).map(obstacle).collect();
    let may_stay_float = settings.only_trained || settings.quirks.partly_trained;
    match obstacles.is_empty() || has_samples || may_stay_float {
        true => Ok(()),
        false => Err(Diagnostic::listing(
            format!("{} needs calibration data", settings.recipe.mode.name()),
            &obstacles,
        )
        .blame(Fault::Data)),
    }
}
