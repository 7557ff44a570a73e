//! Arithmetic, logic and conversions.

use litesmith_ir::compose::Complex;
use litesmith_ir::ops::*;
use litesmith_ir::{DType, Formula, Result, Value, ensure, error};

use super::{Call, Spelled, activate, one};
use crate::schema::builtins::*;
use crate::schema::kinds::{self, kind_of};

pub(super) fn spell(c: &mut Call) -> Spelled {
    let builtin = c.builtin();
    if let Some(kind) = kind_of(kinds::UNARY, builtin) {
        let kind = if c.flag("approximate") { UnaryKind::GeluTanh } else { kind };
        return c.all(Unary { kind, input: c.input(0)? });
    }
    if let Some(kind) =
        kind_of(kinds::BINARY, builtin).or(kind_of(kinds::STABLEHLO_BINARY, builtin))
    {
        return one(binary(c, kind)?);
    }
    if let Some(kind) = kind_of(kinds::COMPARE, builtin) {
        let [lhs, rhs] = c.operands()?;
        return c.all(Compare { kind, lhs, rhs });
    }
    if let Some(kind) = kind_of(kinds::PART, builtin) {
        return c.all(Part { kind, input: c.input(0)? });
    }
    let Some(x) = c.optional(0) else { return Ok(None) };
    let formula = match builtin {
        LEAKY_RELU => return c.all(LeakyRelu { input: x, alpha: Real(c.real("alpha")) }),
        RELU_0_TO_1 => x.at_least(0.0).at_most(1.0),
        ADD_N => {
            let terms = c.every_input()?;
            return one(terms[1..].iter().try_fold(x, |sum, &term| c.build(sum + term))?);
        }
        SELECT | SELECT_V2 => {
            let [_, on_true, on_false] = c.operands()?;
            // The older operator picks whole rows by a vector.
            let picks_rows = builtin == SELECT && c.rank(x) == 1;
            let added = if picks_rows { c.rank(on_true).saturating_sub(1) } else { 0 };
            c.append_axes(x, added)?.select(on_true, on_false)
        }
        CAST => return one(cast(c, x)?),
        BITCAST => return c.all(Bitcast { input: x, to: c.declared[0].dtype }),
        DENSIFY => x.into(),
        DEQUANTIZE if c.type_of(x).is_quantized() => return c.all(Dequantize { input: x }),
        DEQUANTIZE if c.dtype(x).is_float() => {
            // A delegate follows only this operator back to weights that are stored sparsely.
            c.must_stay = c.constant(x).is_none();
            x.cast(DType::F32)
        }
        QUANTIZE => {
            let (dtype, grid) = (c.declared[0].dtype, c.declared[0].quantization.clone());
            let quantization = grid.ok_or_else(|| error!("the output has no scale"))?;
            match c.stored[0].is_quantized() && !c.type_of(x).is_quantized() {
                true => x.into(),
                false => return c.all(Quantize { input: x, to: Grid { dtype, quantization } }),
            }
        }
        FAKE_QUANT => {
            let bits = c.size("num_bits");
            ensure!((2..=16).contains(&bits), "{bits} bits are out of range");
            let ends = [c.real("min"), c.real("max")].map(|end| c.scalar(DType::F32, end.into()));
            let levels = [f64::from(c.flag("narrow_range")), f64::from((1 << bits) - 1)];
            return one(c.fake_quantize(x, ends, levels)?);
        }
        _ => return Ok(None),
    };
    one(c.build(formula)?)
}

fn binary(c: &mut Call, kind: BinaryKind) -> Result<Value> {
    let ([lhs, rhs], activation) = (c.operands()?, c.activation()?);
    let (ty, kind) = match (c.type_of(lhs), kind) {
        (ty, BinaryKind::BitAnd) if ty.dtype == DType::Bool => (ty, BinaryKind::And),
        other => other,
    };
    let (dtype, is_real) = (ty.dtype, ty.dtype == DType::F32 || ty.is_quantized());
    // Rules would let an arctangent broadcast its operands, which its kernel cannot.
    c.must_stay = kind == BinaryKind::Atan2 || dtype == DType::I16 && c.flag("pot_scale_int16");
    if dtype == DType::C64 && kind == BinaryKind::Mul {
        let (lhs, rhs) = (c.split_complex(lhs)?, c.split_complex(rhs)?);
        let product = c.multiply_complex(lhs, rhs)?;
        return c.join_complex(product);
    }
    if is_real {
        return c.op(Binary { kind, lhs, rhs, activation });
    }
    let result = c.build(lhs.binary(kind, rhs))?;
    activate(c, result, activation)
}

/// The kernel converts the stored numbers, whatever grids its tensors have.
fn cast(c: &mut Call, x: Value) -> Result<Value> {
    let (from, to) = (&c.stored[0], &c.declared[0]);
    let grid = |ty: &litesmith_ir::Type| {
        ty.quantization
            .as_ref()
            .map(|grid| (f64::from(grid.scale()), f64::from(grid.zero_points[0])))
    };
    let numbers: Formula = match grid(from) {
        Some((scale, zero)) => (x / scale).round() + zero,
        None if from.dtype == DType::C64 && to.dtype != DType::C64 => {
            c.split_complex(x)?.real.into()
        }
        None => x.into(),
    };
    if to.dtype == DType::C64 && from.dtype != DType::C64 {
        let real = c.build(numbers.cast(DType::F32))?;
        let imaginary = c.filled_like(real, 0.0)?;
        return c.join_complex(Complex { real, imaginary });
    }
    c.must_stay = from.is_quantized() || to.is_quantized();
    match grid(to) {
        Some((scale, zero)) => c.build((numbers.cast(to.dtype).cast(DType::F32) - zero) * scale),
        None => c.build(numbers.cast(to.dtype)),
    }
}
