//! Activations, normalisation and image functions.

use super::{operand, operands, real_operand, wanted_type};
use crate::layers::activations::{Masking, by_name, elu, leaky_relu, softmax};
use crate::layers::images::resize;
use crate::layers::normalization::to_unit_length;
use crate::layers::prelude::*;

const ONE: &str = "x|features";

pub const FUNCTIONS: Table = &[
    ("Relu nn.relu", ONE, |c| activation(c, "relu")),
    ("Relu6 nn.relu6", ONE, |c| activation(c, "relu6")),
    ("Sigmoid sigmoid", ONE, |c| activation(c, "sigmoid")),
    ("Tanh tanh", ONE, |c| activation(c, "tanh")),
    ("Selu nn.selu", ONE, |c| activation(c, "selu")),
    ("Softplus softplus", ONE, |c| activation(c, "softplus")),
    ("Softsign nn.softsign", ONE, |c| activation(c, "softsign")),
    ("LogSigmoid log_sigmoid", ONE, |c| activation(c, "log_sigmoid")),
    ("HardSigmoid", ONE, |c| activation(c, "hard_sigmoid")),
    ("HardSilu", ONE, |c| activation(c, "hard_silu")),
    ("HardTanh", ONE, |c| activation(c, "hard_tanh")),
    ("Mish", ONE, |c| activation(c, "mish")),
    ("ReLU", "x max_value negative_slope threshold", |c| {
        let x = real_operand(c)?;
        let y = crate::layers::activations::general_relu(c, x)?;
        c.give(y)
    }),
    ("Silu nn.silu", "x|features beta", |c| {
        let x = real_operand(c)?;
        c.give(x * (x * c.number_or("beta", 1.0)?).logistic())
    }),
    ("Elu nn.elu", "x|features alpha", |c| {
        let y = elu(real_operand(c)?, c.number_or("alpha", 1.0)?);
        c.give(y)
    }),
    ("LeakyRelu nn.leaky_relu", "x|features negative_slope|alpha", |c| {
        let (x, slope) = (real_operand(c)?, c.number_or("negative_slope", 0.2)?);
        Ok(leaky_relu(c, x, slope)?.into())
    }),
    ("Gelu nn.gelu", "x|features approximate", |c| {
        let kind = if c.flag("approximate")? { UnaryKind::GeluTanh } else { UnaryKind::Gelu };
        let x = real_operand(c)?;
        c.give(x.unary(kind))
    }),
    ("Softmax nn.softmax", "x|logits axis", |c| {
        let x = real_operand(c)?;
        let axes = softmax_axes(c, x)?;
        Ok(softmax(c, x, &axes, None, Masking::Lower)?.into())
    }),
    ("LogSoftmax nn.log_softmax", "x|logits axis", |c| {
        let x = real_operand(c)?;
        let [axis] = softmax_axes(c, x)?[..] else { bail!("only one axis is supported") };
        Ok(c.normalize(NormalizeKind::LogSoftmax, x, axis)?.into())
    }),
    ("Normalize l2_normalize", "x axis epsilon order", normalize),
    ("nn.bias_add", "x|value bias", |c| {
        let [x, bias] = operands(c, ["x", "bias"])?;
        c.give(x + bias)
    }),
    ("OneHot one_hot", "x|indices num_classes|depth on_value off_value axis dtype", one_hot),
    (
        "Resize image.resize",
        "x|images size interpolation|method antialias data_format fill_mode fill_value",
        |c| {
            let (x, size) = (operand(c)?, c.operand_as("size", DType::I32)?);
            let (method, antialias) =
                (c.text_or("interpolation", "bilinear")?, c.flag("antialias")?);
            ensure!(c.rank(x) == 4, "{} is no batch of images", c.type_of(x));
            Ok(c.channels_last(x, |c, x| resize(c, x, size, &method, antialias))?.into())
        },
    ),
    ("nn.depth_to_space", "x|input block_size data_format", |c| blocks(c, BlockKind::DepthToSpace)),
    ("nn.space_to_depth", "x|input block_size data_format", |c| blocks(c, BlockKind::SpaceToDepth)),
];

fn activation(c: &mut Call, name: &str) -> Result<Argument> {
    let x = real_operand(c)?;
    Ok(by_name(name)?(c, x)?.into())
}

/// No axis means the last to TensorFlow, and all to Keras 3.
fn softmax_axes(c: &Call, x: Value) -> Result<Vec<usize>> {
    c.axes_or(x, if c.is_keras2() { -1..0 } else { 0..c.rank(x) as i64 })
}

fn normalize(c: &mut Call) -> Result<Argument> {
    ensure!(c.number_or("order", 2.0)? == 2.0, "only the Euclidean norm is supported");
    let x = real_operand(c)?;
    let axes = c.axes_or(x, 0..c.rank(x) as i64)?;
    // TensorFlow bounds the square of the norm.
    let least_norm = if c.is_keras2() {
        c.number_or("epsilon", 1e-12)?.sqrt()
    } else {
        c.number_or("epsilon", 1e-7)?
    };
    Ok(to_unit_length(c, x, &axes, least_norm)?.into())
}

fn one_hot(c: &mut Call) -> Result<Argument> {
    let (indices, depth) =
        (c.operand_as("x", DType::I32)?, c.operand_as("num_classes", DType::I32)?);
    let given = c.get("on_value")?;
    let implied = if given.is_none() { DType::F32 } else { super::common_type(c, &[given]) };
    let (dtype, on, off) = (
        wanted_type(c)?.unwrap_or(implied),
        c.number_or("on_value", 1.0)?,
        c.number_or("off_value", 0.0)?,
    );
    let axis = litesmith_ir::Type::axis_among(c.rank(indices) + 1, c.integer_or("axis", -1)?)?;
    let [on, off] = [on, off].map(|number| c.scalar(dtype, number));
    Ok(c.op(OneHot { indices, depth, on, off, axis })?.into())
}

fn blocks(c: &mut Call, kind: BlockKind) -> Result<Argument> {
    let (x, block) = (operand(c)?, c.size("block_size")?);
    Ok(c.channels_last(x, |c, input| c.op(Blocks { kind, input, block }))?.into())
}
