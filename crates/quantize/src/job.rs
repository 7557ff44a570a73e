//! Quantizes a model's functions, one after another.

use std::collections::HashSet;

use litesmith_ir::events::{Event, Listener};
use litesmith_ir::{Constant, Function, Graph, Module, Result};
use litesmith_target::Target;

use crate::assess::Reference;
use crate::rebuild::SharedWeights;
use crate::trials::{Attempt, Trials};
use crate::{Assessment, Blame, POOR_SQNR_DB, Samples, Settings, Survey, widen};

pub struct Job<'a> {
    /// Its recipe gains the layers that were widened.
    pub settings: Settings,
    /// Whether to find what each layer costs the outputs, which changes no result.
    pub blames: bool,
    pub(crate) module: &'a Module,
    pub(crate) target: &'a Target,
    pub(crate) listener: &'a Listener<'a>,
    pub(crate) shared: SharedWeights,
}

pub struct Outcome {
    pub graph: Graph,
    /// Empty without samples.
    pub assessment: Assessment,
    pub widened: Vec<String>,
    /// The guiltiest first, if the job blames and there are samples.
    pub blamed: Vec<Blame>,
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
        Self { settings, blames: false, module, target, listener, shared }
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
        let blamed = match self.blames && samples.is_some() {
            true => trials.blame(&attempt, widen::BLAMED_ON)?,
            false => Vec::new(),
        };
        let Attempt { recipe, graph, shared, assessment, widened, .. } = attempt;
        (self.settings.recipe, self.shared) = (recipe, shared);
        Ok(Outcome { graph, assessment, widened, blamed })
    }
}
