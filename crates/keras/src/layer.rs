//! A model's configuration as a tree of layers.

use litesmith_ir::{MOST_NESTING, Result, ensure, error};

use crate::json::{self, Json};

/// The two differ in some constants, and in much of what they do with masks.
#[derive(Clone, Copy, PartialEq)]
pub enum Generation {
    Keras2,
    Keras3 { minor: u32 },
}

impl Generation {
    /// Whether recurrent and time-distributed layers hand their input's mask to the next layer.
    pub fn sequences_keep_masks(self) -> bool {
        !matches!(self, Self::Keras3 { minor: 16.. })
    }
}

/// How a layer's parent holds it.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Attribute(&'static str),
    /// One of the list with this name.
    Item(&'static str),
}

pub struct Layer<'a> {
    /// Counts from zero through the whole tree.
    pub id: usize,
    pub class: &'a str,
    pub name: &'a str,
    /// The name, after those of the nested models and wrappers around it.
    pub path: String,
    pub role: Role,
    /// The whole record, which has the connections too.
    pub record: &'a Json,
    pub config: &'a Json,
    /// Whether this is one of `keras.ops`, whose class names overlap with those of layers.
    pub is_function: bool,
    pub children: Vec<Layer<'a>>,
    family: String,
}

impl<'a> Layer<'a> {
    pub fn tree(record: &'a Json, generation: Generation) -> Result<Self> {
        Tree { generation, count: 0 }.layer(record, Role::Attribute(""), "", 0)
    }

    /// The class without its number of axes: `ConvTranspose` for `Conv2DTranspose`.
    pub fn family(&self) -> &str {
        &self.family
    }

    /// The number of spatial axes that the class's name states, or zero.
    pub fn spatial_axes(&self) -> usize {
        (1..=3).find(|axes| self.class.contains(&format!("{axes}D"))).unwrap_or(0)
    }

    /// `None` for the layers that Keras 2 wraps functions in, whose options are not the function's.
    pub fn options(&self) -> Option<&'a serde_json::Map<String, Json>> {
        let wrappers = ["TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer"];
        self.config.as_object().filter(|_| !wrappers.contains(&self.class))
    }

    pub fn is_model(&self) -> bool {
        matches!(self.class, "Functional" | "Model" | "Sequential")
    }

    /// Whether the file says that the class is not Keras's own, whatever its name.
    pub fn is_custom(&self) -> bool {
        match self.record.get("module") {
            Some(Json::String(module)) => {
                !matches!(module.split('.').next(), Some("keras" | "tf_keras"))
            }
            Some(_) => self.record["registered_name"].is_string() && !self.is_model(),
            None => false,
        }
    }

    /// The name of the type that the layer computes in, such as `mixed_float16`.
    pub fn policy(&self) -> &'a str {
        let policy = &self.config["dtype"];
        let spellings = [policy, &policy["config"]["mode"], &policy["config"]["name"]];
        spellings.into_iter().find_map(Json::as_str).unwrap_or("float32")
    }

    pub fn child(&self, attribute: &'static str) -> Result<&Self> {
        let child = self.children.iter().find(|child| child.role == Role::Attribute(attribute));
        child.ok_or_else(|| error!("`{attribute}` is missing"))
    }

    /// This layer, then all inside it.
    pub fn descendants(&self) -> Vec<&Self> {
        std::iter::once(self).chain(self.children.iter().flat_map(Self::descendants)).collect()
    }

    /// Whether the two may be one layer that several models use. Files do not reliably say so.
    pub fn looks_like(&self, other: &Self) -> bool {
        (self.class, self.name, self.children.len())
            == (other.class, other.name, other.children.len())
            && self.children.iter().zip(&other.children).all(|(own, other)| own.looks_like(other))
    }
}

struct Tree {
    generation: Generation,
    count: usize,
}

impl Tree {
    fn layer<'a>(
        &mut self,
        record: &'a Json,
        role: Role,
        parent: &str,
        depth: usize,
    ) -> Result<Layer<'a>> {
        // Each `Bidirectional` can double what is inside it.
        ensure!(
            depth <= MOST_NESTING && self.count < 1 << 20,
            "its layers are too many, or nested too deeply"
        );
        let class = record["class_name"].as_str();
        let class =
            class.ok_or_else(|| error!("a layer of its configuration has no class").at(parent))?;
        let config = &record["config"];
        let name = record["name"].as_str().or(config["name"].as_str()).unwrap_or(class);
        let path = if depth <= 1 { name.into() } else { format!("{parent}/{name}") };
        let family =
            ["1D", "2D", "3D"].iter().fold(class.to_owned(), |class, axes| class.replace(axes, ""));
        let mut layer = Layer {
            id: self.count,
            class,
            name,
            path,
            role,
            record,
            config,
            is_function: false,
            children: Vec::new(),
            family,
        };
        self.count += 1;
        layer.is_function = match record["module"].as_str() {
            Some(module) => module.split('.').any(|part| part == "ops") && !layer.is_custom(),
            // An `.h5` file names no modules, but a layer with the name of a function says whether
            // it is trainable.
            None => {
                self.generation != Generation::Keras2
                    && record.get("inbound_nodes").is_some()
                    && config.get("trainable").is_none()
                    && crate::catalog::has_function(class)
            }
        };
        if !layer.is_custom() {
            for (role, record) in inner_records(class, config) {
                layer.children.push(self.layer(record, role, &layer.path, depth + 1)?);
            }
        }
        Ok(layer)
    }
}

fn inner_records<'a>(class: &str, config: &'a Json) -> Vec<(Role, &'a Json)> {
    let attribute = |name: &'static str| (Role::Attribute(name), &config[name]);
    let list = |name: &'static str| {
        // Before Keras 2.2.3, the configuration of a Sequential model was the bare list.
        let items = json::items(config).or(json::items(&config[name])).unwrap_or_default();
        items.iter().map(|item| (Role::Item(name), item)).collect()
    };
    match class {
        "Functional" | "Model" | "Sequential" | "Pipeline" => list("layers"),
        "StackedRNNCells" => list("cells"),
        "RNN" => vec![attribute("cell")],
        "TimeDistributed" | "SpectralNormalization" => vec![attribute("layer")],
        "Bidirectional" => {
            let backward = Some(&config["backward_layer"]).filter(|record| record.is_object());
            vec![
                (Role::Attribute("forward_layer"), &config["layer"]),
                (Role::Attribute("backward_layer"), backward.unwrap_or(&config["layer"])),
            ]
        }
        _ => {
            let is_layer = |(_, record): &(Role, &Json)| record["config"]["name"].is_string();
            ["activation", "recurrent_activation"]
                .map(attribute)
                .into_iter()
                .filter(is_layer)
                .collect()
        }
    }
}
