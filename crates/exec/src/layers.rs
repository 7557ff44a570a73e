//! Follows two versions of a model layer by layer. Layers are paired by their names in the source.

use std::collections::HashMap;

use litesmith_ir::{DType, Graph, Op, Quantization, Tensor, Value};
use litesmith_kernels::Pool;

use crate::{Deviation, Observer};

/// Ends the name of a layer whose channels quantization has scaled or shifted.
pub const RESCALED: &str = " (rescaled)";

#[derive(Default)]
pub struct Layers {
    pairs: Vec<Pair>,
    /// For each graph, the index of a value's pair.
    places: [HashMap<Value, usize>; 2],
}

struct Pair {
    name: String,
    grids: [Option<Quantization>; 2],
    rescaled: bool,
    expected: Option<Tensor>,
    deviation: Deviation,
}

/// Each name's last value, in the order of their computation, and whether it is rescaled.
fn named_values(graph: &Graph) -> Vec<(&str, Value, bool)> {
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
    pub fn new(expected: &Graph, found: &Graph) -> Self {
        let others: HashMap<_, _> = named_values(found)
            .into_iter()
            .map(|(name, value, rescaled)| (name, (value, rescaled)))
            .collect();
        let mut layers = Self::default();
        for (name, value, rescaled) in named_values(expected) {
            let Some(&(other, other_rescaled)) = others.get(name) else { continue };
            let types = [expected.type_of(value), found.type_of(other)];
            if types[0].with_dtype(DType::F32).meet(&types[1].with_dtype(DType::F32)).is_ok() {
                layers.places[0].insert(value, layers.pairs.len());
                layers.places[1].insert(other, layers.pairs.len());
                layers.pairs.push(Pair {
                    name: name.into(),
                    grids: types.map(|ty| ty.quantization.as_deref().cloned()),
                    rescaled: rescaled || other_rescaled,
                    expected: None,
                    deviation: Deviation::default(),
                });
            }
        }
        layers
    }

    /// For a run of the first graph.
    pub fn expecting(&mut self) -> impl Observer {
        self.observer(0, |pair, tensor| pair.expected = Some(tensor))
    }

    /// For the run of the second graph that follows.
    pub fn checking(&mut self) -> impl Observer {
        self.observer(1, |pair, found| match pair.expected.take() {
            Some(expected) if pair.rescaled && expected.shape() == found.shape() => {
                pair.deviation.add(&expected, &fitted(&found, &expected))
            }
            Some(expected) => pair.deviation.add(&expected, &found),
            None => (),
        })
    }

    fn observer(&mut self, side: usize, see: impl Fn(&mut Pair, Tensor)) -> impl Observer {
        move |value: Value, tensor: &mut Tensor| {
            if let Some(pair) = self.places[side].get(&value).map(|&place| &mut self.pairs[place]) {
                let real = pair.grids[side]
                    .as_ref()
                    .map(|grid| grid.dequantize(&mut Pool::default(), tensor));
                see(pair, real.unwrap_or_else(|| tensor.clone()));
            }
        }
    }

    pub fn finish(self) -> Vec<(String, Deviation)> {
        self.pairs.into_iter().map(|pair| (pair.name, pair.deviation)).collect()
    }
}

/// `found` with each channel scaled and shifted to lie as near to `expected` as it can.
fn fitted(found: &Tensor, expected: &Tensor) -> Tensor {
    let (channels, mut xs, ys) =
        (found.shape().last().map_or(1, |&n| n.max(1)), found.to_f64s(), expected.to_f64s());
    let (mut sums, rows) = (vec![[0.0; 4]; channels], (xs.len() / channels) as f64);
    for ((x, y), channel) in xs.iter().zip(&ys).zip((0..channels).cycle()) {
        sums[channel]
            .iter_mut()
            .zip([*x, *y, x * x, x * y])
            .for_each(|(sum, term)| *sum += term / rows);
    }
    for (x, [mean, target, square, product]) in xs.iter_mut().zip(sums.iter().cycle()) {
        let slope = (product - mean * target) / (square - mean * mean).max(f64::MIN_POSITIVE);
        *x = (*x - mean) * slope.clamp(0.0, 1e6) + target;
    }
    Tensor::from_f64s(DType::F32, found.shape(), &xs)
}
