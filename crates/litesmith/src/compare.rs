//! Runs two models on the same inputs, and measures how their results differ.

use std::path::Path;

use litesmith_exec::{Deviation, Layers, Session};
use litesmith_ir::{Function, Machine, Module, Tensor, Type, ensure, error};
use litesmith_kernels::Cpu;
use litesmith_optimize::make_channels_last;
use litesmith_quantize::{POOR_SQNR_DB, Samples};

use crate::data::{Dataset, from_edge, random_inputs, to_edge};
use crate::threads::on_threads;
use crate::{Data, Images, Result, Selection, run_pass, source};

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
    /// The SQNR under which a layer counts as different. The default depends on whether a model
    /// is quantized.
    pub min_sqnr: Option<f64>,
    pub threads: Option<usize>,
}

/// Of one signature.
#[derive(Debug)]
pub struct Comparison {
    pub signature: String,
    pub samples: usize,
    pub outputs: Vec<(String, Deviation)>,
    /// In the first model's order.
    pub layers: Vec<(String, Deviation)>,
    pub min_sqnr: f64,
}

impl Comparison {
    /// The first layer at which the models part.
    pub fn parting(&self) -> Option<&(String, Deviation)> {
        self.layers.iter().find(|(_, deviation)| deviation.sqnr_db() < self.min_sqnr)
    }
}

/// `expected` gives the reference values.
pub fn compare(expected: &Path, found: &Path, options: &CompareOptions) -> Result<Vec<Comparison>> {
    on_threads(options.threads, || {
        let mut modules = source::read_both([expected, found], &options.selection)?;
        for (ours, theirs) in paired(&modules[0], &modules[1])? {
            let [a, b] = &mut modules;
            let (a, b) = (&mut a.functions[ours], &mut b.functions[theirs]);
            if !edges_agree(a, b) {
                make_channels_last(a).and(make_channels_last(b))?;
            }
        }
        // Layers are alike only after the same rewrites.
        for module in modules.iter_mut().filter(|_| options.layers) {
            run_pass(module, "execute", &mut |_| ())?;
        }
        compare_modules(&modules[0], &modules[1], options)
    })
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
        let sessions =
            [Session::new(a, &a.functions[ours])?, Session::new(b, &b.functions[theirs])?];
        compare_sessions(sessions, options)
    };
    paired(a, b)?.into_iter().map(each).collect()
}

fn compare_sessions([mut a, mut b]: [Session; 2], options: &CompareOptions) -> Result<Comparison> {
    let (first, second) = (a.function, b.function);
    let inputs = matched("inputs", &second.input_names, &first.input_names)?;
    let outputs = matched("outputs", &first.output_names, &second.output_names)?;
    let edges = [Edges::of(first, second), Edges::of(second, first)];
    let data = options
        .data
        .as_ref()
        .map(|data| Dataset::open(data, first, &options.images))
        .transpose()?;
    let available = data.as_ref().map_or(RANDOM_SAMPLES, Samples::count);
    let samples = options
        .samples
        .map_or(available, |most| if data.is_some() { most.min(available) } else { most });

    let (mut machine, mut deviations) =
        (Machine::new(Cpu::threaded()), vec![Deviation::default(); outputs.len()]);
    let mut layers =
        if options.layers { Layers::new(&first.graph, &second.graph) } else { Layers::default() };
    for index in 0..samples {
        let candidates: Vec<Vec<Tensor>> = match &data {
            Some(data) => vec![data.reals(index * available / samples, &mut machine.pool)?],
            None => random_inputs(first, index as u64).collect(),
        };
        let mut outcome = Err(error!("there are no inputs"));
        for reals in candidates {
            let reordered = inputs.iter().map(|&place| reals[place].clone()).collect();
            let expected = call(&mut a, &edges[0], reals, &mut machine, &mut layers.expecting());
            outcome = expected.and_then(|expected| {
                Ok((
                    expected,
                    call(&mut b, &edges[1], reordered, &mut machine, &mut layers.checking())?,
                ))
            });
            if outcome.is_ok() {
                break;
            }
        }
        let (expected, found) = outcome.map_err(|error| {
            error.help_if(
                data.is_none(),
                "the inputs were random numbers; real data may suit the model better",
            )
        })?;
        for ((deviation, expected), &place) in deviations.iter_mut().zip(&expected).zip(&outputs) {
            deviation.add(expected, &found[place]);
        }
    }
    let rounds = first.graph.is_quantized() || second.graph.is_quantized();
    Ok(Comparison {
        signature: first.name().into(),
        samples,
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
