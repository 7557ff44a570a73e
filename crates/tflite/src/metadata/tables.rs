//! The fields of the metadata's tables, in slot order, and which table lies in which.
#![allow(non_upper_case_globals, reason = "tables have the names that the format gives them")]

use crate::schema::tables::tables;
use crate::schema::{Field, Kind, Layout};

pub const IDENTIFIER: &str = "M001";

/// Kinds of file: the one that names the places along a tensor's axis, and the one for its values.
pub const AXIS_LABELS: i64 = 2;
pub const VALUE_LABELS: i64 = 3;

/// Colour spaces.
pub const RGB: i64 = 1;
pub const GREY: i64 = 2;

tables! {
    ModelMetadata {
        name: Text, description: Text, version: Text, subgraphs: Tables, author: Text,
        license: Text, files: Tables, min_parser_version: Text,
    }
    SubGraphMetadata {
        name: Text, description: Text, inputs: Tables, outputs: Tables, files: Tables,
        input_steps: Tables, output_steps: Tables, input_groups: Tables, output_groups: Tables,
        custom: Tables,
    }
    TensorMetadata {
        name: Text, description: Text, axis_names: Texts, content: Table, steps: Tables,
        extremes: Table, files: Tables,
    }
    AssociatedFile { name: Text, description: Text, type: Byte, locale: Text, version: Text }
    TensorGroup { name: Text, members: Texts }
    CustomMetadata { name: Text, data: Bytes }
    Stats { max: Floats, min: Floats }
    ValueRange { min: Int, max: Int }
    ImageSize { width: Int, height: Int }

    Content { tag: Byte, member: Table, axes: Table }
    FeatureProperties = 1 {}
    ImageProperties = 2 { colours: Byte, size: Table }
    BoundingBoxProperties = 3 { order: Ints, type: Byte, coordinates: Byte }
    AudioProperties = 4 { sample_rate: Int, channels: Int }

    ProcessUnit { tag: Byte, member: Table }
    NormalizationOptions = 1 { mean: Floats, std: Floats }
    ScoreCalibrationOptions = 2 { transformation: Byte, default_score: Float }
    ScoreThresholdingOptions = 3 { threshold: Float }
    BertTokenizerOptions = 4 { files: Tables }
    SentencePieceTokenizerOptions = 5 { model_files: Tables, files: Tables }
    RegexTokenizerOptions = 6 { delimiter: Text, files: Tables }
}

/// The layout of the tables in a field. `tag` chooses the member of a union, which may be unknown.
pub fn inside(parent: &Layout, field: &str, tag: i64) -> Option<&'static Layout> {
    let member = |suffix| {
        let is_member = |layout: &&Layout| layout.name.ends_with(suffix);
        ALL.iter().copied().filter(is_member).find(|layout| i64::from(layout.tag) == tag)
    };
    Some(match field {
        "subgraphs" => SubGraphMetadata,
        "inputs" | "outputs" => TensorMetadata,
        "files" | "model_files" => AssociatedFile,
        "steps" | "input_steps" | "output_steps" => ProcessUnit,
        "input_groups" | "output_groups" => TensorGroup,
        "custom" => CustomMetadata,
        "content" => Content,
        "extremes" => Stats,
        "axes" => ValueRange,
        "size" => ImageSize,
        _ if parent.name == Content.name => member("Properties")?,
        _ => member("Options")?,
    })
}
