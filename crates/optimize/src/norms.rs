//! Layer and RMS normalisation, in the spellings of PyTorch, Keras and JAX.

use crate::formulas::along_rows;
use crate::prelude::*;
use crate::shapes::before_reshape;

pub fn rules() -> Vec<Rule<'static>> {
    rules![sum_to_mean, keep_row_axis, recognise_norm, recognise_shifted_norm]
}

pub fn before_layout() -> Vec<Rule<'static>> {
    rules![spread_group_norm]
}

/// sum(x) * (1 / count)  =>  mean(x)
fn sum_to_mean(r: &mut Rewriter, op: &Binary) -> Rewrite {
    let [sum, factor] = op.plain(BinaryKind::Mul)?;
    let (reduce, factor) = (r.def::<Reduce>(sum)?, r.number_beside(sum, factor)?);
    pattern(reduce.kind == ReduceKind::Sum && r.dtype(sum) == DType::F32)?;
    let count = Dim::product(reduce.axes.iter().map(|&axis| &r.shape(reduce.input)[axis]));
    let divides = count.fixed().is_some_and(|count| (factor * count as f64 - 1.0).abs() < 1e-7);
    guard(divides, "the factor is not one over the count")?;
    r.sole(sum)?;
    crate::algebra::rounding_is_harmless(r)?;
    Ok(r.op(Reduce { kind: ReduceKind::Mean, ..reduce })?)
}

/// reshape(f(mean(x)))  =>  f(mean(x, keep_dims)), where that is the shape. Exports from PyTorch to
/// .tflite drop the axis of a normalisation's statistics, and put it back for each use.
fn keep_row_axis(r: &mut Rewriter, reshape: &Reshape) -> Rewrite {
    /// From a mean to the shift of a layer normalisation.
    const LONGEST_CHAIN: usize = 4;
    fn kept(r: &mut Rewriter, value: Value, steps: usize) -> Rewrite {
        use {BinaryKind::*, UnaryKind::*};
        let (op, column) = (r.def::<Op>(value)?, r.result_type());
        let goes_on = |user| matches!(r.op_of(user), Op::Reshape(_) | Op::Unary(_) | Op::Binary(_));
        guard(
            r.users(value).all(goes_on) && !r.outputs().contains(&value),
            "a statistic has another use",
        )?;
        match op {
            Op::Reduce(Reduce { kind: kind @ ReduceKind::Mean, input, axes, keep_dims: false }) => {
                let (shape, last) = (r.shape(input), r.rank(input) - 1);
                let rows =
                    r.type_of(input).with_shape(shape[..last].iter().cloned().chain([1.into()]));
                pattern(rows.same_shape(&column) && axes.contains(&last))?;
                pattern(axes.iter().all(|&axis| axis == last || shape[axis].is(1)))?;
                Ok(r.reduce(kind, input, &[last], true)?)
            }
            Op::Unary(Unary { kind: Rsqrt | Sqrt | Neg | Relu | Square, .. })
            | Op::Binary(Binary { kind: Add | Sub | Mul, .. })
                if steps > 0 =>
            {
                let mut operands = op.operands();
                for operand in &mut operands {
                    if r.constant(*operand).is_none() || r.rank(*operand) > 0 {
                        pattern(r.type_of(*operand).same_shape(r.type_of(value)))?;
                        *operand = kept(r, *operand, steps - 1)?;
                    }
                }
                Ok(r.op(op.with_leading_operands(&operands))?)
            }
            _ => Err(Miss::Absent),
        }
    }
    pattern(r.result_type().channels().is(1) && r.dtype(reshape.input) == DType::F32)?;
    kept(r, reshape.input, LONGEST_CHAIN)
}

/// `x` in `mean(x)` along the last axis.
fn averaged(r: &Rewriter, value: Value) -> Rewrite {
    along_rows(r, ReduceKind::Mean, value)
}

/// `x` in `x * x`.
fn squared(r: &Rewriter, value: Value) -> Rewrite {
    r.unary(UnaryKind::Square, value).or_else(|_| {
        let [x, other] = r.binary(BinaryKind::Mul, value)?;
        pattern(x == other).map(|()| x)
    })
}

/// `x` in `x - mean(x)`.
fn centred(r: &Rewriter, value: Value) -> Rewrite {
    let [x, mean] = r.binary(BinaryKind::Sub, value)?;
    pattern(averaged(r, mean)? == x).map(|()| x)
}

/// What a value is the mean square or the variance of.
fn energy_of(r: &Rewriter, value: Value) -> Match<(StandardizeKind, Value)> {
    if let Ok([second, first]) =
        r.binary(BinaryKind::Sub, r.unary(UnaryKind::Relu, value).unwrap_or(value))
    {
        let x = squared(r, averaged(r, second)?)?;
        return pattern(averaged(r, squared(r, first)?)? == x)
            .map(|()| (StandardizeKind::Layer, x));
    }
    let squares = averaged(r, value)?;
    if let Ok([x, mean]) = r.binary(BinaryKind::SquaredDifference, squares) {
        return pattern(averaged(r, mean)? == x).map(|()| (StandardizeKind::Layer, x));
    }
    let x = squared(r, squares)?;
    Ok(centred(r, x).map_or((StandardizeKind::Rms, x), |x| (StandardizeKind::Layer, x)))
}

/// The normalisation that divides by the root of `value`.
fn norm_under_root(r: &Rewriter, value: Value) -> Match<Standardize> {
    let (energy, epsilon) = r.with_number(BinaryKind::Add, value)?;
    let (kind, input) = energy_of(r, energy)?;
    r.sole(value)?;
    Ok(Standardize { kind, input, epsilon: Real(epsilon as f32) })
}

/// Whether a normalisation's statistics are those of `x`. Centring does not change a variance.
fn is_of(r: &Rewriter, norm: &Standardize, x: Value) -> bool {
    norm.input == x
        || norm.kind == StandardizeKind::Layer && centred(r, norm.input).is_ok_and(|own| own == x)
}

/// The normalisation that multiplies by `factor`, and the constant scale in that, if any.
fn norm_by_factor(r: &Rewriter, factor: Value) -> Match<(Standardize, Option<Value>)> {
    let (factor, scale) = match r.binary(BinaryKind::Mul, factor) {
        Ok([factor, scale]) if r.constant(scale).is_some() => (factor, Some(scale)),
        _ => (factor, None),
    };
    let under_root = r.unary(UnaryKind::Rsqrt, factor).or_else(|_| {
        let [one, root] = r.binary(BinaryKind::Div, factor)?;
        pattern(r.number_beside(root, one)? == 1.0)?;
        r.unary(UnaryKind::Sqrt, root)
    })?;
    Ok((norm_under_root(r, under_root)?, scale))
}

/// (x - mean(x)) * rsqrt(variance(x) + e)  =>  layer_norm(x);  x * rsqrt(mean(x * x) + e)  =>
/// rms_norm(x). Likewise with a division by the root.
fn recognise_norm(r: &mut Rewriter, op: &Binary) -> Rewrite {
    let (signal, (norm, scale)) = match op.kind {
        BinaryKind::Div => {
            let [signal, root] = op.plain(op.kind)?;
            (signal, (norm_under_root(r, r.unary(UnaryKind::Sqrt, root)?)?, None))
        }
        _ => {
            let [a, b] = op.plain(BinaryKind::Mul)?;
            let split = |(signal, factor)| Ok((signal, norm_by_factor(r, factor)?));
            first_match([(a, b), (b, a)].map(split))?
        }
    };
    let x = if norm.kind == StandardizeKind::Layer { centred(r, signal)? } else { signal };
    guard(is_of(r, &norm, x), "the statistics are of another tensor")?;
    let normalized = r.op(Standardize { input: x, ..norm })?;
    Ok(scale.map_or(Ok(normalized), |scale| r.build(normalized * scale))?)
}

/// x * f + (offset - mean(x) * f), where f = rsqrt(variance(x) + e) * scale  =>
/// layer_norm(x) * scale + offset
fn recognise_shifted_norm(r: &mut Rewriter, op: &Binary) -> Rewrite {
    let [scaled, shift] = op.plain(BinaryKind::Add)?;
    let [x, factor] = r.binary(BinaryKind::Mul, scaled)?;
    let (norm, scale) = norm_by_factor(r, factor)?;
    pattern(norm.kind == StandardizeKind::Layer && is_of(r, &norm, x))?;
    let is_mean_by_factor = |product: Value, negated: bool| {
        let [a, b] = r.binary(BinaryKind::Mul, product)?;
        let [mean, same] = if a == factor { [b, a] } else { [a, b] };
        let mean = if negated { r.unary(UnaryKind::Neg, mean)? } else { mean };
        guard(averaged(r, mean)? == x && same == factor, "the shift is not that of the mean")
    };
    let offset = match (r.binary(BinaryKind::Sub, shift), r.binary(BinaryKind::Add, shift)) {
        (Ok([offset, product]), _) => is_mean_by_factor(product, false).map(|()| Some(offset))?,
        (_, Ok([product, offset])) => is_mean_by_factor(product, true).map(|()| Some(offset))?,
        _ => match r.unary(UnaryKind::Neg, shift) {
            Ok(product) => is_mean_by_factor(product, false).map(|()| None)?,
            Err(_) => is_mean_by_factor(shift, true).map(|()| None)?,
        },
    };
    r.sole(scaled).and(r.sole(shift))?;
    let normalized = r.op(Standardize { input: x, ..norm })?;
    let scaled = scale.map_or(Ok(normalized), |scale| r.build(normalized * scale))?;
    Ok(offset.map_or(Ok(scaled), |offset| r.build(scaled + offset))?)
}

/// Group normalisation merges channels with pixels, which needs channels first. With the groups
/// as an axis beside the others, any order will do.
fn spread_group_norm(r: &mut Rewriter, outer: &Reshape) -> Rewrite {
    let norm = r.sole_def::<Standardize>(outer.input)?;
    let x = before_reshape(r, norm.input)?;
    let (image, grouped) = (r.shape(x), r.shape(norm.input));
    pattern(norm.kind == StandardizeKind::Layer && image.len() > 2 && grouped.len() == 3)?;
    pattern(r.type_of(x).same_shape(&r.result_type()) && image[0].same_as(&grouped[0]))?;
    let (channels, groups) = image[1].size().zip(grouped[1].size()).ok_or(Miss::Absent)?;
    pattern(channels > 0 && channels.is_multiple_of(groups))?;
    let split = r.split_axis(x, 1, channels / groups)?;
    let axes = Vec::from_iter(2..r.rank(split));
    let mean = r.reduce(ReduceKind::Mean, split, &axes, true)?;
    let centred = r.build(split - mean)?;
    let squares = r.build(centred.square())?;
    let variance = r.reduce(ReduceKind::Mean, squares, &axes, true)?;
    let input = r.build(centred * (variance + f64::from(norm.epsilon.0)).rsqrt())?;
    Ok(r.op(Reshape { input, ..*outer })?)
}
