//! The quantizing part of a conversion: users' data and files in, and the summary's figures out.

use litesmith_ir::events::stage;
use litesmith_ir::{
    DType, Diagnostic, Function, Graph, Module, Node, Op, Origin, SMALLEST_NARROW_WEIGHTS, ensure,
    error,
};
use litesmith_quantize::{
    Job, Samples, SavedStatistics, Settings, Survey, WithState, prepare, rotate, survey,
};

use crate::compilation::Compilation;
use crate::data::Dataset;
use crate::report::Baseline;
use crate::{Event, Fault, Images, InputRange, Listener, Options, Result, Summary, passes, source};

/// How many samples a result is measured on, without and with an SQNR to reach.
const ASSESSED: [usize; 2] = [4, 16];

/// What a quantization leaves for users to keep.
pub(crate) struct Keepsakes {
    pub recipe: String,
    pub statistics: Option<String>,
    /// For a report.
    pub baseline: Option<Baseline>,
}

/// Brings an optimized module into the form that is measured.
fn make_ready(job: &Compilation, module: &mut Module, settings: &mut Settings) -> Result<()> {
    let Compilation { target, options, listener, .. } = *job;
    Fault::Options.of(check_input_ranges(module, settings))?;
    let has_integers = settings.recipe.mode.activations().is_some();
    // On Micro, floats take four times the arena, so they stay only where they are asked for.
    settings.integer_only |=
        has_integers && target.wants_integers() || settings.saves_arena(target);
    let planned = if has_integers { target.before_quantizing() } else { target.clone() };
    let tunes = settings.suits_xnnpack(target);
    let measures = options.calibration.is_some() || !options.statistics.is_empty();
    stage(listener, "fit", None, || {
        module.functions.iter_mut().try_for_each(|function| prepare(function, settings))?;
        Fault::Options.of(settings.recipe.check(module))?;
        passes::fit_for_quantizing(module, settings, &planned)?;
        if tunes && (measures || !settings.recipe.needs_ranges()) {
            passes::run_rules(module, target.restructuring())?;
        }
        module.functions.iter_mut().try_for_each(|function| rotate(&mut function.graph, settings))
    })?;
    if options.calibration.is_some() {
        // What the target cannot run should not cost a calibration to find out.
        let mut fitted = module.clone();
        Fault::Target
            .of(passes::fit(&mut fitted, &planned).and_then(|()| planned.check(&fitted)))?;
    }
    Ok(())
}

/// A function's samples, and what they showed.
struct Measured<'a> {
    index: usize,
    samples: Option<&'a dyn Samples>,
    found: Survey,
    inputs: Vec<InputRange>,
}

/// Runs each function on its samples. Returns the statistics if they are to be `kept`.
fn measure(
    job: &Compilation,
    float: &Module,
    kept: bool,
    mut each: impl FnMut(Measured) -> Result<()>,
) -> Result<Option<SavedStatistics>> {
    let Compilation { model, options, listener, .. } = *job;
    // A model that takes raw pixels has other ranges under the same names.
    let other_graph = u32::from(options.metadata.raw_pixels);
    let mut saved = (kept || !options.statistics.is_empty())
        .then(|| {
            source::checksum(model, &options.selection)
                .map(|sum| SavedStatistics::new(sum ^ other_graph))
        })
        .transpose()?;
    if let Some(saved) = &mut saved {
        Fault::Data.of(options.statistics.iter().try_for_each(|path| saved.merge_file(path)))?;
    }
    for (index, function) in float.functions.iter().enumerate() {
        let data =
            options.calibration.as_ref().map(|data| Dataset::open(data, function, &options.images));
        let data = data.transpose().map_err(|error| error.context("cannot calibrate"))?;
        let with_state = data
            .as_ref()
            .filter(|_| !function.reads.is_empty())
            .map(|calls| WithState::new(float, function, calls))
            .transpose()?;
        let samples = with_state
            .as_ref()
            .map(|samples| samples as &dyn Samples)
            .or(data.as_ref().map(|data| data as _));
        let (mut found, mut inputs) = (Survey::default(), Vec::new());
        if let Some((samples, data)) = samples.zip(data.as_ref()) {
            let (steps, assessed) =
                (Some(samples.count() as u64), ASSESSED[usize::from(options.min_sqnr.is_some())]);
            found = stage(listener, "calibrate", steps, || {
                Fault::Data.of(survey(&function.graph, samples, assessed, listener))
            })?;
            inputs = input_ranges(function, data, &found, options, listener);
        }
        if let Some(saved) = &mut saved {
            saved.exchange(function.name(), &function.graph, &mut found.statistics);
        }
        if let Some(range) = options.quirks.default_range {
            found.statistics.assume(&function.graph, range);
        }
        each(Measured { index, samples, found, inputs })?;
    }
    Ok(saved)
}

/// The ranges of an optimized module's tensors, for a later conversion with the same options.
pub(crate) fn statistics(
    job: &Compilation,
    module: &mut Module,
    mut settings: Settings,
) -> Result<SavedStatistics> {
    make_ready(job, module, &mut settings)?;
    Ok(measure(job, module, true, |_| Ok(()))?.expect("they are kept"))
}

/// `module` has been optimized, and comes back fitted to the target.
pub(crate) fn quantize(
    compilation: &Compilation,
    module: &mut Module,
    mut settings: Settings,
    summary: &mut Summary,
) -> Result<Keepsakes> {
    let Compilation { target, options, listener, .. } = *compilation;
    make_ready(compilation, module, &mut settings)?;
    let (float, tunes) = (module.clone(), settings.suits_xnnpack(target));
    let mut job = Job::new(&float, settings, target, listener);
    job.blames = options.report.is_some();
    let mut blamed = Vec::new();
    let saved = measure(compilation, &float, options.save_statistics.is_some(), |measured| {
        let Measured { index, samples, found, inputs } = measured;
        let function = &float.functions[index];
        let outcome = job.quantize(function, samples, &found)?;
        module.functions[index].graph = outcome.graph;
        summary.calibration.extend(inputs);
        blamed.push(outcome.blamed);
        summary.widened.extend(outcome.widened);
        summary.accuracy.extend(samples.map(|_| (function.name().to_owned(), outcome.assessment)));
        Ok(())
    })?;
    quantize_variables(module);
    let float_state = module.variables.iter().find(|state| state.initial.dtype() == DType::F32);
    if let Some(state) = float_state.filter(|_| options.quirks.integer_state) {
        return Err(error!("variable `{}` cannot be held in integers", state.name)
            .note("that takes calibration data, and a variable that only one signature uses"));
    }
    stage(listener, "fit", None, || passes::fit(module, target))?;
    if !job.settings.only_trained && !passes::any_node(module, has_narrow_numbers) {
        let warning = error!("{} changes nothing in this model", job.settings.recipe.mode.name());
        listener(Event::Warning(warning.note(format!("it has no layer to compute on integers, or with {SMALLEST_NARROW_WEIGHTS} weights or more"))));
    }
    if job.settings.recipe.needs_ranges() {
        summary.float_ops = float_ops(module);
    }
    if options.integer_only && !summary.float_ops.is_empty() {
        let obstacles = summary
            .float_ops
            .iter()
            .map(|(op, origin)| error!("{op} has no integer form here").at(origin));
        return Err(Diagnostic::listing("some ops would compute in floats", &Vec::from_iter(obstacles))
            .blame(Fault::Target)
            .help("drop `--integer-only`, or cut them off with `--outputs`; ops in a branch that calibration never took lack ranges"));
    }
    // After the count of float ops, as those that this adds are run as tables of integers.
    if tunes {
        let rules = target.respelling(options.integer_only);
        stage(listener, "tune", None, || passes::run_rules(module, rules))?;
    }
    Ok(Keepsakes {
        recipe: job.settings.recipe.to_toml(),
        statistics: saved.map(|saved| saved.to_json()),
        baseline: job.blames.then(|| Baseline {
            float: float.clone(),
            settings: job.settings,
            blamed,
        }),
    })
}

fn check_input_ranges(module: &Module, settings: &Settings) -> Result<()> {
    let floats = || {
        module
            .functions
            .iter()
            .flat_map(Function::inputs)
            .filter(|(_, ty)| ty.dtype == DType::F32)
            .map(|(name, _)| name)
    };
    for (name, [min, max]) in &settings.input_ranges {
        ensure!(
            min < max,
            "the range of input `{name}` must go from a smaller number to a larger one"
        );
        if !floats().any(|input| input == name) {
            return Err(error!("there is no float input `{name}` to give a range")
                .note(format!("the float inputs are: {}", Vec::from_iter(floats()).join(", "))));
        }
    }
    Ok(())
}

/// Also warns of data that is unlikely to be what the app feeds the model.
fn input_ranges(
    function: &Function,
    data: &Dataset,
    found: &Survey,
    options: &Options,
    listener: &Listener,
) -> Vec<InputRange> {
    let warn = |warning: Diagnostic, help: &str| listener(Event::Warning(warning.help(help)));
    let range = |((input, ty), &value): ((&str, &litesmith_ir::Type), _)| {
        let (min, max) =
            (found.statistics.extremes(value).min, found.statistics.extremes(value).max);
        if min == max && ty.dtype.is_float() {
            warn(
                error!("the calibration data for `{input}` is {min} throughout"),
                "calibrate on real inputs, prepared as the app prepares them",
            );
        }
        if data.has_images()
            && ty.dtype.is_float()
            && options.images
                == (Images {
                    fit: options.images.fit,
                    bgr: options.images.bgr,
                    ..Images::default()
                })
        {
            warn(
                error!("the images go into `{input}` as numbers from 0 to 255"),
                "say what the app does, as in `--image-scale 1/255`, or confirm this with `--image-scale 1`",
            );
        }
        let stated = options.input_ranges.iter().rfind(|(name, _)| name == input);
        if let Some((_, [low, high])) =
            stated.filter(|(_, [low, high])| max - min > 2.0 * (high - low))
        {
            warn(
                error!(
                    "the calibration data for `{input}` runs from {min} to {max}, far beyond its range of {low} to {high}"
                ),
                "prepare the data as the app prepares its inputs",
            );
        }
        InputRange { input: input.into(), samples: data.rows(), min, max }
    };
    function.inputs().zip(function.graph.inputs()).map(range).collect()
}

/// Gives a variable that is now held on a grid its first value in those integers.
fn quantize_variables(module: &mut Module) {
    for Function { input_names, output_names, reads, writes, graph, .. } in &module.functions {
        let read = reads.iter().zip(&graph.inputs()[input_names.len()..]);
        for (&variable, &value) in
            read.chain(writes.iter().zip(&graph.outputs()[output_names.len()..]))
        {
            let (initial, ty) = (&mut module.variables[variable].initial, graph.type_of(value));
            if let Some(grid) = ty.quantization.clone().filter(|_| initial.dtype() == DType::F32) {
                *initial = initial.quantized(ty.dtype, grid);
            }
        }
    }
}

fn has_narrow_numbers(graph: &Graph, node: Node) -> bool {
    let is_narrow =
        |&value: &_| graph.type_of(value).is_quantized() || graph.dtype(value) == DType::F16;
    graph.op_of(node).operands().iter().chain(graph.results(node)).any(is_narrow)
}

fn float_ops(module: &Module) -> Vec<(&'static str, Origin)> {
    let mut found = Vec::new();
    for function in &module.functions {
        function.graph.walk_written(&mut |graph, node| {
            let op = graph.op_of(node);
            let is_float = |&value: &_| graph.dtype(value).is_float();
            let takes_floats = op.operands().iter().any(is_float);
            let only_converts = matches!(op, Op::Quantize(_) | Op::Dequantize(_) | Op::Shape(_));
            if !only_converts && (takes_floats || graph.results(node).iter().any(is_float)) {
                found.push((op.name(), graph.origin_of(node).clone()));
            }
        });
    }
    found
}
