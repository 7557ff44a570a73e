//! Which layers and functions convert, and with which options.

use std::collections::HashMap;
use std::sync::LazyLock;

use litesmith_ir::{Diagnostic, Result, error};

use crate::argument::Argument;
use crate::call::Call;
use crate::json::{Json, is_set};
use crate::layer::Layer;
use crate::{functions, layers, topology};

pub const EXPORT_HELP: &str =
    "load the model in Python, write a SavedModel with `model.export(path)`, and convert that";

pub type Translate = fn(&mut Call) -> Result<Argument>;

/// Rows of names, parameters and a translation. The parameters are all the arguments and options
/// that the translation heeds, or that do not matter at inference; any other must be unset.
/// Positional ones come first, `a|b` gives one several names, and `*` admits any option.
pub type Table = &'static [(&'static str, &'static str, Translate)];

/// Options that no layer's results depend on at inference, or that are heeded for all layers.
const COMMON_OPTIONS: &str = "name trainable dtype seed autocast dynamic batch_input_shape batch_shape \
    input_shape input_dim input_length input_dtype";
const TRAINING_SUFFIXES: [&str; 3] = ["_initializer", "_regularizer", "_constraint"];

#[derive(Clone, Copy)]
pub struct Entry {
    /// What a layer takes before its row's parameters.
    first: &'static str,
    parameters: &'static str,
    pub translate: Translate,
}

impl Entry {
    /// Each parameter with all its names.
    pub fn parameters(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.first.split_whitespace().chain(self.parameters.split_whitespace())
    }

    fn admits(&self, option: &str) -> bool {
        self.parameters().flat_map(|names| names.split('|')).any(|name| name == option)
            || COMMON_OPTIONS.split_whitespace().any(|name| name == option)
            || TRAINING_SUFFIXES.iter().any(|suffix| option.ends_with(suffix))
    }
}

type Index = LazyLock<HashMap<&'static str, Entry>>;

fn index(tables: &[Table], first: &'static str) -> HashMap<&'static str, Entry> {
    let rows = tables.iter().copied().flatten();
    rows.flat_map(|&(names, parameters, translate)| {
        names.split_whitespace().map(move |name| (name, Entry { first, parameters, translate }))
    })
    .collect()
}

static LAYERS: Index = LazyLock::new(|| index(layers::TABLES, "inputs|sequences|query|x|data"));
static FUNCTIONS: Index = LazyLock::new(|| index(functions::TABLES, ""));

fn sorted_names(index: &Index) -> Vec<&'static str> {
    let mut names: Vec<&str> = index.keys().copied().collect();
    names.sort_unstable();
    names
}

/// The classes of the layers that convert.
pub fn supported_layers() -> Vec<&'static str> {
    sorted_names(&LAYERS)
}

/// The functions that convert between layers: the classes of `keras.ops`, which are capitalised,
/// and the TensorFlow functions that Keras 2 wraps in layers.
pub fn supported_functions() -> Vec<&'static str> {
    sorted_names(&FUNCTIONS)
}

pub fn has_function(name: &str) -> bool {
    FUNCTIONS.contains_key(name)
}

/// The function that a layer stands for, if it is not a layer in its own right.
pub fn function_of<'a>(layer: &Layer<'a>) -> Option<&'a str> {
    let text = |json: &'a Json| json.as_str().unwrap_or_default();
    match layer.class {
        "TFOpLambda" | "SlicingOpLambda" => {
            let name = text(&layer.config["function"]);
            Some(name.strip_prefix("math.").unwrap_or(name))
        }
        "TensorFlowOpLayer" => {
            let op = text(&layer.config["node_def"]["op"]);
            functions::nodes::function_of(op).or(Some(op))
        }
        class => layer.is_function.then_some(class),
    }
}

pub fn entry(layer: &Layer) -> Result<Entry> {
    let class = layer.class;
    let found = match function_of(layer) {
        _ if layer.is_custom() => {
            Err(error!("the custom layer `{class}` is Python code, which is never run"))
        }
        // An op may have the name of an unrelated class of `keras.ops`.
        Some(op) if class == "TensorFlowOpLayer" && op.starts_with(char::is_uppercase) => {
            Err(error!("the op `{op}` is not supported"))
        }
        Some(name) => {
            FUNCTIONS.get(name).ok_or_else(|| error!("the function `{name}` is not supported"))
        }
        None if class == "Lambda" => {
            Err(error!("a `Lambda` layer is Python code, which is never run"))
        }
        None => LAYERS
            .get(class)
            .ok_or_else(|| error!("`{class}` is a custom layer, or one that is not supported")),
    };
    found.copied().map_err(|error| error.help(EXPORT_HELP))
}

pub fn refusal(obstacles: &[Diagnostic]) -> Result<()> {
    if obstacles.is_empty() {
        Ok(())
    } else {
        Err(Diagnostic::listing("cannot convert this model", obstacles))
    }
}

/// Reports all that can be seen to be unsupported without building anything.
pub fn check(root: &Layer) -> Result<()> {
    let obstacles = root.descendants().into_iter().flat_map(|layer| {
        let found = entry(layer)
            .map_or_else(|error| vec![error], |entry| unsupported_options(layer, entry));
        found.into_iter().map(|error| error.at(&layer.path))
    });
    refusal(&obstacles.collect::<Vec<_>>())
}

fn unsupported_options(layer: &Layer, entry: Entry) -> Vec<Diagnostic> {
    let name = function_of(layer).unwrap_or(layer.class);
    let any_option = entry.parameters().any(|parameter| parameter == "*");
    let options = layer.options().filter(|_| !any_option).into_iter();
    let mut obstacles = Vec::new();
    for (option, value) in options.chain(topology::keywords(layer)).flatten() {
        if option == "training" && is_set(value) {
            obstacles.push(error!("`{name}` is called with `training=True`").help(EXPORT_HELP));
        } else if is_set(value) && !entry.admits(option) {
            obstacles.push(
                error!("the option `{option}` of `{name}` is not supported").help(EXPORT_HELP),
            );
        } else if matches!(option.as_str(), "activation" | "recurrent_activation")
            && !value["config"].is_object()
        {
            obstacles.extend(layers::activations::named(value).err());
        }
    }
    let policy = layer.policy();
    let computes = function_of(layer).is_none() && !layer.is_model() && layer.class != "InputLayer";
    if computes
        && (policy.contains("_from_") || layer.config["dtype"]["config"]["mode"].is_string())
    {
        obstacles.push(
            error!("`{name}` was quantized by Keras")
                .help("convert the float model, and have litesmith quantize it"),
        );
    } else if computes && policy == "float64" {
        obstacles.push(
            error!("`{name}` computes in float64, which LiteRT lacks")
                .help("build the model in float32"),
        );
    }
    obstacles
}
