//! The `.h5` format. Each of the model's own layers has one list of weights, which takes in those
//! of the layers inside it: first all that are trainable, then the rest.

use litesmith_ir::{Result, Storage, ensure, error};

use super::hdf5::Arrays;
use super::slots::{Slot, slots};
use super::{Saved, Weights};
use crate::catalog::EXPORT_HELP;
use crate::json::{self, is_set};
use crate::layer::{Generation, Layer};

const WEIGHTS_GROUP: &str = "model_weights";

pub fn open(file: &Storage) -> Result<Saved> {
    let arrays = Arrays::open(file, |name| name)?;
    let (outer, inner) = (arrays.attributes("")?, arrays.attributes(WEIGHTS_GROUP)?);
    let text = |name: &str| outer.get(name).or(inner.get(name))?.first().map(String::as_str);
    let Some(config) = text("model_config") else {
        return Err(error!("it has no architecture: it holds only weights, or is no Keras model")
            .help("build the model in Python, call `model.load_weights`, then `model.save(\"model.keras\")`"));
    };
    if text("backend") == Some("theano") {
        return Err(
            error!("it was written with Theano, whose kernels are mirrored").help(EXPORT_HELP)
        );
    }
    let generation = super::generation(text("keras_version"))?;
    Ok(Saved { config: json::parse(config.as_bytes())?, generation, arrays, archive: None })
}

pub fn bind(saved: &Saved, root: &Layer, weights: &mut Weights) -> Result<()> {
    root.children.iter().try_for_each(|layer| {
        bind_list(saved, layer, weights).map_err(|error| error.at(&layer.path))
    })
}

/// One weight of a layer.
struct Place<'a> {
    layer: &'a Layer<'a>,
    slot: Slot,
    trainable: bool,
}

impl Place<'_> {
    fn is_shared_with(&self, other: &Self) -> bool {
        self.slot.key() == other.slot.key() && self.layer.looks_like(other.layer)
    }
}

fn places<'a>(layer: &'a Layer<'a>, generation: Generation) -> Vec<Place<'a>> {
    let own = slots(layer).into_iter().map(|slot| Place { layer, trainable: slot.trainable, slot });
    let inner = layer.children.iter().flat_map(|child| places(child, generation));
    let mut places: Vec<Place> = own.chain(inner).collect();
    // Keras 2 sorts at every level, so a layer's order survives when it is frozen.
    if generation == Generation::Keras2 {
        places.sort_by_key(|place| !place.trainable);
    }
    if layer.config["trainable"] == false {
        places.iter_mut().for_each(|place| place.trainable = false);
    }
    places
}

fn bind_list(saved: &Saved, layer: &Layer, weights: &mut Weights) -> Result<()> {
    if layer.descendants().iter().any(|each| is_set(&each.config["lora_rank"])) {
        return Err(error!("LoRA weights are not read from .h5 files")
            .help("save the model as .keras, which merges them into the kernels"));
    }
    let mut places = places(layer, saved.generation);
    if places.is_empty() {
        return Ok(());
    }
    places.sort_by_key(|place| !place.trainable);

    let group = format!("{WEIGHTS_GROUP}/{}", layer.name);
    let mut attributes = saved.arrays.attributes(&group)?;
    // A list that is too long for one attribute is split over several.
    let names = attributes.remove("weight_names").unwrap_or_else(|| {
        (0..)
            .map_while(|part| attributes.remove(&format!("weight_names{part}")))
            .flatten()
            .collect()
    });

    // A layer that is used in several places is listed once.
    let (has_shared, mut listed) = (names.len() < places.len(), Vec::<&Place>::new());
    for place in &places {
        let earlier =
            has_shared.then(|| listed.iter().position(|other| other.is_shared_with(place)));
        let index = earlier.flatten().unwrap_or_else(|| {
            listed.push(place);
            listed.len() - 1
        });
        let name = names.get(index).ok_or_else(|| error!("a layer lacks some of its weights"))?;
        ensure!(
            !place.slot.is_contradicted_by(name),
            "`{name}` stands where the {} of `{}` should",
            place.slot.name,
            place.layer.name
        );
        let values = saved.arrays.floats(&format!("{group}/{name}"))?;
        weights[place.layer.id].push((place.slot.key(), values));
    }
    ensure!(listed.len() == names.len(), "a layer has more weights than its options explain");
    Ok(())
}
