//! Convolutions with one to three spatial axes.

use litesmith_ir::compose::{Convolution, Edges};

use super::activations::activate;
use super::prelude::*;

/// Keras 2 gives every kind the options of the plain one.
const OPTIONS: &str = "filters kernel_size strides padding data_format dilation_rate groups activation \
    use_bias depth_multiplier output_padding lora_rank lora_alpha";

pub const LAYERS: Table = &[
    ("Conv1D Conv2D Conv3D", OPTIONS, |c| layer(c, plain)),
    ("Conv1DTranspose Conv2DTranspose Conv3DTranspose", OPTIONS, |c| layer(c, transposed)),
    ("DepthwiseConv1D DepthwiseConv2D", OPTIONS, |c| {
        layer(c, |c, x, window| depthwise(c, x, window, "kernel"))
    }),
    ("SeparableConv1D SeparableConv2D", OPTIONS, |c| layer(c, separable)),
    (
        "LocallyConnected1D LocallyConnected2D",
        "filters kernel_size strides padding data_format activation use_bias implementation",
        locally_connected,
    ),
];

pub struct Window {
    pub size: Vec<usize>,
    pub how: Convolution,
}

impl Window {
    /// `size` names the option that has the window's size.
    pub fn of(c: &Call, size: &str) -> Result<Self> {
        let axes = c.layer.spatial_axes();
        let (size, dilation) = (c.sizes(size, axes)?, c.sizes("dilation_rate", axes)?);
        let edges = match c.text_or("padding", "valid")?.to_lowercase().as_str() {
            "valid" => Edges::Valid,
            "same" => Edges::Same,
            "causal" if axes == 1 => {
                Edges::Explicit(vec![[((size[0] - 1) * dilation[0]) as i64, 0]])
            }
            other => bail!("the padding `{other}` is not supported"),
        };
        Ok(Self { size, how: Convolution { stride: c.sizes("strides", axes)?, dilation, edges } })
    }

    /// The layer's weight of this window's size, followed by two axes of channels.
    pub fn kernel(&self, c: &mut Call, name: &str, channels: [usize; 2]) -> Result<Value> {
        c.weight(name, &[&self.size[..], &channels].concat())
    }
}

fn layer(
    c: &mut Call,
    convolve: fn(&mut Call, Value, &Window) -> Result<Value>,
) -> Result<Argument> {
    let (x, window) = (c.floats()?, Window::of(c, "kernel_size")?);
    let axis = c.type_of(x).axis(-1 - window.size.len() as i64)?;
    let biased = |c: &mut Call, x| {
        let y = convolve(c, x, &window)?;
        c.biased(y)
    };
    let y = if c.channels_first()? { c.axis_last(x, axis, biased)? } else { biased(c, x)? };
    Ok(activate(c, y)?.into())
}

fn plain(c: &mut Call, x: Value, window: &Window) -> Result<Value> {
    let channels = [c.channels(x)? / c.size("groups")?, c.size("filters")?];
    let kernel = window.kernel(c, "kernel", channels)?;
    c.convolve(x, kernel, &window.how)
}

fn depthwise(c: &mut Call, x: Value, window: &Window, kernel: &str) -> Result<Value> {
    let channels = [c.channels(x)?, c.size("depth_multiplier")?];
    let kernel = window.kernel(c, kernel, channels)?;
    c.convolve_depthwise(x, kernel, &window.how)
}

fn separable(c: &mut Call, x: Value, window: &Window) -> Result<Value> {
    let (x, axes) = (depthwise(c, x, window, "depthwise_kernel")?, window.size.len());
    let point = Window { size: vec![1; axes], how: Convolution::plain(axes) };
    let channels = [c.channels(x)?, c.size("filters")?];
    let kernel = point.kernel(c, "pointwise_kernel", channels)?;
    c.convolve(x, kernel, &point.how)
}

fn transposed(c: &mut Call, x: Value, window: &Window) -> Result<Value> {
    c.spatial_input()?;
    let (Window { size, how }, filters) = (window, c.size("filters")?);
    let channels = [filters, c.channels(x)?];
    let (kernel, extra) =
        (window.kernel(c, "kernel", channels)?, c.whole_numbers("output_padding")?);
    let mut sizes = c.sizes_of(x)?;
    for axis in 0..size.len() {
        let (stride, reach) =
            (how.stride[axis] as i64, ((size[axis] - 1) * how.dilation[axis] + 1) as i64);
        let extra = extra.as_ref().and_then(|extra| extra.get(axis).or(extra.first()));
        let last_stretch = match (&how.edges, extra) {
            (Edges::Same, None) => stride,
            (Edges::Same, Some(extra)) => reach % 2 + extra,
            (_, None) => reach.max(stride),
            (_, Some(extra)) => reach + extra,
        };
        sizes[axis + 1] =
            c.build(sizes[axis + 1] * stride as f64 + (last_stretch - stride) as f64)?;
    }
    sizes[size.len() + 1] = c.scalar(DType::I32, filters as f64);
    let shape = c.join_sizes(&sizes)?;
    c.convolve_transposed(x, kernel, shape, how)
}

/// Has a kernel of its own for each position.
fn locally_connected(c: &mut Call) -> Result<Argument> {
    let is_plain = c.integer_or("implementation", 1)? == 1 && !c.channels_first()?;
    ensure!(is_plain, "only `implementation=1` with channels last is supported");
    c.spatial_input()?;
    let (x, Window { size, how }) = (c.floats()?, Window::of(c, "kernel_size")?);
    let (taps, kernel) = (c.taps(x, &size, &how, 0.0)?, c.any_weight("kernel")?);
    let patches = c.concat(taps, size.len() + 1)?;
    let rows = c.merge_axes(patches, &[1, size.len(), 1])?;
    let (products, mut sizes) = (c.einsum("bpi,pio->bpo", &[rows, kernel])?, c.sizes_of(patches)?);
    sizes[size.len() + 1] = c.size_of(products, 2)?;
    let mut y = c.reshape_to(products, &sizes)?;
    if c.stored("bias").is_some() {
        let bias = c.any_weight("bias")?;
        y = c.build(y + bias)?;
    }
    Ok(activate(c, y)?.into())
}
