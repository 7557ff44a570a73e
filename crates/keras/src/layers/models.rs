//! Models, layers that wrap others, and layers that do nothing at inference.

use super::prelude::*;
use crate::argument::{self, Link};
use crate::import::declared_shape;
use crate::topology::{Arguments, Topology};

pub const LAYERS: Table = &[
    ("Functional Model", "mask layers input_layers output_layers", functional),
    ("Sequential Pipeline", "mask layers build_input_shape", sequential),
    ("InputLayer", "optional", input_layer),
    ("TimeDistributed", "mask layer", time_distributed),
    ("SpectralNormalization", "layer power_iterations", |c| {
        let result = c.importer.call(c.layer.child("layer")?, Arguments::of(c.get("inputs")?))?;
        Ok(result.flow()?.value.into())
    }),
    ("Identity", "", |c| if c.is_keras2() { c.give(c.input()?) } else { c.get("inputs") }),
    (
        "Dropout SpatialDropout1D SpatialDropout2D SpatialDropout3D AlphaDropout GaussianDropout \
         GaussianNoise ActivityRegularization StochasticDepth",
        "*",
        |c| c.get("inputs"),
    ),
];

/// The model's inputs, with the masks that are passed beside them.
fn masked_inputs(c: &Call) -> Result<Argument> {
    let (inputs, masks) = (c.get("inputs")?, c.get("mask")?);
    for (input, mask) in inputs.leaves().into_iter().zip(masks.leaves()) {
        if let (Argument::Flow(input), Argument::Flow(mask)) = (input, mask) {
            input.mask.set(Some(mask.value));
        }
    }
    Ok(inputs)
}

/// A nested model adapts the type of what it gets, and a last axis of size 1.
fn input_layer(c: &mut Call) -> Result<Argument> {
    let mut flow = c.flow()?;
    let (x, rank) = (flow.value, c.rank(flow.value));
    flow.value = match declared_shape(c.layer) {
        Some(shape) if shape.len() == rank + 1 && shape[rank].is(1) => c.expand_dims(x, rank)?,
        Some(shape) if shape.len() + 1 == rank && c.shape(x)[rank - 1].is(1) => {
            c.squeeze(x, &[rank - 1])?
        }
        _ => x,
    };
    let dtype = if c.layer.policy().ends_with("float16") {
        DType::F32
    } else {
        argument::dtype(c.layer.policy())?
    };
    flow.value = c.build(flow.value.cast(dtype))?;
    Ok(Argument::Flow(flow))
}

fn sequential(c: &mut Call) -> Result<Argument> {
    let inputs = masked_inputs(c)?;
    c.layer.children.iter().try_fold(inputs, |x, layer| c.importer.attempt(layer, Arguments::of(x)))
}

fn functional(c: &mut Call) -> Result<Argument> {
    let (layers, topology) = (&c.layer.children, Topology::of(c.layer)?);
    let (inputs, places) = (masked_inputs(c)?, topology.input_places()?);
    let inputs = match (&inputs, &topology.inputs) {
        // A dictionary goes by key, or by the input layers' names if the model takes a list.
        (Argument::Map(given), declared) => {
            let keys: Vec<&str> = match declared {
                Argument::Map(declared) => declared.keys().map(String::as_str).collect(),
                _ => places.iter().map(|&place| layers[place].name).collect(),
            };
            let by_key =
                keys.iter().map(|&key| Some(given.get(key)?.leaves())).collect::<Option<Vec<_>>>();
            by_key.map_or_else(|| inputs.leaves(), |leaves| leaves.concat())
        }
        _ => inputs.leaves(),
    };
    ensure!(
        inputs.len() == places.len(),
        "the model takes {} inputs, but gets {}",
        places.len(),
        inputs.len()
    );

    // The results of each layer's calls so far.
    let mut results = vec![Vec::new(); layers.len()];
    for (place, input) in places.into_iter().zip(inputs) {
        results[place].push(c.importer.attempt(&layers[place], Arguments::of(input.clone()))?);
    }
    let follow = |results: &[Vec<Argument>], leaf: &mut Argument| {
        if let Argument::Link(link) = leaf {
            *leaf = linked(&results[topology.place(link)?], link)?;
        }
        Ok(())
    };
    // Layers come in order of depth, so only those that are called more than once have to wait.
    let mut waiting: Vec<usize> = (0..layers.len()).collect();
    while !waiting.is_empty() {
        let mut advanced = false;
        for &place in &waiting {
            while let Some(call) = topology.calls[place].get(results[place].len()) {
                let is_ready = |leaf: &Argument| match leaf {
                    Argument::Link(link) => {
                        topology.place(link).map_or(true, |from| link.call < results[from].len())
                    }
                    _ => true,
                };
                if !call.leaves().all(is_ready) {
                    break;
                }
                let mut call = call.clone();
                call.try_for_each_leaf(|leaf| follow(&results, leaf))?;
                results[place].push(c.importer.attempt(&layers[place], call)?);
                advanced = true;
            }
        }
        waiting.retain(|&place| results[place].len() < topology.calls[place].len());
        ensure!(
            advanced || waiting.is_empty(),
            "the layer `{}` needs a result that is never computed",
            layers[waiting[0]].name
        );
    }
    let mut outputs = topology.outputs.clone();
    outputs.try_for_each_leaf(&mut |leaf| follow(&results, leaf))?;
    Ok(outputs)
}

fn linked(calls: &[Argument], link: &Link) -> Result<Argument> {
    let result = match calls.get(link.call) {
        Some(Argument::Failed) => Some(Argument::Failed),
        call => call.and_then(|call| call.leaves().get(link.result).copied().cloned()),
    };
    result.ok_or_else(|| error!("the layer `{}` lacks a result that is linked to", link.layer))
}

/// Folds the time into the batch.
fn time_distributed(c: &mut Call) -> Result<Argument> {
    let inner = c.layer.child("layer")?;
    let is_stateful = inner.descendants().iter().any(|layer| layer.config["stateful"] == true);
    ensure!(!is_stateful, "a stateful layer inside `TimeDistributed` is not supported");
    let (mut inputs, mut leading) = (masked_inputs(c)?, Vec::new());
    let outer_mask = inputs.flows()?.first().and_then(|flow| flow.mask.get());
    inputs.try_for_each_leaf(&mut |leaf| {
        let flow = leaf.flow()?;
        ensure!(c.rank(flow.value) >= 2, "{} has no axis of time", c.type_of(flow.value));
        leading = c.sizes_of(flow.value)?[..2].to_vec();
        let mask = flow.mask.get().map(|mask| c.merge_with_next(mask, 0)).transpose()?;
        *leaf = Argument::masked(c.merge_with_next(flow.value, 0)?, mask);
        Ok(())
    })?;
    let unfold = |c: &mut Call, x: Value| {
        let sizes = leading.iter().copied().chain(c.sizes_of(x)?.into_iter().skip(1));
        c.reshape_to(x, &sizes.collect::<Vec<_>>())
    };
    let mut results = c.importer.call(inner, Arguments::of(inputs))?;
    results.try_for_each_leaf(&mut |leaf| {
        let Argument::Flow(flow) = leaf else { return Ok(()) };
        let mask = match (flow.mask.get(), outer_mask) {
            _ if !c.importer.generation.sequences_keep_masks() => None,
            (Some(inner), _) if c.is_keras2() => Some(unfold(c, inner)?),
            (_, Some(outer)) if c.is_keras2() => {
                let axes = Vec::from_iter(2..c.rank(outer));
                Some(c.reduce(ReduceKind::Any, outer, &axes, false)?)
            }
            (_, outer) => outer,
        };
        *leaf = Argument::masked(unfold(c, flow.value)?, mask);
        Ok(())
    })?;
    Ok(results)
}
