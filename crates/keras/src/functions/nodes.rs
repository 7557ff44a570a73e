//! Before TensorFlow 2.4, Keras stored a function between layers as the graph node that it made.
//! Each node is restated as a call of the function.

use crate::json::Json;
use crate::layer::Layer;
use crate::layers::prelude::*;
use crate::topology::Arguments;

/// Ops, and the functions that take their operands in the same order.
const FUNCTIONS: &str = "Add:add AddV2:add Sub:subtract Mul:multiply RealDiv:realdiv Pow:pow Maximum:maximum \
    Minimum:minimum SquaredDifference:squared_difference Neg:negative Abs:abs Square:square Sqrt:sqrt \
    Rsqrt:rsqrt Exp:exp Log:log Sin:sin Cos:cos Tanh:tanh Sigmoid:sigmoid Softplus:softplus Relu:nn.relu \
    Relu6:nn.relu6 Softmax:nn.softmax Identity:identity Sum:reduce_sum Mean:reduce_mean Max:reduce_max \
    Min:reduce_min Reshape:reshape Transpose:transpose ExpandDims:expand_dims Tile:tile Shape:shape \
    ConcatV2:concat Pack:stack Squeeze:squeeze Cast:cast StridedSlice:__operators__.getitem";

pub fn function_of(op: &str) -> Option<&'static str> {
    FUNCTIONS.split_whitespace().find_map(|pair| pair.strip_prefix(op)?.strip_prefix(':'))
}

/// Protobuf's JSON writes 64-bit integers as strings.
fn integer(json: &Json) -> Option<i64> {
    json.as_i64().or_else(|| json.as_str()?.parse().ok())
}

pub fn arguments(layer: &Layer, given: Arguments) -> Result<Arguments> {
    let (node, mut computed) = (&layer.config["node_def"], given.leaves().cloned());
    let operand = |index: usize| match layer.config["constants"].get(index.to_string()) {
        Some(constant) => Argument::parse(constant, false),
        None => computed.next().ok_or_else(|| error!("an operand is missing")),
    };
    let count = node["input"].as_array().map_or(0, Vec::len);
    let mut positional = (0..count).map(operand).collect::<Result<Vec<_>>>()?;
    let attributes = &node["attr"];
    match node["op"].as_str().unwrap_or_default() {
        "Sum" | "Mean" | "Max" | "Min" => {
            positional.push(Argument::Bool(attributes["keep_dims"]["b"] == true))
        }
        "ConcatV2" => {
            let axis = positional.pop().unwrap_or_default();
            positional = vec![Argument::List(positional), axis];
        }
        "Pack" => {
            let axis = integer(&attributes["axis"]["i"]).unwrap_or(0);
            positional = vec![Argument::List(positional), Argument::Integer(axis)];
        }
        "Squeeze" => {
            let axes = attributes["squeeze_dims"]["list"]["i"].as_array();
            positional.extend(axes.map(|axes| {
                Argument::List(axes.iter().filter_map(integer).map(Argument::Integer).collect())
            }));
        }
        "Cast" => positional.push(type_name(&attributes["DstT"])?),
        "Shape" => positional.push(type_name(&attributes["out_type"])?),
        "StridedSlice" => {
            let key = subscripts(attributes, positional.get(1..).unwrap_or_default())?;
            positional.splice(1.., [key]);
        }
        _ => {}
    }
    Ok(Arguments { positional, named: Vec::new() })
}

fn type_name(attribute: &Json) -> Result<Argument> {
    let name = attribute["type"].as_str().and_then(|name| name.strip_prefix("DT_"));
    Ok(Argument::Text(match name.ok_or_else(|| error!("a type is missing"))? {
        "HALF" => "float16".into(),
        "FLOAT" => "float32".into(),
        "DOUBLE" => "float64".into(),
        other => other.to_lowercase(),
    }))
}

fn subscripts(attributes: &Json, bounds: &[Argument]) -> Result<Argument> {
    let bounds: Option<Vec<_>> = bounds.iter().map(Argument::integers).collect();
    let Some([begin, end, step]) = bounds.as_deref() else {
        bail!("only slices with fixed bounds are supported")
    };
    let items = begin.iter().zip(end).zip(step).zip(0..64).map(|(((&begin, &end), &step), bit)| {
        let has = |mask: &str| integer(&attributes[mask]["i"]).unwrap_or(0) >> bit & 1 == 1;
        let unless =
            |mask, bound| if has(mask) { Argument::None } else { Argument::Integer(bound) };
        if has("ellipsis_mask") {
            Argument::Ellipsis
        } else if has("new_axis_mask") {
            Argument::None
        } else if has("shrink_axis_mask") {
            Argument::Integer(begin)
        } else {
            Argument::Slice(Box::new([
                unless("begin_mask", begin),
                unless("end_mask", end),
                Argument::Integer(step),
            ]))
        }
    });
    Ok(Argument::List(items.collect()))
}
