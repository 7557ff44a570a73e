//! Which weights each class of layer has. Files give only their order.

use crate::json::is_set;
use crate::layer::Layer;

#[derive(Clone, Copy)]
pub struct Slot {
    /// The part that holds the weight, with a closing slash, if the configuration does not show it.
    pub owner: &'static str,
    pub name: &'static str,
    pub trainable: bool,
}

impl Slot {
    /// The name that the layer asks for. A cell's weights count as its layer's.
    pub fn key(&self) -> String {
        format!("{}{}", self.owner.trim_start_matches("cell/"), self.name)
    }

    /// Whether a stored name, such as `dense/bias:0`, is clearly that of another kind of weight.
    pub fn is_contradicted_by(&self, stored: &str) -> bool {
        const DISTINCT: [&str; 6] =
            ["kernel", "bias", "gamma", "beta", "moving_mean", "moving_variance"];
        let last = stored.rsplit('/').next().unwrap_or_default();
        let stem = last.trim_end_matches(|c: char| c.is_ascii_digit() || c == ':' || c == '_');
        DISTINCT.contains(&stem) && !self.name.ends_with(stem)
    }
}

/// The weights of the layer itself, in the order in which it makes them.
pub fn slots(layer: &Layer) -> Vec<Slot> {
    let config = layer.config;
    let (on, not_off) =
        (|option: &str| is_set(&config[option]), |option: &str| config[option] != false);
    let mut slots = Vec::new();
    let mut add = |owner, trainable, names: &[(&'static str, bool)]| {
        let present = names.iter().filter(|(_, present)| *present);
        slots.extend(present.map(|&(name, _)| Slot { owner, name, trainable }));
    };
    let (kernel, bias) = (("kernel", true), ("bias", not_off("use_bias")));
    let recurrent = [kernel, ("recurrent_kernel", true), bias];
    let affine = [("gamma", not_off("scale")), ("beta", not_off("center"))];
    match layer.family() {
        _ if layer.is_function => {}
        "Dense" | "Conv" | "ConvTranspose" | "DepthwiseConv" | "LocallyConnected" => {
            add("", true, &[kernel, bias])
        }
        "EinsumDense" => add("", true, &[kernel, ("bias", on("bias_axes"))]),
        "SeparableConv" => {
            add("", true, &[("depthwise_kernel", true), ("pointwise_kernel", true), bias])
        }
        "Embedding" => add("", true, &[("embeddings", true)]),
        "PReLU" => add("", true, &[("alpha", true)]),
        "LayerScale" => add("", true, &[("gamma", true)]),
        "RMSNormalization" => add("", true, &[("scale", true)]),
        "LayerNormalization" if on("rms_scaling") => add("", true, &[("gamma", true)]),
        "LayerNormalization" | "GroupNormalization" => add("", true, &affine),
        "BatchNormalization" | "SyncBatchNormalization" => {
            add("", true, &affine);
            add("", false, &[("moving_mean", true), ("moving_variance", true)]);
            add(
                "",
                false,
                &["moving_stddev", "renorm_mean", "renorm_stddev"].map(|name| (name, on("renorm"))),
            );
        }
        "Normalization" => {
            add("", false, &["mean", "variance", "count"].map(|name| (name, !on("mean"))))
        }
        "SpectralNormalization" => add("", false, &[("vector_u", true)]),
        "SimpleRNN" | "LSTM" | "GRU" | "ConvLSTM" => add("cell/", true, &recurrent),
        "SimpleRNNCell" | "LSTMCell" | "GRUCell" => add("", true, &recurrent),
        "Attention" => {
            let concatenates = config["score_mode"] == "concat";
            add("", true, &[("scale", on("use_scale")), ("concat_score_weight", concatenates)]);
        }
        "AdditiveAttention" => add("", true, &[("scale", not_off("use_scale"))]),
        "MultiHeadAttention" | "GroupedQueryAttention" | "GroupQueryAttention" => {
            for owner in
                ["query_dense/", "key_dense/", "gate_dense/", "value_dense/", "output_dense/"]
            {
                if owner != "gate_dense/" || on("use_gate") {
                    add(owner, true, &[kernel, bias]);
                }
            }
        }
        _ => {}
    }
    slots
}
