//! Colour spaces and adjustments, on the last axis of an image.

use super::prelude::*;

pub const OPS: Table = &[
    ("RGBToHSV", to_hsv),
    ("HSVToRGB", |n| {
        channels(n)
            .and_then(|[hue, saturation, value]| to_rgb(n, hue.into(), saturation * value, value))
    }),
    ("AdjustHue", adjust_hue),
    ("AdjustSaturation", adjust_saturation),
    ("AdjustContrastv2", adjust_contrast),
];

struct Colour {
    /// From 0 to 1.
    hue: Value,
    /// The largest channel less the smallest.
    chroma: Value,
    /// The largest channel.
    value: Value,
}

impl Colour {
    fn of(n: &mut Node) -> Result<Self> {
        let [red, green, blue] = channels(n)?;
        let value = n.build(red.at_least(green).at_least(blue))?;
        let chroma = n.build(value - red.at_most(green).at_most(blue))?;
        let not_red =
            green.equals(value).select(blue - red + chroma * 2.0, red - green + chroma * 4.0);
        let turns = n.build(red.equals(value).select(green - blue, not_red) / (chroma * 6.0))?;
        let hue =
            n.build(chroma.above(0.0).select(turns.below(0.0).select(turns + 1.0, turns), 0.0))?;
        Ok(Self { hue, chroma, value })
    }

    fn saturation(&self) -> Formula {
        self.value.above(0.0).select(self.chroma / self.value, 0.0)
    }
}

fn channels(n: &mut Node) -> Result<[Value; 3]> {
    let image = n.operand(0)?;
    let axis = n.type_of(image).axis(-1)?;
    let [first, second, third] =
        [0, 1, 2].map(|channel| n.slice_axis(image, axis, [channel, channel + 1, 1]));
    Ok([first?, second?, third?])
}

fn to_hsv(n: &mut Node) -> Result<Items> {
    let colour = Colour::of(n)?;
    let (saturation, axis) = (n.build(colour.saturation())?, n.rank(colour.hue) - 1);
    one(n.concat(vec![colour.hue, saturation, colour.value], axis)?)
}

/// Each channel is a trapezoid in the hue: red dips around 3 sixths, green peaks at 2 and blue at 4.
fn to_rgb(n: &mut Node, hue: Formula, chroma: Formula, value: Value) -> Result<Items> {
    let [centres, slopes, heights] = [[3f32, 2.0, 4.0], [1.0, -1.0, -1.0], [-1.0, 2.0, 2.0]]
        .map(|row| n.literal(Tensor::new(&[3], &row)));
    let shares = ((hue * 6.0 - centres).abs() * slopes + heights).at_least(0.0).at_most(1.0);
    n.give_formula(value - chroma * (1.0 - shares))
}

fn adjust_hue(n: &mut Node) -> Result<Items> {
    let (Colour { hue, chroma, value }, delta) = (Colour::of(n)?, n.operand(1)?);
    let turns = n.build(hue + delta)?;
    to_rgb(n, turns - turns.floor(), chroma.into(), value)
}

fn adjust_saturation(n: &mut Node) -> Result<Items> {
    let (colour, scale) = (Colour::of(n)?, n.operand(1)?);
    let saturation = (colour.saturation() * scale).at_least(0.0).at_most(1.0);
    to_rgb(n, colour.hue.into(), saturation * colour.value, colour.value)
}

fn adjust_contrast(n: &mut Node) -> Result<Items> {
    let [image, factor] = n.operands()?;
    let rows = n.type_of(image).axis(-3)?;
    let mean = n.reduce(ReduceKind::Mean, image, &[rows, rows + 1], true)?;
    n.give_formula((image - mean) * factor + mean)
}
