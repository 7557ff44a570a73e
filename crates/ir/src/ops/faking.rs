//! The rounding that a model was trained with.

use litesmith_kernels::{Clamp, elementwise};

use super::*;
use crate::evaluate::Env;
use crate::{Builder, Tensor};

impl FakeQuantize {
    /// The real numbers at the grid's two ends, for each channel.
    pub fn ends(&self) -> [Vec<f32>; 2] {
        let grid = &self.to.quantization;
        let (low, high) = grid.stored_range(self.to.dtype);
        [low + i64::from(self.narrow), high].map(|end| {
            let channels = grid.scales.iter().zip(&grid.zero_points);
            channels.map(|(scale, &zero)| (end - i64::from(zero)) as f32 * scale).collect()
        })
    }
}

impl Semantics for FakeQuantize {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let ty = known.real(self.input)?;
        ty.quantized(self.to.dtype, self.to.quantization.clone()).check().map(|()| ty.clone())
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        let (input, mut out, grid) = (env.get(self.input), env.result(), &self.to.quantization);
        let ([lows, highs], run) = (self.ends(), grid.run(input.shape()));
        let runs = input.values::<f32>().chunks(run).zip(out.values_mut::<f32>().chunks_mut(run));
        for ((input, out), channel) in runs.zip((0..lows.len()).cycle()) {
            let (low, high, step) = (lows[channel], highs[channel], grid.scales[channel]);
            let round = move |x: f32| {
                ((Clamp { low, high }.apply(x) - low) * step.recip() + 0.5).floor() * step + low
            };
            elementwise::map(env.cpu(), input, out, round);
        }
        Ok(out)
    }

    fn decompose(&self, b: &mut Builder) -> Result<Option<Value>> {
        let ([lows, highs], grid) = (self.ends(), &self.to.quantization);
        let mut shape = vec![1; grid.axis.map_or(0, |axis| b.rank(self.input) - axis)];
        shape.iter_mut().take(1).for_each(|size| *size = lows.len());
        let [low, high, step] =
            [&lows, &highs, &grid.scales].map(|numbers| b.literal(Tensor::new(&shape, numbers)));
        let clamped = self.input.at_most(high).at_least(low);
        b.build(((clamped - low) * (1.0 / step) + 0.5).floor() * step + low).map(Some)
    }
}
