//! Follows two versions of a model layer by layer. Layers are paired by their names in the source.

use std::collections::HashMap;

use litesmith_ir::{DType, Function, Graph, Op, Tensor, Type, Value};

use crate::deviation::numbers;
use crate::relevance::Relevant;
use crate::{Deviation, Histogram, Observer, from_edge, to_edge};

/// Ends the name of a layer whose channels quantization has scaled.
pub const RESCALED: &str = " (rescaled)";

/// A factor that was fitted to fewer numbers would hide their error.
const FEWEST_FITTED: usize = 3;

/// How a layer's result differs between two models.
#[derive(Clone, Debug)]
pub struct Layer {
    pub name: String,
    /// In the second model. A `.tflite` file names its last layers after its outputs.
    pub other_name: String,
    /// What computes the result in the second model.
    pub op: &'static str,
    /// In the first model's units. Numbers that no later op can tell apart count as equal.
    pub deviation: Deviation,
    /// The scale and zero point of the result: in the second model, or else in the first.
    pub grid: Option<(f32, i32)>,
    /// Whether one model has the channels scaled, so that its grid is in other units.
    pub rescaled: bool,
    /// The first model's numbers on the second one's grid, if the op rounds to one.
    pub histogram: Option<Histogram>,
}

#[derive(Default)]
pub struct Layers {
    pairs: Vec<Pair>,
    /// For each graph, the index of a value's pair.
    places: [HashMap<Value, usize>; 2],
    rehearsing: bool,
    isolates: bool,
}

struct Pair {
    layer: Layer,
    types: [Type; 2],
    relevant: Relevant,
    expected: Option<Tensor>,
    /// For each channel of a rescaled layer, the sums of found times expected and of found squared.
    moments: Vec<[f64; 2]>,
    /// How many numbers of each channel those cover.
    rows: usize,
}

/// Each name's last value, in the order of their computation, and whether it is rescaled.
pub fn named_values(graph: &Graph) -> Vec<(&str, Value, bool)> {
    let (mut found, mut seen) = (Vec::new(), std::collections::HashSet::new());
    for node in graph.schedule().into_iter().rev() {
        // These get the name of the layer that needs them, but are not its result.
        let converts =
            matches!(graph.op_of(node), Op::Quantize(_) | Op::Dequantize(_) | Op::Transpose(_));
        if let (Some(name), &[value], false) =
            (graph.origin_of(node).names().last(), graph.results(node), converts)
        {
            let plain = name.strip_suffix(RESCALED).unwrap_or(name);
            if seen.insert(plain) {
                found.push((plain, value, plain.len() < name.len()));
            }
        }
    }
    found.reverse();
    found
}

impl Layers {
    pub fn new(first: &Function, second: &Function) -> Self {
        let (expected, found) = (&first.graph, &second.graph);
        let outputs: HashMap<_, _> = expected.outputs().iter().zip(&first.output_names).collect();
        let others: HashMap<_, _> = named_values(found)
            .into_iter()
            .map(|(name, value, rescaled)| (name, (value, rescaled)))
            .collect();
        let (mut layers, relevant) = (Self::default(), Relevant::of_values(expected));
        for (name, value, rescaled) in named_values(expected) {
            let as_output = || others.get_key_value(outputs.get(&value)?.as_str());
            let twin = others.get_key_value(name).or_else(as_output);
            let Some((&other_name, &(other, other_rescaled))) = twin else { continue };
            if layers.places[1].contains_key(&other) {
                continue;
            }
            let types = [expected.type_of(value), found.type_of(other)];
            if types[0].with_dtype(DType::F32).meet(&types[1].with_dtype(DType::F32)).is_err() {
                continue;
            }
            let op = found.op_of(found.producer(other).expect("a named value is computed"));
            let grids = types.map(|ty| ty.quantization.as_ref().filter(|own| own.is_per_tensor()));
            let histogram = grids[1].filter(|_| !op.only_moves()).map(|grid| {
                Histogram::new(grid.stored_range(types[1].dtype), grid.scale(), grid.zero_points[0])
            });
            let layer = Layer {
                name: name.into(),
                other_name: other_name.into(),
                op: op.name(),
                deviation: Deviation::default(),
                grid: grids[1].or(grids[0]).map(|grid| (grid.scale(), grid.zero_points[0])),
                rescaled: rescaled || other_rescaled,
                histogram,
            };
            layers.rehearsing |= layer.rescaled;
            layers.places[0].insert(value, layers.pairs.len());
            layers.places[1].insert(other, layers.pairs.len());
            layers.pairs.push(Pair {
                layer,
                types: types.map(Type::clone),
                // Bounds mean nothing for scaled channels.
                relevant: if rescaled { Relevant::ALL } else { relevant[value.index()] },
                expected: None,
                moments: Vec::new(),
                rows: 0,
            });
        }
        layers
    }

    /// After each layer, the second graph then goes on from the first one's result, so that every
    /// layer shows only the error that it adds.
    pub fn isolated(self, isolates: bool) -> Self {
        Self { isolates, ..self }
    }

    /// Call this once all samples have run. If it is true, those runs have only found the factors
    /// of rescaled channels, and must be made again.
    pub fn end_rehearsal(&mut self) -> bool {
        std::mem::take(&mut self.rehearsing)
    }

    /// For a run of the first graph.
    pub fn expecting(&mut self) -> impl Observer {
        self.observer(0, |pair, real, _| pair.expected = Some(real))
    }

    /// For the run of the second graph that follows.
    pub fn checking(&mut self) -> impl Observer {
        let see = if self.rehearsing { Pair::fit } else { Pair::measure };
        let isolates = self.isolates && !self.rehearsing;
        self.observer(1, move |pair, found, stored| match pair.expected.take() {
            Some(expected) if expected.shape() == found.shape() => {
                see(pair, &expected, &found);
                if isolates {
                    *stored = to_edge(pair.in_found_units(expected, &found), &pair.types[1]);
                }
            }
            Some(_) => pair.layer.deviation.misshapen += 1,
            None => (),
        })
    }

    fn observer(
        &mut self,
        side: usize,
        see: impl Fn(&mut Pair, Tensor, &mut Tensor),
    ) -> impl Observer {
        move |value: Value, tensor: &mut Tensor| {
            let pair = self.places[side].get(&value).map(|&place| &mut self.pairs[place]);
            if let Some(pair) = pair.filter(|pair| pair.layer.rescaled || !self.rehearsing) {
                let real = from_edge(tensor.clone(), &pair.types[side]);
                see(pair, real, tensor);
            }
        }
    }

    pub fn finish(self) -> Vec<Layer> {
        let is_telling = |pair: &Pair| !pair.layer.rescaled || pair.rows >= FEWEST_FITTED;
        self.pairs.into_iter().filter(is_telling).map(|pair| pair.layer).collect()
    }
}

impl Pair {
    fn fit(&mut self, expected: &Tensor, found: &Tensor) {
        let channels = found.shape().last().map_or(1, |&channels| channels.max(1));
        self.moments.resize(channels, [0.0; 2]);
        self.rows += found.len() / channels;
        let pairs = numbers(expected).into_iter().zip(numbers(found));
        for ((expected, found), channel) in pairs.zip((0..channels).cycle()) {
            if self.relevant.clamp(expected) == expected && (expected + found).is_finite() {
                self.moments[channel][0] += found * expected;
                self.moments[channel][1] += found * found;
            }
        }
    }

    /// For each channel, what the second model's numbers must be multiplied by. 0 if unknown.
    fn factors(&self) -> Vec<f64> {
        let factor = |[product, square]: &[f64; 2]| (product / square).max(0.0);
        if self.moments.is_empty() { vec![1.0] } else { self.moments.iter().map(factor).collect() }
    }

    fn in_found_units(&self, expected: Tensor, found: &Tensor) -> Tensor {
        if !self.layer.rescaled {
            return expected;
        }
        let (pairs, factors) = (numbers(&expected).into_iter().zip(numbers(found)), self.factors());
        let scaled = |((expected, found), &factor): ((f64, f64), &f64)| {
            (if factor > 0.0 { expected / factor } else { found }) as f32
        };
        Tensor::new(found.shape(), &Vec::from_iter(pairs.zip(factors.iter().cycle()).map(scaled)))
    }

    fn measure(&mut self, expected: &Tensor, found: &Tensor) {
        let factors = self.factors();
        let Self { layer: Layer { deviation, histogram, .. }, relevant, .. } = self;
        let pairs = numbers(expected).into_iter().zip(numbers(found));
        for ((expected, found), &factor) in pairs.zip(factors.iter().cycle()) {
            if relevant.is_mask(expected) {
                continue;
            }
            let felt = relevant.clamp(expected);
            // A channel that never left the flat part of its users has no factor.
            let restored = if factor == 0.0 && felt != expected { felt } else { found * factor };
            deviation.add_one(felt, relevant.clamp(restored));
            match histogram {
                Some(histogram) if factor > 0.0 => histogram.add(expected / factor, felt / factor),
                Some(histogram) => histogram.add(found, found),
                None => (),
            }
        }
    }
}
