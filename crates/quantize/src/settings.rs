//! What a user may ask of quantization.

use litesmith_ir::{DType, Graph, Node, Op, choices};
use litesmith_target::{Runtime, Target};

use crate::Recipe;
use crate::recipe::{Choice, Granularity};

choices! {
    #[derive(Default)]
    Quantize {
        #[default]
        None "none",
        /// Weights in half floats.
        Float16 "float16",
        /// Weights in int8; the runtime rounds each layer's input as it comes.
        Dynamic "dynamic",
        /// Weights and activations in int8, with measured or trained ranges.
        Int8 "int8",
        /// Activations in int16, and weights in int8.
        Int16x8 "int16x8",
        /// Weights in int8, and all arithmetic in floats.
        WeightInt8 "weight-int8",
        /// Weights in int4, with a scale for each block of 32.
        WeightInt4 "weight-int4",
    }
    /// How much work goes into accuracy.
    #[derive(Default)]
    Effort {
        /// One pass over the data.
        Fast "fast",
        #[default]
        Balanced "balanced",
        Thorough "thorough",
    }
    /// The type that a quantized model's float inputs and outputs get.
    #[derive(Default)]
    IoType {
        #[default]
        Float32 "float32",
        Int8 "int8",
        Uint8 "uint8",
        Int16 "int16",
    }
}

impl Quantize {
    /// The integers that activations are stored in, if they are.
    pub fn activations(self) -> Option<DType> {
        match self {
            Self::Int8 => Some(DType::I8),
            Self::Int16x8 => Some(DType::I16),
            _ => None,
        }
    }
}

impl IoType {
    pub(crate) fn integers(self) -> Option<DType> {
        match self {
            Self::Float32 => None,
            Self::Int8 => Some(DType::I8),
            Self::Uint8 => Some(DType::U8),
            Self::Int16 => Some(DType::I16),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub recipe: Recipe,
    pub effort: Effort,
    pub input_type: IoType,
    pub output_type: IoType,
    /// Leave no op in floats, or refuse.
    pub integer_only: bool,
    /// Fixed ranges of inputs, by name.
    pub input_ranges: Vec<(String, [f32; 2])>,
    /// Give layers more bits until every output has this SQNR.
    pub min_sqnr: Option<f64>,
    /// Only put the model's own grids to use, and change no number.
    pub only_trained: bool,
    pub quirks: Quirks,
}

/// What scripts for TensorFlow's converter ask for, mostly for the sake of old runtimes.
#[derive(Clone, Debug, Default)]
pub struct Quirks {
    /// One scale for all of a layer's weights.
    pub per_tensor: bool,
    /// The same, for fully connected layers alone.
    pub per_tensor_dense: bool,
    /// Hold variables in integers, or refuse.
    pub integer_state: bool,
    /// With int16 activations, biases and sums have 32 bits rather than 64.
    pub narrow_bias: bool,
    /// The range of every tensor that has neither a measured nor a trained one.
    pub default_range: Option<[f32; 2]>,
    /// A layer that has no range stays in floats, and is not refused.
    pub partly_trained: bool,
    /// Write products of two computed matrices as fully connected layers, or refuse.
    pub unfold_matmuls: bool,
}

impl Settings {
    pub(crate) fn has_integer_edges(&self) -> bool {
        self.input_type.integers().or(self.output_type.integers()).is_some()
    }

    pub(crate) fn choice(&self, graph: &Graph, node: Node) -> Choice {
        let (choice, is_dense) =
            (self.recipe.choice(graph, node), matches!(graph.op_of(node), Op::FullyConnected(_)));
        match self.quirks.per_tensor || (self.quirks.per_tensor_dense && is_dense) {
            true => Choice { granularity: Granularity::Tensor, ..choice },
            false => choice,
        }
    }

    /// Whether to choose the forms that XNNPACK runs fastest. It has no kernels for int16.
    pub fn suits_xnnpack(&self, target: &Target) -> bool {
        target.uses_xnnpack() && !self.only_trained && self.recipe.mode != Quantize::Int16x8
    }

    /// Whether to choose the forms that take least of LiteRT Micro's arena.
    pub fn saves_arena(&self, target: &Target) -> bool {
        target.runtime() == Runtime::Micro
            && self.recipe.mode.activations().is_some()
            && self.min_sqnr.is_none()
            && !self.only_trained
    }
}

/// What an effort allows the steps after the survey.
pub(crate) struct Budget {
    /// Samples that are run backwards.
    pub probes: usize,
    /// Samples that weights are fitted on.
    pub samples: usize,
    /// Patches of a layer's input that its weights are fitted to.
    pub rows: usize,
    /// Weights in a row that make up for each other's rounding.
    pub block: usize,
}

impl Effort {
    pub(crate) fn budget(self) -> Option<Budget> {
        match self {
            Self::Fast => None,
            Self::Balanced => Some(Budget { probes: 8, samples: 16, rows: 2048, block: 384 }),
            Self::Thorough => Some(Budget { probes: 64, samples: 100, rows: 16384, block: 4608 }),
        }
    }
}
