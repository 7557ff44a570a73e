//! Quantizes a model's functions, one after another.

use std::collections::HashSet;

use litesmith_ir::events::{Event, Listener, stage};
use litesmith_ir::{Constant, Diagnostic, Function, Graph, Module, Result, error};
use litesmith_target::Target;

use crate::assess::{Blame, Reference};
use crate::plan::{Plan, is_product};
use crate::ranges::Ranges;
use crate::rebuild::{Edge, Rebuild, Rebuilt, SharedWeights};
use crate::samples::spread;
use crate::settings::Budget;
use crate::{
    Assessment, POOR_SQNR_DB, Recipe, Samples, Settings, Statistics, Survey, clipping, equalise,
    widen,
};

/// The samples that go through the model in step may take about this many bytes.
const FITTING_MEMORY: usize = 1 << 30;
/// How many tensors of the largest size a sample holds at once, in both graphs together.
const TENSORS_HELD: usize = 6;
const NAMED_LAYERS: usize = 3;

pub struct Job<'a> {
    /// Its recipe gains the layers that were widened.
    pub settings: Settings,
    module: &'a Module,
    target: &'a Target,
    listener: &'a Listener<'a>,
    shared: SharedWeights,
}

pub struct Outcome {
    pub graph: Graph,
    /// Empty without samples.
    pub assessment: Assessment,
    pub widened: Vec<String>,
}

/// One function, quantized by one recipe.
pub(crate) struct Attempt {
    pub recipe: Recipe,
    /// The float graph with its channels equalised.
    pub float: Graph,
    pub rebuilt: Rebuilt,
    pub shared: SharedWeights,
    pub assessment: Assessment,
    pub widened: Vec<String>,
}

/// All that attempts at one function have in common.
pub(crate) struct Trials<'a> {
    job: &'a Job<'a>,
    statistics: &'a Statistics,
    samples: Option<&'a dyn Samples>,
    reference: Reference<'a>,
}

impl<'a> Job<'a> {
    /// The module's functions must be prepared.
    pub fn new(
        module: &'a Module,
        settings: Settings,
        target: &'a Target,
        listener: &'a Listener,
    ) -> Self {
        let (mut seen, mut shared) = (HashSet::new(), SharedWeights::default());
        for function in module.functions.iter().filter(|_| module.functions.len() > 1) {
            let mut own = HashSet::<Constant>::new();
            function.graph.walk(&mut |graph, node| {
                own.extend(
                    graph.op_of(node).weights().and_then(|weights| graph.weight(weights.filter)),
                )
            });
            shared.filters.extend(own.into_iter().filter(|filter| !seen.insert(filter.clone())));
        }
        Self { settings, module, target, listener, shared }
    }

    /// `survey` is of the `samples`, if there are any.
    pub fn quantize(
        &mut self,
        function: &Function,
        samples: Option<&dyn Samples>,
        survey: &Survey,
    ) -> Result<Outcome> {
        let (indices, expected): (Vec<usize>, Vec<_>) =
            survey.expected.iter().map(|(index, outputs)| (*index, &outputs[..])).unzip();
        let inputs = samples.map_or(Ok(Vec::new()), |samples| samples.get_all(&indices))?;
        let reference = Reference { function, cases: inputs.into_iter().zip(expected).collect() };
        let trials = Trials { job: self, statistics: &survey.statistics, samples, reference };
        let mut attempt = trials.attempt(self.settings.recipe.clone())?;
        match self.settings.min_sqnr {
            Some(wanted) if !attempt.assessment.reaches(wanted) => {
                attempt = widen::widen(&trials, &self.settings, attempt, wanted)?
            }
            None if !attempt.assessment.reaches(POOR_SQNR_DB) => {
                (self.listener)(Event::Warning(trials.warning(&attempt)?))
            }
            _ => (),
        }
        let Attempt { recipe, rebuilt, shared, assessment, widened, .. } = attempt;
        (self.settings.recipe, self.shared) = (recipe, shared);
        Ok(Outcome { graph: rebuilt.graph, assessment, widened })
    }
}

impl Trials<'_> {
    /// What becomes of the inputs and of the outputs. State stays in floats unless those are ruled
    /// out, and then has one grid for reading and writing.
    fn edges(&self) -> [Vec<Edge>; 2] {
        let Function { input_names, output_names, reads, writes, graph, .. } =
            self.reference.function;
        let (settings, module) = (&self.job.settings, self.job.module);
        let state = |&variable: &usize| {
            let users = module.functions.iter().filter(|function| {
                function.reads.contains(&variable) || function.writes.contains(&variable)
            });
            let dtype = settings
                .recipe
                .mode
                .activations()
                .filter(|_| settings.integer_only && users.count() == 1);
            let read = reads.iter().zip(&graph.inputs()[input_names.len()..]);
            let values = read
                .chain(writes.iter().zip(&graph.outputs()[output_names.len()..]))
                .filter(|(own, _)| **own == variable);
            Edge::covering(dtype, values.map(|(_, &value)| self.statistics.extremes(value)))
        };
        let named = settings.io_type.integers().map_or(Edge::Float, Edge::Integer);
        [(input_names, reads), (output_names, writes)].map(|(names, variables)| {
            std::iter::repeat_n(named.clone(), names.len())
                .chain(variables.iter().map(state))
                .collect()
        })
    }

    pub fn attempt(&self, recipe: Recipe) -> Result<Attempt> {
        let Job { target, listener, .. } = *self.job;
        let (settings, [inputs, outputs]) =
            (Settings { recipe, ..self.job.settings.clone() }, self.edges());
        let on_grids: Vec<bool> = outputs.iter().map(|edge| !matches!(edge, Edge::Float)).collect();
        let (float, statistics) = stage(listener, "equalise", None, || {
            let plan = Plan::new(
                &self.reference.function.graph,
                self.statistics,
                &settings,
                target,
                &on_grids,
            );
            check_ranges(&plan, self.samples.is_some())?;
            equalise::equalise(&plan, &self.job.shared.filters)
        })?;
        let plan = Plan::new(&float, &statistics, &settings, target, &on_grids);
        let (mut ranges, mut fitted, mut shared) =
            (Ranges::new(&plan), None, self.job.shared.clone());
        if let Some((budget, samples)) = settings.effort.budget().zip(self.samples) {
            let indices = spread(samples.count(), budget.samples, false);
            stage(listener, "clip", None, || {
                clipping::clip(&plan, &mut ranges, samples, &indices)
            })?;
            let indices =
                spread(samples.count(), affordable(&plan, &budget, samples.count()), false);
            fitted = Some((budget, samples.get_all(&indices)?));
        }
        let rebuilt = stage(listener, "quantize", Some(plan.order.len() as u64), || {
            Rebuild::new(&plan, &ranges, target, &mut shared, listener)
                .run([&inputs, &outputs], fitted)
        })?;
        let assessment = match self.samples {
            Some(_) => stage(listener, "assess", None, || self.reference.assess(&rebuilt.graph))?,
            None => Assessment::default(),
        };
        Ok(Attempt {
            recipe: settings.recipe,
            float,
            rebuilt,
            shared,
            assessment,
            widened: Vec::new(),
        })
    }

    pub fn blame(&self, attempt: &Attempt, cases: usize) -> Result<Vec<Blame>> {
        stage(self.job.listener, "rank layers", None, || {
            self.reference.blame(&attempt.float, &attempt.rebuilt, cases)
        })
    }

    fn warning(&self, attempt: &Attempt) -> Result<Diagnostic> {
        let (output, error) = attempt.assessment.worst().expect("an output is poor");
        let mut warning = error!("output `{output}` has an SQNR of only {:.1} dB", error.sqnr_db());
        // Where no product is to blame, a faint one would be named unjustly.
        let guilty = self
            .blame(attempt, 2)?
            .into_iter()
            .take_while(|layer| layer.noise > error.relative_noise() / 100.0);
        for Blame { name, op, noise } in guilty.take(NAMED_LAYERS) {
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
            && settings.recipe.choice(graph, node).mode.activations().is_some()
    };
    let obstacle = |&node| {
        error!("{} has no trained range for its input or its result", graph.op_of(node).name())
            .at(graph.origin_of(node))
            .help("pass `--calibration data.npz`, with some typical inputs under each input's name")
    };
    let obstacles: Vec<Diagnostic> = plan.order.iter().filter(lacks_range).map(obstacle).collect();
    match obstacles.is_empty() || has_samples || settings.only_trained {
        true => Ok(()),
        false => Err(Diagnostic::listing(
            format!("{} needs calibration data", settings.recipe.mode.name()),
            &obstacles,
        )),
    }
}
