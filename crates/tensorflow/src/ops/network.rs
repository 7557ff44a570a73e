//! Convolutions, pools, products and normalisation.

use litesmith_ir::Builder;
use litesmith_ir::compose::{Convolution, Edges};

use super::prelude::*;

pub const OPS: Table = &[
    ("Conv2D Conv3D", |n| convolve(n, false)),
    ("DepthwiseConv2dNative", |n| convolve(n, true)),
    ("Conv2DBackpropInput Conv3DBackpropInputV2", |n| convolve_transposed(n, false)),
    ("DepthwiseConv2dNativeBackpropInput", |n| convolve_transposed(n, true)),
    ("MaxPool MaxPoolV2 MaxPool3D", |n| pool(n, PoolKind::Max)),
    ("AvgPool AvgPool3D", |n| pool(n, PoolKind::Average)),
    ("MatMul", |n| matmul(n, ["transpose_a", "transpose_b"])),
    ("_FusedConv2D", |n| fused(n, |n| convolve(n, false))),
    ("_FusedMatMul", |n| fused(n, |n| matmul(n, ["transpose_a", "transpose_b"]))),
    ("BatchMatMul BatchMatMulV2 BatchMatMulV3", |n| matmul(n, ["adj_x", "adj_y"])),
    ("Einsum", einsum),
    ("BiasAdd BiasAddV1", bias_add),
    ("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", batch_norm),
    ("Softmax", |n| normalize(n, NormalizeKind::Softmax)),
    ("LogSoftmax", |n| normalize(n, NormalizeKind::LogSoftmax)),
    ("LRN", normalize_locally),
    ("BiasAddGrad", bias_gradient),
    ("SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits", cross_entropy),
];

/// Whether a node's images have their channels first or last. Ours have them last.
#[derive(Clone, Copy)]
pub struct Format {
    channels_first: bool,
}

impl Format {
    pub fn of(n: &Node) -> Result<Self> {
        let name = n.text("data_format")?;
        ensure!(name != "NCHW_VECT_C", "the layout {name} is for GPUs only");
        Ok(Self { channels_first: name.starts_with("NC") })
    }

    pub fn channels_last(self, n: &mut Node, images: Value) -> Result<Value> {
        let last = n.type_of(images).axis(-1)?;
        if self.channels_first { n.move_axis(images, 1, last) } else { Ok(images) }
    }

    pub fn restore(self, n: &mut Node, images: Value) -> Result<Value> {
        let last = n.type_of(images).axis(-1)?;
        if self.channels_first { n.move_axis(images, last, 1) } else { Ok(images) }
    }

    /// One item for each axis, with that of the channels moved to the end.
    fn reorder<T>(self, mut items: Vec<T>) -> Vec<T> {
        if self.channels_first && items.len() > 1 {
            items[1..].rotate_left(1);
        }
        items
    }

    /// An attribute with a number for each axis, which must be 1 for the batch and the channels.
    pub fn spatial(self, n: &Node, name: &str, axes: usize) -> Result<Vec<usize>> {
        self.spatial_part(n.ints(name)?, name, axes)
    }

    fn spatial_part(self, numbers: Vec<i64>, name: &str, axes: usize) -> Result<Vec<usize>> {
        match &self.reorder(numbers)[..] {
            [] => Ok(vec![1; axes]),
            [1, sizes @ .., 1] if sizes.len() == axes && sizes.iter().all(|&size| size > 0) => {
                Ok(sizes.iter().map(|&size| size as usize).collect())
            }
            other => bail!("`{name}` of {other:?} is not supported"),
        }
    }

    fn edges(self, n: &Node) -> Result<Edges> {
        Ok(match n.text("padding")?.as_str() {
            "SAME" => Edges::Same,
            "VALID" => Edges::Valid,
            _ => match &self.reorder(n.ints("explicit_paddings")?.as_chunks().0.to_vec())[..] {
                [[0, 0], pairs @ .., [0, 0]] => Edges::Explicit(pairs.to_vec()),
                other => bail!("a padding of {other:?} is not supported"),
            },
        })
    }

    pub fn convolution(self, n: &Node, axes: usize) -> Result<Convolution> {
        let (stride, dilation) =
            (self.spatial(n, "strides", axes)?, self.spatial(n, "dilations", axes)?);
        Ok(Convolution { stride, dilation, edges: self.edges(n)? })
    }
}

fn spatial_axes(n: &Node, filter: Value) -> Result<usize> {
    n.rank(filter).checked_sub(2).ok_or_else(|| error!("the filter is {}", n.type_of(filter)))
}

fn convolve(n: &mut Node, depthwise: bool) -> Result<Items> {
    let ([input, filter], format) = (n.operands()?, Format::of(n)?);
    let (how, input) =
        (format.convolution(n, spatial_axes(n, filter)?)?, format.channels_last(n, input)?);
    let result = if depthwise {
        n.convolve_depthwise(input, filter, &how)?
    } else {
        n.convolve(input, filter, &how)?
    };
    one(format.restore(n, result)?)
}

fn convolve_transposed(n: &mut Node, depthwise: bool) -> Result<Items> {
    let ([_, filter, input], format) = (n.operands()?, Format::of(n)?);
    let (how, input) =
        (format.convolution(n, spatial_axes(n, filter)?)?, format.channels_last(n, input)?);
    let (shape, axes) = (n.sizes_at(0)?, format.reorder((0..n.rank(input) as i64).collect()));
    let indices = n.vector(&axes);
    let shape = if axes.is_sorted() {
        shape
    } else {
        n.op(Gather { input: shape, indices, axis: 0, batch_axes: 0 })?
    };
    let transposed =
        if depthwise { Builder::convolve_grouped_transposed } else { Builder::convolve_transposed };
    let result = transposed(n, input, filter, shape, &how)?;
    one(format.restore(n, result)?)
}

fn pool(n: &mut Node, kind: PoolKind) -> Result<Items> {
    let (input, format) = (n.operand(0)?, Format::of(n)?);
    let (axes, input) = (spatial_axes(n, input)?, format.channels_last(n, input)?);
    let (size, stride) = match n.inputs.len() {
        1 => (n.ints("ksize")?, n.ints("strides")?),
        _ => (n.numbers_at(1, "the window")?, n.numbers_at(2, "the strides")?),
    };
    let result = match format.reorder(size.clone())[..] {
        // Max pooling may go over groups of channels instead.
        [1, 1, 1, group @ (2..)] if size == stride => {
            let grouped = n.split_axis(input, 3, group as usize)?;
            n.reduce(ReduceKind::Max, grouped, &[4], false)?
        }
        _ => {
            let how = Convolution {
                stride: format.spatial_part(stride, "strides", axes)?,
                dilation: vec![1; axes],
                edges: format.edges(n)?,
            };
            n.pool(kind, input, &format.spatial_part(size, "ksize", axes)?, &how)?
        }
    };
    one(format.restore(n, result)?)
}

fn matmul(n: &mut Node, flags: [&str; 2]) -> Result<Items> {
    let [lhs, rhs] = n.operands()?;
    let to = n.dtype_or("Tout", n.dtype(lhs))?;
    let (lhs, rhs) = (n.build(lhs.cast(to))?, n.build(rhs.cast(to))?);
    let product =
        MatMul { lhs, rhs, transpose_lhs: n.flag(flags[0])?, transpose_rhs: n.flag(flags[1])? };
    one(n.matmul_as(product)?)
}

/// A product, its bias, and perhaps an activation.
fn fused(n: &mut Node, product: fn(&mut Node) -> Result<Items>) -> Result<Items> {
    let steps = n.required("fused_ops")?.list.unwrap_or_default().strings;
    let steps = Vec::from_iter(steps.iter().map(|step| String::from_utf8_lossy(step))).join(" + ");
    let activation = match steps.as_str() {
        "BiasAdd" => None,
        "BiasAdd + Relu" => Some(UnaryKind::Relu),
        "BiasAdd + Relu6" => Some(UnaryKind::Relu6),
        "BiasAdd + Elu" => Some(UnaryKind::Elu),
        _ => {
            return Err(error!("a fusion with `{steps}` is not supported")
                .help("convert the model as it was before TensorFlow optimized it"));
        }
    };
    ensure!(matches!(&*n.text("filter_format")?, "" | "HWIO"), "the filter's layout is for GPUs");
    let (product, bias) = (product(n)?, n.operand(2)?);
    let product = n.importer.tensor(&product[0])?;
    let sum = with_bias(n, product, bias)?;
    n.give_formula(activation.map_or(sum.into(), |kind| sum.unary(kind)))
}

fn einsum(n: &mut Node) -> Result<Items> {
    let (equation, operands) = (n.text("equation")?, n.all_operands()?);
    one(n.einsum(&equation, &operands)?)
}

fn bias_add(n: &mut Node) -> Result<Items> {
    let [input, bias] = n.operands()?;
    one(with_bias(n, input, bias)?)
}

fn with_bias(n: &mut Node, input: Value, bias: Value) -> Result<Value> {
    let format = Format::of(n)?;
    let input = format.channels_last(n, input)?;
    let sum = n.build(input + bias)?;
    format.restore(n, sum)
}

fn batch_norm(n: &mut Node) -> Result<Items> {
    let ([input, scale, offset, mut mean, mut variance], format) = (n.operands()?, Format::of(n)?);
    let (x, epsilon) = (format.channels_last(n, input)?, n.float_or("epsilon", 1e-4)?);
    let training = n.flag_or("is_training", true)?;
    if training {
        let axes: Vec<usize> = (0..n.rank(x) - 1).collect();
        [mean, variance] = n.moments(x, &axes)?;
    }
    let normalized = n.batch_norm(x, [scale, offset, mean, variance], epsilon.into())?;
    let result = format.restore(n, normalized)?;
    // In training the other outputs are running averages, which only an optimizer step uses.
    if training { one(result) } else { many([result, mean, variance]) }
}

fn normalize(n: &mut Node, kind: NormalizeKind) -> Result<Items> {
    let input = n.operand(0)?;
    n.give(Normalize { kind, input })
}

fn normalize_locally(n: &mut Node) -> Result<Items> {
    let (x, radius) = (n.operand(0)?, n.int_or("depth_radius", 5)? as usize);
    let constants = [n.float_or("bias", 1.0)?, n.float_or("alpha", 1.0)?, n.float_or("beta", 0.5)?];
    one(n.normalize_locally(x, radius, constants)?)
}

fn bias_gradient(n: &mut Node) -> Result<Items> {
    let (slopes, format) = (n.operand(0)?, Format::of(n)?);
    let slopes = format.channels_last(n, slopes)?;
    let others = Vec::from_iter(0..n.rank(slopes) - 1);
    one(n.reduce(ReduceKind::Sum, slopes, &others, false)?)
}

/// The loss of each row, and its gradient.
fn cross_entropy(n: &mut Node) -> Result<Items> {
    let [input, mut labels] = n.operands()?;
    if n.op_name().starts_with("Sparse") {
        let (axis, indices) = (n.type_of(input).axis(1)?, n.sizes_at(1)?);
        let (classes, column) = (n.indices_along(input, axis)?, n.append_axes(indices, 1)?);
        labels = n.build(classes.equals(column).cast(DType::F32))?;
    }
    let logarithms = n.op(Normalize { kind: NormalizeKind::LogSoftmax, input })?;
    let terms = n.build(labels.equals(0.0).select(0.0, -logarithms * labels))?;
    many([n.reduce(ReduceKind::Sum, terms, &[1], false)?, n.build(logarithms.exp() - labels)?])
}
