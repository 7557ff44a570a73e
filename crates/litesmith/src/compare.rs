//! Runs two models on the same inputs, and measures how their results differ.

use std::path::{Path, PathBuf};

use litesmith_exec::{Deviation, Layer, Layers, Session};
use litesmith_ir::{Function, Machine, Module, Tensor, Type, ensure, error};
use litesmith_kernels::Cpu;
use litesmith_optimize::make_channels_last;
use litesmith_quantize::{POOR_SQNR_DB, Samples, spread};

use crate::data::{Dataset, from_edge, random_inputs, to_edge};
use crate::report::Report;
use crate::source::Source;
use crate::threads::on_threads;
use crate::{Data, Images, Result, Selection, Target, passes, run_pass, source};

/// Without data, this many seeded samples are drawn.
const RANDOM_SAMPLES: usize = 4;
/// Float models that agree to fewer decibels differ by more than rounding.
pub(crate) const FLOAT_SQNR_DB: f64 = 60.0;
#[derive(Clone, Debug, Default)]
pub struct CompareOptions {
    /// Applies to both models.
    pub selection: Selection,
    /// As for calibration. Without it, inputs are seeded random numbers.
    pub data: Option<Data>,
    pub images: Images,
    /// Use at most this many samples, spread over the data.
    pub samples: Option<usize>,
    /// Also compare the layers that have the same name in both.
    pub layers: bool,
    /// Start each of those layers from the first model's numbers, so that errors do not add up.
    pub isolate: bool,
    /// The SQNR under which a layer counts as different. The default depends on whether a model
    /// is quantized.
    pub min_sqnr: Option<f64>,
    /// Also write an HTML page on the second model's size, error and placement.
    pub report: Option<PathBuf>,
    pub threads: Option<usize>,
}

/// Of one signature.
#[derive(Debug)]
pub struct Comparison {
    pub signature: String,
    pub samples: usize,
    pub outputs: Vec<(String, Deviation)>,
    /// In the first model's order.
    pub layers: Vec<Layer>,
    pub min_sqnr: f64,
}

impl Comparison {
    /// The first layer at which the models part.
    pub fn parting(&self) -> Option<&Layer> {
        self.layers.iter().find(|layer| layer.deviation.sqnr_db() < self.min_sqnr)
    }
}

/// `expected` gives the reference values.
pub fn compare(expected: &Path, found: &Path, options: &CompareOptions) -> Result<Vec<Comparison>> {
    let report = Report::of_comparison([expected, found], options)?;
    let how = CompareOptions { layers: options.layers || report.is_some(), ..options.clone() };
    on_threads(options.threads, || {
        let [(_, first), (kind, second)] = source::read_both([expected, found], &how.selection)?;
        let as_written = (report.is_some() && kind == Source::Tflite).then(|| second.clone());
        let (pairs, mut modules) = (paired(&first, &second)?, [first, second]);
        let ops = modules.each_ref().map(Module::op_count);
        for &(ours, theirs) in &pairs {
            let [a, b] = &mut modules;
            let (a, b) = (&mut a.functions[ours], &mut b.functions[theirs]);
            if !edges_agree(a, b) {
                make_channels_last(a).and(make_channels_last(b))?;
            }
        }
        modules.iter_mut().filter(|_| how.layers).try_for_each(align_layers)?;
        let mut compared = compare_modules(&modules[0], &modules[1], &how)?;
        if let Some(report) = &report {
            let [_, mut running] = modules;
            match as_written {
                Some(written) => running = written,
                None => passes::fit(&mut running, &Target::cpu())?,
            }
            let compared = pairs.iter().map(|pair| pair.1).zip(&compared).collect();
            report.write_comparison([expected, found], ops, &running, compared, options)?;
        }
        compared.iter_mut().filter(|_| !options.layers).for_each(|each| each.layers.clear());
        Ok(compared)
    })
}

/// Layers are alike only after the same rewrites, in the order in which a conversion makes them.
pub(crate) fn align_layers(module: &mut Module) -> Result<()> {
    ["optimize", "execute"].into_iter().try_for_each(|pass| run_pass(module, pass, &mut |_| ()))
}

/// The indices of the functions that answer to the same signature, or that are the only ones.
fn paired(a: &Module, b: &Module) -> Result<Vec<(usize, usize)>> {
    let twin = |(index, function): (usize, &Function)| {
        let shares = |other: &Function| {
            other.signatures.iter().any(|name| function.signatures.contains(name))
        };
        Some((index, b.functions.iter().position(shares)?))
    };
    let mut pairs: Vec<_> = a.functions.iter().enumerate().filter_map(twin).collect();
    if [a, b].map(|module| module.functions.len()) == [1, 1] {
        pairs = vec![(0, 0)];
    }
    ensure!(!pairs.is_empty(), "the models have no signature in common");
    Ok(pairs)
}

/// For each of `names`, its place among `others`: by name if all have one, and else by position.
fn matched(what: &str, names: &[String], others: &[String]) -> Result<Vec<usize>> {
    let by_name = names
        .iter()
        .map(|name| others.iter().position(|other| other == name))
        .collect::<Option<_>>();
    let by_position = (names.len() == others.len()).then(|| (0..names.len()).collect());
    by_name.or(by_position).ok_or_else(|| {
        error!("the models have different {what}")
            .note(format!("one has: {}", names.join(", ")))
            .note(format!("the other has: {}", others.join(", ")))
    })
}

fn edges_agree(a: &Function, b: &Function) -> bool {
    let images = |function: &Function| {
        let edges = function.inputs().chain(function.outputs()).filter(|(_, ty)| ty.rank() == 4);
        let mut shapes: Vec<Vec<_>> =
            edges.map(|(_, ty)| ty.shape[1..].iter().map(|size| size.fixed()).collect()).collect();
        shapes.sort();
        shapes
    };
    images(a) == images(b)
}

pub(crate) fn compare_modules(
    a: &Module,
    b: &Module,
    options: &CompareOptions,
) -> Result<Vec<Comparison>> {
    let each = |(ours, theirs): (usize, usize)| {
        compare_functions([a, b], [&a.functions[ours], &b.functions[theirs]], options)
    };
    paired(a, b)?.into_iter().map(each).collect()
}

fn compare_functions(
    modules: [&Module; 2],
    [first, second]: [&Function; 2],
    options: &CompareOptions,
) -> Result<Comparison> {
    let (mut a, mut b) = (Session::new(modules[0], first)?, Session::new(modules[1], second)?);
    let inputs = matched("inputs", &second.input_names, &first.input_names)?;
    let outputs = matched("outputs", &first.output_names, &second.output_names)?;
    let edges = [Edges::of(first, second), Edges::of(second, first)];
    let data = options
        .data
        .as_ref()
        .map(|data| Dataset::open(data, first, &options.images))
        .transpose()?;
    // These are the samples that quantization is assessed on, if they are as many.
    let indices = match &data {
        Some(data) => spread(data.count(), options.samples.unwrap_or(usize::MAX), true),
        None => (0..options.samples.unwrap_or(RANDOM_SAMPLES)).collect(),
    };

    let mut machine = Machine::new(Cpu::threaded());
    let mut run_all = |layers: &mut Layers| -> Result<Vec<Deviation>> {
        let mut deviations = vec![Deviation::default(); outputs.len()];
        a.reset(modules[0]);
        b.reset(modules[1]);
        for &index in &indices {
            let candidates: Vec<Vec<Tensor>> = match &data {
                Some(data) => vec![data.reals(index, &mut machine.pool)?],
                None => random_inputs(first, index as u64).collect(),
            };
            let mut run_both = |reals: Vec<Tensor>| -> Result<_> {
                let (machine, reordered) =
                    (&mut machine, inputs.iter().map(|&place| reals[place].clone()).collect());
                let expected = call(&mut a, &edges[0], reals, machine, &mut layers.expecting())?;
                Ok((expected, call(&mut b, &edges[1], reordered, machine, &mut layers.checking())?))
            };
            let mut outcome = Err(error!("there are no inputs"));
            for reals in candidates {
                outcome = outcome.or_else(|_| run_both(reals));
            }
            let help = "the inputs were random numbers; real data may suit the model better";
            let (expected, found) = outcome.map_err(|error| error.help_if(data.is_none(), help))?;
            for ((own, expected), &place) in deviations.iter_mut().zip(&expected).zip(&outputs) {
                own.add(expected, &found[place]);
            }
        }
        Ok(deviations)
    };
    let mut layers = if options.layers { Layers::new(first, second) } else { Layers::default() };
    layers = layers.isolated(options.isolate);
    let mut deviations = run_all(&mut layers)?;
    if layers.end_rehearsal() {
        deviations = run_all(&mut layers)?;
    }
    if options.isolate {
        // The outputs' errors are those that add up.
        deviations = run_all(&mut Layers::default())?;
    }
    let rounds = first.graph.is_quantized() || second.graph.is_quantized();
    Ok(Comparison {
        signature: first.name().into(),
        samples: indices.len(),
        outputs: first.output_names.iter().cloned().zip(deviations).collect(),
        layers: layers.finish(),
        min_sqnr: options.min_sqnr.unwrap_or(if rounds { POOR_SQNR_DB } else { FLOAT_SQNR_DB }),
    })
}

/// The types that say which real numbers a function's inputs and outputs stand for.
struct Edges {
    inputs: Vec<Type>,
    outputs: Vec<Type>,
}

impl Edges {
    /// A SavedModel keeps the integers of a quantized edge but not their grid, so it takes `twin`'s.
    fn of(function: &Function, twin: &Function) -> Self {
        fn with_grids<'a>(
            own: impl Iterator<Item = (&'a str, &'a Type)>,
            twins: impl Iterator<Item = (&'a str, &'a Type)>,
        ) -> Vec<Type> {
            let twins = Vec::from_iter(twins);
            let with_grid = |(name, ty): (&str, &Type)| {
                let twin = twins.iter().find(|twin| (twin.0, twin.1.dtype) == (name, ty.dtype));
                let quantization = ty.quantization.clone().or_else(|| twin?.1.quantization.clone());
                Type { quantization, ..ty.clone() }
            };
            own.map(with_grid).collect()
        }
        Self {
            inputs: with_grids(function.inputs(), twin.inputs()),
            outputs: with_grids(function.outputs(), twin.outputs()),
        }
    }
}

/// Takes and gives real numbers.
fn call(
    session: &mut Session,
    edges: &Edges,
    reals: Vec<Tensor>,
    machine: &mut Machine,
    observer: &mut dyn litesmith_exec::Observer,
) -> Result<Vec<Tensor>> {
    let convert = |tensors: Vec<Tensor>, edges: &[Type], by: fn(Tensor, &Type) -> Tensor| {
        Vec::from_iter(tensors.into_iter().zip(edges).map(|(tensor, edge)| by(tensor, edge)))
    };
    let outputs = session.call(convert(reals, &edges.inputs, to_edge), machine, observer)?;
    Ok(convert(outputs, &edges.outputs, from_edge))
}
