//! The operators that ONNX Runtime's optimizer and quantizer leave in models.

use super::elementwise::{activate, apply, swish};
use super::matrices::{general_product, linear, product};
use super::normalization::{affine, standardized};
use super::prelude::*;
use super::quantized::{self, Levels, covering, quantized_output, real_bias, real_input};
use super::windows::{to_channels_first, to_channels_last};
use super::{TRANSLATIONS, convolution};
use crate::tensors::unpacked;

pub const OPS: Table = &[
    ("Gelu", |n| apply(n, |x| x.unary(UnaryKind::Gelu))),
    ("BiasGelu", |n| biased(n, UnaryKind::Gelu)),
    ("FastGelu", |n| biased(n, UnaryKind::GeluTanh)),
    ("QuickGelu", |n| swish(n, 1.702).and_then(|swish| n.give_formula(swish))),
    ("SkipLayerNormalization", |n| skip_norm(n, StandardizeKind::Layer)),
    ("SkipSimplifiedLayerNormalization", |n| skip_norm(n, StandardizeKind::Rms)),
    ("FusedMatMul", fused_product),
    ("FusedGemm", |n| {
        let (operands, bias) = (n.inputs()?, n.optional(2)?);
        let result = general_product(n, operands, bias)?;
        activated(n, result, [n.float("activation_alpha"), n.float("activation_beta")])
    }),
    ("FusedConv", |n| {
        let ([x, filter], bias, skip) = (n.inputs()?, n.optional(2)?, n.optional(3)?);
        let result = convolution::convolve(n, x, filter, bias)?;
        let (result, given) =
            (plus(n, result, skip)?, n.floats("activation_params").unwrap_or(&[]));
        activated(n, result, [0, 1].map(|place| given.get(place).map(|&number| number.into())))
    }),
    ("QuantizeLinear", quantized::quantize_linear),
    ("DequantizeLinear", quantized::dequantize_linear),
    ("QLinearAdd QLinearMul", |n| {
        let operands = [real_input(n, 0, 0)?, real_input(n, 3, 0)?];
        let result = as_float_op(n, &operands)?;
        quantized_output(n, result, 6)
    }),
    ("QLinearSigmoid QLinearLeakyRelu", |n| {
        let (x, name, alpha) = (real_input(n, 0, 0)?, float_op(n), n.float("alpha"));
        let result = activate(n, name, x, [alpha, None])?;
        quantized_output(n, result, 3)
    }),
    ("QLinearSoftmax QLinearAveragePool QLinearGlobalAveragePool", |n| {
        let (x, is_last) = (real_input(n, 0, 0)?, n.flag("channels_last"));
        ensure!(!is_last || n.rank(x) > 1, "the input has no channels");
        let x = if is_last { to_channels_first(n, x)? } else { x };
        let result = as_float_op(n, &[x])?;
        let result = if is_last { to_channels_last(n, result)? } else { result };
        quantized_output(n, result, 3)
    }),
    ("QLinearConcat", |n| {
        let parts = (2..n.inputs.len()).step_by(3).map(|index| real_input(n, index, 0));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let result = as_float_op(n, &parts)?;
        quantized_output(n, result, 0)
    }),
    ("QGemm", |n| {
        let operands = [real_input(n, 0, 0)?, real_input(n, 3, (!n.flag("transB")).into())?];
        let (bias, alpha) = (real_bias(n, 6, [1, 4])?, n.float_or("alpha", 1.0));
        let bias = bias.map(|bias| n.build(bias * alpha)).transpose()?;
        let result = general_product(n, operands, bias)?;
        if n.has(7) { quantized_output(n, result, 7) } else { one(result) }
    }),
    ("DynamicQuantizeMatMul", |n| {
        let (x, weights, bias) = (n.input(0)?, real_input(n, 1, -1)?, n.optional(4)?);
        let levels = covering(n, x)?;
        let rounded = levels.reals(n, &Item::Quantized(x, levels.into()))?;
        let result = product(n, rounded, weights)?;
        one(plus(n, result, bias)?)
    }),
    ("MatMulNBits", narrow_product),
];

fn plus(b: &mut Builder, x: Value, term: Option<Value>) -> Result<Value> {
    term.map_or(Ok(x), |term| b.build(x + term))
}

fn biased(n: &mut Node, kind: UnaryKind) -> Result<Items> {
    let (x, bias) = (n.input(0)?, n.optional(1)?);
    let sum = plus(n, x, bias)?;
    n.give_formula(sum.unary(kind))
}

fn activated(n: &mut Node, x: Value, given: [Option<f64>; 2]) -> Result<Items> {
    match (&*String::from_utf8_lossy(n.bytes("activation").map_or(&[], |name| name)), given) {
        ("", _) => one(x),
        ("Clip", [Some(low), Some(high)]) => n.give_formula(x.at_least(low).at_most(high)),
        (name, _) => one(activate(n, name, x, given)?),
    }
}

fn skip_norm(n: &mut Node, kind: StandardizeKind) -> Result<Items> {
    ensure!(!n.wants(1) && !n.wants(2), "its statistics are only for training");
    let ([x, skip, scale], has_offset) = (n.inputs()?, kind == StandardizeKind::Layer);
    let (offset, bias) =
        if has_offset { (n.optional(3)?, n.optional(4)?) } else { (None, n.optional(3)?) };
    let sum = plus(n, x, bias)?;
    let (sum, epsilon) = (n.build(sum + skip)?, n.float_or("epsilon", 1e-12));
    let axis = n.type_of(sum).axis(-1)?;
    let normalized = standardized(n, kind, sum, axis, epsilon)?;
    let result = Item::Tensor(affine(n, normalized, scale, offset)?);
    Ok([result, Item::Absent, Item::Absent, Item::Tensor(sum)].into_iter().collect())
}

fn fused_product(n: &mut Node) -> Result<Items> {
    let mut operand = |index: usize, letter: &str| {
        let mut x = n.input(index)?;
        if n.flag(&format!("transBatch{letter}")) {
            let rows = n.type_of(x).axis(-2)?;
            x = n.move_axis(x, 0, rows)?;
        }
        if n.flag(&format!("trans{letter}")) && n.rank(x) > 1 { n.swap_last_axes(x) } else { Ok(x) }
    };
    let (lhs, rhs) = (operand(0, "A")?, operand(1, "B")?);
    let result = product(n, lhs, rhs)?;
    n.give_formula(result * n.float_or("alpha", 1.0))
}

fn float_op<'a>(n: &Node<'_, 'a>) -> &'a str {
    n.op_name().trim_start_matches("QLinear")
}

/// What the standard operator of the same name and attributes makes of real operands.
fn as_float_op(n: &mut Node, operands: &[Value]) -> Result<Value> {
    let own = std::mem::replace(&mut n.inputs, many(operands.iter().copied())?);
    n.version = n.int("opset").unwrap_or(13);
    let results = TRANSLATIONS[&["", float_op(n)]](n);
    n.inputs = own;
    results?[0].tensor(n)
}

/// A product with rows of packed unsigned integers, which have a scale for each block.
fn narrow_product(n: &mut Node) -> Result<Items> {
    let ([x, packed, scale], bias) = (n.inputs()?, n.optional(5)?);
    let (depth, outputs, block) =
        (n.count("K", None)?, n.count("N", None)?, n.count("block_size", None)?);
    let (bits, blocks) = (n.count("bits", Some(4))?, depth.div_ceil(block));
    let element = match bits {
        2 => Element::UINT2,
        4 => Element::UINT4,
        8 => Element::UINT8,
        _ => bail!("`bits` cannot be {bits}"),
    };
    ensure!(!n.has(4), "`g_idx` is not supported");
    let rows = |n: &mut Node, packed: Value, width: usize| {
        let bytes = n.constant(packed).filter(|bytes| bytes.dtype() == DType::U8);
        let bytes =
            bytes.ok_or_else(|| not_constant("its packed weights and zero points"))?.to_tensor();
        let codes = unpacked(bytes.bytes(), bits, DType::U8, bytes.len() * 8 / bits);
        let codes = n.literal(Constant::new(&[codes.len()], &codes));
        let padded = n.reshape(
            codes,
            &[outputs as i64, (width * bits).next_multiple_of(8) as i64 / bits as i64],
        )?;
        n.slice_axis(padded, 1, [0, width as i64, 1])
    };
    let zero = match n.optional(3)? {
        Some(packed) => rows(n, packed, blocks)?,
        None => n.scalar(DType::U8, f64::from(1 << (bits - 1))),
    };
    let (scale, weights) =
        (n.reshape(scale, &[outputs as i64, blocks as i64])?, rows(n, packed, blocks * block)?);
    let filter = Levels { scale, zero, element, axis: 1, block: Some(block) }
        .reals(n, &Item::Tensor(weights))?;
    let filter = n.slice_axis(filter, 1, [0, depth as i64, 1])?;
    one(linear(n, x, filter, bias)?)
}
