//! Functions of one element, and casts.

use super::prelude::*;

pub const OPS: Table = &[
    ("Abs Neg Sign Floor Ceil Round Sqrt Exp Log Sin Cos Tan Tanh Erf Not Expm1 Log1p", alike),
    ("Asin Acos Atan Sinh Cosh Asinh Acosh Atanh", alike),
    (
        "Relu Sigmoid Softplus Softsign HardSwish HardSigmoid LeakyRelu ThresholdedRelu Elu",
        activation,
    ),
    ("Selu", selu),
    ("Celu", |n| {
        let alpha = n.float_or("alpha", 1.0);
        apply(n, |x| x.relu() + ((x / alpha).expm1() * alpha).at_most(0.0))
    }),
    ("Mish", |n| apply(n, |x| x * x.unary(UnaryKind::Softplus).tanh())),
    ("Gelu", |n| gelu(n).and_then(|gelu| n.give_formula(gelu))),
    ("Swish", |n| swish(n, 1.0).and_then(|swish| n.give_formula(swish))),
    ("GeGLU", |n| gelu(n).and_then(|gate| gated(n, gate))),
    ("SwiGLU", |n| swish(n, 1.0).and_then(|gate| gated(n, gate))),
    ("Reciprocal", |n| apply(n, |x| 1.0 / x)),
    ("IsNaN", |n| apply(n, |x| x.differs(x))),
    ("IsInf", is_infinite),
    ("Shrink", shrink),
    ("Clip", clip),
    ("Identity", |n| Ok([n.item(0)].into_iter().collect())),
    ("Dropout", dropout),
    ("Cast", |n| cast(n, n.element("to").ok_or_else(|| missing("to"))?)),
    ("CastLike", |n| n.item(1).element(n).and_then(|to| cast(n, to))),
    ("BitCast", bitcast),
];

pub fn apply(n: &mut Node, formula: impl FnOnce(Value) -> Formula) -> Result<Items> {
    let x = n.input(0)?;
    n.give_formula(formula(x))
}

/// The IR has these under the same name.
fn alike(n: &mut Node) -> Result<Items> {
    let named = |kind: &&UnaryKind| kind.name().eq_ignore_ascii_case(n.op_name());
    let kind = *UnaryKind::ALL.iter().find(named).expect("the table names unary ops");
    apply(n, |x| x.unary(kind))
}

fn activation(n: &mut Node) -> Result<Items> {
    let (x, name, given) = (n.input(0)?, n.op_name(), [n.float("alpha"), n.float("beta")]);
    one(activate(n, name, x, given)?)
}

/// The activations that recurrent layers can name too, with their `alpha` and `beta` if given.
pub fn activate(
    b: &mut Builder,
    name: &str,
    x: Value,
    [alpha, beta]: [Option<f64>; 2],
) -> Result<Value> {
    let formula = match name.to_ascii_lowercase().as_str() {
        "relu" => x.relu(),
        "tanh" => x.tanh(),
        "sigmoid" => x.logistic(),
        "softplus" => x.unary(UnaryKind::Softplus),
        "softsign" => x / (x.abs() + 1.0),
        "hardswish" => x.unary(UnaryKind::HardSwish),
        "affine" => x * alpha.unwrap_or(1.0) + beta.unwrap_or(0.0),
        "scaledtanh" => (x * beta.unwrap_or(1.0)).tanh() * alpha.unwrap_or(1.0),
        "thresholdedrelu" => x.above(alpha.unwrap_or(1.0)).select(x, 0.0),
        // Devices fuse a clamp to 0..6 into the op before it.
        "hardsigmoid" => {
            let [slope, offset] = [alpha.unwrap_or(0.2), beta.unwrap_or(0.5)].map(|c| c * 6.0);
            (x * slope + offset).relu6() * (1.0 / 6.0)
        }
        "leakyrelu" => {
            return b.op(LeakyRelu { input: x, alpha: Real(alpha.unwrap_or(0.01) as f32) });
        }
        "elu" => match alpha {
            None | Some(1.0) => x.unary(UnaryKind::Elu),
            Some(alpha) => scaled_elu(x, alpha, 1.0),
        },
        _ => bail!("there is no activation `{name}`"),
    };
    b.build(formula)
}

fn scaled_elu(x: Value, alpha: f64, scale: f64) -> Formula {
    x.relu() * scale + x.at_most(0.0).unary(UnaryKind::Elu) * (scale * alpha)
}

fn selu(n: &mut Node) -> Result<Items> {
    let (alpha, gamma) = (n.float_or("alpha", 1.673_263_2), n.float_or("gamma", 1.050_701));
    apply(n, |x| scaled_elu(x, alpha, gamma))
}

fn gelu(n: &mut Node) -> Result<Formula> {
    let exact = n.choice("approximate", "none tanh")? == "none";
    Ok(n.input(0)?.unary(if exact { UnaryKind::Gelu } else { UnaryKind::GeluTanh }))
}

pub fn swish(n: &mut Node, default_alpha: f64) -> Result<Formula> {
    let (x, alpha) = (n.input(0)?, n.float_or("alpha", default_alpha));
    Ok(if alpha == 1.0 { x.unary(UnaryKind::Silu) } else { x * (x * alpha).logistic() })
}

fn gated(n: &mut Node, gate: Formula) -> Result<Items> {
    let value = n.input(1)?;
    n.give_formula(gate * value)
}

fn is_infinite(n: &mut Node) -> Result<Items> {
    let signs = ["detect_negative", "detect_positive"].map(|name| n.int(name) != Some(0));
    apply(n, |x| match signs {
        [true, true] => x.abs().equals(f64::INFINITY),
        [true, false] => x.equals(f64::NEG_INFINITY),
        [false, true] => x.equals(f64::INFINITY),
        [false, false] => x.above(f64::INFINITY),
    })
}

fn shrink(n: &mut Node) -> Result<Items> {
    let (input, bias, limit) = (n.input(0)?, n.float_or("bias", 0.0), n.float_or("lambd", 0.5));
    let (dtype, x) = (n.dtype(input), n.build(input.cast(DType::F32))?);
    n.give_formula(
        x.below(-limit).select(x + bias, x.above(limit).select(x - bias, 0.0)).cast(dtype),
    )
}

fn clip(n: &mut Node) -> Result<Items> {
    let x = n.input(0)?;
    let mut bound = |name: &str, index: usize| match n.float(name) {
        Some(number) => Ok(Some(n.importer.builder.scalar(DType::F32, number))),
        None => n.has(index).then(|| n.scalar_at(index)).transpose(),
    };
    let (low, high) = (bound("min", 1)?, bound("max", 2)?);
    let formula = match [low, high].map(|bound| bound.map(|bound| n.splat(bound))) {
        [Some(Some(0.0)), Some(Some(6.0))] => x.relu6(),
        [Some(Some(0.0)), None] => x.relu(),
        _ => {
            let raised = low.map_or(x.into(), |low| x.at_least(low));
            high.map_or(raised.clone(), |high| raised.at_most(high))
        }
    };
    n.give_formula(formula)
}

fn dropout(n: &mut Node) -> Result<Items> {
    let (x, training, ratio) =
        (n.input(0)?, n.scalar_or(2, DType::Bool, 0.0)?, n.scalar_or(1, DType::F32, 0.5)?);
    if n.splat(training) != Some(0.0) && n.splat(ratio) != Some(0.0) {
        return Err(error!("it may be training, and LiteRT cannot draw the same numbers")
            .help("export the model for inference"));
    }
    if !n.wants(1) {
        return one(x);
    }
    let dtype = if n.version < 10 { n.dtype(x) } else { DType::Bool };
    let kept = n.scalar(dtype, 1.0);
    many([x, n.broadcast_like(kept, x)?])
}

fn cast(n: &mut Node, to: Element) -> Result<Items> {
    let (mut x, dtype) = (n.input(0)?, to.computed()?);
    ensure!(!to.is_widened() || dtype.is_float(), "LiteRT cannot cast to {}", to.name());
    // Sixteen-bit floats are computed in f32. Only a cast there and straight back is about rounding.
    let source = n.body.sources.get(n.def.inputs[0].as_str());
    let from_cast = matches!(source, Some(&crate::body::Source::Node(index)) if n.body.nodes[index].op.starts_with("Cast"));
    if from_cast && matches!(n.item(0), Item::Widened(_, Element::HALF)) {
        x = n.build(x.cast(DType::F16))?;
    }
    Ok([Item::typed(n.build(x.cast(dtype))?, to)].into_iter().collect())
}

fn bitcast(n: &mut Node) -> Result<Items> {
    let (input, to) = (n.input(0)?, n.element("to").ok_or_else(|| missing("to"))?);
    let (from, dtype) = (n.dtype(input), to.at_edge()?);
    // Of the floats that are held as f32, only those of sixteen bits give sixteen bits.
    let is_bfloat = n.item(0).element(n)? == Element::BFLOAT;
    let narrows = from == DType::F32 && dtype.width() == 2 && !is_bfloat;
    let input = n.build(input.cast(if narrows { DType::F16 } else { from }))?;
    ensure!(n.dtype(input).width() == dtype.width(), "{from} and {dtype} differ in width");
    let has_bool = from == DType::Bool || dtype == DType::Bool;
    let bits = if has_bool { input } else { n.op(Bitcast { input, to: dtype })? };
    n.give_formula(bits.cast(to.computed()?))
}
