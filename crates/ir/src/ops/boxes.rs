//! Choosing among a detector's overlapping boxes.

use smallvec::smallvec;

use super::*;
use crate::evaluate::Env;
use crate::{Dim, Tensor, Tensors, ensure};

/// Intersection over union. Either pair of opposite corners may be given.
fn overlap(a: [f32; 4], b: [f32; 4]) -> f32 {
    let sides = |[y, x, v, u]: [f32; 4]| [(y.min(v), y.max(v)), (x.min(u), x.max(u))];
    let (a, b) = (sides(a), sides(b));
    let area = |sides: [(f32, f32); 2]| {
        sides.iter().map(|(low, high)| (high - low).max(0.0)).product::<f32>()
    };
    let shared = area([0, 1].map(|axis| (a[axis].0.max(b[axis].0), a[axis].1.min(b[axis].1))));
    if shared > 0.0 { shared / (area(a) + area(b) - shared) } else { 0.0 }
}

impl Meaning for Suppress {
    fn types(&self, known: &dyn Known) -> Result<Types> {
        let scores = known.ranked(1, self.scores)?;
        let corners = Type::new(DType::F32, [scores.shape[0].clone(), Dim::Fixed(4)]);
        known.alike(self.boxes, self.scores)?.meet(&corners)?;
        for threshold in [self.most_overlap, self.least_score, self.softness] {
            ensure!(
                *known.type_of(threshold) == Type::fixed(DType::F32, &[]),
                "a threshold must be f32[]"
            );
        }
        let kept = scores.with_shape(known.exactly(1, self.limit)?);
        Ok(smallvec![kept.with_dtype(DType::I32), kept, Type::fixed(DType::I32, &[])])
    }

    fn evaluate(&self, env: &mut Env) -> Result<Tensors> {
        let (boxes, limit) =
            (env.get(self.boxes).values::<f32>().as_chunks().0, env.result_shape()[0]);
        let [most_overlap, least_score, softness] =
            [self.most_overlap, self.least_score, self.softness]
                .map(|v| env.get(v).values::<f32>()[0]);
        let mut open: Vec<(i32, f32)> =
            (0..).zip(env.get(self.scores).values().iter().copied()).collect();
        let mut kept = Vec::new();
        while kept.len() < limit {
            open.retain(|&(_, score)| score > least_score);
            let Some(best) = (0..open.len()).min_by(|&a, &b| open[b].1.total_cmp(&open[a].1))
            else {
                break;
            };
            let chosen = open.remove(best);
            for (index, score) in &mut open {
                *score = match overlap(boxes[chosen.0 as usize], boxes[*index as usize]) {
                    overlap if overlap >= most_overlap => f32::NEG_INFINITY,
                    overlap if softness > 0.0 => {
                        *score * (-0.5 * overlap * overlap / softness).exp()
                    }
                    _ => *score,
                };
            }
            kept.push(chosen);
        }
        let count = Tensor::new(&[], &[kept.len() as i32]);
        kept.resize(limit, (0, 0.0));
        let (indices, scores): (Vec<i32>, Vec<f32>) = kept.into_iter().unzip();
        Ok(smallvec![Tensor::new(&[limit], &indices), Tensor::new(&[limit], &scores), count])
    }
}
