//! What detectors do with boxes: suppressing them, and reading images inside them.

use crate::{Builder, DType, Formula, Result, Value};

/// Along one axis, the index of a pixel inside the image and its weight, both as floats.
pub type Tap = (Formula, Formula);

/// Frameworks drop a box only above their threshold, and `Suppress` does at its own.
pub fn just_above(threshold: Value) -> Formula {
    threshold * f64::from(1.0 + f32::EPSILON) + f64::from(f32::MIN_POSITIVE)
}

impl Builder {
    /// The terms of an interpolation of channels-last `images`: a weighted pixel for each way to take
    /// one tap from each axis. Taps broadcast against each other and the `i32` images that `owners` pick.
    pub fn weighted_pixels(
        &mut self,
        images: Value,
        owners: Value,
        axes: &[Vec<Tap>],
    ) -> Result<Vec<Value>> {
        let mut corners = vec![(owners, None::<Value>)];
        for (axis, taps) in axes.iter().enumerate() {
            let (side, mut extended) = (self.size_of(images, axis + 1)?, Vec::new());
            for (place, share) in taps {
                let (place, share) =
                    (self.build(place.clone().cast(DType::I32))?, self.build(share.clone())?);
                for &(index, weight) in &corners {
                    let weight = weight.map_or(Ok(share), |weight| self.build(weight * share))?;
                    extended.push((self.build(index * side + place)?, Some(weight)));
                }
            }
            corners = extended;
        }
        let pixels = self.merge_axes(images, &[axes.len() + 1, 1])?;
        let term = |(index, weight): (Value, Option<Value>)| {
            let found = self.gather(pixels, index, 0)?;
            let Some(weight) = weight else { return Ok(found) };
            let weight = self.append_axes(weight, 1)?;
            self.build(found * weight)
        };
        corners.into_iter().map(term).collect()
    }
}
