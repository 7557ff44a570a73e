//! What to try next. Each step follows from a measured fact, and names only options that the
//! conversion's format, target and other options allow.

use litesmith_ir::{DType, Module, Op, SMALLEST_NARROW_WEIGHTS};
use litesmith_optimize::make_channels_last;
use litesmith_quantize::{Blame, POOR_SQNR_DB, Settings, widened_recipe};
use litesmith_target::{Runtime, Target};

use super::facts::{Baseline, Facts};
use super::figures::{decibels, percent};
use super::rows::Row;
use crate::source::Source;
use crate::words::{DecimalBytes, plural, tallied};
use crate::{Effort, Format, IoType, Options, Quantize, Summary};

/// Above this, more accuracy is hardly worth time or bytes.
const AMPLE_SQNR_DB: f64 = 30.0;
/// With fewer calibration samples, the default effort leaves none unused.
const FITTED_SAMPLES: usize = 16;
const MOST_WIDENED: usize = 5;

#[derive(Default)]
pub(super) struct Step {
    pub title: String,
    pub reason: String,
    /// For the same command, in place of any options with the same names.
    pub options: Option<String>,
    /// The text of `recipe.toml`.
    pub recipe: Option<String>,
    /// Another command.
    pub command: Option<String>,
}

fn step(title: impl Into<String>, reason: impl Into<String>) -> Step {
    Step { title: title.into(), reason: reason.into(), ..Step::default() }
}

impl Step {
    fn with(self, options: impl Into<String>) -> Self {
        Self { options: Some(options.into()), ..self }
    }
}

/// A finished conversion.
#[derive(Clone, Copy)]
pub(crate) struct Conversion<'a> {
    pub module: &'a Module,
    pub options: &'a Options,
    pub format: Format,
    pub target: &'a Target,
    pub summary: &'a Summary,
    /// Of a model that was quantized.
    pub baseline: Option<&'a Baseline>,
    pub kind: Source,
}

pub(super) fn after_comparison(facts: &Facts) -> Vec<Step> {
    let mut steps = Vec::new();
    if facts.subject.data.is_none() {
        let reason = "The inputs were random numbers, which excite a model unlike real ones.";
        steps.push(step("Measure on real inputs", reason).with("--data DATA.npz"));
    }
    let poor = facts.worst_output().filter(|(_, error, own)| error.sqnr_db() < own.threshold);
    let Some((output, _, measured)) = poor else { return steps };
    let is_poor = |row: &&Row| {
        row.layer.as_ref().is_some_and(|own| own.deviation.sqnr_db() < measured.threshold)
    };
    let start = format!("Output `{output}` is under {} dB", measured.threshold);
    steps.push(match facts.rows.iter().find(is_poor) {
        Some(row) => step(
            format!("Look at `{}`", row.name()),
            format!("{start}, and this is the first layer that is."),
        ),
        None => step(
            "Check that the models take and give the same",
            format!(
                "{start}, but no layer that both have is. Compare their inputs' scaling \
                and their last layers."
            ),
        ),
    });
    if facts.rows.iter().any(|row| row.on_integers) {
        let reason = "A conversion's report ranks the layers by what each costs the \
            outputs, and gives a recipe for the worst.";
        let command = "litesmith convert MODEL -o model.tflite --quantize int8 \
            --calibration DATA.npz --report report.html";
        steps
            .push(Step { command: Some(command.into()), ..step("Find the guilty layers", reason) });
    }
    steps
}

impl Conversion<'_> {
    pub(super) fn advice(&self, facts: &Facts) -> Vec<Step> {
        let mut steps = match self.baseline.filter(|own| !own.settings.only_trained) {
            Some(baseline) => self.for_quantized(facts, baseline),
            None => self.for_floats(facts),
        };
        steps.extend(
            [self.fallbacks(facts), self.open_batch(), self.layout(facts)].into_iter().flatten(),
        );
        steps
    }

    /// What a user's own device takes cannot be told without trying.
    fn allows(&self, mode: Quantize) -> bool {
        let targets = &self.options.targets;
        let among = |names: &[&str]| targets.iter().all(|name| names.contains(&name.as_str()));
        let is_micro = self.target.runtime() == Runtime::Micro;
        let fits = match mode {
            Quantize::Int8 => among(&["cpu", "gpu", "micro"]),
            Quantize::Int16x8 => among(&["cpu", "micro"]),
            Quantize::Float16 => !is_micro && among(&["cpu", "gpu"]),
            _ => !is_micro && among(&["cpu"]),
        };
        fits && self.options.runtime_version.is_none() && self.options.recipe.is_none()
    }

    fn for_floats(&self, facts: &Facts) -> Vec<Step> {
        let mut steps = Vec::new();
        let poor = facts.worst_output().filter(|(_, error, own)| error.sqnr_db() < own.threshold);
        if let Some((output, error, _)) = poor.filter(|_| !self.options.verify) {
            let reason = format!(
                "Output `{output}` has {}, which is more than rounding. This names the \
                 layer where the file parts from its source.",
                decibels(error)
            );
            steps.push(step("Verify the file", reason).with("--verify"));
        }
        let is_wide = |row: &Row| {
            let wide = |(own, ty, _): &(litesmith_ir::Constant, litesmith_ir::Type, _)| {
                ty.dtype == DType::F32 && own.len() >= SMALLEST_NARROW_WEIGHTS
            };
            row.multiply_adds > 0 && row.weights.as_ref().is_some_and(wide)
        };
        let wide = facts.total(|row| if is_wide(row) { row.bytes } else { 0 });
        let narrower = [(Quantize::Dynamic, "a quarter"), (Quantize::Float16, "half")];
        let narrower = narrower.into_iter().find(|(mode, _)| self.allows(*mode));
        if let Some((mode, part)) = narrower.filter(|_| wide > facts.subject.bytes[1] / 4) {
            let reason = format!(
                "Layers hold {} of float32 weights. This takes them to {part}, and needs no data.",
                DecimalBytes(wide)
            );
            steps.push(step("Shrink the weights", reason).with(quantize(mode)));
        }
        let floats = facts.total(|row| if row.on_integers { 0 } else { row.multiply_adds });
        let all = facts.total(|row| row.multiply_adds);
        if floats > all / 2 && facts.obstacle.is_none() && self.allows(Quantize::Int8) {
            let reason = format!(
                "{} of the multiply-adds are in floats. int8 needs about 100 real inputs to \
                 calibrate on.",
                percent(floats as f64 / all as f64)
            );
            let options = quantize(Quantize::Int8) + " --calibration DATA.npz";
            steps.push(step("Compute on integers", reason).with(options));
        }
        steps
    }

    fn for_quantized(&self, facts: &Facts, baseline: &Baseline) -> Vec<Step> {
        let mut steps = Vec::new();
        match facts.worst_output().map(|(_, error, _)| error) {
            None => (),
            Some(_) if facts.subject.data.is_none() => {
                let reason = "The errors here are those on random numbers, which say little \
                    about real inputs. With data, weights in integers are also fitted to it.";
                steps.push(step("Give real inputs", reason).with("--calibration DATA.npz"));
            }
            Some(error) if error.sqnr_db() < AMPLE_SQNR_DB => {
                steps.extend(self.more_accuracy(baseline, error));
            }
            Some(error) => steps.extend(self.fewer_bits(facts, baseline, error)),
        }
        steps.extend(self.integer_edges(baseline));
        steps
    }

    fn more_accuracy(&self, baseline: &Baseline, error: &crate::Deviation) -> Vec<Step> {
        let (settings, found) = (&baseline.settings, decibels(error));
        let mut steps = Vec::from_iter(widen_guilty(baseline, error.relative_noise()));
        let samples = self.summary.calibration.iter().map(|input| input.samples).min().unwrap_or(0);
        match settings.effort {
            Effort::Fast => {
                let reason = format!("The worst output has {found}, and `fast` fits no weights.");
                steps.push(step("Spend more effort", reason).with("--effort balanced"));
            }
            _ if samples <= FITTED_SAMPLES => {
                let reason = format!(
                    "There are only {}, so the ranges may miss what real inputs reach. \
                     About 100 are enough.",
                    plural(samples, "sample")
                );
                steps.push(step("Calibrate on more data", reason));
            }
            Effort::Balanced => {
                let reason = format!(
                    "The worst output has {found}, with weights fitted on at most \
                     {FITTED_SAMPLES} of the {samples} samples."
                );
                steps.push(step("Spend more effort", reason).with("--effort thorough"));
            }
            Effort::Thorough => (),
        }
        let may_use_floats = !settings.integer_only && has_float_edges(settings);
        if may_use_floats && baseline.blamed.iter().any(|own| !own.is_empty()) {
            let wanted = (error.sqnr_db() + 2.0).max(POOR_SQNR_DB).ceil();
            let reason = format!(
                "This gives more bits to as few layers as bring every output from {found} \
                 to {wanted} dB."
            );
            steps.push(step("Ask for an accuracy", reason).with(format!("--min-sqnr {wanted}")));
        }
        let wider = match settings.recipe.mode {
            Quantize::Int8 => {
                Some((Quantize::Int16x8, "On a processor this is slower than floats."))
            }
            Quantize::WeightInt4 => Some((Quantize::Dynamic, "The weights take twice the bytes.")),
            _ => None,
        };
        let wider = wider.filter(|(mode, _)| error.sqnr_db() < POOR_SQNR_DB && self.allows(*mode));
        steps.extend(wider.map(|(mode, price)| {
            let reason = format!("Under {POOR_SQNR_DB} dB, users are likely to notice. {price}");
            step("Give every layer more bits", reason).with(quantize(mode))
        }));
        steps
    }

    fn fewer_bits(
        &self,
        facts: &Facts,
        baseline: &Baseline,
        error: &crate::Deviation,
    ) -> Option<Step> {
        let is_dense = |row: &Row| row.op == "fully_connected";
        let dense = facts.total(|row| if is_dense(row) { row.bytes } else { 0 });
        let (mode, gain) = match baseline.settings.recipe.mode {
            Quantize::Float16 => (Quantize::Dynamic, "halves the weights"),
            Quantize::Int16x8 if has_float_edges(&baseline.settings) => {
                (Quantize::Int8, "halves the activations, and is faster")
            }
            Quantize::Dynamic | Quantize::WeightInt8 if dense > facts.subject.bytes[1] / 2 => {
                (Quantize::WeightInt4, "nearly halves dense layers whose depth is a multiple of 32")
            }
            _ => return None,
        };
        let reason = format!("The worst output has {} to spend. This {gain}.", decibels(error));
        self.allows(mode).then(|| step("Try fewer bits", reason).with(quantize(mode)))
    }

    fn integer_edges(&self, baseline: &Baseline) -> Option<Step> {
        let (settings, floats) = (&baseline.settings, &self.summary.float_ops);
        if settings.recipe.mode != Quantize::Int8 || self.format == Format::SavedModel {
            return None;
        }
        if floats.is_empty() {
            let reason = "Every op is on integers, but the inputs and outputs are converted \
                from and to floats.";
            let applies = has_float_edges(settings) && settings.min_sqnr.is_none();
            return applies.then(|| step("Take and give integers", reason).with("--io-type int8"));
        }
        let reason = format!(
            "In floats: {}. This puts them on integers at some cost in accuracy, or lists \
             those that have no such form.",
            tallied(floats.iter().map(|(op, _)| op))
        );
        let is_chosen = settings.min_sqnr.is_some() || self.options.recipe.is_some();
        let options = "--integer-only --io-type int8";
        (!settings.integer_only && !is_chosen)
            .then(|| step("If the device has no floats", reason).with(options))
    }

    fn fallbacks(&self, facts: &Facts) -> Option<Step> {
        let placement = facts.placement.as_ref()?;
        let left = Vec::from_iter(placement.ops.iter().filter(|op| !op.passed_over.is_empty()));
        let device = &left.first()?.passed_over[0].0;
        let reason = format!(
            "It leaves {}, with {}. Replace them in the source, or cut them off with \
             `--inputs` or `--outputs` and do their work in the app.",
            tallied(left.iter().map(|placed| placed.op)),
            plural(placement.handovers, "handover")
        );
        Some(step(format!("Keep the whole model on {device}"), reason))
    }

    /// Only a first axis is sure to work at size 1. IR text takes no `--input-shape`.
    fn open_batch(&self) -> Option<Step> {
        let [function] = &self.module.functions[..] else { return None };
        let mut count = 0;
        function.graph.walk(&mut |graph, node| {
            count += usize::from(matches!(graph.op_of(node), Op::Shape(_)));
        });
        let open = function.inputs().filter(|(_, ty)| ty.extents().is_none());
        let option = |(name, ty): (&str, &litesmith_ir::Type)| {
            let rest = ty.shape[1..].iter().map(|size| Some(format!(",{}", size.fixed()?)));
            let rest = rest.collect::<Option<String>>().filter(|rest| !rest.is_empty())?;
            let is_plain = !name.starts_with('-') && !name.contains(char::is_control);
            let value = shlex::try_quote(name).ok().filter(|_| is_plain)?;
            Some(format!("--input-shape {value}=1{rest}"))
        };
        let options = open.map(option).collect::<Option<Vec<_>>>()?;
        let reason = format!(
            "The batch is open, so the model works out sizes as it runs, from {}. For one \
             sample at a time, that folds away.",
            plural(count, "shape op")
        );
        (count > 0 && !options.is_empty() && self.kind != Source::Ir)
            .then(|| step("Fix the batch size", reason).with(options.join(" ")))
    }

    /// Calibration data would have to be turned too.
    fn layout(&self, facts: &Facts) -> Option<Step> {
        let options = self.options;
        if options.channels_last
            || self.baseline.is_some()
            || self.target.runtime() != Runtime::Litert
        {
            return None;
        }
        let mut functions = self.module.functions.clone();
        let turned = Vec::from_iter(functions.iter_mut().flat_map(make_channels_last).flatten());
        let reason = format!(
            "Each call transposes `{}`. If the app has its images channels-last, it can \
             pass them as they are.",
            turned.join("`, `")
        );
        (!turned.is_empty() && facts.rows.iter().any(|row| row.op == "transpose"))
            .then(|| step("Drop the transposes", reason).with("--channels-last"))
    }
}

fn has_float_edges(settings: &Settings) -> bool {
    [settings.input_type, settings.output_type] == [IoType::Float32; 2]
}

fn quantize(mode: Quantize) -> String {
    format!("--quantize {}", mode.name())
}

/// A recipe for the few layers that make half of the noise, or a good part of it.
fn widen_guilty(baseline: &Baseline, measured_noise: f64) -> Option<Step> {
    let mut layers: Vec<Blame> = baseline.blamed.concat();
    layers.sort_by(|a, b| b.noise.total_cmp(&a.noise));
    let (all, mut noise): (f64, f64) = (layers.iter().map(|layer| layer.noise).sum(), 0.0);
    let count = layers.len();
    layers.truncate(MOST_WIDENED);
    layers.retain(|layer| {
        let is_needed = noise < all / 2.0;
        noise += if is_needed { layer.noise } else { 0.0 };
        is_needed
    });
    // Where the products are not to blame, more bits for them would not help.
    if !(noise > all / 5.0 && noise > measured_noise / 20.0) {
        return None;
    }
    let (mode, recipe) = widened_recipe(&baseline.settings, &layers)?;
    let title = match mode {
        Quantize::None => format!("Keep {} in floats", plural(layers.len(), "layer")),
        _ => format!("Give {} more bits", plural(layers.len(), "layer")),
    };
    let reason = format!(
        "Of the noise that {} cause in the outputs, {} comes from {}.",
        plural(count, "product"),
        percent(noise / all),
        if layers.len() == 1 { "this one" } else { "these" },
    );
    Some(Step { recipe: Some(recipe), ..step(title, reason).with("--recipe recipe.toml") })
}
