//! The Python values that layers are configured with, called with, and return.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use litesmith_ir::{Constant, DType, Result, Tensor, Value, bail, ensure, error};

use crate::json::{self, Json};

/// A tensor with what Keras attaches to it.
#[derive(Clone)]
pub struct Flow {
    pub value: Value,
    /// Copies share this, as in Keras, where attention takes the mask off its arguments.
    pub mask: Rc<Cell<Option<Value>>>,
    /// Whether Keras has this in float16. We compute in `f32`, and round only what the model returns.
    pub half: bool,
}

/// A result of one call of a layer.
#[derive(Clone)]
pub struct Link {
    pub layer: String,
    pub call: usize,
    pub result: usize,
}

#[derive(Clone, Default)]
pub enum Argument {
    #[default]
    None,
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text(String),
    Array(Rc<Constant>),
    List(Vec<Argument>),
    /// Keras orders a dictionary by its keys.
    Map(BTreeMap<String, Argument>),
    Slice(Box<[Argument; 3]>),
    Ellipsis,
    Link(Link),
    Flow(Flow),
    /// The result of a layer that could not be converted, which has been reported.
    Failed,
}

impl From<Value> for Argument {
    fn from(value: Value) -> Self {
        Self::masked(value, None)
    }
}

/// The element type that Keras or TensorFlow knows by `name`.
pub fn dtype(name: &str) -> Result<DType> {
    Ok(match name {
        "bool" => DType::Bool,
        "string" => DType::Str,
        "float16" | "half" => DType::F16,
        _ => {
            let short = name.replace("float", "f").replace("uint", "u").replace("int", "i");
            DType::from_name(&short).ok_or_else(|| error!("the type {name} is not supported"))?
        }
    })
}

impl Argument {
    pub fn masked(value: Value, mask: Option<Value>) -> Self {
        Self::Flow(Flow { value, mask: Rc::new(Cell::new(mask)), half: false })
    }

    /// With `bare_links`, a list such as `["dense", 0, 0]` stands for a tensor.
    pub fn parse(json: &Json, bare_links: bool) -> Result<Self> {
        let parse = |json| Self::parse(json, bare_links);
        let slice = |bounds: &Json| {
            let [start, stop, step] =
                ["start", "stop", "step"].map(|key| Self::parse(&bounds[key], bare_links));
            Ok(Self::Slice(Box::new([start?, stop?, step?])))
        };
        if let Some(items) = json::items(json) {
            return match items {
                [name, _, value, ..] if bare_links && name == "_CONSTANT_VALUE" => parse(value),
                [Json::String(layer), Json::Number(call), Json::Number(result), ..]
                    if bare_links =>
                {
                    let index = |number: &serde_json::Number| {
                        number
                            .as_u64()
                            .map(|index| index as usize)
                            .ok_or_else(|| error!("a link to `{layer}` is damaged"))
                    };
                    Ok(Self::Link(Link {
                        layer: layer.clone(),
                        call: index(call)?,
                        result: index(result)?,
                    }))
                }
                _ => items.iter().map(parse).collect::<Result<_>>().map(Self::List),
            };
        }
        let config = &json["config"];
        match (json, json["class_name"].as_str()) {
            (Json::Bool(flag), _) => Ok(Self::Bool(*flag)),
            (Json::Number(number), _) => Ok(number
                .as_i64()
                .map_or(Self::Float(number.as_f64().unwrap_or(f64::NAN)), Self::Integer)),
            (Json::String(text), _) => Ok(Self::Text(text.clone())),
            (_, Some("__keras_tensor__")) => Self::parse(&config["keras_history"], true),
            (_, Some("__ellipsis__")) => Ok(Self::Ellipsis),
            (_, Some("__slice__" | "slice")) => slice(config),
            (_, Some("__tensor__" | "__numpy__")) => {
                let values = Self::parse(&config["value"], false)?;
                match config["dtype"].as_str().unwrap_or_default() {
                    text if text.starts_with("str") => Ok(values),
                    "float16" | "bfloat16" => {
                        values.to_constant(DType::F32).map(Rc::new).map(Self::Array)
                    }
                    name => values.to_constant(dtype(name)?).map(Rc::new).map(Self::Array),
                }
            }
            (_, Some(class)) => bail!("an argument of the class {class} is not supported"),
            (Json::Object(fields), _) => match json[json::NOT_FINITE].as_str() {
                Some(word) => Ok(Self::Float(word.parse().unwrap_or(f64::NAN))),
                None if fields.keys().eq(["start", "step", "stop"]) => slice(json),
                None => {
                    let fields = fields.iter().map(|(key, value)| Ok((key.clone(), parse(value)?)));
                    fields.collect::<Result<_>>().map(Self::Map)
                }
            },
            _ => Ok(Self::None),
        }
    }

    pub fn is_none(&self) -> bool {
        matches!(self, Self::None)
    }

    /// The items of a list; anything else counts as a list of one.
    pub fn items(&self) -> &[Self] {
        match self {
            Self::List(items) => items,
            Self::None => &[],
            other => std::slice::from_ref(other),
        }
    }

    /// What is inside all lists, dictionaries and slices, in order.
    pub fn leaves(&self) -> Vec<&Self> {
        match self {
            Self::List(items) => items.iter().flat_map(Self::leaves).collect(),
            Self::Slice(bounds) => bounds.iter().flat_map(Self::leaves).collect(),
            Self::Map(fields) => fields.values().flat_map(Self::leaves).collect(),
            leaf => vec![leaf],
        }
    }

    pub fn try_for_each_leaf(
        &mut self,
        change: &mut impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let mut visit = |inner: &mut Self| inner.try_for_each_leaf(change);
        match self {
            Self::List(items) => items.iter_mut().try_for_each(&mut visit),
            Self::Slice(bounds) => bounds.iter_mut().try_for_each(&mut visit),
            Self::Map(fields) => fields.values_mut().try_for_each(&mut visit),
            leaf => change(leaf),
        }
    }

    pub fn flow(&self) -> Result<&Flow> {
        match self.items() {
            [Self::Flow(flow)] => Ok(flow),
            _ => bail!("expected one tensor"),
        }
    }

    pub fn flows(&self) -> Result<Vec<Flow>> {
        self.leaves()
            .into_iter()
            .filter(|leaf| !leaf.is_none())
            .map(|leaf| leaf.flow().cloned())
            .collect()
    }

    /// All the numbers inside, in order, if there is nothing else.
    pub fn numbers(&self) -> Option<Vec<f64>> {
        let numbers = |leaf: &Self| match leaf {
            Self::Bool(flag) => Some(vec![f64::from(*flag)]),
            Self::Integer(number) => Some(vec![*number as f64]),
            Self::Float(number) => Some(vec![*number]),
            Self::Array(array) => Some(array.to_tensor().to_f64s()),
            _ => None,
        };
        Some(self.leaves().into_iter().map(numbers).collect::<Option<Vec<_>>>()?.concat())
    }

    /// The same for whole numbers, which keep all their bits.
    pub fn integers(&self) -> Option<Vec<i64>> {
        let integers = |leaf: &Self| match leaf {
            Self::Bool(flag) => Some(vec![i64::from(*flag)]),
            Self::Integer(number) => Some(vec![*number]),
            Self::Float(number) if number.fract() == 0.0 => Some(vec![*number as i64]),
            Self::Array(array) if !array.dtype().is_float() => Some(array.to_tensor().to_i64s()),
            _ => None,
        };
        Some(self.leaves().into_iter().map(integers).collect::<Option<Vec<_>>>()?.concat())
    }

    /// A number, or nested lists of numbers.
    pub fn to_constant(&self, dtype: DType) -> Result<Constant> {
        ensure!(dtype.is_numeric(), "a constant of {dtype} is not supported");
        let (mut shape, mut first) = (Vec::new(), Some(self));
        while let Some(Self::List(items)) = first {
            shape.push(items.len());
            first = items.first();
        }
        if let Some(Self::Array(array)) = first {
            shape.extend(array.shape());
        }
        let count = shape.iter().try_fold(1_usize, |count, &size| count.checked_mul(size));
        let numbers = self.numbers().filter(|numbers| Some(numbers.len()) == count);
        let numbers = numbers.ok_or_else(|| error!("expected a tensor or an array of numbers"))?;
        litesmith_ir::Type::fixed(dtype, &shape).check()?;
        Ok(match self.integers().filter(|_| dtype.is_integer()) {
            Some(integers) => Tensor::from_i64s(dtype, &shape, &integers).into(),
            None => Tensor::from_f64s(dtype, &shape, &numbers).into(),
        })
    }
}
