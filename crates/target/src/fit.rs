//! Rewrites the ops that a target refuses into ones that it takes.

mod longs;

use litesmith_ir::ops::{Dequantize, Grid, Op, Quantize, Tag};
use litesmith_ir::rewrite::{Match, Miss, Rewrite, Rewriter, Rule, pattern};
use litesmith_ir::{DType, Quantization, Type, Value, Values};

use crate::{Obstacle, Target, data_operands, fusion, ranks};

/// An operand as floats, if it is quantized.
pub(crate) fn dequantized(r: &mut Rewriter, input: Value) -> Rewrite {
    Ok(match r.weight(input) {
        _ if !r.type_of(input).is_quantized() => input,
        // A bias is no larger in floats.
        Some(floats) if r.dtype(input).width() >= DType::F32.width() => r.literal(floats),
        _ => r.op(Dequantize { input })?,
    })
}

/// The root's `op` on `operands` as floats, with its results rounded to their grids.
pub(crate) fn between_roundings(r: &mut Rewriter, op: &Op, mut operands: Values) -> Match<Values> {
    let results = Vec::from_iter(r.results(r.root()).iter().map(|&v| r.type_of(v).clone()));
    for operand in &mut operands {
        *operand = dequantized(r, *operand)?;
    }
    let reals = r.op_with_results(op.with_leading_operands(&operands))?;
    let round = |(input, ty): (Value, Type)| match ty.quantization {
        Some(quantization) => {
            Ok(r.op(Quantize { input, to: Grid { dtype: ty.dtype, quantization } })?)
        }
        None => Ok(input),
    };
    reals.into_iter().zip(results).map(round).collect()
}

impl Target {
    /// The rules that fit a graph to this target. [`Target::check`] tells what they could not.
    pub fn fitting(&self) -> Vec<Rule<'_>> {
        let mut rules = litesmith_optimize::reshapes();
        rules.extend((self.own_rules)());
        rules.push(Rule::new("narrow_long_integers", |r, op| self.narrow_long_integers(r, op)));
        rules.push(Rule::new("decompose", |r, op| self.decompose(r, op)));
        rules.push(Rule::new("widen_elements", |r, op| self.widen_elements(r, op)));
        rules.push(Rule::new("move_strings_by_index", |r, op| self.move_strings_by_index(r, op)));
        rules.push(Rule::new("reshape_to_fit", |r, op| self.reshape_to_fit(r, op)));
        rules
            .push(Rule::new("blocks_to_rows", |r, op| self.blocks_to_rows(r, op)).also_quantized());
        rules.push(
            Rule::new("decompose_hybrid", |r, op| self.decompose_hybrid(r, op)).also_quantized(),
        );
        rules.extend(fusion::rules());
        rules
    }

    /// An op that the target refuses becomes its decomposition, which is fitted in turn.
    fn decompose(&self, r: &mut Rewriter, op: &Op) -> Match<Values> {
        self.obstacle(r, r.root()).ok_or(Miss::Absent)?;
        op.decompose(r)?.ok_or(Miss::Absent)
    }

    /// An op that has no kernel for `i64` is computed exactly from ops that have one.
    fn narrow_long_integers(&self, r: &mut Rewriter, op: &Op) -> Rewrite {
        pattern(self.obstacle(r, r.root()) == Some(Obstacle::Type(DType::I64)))?;
        longs::lower(r, op)?.ok_or(Miss::Absent)
    }

    /// A product whose mix of floats and grids has no kernel computes in floats, between conversions.
    fn decompose_hybrid(&self, r: &mut Rewriter, op: &Op) -> Rewrite {
        let (mut operands, result) = (op.operands(), r.result_type());
        pattern(op.weights().is_some() || op.tag() == Tag::MatMul)?;
        pattern(operands.iter().any(|&operand| r.type_of(operand).is_quantized()))?;
        pattern(matches!(self.obstacle(r, r.root()), Some(Obstacle::Form(_))))?;
        for operand in &mut operands {
            *operand = dequantized(r, *operand)?;
        }
        let input = r.op(op.with_leading_operands(&operands))?;
        let Some(quantization) = result.quantization else { return Ok(input) };
        Ok(r.op(Quantize { input, to: Grid { dtype: result.dtype, quantization } })?)
    }

    /// Weights that no layer takes with their blocks are dequantized with each block as a channel.
    fn blocks_to_rows(&self, r: &mut Rewriter, op: &Dequantize) -> Rewrite {
        let grid = r.type_of(op.input).quantization.as_deref().ok_or(Miss::Absent)?;
        let (block, weights) = grid.block.zip(r.constant(op.input)).ok_or(Miss::Absent)?;
        self.obstacle(r, r.root()).ok_or(Miss::Absent)?;
        let rows = weights.reshaped(&[weights.len() / block, block]);
        let grid = Quantization { axis: Some(0), block: None, ..grid.clone() };
        let input = r.quantized_literal(rows, Some(grid.into()));
        let reals = r.op(Dequantize { input })?;
        Ok(r.reshape_like(reals, op.input)?)
    }

    /// Strings have few kernels, so an op that only moves them moves their indices.
    fn move_strings_by_index(&self, r: &mut Rewriter, op: &Op) -> Rewrite {
        let [strings] = data_operands(op)[..] else { return Err(Miss::Absent) };
        pattern(
            r.dtype(strings) == DType::Str
                && r.result_type().dtype == DType::Str
                && self.obstacle(r, r.root()).is_some(),
        )?;
        let flat = r.reshape(strings, &[-1])?;
        let count = r.size_of(flat, 0)?;
        let indices = r.count_up_to(count)?;
        let indices = r.reshape_like(indices, strings)?;
        let moved = r.op(op.with_leading_operands(&[indices]))?;
        Ok(r.gather(flat, moved, 0)?)
    }

    /// An op whose kernel does not take its operands' shapes gets the same elements in other ones.
    fn reshape_to_fit(&self, r: &mut Rewriter, op: &Op) -> Rewrite {
        match self.obstacle(r, r.root()) {
            Some(Obstacle::Rank(most)) => ranks::lower(r, op, most),
            Some(Obstacle::Form(_)) if op.is_elementwise() => ranks::flatten_elementwise(r, op),
            _ => Err(Miss::Absent),
        }
    }

    /// An op on a type that has no kernel runs on a wider one, between casts.
    fn widen_elements(&self, r: &mut Rewriter, op: &Op) -> Match<Values> {
        let Some(Obstacle::Type(narrow)) = self.obstacle(r, r.root()) else {
            return Err(Miss::Absent);
        };
        let wide = match narrow {
            DType::F16 => DType::F32,
            DType::Bool | DType::I8 | DType::U8 | DType::I16 | DType::U16 => DType::I32,
            DType::U32 => DType::I64,
            _ => return Err(Miss::Guard("no wider type holds the values")),
        };
        let (data, mut operands) = (data_operands(op), op.operands());
        for operand in operands.iter_mut().filter(|operand| data.contains(operand)) {
            *operand = r.build(operand.cast(wide))?;
        }
        let (widened, originals) =
            (r.op_with_results(op.with_leading_operands(&operands))?, r.results(r.root()).to_vec());
        let narrowed = |(result, original): (Value, Value)| {
            let dtype = r.dtype(original);
            Ok(r.build(result.cast(dtype))?)
        };
        widened.into_iter().zip(originals).map(narrowed).collect()
    }
}
