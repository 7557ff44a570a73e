//! How the layers of a functional model are connected.

use std::collections::{BTreeSet, HashMap};

use litesmith_ir::{Result, ensure, error};
use serde_json::Map;

use crate::argument::{Argument, Link};
use crate::json::Json;
use crate::layer::Layer;

/// What a layer is called with.
#[derive(Clone, Default)]
pub struct Arguments {
    pub positional: Vec<Argument>,
    pub named: Vec<(String, Argument)>,
}

impl Arguments {
    pub fn of(input: Argument) -> Self {
        Self { positional: vec![input], named: Vec::new() }
    }

    pub fn leaves(&self) -> impl Iterator<Item = &Argument> {
        self.positional
            .iter()
            .chain(self.named.iter().map(|(_, value)| value))
            .flat_map(Argument::leaves)
    }

    pub fn try_for_each_leaf(
        &mut self,
        mut change: impl FnMut(&mut Argument) -> Result<()>,
    ) -> Result<()> {
        let mut all =
            self.positional.iter_mut().chain(self.named.iter_mut().map(|(_, value)| value));
        all.try_for_each(|argument| argument.try_for_each_leaf(&mut change))
    }

    fn parse(record: &Json) -> Result<Self> {
        let is_keras2 = record.get("kwargs").is_none();
        let positional =
            match Argument::parse(if is_keras2 { record } else { &record["args"] }, is_keras2)? {
                // Keras 2 lists a layer's input even if it is one tensor.
                Argument::List(items) if !is_keras2 || matches!(items[..], [Argument::Link(_)]) => {
                    items
                }
                only => vec![only],
            };
        let named = keywords_in(record).into_iter().flatten();
        let named =
            named.map(|(name, value)| Ok((name.clone(), Argument::parse(value, is_keras2)?)));
        Ok(Self { positional, named: named.collect::<Result<_>>()? })
    }
}

/// Keras 2 repeats a call's keyword arguments beside each of its inputs.
fn keywords_in(record: &Json) -> Option<&Map<String, Json>> {
    match record {
        Json::Array(link) if link.first().is_some_and(Json::is_string) => link.get(3)?.as_object(),
        Json::Array(inputs) => inputs.iter().find_map(keywords_in),
        Json::Object(fields) => {
            record["kwargs"].as_object().or_else(|| fields.values().find_map(keywords_in))
        }
        _ => None,
    }
}

fn call_records<'a>(layer: &Layer<'a>) -> &'a [Json] {
    layer.record["inbound_nodes"].as_array().map_or(&[], Vec::as_slice)
}

/// The keyword arguments of each call of a layer.
pub fn keywords<'a>(layer: &Layer<'a>) -> impl Iterator<Item = &'a Map<String, Json>> {
    call_records(layer).iter().filter_map(keywords_in)
}

pub struct Topology<'a> {
    /// Each layer's place among the model's children.
    places: HashMap<&'a str, usize>,
    /// The calls of each child.
    pub calls: Vec<Vec<Arguments>>,
    pub inputs: Argument,
    pub outputs: Argument,
}

impl<'a> Topology<'a> {
    pub fn of(model: &Layer<'a>) -> Result<Self> {
        let places: HashMap<_, _> =
            model.children.iter().map(|layer| layer.name).zip(0..).collect();
        ensure!(places.len() == model.children.len(), "two layers of a model have the same name");
        let calls = model.children.iter().map(|layer| {
            let calls = call_records(layer).iter().map(Arguments::parse).collect::<Result<_>>();
            calls.map_err(|error| error.at(&layer.path))
        });
        let [inputs, outputs] =
            ["input_layers", "output_layers"].map(|key| Argument::parse(&model.config[key], true));
        let mut topology = Self {
            places,
            calls: calls.collect::<Result<_>>()?,
            inputs: inputs?,
            outputs: outputs?,
        };
        for (place, inner) in
            model.children.iter().enumerate().filter(|(_, layer)| layer.is_model())
        {
            topology.count_calls_from_zero(place, inner)?;
        }
        Ok(topology)
    }

    pub fn place(&self, link: &Link) -> Result<usize> {
        self.places
            .get(link.layer.as_str())
            .copied()
            .ok_or_else(|| error!("there is no layer `{}`", link.layer))
    }

    /// The places of the input layers, in the order of the model's arguments.
    pub fn input_places(&self) -> Result<Vec<usize>> {
        let place = |leaf: &Argument| match leaf {
            Argument::Link(link) => self.place(link),
            _ => Err(error!("the model's list of inputs is damaged")),
        };
        self.inputs.leaves().into_iter().map(place).collect()
    }

    /// Building a nested model may count as its first call. Whether it does depends on the version,
    /// and on whether a link is an argument or an output. But a file keeps only the calls that
    /// something links to, so the right count is the one that reaches them all.
    fn count_calls_from_zero(&mut self, place: usize, inner: &Layer) -> Result<()> {
        let linked = |leaf: &Argument| match leaf {
            Argument::Link(link) if link.layer == inner.name => Some(link.call),
            _ => None,
        };
        let by_arguments: Vec<usize> =
            self.calls.iter().flatten().flat_map(Arguments::leaves).filter_map(linked).collect();
        let by_outputs: Vec<usize> = self.outputs.leaves().into_iter().filter_map(linked).collect();
        let reaches_all = |&(argument, output): &(usize, usize)| {
            let arguments = by_arguments.iter().map(|call| call.wrapping_sub(argument));
            let outputs = by_outputs.iter().map(|call| call.wrapping_sub(output));
            arguments
                .chain(outputs)
                .collect::<BTreeSet<_>>()
                .into_iter()
                .eq(0..self.calls[place].len())
        };
        let firsts = [(0, 0), (1, 1), (0, 1)].into_iter().find(reaches_all);
        let (argument, output) =
            firsts.ok_or_else(|| error!("the links to `{}` do not match its calls", inner.name))?;
        let lower = |first: usize| {
            move |leaf: &mut Argument| {
                match leaf {
                    Argument::Link(link) if link.layer == inner.name => link.call -= first,
                    _ => {}
                }
                Ok(())
            }
        };
        self.calls
            .iter_mut()
            .flatten()
            .try_for_each(|call| call.try_for_each_leaf(lower(argument)))?;
        self.outputs.try_for_each_leaf(&mut lower(output))
    }
}
