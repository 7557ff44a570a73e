//! Gives the fewest layers more bits that bring every output to a wanted SQNR.

use litesmith_ir::{Result, error};

use crate::blame::Blame;
use crate::trials::{Attempt, Trials};
use crate::{Quantize, Recipe, Settings};

/// Blame is measured on this many samples.
pub(crate) const BLAMED_ON: usize = 8;

/// The modes that a layer may be given instead, the cheapest first. On a processor floats are
/// quicker than int16, which XNNPACK lacks.
fn wider_modes(settings: &Settings) -> &'static [Quantize] {
    match settings.recipe.mode {
        Quantize::Int8 if settings.integer_only => &[Quantize::Int16x8],
        _ if settings.integer_only => &[],
        Quantize::WeightInt4 => &[Quantize::Dynamic, Quantize::None],
        _ => &[Quantize::None],
    }
}

fn widened(recipe: &Recipe, layers: &[Blame], mode: Quantize) -> Recipe {
    let mut recipe = recipe.clone();
    layers.iter().for_each(|layer| recipe.set_mode(&layer.name, layer.op, mode));
    recipe
}

/// The mode that would give these layers more bits, and the text of the recipe that does so.
pub fn widened_recipe(settings: &Settings, layers: &[Blame]) -> Option<(Quantize, String)> {
    let &mode = wider_modes(settings).first()?;
    Some((mode, widened(&settings.recipe, layers, mode).to_toml()))
}

/// Those come first that remove most noise for what they would add: time above all, then bytes, and
/// the conversions around any layer.
fn by_worth(mut layers: Vec<Blame>) -> Vec<Blame> {
    let means = [0, 1].map(|kind| {
        layers.iter().map(|layer| layer.size[kind]).sum::<f64>().max(1.0) / layers.len() as f64
    });
    let worth = |layer: &Blame| {
        layer.feared_noise / (0.02 + layer.size[0] / means[0] + layer.size[1] / means[1] / 8.0)
    };
    layers.sort_by(|a, b| worth(b).total_cmp(&worth(a)));
    layers
}

/// `first` falls short of `sqnr_db`. Layers are widened in the order of their worth, and their
/// number is found by doubling it and then halving the gap.
pub(crate) fn widen(
    trials: &Trials,
    settings: &Settings,
    first: Attempt,
    sqnr_db: f64,
) -> Result<Attempt> {
    let (layers, mut best) = (by_worth(trials.blame(&first, BLAMED_ON)?), first.assessment);

    for &mode in wider_modes(settings) {
        let (mut too_few, mut enough): (usize, Option<(usize, Attempt)>) = (0, None);
        while too_few + 1 < enough.as_ref().map_or(layers.len() + 1, |(count, _)| *count) {
            let count = enough
                .as_ref()
                .map_or((2 * too_few).clamp(1, layers.len()), |(count, _)| (too_few + count) / 2);
            let attempt = trials.attempt(widened(&settings.recipe, &layers[..count], mode))?;
            match attempt.assessment.reaches(sqnr_db) {
                true => {
                    enough = Some((
                        count,
                        Attempt {
                            widened: layers[..count]
                                .iter()
                                .map(|layer| layer.name.clone())
                                .collect(),
                            ..attempt
                        },
                    ))
                }
                false => (too_few, best) = (count, attempt.assessment),
            }
        }
        if let Some((_, attempt)) = enough {
            return Ok(attempt);
        }
    }
    let (output, error) = best.worst().expect("an output falls short");
    Err(error!("no choice of layers brings output `{output}` to {sqnr_db} dB")
        .blame(litesmith_ir::Fault::Accuracy)
        .note(format!("with every layer as wide as it can be, it has {:.1} dB", error.sqnr_db()))
        .help_if(
            settings.integer_only || settings.has_integer_edges(),
            "allow floats, inside the model and at its edges",
        ))
}
