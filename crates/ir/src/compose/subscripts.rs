//! Python's subscripts, and other ways to take a tensor apart.

use crate::ops::*;
use crate::{Builder, DType, Result, Value, error};

/// One item between the brackets. Values are `i32` scalars.
#[derive(Clone, Copy)]
pub enum Subscript {
    Index(Value),
    Range {
        begin: Option<Value>,
        end: Option<Value>,
        step: Value,
    },
    NewAxis,
    /// The ellipsis.
    Rest,
}

impl Builder {
    pub fn subscript(&mut self, input: Value, subscripts: &[Subscript]) -> Result<Value> {
        let named = subscripts
            .iter()
            .filter(|each| matches!(each, Subscript::Index(_) | Subscript::Range { .. }));
        let rest = self.rank(input).checked_sub(named.count());
        let mut rest = rest
            .ok_or_else(|| error!("there are too many subscripts for {}", self.type_of(input)))?;
        let unit = self.scalar(DType::I32, 1.0);
        let mut expanded = Vec::new();
        for subscript in subscripts.iter().chain(&[Subscript::Rest]) {
            match subscript {
                Subscript::Rest => {
                    expanded.extend(vec![
                        Subscript::Range { begin: None, end: None, step: unit };
                        std::mem::take(&mut rest)
                    ])
                }
                other => expanded.push(*other),
            }
        }

        let [forwards, backwards] = [1, -1]
            .map(|step| Span::open_bounds(step).map(|bound| self.scalar(DType::I32, bound as f64)));
        let (mut bounds, mut dropped, mut added) =
            ([const { Vec::new() }; 3], Vec::new(), Vec::new());
        for subscript in expanded {
            let axis = bounds[0].len();
            let triple = match subscript {
                Subscript::Range { begin, end, step } => {
                    let mut open = |which: usize| {
                        self.build(step.below(0.0).select(backwards[which], forwards[which]))
                    };
                    [begin.map_or_else(|| open(0), Ok)?, end.map_or_else(|| open(1), Ok)?, step]
                }
                Subscript::Index(index) => {
                    dropped.push(axis);
                    [index, self.build(index.equals(-1.0).select(forwards[1], index + 1.0))?, unit]
                }
                _ => {
                    added.push(axis - dropped.len() + added.len());
                    continue;
                }
            };
            bounds.iter_mut().zip(triple).for_each(|(bounds, bound)| bounds.push(bound));
        }
        let [begin, end, step] = bounds.map(|scalars| self.join_sizes(&scalars));
        let part = self.op(Slice { input, begin: begin?, end: end?, step: step? })?;
        let part = self.squeeze(part, &dropped)?;
        added.into_iter().try_fold(part, |part, axis| self.expand_dims(part, axis))
    }

    /// `size` elements of one axis, from `start`. Both are `i32` scalars.
    pub fn extract_axis(
        &mut self,
        input: Value,
        axis: usize,
        start: Value,
        size: Value,
    ) -> Result<Value> {
        let [begin, size] = [(start, 0), (size, -1)].map(|(own, others)| {
            let (before, after) =
                (vec![others; axis], vec![others; self.rank(input).saturating_sub(axis + 1)]);
            let parts = [self.vector(&before), own, self.vector(&after)];
            self.join_sizes(&parts)
        });
        self.op(Extract { input, begin: begin?, size: size? })
    }

    /// Consecutive pieces of one axis, whose sizes are `i32` scalars.
    pub fn split(&mut self, input: Value, axis: usize, sizes: &[Value]) -> Result<Vec<Value>> {
        let (mut start, mut pieces) = (self.scalar(DType::I32, 0.0), Vec::new());
        for &size in sizes {
            pieces.push(self.extract_axis(input, axis, start, size)?);
            start = self.build(start + size)?;
        }
        Ok(pieces)
    }

    pub fn reverse(&mut self, input: Value, axes: &[usize]) -> Result<Value> {
        let steps: Vec<i64> =
            (0..self.rank(input)).map(|axis| if axes.contains(&axis) { -1 } else { 1 }).collect();
        let [begin, end] = [0, 1].map(|which| {
            self.vector(
                &steps.iter().map(|&step| Span::open_bounds(step)[which]).collect::<Vec<_>>(),
            )
        });
        let step = self.vector(&steps);
        self.op(Slice { input, begin, end, step })
    }
}
