//! Convolutions, and the geometry that they share with pooling.

use std::borrow::Cow;

use litesmith_kernels::conv;
use litesmith_kernels::gemm::{Epilogue, Packed};
use litesmith_kernels::strided::Layout;
use litesmith_kernels::window::{self, Window};

use super::*;
use crate::evaluate::Env;
use crate::{Dim, Graph, Machine, Tensor, ensure};

/// How a window moves over an image.
#[derive(Clone, Copy, PartialEq)]
pub struct Sliding {
    pub size: [usize; 2],
    pub stride: [usize; 2],
    pub dilation: [usize; 2],
    pub padding: Padding,
}

impl Sliding {
    /// How many pixels the window spans.
    pub fn reach(&self, axis: usize) -> usize {
        (self.size[axis] - 1) * self.dilation[axis] + 1
    }

    /// What `Padding::Same` adds before and after a side of this size.
    pub fn same_padding(&self, axis: usize, side: usize) -> [usize; 2] {
        let last = side.saturating_sub(1) / self.stride[axis] * self.stride[axis];
        let total = (last + self.reach(axis)).saturating_sub(side);
        [total / 2, total - total / 2]
    }

    pub fn output_shape(&self, input: &Type, channels: Dim) -> Result<[Dim; 4]> {
        ensure!(input.rank() == 4, "expected images, of rank 4, found {input}");
        let mut steps = [self.size, self.stride, self.dilation].into_iter().flatten();
        ensure!(
            steps.all(|n| (1..1 << 24).contains(&n)),
            "a window's size or step is out of range"
        );
        let [height, width] = [0, 1].map(|axis| {
            let unreached = if self.padding == Padding::Same { 0 } else { self.reach(axis) - 1 };
            (input.shape[axis + 1].clone() - unreached).div_ceil(self.stride[axis] as i64)
        });
        ensure!(
            [&height, &width].iter().all(|side| side.fixed().is_none_or(|side| side >= 0)),
            "a window of {:?} does not fit into {input}",
            self.size
        );
        Ok([input.shape[0].clone(), height, width, channels])
    }

    pub fn window(&self, input: &[usize], output: &[usize]) -> Window {
        let Self { size, stride, dilation, padding } = *self;
        let before = [0, 1].map(|axis| match padding {
            Padding::Valid => 0,
            Padding::Same => self.same_padding(axis, input[axis + 1])[0],
        });
        let (batch, channels) = (input[0], input[3]);
        let (input, output) = ([input[1], input[2]], [output[1], output[2]]);
        Window { batch, channels, input, output, size, stride, dilation, before }
    }
}

/// Checks the operands that every weighted op has, and returns the filter's shape.
pub(super) fn filter_shape<const RANK: usize>(known: &dyn Known, op: Op) -> Result<[usize; RANK]> {
    let Weights { input, filter, bias, output_axis } = op.weights().expect("a weighted op");
    for operand in [input, filter, bias] {
        known.real(operand)?;
    }
    let (filter, bias) = (known.ranked(RANK, filter)?, known.ranked(1, bias)?);
    let shape = filter.extents().filter(|shape| !shape.contains(&0));
    let shape =
        shape.ok_or_else(|| error!("the filter is {filter}, but needs a fixed, positive size"))?;
    ensure!(
        bias.shape[0] == filter.shape[output_axis],
        "the bias {bias} does not fit the filter {filter}"
    );
    Ok(std::array::from_fn(|axis| shape[axis]))
}

/// Runs `kernel` with the op's packed filter: the executor's if there is one, else a fresh one.
pub(super) fn with_packed(
    env: &mut Env,
    [filter, bias]: [Value; 2],
    activation: Activation,
    pack: impl FnOnce(&mut Machine, &Tensor) -> Vec<Packed>,
    kernel: impl FnOnce(&mut Machine, &[Packed], Epilogue, &mut [f32]),
) -> Tensor {
    let mut out = env.result();
    let epilogue = Epilogue { bias: Some(env.get(bias).values()), clamp: activation.clamp() };
    match env.packed {
        Some(packed) => kernel(env.machine, packed, epilogue, out.values_mut()),
        None => {
            let packed = pack(env.machine, env.frame.tensor(filter));
            kernel(env.machine, &packed, epilogue, out.values_mut());
            packed.into_iter().for_each(|packed| packed.recycle(&mut env.machine.pool));
        }
    }
    out
}

/// Packs a constant filter without keeping its plain form.
pub(super) fn pack_constant(
    graph: &Graph,
    machine: &mut Machine,
    filter: Value,
    pack: impl FnOnce(&mut Machine, &Tensor) -> Vec<Packed>,
) -> Option<Vec<Packed>> {
    let filter = graph.constant(filter)?.to_tensor_in(&mut machine.pool);
    let packed = pack(&mut Machine::new(machine.cpu), &filter);
    filter.recycle(&mut machine.pool);
    Some(packed)
}

pub(super) fn pack_groups(machine: &mut Machine, filter: &Tensor, groups: usize) -> Vec<Packed> {
    let matrix = [filter.shape()[0], filter.len() / filter.shape()[0]];
    conv::pack_filter(machine.cpu, &mut machine.pool, filter.values(), matrix, groups)
}

impl Op {
    /// The window of a convolution, a depthwise convolution or a pool.
    pub fn sliding(&self, graph: &Graph) -> Option<Sliding> {
        match *self {
            Self::Conv(Conv { filter, stride, dilation, padding, .. })
            | Self::Depthwise(Depthwise { filter, stride, dilation, padding, .. }) => {
                let filter = graph.type_of(filter).extents()?;
                Some(Sliding { size: [filter[1], filter[2]], stride, dilation, padding })
            }
            Self::Pool(ref pool) => Some(pool.sliding()),
            _ => None,
        }
    }
}

impl Conv {
    fn sliding(&self, filter: &[usize]) -> Sliding {
        let Self { stride, dilation, padding, .. } = *self;
        Sliding { size: [filter[1], filter[2]], stride, dilation, padding }
    }

    pub fn groups(&self, graph: &Graph) -> Option<usize> {
        Some(graph.shape(self.input)[3].size()? / graph.shape(self.filter)[3].size()?)
    }
}

impl Semantics for Conv {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let (input, filter) =
            (known.type_of(self.input), filter_shape::<4>(known, self.clone().into())?);
        if let Some(channels) = input.channels().size() {
            let groups = channels / filter[3];
            ensure!(
                groups > 0 && channels % filter[3] == 0 && filter[0] % groups == 0,
                "the filter {filter:?} does not fit the channels of {input}"
            );
        }
        Ok(input.with_shape(self.sliding(&filter).output_shape(input, filter[0].into())?))
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        let (input, filter) = (env.get(self.input), env.shape(self.filter));
        let window = self.sliding(filter).window(input.shape(), &env.result_shape());
        Ok(with_packed(
            env,
            [self.filter, self.bias],
            self.activation,
            |machine, values| pack_groups(machine, values, window.channels / filter[3]),
            |Machine { cpu, pool }, packed, epilogue, out| {
                conv::convolve(*cpu, pool, (&window, input.values()), packed, epilogue, out);
            },
        ))
    }

    fn pack(&self, graph: &Graph, machine: &mut Machine) -> Option<Vec<Packed>> {
        let groups = self.groups(graph)?;
        pack_constant(graph, machine, self.filter, |machine, filter| {
            pack_groups(machine, filter, groups)
        })
    }
}

impl Depthwise {
    fn sliding(&self, filter: &[usize]) -> Sliding {
        let Self { stride, dilation, padding, .. } = *self;
        Sliding { size: [filter[1], filter[2]], stride, dilation, padding }
    }
}

impl Semantics for Depthwise {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let (input, filter) =
            (known.type_of(self.input), filter_shape::<4>(known, self.clone().into())?);
        let divides =
            input.channels().size().is_none_or(|channels| filter[3].is_multiple_of(channels));
        ensure!(
            filter[0] == 1 && divides,
            "the filter {filter:?} does not fit the channels of {input}"
        );
        Ok(input.with_shape(self.sliding(&filter).output_shape(input, filter[3].into())?))
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        let (mut input, filter) = (Cow::Borrowed(env.get(self.input)), env.get(self.filter));
        let (mut shape, outputs) = (input.shape().to_vec(), filter.shape()[3]);
        if shape[3] != outputs {
            let repeated = [input.len(), outputs / shape[3]];
            input = Cow::Owned(env.gathered(
                &input,
                &repeated,
                &Layout::broadcast(&[input.len(), 1], 2),
            ));
            shape[3] = outputs;
        }
        let mut out = env.result();
        let window = self.sliding(filter.shape()).window(&shape, out.shape());
        let epilogue =
            Epilogue { bias: Some(env.get(self.bias).values()), clamp: self.activation.clamp() };
        window::depthwise(
            env.cpu(),
            (&window, input.values()),
            filter.values(),
            epilogue,
            out.values_mut(),
        );
        Ok(out)
    }
}

impl TransposeConv {
    fn sliding(&self, filter: &[usize]) -> Sliding {
        Sliding {
            size: [filter[1], filter[2]],
            stride: self.stride,
            dilation: [1, 1],
            padding: self.padding,
        }
    }

    fn pack_filter(machine: &mut Machine, filter: &Tensor) -> Vec<Packed> {
        let shape = filter.shape();
        let shape = [shape[0], shape[1] * shape[2], shape[3]];
        vec![conv::pack_transposed_filter(machine.cpu, &mut machine.pool, filter.values(), shape)]
    }
}

impl Semantics for TransposeConv {
    fn infer(&self, known: &dyn Known) -> Result<Type> {
        let (input, filter) =
            (known.type_of(self.input), filter_shape::<4>(known, self.clone().into())?);
        let stated = input.with_shape(known.exactly(4, self.shape)?);
        let forward = self.sliding(&filter).output_shape(&stated, filter[3].into())?;
        let misfit = |_| error!("a filter of {filter:?} cannot turn {input} into {stated}");
        input.meet(&input.with_shape(forward)).map_err(misfit)?;
        let implied = [input.shape[0].clone(), Dim::Unknown, Dim::Unknown, filter[0].into()];
        stated.meet(&input.with_shape(implied)).map_err(misfit)
    }

    fn eval(&self, env: &mut Env) -> Result<Tensor> {
        let input = env.get(self.input);
        let window =
            self.sliding(env.shape(self.filter)).window(&env.result_shape(), input.shape());
        Ok(with_packed(
            env,
            [self.filter, self.bias],
            self.activation,
            Self::pack_filter,
            |Machine { cpu, pool }, packed, epilogue, out| {
                conv::convolve_transposed(
                    *cpu,
                    pool,
                    (&window, input.values()),
                    &packed[0],
                    epilogue,
                    out,
                );
            },
        ))
    }

    fn pack(&self, graph: &Graph, machine: &mut Machine) -> Option<Vec<Packed>> {
        pack_constant(graph, machine, self.filter, Self::pack_filter)
    }
}
