//! One call of a layer or function, as its translation sees it.

use std::ops::{Deref, DerefMut};

use litesmith_ir::ops::{Activation, FullyConnected};
use litesmith_ir::{Builder, Constant, DType, Formula, Result, Type, Value, bail, ensure, error};

use crate::argument::{Argument, Flow};
use crate::catalog::{self, Entry};
use crate::import::Importer;
use crate::layer::{Generation, Layer};
use crate::topology::Arguments;

/// Sizes beyond this could overflow in the arithmetic on shapes.
const LARGEST_SIZE: i64 = i32::MAX as i64;

pub struct Call<'c, 'i> {
    pub importer: &'c mut Importer<'i>,
    pub layer: &'c Layer<'c>,
    /// Whether Keras gives the results in float16.
    pub half: bool,
    entry: Entry,
    named: Vec<(String, Argument)>,
}

impl Deref for Call<'_, '_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.importer.builder
    }
}

impl DerefMut for Call<'_, '_> {
    fn deref_mut(&mut self) -> &mut Builder {
        &mut self.importer.builder
    }
}

impl AsMut<Builder> for Call<'_, '_> {
    fn as_mut(&mut self) -> &mut Builder {
        self
    }
}

fn first_name(names: &str) -> &str {
    names.split('|').next().unwrap_or(names)
}

/// Arguments and options, which are both known by their parameter's first name.
impl<'c, 'i> Call<'c, 'i> {
    pub fn new(
        importer: &'c mut Importer<'i>,
        layer: &'c Layer<'c>,
        entry: Entry,
        arguments: Arguments,
    ) -> Result<Self> {
        let Arguments { positional, mut named } = arguments;
        ensure!(positional.len() <= entry.parameters().count(), "the call has too many arguments");
        named.extend(entry.parameters().map(|names| first_name(names).to_owned()).zip(positional));
        Ok(Self { importer, layer, half: false, entry, named })
    }

    /// A view of the options and weights of a layer inside this one.
    pub fn within<'d>(&'d mut self, layer: &'d Layer<'d>) -> Result<Call<'d, 'i>> {
        Call::new(self.importer, layer, catalog::entry(layer)?, Arguments::default())
    }

    pub fn is_keras2(&self) -> bool {
        self.importer.generation == Generation::Keras2
    }

    fn names_of<'n>(&self, parameter: &'n str) -> impl Iterator<Item = &'n str> {
        let names = self.entry.parameters().find(|names| first_name(names) == parameter);
        names.unwrap_or(parameter).split('|')
    }

    /// The argument of the call, or else the option of the layer.
    pub fn get(&self, parameter: &str) -> Result<Argument> {
        let passed = |name| self.named.iter().find(|(own, _)| own == name);
        if let Some((_, argument)) = self.names_of(parameter).find_map(passed) {
            return Ok(argument.clone());
        }
        let option = self.names_of(parameter).find_map(|name| self.layer.options()?.get(name));
        option.map_or(Ok(Argument::None), |option| Argument::parse(option, false))
    }

    /// `None` if the parameter is unset.
    fn optional<T>(
        &self,
        parameter: &str,
        kind: &str,
        read: impl FnOnce(&Argument) -> Option<T>,
    ) -> Result<Option<T>> {
        let argument = Some(self.get(parameter)?).filter(|argument| !argument.is_none());
        argument
            .map(|argument| read(&argument).ok_or_else(|| error!("`{parameter}` must be {kind}")))
            .transpose()
    }

    pub fn flag_or(&self, parameter: &str, default: bool) -> Result<bool> {
        Ok(self.number_or(parameter, default.into())? != 0.0)
    }

    pub fn flag(&self, parameter: &str) -> Result<bool> {
        self.flag_or(parameter, false)
    }

    pub fn number_or(&self, parameter: &str, default: f64) -> Result<f64> {
        let single = |argument: &Argument| <[f64; 1]>::try_from(argument.numbers()?).ok();
        Ok(self.optional(parameter, "a number", single)?.map_or(default, |[number]| number))
    }

    pub fn text_or(&self, parameter: &str, default: &str) -> Result<String> {
        let text = |argument: &Argument| {
            if let Argument::Text(text) = argument { Some(text.clone()) } else { None }
        };
        Ok(self.optional(parameter, "a name", text)?.unwrap_or_else(|| default.into()))
    }

    pub fn whole_numbers(&self, parameter: &str) -> Result<Option<Vec<i64>>> {
        let in_range = |numbers: &Vec<i64>| {
            numbers.iter().all(|number| (-LARGEST_SIZE..=LARGEST_SIZE).contains(number))
        };
        self.optional(parameter, "fixed whole numbers", |argument| {
            argument.integers().filter(in_range)
        })
    }

    pub fn integer_or(&self, parameter: &str, default: i64) -> Result<i64> {
        match self.whole_numbers(parameter)?.as_deref() {
            None => Ok(default),
            Some(&[number]) => Ok(number),
            Some(other) => bail!("`{parameter}` must be one number, not {other:?}"),
        }
    }

    /// `count` positive numbers, for which one may stand. They are 1 if the parameter is unset.
    pub fn sizes(&self, parameter: &str, count: usize) -> Result<Vec<usize>> {
        let numbers = self.whole_numbers(parameter)?.unwrap_or(vec![1]);
        let fits = [1, count].contains(&numbers.len()) && numbers.iter().all(|&number| number > 0);
        ensure!(fits, "`{parameter}` cannot be {numbers:?}");
        Ok(numbers.into_iter().map(|number| number as usize).cycle().take(count).collect())
    }

    pub fn size(&self, parameter: &str) -> Result<usize> {
        Ok(self.sizes(parameter, 1)?[0])
    }

    /// The axis of `x` that the parameter `axis` names.
    pub fn axis_or(&self, x: Value, default: i64) -> Result<usize> {
        self.type_of(x).axis(self.integer_or("axis", default)?)
    }

    /// The axes of `x` that the parameter `axis` names, in ascending order.
    pub fn axes_or(&self, x: Value, default: impl IntoIterator<Item = i64>) -> Result<Vec<usize>> {
        let named = self.whole_numbers("axis")?.unwrap_or_else(|| default.into_iter().collect());
        let mut axes =
            named.into_iter().map(|axis| self.type_of(x).axis(axis)).collect::<Result<Vec<_>>>()?;
        axes.sort_unstable();
        axes.dedup();
        Ok(axes)
    }
}

/// Tensors and masks.
impl Call<'_, '_> {
    /// A tensor from one that was computed, from numbers, or from a list of either.
    pub fn tensor_as(&mut self, argument: &Argument, dtype: DType) -> Result<Value> {
        match argument {
            Argument::Flow(flow) => self.build(flow.value.cast(dtype)),
            Argument::List(items) if argument.numbers().is_none() => {
                let parts = items
                    .iter()
                    .map(|item| self.tensor_as(item, dtype))
                    .collect::<Result<Vec<_>>>()?;
                self.stack(&parts, 0)
            }
            _ => Ok(self.literal(argument.to_constant(dtype)?)),
        }
    }

    pub fn operand_as(&mut self, parameter: &str, dtype: DType) -> Result<Value> {
        self.tensor_as(&self.get(parameter)?, dtype)
            .map_err(|error| error.context(format!("`{parameter}`")))
    }

    pub fn flow(&self) -> Result<Flow> {
        self.get("inputs")?.flow().cloned()
    }

    pub fn input(&self) -> Result<Value> {
        Ok(self.flow()?.value)
    }

    pub fn floats(&mut self) -> Result<Value> {
        let input = self.input()?;
        self.build(input.cast(DType::F32))
    }

    /// The mask that is passed as `parameter`, or else the one that `flow` carries.
    pub fn mask_or(&mut self, parameter: &str, flow: &Flow) -> Result<Option<Value>> {
        match self.get(parameter)?.items().first() {
            None | Some(Argument::None) => Ok(flow.mask.get()),
            Some(given) => self.tensor_as(given, DType::Bool).map(Some),
        }
    }

    pub fn mask(&mut self) -> Result<Option<Value>> {
        self.mask_or("mask", &self.flow()?)
    }

    /// A mask with axes added at its end, so that it broadcasts against `x`.
    pub fn aligned(&mut self, mask: Value, x: Value) -> Result<Value> {
        let missing = self.rank(x).saturating_sub(self.rank(mask));
        self.append_axes(mask, missing)
    }

    /// The result of a layer that drops its input's mask.
    pub fn give(&mut self, result: impl Into<Formula>) -> Result<Argument> {
        Ok(self.build(result)?.into())
    }

    /// The result of a layer that passes its input's mask on.
    pub fn give_masked(&mut self, result: impl Into<Formula>) -> Result<Argument> {
        Ok(Argument::masked(self.build(result)?, self.mask()?))
    }

    pub fn channels_first(&self) -> Result<bool> {
        match self.text_or("data_format", "channels_last")?.as_str() {
            "channels_last" | "NHWC" => Ok(false),
            "channels_first" | "NCHW" => Ok(true),
            other => bail!("the data format `{other}` is not supported"),
        }
    }

    /// The input of a layer with spatial axes, whose rank its class decides.
    pub fn spatial_input(&self) -> Result<Value> {
        let (x, rank) = (self.input()?, self.layer.spatial_axes() + 2);
        ensure!(self.rank(x) == rank, "expected rank {rank}, found {}", self.type_of(x));
        Ok(x)
    }

    /// Applies `transform` with the channels last, wherever the layer has them.
    pub fn channels_last(
        &mut self,
        x: Value,
        transform: impl FnOnce(&mut Self, Value) -> Result<Value>,
    ) -> Result<Value> {
        if self.channels_first()? {
            self.axis_last(x, self.type_of(x).axis(1)?, transform)
        } else {
            transform(self, x)
        }
    }

    pub fn axis_last(
        &mut self,
        x: Value,
        axis: usize,
        transform: impl FnOnce(&mut Self, Value) -> Result<Value>,
    ) -> Result<Value> {
        let last = self.type_of(x).axis(-1)?;
        let moved = self.move_axis(x, axis, last)?;
        let result = transform(self, moved)?;
        ensure!(self.rank(result) == last + 1, "{} has the wrong rank", self.type_of(x));
        self.move_axis(result, last, axis)
    }

    /// The size of the last axis.
    pub fn channels(&self, x: Value) -> Result<usize> {
        self.fixed_size(x, self.type_of(x).axis(-1)?)
    }
}

/// Weights.
impl Call<'_, '_> {
    pub fn stored(&self, name: &str) -> Option<Constant> {
        let own = &self.importer.weights[self.layer.id];
        own.iter().find(|(key, _)| key == name).map(|(_, values)| values.clone())
    }

    /// A weight, which must have `shape` if the layer has it at all.
    pub fn optional_weight(&mut self, name: &str, shape: &[usize]) -> Result<Option<Value>> {
        let Some(values) = self.stored(name) else { return Ok(None) };
        let (found, expected) =
            (Type::fixed(DType::F32, values.shape()), Type::fixed(DType::F32, shape));
        ensure!(
            found == expected,
            "the weight `{name}` is {found}, but the layer needs {expected}"
        );
        Ok(Some(self.literal(values)))
    }

    pub fn weight(&mut self, name: &str, shape: &[usize]) -> Result<Value> {
        self.optional_weight(name, shape)?.ok_or_else(|| error!("the weight `{name}` is missing"))
    }

    /// A weight whose shape the ops that use it check.
    pub fn any_weight(&mut self, name: &str) -> Result<Value> {
        let values = self.stored(name).ok_or_else(|| error!("the weight `{name}` is missing"))?;
        Ok(self.literal(values))
    }

    /// Adds the layer's bias along the last axis, if it has one.
    pub fn biased(&mut self, x: Value) -> Result<Value> {
        let bias = self.optional_weight("bias", &[self.channels(x)?])?;
        bias.map_or(Ok(x), |bias| self.build(x + bias))
    }

    /// `x @ kernel + bias`.
    pub fn dense(&mut self, input: Value, kernel: Value, bias: Option<Value>) -> Result<Value> {
        let filter = self.transpose(kernel, &[1, 0])?;
        let bias = bias.map_or_else(|| self.zero_bias(filter, 0), Ok)?;
        self.op(FullyConnected { input, filter, bias, activation: Activation::None })
    }
}
