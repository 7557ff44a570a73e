//! The entry that tells MediaPipe and the Task libraries what the first subgraph's inputs and
//! outputs mean. It is a flatbuffer of its own, and refers to the files that follow the model.

mod tables;
mod tree;

use std::fmt;

use litesmith_ir::ops::{Real, Setting};
use litesmith_ir::{Attachment, Constant, Module, Result, ensure};

use tree::Node;

/// Its name among a model's metadata. It goes by the positions of inputs and outputs.
pub(crate) const ENTRY: &str = "TFLITE_METADATA";

/// The first versions of the format: any, and the one with audio.
const FIRST_VERSION: &str = "1.0.0";
const FIRST_WITH_AUDIO: &str = "1.3.0";

/// An input is `(value - mean) / std`, with one number for all channels or one for each.
#[derive(Clone, Debug, PartialEq)]
pub struct Normalization {
    pub mean: Vec<f32>,
    pub std: Vec<f32>,
}

/// What the metadata says of one input or output.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Meaning {
    pub normalization: Option<Normalization>,
    pub sample_rate: Option<u32>,
    pub labels: Option<Vec<String>>,
}

pub struct Metadata {
    root: Node,
    files: Vec<Attachment>,
}

fn attachment(name: &str, bytes: &[u8]) -> Attachment {
    Attachment { name: name.into(), bytes: Constant::new(&[bytes.len()], bytes) }
}

impl Metadata {
    pub fn is_in(module: &Module) -> bool {
        module.metadata.iter().any(|entry| entry.name == ENTRY)
    }

    /// The module's own, or else one that only names the first function's inputs and outputs.
    pub fn of(module: &Module) -> Result<Self> {
        let mut root = match module.metadata.iter().find(|entry| entry.name == ENTRY) {
            Some(entry) => Node::from_bytes(entry.bytes.to_tensor().bytes())?,
            None => Node::new(tables::ModelMetadata)
                .with("min_parser_version", Setting::Text(FIRST_VERSION.into())),
        };
        ensure!(!module.functions.is_empty(), "the model has no signature");
        let (main, subgraphs) = (&module.functions[0], root.list_mut("subgraphs"));
        if subgraphs.is_empty() {
            subgraphs.push(Node::new(tables::SubGraphMetadata));
        }
        for (side, names) in [("inputs", &main.input_names), ("outputs", &main.output_names)] {
            let edges = subgraphs[0].list_mut(side);
            if edges.is_empty() {
                edges.extend(names.iter().map(|name| Node::named(tables::TensorMetadata, name)));
            }
            let (described, real) = (edges.len(), names.len());
            ensure!(described == real, "it describes {described} {side}, but the model has {real}");
        }
        Ok(Self { root, files: module.files.clone() })
    }

    /// Puts it and its files in the place of the module's own.
    pub fn attach(&self, module: &mut Module) -> Result<()> {
        module.metadata.retain(|entry| entry.name != ENTRY);
        module.metadata.push(attachment(ENTRY, &self.root.to_bytes()?));
        module.files = self.files.clone();
        Ok(())
    }

    pub fn input(&self, index: usize) -> Meaning {
        self.meaning(self.edge("inputs", index))
    }

    pub fn output(&self, index: usize) -> Meaning {
        self.meaning(self.edge("outputs", index))
    }

    fn edge(&self, side: &str, index: usize) -> &Node {
        &self.root.list("subgraphs")[0].list(side)[index]
    }

    fn edge_mut(&mut self, side: &'static str, index: usize) -> &mut Node {
        &mut self.root.list_mut("subgraphs")[0].list_mut(side)[index]
    }

    fn meaning(&self, edge: &Node) -> Meaning {
        let member = |field, layout| edge.list(field).iter().find_map(|each| each.member(layout));
        let normalization = member("steps", tables::NormalizationOptions)
            .map(|step| Normalization { mean: step.floats("mean"), std: step.floats("std") });
        let audio = member("content", tables::AudioProperties);
        let kinds = [tables::AXIS_LABELS, tables::VALUE_LABELS];
        let listed = edge.list("files").iter().find(|file| kinds.contains(&file.integer("type")));
        let labels = listed.and_then(|listed| {
            let file = self.files.iter().find(|file| file.name == listed.text("name"))?;
            let bytes = file.bytes.to_tensor();
            Some(String::from_utf8_lossy(bytes.bytes()).lines().map(String::from).collect())
        });
        let sample_rate = audio.map(|audio| audio.integer("sample_rate") as u32);
        Meaning { normalization, sample_rate, labels }
    }

    pub fn set_image(&mut self, input: usize, is_grey: bool, normalization: &Normalization) {
        let edge = self.edge_mut("inputs", input);
        let colours = Setting::Integer(if is_grey { tables::GREY } else { tables::RGB });
        content(edge, tables::ImageProperties).set("colours", colours);

        let list =
            |all: &[f32]| Setting::List(all.iter().map(|&x| Setting::Real(Real(x))).collect());
        let mut step = Node::new(tables::ProcessUnit);
        step.set_member(
            Node::new(tables::NormalizationOptions)
                .with("mean", list(&normalization.mean))
                .with("std", list(&normalization.std)),
        );
        let steps = edge.list_mut("steps");
        steps.retain(|step| step.member(tables::NormalizationOptions).is_none());
        steps.push(step);
    }

    /// Sound has one channel, unless the metadata already says otherwise.
    pub fn set_audio(&mut self, input: usize, sample_rate: u32) {
        let audio = content(self.edge_mut("inputs", input), tables::AudioProperties);
        audio.set("sample_rate", Setting::Integer(sample_rate.into()));
        audio.set("channels", Setting::Integer(audio.integer("channels").max(1)));
        if self.root.text("min_parser_version") < FIRST_WITH_AUDIO {
            self.root.set("min_parser_version", Setting::Text(FIRST_WITH_AUDIO.into()));
        }
    }

    /// Names the places along an output's last axis. Readers take the first such file for the
    /// names and any others for translations, so only the first is replaced.
    pub fn set_labels(&mut self, output: usize, labels: &[String]) {
        let listed = self.edge("outputs", output).list("files");
        let place = listed.iter().position(|file| file.integer("type") == tables::AXIS_LABELS);
        let earlier = place.map(|place| listed[place].text("name").to_owned());
        let name = earlier.filter(|name| self.root.uses_of(name) == 1);
        let name = name.unwrap_or_else(|| self.free_name());
        let text: String = labels.iter().flat_map(|label| [label, "\n"]).collect();
        self.files.retain(|file| file.name != name);
        self.files.push(attachment(&name, text.as_bytes()));

        let listed = self.edge_mut("outputs", output).list_mut("files");
        match place {
            Some(place) => listed[place].set("name", Setting::Text(name)),
            None => listed.push(
                Node::named(tables::AssociatedFile, &name)
                    .with("type", Setting::Integer(tables::AXIS_LABELS)),
            ),
        }
    }

    fn free_name(&self) -> String {
        let numbered = (2..).map(|number| format!("labels_{number}.txt"));
        let mut names = std::iter::once("labels.txt".into()).chain(numbered);
        let is_free = |name: &String| self.files.iter().all(|file| file.name != *name);
        names.find(is_free).expect("the names do not end")
    }
}

/// The properties of an edge's content, which are made anew if they were of another kind.
fn content<'a>(edge: &'a mut Node, kind: &'static crate::schema::Layout) -> &'a mut Node {
    let contents = edge.list_mut("content");
    contents.resize_with(1, || Node::new(tables::Content));
    if contents[0].member(kind).is_none() {
        contents[0].set_member(Node::new(kind));
    }
    &mut contents[0].list_mut("member")[0]
}

impl fmt::Display for Normalization {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let listed = |numbers: &[f32]| Vec::from_iter(numbers.iter().map(f32::to_string)).join(",");
        write!(f, "mean {}, std {}", listed(&self.mean), listed(&self.std))
    }
}
