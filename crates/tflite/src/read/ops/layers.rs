//! Convolutions, products, pools and normalisations.

use std::sync::Arc;

use litesmith_ir::compose::{Convolution, Edges};
use litesmith_ir::ops::*;
use litesmith_ir::{Constant, DType, Quantization, Result, Tensor, Value, ensure, error};

use super::{Call, Spelled, activate, one};
use crate::schema::builtins::*;
use crate::write::is_hybrid;

pub(super) fn spell(c: &mut Call) -> Spelled {
    let Some(input) = c.optional(0) else { return Ok(None) };
    let (builtin, padding) = (c.builtin(), c.padding());
    let pair = |c: &Call, names: [&str; 2]| names.map(|name| c.size(name));
    let stride = pair(c, ["stride_h", "stride_w"]);
    one(match builtin {
        CONV_2D | DEPTHWISE_CONV_2D => {
            let (filter, activation) = (c.input(1)?, c.activation()?);
            let dilation = pair(c, ["dilation_h_factor", "dilation_w_factor"]);
            let bias = bias(c, 2, input, filter, if builtin == CONV_2D { 0 } else { 3 })?;
            match builtin {
                CONV_2D => {
                    c.op(Conv { input, filter, bias, stride, dilation, padding, activation })?
                }
                _ => {
                    c.op(Depthwise { input, filter, bias, stride, dilation, padding, activation })?
                }
            }
        }
        TRANSPOSE_CONV => {
            let ([shape, filter, input], activation) = (c.operands()?, c.activation()?);
            let bias = bias(c, 3, input, filter, 0)?;
            c.op(TransposeConv { input, filter, bias, shape, stride, padding, activation })?
        }
        CONV_3D | CONV_3D_TRANSPOSE => volumes(c)?,
        FULLY_CONNECTED => fully_connected(c, input)?,
        BATCH_MATMUL => {
            let (rhs, transpose_lhs, transpose_rhs) =
                (c.input(1)?, c.flag("adj_x"), c.flag("adj_y"));
            c.must_stay = quantizes_symmetrically(c, input, rhs);
            if c.real_valued(input) && c.real_valued(rhs) {
                return c.all(MatMul { lhs: input, rhs, transpose_lhs, transpose_rhs });
            }
            let to = c.declared[0].dtype;
            let (lhs, rhs) = (c.build(input.cast(to))?, c.build(rhs.cast(to))?);
            c.matmul_as(MatMul { lhs, rhs, transpose_lhs, transpose_rhs })?
        }
        MAX_POOL_2D | AVERAGE_POOL_2D | L2_POOL_2D => {
            let kind = if builtin == MAX_POOL_2D { PoolKind::Max } else { PoolKind::Average };
            let (size, activation) = (pair(c, ["filter_height", "filter_width"]), c.activation()?);
            let pool = Pool { kind, input, size, stride, padding, activation };
            if builtin != L2_POOL_2D {
                return c.all(pool);
            }
            let squares = c.build(input.square())?;
            let mean = c.op(Pool { input: squares, activation: Activation::None, ..pool })?;
            let root = c.build(mean.sqrt())?;
            activate(c, root, activation)?
        }
        RESIZE_BILINEAR | RESIZE_NEAREST_NEIGHBOR => {
            let kind =
                if builtin == RESIZE_BILINEAR { ResizeKind::Bilinear } else { ResizeKind::Nearest };
            let (align_corners, half_pixel) =
                (c.flag("align_corners"), c.flag("half_pixel_centers"));
            if align_corners && half_pixel {
                return Err(c.beyond());
            }
            c.builder.op(Resize { kind, input, size: c.input(1)?, align_corners, half_pixel })?
        }
        SOFTMAX => {
            let beta = f64::from(c.real("beta"));
            let input = if beta == 1.0 { input } else { c.build(input * beta)? };
            c.op(Normalize { kind: NormalizeKind::Softmax, input })?
        }
        LOG_SOFTMAX => c.op(Normalize { kind: NormalizeKind::LogSoftmax, input })?,
        L2_NORMALIZATION => c.op(Normalize { kind: NormalizeKind::L2, input })?,
        LOCAL_RESPONSE_NORMALIZATION => {
            let channels = c.fixed_size(input, c.type_of(input).axis(-1)?)?;
            let (radius, numbers) =
                (c.size("radius"), ["bias", "alpha", "beta"].map(|n| c.real(n)));
            c.normalize_locally(input, radius.min(channels), numbers)?
        }
        RFFT2D => {
            let (lengths, shape) = (c.known(1)?, c.shape(input));
            let is_power =
                |&length: &i64| (1..1 << 24).contains(&length) && length.count_ones() == 1;
            ensure!(
                lengths.len() == 2 && lengths.iter().all(is_power),
                "the lengths must be two powers of two"
            );
            if shape
                .last_chunk()
                .is_some_and(|[rows, row]| rows.is(lengths[0]) && row.is(lengths[1]))
            {
                return c.all(Rfft2d { input });
            }
            let (last, mut fitted) = (c.type_of(input).axis(-2)? + 1, input);
            for (axis, length) in [last - 1, last].into_iter().zip(lengths) {
                fitted = c.fit_length(fitted, axis, length as usize)?;
            }
            c.op(Rfft2d { input: fitted })?
        }
        _ => return Ok(None),
    })
}

/// Our hybrid layers are written to give their inputs a zero point, which this one does not.
fn quantizes_symmetrically(c: &Call, input: Value, weights: Value) -> bool {
    is_hybrid(c, input, weights) && !c.flag("asymmetric_quantize_inputs")
}

/// A layer's bias. If it is absent, or lacks its scales, the kernel's assumptions are spelled out.
fn bias(c: &mut Call, place: usize, input: Value, filter: Value, axis: usize) -> Result<Value> {
    let grids = [input, filter].map(|value| c.type_of(value).quantization.clone());
    let given = c.optional(place);
    if let Some(bias) = given.filter(|&bias| c.real_valued(bias)) {
        return Ok(bias);
    }
    let [Some(input_grid), Some(filter_grid)] = grids else {
        return if given.is_some() { Err(c.beyond()) } else { c.zero_bias(filter, axis) };
    };
    let values: Constant = match given {
        Some(bias) => c.constant(bias).cloned().ok_or_else(|| c.beyond())?,
        None => {
            let dtype = if c.dtype(input) == DType::I16 { DType::I64 } else { DType::I32 };
            let floats = c.zero_bias(filter, axis)?;
            Tensor::zeros(dtype, &[c.fixed_size(floats, 0)?]).into()
        }
    };
    let scales =
        filter_grid.scales.iter().map(|scale| (scale * input_grid.scale()).max(f32::MIN_POSITIVE));
    Ok(c.quantized_literal(values, Some(Arc::new(Quantization::symmetric(scales.collect(), 0)))))
}

impl Call<'_> {
    fn real_valued(&self, value: Value) -> bool {
        self.dtype(value).is_float() || self.type_of(value).is_quantized()
    }
}

/// Unless it keeps the rank, the kernel cuts any input into rows as long as the filter's.
fn fully_connected(c: &mut Call, mut input: Value) -> Result<Value> {
    let (filter, activation) = (c.input(1)?, c.activation()?);
    if c.flag("weights_format") || !c.list("quant_spec").is_empty() || c.rank(filter) > 2 {
        return Err(c.beyond());
    }
    c.must_stay = quantizes_symmetrically(c, input, filter);
    let depth = c.shape(filter).get(1).ok_or_else(|| error!("the filter is no matrix"))?.clone();
    if !c.flag("keep_num_dims") && (c.rank(input) != 2 || c.shape(input)[1].meet(&depth).is_none())
    {
        let depth = c.fixed_size(filter, 1)?;
        input = c.reshape(input, &[-1, depth as i64])?;
    }
    let bias = bias(c, 2, input, filter, 0)?;
    let bias = if c.rank(bias) == 1 { bias } else { c.reshape(bias, &[-1])? };
    c.op(FullyConnected { input, filter, bias, activation })
}

fn volumes(c: &mut Call) -> Result<Value> {
    let sizes = |names: [&str; 3]| names.map(|name| c.size(name)).to_vec();
    let how = Convolution {
        stride: sizes(["stride_d", "stride_h", "stride_w"]),
        dilation: sizes(["dilation_d_factor", "dilation_h_factor", "dilation_w_factor"]),
        edges: if c.padding() == Padding::Same { Edges::Same } else { Edges::Valid },
    };
    let ([first, filter], activation) = (c.operands()?, c.activation()?);
    let (sums, bias) = match c.builtin() {
        CONV_3D => (c.convolve(first, filter, &how)?, c.optional(2)),
        _ => (c.builder.convolve_transposed(c.input(2)?, filter, first, &how)?, c.optional(3)),
    };
    let sums = bias.map_or(Ok(sums), |bias| c.build(sums + bias))?;
    activate(c, sums, activation)
}
