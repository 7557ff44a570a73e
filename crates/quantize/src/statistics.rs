//! The extremes of each channel of each tensor. Merging them is exact, so neither the order of the
//! samples nor their split among threads or machines changes the result.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use litesmith_exec::Observer;
use litesmith_ir::{DType, Diagnostic, Graph, Node, Result, Tensor, Value, ensure, error};
use litesmith_kernels::Cpu;
use litesmith_kernels::reduce::{Extremes, merge_columns};
use serde::{Deserialize, Serialize};

/// A longer last axis is more likely time or a vocabulary than channels.
const MOST_CHANNELS: usize = 16 * 1024;

/// One range for each index of a tensor's last axis, or one in all if that axis varies.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Channels {
    pub min: Vec<f32>,
    pub max: Vec<f32>,
    /// There was a NaN or an infinity, and so there are no ranges.
    pub infinite: bool,
    /// How many numbers were seen.
    pub seen: u64,
}

impl Channels {
    pub fn whole(&self) -> Extremes {
        let min = self.min.iter().copied().fold(f32::INFINITY, f32::min);
        let max = self.max.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        Extremes::EMPTY.merge(Extremes { min, max, finite: !self.infinite })
    }

    /// Makes room for ranges of `count` channels, or else for one range.
    pub fn fit(&mut self, count: usize) {
        if self.seen == 0 {
            (self.min, self.max) = (vec![f32::INFINITY; count], vec![f32::NEG_INFINITY; count]);
        } else if self.min.len() != count {
            let Extremes { min, max, .. } = self.whole();
            (self.min, self.max) = (vec![min], vec![max]);
        }
    }

    pub fn see(&mut self, tensor: &Tensor) {
        if !tensor.is_empty() && !self.infinite {
            self.fit(
                tensor.shape().last().copied().filter(|&count| count <= MOST_CHANNELS).unwrap_or(1),
            );
            let finite =
                merge_columns(Cpu::serial(), tensor.values(), &mut self.min, &mut self.max);
            self.seen += tensor.len() as u64;
            self.infinite_if(!finite);
        }
    }

    fn infinite_if(&mut self, infinite: bool) {
        if infinite {
            *self = Self { infinite, ..Self::default() };
        }
    }

    fn merge(&mut self, mut other: Self) {
        self.infinite_if(other.infinite);
        if other.seen > 0 && !self.infinite {
            self.fit(other.min.len());
            other.fit(self.min.len());
            self.min.iter_mut().zip(other.min).for_each(|(own, other)| *own = own.min(other));
            self.max.iter_mut().zip(other.max).for_each(|(own, other)| *own = own.max(other));
            self.seen = self.seen.saturating_add(other.seen);
        }
    }
}

/// What was seen of one graph's values.
#[derive(Clone, Default)]
pub struct Statistics {
    /// By value.
    values: Vec<Channels>,
    regions: BTreeMap<(Node, usize), Statistics>,
}

static UNSEEN: Channels = Channels { min: Vec::new(), max: Vec::new(), infinite: false, seen: 0 };
static NOTHING: Statistics = Statistics { values: Vec::new(), regions: BTreeMap::new() };

impl Statistics {
    /// Of an input, or of a computed `f32` value.
    pub fn extremes(&self, value: Value) -> Extremes {
        self.of(value).whole()
    }

    pub(crate) fn of(&self, value: Value) -> &Channels {
        self.values.get(value.index()).unwrap_or(&UNSEEN)
    }

    pub(crate) fn of_mut(&mut self, value: Value) -> &mut Channels {
        self.at(value.index())
    }

    fn at(&mut self, index: usize) -> &mut Channels {
        self.values.resize_with(self.values.len().max(index + 1), Channels::default);
        &mut self.values[index]
    }

    pub(crate) fn region(&self, node: Node, index: usize) -> &Self {
        self.regions.get(&(node, index)).unwrap_or(&NOTHING)
    }

    pub(crate) fn region_mut(&mut self, node: Node, index: usize) -> &mut Self {
        self.regions.entry((node, index)).or_default()
    }

    pub(crate) fn merge(&mut self, other: Self) {
        other.values.into_iter().enumerate().for_each(|(index, other)| self.at(index).merge(other));
        other
            .regions
            .into_iter()
            .for_each(|(key, other)| self.regions.entry(key).or_default().merge(other));
    }

    /// Gives this range to every value of which nothing was seen.
    pub fn assume(&mut self, graph: &Graph, [min, max]: [f32; 2]) {
        self.by_name(graph, "", &mut |_, channels| {
            if channels.seen == 0 && !channels.infinite {
                *channels = Channels { min: vec![min], max: vec![max], infinite: false, seen: 1 };
            }
        });
    }

    /// Visits each `f32` value and input under a name that stays the same from run to run.
    fn by_name(
        &mut self,
        graph: &Graph,
        scope: &str,
        visit: &mut dyn FnMut(String, &mut Channels),
    ) {
        for (index, &input) in graph.inputs().iter().enumerate() {
            visit(format!("{scope}input {index}"), self.of_mut(input));
        }
        let mut counts = HashMap::<String, usize>::new();
        for node in graph.schedule() {
            let op = graph.op_of(node);
            let name = format!("{scope}{} {}", op.name(), graph.origin_of(node));
            let count = counts.entry(name.clone()).or_default();
            for &result in
                graph.results(node).iter().filter(|&&result| graph.dtype(result) == DType::F32)
            {
                *count += 1;
                visit(format!("{name} {count}"), self.of_mut(result));
            }
            for (index, region) in op.regions().into_iter().enumerate() {
                self.region_mut(node, index).by_name(
                    region,
                    &format!("{name} {count}, region {index}: "),
                    visit,
                );
            }
        }
    }
}

impl Observer for Statistics {
    fn see(&mut self, value: Value, tensor: &mut Tensor) {
        if tensor.dtype() == DType::F32 {
            self.of_mut(value).see(tensor);
        }
    }

    fn enter(&mut self, node: Node, region: usize) -> Option<&mut dyn Observer> {
        Some(self.region_mut(node, region))
    }
}

/// The statistics of a model's signatures, as a file holds them.
#[derive(Deserialize, Serialize)]
pub struct SavedStatistics {
    litesmith_statistics: u32,
    /// A checksum of the model's files.
    model: u32,
    signatures: BTreeMap<String, BTreeMap<String, Channels>>,
}

impl SavedStatistics {
    const VERSION: u32 = 1;

    pub fn new(model: u32) -> Self {
        Self { litesmith_statistics: Self::VERSION, model, signatures: BTreeMap::new() }
    }

    pub fn from_json(json: &[u8]) -> Result<Self> {
        let saved: Self = serde_json::from_slice(json)
            .map_err(|cause| error!("it does not hold litesmith's statistics: {cause}"))?;
        ensure!(
            saved.litesmith_statistics == Self::VERSION,
            "it is from a later version of litesmith"
        );
        for Channels { min, max, seen, .. } in saved.signatures.values().flat_map(BTreeMap::values)
        {
            let ordered =
                min.iter().zip(max).all(|(min, max)| min <= max && (max - min).is_finite());
            ensure!(
                min.len() == max.len() && ordered && min.is_empty() == (*seen == 0),
                "its ranges are damaged"
            );
        }
        Ok(saved)
    }

    pub fn merge(&mut self, other: Self) -> Result<()> {
        if other.model != self.model {
            return Err(error!("the statistics are of another model")
                .help("measure them again with `--calibration`"));
        }
        for (signature, tensors) in other.signatures {
            let own = self.signatures.entry(signature).or_default();
            for (name, channels) in tensors {
                own.entry(name).or_default().merge(channels);
            }
        }
        Ok(())
    }

    pub fn merge_file(&mut self, path: &Path) -> Result<()> {
        let json = std::fs::read(path).map_err(|cause| Diagnostic::unreadable(path, cause))?;
        let merged = Self::from_json(&json).and_then(|other| self.merge(other));
        merged.map_err(|error| error.context(format!("cannot use {}", path.display())))
    }

    /// Merges what was measured into the saved statistics, and those back into it.
    pub fn exchange(&mut self, signature: &str, graph: &Graph, measured: &mut Statistics) {
        let saved = self.signatures.entry(signature.into()).or_default();
        measured.by_name(graph, "", &mut |name, channels| {
            let saved = saved.entry(name).or_default();
            saved.merge(std::mem::take(channels));
            channels.clone_from(saved);
        });
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("statistics have only names and numbers")
    }
}
